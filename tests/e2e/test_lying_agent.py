"""Whatever answers in an agent's place, the node and the proxy go on serving everyone else."""

import contextlib
import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from e2b import Sandbox
from harness import Api, scaled, wait_until
from harness.doors import reply_on
from harness.liar import LIES, MIB, Liar, framed, silence
from harness.usage import descriptors, status_bytes

pytestmark = [
    pytest.mark.on_host,
    pytest.mark.only("container", "the host's end of the channel is the same for every backend"),
]

DAEMONS = ["nodelet", "proxy"]
VISITS = 8


@pytest.fixture(scope="module")
def cluster(new_module_cluster):
    return new_module_cluster(CUBE_NODE_POOL=0)


@pytest.fixture(scope="module")
def api(cluster):
    return Api(cluster)


@pytest.fixture(scope="module")
def bystander(api):
    box = Sandbox.connect(api.create(), request_timeout=scaled(120))
    box.commands.run("true")
    return box


def visit(cluster, sandbox_id):
    """Asks for a page of the sandbox, and leaves the reply unread."""
    visitor = socket.create_connection(("127.0.0.1", cluster.port + 1), timeout=scaled(60))
    visitor.sendall(f"GET /sandbox/{sandbox_id}/8000/ HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
    return visitor


def head_so_far(visitor):
    visitor.setblocking(False)
    with contextlib.suppress(BlockingIOError):
        return visitor.recv(65536).partition(b"\r\n\r\n")[0]
    return b""


@pytest.mark.parametrize("lie", LIES, ids=lambda lie: lie.__name__)
def test_a_lying_agent_harms_nobody_else_and_can_be_killed(cluster, api, bystander, lie):
    pids = [cluster.pid(name) for name in DAEMONS]
    before = {pid: (status_bytes(pid, "VmHWM"), len(descriptors(pid))) for pid in pids}
    sandbox_id = api.create()
    with Liar(cluster, sandbox_id, lie) as liar:
        with ThreadPoolExecutor() as pool, contextlib.ExitStack() as stack:
            visitors = [stack.enter_context(visit(cluster, sandbox_id)) for _ in range(VISITS)]
            log = pool.submit(api.call, "GET", f"/v2/sandboxes/{sandbox_id}/logs")
            wait_until(lambda: len(liar.asked) > VISITS, "the node to ask the liar")
            assert bystander.commands.run("echo served").stdout == "served\n"
            assert any("created from" in entry["message"] for entry in log.result()["logs"])
            assert not any(b"Forged" in head_so_far(visitor) for visitor in visitors)
            api.call("DELETE", f"/sandboxes/{sandbox_id}")
        assert api.state(sandbox_id) is None

    assert [cluster.pid(name) for name in DAEMONS] == pids
    assert all(status_bytes(pid, "VmHWM") < before[pid][0] + 32 * MIB for pid in pids)
    wait_until(
        lambda: all(len(descriptors(pid)) < before[pid][1] + VISITS // 2 for pid in pids),
        "the liar's connections to be closed",
    )
    for name in DAEMONS:
        assert all("program" in json.loads(line) for line in cluster.log(name).splitlines())


@pytest.mark.parametrize("code, status", [(5, 400), (15, 500)], ids=["not found", "cancelled"])
def test_an_agent_cannot_say_that_its_sandbox_or_the_client_has_gone(cluster, api, code, status):
    sandbox_id = api.create()
    with Liar(cluster, sandbox_id, lambda _, link, __: link.sendall(framed(bytes([8, code])))):
        with visit(cluster, sandbox_id) as visitor:
            assert reply_on(visitor).status == status
        api.call("DELETE", f"/sandboxes/{sandbox_id}")


@contextlib.contextmanager
def stalled_diffs(cluster, api, count):
    """A new sandbox's id, its silent agent, and diffs that wait for it or for each other."""
    box = Sandbox.connect(api.create(), request_timeout=scaled(120))
    path = f"/sandboxes/{box.sandbox_id}"
    box.files.write("/home/user/old", "")
    query = {"snapshotID": api.call("POST", f"{path}/snapshots", {})["snapshotID"]}
    # Only the agent can say whether a path is there that the writable layer no longer lists.
    box.files.remove("/home/user/old")
    with ThreadPoolExecutor(count) as pool, Liar(cluster, box.sandbox_id, silence) as liar:
        diffs = [
            pool.submit(cluster.api, "GET", f"{path}/diff", params=query) for _ in range(count)
        ]
        wait_until(lambda: any(b"Stat" in call for call in liar.asked), "a diff to stall")
        yield box.sandbox_id, liar, diffs


@pytest.mark.slow
def test_a_kill_does_not_wait_for_operations_that_the_agent_stalls(cluster, api):
    with stalled_diffs(cluster, api, 4) as (sandbox_id, _, diffs):
        api.call("DELETE", f"/sandboxes/{sandbox_id}")
        # None ran into its own time-out, which would be a 504.
        assert {diff.result().status_code for diff in diffs} <= {404, 503}
    assert api.state(sandbox_id) is None


def test_the_cause_of_a_death_is_kept_while_the_sandbox_is_busy(cluster, api):
    with stalled_diffs(cluster, api, 12) as (sandbox_id, liar, _):
        liar.kill()
    wait_until(lambda: api.state(sandbox_id) is None)
    [last] = api.call("GET", f"/events/sandboxes/{sandbox_id}?limit=1")
    assert last["eventData"]["lost"].startswith("its process ended")
