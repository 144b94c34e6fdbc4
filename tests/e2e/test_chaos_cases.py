"""Faults at the one instant when they do harm, on the cluster of tests/chaos."""

import contextlib
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import e2b
import pytest
from e2b import Sandbox
from faults.history import RESERVING, SILENT_SECONDS
from faults.outages import caches_written_out, disk_full, link_down
from faults.site import TEMPLATE, Site, placed
from harness import scaled, wait_until
from harness.internet import run
from harness.link import LocalLink
from harness.machines import NODE_PORT

pytestmark = pytest.mark.on_host
slow = pytest.mark.slow
containers_only = pytest.mark.only("container", "it acts on the host's cache of a container's disk")


def new_site(option):
    incidents = []
    with Site(option.backend, option.sanitize, incidents) as site:
        yield site
    assert not incidents


@pytest.fixture(scope="module")
def shared_site(pytestconfig):
    yield from new_site(pytestconfig.option)


@pytest.fixture
def own_site(pytestconfig):
    yield from new_site(pytestconfig.option)


@pytest.fixture
def site(shared_site):
    yield shared_site
    await_ready(shared_site)
    for sandbox_id in shared_site.api.sandbox_ids():
        shared_site.api.call("DELETE", f"/sandboxes/{sandbox_id}")


def await_ready(site):
    def all_ready():
        reply = site.api.send("GET", "/nodes")
        return reply.is_success and all(node["ready"] for node in reply.json())

    wait_until(all_ready, "every node to be ready")


def daemon(site, machine, name):
    return next(one for one in site[machine].daemons if one.name == name)


@contextlib.contextmanager
def killed(one):
    with one.lock:
        one.signal(signal.SIGKILL)
        assert one.has_ended(scaled(60))
        try:
            yield
        finally:
            one.restart()


def restart(one):
    with killed(one):
        pass


@contextlib.contextmanager
def stalled(one):
    one.signal(signal.SIGSTOP)
    try:
        yield
    finally:
        one.signal(signal.SIGCONT)


def open_only(site, *names):
    for name in site.by_name:
        site.api.call("POST", f"/nodes/{name}/{'uncordon' if name in names else 'cordon'}")


def create_on(site, name, template=TEMPLATE):
    open_only(site, name)
    options = site.control.urls | {"api_key": site.control.key, "request_timeout": scaled(120)}
    return Sandbox.create(template, timeout=3600, retries=0, **options)


def shell(box, script):
    return box.commands.run(script, timeout=scaled(120)).stdout


@containers_only
def test_an_acknowledged_upload_outlasts_a_full_host_disk(site):
    box = create_on(site, "local")
    content = bytes(range(256)) * 4000
    box.files.write("/new/folder/file", content)
    with contextlib.ExitStack() as later, disk_full(site.control):
        later.enter_context(caches_written_out(site.control))
        with pytest.raises(e2b.NotEnoughSpaceException, match="host is full"):
            box.files.write("/new/folder/file", "refused")
        box.files.write("/dev/shm/file", "this one needs no disk")
    assert box.files.read("/new/folder/file", format="bytes") == content


@slow
@containers_only
def test_a_damaged_disk_takes_no_upload_and_no_snapshot_whoever_met_the_error(site):
    box = create_on(site, "local")
    box.files.write("/tmp/before", "kept")
    with contextlib.ExitStack() as later, disk_full(site.control):
        # Folders have no content to lose, so only the disk's structure suffers.
        shell(box, "mkdir -p /a/b/c/d")
        later.enter_context(caches_written_out(site.control))
    with pytest.raises(e2b.SandboxException, match="Read-only|write out"):
        box.files.write("/tmp/after", "it could be out of reach later")
    with pytest.raises(e2b.SandboxException, match="did not reach the host's disk"):
        box.create_snapshot()
    assert box.files.read("/tmp/before") == "kept"


@slow
@containers_only
def test_a_reserved_disk_loses_no_write_to_a_full_host(site):
    box = create_on(site, RESERVING)
    # This must not give the room back.
    box.create_snapshot()
    with contextlib.ExitStack() as later, disk_full(site[RESERVING]):
        written = shell(box, "mkdir /a; head -c 2m /dev/urandom >/a/file; md5sum /a/file")
        later.enter_context(caches_written_out(site[RESERVING]))
    assert shell(box, "md5sum /a/file") == written
    copy = create_on(site, RESERVING, box.create_snapshot().snapshot_id)
    assert shell(copy, "md5sum /a/file") == written


@slow
@containers_only
def test_a_checkpoint_of_a_reserved_disk_holds_only_what_was_written(site):
    box = create_on(site, RESERVING)
    machine_id = placed(site[RESERVING], box.sandbox_id).machine_id
    # As the loop device's reading ahead does: room that is reserved and cached looks like data.
    with open(site[RESERVING].home / "node/machines" / machine_id / "disk", "rb") as disk:
        disk.seek(1 << 30)
        disk.read(64 << 20)
    snapshot = box.create_snapshot().snapshot_id.partition(":")[0]
    copy = site[RESERVING].home / "node/checkpoints" / snapshot / "disk"
    assert copy.stat().st_blocks * 512 < 32 << 20


@slow
def test_sandboxes_keep_their_network_when_the_switch_restarts_on_a_full_disk(site):
    explain = f"/sandboxes/{create_on(site, 'joined').sandbox_id}/network/explain?host=203.0.113.10"
    partial = [site["joined"].home / "vswitch/ports" / name for name in ("a.tmp-abcdef", ".spare")]
    for path in partial:
        path.touch()
    with disk_full(site["joined"]):
        restart(daemon(site, "joined", "vswitch"))
        wait_until(lambda: site.api.send("GET", explain).status_code != 503, "the switch")
        assert site.api.call("GET", explain)["allowed"]
    assert not any(path.exists() for path in partial)


