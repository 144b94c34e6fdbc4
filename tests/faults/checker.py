"""Judges a history. Each thing has one client, whose calls follow one another, so the history is
replayed in order while keeping, for each thing, the values that it may have."""

from collections import defaultdict
from dataclasses import dataclass, field

from .history import (
    ACKNOWLEDGED,
    HUNG_SECONDS,
    LIFETIME_SECONDS,
    PATHS,
    REFUSED,
    RESERVING,
    SILENT_SECONDS,
    UNKNOWN,
    Checkpoint,
    Count,
    Fault,
    History,
    Holding,
    Operation,
)

LEFT_SILENT_NODE = "resumed away from a silent node, without their frozen processes"
DAMAGED = "damaged by a full disk that was not reserved, with every acknowledged file intact"


@dataclass(frozen=True)
class Violation:
    kind: str
    subject: str
    detail: str
    at: float


def check(history: History, time_scale=1) -> list[Violation]:
    seen = [Violation(one.kind, one.subject, one.detail, one.at) for one in history.incidents]
    return sorted(_replay(history, time_scale).violations + seen, key=lambda one: one.at)


def allowances(history: History, time_scale=1) -> dict[str, set[str]]:
    """The sandboxes that came to a harm which the manual allows, by that harm."""
    return _replay(history, time_scale).allowed


def _replay(history, time_scale):
    replay = _Replay(history.faults, time_scale)
    steps = [(one.ended, replay.take_operation, one) for one in history.operations]
    steps += [(one.began, replay.take_fault, one) for one in history.faults]
    steps += [(one.at, replay.take_checkpoint, one) for one in history.checkpoints]
    for replay.now, take, event in sorted(steps, key=lambda step: step[0]):
        take(event)
    return replay


def check_census(census: list[Holding | Count], at: float) -> list[Violation]:
    faults = []
    for row in census:
        where = f"{row.kind} on {row.place}"
        if isinstance(row, Count):
            said = f"{row.found}, and not {row.least} to {row.most}"
            if not row.least <= row.found <= row.most:
                faults.append(("leaked" if row.found > row.most else "missing", where, said))
            continue
        extra, lacking = set(row.found) - set(row.wanted), set(row.wanted) - set(row.found)
        if len(extra) > row.spare:
            faults.append(("leaked", where, " ".join(sorted(extra))))
        if lacking:
            faults.append(("missing", where, " ".join(sorted(lacking))))
    return [Violation(*fault, at) for fault in faults]


class _Register:
    """`pending` are values that calls with no clear answer may give it at any time."""

    def __init__(self, *possible):
        self.possible, self.pending = set(possible), set()

    def write(self, value, outcome):
        self.write_any({value}, outcome)

    def write_any(self, values, outcome):
        if outcome == ACKNOWLEDGED:
            self.possible = set(values)
        elif outcome == UNKNOWN:
            self.pending |= values

    def values(self):
        return self.possible | self.pending

    def see(self, value):
        """Whether that could be. Either way it is what later sights are held against."""
        fits = value in self.values()
        self.possible = {value}
        return fits

    def settle(self):
        self.possible, self.pending = self.values(), set()


@dataclass
class _Thing:
    """A sandbox, a snapshot or a key."""

    noun: str
    client: str
    exists: _Register = field(default_factory=lambda: _Register(False))
    state: _Register = field(default_factory=lambda: _Register("running"))
    files: dict = field(default_factory=lambda: defaultdict(lambda: _Register(None)))
    # Those that must be alive, each with the machine on which it was started.
    processes: dict = field(default_factory=dict)
    may_restart: bool = False
    # The machines that it may have been resumed away from while they were silent.
    may_have_left: set = field(default_factory=set)
    deadline: float = 0
    may_expire: bool = False
    auto_pause: bool = False
    was_target: bool = False


