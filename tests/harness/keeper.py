"""A sandbox that runs keeper_guest.py, with a model of what it should hold."""

import ast
import copy
import itertools
import socket
import time
from dataclasses import dataclass, field
from pathlib import Path

from .waiting import scaled

PORT = 8123
SLOTS = 24
_values = itertools.count(1)


@dataclass
class Model:
    slots: dict = field(default_factory=dict)
    files: dict = field(default_factory=dict)
    counter: int = 0


@dataclass
class Snapshot:
    id: str
    model: Model
    saved_state: str


class Keeper:
    def __init__(self, cluster, sandbox_id, model):
        self.cluster = cluster
        self.id = sandbox_id
        self.model = copy.deepcopy(model)

    @classmethod
    def start(cls, cluster, template="base"):
        from e2b import Sandbox

        sandbox = Sandbox.create(template, timeout=3600, request_timeout=scaled(120))
        return cls(cluster, sandbox.sandbox_id, Model()).carry_on("files")

    @classmethod
    def restore(cls, cluster, snapshot):
        reply = cluster.api("POST", "/sandboxes", json={"templateID": snapshot.id, "timeout": 3600})
        assert reply.status_code == 201, reply.text
        keeper = cls(cluster, reply.json()["sandboxID"], snapshot.model)
        return keeper.carry_on(snapshot.saved_state)

    def carry_on(self, saved_state):
        """Starts the program afresh if the sandbox was said to have kept only its files."""
        from e2b import Sandbox

        if saved_state != "files":
            return self
        self.model = Model(files=self.model.files)
        limits = {"request_timeout": scaled(120)}
        command = Sandbox.connect(self.id, 3600, **limits).commands.run(
            'exec python3 -IS -c "$PROGRAM"',
            envs={"PROGRAM": Path(__file__).with_name("keeper_guest.py").read_text()},
            background=True,
            timeout=0,
            **limits,
        )
        stdout, stderr, _ = next(iter(command))
        assert stdout and stdout.startswith("listening"), stderr
        command.disconnect()
        return self

    def send(self, *call):
        """Starts a call through the proxy, and returns the connection."""
        connection = socket.create_connection(("127.0.0.1", self.cluster.port + 1), scaled(60))
        connection.sendall(
            f"GET /{'/'.join(map(str, call))} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n"
            f"E2b-Sandbox-Id: {self.id}\r\nE2b-Sandbox-Port: {PORT}\r\n\r\n".encode()
        )
        return connection

    def ask(self, *call):
        with self.send(*call) as connection, connection.makefile(newline="") as stream:
            reply = stream.read()
        assert reply.startswith("HTTP/1.1 200"), reply
        return ast.literal_eval(reply.partition("\r\n\r\n")[2])

    def remember(self, slot):
        self.model.slots[slot] = next(_values)
        self.ask("remember", slot, self.model.slots[slot])

    def write(self, name, synced=False):
        self.model.files[name] = next(_values)
        self.ask("write", name, self.model.files[name], int(synced))

    def change(self, random):
        """Changes memory and files in a way that `random` picks."""
        self.remember(random.randrange(SLOTS))
        name = random.randrange(SLOTS)
        if name in self.model.files and random.random() < 0.3:
            del self.model.files[name]
            self.ask("remove", name)
        else:
            self.write(name, synced=random.random() < 0.5)

    def check(self):
        """Compares memory, files, the counter and the open file with the model."""
        found, expected = self.ask("state"), (self.model.slots, self.model.files)
        assert found == expected, f"sandbox {self.id} holds {found}, not {expected}"
        self.model.counter += 1
        journal = "".join(f"{n + 1}," for n in range(self.model.counter))
        found = self.ask("count")
        assert found == (self.model.counter, journal), f"{found} at count {self.model.counter}"

    def check_clock(self):
        """The clock is set by a message, so it can be behind by as long as that took."""
        before = time.time()
        guest = self.ask("clock", 0)
        after = time.time()
        slack = 1 + scaled(0.5)
        assert before - slack <= guest <= after + slack, f"{guest} is not in {before}..{after}"

    def post(self, action, **body):
        return self.cluster.api("POST", f"/sandboxes/{self.id}/{action}", json=body)

    def do(self, action, **body):
        reply = self.post(action, **body)
        assert reply.is_success, f"{action}: {reply.text}"
        return reply.json() if reply.content else None

    def pause(self):
        self.do("pause")

    def info(self):
        return self.cluster.api("GET", f"/sandboxes/{self.id}").json()

    def resume(self):
        saved_state = self.info().get("savedState")
        self.do("connect", timeout=3600)
        self.carry_on(saved_state)

    def cycle(self, number, meanwhile=lambda: None):
        """Writes a new file, pauses, resumes, and checks everything."""
        self.remember(number % SLOTS)
        self.write(number, synced=number % 2)
        self.pause()
        meanwhile()
        self.resume()
        self.check_clock()
        self.check()

    def snapshot(self):
        return self.snapshot_from(self.do("snapshots"))

    def snapshot_from(self, reply):
        return Snapshot(reply["snapshotID"], copy.deepcopy(self.model), reply["savedState"])

    def roll_back(self, snapshot):
        self.do("rollback", snapshotID=snapshot.id)
        self.model = copy.deepcopy(snapshot.model)
        self.carry_on(snapshot.saved_state)

    def fork(self, count):
        results = self.do("fork", count=count, timeout=3600)
        assert all("sandbox" in result for result in results), results
        return [
            Keeper(self.cluster, r["sandbox"]["sandboxID"], self.model).carry_on(r["savedState"])
            for r in results
        ]

    def kill(self):
        reply = self.cluster.api("DELETE", f"/sandboxes/{self.id}")
        assert reply.status_code == 204, reply.text
