"""What is particular to microVMs: the restore and the jail."""

import re
import shlex
from contextlib import ExitStack

import httpx
import pytest
from e2b import Sandbox
from harness import Api, scaled, wait_until
from harness.keeper import Keeper
from harness.link import encode
from harness.serving import start_server

pytestmark = pytest.mark.only("microvm", why="containers have no VMM and no kernel of their own")

OWN_DESCRIPTOR = (
    r"/dev/(null|kvm|net/tun)|(anon_inode|socket|pipe):.*"
    r"|.*/node/machines/\w+/(console.log|disk-\w+)( \(deleted\))?"
)


def run(box, command):
    limit = scaled(120)
    return box.commands.run(command, user="root", timeout=limit, request_timeout=limit).stdout


@pytest.fixture
def create(cluster):
    made = []

    def make(template="base", **size):
        body = {"templateID": template, "timeout": 3600} | size
        reply = cluster.api("POST", "/sandboxes", json=body)
        assert reply.status_code == 201, reply.text
        made.append(reply.json()["sandboxID"])
        return Sandbox.connect(made[-1], request_timeout=scaled(120))

    yield make
    for sandbox_id in made:
        cluster.api("DELETE", f"/sandboxes/{sandbox_id}")


@pytest.mark.lab
def test_copies_of_one_boot_have_their_own_randomness_time_and_files(cluster, create):
    look = (
        "uname -r; dmesg | head -n 100 | md5sum; od -An -N16 -tx1 /dev/urandom; date +%s;"
        "[ -e /root/mark ] && echo marked || echo clean; : >/root/mark"
    )
    seen = []
    for _ in range(2):
        before = int(cluster.shell("date +%s"))
        release, boot_log, random, now, files = run(create(), look).splitlines()
        assert before - 1 <= int(now) <= int(cluster.shell("date +%s")) + 1
        assert release.endswith("-cubicle")
        assert files == "clean"
        seen.append((boot_log, random))
    assert seen[0][0] == seen[1][0], "the boot logs, timed to the microsecond, differ"
    assert not seen[0][0].startswith("d41d8cd9"), "the boot log is empty"
    assert seen[0][1] != seen[1][1]


@pytest.mark.lab
def test_every_thread_of_a_vmm_is_jailed(cluster, sandbox):
    # Machines come and go meanwhile, and one that is still starting has no filter yet.
    script = """
        for process in /proc/[0-9]*; do
            read -r name <$process/comm || continue
            [ "$name" = cube-vmm ] || continue
            console=$(readlink $process/fd/1) && status=$(cat $process/task/*/status) || continue
            case $console in "$CUBE_HOME"/node/machines/*) ;; *) continue ;; esac
            printf '%s\n' "$status"
            for kind in mnt net pid ipc uts cgroup; do
                [ ! $process/ns/$kind -ef /proc/self/ns/$kind ] || echo "Shared: $kind"
            done
            machine=${console%/*}
            echo "Grouped: $(grep -q "/${machine##*/}$" $process/cgroup && echo yes)"
            readlink $process/fd/* | sed 's/^/Open: /'
            printf 'Mounts: %s\nFiles: %s\n\n' "$(wc -l <$process/mountinfo)" "$(ls -A $process/root)"
        done
    """

    def is_jailed(text):
        fields = [[part.strip() for part in line.split(":", 1)] for line in text.splitlines()]

        def values(name):
            return {value for key, value in fields if key == name}

        return (
            values("Seccomp") == {"2"}
            and values("CapPrm") | values("CapBnd") == {"0" * 16}
            and values("Groups") == {""}
            and all("0" not in ids.split() for ids in values("Uid") | values("Gid"))
            and not values("Shared")
            and (values("Mounts"), values("Files"), values("Grouped")) == ({"1"}, {""}, {"yes"})
            and all(re.fullmatch(OWN_DESCRIPTOR, name) for name in values("Open"))
        )

    def all_are_jailed():
        vmms = cluster.shell(script).split("\n\n")[:-1]
        return vmms and all(map(is_jailed, vmms))

    wait_until(all_are_jailed, "every VMM to be jailed")


