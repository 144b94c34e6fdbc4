"""Create, list, time-outs and kill."""

import asyncio
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from e2b import AsyncSandbox, AuthenticationException, NotFoundException, Sandbox, SandboxQuery
from harness import scaled, wait_until


def end_of(api, sandbox_id):
    return datetime.fromisoformat(api.call("GET", f"/sandboxes/{sandbox_id}")["endAt"])


@pytest.mark.lab
@pytest.mark.old_sdk
def test_a_sandboxs_life_through_the_sdk(cluster):
    metadata = {"run": uuid.uuid4().hex, "odd key": "a&b=c ü%20"}
    patient = {"request_timeout": scaled(120)}
    box = Sandbox.create(timeout=3600, metadata=metadata, envs={"GREETING": "hi there"}, **patient)
    assert box.commands.run("echo $GREETING", timeout=scaled(60)).stdout == "hi there\n"
    info = box.get_info()
    assert (info.state, info.metadata, info.name) == ("running", metadata, "base")
    assert info.end_at - info.started_at == timedelta(hours=1)
    assert info.cpu_count > 0 and info.memory_mb > 0
    listed = Sandbox.list(SandboxQuery(metadata=metadata)).next_items()
    assert [row.sandbox_id for row in listed] == [box.sandbox_id]

    box.set_timeout(7200)
    assert box.get_info().end_at > info.end_at
    assert Sandbox.connect(box.sandbox_id).is_running()
    assert box.kill() and not box.kill()
    assert not box.is_running()
    with pytest.raises(NotFoundException):
        Sandbox.connect(box.sandbox_id)


@pytest.mark.old_sdk
def test_a_sandboxs_life_through_the_async_sdk(cluster):
    async def live():
        metadata = {"run": uuid.uuid4().hex}
        box = await AsyncSandbox.create(timeout=3600, metadata=metadata)
        await box.files.write("note", "kept")
        await box.pause()
        assert (await box.get_info()).state == "paused"
        again = await AsyncSandbox.connect(box.sandbox_id, timeout=3600)
        assert await again.files.read("note") == "kept"
        listed = await AsyncSandbox.list(SandboxQuery(metadata=metadata)).next_items()
        assert [(row.sandbox_id, row.state) for row in listed] == [(box.sandbox_id, "running")]
        assert await box.kill()

    asyncio.run(live())


@pytest.mark.old_sdk
def test_a_wrong_key_is_the_sdks_authentication_error(cluster):
    with pytest.raises(AuthenticationException):
        Sandbox.create(api_key="e2b_" + "1" * 40)


def test_connect_and_refresh_only_ever_extend_the_deadline(team):
    box = team.create(timeout=80000)
    first = end_of(team, box)
    for path in [f"/sandboxes/{box}/connect", f"/v2/sandboxes/{box}/connect"]:
        assert team.send("POST", path, {"timeout": 300}).status_code == 200
    team.call("POST", f"/sandboxes/{box}/refreshes", {"duration": 60})
    assert end_of(team, box) == first

    team.call("POST", f"/sandboxes/{box}/refreshes", {"duration": 86400})
    longest = end_of(team, box)
    assert longest > first
    for action in ["connect", "timeout"]:
        team.refused(400, "86400", "POST", f"/sandboxes/{box}/{action}", {"timeout": 86401})
    assert end_of(team, box) == longest
    team.call("POST", f"/sandboxes/{box}/timeout", {"timeout": 3600})
    assert end_of(team, box) < first


def test_a_sandbox_ends_at_its_deadline_and_no_sooner(team):
    doomed, other = team.create(), team.create()
    box = Sandbox.connect(doomed, api_key=team.key)
    asked_at = datetime.now(UTC)
    box.set_timeout(1)
    wait_until(lambda: team.state(doomed) is None, "the deadline")
    assert datetime.now(UTC) - asked_at > timedelta(seconds=0.99)
    assert not box.is_running()
    assert team.sandbox_ids() == [other]


def test_lists_filter_order_and_page(team):
    made = [team.create(metadata={"n": str(n), "even": str(n % 2 == 0)}) for n in range(4)]
    team.call("POST", f"/sandboxes/{made[2]}/pause")
    assert team.sandbox_ids() == made[::-1]
    assert team.sandbox_ids(order="asc", metadata="even=True") == [made[0], made[2]]
    assert team.sandbox_ids(metadata="even=True&n=1") == []
    assert team.sandbox_ids(state="paused") == [made[2]]
    assert team.sandbox_ids(state=["paused", "running"], template="base") == made[::-1]
    assert team.sandbox_ids(template="other") == []
    started = team.call("GET", f"/sandboxes/{made[2]}")["startedAt"]
    assert team.sandbox_ids(startedAfter=started) == [made[3], made[2]]
    assert [row["sandboxID"] for row in team.call("GET", "/sandboxes")] == [made[3], *made[1::-1]]

    first = team.send("GET", "/v2/sandboxes?limit=2")
    assert first.headers["X-Total-Running"] == "3"
    team.call("DELETE", f"/sandboxes/{made[2]}")
    second = team.send("GET", f"/v2/sandboxes?limit=2&nextToken={first.headers['X-Next-Token']}")
    assert [row["sandboxID"] for row in first.json() + second.json()] == made[::-1]
    assert "X-Next-Token" not in second.headers


def test_a_repeated_create_makes_one_sandbox(operator, team):
    body, headers = {"templateID": "base", "timeout": 3600}, {"Idempotency-Key": "once"}
    with ThreadPoolExecutor(6) as pool:
        replies = list(
            pool.map(lambda _: team.call("POST", "/v2/sandboxes", body, headers=headers), range(6))
        )
    assert all(reply == replies[0] for reply in replies)
    assert team.sandbox_ids() == [replies[0]["sandboxID"]]
    changed = body | {"timeout": 1800}
    team.refused(409, "Idempotency-Key", "POST", "/v2/sandboxes", changed, headers=headers)

    stranger = operator.new_team()
    theirs = stranger.call("POST", "/sandboxes", body, headers=headers)["sandboxID"]
    assert theirs != replies[0]["sandboxID"]
    stranger.call("DELETE", f"/sandboxes/{theirs}")


def test_a_size_that_is_asked_for_is_given_and_then_fixed(team):
    box = team.create(cpuCount=1, memoryMB=256)
    info = team.call("GET", f"/sandboxes/{box}")
    assert (info["cpuCount"], info["memoryMB"]) == (1, 256)
    team.refused(400, "memoryMB", "POST", f"/v2/sandboxes/{box}/connect", {"memoryMB": 512})


def test_metrics_and_logs(team):
    box = team.create()
    samples = wait_until(lambda: team.call("GET", f"/sandboxes/{box}/metrics"), "a sample")
    assert 0 < samples[0]["memUsed"] <= samples[0]["memTotal"]
    assert team.call("GET", f"/sandboxes/{box}/metrics?start=0&end=1") == []
    latest = team.call("GET", f"/sandboxes/metrics?sandbox_ids={box},gone")["sandboxes"]
    assert list(latest) == [box]

    team.call("POST", f"/sandboxes/{box}/pause")
    team.call("POST", f"/sandboxes/{box}/resume", {"timeout": 3600})
    path = f"/v2/sandboxes/{box}/logs"
    entries = team.call("GET", path)["logs"]
    assert len(entries) >= 3
    assert team.call("GET", f"{path}?direction=backward&limit=2")["logs"] == entries[:-3:-1]
    assert team.call("GET", f"{path}?search=no+such+words")["logs"] == []
    assert team.call("GET", f"/sandboxes/{box}/logs")["logEntries"] == entries
