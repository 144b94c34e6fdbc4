"""Each daemon, when it may open no more files."""

import contextlib
import os
import socket
import time

import httpx
import pytest
from harness import Api, scaled, wait_until
from harness.cluster import PROGRAMS
from harness.doors import Door, serving_sandbox
from harness.shortage import short_of_descriptors
from harness.usage import cpu_seconds

pytestmark = pytest.mark.on_host

CREATE = {"templateID": "base", "timeout": 0}


@pytest.fixture(scope="module")
def cluster(new_module_cluster):
    return new_module_cluster(CUBE_NODE_POOL=0)


@pytest.fixture(scope="module")
def box(cluster):
    with serving_sandbox() as made:
        yield made


def attempt(door, method, path, **options):
    """On a new connection. True if it was served, and False if it was shed as it should be."""
    url = f"http://127.0.0.1:{door.port}{path}"
    try:
        reply = httpx.request(
            method, url, headers=door.fields, timeout=scaled(60), verify=False, **options
        )
    except (httpx.ReadError, httpx.WriteError, httpx.RemoteProtocolError):
        return False
    if reply.is_success:
        return True
    assert (reply.status_code, reply.headers.get("Retry-After")) == (503, "1"), reply.text
    return False


def work(cluster, box):
    """Which of these are served."""
    api, proxy = Door("api", cluster, box), Door("proxy", cluster, box)
    served = {
        "create": attempt(api, "POST", "/v2/sandboxes", json=CREATE),
        "change": attempt(
            api, "POST", f"/sandboxes/{box.sandbox_id}/timeout", json={"timeout": 999}
        ),
        "port": attempt(proxy, "GET", "/"),
    }
    return {name for name, done in served.items() if done}


def assert_recovered(cluster, box):
    wait_until(lambda: len(work(cluster, box)) == 3)
    wait_until(lambda: Api(cluster).sandbox_ids() == [box.sandbox_id])
    wait_until(lambda: os.listdir(cluster.home / "node/sandboxes") == [box.sandbox_id])
    node = cluster.home / "node"
    wait_until(lambda: len(os.listdir(node / "machines")) == 1, "the machines to go")
    wait_until(lambda: not os.listdir(node / "scratch"), "what was set aside to go")
    wait_until(lambda: len(os.listdir(cluster.home / "vswitch/ports")) == 1, "the links to go")
    assert all(len(next(os.walk(parent))[1]) == 1 for parent in node.glob("cgroups/*"))
    assert box.commands.run("echo alive").stdout == "alive\n"


@pytest.mark.parametrize("seconds", [0.4, pytest.param(20, marks=pytest.mark.slow)])
@pytest.mark.parametrize("program", PROGRAMS)
def test_it_sheds_load_without_spinning_and_recovers(cluster, box, program, seconds):
    """The longer time spans heartbeats, and the checks that a daemon makes of its own sockets."""
    pid, name = cluster.pid(program), program.removeprefix("cube-")
    with short_of_descriptors(pid), contextlib.ExitStack() as callers:
        if name not in ("api", "proxy"):
            for _ in range(3):
                caller = callers.enter_context(socket.socket(socket.AF_UNIX))
                caller.connect(str(cluster.home / f"run/{name}.sock"))
        served = work(cluster, box)
        before = cpu_seconds(pid)
        time.sleep(seconds)
        assert cpu_seconds(pid) - before < seconds / 4
        served &= work(cluster, box)
    # Only what needs a new descriptor of this daemon may fail.
    needs_none = {
        "api": {"port"},
        "proxy": {"create", "change"},
        "scheduler": {"create", "change", "port"},
        "nodelet": {"change"},
        "vswitch": {"change", "port"},
    }
    assert needs_none[name] <= served
    assert name not in ("api", "proxy") or served == needs_none[name]
    assert cluster.pid(program) == pid and "listening again" not in cluster.log(program)
    assert_recovered(cluster, box)


@pytest.mark.parametrize("program", ["nodelet", pytest.param("vswitch", marks=pytest.mark.slow)])
def test_what_is_killed_meanwhile_is_removed_afterwards(cluster, box, program):
    api = Api(cluster)
    running, paused = api.create(), api.create()
    api.call("POST", f"/sandboxes/{paused}/pause", {})
    with short_of_descriptors(cluster.pid(program)):
        for sandbox_id in running, paused:
            api.call("DELETE", f"/sandboxes/{sandbox_id}")
        assert not attempt(Door("api", cluster, box), "POST", "/v2/sandboxes", json=CREATE)
    assert_recovered(cluster, box)


@pytest.mark.slow
@pytest.mark.parametrize("program", PROGRAMS)
def test_they_may_run_out_at_any_step(cluster, box, program):
    pid, api = cluster.pid(program), Door("api", cluster, box)
    path = f"/sandboxes/{box.sandbox_id}"
    for left in range(1, 20):
        with short_of_descriptors(pid, left):
            work(cluster, box)
            attempt(api, "GET", f"{path}/metrics")
            paused = attempt(api, "POST", f"{path}/pause", json={})
        assert Api(cluster).state(box.sandbox_id) == ("paused" if paused else "running")
        if not paused:
            Api(cluster).call("POST", f"{path}/pause", {})
        with short_of_descriptors(pid, left):
            attempt(api, "POST", f"{path}/connect", json={"timeout": 999})
        Api(cluster).call("POST", f"{path}/connect", {"timeout": 999})
    assert_recovered(cluster, box)


@pytest.mark.slow
def test_a_low_limit_at_the_start_lowers_max_connections(cluster, box):
    cluster.kill("proxy", 15)
    cluster.shell(
        f"ulimit -n 240; {cluster.bin}/cubectl up --port {cluster.port} --backend {cluster.backend}"
    )
    assert "taking 88 connections, not 8192" in cluster.log("proxy")
    with Door("proxy", cluster, box) as door:
        for _ in range(400):
            door.connect()
        wait_until(lambda: attempt(door, "GET", "/"))
    cluster.kill("proxy", 15)
    cluster.up()
