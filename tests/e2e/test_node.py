"""The nodelet: limits, isolation, recovery, and leaving nothing behind."""

import hashlib
import random
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from e2b import CommandExitException, Sandbox, SandboxException
from harness import scaled, wait_until

MIB = 1 << 20
container_only = pytest.mark.only("container", "the others have a kernel of their own")
# An emulated host gets a tenth of the load.
SHARE = 1 if scaled(1) == 1 else 10


@pytest.fixture(scope="module")
def _node(new_module_cluster):
    cluster = new_module_cluster(CUBE_NODE_POOL="0")
    create()
    names = "|".join(machines(cluster))
    found = host(cluster, f"grep -Eohs 'cubicle-[0-9a-f]+/({names})' /proc/[0-9]*/cgroup")
    cluster.group = found[0].split("/")[0]
    return cluster


@pytest.fixture
def node(_node):
    """A cluster with no pool and no sandbox, so that each machine is the test's own."""
    _node.up()
    clear(_node)
    return _node


def clear(cluster):
    def is_clear():
        for box in cluster.api("GET", "/v2/sandboxes").json():
            cluster.api("DELETE", f"/sandboxes/{box['sandboxID']}")
        # A template's layers keep their loop devices for a while.
        return all(trace.startswith("/sys/block/") for trace in traces(cluster))

    wait_until(is_clear, "every sandbox and machine to go")


def host(cluster, script):
    """The words that a shell script prints in the node's folder."""
    return cluster.shell(f'set +e; cd "$CUBE_HOME/node"; {script}', check=False).split()


def create(**options):
    return Sandbox.create(timeout=3600, request_timeout=scaled(120), **options)


def run(box, command, user=None):
    limit = scaled(120)
    return box.commands.run(command, user=user, timeout=limit, request_timeout=limit).stdout.strip()


def machines(cluster):
    return host(cluster, "ls machines")


def processes(cluster, machine):
    return host(cluster, f"grep -ls 'cubicle-.*/{machine}$' /proc/[0-9]*/cgroup | cut -d/ -f3")


def state(cluster, box):
    return cluster.api("GET", f"/sandboxes/{box.sandbox_id}").json().get("state")


def traces(cluster):
    """Everything on the host that a sandbox of this cluster might leave."""
    return host(
        cluster,
        f"""
        find machines sandboxes scratch runtime -mindepth 1 -maxdepth 1 ! -name .cache
        find cgroups/*/ /sys/fs/cgroup/{cluster.group}/ -mindepth 1 -type d
        for link in $(grep -o 'cb-[a-z0-9]*' /proc/net/dev); do
            grep -q "machine ${{link#cb-}}" ../log/cube-nodelet.log && echo $link
        done
        grep -ls {cluster.group}/ /proc/[0-9]*/cgroup
        grep -ls "$CUBE_HOME/node" /sys/block/loop*/loop/backing_file /proc/[0-9]*/mountinfo
        """,
    )


def per_daemon(cluster, script):
    """The number that a script prints in each daemon's folder in /proc."""
    words = host(
        cluster,
        f"for f in ../run/cube-*.pid; do basename $f .pid; (cd /proc/$(cat $f); {script}); done",
    )
    return dict(zip(words[::2], map(int, words[1::2]), strict=True))


def descriptors(cluster):
    return per_daemon(cluster, "ls fd | wc -l")


