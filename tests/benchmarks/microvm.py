"""MicroVMs beside QEMU's microvm machine, with the same kernel, image, CPUs and memory."""

import base64
import contextlib
import http.client
import json
import os
import re
import socket
import struct
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

from harness import Cluster, scaled, wait_until
from harness.cluster import ROOT

from benchmarks import Row, benchmark

# With a small buffer, which is changed memory too.
CHANGE_4_MIB = "dd if=/dev/shm/source of=/dev/shm/changed bs=64K conv=notrunc status=none"
PREPARE_CHANGE = f"head -c 4M /usr/bin/python3 >/dev/shm/source; {CHANGE_4_MIB}"


def timed(function, *arguments, **options):
    start = time.perf_counter()
    function(*arguments, **options)
    return (time.perf_counter() - start) * 1000


class Client:
    """The few calls needed here. Under emulation the SDK takes longer than what it would time."""

    def __init__(self, cluster):
        self.cluster = cluster

    def _request(self, port, method, path, body, headers):
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=scaled(120))
        connection.request(method, path, body, headers)
        reply = connection.getresponse()
        assert reply.status < 300, reply.read()
        return reply

    def api(self, method, path, **body):
        headers = {"X-API-Key": self.cluster.key, "Content-Type": "application/json"}
        text = json.dumps(body) if method == "POST" else None
        return json.loads(
            self._request(self.cluster.port, method, path, text, headers).read() or "0"
        )

    def create(self, **size):
        return self.api("POST", "/sandboxes", templateID="base", timeout=3600, **size)

    def act(self, box, action, **body):
        return self.api("POST", f"/sandboxes/{box['sandboxID']}/{action}", **body)

    def kill(self, *boxes):
        for box in boxes:
            self.api("DELETE", f"/sandboxes/{box['sandboxID']}")
        self.settle()

    def settle(self):
        """Waits for ended machines to go, so that their end is not timed as something else."""
        machines, live = self.cluster.home / "node/machines", len(self.api("GET", "/sandboxes"))
        wait_until(lambda: len(os.listdir(machines)) <= live, "ended machines to go", interval=0.01)

    def output(self, box, command):
        """Yields a command's output as it comes. It is run as the SDKs run one."""
        body = json.dumps({"process": {"cmd": "/bin/bash", "args": ["-l", "-c", command]}}).encode()
        headers = {
            "Content-Type": "application/connect+json",
            "E2b-Sandbox-Id": box["sandboxID"],
            "E2b-Sandbox-Port": "49983",
            "X-Access-Token": box["envdAccessToken"],
        }
        body = struct.pack(">BI", 0, len(body)) + body
        with self._request(
            self.cluster.port + 1, "POST", "/process.Process/Start", body, headers
        ) as reply:
            while head := reply.read(5):
                event = json.loads(reply.read(struct.unpack(">BI", head)[1])).get("event", {})
                assert not event.get("end", {}).get("exitCode"), (command, event)
                if data := event.get("data", {}).get("stdout"):
                    yield base64.b64decode(data).decode()

    def run(self, box, command):
        return "".join(self.output(box, command))


def built(*recipe):
    return subprocess.check_output([ROOT / recipe[0], *recipe[1:]], text=True).strip()


class Qemu:
    """Boots straight to a command. Its microvm machine has no pmem, so the image is a disk."""

    def __init__(self, memory_mb, script):
        kernel, image = built("guest/kernel/build"), built("guest/templates/build", "base")
        self._monitor, theirs = socket.socketpair()
        self._replies = self._monitor.makefile()
        self.started = time.perf_counter()
        self.process = subprocess.Popen(
            f"qemu-system-x86_64 -accel kvm -cpu host -smp 2 -m {memory_mb}"
            " -M microvm,acpi=off,auto-kernel-cmdline=off,x-option-roms=off,pit=off,pic=off,rtc=off"
            " -nodefaults -no-user-config -display none -no-reboot -serial stdio"
            f" -chardev socket,id=qmp,fd={theirs.fileno()} -mon qmp,mode=control"
            " -device virtio-blk-device,drive=root,bus=virtio-mmio-bus.0".split()
            + ["-drive", f"id=root,if=none,format=raw,readonly=on,file={image}/0.erofs"]
            + ["-kernel", kernel, "-append"]
            + [
                "console=ttyS0 quiet no_timer_check tsc=reliable reboot=t panic=-1 root=/dev/vda"
                " virtio_mmio.device=512@0xfeb00000:5"
                f' rootfstype=erofs init=/bin/bash -- -l -c "{script}; echo DONE; sleep 9999"'
            ],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            pass_fds=[theirs.fileno()],
        )
        theirs.close()

    def __enter__(self):
        console = []
        for line in self.process.stdout:
            if line.strip() == b"DONE":
                self.boot_ms = (time.perf_counter() - self.started) * 1000
                return self
            console.append(line)
        raise AssertionError(f"QEMU's guest ended: {console[-20:]}")

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self._monitor.close()

    def call(self, command, fds=(), **arguments):
        request = json.dumps({"execute": command, "arguments": arguments}).encode()
        socket.send_fds(self._monitor, [request], fds)
        return self._await("return")

    def _await(self, key):
        while key not in (reply := json.loads(self._replies.readline())):
            assert "error" not in reply, reply
        return reply[key]

    def prepare_to_save(self):
        self.call("qmp_capabilities")
        self.call("migrate-set-parameters", **{"max-bandwidth": 1 << 40})
        self.call(
            "migrate-set-capabilities", capabilities=[{"capability": "events", "state": True}]
        )

    def save_ms(self):
        """The time to stop the guest and have its state safely in a file."""
        with tempfile.TemporaryFile() as file:
            self.call("getfd", [file.fileno()], fdname="state")
            start = time.perf_counter()
            self.call("stop")
            self.call("migrate", uri="fd:state")
            while (status := self._await("data").get("status")) != "completed":
                assert status != "failed"
            os.fdatasync(file)
            elapsed = (time.perf_counter() - start) * 1000
        self.call("cont")
        return elapsed


