import argparse
import contextlib
import dataclasses
import importlib
import json
import os
import pkgutil
import subprocess
import sys
import traceback

import benchmarks
from benchmarks import REGISTERED, Row


def run_in_lab(name):
    command = ["tests/lab", "env", "CUBE_BENCH_PREPARED=1", "tests/bench", "--json", name]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return [Row(**row) for row in json.loads(output.splitlines()[-1])]


def figure(value):
    return "" if value is None else f"{value:,.0f}" if value >= 1000 else f"{value:.3g}"


def print_table(rows):
    lines = [("name", "ours", "peer", "unit", "ratio", "target", "met")]
    for row in rows:
        ratio = row.ours / row.peer if row.peer else None
        met = {True: "yes", False: "NO", None: ""}[row.met]
        figures = figure(row.ours), figure(row.peer)
        lines.append((row.name, *figures, row.unit, figure(ratio), row.target or "", met))
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def main():
    parser = argparse.ArgumentParser(prog="tests/bench")
    parser.add_argument("--json", action="store_true", help="print an array of rows")
    parser.add_argument("--list", action="store_true", help="print the benchmarks' names")
    parser.add_argument("names", nargs="*", default=[""], metavar="NAME")
    options = parser.parse_args()
    areas = [m.name for m in pkgutil.iter_modules(benchmarks.__path__) if m.name[0] != "_"]
    # Imports are slow in the lab, where a benchmark is asked for by its full name.
    named = {name.rpartition(".")[0] for name in options.names}
    for area in sorted(named) if named <= set(areas) else areas:
        importlib.import_module(f"benchmarks.{area}")
    parts = set(options.names) - {name for name, _, _ in REGISTERED}
    chosen = [
        entry
        for entry in REGISTERED
        if entry[0] in options.names or any(part in entry[0] for part in parts)
    ]
    if not chosen:
        parser.error("no such benchmark; see --list")
    if options.list:
        print("\n".join(name for name, _, _ in chosen))
        return 0

    rows, status = [], 0
    for name, function, needs_kvm in chosen:
        print(f"running {name}", file=sys.stderr, flush=True)
        try:
            with contextlib.redirect_stdout(sys.stderr):
                here = not needs_kvm or os.environ.get("CUBE_BENCH_HAS_KVM")
                rows += function() if here else run_in_lab(name)
        except Exception:
            traceback.print_exc()
            status = 1
    if options.json:
        print(json.dumps([dataclasses.asdict(row) for row in rows]))
    else:
        print_table(rows)
    return status


sys.exit(main())
