"""Containers that the node starts with no runtime and no pool."""

import fcntl
import os
import sys
from pathlib import Path

import pytest
from e2b import Sandbox
from harness import scaled

pytestmark = [pytest.mark.on_host, pytest.mark.only("container", "the others have no such start")]

NS_GET_OWNER_UID, NS_GET_USERNS = 0xB704, 0xB701
KINDS = "cgroup ipc mnt net pid uts".split()
STATUS = "Umask Uid Gid Groups Cap NoNewPrivs Seccomp SigBlk SigIgn".split()
INSIDE = f"""
    grep -E '^({"|".join(STATUS)})' /proc/1/status; cut -d: -f3 /proc/1/cgroup | sort -u
    cut -d' ' -f1,6 /proc/1/stat; cat /proc/1/limits /proc/1/oom_score_adj
    cat /proc/sys/net/ipv4/ping_group_range /proc/net/route; ls /sys/class/net
    stat -c '%n %a %u %F' / /sys/class/net/lo /proc/net/route $(ls -d /dev/* | grep -v /dev/core)
    df --output=size /dev/shm /dev
"""


def describe(cluster):
    """What a new sandbox sees, how each of its mounts is restricted, and whether crun started it."""
    with Sandbox.create(request_timeout=scaled(120)) as box:
        inside = box.commands.run(INSIDE, user="root", timeout=scaled(120)).stdout.splitlines()
        machine = cluster.log("nodelet").split(f"{box.sandbox_id} runs on machine ")[1][:12]
        found = cluster.shell(f"grep -ls '/{machine}$' /proc/[0-9]*/cgroup", check=False)
        (process,) = (Path(path).parent for path in found.split())
        root = int((process / "uid_map").read_text().split()[1])
        assert root >= 65536
        assert {maker_of(process / "ns" / kind) for kind in KINDS} == {root}
        lines = (line.split() for line in (process / "mountinfo").read_text().splitlines())
        mounts = {words[4]: set(words[5].split(",")) - {"rw"} for words in lines}
        return inside, mounts, (cluster.home / "node/runtime" / machine).exists()


def maker_of(namespace):
    """Who made the user namespace that owns this one."""
    with open(namespace) as file:
        users = fcntl.ioctl(file, NS_GET_USERNS)
    try:
        return int.from_bytes(fcntl.ioctl(users, NS_GET_OWNER_UID, bytes(4)), sys.byteorder)
    finally:
        os.close(users)


def test_a_container_is_confined_at_least_as_crun_would_confine_it(new_cluster, tmp_path):
    ours, our_mounts, by_crun = describe(new_cluster(CUBE_NODE_POOL="0"))
    assert not by_crun

    # A node whose CRIU passes its check starts containers with crun.
    (tmp_path / "criu").symlink_to("/bin/true")
    path = f"{tmp_path}:{os.environ['PATH']}"
    with_criu = new_cluster(CUBE_NODE_POOL="0", CUBE_NODE_CRIU="yes", PATH=path)
    theirs, their_mounts, by_crun = describe(with_criu)
    assert by_crun
    assert "Seccomp:\t2" in ours and ours == theirs
    assert "ro" in our_mounts["/proc/sys"] and our_mounts.keys() == their_mounts.keys()
    assert not [path for path, flags in their_mounts.items() if flags - our_mounts[path]]


def test_one_that_is_started_on_demand_has_its_name_and_the_images_authorities(new_cluster):
    new_cluster(CUBE_NODE_POOL="0")
    bundle = "/etc/ssl/certs/ca-certificates.crt"
    with Sandbox.create(request_timeout=scaled(120)) as box:
        ours = box.files.read("/usr/local/share/ca-certificates/cubicle.crt")
        theirs, found, rest = box.files.read(bundle).partition(ours)
        assert theirs.count("BEGIN CERTIFICATE") > 50 and found and not rest
        assert box.files.read("/etc/hostname") == f"{box.sandbox_id}\n"
        script = f"getent ahostsv4 localhost $(hostname); stat -c %a:%U {bundle} /etc/hosts"
        words = box.commands.run(script, timeout=scaled(120)).stdout.split()
        assert {"127.0.0.1", "127.0.1.1"} <= set(words) and words[-2:] == ["644:root"] * 2
