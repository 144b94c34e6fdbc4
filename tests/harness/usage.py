"""What a process on this machine uses."""

import os
import re
import time
from pathlib import Path


def status_bytes(pid, *fields):
    """The sum of those sizes in its `status`."""
    status = Path(f"/proc/{pid}/status").read_text()
    return sum(map(int, re.findall(rf"(?:{'|'.join(fields)}):\s+(\d+)", status))) * 1024


def resident_mib(pid, field="VmRSS"):
    return status_bytes(pid, field) >> 20


def descriptors(pid):
    return {int(name) for name in os.listdir(f"/proc/{pid}/fd")}


def cpu_seconds(*pids):
    """By each process's CPU clock, as clock_getcpuclockid names it. That counts ended threads too."""
    return sum(time.clock_gettime(~int(pid) << 3 | 2) for pid in pids)
