"""TCP from a sandbox to a stand-in server, beside a plain routed veth with masquerade."""

import contextlib
import json
import os
import statistics
import subprocess
import tempfile

from harness import ROOT, Cluster, wait_until
from harness.internet import NAMESPACE, WEB, Internet, run
from harness.networked import Networked

from benchmarks import Row, benchmark

POLICIES = 2000
ROUNDS = 9
# Both ends share one processor, so that the figure follows the work done for each byte.
IPERF = f"taskset -c {max(os.sched_getaffinity(0))} iperf3"


@contextlib.contextmanager
def plain_veth():
    run("""ip netns add plain; ip link add plain type veth peer name eth0 netns plain
        ip addr add 10.200.0.1/30 dev plain; ip link set plain up
        ip -n plain addr add 10.200.0.2/30 dev eth0; ip -n plain link set eth0 up
        ip -n plain route add default via 10.200.0.1
        nft 'table ip plain { chain masq { type nat hook postrouting priority srcnat;
            ip saddr 10.200.0.2 masquerade; }; }'""")
    try:
        yield "ip netns exec plain"
    finally:
        run("nft delete table ip plain; ip link del plain; ip netns del plain")


@contextlib.contextmanager
def sink():
    enter = f"ip netns exec {NAMESPACE}"
    with subprocess.Popen(f"{enter} {IPERF} -s".split(), stdout=subprocess.DEVNULL) as server:
        try:
            yield lambda: wait_until(lambda: run(f"{enter} ss -Hltn sport 5201"))
        finally:
            server.kill()


@contextlib.contextmanager
def policies(cluster):
    try:
        subprocess.run(
            [ROOT / "build/tools/switch-fill", str(POLICIES)], env=cluster.env, check=True
        )
        yield
    finally:
        # As a group they go in one step, and one at a time each takes tens of milliseconds.
        run(f"""seq -f 'link set cb-fill%g group 7' 0 {POLICIES - 1} | ip -batch -
            ip link del group 7""")


def gigabits(enter, ready, options):
    for _ in range(5):
        ready()
        command = f"{enter} {IPERF} -c {WEB} -n 512M -J {options}".split()
        report = json.loads(subprocess.run(command, capture_output=True).stdout)
        # The server listens anew after each run, and may drop a client that comes in between.
        if "error" not in report:
            return report["end"]["sum_received"]["bits_per_second"] / 1e9
    raise RuntimeError(report["error"])


def compare(ours, peer, ready, options=""):
    """In turns, so that noise falls on both alike."""
    pairs = [[gigabits(side, ready, options) for side in (ours, peer)] for _ in range(ROUNDS)]
    return [statistics.median(side) for side in zip(*pairs, strict=True)]


@benchmark()
def throughput() -> list[Row]:
    with (
        tempfile.TemporaryDirectory() as folder,
        Internet(folder) as internet,
        Cluster("container", CUBE_NODE_POOL="0") as cluster,
        Networked(
            cluster, internet, network={"deny_out": ["0.0.0.0/0"], "allow_out": [WEB]}
        ) as box,
        plain_veth() as plain,
        sink() as ready,
    ):
        switch = f"nsenter -n -t {box.host_pid()}"
        down = compare(switch, plain, ready, "--reverse")
        up = compare(switch, plain, ready)
        with policies(cluster):
            loaded = compare(switch, plain, ready)
    # The plain veth was measured in both phases, and so takes the machine's drift out.
    unloaded = up[0] * loaded[1] / up[1]
    name = f"TCP with {POLICIES:,} policies loaded, against one"
    return [
        Row.ratio("TCP out through the switch, against a veth", *up, "Gbit/s", at_least=0.9),
        Row.ratio("TCP in through the switch, against a veth", *down, "Gbit/s", at_least=0.9),
        Row.ratio(name, loaded[0], unloaded, "Gbit/s", at_least=0.9),
    ]
