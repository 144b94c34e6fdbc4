"""The machine on which clusters run: this one, or a lab that the tests drive from outside.

Python and Node.js run about twenty times slower in the lab, so tests stay outside unless they are
marked `on_host`. A cluster's home is then a folder that both sides see, and its ports are
forwarded.
"""

import atexit
import functools
import os
import shlex
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from .waiting import scaled, wait_until

ROOT = Path(__file__).resolve().parents[2]
FIRST_CLUSTER_PORT = 20000


class ThisMachine:
    is_remote = False

    def make_home(self, backend):
        # In the lab, only this folder can hold hard links to the cache's images.
        parent = os.environ.get("CUBE_LAB_SHARED") if backend == "microvm" else None
        return Path(tempfile.mkdtemp(prefix="cube-", dir=parent))

    def run(self, command, env, **options):
        return subprocess.run(command, env=env, capture_output=True, **options)


class Lab:
    is_remote = True
    _SHELL_PORT = FIRST_CLUSTER_PORT - 1

    def __init__(self):
        # The shell can be reached only from the tests' closed network namespace.
        serve = f'echo "$CUBE_LAB_SHARED"; exec busybox nc -ll -p {self._SHELL_PORT} -e /bin/sh'
        self._process = subprocess.Popen(
            [ROOT / "tests/lab", "--forward", f"{self._SHELL_PORT}-29999", "sh", "-c", serve],
            stdout=subprocess.PIPE,
            text=True,
        )
        atexit.register(self._stop)
        shared = self._process.stdout.readline().strip()
        assert shared, "the lab did not start"
        self._shared = Path(shared)
        wait_until(self._answers, "the lab's shell", interval=0.005)
        # Its real-time clock has whole seconds only.
        self._shell(f"date -s @{time.time()} >/dev/null")

    def _stop(self):
        self._process.terminate()
        self._process.wait()

    def _answers(self):
        try:
            return self._shell("true") == 0
        except ConnectionRefusedError:
            return False

    def _shell(self, line, timeout=None):
        address = ("127.0.0.1", self._SHELL_PORT)
        with socket.create_connection(address, timeout or scaled(60)) as connection:
            connection.sendall(f"{line}; echo $?; exit\n".encode())
            return int(connection.makefile().readline())

    def make_home(self, backend):
        return Path(tempfile.mkdtemp(prefix="cube-", dir=self._shared))

    def run(self, command, env, text=False, timeout=None):
        variables = [f"{name}={value}" for name, value in (env | {"TMPDIR": "/tmp"}).items()]
        words = shlex.join(["env", "-i", *variables, *map(str, command)])
        folder = Path(tempfile.mkdtemp(dir=self._shared))
        out, err = folder / "out", folder / "err"
        redirections = f"</dev/null >{shlex.quote(str(out))} 2>{shlex.quote(str(err))}"
        status = self._shell(f"{words} {redirections}", timeout)
        streams = [p.read_text(errors="replace") if text else p.read_bytes() for p in (out, err)]
        return subprocess.CompletedProcess(command, status, *streams)


def outside_the_lab():
    return bool(os.environ.get("CUBE_LAB_OUTSIDE"))


@functools.cache
def cluster_host():
    return Lab() if outside_the_lab() else ThisMachine()
