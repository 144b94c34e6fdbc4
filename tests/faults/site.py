"""The cluster under test: two machines, each with a small disk of its own, and their supervisor."""

import contextlib
import os
import select
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from pathlib import Path
from typing import NamedTuple

from harness import PROGRAMS, scaled
from harness.images import Image, busybox_layer
from harness.internet import run
from harness.link import decode
from harness.machines import Machines
from harness.templates import Templates

from .history import RESERVING, SILENT_SECONDS, Incident

TEMPLATE = "default/small"
POOLS = {"local": 2, "joined": 0}
_RECORD_HEADER = 16
_RUNNING = 1


class Placed(NamedTuple):
    """A node's record of a sandbox. `machine_id` is empty if it has no process."""

    running: bool
    machine_id: str


def read_record(folder):
    """The fields of a node's record by their numbers; none if it is not there."""
    try:
        return decode((folder / "record").read_bytes()[_RECORD_HEADER:])
    except FileNotFoundError:
        return {}


def placed(machine, sandbox_id):
    record = read_record(machine.home / "node/sandboxes" / sandbox_id)
    return Placed(record.get(4) == _RUNNING, record.get(5, b"").decode())


class Daemon:
    """Started again with its own environment whenever it ends, as systemd would."""

    def __init__(self, machine, program):
        self.machine, self.name = machine, program.removeprefix("cube-")
        self.lock = threading.Lock()
        self.pid = machine.pid(program)
        self._pidfd, self._child, self._started = os.pidfd_open(self.pid), None, 0
        variables = Path(f"/proc/{self.pid}/environ").read_text().rstrip("\0").split("\0")
        self._env = dict(variable.split("=", 1) for variable in variables)
        self._env.pop("NOTIFY_SOCKET", None)

    def signal(self, number):
        with contextlib.suppress(ProcessLookupError):
            signal.pidfd_send_signal(self._pidfd, number)

    def has_ended(self, patience=0):
        return bool(select.select([self._pidfd], [], [], patience)[0])

    def restart(self):
        assert self.has_ended(scaled(60)), f"{self.name} does not end"
        self.close()
        entered = ["nsenter", f"--net=/run/netns/{self.machine.namespace}"]
        with open(self.machine.home / f"log/cube-{self.name}.log", "a") as log:
            self._child = subprocess.Popen(
                [*entered, self.machine.bin / f"cube-{self.name}"],
                env=self._env,
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.pid, self._started = self._child.pid, time.time()
        self._pidfd = os.pidfd_open(self.pid)

    def revive(self):
        """For one that has ended by itself. Returns how, unless it only refused a full disk."""
        status = self._child.wait() if self._child else "unknown"
        excused = status == 1 and self.machine.full_until > self._started
        self.restart()
        return None if excused else f"it ended with status {status}"

    def close(self):
        os.close(self._pidfd)
        if self._child:
            self._child.poll()


class Site(Machines):
    """Both machines have every role that they can. `incidents` gets what the supervisor sees."""

    def __init__(self, backend, sanitize, incidents):
        super().__init__(
            backend,
            sanitize,
            CUBE_CLUSTER_SILENT_SECONDS=SILENT_SECONDS,
            CUBE_CLUSTER_LOST_SECONDS=SILENT_SECONDS + 1,
            # So that the store's upkeep, which follows each start of the scheduler, has work.
            CUBE_STORE_KEEP_SECONDS=0,
            CUBE_STORE_NODE_CACHE=0,
        )
        self.backend, self._incidents = backend, incidents
        self._ending = threading.Event()
        self._supervisor = threading.Thread(target=self._supervise)

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self._work = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="chaos-")))
            self._disks = stack.enter_context(contextlib.ExitStack())
            super().__enter__()
            stack.callback(super().__exit__)
            self._forget_base()
            self.add(joined="node,gateway,proxy")
            self._build_template()
            self.daemons = []
            for machine in self.by_name.values():
                programs = [one for one in PROGRAMS if (machine.home / f"run/{one}.pid").exists()]
                machine.daemons = [Daemon(machine, program) for program in programs]
                self.daemons += machine.daemons
            self._supervisor.start()
            stack.callback(self._stop_supervising)
            self._whole = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._whole.close()

    def blank(self, name, **settings):
        """Its log is on another disk, as a journal would be, so that it tells of a full one."""
        # Room that is reserved or filled is never written, and costs the real disk nothing.
        size, reserves = ("48G", "yes") if name == RESERVING else ("2G", "no")
        settings |= {"CUBE_NODE_POOL": POOLS[name], "CUBE_NODE_RESERVE_DISKS": reserves}
        settings["CUBE_NODE_DISK"] = "1024G"
        machine = super().blank(name, **settings)
        machine.full_until = 0
        disk, log, home = self._work / f"{name}.disk", self._work / name, machine.home
        run(
            f"mkfs.ext4 -q -m 0 -N 16384 -J size=16 -E nodiscard,lazy_journal_init {disk} {size}\n"
            f"mount -o loop,nobarrier,noinit_itable {disk} {home}"
        )
        self._disks.callback(run, f"umount -l {home}; rmdir {home}")
        run(f"chmod 711 {home}; mkdir {log} {home}/log; mount --bind {log} {home}/log")
        return machine

    def _forget_base(self):
        """`up` has tried a sandbox of that template, which has left it a pool beside ours."""
        self.control.kill("nodelet", signal.SIGTERM)
        self.api.call("POST", "/nodes/local/cordon")
        self.control.up()
        self.api.call("POST", "/nodes/local/uncordon")

    def _build_template(self):
        layout = Image(busybox_layer()).write(self._work / "image")
        templates = Templates(self.control, self._work)
        templates.build("--archive", layout, "--memory", 128, name="small")
        self.api.call("PATCH", "/v2/templates/small", {"public": True})

    def running_on(self, sandbox_id):
        return [name for name, one in self.by_name.items() if placed(one, sandbox_id).running]

    def keep_logs(self, folder):
        for name, machine in self.by_name.items():
            shutil.copytree(machine.home / "log", folder / name, dirs_exist_ok=True)

    def _supervise(self):
        doubled = set()
        while not self._ending.wait(scaled(0.2)):
            for daemon in self.daemons:
                self._check_alive(daemon)
            on_both = set.intersection(*(one.sandbox_ids() for one in self.by_name.values()))
            for sandbox_id in on_both - doubled:
                # Twice, since it may have moved between the two records being read.
                if all(len(self.running_on(sandbox_id)) > 1 for _ in range(2)):
                    doubled.add(sandbox_id)
                    self._note("ran twice", sandbox_id, "both nodes run it")

    def _check_alive(self, daemon):
        if daemon.lock.acquire(blocking=False):
            try:
                if daemon.has_ended() and (how := daemon.revive()):
                    self._note("crashed", f"{daemon.name} on {daemon.machine.name}", how)
            finally:
                daemon.lock.release()

    def _note(self, *what):
        self._incidents.append(Incident(*what, time.time()))

    def _stop_supervising(self):
        self._ending.set()
        self._supervisor.join()
        for daemon in self.daemons:
            daemon.close()
