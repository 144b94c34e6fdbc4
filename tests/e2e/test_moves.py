"""Saved state between the nodes of a cluster that has the default store; cordon and drain."""

import contextlib
import json
import os
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
from harness import scaled, wait_until
from harness.store import PORT, Saver

pytestmark = pytest.mark.on_host
NODES = ["local", "a", "b"]


class Mover(Saver):
    def __init__(self, machines, folder):
        super().__init__(machines.control, folder)
        self.machines = machines

    def open_only(self, *names):
        for name in self.machines.by_name:
            self.call("POST", f"/nodes/{name}/{'uncordon' if name in names else 'cordon'}")

    def start_on(self, name, **options):
        self.open_only(name)
        box = self.start(**options)
        assert self.holders(box) == [name]
        return box

    def holders(self, box):
        return [name for name, one in self.machines.by_name.items() if box in one.sandbox_ids()]

    def kept(self, frozen="files"):
        """What a sandbox that was paused with its memory has, once it is on another node."""
        nodes = self.call("GET", "/nodes")
        return "memory" if all(node["keepsMemory"] for node in nodes) else frozen

    def drain(self, name, state="drained"):
        """The outcome, node and saved state or reason of each id."""
        done = self.cluster.ctl("node", "drain", name, "--json", check=False)
        report = json.loads(done.stdout)
        assert (report["state"], done.returncode == 0) == (state, state == "drained"), done.stdout
        assert self.call("GET", f"/nodes/{name}/drain") == report
        return {item["id"]: item for item in report["items"]}

    def volume_on(self, name, volume):
        self.open_only(name)
        return self.call("POST", "/volumes", {"name": volume, "sizeMB": 32})

    def read_volume(self, volume, path):
        reply = self.cluster.api(
            "GET",
            f"/volumecontent/{volume['volumeID']}/file?path={path}",
            headers={"Authorization": f"Bearer {volume['token']}"},
        )
        assert reply.is_success, reply.text
        return reply.text

    @contextlib.contextmanager
    def asking(self, box):
        """Meanwhile a client asks for the sandbox's file again and again. Yields the replies."""
        replies, done = [], threading.Event()
        url = f"{self.cluster.proxy_url}/sandbox/{box}/{PORT}/own"

        def ask():
            while not done.wait(0.02):
                reply = httpx.get(url, timeout=scaled(120), verify=False, trust_env=False)
                replies.append(reply.text)

        with ThreadPoolExecutor() as pool:
            client = pool.submit(ask)
            try:
                wait_until(lambda: replies, "a first reply")
                yield replies
            finally:
                done.set()
            client.result()


def new_mover(machines, folder):
    machines.add(a="node", b="node")
    client = Mover(machines, folder)
    client.open_only("a")
    client.build()
    return client


@pytest.fixture(scope="module")
def shared_mover(new_module_machines, tmp_path_factory):
    return new_mover(new_module_machines(), tmp_path_factory.mktemp("moves"))


@pytest.fixture
def mover(shared_mover):
    yield shared_mover
    shared_mover.delete_all()


@pytest.fixture
def own_mover(new_machines, tmp_path):
    return new_mover(new_machines(CUBE_CLUSTER_SILENT_SECONDS=7), tmp_path)


def mounts(**paths):
    return [{"name": name, "path": path} for name, path in paths.items()]


def test_what_one_node_saved_starts_on_another(mover):
    box = mover.start_on("a")
    mover.shell(box, "mkdir /tmp/owned; chown 1234:4321 /tmp/owned")
    snapshot = mover.snapshot(box)
    mover.shell(box, "echo later >/tmp/later")
    mover.pause(box, memory=False)

    mover.open_only("b")
    assert mover.resume(box) == "files"
    assert mover.holders(box) == ["b"]
    mover.check(box)
    assert mover.shell(box, "cat /tmp/later; stat -c %u:%g /tmp/owned") == "later\n1234:4321\n"
    mover.call("POST", f"/sandboxes/{box}/rollback", {})
    assert mover.shell(box, "ls /tmp") == "own\nowned\n"

    mover.open_only("local")
    copy = mover.create(templateID=snapshot)
    assert mover.holders(copy) == ["local"]
    mover.check(copy, written_by=box)
    mover.check(mover.start_on("b"))


