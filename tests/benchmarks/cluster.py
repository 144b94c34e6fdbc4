"""What it costs that a sandbox's node is on another machine than the scheduler and the proxy."""

import statistics
import subprocess
import time

from harness.cluster import ROOT
from harness.machines import Machines

from benchmarks import Row, benchmark
from benchmarks.traffic import compare

NODES = ["far", "local"]


def create(site, node):
    body = {"templateID": "base", "timeout": 3600, "nodeLabels": {"name": node}}
    began = time.perf_counter()
    made = site.control.api("POST", "/sandboxes", json=body).json()
    return made, (time.perf_counter() - began) * 1000


def create_and_kill(site, node):
    made, milliseconds = create(site, node)
    site.control.api("DELETE", f"/sandboxes/{made['sandboxID']}")
    time.sleep(0.1)  # for the pool to fill
    return milliseconds


def command_time(site, box):
    tool = [ROOT / "build/tools/command_latency", site.control.proxy_url.removeprefix("http://")]
    return float(
        subprocess.check_output([*tool, box["sandboxID"], box["envdAccessToken"], "200"]).split()[0]
    )


def download(site, box):
    site.control.ctl("sandbox", "exec", box["sandboxID"], "--", "truncate", "-s", "1G", "data")
    url = f"{site.control.proxy_url}/sandbox/{box['sandboxID']}/49983/files?path=data"
    return ["-H", f"X-Access-Token: {box['envdAccessToken']}", url]


@benchmark()
def remote_node() -> list[Row]:
    with Machines(CUBE_NODE_POOL="2") as site:
        site.add(far="node")
        pairs = [[create_and_kill(site, node) for node in NODES] for _ in range(30)]
        creates = map(statistics.median, zip(*pairs, strict=True))
        boxes = [create(site, node)[0] for node in NODES]
        commands = [command_time(site, box) for box in boxes]
        rates = list(compare(*(download(site, box) for box in boxes), 3))
    return [
        Row("create on another machine / on this one", *creates, "ms"),
        Row("command on another machine / on this one", *commands, "ms"),
        Row("download 1 GiB from another machine / from this one", *rates, "MiB/s"),
    ]
