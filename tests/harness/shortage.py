"""Leaves a running process no descriptors."""

import contextlib
import itertools
import subprocess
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
