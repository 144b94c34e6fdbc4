"""What the microVM benchmarks share: a node, and a client of it."""

import base64
import contextlib
import http.client
import json
import os
import struct
import subprocess
from pathlib import Path

from harness import Cluster, scaled, wait_until

from benchmarks import container


class Node(container.Node):
    def __init__(self, pool, **settings):
        # The home is then on the disk that the peers use, and not on the lab's far slower shared
        # folder.
        os.environ.pop("CUBE_LAB_SHARED", None)
        Cluster.__init__(self, "microvm", CUBE_NODE_POOL=pool, **settings)
        self.pool = pool

    def commands(self, start, rounds):
        """The milliseconds of each of these in a running sandbox, over one connection."""
        command = [*self.client(rounds=rounds), start.sandbox_id, start.token]
        return list(map(float, subprocess.check_output(command).split()))

    def vmm_pids(self):
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                is_vmm = (process / "comm").read_text() == "cube-vmm\n"
                if is_vmm and os.readlink(process / "fd/1").startswith(f"{self.home}/node/"):
                    yield process.name


class Client:
    """The few calls needed here. Under emulation the SDK takes longer than what it would time."""

    def __init__(self, cluster):
        self.cluster = cluster

    def _request(self, port, method, path, body, headers):
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=scaled(120))
        connection.request(method, path, body, headers)
        reply = connection.getresponse()
        assert reply.status < 300, reply.read()
        return reply

    def api(self, method, path, **body):
        headers = {"X-API-Key": self.cluster.key, "Content-Type": "application/json"}
        text = json.dumps(body) if method == "POST" else None
        return json.loads(
            self._request(self.cluster.port, method, path, text, headers).read() or "0"
        )

    def create(self, **size):
        return self.api("POST", "/sandboxes", templateID="base", timeout=3600, **size)

    def act(self, box, action, **body):
        return self.api("POST", f"/sandboxes/{box['sandboxID']}/{action}", **body)

    def kill(self, *boxes):
        for box in boxes:
            self.api("DELETE", f"/sandboxes/{box['sandboxID']}")
        self.settle()

    def settle(self):
        """Waits for ended machines to go, so that their end is not timed as something else."""
        machines, live = self.cluster.home / "node/machines", len(self.api("GET", "/sandboxes"))
        wait_until(lambda: len(os.listdir(machines)) <= live, "ended machines to go", interval=0.01)

    def output(self, box, command):
        """Yields a command's output as it comes. It is run as the SDKs run one."""
        body = json.dumps({"process": {"cmd": "/bin/bash", "args": ["-l", "-c", command]}}).encode()
        headers = {
            "Content-Type": "application/connect+json",
            "E2b-Sandbox-Id": box["sandboxID"],
            "E2b-Sandbox-Port": "49983",
            "X-Access-Token": box["envdAccessToken"],
        }
        body = struct.pack(">BI", 0, len(body)) + body
        with self._request(
            self.cluster.port + 1, "POST", "/process.Process/Start", body, headers
        ) as reply:
            while head := reply.read(5):
                event = json.loads(reply.read(struct.unpack(">BI", head)[1])).get("event", {})
                assert not event.get("end", {}).get("exitCode"), (command, event)
                if data := event.get("data", {}).get("stdout"):
                    yield base64.b64decode(data).decode()

    def run(self, box, command):
        return "".join(self.output(box, command))
