"""What parses bytes from a network or a guest is not root. All is read from /proc."""

import bz2
import contextlib
import os
import resource
import signal
import socket
import struct
import subprocess
import uuid
from pathlib import Path

import httpx
import pytest
from e2b import Sandbox, Volume
from harness import PROGRAMS, images, scaled, wait_until
from harness.internet import inside
from harness.link import Link, Refused
from harness.machines import NODE_PORT, SCHEDULER_PORT
from harness.shortage import short_of_descriptors
from harness.templates import Templates

pytestmark = pytest.mark.on_host

CAP_NET_BIND_SERVICE = 1 << 10
SWITCH_PORTS = {61053, 61080}
METRICS_PORT, NODE_METRICS_PORT = 9570, 9573
TOKEN = "a-token-of-some-length"
DOORS = {"node-door": NODE_PORT, "metrics-door": NODE_METRICS_PORT}
LISTENING = "0A"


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

    def files(self):
        held = set()
        for fd in self.folder.glob("fd/*"):
            with contextlib.suppress(FileNotFoundError):
                held.add(os.readlink(fd))
        return held

    def _sockets(self, tables):
        """Those of its network namespace: the local port, whether it listens, and its file."""
        return [
            (
                int(columns[1].rpartition(":")[2], 16),
                columns[3] == LISTENING,
                f"socket:[{columns[9]}]",
            )
            for table in self.folder.glob(f"net/{tables}")
            for columns in map(str.split, table.read_text().splitlines()[1:])
        ]

    def ports(self):
        """Those of its TCP and UDP sockets."""
        held = self.files()
        return {port for port, _, file in self._sockets("[tu][cd]p*") if file in held}

    def served(self):
        """The TCP sockets on which it listens, or that were accepted, as (port, listens)."""
        held, sockets = self.files(), self._sockets("tcp*")
        doors = {port for port, listens, _ in sockets if listens}
        return {
            (port, listens) for port, listens, file in sockets if port in doors and file in held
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
        machine = cluster.machine_of(box.sandbox_id)
        members = []
        for process in processes():
            with contextlib.suppress(OSError):
                if f"/{machine}\n" in (process.folder / "cgroup").read_text():
                    members.append((process.name, process.is_privileged()))
                    assert process.name != "diod" or process.has("Seccomp", "2")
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


@pytest.fixture(scope="module")
def site(new_module_machines):
    """Node `a` has joined, and serves metrics to the network. Certificates are soon renewed."""
    machines = new_module_machines(
        CUBE_METRICS_LISTEN=f"127.0.0.1:{METRICS_PORT}", CUBE_CLUSTER_CERTIFICATE_SECONDS=scaled(20)
    )
    node = machines.blank("a", CUBE_METRICS_LISTEN=f"0.0.0.0:{METRICS_PORT}")
    (node.home / "metrics.token").write_text(TOKEN)
    node.join(machines.token(), "--name", "a")
    return machines


def link_to(node, **options):
    """The node's own certificate opens a link, though it allows no call."""
    return Link(node.address, NODE_PORT, node.identity("node"), **options)


def scrape(node, client=httpx):
    url = f"http://{node.address}:{NODE_METRICS_PORT}/metrics"
    return client.get(url, headers={"Authorization": f"Bearer {TOKEN}"}, timeout=scaled(60))


def is_serving(node):
    with contextlib.suppress(OSError, httpx.TransportError, Refused), link_to(node):
        return "cube_nodelet_sandboxes" in scrape(node).text
    return False


def test_no_root_process_listens_or_holds_an_accepted_connection(site):
    node = site["a"]
    sandbox_id = site.api.create(nodeLabels={"name": "a"})
    box = Sandbox.connect(sandbox_id, request_timeout=scaled(120), **site.control.urls)
    command = box.commands.run("sleep 999", background=True, timeout=0)
    networks = {os.stat(f"/run/netns/{one.namespace}").st_ino for one in (site.control, node)}
    served = {}
    with link_to(node), httpx.Client(verify=False) as scraper:
        assert scrape(node, scraper).is_success
        for process in processes():
            with contextlib.suppress(OSError):
                if (process.folder / "ns/net").stat().st_ino in networks:
                    served[process.pid] = (process, process.is_privileged(), process.served())
    command.disconnect()
    box.kill()

    assert not [row for row in served.values() if row[1] and row[2]]
    for machine in site.control, node:
        assert served[machine.pid("nodelet")][1]
        for name, port in DOORS.items():
            door, _, sockets = served[child_of(machine, "nodelet", name).pid]
            assert (port, True) in sockets and (machine is not node or (port, False) in sockets)
            assert door.has("Seccomp", "2") and door.has("NoNewPrivs", "1")
            assert door.has("CapPrm", "0" * 16)
            paths = {file for file in door.files() if file.startswith("/")}
            assert paths == {"/dev/null", str(machine.home / "log/cube-nodelet.log")}
            assert "CUBE_HOME" not in (door.folder / "environ").read_text()


def test_a_joined_nodelet_has_a_door_for_its_own_link_too(site):
    node = site["a"]
    door = wait_until(lambda: child_of(node, "nodelet", "uplink-door"))
    os.kill(door.pid, signal.SIGKILL)

    def linked_again():
        new = child_of(node, "nodelet", "uplink-door")
        return new and new.pid != door.pid and new.has("Seccomp", "2") and new

    door = wait_until(linked_again)
    assert door.ports() and not door.is_privileged()
    wait_until(lambda: not Process(node.pid("nodelet")).ports())
    site.api.call("DELETE", f"/sandboxes/{site.api.create(nodeLabels={'name': 'a'})}")


UPGRADE = "Connection: Upgrade\r\nUpgrade: tcp"
DEAF_SERVER = """
import signal, socket
server = socket.create_server(("", 8000))
print()
client = server.accept()[0]
if b"Upgrade" in (head := client.recv(4096)):
    client.sendall(b"HTTP/1.1 101 OK\\r\\nConnection: Upgrade\\r\\nUpgrade: tcp\\r\\n\\r\\n")
while b"Talk" in head:
    client.sendall(bytes(65536))
signal.pause()
"""


@pytest.mark.parametrize(
    "fields",
    [f"Content-Length: {1 << 40}", UPGRADE, f"{UPGRADE}\r\nTalk: 1"],
    ids=["body", "upgrade", "upgrade with output"],
)
def test_a_door_lets_go_of_an_upload_that_nobody_reads_once_its_client_has_gone(site, fields):
    sandbox_id = site.api.create(nodeLabels={"name": "a"})
    box = Sandbox.connect(sandbox_id, request_timeout=scaled(120), **site.control.urls)
    listening = box.commands.run(f"python3 -uc '{DEAF_SERVER}'", background=True, timeout=0)
    next(iter(listening))
    door = child_of(site["a"], "nodelet", "node-door")
    before = door.files()
    head = f"POST /sandbox/{sandbox_id}/8000/ HTTP/1.1\r\nHost: localhost\r\n"
    with socket.create_connection((site.control.address, site.control.port + 1)) as client:
        client.sendall(f"{head}{fields}\r\n\r\n".encode())
        assert "Upgrade" not in fields or b" 101 " in client.recv(4096)
        client.settimeout(scaled(1))
        with pytest.raises(TimeoutError):
            for _ in range(1024):
                client.sendall(bytes(1 << 20))
        held = door.files() - before
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    assert held
    wait_until(lambda: not held & door.files(), "the door to close them")
    listening.disconnect()
    box.kill()


def test_a_joined_switch_cannot_read_the_nodes_key(site):
    node = site["a"]
    own = (node.home / "vswitch/ports").stat()
    ids = {"user": own.st_uid, "group": own.st_gid, "extra_groups": []}
    assert node.identity("node").exists()
    assert subprocess.run(["test", "-r", node.identity("node")], **ids).returncode == 1


def test_a_stranger_who_takes_every_handshake_does_not_shut_out_another_address(site):
    place = site.control.address, SCHEDULER_PORT

    def is_heard():
        try:
            Link(*place, None)
        except Refused:
            return True
        except OSError:
            return False

    resource.setrlimit(resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2)
    with contextlib.ExitStack() as held:

        def is_full():
            for _ in range(256):
                held.enter_context(socket.create_connection(place, scaled(60)))
            return not is_heard()

        wait_until(is_full, interval=0)
        with inside(f"/run/netns/{site['a'].namespace}"):
            assert is_heard()


@pytest.mark.parametrize("name", DOORS)
def test_a_door_that_dies_is_replaced(site, name):
    node = site["a"]
    nodelet, door = node.pid("nodelet"), child_of(node, "nodelet", name)
    os.kill(door.pid, signal.SIGKILL)
    wait_until(lambda: f"the {name} ended with status 137" in node.log("nodelet"))
    wait_until(lambda: is_serving(node))
    assert child_of(node, "nodelet", name).pid != door.pid and node.pid("nodelet") == nodelet
    assert httpx.get(f"http://{node.address}:{NODE_METRICS_PORT}/metrics").status_code == 401


@pytest.mark.parametrize(
    "number", [signal.SIGKILL, pytest.param(signal.SIGTERM, marks=pytest.mark.slow)]
)
def test_even_a_stopped_door_ends_with_the_nodelet(site, number):
    node = site["a"]
    doors = {child_of(node, "nodelet", name).pid for name in DOORS}
    for pid in doors:
        os.kill(pid, signal.SIGSTOP)
    node.kill("nodelet", number)
    wait_until(lambda: not doors & {process.pid for process in processes()}, "the doors to end")
    node.up()
    assert is_serving(node)


@pytest.mark.parametrize("short", ["nodelet", *DOORS])
def test_with_no_descriptors_on_either_side_a_door_sheds_load_and_recovers(site, short):
    node = site["a"]
    pids = {name: child_of(node, "nodelet", name).pid for name in DOORS}

    def is_shed():
        """An earlier connection may yet close and leave a descriptor free, so it holds its own."""
        try:
            if short == "metrics-door":
                scrape(node, held.enter_context(httpx.Client(verify=False)))
            else:
                held.enter_context(link_to(node))
        except (OSError, httpx.TransportError, Refused) as failure:
            return not isinstance(failure, TimeoutError | httpx.TimeoutException)
        return False

    with (
        short_of_descriptors(pids.get(short) or node.pid("nodelet")),
        contextlib.ExitStack() as held,
    ):
        # The first refusal uses up the descriptor that is kept for refusing.
        assert wait_until(is_shed) and wait_until(is_shed)
    wait_until(lambda: is_serving(node))
    assert pids == {name: child_of(node, "nodelet", name).pid for name in DOORS}


def test_a_door_does_not_answer_for_a_nodelet_that_stands_still(site):
    os.kill(site["a"].pid("nodelet"), signal.SIGSTOP)
    try:
        with pytest.raises(TimeoutError):
            link_to(site["a"], timeout=0.5)
    finally:
        os.kill(site["a"].pid("nodelet"), signal.SIGCONT)
    assert is_serving(site["a"])


@pytest.mark.slow
def test_a_door_takes_up_a_renewed_certificate(site):
    def shown():
        with link_to(site["a"]) as link:
            return link.socket.getpeercert(binary_form=True)

    door, first = child_of(site["a"], "nodelet", "node-door"), shown()
    wait_until(lambda: shown() != first, "a new certificate", interval=0.5)
    assert child_of(site["a"], "nodelet", "node-door").pid == door.pid