def test_drain_loses_nothing(mover):
    first, second = mover.volume_on("a", "first"), mover.volume_on("a", "second")
    plain = mover.start_on("a", allow_internet_access=False, envVars={"KEPT": "yes"})
    writer = mover.start_on("a", volumeMounts=mounts(first="/first", second="/second"))
    sleeper = mover.start_on("a", volumeMounts=mounts(second="/second"))
    paused = mover.start_on("a")
    mover.shell(writer, "printf one >/first/file; printf two >/second/file")
    mover.pause(sleeper)
    mover.pause(paused)
    before = [mover.call("GET", f"/sandboxes/{box}") for box in (plain, writer)]

    mover.open_only(*NODES)
    with mover.asking(plain) as replies:
        report = mover.drain("a")
        count = len(replies)
        wait_until(lambda: len(replies) > count, "a reply after the drain")
    # One request may have been inside the sandbox when it stopped.
    assert sum(reply != plain for reply in replies) <= 1, set(replies)

    moved = {plain, writer, first["volumeID"], second["volumeID"]}
    assert {name: item["outcome"] for name, item in report.items()} == (
        dict.fromkeys(moved, "moved") | dict.fromkeys([sleeper, paused], "stored")
    )
    assert {report[box]["savedState"] for box in (plain, writer, paused)} == {mover.kept()}
    assert mover.holders(plain) == [report[plain]["nodeID"]]
    assert not mover.machines["a"].sandbox_ids()
    assert not any(mover.machines["a"].home.glob("node/volumes/*"))
    assert mover.call("GET", "/nodes/a")["cordoned"]

    after = [mover.call("GET", f"/sandboxes/{box}") for box in (plain, writer)]
    assert [row | {"clientID": "", "nodeID": ""} for row in after] == [
        row | {"clientID": "", "nodeID": ""} for row in before
    ]
    verdicts = [f"/sandboxes/{box}/network/explain?host=8.8.8.8" for box in (plain, writer)]
    assert [mover.call("GET", path)["allowed"] for path in verdicts] == [False, True]
    assert mover.shell(plain, "echo $KEPT") == "yes\n"
    assert mover.shell(writer, "cat /first/file /second/file") == "onetwo"
    assert mover.read_volume(first, "/file") == "one"
    assert [mover.resume(box) for box in (sleeper, paused)] == [mover.kept()] * 2
    assert mover.holders(sleeper) == mover.holders(writer)
    assert mover.shell(sleeper, "cat /second/file") == "two"
    for box in (plain, writer, sleeper, paused):
        mover.check(box)


def test_what_has_nowhere_to_go_stays_untouched(mover):
    volume = mover.volume_on("a", "stuck")
    boxes = [mover.start_on("a"), mover.start_on("a", volumeMounts=mounts(stuck="/stuck"))]
    boots = [mover.shell(box, "cat /proc/sys/kernel/random/boot_id") for box in boxes]
    report = mover.drain("a", "incomplete")
    assert set(report) == {*boxes, volume["volumeID"]}
    assert all(
        item["outcome"] == "stayed" and "cordoned" in item["reason"] for item in report.values()
    )
    assert boots == [mover.shell(box, "cat /proc/sys/kernel/random/boot_id") for box in boxes]

    mover.refused(503, "cordoned", "POST", "/v2/sandboxes", {"templateID": mover.templates.name})
    mover.pause(boxes[0], memory=False)
    mover.resume(boxes[0])
    assert mover.holders(boxes[0]) == ["a"]
    mover.refused(404, "node nowhere was not found", "POST", "/nodes/nowhere/drain")


@pytest.mark.slow
def test_a_node_that_refuses_a_sandbox_sends_it_back(own_mover, tmp_path):
    mover, node = own_mover, own_mover.machines["a"]
    (tmp_path / "lent").mkdir()
    node.kill("nodelet")
    node.env["CUBE_HOST_FOLDERS_ALLOW"] = f"lent={tmp_path}/lent"
    node.up()
    mover.machines.await_state("a", "ready")
    box = mover.start_on("a", volumeMounts=[{"name": "host:lent", "path": "/lent"}])
    mover.open_only(*NODES)
    item = mover.drain("a", "incomplete")[box]
    assert item["outcome"] == "stayed" and "no host folder" in item["reason"]
    assert mover.holders(box) == ["a"]
    mover.check(box)


@pytest.mark.slow
def test_saved_state_outlives_its_node(own_mover):
    mover = own_mover
    first, second = mover.start_on("a"), mover.start_on("a")
    snapshot = mover.snapshot(first)
    mover.pause(first)
    mover.pause(second)
    mover.open_only(*NODES)

    with mover.machines.partition("a"):
        mover.machines.await_state("a", "silent", "lost")
        assert mover.resume(first) == mover.kept()
        mover.shell(first, "echo new >/tmp/new")
    wait_until(lambda: "a" not in mover.holders(first), "the old copy to go")
    assert mover.shell(first, "cat /tmp/new") == "new\n"

    mover.machines["a"].ctl("down")
    mover.cluster.ctl("node", "remove", "a", "--force")
    assert mover.resume(second) == mover.kept()
    mover.check(second)
    mover.check(mover.create(templateID=snapshot), written_by=first)
    dockerfile = f"FROM template:{mover.templates.name}\nRUN cat /mark >/copy"
    mover.templates.build(dockerfile=dockerfile, name="child")
    assert mover.templates.run("cat /copy", "child") == mover.mark


