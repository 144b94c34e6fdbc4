"""MCP over stdio and Streamable HTTP. The browser's tools are in tests/suites/templates."""

import base64
import json
import random
import re
import subprocess
from datetime import UTC, datetime, timedelta

import pytest
from harness import scaled, wait_until
from harness.mcp import PNG, connect, text_of, tour
from mcp import MCPError

STATELESS = "2026-07-28"
META = {
    "io.modelcontextprotocol/protocolVersion": STATELESS,
    "io.modelcontextprotocol/clientCapabilities": {},
}
EVERY_WAY = [(t, m) for t in ("http", "stdio") for m in ("auto", "legacy")]


@pytest.fixture(scope="module")
def tools(cluster):
    with connect(cluster) as connected:
        yield connected


@pytest.fixture(scope="module")
def interpreter_id(tools):
    made = tools.data("create_sandbox", template="code-interpreter-v1", timeout_seconds=3600)
    yield made["sandbox_id"]
    tools.call("kill_sandbox", sandbox_id=made["sandbox_id"])


@pytest.fixture
def box(sandbox):
    return {"sandbox_id": sandbox.sandbox_id}


def message(method, number=1, **params):
    return {"jsonrpc": "2.0", "id": number, "method": method, "params": params}


def is_running(sandbox, marker):
    return any(marker in " ".join(process.args) for process in sandbox.commands.list())


@pytest.mark.parametrize(("transport", "mode"), [("http", "auto"), ("stdio", "legacy")])
def test_the_official_client_calls_every_tool(cluster, interpreter_id, transport, mode):
    with connect(cluster, transport, mode) as tools:
        tour(cluster, tools, interpreter_id)
        assert tools.called == {name for name in tools.listed() if not name.startswith("browser_")}


def test_a_paused_sandbox_is_resumed_for_as_long_as_the_sdks_give(tools, sandbox, box):
    sandbox.pause()
    before = datetime.now(UTC)
    tools.call("run_command", **box, command="true")
    assert sandbox.get_info().end_at - before > timedelta(seconds=299)


@pytest.mark.parametrize(("transport", "mode"), EVERY_WAY)
def test_a_cancelled_command_is_killed_and_others_go_on(cluster, sandbox, box, transport, mode):
    with connect(cluster, transport, mode) as tools:
        assert tools.client.protocol_version == {"auto": STATELESS, "legacy": "2025-11-25"}[mode]
        endless = tools.begin("run_command", **box, command="sleep 1000")
        other = tools.begin("run_command", **box, command="until [ -e go ]; do sleep 0.05; done")
        wait_until(lambda: is_running(sandbox, "sleep 1000"))
        endless.cancel()
        wait_until(lambda: not is_running(sandbox, "sleep 1000"))
        tools.call("write_file", **box, path="go", content="")
        assert not other.result().is_error


@pytest.mark.slow
@pytest.mark.parametrize(("transport", "mode"), EVERY_WAY)
def test_a_long_call_reports_progress_if_asked_to(cluster, box, transport, mode):
    beats = []

    async def on_progress(progress, total, text):
        beats.append(progress)

    with connect(cluster, transport, mode) as tools:
        command = "until [ -e go ]; do sleep 0.05; done; echo done"
        calls = [tools.begin("run_command", f, **box, command=command) for f in (None, on_progress)]
        wait_until(lambda: len(beats) >= 2)
        tools.call("write_file", **box, path="go", content="")
        assert [text_of(call.result()) for call in calls] == ["done\n"] * 2
    assert beats == sorted(set(beats))


def test_long_output_is_cut_with_a_note(tools, box):
    command = "python3 -c \"print('<' + '€' * 100000 + '>')\"; printf 'a\\0b\\377' >&2; exit 3"
    text = tools.failure("run_command", **box, command=command)
    start, cut, end = re.match(
        r"(<€+)\n\[(\d+) of 300003 bytes are cut here]\n(€+>\n)", text
    ).groups()
    assert len((start + end).encode()) == 300003 - int(cut) <= 32 << 10
    assert "[stderr]\na\ufffdb\ufffd" in text and text.endswith("[exit status 3]")


