"""Placement and durable creates in the real scheduler, with 200 simulated nodes."""

import contextlib
import sqlite3
import statistics
import time

from harness.fleet import Fleet

from . import Row, benchmark

NODES = 200
ROUNDS = 9
BATCH = 1000


def _batch(fleet):
    """Creates a second, and the scheduler's CPU time for each in microseconds."""
    before, live = fleet.cpu_seconds(), fleet.live
    seconds = fleet.play("create", BATCH)
    cost = (fleet.cpu_seconds() - before) / BATCH * 1e6
    assert fleet.live == live + BATCH
    fleet.play("kill", BATCH)
    return BATCH / seconds, cost


def _bare_commits_per_second(database):
    began = time.perf_counter()
    for _ in range(BATCH):
        database.execute("INSERT INTO rows VALUES (zeroblob(300))")
    return BATCH / (time.perf_counter() - began)


@benchmark()
def placement():
    with (
        Fleet(NODES) as small,
        Fleet(NODES) as large,
        contextlib.closing(sqlite3.connect(large.home / "bare.db", isolation_level=None)) as bare,
    ):
        # The scheduler's own settings, which are the quickest that survive a power cut.
        bare.executescript(
            "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; CREATE TABLE rows (x)"
        )
        small.play("create", 1000)
        large.play("create", 10000)
        costs = [(_batch(small)[1], _batch(large)[1]) for _ in range(ROUNDS)]
        small_cost, large_cost = map(statistics.median, zip(*costs, strict=True))
        small.close()  # its heartbeats would take a share of the CPUs
        rates = [(_batch(large)[0], _bare_commits_per_second(bare)) for _ in range(ROUNDS)]
        rate, commits = map(statistics.median, zip(*rates, strict=True))
        large.play("create", 100000)
        assert large.stored_after_a_crash() == large.live
    overruns = small.overruns + large.overruns
    return [
        Row.ratio(
            "scheduler: CPU for a create with 10,000 live, against 1,000",
            large_cost,
            small_cost,
            "us",
            at_most=1.5,
        ),
        Row.ratio(
            "scheduler: durable creates, against bare SQLite commits",
            rate,
            commits,
            "1/s",
            at_least=0.5,
        ),
        Row(
            f"scheduler: times a node was over a limit, filled to {large.live:,}",
            overruns,
            None,
            "",
            "0",
            overruns == 0,
        ),
    ]
