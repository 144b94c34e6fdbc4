"""Usage, the storage quota and the audit log."""

import json
import signal
import sqlite3
import time
from contextlib import closing

import pytest
from harness import Api, scaled, wait_until
from harness.belongings import Belongings
from harness.link import LocalLink


@pytest.fixture(scope="module")
def cluster(new_module_cluster):
    return new_module_cluster(CUBE_NODE_POOL="0", CUBE_HISTORY_AUDIT_SIZE="32K")


@pytest.fixture
def operator(cluster):
    yield Api(cluster)
    if "stopped" in cluster.ctl("status", check=False).stdout:
        cluster.up()


def usage(team, **query):
    return team.call("GET", f"/teams/{team.team}/usage", params=query)


def seconds(team):
    return usage(team)["sandboxSeconds"]


def runs(team, box):
    """The metered length of each of its runs that has ended."""
    events = team.call("GET", f"/events/sandboxes/{box}?orderAsc=true&limit=100")
    ended = [event["eventData"].get("execution") for event in events]
    return [run["execution_time"] / 1000 for run in ended if run]


def timed(action):
    """Its result, and the times between which it took effect."""
    before = time.time() - 0.002
    return action(), before, time.time() + 0.002


def test_usage_counts_running_time_alone_across_pauses_and_restarts(cluster, team):
    box, earliest_start, latest_start = timed(lambda: team.create(cpuCount=3, memoryMB=256))
    wait_until(lambda: seconds(team) > 0.2, "an open run to count")
    _, earliest_end, latest_end = timed(lambda: team.call("POST", f"/sandboxes/{box}/pause"))
    first = seconds(team)
    assert earliest_end - latest_start <= first <= latest_end - earliest_start

    cluster.kill("scheduler")
    cluster.up()
    assert seconds(team) == first
    _, earliest_start, latest_start = timed(
        lambda: team.call("POST", f"/sandboxes/{box}/resume", {"timeout": 3600})
    )
    cluster.kill("scheduler")
    cluster.up()
    _, earliest_end, latest_end = timed(lambda: team.call("DELETE", f"/sandboxes/{box}"))
    assert earliest_end - latest_start <= runs(team, box)[1] <= latest_end - earliest_start

    total, whole = sum(runs(team, box)), usage(team, step="hour")
    expected = {"sandboxSeconds": total, "cpuSeconds": 3 * total, "gibSeconds": total / 4}
    for name, amount in expected.items():
        assert whole[name] == pytest.approx(amount)
        assert sum(step[name] for step in whole["steps"]) == pytest.approx(amount)
    assert usage(team, end="2001-01-01T00:00:00Z")["cpuSeconds"] == 0
    [listed] = json.loads(cluster.ctl("usage", "--json", env={"E2B_API_KEY": team.key}).stdout)
    assert (listed["teamID"], listed["cpuSeconds"]) == (team.team, whole["cpuSeconds"])
    assert f"{whole['cpuSeconds']:.1f}" in cluster.ctl("usage", team.team).stdout.splitlines()[-1]


def kill_processes(cluster, sandbox_id):
    machine = cluster.machine_of(sandbox_id)
    members = f"grep -ls 'cubicle-.*/{machine}$' /proc/[0-9]*/cgroup | cut -d/ -f3"
    cluster.shell(f"kill -9 $({members})")


@pytest.mark.on_host
def test_the_cause_that_a_node_gives_for_a_death_is_cut_short(new_cluster):
    cluster = new_cluster(CUBE_NODE_POOL="0")
    api = Api(cluster)
    box = api.create()
    node = {1: "local", 2: f"ipc://{cluster.home}/run/nodelet.sock"}
    with LocalLink(cluster.home / "run/scheduler.sock", 0) as link:
        link.call("NodeRegistry/Heartbeat", {1: node, 4: {1: box, 2: "x" * 1_000_000}})
    kill_processes(cluster, box)
    wait_until(lambda: api.state(box) is None)
    [last] = api.call("GET", f"/events/sandboxes/{box}?limit=1")
    assert last["eventData"]["lost"] == "x" * 1024


