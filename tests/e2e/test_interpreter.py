"""The template code-interpreter-v1, through the official SDK."""

import base64
import json
import ssl
import threading

import httpx
import pytest
from e2b import SandboxException
from e2b_code_interpreter import Sandbox
from harness import scaled, wait_until
from harness.envd import Envd

ENDLESS = {
    "python": "print('begun')\nwhile True: pass",
    "javascript": "console.log('begun'); for (;;);",
    "js": "console.log('begun'); await new Promise(() => {})",
    "bash": "echo begun; while :; do sleep 1; done",
}


def create(**options):
    return Sandbox.create(timeout=3600, request_timeout=scaled(240), **options)


@pytest.fixture(scope="module")
def box(cluster):
    with create(envs={"SHARED": 'it\'s "quoted"\n'}) as made:
        yield made


def run(box, code, **options):
    return box.run_code(code, timeout=scaled(240), request_timeout=scaled(240), **options)


def printed(box, code, **options):
    execution = run(box, code, **options)
    assert not execution.error, execution.error
    return "".join(execution.logs.stdout)


def test_python_keeps_state_and_tells_errors(box):
    first = run(box, "import sys; kept = 41; print('out'); print('err', file=sys.stderr)")
    assert ("".join(first.logs.stdout), "".join(first.logs.stderr)) == ("out\n", "err\n")
    second = run(box, "kept + 1")
    assert (second.text, second.execution_count) == ("42", first.execution_count + 1)
    error = run(box, "def divide(): 1 / 0\ndivide()").error
    assert (error.name, error.value) == ("ZeroDivisionError", "division by zero")
    assert "in divide" in error.traceback and "\x1b" not in error.traceback


def test_javascript_keeps_state_imports_and_awaits(box):
    def value(code, language="js"):
        execution = run(box, code, language=language)
        return execution.text or execution.error and execution.error.name

    assert value("import path, { basename as base } from 'path'; const n = 1") is None
    assert value("const n = await Promise.resolve(2); base('/a/b') + path.sep + n") == "b/2"
    assert value("require('os').EOL.length + (await import('node:os')).EOL.length") == "2"
    assert value("missing()") == "ReferenceError"
    assert value("let (") == "SyntaxError"
    assert value("const twice = (n: number): number => 2 * n; twice(4)", "ts") == "8"


def test_cells_import_files_of_their_directory(box):
    box.files.write("mine.py", "N = 5")
    box.files.write("mine.mjs", "export default 6")
    assert run(box, "import mine; mine.N").text == "5"
    assert run(box, "import six from './mine.mjs'; six", language="js").text == "6"


def test_bash_keeps_state_and_tells_failure(box):
    run(box, "cd /etc; kept=yes", language="bash")
    assert printed(box, "echo $kept $PWD", language="bash") == "yes /etc\n"
    assert run(box, "(exit 3)", language="bash").error.value == "3"


@pytest.mark.parametrize(
    "language, code",
    [
        ("python", "import os; print(os.environ['SHARED'], end='')"),
        ("javascript", "process.stdout.write(process.env.SHARED)"),
        ("bash", 'printf %s "$SHARED"'),
    ],
    ids=["python", "javascript", "bash"],
)
def test_variables_of_a_cell_last_for_that_cell(box, language, code):
    assert printed(box, code, language=language, envs={"SHARED": "$a'\tb\n"}) == "$a'\tb\n"
    assert printed(box, code, language=language) == 'it\'s "quoted"\n'


def test_rich_results(box):
    [frame] = run(
        box,
        "import pandas as pd\n"
        "pd.DataFrame({'n': [1.5, None], 'day': pd.to_datetime(['2026-01-02', None])})",
    ).results
    assert frame.data == {"n": [1.5, None], "day": ["2026-01-02T00:00:00", None]}
    assert "<table" in frame.html
    assert run(box, "{'a': [1, None]}").results[0].json == {"a": [1, None]}

    [plot] = run(
        box,
        "import matplotlib.pyplot as plt\n"
        "plt.bar(['a', 'b'], [3, 3]); plt.ylabel('Mass (kg)'); plt.title('T'); plt.show()",
    ).results
    assert base64.b64decode(plot.png).startswith(b"\x89PNG")
    assert (plot.chart.type.value, plot.chart.title, plot.chart.y_unit) == ("bar", "T", "kg")
    assert [(bar.label, bar.value) for bar in plot.chart.elements] == [("a", 3), ("b", 3)]