@pytest.mark.lab
def test_a_copy_has_its_own_name_and_commands_have_every_cpu(create):
    box = create()
    look = "hostname; cat /etc/hostname; grep -c ^127.0.1.1 /etc/hosts; nproc"
    assert run(box, look).split() == [box.sandbox_id, box.sandbox_id, "1", "2"]


@pytest.mark.lab
def test_a_vmms_group_has_room_for_its_page_tables_and_its_block_map(cluster, create):
    box = create()
    machine = cluster.machine_of(box.sandbox_id)
    info = cluster.api("GET", f"/sandboxes/{box.sandbox_id}").json()
    files = rf"-regex '.*/{machine}/memory.\(max\|limit_in_bytes\)'"
    limit = cluster.shell(f"find /sys/fs/cgroup {files} -exec cat {{}} +")
    memory, disk = info["memoryMB"], info["diskSizeMB"]
    assert int(limit) == ((memory + 128) << 20) + 8192 * (memory + disk)


def hold_files(cluster, sandbox_id):
    """As a VMM that was taken over could. Returns the holders' process ids."""
    hold = "for n in 1 2 3 4 5 6 7 8; do sleep 3600 >disk-000000000000000$n 2>&1 & echo $!; done"
    holders = cluster.shell(f"cd $CUBE_HOME/node/machines/{cluster.machine_of(sandbox_id)}; {hold}")
    return " ".join(holders.split())


@pytest.mark.slow
def test_a_machine_whose_files_are_held_is_saved_once_they_are_let_go(cluster, create):
    box = create()
    run(box, "echo kept >/root/mark")
    holders = hold_files(cluster, box.sandbox_id)

    def pause():
        return cluster.api("POST", f"/sandboxes/{box.sandbox_id}/pause", json={"memory": False})

    refusal = pause()
    cluster.shell(f"kill {holders}")
    assert "keeps files" in refusal.text
    wait_until(lambda: pause().is_success)
    assert run(box.connect(request_timeout=scaled(120)), "cat /root/mark") == "kept\n"


@pytest.mark.slow
def test_a_machine_that_cannot_be_paused_at_its_deadline_is_killed_in_the_end(new_cluster):
    cluster = new_cluster(CUBE_NODE_POOL=0, CUBE_NODE_OVERDUE_SECONDS=scaled(2))
    api = Api(cluster)
    stubborn, willing = (api.create(autoPause=True) for _ in range(2))
    holders = hold_files(cluster, stubborn)
    try:
        for box in stubborn, willing:
            api.call("POST", f"/sandboxes/{box}/timeout", {"timeout": 1})
        wait_until(lambda: api.state(stubborn) is None, "its end")
    finally:
        cluster.shell(f"kill {holders}")
    assert "keeps files" in cluster.log("scheduler")
    assert "could not be paused" in str(api.call("GET", f"/events/sandboxes/{stubborn}"))
    assert api.state(willing) == "paused"


@pytest.mark.slow
def test_the_agent_keeps_to_one_cpu_unless_it_is_busy(cluster, create):
    def cpus_after(command):
        run(box, command)
        cluster.api("GET", f"/sandboxes/{box.sandbox_id}/metrics")
        return run(box, "grep Cpus_allowed_list /proc/1/status").split()[1]

    box = create()
    wait_until(lambda: cpus_after("yes | head -c 8M") == "0-1", "the agent to spread out")
    wait_until(lambda: cpus_after("sleep 6") == "0", "the agent to draw back")