def test_a_file_comes_as_text_in_pieces_or_as_an_image_or_in_base64(tools, sandbox, box):
    whole, pieces, offset = "x" + "€" * 30000, [], 0
    sandbox.files.write("long", whole)
    while offset is not None:
        piece, *note = tools.call("read_file", **box, path="long", offset=offset).content
        pieces.append(piece.text)
        offset = int(re.search(r"offset (\d+)", note[0].text)[1]) if note else None
    assert len(pieces) == 3 and "".join(pieces) == whole

    picture = PNG + random.Random(1).randbytes(2 << 20)
    tools.call(
        "write_file", **box, path="p", content=base64.b64encode(picture).decode(), base64=True
    )
    assert tools.image("read_file", **box, path="p") == picture
    sandbox.files.write("p", picture * 2)
    assert "at most 4 MiB" in tools.text("read_file", **box, path="p")
    sandbox.files.write("binary", b"\0\1\2")
    assert tools.text("read_file", **box, path="binary") == "[binary data, in base64]\nAAEC"


def test_a_tool_that_fails_says_why(tools, sandbox, box):
    for tool, arguments, words in [
        ("create_sandbox", {"template": "nothing"}, "'nothing' not found"),
        ("kill_sandbox", {"sandbox_id": "../teams/default"}, "HTTP 404"),
        ("read_file", box | {"path": "missing"}, "missing"),
        ("write_file", box | {"path": "a", "content": "*", "base64": True}, "not base64"),
        ("run_command", box | {"command": "true", "user": "nemo"}, "nemo"),
        ("run_command", box | {"command": "true", "cwd": "/nowhere"}, "/nowhere"),
        ("run_command", box | {"command": "sleep 1000", "timeout_seconds": 1}, "time-out of 1 s"),
        ("run_code", box | {"code": "1"}, "code-interpreter-v1"),
        ("browser_read", box, "no browser"),
    ]:
        assert words in tools.failure(tool, **arguments)
    wait_until(lambda: not is_running(sandbox, "sleep 1000"))


@pytest.mark.slow
def test_runaway_code_and_output_are_stopped(tools, interpreter_id):
    box = {"sandbox_id": interpreter_id}
    failure = tools.failure("run_code", **box, code="kept = 7; 1 / 0")
    assert "ZeroDivisionError" in failure and "\x1b" not in failure
    assert "time-out" in tools.failure("run_code", **box, code="while True: 0", timeout_seconds=1)
    assert tools.text("run_code", **box, code="kept") == "7"
    assert "nan" in tools.text("run_code", **box, code="[float('nan'), '\\0', 10**30]")
    assert "a\ufffdb" in tools.text("run_code", **box, code="print('a\\0b')")
    assert "Hi" in tools.text("run_code", **box, code="console.log('Hi')", language="javascript")
    assert "64 MiB" in tools.failure("run_command", **box, command="yes", timeout_seconds=3600)


@pytest.mark.slow
def test_an_output_of_very_many_values_is_left_out_and_the_cell_goes_on(tools, interpreter_id):
    code = "display({'application/json': {'rows': [{}] * 600_000}}, raw=True); print('after')"
    said = text_of(tools.call("run_code", sandbox_id=interpreter_id, code=code))
    assert "524288 JSON values" in said and "after" in said


def test_tools_have_only_the_rights_of_the_callers_key(cluster, operator, box):
    team = operator.new_team(quota={"sandboxes": 1})
    with connect(cluster, key=team.key) as tools:
        assert "HTTP 404" in tools.failure("run_command", **box, command="true")
        own = {"sandbox_id": team.create(network={"allowPublicTraffic": False})}
        assert "HTTP 429" in tools.failure("create_sandbox")
        assert tools.data("expose_port", **own, port=80)["headers"]["E2b-Traffic-Access-Token"]
        with connect(cluster, key=team.new_key(role="viewer").key) as viewer:
            assert len(viewer.data("list_sandboxes")["sandboxes"]) == 1
            assert "HTTP 403" in viewer.failure("read_file", **own, path="/etc/passwd")
            assert "HTTP 403" in viewer.failure("expose_port", **own, port=80, with_token=True)
        team.call("POST", f"/sandboxes/{own['sandbox_id']}/pause")
        assert tools.text("run_command", **own, command="whoami", user="root") == "root\n"
        tools.call("kill_sandbox", **own)

    def audited(method):
        return [entry for entry in team.call("GET", "/audit") if entry["method"] == method]

    (kill,) = wait_until(lambda: audited("DELETE"))
    assert (kill["keyID"], kill["address"]) == (team.key_id, "127.0.0.1")
    details = [entry["detail"] for entry in audited("POST") if entry["path"] == "/mcp"]
    assert {"tool": "run_command", "sandboxID": own["sandbox_id"]} in details


