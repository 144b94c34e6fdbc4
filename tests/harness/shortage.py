"""Leaves a running process no descriptors, or little CPU time."""

import contextlib
import itertools
import subprocess
import uuid
from pathlib import Path

from .usage import descriptors


def set_limit(pid, limit):
    """As the daemon's own user, which needs no capability."""
    rows = dict(row.split(":", 1) for row in Path(f"/proc/{pid}/status").read_text().splitlines())
    user, group = (int(rows[name].split()[0]) for name in ("Uid", "Gid"))
    command = ["prlimit", f"--pid={pid}", f"--nofile={limit}:"]
    subprocess.run(command, user=user, group=group, check=True)


@contextlib.contextmanager
def short_of_descriptors(pid, left=0):
    usual = Path(f"/proc/{pid}/limits").read_text().split("Max open files")[1].split()[0]
    used = descriptors(pid)
    free = (number for number in itertools.count() if number not in used)
    set_limit(pid, next(itertools.islice(free, left, None)))
    try:
        yield
    finally:
        set_limit(pid, usual)


@contextlib.contextmanager
def short_of_cpu(pid, share):
    """It gets that share of one core."""
    period_us = 100_000
    rows = [line.split(":", 2) for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines()]
    legacy = next((own for _, names, own in rows if "cpu" in names.split(",")), None)
    top = Path("/sys/fs/cgroup", "cpu" if legacy else "")
    usual, group = top / (legacy or rows[-1][2])[1:], top / f"cube-test-slow-{uuid.uuid4().hex}"
    group.mkdir()
    try:
        if legacy:
            (group / "cpu.cfs_period_us").write_text(str(period_us))
            (group / "cpu.cfs_quota_us").write_text(str(round(period_us * share)))
        else:
            (group / "cpu.max").write_text(f"{round(period_us * share)} {period_us}")
        (group / "cgroup.procs").write_text(str(pid))
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            (usual / "cgroup.procs").write_text(str(pid))
        group.rmdir()