def test_context_is_separate_and_survives_restart_and_death(box):
    context = box.create_code_context(language="js", cwd="/etc")
    assert run(box, "var mine = 1; process.cwd()", context=context).text == "/etc"
    assert run(box, "typeof mine", language="js").text == "undefined"
    box.restart_code_context(context)
    assert run(box, "typeof mine", context=context).text == "undefined"
    assert "state is lost" in run(box, "process.exit(1)", context=context).error.value
    assert run(box, "1 + 1", context=context).text == "2"
    box.remove_code_context(context)
    assert context.id not in [each.id for each in box.list_code_contexts()]
    with pytest.raises(SandboxException, match="not found"):
        run(box, "1", context=context)
    with pytest.raises(SandboxException, match="no Jupyter kernel for 'cobol'"):
        run(box, "1", language="cobol")


def test_running_code_needs_the_access_token(cluster, box):
    with Envd(cluster, box, port=49999) as client:
        cell = {"json": {"code": "1"}}
        assert client.post("/execute", **cell).status_code == 200
        wrong = {"headers": {"X-Access-Token": "wrong"}}
        assert client.post("/execute", **cell, **wrong).status_code == 401
        assert client.post("/contexts/%2e%2e/execute", **cell, **wrong).status_code == 404


@pytest.mark.parametrize(
    "language, version",
    [
        ("python", "HTTP/1.1"),
        ("python", "HTTP/2"),
        ("javascript", "HTTP/2"),
        ("js", "HTTP/1.1"),
        ("bash", "HTTP/1.1"),
    ],
)
def test_client_that_leaves_interrupts_its_cell(cluster, box, language, version):
    state = {"python": "kept = 7", "javascript": "var kept = 7", "bash": "kept=7"}
    show = {"python": "print(kept)", "javascript": "console.log(kept)", "bash": "echo $kept"}
    state["js"], show["js"] = state["javascript"], show["javascript"]
    run(box, state[language], language=language)
    trust = ssl.create_default_context(cafile=cluster.home / "tls/ca.pem")
    with (
        Envd(cluster, box, port=49999) as plain,
        httpx.Client(http2=version == "HTTP/2", verify=trust, trust_env=False) as client,
        client.stream(
            "POST",
            f"https://127.0.0.1:{cluster.port + 3}/execute",
            json={"code": ENDLESS[language], "language": language},
            headers=plain.headers,
            timeout=scaled(240),
        ) as reply,
    ):
        assert reply.http_version == version
        assert any(json.loads(line)["type"] == "stdout" for line in reply.iter_lines())
    assert printed(box, show[language], language=language) == "7\n"


@pytest.mark.parametrize("count", [40, pytest.param(500, marks=pytest.mark.slow)])
def test_many_short_cells_all_return(box, count):
    plot = (
        "import matplotlib.pyplot as plt; plt.figure(figsize=(1, 1)); plt.plot([0, 1]); plt.show()"
    )
    for n in range(count):
        results = run(box, f"{plot}; {n}" if n % 25 == 0 else str(n)).results
        assert [bool(result.png) for result in results[:-1]] == [True] * (n % 25 == 0)
        assert results[-1].text == str(n)


def test_cells_sent_at_once_each_get_their_own_output(box):
    seen = {}

    def send(n):
        seen[n] = printed(box, f"print({n})")

    threads = [threading.Thread(target=send, args=[n]) for n in range(8)]
    for step in [threading.Thread.start, threading.Thread.join]:
        list(map(step, threads))
    assert seen == {n: f"{n}\n" for n in range(8)}


@pytest.mark.slow
def test_warm_kernels_give_each_sandbox_its_own_numbers(box):
    code = "import random, ssl, os; print(random.random(), ssl.RAND_bytes(8).hex(), os.getenv('E2B_SANDBOX_ID'))"
    with create() as one, create() as other:
        first, second = printed(one, code).split(), printed(other, code).split()
        assert (first[2], second[2]) == (one.sandbox_id, other.sandbox_id)
    assert first[0] != second[0] and first[1] != second[1]


@pytest.mark.slow
def test_server_comes_back_after_it_is_killed(cluster):
    with create() as box:
        find = "pgrep --full --exact 'python3 -m interpreter_server'"
        old = box.commands.run(find).stdout
        box.commands.run(f"kill -9 {old}", user="root")
        health = "curl --silent 127.0.0.1:49999/health || true"
        wait_until(lambda: box.commands.run(health).stdout == '"OK"')
        assert box.commands.run(find).stdout != old
        assert run(box, "1 + 1").text == "2"
