"""The checker of tests/chaos finds each kind of violation, and excuses only what it should."""

import itertools

import pytest
from faults.checker import check
from faults.history import (
    ACKNOWLEDGED,
    LIFETIME_SECONDS,
    REFUSED,
    UNKNOWN,
    Checkpoint,
    Count,
    Fault,
    History,
    Holding,
    Incident,
    Operation,
)

PATH = "/tmp/a"


def call(kind, subject="box", outcome=ACKNOWLEDGED, seen=None, absent=False, **given):
    return lambda at: Operation("c0", kind, subject, at, at + 0.5, outcome, given, seen, absent)


def listed(*names, what="sandboxes", state="running", deadline=10 * LIFETIME_SECONDS):
    rows = [{"name": name, "state": state, "deadline": deadline} for name in names]
    return call(f"list {what}", "c0", seen=rows)


def write(digest, outcome=ACKNOWLEDGED):
    return call("write", outcome=outcome, path=PATH, digest=digest)


def read(digest, subject="box"):
    return call("read", subject, seen=digest, path=PATH)


def processes(*tags, machine="local"):
    return call("list processes", seen={"tags": tags, "machine": machine})


def fault(kind, target, machine="local"):
    return lambda at: Fault(kind, machine, target, at, at + 0.5)


def checkpoint(*census):
    return lambda at: Checkpoint(at, list(census))


def judge(*steps):
    history = History()
    lists = {Operation: "operations", Fault: "faults", Checkpoint: "checkpoints"}
    for step, at in zip(steps, itertools.count(1)):
        event = step(at)
        getattr(history, lists.get(type(event), "incidents")).append(event)
    return [(one.kind, one.subject) for one in check(history)]


CREATE, KILL, PAUSE, RESUME = call("create"), call("kill", seen=True), call("pause"), call("resume")
START = call("start process", seen="local", tag="p")
SNAPSHOT, KEY = call("snapshot", "saved", sandbox="box"), call("make key", "key")
COPY = call("create", "copy", snapshot="saved")
FORK, ROLL_BACK = call("fork", "child", sandbox="box"), call("roll back", to="saved")
LOST, BACK, RESTARTED = ("lost", "box"), ("came back", "box"), ("restarted", "box")


def unsure(kind, subject="box", **given):
    return call(kind, subject, UNKNOWN, **given)


