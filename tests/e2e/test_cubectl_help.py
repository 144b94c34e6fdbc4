"""Contexts, logs, top, resuming, and what cubectl says of itself."""

import json
import re
import subprocess
from datetime import UTC, datetime, timedelta

import pytest
from harness import ROOT, wait_until

CUBECTL = ROOT / "build/bin/cubectl"


def says(*arguments):
    return subprocess.check_output([CUBECTL, *arguments], text=True)


def command_names():
    return re.findall(r"^  ([a-z][a-z -]*?)(?:  +| (?=[A-Z]))", says("--help"), re.MULTILINE)


def test_every_command_has_an_example_that_uses_its_own_options():
    assert "sandbox create" in (names := command_names())
    for name in names:
        text = says("help", *name.split())
        options, _, example = text.partition(f"\nexample: cubectl {name}")
        assert example, f"cubectl {name} has no example"
        used = re.findall(r" (--[a-z-]+)", example.partition(" -- ")[0])
        assert all(f"  {option} " in options for option in used), example


def test_every_command_has_a_manual_page_that_groff_accepts(tmp_path):
    says("man", tmp_path)
    pages = {"cubectl.1"} | {f"cubectl-{name.replace(' ', '-')}.1" for name in command_names()}
    assert {page.name for page in tmp_path.iterdir()} == pages
    command = ["groff", "-man", "-Tascii", "-P-cbou", "-rLL=200n", "-ww", *sorted(pages)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "cubectl sandbox exec $id -- sh -c 'uname -a'" in done.stdout


@pytest.mark.parametrize(
    "typed, offered",
    [
        ("sand", ["sandbox"]),
        ("context ''", ["add", "use", "list", "remove"]),
        ("sandbox create --t", ["--timeout"]),
        ("sandbox exec x -- ls --", []),
        ("sandbox kill {start}", ["{id}"]),
    ],
)
def test_bash_completes(cluster, sandbox, typed, offered):
    box = {"id": sandbox.sandbox_id, "start": sandbox.sandbox_id[:8]}
    script = f"""{says("completion", "bash")}
        COMP_WORDS=(cubectl {typed.format(**box)}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
        _cubectl {CUBECTL}; echo "${{COMPREPLY[@]}}"
    """
    found = subprocess.check_output(["bash", "-c", script], env=cluster.env, text=True)
    assert found.split() == [word.format(**box) for word in offered]


def test_contexts_choose_the_cluster_and_the_key(cluster, team, tmp_path):
    theirs = team.create()
    env = {"XDG_CONFIG_HOME": str(tmp_path), "E2B_API_URL": ""}

    def sees(*options, **more):
        return theirs in cluster.ctl("sandbox", "list", *options, env=env | more).stdout

    cluster.ctl("context", "add", "work", f"{cluster.api_url}/", input=f"{team.key}\r\n", env=env)
    assert not sees() and sees("--context", "work") and sees(CUBE_CONTEXT="work")
    cluster.ctl("context", "use", "work", env=env)
    assert sees() and not sees("--context=local") and not sees(E2B_API_URL=cluster.api_url)
    assert team.key in cluster.ctl("env", "--context", "work", env=env).stdout
    listed = cluster.ctl("context", "list", "--json", env=env).stdout
    assert json.loads(listed)[1] == {"name": "work", "current": True, "url": cluster.api_url}
    assert (tmp_path / "cubicle/contexts.json").stat().st_mode & 0o777 == 0o600

    for arguments, cause in [
        (["sandbox", "list", "--context", "wrok"], "no context named wrok"),
        (["context", "add", "work", "example.test"], "does not start with https://"),
        (["context", "add", "work", "https://example.test"], "holds no API key"),
    ]:
        assert cause in cluster.ctl(*arguments, check=False, input="", env=env).stderr
    assert sees()
    cluster.ctl("context", "remove", "work", env=env)
    assert not sees()


def test_logs_follows_a_sandbox_to_its_end_and_repeats_nothing(cluster, team):
    box = team.create()
    command = [cluster.bin / "cubectl", "logs", box, "--follow", "--json"]
    env = cluster.env | {"E2B_API_KEY": team.key}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as following:
        try:
            seen = [json.loads(following.stdout.readline())["message"]]
            team.call("POST", f"/sandboxes/{box}/pause")
            while not seen[-1].startswith("paused"):
                seen.append(json.loads(following.stdout.readline())["message"])
        finally:
            team.call("DELETE", f"/sandboxes/{box}")
        seen += [json.loads(line)["message"] for line in following.stdout]
    assert following.returncode == 0 and seen.count("created from template base") == 1
    assert "not found" in cluster.ctl("logs", box, check=False, env=env).stderr


def test_top_puts_the_heaviest_first(cluster, team):
    boxes = [team.create() for _ in range(3)]
    env = {"E2B_API_KEY": team.key}
    fill = "head -c 40M /dev/zero >/var/tmp/big; sync"
    cluster.ctl("sandbox", "exec", boxes[1], "--", "sh", "-c", fill, env=env)

    def rows():
        found = json.loads(cluster.ctl("top", "--sort", "disk", "--json", env=env).stdout)
        return found if (found[0]["diskUsedMB"] or 0) >= 40 else None

    assert wait_until(rows)[0]["sandboxID"] == boxes[1]
    assert len(cluster.ctl("top", env=env).stdout.splitlines()) == 4


def test_exec_resumes_a_paused_sandbox_for_as_long_as_the_sdks_give(cluster, sandbox):
    sandbox.pause()
    before = datetime.now(UTC)
    cluster.ctl("sandbox", "exec", sandbox.sandbox_id, "--", "true")
    assert sandbox.get_info().end_at - before > timedelta(seconds=299)
