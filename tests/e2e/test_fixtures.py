"""What each release stored opens whole."""

import json

import pytest
from e2b import Sandbox
from harness import ROOT, Api, Cluster, fixture, scaled
from harness.host import cluster_host, outside_the_lab
from harness.internet import Internet
from harness.user import User

each_set = pytest.mark.parametrize("folder", fixture.SETS, ids=lambda folder: folder.name)


def assert_holds(now, then, where):
    """A later release may say more, but not less or otherwise."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert_holds(now[key], value, f"{where}.{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), where
        for pair in zip(now, then, strict=True):
            assert_holds(*pair, where)
    else:
        assert now == then, where


def stored_part(path, reply):
    """The built-in templates are whichever this machine has made, and no part of a home."""
    return [one for one in reply if not one["isDefault"]] if path == "/templates" else reply


def sdk_options(cluster, key):
    urls = {"api_url": cluster.api_url, "sandbox_url": cluster.sdk_env["E2B_SANDBOX_URL"]}
    return urls | {"api_key": key, "request_timeout": scaled(120)}


def assert_has(box, files):
    assert {path: box.files.read(path, user="root") for path in files} == files


def test_the_newest_set_is_of_the_present_formats():
    stored = json.loads((fixture.SETS[-1] / "formats.json").read_text())
    assert stored == fixture.format_versions(), "make a new set, as docs/testing.md says"


@each_set
@pytest.mark.lab
@pytest.mark.not_on("gvisor", "its files are those of `container`")
def test_a_home_has_all_that_it_had(folder, backend, pytestconfig):
    cluster = Cluster(backend, pytestconfig.option.sanitize, **fixture.SETTINGS)
    facts = fixture.unpack(folder / f"home-{backend}.tar.zst", cluster.home)
    with cluster:
        assert cluster.key == facts["operator_key"]
        assert cluster.api("GET", "/me", key=facts["revoked_key"]).status_code == 401
        for path, reply in facts["replies"].items():
            now = Api(cluster, facts["key"]).call("GET", path)
            assert_holds(stored_part(path, now), stored_part(path, reply), path)

        options = sdk_options(cluster, facts["key"])
        for sandbox_id, files in facts["paused"].items():
            assert_has(Sandbox.connect(sandbox_id, **options), files)
        for snapshot, files in facts["snapshots"].items():
            assert_has(Sandbox.create(snapshot, **options), files)
        box = Sandbox.create("kept", volume_mounts={"/data": "data"}, **options)
        assert_has(box, facts["template"] | {"/data/file": "volume"})


@each_set
@pytest.mark.only("container", "they are the same for every backend")
def test_a_secret_is_still_sent(folder, tmp_path, pytestconfig):
    with Internet(tmp_path) as internet:
        cluster = Cluster(sanitize=pytestconfig.option.sanitize, **internet.settings)
        facts = fixture.unpack(folder / "home-container.tar.zst", cluster.home)
        with cluster:
            rule = {"transform": {"headers": {"Token": "${e2b.secrets.token}"}}}
            options = sdk_options(cluster, facts["key"])
            box = Sandbox.create(network={"rules": {"web.test": [rule]}}, **options)
            box.commands.run("curl -fsS https://web.test/hello")
        assert internet.requests[-1]["headers"]["Token"] == "hidden"


@each_set
@pytest.mark.only("container", "they are the same for every backend")
def test_a_backup_and_a_store_bring_a_template_back(folder, pytestconfig):
    with fixture.folder_with_store() as (kept, settings):
        facts = fixture.unpack(folder / "backup.tar.zst", kept)
        cluster = Cluster(sanitize=pytestconfig.option.sanitize, **settings)
        cluster.ctl("restore", kept / "backup")
        with cluster:
            box = Sandbox.create("kept", **sdk_options(cluster, facts["key"]))
            assert_has(box, facts["template"])
            listed = cluster.ctl("context", "list", env={"XDG_CONFIG_HOME": str(kept / "config")})
            assert "kept" in listed.stdout and facts["url"] in listed.stdout


@each_set
@pytest.mark.only("container", "a microVM's box is a checkpoint, as in a home")
def test_a_box_has_its_files(folder, pytestconfig):
    with User(sanitize=pytestconfig.option.sanitize) as user:
        files = fixture.unpack(folder / "box.tar.zst", user.home)["files"]
        command = fixture.with_host_shell(f"/tools/busybox cat {' '.join(files)}")
        done = user.run("cubectl", "run", "--box", "kept", *command)
        assert done.stdout == "".join(files.values()), done.stderr


@each_set
@pytest.mark.lab
@pytest.mark.only("microvm", "it is the VMM's")
def test_a_guest_goes_on_from_its_memory(folder):
    if not outside_the_lab():
        pytest.skip("it needs the features of the lab's CPU, on which it was saved")
    host = cluster_host()
    home = host.make_home("microvm")
    facts = fixture.unpack(folder / "memory.tar.zst", home)
    command = [ROOT / "build/tools/bare-guest", ROOT / "build/bin/cube-vmm", "restore", home]
    done = host.run(command, {"CUBE_TIME_SCALE": str(scaled(1))}, text=True)
    assert done.stdout == facts["line"], done.stderr