def test_arguments_that_break_the_schema_get_a_protocol_error(tools, box):
    for tool, arguments, words in [
        ("levitate", {}, "no tool 'levitate'"),
        ("run_command", box, "command is required"),
        ("run_command", box | {"command": 1}, "command must be a string"),
        ("expose_port", box | {"port": 65536}, "from 1 to 65535"),
        ("list_sandboxes", {"colour": "red"}, "colour"),
    ]:
        with pytest.raises(MCPError, match=words) as refusal:
            tools.call(tool, **arguments)
        assert refusal.value.code == -32602
    tools.call("list_sandboxes")


BAD_MESSAGES = [
    (b"{", -32700),
    (b"\xff\xfe", -32700),
    (b"[" * 100000, -32700),
    (b"[]", -32600),
    (b"7", -32600),
    (b'{"id": 1, "method": "ping"}', -32600),
    (b'{"jsonrpc": "2.0", "id": null, "method": "ping"}', -32600),
    (b'{"jsonrpc": "2.0", "id": 1, "method": "ping", "params": 3}', -32602),
    *[
        (json.dumps(bad).encode(), code)
        for bad, code in [
            (message("prompts/list"), -32601),
            (message("a\r\nb: ü", _meta=META), -32601),
            (message("initialize"), -32602),
            (message("tools/list", cursor="next"), -32602),
            (message("tools/call"), -32602),
            (message("tools/call", name="list_sandboxes", arguments=[]), -32602),
        ]
    ],
]


def over_stdio(cluster, lines, **env):
    command = [cluster.bin / "cubectl", "mcp"]
    options = {"capture_output": True, "timeout": scaled(120), "env": cluster.env | env}
    done = subprocess.run(command, input=b"\r\n".join(lines), **options)
    assert (done.returncode, done.stderr) == (0, b"")
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_stdio_answers_each_bad_message_and_goes_on(cluster):
    bad = [*BAD_MESSAGES, (b"x" * (9 << 20), -32600)]
    quiet = [b"", b'{"jsonrpc": "2.0", "method": "notifications/cancelled", "params": 3}']
    ping = json.dumps(message("ping", "last")).encode()
    answers = over_stdio(cluster, [line for line, _ in bad] + quiet + [ping])
    answers.remove({"jsonrpc": "2.0", "id": "last", "result": {}})
    assert sorted(answer["error"]["code"] for answer in answers) == sorted(c for _, c in bad)

    (refused,) = over_stdio(cluster, [ping], E2B_API_KEY="e2b_" + "0" * 40)
    assert refused["id"] == "last" and "not valid" in refused["error"]["message"]
    (unreached,) = over_stdio(cluster, [ping], E2B_API_URL=f"http://127.0.0.1:{cluster.port + 9}")
    assert unreached["id"] == "last" and "connect" in unreached["error"]["message"]


