import concurrent.futures
import hashlib
import os
import socket
import uuid

import pytest
from e2b import CommandExitException, NotFoundException, Sandbox, Volume, VolumeException
from harness import scaled, wait_until


@pytest.fixture
def new_volume(cluster):
    made = []

    def make(**fields):
        reply = cluster.api("POST", "/volumes", json={"name": uuid.uuid4().hex} | fields)
        assert reply.status_code == 201, reply.text
        made.append(reply.json()["volumeID"])
        return Volume.connect(made[-1])

    yield make
    for volume_id in made:
        cluster.api("DELETE", f"/volumes/{volume_id}")


@pytest.fixture
def volume(new_volume):
    return new_volume(sizeMB=32)


def mounting(mounts):
    return Sandbox.create(volume_mounts=mounts, timeout=3600, request_timeout=scaled(120))


def run(box, command, **options):
    return box.commands.run(command, timeout=scaled(120), **options).stdout


def content(cluster, volume, method, kind, token=None, **options):
    headers = {"Authorization": f"Bearer {token or volume.token}"}
    path = f"/volumecontent/{volume.volume_id}/{kind}"
    return cluster.api(method, path, key="", headers=headers, **options)


def test_a_volume_is_made_listed_and_destroyed(cluster):
    volume = Volume.create(f"v-{uuid.uuid4().hex}")
    assert volume.name in [listed.name for listed in Volume.list()]
    assert Volume.get_info(volume.volume_id).token == volume.token
    assert volume.list("/") == []
    with pytest.raises(VolumeException, match="already exists"):
        Volume.create(volume.name)
    assert Volume.destroy(volume.volume_id) and not Volume.destroy(volume.volume_id)
    assert not (cluster.home / "node/volumes" / volume.volume_id).exists()


def test_files_keep_their_bytes_owners_and_modes(volume):
    data, name = b"\x89PNG" + os.urandom(700_000), "/a/b/\"é \n'.bin"
    assert volume.make_dir("/a/b", force=True, mode=0o750).mode == 0o750
    written = volume.write_file(name, data, uid=7, gid=8, mode=0o640)
    assert (written.path, written.size, written.uid, written.gid) == (name, len(data), 7, 8)
    assert bytes(volume.read_file(name, format="bytes")) == data
    changed = volume.update_metadata(name, gid=9, mode=0o600)
    assert (changed.uid, changed.gid, changed.mode) == (7, 9, 0o600)

    volume.write_file("empty", "")
    assert volume.read_file("/a/../empty") == ""
    assert [entry.path for entry in volume.list("/")] == ["/a", "/empty"]
    assert [entry.path for entry in volume.list("/a", depth=2)] == ["/a/b", name]
    volume.remove("/a")
    assert not volume.exists("/a")


def test_a_file_is_replaced_only_by_force_and_only_whole(cluster, volume):
    volume.write_file("/kept", "old")
    with pytest.raises(VolumeException, match="File exists"):
        volume.write_file("/kept", "new")
    parameters = {"path": "/kept", "force": "true"}
    too_much = content(cluster, volume, "PUT", "file", params=parameters, content=bytes(33 << 20))
    assert too_much.status_code == 507, too_much.text
    with socket.create_connection(("127.0.0.1", cluster.port)) as cut_short:
        cut_short.sendall(
            f"PUT /volumecontent/{volume.volume_id}/file?path=/kept&force=true HTTP/1.1\r\n"
            f"Host: x\r\nAuthorization: Bearer {volume.token}\r\n"
            "Content-Length: 100\r\n\r\npart".encode()
        )
        cut_short.shutdown(socket.SHUT_WR)
        assert b" 201 " not in cut_short.recv(100)
    assert volume.read_file("/kept") == "old"
    volume.write_file("/kept", bytes(16 << 20), force=True)
    assert volume.get_info("/kept").size == 16 << 20