@pytest.mark.parametrize("cycles", [40, pytest.param(200, marks=pytest.mark.slow)])
def test_create_run_and_kill_leave_nothing(node, cycles):
    def cycle(number):
        box = node.ctl("sandbox", "create").stdout.strip()
        assert node.ctl("sandbox", "exec", box, "--", "echo", number).stdout == f"{number}\n"
        seen = traces(node) if number < 0 else None
        node.ctl("sandbox", "kill", box)
        return seen

    # A live sandbox must show in each place, or the search proves nothing.
    seen = " ".join(cycle(-1))
    assert all(kind in seen for kind in ["machines/", "sandboxes/", "cb-", "/cgroup"]), seen
    wait_until(lambda: not traces(node), "the first sandbox to go")
    before = descriptors(node)
    if cycles < 200:
        del before["cube-proxy"]  # it keeps idle connections for half a minute
    with ThreadPoolExecutor(20 // SHARE) as workers:
        list(workers.map(cycle, range(cycles // SHARE)))
    wait_until(lambda: not traces(node), "every trace to go")
    wait_until(
        lambda: all(count <= before.get(name, count) for name, count in descriptors(node).items()),
        f"descriptors to fall to {before}",
    )


@pytest.mark.parametrize("size_mib", [128, pytest.param(1024, marks=pytest.mark.slow)])
def test_a_large_file_goes_in_and_out_while_no_daemon_grows(node, size_mib, tmp_path):
    source, sent, received = tmp_path / "large", hashlib.sha256(), hashlib.sha256()
    noise = random.Random(1).randbytes(MIB - 8)
    with source.open("wb") as file:
        for number in range(size_mib // SHARE):
            piece = number.to_bytes(8) + noise
            sent.update(piece)
            file.write(piece)

    box = create()
    box.files.write("warm", "up")
    # Writing 5 makes the kernel start its record of the peak size afresh.
    before = per_daemon(node, "echo 5 > clear_refs; awk '/^VmRSS/ {print $2}' status")
    with source.open("rb") as file:
        box.files.write("large", file, use_octet_stream=True, request_timeout=scaled(600))
    source.unlink()
    for piece in box.files.read("large", format="stream", request_timeout=scaled(600)):
        received.update(piece)
    peak = per_daemon(node, "awk '/^VmHWM/ {print $2}' status")
    growth_kib = {program: peak[program] - size for program, size in before.items()}
    print("growth in KiB:", growth_kib)
    assert received.digest() == sent.digest()
    assert max(growth_kib.values()) <= 32 * 1024, growth_kib


@container_only
def test_root_in_a_container_is_nobody_on_the_host(node):
    boxes = create(), create()
    assert run(boxes[0], "sudo id -u") == "0"
    ranges = [int(run(box, "cat /proc/self/uid_map").split()[1]) for box in boxes]
    assert min(ranges) >= 65536 and abs(ranges[0] - ranges[1]) >= 65536
    for machine in machines(node):
        (pid,) = processes(node, machine)
        assert int(host(node, f"grep ^Uid: /proc/{pid}/status")[1]) in ranges

    boot_id = "cat /proc/sys/kernel/random/boot_id"
    assert len({*host(node, boot_id), *(run(box, boot_id) for box in boxes)}) == 3

    run(boxes[0], "touch /tmp/mine /dev/shm/mine /etc/mine", user="root")
    assert run(boxes[1], "ls /tmp /dev/shm /etc | grep -c mine || true") == "0"
    mount = "import ctypes; exit(ctypes.CDLL(None).mount(b'', b'/mnt', b'tmpfs', 0, 0) and 'not permitted')"
    for command in ["unshare --user true", f'python3 -c "{mount}"', "mknod /tmp/disk b 7 0"]:
        with pytest.raises(CommandExitException, match="not permitted"):
            run(boxes[0], command, user="root")


@container_only
def test_limits_hold_and_the_sandbox_lives_on(node):
    box = create()
    with pytest.raises(CommandExitException):
        run(box, "python3 -c 'b\"x\" * (700 << 20)'")
    assert run(box, "python3 -c 'print(len(b\"x\" * (100 << 20)))'") == str(100 * MIB)

    with pytest.raises(CommandExitException, match="No space left"):
        run(box, "fallocate -l 5G big")
    run(box, "rm big && fallocate -l 3G big && rm big")
    with pytest.raises(CommandExitException, match="No space left"):
        run(box, "fallocate -l 300M /dev/shm/big")

    threads = """
import os, threading
threading.stack_size(1 << 16)
for count in range(2000):
    try: threading.Thread(target=threading.Event().wait).start()
    except RuntimeError: break
print(count, flush=True)
os._exit(0)"""
    assert 1000 < int(run(box, f"python3 -c '{threads}'")) < 1024

    (machine,) = machines(node)
    quota = host(
        node, f"cat cgroups/cpu/{machine}/cpu.cfs_quota_us /sys/fs/cgroup/*/{machine}/cpu.max"
    )
    assert quota[0] in ["200000", "-1"]
    assert run(box, "echo alive") == "alive"


@pytest.mark.only("gvisor", "it is about that backend's processes")
def test_gvisor_keeps_programs_off_the_host_kernel_and_has_no_host_root(node):
    box, neighbour = create(), create()
    box.commands.run("exec sleep 7007", background=True, timeout=0)
    assert "gVisor" in run(
        box,
        'python3 -c "import ctypes as c; b = c.create_string_buffer(999);'
        ' c.CDLL(None).klogctl(3, b, 999); print(b.value.decode())"',
        user="root",
    )
    for pid in (pid for machine in machines(node) for pid in processes(node, machine)):
        assert "7007" not in "".join(host(node, f"tr -d '\\0' </proc/{pid}/cmdline"))
        assert "0" not in host(node, f"grep ^Uid: /proc/{pid}/status")
    with pytest.raises(CommandExitException):
        run(box, "touch /dev/cube-door/file || touch /dev/cube-places/0/file", user="root")

    with pytest.raises((SandboxException, CommandExitException)):
        run(box, "python3 -c 'b\"x\" * (900 << 20)'")
    assert run(neighbour, "echo alive") == "alive"


def test_a_sandbox_outlives_the_nodelet(node):
    box = create()
    pid = box.commands.run("sleep infinity", background=True, timeout=0).pid
    node.kill("nodelet")
    node.up()
    assert run(box, f"kill -0 {pid} && echo running") == "running"
    box.pause(request_timeout=scaled(120))
    node.kill("nodelet")
    node.up()
    box.connect(timeout=3600, request_timeout=scaled(120))
    assert run(box, f"kill -0 {pid} && echo running") == "running"
    box.kill()
    wait_until(lambda: not traces(node), "an adopted sandbox to leave nothing")


@pytest.mark.parametrize("nodelet_down", [False, True])
def test_a_sandbox_that_dies_is_noticed_and_cleared(node, nodelet_down):
    box = create()
    (machine,) = machines(node)
    if nodelet_down:
        node.kill("nodelet")
    host(node, f"kill -9 {' '.join(processes(node, machine))}")
    wait_until(lambda: not processes(node, machine), "its processes to end")
    node.up()
    wait_until(lambda: state(node, box) is None, "the scheduler to learn of it")
    wait_until(lambda: not traces(node), "its traces to go")


def test_a_nodelet_killed_amid_creates_leaves_nothing(node):
    with ThreadPoolExecutor(6) as workers:
        replies = [
            workers.submit(node.api, "POST", "/sandboxes", json={"templateID": "base"})
            for _ in range(6)
        ]
        wait_until(lambda: machines(node), "a start to begin", interval=0.001)
        node.kill("nodelet")
        node.up()
    assert not any(future.result().is_client_error for future in replies)
    clear(node)


def test_down_ends_sandboxes_and_keeps_paused_ones(node):
    running, paused = create(), create()
    run(paused, "echo kept > file")
    paused.pause(request_timeout=scaled(120))
    node.ctl("down")
    wait_until(lambda: traces(node) == [f"sandboxes/{paused.sandbox_id}"], "all else to go")
    node.up()
    paused.connect(timeout=3600, request_timeout=scaled(120))
    assert run(paused, "cat file") == "kept"
    wait_until(lambda: state(node, running) is None, "the other to be forgotten")


@pytest.mark.not_on("microvm", "its disk is a chain of layers")
def test_a_damaged_disk_is_refused_and_can_still_be_deleted(node):
    box = create()
    box.pause(request_timeout=scaled(120))
    node.ctl("down")
    with open(node.home / f"node/sandboxes/{box.sandbox_id}/paused/disk", "r+b") as disk:
        disk.write(b"damage")
    node.up()
    with pytest.raises(SandboxException, match="damaged"):
        box.connect(request_timeout=scaled(120))
    assert state(node, box) == "paused"
    assert box.kill()
    wait_until(lambda: not traces(node), "its files to go")


@pytest.mark.not_on("microvm", "it is not stopped through its control group")
def test_a_sandbox_left_frozen_by_a_checkpoint_runs_on(node):
    box = create()
    (machine,) = machines(node)
    node.kill("nodelet")
    v1, v2 = f"cgroups/freezer/{machine}", f"/sys/fs/cgroup/{node.group}/{machine}"
    host(node, f"echo FROZEN > {v1}/freezer.state || echo 1 > {v2}/cgroup.freeze")
    assert host(node, f"grep -h -e FR -e 1 {v1}/freezer.state {v2}/cgroup.freeze")
    node.up()
    assert run(box, "echo thawed") == "thawed"


def test_metrics_show_the_sandbox_and_not_the_host(node):
    box = create()
    latest = wait_until(box.get_metrics, "a sample")[-1]
    assert latest.cpu_count == 2
    assert 0 < latest.mem_used < latest.mem_total <= 512 * MIB
    assert 0 < latest.disk_used < latest.disk_total <= 4096 * MIB


@pytest.mark.slow
def test_metrics_go_on_while_idle_and_follow_what_comes_after(node):
    box = create()
    idle = wait_until(lambda: box.get_metrics()[2:], "three samples")[-1]
    assert idle.mem_used > 0 and idle.disk_used > 0
    run(box, "head -c 32M /dev/zero >data; sync data")
    wait_until(lambda: box.get_metrics()[-1].disk_used > idle.disk_used + 30 * MIB, timeout=30)


def test_the_pool_serves_creates_and_a_full_node_refuses_them(new_cluster):
    cluster = new_cluster(CUBE_NODE_POOL="1", CUBE_NODE_MAX_SANDBOXES="1")

    def waiting():
        log = cluster.log("nodelet")
        names = re.findall(r"machine (\w+) waits in the pool", log)
        return next((name for name in names if f"runs on machine {name}" not in log), None)

    machine = wait_until(waiting, "the pool to fill")
    box = create(envs={"WHOSE": "mine"})
    assert f"{box.sandbox_id} runs on machine {machine}" in cluster.log("nodelet")
    assert run(box, "echo $WHOSE $(hostname)") == f"mine {box.sandbox_id}"
    wait_until(waiting, "the pool to refill")

    refusal = cluster.api("POST", "/sandboxes", json={"templateID": "base"})
    assert refusal.status_code == 503 and "full" in refusal.json()["message"]
    assert refusal.headers["Retry-After"]


def test_create_never_hands_over_a_machine_whose_agent_cannot_be_reached(new_cluster):
    cluster = new_cluster(CUBE_NODE_POOL="1")

    def waiting():
        log = cluster.log("nodelet")
        return set(re.findall(r"machine (\w+) waits in the pool", log)) & {
            name for name in machines(cluster) if f"runs on machine {name}" not in log
        }

    (machine,) = wait_until(waiting, "the pool to fill")
    assert host(cluster, f"find machines/{machine} -type s -print -delete")
    box = create()
    assert run(box, "echo here") == "here"
    assert f"runs on machine {machine}" not in cluster.log("nodelet")
