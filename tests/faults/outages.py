"""What can go wrong with a site's network and disks. Each lasts as long as its context."""

import contextlib
import ctypes
import errno
import os
import time
from pathlib import Path

from harness.internet import run

from .site import read_record

WAYS = ["to joined", "from joined", "both ways"]

_libc = ctypes.CDLL(None, use_errno=True)


@contextlib.contextmanager
def link_down(site, way="both ways", resets=False):
    """Packets between the two machines vanish, or are answered by a reset. Clients reach both."""
    verdict = "meta l4proto tcp reject with tcp reset" if resets else "drop"
    there = site.control, site["joined"]
    pairs = {"to joined": [there], "from joined": [there[::-1]], "both ways": [there, there[::-1]]}
    with contextlib.ExitStack() as undo:
        for sender, receiver in pairs[way]:
            nft = f"nsenter --net=/run/netns/{receiver.namespace} nft"
            chain = f"type filter hook input priority -10; ip saddr {sender.address} {verdict};"
            run(f"{nft} 'table ip chaos {{ chain input {{ {chain} }}; }}'")
            undo.callback(run, f"{nft} delete table ip chaos")
        yield


@contextlib.contextmanager
def disk_full(machine, left=0):
    """`left` is in bytes."""
    assert machine.home.is_mount(), "only a disk of the test's own is filled"
    filler = machine.home / "filler"
    machine.full_until = float("inf")
    with open(filler, "wb") as file:
        try:
            _fill(file.fileno(), left)
            yield
        finally:
            file.truncate(0)
            os.fsync(file.fileno())
            filler.unlink()
            machine.full_until = time.time()


@contextlib.contextmanager
def caches_written_out(machine):
    """Containers' caches are written out now and dropped at the end, as the kernel would do sooner
    or later. Until then a write that has not reached the disk still reads back."""
    processes = _processes(machine) if machine.backend == "container" else []
    for pid in processes:
        _write_out(pid)
    yield
    for pid in processes:
        _drop_cache(pid)


def _fill(fd, left):
    size, step = 0, 1 << 40
    while step >= 4096:
        try:
            os.posix_fallocate(fd, size, step)
            size += step
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
            size, step = os.fstat(fd).st_size, step // 16
    os.truncate(fd, max(0, os.fstat(fd).st_size - left))


def _processes(machine):
    """The first process of each container."""
    records = [read_record(folder) for folder in machine.home.glob("node/machines/*")]
    return [record[3] for record in records if 3 in record]


def _write_out(pid):
    with contextlib.suppress(OSError):
        root = os.open(f"/proc/{pid}/root", os.O_RDONLY)
        if os.fstat(root).st_dev != os.stat("/").st_dev:
            _libc.syncfs(root)
        os.close(root)


def _drop_cache(pid):
    with contextlib.suppress(OSError):
        for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines():
            _, controller, group = line.split(":", 2)
            if "/cubicle-" in group and controller == "memory":
                Path(f"/sys/fs/cgroup/memory{group}/memory.force_empty").write_text("1")
            elif "/cubicle-" in group and not controller:
                Path(f"/sys/fs/cgroup{group}/memory.reclaim").write_text("1G")
