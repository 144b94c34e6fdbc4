"""What one sandbox overuses stays in it, and its user learns what happened."""

import pytest
from e2b import CommandExitException, NotEnoughSpaceException, Sandbox, SandboxException
from harness import scaled, wait_until
from harness.neighbours import SCRIPTS, Neighbour

OUT_OF_MEMORY = "the sandbox ran out of memory"
# Either of these ends a gVisor sandbox, or leaves it fit only to be killed.
FATAL_ON_GVISOR = {"fork bomb", "memory hog"}
kills_one_process = pytest.mark.not_on("gvisor", "the whole sandbox suffers")


def run(box, command, **options):
    limit = scaled(120)
    return box.commands.run(command, timeout=limit, request_timeout=limit, **options).stdout


def failure(box, command, **options):
    with pytest.raises(CommandExitException) as caught:
        run(box, command, **options)
    return caught.value


def works(box):
    try:
        return run(box, "echo works") == "works\n"
    except SandboxException:
        return False


@pytest.fixture(scope="module")
def bystander(cluster):
    with Sandbox.create(timeout=3600, request_timeout=scaled(120)) as box:
        yield box


@pytest.mark.parametrize(
    "kind",
    [
        pytest.param(kind, marks=kills_one_process) if kind in FATAL_ON_GVISOR else kind
        for kind in SCRIPTS
    ],
)
def test_a_bad_neighbour_fails_no_command_of_another_and_can_be_stopped(
    cluster, backend, bystander, kind
):
    with Neighbour(cluster, kind) as neighbour:
        for number in range(10 if scaled(1) == 1 else 2):
            command = f"echo {number} >file; sync file; head -c 1M /dev/zero | wc -c; cat file"
            assert run(bystander, command) == f"{1 << 20}\n{number}\n"
        neighbour.await_harm()
        if backend != "gvisor":
            assert neighbour.box.files.read("/proc/1/stat").split()[18] == "-20"
        neighbour.stop()
        wait_until(lambda: works(neighbour.box), "the neighbour to be of use again")


@pytest.mark.only("gvisor", "elsewhere the sandbox stays of use")
@pytest.mark.parametrize("kind", sorted(FATAL_ON_GVISOR))
def test_what_overwhelms_a_gvisor_sandbox_spares_another(cluster, bystander, kind):
    box = Sandbox.create(request_timeout=scaled(120))
    box.commands.run(f"sleep 1; {SCRIPTS[kind]}", background=True, timeout=0).disconnect()

    def is_overwhelmed():
        assert works(bystander)
        reply = cluster.api("GET", f"/sandboxes/{box.sandbox_id}/metrics")
        if not reply.is_success:
            return reply.status_code == 404
        return any(sample["memUsed"] > sample["memTotal"] / 4 for sample in reply.json())

    wait_until(is_overwhelmed, "the sandbox to fill or end", interval=0.5)
    box.kill(request_timeout=scaled(120))
    assert cluster.api("GET", f"/sandboxes/{box.sandbox_id}").status_code == 404
    assert works(bystander)


@kills_one_process
def test_a_command_that_runs_out_of_memory_says_so_and_no_other_does(sandbox, bystander):
    waiting = bystander.commands.run("read; kill -9 $$", background=True, stdin=True, timeout=0)
    killed = failure(sandbox, "exec tail /dev/zero")
    assert OUT_OF_MEMORY in str(killed) and killed.exit_code == -1
    assert killed.error.startswith(f"signal: killed: {OUT_OF_MEMORY}")

    assert failure(sandbox, "kill -9 $$").error == "signal: killed"
    bystander.commands.send_stdin(waiting.pid, "\n")
    with pytest.raises(CommandExitException) as caught:
        waiting.wait()
    assert (caught.value.error, caught.value.stderr) == ("signal: killed", "")


@pytest.mark.slow
@kills_one_process
@pytest.mark.parametrize(
    "hog",
    [
        """exec perl -e '$SIG{CHLD} = sub { exit 3 }; close STDOUT; close STDERR;
            for (1 .. 700) { fork or $held = "x" x ($size = 1 << 20), exit sleep } sleep'""",
        # In parts, since a kernel refuses one mapping that is larger than its memory.
        """python3 -c 'import mmap; parts = [mmap.mmap(-1, 1 << 27) for _ in range(8)]
for part in parts: part[::4096] = bytes(1 << 15)' || exit 3""",
        "fallocate -l 200M /dev/shm/held; tail /dev/zero || exit 3",
    ],
    ids=["many small ones", "shared", "beside files in memory"],
)
def test_the_agent_outlives_each_kind_of_hog(sandbox, hog):
    assert OUT_OF_MEMORY in str(failure(sandbox, hog, user="root"))
    wait_until(lambda: works(sandbox), "a command to find room")


@pytest.mark.only("container", "a kernel of its own limits each user, and not root")
def test_a_sandbox_that_is_full_of_processes_says_so(sandbox):
    fill = "perl -e '$| = 1; while (defined($pid = fork)) { $pid or exit sleep } print 1; sleep'"
    filler = sandbox.commands.run(f"exec {fill}", background=True, timeout=0)
    next(iter(filler))
    with pytest.raises(SandboxException, match="the sandbox has too many processes"):
        run(sandbox, "true")
    sandbox.files.write("note", "files need no process")
    assert sandbox.commands.kill(filler.pid)
    wait_until(lambda: works(sandbox), "the processes to go")


def test_a_full_disk_says_so_and_can_be_cleared(sandbox):
    fill = "fallocate -l $(($(df --output=avail . | tail -1) - 4096))K taken; cat /dev/zero >rest"
    assert "No space left on device" in str(failure(sandbox, fill, user="root", cwd="/home/user"))
    with pytest.raises(NotEnoughSpaceException):
        sandbox.files.write("more", bytes(8 << 20), request_timeout=scaled(120))
    assert works(sandbox)
    sandbox.files.remove("taken", request_timeout=scaled(120))
    sandbox.files.write("more", bytes(8 << 20), request_timeout=scaled(120))
