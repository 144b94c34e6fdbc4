"""Container sandboxes: starts beside `crun run`, one by one and in crowds, and what idle ones cost.

A start is timed by tests/tools/start_latency.c, from the create request to the result of /bin/true.
"""

import contextlib
import fcntl
import json
import math
import os
import re
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import httpx
from harness import Cluster, wait_until
from harness.cluster import PROGRAMS, ROOT
from harness.usage import cpu_seconds

from . import Row, benchmark

ROUNDS, SDK_ROUNDS, COUNTED = 30, 5, 10
BURST, BURSTS = 50, 3
SUSTAINED = 100
FEW, CROWD = 20, 2000
IDLE_SECONDS = 60  # the node measures an idle sandbox in full once in this time
LOOP_CTL_REMOVE = 0x4C81
HELPER = "vswitch-root"  # the one lasting process beside the daemons
METRICS_PORT = 9570
ON_A_TIMER = {"Heartbeat", "Changes", "AddAudit", "Authenticate"}
EVENTS = [("system calls", ""), ("page faults", ""), ("CPU time", "ms")]


class Start(NamedTuple):
    create_ms: float
    ms: float
    sandbox_id: str
    token: str


class Node(Cluster):
    def __init__(self, pool, **settings):
        super().__init__("container", CUBE_NODE_POOL=pool, **settings)
        self.pool = pool

    def client(self, clients=1, rounds=1):
        addresses = [f"127.0.0.1:{self.port + offset}" for offset in (0, 1)]
        return [ROOT / "build/tools/start_latency", *addresses, self.key, str(clients), str(rounds)]

    def start(self, clients=1, rounds=1):
        lines = subprocess.check_output(self.client(clients, rounds), text=True).splitlines()
        return [Start(float(a), float(b), *rest) for a, b, *rest in map(str.split, lines)]

    def settle(self, live):
        """Waits until the pool is full, and no machine is starting or ending."""

        def settled():
            machines = list((self.home / "node/machines").iterdir())
            log = self.log("nodelet") if self.pool else ""
            # One that has left the pool may be on its way out, with the next not yet begun.
            waiting = [
                machine
                for machine in machines
                if f"{machine.name} waits in" in log and f"on machine {machine.name}" not in log
            ]
            return (
                len(machines) == live + self.pool
                and all((machine / "record").exists() for machine in machines)
                and len(waiting) == self.pool
            )

        wait_until(settled, "the node to settle", timeout=300, interval=0.05)

    def end(self, sandbox_ids, left=0):
        for sandbox_id in sandbox_ids:
            self.api("DELETE", f"/sandboxes/{sandbox_id}").raise_for_status()
        self.settle(left)

    def sample(self, clients=1, rounds=1, live=0):
        """Starts that leave the node as it was."""
        starts = self.start(clients, rounds)
        self.end([start.sandbox_id for start in starts], live)
        return starts

    def sample_with_sdk(self):
        from e2b import Sandbox

        os.environ.update(self.sdk_env)
        began = time.perf_counter()
        sandbox = Sandbox.create("base")
        sandbox.commands.run("/bin/true")
        taken = (time.perf_counter() - began) * 1000
        self.end([sandbox.sandbox_id])
        return taken


class Crun:
    """crun at its quickest: its own default configuration on the base image, already mounted. That
    has no control group, user namespace, system call filter, writable disk or network link."""

    def __init__(self, folder):
        self.command = ["crun", "--root", f"{folder}/state", "--cgroup-manager=disabled", "run"]
        self.command += ["--no-new-keyring", "--bundle", str(folder)]

    def sample(self, count=1):
        """The milliseconds to the end of each of `count` runs at once. Each has a session of its own,
        and so on a busy host its own share of the CPU, as each sandbox has."""
        began = time.perf_counter()
        pids = {
            os.posix_spawnp("crun", [*self.command, f"peer{i}"], os.environ, setsid=True)
            for i in range(count)
        }
        times = []
        while pids:
            pid, status = os.wait()
            assert status == 0, "crun failed"
            pids.remove(pid)
            times.append((time.perf_counter() - began) * 1000)
        return times


def hide_second_hierarchy():
    """crun refuses a host that mounts both versions of cgroups. The mount namespace is our own."""
    if os.path.ismount("/sys/fs/cgroup/unified"):
        subprocess.run(["umount", "/sys/fs/cgroup/unified"], check=True)


@contextlib.contextmanager
def crun():
    hide_second_hierarchy()
    image = Path(os.environ["CUBE_CACHE"]) / "templates/base/0.erofs"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        subprocess.run(["crun", "spec"], cwd=folder, check=True)
        spec = json.loads((folder / "config.json").read_text())
        spec["process"] |= {"args": ["/bin/true"], "terminal": False}
        spec["mounts"] = [mount for mount in spec["mounts"] if mount["type"] != "cgroup"]
        (folder / "config.json").write_text(json.dumps(spec))
        (folder / "rootfs").mkdir()
        subprocess.run(["mount", "-t", "erofs", "-o", "ro", image, folder / "rootfs"], check=True)
        try:
            yield Crun(folder)
        finally:
            subprocess.run(["umount", folder / "rootfs"], check=True)


