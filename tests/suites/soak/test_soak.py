"""Tens of thousands of sandboxes come and go, and no daemon grows."""

import contextlib
import http.client
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import PROGRAMS, wait_until
from harness.envd import envelope
from harness.usage import descriptors, status_bytes

SANDBOXES = int(os.environ.get("CUBE_SOAK_SANDBOXES", 50_000))
CLIENTS, READINGS = 8, 10
# Over 25,000 sandboxes this is 21 bytes each, and malloc's smallest block has 32.
GROWTH_KIB = 512
# Daemons remember replies for a minute, so their size follows the pace. It is held steady, and only
# a machine that is too slow for it, and then speeds up, holds more.
SANDBOXES_A_SECOND = 75
KIB_FOR_ONE_MORE_A_SECOND = 60


class Client(contextlib.ExitStack):
    """The SDK would take more CPU time than the cluster does."""

    def __init__(self, cluster):
        super().__init__()
        self._key = cluster.key
        self._api, self._proxy = (
            self.enter_context(contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)))
            for port in (cluster.port, cluster.port + 1)
        )

    @staticmethod
    def _send(connection, method, path, body, headers):
        connection.request(method, path, body, headers)
        reply = connection.getresponse()
        content = reply.read()
        assert reply.status < 300, f"{method} {path}: {reply.status} {content}"
        return content

    def call(self, method, path, **body):
        headers = {"X-API-Key": self._key, "Content-Type": "application/json"}
        content = self._send(self._api, method, path, json.dumps(body) if body else None, headers)
        return content and json.loads(content)

    def envd(self, box, method, path, body=None, kind="application/octet-stream"):
        headers = {"E2b-Sandbox-Id": box["sandboxID"], "E2b-Sandbox-Port": "49983"}
        headers |= {"X-Access-Token": box["envdAccessToken"], "Content-Type": kind}
        return self._send(self._proxy, method, path, body, headers)

    def live(self, number):
        """Each sandbox runs a command. One in every hundred or so does each of the other things."""
        options = {"metadata": {"number": str(number)}, "envVars": {"NUMBER": str(number)}}
        if number % 50 == 1:
            options["network"] = {"allowOut": [f"n{number}.test"], "denyOut": ["0.0.0.0/0"]}
        box = self.call("POST", "/sandboxes", templateID="base", timeout=3600, **options)
        path = f"/sandboxes/{box['sandboxID']}"
        if number % 200 == 2:
            self.call("POST", f"{path}/pause", memory=number % 400 == 2)
            box = self.call("POST", f"{path}/resume", timeout=3600)

        start = envelope(json.dumps({"process": {"cmd": "/bin/true"}}).encode())
        events = self.envd(box, "POST", "/process.Process/Start", start, "application/connect+json")
        assert b"exit status 0" in events, events

        if number % 50 == 3:
            self.envd(box, "POST", "/files?path=note", b"written")
            assert self.envd(box, "GET", "/files?path=note") == b"written"
        if number % 200 == 4:
            snapshot = self.call("POST", f"{path}/snapshots", name=f"s{number}")
            self.call("DELETE", f"/templates/{snapshot['id']}")
        if number % 50 == 5:
            for part in ("", "/metrics", "/logs", "/network/log"):
                self.call("GET", path + part)
        if number % 100 == 6:
            self.call("POST", f"{path}/timeout", timeout=1)
        else:
            self.call("DELETE", path)


def _lasting_processes(cluster):
    """The daemons, and their helpers, which have the same home. A sandbox's processes do not."""
    home = f"CUBE_HOME={cluster.home}\0".encode()
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if home in (folder / "environ").read_bytes():
                found[f"{(folder / 'comm').read_text().strip()}:{folder.name}"] = int(folder.name)
    assert {cluster.pid(program) for program in PROGRAMS} <= set(found.values())
    return found


def memory_kib(pid):
    return status_bytes(pid, "RssAnon", "RssShmem", "VmSwap") >> 10


def descriptor_count(pid):
    return len(descriptors(pid))


def rise(readings):
    """From the first half's peak to the second's."""
    return max(readings[READINGS // 2 :]) - max(readings[: READINGS // 2])


@pytest.mark.timeout(6 * 3600)
@pytest.mark.on_host
def test_memory_and_descriptors_stay_level(new_cluster, capsys):
    cluster = new_cluster(CUBE_NODE_POOL=0)
    processes = _lasting_processes(cluster)

    def work(numbers):
        with Client(cluster) as client:
            start = time.monotonic()
            for number in numbers:
                due = start + number % step / SANDBOXES_A_SECOND
                time.sleep(max(due - time.monotonic(), 0))
                client.live(number)

    def read(measure):
        return {name: measure(pid) for name, pid in processes.items()}

    began, step = time.monotonic(), SANDBOXES // READINGS
    sizes, counts, rates = [], [], []
    for done in range(step, SANDBOXES + 1, step):
        shares = [range(done - step + first, done, CLIENTS) for first in range(CLIENTS)]
        step_began = time.monotonic()
        with ThreadPoolExecutor(CLIENTS) as clients:
            list(clients.map(work, shares))
        rates.append(step / (time.monotonic() - step_began))
        wait_until(lambda: not os.listdir(cluster.home / "node/machines"), "every machine to go")
        sizes.append(read(memory_kib))
        counts.append(read(descriptor_count))
        each = (f"{name} {sizes[-1][name]} KiB {counts[-1][name]} fds" for name in processes)
        with capsys.disabled():
            print(f"\n{done} in {time.monotonic() - began:.0f} s:", ", ".join(each), end="")

    def more_descriptors():
        return {name: n for name, n in read(descriptor_count).items() if n > counts[0][name]}

    with Client(cluster) as client:
        assert client.call("GET", "/v2/sandboxes") == []
    # Idle connections are kept for a while.
    with contextlib.suppress(AssertionError):
        wait_until(lambda: not more_descriptors(), timeout=180)
    assert not more_descriptors(), f"at first there were {counts[0]}"
    growth = {name: rise([size[name] for size in sizes]) for name in processes}
    allowed = GROWTH_KIB + KIB_FOR_ONE_MORE_A_SECOND * max(rise(rates), 0)
    assert max(growth.values()) <= allowed, growth