@pytest.mark.on_host
@pytest.mark.parametrize("witnessed", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_sandbox_that_died_while_the_scheduler_was_down_is_not_charged_after(
    cluster, team, witnessed
):
    box, earliest_start, latest_start = timed(team.create)
    for program in ["scheduler"] if witnessed else ["scheduler", "nodelet"]:
        cluster.kill(program)
    earliest_end = time.time() - 0.002
    kill_processes(cluster, box)
    if witnessed:
        wait_until(lambda: f"sandbox {box} died" in cluster.log("nodelet"))
    latest_end = time.time() + 0.002
    # Time that a meter which stopped at the news would count.
    time.sleep(0.3)
    cluster.up()
    wait_until(lambda: team.state(box) is None)
    assert witnessed * (earliest_end - latest_start) <= seconds(team) <= latest_end - earliest_start
    [last] = team.call("GET", f"/events/sandboxes/{box}?limit=1")
    assert last["eventData"]["kill_reason"] == "lost" and last["eventData"]["lost"]


@pytest.mark.slow
@pytest.mark.on_host
def test_a_sandbox_is_not_charged_while_its_node_is_lost(new_module_machines):
    site = new_module_machines(CUBE_CLUSTER_SILENT_SECONDS=7, CUBE_CLUSTER_LOST_SECONDS=7)
    site.add(a="node")
    site.await_state("a", "ready")
    team = site.api.new_team()
    box, earliest_start, _ = timed(lambda: team.create(nodeLabels={"name": "a"}))
    with site.partition("a"):
        latest_end = time.time() + scaled(1)
        wait_until(lambda: runs(team, box))
        assert seconds(team) == runs(team, box)[0] <= latest_end - earliest_start
        earliest_return = time.time()
    wait_until(lambda: seconds(team) > runs(team, box)[0])
    assert seconds(team) - runs(team, box)[0] <= time.time() - earliest_return
    back, lost, _ = [event["eventData"] for event in team.call("GET", "/events/sandboxes")]
    assert lost["lost"] == "its node is silent" and "lost" not in back


def test_a_sandbox_is_charged_up_to_its_deadline(team):
    box = team.create(timeout=1)
    wait_until(lambda: team.state(box) is None)
    assert seconds(team) == pytest.approx(1, abs=0.05)
    [last] = team.call("GET", f"/events/sandboxes/{box}?limit=1")
    assert last["eventData"]["kill_reason"] == "timeout"


def test_a_bad_range_or_filter_is_named(team):
    path = f"/teams/{team.team}/usage"
    team.refused(400, "start must be an RFC 3339", "GET", f"{path}?start=monday")
    team.refused(400, "before end", "GET", f"{path}?start=9000-01-01T00:00:00Z")
    team.refused(400, "limit is 1000", "GET", f"{path}?start=1970-01-01T00:00:00Z&step=hour")
    team.refused(400, "step must be", "GET", f"{path}?step=week")
    team.refused(400, "outcome must be", "GET", "/audit?outcome=maybe")
    team.refused(400, "not an event type", "GET", "/events/sandboxes?types=born")


def test_the_storage_quota_counts_all_four_kinds_and_is_named(cluster, operator, team):
    def used():
        return team.call("GET", f"/teams/{team.team}")["usage"]["storageMB"]

    def limit(mib):
        operator.call("PATCH", f"/teams/{team.team}", {"quota": {"storageMB": mib}})

    owned, other = Belongings(team), team.create()
    box = owned.of("sandbox")["id"]
    for each in [box, other]:
        fill = ["sh", "-c", "head -c 4M /dev/urandom >filler; sync"]
        cluster.ctl("sandbox", "exec", each, "--", *fill, env={"E2B_API_KEY": team.key})
    owned.of("volume")
    assert used() == 16
    limit(17)
    team.refused(429, "more needed", "POST", f"/sandboxes/{box}/snapshots")
    assert team.call("GET", "/snapshots") == [] and used() == 16
    limit(0)
    sizes = [used()]
    for grow in [
        lambda: team.call("POST", f"/sandboxes/{box}/pause"),
        lambda: team.call("POST", f"/sandboxes/{other}/snapshots"),
        lambda: owned.of("template"),
    ]:
        grow()
        sizes.append(used())
    assert sizes == sorted(set(sizes))
    cluster.kill("scheduler")
    cluster.up()
    assert used() == sizes[-1]

    limit(sizes[-1] - 1)
    build = f"/v2/templates/{owned.of('template')['id']}/builds/{owned.of('build')['id']}"
    for path, body in [
        (f"/sandboxes/{other}/pause", None),
        (f"/sandboxes/{other}/snapshots", None),
        ("/v2/sandboxes", {"templateID": "base", "autoPause": True}),
        ("/volumes", {"name": "more", "sizeMB": 16}),
        (build, {"fromTemplate": "base"}),
    ]:
        team.refused(429, f"quota of {sizes[-1] - 1} MiB of storage", "POST", path, body)
    team.call("POST", f"/sandboxes/{box}/resume", {"timeout": 3600})
    owned.remove_all()
    assert used() == 0


def test_what_an_earlier_pause_saved_still_counts(cluster, team):
    box, sizes = team.create(), []
    for script in ["true", "head -c 16M /dev/urandom >filler; sync", "true"]:
        cluster.ctl("sandbox", "exec", box, "--", "sh", "-c", script, env={"E2B_API_KEY": team.key})
        team.call("POST", f"/sandboxes/{box}/pause", {"memory": False})
        sizes.append(team.call("GET", f"/teams/{team.team}")["usage"]["storageMB"])
        team.call("POST", f"/sandboxes/{box}/resume", {"timeout": 3600})
    assert min(sizes[1:]) >= 16 > sizes[0]


def test_the_audit_log_says_who_changed_what_and_what_was_refused(cluster, operator, team):
    member, viewer = team.new_key(name="ci\n<b>"), team.new_key(role="viewer")
    box = member.create(envVars={"PASSWORD": "hunter2"})
    member.call("POST", "/secrets", {"name": "audited", "value": "hunter2"})
    member.call("GET", f"/sandboxes/{box}")
    refusal = viewer.refused(403, "", "DELETE", f"/sandboxes/{box}")
    operator.call("PATCH", f"/teams/{team.team}", {"quota": {"cpus": 9}})
    Api(cluster, "e2b_" + "0" * 40).refused(401, "", "GET", "/volumes")

    entries = team.call("GET", "/audit")
    assert [(e["keyID"], e["method"], e["path"], e["status"]) for e in entries] == [
        ("admin", "PATCH", f"/teams/{team.team}", 200),
        (viewer.key_id, "DELETE", f"/sandboxes/{box}", 403),
        (member.key_id, "POST", "/secrets", 201),
        (member.key_id, "POST", "/v2/sandboxes", 201),
        *[(team.key_id, "POST", "/api-keys", 201)] * 2,
        ("admin", "POST", "/api-keys", 201),
        ("admin", "POST", "/teams", 201),
    ]
    assert (entries[0]["keyTeamID"], entries[0]["detail"]) == ("default", {"quota": {"cpus": 9}})
    assert entries[1]["requestID"] == refusal.headers["X-Request-ID"]
    assert "role member" in entries[1]["message"] and entries[1]["address"] == "127.0.0.1"
    assert (entries[3]["object"], entries[3]["keyName"]) == (box, "ci\n<b>")
    assert not any(secret in str(entries) for secret in ["hunter2", member.key])
    assert team.call("GET", "/audit?outcome=refused") == [entries[1]]
    [unknown] = operator.call("GET", "/audit?limit=1")
    assert (unknown["teamID"], unknown["path"], unknown["status"]) == ("", "/volumes", 401)

    paged = cluster.ctl("audit", "--team", team.team, "--all", "--limit", 3, "--json").stdout
    assert json.loads(paged) == entries
    assert len(cluster.ctl("audit", "--team", team.team).stdout.splitlines()) == 1 + len(entries)


def test_huge_texts_do_not_reach_the_audit_log(team):
    team.refused(404, "not found", "DELETE", f"/sandboxes/{'x' * 30000}")
    [entry] = team.call("GET", "/audit?outcome=refused")
    assert len(str(entry)) < 1000


def test_audit_entries_wait_for_the_scheduler_and_outlast_the_gateway(cluster, team):
    team.call("PATCH", f"/api-keys/{team.key_id}", {"name": "renamed"})
    cluster.kill("api")
    cluster.up()
    assert team.call("GET", "/audit?limit=1")[0]["detail"] == {"name": "renamed"}

    team.call("POST", "/secrets", {"name": "last", "value": "x"})
    cluster.kill("scheduler")
    cluster.up()
    team.call("POST", "/secrets", {"name": "very-last", "value": "x"})
    cluster.kill("api", signal.SIGTERM)
    cluster.up()
    assert [entry["path"] for entry in team.call("GET", "/audit")].count("/secrets") == 2


def test_a_teams_log_is_cut_by_size_and_by_age_and_no_other_teams_is(cluster, operator, team):
    quiet = operator.new_team()
    for number in range(150):
        team.call("PATCH", f"/api-keys/{team.key_id}", {"name": f"{number:0128}"})
    wait_until(lambda: len(team.call("GET", "/audit?limit=1000")) < 100)
    assert int(team.call("GET", "/audit?limit=1")[0]["detail"]["name"]) == 149
    newer, older = quiet.call("GET", "/audit")

    cluster.kill("scheduler")
    with closing(sqlite3.connect(cluster.home / "scheduler/cubicle.db")) as database, database:
        for entry, days in [(newer, 89), (older, 91)]:
            aged = (days * 86400 * 10**6, int(entry["id"]))
            database.execute("UPDATE journal SET id = id - ? WHERE id = ?", aged)
    cluster.up()
    wait_until(lambda: [entry["path"] for entry in quiet.call("GET", "/audit")] == [newer["path"]])
