"""Restarts, crashes, power cuts, full disks and damage around saved state."""

import itertools
import random
import shlex
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import PROGRAMS, ROOT, scaled, wait_until
from harness.keeper import SLOTS, Keeper
from harness.own_disk import OwnDiskCluster

microvm_only = pytest.mark.only("microvm", "it looks at the VMM or at its files")


@pytest.fixture(scope="module")
def own_cluster(new_module_cluster):
    return new_module_cluster(kind=OwnDiskCluster, CUBE_NODE_POOL="0")


@pytest.fixture
def cluster(own_cluster):
    """It has no sandbox and no snapshot."""
    own_cluster.up()
    clear(own_cluster)
    return own_cluster


def in_node(cluster, script):
    return cluster.shell(f'cd "$CUBE_HOME/node"; {script}').split()


def clear(cluster):
    for sandbox in cluster.api("GET", "/v2/sandboxes").json():
        cluster.api("DELETE", f"/sandboxes/{sandbox['sandboxID']}")
    while snapshots := cluster.api("GET", "/snapshots").json():
        for snapshot in snapshots:
            cluster.api("DELETE", f"/snapshots/{snapshot['id']}")
    left = "find machines sandboxes checkpoints scratch -mindepth 1 -maxdepth 1"
    wait_until(lambda: not in_node(cluster, left), "all saved state to be collected")


def vmm_pids(cluster):
    return cluster.shell(
        'for pid in $(pidof cube-vmm); do ! grep -qsF "$CUBE_HOME" /proc/$pid/maps || echo $pid; done'
    ).split()


def restart_daemons(cluster):
    for program in PROGRAMS:
        cluster.kill(program)
    cluster.up()


@pytest.mark.slow
@microvm_only
def test_a_paused_sandbox_holds_no_tap_and_survives_a_restart_of_every_daemon(cluster):
    def taps():
        return set(cluster.shell("ip -o tuntap list | cut -d: -f1").split())

    others = taps()
    keeper = Keeper.start(cluster)
    assert taps() - others

    def meanwhile():
        wait_until(lambda: taps() <= others, "the tap to go")
        restart_daemons(cluster)

    keeper.cycle(0, meanwhile)


@pytest.mark.slow
def test_a_jupyter_variable_survives_a_restart_and_100_pauses(cluster):
    from e2b_code_interpreter import Sandbox

    def cell(code):
        limits = {"request_timeout": scaled(120)}
        sandbox = Sandbox.connect(keeper.id, timeout=3600, **limits)
        return sandbox.run_code(code, timeout=scaled(120), **limits).text

    keeper = Keeper.start(cluster, "code-interpreter-v1")
    cell("cycles = 0")
    keeper.cycle(0, lambda: restart_daemons(cluster))
    for cycle in range(1, 101):
        keeper.cycle(cycle)
        print("cycle", cycle)
        if cycle % 20 == 0:
            assert cell("cycles += 20; cycles") == str(cycle)


def interrupt(keeper, pid, action, step, recover=lambda: None):
    """Kills a process at that step of the action. Returns the reply, and whether it got so far."""
    cluster = keeper.cluster
    report = '"$CUBE_HOME/kill-at"'
    tracer = cluster.shell(
        f"{ROOT}/build/tools/kill-at {pid} {step} >{report} 2>&1 & echo $!\n"
        f"until [ -s {report} ]; do sleep 0.01; done; grep -q ready {report}"
    ).strip()

    def stop_tracing():
        cluster.shell(f"kill {tracer} || true")

    with ThreadPoolExecutor() as threads:
        call = threads.submit(keeper.post, action)
        call.add_done_callback(lambda _: stop_tracing())
        outcome = cluster.shell(f"tail --pid {tracer} -s {scaled(0.02)} -f {report}; rm {report}")
        killed = "killed" in outcome
        if killed:
            recover()
        reply = call.result()
    print(step, outcome.splitlines()[-1], reply.status_code, "" if reply.is_success else reply.text)
    return reply, killed


