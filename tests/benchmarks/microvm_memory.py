"""What microVMs hold of the host's memory: idle ones, and one that frees what it has used."""

import re
import time
from pathlib import Path
from statistics import mean

from harness.usage import status_bytes

from benchmarks import Row, benchmark
from benchmarks._microvm import Client, Node

CROWD = 100
IDLE_SECONDS = 40  # a guest writes its files back after 30 to 35
MB, MIB = 1e6, 1 << 20


def take_sample(client, box):
    """In the lab the node's own samples, which wake the guest, are far apart."""
    client.api("GET", f"/sandboxes/{box['sandboxID']}/metrics")


def available_bytes():
    return int(re.search(r"MemAvailable:\s+(\d+)", Path("/proc/meminfo").read_text())[1]) * 1024


def group_memory(pid):
    """The counters of the process's control group. Those of version 1 say less of the kernel."""
    groups = dict(
        line.split(":", 2)[1:] for line in Path(f"/proc/{pid}/cgroup").read_text().split()
    )
    folder = Path(
        "/sys/fs/cgroup" + ("/memory" + groups["memory"] if "memory" in groups else groups[""])
    )
    lines = (folder / "memory.stat").read_text().splitlines()
    counters = {name: int(value) for name, value in map(str.split, lines)}
    if "memory" in groups:
        kernel = int((folder / "memory.kmem.usage_in_bytes").read_text())
        counters |= {"file": counters["cache"], "kernel": kernel}
    return counters


def idle(node):
    client = Client(node)
    node.sample()
    before = available_bytes()
    boxes = []
    for _ in range(CROWD):
        boxes.append(client.create())
        assert client.run(boxes[-1], "echo DONE") == "DONE\n"
    for box in boxes:
        take_sample(client, box)
    time.sleep(IDLE_SECONDS)
    everything = (before - available_bytes()) / CROWD / MB

    pids = list(node.vmm_pids())
    assert len(pids) == CROWD
    groups = [group_memory(pid) for pid in pids]
    files = [group["file"] / MB for group in groups]
    private = [
        status_bytes(pid, "RssAnon") / MB + file for pid, file in zip(pids, files, strict=True)
    ]
    tables = mean(status_bytes(pid, "VmPTE") for pid in pids) / MB
    tables += mean(group.get("sec_pagetables", 0) for group in groups) / MB
    kernel = mean(group["kernel"] for group in groups) / MB
    name = f"private memory of an idle microVM after one command, with its VMM: mean of {CROWD}"
    return [
        Row(name, mean(private), None, "MB", "< 3", mean(private) < 3),
        Row("  the largest", max(private), None, "MB"),
        Row("  of the mean, page cache", mean(files), None, "MB"),
        Row("  beside it: page tables, the process's and KVM's", tables, None, "MB"),
        Row("  beside it: other kernel memory charged to it", kernel - tables, None, "MB"),
        Row("  fall in the host's available memory, for each", everything, None, "MB"),
    ]


def give_back(node):
    def held():
        take_sample(client, box)
        (pid,) = node.vmm_pids()
        return status_bytes(pid, "RssAnon", "VmPTE") / MIB

    client = Client(node)
    box = client.create(memoryMB=1024)
    client.run(box, "dd if=/dev/zero of=/dev/shm/used bs=1M count=256")
    peak = held()
    client.run(box, "rm /dev/shm/used")
    # Linux reports a sixteenth of what is free every two seconds.
    time.sleep(40)
    name = "memory given back 40 s after a guest frees 256 MiB"
    row = Row.ratio(name, peak - held(), 256, "MiB", at_least=0.9)
    client.kill(box)
    return [row]


@benchmark(lab=True)
def density():
    with Node(0, CUBE_NODE_DISK="1048576G") as node:
        return idle(node)


@benchmark(lab=True)
def freed():
    with Node(0) as node:
        return give_back(node)
