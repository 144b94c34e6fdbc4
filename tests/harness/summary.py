"""Adds up the stages of tests/run, and exits with 1 unless all passed."""

import collections
import sys
from pathlib import Path
from xml.etree import ElementTree


def outcome(case):
    if case.find("failure") is not None or case.find("error") is not None:
        return "failed"
    return "skipped" if case.find("skipped") is not None else "passed"


def count(status_file):
    """A stage with no report is one test. One that ran no test, or exited badly, has failed."""
    succeeded = status_file.read_text().strip() == "0"
    report = status_file.with_suffix(".xml")
    if report.exists() and report.stat().st_size:
        counts = collections.Counter(map(outcome, ElementTree.parse(report).iter("testcase")))
    else:
        counts = collections.Counter(passed=int(succeeded))
    if not succeeded or not counts["passed"]:
        counts["failed"] = max(counts["failed"], 1)
    return counts


def line(counts):
    return ", ".join(f"{counts[kind]} {kind}" for kind in ("passed", "failed", "skipped"))


def main(folder):
    total = collections.Counter()
    print(f"\nLogs, with the reason for each skip, are in {folder}.")
    for status_file in sorted(folder.glob("*.status")):
        counts = count(status_file)
        print(f"  {status_file.stem:<16} {line(counts)}")
        total += counts
    print(line(total))
    return 1 if total["failed"] or not total["passed"] else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
