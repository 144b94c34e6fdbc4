"""The shared store on MinIO."""

import os
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness import Api
from harness.store import Saver
from servers import BRIDGE, BUCKET, DOMAIN, PORT, Minio, unreliable_front


@pytest.fixture(scope="module")
def minio():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        # The tests have a mount namespace of their own.
        (folder / "hosts").write_text(f"127.0.0.1 localhost {DOMAIN} {BUCKET}.{DOMAIN}\n")
        subprocess.run(["mount", "--bind", folder / "hosts", "/etc/hosts"], check=True)
        try:
            with Minio(folder) as server:
                yield server
        finally:
            subprocess.run(["umount", "/etc/hosts"], check=True)


@pytest.fixture
def new_saver(minio, new_cluster, tmp_path):
    def make(**changes):
        saver = Saver(new_cluster(CUBE_NODE_POOL=0, **minio.settings(**changes)), tmp_path)
        saver.build()
        return saver

    return make


@pytest.mark.parametrize(
    "style",
    [
        {"prefix": "by-path"},
        {"prefix": "by-host/a/", "endpoint": f"https://{DOMAIN}:{PORT}", "path_style": "false"},
    ],
    ids=["path", "virtual-host"],
)
def test_everything_starts_from_the_bucket_and_is_collected_from_it(minio, new_saver, style):
    saver = new_saver(**style)
    saver.outlive_the_node(megabytes=40)
    status, prefix = saver.tidy(), style["prefix"].partition("/")[0]
    assert status["kind"] == "s3" and status["chunks"] >= 10
    assert minio.count(prefix) == status["chunks"] + 1

    saver.delete_all()
    saver.call("DELETE", f"/templates/{saver.templates.name}")
    saver.tidy()
    assert minio.count(prefix) == 1


def test_requests_that_fail_are_made_again(minio, new_saver):
    with unreliable_front(minio) as (url, faults):
        new_saver(endpoint=url).outlive_the_node(megabytes=5)
    assert {"hang-up", "busy"} == set(faults)


def test_with_the_server_down_or_hung_sandboxes_run_and_saves_fail(minio, new_saver):
    saver = new_saver()
    running, stored = saver.start(), saver.start()
    saver.pause(stored, memory=False)
    saver.tidy()

    minio.process.send_signal(signal.SIGSTOP)
    try:
        os.waitpid(minio.process.pid, os.WUNTRACED)
        saver.refused(503, f"the store at 127.0.0.1:{PORT}", "POST", f"/sandboxes/{running}/pause")
        saver.check(running)
        minio.stop()
        saver.refused(503, "Connection refused", "POST", f"/sandboxes/{running}/snapshots", {})
        saver.refused(503, "Connection refused", "POST", f"/sandboxes/{stored}/resume", {})
        saver.check(running)
    finally:
        minio.stop()
        minio.start()
    saver.resume(stored)
    saver.check(stored)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"access_key": "nobody"}, "InvalidAccessKeyId"),
        ({"secret_key_file": "/proc/sys/kernel/ostype"}, "SignatureDoesNotMatch"),
        ({"bucket": "missing"}, "NoSuchBucket"),
        ({"ca_file": None}, "certificate"),
    ],
)
def test_a_wrong_setting_is_named_and_no_signature_is_shown(minio, new_cluster, changes, words):
    cluster = new_cluster(CUBE_NODE_POOL=0, **minio.settings(**changes))
    reply = Api(cluster).refused(503, words, "GET", "/store")
    assert "X-Amz" not in reply.text + cluster.log("scheduler")
    assert words in cluster.ctl("store", "status", check=False).stderr


def test_a_node_with_no_settings_takes_over_from_one_that_is_drained(minio, new_machines, tmp_path):
    machines = new_machines()
    control = machines.control
    with open(minio.folder / "hosts", "a") as hosts:
        hosts.write(f"{control.address.rpartition('.')[0]}.1 {BRIDGE}\n")
    control.kill("scheduler")
    control.env |= minio.settings(endpoint=f"https://{BRIDGE}:{PORT}")
    control.up()
    saver = Saver(control, tmp_path)
    saver.build()
    box = saver.start()
    (other,) = machines.add(other="node")
    control.ctl("node", "drain", "local")
    assert other.sandbox_ids() == {box}
    saver.check(box)
    assert not any(control.home.glob("scheduler/store/*/??"))
