"""Disk and TCP in a guest, beside QEMU's microvm machine with the same kernel, devices and program.

The VMM runs alone, in its jail, with no cluster. All machines stay up and take turns at each job.
"""

import collections
import contextlib
import ctypes
import enum
import fcntl
import functools
import os
import socket
import statistics
import struct
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from harness import ROOT, scaled

from benchmarks import Row, benchmark
from benchmarks._firecracker import write_initrd
from benchmarks._qemu import KERNEL_ARGUMENTS, MICROVM, built
from benchmarks.container import spread

KIB, MIB = 1 << 10, 1 << 20
# With two CPUs, a result depends on whether the guest happens to take interrupts on the other one.
CPUS, MEMORY_MB, DISK_SIZE = 1, 512, 8 << 30
# QEMU's best settings differ from job to job, so two run, and each target holds for both.
# They are: how it reaches the disk's file, the thread for that, and whether vhost moves frames.
PEERS = {
    "QEMU with a thread pool": ("threads", ",iothread=io", "off"),
    "QEMU with io_uring and vhost": ("io_uring", "", "on"),
}

# As in tests/tools/guest-io.static.c.
Kind = enum.IntEnum("Kind", "APPEND READ WRITE_RANDOM READ_RANDOM SEND RECEIVE EXCHANGE", start=0)


class Job(NamedTuple):
    name: str
    kind: Kind
    size: int
    depth: int
    count: int
    rounds: int

    @property
    def is_stream(self):
        return self.size > 4 * KIB

    @property
    def amount(self):
        """In MiB for a stream, and otherwise in requests."""
        return self.count * self.size / MIB if self.is_stream else self.count


