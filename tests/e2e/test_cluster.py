"""Three nodes and a second gateway and proxy, each joined from a network namespace of its own."""

import contextlib
import hashlib
import os
import re
import signal
import socket
import ssl
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import httpx
import pytest
from e2b import Sandbox, Volume, VolumeException
from harness import ROOT, Api, scaled, wait_until
from harness.link import FORBIDDEN, Link, LocalLink, Refused
from harness.machines import NODE_PORT, SCHEDULER_PORT
from harness.store import Saver
from websockets.sync.client import connect

pytestmark = pytest.mark.on_host
NODES = ["a", "b", "c"]


@pytest.fixture(scope="module")
def site(new_module_machines):
    """The first certificates, of the control machine and of `edge`, last only 20 seconds."""
    machines = new_module_machines(
        CUBE_CLUSTER_SILENT_SECONDS=6,
        CUBE_CLUSTER_LOST_SECONDS=6,
        CUBE_CLUSTER_CERTIFICATE_SECONDS=scaled(20),
    )
    [edge] = machines.add(edge="gateway,proxy")
    machines.first_identity = edge.identity("proxy").read_text()
    del machines.control.env["CUBE_CLUSTER_CERTIFICATE_SECONDS"]
    machines.control.kill("scheduler", signal.SIGTERM)
    machines.control.up()
    machines.add(**dict.fromkeys(NODES, "node"))
    return machines


@pytest.fixture(scope="module")
def saver(site, tmp_path_factory):
    """Its template is small, since what is saved is sent to the store, image and all."""
    client = Saver(site["edge"], tmp_path_factory.mktemp("template"))
    wait_until(lambda: client.send("GET", "/ready").is_success)
    client.build()
    return client


@pytest.fixture
def api(site):
    """An operator at the second gateway."""
    for name in ["local", *NODES]:
        site.await_state(name, "ready")
    client = Api(site["edge"])
    wait_until(lambda: client.send("GET", "/ready").is_success)
    yield client
    for sandbox_id in site.api.sandbox_ids():
        site.api.send("DELETE", f"/sandboxes/{sandbox_id}")


def create_on(api, node, **options):
    return api.create(nodeLabels={"name": node}, **options)


def attach(machine, sandbox_id):
    return Sandbox.connect(sandbox_id, request_timeout=scaled(120), **machine.urls)


def run(box, command):
    return box.commands.run(command, timeout=scaled(120)).stdout


def describe(api, sandbox_id):
    return api.call("GET", f"/sandboxes/{sandbox_id}")


def on_disks(site):
    return sorted(found for machine in site.by_name.values() for found in machine.sandbox_ids())


def serve(machine, sandbox_id, certificate=""):
    """Starts port_server.py, and returns its URL at that machine's proxy."""
    box = attach(machine, sandbox_id)
    box.files.write("server.py", Path(__file__).with_name("port_server.py").read_text())
    box.files.write("server.pem", certificate)
    command = f"python3 server.py 8000 {'server.pem' if certificate else ''}"
    box.commands.run(command, background=True, timeout=0).disconnect()
    url = f"{machine.proxy_url}/sandbox/{sandbox_id}/8000"
    wait_until(lambda: get(url + "/").is_success, "the server")
    return url


def get(url):
    return httpx.get(url, verify=False, timeout=scaled(60))


def test_sandboxes_spread_and_are_reached_through_either_gateway_and_proxy(site, api):
    made = [api.create() for _ in range(8)]
    by_node = {describe(api, sandbox_id)["clientID"]: sandbox_id for sandbox_id in made}
    assert by_node.keys() == {"local", *NODES}
    for node, sandbox_id in by_node.items():
        assert sandbox_id in site[node].sandbox_ids()
        attach(site.control, sandbox_id).files.write("note", node)
        assert run(attach(site["edge"], sandbox_id), "cat note") == node
    closed = get(f"{site['edge'].proxy_url}/sandbox/{by_node['a']}/8000/")
    assert closed.status_code == 502 and "port is not open" in closed.text


def test_each_machine_runs_and_shows_only_its_roles(site, api):
    def programs(name):
        return re.findall(r"^cube-(\w+)", site[name].ctl("status").stdout, re.MULTILINE)

    assert programs("a") == ["vswitch", "nodelet"] and programs("edge") == ["proxy", "api"]
    assert [node["nodeID"] for node in api.call("GET", "/nodes")] == [*NODES, "local"]
    assert re.search(r"^edge +gateway,proxy +ready", site.control.ctl("node", "list").stdout, re.M)
    assert f"{site['a'].address}:{NODE_PORT}" in site.control.ctl("node", "show", "a").stdout
    api.refused(404, "not found", "GET", "/nodes/nobody")
    api.new_team().refused(403, "", "POST", "/join-tokens")


