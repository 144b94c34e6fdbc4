"""Ten times what a node can take, offered whether or not it keeps up. `-s` shows the figures."""

import json
import math
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
from e2b import Sandbox
from harness import Api, scaled, wait_until
from harness.cluster import PROGRAMS
from harness.doors import Door, serving_sandbox
from harness.envd import envelope
from harness.host import ROOT
from harness.shortage import short_of_cpu
from harness.usage import descriptors, resident_mib

pytestmark = pytest.mark.on_host

# `sample` scales the count of requests by which the capacity is measured.
SMALL = SimpleNamespace(
    sample=1,
    seconds=0.3,
    fit=12,
    settings={
        "CUBE_QUEUE_LENGTH": 8,
        "CUBE_NODE_MAX_STARTING": 4,
        "CUBE_PROXY_MAX_SANDBOX_REQUESTS": 16,
    },
)
FULL = SimpleNamespace(sample=10, seconds=3, fit=400, settings={})
# However briefly, a fast client can take all of a server's connections.
GROWTH_MIB = 256


@pytest.fixture(
    scope="module",
    params=[SMALL, pytest.param(FULL, marks=pytest.mark.slow)],
    ids=["small", "full"],
)
def size(request):
    return request.param


@pytest.fixture(scope="module")
def cluster(size, new_module_cluster):
    # The port's server needs a thread for each connection, and hangs up if it gets none.
    roomy = {"CUBE_NODE_CPUS": 8192, "CUBE_NODE_MEMORY": "4096G", "CUBE_NODE_PROCESSES": 2048}
    return new_module_cluster(CUBE_NODE_MAX_SANDBOXES=size.fit, **roomy, **size.settings)


@pytest.fixture(scope="module")
def box(cluster):
    with serving_sandbox() as made:
        yield made


def leftovers(cluster):
    folder = cluster.home / "node/sandboxes"
    return Api(cluster).sandbox_ids(), sorted(path.name for path in folder.iterdir())


@pytest.fixture(autouse=True)
def stays_bounded_and_recovers(cluster, box):
    pids = {program: cluster.pid(program) for program in PROGRAMS}
    memory = {program: resident_mib(pid) for program, pid in pids.items()}
    files = {program: len(descriptors(pid)) for program, pid in pids.items()}
    for pid in pids.values():
        Path(f"/proc/{pid}/clear_refs").write_text("5")  # forgets the peak
    yield
    peaks = {program: resident_mib(pid, "VmHWM") for program, pid in pids.items()}
    print("\nMiB before:", memory, "\nat most:   ", peaks)
    limit = GROWTH_MIB * (4 if "sanitize" in str(cluster.bin) else 1)
    assert max(peaks[program] - memory[program] for program in pids) < limit
    wait_until(lambda: leftovers(cluster) == ([box.sandbox_id],) * 2, "the sandboxes to go")
    with Sandbox.create(request_timeout=scaled(120)) as fresh:
        assert fresh.commands.run("echo new").stdout == "new\n"
    assert box.commands.run("echo old").stdout == "old\n"
    assert Door("proxy", cluster, box).serves()

    def extra():
        return {program: len(descriptors(pid)) - files[program] for program, pid in pids.items()}

    # The pool's machines and the SDK's connections hold a few.
    wait_until(lambda: max(extra().values()) < 48, f"descriptors to be closed: {extra()}")


def offer(door, how, pace, count, request, mark):
    command = [ROOT / "build/tools/offer-load", door.port, how, pace, count, mark]
    report = json.loads(subprocess.check_output(list(map(str, command)), input=request))
    outcomes = report["outcomes"]
    report["offered"] = round(count * 1000 / max(report["offering_ms"], 1))
    report["served"] = math.ceil(outcomes.get("success", 0) * 1000 / max(report["total_ms"], 1))
    print(f"\n{how} {pace}: {report}")
    assert set(outcomes) <= {"success", "429", "503"} and sum(outcomes.values()) == count
    return report


def overload(size, door, sample, request, mark):
    capacity = offer(door, "clients", 8, sample * size.sample, request, mark)["served"]
    # The machine may have been busier while that was measured than it is now.
    for times in 10, 30, 100:
        count = math.ceil(capacity * times * size.seconds)
        outcomes = offer(door, "rate", capacity * times, count, request, mark)["outcomes"]
        assert outcomes["success"] >= min(count, 8), "no useful work was done"
        if outcomes["success"] < count:
            return
    pytest.fail("it was never overloaded")


def post(door, path, body, *lines):
    return door.head("POST", path, f"Content-Length: {len(body)}", *lines) + body


def create(door, seconds):
    body = json.dumps({"templateID": "base", "timeout": seconds})
    return post(door, "/v2/sandboxes", body.encode())


def test_creates_come_faster_than_they_can_be_made(size, cluster, box):
    door = Door("api", cluster, box)
    overload(size, door, 16, create(door, 0), "sandboxID")


def test_more_sandboxes_are_asked_for_than_fit(size, cluster, box):
    door, api = Door("api", cluster, box), Api(cluster)
    report = offer(
        door, "rate", max(2 * size.fit, 200), 10 * size.fit, create(door, 3600), "sandboxID"
    )
    made = set(api.sandbox_ids(limit=1000)) - {box.sandbox_id}
    assert 8 <= report["outcomes"]["success"] == len(made) < size.fit
    assert Sandbox.connect(min(made)).commands.run("echo on").stdout == "on\n"
    for sandbox_id in made:
        assert cluster.api("DELETE", f"/sandboxes/{sandbox_id}").status_code == 204


def test_commands_come_faster_than_they_can_be_run(size, cluster, box):
    door = Door("proxy", cluster, box)
    door.fields |= {"e2b-sandbox-port": "49983", "x-access-token": box._envd_access_token}
    message = json.dumps({"process": {"cmd": "/bin/bash", "args": ["-l", "-c", "true"]}})
    kind = "Content-Type: application/connect+json"
    request = post(door, "/process.Process/Start", envelope(message.encode()), kind)
    overload(size, door, 60, request, '"exit status 0"')


def test_requests_come_faster_than_a_port_can_answer(size, cluster, box):
    door = Door("proxy", cluster, box)
    overload(size, door, 150, door.head("GET", "/"), '"path"')


@pytest.mark.slow
def test_requests_come_faster_than_the_proxy_can_refuse_them(size, cluster, box):
    """At full speed, ten times the proxy's pace is more than one client can offer."""
    door = Door("proxy", cluster, box)
    with short_of_cpu(door.pid, 0.02):
        overload(size, door, 150, door.head("GET", "/"), '"path"')


@pytest.mark.slow
def test_downloads_come_faster_than_a_port_can_send_them(size, cluster, box):
    door = Door("proxy", cluster, box)
    overload(size, door, 40, door.head("GET", "/zeros/1"), "")
