"""What parses bytes from a network or a guest is not root. All is read from /proc."""

import bz2
import contextlib
import os
import signal
import socket
import uuid
from pathlib import Path

import pytest
from e2b import Sandbox, Volume
from harness import PROGRAMS, images, scaled, wait_until
from harness.templates import Templates

pytestmark = pytest.mark.on_host

CAP_NET_BIND_SERVICE = 1 << 10
SWITCH_PORTS = {61053, 61080}


class Process:
    def __init__(self, pid):
        self.pid, self.folder = pid, Path(f"/proc/{pid}")
        self._threads = [
            {name: value.split() for name, _, value in (line.partition(":") for line in lines)}
            for status in sorted(
                self.folder.glob("task/*/status"), key=lambda p: int(p.parent.name)
            )
            for lines in [status.read_text().splitlines()]
        ]
        first = self._threads[0]
        self.name, self.parent = first["Name"][0], int(first["PPid"][0])
        self.is_live = first["State"][0] != "Z"

    def __repr__(self):
        return f"{self.name} ({self.pid})"

    def has(self, field, value):
        return all(thread[field] == [value] for thread in self._threads)

    def is_privileged(self):
        """On the host: capabilities in another user namespace reach only that namespace's ids."""
        on_host = os.readlink(self.folder / "ns/user") == os.readlink("/proc/self/ns/user")
        return any(
            "0" in thread["Uid"] + thread["Gid"] + thread["Groups"]
            or (on_host and int(thread["CapPrm"][0], 16) & ~CAP_NET_BIND_SERVICE)
            for thread in self._threads
        )

    def ports(self):
        """Those of its TCP and UDP sockets."""
        held = set()
        for fd in self.folder.glob("fd/*"):
            with contextlib.suppress(FileNotFoundError):
                held.add(os.readlink(fd))
        return {
            int(columns[1].rpartition(":")[2], 16)
            for table in Path("/proc/net").glob("[tu][cd]p*")
            for columns in map(str.split, table.read_text().splitlines()[1:])
            if f"socket:[{columns[9]}]" in held
        }


def processes():
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, IndexError):
            found.append(Process(int(entry.name)))
    return [process for process in found if process.is_live]


def child_of(cluster, program, name):
    """None unless it has just that one."""
    children = [p for p in processes() if (p.parent, p.name) == (cluster.pid(program), name)]
    return children[0] if len(children) == 1 else None


def test_no_daemon_with_a_port_is_root(cluster):
    daemons = {program: Process(cluster.pid(program)) for program in PROGRAMS}
    helper = child_of(cluster, "vswitch", "vswitch-root")
    assert SWITCH_PORTS <= daemons["cube-vswitch"].ports()
    assert cluster.port in daemons["cube-api"].ports()
    privileged = [p for p in (*daemons.values(), helper) if p.is_privileged()]
    assert privileged == [daemons["cube-nodelet"], helper]
    assert not any(process.ports() for process in privileged)
    assert all(p.has("NoNewPrivs", "1") for p in daemons.values() if p not in privileged)


def test_nothing_that_serves_a_sandbox_is_root(cluster, backend):
    """That takes in the VMM, a volume's server and gVisor. The SSH server runs inside."""
    volume = Volume.create(f"v-{uuid.uuid4().hex}")
    with Sandbox.create(volume_mounts={"/v": volume}, request_timeout=scaled(120)) as box:
        box.files.write("/v/file", "served")
        machine = cluster.log("nodelet").rpartition(f"{box.sandbox_id} runs on machine ")[2][:12]
        members = []
        for process in processes():
            with contextlib.suppress(OSError):
                if f"/{machine}\n" in (process.folder / "cgroup").read_text():
                    members.append((process.name, process.is_privileged()))
    expected = {"container": {"cube-agent"}, "microvm": {"cube-vmm", "diod"}}.get(backend, set())
    assert members and expected <= dict(members).keys()
    assert not any(privileged for _, privileged in members), members


def test_an_image_is_pulled_without_root(new_cluster, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as registry:
        registry.settimeout(scaled(60))
        host = "{}:{}".format(*registry.getsockname())
        cluster = new_cluster(CUBE_BUILD_INSECURE_REGISTRIES=host, CUBE_NODE_POOL="0")
        templates = Templates(cluster, tmp_path)
        with templates.start("template", "build", "pulled", "--image", f"{host}/any:1") as build:
            with registry.accept()[0]:
                skopeo = child_of(cluster, "nodelet", "skopeo")
                assert skopeo.ports() and not skopeo.is_privileged()
                assert skopeo.has("NoNewPrivs", "1")
                registry.close()
            assert "the registry cannot be reached" in build.communicate(timeout=scaled(60))[1]


def test_an_archive_is_decoded_without_root_and_a_crash_there_fails_only_the_build(
    cluster, tmp_path
):
    # Whiteouts of nothing, which take minutes to read and no memory.
    endless = bz2.compress(images.tar(images.file(".wh.nothing", ""))[:512] * 2048) * 4096
    image = images.Image(endless)
    layout = image.write(tmp_path / "layout")

    def decoder_of_layer():
        found = child_of(cluster, "nodelet", "archive-decoder")
        with contextlib.suppress(OSError):
            size = found and (found.folder / "cmdline").read_text().split("\0")[-2]
            return size == str(image.layers[0]["size"]) and found.has("Seccomp", "2") and found

    templates = Templates(cluster, tmp_path)
    with templates.start("template", "build", templates.name, "--archive", layout) as build:
        decoder = wait_until(decoder_of_layer, "the layer's decoder")
        privileged = decoder.is_privileged()
        os.kill(decoder.pid, signal.SIGKILL)
        assert "the archive's decoder failed" in build.communicate(timeout=scaled(60))[1]
    assert not privileged and decoder.has("NoNewPrivs", "1")
    cluster.ctl("status")


@pytest.mark.parametrize("victim", ["daemon", "helper"])
def test_the_switch_and_its_root_helper_end_together(new_cluster, victim):
    cluster = new_cluster(CUBE_NODE_POOL="0")
    pids = {"daemon": cluster.pid("vswitch")}
    pids["helper"] = child_of(cluster, "vswitch", "vswitch-root").pid
    os.kill(pids[victim], signal.SIGKILL)
    wait_until(lambda: not {p.pid for p in processes()} & set(pids.values()), "both to end")
    cluster.up()
    assert child_of(cluster, "vswitch", "vswitch-root")
    assert "no network" not in cluster.log("vswitch")