def p99(times):
    return sorted(times)[math.ceil(0.99 * len(times)) - 1]


def spread(times):
    """The interquartile range."""
    first, _, third = statistics.quantiles(times)
    return third - first


def summary(name, ours, peer, at_most=None):
    medians = statistics.median(ours), statistics.median(peer)
    return [
        Row.ratio(f"{name}: median", *medians, "ms", at_most=at_most)
        if at_most
        else Row(f"{name}: median", *medians, "ms"),
        Row(f"{name}: P99", p99(ours), p99(peer), "ms"),
        Row(f"{name}: interquartile range", spread(ours), spread(peer), "ms"),
    ]


def rest(count=1):
    """So that a sample does not pay for the other system's, whose namespaces are cleared later."""
    time.sleep(0.1 + 0.01 * count)


def rested(system, count=1):
    rest(count)
    return system.sample(count)


def beside_crun(name, pool, at_most):
    with Node(pool) as node, crun() as peer:
        node.sample(), node.sample_with_sdk(), peer.sample()
        pairs = [(*rested(node), *rested(peer)) for _ in range(ROUNDS)]
        sdk = statistics.median(node.sample_with_sdk() for _ in range(SDK_ROUNDS))
    starts, theirs = zip(*pairs, strict=True)
    create = statistics.median(start.create_ms for start in starts)
    return [
        *summary(f"{name} / crun run", [start.ms for start in starts], theirs, at_most),
        Row(f"{name}: the create alone", create, None, "ms"),
        Row(f"{name}: with the Python SDK", sdk, None, "ms"),
    ]


@benchmark()
def start():
    return beside_crun("start, pool on", 1, 0.5) + beside_crun("start, pool off", 0, 2)


def count_events(*target):
    """What perf counts in the target and the processes that it starts: EVENTS, then connects."""
    events = "raw_syscalls:sys_enter,page-faults,task-clock,syscalls:sys_enter_connect"
    with tempfile.NamedTemporaryFile("r") as report:
        command = ["perf", "stat", "-x,", "-o", report.name, "-e", events, *target]
        output = subprocess.check_output(command, text=True)
        return [float(line.split(",")[0]) for line in report if line[0].isdigit()], output


def calls_served(node):
    """By the scheduler, the nodelet and the switch, but for those on a timer or of a refill."""
    ignored = ON_A_TIMER | ({"Attach"} if node.pool else set())
    pages = (
        httpx.get(f"http://127.0.0.1:{METRICS_PORT + offset}/metrics", trust_env=False).text
        for offset in (2, 3, 4)
    )
    counts = re.findall(r'cube_rpc_seconds_count{method="[^"]*/(\w+)"} (\d+)', "".join(pages))
    return sum(int(count) for name, count in counts if name not in ignored)


def count_start(node):
    """EVENTS in every process of the cluster, and the round trips between those: each call, and
    each new connection, which carries one request to the nodelet or the agent."""
    processes = subprocess.check_output(["pgrep", "-d,", f"^cube-|{HELPER}"], text=True).strip()
    calls = calls_served(node)
    (*counts, connects), output = count_events("-p", processes, "--", *node.client())
    calls = calls_served(node) - calls
    node.end([output.split()[2]])
    return *counts, calls + connects


@benchmark()
def events():
    """Medians for one start. With the pool on, the work of filling it is not counted."""
    if not os.path.ismount("/sys/kernel/tracing"):
        subprocess.run(["mount", "-t", "tracefs", "tracefs", "/sys/kernel/tracing"], check=True)
    rows = []
    for name, pool in [("start, pool on", 1), ("start, pool off", 0)]:
        with Node(pool, CUBE_METRICS_LISTEN=f"127.0.0.1:{METRICS_PORT}") as node, crun() as peer:
            node.sample(), peer.sample()
            pairs = [
                (count_start(node), count_events("--", *peer.command, "peer")[0])
                for _ in range(COUNTED)
            ]
        ours, theirs = (
            [statistics.median(column) for column in zip(*side, strict=True)]
            for side in zip(*pairs, strict=True)
        )
        rows += [
            Row(f"{name} / crun run: {event}", ours[i], theirs[i], unit)
            for i, (event, unit) in enumerate(EVENTS)
        ]
        rows.append(Row(f"{name}: round trips inside the cluster", ours[-1], None, ""))
    return rows


@benchmark()
def burst():
    with Node(BURST) as node, crun() as peer:
        node.sample(), peer.sample()
        ours, theirs = [], []
        for _ in range(BURSTS):
            ours += [start.ms for start in rested(node, BURST)]
            theirs += rested(peer, BURST)
    name = f"{BURST} starts at once, pool on / crun run"
    return [
        Row.ratio(f"{name}: P99", p99(ours), p99(theirs), "ms", at_most=0.5),
        Row(f"{name}: median", statistics.median(ours), statistics.median(theirs), "ms"),
    ]


