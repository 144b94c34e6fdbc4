"""What an operator does on a machine that has Cubicle, however it got there."""

import json
import os
import shlex
import subprocess
import sys

from harness import PROGRAMS, scaled, wait_until

FIRST_SANDBOX = """from e2b import Sandbox
with Sandbox.create() as s: print(s.commands.run("uname -a").stdout)"""


def sdk(machine, program, cubectl="cubectl"):
    """Runs Python in the machine's network, with what `cubectl env` prints there."""
    variables = json.loads(machine.output(f"{cubectl} env --json"))
    variables["SSL_CERT_FILE"] = str(machine.path(variables["SSL_CERT_FILE"]))
    command = ["nsenter", f"--net=/run/netns/{machine.name}", sys.executable, "-c", program]
    env = os.environ | variables
    return subprocess.check_output(command, env=env, text=True, timeout=scaled(300)).strip()


def inside(machine, sandbox, script, cubectl="cubectl"):
    return machine.output(f"{cubectl} sandbox exec {sandbox} -- sh -ec {shlex.quote(script)}")


class Witness:
    """A sandbox with a process that no restart from files would bring back."""

    def __init__(self, machine, cubectl="cubectl", sandbox=None):
        self._machine, self._cubectl = machine, cubectl
        self.id = sandbox or machine.output(f"{cubectl} sandbox create --timeout 3600")
        inside(machine, self.id, "setsid sleep 86399 >/dev/null 2>&1 &", cubectl)
        self._pid = wait_until(self._find)

    def _find(self):
        command = f"{self._cubectl} sandbox exec {self.id} -- pgrep -fx 'sleep 86399'"
        return self._machine.run(command, check=False).stdout

    def assert_alive(self):
        assert wait_until(self._find, "the sandbox's process", interval=0.5) == self._pid


def pids(machine, cubectl="cubectl"):
    rows = json.loads(machine.run(f"{cubectl} status --json", check=False).stdout)
    return {row["program"]: row["pid"] for row in rows if row["pid"]}


def all_replaced(before, after):
    return set(after) == set(before) and not set(before.values()) & set(after.values())


def wait_until_serving(machine, cubectl="cubectl"):
    wait_until(lambda: len(pids(machine, cubectl)) == len(PROGRAMS), "the daemons", interval=0.5)
    nodes = f"{cubectl} node list --json | jq -e 'any(.ready)'"
    wait_until(lambda: machine.run(nodes, check=False).returncode == 0, "a node", interval=0.5)


def findings(machine):
    rows = json.loads(machine.run("cubectl doctor --json", check=False).stdout)
    return {row["check"]: row for row in rows}


def traces(machine):
    """Whatever a node has set up outside its folder."""
    script = """set +e
        ip -o link | grep -v -e ' lo:' -e ' eth0@' -e ' docker0:'
        grep /var/lib/cubicle/ /proc/mounts
        find /sys/fs/cgroup -name 'cubicle-????????'
        pgrep -a '^cube-'
        nft list tables | grep cube"""
    return machine.run(script, check=False).stdout
