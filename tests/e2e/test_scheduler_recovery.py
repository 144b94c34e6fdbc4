"""The control plane when a daemon dies or a node is full."""

import shutil
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from e2b import Sandbox
from harness import Api, scaled, wait_until

BASE = {"templateID": "base", "timeout": 3600}


@pytest.fixture(scope="module")
def small(new_module_cluster):
    return new_module_cluster(CUBE_NODE_MAX_SANDBOXES="4", CUBE_NODE_POOL="0")


@pytest.fixture
def api(small):
    client = Api(small)
    yield client
    small.up()
    for sandbox_id in client.sandbox_ids():
        client.send("DELETE", f"/sandboxes/{sandbox_id}")


def attach(api, sandbox_id):
    return Sandbox.connect(sandbox_id, 3600, api_key=api.cluster.key, request_timeout=scaled(120))


def edit_database(cluster, statement, *values):
    """With the scheduler down: what a crash between a node's answer and the commit leaves."""
    with closing(sqlite3.connect(cluster.home / "scheduler/cubicle.db")) as database, database:
        return database.execute(statement, values).fetchall()


def on_node(cluster, name):
    return any(cluster.home.glob(f"node/*/{name}*"))


def test_a_full_node_is_503_with_retry_after(api):
    made = [api.create() for _ in range(4)]
    assert api.refused(503, "full", "POST", "/v2/sandboxes", BASE).headers["Retry-After"]
    api.call("DELETE", f"/sandboxes/{made[0]}")
    api.create()


def test_sandboxes_and_keys_outlive_the_scheduler(api, small):
    headers = {"Idempotency-Key": "before-the-crash"}
    created = api.call("POST", "/v2/sandboxes", BASE, headers=headers)
    box = attach(api, created["sandboxID"])
    info = api.call("GET", f"/sandboxes/{box.sandbox_id}")
    member = api.new_key()
    brief = api.create(timeout=1)
    assert box.is_running()

    small.kill("scheduler")
    api.refused(503, "scheduler", "POST", "/v2/sandboxes", BASE)
    api.refused(503, "scheduler", "GET", "/ready")
    assert box.commands.run("echo alive", timeout=scaled(60)).stdout == "alive\n"
    small.up()
    assert member.call("GET", f"/sandboxes/{box.sandbox_id}") == info
    assert api.call("POST", "/v2/sandboxes", BASE, headers=headers) == created
    wait_until(lambda: api.state(brief) is None, "the stored deadline")


def test_a_paused_sandbox_and_a_snapshot_survive_every_daemon(api, small):
    box = attach(api, api.create())
    box.files.write("note", "kept")
    pid = box.commands.run("sleep 100000", background=True, timeout=0).pid
    snapshot = box.create_snapshot().snapshot_id
    box.pause()
    for path in small.home.glob("run/cube-*.pid"):
        small.kill(path.stem)
    small.up()
    assert api.state(box.sandbox_id) == "paused"
    assert [process.pid for process in attach(api, box.sandbox_id).commands.list()] == [pid]
    assert attach(api, api.create(templateID=snapshot)).files.read("note") == "kept"


@pytest.mark.on_host
def test_the_node_and_the_records_are_reconciled(api, small):
    forgotten, stale = api.create(), api.create()
    snapshot = api.call("POST", f"/sandboxes/{forgotten}/snapshots")["id"]
    [(as_running,)] = edit_database(small, "SELECT record FROM sandboxes WHERE id = ?", stale)
    api.call("POST", f"/sandboxes/{stale}/pause")
    assert on_node(small, forgotten) and on_node(small, snapshot)

    small.kill("scheduler", signal.SIGTERM)
    edit_database(small, "DELETE FROM sandboxes WHERE id = ?", forgotten)
    edit_database(small, "DELETE FROM checkpoints WHERE id = ?", snapshot)
    edit_database(small, "UPDATE sandboxes SET record = ? WHERE id = ?", as_running, stale)
    small.up()
    wait_until(lambda: not on_node(small, forgotten) and not on_node(small, snapshot))
    wait_until(lambda: api.state(stale) == "paused")
    assert attach(api, stale).is_running()


