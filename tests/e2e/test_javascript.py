"""The official JavaScript SDK and the E2B CLI, as published."""

import json
import os
import pty
import select
import subprocess
import uuid
from pathlib import Path

import pytest
from harness import scaled, wait_until

TESTS = Path(__file__).resolve().parents[1]
CLI = TESTS / "node_modules/.bin/e2b"


@pytest.mark.parametrize(
    "transport", [pytest.param("cubectl env", marks=pytest.mark.lab), "TLS and HTTP/2"]
)
def test_the_sdk(cluster, transport):
    env = dict(cluster.env)
    if transport != "cubectl env":
        env["E2B_API_URL"] = f"https://api.cubicle.localhost:{cluster.port + 2}"
        del env["E2B_SANDBOX_URL"]
    command = ["node", "--test-reporter=spec", TESTS / "js/sdk.test.mjs"]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def cli_env(cluster, tmp_path):
    return cluster.env | {"HOME": str(tmp_path), "NO_COLOR": "1"}


@pytest.fixture
def e2b(cli_env):
    def run(*arguments, status=0, input=""):
        command = [CLI, "sandbox", *arguments]
        done = subprocess.run(command, env=cli_env, input=input, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    return run


def test_the_cli_runs_a_sandbox_from_create_to_kill(cluster, e2b):
    created = e2b("create", "--detach", "--timeout", "3600", "base")
    (box,) = [
        info["sandboxId"]
        for info in json.loads(e2b("list", "--format", "json"))
        if info["sandboxId"] in created
    ]
    assert e2b("exec", box, "tr a-z A-Z; exit 7", input="piped", status=7) == "PIPED"
    e2b("kill", box)
    assert cluster.api("GET", f"/sandboxes/{box}").status_code == 404


@pytest.mark.slow
def test_the_cli_inspects_pauses_and_resumes(cluster, e2b, sandbox):
    box = sandbox.sandbox_id
    wait_until(sandbox.get_metrics)
    assert "cpuCount" in e2b("metrics", "--format", "json", box)
    assert "timestamp" in e2b("logs", "--format", "json", box)
    for command, state in ("pause", "paused"), ("resume", "running"):
        e2b(command, box)
        assert json.loads(e2b("info", "--format", "json", box))["state"] == state
    name = f"cli-{uuid.uuid4().hex}"
    e2b("snapshot", "create", "--name", name, box)
    assert name in e2b("snapshot", "list", "--format", "json", box)
    e2b("snapshot", "delete", name)


@pytest.mark.slow
def test_the_cli_connects_a_terminal(cli_env, sandbox):
    ours, theirs = pty.openpty()
    screen = bytearray()

    def shows(text):
        if select.select([ours], [], [], 0)[0]:
            screen.extend(os.read(ours, 65536))
        return text in screen

    # With a terminal the CLI would ask npm's registry for a newer release, unless npm runs it.
    env = cli_env | {"npm_config_user_agent": "npm"}
    command = [CLI, "sandbox", "connect", sandbox.sandbox_id]
    cli = subprocess.Popen(command, env=env, stdin=theirs, stdout=theirs, stderr=theirs)
    try:
        wait_until(lambda: shows(b"$ "), screen)
        os.write(ours, b"echo $((6 * 7))!\n")
        wait_until(lambda: shows(b"42!"), screen)
        os.write(ours, b"exit\n")
        assert cli.wait(scaled(60)) == 0
    finally:
        cli.kill()
        os.close(ours)
        os.close(theirs)