def test_a_partition_heals_with_no_duplicate_and_no_leak(site, api, saver):
    for name in ["local", "b", "c"]:
        api.call("POST", f"/nodes/{name}/cordon")
    try:
        moved = saver.start()
    finally:
        for name in ["local", "b", "c"]:
            api.call("POST", f"/nodes/{name}/uncordon")
    saver.pause(moved, memory=False)
    kept, killed = create_on(api, "a"), create_on(api, "a")
    pid = attach(site.control, kept).commands.run("sleep 9999", background=True, timeout=0).pid
    with ThreadPoolExecutor() as pool, site.partition("a"):
        # The node is still thought to be there, so these are sent to it, and get no answer.
        body = {"templateID": "base", "nodeLabels": {"name": "a"}}
        doomed = pool.submit(api.send, "POST", "/v2/sandboxes", body)
        racing = [pool.submit(api.create) for _ in range(6)]
        unreached = pool.submit(get, f"{site['edge'].proxy_url}/sandbox/{kept}/8000/")
        wait_until(lambda: describe(api, kept).get("lost"), "the sandbox to be reported lost")
        assert site.state("a") == "lost"
        api.refused(503, "is lost", "POST", f"/sandboxes/{kept}/connect", {"timeout": 3600})
        api.call("DELETE", f"/sandboxes/{killed}")
        elsewhere = [result.result() for result in racing] + [api.create()]
        assert "a" not in {describe(api, sandbox_id)["clientID"] for sandbox_id in elsewhere}
        assert doomed.result().status_code == unreached.result().status_code == 503
        saver.resume(moved)
        assert on_disks(site).count(moved) == 2 and killed in site["a"].sandbox_ids()

    wanted = sorted([kept, moved, *elsewhere])
    wait_until(lambda: not any(row.get("lost") for row in api.call("GET", "/v2/sandboxes")))
    wait_until(lambda: on_disks(site) == wanted, "each sandbox to be on one node")
    assert sorted(api.sandbox_ids()) == wanted
    saver.check(moved)
    assert [process.pid for process in attach(site["edge"], kept).commands.list()] == [pid]
    assert api.call("GET", "/nodes/a")["usage"]["sandboxes"] == 1
    assert describe(api, create_on(api, "a"))["clientID"] == "a"


def test_running_sandboxes_keep_serving_while_the_scheduler_is_down(site, api):
    sandbox_id = create_on(api, "b")
    url = serve(site["edge"], sandbox_id).replace(site["edge"].proxy_url, site.control.proxy_url)
    # A proxy that has never been asked for it learns of it in the background.
    site.control.kill("proxy", signal.SIGTERM)
    site.control.up()
    wait_until(lambda: get(site.control.proxy_url + "/ready").status_code == 204)

    site.control.kill("scheduler")
    try:
        api.refused(503, "the scheduler is not reachable", "GET", f"/sandboxes/{sandbox_id}")
        assert get(url + "/").is_success
        assert get(site["edge"].proxy_url + "/health").status_code == 204
        assert get(site["edge"].proxy_url + "/ready").status_code == 503
    finally:
        site.control.up()


def test_streams_cross_machines_at_the_pace_of_the_reader(site, api):
    sandbox_id = create_on(api, "c")
    url = serve(site["edge"], sandbox_id)
    box, data = attach(site["edge"], sandbox_id), os.urandom(8 << 20)

    def mebibytes_sent():
        return int(run(box, "grep lo: /proc/net/dev").split()[1]) >> 20

    with httpx.Client(base_url=url, verify=False, timeout=scaled(60)) as client:
        assert client.post("/", content=data).json() == hashlib.sha256(data).hexdigest()
        with client.stream("GET", "/zeros/100000") as reply:
            next(reply.iter_raw())
            moved = wait_until(lambda: (once := mebibytes_sent()) == mebibytes_sent() and once)
            assert moved < 100
        with client.stream("GET", "/hold/client"):
            pass
        wait_until(lambda: box.files.exists("/tmp/left-client"), "the server to see the close")
        with pytest.raises(httpx.RemoteProtocolError):
            client.get("/cut")
    with connect(url.replace("http", "ws") + "/socket", proxy=None) as websocket:
        websocket.send("both ways")
        assert websocket.recv(scaled(60)) == "both ways"

    pem = "".join((site.home / f"tls/server.{kind}").read_text() for kind in ("pem", "key"))
    serve(site["edge"], create_on(api, "c", network={"httpsPorts": [8000]}), pem)


