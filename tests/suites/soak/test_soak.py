"""Tens of thousands of sandboxes come and go, and no daemon grows."""

import contextlib
import http.client
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from statistics import median_low

import pytest
from harness import PROGRAMS, wait_until
from harness.envd import envelope
from harness.metrics import SOURCES, samples
from harness.usage import descriptors, status_bytes

pytestmark = pytest.mark.on_host

SANDBOXES = int(os.environ.get("CUBE_SOAK_SANDBOXES", 50_000))
CLIENTS, READINGS = 8, 10
STEP = SANDBOXES // READINGS
# Over 25,000 sandboxes this is 21 bytes each, and malloc's smallest block has 32.
GROWTH_KIB = 512
# Daemons remember replies for a minute, so their size follows the pace. It is held steady, and only
# a machine that is too slow for it, and then speeds up, holds more.
SANDBOXES_A_SECOND = 75
KIB_FOR_ONE_MORE_A_SECOND = 60
# A minute for the replies to be forgotten, and one for the next call, which shrinks their table.
REST_SECONDS = 130
# Of what is allocated at rest. Over 45,000 sandboxes this is under 2 bytes each.
LEAK_KIB = 64
METRICS_PORT = 9570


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


def churn(cluster, numbers, each_second=lambda: None):
    """Takes those sandboxes through their lives, and returns how many that was a second."""

    def work(share):
        with Client(cluster) as client:
            for number in share:
                due = began + (number - numbers[0]) / SANDBOXES_A_SECOND
                time.sleep(max(due - time.monotonic(), 0))
                client.live(number)

    began = time.monotonic()
    with ThreadPoolExecutor(CLIENTS) as clients:
        jobs = [clients.submit(work, numbers[first::CLIENTS]) for first in range(CLIENTS)]
        each_second()
        while wait(jobs, timeout=1).not_done:
            each_second()
    rate = len(numbers) / (time.monotonic() - began)
    for job in jobs:
        job.result()
    wait_until(lambda: not os.listdir(cluster.home / "node/machines"), "every machine to go")
    return rate


@pytest.fixture
def show(capsys):
    def show(what, values):
        with capsys.disabled():
            print(f"\n{what}:", ", ".join(f"{name} {n}" for name, n in values.items()), end="")

    return show


@pytest.mark.timeout(6 * 3600)
def test_memory_and_descriptors_stay_level(new_cluster, show):
    cluster = new_cluster(CUBE_NODE_POOL=0)
    processes = _lasting_processes(cluster)
    sizes, counts, rates, seen = [], [], [], []

    def read(measure):
        return {name: measure(pid) for name, pid in processes.items()}

    for done in range(STEP, SANDBOXES + 1, STEP):
        seen.clear()
        rates.append(
            churn(cluster, range(done - STEP, done), lambda: seen.append(read(memory_kib)))
        )
        # Medians, since a daemon shrinks twice a minute.
        sizes.append({name: median_low(size[name] for size in seen) for name in processes})
        counts.append(read(descriptor_count))
        show(f"{done} at {rates[-1]:.0f} a second, KiB", sizes[-1])
        show("  descriptors", counts[-1])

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


@pytest.mark.timeout(6 * 3600)
def test_what_is_allocated_is_freed(new_cluster, show):
    cluster = new_cluster(
        CUBE_NODE_POOL=0,
        CUBE_METRICS_LISTEN=f"127.0.0.1:{METRICS_PORT}",
        # Each thread would keep up to 230 KiB of freed blocks, which count as allocated.
        GLIBC_TUNABLES="glibc.malloc.tcache_count=0",
    )

    def allocated_after(numbers):
        churn(cluster, numbers)
        time.sleep(REST_SECONDS)
        ports = enumerate(SOURCES, METRICS_PORT)
        sizes = {name: int(samples(port)["cube_allocated_bytes"]) >> 10 for port, name in ports}
        show(f"{numbers.stop}, KiB allocated", sizes)
        assert all(sizes.values()), "the daemons do not use the C library's allocator"
        return sizes

    first, last = allocated_after(range(STEP)), allocated_after(range(STEP, SANDBOXES))
    assert max(last[name] - first[name] for name in SOURCES) <= LEAK_KIB