class _Replay:
    def __init__(self, faults, time_scale):
        self.things, self.violations, self.now = {}, [], 0
        self.allowed = {LEFT_SILENT_NODE: set(), DAMAGED: set()}
        self._faults, self._time_scale = faults, time_scale

    def take_fault(self, fault: Fault):
        if fault.kind == "kill sandbox" and fault.target in self.things:
            self.things[fault.target].was_target = True

    def take_checkpoint(self, checkpoint: Checkpoint):
        self.violations += check_census(checkpoint.census, checkpoint.at)
        for thing in self.things.values():
            for register in thing.exists, thing.state, *thing.files.values():
                register.settle()
            thing.may_restart = thing.may_expire = False

    def take_operation(self, op: Operation):
        if op.ended - op.began > HUNG_SECONDS * self._time_scale:
            self._report("hung", op.subject, f"{op.kind} had no answer for {HUNG_SECONDS} s")
        name = op.given.get("snapshot") or op.subject
        # A node refuses a dead sandbox at once, and it is listed until the scheduler has heard.
        if op.absent and not self.things[name].was_target:
            self._see_exists(name, False)
        if op.outcome != REFUSED:
            getattr(self, "_" + op.kind.replace(" ", "_"))(op, self.things.get(op.subject))

    def _report(self, kind, subject, detail):
        self.violations.append(Violation(kind, subject, detail, self.now))

    def _see_exists(self, name, exists):
        thing = self.things[name]
        fits = thing.exists.see(exists)
        if exists:
            # It is made once, so that cannot explain a return.
            thing.exists.pending.discard(True)
        if exists and not fits:
            self._report("came back", name, f"the {thing.noun} was gone, or was refused")
        elif not fits and not thing.was_target:
            self._report("lost", name, f"the {thing.noun} is gone, and nobody asked for that")

    def _make(self, op, noun, source=None):
        thing = self.things[op.subject] = _Thing(noun, op.client)
        thing.exists.write(True, op.outcome)
        for path, register in self.things[source].files.items() if source else ():
            thing.files[path] = _Register(*register.values())
        return thing

    def _create(self, op, _):
        thing = self._make(op, "sandbox", op.given.get("snapshot") or op.given.get("sandbox"))
        thing.auto_pause = op.given.get("auto_pause", False)
        thing.deadline = op.began + LIFETIME_SECONDS
        if op.outcome == ACKNOWLEDGED and op.given.get("snapshot"):
            self._see_exists(op.given["snapshot"], True)

    def _fork(self, op, _):
        self._create(op, None)
        # The child of an earlier fork that had no answer may be taken for this one's.
        if op.outcome == UNKNOWN:
            self.things[op.subject].deadline = 0

    def _roll_back(self, op, thing):
        for path in PATHS:
            saved = self.things[op.given["to"]].files[path]
            thing.files[path].write_any(saved.values(), op.outcome)
        self._end_processes(op, thing)

    def _end_processes(self, op, thing):
        thing.processes = {}
        thing.may_restart |= op.outcome == UNKNOWN

    def _snapshot(self, op, _):
        self._make(op, "snapshot", op.given["sandbox"])

    def _make_key(self, op, _):
        self._make(op, "key")

    def _remove(self, op, thing):
        """A removal that crosses a restart of the scheduler is sent again, and then finds nothing.
        So "not found" is no evidence of a loss, and clients look before they remove."""
        if op.outcome == ACKNOWLEDGED and op.seen:
            self._see_exists(op.subject, True)
        thing.exists.write(False, op.outcome)
        self._allow_restart(thing)

    _kill = _delete_snapshot = _revoke_key = _remove

    def _allow_restart(self, thing):
        thing.processes, thing.may_restart = {}, True

    def _pause(self, op, thing):
        if op.outcome == ACKNOWLEDGED:
            self._see_exists(op.subject, True)
        else:
            # A pause that fails is undone by a resume.
            thing.state.write("running", UNKNOWN)
        thing.state.write("paused", op.outcome)
        if op.given.get("files_only"):
            self._end_processes(op, thing)

    def _resume(self, op, thing):
        if "paused" in thing.state.values():
            thing.may_have_left |= {
                fault.machine
                for fault in self._faults
                if (fault.target == "nodelet" or fault.kind.endswith(" link"))
                and fault.began <= op.ended
                and op.began - SILENT_SECONDS * self._time_scale <= fault.ended
            }
        thing.state.write("running", op.outcome)
        self._set_timeout(op, thing)

    def _set_timeout(self, op, thing):
        if op.outcome == ACKNOWLEDGED:
            self._see_exists(op.subject, True)
            if not thing.may_expire:
                thing.deadline = op.began + LIFETIME_SECONDS

    def _expire(self, _, thing):
        thing.deadline, thing.may_expire = 0, True
        if thing.auto_pause:
            thing.state.pending |= {"paused", "running"}
        else:
            thing.exists.write(False, UNKNOWN)
            self._allow_restart(thing)

    def _write(self, op, thing):
        thing.files[op.given["path"]].write(op.given["digest"], op.outcome)

    _write_by_command = _write

    def _salvage(self, op, _):
        """`seen` is the machine that runs it, if any does."""
        fills = [
            one for one in self._faults if one.kind == "fill disk" and one.machine != RESERVING
        ]
        if op.seen == RESERVING or not any(one.began < op.began for one in fills):
            self._report("damaged", op.subject, "its disk lost writes, though it had room")
        else:
            self.allowed[DAMAGED].add(op.subject)

    def _read(self, op, thing):
        register = thing.files[op.given["path"]]
        expected = sorted(map(str, register.values()))
        if op.outcome == ACKNOWLEDGED and not register.see(op.seen):
            self._report("lost", op.subject, f"{op.given['path']} is {op.seen}, not {expected}")

    _run_command = _read

    def _start_process(self, op, thing):
        if op.outcome == ACKNOWLEDGED and not thing.may_restart:
            thing.processes[op.given["tag"]] = op.seen
            thing.may_have_left.discard(op.seen)

    def _list_processes(self, op, thing):
        if op.outcome != ACKNOWLEDGED:
            return
        for tag in set(thing.processes) - set(op.seen["tags"]):
            home = thing.processes.pop(tag)
            if op.seen["machine"] != home and home in thing.may_have_left:
                self.allowed[LEFT_SILENT_NODE].add(op.subject)
            elif not thing.was_target:
                self._report("restarted", op.subject, f"its process {tag} has ended")

    def _use_key(self, op, _):
        if op.outcome == ACKNOWLEDGED:
            self._see_exists(op.subject, op.seen)

    def _list(self, op, noun):
        """`seen` has a row for each thing, with its name. Returns the rows of those that we know."""
        if op.outcome != ACKNOWLEDGED:
            return []
        names = [row["name"] for row in op.seen]
        own = {n for n, one in self.things.items() if (one.client, one.noun) == (op.client, noun)}
        for name in own:
            self._see_exists(name, name in names)
        for name in set(names):
            if name not in own:
                self._report("leaked", name, f"nobody made this {noun}, or it was refused")
            elif names.count(name) > 1:
                self._report("leaked", name, f"one call made this {noun} {names.count(name)} times")
        return [row for row in op.seen if row["name"] in own]

    def _list_sandboxes(self, op, _):
        for row in self._list(op, "sandbox"):
            thing = self.things[row["name"]]
            if not thing.state.see(row["state"]) and not thing.was_target:
                self._report("changed", row["name"], f"it is {row['state']}, unasked")
            # The API rounds times down.
            if row["state"] == "running" and row["deadline"] + 0.002 < thing.deadline:
                early, thing.deadline = thing.deadline - row["deadline"], 0
                self._report("lost", row["name"], f"its deadline is {early:.3f} s early")

    def _list_snapshots(self, op, _):
        self._list(op, "snapshot")

    def _list_keys(self, op, _):
        self._list(op, "key")
