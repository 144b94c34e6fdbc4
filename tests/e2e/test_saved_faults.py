"""Restarts, crashes and damage around the saved state of a microVM."""

import itertools
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import PROGRAMS, ROOT, scaled, wait_until
from harness.keeper import Keeper, Snapshot

pytestmark = [pytest.mark.only("microvm", "containers' memory is not saved"), pytest.mark.slow]


@pytest.fixture(scope="module")
def own_cluster(new_module_cluster):
    return new_module_cluster(CUBE_NODE_POOL="0")


@pytest.fixture
def cluster(own_cluster):
    """It has no sandbox."""
    own_cluster.up()
    for sandbox in own_cluster.api("GET", "/v2/sandboxes").json():
        own_cluster.api("DELETE", f"/sandboxes/{sandbox['sandboxID']}")
    wait_until(lambda: not vmm_pids(own_cluster), "earlier sandboxes to end")
    return own_cluster


def vmm_pids(cluster):
    return cluster.shell(
        'for pid in $(pidof cube-vmm); do ! grep -qsF "$CUBE_HOME" /proc/$pid/maps || echo $pid; done'
    ).split()


def restart_daemons(cluster):
    for program in PROGRAMS:
        cluster.kill(program)
    cluster.up()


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


def interrupt(keeper, action, step):
    """Kills the VMM at that step of the action. Returns the reply, and whether it got so far."""
    cluster = keeper.cluster
    pid = wait_until(lambda: len(pids := vmm_pids(cluster)) == 1 and pids[0], "a single VMM")
    report = cluster.home / f"kill-at-{action}-{step}"
    tracer = cluster.shell(
        f"{ROOT}/build/tools/kill-at {pid} {step} >{report} 2>&1 & echo $!"
    ).strip()
    assert wait_until(lambda: report.exists() and report.read_text()).startswith("ready")
    with ThreadPoolExecutor() as threads:
        call = threads.submit(keeper.post, action)
        wait_until(lambda: call.done() or "killed" in report.read_text(), action)
        cluster.shell(
            f"kill {tracer} 2>/dev/null || true; while [ -e /proc/{tracer} ]; do sleep 0.1; done"
        )
        killed = "killed" in report.read_text()
        reply = call.result()
    print(step, report.read_text().splitlines()[-1], reply.status_code, reply.text[:200])
    return reply, killed


def test_what_was_acknowledged_is_whole_after_the_vmm_is_killed_at_each_step(cluster):
    chance = random.Random(1)
    keeper = Keeper.start(cluster)
    for step in itertools.count(1):
        acknowledged = keeper.snapshot()
        keeper.change(chance)
        keeper.write(100, synced=True)
        reply, killed = interrupt(keeper, "snapshots", step)
        if reply.is_success:
            acknowledged = Snapshot(reply.json()["snapshotID"], keeper.model)
        restored = Keeper.restore(cluster, acknowledged)
        restored.check()
        cluster.api("DELETE", f"/sandboxes/{keeper.id}")
        keeper = restored
        if not killed:
            break
    assert reply.is_success and step > 3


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
    wait_until(lambda: not (cluster.home / "node/sandboxes" / keeper.id).exists(), "its removal")