@pytest.mark.on_host
@pytest.mark.parametrize("fate", ["restored", pytest.param("lost", marks=pytest.mark.slow)])
def test_a_node_keeps_what_an_older_database_does_not_list(new_cluster, tmp_path, fate):
    cluster = new_cluster(CUBE_NODE_POOL="0")
    api, database = Api(cluster), cluster.home / "scheduler/cubicle.db"
    edit_database(cluster, "VACUUM INTO ?", str(tmp_path / "backup"))
    with closing(sqlite3.connect(tmp_path / "backup")) as backup:
        [(saved_tick,)] = backup.execute("SELECT max(tick) FROM history")
    later = api.create()
    snapshot = api.call("POST", f"/sandboxes/{later}/snapshots")["id"]
    mark = cluster.home / "node/mark"
    wait_until(lambda: mark.exists() and mark.read_bytes()[-1] > saved_tick, "a later mark")

    cluster.kill("scheduler", signal.SIGTERM)
    for path in database.parent.glob("cubicle.db*"):
        path.unlink()
    if fate == "restored":
        shutil.copy(tmp_path / "backup", database)
    cluster.up()
    wait_until(lambda: api.call("GET", "/nodes/local")["unlisted"] == 2)
    # By now the node has a mark that this database knows.
    cluster.kill("scheduler")
    cluster.up()
    wait_until(lambda: api.call("GET", "/nodes/local")["unlisted"] == 2)
    assert api.call("GET", "/nodes/local")["held"]
    assert on_node(cluster, later) and on_node(cluster, snapshot)
    cluster.ctl("node", "prune", "local")
    wait_until(lambda: not on_node(cluster, later) and not on_node(cluster, snapshot))


@pytest.mark.on_host
def test_a_renamed_node_keeps_its_sandboxes(new_cluster):
    cluster = new_cluster(CUBE_NODE_POOL="0")
    api = Api(cluster)
    paused = api.create()
    api.call("POST", f"/sandboxes/{paused}/pause")

    def rename(name):
        cluster.kill("nodelet")
        cluster.env["CUBE_NODE_ID"] = name
        cluster.up()
        wait_until(lambda: cluster.api("GET", f"/nodes/{name}").json().get("held"), "the hold")
        # It is written once the first heartbeat has been answered.
        wait_until(lambda: (cluster.home / "node/name").read_text() == name)
        assert on_node(cluster, paused)

    rename("other")
    rename("local")
    assert attach(api, paused).is_running()


def test_a_sandbox_killed_while_its_node_is_down_ends_when_it_returns(api, small):
    running, paused = api.create(), api.create()
    api.call("POST", f"/sandboxes/{paused}/pause")
    small.kill("nodelet")
    api.refused(503, "node local", "POST", f"/sandboxes/{paused}/resume")
    for sandbox_id in [running, paused]:
        api.call("DELETE", f"/sandboxes/{sandbox_id}")
    assert on_node(small, running) and on_node(small, paused)
    small.up()
    wait_until(lambda: not on_node(small, running) and not on_node(small, paused))


def test_down_keeps_only_paused_sandboxes_and_a_lost_admin_key_is_replaced(api, small, backend):
    ended, paused, old_key = api.create(), api.create(), small.key
    api.call("POST", f"/sandboxes/{paused}/pause")
    small.ctl("down")
    small.shell(f"rm {small.home}/admin.key")
    small.up()
    assert small.key != old_key
    Api(small, old_key).refused(401, "revoked", "GET", "/teams")
    wait_until(lambda: api.state(ended) is None)
    kept = "memory" if backend == "microvm" else "files"
    wait_until(lambda: api.call("GET", f"/sandboxes/{paused}")["savedState"] == kept)
    assert attach(api, paused).is_running()


@pytest.mark.slow
def test_killing_the_scheduler_amid_creates_loses_and_doubles_nothing(new_cluster):
    cluster = new_cluster()
    api = Api(cluster)

    def create(number):
        def attempt():
            reply = api.send("POST", "/v2/sandboxes", BASE, headers={"Idempotency-Key": number})
            return reply.json().get("sandboxID")

        return wait_until(attempt)

    with ThreadPoolExecutor(4) as pool:
        results = [pool.submit(create, str(number)) for number in range(24)]
        for result in results[3::6]:
            result.result()
            cluster.kill("scheduler")
            cluster.up()
    made = [result.result() for result in results]
    assert sorted(api.sandbox_ids()) == sorted(made)
    assert all(attach(api, sandbox_id).is_running() for sandbox_id in made)
