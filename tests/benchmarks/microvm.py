"""Branching microVMs: rollbacks, forks and checkpoints."""

import time
from statistics import median

from benchmarks import Row, benchmark
from benchmarks._microvm import Client, Node
from benchmarks._qemu import Qemu

# With a small buffer, which is changed memory too.
CHANGE_4_MIB = "dd if=/dev/shm/source of=/dev/shm/changed bs=64K conv=notrunc status=none"
PREPARE_CHANGE = f"head -c 4M /usr/bin/python3 >/dev/shm/source; {CHANGE_4_MIB}"


def timed(function, *arguments, **options):
    start = time.perf_counter()
    function(*arguments, **options)
    return (time.perf_counter() - start) * 1000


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
    with Qemu(1024) as qemu:
        qemu.boot_ms(f"mount -t tmpfs shm /dev; mkdir /dev/shm; {PREPARE_CHANGE}")
        for _ in range(3):
            times["qemu"].append(qemu.save_ms())
            for size, box in [*boxes.items()] * 3:
                client.run(box, CHANGE_4_MIB)
                times[size].append(timed(client.act, box, "snapshots"))
    client.kill(*boxes.values())
    large, name = median(times[1024]), "checkpoint of 1 GiB with 4 MiB changed"
    yield Row.ratio(f"{name} / of 128 MiB", large, median(times[128]), "ms", at_most=1.5)
    yield Row.ratio(f"{name} / QEMU saving it", large, median(times["qemu"]), "ms", at_most=0.1)


@benchmark(lab=True)
def branches():
    with Node(0) as node:
        return list(branch(Client(node)))


@benchmark(lab=True)
def checkpoints():
    with Node(0) as node:
        return list(checkpoint(Client(node)))
