"""Containers' memory, saved with CRIU. Where that does not work, `tests/pytest --lab` runs these."""

import os
import signal
import socket
import subprocess

import pytest
from e2b import Sandbox
from harness import ROOT, scaled, wait_until
from harness.keeper import Keeper
from harness.own_disk import OwnDiskCluster

pytestmark = pytest.mark.only("container", "a microVM's memory is saved by its VMM")

# ioctl NS_GET_OWNER_UID
MAKER = (
    "import fcntl, os, sys; users = os.open(f'/proc/{sys.argv[1]}/ns/user', 0);"
    "print(int.from_bytes(fcntl.ioctl(users, 0xB704, bytes(4)), sys.byteorder))"
)
CONFINEMENT = """
    grep -E '^(Cap|Seccomp:|NoNewPrivs)' /proc/self/status; cut -d: -f3 /proc/self/cgroup | sort -u
    cut -d' ' -f5,6 /proc/self/mountinfo | cut -d, -f1 | sort; wc -c </proc/kallsyms
    ls /sys/firmware; cat /proc/sys/net/ipv4/ping_group_range /proc/sys/kernel/random/boot_id
    df --output=size /dev/shm; ls /sys/class/net; cat /proc/net/route; unshare -U true 2>&1 || true
"""


@pytest.fixture(scope="module")
def cluster(new_module_cluster):
    cluster = new_module_cluster(kind=OwnDiskCluster, CUBE_NODE_POOL="0", CUBE_NODE_CRIU="yes")
    verdict = cluster.shell(
        """grep -m1 "containers' memory is" "$CUBE_HOME/log/cube-nodelet.log" """
    )
    if "not saved" in verdict:
        pytest.skip(verdict.partition("not saved: ")[2][:200])
    return cluster


@pytest.fixture
def keeper(cluster):
    yield Keeper.start(cluster)
    for sandbox in cluster.api("GET", "/v2/sandboxes").json():
        cluster.api("DELETE", f"/sandboxes/{sandbox['sandboxID']}")
    wait_until(lambda: not machines(cluster), "its machines to go")


def machines(cluster):
    return cluster.shell('ls "$CUBE_HOME/node/machines"').split()


def attach(keeper):
    return Sandbox.connect(keeper.id, 3600, request_timeout=scaled(120))


def run(keeper, command, **options):
    limits = {"timeout": scaled(120), "request_timeout": scaled(120)}
    return attach(keeper).commands.run(command, user="root", **limits | options)


def test_a_node_whose_criu_fails_says_why_and_freezes_instead(new_cluster):
    cluster = new_cluster(CUBE_NODE_POOL="0", CUBE_NODE_CRIU="yes")
    cluster.shell(
        """
        mkdir "$CUBE_HOME/bin"; cd "$CUBE_HOME/bin"
        printf '#!/bin/sh\\necho no vdso >&2; exit 1' >criu; chmod +x criu
        """
    )
    cluster.kill("nodelet")
    cluster.env["PATH"] = f"{cluster.home}/bin:{cluster.env['PATH']}"
    cluster.up()
    assert "memory is not saved: criu exited with 1: no vdso" in cluster.log("nodelet")
    keeper = Keeper.start(cluster)
    assert keeper.snapshot().saved_state == "files"
    assert keeper.post("pause").headers["Cube-Saved-State"] == "frozen"


@pytest.mark.slow
def test_a_pause_ends_the_machine_and_survives_a_power_cut(cluster, keeper):
    def meanwhile():
        assert keeper.info()["savedState"] == "memory"
        wait_until(lambda: not machines(cluster), "its machine to go")

    def power_cut():
        meanwhile()
        cluster.cut_power()
        cluster.up()

    keeper.cycle(0, meanwhile)
    keeper.cycle(1, power_cut)


@pytest.mark.slow
def test_a_fork_is_confined_as_its_parent_is_under_ids_of_its_own(cluster, keeper):
    (result,) = keeper.do("fork", count=1, timeout=3600)
    assert result["savedState"] == "memory"
    child = Keeper(cluster, result["sandbox"]["sandboxID"], keeper.model)
    child.check()
    assert run(child, CONFINEMENT).stdout == run(keeper, CONFINEMENT).stdout
    assert run(child, "hostname").stdout.strip() == child.id
    # A save leaves the agent dumpable, which must not let root in.
    for one in keeper, child:
        assert "denied" in run(one, "sudo sh -c 'exec 3<>/proc/1/mem' 2>&1 || true").stdout

    wait_until(lambda: len(machines(cluster)) == 2, "only the two to be left")
    roots = set()
    for machine in machines(cluster):
        groups, root, maker = cluster.shell(
            f"""
            pid=$(cat "$CUBE_HOME/node/machines/{machine}/init.pid")
            grep -c /{machine}$ /proc/$pid/cgroup; awk '{{ print $2 }}' /proc/$pid/uid_map
            python3 -IS -c "{MAKER}" $pid
            """
        ).split()
        assert int(groups) > 0 and maker == root
        roots.add(root)
    assert len(roots) == 2


