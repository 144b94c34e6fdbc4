import contextlib
import itertools
import json
import os
import re
import select
import shutil
import signal
import ssl

import httpx

from .host import FIRST_CLUSTER_PORT, ROOT, ThisMachine, cluster_host
from .waiting import scaled

PROGRAMS = ["cube-scheduler", "cube-vswitch", "cube-nodelet", "cube-proxy", "cube-api"]

# Tests have a network namespace to themselves, so every port is free.
_ports = itertools.count(FIRST_CLUSTER_PORT, 10)
# What cubectl env sets, which one cluster must not take from another.
_CLIENT_VARIABLES = re.compile(r"E2B_.*|NODE_EXTRA_CA_CERTS")
# The others are clients of the API, and run wherever the test does.
_HOST_COMMANDS = {"up", "join", "down", "status"}
_inherited = {k: v for k, v in os.environ.items() if not _CLIENT_VARIABLES.fullmatch(k)}


class Cluster:
    """A one-machine cluster with a home of its own. As a context, it is up and then gone.

    `settings` are variables for its daemons, such as CUBE_NODE_POOL="0". `env` is the whole
    environment for a client of it, and `sdk_env` only what `cubectl env` prints.
    """

    def __init__(self, backend="container", sanitize=False, **settings):
        assert os.environ.get("CUBE_TEST_ENCLOSED"), "use tests/pytest or tests/bench"
        self.backend = backend
        self.bin = ROOT / ("build/sanitize/bin" if sanitize else "build/bin")
        self._host = cluster_host()
        self.home = self._host.make_home(backend)
        self.home.chmod(0o711)
        self.port = next(_ports)
        self.api_url = f"http://127.0.0.1:{self.port}"
        self.proxy_url = f"http://127.0.0.1:{self.port + 1}"
        self.sdk_env = {}
        self.env = _inherited | {
            "CUBE_HOME": str(self.home),
            # Limits count what sandboxes may use, and those of the tests use little of it.
            "CUBE_NODE_CPUS": "512",
            "CUBE_NODE_MEMORY": "256G",
            # So that what a container keeps is the same on every host.
            "CUBE_NODE_CRIU": os.environ.get("CUBE_NODE_CRIU", "no"),
            # Freed memory must not pile up, since tests watch the daemons' size.
            "ASAN_OPTIONS": "quarantine_size_mb=2:malloc_context_size=12",
            "UBSAN_OPTIONS": "print_stacktrace=1",
        }
        self.env |= {name: str(value) for name, value in settings.items()}
        # It makes no TLS connection, and loading the system's authorities is slow.
        unused = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._http = httpx.Client(timeout=scaled(120), verify=unused, trust_env=False)

    def __enter__(self):
        try:
            self.up()
        except BaseException:
            print(self.log_tails())
            self.destroy()
            raise
        return self

    def __exit__(self, *_):
        self.destroy()

    @property
    def key(self):
        return self.sdk_env["E2B_API_KEY"]

    def ctl(self, *arguments, check=True, env=None, **options):
        """Runs cubectl, and returns the finished process with its output as text."""
        options = {"text": True, "timeout": scaled(600)} | options
        host = self._host if set(arguments[:1]) & _HOST_COMMANDS else ThisMachine()
        command = [self.bin / "cubectl", *map(str, arguments)]
        done = host.run(command, self.env | (env or {}), **options)
        assert not check or done.returncode == 0, f"cubectl {arguments}: {done.stderr}"
        return done

    def shell(self, script, check=True):
        """Runs a script on the cluster's machine, with $CUBE_HOME set, and returns its output."""
        done = self._host.run(["sh", "-ec", script], self.env, text=True, timeout=scaled(600))
        assert not check or done.returncode == 0, f"{script}: {done.stderr}"
        return done.stdout

    def up(self):
        """Starts the daemons that are not running."""
        self.ctl("up", "--port", self.port, "--backend", self.backend)
        self.sdk_env = json.loads(self.ctl("env", "--json").stdout)
        self.env |= self.sdk_env

    def api(self, method, path, key=None, headers=None, **options):
        """One call to the gateway, as an httpx response. An empty `key` sends none."""
        key = self.key if key is None else key
        headers = ({"X-API-Key": key} if key else {}) | (headers or {})
        return self._http.request(method, self.api_url + path, headers=headers, **options)

    def pid(self, program):
        assert not self._host.is_remote, "the daemon is in the lab: mark the test on_host"
        return int((self.home / f"run/{_full_name(program)}.pid").read_text())

    def kill(self, program, number=signal.SIGKILL):
        """Ends a daemon, and returns once it is gone."""
        if self._host.is_remote:
            self.shell(
                f'pid=$(cat "$CUBE_HOME/run/{_full_name(program)}.pid"); kill -{int(number)} $pid\n'
                "while [ -e /proc/$pid ]; do sleep 0.1; done"
            )
            return
        with contextlib.closing(os.fdopen(os.pidfd_open(self.pid(program)))) as process:
            signal.pidfd_send_signal(process.fileno(), number)
            assert select.select([process], [], [], scaled(60))[0], f"{program} does not end"

    def log(self, program):
        return (self.home / f"log/{_full_name(program)}.log").read_text(errors="replace")

    def machine_of(self, sandbox_id):
        """The id of the machine on which it last started."""
        return self.log("nodelet").rpartition(f"{sandbox_id} runs on machine ")[2][:12]

    def log_tails(self, lines=12):
        return "\n".join(
            line[:400]
            for path in sorted(self.home.glob("log/*.log"))
            for line in self.log(path.stem).splitlines()[-lines:]
        )

    def destroy(self):
        """Takes it down, and fails if that fails or a sanitizer has found anything."""
        self._http.close()
        down = self.ctl("down", check=False)
        findings = [
            f"{path.stem}: {found[0][:5000]}"
            for path in self.home.glob("log/*.log")
            if (
                found := re.search(
                    r"(ERROR: \w+Sanitizer|\S+ runtime error: )[\s\S]*", self.log(path.stem)
                )
            )
        ]
        shutil.rmtree(self.home, ignore_errors=True)
        assert not findings, "\n".join(findings)
        assert down.returncode == 0, down.stderr


def _full_name(program):
    return program if program.startswith("cube-") else f"cube-{program}"
