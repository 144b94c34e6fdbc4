"""Pause, snapshots, fork and rollback, as clients see them."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest
from e2b import Sandbox
from harness import scaled, wait_until


def attach(team, sandbox_id):
    """The SDK's handle, which resumes the sandbox if it is paused."""
    return Sandbox.connect(sandbox_id, 3600, api_key=team.key, request_timeout=scaled(120))


def run(box, command):
    return box.commands.run(command, timeout=scaled(60)).stdout.strip()


def linger(box):
    """Starts a process that stays, and returns its pid."""
    process = box.commands.run("sleep 100000", background=True, timeout=0)
    process.disconnect()
    return process.pid


def pids(box):
    return [process.pid for process in box.commands.list()]


@pytest.fixture
def box(team):
    yield attach(team, team.create())
    for snapshot in team.call("GET", "/snapshots"):
        team.call("DELETE", f"/snapshots/{snapshot['id']}")


@pytest.fixture
def snapshot_keeps(backend):
    return "memory" if backend == "microvm" else "files"


@pytest.mark.lab
def test_every_file_written_before_each_pause_is_there_after_every_resume(team, box, backend):
    pid = linger(box)
    for count in range(1, 4):
        box.files.write(f"kept/{count}", str(count))
        reply = team.send("POST", f"/sandboxes/{box.sandbox_id}/pause")
        kept = "memory" if backend == "microvm" else "frozen"
        assert reply.headers["Cube-Saved-State"] == kept
        assert not box.is_running()
        attach(team, box.sandbox_id)
        for n in range(1, count + 1):
            assert box.files.read(f"kept/{n}") == str(n)
    assert pids(box) == [pid]


def test_a_paused_sandbox_refuses_what_needs_it_running(team, box):
    path = f"/sandboxes/{box.sandbox_id}"
    team.refused(409, "already running", "POST", f"{path}/resume")
    assert box.pause() and not box.pause()
    assert team.call("GET", path)["pauseMode"] == "full"
    for action in ["snapshots", "fork", "rollback", "refreshes"]:
        team.refused(409, "is paused", "POST", f"{path}/{action}")
    team.refused(400, "memory: false", "POST", f"{path}/connect", {"memory": False})
    assert team.send("POST", f"{path}/connect").status_code == 201


def test_a_pause_of_files_only_starts_afresh_on_them(team, box):
    linger(box)
    box.files.write("kept", "yes")
    path = f"/sandboxes/{box.sandbox_id}"
    team.call("POST", f"{path}/pause", {"memory": False})
    assert team.call("GET", path)["pauseMode"] == "filesystem"
    team.call("POST", f"{path}/connect", {"memory": False, "timeout": 3600})
    assert box.files.read("kept") == "yes" and pids(box) == []


def test_a_paused_sandbox_that_cannot_resume_stays_paused_and_can_be_deleted(team, box):
    path, folder = f"/sandboxes/{box.sandbox_id}", f"node/sandboxes/{box.sandbox_id}"
    team.call("POST", f"{path}/pause", {"memory": False})
    team.cluster.shell(f"rm -r {team.cluster.home}/{folder}/paused/*")
    assert not team.send("POST", f"{path}/resume").is_success
    assert team.state(box.sandbox_id) == "paused"
    assert team.call("GET", f"/teams/{team.team}")["usage"]["sandboxes"] == 0
    team.call("DELETE", path)
    wait_until(lambda: not (team.cluster.home / folder).exists(), "its files to go")


@pytest.mark.parametrize("wakes", [True, False])
def test_the_deadline_pauses_and_a_request_resumes_if_allowed(team, wakes):
    box = attach(team, team.create(autoPause=True, autoResume={"enabled": wakes}))
    box.files.write("kept", "yes")
    box.set_timeout(0)
    wait_until(lambda: team.state(box.sandbox_id) == "paused", "the automatic pause")
    if wakes:
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(box.files.read, ["kept"] * 4)) == ["yes"] * 4
    else:
        assert not box.is_running()
    assert team.state(box.sandbox_id) == ("running" if wakes else "paused")


