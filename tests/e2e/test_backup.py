"""cubectl backup and cubectl restore."""

import io
import json
import os
import shutil
import sqlite3
import subprocess
import tarfile
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from harness import Api, scaled, wait_until

pytestmark = pytest.mark.on_host


@pytest.fixture(scope="module")
def cluster(new_module_cluster):
    return new_module_cluster(CUBE_NODE_POOL="0")


def secret_names(api):
    return {row["name"] for row in api.call("GET", "/secrets?limit=1000")}


def test_a_backup_made_under_load_brings_a_lost_control_plane_back(cluster, tmp_path):
    team, file = Api(cluster).new_team(quota={"cpus": 77}), tmp_path / "backup"
    running, paused = team.create(), team.create()
    team.call("POST", f"/sandboxes/{paused}/pause")
    acknowledged, done = [], threading.Event()

    def write():
        while not done.is_set() and len(acknowledged) < 900:
            name = f"s{len(acknowledged)}"
            team.call("POST", "/secrets", {"name": name, "value": "x"})
            acknowledged.append(name)

    with ThreadPoolExecutor() as pool:
        writer = pool.submit(write)
        certain = set(wait_until(lambda: acknowledged))
        manifest = json.loads(cluster.ctl("backup", file, "--json").stdout)
        done.set()
        writer.result()
    assert {"scheduler/secrets.key", "tls/ca.key", "admin.key"} < set(manifest["files"])
    assert file.stat().st_mode & 0o777 == 0o600 and list(tmp_path.iterdir()) == [file]
    assert "stop it first" in cluster.ctl("restore", file, "--replace", check=False).stderr
    team.call("POST", "/secrets", {"name": "later", "value": "x"})

    kept = {name: (cluster.home / name).read_bytes() for name in manifest["files"]}
    del kept["scheduler/cubicle.db"]
    for program in ["api", "proxy", "scheduler"]:
        cluster.kill(program)
    assert "--replace" in cluster.ctl("restore", file, check=False).stderr
    for folder in ["scheduler", "tls"]:
        shutil.rmtree(cluster.home / folder)
    (cluster.home / "admin.key").unlink()
    cluster.ctl("restore", file)
    cluster.up()

    assert kept == {name: (cluster.home / name).read_bytes() for name in kept}
    assert certain <= secret_names(team) <= set(acknowledged)
    assert team.call("GET", f"/teams/{team.team}")["quota"]["cpus"] == 77
    team.call("POST", f"/sandboxes/{paused}/resume", {"timeout": 3600})
    for box in [running, paused]:
        cluster.ctl("sandbox", "exec", box, "--", "true", env={"E2B_API_KEY": team.key})


def test_a_restore_destroys_neither_the_present_database_nor_later_sandboxes(cluster, tmp_path):
    team, file = Api(cluster).new_team(), tmp_path / "backup"
    cluster.ctl("backup", file)
    team.call("POST", "/secrets", {"name": "later", "value": "x"})
    later = team.create()
    cluster.kill("scheduler")
    aside = json.loads(cluster.ctl("restore", file, "--replace", "--json").stdout)["replaced"]
    cluster.up()
    assert secret_names(team) == set()
    assert (cluster.home / aside / "scheduler/cubicle.db-wal").stat().st_size > 0
    wait_until(lambda: Api(cluster).call("GET", "/nodes/local")["held"])
    assert team.state(later) is None and (cluster.home / "node/sandboxes" / later).exists()
    cluster.ctl("node", "prune", "local")
    wait_until(lambda: not (cluster.home / "node/sandboxes" / later).exists())


def restore(cluster, file):
    cluster.ctl("restore", file, "--replace")
    cluster.up()
    wait_until(lambda: Api(cluster).call("GET", "/nodes/local")["held"])


@pytest.mark.slow
def test_a_deadline_from_before_a_restore_waits_for_the_prune(cluster, tmp_path):
    team, file = Api(cluster).new_team(), tmp_path / "backup"
    older = team.create(timeout=scaled(10))
    cluster.kill("scheduler")
    cluster.ctl("backup", file)
    restore(cluster, file)
    # One that is made now is due after that, and after the retry 5 s later.
    fresh = team.create(timeout=scaled(10) + 6)
    wait_until(lambda: team.state(fresh) is None)
    assert team.state(older) == "running"
    cluster.ctl("node", "prune", "local")
    wait_until(lambda: team.state(older) is None)