@pytest.mark.slow
def test_streams_go_on_through_a_snapshot_and_end_in_its_copy(cluster, keeper):
    box = attach(keeper)
    process = box.commands.run("cat", background=True, stdin=True, timeout=0)
    process.send_stdin("before\n")
    run(keeper, "echo shared >/dev/shm/note")
    with keeper.send("block"):
        wait_until(lambda: keeper.ask("readers") == 1, "the read to block")
        snapshot = keeper.snapshot()
        assert snapshot.saved_state == "memory"
        copy = Keeper.restore(cluster, snapshot)
        wait_until(lambda: copy.ask("readers") == 0, "the copy's read to end")
        assert keeper.ask("readers") == 1
    process.send_stdin("after\n")
    process.close_stdin()
    assert process.wait().stdout == "before\nafter\n"
    assert run(copy, "cat /dev/shm/note").stdout == "shared\n"
    assert process.pid in [listed.pid for listed in attach(copy).commands.list()]


@pytest.mark.slow
def test_connections_within_a_copy_go_on_and_one_to_the_outside_does_not_keep_it_from_starting(
    cluster, keeper
):
    """Nothing answers the last, which is bound to the sandbox's link all the same."""
    program = """
import socket, sys
listener = socket.create_server(("127.0.0.1", 0))
near, far = socket.create_connection(listener.getsockname()), listener.accept()[0]
near.send(b"sent before")
outside = socket.socket()
outside.setblocking(False)
outside.connect_ex(("203.0.113.1", 81))
print(flush=True)
input()
near.send(b" and after")
open("/tmp/got", "wb").write(far.recv(21, socket.MSG_WAITALL))
"""
    options = {"envs": {"PROGRAM": program}, "background": True, "stdin": True, "timeout": 0}
    process = run(keeper, 'exec python3 -IS -c "$PROGRAM"', **options)
    next(iter(process))
    copy = Keeper.restore(cluster, keeper.snapshot())
    attach(copy).commands.send_stdin(process.pid, "\n")
    read = "until [ -s /tmp/got ]; do sleep 0.1; done; cat /tmp/got"
    assert run(copy, read).stdout == "sent before and after"


@pytest.mark.slow
def test_what_criu_cannot_save_is_frozen_and_said_to_be(cluster, keeper):
    holder = (
        "import os, time; os.open('/dev/mqueue/q', os.O_CREAT); print(flush=True); time.sleep(1e6)"
    )
    process = run(keeper, f'exec python3 -IS -c "{holder}"', background=True, timeout=0)
    next(iter(process))
    assert keeper.snapshot().saved_state == "files"
    assert keeper.post("pause").headers["Cube-Saved-State"] == "frozen"
    assert "is not saved: " in cluster.shell('tail -n 20 "$CUBE_HOME/log/cube-nodelet.log"')
    keeper.resume()
    keeper.check()


@pytest.mark.slow
def test_damaged_memory_is_refused_with_the_cause(cluster, keeper):
    keeper.pause()
    pages = f'"$CUBE_HOME"/node/sandboxes/{keeper.id}/paused/pages-1.img'
    cluster.shell(f"printf damage | dd of={pages} conv=notrunc")
    reply = keeper.post("connect")
    assert reply.status_code == 500 and "pages-1.img is damaged" in reply.text
    assert keeper.info()["state"] == "paused"


@pytest.mark.slow
@pytest.mark.on_host
def test_an_agent_that_never_hands_over_does_not_hold_a_dump(tmp_path):
    """This process plays the agent: it names a door, and says nothing more."""
    ours, door = socket.socketpair()
    with ours, door, socket.socket(socket.AF_UNIX) as listener:
        listener.settimeout(scaled(60))
        listener.bind(str(tmp_path / "channel"))
        listener.listen()
        words = ["--container-helper", "dump", str(os.getpid()), "channel", "group", "folder"]
        with subprocess.Popen([ROOT / "build/bin/cube-nodelet", *words], cwd=tmp_path) as helper:
            try:
                with listener.accept()[0] as call:
                    call.recv(4096)
                    # A ChannelReply whose body is an AgentDoor.
                    number = [door.fileno() & 0x7F | 0x80, door.fileno() >> 7]
                    call.sendall(bytes([0, 0, 0, 5, 0x1A, 3, 0x08, *number]))
                    assert helper.wait(scaled(120)) == -signal.SIGALRM
            finally:
                helper.kill()
