"""Sets what the machines hold beside what the API's lists account for."""

import contextlib
import json
import os
import sqlite3
import time
from pathlib import Path

from harness.internet import run

from .history import Count, Holding
from .site import POOLS, placed

# For a machine: its process, console and layers. Then connections that clients and daemons keep.
DESCRIPTORS_EACH, DESCRIPTORS_SPARE = 3, 24


def count_descriptors(site):
    return {daemon: len(os.listdir(f"/proc/{daemon.pid}/fd")) for daemon in site.daemons}


def take_census(site, clients, descriptors):
    """`descriptors` are the daemons' counts before the first fault."""

    def get(path, **options):
        return site.control.api("GET", path, **options).raise_for_status().json()

    site.control.api("POST", "/store/tidy").raise_for_status()
    census, sandboxes, snapshots, keys = [], [], [], []
    for client in clients:
        own = get("/v2/sandboxes", key=client.key)
        saved = get("/snapshots", key=client.key)
        census += _reservations(f"team {client.name}", get(f"/teams/{client.team}"), own)
        census.append(_networks(site, client, own))
        sandboxes += own
        snapshots += [row["id"] for row in saved]
        keys += [row["id"] for row in get("/api-keys", key=client.key)]
    census += _scheduler(site, sandboxes, snapshots, keys)
    for name, machine in site.by_name.items():
        node, own = get(f"/nodes/{name}"), [row for row in sandboxes if row["clientID"] == name]
        census.append(
            Holding("state", name, [node["state"], str(node["held"])], ["ready", "False"])
        )
        census += _reservations(name, node, own) + _node(machine, own, snapshots)
    for daemon, found in count_descriptors(site).items():
        most = descriptors[daemon] + DESCRIPTORS_SPARE
        if daemon.name in ("nodelet", "proxy"):
            most += DESCRIPTORS_EACH * len(sandboxes)
        census.append(Count(f"descriptors of {daemon.name}", daemon.machine.name, found, 0, most))
    return census


def _ids(sandboxes, state=None):
    return [row["sandboxID"] for row in sandboxes if state in (None, row["state"])]


def _names(folder):
    return os.listdir(folder) if folder.exists() else []


def _reservations(place, holder, sandboxes):
    running = [row for row in sandboxes if row["state"] == "running"]
    wanted = {
        "sandboxes": len(running),
        "paused": len(sandboxes) - len(running),
        "cpus": sum(row["cpuCount"] for row in running),
        "memoryMB": sum(row["memoryMB"] for row in running),
    }
    usage = holder["usage"]
    return [Count(f"reserved {key}", place, usage[key], n, n) for key, n in wanted.items()]


def _networks(site, client, sandboxes):
    """The switch is asked what it would do. No packet is sent."""

    def is_connected(sandbox_id):
        path = f"/sandboxes/{sandbox_id}/network/explain?host=203.0.113.10"
        return site.control.api("GET", path, key=client.key).json().get("allowed")

    running = _ids(sandboxes, "running")
    return Holding("networks", f"team {client.name}", list(filter(is_connected, running)), running)


def _scheduler(site, sandboxes, snapshots, keys):
    folder = site.control.home / "scheduler"
    with contextlib.closing(sqlite3.connect(f"file:{folder}/cubicle.db?mode=ro", uri=True)) as db:

        def column(query):
            return [row[0] for row in db.execute(f"SELECT {query}")]

        def rows(kind, query, wanted):
            return Holding(f"rows of {kind}", "the scheduler", column(query), wanted)

        ids, heads = _ids(sandboxes), column("sandbox FROM heads")
        stored = (
            _ids(sandboxes, "paused") + snapshots + column("id FROM template_builds WHERE stored")
        )
        objects = [path.name for path in folder.glob("store/*/*/*")]
        return [
            rows("sandboxes", "id FROM sandboxes", ids),
            rows("checkpoints", "id FROM checkpoints", snapshots),
            rows("keys", "id FROM api_keys WHERE team != 'default'", keys),
            rows("heads", "sandbox FROM heads", [id for id in heads if id in ids]),
            rows("bundles", "id FROM bundles", stored),
            rows("files", "digest FROM shared_files", column("file FROM bundle_files")),
            rows("chunks", "digest FROM chunks", column("chunk FROM file_chunks")),
            Holding("objects", "the store", objects, column("digest FROM chunks")),
            Holding("overdue sandboxes", "the scheduler", _overdue(sandboxes), []),
        ]


def _overdue(sandboxes):
    """Running, and lost or with a short time-out, which must have its effect before we go on."""
    soon = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(time.time() + 30))
    running = [row for row in sandboxes if row["state"] == "running"]
    return _ids([row for row in running if row["endAt"] < soon or row.get("lost")])


