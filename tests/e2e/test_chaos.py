"""A short run of tests/chaos, and what its census can see."""

import contextlib
import socket
import sqlite3
import subprocess

import pytest
from faults.census import DESCRIPTORS_SPARE, control_groups, count_descriptors, take_census
from faults.checker import check_census
from faults.history import ACKNOWLEDGED
from faults.injector import WEIGHTS
from faults.report import summarise
from faults.run import run
from faults.site import Site
from faults.workload import Client, Traffic
from harness import wait_until

pytestmark = pytest.mark.on_host


def test_a_dozen_faults_lose_nothing_and_leak_nothing(pytestconfig, backend):
    history = run(seed=1, faults=12, backend=backend, sanitize=pytestconfig.option.sanitize)
    print(summarise(history))
    assert len(history.faults) == 12 and {one.kind for one in history.faults} == set(WEIGHTS)
    assert any(one.in_flight for one in history.faults)
    done = {op.kind for op in history.operations if op.outcome == ACKNOWLEDGED}
    assert {"create", "write", "read", "start process", "resume", "kill"} <= done


@contextlib.contextmanager
def leaks(site, machine):
    """One of each kind, as if the daemons had left it."""
    inside = f"ip -n {machine.namespace}"
    group = control_groups(machine)[0] / "leak"
    [links] = machine.home.glob("vswitch/pins/*/links")
    with contextlib.ExitStack() as undo:
        device = machine.shell(
            f"""
            cd "$CUBE_HOME"; mkdir -p node/scratch/stray node/machines/stray stray lost
            truncate -s 1M lost/disk; losetup -f --show lost/disk
            mount -t tmpfs stray stray; {inside} link add cb-leak type veth peer name peer
            bpftool map update pinned {links} key 9 9 9 9 value 1 0 0 0
            bpftool map update pinned {links} key 8 9 9 9 value 1 0 0 0
            mkdir {group}
            """
        )
        undo.callback(machine.shell, f"losetup -d {device.strip()}; rmdir {group}")
        process = undo.enter_context(subprocess.Popen(["sleep", "999"], env=machine.env))
        undo.callback(process.kill)
        for _ in range(2 * DESCRIPTORS_SPARE):
            undo.enter_context(socket.create_connection((machine.address, machine.port)))
        with contextlib.closing(sqlite3.connect(site.home / "scheduler/cubicle.db")) as db, db:
            db.execute("INSERT INTO sandboxes VALUES ('stray', '')")
        yield


@pytest.mark.slow
@pytest.mark.not_on("microvm", "its machines have no loop devices")
def test_the_census_sees_each_kind_of_leak(pytestconfig, backend):
    with Site(backend, pytestconfig.option.sanitize, []) as site:
        client = Client("c0", 1, site, site.control, Traffic([]))
        assert client.create()
        descriptors = count_descriptors(site)

        def faults():
            census = take_census(site, [client], descriptors)
            return {
                one.subject.split(" in ")[0].split(" on ")[0] for one in check_census(census, 0)
            }

        with contextlib.suppress(AssertionError):
            wait_until(lambda: not faults(), timeout=15, interval=0.5)
        assert not check_census(take_census(site, [client], descriptors), 0)
        # Not a client's, so that nothing accounts for it.
        site.api.create(templateID="small")
        with leaks(site, site["joined"]):
            kinds = {"processes", "control groups", "mounts", "links", "BPF entries for links"}
            kinds |= {
                "scratch files",
                "machines",
                "rows of sandboxes",
                "reserved cpus",
                "sandboxes",
            }
            kinds |= {"descriptors of api", "loop devices of disks"}
            wait_until(lambda: "descriptors of api" in faults(), "the gateway to accept them all")
            assert kinds <= faults()