def private_mib(pid):
    """What the process has to itself: its anonymous pages and its page tables."""
    status = Path(f"/proc/{pid}/status").read_text()
    return sum(map(int, re.findall(r"(?:RssAnon|VmPTE):\s+(\d+)", status))) / 1024


def vmm_pids(cluster):
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.readlink(process / "root").startswith(f"{cluster.home}/node/machines/"):
                yield process.name


def start(client):
    creates, boots = [], []
    for _ in range(3):
        with Qemu(512, "true") as qemu:
            boots.append(qemu.boot_ms)
            their_memory = private_mib(qemu.process.pid)
        began = time.perf_counter()
        box = client.create()
        output = client.output(box, "echo DONE")
        assert next(output) == "DONE\n"
        creates.append((time.perf_counter() - began) * 1000)
        list(output)
        (memory,) = map(private_mib, vmm_pids(client.cluster))
        client.kill(box)
    name = "microVM create to first output, pool off / QEMU microvm boot"
    yield Row.ratio(name, median(creates), median(boots), "ms", at_most=0.25)
    yield Row("private memory of an idle microVM with its VMM / QEMU", memory, their_memory, "MiB")


def branch(client):
    creates, rollbacks, children, fan_out = [], [], [], 3
    box = client.create()
    client.run(box, PREPARE_CHANGE)
    saved = client.act(box, "snapshots")["snapshotID"]
    for _ in range(3):
        began = time.perf_counter()
        other = client.create()
        creates.append((time.perf_counter() - began) * 1000)
        client.kill(other)

        client.run(box, CHANGE_4_MIB)
        began = time.perf_counter()
        forks = client.act(box, "fork", count=fan_out)
        children.append((time.perf_counter() - began) * 1000 / fan_out)
        client.kill(*(fork["sandbox"] for fork in forks))

        rollbacks.append(timed(client.act, box, "rollback", snapshotID=saved))
        client.settle()
    client.kill(box)
    for name, times in ("rollback", rollbacks), (f"each of {fan_out} forks", children):
        yield Row.ratio(
            f"{name} / create, pool off", median(times), median(creates), "ms", at_most=2
        )


def checkpoint(client):
    """QEMU has no incremental save, so it saves the same guest again each round."""
    times = {128: [], 1024: [], "qemu": []}
    boxes = {size: client.create(memoryMB=size) for size in (128, 1024)}
    for box in boxes.values():
        client.run(box, PREPARE_CHANGE)
        client.act(box, "snapshots")
    with Qemu(1024, f"mount -t tmpfs shm /dev; mkdir /dev/shm; {PREPARE_CHANGE}") as qemu:
        qemu.prepare_to_save()
        for _ in range(3):
            times["qemu"].append(qemu.save_ms())
            for size, box in [*boxes.items()] * 3:
                client.run(box, CHANGE_4_MIB)
                times[size].append(timed(client.act, box, "snapshots"))
    client.kill(*boxes.values())
    large, name = median(times[1024]), "checkpoint of 1 GiB with 4 MiB changed"
    yield Row.ratio(f"{name} / of 128 MiB", large, median(times[128]), "ms", at_most=1.5)
    yield Row.ratio(f"{name} / QEMU saving it", large, median(times["qemu"]), "ms", at_most=0.1)


def give_back(client):
    def held():
        # In the lab the node's own samples are far apart, and this takes one.
        client.api("GET", f"/sandboxes/{box['sandboxID']}/metrics")
        (memory,) = map(private_mib, vmm_pids(client.cluster))
        return memory

    box = client.create(memoryMB=1024)
    client.run(box, "dd if=/dev/zero of=/dev/shm/used bs=1M count=256")
    peak = held()
    client.run(box, "rm /dev/shm/used")
    # Linux reports a sixteenth of what is free every two seconds.
    time.sleep(40)
    name = "memory given back 40 s after a guest frees 256 MiB"
    yield Row.ratio(name, peak - held(), 256, "MiB", at_least=0.9)
    client.kill(box)


def measure(*parts):
    # The home is then on the disk that QEMU saves to, and not on the lab's far slower shared folder.
    os.environ.pop("CUBE_LAB_SHARED", None)
    rows = []
    with Cluster("microvm", CUBE_NODE_POOL="0") as cluster:
        for part in parts:
            for row in part(Client(cluster)):
                print(row, flush=True)
                rows.append(row)
    return rows


@benchmark(lab=True)
def lifecycle():
    """One cluster serves all three, since in the lab starting it takes longer than they do."""
    return measure(start, branch, give_back)


@benchmark(lab=True)
def checkpoints():
    return measure(checkpoint)