def test_a_paused_sandbox_is_deleted_after_its_retention(team):
    box = attach(team, team.create(pausedRetentionSeconds=7200))
    path = f"/sandboxes/{box.sandbox_id}"
    assert team.call("GET", path)["expiresAt"] is None
    box.pause()
    info = team.call("GET", path)
    assert info["pausedRetentionSeconds"] == 7200 and info["expiresAt"] > info["endAt"]
    box.set_paused_retention(None)
    assert team.call("GET", path)["expiresAt"] is None
    box.set_paused_retention(1)
    wait_until(lambda: team.state(box.sandbox_id) is None, "the end of its retention")


def test_a_snapshot_outlives_its_sandbox_and_its_copies_outlive_it(team, box, snapshot_keeps):
    pid = linger(box)
    box.files.write("note", "at the snapshot")
    snapshot = box.create_snapshot("Step")
    assert snapshot.names == [f"{team.team}/step:default"]
    assert team.call("GET", "/snapshots")[0]["savedState"] == snapshot_keeps
    box.files.write("note", "later")
    box.kill()

    copies = [attach(team, team.create(templateID=name)) for name in [snapshot.snapshot_id, "step"]]
    assert Sandbox.delete_snapshot(snapshot.snapshot_id, api_key=team.key)
    assert not Sandbox.delete_snapshot(snapshot.snapshot_id, api_key=team.key)
    team.refused(404, "step", "POST", "/v2/sandboxes", {"templateID": "step"})
    copies[0].files.write("note", "mine")
    assert [copy.files.read("note") for copy in copies] == ["mine", "at the snapshot"]
    assert pids(copies[1]) == ([pid] if snapshot_keeps == "memory" else [])


def test_a_stream_goes_on_through_snapshots_and_ends_in_the_copies(team, box):
    process = box.commands.run("cat", background=True, stdin=True, timeout=0)
    process.send_stdin("before\n")
    first = attach(team, team.create(templateID=box.create_snapshot().snapshot_id))
    process.send_stdin("after\n")
    process.close_stdin()
    assert process.wait().stdout == "before\nafter\n"

    first.commands.run("cat", background=True, stdin=True, timeout=0)
    second = attach(team, team.create(templateID=first.create_snapshot().snapshot_id))
    assert run(second, "echo works") == "works"


def test_snapshot_names_move_and_never_shadow_templates(operator, team, box):
    path = f"/sandboxes/{box.sandbox_id}/snapshots"
    old, new, tagged = (
        team.call("POST", path, {"name": n}) for n in ["nightly"] * 2 + ["nightly:v2"]
    )

    def listed(**query):
        return [row["id"] for row in team.call("GET", "/snapshots", params=query)]

    assert listed(sandboxID=box.sandbox_id) == [tagged["id"], new["id"], old["id"]]
    assert listed(name="nightly") == [tagged["id"], new["id"]]
    assert listed(name=new["snapshotID"]) == [new["id"]]
    assert listed(name=old["id"]) == [old["id"]]
    assert listed(name="night") == listed(name="//") == listed(sandboxID="other") == []
    token = team.send("GET", "/snapshots?limit=2").headers["X-Next-Token"]
    assert listed(nextToken=token) == [old["id"]]
    team.refused(409, "template", "POST", path, {"name": "base"})
    team.refused(400, "snapshot name", "POST", path, {"name": "a b"})

    stranger = operator.new_team()
    assert stranger.call("GET", "/snapshots") == []
    for name in [new["id"], new["snapshotID"]]:
        stranger.refused(404, "", "POST", "/v2/sandboxes", {"templateID": name})
        stranger.refused(404, "", "DELETE", f"/snapshots/{quote(name, safe='')}")


@pytest.mark.lab
def test_forks_share_a_past_and_nothing_else(team, box, snapshot_keeps):
    pid = linger(box)
    box.files.write("note", "shared")
    path, body = f"/sandboxes/{box.sandbox_id}/fork", {"count": 2, "timeout": 3600}
    results = team.call("POST", path, body, headers={"Idempotency-Key": "twins"})
    assert [result["savedState"] for result in results] == [snapshot_keeps] * 2
    assert team.call("GET", "/snapshots") == []
    family = [box] + [attach(team, result["sandbox"]["sandboxID"]) for result in results]
    tokens = {team.call("GET", f"/sandboxes/{m.sandbox_id}")["envdAccessToken"] for m in family}
    assert len(tokens) == 3

    family[1].files.write("note", "changed")
    assert [member.files.read("note") for member in family] == ["shared", "changed", "shared"]
    assert pids(family[2]) == ([pid] if snapshot_keeps == "memory" else [])
    assert team.call("POST", path, body, headers={"Idempotency-Key": "twins"}) == results