@pytest.mark.slow
def test_a_restore_does_not_drop_the_copy_of_what_the_store_has_collected(new_cluster, tmp_path):
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        cluster = new_cluster(
            CUBE_NODE_POOL="0", CUBE_STORE_FOLDER=folder, CUBE_STORE_KEEP_SECONDS="0"
        )
        api, file = Api(cluster), tmp_path / "backup"
        box = api.create()

        def write_and_pause(text):
            cluster.ctl("sandbox", "exec", box, "--", "sh", "-c", f"echo {text} >note")
            api.call("POST", f"/sandboxes/{box}/pause", {"memory": False})

        write_and_pause("first")
        cluster.ctl("backup", file)
        api.call("POST", f"/sandboxes/{box}/resume", {"timeout": 3600})
        write_and_pause("second")
        cluster.ctl("store", "tidy")

        cluster.env["CUBE_STORE_NODE_CACHE"] = "0"
        cluster.kill("scheduler")
        restore(cluster, file)
        cluster.ctl("node", "prune", "local")
        cluster.ctl("store", "tidy")
        assert not (cluster.home / "node/sandboxes" / box).exists()
        api.call("POST", f"/sandboxes/{box}/resume", {"timeout": 3600})
        assert cluster.ctl("sandbox", "exec", box, "--", "cat", "note").stdout == "second\n"


def test_the_database_of_an_earlier_release_can_be_restored(cluster, tmp_path):
    old, new, file = tmp_path / "old", tmp_path / "new", tmp_path / "backup"
    (old / "scheduler").mkdir(parents=True)
    with closing(sqlite3.connect(old / "scheduler/cubicle.db")) as database:
        database.execute("CREATE TABLE teams (name TEXT)")
    cluster.ctl("backup", file, env={"CUBE_HOME": str(old)})
    cluster.ctl("restore", file, env={"CUBE_HOME": str(new)})
    assert (new / "scheduler/cubicle.db").exists()


def repack(file, change):
    """The backup as a plain archive, after `change` has had its members."""
    unpacked = subprocess.check_output(["zstd", "-dc", file])
    with tarfile.open(fileobj=io.BytesIO(unpacked)) as archive:
        members = {entry.name: archive.extractfile(entry).read() for entry in archive}
    manifest = json.loads(members.pop("manifest.json"))
    change(manifest, members)
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w") as archive:
        for name, content in ({"manifest.json": json.dumps(manifest).encode()} | members).items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return out.getvalue()


def test_a_damaged_or_later_backup_is_refused_and_changes_nothing(cluster, tmp_path):
    file, bad, home = tmp_path / "backup", tmp_path / "bad", tmp_path / "home"
    cluster.ctl("backup", file)
    assert "whole" in cluster.ctl("restore", file, "--check").stdout

    def misplace(manifest, members):
        manifest["files"]["tls/../../stray"] = manifest["files"]["admin.key"]
        members["tls/../../stray"] = members["admin.key"]

    def reverse_key(_, members):
        members["admin.key"] = members["admin.key"][::-1]

    for words, content in [
        ("not a backup", b""),
        ("not a backup", b"SQLite format 3\0" * 100),
        ("", file.read_bytes()[:-200]),
        ("version 2", repack(file, lambda manifest, _: manifest.update(version=2))),
        ("cut short", repack(file, lambda _, members: members.pop("admin.key"))),
        ("admin.key is damaged", repack(file, reverse_key)),
        ("does not belong", repack(file, misplace)),
    ]:
        bad.write_bytes(content)
        done = cluster.ctl("restore", bad, env={"CUBE_HOME": str(home)}, check=False)
        assert done.returncode == 1 and words in done.stderr and str(bad) in done.stderr
        assert list(home.iterdir()) == []
    failed = cluster.ctl("backup", bad, env={"CUBE_HOME": str(home)}, check=False)
    assert "scheduler's machine" in failed.stderr and bad.read_bytes() == content
