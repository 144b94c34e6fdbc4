"""Commands and terminals, through the sync and the async SDK."""

import uuid

import pytest
from e2b import (
    AuthenticationException,
    CommandExitException,
    InvalidArgumentException,
    NotFoundException,
    PtySize,
    SandboxException,
)
from harness import wait_until
from harness.envd import FLAVOURS, Blocking, Envd, sdk_sandbox

pytestmark = pytest.mark.old_sdk


@pytest.fixture(scope="module", params=FLAVOURS)
def box(cluster, request):
    with sdk_sandbox(request.param, envs={"FROM_CREATE": "create", "BOTH": "create"}) as made:
        yield made


@pytest.fixture
def flag():
    return f"/tmp/{uuid.uuid4()}"


def run(box, command, **options):
    return box.commands.run(command, timeout=0, **options).stdout


def background(box, command, **options):
    return box.commands.run(command, background=True, timeout=0, **options)


def is_running(box, pattern):
    return run(box, f"pgrep --full --exact '{pattern}' || true") != ""


@pytest.mark.lab
def test_gives_both_streams_and_the_exit_code(box):
    with pytest.raises(CommandExitException) as failure:
        run(box, "echo 'héllo'; echo err >/dev/stderr; exit 3")
    assert (failure.value.stdout, failure.value.stderr) == ("héllo\n", "err\n")
    assert failure.value.exit_code == 3


def test_long_output_is_whole_and_in_order(box):
    assert run(box, "seq 300000") == "".join(f"{n}\n" for n in range(1, 300001))


def test_output_that_is_not_utf8_does_not_fail(box):
    assert run(box, r"printf 'a\xffb'") == "a\ufffdb"


def test_environment_comes_from_the_sandbox_and_the_command(box):
    script = "echo $FROM_CREATE $BOTH $HOME $USER $E2B_SANDBOX $E2B_SANDBOX_ID"
    expected = f"create command /home/user user true {box.sandbox_id}\n"
    assert run(box, script, envs={"BOTH": "command"}) == expected


def test_user_and_directory(box):
    assert run(box, "id -un; id -Gn; pwd") == "user\nuser sudo\n/home/user\n"
    assert run(box, "id -un; pwd", user="root", cwd="/etc") == "root\n/etc\n"
    with pytest.raises(AuthenticationException, match="nobody-here"):
        run(box, "true", user="nobody-here")
    with pytest.raises(InvalidArgumentException, match="cwd '/missing' does not exist"):
        run(box, "true", cwd="/missing")


@pytest.mark.not_on("gvisor", "it ignores the set-user-id bit")
def test_the_user_can_sudo(box):
    assert run(box, "sudo id -u") == "0\n"


def test_starts_clean(box):
    assert run(box, "ls /proc/self/fd").split() == ["0", "1", "2", "3"]
    assert run(box, "cat /proc/self/oom_score_adj") == "1000\n"
    assert int(run(box, "nice")) >= 0
    # It lists each signal that is blocked or ignored.
    odd = run(box, "env --list-signal-handling true 2>&1")
    assert "PIPE" not in odd and "BLOCK" not in odd
    assert "PIPE" in run(box, "trap '' PIPE; env --list-signal-handling true 2>&1")


def test_stdin_is_empty_unless_asked_for(box):
    assert run(box, "cat") == ""
    handle = background(box, "sleep 7000")
    with pytest.raises(SandboxException, match="not enabled"):
        box.commands.send_stdin(handle.pid, "x")
    handle.kill()


def test_stdin_arrives_in_order(box):
    text = "x" * 300_000
    handle = background(box, "head -n 2 | wc -c", stdin=True)
    box.commands.send_stdin(handle.pid, "one\n")
    box.commands.send_stdin(handle.pid, text + "\n")
    assert int(handle.wait().stdout) == len(text) + 5


def test_list_and_kill_reach_the_children(box):
    handle = background(box, "sleep 7001; true", envs={"A": "b"})
    wait_until(lambda: is_running(box, "sleep 7001"))
    [info] = [process for process in box.commands.list() if process.pid == handle.pid]
    assert (info.cmd, list(info.args)[-1], info.envs) == (
        "/bin/bash",
        "sleep 7001; true",
        {"A": "b"},
    )

    assert box.commands.kill(handle.pid)
    with pytest.raises(CommandExitException, match="signal: killed|code -1"):
        handle.wait()
    wait_until(lambda: not is_running(box, "sleep 7001"))
    assert not box.commands.kill(handle.pid)
    assert handle.pid not in [process.pid for process in box.commands.list()]


def test_command_outlives_its_client_and_takes_a_new_one(box):
    handle = background(box, 'read -r line; echo "got $line"', stdin=True)
    handle.disconnect()
    again = box.commands.connect(handle.pid, timeout=0)
    box.commands.send_stdin(handle.pid, "more\n")
    assert again.wait().stdout == "got more\n"
    with pytest.raises(NotFoundException):
        box.commands.connect(999999)


def test_python_prints_before_it_sleeps(cluster, box, flag):
    script = (
        f"import os, time\nprint('first')\nwhile not os.path.exists('{flag}'): time.sleep(0.02)"
    )
    seen = []

    def release(text):
        seen.append(text)
        with Envd(cluster, box) as envd:
            envd.post("/filesystem.Filesystem/MakeDir", json={"path": flag})

    run(box, f'python3 -c "{script}"', on_stdout=release)
    assert "".join(seen) == "first\n"


def test_orphans_are_reaped(box):
    pid = run(box, "sleep 0.05 >/dev/null 2>&1 & echo $!").strip()
    wait_until(lambda: not box.files.exists(f"/proc/{pid}"))


@pytest.mark.lab
def test_terminal_has_a_size_a_job_control_and_an_end(box, flag):
    seen = []
    is_async = isinstance(box, Blocking)
    options = {"on_data": seen.append} if is_async else {}
    terminal = box.pty.create(PtySize(rows=24, cols=80), timeout=0, **options)
    box.pty.send_stdin(terminal.pid, f"stty size; touch {flag}; sleep 7003\n".encode())
    wait_until(lambda: box.files.exists(flag) and is_running(box, "sleep 7003"))
    box.pty.send_stdin(terminal.pid, b"\x03")
    wait_until(lambda: not is_running(box, "sleep 7003"))
    box.pty.resize(terminal.pid, PtySize(rows=30, cols=100))
    box.pty.send_stdin(terminal.pid, b"stty size; stat -c '<%U>' $(tty); exit 0\n")
    terminal.wait(**({} if is_async else {"on_pty": seen.append}))
    screen = b"".join(seen)
    assert b"24 80" in screen and b"30 100" in screen and b"<user>" in screen