@benchmark()
def sustained():
    """One start straight after another, for much longer than the default pool lasts."""
    with Node(2) as node, crun() as peer:
        node.sample(), peer.sample()
        ours, theirs = [], []
        for _ in range(2):
            ours += [start.ms for start in node.sample(rounds=SUSTAINED // 2)]
            theirs += [peer.sample()[0] for _ in range(SUSTAINED // 2)]
    return summary("starts back to back, pool of 2 / crun run", ours, theirs)


def loop_numbers():
    return {int(path.name.removeprefix("loop")) for path in Path("/sys/block").glob("loop*")}


@contextlib.contextmanager
def loop_devices_removed():
    """The kernel keeps a loop device once it has made one. It refuses to remove one in use."""
    before = loop_numbers()

    def remove(number):
        with open("/dev/loop-control") as control, contextlib.suppress(OSError):
            fcntl.ioctl(control, LOOP_CTL_REMOVE, number)

    try:
        yield
    finally:
        with ThreadPoolExecutor(32) as workers:
            workers.map(remove, sorted(loop_numbers() - before, reverse=True))


def idle_percent(node):
    """Of a core: for each daemon, and for the sandboxes, in each of which the agent is all."""
    agents = subprocess.check_output(["pgrep", "-x", "cube-agent"], text=True).split()
    assert len(agents) == CROWD
    groups = {"the sandboxes": agents} | {program: [node.pid(program)] for program in PROGRAMS}
    groups[HELPER] = subprocess.check_output(["pgrep", "-x", HELPER], text=True).split()
    before = {name: (cpu_seconds(*pids), time.monotonic()) for name, pids in groups.items()}
    time.sleep(IDLE_SECONDS)
    return {
        name: 100 * (cpu_seconds(groups[name]) - used) / (time.monotonic() - since)
        for name, (used, since) in before.items()
    }


def memory_mib(node):
    machine = next(node.home.glob("node/machines/*")).name
    usage = node.shell(
        f'cat "$CUBE_HOME"/node/cgroups/memory/*/memory.usage_in_bytes ||'
        f" cat /sys/fs/cgroup/cubicle-*/{machine}/../*/memory.current"
    ).split()
    return statistics.median(map(int, usage)) / (1 << 20)


def answers(node, start):
    message = json.dumps({"process": {"cmd": "/bin/true"}, "stdin": False}).encode()
    reply = node._http.post(
        f"{node.proxy_url}/sandbox/{start.sandbox_id}/49983/process.Process/Start",
        headers={"Content-Type": "application/connect+json", "X-Access-Token": start.token},
        content=len(message).to_bytes(5, "big") + message,
    )
    return b"exit status 0" in reply.content


@benchmark()
def density():
    """The two sizes cannot take turns, so crun runs beside each, to show how the host changed."""
    room = {"CPUS": 1 << 16, "MEMORY": "65536G", "DISK": "1048576G", "MAX_SANDBOXES": 2 * CROWD}
    settings = {f"CUBE_NODE_{name}": value for name, value in room.items()}
    with loop_devices_removed(), Node(0, **settings) as node, crun() as peer:

        def sample():
            pairs = []
            for _ in range(ROUNDS):
                rest()
                pairs.append((*node.start(), *rested(peer)))
            for start, _ in pairs:
                node.api("DELETE", f"/sandboxes/{start.sandbox_id}").raise_for_status()
            node.settle(len(live))
            return [start.ms for start, _ in pairs], [theirs for _, theirs in pairs]

        live = node.start(rounds=FEW)
        few, peer_few = sample()
        began = time.perf_counter()
        live += node.start(clients=4, rounds=(CROWD - FEW) // 4)
        rate = (CROWD - FEW) / (time.perf_counter() - began)
        filling, _ = sample()
        idle = idle_percent(node)
        many, peer_many = sample()
        memory = memory_mib(node)
        answered = sum(answers(node, start) for start in live)
        # Ending them all at once would stall the host's other work.
        while live:
            batch, live = live[:100], live[100:]
            node.end([start.sandbox_id for start in batch], len(live))
    total = sum(idle.values())
    peers = statistics.median(peer_many), statistics.median(peer_few)
    return [
        Row("live sandboxes that answer a command", answered, None, "", "all", answered == CROWD),
        *summary(f"start with {CROWD} live / with {FEW}", many, few, at_most=1.5),
        Row(
            "the same straight after the fill: median",
            *map(statistics.median, (filling, few)),
            "ms",
        ),
        Row("crun run at those two times: median", *peers, "ms"),
        Row("starts a second on the way there, 4 at a time", rate, None, "1/s"),
        Row("memory charged to an idle sandbox", memory, None, "MiB"),
        Row(f"CPU with {CROWD} idle", total, None, "% of a core", "< 5", total < 5),
        *(Row(f"  of which {name}", share, None, "% of a core") for name, share in idle.items()),
    ]