def test_volumes_and_build_files_go_through_another_machines_gateway(site, api, saver):
    made = api.call("POST", "/volumes", {"name": uuid.uuid4().hex, "sizeMB": 16})
    volume = Volume(made["volumeID"], made["name"], made["token"])
    where, data = {"api_url": site["edge"].api_url}, os.urandom(3 << 20)
    volume.write_file("/data", data, **where)
    assert volume.read_file("/data", format="bytes", **where) == data
    with pytest.raises(VolumeException, match="space|full"):
        volume.write_file("/large", bytes(40 << 20), **where)
    mounted = api.create(volumeMounts=[{"name": made["name"], "path": "/mnt/v"}])
    digest = hashlib.sha256(data).hexdigest()
    assert digest in run(attach(site["edge"], mounted), "sha256sum /mnt/v/data")

    templates = saver.templates
    templates.write({"data": data})
    templates.build(dockerfile=f"FROM template:{templates.name}\nCOPY data /data\n", name="copied")
    assert hashlib.md5(data).hexdigest() in templates.run("md5sum /data", "copied")


def test_a_token_works_once_and_only_in_time_and_for_its_own_cluster(site):
    late = site.token("--ttl", 1, "--roles", "proxy")
    late_ends = site.api.call("POST", "/join-tokens", {"ttlSeconds": 1})["expiresAt"]
    token, first, second = site.token("--roles", "proxy"), site.blank("one"), site.blank("two")

    def refusal(machine, text, *options):
        done = machine.join(text, "--no-start", *options, check=False)
        assert done.returncode == 1 and not machine.identity("proxy").exists()
        return done.stderr

    assert "not a whole join token" in refusal(first, token[:50])
    assert "belongs to another cluster" in refusal(first, re.sub(r"\w{64}@", "0" * 64 + "@", token))
    assert "has joined" in refusal(first, token, "--name", "a")
    assert "control machine's" in refusal(first, token, "--name", "local")
    assert "is for the name" in refusal(first, site.token("--name", "z"), "--name", "one")
    first.ctl("join", "-", "--name", "one", "--no-start", input=f"\ufeff{token} \r\n")
    assert first.identity("proxy").stat().st_mode & 0o077 == 0
    assert not first.identity("node").exists()
    assert "has been used" in refusal(second, token, "--name", "two")
    wait_until(lambda: datetime.now(UTC) > datetime.fromisoformat(late_ends))
    assert "has expired" in refusal(second, late, "--name", "two")
    site.api.refused(400, "role", "POST", "/join-tokens", {"roles": ["scheduler"]})


def test_certificates_are_renewed_with_new_keys(site, api):
    def key_of(text):
        return text.partition("END PRIVATE KEY")[0]

    identity = site["edge"].identity("proxy")
    wait_until(lambda: key_of(identity.read_text()) != key_of(site.first_identity), "a new key")
    assert run(attach(site["edge"], create_on(api, "local")), "echo renewed") == "renewed\n"


def test_removing_a_machine_cuts_its_connections_and_keeps_it_out(site, api):
    extra, worker = site.add(extra="proxy", worker="node")
    sandbox_id, abandoned = create_on(api, "a"), create_on(api, "worker")
    url = serve(site.control, sandbox_id).replace(site.control.proxy_url, extra.proxy_url)
    with httpx.stream("GET", url + "/events", verify=False, timeout=scaled(60)) as stream:
        site.control.ctl("node", "remove", "extra")
        with pytest.raises(httpx.RemoteProtocolError):
            stream.read()
    assert "has been removed" in get(url + "/").text
    with pytest.raises(Refused, match="has been removed"):
        Link(site["a"].address, NODE_PORT, extra.identity("proxy"), "tunnel")

    api.refused(409, "1 running", "DELETE", "/nodes/worker")
    api.refused(409, "control machine", "DELETE", "/nodes/local?force=true")
    with Link(site.control.address, SCHEDULER_PORT, worker.identity("node")) as link:
        api.call("DELETE", "/nodes/worker?force=true")
        with pytest.raises(OSError):
            link.call("Members/Sync")
    assert api.state(abandoned) is None
    assert "has been removed" in worker.ctl("up", check=False).stderr
    worker.join(site.token())
    wait_until(lambda: not worker.sandbox_ids(), "what was given up to be removed")
    api.call("DELETE", "/nodes/worker")


