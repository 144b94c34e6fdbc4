"""The clients. Each has a team and a thread, and names what it makes, so that it can be found
even when the reply is lost."""

import contextlib
import hashlib
import itertools
import random
import re
import threading
import time
from dataclasses import dataclass, field

import e2b
import httpx
from e2b import Sandbox
from harness import scaled

from .history import ACKNOWLEDGED, LIFETIME_SECONDS, PATHS, REFUSED, RESERVING, UNKNOWN, Operation
from .site import TEMPLATE

SANDBOXES_EACH, SNAPSHOTS_EACH, KEYS_EACH = 3, 2, 2
FILE_SIZES = [10, 3000, 70_000]
THINKING_SECONDS = 0.08
DAMAGE = re.compile("did not reach the host's disk|Read-only file|Bad message|needs cleaning")


def digest(content):
    return hashlib.md5(content).hexdigest()


class Traffic:
    """The calls under way, and the history that they join when they end."""

    def __init__(self, operations):
        self.operations, self.in_flight = operations, []
        self.changed = threading.Condition()

    @contextlib.contextmanager
    def record(self, op):
        with self.changed:
            self.in_flight.append(op)
            self.changed.notify_all()
        try:
            yield
        finally:
            with self.changed:
                op.ended = time.time()
                self.in_flight.remove(op)
                self.operations.append(op)


@dataclass
class Box:
    """What a client believes of a sandbox. `state` is None while it does not know."""

    name: str
    id: str
    handle: Sandbox | None = None
    auto_pause: bool = False
    state: str | None = "running"
    has_process: bool = False
    # It has been given a short time-out; it is only waited for, or killed.
    expiring: bool = False
    doomed: bool = False
    damaged: bool = False
    # The names of the snapshots that it took or started from.
    history: list[str] = field(default_factory=list)


@dataclass
class Saved:
    """A snapshot or a key. One with no `secret` came of a call whose reply was lost."""

    name: str
    id: str
    secret: str = field(default="", repr=False)
    doomed: bool = False