@pytest.mark.slow
def test_memory_that_a_guest_frees_goes_back_to_the_host_and_the_rest_stays_whole(cluster):
    def held_mib():
        cluster.api("GET", f"/sandboxes/{keeper.id}/metrics")
        script = """
            for pid in $(pidof cube-vmm); do
                ! grep -qsF "$CUBE_HOME" /proc/$pid/maps || grep -s RssAnon /proc/$pid/status || true
            done
        """
        return sum(map(int, cluster.shell(script).split()[1::3])) / 1024

    keeper = Keeper.start(cluster)
    box = Sandbox.connect(keeper.id, 3600, request_timeout=scaled(120))
    # Not zeros, which a snapshot leaves out anyway.
    run(
        box,
        "yes | head -c 1M >/dev/shm/part; for i in {1..48}; do echo /dev/shm/part; done >/tmp/parts",
    )
    run(box, "xargs cat </tmp/parts >/dev/shm/used")
    keeper.remember(1)
    snapshot = keeper.snapshot()
    peak = held_mib()
    run(box, "rm /dev/shm/used")
    wait_until(lambda: held_mib() < peak - 32, "the memory to go back", interval=0.2)
    keeper.cycle(2)
    keeper.roll_back(snapshot)
    assert run(box, "xargs cat </tmp/parts | cmp - /dev/shm/used && echo whole") == "whole\n"
    keeper.check()
    keeper.kill()


@pytest.mark.slow
def test_a_vmm_gives_up_what_it_seals_and_a_silent_one_holds_up_nobody(cluster, create):
    box = create()
    run(box, "echo kept >/root/mark; sync")
    machine = cluster.machine_of(box.sandbox_id)
    pid = cluster.shell(
        f"for p in $(pidof cube-vmm); do ! grep -qs {machine} /proc/$p/cgroup || echo $p; done"
    ).strip()
    reply = cluster.api("POST", f"/sandboxes/{box.sandbox_id}/snapshots", json={})
    assert reply.status_code == 201, reply.text
    layers = [x for x in cluster.shell(f"ls -l /proc/{pid}/fd").splitlines() if "/disk-" in x]
    assert len([layer for layer in layers if layer.startswith("lrw")]) == 1, layers
    assert not any("deleted" in layer for layer in layers), "a layer was copied"

    cluster.shell(f"kill -STOP {pid}")
    cluster.kill("nodelet")
    cluster.up()
    assert run(create(reply.json()["snapshotID"]), "cat /root/mark") == "kept\n"
    assert cluster.api("DELETE", f"/sandboxes/{box.sandbox_id}").status_code == 204
    wait_until(lambda: not cluster.shell(f"ls -d /proc/{pid}", check=False), "the VMM to end")


@pytest.mark.slow
def test_a_stream_that_starts_with_a_narrow_window_arrives_whole(cluster, create):
    box = create()
    start_server(box, "port_server.py", 8000, "")
    url = f"{cluster.proxy_url}/sandbox/{box.sandbox_id}/8000"
    with httpx.Client(timeout=scaled(120), trust_env=False) as client, ExitStack() as stack:
        # The first comers have the wide ones.
        for _ in range(40):
            stack.enter_context(client.stream("GET", f"{url}/events"))
        assert client.get(f"{url}/zeros/2").content == bytes(2 << 20)


# The ping's reply shows that the agent has the call before it.
GIVE_UP_A_FREEZE = f"""
import socket, sys
def call(request):
    link = socket.socket(socket.AF_UNIX)
    link.connect(sys.argv[1])
    link.sendall(len(request).to_bytes(4) + request)
    return link
sync = call({encode({2: "Sync", 3: {1: 1}})!r})
call({encode({2: "Ping"})!r}).recv(1)
call({encode({2: "Thaw"})!r}).recv(1)
sync.recv(1)
"""


@pytest.mark.slow
def test_a_freeze_that_the_host_has_given_up_does_not_come_late(cluster, create):
    box = create()
    run(box, "head -c 32M /dev/zero >/root/unwritten")
    channel = f"$CUBE_HOME/node/machines/{cluster.machine_of(box.sandbox_id)}"
    cluster.shell(f"cd {channel}; python3 -c {shlex.quote(GIVE_UP_A_FREEZE)} channel.sock")
    assert run(box, "echo written >/root/mark; cat /root/mark") == "written\n"
