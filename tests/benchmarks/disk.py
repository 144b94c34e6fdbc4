"""Reads through the VMM's chain of disk layers, from the host's page cache, with no guest."""

import subprocess
import tempfile
from pathlib import Path

from benchmarks import Row, benchmark

TOOL = Path(__file__).resolve().parents[2] / "build/tools/disk-depth"


@benchmark(lab=True)
def depth() -> list[Row]:
    output = subprocess.check_output([TOOL, "100"], cwd=tempfile.gettempdir(), text=True)
    times = [float(line) for line in output.split()]
    return [
        Row.ratio(f"disk read of {size} at depth 100, against 1", deep, flat, "us", at_most=1.2)
        for size, (flat, deep) in (("4 KiB", times[:2]), ("128 KiB", times[2:]))
    ]