def interrupt_nodelet(keeper, action, step):
    """The nodelet is started again by hand, since in the lab `up` takes ten times as long."""
    cluster = keeper.cluster
    pid_file = '"$CUBE_HOME/run/cube-nodelet.pid"'
    pid, *variables = (
        cluster.shell(f"pid=$(cat {pid_file}); printf '%s\\0' $pid; cat /proc/$pid/environ")
        .rstrip("\0")
        .split("\0")
    )

    def restart():
        cluster.shell(
            f"while [ -e /proc/{pid} ]; do sleep 0.01; done\n"
            f"setsid env -i {shlex.join(variables)} {cluster.bin}/cube-nodelet"
            f' >>"$CUBE_HOME/log/cube-nodelet.log" 2>&1 & echo $! >{pid_file}'
        )
        logs = f"/sandboxes/{keeper.id}/logs"
        wait_until(lambda: cluster.api("GET", logs).is_success, "the node to be back")

    reply, killed = interrupt(keeper, pid, action, step, restart)
    # The scheduler repeats its call to the next nodelet, unless that is too long in coming.
    assert reply.is_success or reply.status_code == 503, reply.text
    return reply, killed


def only_vmm_pid(cluster):
    return wait_until(lambda: len(pids := vmm_pids(cluster)) == 1 and pids[0], "a single VMM")


def check_and_kill(keeper):
    keeper.check()
    keeper.kill()


@pytest.mark.slow
@microvm_only
def test_what_was_acknowledged_is_whole_after_the_vmm_is_killed_at_each_step(cluster):
    chance = random.Random(1)
    keeper = Keeper.start(cluster)
    for step in itertools.count(1):
        acknowledged = keeper.snapshot()
        keeper.change(chance)
        keeper.write(100, synced=True)
        reply, killed = interrupt(keeper, only_vmm_pid(cluster), "snapshots", step)
        if reply.is_success:
            acknowledged = keeper.snapshot_from(reply.json())
        restored = Keeper.restore(cluster, acknowledged)
        restored.check()
        cluster.api("DELETE", f"/sandboxes/{keeper.id}")
        keeper = restored
        if not killed:
            break
    assert reply.is_success and step > 3


@pytest.mark.slow
def test_a_snapshot_is_whole_and_the_sandbox_runs_on_after_the_nodelet_is_killed_at_each_step(
    cluster,
):
    """One sandbox takes every blow, so each snapshot also has to make up for those that failed."""
    keeper = Keeper.start(cluster)
    acknowledged = keeper.snapshot()
    for step in itertools.count(1):
        keeper.remember(step % SLOTS)
        keeper.write(step % 3, synced=True)
        reply, killed = interrupt_nodelet(keeper, "snapshots", step)
        check_and_kill(Keeper.restore(cluster, acknowledged))
        if reply.is_success:
            cluster.api("DELETE", f"/snapshots/{acknowledged.id}")
            acknowledged = keeper.snapshot_from(reply.json())
        keeper.check()
        if not killed:
            break
    assert step > 10
    check_and_kill(Keeper.restore(cluster, acknowledged))
    clear(cluster)


@pytest.mark.slow
def test_a_pause_loses_nothing_when_the_nodelet_is_killed_at_each_step(cluster):
    keeper = Keeper.start(cluster)
    for step in itertools.count(1):
        keeper.remember(step % SLOTS)
        keeper.write(step % 3, synced=True)
        reply, killed = interrupt_nodelet(keeper, "pause", step)
        assert reply.is_success or keeper.post("pause").status_code in (204, 409)
        assert keeper.info()["savedState"] != "files"
        keeper.resume()
        keeper.check()
        if not killed:
            break
    assert step > 10
    clear(cluster)


@pytest.mark.parametrize("last", ["pause", "snapshot"])
def test_what_was_acknowledged_survives_a_power_cut(cluster, last):
    """The power goes straight after the reply, so that no later sync covers for a missing one."""
    chance = random.Random(4)
    keeper = Keeper.start(cluster)
    keeper.change(chance)
    snapshots = [keeper.snapshot()]
    keeper.change(chance)
    keeper.write(100)
    if last == "pause":
        keeper.pause()
        promised = keeper.info()["savedState"].replace("frozen", "files")
    else:
        snapshots.append(keeper.snapshot())
    cluster.cut_power()
    assert not cluster.shell('cat "$CUBE_HOME/unsynced"', check=False)
    cluster.up()

    if last == "pause":
        wait_until(lambda: keeper.info()["savedState"] == promised, f"it to have {promised}")
        keeper.resume()
        keeper.check()
    else:
        wait_until(lambda: keeper.info().get("code") == 404, "the running one to be forgotten")
    for snapshot in snapshots:
        check_and_kill(Keeper.restore(cluster, snapshot))