def test_cubectl_rolls_back_and_shows_the_tree_and_the_changes(team, box):
    def ctl(*arguments):
        return team.cluster.ctl(*arguments, env={"E2B_API_KEY": team.key}).stdout.strip()

    def drawn():
        lines = ctl("sandbox", "history", box.sandbox_id).splitlines()
        return [line.partition("  ")[0] + ("!" if "(head)" in line else "") for line in lines]

    run(box, "mkdir /tmp/work && cd /tmp/work && echo 1 >changed && echo 1 >removed")
    root = ctl("sandbox", "snapshot", box.sandbox_id, "root")
    run(box, "cd /tmp/work && echo 22 >changed && rm removed && touch added")
    changes = [x for x in ctl("sandbox", "diff", box.sandbox_id).splitlines() if "/tmp/work/" in x]
    assert changes == ["A /tmp/work/added", "M /tmp/work/changed", "R /tmp/work/removed"]
    left = ctl("sandbox", "snapshot", box.sandbox_id)

    assert ctl("sandbox", "rollback", box.sandbox_id, "root") == root
    assert run(box, "cd /tmp/work && grep . *").split() == ["changed:1", "removed:1"]
    middle = ctl("sandbox", "snapshot", box.sandbox_id)
    right = ctl("sandbox", "snapshot", box.sandbox_id)
    assert drawn() == [f"* {root}", f"├─* {left}", f"* {middle}", f"* {right}!"]
    ctl("snapshot", "delete", middle)
    assert drawn() == [f"* {root}", f"├─* {left}", f"* {right}!"]
    ctl("snapshot", "delete", right)
    assert drawn() == [f"* {root}!", f"* {left}"]
    assert left in ctl("snapshot", "list", box.sandbox_id)

    child = ctl("sandbox", "fork", box.sandbox_id, "--timeout", "3600")
    assert team.call("GET", f"/sandboxes/{child}/history")["head"] == root
    team.refused(409, "history", "POST", f"/sandboxes/{child}/rollback", {"snapshotID": left})
    ctl("sandbox", "pause", child)
    assert team.state(child) == "paused"
    ctl("sandbox", "resume", child)
    assert team.state(child) == "running"


@pytest.mark.parametrize("seed", range(3))
def test_concurrent_operations_end_in_one_valid_state(team, box, seed):
    path = f"/sandboxes/{box.sandbox_id}"
    box.files.write("note", "kept")
    calls = [("POST", f"{path}/{action}", {}) for action in ["pause", "snapshots"] * 2]
    calls += [("POST", f"{path}/{action}", {"timeout": 3600}) for action in ["connect", "fork"] * 2]
    calls += [("DELETE", path, None)] * (seed % 2)
    random.Random(seed).shuffle(calls)
    with ThreadPoolExecutor(len(calls)) as pool:
        replies = list(pool.map(lambda call: team.send(*call), calls))
    assert {reply.status_code for reply in replies} <= {200, 201, 204, 404, 409}

    forks = [r.json() for r in replies if r.url.path.endswith("/fork") and r.is_success]
    alive = [fork[0]["sandbox"]["sandboxID"] for fork in forks] + [box.sandbox_id] * (1 - seed % 2)
    assert sorted(team.sandbox_ids()) == sorted(alive)
    for sandbox_id in alive:
        assert attach(team, sandbox_id).files.read("note") == "kept"
    usage = team.call("GET", f"/teams/{team.team}")["usage"]
    assert (usage["sandboxes"], usage["paused"]) == (len(alive), 0)


@pytest.mark.slow
def test_the_clock_is_right_and_timers_run_after_a_long_pause(team, box):
    box.pause()
    time.sleep(10)
    before = time.time()
    attach(team, box.sandbox_id)
    first, second = map(float, run(box, "date +%s.%N; sleep 1; date +%s.%N").split())
    assert before - 2 <= first <= second - 1 <= time.time() + 2


@pytest.mark.slow
def test_the_first_request_after_a_rollback_reaches_the_new_machine(cluster, sandbox):
    sandbox.files.write("state", "saved")
    sandbox.create_snapshot()
    for _ in range(30):
        sandbox.files.write("state", "changed")
        assert cluster.api("POST", f"/sandboxes/{sandbox.sandbox_id}/rollback").is_success
        assert sandbox.commands.run("cat state").stdout == "saved"