def _node(machine, sandboxes, snapshots):
    node, name = machine.home / "node", machine.name
    records = {sandbox_id: placed(machine, sandbox_id) for sandbox_id in machine.sandbox_ids()}
    running = [sandbox_id for sandbox_id, record in records.items() if record.running]
    paused = [path.parent.name for path in node.glob("sandboxes/*/paused")]
    machines = _names(node / "machines")
    used = [record.machine_id for record in records.values() if record.machine_id]
    # A node may lack a snapshot, since the store has them all.
    copies, states = _names(node / "checkpoints"), _names(node / "runtime")
    scratch = [*node.glob("scratch/*"), *machine.home.glob("[!l]*/**/*.tmp-??????")]
    scratch = [
        f"{path}@{time.strftime('%T', time.gmtime(path.stat().st_ctime))}" for path in scratch
    ]
    return [
        Holding("sandboxes", name, list(records), _ids(sandboxes)),
        Holding("running sandboxes", name, running, _ids(sandboxes, "running")),
        Holding("saved pauses", name, paused, _ids(sandboxes, "paused")),
        Holding("machines", name, machines, used, POOLS[name]),
        Holding("checkpoints", name, copies, [id for id in copies if id in snapshots]),
        Holding("the runtime's states", name, states, [id for id in states if id in machines]),
        Holding("scratch files", name, scratch, []),
        *_kernel(machine, machines),
        *_switch(machine, machines, len(used)),
    ]


def _read(path):
    """Nothing, if it has gone meanwhile."""
    try:
        return Path(path).read_text()
    except OSError:
        return ""


def control_groups(machine):
    """The parents of its machines' groups: one for each controller on v1, and one in all on v2."""
    parents = [link.resolve() for link in machine.home.glob("node/cgroups/*")]
    return parents or [Path(f"/sys/fs/cgroup/cubicle-{_tag(machine)}")]


def _kernel(machine, machines):
    name, home = machine.name, str(machine.home)
    tag = _tag(machine)
    census = [
        Holding(f"control groups in {parent}", name, next(os.walk(parent))[1], machines)
        for parent in control_groups(machine)
    ]

    # Each process is named for its machine or, if it has this home but no machine, for itself.
    owners = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        group = _read(f"/proc/{pid}/cgroup").partition(f"/cubicle-{tag}/")[2].partition("\n")[0]
        if group or f"CUBE_HOME={home}\0" in _read(f"/proc/{pid}/environ"):
            owners.append(group or f"{pid}:{_read(f'/proc/{pid}/comm').strip()}")
    daemons = [f"{daemon.pid}:cube-{daemon.name}" for daemon in machine.daemons]
    helpers = [owner for owner in owners if owner.endswith(":vswitch-root")]
    census.append(Holding("processes", name, owners, machines + daemons + helpers[:1]))

    # Machines share the devices of layers, which are named for the first to use them.
    backing = [_read(path).strip() for path in Path("/sys/block").glob("loop*/loop/backing_file")]
    backing = [path for path in backing if path.startswith(f"{home}/")]
    disks = [path.split("/")[-2] for path in backing if "/disk" in path[len(home) :]]
    contained = machines if machine.backend != "microvm" else []
    census.append(Holding("loop devices of disks", name, disks, contained))
    census.append(Count("loop devices", name, len(backing), len(contained), 2 * len(contained)))

    points = [line.split()[4] for line in _read("/proc/self/mountinfo").splitlines()]
    points = [point for point in points if point.startswith(f"{home}/")]
    census.append(Holding("mounts", name, points, [f"{home}/log", f"{home}/vswitch/pins"]))
    census.append(Count("mounts", name, len(points), 2, 2))
    return census


def _tag(machine):
    """What the names of a home's control groups and of its gateway link have in common."""
    return min(link for link in _links(machine) if link.startswith("cube")).removeprefix("cube")


def _links(machine):
    return [link["ifname"] for link in json.loads(run(f"ip -j -n {machine.namespace} link"))]


def _switch(machine, machines, bound):
    def keys(name):
        [path] = machine.home.glob(f"vswitch/pins/*/{name}")
        return [row["key"] for row in json.loads(run(f"bpftool -j map dump pinned {path}"))]

    name, count = machine.name, len(machines)
    links = [link.removeprefix("cb-") for link in _links(machine) if link.startswith("cb-")]
    # A rule's key has the number of its table at 4. The operator's is 0, and each sandbox has one.
    tables = {tuple(key[4:8]) for key in keys("rules")} - {("0x00",) * 4}
    return [
        Holding("links", name, links, machines),
        Holding("ports of the switch", name, _names(machine.home / "vswitch/ports"), machines),
        Count("BPF entries for links", name, len(keys("links")), count, count),
        Count("BPF rule tables", name, len(tables), bound, bound),
    ]