def all_methods():
    return [
        f"{service}/{method}"
        for path in (ROOT / "proto").glob("*.proto")
        for service, body in re.findall(r"^service (\w+) {(.*?)^}", path.read_text(), re.M | re.S)
        for method in re.findall(r"^ *rpc (\w+)", body, re.M)
    ]


def is_forbidden(link, method):
    """The body is malformed, so a call that is allowed does nothing."""
    with pytest.raises(Refused) as refusal:
        link.call(method, b"\xff")
    return refusal.value.code == FORBIDDEN


def test_a_daemon_may_call_only_what_its_role_needs(site):
    def allowed(machine, role):
        with Link(site.control.address, SCHEDULER_PORT, site[machine].identity(role)) as link:
            return {method for method in all_methods() if not is_forbidden(link, method)}

    common = {"Members/Sync", "Members/Probe"}
    node = {"NodeRegistry/Heartbeat", "Secrets/Reveal"}
    proxy = {method for method in all_methods() if method.startswith("Routes/")}
    assert allowed("a", "node") == common | node
    assert allowed("edge", "proxy") == common | proxy
    assert allowed("edge", "gateway") == set(all_methods()) - node - proxy

    services = {"node": [], "proxy": ["tunnel"], "gateway": ["volumes"]}
    for role, offered in services.items():
        identity = site["a" if role == "node" else "edge"].identity(role)
        with Link(site["b"].address, NODE_PORT, identity) as link:
            assert all(is_forbidden(link, method) for method in all_methods())
        for service in {"tunnel", "volumes", "join"} - {*offered}:
            with pytest.raises(Refused, match="not offered"):
                Link(site["b"].address, NODE_PORT, identity, service)


def test_the_control_machines_proxy_is_held_to_its_role_too(site):
    user = (site.home / "proxy").stat().st_uid
    with LocalLink(site.home / "run/scheduler.sock", user) as link:
        assert not is_forbidden(link, "Routes/Find") and is_forbidden(link, "Teams/CreateKey")
        with pytest.raises(Refused, match="cannot be a 'gateway'"):
            link.call("Members/Sync", {2: "a key", 3: "gateway", 4: "control"})


def test_a_node_speaks_only_for_itself(site, api):
    for name in ["given", "other"]:
        api.call("POST", "/secrets", {"name": name, "value": "v", "metadata": {"hosts": "x.test"}})
    own, foreign = (create_on(api, n, envVars={"K": "${e2b.secrets.given}"}) for n in "ab")

    def reveal(sandbox_id, name, team="default"):
        return link.call(
            "Secrets/Reveal", {1: team, 2: {1: f"${{e2b.secrets.{name}}}"}, 3: sandbox_id}
        )

    with Link(site.control.address, SCHEDULER_PORT, site["a"].identity("node")) as link:
        for node in ["b", "local", "new"]:
            with pytest.raises(Refused, match=f"node a cannot speak for node {node}"):
                link.call("NodeRegistry/Heartbeat", {1: {1: node}})
        assert reveal(own, "given") == {1: b"v"}
        for arguments in [(own, "other"), (foreign, "given"), (own, "given", "another")]:
            with pytest.raises(Refused) as refusal:
                reveal(*arguments)
            assert refusal.value.code == FORBIDDEN
    assert api.state(foreign) == "running"


def test_plain_text_and_other_authorities_are_refused(site, tmp_path):
    subject = "/CN=control/OU=scheduler/serialNumber=control"
    forged = tmp_path / "forged.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout - -subj"
    forged.write_bytes(subprocess.run([*make.split(), subject], capture_output=True).stdout)
    public = tmp_path / "public.pem"
    public.write_text("".join((site.home / f"tls/server.{k}").read_text() for k in ("pem", "key")))

    for place in [(site.control.address, SCHEDULER_PORT), (site["a"].address, NODE_PORT)]:
        with socket.create_connection(place, scaled(60)) as plain, contextlib.suppress(OSError):
            plain.sendall(b"\0\0\0\x07\x08\x01\x12\x03rpc")
            assert plain.recv(1) in (b"", b"\x15"), "a TLS alert, or nothing"
        for identity in [forged, public]:
            with pytest.raises((ssl.SSLError, ConnectionError)):
                Link(*place, identity)
        with pytest.raises(Refused, match="not offered to a stranger"):
            Link(*place, None)
