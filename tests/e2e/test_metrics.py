"""The daemons' Prometheus endpoints. tests/suites/monitoring has the real Prometheus read them."""

import httpx
import pytest
from harness import Api, scaled, wait_until
from harness.metrics import TOKEN, samples, scrape
from harness.usage import status_bytes

pytestmark = pytest.mark.on_host

API, PROXY, SCHEDULER, NODELET, VSWITCH = range(9570, 9575)


def test_every_daemon_serves_true_numbers_to_the_holder_of_the_token_alone(new_cluster):
    cluster = new_cluster(CUBE_NODE_POOL="0")
    cluster.ctl("down")
    (cluster.home / "cubicle.conf").write_text(f"[metrics]\nlisten = 0.0.0.0:{API}\n")
    refusal = cluster.ctl("up", "--port", cluster.port, check=False).stderr
    assert "cubicle.conf:2" in refusal and "metrics.token" in refusal
    (cluster.home / "metrics.token").write_text(f"{TOKEN}\r\n")
    cluster.up()

    team = Api(cluster).new_team(quota={"cpus": 7})
    running, paused = team.create(cpuCount=3), team.create()
    team.call("POST", f"/sandboxes/{paused}/pause")
    cluster.ctl("sandbox", "exec", running, "--", "true", env={"E2B_API_KEY": team.key})
    for unknown in ["first", "second"]:
        team.send("GET", f"/sandboxes/{unknown}")

    expected = {
        API: {
            'cube_api_requests_total{method="GET",route="/sandboxes/{sandboxID}",status="404"}': 2
        },
        PROXY: {'cube_proxy_requests_total{status="2xx"}': 1},
        SCHEDULER: {
            f'cube_team_used{{team="{team.team}",resource="cpus"}}': 3,
            f'cube_team_quota{{team="{team.team}",resource="cpus"}}': 7,
            'cube_node_used{node="local",resource="cpus"}': 3,
            'cube_node_ready{node="local"}': 1,
            'cube_sandboxes{state="paused"}': 1,
            'cube_sandbox_events_total{type="paused"}': 1,
            'cube_rpc_seconds_bucket{method="cube.Sandboxes/Pause",le="+Inf"}': 1,
        },
        NODELET: {'cube_nodelet_sandboxes{state="running"}': 1},
        VSWITCH: {"cube_vswitch_switching": 1},
    }
    for port, wanted in expected.items():
        for _ in range(2):
            found = samples(port)
            assert {name: found.get(name) for name in wanted} == wanted
        assert scrape(port, team.key).status_code == scrape(port, "x").status_code == 401
        assert running not in str(found)
    assert "cube_" not in cluster.api("GET", "/metrics").text


@pytest.mark.slow
def test_the_proxy_forgets_old_routes_and_still_serves_them_with_no_scheduler(new_cluster):
    cluster = new_cluster(CUBE_NODE_POOL="0", CUBE_METRICS_LISTEN=f"127.0.0.1:{API + 10}")
    api = Api(cluster)
    ended, running = api.create(), api.create()

    def held():
        seen = samples(PROXY + 10)
        return seen["cube_proxy_cached_routes"], seen["cube_proxy_kept_connections"]

    with httpx.Client(timeout=scaled(60), trust_env=False, verify=False) as client:

        def answers(box):
            return client.get(f"{cluster.proxy_url}/sandbox/{box}/49983/health").is_success

        wait_until(lambda: answers(ended) and answers(running) and held() == (2, 2))
        api.call("DELETE", f"/sandboxes/{ended}")
        wait_until(lambda: held() == (0, 0))
        cluster.kill("scheduler")
        assert answers(running) and not answers(ended)
    cluster.up()


@pytest.mark.slow
def test_the_scheduler_gives_back_the_memory_of_a_burst(new_cluster, pytestconfig):
    if pytestconfig.option.sanitize:
        pytest.skip("ASan has an allocator of its own")
    cluster = new_cluster(CUBE_NODE_POOL="0", CUBE_METRICS_LISTEN=f"127.0.0.1:{API + 20}")
    api = Api(cluster)

    def allocated():
        return samples(SCHEDULER + 20)["cube_allocated_bytes"]

    def resident():
        return status_bytes(cluster.pid("scheduler"), "RssAnon")

    before = allocated(), resident()
    boxes = [api.create(metadata={"text": "x" * 60_000}, memoryMB=128) for _ in range(100)]
    # Each is held as a record, and as a reply that may be asked for again.
    assert allocated() - before[0] > 12e6 and resident() - before[1] > 12e6
    # The last one stays, so the heap cannot simply be cut short.
    for box in boxes[:-1]:
        api.call("DELETE", f"/sandboxes/{box}")
    # SQLite keeps 2 MiB of pages.
    wait_until(lambda: allocated() - before[0] < 4e6, "the replies to go", timeout=90, interval=1)
    wait_until(lambda: resident() - before[1] < 5e6, "the heap to shrink", interval=1)
