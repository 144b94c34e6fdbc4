"""No daemon but the nodelet is root, and each reaches only what it needs."""

import subprocess
from pathlib import Path

import pytest
from harness import Cluster

pytestmark = pytest.mark.on_host

CAP_NET_BIND_SERVICE = 1 << 10
SECRETS = ["admin.key", "scheduler/cubicle.db", "scheduler/secrets.key", "tls/server.key"]
SECRETS += ["tls/ca.key", "vswitch/ca.key", "node", "log"]
SOCKETS = [f"run/{name}.sock" for name in ("scheduler", "nodelet", "vswitch", "tunnel", "volumes")]


def identity(cluster, program):
    lines = Path(f"/proc/{cluster.pid(program)}/status").read_text().splitlines()
    return {name: value.split() for name, _, value in (line.partition(":") for line in lines)}


def allowed(who, test, home, names):
    """Those of the files for which `test` is true in a process with the daemon's ids."""
    script = f'for name; do if [ {test} "{home}/$name" ]; then echo "$name"; fi; done'
    ids = {"user": int(who["Uid"][0]), "group": int(who["Gid"][0])}
    ids["extra_groups"] = list(map(int, who["Groups"]))
    output = subprocess.check_output(["sh", "-c", script, "-", *names], text=True, **ids)
    return output.split()


@pytest.mark.parametrize(
    ("program", "capabilities", "readable", "reachable"),
    [
        ("scheduler", 0, SECRETS[:3], ["run/scheduler.sock", "run/nodelet.sock"]),
        (
            "api",
            CAP_NET_BIND_SERVICE,
            ["tls/server.key"],
            ["run/scheduler.sock", "run/volumes.sock"],
        ),
        (
            "proxy",
            CAP_NET_BIND_SERVICE,
            ["tls/server.key"],
            ["run/scheduler.sock", "run/tunnel.sock"],
        ),
        ("vswitch", 0, [], ["run/scheduler.sock", "run/vswitch.sock"]),
    ],
)
def test_a_daemon_has_only_what_it_needs(cluster, program, capabilities, readable, reachable):
    who = identity(cluster, program)
    assert "0" not in who["Uid"] + who["Gid"] + who["Groups"]
    assert (int(who["CapPrm"][0], 16), who["NoNewPrivs"]) == (capabilities, ["1"])
    assert all((cluster.home / name).exists() for name in SECRETS + SOCKETS)
    assert allowed(who, "-r", cluster.home, SECRETS) == readable
    assert allowed(who, "-w", cluster.home, SOCKETS) == reachable
    folders = [".", "run", "tls", "scheduler", "api", "proxy", "vswitch", "vswitch/ports"]
    own = "vswitch/ports" if program == "vswitch" else program
    assert allowed(who, "-w", cluster.home, folders) == [own]


def test_another_user_has_nothing(cluster):
    nobody = {"Uid": ["65534"], "Gid": ["65534"], "Groups": []}
    assert allowed(nobody, "-r", cluster.home, [*SECRETS, "tls/ca.pem"]) == ["tls/ca.pem"]
    assert allowed(nobody, "-w", cluster.home, SOCKETS) == []


def test_files_left_to_root_are_handed_over_but_links_are_not_followed(new_cluster, tmp_path):
    cluster = new_cluster()
    cluster.kill("scheduler")
    outside = [tmp_path / "linked", tmp_path / "pointed-at"]
    for path in outside:
        path.touch()
    (cluster.home / "scheduler/hard").hardlink_to(outside[0])
    (cluster.home / "scheduler/soft").symlink_to(outside[1])
    cluster.shell('cd "$CUBE_HOME"; chown -hR 0:0 scheduler admin.key run/cube-scheduler.lock')
    cluster.up()
    owner = (cluster.home / "scheduler/cubicle.db").stat().st_uid
    assert owner == int(identity(cluster, "scheduler")["Uid"][0]) != 0
    assert [path.stat().st_uid for path in outside] == [0, 0]


@pytest.mark.only("container", "it does not depend on the backend")
def test_in_a_home_that_only_root_can_reach_they_stay_root_and_say_so(backend, tmp_path):
    cluster = Cluster(backend)
    tmp_path.chmod(0o700)
    cluster.home.rmdir()
    cluster.home = tmp_path / "home"
    cluster.env["CUBE_HOME"] = str(cluster.home)
    with cluster:
        assert identity(cluster, "api")["Uid"][0] == "0"
        assert f"running as root, since other users cannot enter {tmp_path}" in cluster.log("api")
        assert "cube-scheduler runs as root" in cluster.ctl("doctor").stdout


def test_a_nodelet_that_restarts_alone_gives_out_its_sockets(new_cluster):
    cluster = new_cluster()
    sockets = [cluster.home / name for name in SOCKETS]
    before = [(path.stat().st_gid, path.stat().st_mode) for path in sockets]
    cluster.kill("nodelet")
    cluster.up()
    assert [(path.stat().st_gid, path.stat().st_mode) for path in sockets] == before