@pytest.mark.slow
def test_a_damaged_object_is_sent_again_by_the_node_that_made_it(own_mover):
    mover = own_mover
    for number, path in enumerate(mover.cluster.home.glob("scheduler/store/*/??/*")):
        if number % 2:
            path.unlink()
        else:
            path.write_bytes(b"damaged")
    mover.check(mover.start_on("b"))
    assert mover.call("GET", "/store")["unsent"] == 0


@pytest.mark.slow
@pytest.mark.parametrize("program", ["scheduler", "nodelet"])
def test_a_drain_that_is_cut_short_at_any_step_loses_nothing(own_mover, program):
    """Each round kills the daemon when the scheduler has logged one more step of the drain."""
    mover, control = own_mover, own_mover.cluster
    mover.volume_on("a", "data")
    boxes = [mover.start_on("a"), mover.start_on("a", volumeMounts=mounts(data="/data"))]
    ends = [mover.call("GET", f"/sandboxes/{box}")["endAt"] for box in boxes]
    source, target = "a", "b"
    for step in range(1, 11):
        mover.shell(boxes[1], f"echo {step} >>/data/steps")
        mover.shell(boxes[0], f"echo {step} >>/tmp/steps")
        mover.open_only(target)
        goal = control.log("scheduler").count("\n") + step
        mover.call("POST", f"/nodes/{source}/drain")
        wait_until(
            lambda goal=goal, source=source: control.log("scheduler").count("\n") >= goal
            or mover.call("GET", f"/nodes/{source}/drain")["state"] != "running"
        )
        victim = control if program == "scheduler" else mover.machines[[source, target][step % 2]]
        victim.kill(program)
        victim.up()

        def drained(source=source):
            return control.ctl("node", "drain", source, check=False).returncode == 0

        wait_until(drained, "a drain to finish")
        steps = "".join(f"{n + 1}\n" for n in range(step))
        for box, end, path in zip(boxes, ends, ["/tmp/steps", "/data/steps"], strict=True):
            info = mover.call("GET", f"/sandboxes/{box}")
            assert (info["state"], info["endAt"]) == ("running", end), step
            assert mover.shell(box, f"cat {path}") == steps
            wait_until(lambda box=box, target=target: mover.holders(box) == [target], "one owner")
        source, target = target, source


@pytest.mark.slow
def test_what_one_machine_saved_is_sent_when_a_second_joins_and_back(new_machines, tmp_path):
    machines = new_machines()
    mover = Mover(machines, tmp_path)
    mover.build()
    box = mover.start()
    mover.pause(box, memory=False)
    assert mover.tidy()["chunks"] == 0
    assert "no other node" in mover.drain("local", "incomplete")[box]["reason"]

    machines.add(a="node")
    wait_until(lambda: mover.call("GET", "/store")["unsent"] == 0, "the first node's data")
    mover.resume(box)
    assert mover.holders(box) == ["a"]
    mover.check(box)
    snapshot = mover.snapshot(box)
    mover.pause(box)

    machines["a"].ctl("down")
    machines.control.ctl("node", "remove", "a", "--force")
    mover.call("POST", "/nodes/local/uncordon")
    mover.resume(box)
    mover.check(box)
    mover.check(mover.create(templateID=snapshot), written_by=box)


@pytest.mark.slow
@pytest.mark.only("container", "it looks at a container's layers")
def test_a_sandbox_keeps_its_image_where_the_built_in_differs(own_mover, tmp_path):
    mover, odd = own_mover, own_mover.machines["b"]
    ours, theirs = Path(os.environ["CUBE_CACHE"], "templates/base"), tmp_path / "templates/other"
    theirs.mkdir(parents=True)
    theirs.with_name("base").symlink_to("other")
    (theirs / "template.json").write_text('{"version": 1, "layers": ["0.erofs"]}')
    shutil.copy(next(mover.machines["a"].home.glob("node/templates/*/0.erofs")), theirs)
    odd.kill("nodelet")
    # `cubectl up` would make the template again.
    log = '"$CUBE_HOME/log/cube-nodelet.log"'
    odd.shell(f"CUBE_CACHE={tmp_path} setsid -f {odd.bin}/cube-nodelet >>{log} 2>&1")
    mover.machines.await_state("b", "ready")
    assert mover.shell(mover.start_on("b", templateID="base"), "cat /mark") == mover.mark

    box = mover.start_on("a", templateID="base")
    release = mover.shell(box, "cat /etc/os-release")
    for name in ["b", "local"]:
        mover.pause(box, memory=False)
        mover.open_only(name)
        mover.resume(box)
        assert mover.holders(box) == [name]
        assert mover.shell(box, "cat /etc/os-release") == release
    fetched = re.findall(r"is on node (\w+), which fetched (\d+)", mover.cluster.log("scheduler"))
    layer_chunks = (ours / "0.erofs").stat().st_size >> 22
    assert [(name, int(count) > layer_chunks / 2) for name, count in fetched] == [
        ("b", True),
        ("local", False),
    ]
