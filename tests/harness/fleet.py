"""The real scheduler with simulated nodes, which tests/tools/fleet.c plays."""

import contextlib
import os
import socket
import sqlite3
import subprocess
import tempfile
from pathlib import Path

from .host import ROOT
from .usage import cpu_seconds
from .waiting import scaled


class Fleet(contextlib.ExitStack):
    """`live` is how many sandboxes have been acknowledged and not killed, and `overruns` how often
    a node has been given more than its limits."""

    def __init__(self, nodes):
        super().__init__()
        self.home = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="cubicle-fleet-")))
        self.home.chmod(0o711)
        self.live = self.overruns = 0
        env = os.environ | {"CUBE_HOME": str(self.home)}
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notices:
            notices.bind(f"\0{self.home.name}")
            notices.settimeout(scaled(60))
            self.scheduler = self._start(
                [ROOT / "build/bin/cube-scheduler"],
                env=env | {"NOTIFY_SOCKET": f"@{self.home.name}"},
                stderr=self.enter_context(open(self.home / "log", "w")),
            )
            assert (notice := notices.recv(2000)) == b"READY=1", notice
        (sockets := self.home / "fleet").mkdir(0o755)
        self._player = self._start(
            [ROOT / "build/tools/fleet", sockets, str(nodes)],
            # Each node's watch over its own listener would run on the scheduler's CPUs.
            env=env | {"CUBE_TIME_SCALE": "1000"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def _start(self, command, **options):
        process = self.enter_context(subprocess.Popen(command, **options))
        self.callback(process.kill)
        return process

    def play(self, verb, count):
        """Creates, kills or breaks that many, and returns the seconds that it took."""
        print(verb, count, file=self._player.stdin, flush=True)
        seconds, live, overruns = self._player.stdout.readline().split()
        self.live, self.overruns = int(live), int(overruns)
        return float(seconds)

    def cpu_seconds(self):
        return cpu_seconds(self.scheduler.pid)

    def stored_after_a_crash(self):
        """Kills the scheduler, and counts the sandboxes in its database."""
        self.scheduler.kill()
        self.scheduler.wait()
        with contextlib.closing(sqlite3.connect(self.home / "scheduler/cubicle.db")) as database:
            return database.execute("SELECT count(*) FROM sandboxes").fetchone()[0]