@contextlib.contextmanager
def cut_off_while_resuming(site):
    """Yields the path of a sandbox that the joined node runs, and the scheduler knows as paused."""
    box, node = create_on(site, "joined"), site["joined"]
    box.pause(mode="filesystem")
    path, machines = f"/sandboxes/{box.sandbox_id}", node.home / "node/machines"
    wait_until(lambda: not any(machines.iterdir()), "its machine to go")
    with ThreadPoolExecutor() as pool, contextlib.ExitStack() as cut:
        with stalled(daemon(site, "joined", "vswitch")):
            pool.submit(site.api.send, "POST", f"{path}/connect", {"timeout": 3600})
            wait_until(lambda: any(machines.iterdir()), "the resume to begin")
            open_only(site, "local", "joined")
            cut.enter_context(link_down(site))
        wait_until(lambda: site.running_on(box.sandbox_id) == ["joined"], "it to run")
        restart(daemon(site, "local", "scheduler"))
        wait_until(lambda: site.api.send("GET", path).is_success, "the scheduler")
        site.api.refused(503, "may be running on node joined", "POST", f"{path}/resume", {})
        assert site.running_on(box.sandbox_id) == ["joined"]
        yield path


def test_a_node_that_is_cut_off_in_a_resume_keeps_the_sandbox(site):
    with cut_off_while_resuming(site) as path:
        pass
    wait_until(lambda: site.api.call("GET", path)["state"] == "running", "the node's word")
    assert site.api.call("GET", path)["clientID"] == "joined"


@slow
def test_it_keeps_it_however_long_it_is_silent_until_it_is_removed(own_site):
    with cut_off_while_resuming(own_site) as path, killed(daemon(own_site, "joined", "nodelet")):
        own_site.await_state("joined", "lost")
        own_site.api.refused(503, "may be running", "POST", f"{path}/resume", {})
        own_site.api.call("DELETE", "/nodes/joined?force=true")
        # So that the site does not see it run twice: removing a machine does not stop it.
        shutil.rmtree(own_site["joined"].home / "node" / path.lstrip("/"))
        assert own_site.api.call("POST", f"{path}/resume", {})["clientID"] == "local"


@slow
def test_a_resume_goes_elsewhere_if_its_node_was_cut_off_just_before(site):
    box = create_on(site, "joined")
    box.pause(mode="filesystem")
    open_only(site, "local", "joined")
    with link_down(site):
        box.connect()
        assert site.running_on(box.sandbox_id) == ["local"]


@slow
def test_a_stall_of_the_scheduler_is_not_the_silence_of_its_nodes(site):
    with stalled(daemon(site, "joined", "nodelet")):
        with stalled(daemon(site, "local", "scheduler")):
            time.sleep(scaled(SILENT_SECONDS + 2))
        assert site.state("joined") not in ("silent", "lost")


@slow
def test_a_call_that_has_not_arrived_dies_with_its_scheduler(site):
    def unsent():
        sockets = run(f"ip netns exec {site.control.namespace} ss -Htn dport = :{NODE_PORT}")
        return [line for line in sockets.splitlines() if int(line.split()[2]) > 0]

    box = create_on(site, "joined")
    with ThreadPoolExecutor() as pool, link_down(site, "to joined"):
        pool.submit(site.api.send, "GET", f"/sandboxes/{box.sandbox_id}/logs")
        wait_until(unsent, "the call to be on its way")
        with killed(daemon(site, "local", "scheduler")):
            assert not unsent()


@pytest.mark.parametrize(
    "method, body, path",
    [
        ("Teams/CreateKey", {}, "/api-keys"),
        ("Webhooks/Create", {4: "https://web.test/"}, "/events/webhooks"),
    ],
)
def test_a_call_that_is_sent_again_after_a_restart_makes_nothing_twice(site, method, body, path):
    for _ in range(2):
        with LocalLink(site.home / "run/scheduler.sock", 0) as link:
            link.call(method, {2: "default", 3: "once"} | body, idempotency_key=path)
        restart(daemon(site, "local", "scheduler"))
        await_ready(site)
    assert [row["name"] for row in site.api.call("GET", path)].count("once") == 1


@slow
def test_upkeep_removes_what_a_dead_scheduler_had_half_sent_or_half_stored(site):
    with LocalLink(site.home / "run/nodelet.sock", 0) as link:
        link.call("NodeBundles/Offer", {1: {1: "stray", 2: {1: 1, 2: "id"}}, 2: {1: "disk", 2: 9}})
    delivery = site.home / "node/scratch/delivery-stray"
    assert delivery.exists()

    def objects():
        return set(site.home.glob("scheduler/store/*/??/*"))

    before, box = objects(), create_on(site, "local")
    box.files.write("/tmp/own", box.sandbox_id)
    snapshot = box.create_snapshot().snapshot_id
    site.api.call("DELETE", f"/snapshots/{snapshot}")
    for path in objects() - before:
        path.with_suffix(".partial").touch()
    assert any(path.suffix for path in objects())
    site.api.call("POST", "/store/tidy")
    assert not delivery.exists() and not any(path.suffix for path in objects())


@slow
def test_a_new_nodelet_removes_the_records_that_the_last_had_half_written(site):
    node, box = site["joined"].home / "node", create_on(site, "joined")
    partial = [node / "mark.tmp-abcdef", node / f"sandboxes/{box.sandbox_id}/record.tmp-abcdef"]
    with killed(daemon(site, "joined", "nodelet")):
        for path in partial:
            path.touch()
    wait_until(lambda: not any(path.exists() for path in partial), "their removal")
