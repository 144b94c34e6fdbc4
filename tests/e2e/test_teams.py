"""Teams, keys and quotas."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from harness import scaled, wait_until

BASE = {"templateID": "base", "timeout": 3600}


@pytest.fixture
def limit(operator, team):
    return lambda **quota: operator.call("PATCH", f"/teams/{team.team}", {"quota": quota})


def test_a_key_is_shown_once_and_never_stored(team):
    client = team.new_key(name="first name")
    team.call("PATCH", f"/api-keys/{client.key_id}", {"name": "second name"})
    [listed] = [key for key in team.call("GET", "/api-keys") if key["id"] == client.key_id]
    assert (listed["name"], listed["role"]) == ("second name", "member")
    assert "key" not in listed and client.key.endswith(listed["mask"]["maskedValueSuffix"])
    home = team.cluster.home
    stored = b"".join(p.read_bytes() for p in [*home.glob("scheduler/*.db*"), *home.glob("log/*")])
    assert client.key_id.encode() in stored and client.key.encode() not in stored


def test_a_team_sees_and_changes_only_itself(operator, team):
    assert [row["teamID"] for row in team.call("GET", "/teams")] == [team.team]
    assert {"default", team.team} <= {row["teamID"] for row in operator.call("GET", "/teams")}
    team.refused(404, "default", "GET", "/teams/default")
    team.refused(404, "default", "POST", "/api-keys?teamID=default", {"name": "x", "role": "admin"})
    team.refused(404, "admin", "DELETE", "/api-keys/admin")
    operator.refused(409, "already exists", "POST", "/teams", {"name": team.team})
    operator.refused(400, "lower-case", "POST", "/teams", {"name": "../Up"})
    operator.refused(400, "quota.gpus", "PATCH", f"/teams/{team.team}", {"quota": {"gpus": 1}})


def test_a_viewer_is_not_given_a_sandboxs_token(team):
    path = f"/sandboxes/{team.create()}"
    assert "envdAccessToken" in team.call("GET", path)
    assert "envdAccessToken" not in team.new_key(role="viewer").call("GET", path)


def test_a_disabled_teams_tokens_are_refused(cluster, operator, team):
    volume = team.call("POST", "/volumes", {"name": "kept"})
    team.call("POST", "/v3/templates", {"name": "unbuilt"})
    upload = team.call("GET", f"/templates/unbuilt/files/{'0' * 64}")["url"]
    content = f"{cluster.api_url}/volumecontent/{volume['volumeID']}/path?path=/"
    bearer = {"Authorization": f"Bearer {volume['token']}"}
    with httpx.Client(trust_env=False, timeout=scaled(60)) as client:
        for disabled, status in (True, 403), (False, 200):
            operator.call("PATCH", f"/teams/{team.team}", {"disabled": disabled})
            assert client.get(content, headers=bearer).status_code == status
            assert client.put(upload, content=b"x").status_code == status
    team.call("DELETE", f"/volumes/{volume['volumeID']}")
    team.call("DELETE", "/templates/unbuilt")


def test_a_disabled_team_is_refused_until_it_is_enabled(operator, team):
    team.call("GET", "/teams")
    operator.call("PATCH", f"/teams/{team.team}", {"disabled": True})
    team.refused(403, "disabled", "GET", "/teams")
    operator.call("PATCH", f"/teams/{team.team}", {"disabled": False})
    team.call("GET", "/teams")
    operator.refused(400, "cannot be disabled", "PATCH", "/teams/default", {"disabled": True})


def test_concurrent_creates_stop_exactly_at_the_quota(team, limit):
    limit(sandboxes=2)
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: team.send("POST", "/v2/sandboxes", BASE), range(8)))
    assert sorted(reply.status_code for reply in replies) == [201] * 2 + [429] * 6
    first, _ = team.sandbox_ids()

    team.call("POST", f"/sandboxes/{first}/pause")
    third = team.create()
    team.refused(429, "2 running sandboxes", "POST", f"/sandboxes/{first}/resume")
    team.call("DELETE", f"/sandboxes/{third}")
    team.call("POST", f"/sandboxes/{first}/resume", {"timeout": 3600})


@pytest.mark.parametrize("action, quota", [("pause", "paused"), ("snapshots", "snapshots")])
def test_concurrent_pauses_and_snapshots_stop_exactly_at_the_quota(team, limit, action, quota):
    paths = [f"/sandboxes/{team.create()}/{action}" for _ in range(5)]
    limit(**{quota: 2})
    with ThreadPoolExecutor(len(paths)) as pool:
        replies = list(pool.map(lambda path: team.send("POST", path), paths))
    assert [reply.status_code for reply in replies if not reply.is_success] == [429] * 3
    for snapshot in team.call("GET", "/snapshots"):
        team.call("DELETE", f"/snapshots/{snapshot['id']}")


def test_each_quota_is_named_when_it_refuses(team, limit):
    box, other = team.create(), team.create()
    usage = team.call("GET", f"/teams/{team.team}")["usage"]
    limit(cpus=usage["cpus"])
    team.refused(429, "CPUs", "POST", "/v2/sandboxes", BASE)
    limit(cpus=0, memoryMB=usage["memoryMB"], paused=1, snapshots=1)
    team.refused(429, "MiB of memory", "POST", "/v2/sandboxes", BASE)
    team.call("POST", f"/sandboxes/{other}/pause")
    team.refused(429, "paused sandboxes", "POST", f"/sandboxes/{box}/pause")
    snapshot = team.call("POST", f"/sandboxes/{box}/snapshots")
    team.refused(429, "snapshots", "POST", f"/sandboxes/{box}/snapshots")
    team.call("DELETE", f"/snapshots/{snapshot['id']}")


def test_a_fork_over_quota_makes_no_more_than_it_reports(team, limit):
    limit(sandboxes=3)
    parent = team.create()
    results = team.call("POST", f"/sandboxes/{parent}/fork", {"count": 5, "timeout": 3600})
    children = [result["sandbox"]["sandboxID"] for result in results if "sandbox" in result]
    assert [result["error"]["code"] for result in results if "error" in result] == [429] * 3
    assert sorted(team.sandbox_ids()) == sorted([parent, *children])


def test_the_request_rate_is_limited(operator):
    client = operator.new_team(quota={"requestsPerSecond": 1})
    replies = (client.send("GET", "/teams") for _ in range(10000))
    refusal = next(reply for reply in replies if reply.status_code == 429)
    assert "1 requests a second" in refusal.text and refusal.headers["Retry-After"] == "1"
    wait_until(lambda: client.send("GET", "/teams").is_success)


def test_a_team_that_requires_another_backend_gets_nothing(operator, backend):
    other = "container" if backend == "microvm" else "microvm"
    client = operator.new_team(backend=other)
    client.refused(400, f"requires the {other} backend", "POST", "/v2/sandboxes", BASE)
    client.refused(403, f"only the {other}", "POST", "/v2/sandboxes", BASE | {"backend": backend})


def test_cubectl_manages_teams_and_keys(cluster, backend):
    name = f"t{uuid.uuid4().hex[:8]}"
    cluster.ctl("team", "create", name, "--quota", "sandboxes=5", "--quota", "cpus=9")
    cluster.ctl("team", "set", name, "--quota", "cpus=7")
    key = cluster.ctl("key", "create", "ci", "--team", name, "--days", "1").stdout.strip()
    as_team = {"env": {"E2B_API_KEY": key}, "check": False}
    assert cluster.ctl("team", "list", **as_team).stdout.splitlines()[1].split()[:3] == [
        name,
        "0/5",
        "0/7",
    ]
    cluster.ctl("team", "disable", name)
    assert "disabled" in cluster.ctl("team", "list", **as_team).stderr
    cluster.ctl("team", "enable", name)

    [listed] = json.loads(cluster.ctl("key", "list", "--team", name, "--json").stdout)
    assert listed["expiresAt"] > listed["createdAt"]
    cluster.ctl("key", "revoke", listed["id"], "--team", name)
    assert "revoked" in cluster.ctl("team", "list", **as_team).stderr
    assert "NAME=NUMBER" in cluster.ctl("team", "set", name, "--quota", "x", check=False).stderr
    assert backend in cluster.ctl("node", "list").stdout
