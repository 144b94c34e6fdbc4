"""The faults. Several can be in force at once, but only one on each daemon, disk or link."""

import contextlib
import os
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import scaled

from .history import SILENT_SECONDS, Fault
from .outages import WAYS, caches_written_out, disk_full, link_down
from .site import placed, read_record

# How often each kind comes. A run's first faults are one of each.
WEIGHTS = {
    "kill daemon": 50,
    "stall daemon": 20,
    "stall link": 8,
    "cut link": 8,
    "fill disk": 10,
    "kill sandbox": 4,
}
AT_ONCE = 3
GAP_SECONDS = 0.35
# The share of the stalls and cuts that last until the node counts as silent, and then as lost.
LONG_SHARE = 0.04
# Most faults wait for one of these to begin, since they take several steps in several daemons.
CHANGES = {"create", "pause", "resume", "snapshot", "kill", "delete snapshot", "make key", "write"}
CHANGES |= {"fork", "roll back"}


class Injector:
    def __init__(self, seed, site, clients, traffic, faults):
        self._site, self._clients, self._traffic, self._faults = site, clients, traffic, faults
        self._chance = random.Random(f"{seed} faults")
        self._first = list(WEIGHTS)
        self._places = threading.Semaphore(AT_ONCE)
        self._locks = {name: threading.Lock() for name in ["link", *site.by_name]}

    def inject(self, count, allow_long=True):
        """Returns once all have been undone. Two daemons are not killed meanwhile, so that
        whatever they leak is still there at the checkpoint."""
        spared = self._chance.sample(self._site.daemons, 2)
        self._mortal = [daemon for daemon in self._site.daemons if daemon not in spared]
        with ThreadPoolExecutor(AT_ONCE) as pool:
            begun = []
            for _ in range(count):
                self._places.acquire()
                time.sleep(scaled(self._chance.uniform(0, 2 * GAP_SECONDS)))
                kind = self._first.pop() if self._first else self._draw(WEIGHTS)
                # Each has a generator of its own, so the plan does not depend on how threads run.
                chance = random.Random(self._chance.random())
                begun.append(pool.submit(self._run, kind, chance, allow_long))
            for one in begun:
                one.result()

    def _draw(self, weights):
        return self._chance.choices(list(weights), list(weights.values()))[0]

    def _run(self, kind, chance, allow_long):
        seconds = chance.choice([0.02, 0.1, 0.3, 0.6, 1.3])
        if kind.startswith(("stall", "cut")) and chance.random() < LONG_SHARE and allow_long:
            seconds = SILENT_SECONDS + 3
        try:
            getattr(self, "_" + kind.replace(" ", "_"))(kind, chance, scaled(seconds))
        finally:
            self._places.release()

    def _aim(self, chance):
        """Returns a few milliseconds into some call, or after a second if none comes."""
        wanted = CHANGES if chance.random() < 0.8 else None
        traffic, since = self._traffic, time.time()

        def has_begun():
            return any(
                op.began >= since and (not wanted or op.kind in wanted) for op in traffic.in_flight
            )

        delay = scaled(chance.uniform(0, 0.03) * chance.random())
        for _ in range(20):
            with traffic.changed:
                if not traffic.changed.wait_for(has_begun, scaled(1)):
                    return
            time.sleep(delay)
            if traffic.in_flight:
                return
            delay /= 2

    @contextlib.contextmanager
    def _record(self, kind, machine, target):
        """Entered at the instant when the fault lands, and left once it is undone."""
        in_flight = len(self._traffic.in_flight)
        fault = Fault(kind, machine.name, target, time.time(), in_flight=in_flight)
        try:
            yield
        finally:
            fault.ended = time.time()
            self._faults.append(fault)

    def _daemon(self, chance, among):
        weights = [3 if daemon.name in ("scheduler", "nodelet") else 1 for daemon in among]
        return chance.choices(among, weights)[0]

    def _kill_daemon(self, kind, chance, seconds):
        daemon = self._daemon(chance, self._mortal)
        with daemon.lock:
            self._aim(chance)
            with self._record(kind, daemon.machine, daemon.name):
                daemon.signal(signal.SIGKILL)
                time.sleep(seconds)
                daemon.restart()

    def _stall_daemon(self, kind, chance, seconds):
        daemon = self._daemon(chance, self._site.daemons)
        with daemon.lock:
            self._aim(chance)
            with self._record(kind, daemon.machine, daemon.name):
                daemon.signal(signal.SIGSTOP)
                time.sleep(seconds)
                daemon.signal(signal.SIGCONT)

    def _stall_link(self, kind, chance, seconds):
        way = chance.choice(WAYS)
        with self._locks["link"], contextlib.ExitStack() as undo:
            self._aim(chance)
            undo.enter_context(link_down(self._site, way, resets=kind == "cut link"))
            with self._record(kind, self._site["joined"], way), undo:
                time.sleep(seconds)

    _cut_link = _stall_link

    def _fill_disk(self, kind, chance, seconds):
        machine = chance.choice(list(self._site.by_name.values()))
        left = chance.choice([0, 0, 64 << 10, 1 << 20, 20 << 20])
        flushes = chance.random() < 0.5
        with self._locks[machine.name], contextlib.ExitStack() as undo:
            self._aim(chance)
            undo.enter_context(disk_full(machine, left))
            with self._record(kind, machine, f"{left >> 10} KiB left"), undo:
                if flushes:
                    undo.enter_context(caches_written_out(machine))
                time.sleep(seconds)

    def _kill_sandbox(self, kind, chance, _):
        for _ in range(200):
            self._aim(chance)
            boxes = [box for client in self._clients for box in list(client.boxes.values())]
            for box in chance.sample(boxes, len(boxes)):
                for machine in self._site.by_name.values():
                    if self._try_to_kill(kind, machine, box):
                        return
            time.sleep(scaled(0.1))
        raise AssertionError("no sandbox has a process to kill")

    def _try_to_kill(self, kind, machine, box):
        machine_id = placed(machine, box.id).machine_id
        pid = machine_id and read_record(machine.home / "node/machines" / machine_id).get(3)
        if not pid:
            return False
        with contextlib.suppress(ProcessLookupError, FileNotFoundError):
            with open(os.pidfd_open(pid), "rb", buffering=0) as process:
                # So that a pid that has been used again is never taken for it.
                if f"/{machine_id}\n" in Path(f"/proc/{pid}/cgroup").read_text():
                    with self._record(kind, machine, box.name):
                        signal.pidfd_send_signal(process.fileno(), signal.SIGKILL)
                    return True
        return False