@pytest.mark.parametrize(
    ("method", "kind", "parameters", "status", "cause"),
    [
        ("GET", "file", {"path": "/none"}, 404, "/none"),
        ("GET", "file", {"path": "/"}, 400, "not a file"),
        ("GET", "file", {}, 400, "path"),
        ("GET", "dir", {"path": "/", "depth": 65}, 400, "depth"),
        ("POST", "dir", {"path": "/x/y"}, 404, "/x/y"),
        ("POST", "dir", {"path": "/x", "uid": 65536}, 400, "uid"),
        ("POST", "dir", {"path": "x" * 256}, 400, "too long"),
        ("DELETE", "path", {"path": "/.."}, 400, "root"),
    ],
)
def test_a_bad_request_for_content_names_the_cause(
    cluster, volume, method, kind, parameters, status, cause
):
    reply = content(cluster, volume, method, kind, params=parameters)
    assert (reply.status_code, cause in reply.json()["message"]) == (status, True), reply.text


def test_a_volume_is_its_teams_and_its_tokens_alone(cluster, team, volume, new_volume):
    token = new_volume().token
    assert content(cluster, volume, "GET", "dir", token, params={"path": "/"}).status_code == 401
    key = team.key
    assert cluster.api("GET", "/volumes", key=key).json() == []
    for method in "GET", "DELETE":
        assert cluster.api(method, f"/volumes/{volume.volume_id}", key=key).status_code == 404
    body = {"templateID": "base", "volumeMounts": [{"name": volume.name, "path": "/v"}]}
    assert cluster.api("POST", "/sandboxes", key=key, json=body).status_code == 404


@pytest.mark.parametrize(
    ("mounts", "status", "cause"),
    [
        ([{"name": "absent", "path": "/v"}], 404, "volume absent"),
        ([{"name": "host:absent", "path": "/v"}], 404, "no host folder"),
        ([{"name": "host:x", "path": "/v", "readOnly": False}], 400, "read-only"),
        ([{"name": "a/b", "path": "/v"}], 400, "volume name"),
        ([{"name": "a", "path": "/v/../etc"}], 400, "absolute"),
        ([{"name": "a", "path": "/proc/sys"}], 400, "/proc"),
        ([{"name": "a", "path": "/v"}, {"name": "b", "path": "/v/w"}], 400, "overlap"),
    ],
)
def test_a_bad_mount_is_refused_with_the_cause(cluster, mounts, status, cause):
    reply = cluster.api("POST", "/sandboxes", json={"templateID": "base", "volumeMounts": mounts})
    assert (reply.status_code, cause in reply.json()["message"]) == (status, True), reply.text


@pytest.mark.lab
def test_sandboxes_share_a_volume_which_outlives_them(volume):
    volume.write_file("/from-api", "one")
    with mounting({"/data/rw": volume, "/data/ro": f"{volume.name}:ro"}) as box:
        assert run(box, "cd /data/rw; cat from-api; echo two >mine; cat ../ro/mine") == "onetwo\n"
        with pytest.raises(CommandExitException, match="Read-only file system"):
            run(box, "mount -o remount,rw /data/ro; touch /data/ro/new", user="root")
        assert {mount["path"] for mount in box.get_info().volume_mounts} == {"/data/rw", "/data/ro"}
        with pytest.raises(VolumeException, match=box.sandbox_id):
            Volume.destroy(volume.volume_id)
    assert volume.read_file("/mine") == "two\n"
    assert volume.get_info("/mine").uid == 1000


@pytest.mark.lab
def test_each_kind_of_file_operation_works_on_a_volume(volume):
    """On a microVM each is a system call that the server's filter must allow."""
    script = """set -e; cd /v; mkdir d e; echo text >d/a; ln d/a d/b; ln -s a d/c; mv d/b b; mkfifo p
        chmod 640 b; chown 7:8 b; truncate -s 2 b; touch -d @1000 b; sync b; flock b true; rmdir e
        rm p; df . >/dev/null; readlink d/c; stat -c '%a %u:%g %s %Y %h' d/a; ls d"""
    with mounting({"/v": volume}) as box:
        assert run(box, script, user="root").split() == "a 640 7:8 2 1000 2 a c".split()