@pytest.mark.parametrize("action", ["pause", "snapshots"])
def test_a_full_disk_fails_the_call_and_the_sandbox_runs_on(cluster, action):
    """There is more room each time, so the disk runs out at one stage after another."""
    keeper = Keeper.start(cluster)
    for attempt in itertools.count():
        keeper.remember(attempt)
        keeper.write(attempt)
        keeper.ask("sync")
        with cluster.full(free_kib=4**attempt * 4 - 4):
            reply = keeper.post(action)
            print(attempt, reply.status_code, reply.text)
            if reply.is_success:
                break
            assert reply.status_code == 507 and "No space left" in reply.text
            assert keeper.info()["state"] == "running"
            assert keeper.ask("state") == (keeper.model.slots, keeper.model.files)
        keeper.check()
    assert attempt > 2
    if action == "pause":
        keeper.resume()
    else:
        keeper = Keeper.restore(cluster, keeper.snapshot_from(reply.json()))
    keeper.check()


@pytest.mark.not_on("microvm", "its unsynced writes are in its memory, which is saved")
def test_a_full_disk_costs_no_unsynced_write_unless_it_is_said(cluster):
    def shell(box, script):
        return cluster.ctl("sandbox", "exec", box, "--", "sh", "-c", script, check=False).stdout

    def snapshot(box):
        return cluster.api("POST", f"/sandboxes/{box}/snapshots", json={})

    write = "mkdir folder; head -c 2M /dev/urandom >folder/file; md5sum folder/file"
    spared, unlucky = (cluster.ctl("sandbox", "create").stdout.strip() for _ in range(2))
    with cluster.full(free_kib=64):
        written = shell(spared, write)
        assert snapshot(spared).status_code == 507
    copy = cluster.ctl("sandbox", "create", snapshot(spared).json()["id"]).stdout.strip()
    assert shell(copy, "md5sum folder/file") == written != ""
    with cluster.full(free_kib=64):
        shell(unlucky, f"{write}; sync folder/file")
    assert not snapshot(unlucky).is_success
    assert "did not reach the host's disk" in snapshot(unlucky).text
    cluster.ctl("sandbox", "kill", spared, unlucky, copy)


@pytest.mark.slow
@microvm_only
def test_a_long_chain_is_merged_and_every_snapshot_on_it_stays_whole(cluster):
    def depth(snapshot):
        return len(in_node(cluster, f"ls checkpoints/{snapshot.id.partition(':')[0]}/disk-*"))

    chance = random.Random(5)
    keeper = Keeper.start(cluster)
    snapshots, depths = [], [0]
    while depths[-1] == max(depths):
        keeper.change(chance)
        keeper.write(100 + len(snapshots), synced=True)
        snapshots.append(keeper.snapshot())
        depths.append(depth(snapshots[-1]))
    assert 16 <= max(depths) <= 48 and depths[-1] < 16

    keeper.cycle(0)
    for snapshot in snapshots[0], snapshots[-2], snapshots[-1]:
        keeper.roll_back(snapshot)
        keeper.check()
    clear(cluster)


@pytest.mark.slow
@microvm_only
def test_a_damaged_pause_is_refused_with_the_cause_and_can_be_deleted(cluster):
    keeper = Keeper.start(cluster)
    keeper.write(1, synced=True)
    keeper.pause()
    wait_until(lambda: not vmm_pids(cluster), "the VMM to end")
    # Those with other names too belong to the template.
    folder = f'"$CUBE_HOME"/node/sandboxes/{keeper.id}/paused'
    wait_until(lambda: cluster.shell(f"find {folder} -name 'memory*' -links 1"), "its own files")
    files = cluster.shell(f"find {folder} -type f -links 1").split()
    assert len(files) >= 4
    for path in files:
        cluster.shell(
            f"cp {path} {cluster.home}/whole\n"
            f"printf damage | dd of={path} bs=1 seek=$(($(stat -c %s {path}) / 2)) conv=notrunc"
        )
        reply = keeper.post("connect", timeout=3600)
        assert reply.status_code == 500 and "damaged" in reply.text, f"{path}: {reply.text}"
        cluster.shell(f"cat {cluster.home}/whole >{path}")
    keeper.resume()
    keeper.check()

    keeper.pause()
    cluster.shell(f"truncate -s 3 {folder}/manifest")
    keeper.kill()
    wait_until(lambda: not in_node(cluster, "ls sandboxes"), "its removal")
