"""What a bad neighbour costs another sandbox's commands."""

import base64
import http.client
import json
import os
import statistics
import time

from e2b import Sandbox
from harness import Cluster, wait_until
from harness.envd import envelope, envelopes
from harness.neighbours import SCRIPTS, Neighbour

from benchmarks import Row, benchmark

ROUNDS, COMMANDS = 3, 40
BATCHES_MAX = 5  # filling memory can take longer than one batch of commands
# Commands come one at a time, as an agent's do, so each must win a CPU back.
PAUSE_S = 0.02
COMMAND = "echo written >file && sync file && cat file"


def command_times(cluster, box):
    """With a bare client, whose own time hides less than the SDK's would."""
    client = http.client.HTTPConnection(cluster.proxy_url.removeprefix("http://"))
    headers = {
        "Content-Type": "application/connect+json",
        "E2b-Sandbox-Id": box.sandbox_id,
        "E2b-Sandbox-Port": "49983",
        "X-Access-Token": box._envd_access_token,
    }
    request = {"process": {"cmd": "/bin/bash", "args": ["-l", "-c", COMMAND]}, "stdin": False}
    body, times = envelope(json.dumps(request).encode()), []
    for _ in range(COMMANDS):
        time.sleep(PAUSE_S)
        began = time.perf_counter()
        client.request("POST", "/process.Process/Start", body, headers)
        reply = client.getresponse().read()
        times.append((time.perf_counter() - began) * 1000)
        _, output, end, _ = (json.loads(message) for _, message in envelopes([reply]))
        assert base64.b64decode(output["event"]["data"]["stdout"]) == b"written\n"
        assert end["event"]["end"]["status"] == "exit status 0"
    client.close()
    return times


def one_round(cluster, box, kind):
    """The times before the neighbour starts and beside it, and its harm meanwhile."""
    neighbour = Neighbour(cluster, kind)
    quiet = command_times(cluster, box)
    with neighbour:
        before, beside = neighbour.harm(), []
        for _ in range(BATCHES_MAX):
            beside += command_times(cluster, box)
            if harm := neighbour.harm() - before:
                break
    assert harm > 0, f"the {kind} did nothing while the commands ran"
    machines = cluster.home / "node/machines"
    wait_until(lambda: len(list(machines.iterdir())) == 1, "the neighbour to have gone")
    return quiet, beside, harm


def slowest(times):
    return statistics.quantiles(times, n=100, method="inclusive")[98]


@benchmark()
def command_time() -> list[Row]:
    with Cluster(CUBE_NODE_POOL="0") as cluster:
        os.environ.update(cluster.sdk_env)
        box = Sandbox.create(timeout=3600)
        rounds = [{kind: one_round(cluster, box, kind) for kind in SCRIPTS} for _ in range(ROUNDS)]
    rows = []
    for kind in SCRIPTS:
        quiet, beside, harm = zip(*(results[kind] for results in rounds), strict=True)
        medians = [f"{statistics.median(times):.1f}" for times in (*beside, *quiet)]
        print(f"{kind}: harm done {harm}; medians beside it and then quiet {medians} ms")
        both = sum(beside, []), sum(quiet, [])
        name = f"command beside a neighbour's {kind} / quiet"
        rows.append(Row.ratio(name, *map(statistics.median, both), "ms", at_most=3))
        rows.append(Row(f"{name}, P99", *map(slowest, both), "ms"))
    return rows
