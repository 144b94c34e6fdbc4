"""What takes a cluster of several machines a long time, or leaves it of no use to other tests."""

import signal

import e2b
import httpx
import pytest
from e2b import Sandbox
from harness import scaled, wait_until
from harness.internet import Internet, inside
from harness.link import Link, Refused
from harness.machines import NODE_PORT
from harness.networked import Networked

pytestmark = [pytest.mark.on_host, pytest.mark.slow]


def create_on(site, node):
    sandbox_id = site.api.create(nodeLabels={"name": node})
    return Sandbox.connect(sandbox_id, 3600, request_timeout=scaled(120))


def run(box, command):
    return box.commands.run(command, timeout=scaled(120)).stdout


def await_renewals(machine, count):
    seen = set()
    wait_until(lambda: seen.add(machine.identity("node").read_text()) or len(seen) > count)


def test_a_remote_switch_injects_secrets_through_renewals(new_machines, tmp_path):
    site = new_machines(CUBE_CLUSTER_CERTIFICATE_SECONDS=scaled(16), CUBE_NODE_MAX_SANDBOXES=1)
    create_on(site, "local")
    node = site.blank("a")
    with inside(f"/run/netns/{node.namespace}"), Internet(tmp_path) as internet:
        node.env |= {name: str(value) for name, value in internet.settings.items()}
        node.join(site.token("--name", "a"))
        e2b.Secret.create("key", "the value", metadata={"hosts": "web.test"})
        box = Networked(site.control, internet, envs={"KEY": e2b.Secret.fill("key")})

        def injected():
            box.curl('-H "X-Key: $KEY" https://web.test/hello', inspected=True)
            return internet.requests.pop()["headers"]["X-Key"]

        assert injected() == "the value"
        await_renewals(node, 3)
        site.control.kill("scheduler")
        site.control.up()
        site.await_state("a", "ready")
        assert injected() == "the value"

        box.sandbox.kill()
        assert all(box.log() for _ in range(3)), "the log of an ended sandbox is on its last node"


def test_an_expired_machine_is_told_to_join_again_and_keeps_its_sandboxes(new_machines):
    site = new_machines(CUBE_CLUSTER_CERTIFICATE_SECONDS=scaled(16))
    [node] = site.add(a="node")
    box = create_on(site, "a")
    box.files.write("note", "kept")
    with site.partition("a"):
        wait_until(lambda: "has expired; join it again" in node.log("nodelet"))
    assert "has expired" in node.ctl("up", check=False).stderr
    assert "make a token with --name a" in node.join(site.token(), check=False).stderr
    node.join(site.token("--name", "a"))
    wait_until(lambda: box.is_running())
    assert box.files.read("note") == "kept"


def test_a_node_refuses_another_clusters_scheduler(new_machines):
    site = new_machines()
    [node] = site.add(a="node")
    sandbox_id = create_on(site, "a").sandbox_id
    site.control.ctl("down")
    site.control.shell('rm "$CUBE_HOME"/scheduler/cubicle.db*')
    site.control.up()
    wait_until(lambda: "belongs to another cluster" in node.log("nodelet"))
    assert [row["nodeID"] for row in site.api.call("GET", "/nodes?all=true")] == ["local"]

    node.join(site.token())
    wait_until(lambda: site.api.call("GET", "/nodes/a")["unlisted"] == 1)
    assert site.api.call("GET", "/nodes/a")["held"] and node.sandbox_ids() == {sandbox_id}


def test_a_revocation_holds_while_the_scheduler_is_down(new_machines):
    site = new_machines()
    node, edge = site.add(a="node", edge="proxy")
    site.control.ctl("node", "remove", "edge")
    revoked = node.home / "cluster/node/revoked"
    wait_until(lambda: revoked.exists() and revoked.stat().st_size > 90)
    site.control.kill("scheduler")
    node.kill("nodelet", signal.SIGTERM)
    assert "cannot call the scheduler" in node.ctl("up", check=False).stderr
    with pytest.raises(Refused, match="has been removed"):
        Link(node.address, NODE_PORT, edge.identity("proxy"), "tunnel")


def test_streams_outlive_a_short_partition_and_end_in_a_long_one(new_machines):
    site = new_machines()
    site.add(a="node")
    box = create_on(site, "a")
    command = box.commands.run("head -1", background=True, stdin=True, timeout=0)
    with site.partition("a"):
        site.await_state("a", "unreachable")
    site.await_state("a", "ready")
    box.commands.send_stdin(command.pid, "still here\n")
    assert command.wait().stdout == "still here\n"

    waiting = box.commands.run("sleep 9999", background=True, timeout=0)
    with site.partition("a"):
        # This goes out on a connection that was kept, and nothing acknowledges it.
        url = f"{site.control.proxy_url}/sandbox/{box.sandbox_id}/49983/files?path=none"
        token = {
            "X-Access-Token": site.api.call("GET", f"/sandboxes/{box.sandbox_id}")[
                "envdAccessToken"
            ]
        }
        assert httpx.get(url, headers=token, timeout=scaled(120)).status_code == 503
        with pytest.raises(Exception, match=".") as broken:
            waiting.wait()
        assert not isinstance(broken.value, e2b.CommandExitException)
    site.await_state("a", "ready")
    assert run(box, "pgrep -c sleep") == "1\n"


def test_join_says_when_the_scheduler_cannot_call_back(new_machines):
    site = new_machines()
    node, token = site.blank("a"), site.token("--name", "a")
    refused = node.join(token, "--address", "10.9.9.9", check=False)
    assert "not an address of this machine" in refused.stderr
    unreached = node.join(token, "--address", "localhost", check=False)
    assert "the scheduler cannot call this node" in unreached.stderr
    assert site.state("a") == "unreachable"
    node.ctl("up", "--address", node.address)
    assert site.state("a") == "ready"


def test_a_control_machine_that_runs_no_sandboxes_comes_up_before_its_nodes(new_machines):
    site = new_machines()
    [node] = site.add(a="node")
    site.control.ctl("node", "cordon", "local")
    for machine in [node, site.control]:
        machine.ctl("down")
    site.control.up()
    node.up()
    assert site.api.create() in node.sandbox_ids()
