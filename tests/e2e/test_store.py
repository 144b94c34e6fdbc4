"""The shared store, as a folder, with one node whose own copies are dropped whenever they can be."""

import contextlib
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import pytest
from harness import wait_until
from harness.host import ROOT
from harness.store import Saver

pytestmark = pytest.mark.on_host


@contextlib.contextmanager
def store_folder():
    with tempfile.TemporaryDirectory() as parent:
        Path(parent).chmod(0o755)
        folder = Path(parent, "store")
        folder.mkdir()
        folder.chmod(0o777)
        yield folder


@pytest.fixture(scope="module")
def folder():
    with store_folder() as made:
        yield made


@pytest.fixture(scope="module")
def own_cluster(folder, new_module_cluster):
    return new_module_cluster(
        CUBE_STORE_FOLDER=folder,
        CUBE_STORE_NODE_CACHE=0,
        CUBE_STORE_KEEP_SECONDS=0,
        CUBE_NODE_POOL=0,
    )


@pytest.fixture
def saver(own_cluster, folder, tmp_path):
    client = Saver(own_cluster, tmp_path)
    client.build()
    yield client
    client.delete_all()
    client.call("DELETE", f"/templates/{client.templates.name}")
    assert client.tidy()["chunks"] == 0
    assert chunks(folder) == set()


def chunks(folder):
    return set(folder.glob("*/??/*"))


def test_everything_starts_again_from_the_store_alone(saver, folder):
    box, snapshot = saver.outlive_the_node(megabytes=9)
    assert sum(path.stat().st_size for path in chunks(folder)) < 100 << 20
    fetched = saver.cluster.home / "node/checkpoints" / snapshot.partition(":")[0]
    if saver.cluster.backend == "container":
        assert (fetched / "disk").stat().st_blocks * 512 < 20 << 20
        (template,) = saver.cluster.home.glob("node/templates/*")
        assert (fetched / "layer.0").samefile(template / "0.erofs")

    before = chunks(folder)
    saver.pause(box, memory=False)
    assert sum(path.stat().st_size for path in chunks(folder) - before) < 5 << 20


def test_damage_is_refused_with_the_cause(saver, folder):
    box = saver.start()
    saver.pause(box, memory=False)
    saver.tidy()
    for path in chunks(folder):
        if path.stat().st_size > 100_000:
            path.write_bytes(path.read_bytes()[:-1000] + bytes(1000))
    path = f"/sandboxes/{box}/connect"
    saver.refused(500, "its checksum is wrong", "POST", path, {"timeout": 60})
    assert saver.state(box) == "paused"
    assert saver.call("GET", "/store")["unsent"] > 0
    wait_until(lambda: not any(saver.cluster.home.glob("node/scratch/*")), "the rest to go")


def test_with_the_store_down_sandboxes_run_and_saves_fail_with_the_cause(saver, folder):
    running, near, far = saver.start(), saver.start(), saver.start()
    saver.pause(far, memory=False)
    saver.tidy()
    saver.pause(near, memory=False)
    away = folder.rename(folder.with_name("away"))
    try:
        cause = f"the store at {folder}"
        saver.refused(503, cause, "GET", "/store")
        saver.refused(503, cause, "POST", f"/sandboxes/{running}/pause")
        saver.refused(503, cause, "POST", f"/sandboxes/{running}/snapshots", {})
        saver.refused(503, cause, "POST", f"/sandboxes/{far}/connect", {"timeout": 60})
        assert cause in saver.templates.build(dockerfile="FROM template:base", fails=True)
        saver.check(running)
        saver.resume(near)

        folder.mkdir()
        saver.refused(503, "has lost its content", "POST", f"/sandboxes/{running}/pause")
    finally:
        away.replace(folder)
    saver.resume(far)
    saver.check(far)


def test_pause_that_cannot_be_sent_leaves_the_sandbox_as_it_was(saver, folder):
    box = saver.start()
    servers = saver.shell(box, "pidof httpd; cat /proc/sys/kernel/random/boot_id")
    closed = [*folder.glob("*"), *folder.glob("*/??")]
    for path in closed:
        path.chmod(0o500)
    try:
        saver.refused(503, "Permission denied", "POST", f"/sandboxes/{box}/pause")
        assert saver.shell(box, "pidof httpd; cat /proc/sys/kernel/random/boot_id") == servers
        saver.refused(503, "only on its node", "POST", f"/sandboxes/{box}/pause", {"memory": False})
        assert saver.state(box) == "paused"
    finally:
        for path in closed:
            path.chmod(0o700)
    assert saver.tidy()["unsent"] == 0
    saver.tidy()
    saver.resume(box)
    saver.check(box)


@pytest.mark.only("container", "a microVM does not show its agent")
@pytest.mark.slow
def test_saved_files_start_with_the_agent_that_they_were_made_with(saver, folder):
    cluster, box = saver.cluster, saver.start()
    old = saver.shell(box, "md5sum </dev/cube-agent")
    saver.pause(box, memory=False)
    saver.tidy()

    later = shutil.copytree(cluster.bin, folder.with_name("bin"))
    (folder.parent / "share").mkdir()
    (folder.parent / "share/cubicle").symlink_to(ROOT)
    with open(later / "cube-agent", "ab") as agent:
        agent.write(b"a later release")
    cluster.kill("nodelet")
    with mock.patch.object(cluster, "bin", later):
        cluster.up()
    assert saver.shell(saver.start(), "md5sum </dev/cube-agent") != old
    saver.resume(box)
    assert saver.shell(box, "md5sum </dev/cube-agent") == old


@pytest.mark.slow
def test_a_new_store_is_filled_from_the_node_or_found_to_be_a_copy(new_cluster, tmp_path):
    cluster = new_cluster(CUBE_NODE_POOL=0)
    saver = Saver(cluster, tmp_path)
    saver.build()
    box = saver.start()
    saver.pause(box, memory=False)
    status = saver.tidy()
    assert (status["shared"], status["chunks"]) == (False, 0)

    def restart(**settings):
        cluster.kill("scheduler")
        cluster.env |= settings
        cluster.up()
        wait_until(lambda: cluster.api("GET", "/ready").is_success, "the node")

    with store_folder() as first, store_folder() as second:
        restart(CUBE_STORE_FOLDER=str(first), CUBE_STORE_NODE_CACHE="0")
        wait_until(lambda: saver.tidy() and not any(cluster.home.glob("node/sandboxes/*")), "it")
        cluster.shell(f"cp -a {first}/. {second}")
        shutil.rmtree(first)
        restart(CUBE_STORE_FOLDER=str(second))
        assert saver.tidy()["unsent"] == 0
        saver.resume(box)
        saver.check(box)


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ("folder = store", "cubicle.conf:2: folder"),
        ("endpoint = s3.example.com", "cubicle.conf:2: endpoint"),
        ("endpoint = http://store.test\nbucket = a b", "cubicle.conf:3: bucket"),
        ("endpoint = http://store.test", "needs all of"),
        ("secret_key_file = /missing", "cubicle.conf:2: secret_key_file"),
        ("folder = /srv\nbucket = b", "both a folder and an S3 server"),
    ],
)
def test_bad_settings_are_named_before_anything_starts(own_cluster, tmp_path, lines, words):
    (tmp_path / "cubicle.conf").write_text(f"[store]\n{lines}\n")
    command = f"env -u CUBE_STORE_FOLDER CUBE_HOME={tmp_path} {own_cluster.bin}/cube-scheduler"
    assert words in own_cluster.shell(f"! {command} --check 2>&1")