def test_http_follows_the_specification(cluster):
    def post(body, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        reply = cluster.api("POST", "/mcp", json=body, headers=headers)
        answer = reply.json() if reply.content else None
        return reply.status_code, answer

    def code(body, **headers):
        status, answer = post(body, **headers)
        return status, answer["error"]["code"]

    for line, expected in BAD_MESSAGES:
        if b"_meta" not in line:
            assert cluster.api("POST", "/mcp", content=line).json()["error"]["code"] == expected

    new = {"MCP_Protocol_Version": STATELESS, "Mcp_Method": "tools/call"}
    call = message("tools/call", name="list_sandboxes", _meta=META)
    assert post(call, **new, Mcp_Name="=?base64?bGlzdF9zYW5kYm94ZXM=?=")[0] == 200
    assert code(call, **new, Mcp_Name="kill_sandbox") == code(call, **new) == (400, -32020)
    assert code(call) == (400, -32020)
    assert code(message("tools/call", name="list_sandboxes"), **new) == (400, -32602)
    assert code(message("x", _meta=META), **new | {"Mcp_Method": "x"}) == (404, -32601)
    status, answer = post(message("tools/list"), MCP_Protocol_Version="1900-01-01")
    assert (status, answer["error"]["code"]) == (400, -32022)
    assert STATELESS in answer["error"]["data"]["supported"]

    for asked, agreed in [("2024-11-05", "2024-11-05"), ("2099-01-01", "2025-11-25")]:
        _, answer = post(message("initialize", protocolVersion=asked))
        assert answer["result"]["protocolVersion"] == agreed
    notification = {"jsonrpc": "2.0", "method": "notifications/initialized"}
    assert post(notification) == (202, None)
    batch = [message("ping", 1), notification, message("tools/call", 2, name="list_sandboxes")]
    assert [answer["id"] for answer in post(batch)[1]] == [1, 2]
    assert code(batch, MCP_Protocol_Version="2025-06-18") == (400, -32600)

    assert post(message("ping"), Origin=cluster.api_url)[0] == 403
    assert [cluster.api(verb, "/mcp").status_code for verb in ("GET", "DELETE")] == [405, 405]


@pytest.mark.parametrize("path", ["/mcp", "/v2/sandboxes"])
def test_a_body_of_very_many_values_is_refused(cluster, path):
    reply = cluster.api("POST", path, json=message("ping", junk=[[]] * 70000))
    assert reply.status_code == 413 and "65536 JSON values" in reply.text


@pytest.mark.slow
def test_settings_for_a_remote_proxy_origins_and_limits(new_cluster):
    cluster = new_cluster(CUBE_MCP_ORIGINS="https://app.test", CUBE_MCP_MAX_TEAM_CALLS=1)
    reply = cluster.api(
        "POST", "/mcp", json=message("ping"), headers={"Origin": "https://app.test"}
    )
    assert reply.status_code == 200

    def restart_gateway(**settings):
        cluster.kill("api")
        del cluster.env["SSL_CERT_FILE"]  # or the gateway would trust the cluster's authority
        cluster.env |= settings
        cluster.up()

    restart_gateway(CUBE_MCP_PROXY_URL=f"https://proxy.cubicle.localhost:{cluster.port + 3}")
    with connect(cluster) as tools:
        box = {"sandbox_id": tools.data("create_sandbox")["sandbox_id"]}
        assert "[mcp] proxy_url" in tools.failure("run_command", **box, command="true")

    restart_gateway(CUBE_MCP_PROXY_CA=str(cluster.home / "tls/ca.pem"))
    with connect(cluster) as tools:
        assert tools.text("run_command", **box, command="echo hi") == "hi\n"
        tools.begin("run_command", **box, command="touch begun; sleep 1000")
        wait_until(lambda: "begun" in cluster.ctl("sandbox", "exec", *box.values(), "ls").stdout)
        with pytest.raises(MCPError, match="already has 1 MCP calls"):
            tools.call("list_sandboxes")
        assert cluster.api("POST", "/mcp", content=b" " * (2 << 20)).status_code == 429
        assert cluster.api("POST", "/mcp", json=message("ping")).status_code == 200
        cluster.ctl("sandbox", "kill", *box.values())


@pytest.mark.slow
@pytest.mark.only("container", "a microVM is restored with its ready command done")
def test_a_cancelled_create_leaves_no_sandbox(new_cluster, tmp_path):
    cluster = new_cluster(CUBE_NODE_POOL=0)
    (tmp_path / "Dockerfile").write_text("FROM template:base\nHEALTHCHECK CMD sleep 10\n")
    cluster.ctl("template", "build", "slow", tmp_path)
    beats = []

    async def on_progress(progress, total, text):
        beats.append(progress)

    with connect(cluster) as tools:
        call = tools.begin("create_sandbox", on_progress, template="slow")
        wait_until(lambda: beats)
        call.cancel()
        wait_until(lambda: '"DELETE"' in cluster.api("GET", "/audit?limit=1").text)
        assert tools.data("list_sandboxes") == {"sandboxes": []}