VIOLATIONS = {
    "a sandbox is not listed": (LOST, [CREATE, listed()]),
    "a sandbox is not found": (LOST, [CREATE, call("resume", outcome=REFUSED, absent=True)]),
    "one that was seen is gone": (LOST, [unsure("create"), listed("box"), listed()]),
    "another was the target": (LOST, [CREATE, fault("kill sandbox", "other"), listed()]),
    "a refused kill works": (LOST, [CREATE, call("kill", outcome=REFUSED), listed()]),
    "a kill works after a checkpoint": (
        LOST,
        [CREATE, unsure("kill"), checkpoint(), listed("box"), listed()],
    ),
    "an automatic pause kills": (LOST, [call("create", auto_pause=True), call("expire"), listed()]),
    "a killed sandbox is listed": (BACK, [CREATE, KILL, listed("box")]),
    "a killed sandbox resumes": (BACK, [CREATE, KILL, RESUME]),
    "a sandbox is made twice over": (BACK, [unsure("create"), listed("box"), KILL, listed("box")]),
    "a sandbox is listed twice": (("leaked", "box"), [CREATE, listed("box", "box")]),
    "a refused create works": (("leaked", "box"), [call("create", outcome=REFUSED), listed("box")]),
    "a pause is undone": (("changed", "box"), [CREATE, PAUSE, listed("box")]),
    "a time-out is undone": (
        LOST,
        [CREATE, call("set timeout"), listed("box", deadline=LIFETIME_SECONDS + 1)],
    ),
    "a file is gone": (LOST, [CREATE, write("new"), read(None)]),
    "a file is old": (LOST, [CREATE, write("old"), write("new"), PAUSE, RESUME, read("old")]),
    "a file is torn": (LOST, [CREATE, write("old"), write("new", UNKNOWN), read("torn")]),
    "the target loses a file": (
        LOST,
        [CREATE, write("new"), fault("kill sandbox", "box"), read(None)],
    ),
    "a process ends": (RESTARTED, [CREATE, START, PAUSE, RESUME, processes()]),
    "a process ends with its daemon": (
        RESTARTED,
        [CREATE, START, PAUSE, fault("kill daemon", "nodelet"), RESUME, processes()],
    ),
    "a frozen one leaves a sound node": (
        RESTARTED,
        [CREATE, START, PAUSE, fault("stall daemon", "scheduler"), RESUME, processes(machine="b")],
    ),
    "a snapshot is gone": (("lost", "saved"), [CREATE, SNAPSHOT, listed(what="snapshots")]),
    "a snapshot does not start": (
        ("lost", "saved"),
        [CREATE, SNAPSHOT, call("create", "copy", REFUSED, absent=True, snapshot="saved")],
    ),
    "a snapshot has a later write": (
        ("lost", "copy"),
        [CREATE, write("old"), SNAPSHOT, write("new"), COPY, read("new", "copy")],
    ),
    "a deleted snapshot starts": (
        ("came back", "saved"),
        [CREATE, SNAPSHOT, call("delete snapshot", "saved", seen=True), COPY],
    ),
    "a fork is not listed": (("lost", "child"), [CREATE, FORK, listed("box")]),
    "a fork lacks a file": (("lost", "child"), [CREATE, write("a"), FORK, read(None, "child")]),
    "a rollback is undone": (LOST, [CREATE, SNAPSHOT, write("a"), ROLL_BACK, read("a")]),
    "a refused rollback works": (
        LOST,
        [CREATE, SNAPSHOT, write("a"), call("roll back", outcome=REFUSED, to="saved"), read(None)],
    ),
    "a key stops working": (("lost", "key"), [KEY, call("use key", "key", seen=False)]),
    "a revoked key works": (
        ("came back", "key"),
        [KEY, call("revoke key", "key", seen=True), call("use key", "key", seen=True)],
    ),
    "a key is made twice": (("leaked", "key"), [KEY, listed("key", "key", what="keys")]),
    "a disk with room is damaged": (("damaged", "box"), [CREATE, call("salvage", seen="local")]),
    "a reserved disk is damaged": (
        ("damaged", "box"),
        [CREATE, fault("fill disk", ""), call("salvage", seen="joined")],
    ),
    "a call hangs": (("hung", "box"), [lambda at: Operation("c0", "create", "box", at, at + 60)]),
    "a thing is left": (("leaked", "links on a"), [checkpoint(Holding("links", "a", ["x"], []))]),
    "a pool overflows": (
        ("leaked", "machines on a"),
        [checkpoint(Holding("machines", "a", ["x", "y"], [], spare=1))],
    ),
    "a thing is missing": (("missing", "rows on a"), [checkpoint(Holding("rows", "a", [], ["x"]))]),
    "a count is high": (("leaked", "cpus on a"), [checkpoint(Count("cpus", "a", 3, 2, 2))]),
    "a count is low": (("missing", "cpus on a"), [checkpoint(Count("cpus", "a", 1, 2, 2))]),
    "the supervisor saw it": (
        ("ran twice", "id"),
        [lambda at: Incident("ran twice", "id", "", at)],
    ),
}

SOUND = {
    "a whole life": [
        CREATE,
        START,
        write("a"),
        PAUSE,
        RESUME,
        processes("p"),
        read("a"),
        KILL,
        listed(),
    ],
    "an unknown create lands late": [unsure("create"), listed(), listed("box")],
    "an unknown kill lands late": [CREATE, unsure("kill"), listed("box"), listed()],
    "a repeated kill finds nothing": [CREATE, call("kill", seen=False), listed()],
    "an unknown write lands late": [CREATE, write("a", UNKNOWN), write("b"), read("b"), read("a")],
    "an unknown pause is undone": [
        CREATE,
        unsure("pause"),
        listed("box", state="paused"),
        listed("box"),
    ],
    "an unknown rollback lands late": [
        *(CREATE, SNAPSHOT, unsure("roll back", to="saved"), START, write("a")),
        *(read("a"), read(None), processes()),
    ],
    "a deadline passes": [CREATE, call("expire"), checkpoint(), listed()],
    "the target dies": [CREATE, fault("kill sandbox", "box"), listed()],
    "the target is refused before it is unlisted": [
        *(CREATE, fault("kill sandbox", "box")),
        *(call("pause", outcome=REFUSED, absent=True), listed("box"), listed()),
    ],
    "a pause keeps files only": [
        CREATE,
        START,
        call("pause", files_only=True),
        RESUME,
        processes(),
    ],
    "a frozen one leaves a silent node": [
        *(CREATE, START, PAUSE, fault("stall link", "both ways"), RESUME),
        processes(machine="b"),
    ],
    "a full disk damages": [CREATE, fault("fill disk", ""), call("salvage", seen="local")],
    "a pool has a machine": [checkpoint(Holding("machines", "a", ["x", "y"], ["x"], spare=1))],
}


@pytest.mark.parametrize("name", VIOLATIONS)
def test_a_violation_is_found(name):
    violation, steps = VIOLATIONS[name]
    assert judge(*steps) == [violation]


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_history_passes(name):
    assert judge(*SOUND[name]) == []
