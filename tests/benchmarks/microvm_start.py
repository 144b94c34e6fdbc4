"""MicroVM starts, in turns with QEMU and Firecracker on the same kernel, image, CPUs and memory.

Each is timed to the result of /bin/true: ours by tests/tools/start_latency.c, from the create
request, and a peer's from the start of its process.
"""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from statistics import median

from harness.cluster import PROGRAMS, ROOT

from benchmarks import Row, _firecracker, benchmark
from benchmarks._microvm import Node
from benchmarks._qemu import Qemu
from benchmarks.container import HELPER, summary

IN_LAB = bool(os.environ.get("CUBE_LAB"))
ROUNDS, BOOTS, SDK_ROUNDS = (15, 5, 5) if IN_LAB else (100, 100, 10)
MEMORY_MB = 512  # the base template's
COUNTED = 5
EVENTS = {
    "kvm:kvm_exit": "VM exits",
    "kvm:kvm_page_fault": "of those, for memory or a device's register",
    "kvm:kvm_userspace_exit": "exits that reach the VMM",
    "page-faults": "page faults of the host's programs",
    "raw_syscalls:sys_enter": "system calls of the host's programs",
    "sock:sock_send_length": "messages on their sockets, two to a round trip",
}


def beside_qemu(node):
    ours, boots, restores = [], [], []
    with tempfile.TemporaryDirectory() as folder:
        with Qemu(MEMORY_MB, folder) as qemu:
            qemu.boot_ms()
            qemu.run_again()
            qemu.save_to_folder()
        os.sync()
        # The first round is not counted: it warms the caches.
        for i in range(ROUNDS + 1):
            with Qemu(MEMORY_MB, folder) as qemu:
                restores.append(qemu.restore_ms())
            ours.append(node.sample()[0].ms)
            if i % (ROUNDS // BOOTS) == 0:
                with Qemu(MEMORY_MB) as qemu:
                    boots.append(qemu.boot_ms())
    name = "microVM start, pool off / QEMU microvm"
    return [
        *summary(f"{name} booting", ours[1:], boots[1:], 0.1),
        *summary(f"{name} restoring", ours[1:], restores[1:], 0.25),
    ]


def with_sdk(node, name):
    times = [node.sample_with_sdk() for _ in range(SDK_ROUNDS + 1)]
    return Row(f"{name}: with the Python SDK", median(times[1:]), None, "ms")


def beside_firecracker(node):
    name = "restore to first command, VMM and agent alone / Firecracker"
    (saved_boot,) = (node.home / "node/booted").iterdir()
    with tempfile.TemporaryDirectory() as made:
        folder = Path(made)
        tool = shutil.copy(ROOT / "build/tools/restore_latency", folder)
        shutil.copy(node.bin / "cube-vmm", folder)

        def ours():
            with tempfile.TemporaryDirectory() as own:
                return float(
                    subprocess.check_output([tool, "cube", saved_boot], cwd=own).split()[1]
                )

        def theirs():
            for socket in folder.glob("*.sock"):
                socket.unlink()
            return float(subprocess.check_output([tool, "firecracker"], cwd=folder).split()[1])

        if not shutil.which("firecracker"):
            alone = median([ours() for _ in range(ROUNDS + 1)][1:])
            return [Row(f"{name}: skipped, as firecracker is not on PATH", alone, None, "ms")]
        _firecracker.make_snapshot(folder, node.bin / "cube-agent", tool)
        os.sync()
        pairs = [(ours(), theirs()) for _ in range(ROUNDS + 1)]
    return summary(name, *zip(*pairs[1:], strict=True), 0.8)


def beside_a_command(node):
    """The command is the third on its connection, as a client that keeps one would find it."""
    (running,) = node.start()
    node.settle(1)
    pairs = [(node.sample(live=1)[0].ms, node.commands(running, 3)[-1]) for _ in range(ROUNDS + 1)]
    node.end([running.sandbox_id])
    name = "microVM start, pool on / a command in a running sandbox"
    return summary(name, *zip(*pairs[1:], strict=True), 3)


def count_events(node):
    """In the daemons, and in the VMMs that they start. An older kernel lacks some events."""
    tracing = Path("/sys/kernel/tracing")
    if not tracing.is_mount():
        subprocess.run(["mount", "-t", "tracefs", "tracefs", tracing], check=True)
    known = [
        e for e in EVENTS if ":" not in e or (tracing / "events" / e.replace(":", "/")).exists()
    ]
    helper = subprocess.check_output(["pgrep", "-x", HELPER], text=True).split()
    daemons = ",".join([*(str(node.pid(program)) for program in PROGRAMS), *helper])
    with tempfile.NamedTemporaryFile("r") as report:
        perf = ["perf", "stat", "-x,", "-o", report.name, "-e", ",".join(known), "-p", daemons]
        starts = subprocess.check_output([*perf, "--", *node.client(rounds=COUNTED)], text=True)
        counts = [float(line.split(",")[0]) / COUNTED for line in report if line[0].isdigit()]
    node.end(line.split()[2] for line in starts.splitlines())
    return [
        Row(f"microVM start, pool off: {EVENTS[event]}", count, None, "")
        for event, count in zip(known, counts, strict=True)
    ]


@benchmark(lab=True)
def pool_off():
    with Node(0) as node:
        return [*beside_qemu(node), *count_events(node), with_sdk(node, "microVM start, pool off")]


@benchmark(lab=True)
def pool_on():
    with Node(1) as node:
        return [*beside_a_command(node), with_sdk(node, "microVM start, pool on")]


@benchmark(lab=True)
def restore():
    with Node(0) as node:
        node.sample()
        return beside_firecracker(node)
