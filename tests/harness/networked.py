"""Sandboxes that know the stand-in internet."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

from e2b import CommandExitException, Sandbox

from .api import Api
from .waiting import scaled, wait_until

_PROBE = Path(__file__).parent / "probe.py"


class Networked:
    """A sandbox of `cluster`. As a context, it is killed at the end."""

    def __init__(self, cluster, internet, **options):
        self.cluster = cluster
        self.api = Api(cluster)
        where = {"api_url": cluster.api_url, "sandbox_url": cluster.proxy_url}
        self.sandbox = Sandbox.create(
            timeout=3600, request_timeout=scaled(120), api_key=cluster.key, **where, **options
        )
        self.id = self.sandbox.sandbox_id
        script = _PROBE.read_text().replace("PATIENCE = 60", f"PATIENCE = {scaled(60)}")
        self.sandbox.files.write_files(
            [
                {"path": "/var/tmp/probe.py", "data": script},
                {"path": "/var/tmp/ca.pem", "data": internet.ca.read_text()},
            ]
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.cluster.api("DELETE", f"/sandboxes/{self.id}")

    def run(self, command, **options):
        return self.sandbox.commands.run(command, timeout=scaled(240), **options).stdout

    def probe_command(self, *calls):
        return shlex.join(["python3", "-S", "/var/tmp/probe.py", *calls])

    def probe(self, *calls):
        return json.loads(self.run(self.probe_command(*calls), user="root"))

    def probe_as_kernel(self, *calls):
        """With packet sockets, which a guest's kernel has and a container's processes lack."""
        if self.cluster.backend != "container":
            return self.probe(*calls)
        command = ["nsenter", "-n", "-t", self.host_pid(), sys.executable, "-I", _PROBE, *calls]
        return json.loads(subprocess.check_output(command))

    def host_pid(self):
        """Starts a process in a container, and returns its id on the host."""
        self.sandbox.commands.run(f"exec -a {self.id} sleep 3600", background=True, timeout=0)
        search = ["pgrep", "-f", f"^{self.id}"]
        found = wait_until(lambda: subprocess.run(search, capture_output=True, text=True).stdout)
        return found.split()[0]

    def curl(self, arguments, inspected=False):
        """The body, or curl's exit status. It trusts either the switch or the servers, not both."""
        trust = "" if inspected else "--cacert /var/tmp/ca.pem"
        try:
            return self.run(f"curl -sS {trust} {arguments}")
        except CommandExitException as failure:
            return failure.exit_code

    def update(self, **body):
        return self.api.send("PUT", f"/sandboxes/{self.id}/network", body)

    def log(self, **wanted):
        records = self.api.call("GET", f"/sandboxes/{self.id}/network/log")
        return [record for record in records if wanted.items() <= record.items()]
