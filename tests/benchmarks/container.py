"""What a container sandbox costs: the time to its first output, and the memory of an idle one."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from harness import Cluster, wait_until

from . import Row, benchmark

ROUNDS = 15
CROWD = 100


def _create(cluster):
    reply = cluster.api("POST", "/sandboxes", json={"templateID": "base", "timeout": 600})
    return reply.raise_for_status().json()["sandboxID"]


def _started(cluster):
    return len(list(cluster.home.glob("node/machines/*/record")))


def _first_output_ms(pool):
    times = []
    with Cluster("container", CUBE_NODE_POOL=pool) as cluster:
        for _ in range(ROUNDS):
            wait_until(lambda: _started(cluster) == pool, "the node to settle")
            began = time.perf_counter()
            box = _create(cluster)
            cluster.ctl("sandbox", "exec", box, "--", "echo")
            times.append((time.perf_counter() - began) * 1000)
            wait_until(lambda: _started(cluster) == pool + 1, "the pool to refill")
            cluster.api("DELETE", f"/sandboxes/{box}")
    return statistics.median(times)


@benchmark()
def start():
    return [
        Row("container: create to first output, pool off", _first_output_ms(0), None, "ms"),
        Row("container: create to first output, from the pool", _first_output_ms(1), None, "ms"),
    ]


@benchmark()
def density():
    with Cluster("container", CUBE_NODE_POOL=0) as cluster, ThreadPoolExecutor(8) as workers:
        began = time.perf_counter()
        boxes = list(workers.map(lambda _: _create(cluster), range(CROWD)))
        rate = CROWD / (time.perf_counter() - began)
        machine = next(cluster.home.glob("node/machines/*")).name
        usage = cluster.shell(
            f'cat "$CUBE_HOME"/node/cgroups/memory/*/memory.usage_in_bytes ||'
            f" cat /sys/fs/cgroup/cubicle-*/{machine}/../*/memory.current"
        ).split()
        assert len(usage) >= len(boxes)
    memory = statistics.median(map(int, usage)) / (1 << 20)
    return [
        Row(f"container: creates a second, {CROWD} at 8 at a time", rate, None, "1/s"),
        Row("container: memory charged to an idle sandbox", memory, None, "MiB"),
    ]