def test_a_sandbox_cannot_overfill_a_volume(volume):
    with mounting({"/v": volume}) as box, pytest.raises(CommandExitException, match="No space"):
        run(box, "dd if=/dev/zero of=/v/large bs=1M count=33")
    assert 16 << 20 < volume.get_info("/large").size < 32 << 20


def test_a_sandboxs_links_lead_the_api_nowhere_outside(cluster, volume):
    with mounting({"/v": volume}) as box:
        run(box, f"cd /v; ln -s {cluster.home} home; ln -s ../../.. up; mkfifo pipe; echo in >file")
    for path in "/home/admin.key", "/up/scratch", "/../../manifest":
        with pytest.raises(NotFoundException):
            volume.get_info(path)
    with pytest.raises(NotFoundException):
        volume.write_file("/home/planted", "x")
    # gVisor keeps a pipe to itself.
    with pytest.raises(
        Exception, match="not found" if cluster.backend == "gvisor" else "not a file"
    ):
        volume.read_file("/pipe")
    assert volume.read_file("/up/file") == "in\n"
    assert volume.get_info("/home").target == str(cluster.home)
    volume.remove("/home")
    assert (cluster.home / "admin.key").exists()


def test_a_volume_stays_through_a_pause_and_a_restart_of_every_daemon(new_cluster):
    cluster = new_cluster()
    volume = Volume.create("kept")
    data = os.urandom(1 << 20)
    box = mounting({"/v": volume})
    run(box, "echo before >/v/log")
    for program in "scheduler", "nodelet", "proxy", "api":
        cluster.kill(program)
    cluster.up()
    volume.write_file("/data", data)
    assert run(box, "sha256sum </v/data").split()[0] == hashlib.sha256(data).hexdigest()
    box.pause()
    run(Sandbox.connect(box.sandbox_id), "echo after >>/v/log")
    cluster.ctl("down")
    cluster.up()
    assert volume.read_file("/log") == "before\nafter\n"


def test_the_operator_can_offer_a_host_folder_read_only(new_cluster):
    folder = f"/tmp/models-{uuid.uuid4().hex}"
    cluster = new_cluster(CUBE_HOST_FOLDERS_ALLOW=f"models={folder}")
    cluster.shell(f"mkdir {folder}; echo weights >{folder}/small")
    with mounting({"/models": "host:models"}) as box:
        assert run(box, "cat /models/small") == "weights\n"
        with pytest.raises(CommandExitException, match="Read-only file system"):
            run(box, "touch /models/new", user="root")
    cluster.shell(f"rm -r {folder}")


@pytest.mark.parametrize("count", [10, pytest.param(1000, marks=pytest.mark.slow)])
def test_sandboxes_with_mounts_leave_none_in_any_namespace(cluster, volume, count):
    mounts = [{"name": volume.name, "path": "/v"}]

    def come_and_go(_):
        made = cluster.api(
            "POST", "/sandboxes", json={"templateID": "base", "volumeMounts": mounts}
        )
        assert made.status_code == 201, made.text
        assert cluster.api("DELETE", f"/sandboxes/{made.json()['sandboxID']}").status_code == 204

    # The kernel takes a loop device back only when no mount anywhere is left on it.
    def devices():
        script = f"grep -ls {volume.volume_id} /sys/block/loop*/loop/backing_file"
        return cluster.shell(script, check=False)

    with mounting({"/v": volume}):
        assert devices()
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(come_and_go, range(count if scaled(1) == 1 else count // 10)))
    wait_until(lambda: not devices(), "the volume's device to go")


def test_cubectl_manages_volumes(cluster):
    name = uuid.uuid4().hex
    volume_id = cluster.ctl("volume", "create", name, "--size", 16).stdout.strip()
    rows = [line.split()[:3] for line in cluster.ctl("volume", "list").stdout.splitlines()]
    assert [name, volume_id, "16"] in rows
    cluster.ctl("volume", "delete", name)
    assert name not in cluster.ctl("volume", "list").stdout
