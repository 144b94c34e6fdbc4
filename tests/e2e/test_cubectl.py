"""The local cluster and the sandbox commands, as an operator uses them."""

import json
import os
import signal
import socket
import subprocess

import pytest
from harness import PROGRAMS, ROOT, Cluster, scaled, wait_until


@pytest.fixture
def unstarted(pytestconfig):
    cluster = Cluster(pytestconfig.option.backend, pytestconfig.option.sanitize)
    yield cluster
    (cluster.home / "cubicle.conf").unlink(missing_ok=True)
    cluster.destroy()


def states(cluster):
    rows = json.loads(cluster.ctl("status", "--json", check=False).stdout)
    return {row["program"]: row["pid"] for row in rows}


@pytest.mark.lab
def test_a_sandbox_is_created_used_listed_and_killed(cluster, backend):
    printed = cluster.ctl("sandbox", "create", "--env", "A=b c", "--timeout", 3600).stdout
    sandbox_id = printed.strip()
    assert printed == f"{sandbox_id}\n" and sandbox_id.isalnum()
    script = 'printf "%s\\377" "$A"; printf "$0" >&2; exit 42'
    done = cluster.ctl(
        *("sandbox", "exec", sandbox_id, "--", "sh", "-c", script, "it's --json"),
        check=False,
        text=False,
    )
    assert (done.stdout, done.stderr, done.returncode) == (b"b c\xff", b"it's --json", 42)
    rows = [line.split()[:4] for line in cluster.ctl("sandbox", "list").stdout.splitlines()]
    assert [sandbox_id, "base", "running", backend] in rows
    cluster.ctl("sandbox", "kill", sandbox_id)
    gone = cluster.ctl("sandbox", "exec", sandbox_id, "--", "true", check=False)
    assert gone.returncode == 1 and sandbox_id in gone.stderr


def test_exec_takes_a_user_and_a_folder_and_passes_on_long_output(cluster, sandbox):
    options = "--user", "root", "--cwd=/etc"
    script = "id -un; pwd; seq 200000"
    done = cluster.ctl("sandbox", "exec", *options, sandbox.sandbox_id, "--", "sh", "-c", script)
    assert done.stdout.split() == ["root", "/etc", *map(str, range(1, 200001))]


@pytest.mark.on_host
def test_stopping_exec_ends_the_command(cluster, sandbox):
    command = "sandbox", "exec", sandbox.sandbox_id, "--", "sh", "-c", "echo began; sleep 600"
    with subprocess.Popen(
        [cluster.bin / "cubectl", *command], env=cluster.env, stdout=subprocess.PIPE
    ) as client:
        assert client.stdout.readline() == b"began\n"
        client.terminate()
        assert client.wait(scaled(60)) == 128 + signal.SIGTERM
    wait_until(lambda: not sandbox.commands.list(), "the command to end")


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["frobnicate"], 2, "unknown command frobnicate"),
        (["sandbox", "exec", "abc"], 2, "CMD… is missing"),
        (["sandbox", "list", "--colour"], 2, "unknown option --colour"),
        (["sandbox", "create", "--timeout"], 2, "--timeout needs SECONDS"),
        (["sandbox", "create", "--timeout", "soon"], 1, '"soon" is not a number'),
        (["sandbox", "create", "--env", "A"], 1, "is not KEY=VALUE"),
        (["sandbox", "create", "absent"], 1, "absent"),
        (["up", "--port", "9"], 1, "cubectl down"),
    ],
)
def test_a_bad_command_line_names_the_cause(cluster, arguments, status, cause):
    done = cluster.ctl(*arguments, check=False)
    assert (done.returncode, done.stdout, cause in done.stderr) == (status, "", True), done.stderr


@pytest.mark.on_host
def test_up_restarts_only_what_died_and_down_stops_all(new_cluster):
    cluster = new_cluster()
    before = states(cluster)
    assert before == {program: cluster.pid(program) for program in PROGRAMS}
    sandbox_id = cluster.ctl("sandbox", "create").stdout.strip()
    cluster.kill("proxy")
    assert cluster.ctl("status", check=False).returncode == 1
    assert f"on the {cluster.backend} backend" in cluster.ctl("up").stdout
    after = states(cluster)
    assert [program for program in PROGRAMS if before[program] != after[program]] == ["cube-proxy"]
    assert cluster.ctl("sandbox", "exec", sandbox_id, "--", "echo", "here").stdout == "here\n"

    cluster.ctl("down")
    assert not any(states(cluster).values())
    assert "cubectl up" in cluster.ctl("env", check=False).stderr


@pytest.mark.on_host
def test_a_port_in_use_stops_up_and_leaves_nothing_running(unstarted):
    with socket.create_server(("127.0.0.1", unstarted.port)):
        done = unstarted.ctl("up", "--port", unstarted.port, check=False)
    assert done.returncode == 1 and f"{unstarted.port}: Address already in use" in done.stderr
    assert not any(states(unstarted).values())


@pytest.mark.on_host
def test_a_bad_setting_stops_up_before_anything_starts(unstarted):
    (unstarted.home / "cubicle.conf").write_text("[node]\n\npool = many\n")
    done = unstarted.ctl("up", "--port", unstarted.port, check=False)
    assert done.returncode == 1 and 'cubicle.conf:3: pool: "many"' in done.stderr
    assert not list(unstarted.home.glob("log/*"))


@pytest.mark.only("container", "it hides that backend's runtime")
def test_a_missing_prerequisite_stops_up_with_what_to_do(unstarted, tmp_path):
    for folder in "/usr/bin", "/usr/sbin":
        for name in set(os.listdir(folder)) - {"crun"} - set(os.listdir(tmp_path)):
            (tmp_path / name).symlink_to(f"{folder}/{name}")
    arguments = "up", "--port", unstarted.port, "--backend", "container"
    done = unstarted.ctl(*arguments, env={"PATH": str(tmp_path)}, check=False)
    assert done.returncode == 1 and "crun" in done.stderr and "install" in done.stderr, done.stderr


@pytest.mark.on_host
def test_env_is_shell_that_points_python_at_the_cluster(cluster):
    program = "from e2b import Sandbox\nwith Sandbox.create() as s: print(s.commands.run('id -un').stdout)"
    bare = {name: value for name, value in cluster.env.items() if name not in cluster.sdk_env}
    script = f'eval "$({cluster.bin}/cubectl env)" && python -c "$0"'
    assert subprocess.check_output(["sh", "-c", script, program], env=bare) == b"user\n\n"


@pytest.mark.only("container", "it does not depend on the backend")
def test_configure_names_each_missing_dependency_with_its_package(tmp_path):
    for name in "configure", "build.ninja.in":
        (tmp_path / name).write_bytes((ROOT / name).read_bytes())
    done = subprocess.run(
        ["bash", "configure", "CFLAGS=-nostdinc"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 1 and not (tmp_path / "build.ninja").exists()
    assert "nng/nng.h is missing (package libnng-dev)" in done.stderr
    assert "apt-get install libevent-dev libnng-dev " in done.stderr