class Client:
    def __init__(self, name, seed, site, machine, traffic):
        self.name, self.site, self._machine, self._traffic = name, site, machine, traffic
        self._chance = random.Random(f"{seed} {name}")
        self._numbers = itertools.count(1)
        owner = site.api.new_team()
        self.team, self.own_key_id, self.key = owner.team, owner.key_id, owner.key
        self._options = machine.urls | {"api_key": self.key, "retries": 0}
        self._options["request_timeout"] = scaled(60)
        self.boxes, self.snapshots, self.keys, self._revoked = {}, {}, {}, []
        # A fork has its parent's metadata, so only its id tells it apart.
        self._names, self._metadata_names, self._unanswered_forks = {}, {}, []
        self.last = None

    def work(self, stop):
        while not stop.wait(scaled(self._chance.expovariate(1 / THINKING_SECONDS))):
            choices = self._choices()
            _, action, *arguments = self._chance.choices(choices, [row[0] for row in choices])[0]
            action(*arguments)

    def _choices(self):
        """Rows of a weight, a method and its arguments."""
        rows = [(3, self.list_sandboxes), (1, self.list_snapshots), (1, self.list_keys)]
        usable = [one for one in self.snapshots.values() if not one.doomed]
        if len(self.boxes) < SANDBOXES_EACH:
            rows += [(12, self.create), *((6, self.create, one) for one in usable)]
        if len(self.keys) < KEYS_EACH:
            rows.append((3, self.make_key))
        for key in self.keys.values():
            rows.append((6 if key.doomed else 1, self.revoke_key, key))
        rows += [(1, self.use_key, key) for key in self._keys_to_try()]
        for one in self.snapshots.values():
            rows.append((6 if one.doomed else 1, self.delete_snapshot, one))
        for box in self.boxes.values():
            rows += [(weight, action, box, *more) for weight, action, *more in self._uses(box)]
        return rows

    def _uses(self, box):
        if box.doomed:
            return [(1 if box.expiring else 8, self.kill)]
        if box.damaged:
            return [(8, self.salvage)]
        if box.state != "running":
            # The proxy may still have a route to one whose resume or pause had no clear answer.
            return [(8, self.resume), (0.5, self.retire), (0 if box.state else 2, self.write)]
        return [
            (5, self.write),
            (2 * self._keeps_unsynced_writes(box), self.write_by_command),
            (2, self.read),
            (2, self.run_command),
            (2, self.list_processes) if box.has_process else (20, self.start_process),
            (3, self.pause),
            (1, self.pause, True),
            (2 * (len(self.snapshots) < SNAPSHOTS_EACH), self.snapshot),
            (3 * (len(self.boxes) < SANDBOXES_EACH), self.fork),
            *((1.5, self.roll_back, name) for name in box.history if name in self.snapshots),
            (1, self.set_timeout),
            (0.4, self.expire),
            (0.8, self.retire),
        ]

    def _new_name(self, noun):
        return f"{self.name}-{noun}{next(self._numbers)}"

    def _call(self, kind, subject, function, **given):
        """Returns whether it was acknowledged. What `function` returns is what was seen."""
        op = self.last = Operation(self.name, kind, subject, time.time(), given=given)
        with self._traffic.record(op):
            try:
                op.seen, op.outcome = function(), ACKNOWLEDGED
            except Exception as error:
                op.error = f"{type(error).__name__}: {error}"[:400]
                status = _status_of(error)
                op.outcome = REFUSED if 400 <= status < 499 else op.outcome
                op.absent = status == 404 and kind in ("resume", "pause", "set timeout", "expire")
                op.absent |= status == 404 and bool(given.get("snapshot"))
        if DAMAGE.search(op.error) and (box := self.boxes.get(given.get("sandbox", subject))):
            box.damaged = True
        if op.absent:
            self.boxes.pop(subject, None)
        return op.outcome == ACKNOWLEDGED

    def _api(self, method, path, key=None, **options):
        return self._machine.api(method, path, key=key or self.key, **options)

    def create(self, snapshot=None):
        name, auto_pause = self._new_name("box"), self._chance.random() < 0.3

        def create():
            handle = Sandbox.create(
                snapshot.id if snapshot else TEMPLATE,
                timeout=LIFETIME_SECONDS,
                metadata={"name": name},
                lifecycle={"on_timeout": "pause" if auto_pause else "kill"},
                # So that it has entries of its own in the switch's maps.
                network={"deny_out": ["203.0.113.99"]},
                **self._options,
            )
            return self._adopt(name, handle, auto_pause, [snapshot.name] if snapshot else [])

        self._call(
            "create", name, create, snapshot=snapshot and snapshot.name, auto_pause=auto_pause
        )
        return self.boxes.get(name)

    def _adopt(self, name, handle, auto_pause, history):
        self.boxes[name] = Box(name, handle.sandbox_id, handle, auto_pause, history=history)
        self._names[handle.sandbox_id] = name
        return handle.sandbox_id

    def fork(self, box):
        name = self._new_name("fork")
        self._metadata_names[name] = self._metadata_names.get(box.name, box.name)

        def fork():
            [child] = box.handle.fork(timeout=LIFETIME_SECONDS, count=1)
            if isinstance(child, Exception):
                raise child
            return self._adopt(name, child, box.auto_pause, [])

        if not self._call("fork", name, fork, sandbox=box.name, auto_pause=box.auto_pause):
            box.state = None
        if self.last.outcome == UNKNOWN:
            self._unanswered_forks.append(name)

    def _name_of(self, listed):
        """An unknown one came of a call with no answer. Old calls can no longer have an effect."""
        if listed.sandbox_id not in self._names:
            name = listed.metadata["name"]
            if forks := [n for n in self._unanswered_forks if self._metadata_names[n] == name]:
                self._unanswered_forks.remove(name := forks[-1])
            self._names[listed.sandbox_id] = name
        return self._names[listed.sandbox_id]

    def roll_back(self, box, name):
        def roll_back():
            body = {"snapshotID": self.snapshots[name].id}
            self._api("POST", f"/sandboxes/{box.id}/rollback", json=body).raise_for_status()

        box.has_process = False
        if not self._call("roll back", box.name, roll_back, to=name):
            box.state = None

    def kill(self, box):
        box.doomed = True
        if gone := self._call("kill", box.name, lambda: Sandbox.kill(box.id, **self._options)):
            self.boxes.pop(box.name, None)
        return gone

    def retire(self, box):
        """Looks at it first, or a kill could hide a loss."""
        if self.list_sandboxes() and (box.state != "running" or self.inspect(box)):
            self.kill(box)

    def pause(self, box, files_only=False):
        def pause():
            return box.handle.pause(mode="filesystem" if files_only else "full")

        box.has_process &= not files_only
        box.state = (
            "paused" if self._call("pause", box.name, pause, files_only=files_only) else None
        )

    def resume(self, box):
        resumed = self._call(
            "resume", box.name, lambda: box.handle.connect(LIFETIME_SECONDS).sandbox_id
        )
        box.state = "running" if resumed else None
        return resumed

    def set_timeout(self, box):
        if not self._call(
            "set timeout", box.name, lambda: box.handle.set_timeout(LIFETIME_SECONDS)
        ):
            box.state = None

    def expire(self, box):
        if not self.list_sandboxes() or box.name not in self.boxes:
            return
        acknowledged = self._call("expire", box.name, lambda: box.handle.set_timeout(1))
        box.state, box.expiring, box.doomed = None, acknowledged, not box.auto_pause
        # Long enough, at times, for the deadline to come before the next call.
        time.sleep(self._chance.uniform(0, 1.5) * box.auto_pause)

    def _ask_agent(self, kind, box, function, **given):
        """No failure here is a refusal: the proxy's 404 and 502 say only that it found no agent."""

        def ask():
            try:
                return function()
            except Exception as error:
                raise ConnectionError(f"{type(error).__name__}: {error}") from error

        if not (answered := self._call(kind, box.name, ask, **given)):
            box.state = None
        return answered

    def write(self, box):
        path = self._chance.choice(PATHS)
        content = self._chance.randbytes(self._chance.choice(FILE_SIZES))

        def write():
            box.handle.files.write(path, content)

        return self._ask_agent("write", box, write, path=path, digest=digest(content))

    def _keeps_unsynced_writes(self, box):
        return self.site.backend != "microvm" and self._machine_of(box) == RESERVING

    def write_by_command(self, box):
        path, text = self._chance.choice(PATHS), self._new_name("text")
        command = f"mkdir -p {path.rpartition('/')[0]}; printf {text} >/{text}; mv /{text} {path}"

        def write():
            box.handle.commands.run(f"set -e; {command}", timeout=scaled(60))

        self._ask_agent("write by command", box, write, path=path, digest=digest(text.encode()))

    def salvage(self, box):
        """Of a sandbox whose disk has lost writes, all that was acknowledged must still be there."""
        self._call("salvage", box.name, lambda: self._machine_of(box))
        return (self.resume(box) and self.inspect(box) and self.kill(box)) or not self._has(box)

    def read(self, box, path=None):
        def read():
            try:
                return digest(box.handle.files.read(path, format="bytes"))
            except e2b.SandboxException as error:
                missing = isinstance(error, e2b.FileNotFoundException)
                if not missing and not (box.damaged and DAMAGE.search(str(error))):
                    raise

        path = path or self._chance.choice(PATHS)
        return self._ask_agent("read", box, read, path=path)

    def run_command(self, box):
        def run():
            command = f"[ ! -e {path} ] || md5sum {path}"
            return box.handle.commands.run(command, timeout=scaled(60)).stdout[:32] or None

        path = self._chance.choice(PATHS)
        return self._ask_agent("run command", box, run, path=path)

    def _machine_of(self, box):
        return " ".join(self.site.running_on(box.id))

    def start_process(self, box):
        def start():
            command = f"exec sleep 999999 #{tag}"
            box.handle.commands.run(command, background=True, timeout=0).disconnect()
            return self._machine_of(box)

        tag = self._new_name("process")
        box.has_process = self._ask_agent("start process", box, start, tag=tag)
        return box.has_process

    def list_processes(self, box):
        def look():
            commands = [one.args[-1] for one in box.handle.commands.list()]
            tags = [command.partition("#")[2] for command in commands if "#" in command]
            box.has_process = bool(tags)
            return {"tags": tags, "machine": self._machine_of(box)}

        return self._ask_agent("list processes", box, look)

    def inspect(self, box):
        return self.list_processes(box) and all(self.read(box, path) for path in PATHS)

    def list_sandboxes(self):
        def look():
            found = Sandbox.list(**self._options).next_items()
            known, self.boxes = self.boxes, {}
            for one in found:
                name = self._name_of(one)
                box = self.boxes[name] = known.get(name) or Box(name, one.sandbox_id, doomed=True)
                box.id = one.sandbox_id
                # One that is about to pause by itself needs a resume, which puts that off.
                soon = one.end_at.timestamp() < time.time() + LIFETIME_SECONDS / 100
                box.state = None if soon and one.state == "running" else one.state.value
            return [
                {
                    "name": self._name_of(one),
                    "state": one.state.value,
                    "deadline": one.end_at.timestamp(),
                }
                for one in found
            ]

        return self._call("list sandboxes", self.name, look)

    def snapshot(self, box):
        def take():
            self.snapshots[name] = Saved(name, box.handle.create_snapshot(name).snapshot_id)
            box.history.append(name)
            return self.snapshots[name].id

        name = self._new_name("snapshot")
        if not self._call("snapshot", name, take, sandbox=box.name):
            box.state = None

    def delete_snapshot(self, snapshot):
        def delete():
            return Sandbox.delete_snapshot(snapshot.id, **self._options)

        if not snapshot.doomed and not self.list_snapshots():
            return False
        snapshot.doomed = True
        if gone := self._call("delete snapshot", snapshot.name, delete):
            self.snapshots.pop(snapshot.name, None)
        return gone

    def _list_saved(self, kind, known, fetch):
        """`fetch` gives pairs of a name and an id. Those that were not known are to be removed."""

        def look():
            found = fetch()
            fresh = {name: known.get(name) or Saved(name, id, doomed=True) for name, id in found}
            known.clear()
            known.update(fresh)
            return [{"name": name, "id": id} for name, id in found]

        return self._call(kind, self.name, look)

    def list_snapshots(self):
        def fetch():
            found = Sandbox.list_snapshots(**self._options).next_items()
            # A name is shown as TEAM/NAME:TAG, and one that has moved to another is not shown.
            names = ["".join(one.names).rpartition("/")[2].partition(":")[0] for one in found]
            return [(name, one.snapshot_id) for name, one in zip(names, found, strict=True)]

        return self._list_saved("list snapshots", self.snapshots, fetch)

    def list_keys(self):
        def fetch():
            rows = self._api("GET", "/api-keys").raise_for_status().json()
            return [(row["name"], row["id"]) for row in rows if row["id"] != self.own_key_id]

        return self._list_saved("list keys", self.keys, fetch)

    def make_key(self):
        def make():
            made = self._api("POST", "/api-keys", json={"name": name}).raise_for_status().json()
            self.keys[name] = Saved(name, made["id"], made["key"])
            return made["id"]

        name = self._new_name("key")
        self._call("make key", name, make)

    def revoke_key(self, key):
        def revoke():
            reply = self._api("DELETE", f"/api-keys/{key.id}")
            return reply.status_code != 404 and bool(reply.raise_for_status())

        if not key.doomed and not self.use_key(key):
            return False
        key.doomed = True
        if gone := self._call("revoke key", key.name, revoke):
            self.keys.pop(key.name, None)
            if key.secret and self.last.seen:
                self._revoked = [*self._revoked[-1:], key]
        return gone

    def _keys_to_try(self):
        """Not those whose revocation had no clear answer: a gateway may trust them for 2 s more."""
        return [key for key in self.keys.values() if not key.doomed] + self._revoked

    def use_key(self, key):
        def use():
            with contextlib.suppress(e2b.AuthenticationException):
                Sandbox.list(limit=1, **self._options | {"api_key": key.secret}).next_items()
                return True
            return False

        return self._call("use key", key.name, use)

    def tidy(self):
        """Finishes what had no clear answer. Returns whether there was nothing to finish."""
        if not (self.list_sandboxes() and self.list_snapshots() and self.list_keys()):
            return False
        steps = [(self.delete_snapshot, one) for one in self.snapshots.values() if one.doomed]
        steps += [(self.revoke_key, key) for key in self.keys.values() if key.doomed]
        for box in self.boxes.values():
            if box.doomed and not (box.expiring and box.state is None):
                steps.append((self.kill, box))
            elif not box.doomed and box.damaged:
                steps.append((self.salvage, box))
            elif not box.doomed and box.state is None:
                steps.append((self.resume, box))
        for action, thing in steps:
            action(thing)
        return not steps

    def proofs(self):
        """Functions that each put one thing to use, and return whether they could."""

        def use_box(box):
            if box.damaged:
                return self.salvage(box)
            used = self.resume(box) and self.inspect(box) and self.write(box)
            return used and (box.has_process or self.start_process(box)) or not self._has(box)

        def use_snapshot(snapshot):
            copy = self.create(snapshot)
            if not copy:
                return self.last.absent
            used = self.inspect(copy)
            return self.kill(copy) and used

        return [
            self.tidy,
            *(lambda box=box: use_box(box) for box in self.boxes.values() if not box.doomed),
            *(lambda one=one: use_snapshot(one) for one in self.snapshots.values()),
            *(lambda key=key: self.use_key(key) for key in self._keys_to_try()),
        ]

    def _has(self, box):
        return box.name in self.boxes

    def give_up_everything(self):
        for thing in *self.boxes.values(), *self.snapshots.values(), *self.keys.values():
            thing.doomed = True


def _status_of(error):
    """The gateway's HTTP status, or 0."""
    if isinstance(error, httpx.HTTPStatusError):
        return error.response.status_code
    kinds = {e2b.NotFoundException: 404, e2b.AuthenticationException: 401}
    named = [status for kind, status in kinds.items() if isinstance(error, kind)]
    return getattr(error, "status_code", None) or sum(named)
