#!/usr/bin/env python3
"""Tries several fixes of one bug at once, each in a fork, and keeps the fork whose tests pass."""

from concurrent.futures import ThreadPoolExecutor

from e2b import CommandExitException, Sandbox

BUG = "return ordered[middle]"
PROGRAM = f"""
def median(values):
    ordered = sorted(values)
    middle = len(ordered) // 2
    {BUG}
"""
TESTS = """
import unittest
from stats import median

class Median(unittest.TestCase):
    def test_odd(self):
        self.assertEqual(median([9, 1, 2]), 2)

    def test_even(self):
        self.assertEqual(median([4, 1, 9, 2]), 3)
"""
# An agent would ask its model for these.
FIXES = [
    "return ordered[middle - 1]",
    "return sum(ordered) / len(ordered)",
    "return (ordered[middle] + ordered[~middle]) / 2",
    "return (ordered[middle] + ordered[middle - 1]) / 2",
]


def passes_with(fork: Sandbox, fix: str) -> bool:
    fork.files.write("stats.py", fork.files.read("stats.py").replace(BUG, fix))
    try:
        fork.commands.run("python3 -m unittest")
    except CommandExitException:
        return False
    return True


def search(parent: Sandbox, fixes: list[str]) -> Sandbox | None:
    """The first fork that passes, still running. The others are killed."""
    made = parent.fork(count=len(fixes), timeout=600)
    forks = [fork for fork in made if isinstance(fork, Sandbox)]
    winner = None
    try:
        for failure in made:
            if isinstance(failure, Exception):
                raise failure
        with ThreadPoolExecutor() as pool:
            outcomes = list(pool.map(passes_with, forks, fixes))
        for fork, fix, passed in zip(forks, fixes, outcomes, strict=True):
            print(f"{'pass' if passed else 'FAIL'}  {fix}")
            if passed and not winner:
                winner = fork
        return winner
    finally:
        for fork in forks:
            if fork is not winner:
                fork.kill()


def main() -> None:
    with Sandbox.create() as parent:
        # However long this takes, as to clone and install, it is done once for all the forks.
        parent.files.write("stats.py", PROGRAM)
        parent.files.write("test_stats.py", TESTS)
        winner = search(parent, FIXES)
    if not winner:
        raise SystemExit("No fix passes.")
    print(f"kept {winner.sandbox_id}")


if __name__ == "__main__":
    main()
