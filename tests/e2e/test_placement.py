"""Where sandboxes go and on which backend, and how creates wait their turn."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import Api, wait_until
from harness.fleet import Fleet
from harness.templates import Templates

pytestmark = pytest.mark.only("container", "the node's backends are what is under test")


@pytest.fixture(scope="module")
def node(new_module_cluster):
    return new_module_cluster(
        CUBE_NODE_OTHER_BACKENDS="gvisor",
        CUBE_NODE_LABELS="zone=east, disk=ssd",
        CUBE_NODE_DISK="24G",
        CUBE_NODE_POOL=0,
        CUBE_NODE_MAX_STARTING=1,
        CUBE_QUEUE_WAIT_WHEN_FULL="yes",
        CUBE_QUEUE_LENGTH=3,
    )


@pytest.fixture
def api(node):
    operator = Api(node)
    yield operator
    for sandbox_id in operator.sandbox_ids():
        operator.send("DELETE", f"/sandboxes/{sandbox_id}")


def create(api, status, words, **options):
    api.refused(status, words, "POST", "/v2/sandboxes", {"templateID": "base"} | options)


def level(api, sandbox_id):
    """What the API says that it runs on, once the kernel inside has agreed."""
    backend = api.call("GET", f"/sandboxes/{sandbox_id}")["backend"]
    env = {"E2B_API_KEY": api.key or api.cluster.key}
    kernel = api.cluster.ctl("sandbox", "exec", sandbox_id, "--", "uname", "-r", env=env).stdout
    assert (kernel == "4.4.0\n") == (backend == "gvisor")
    return backend


def test_one_node_runs_two_levels_and_keeps_both_through_a_restart(node, api):
    plain, strong = api.create(), api.create(backend="gvisor")
    node.kill("nodelet")
    node.up()
    assert [level(api, plain), level(api, strong)] == ["container", "gvisor"]
    snapshot = api.call("POST", f"/sandboxes/{strong}/snapshots", {})["snapshotID"]
    assert level(api, api.create(templateID=snapshot)) == "gvisor"
    create(api, 400, "only on the gvisor backend", templateID=snapshot, backend="container")
    create(api, 400, "requires the microvm backend", backend="microvm")


def test_a_team_never_runs_under_its_minimum(node, api, tmp_path):
    team = api.new_team()
    earlier = team.create()
    team.call("POST", f"/sandboxes/{earlier}/pause")
    node.ctl("team", "set", team.team, "--minimum-backend", "gvisor")
    team.refused(403, "gvisor backend or a stronger", "POST", f"/sandboxes/{earlier}/resume", {})
    create(team, 403, "gvisor backend or a stronger", backend="container")
    assert level(team, later := team.create()) == "gvisor"
    team.call("DELETE", f"/sandboxes/{later}")

    templates = Templates(node, tmp_path, team.key)
    assert "on 4.4.0" in templates.build(dockerfile="FROM e2bdev/base\nRUN echo on $(uname -r)\n")
    node.ctl("team", "set", team.team, "--minimum-backend", "microvm")
    create(team, 400, "microvm backend or a stronger")
    assert "microvm backend or a stronger" in templates.build(fails=True)


def test_a_template_can_require_a_level(node, api, tmp_path):
    templates = Templates(node, tmp_path)
    templates.build("--backend", "gvisor", dockerfile="FROM e2bdev/base\nENV A=b\n")
    assert level(api, api.create(templateID=templates.name)) == "gvisor"
    create(api, 400, "only on the gvisor backend", templateID=templates.name, backend="container")


def test_labels_and_cpu_features_must_all_be_there(node, api):
    [offer] = json.loads(node.ctl("node", "list", "--json").stdout)
    assert (offer["labels"], offer["otherBackends"]) == (
        {"zone": "east", "disk": "ssd"},
        ["gvisor"],
    )
    assert "sse4_2" in offer["cpuFeatures"]
    node.ctl("sandbox", "create", "--node-label", "disk=ssd", "--cpu-feature", "sse4_2")
    create(api, 400, "zone=west", nodeLabels={"disk": "ssd", "zone": "west"})
    create(api, 400, "CPU has", cpuFeatures=["GenuineIntel", "AuthenticAMD"])
    create(api, 400, "warp", cpuFeatures=["warp"])


def test_a_burst_waits_for_room_and_cannot_shut_another_team_out(node, api):
    filling = [api.create() for _ in range(6)]  # of 4 GiB of disk each
    other = api.new_team()
    body = {"templateID": "base", "timeout": 3600}
    with ThreadPoolExecutor(5) as pool:

        def refused(replies):
            return [r.result() for r in replies if r.done() and r.result().status_code == 503]

        burst = [pool.submit(api.send, "POST", "/v2/sandboxes", body) for _ in range(4)]
        assert "queue of creates is full" in wait_until(lambda: refused(burst))[0].text
        late = pool.submit(other.create)
        wait_until(lambda: len(refused(burst)) == 2, "the burst to give up a place")

        for sandbox_id in filling[:2]:
            api.call("DELETE", f"/sandboxes/{sandbox_id}")
        other.call("DELETE", f"/sandboxes/{late.result()}")
        assert sorted(reply.result().status_code for reply in burst) == [201, 201, 503, 503]


def test_nodes_fill_to_their_limits_and_no_further_and_every_create_is_stored():
    with Fleet(8) as fleet:
        fleet.play("create", 10000)
        assert 500 < fleet.live <= 700 and fleet.overruns == 0
        assert fleet.stored_after_a_crash() == fleet.live


def test_creates_that_a_node_refuses_go_to_another():
    with Fleet(8) as fleet:
        fleet.play("break", 6)
        fleet.play("create", 100)
        assert fleet.live == 100