# In the lab a round takes a tenth to a third of a second, with a twentieth of the count.
JOBS = [
    Job(name, kind, size, depth, count // scaled(1), rounds)
    for name, kind, size, depth, count, rounds in [
        ("disk, sequential 1 MiB writes", Kind.APPEND, MIB, 1, 120, 15),
        ("disk, sequential 1 MiB reads", Kind.READ, MIB, 1, 320, 15),
        ("disk, random 4 KiB writes", Kind.WRITE_RANDOM, 4 * KIB, 1, 2000, 15),
        ("disk, random 4 KiB reads", Kind.READ_RANDOM, 4 * KIB, 1, 2000, 15),
        ("disk, random 4 KiB writes, 32 at once", Kind.WRITE_RANDOM, 4 * KIB, 32, 10240, 15),
        ("disk, random 4 KiB reads, 32 at once", Kind.READ_RANDOM, 4 * KIB, 32, 10240, 15),
        ("TCP out", Kind.SEND, 128 * KIB, 1, 1280, 41),
        ("TCP in", Kind.RECEIVE, 128 * KIB, 1, 1280, 41),
        ("TCP round trips of a byte", Kind.EXCHANGE, 1, 1, 2000, 15),
    ]
]


def scratch_file(content=b"", size=None):
    file = tempfile.NamedTemporaryFile(buffering=0)
    file.write(content)
    file.truncate(size)
    return file


def open_tap(name, address):
    tunsetiff, tap_with_headers = 0x400454CA, 0x5002
    tap = open("/dev/net/tun", "r+b", buffering=0)
    fcntl.ioctl(tap, tunsetiff, struct.pack("16sH22x", name.encode(), tap_with_headers))
    script = f"address add {address}/24 dev {name}\nlink set {name} up\n"
    subprocess.run(["ip", "-batch", "-"], input=script, text=True, check=True)
    return tap


def protobuf(fields):
    """Encodes numbers and bytes, given by field number."""

    def varint(n):
        return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + varint(n >> 7)

    return b"".join(
        varint(number << 3) + varint(value)
        if isinstance(value, int)
        else varint(number << 3 | 2) + varint(len(value)) + value
        for number, value in fields.items()
    )


def start_cubicle(keep, kernel, initrd, tap, arguments, program=ROOT / "build/bin/cube-vmm"):
    raw, layer, top = keep(scratch_file(size=DISK_SIZE)), keep(scratch_file()), keep(scratch_file())
    importing = 'exec "$0" import 3<>"$1" 4<"$2"'
    subprocess.run(["sh", "-c", importing, program, layer.name, raw.name], check=True)
    # Descriptor 3 is for the request, and the tap may have that number.
    tap = keep(open(os.dup(tap.fileno()), "rb"))
    control, vsock = keep(socket.socket(socket.AF_UNIX)), keep(socket.socket(socket.AF_UNIX))
    for listener in control, vsock:
        listener.bind("")
        listener.listen()
        listener.setblocking(False)
    # The fields of VmmStart, in proto/vmm.proto.
    files = {3: control, 4: vsock, 5: tap, 7: layer, 9: keep(open(kernel, "rb")), 10: initrd}
    fds = {number: file.fileno() for number, file in files.items()}
    rest = {1: CPUS, 2: MEMORY_MB, 8: protobuf({2: top.fileno()}), 11: arguments.encode()}
    request = protobuf(fds | rest)
    ours, theirs = map(keep, socket.socketpair())
    theirs.setblocking(False)
    ours.sendall(struct.pack(">I", len(request)) + request)
    return subprocess.Popen(
        ["sh", "-c", 'exec "$0" run 3<&0 </dev/null', program],
        stdin=theirs,
        stdout=2,
        pass_fds=[*fds.values(), top.fileno()],
        cwd=tempfile.gettempdir(),
    )


def start_qemu(aio, thread, vhost, keep, kernel, initrd, tap, arguments):
    """Event indexes, indirect descriptors, ioeventfd and every offload are on by default. With
    cache=unsafe a write reaches the host's page cache and is never synced, as with ours."""
    disk = keep(scratch_file(size=DISK_SIZE))
    options = (
        f"{MICROVM} -smp {CPUS} -m {MEMORY_MB} -name peer,debug-threads=on"
        " -global virtio-mmio.force-legacy=false -object iothread,id=io"
        f" -drive id=disk,if=none,format=raw,cache=unsafe,aio={aio},file={disk.name}"
        f" -device virtio-blk-device,drive=disk{thread},bus=virtio-mmio-bus.0"
        ",logical_block_size=4096,physical_block_size=4096"
        f" -netdev tap,id=net,fd={tap.fileno()},vhost={vhost}"
        " -device virtio-net-device,netdev=net,rx_queue_size=1024,bus=virtio-mmio-bus.1"
    )
    devices = "virtio_mmio.device=512@0xfeb00000:5 virtio_mmio.device=512@0xfeb00200:6"
    boot = ["-kernel", kernel, "-initrd", initrd.name, "-append", f"{devices} {arguments}"]
    return subprocess.Popen(
        options.split() + boot, stdin=subprocess.DEVNULL, stdout=2, pass_fds=[tap.fileno()]
    )


def schedule_like_ours(pid):
    """The policy that our VMM gives its vCPUs helps QEMU too."""
    for name in Path(f"/proc/{pid}/task").glob("*/comm"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if name.read_text().endswith("/KVM\n"):
                os.sched_setscheduler(int(name.parent.name), os.SCHED_BATCH, os.sched_param(0))


class Guest:
    """One machine, on a tap and a subnet of its own, and the host's end of its jobs."""

    def __init__(self, stack, number, start):
        keep = stack.enter_context
        own, host = f"10.77.{number}.2", f"10.77.{number}.1"
        tap = keep(open_tap(f"guest{number}", host))
        listener = keep(socket.create_server((host, 0)))
        arguments = f"{KERNEL_ARGUMENTS} -- {own} {host} {listener.getsockname()[1]}"
        initrd = keep(scratch_file())
        write_initrd(initrd.name, ROOT / "build/tools/guest-io")
        self.process = keep(start(keep, built("guest/kernel/build"), initrd, tap, arguments))
        stack.callback(self.process.kill)
        listener.settimeout(max(30, scaled(2)))
        self.link = keep(listener.accept()[0])
        self.link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # Python's own time-outs would turn each long call into many short ones.
        for option in socket.SO_RCVTIMEO, socket.SO_SNDTIMEO:
            self.link.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", scaled(5), 0))
        self.source = keep(scratch_file(bytes(4 * MIB)))
        self.sink = bytearray(4 * MIB)

    def _discard(self, size):
        while size > 0:
            flags = socket.MSG_TRUNC | socket.MSG_WAITALL
            taken = self.link.recv_into(self.sink, min(size, len(self.sink)), flags)
            assert taken, "the guest has gone"
            size -= taken

    def _stream(self, size):
        while size > 0:
            size -= os.sendfile(self.link.fileno(), self.source.fileno(), 0, size)

    def rate(self, job):
        """Does the job, timed in the guest. The host's end copies nothing, like a network card."""
        self.link.sendall(struct.pack("4I", job.kind, job.size, job.depth, job.count))
        if job.kind == Kind.SEND:
            self._discard(job.size * job.count)
            self.link.sendall(b".")
        elif job.kind == Kind.RECEIVE:
            self._discard(1)
            self._stream(job.size * job.count)
        elif job.kind == Kind.EXCHANGE:
            for _ in range(job.count):
                self.link.sendall(self.link.recv(job.size))
        (nanoseconds,) = struct.unpack("q", self.link.recv(8, socket.MSG_WAITALL))
        return job.amount / nanoseconds * 1e9

    def costs(self, job):
        """The VM exits and the VMM's system calls, for each MiB or request of the job."""
        with contextlib.ExitStack() as stack:
            counters = [
                [stack.enter_context(counter) for counter in count(event, self.process.pid)]
                for event in ("kvm/kvm_exit", "raw_syscalls/sys_enter")
            ]
            self.rate(job)
            totals = [sum(struct.unpack("Q", c.read(8))[0] for c in each) for each in counters]
        return [total / job.amount for total in totals]


def count(tracepoint, pid):
    """Yields a counter for each thread of the process, which takes in the threads that it starts."""
    perf_event_open, tracepoint_type, inherit = 298, 2, 2
    number = int(Path(f"/sys/kernel/tracing/events/{tracepoint}/id").read_text())
    attributes = struct.pack("IIQ24xQ16x", tracepoint_type, 64, number, inherit)
    syscall = ctypes.CDLL(None, use_errno=True).syscall
    for thread in os.listdir(f"/proc/{pid}/task"):
        fd = syscall(perf_event_open, attributes, int(thread), -1, -1, ctypes.c_ulong(0))
        if fd >= 0:
            yield open(fd, "rb", buffering=0)
        elif os.path.exists(f"/proc/{pid}/task/{thread}"):
            raise OSError(ctypes.get_errno(), f"count {tracepoint}")


def compare(job, ours, peers):
    """The first round warms up. Counting slows what is counted, so it has a round of its own."""
    guests = collections.deque([ours, *peers.values()])
    rates = {guest: [] for guest in guests}
    for _ in range(1 + job.rounds):
        guests.rotate()
        for guest in guests:
            rates[guest].append(guest.rate(job))
    rates = {guest: each[1:] for guest, each in rates.items()}
    slower, faster = sorted(peers, key=lambda name: statistics.median(rates[peers[name]]))

    def both(summary, peer=faster):
        return summary(rates[ours]), summary(rates[peers[peer]])

    name = f"{job.name} / {faster}"
    unit, each = ("MiB/s", "a MiB") if job.is_stream else ("a second", "a request")
    yield Row.ratio(f"{name}: median", *both(statistics.median), unit, at_least=1.0)
    yield Row(f"{name}: slowest round", *both(min), unit)
    yield Row(f"{name}: interquartile range", *both(spread), unit)
    costs = zip(
        ("VM exits", "system calls"), ours.costs(job), peers[faster].costs(job), strict=True
    )
    for what, *counts in costs:
        yield Row(f"{name}: {what}", *counts, each)
    name = f"{job.name} / {slower}"
    yield Row.ratio(f"{name}: median", *both(statistics.median, slower), unit, at_least=1.0)


@benchmark(lab=True)
def beside_qemu():
    if not os.path.ismount("/sys/kernel/tracing"):
        subprocess.run(["mount", "-t", "tracefs", "tracefs", "/sys/kernel/tracing"], check=True)
    modprobe = Path("/proc/sys/kernel/modprobe").read_text().strip()
    subprocess.run([modprobe, "vhost_net"], check=True)
    with contextlib.ExitStack() as stack:
        ours = Guest(stack, 0, start_cubicle)
        peers = {
            name: Guest(stack, number, functools.partial(start_qemu, *settings))
            for number, (name, settings) in enumerate(PEERS.items(), 1)
        }
        for peer in peers.values():
            schedule_like_ours(peer.process.pid)
        return [row for job in JOBS for row in compare(job, ours, peers)]
