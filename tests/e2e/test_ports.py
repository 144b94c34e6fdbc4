"""Reaching a sandbox's ports through the proxy, in each protocol and by each kind of address."""

import contextlib
import hashlib
import os
import random
import socket
import ssl
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor

import h2.connection
import h2.errors
import h2.events
import httpx
import pytest
from e2b import Sandbox
from harness import scaled, wait_until
from harness.serving import start_server
from harness.usage import resident_mib
from websockets.sync.client import connect

PORT = 8000


def trust(cluster):
    return ssl.create_default_context(cafile=cluster.home / "tls/ca.pem")


def open_client(cluster, box, protocol="plain", port=PORT):
    if protocol == "plain":
        base = f"http://{port}-{box.sandbox_id}.cubicle.localhost:{cluster.port + 1}"
    else:
        base = f"https://{box.get_host(port)}"
    return httpx.Client(
        base_url=base, http2=protocol == "h2", verify=trust(cluster), timeout=scaled(60)
    )


@contextlib.contextmanager
def serving(certificate=None, **options):
    """A sandbox in which port_server.py listens, on 127.0.0.1 only."""
    with Sandbox.create(timeout=3600, request_timeout=scaled(120), **options) as box:
        if certificate:
            box.files.write("server.pem", certificate)
        start_server(box, "port_server.py", PORT, "server.pem" if certificate else "")
        yield box


@pytest.fixture(scope="module")
def served(cluster):
    with serving() as box:
        yield box


@pytest.fixture(params=["plain", "tls", "h2"])
def client(request, cluster, served):
    with open_client(cluster, served, request.param) as opened:
        version = "HTTP/2" if request.param == "h2" else "HTTP/1.1"
        assert opened.get("/").http_version == version
        yield opened


@pytest.fixture
def proxy(cluster):
    with httpx.Client(base_url=cluster.proxy_url, verify=False, timeout=scaled(60)) as opened:
        yield opened


def test_a_request_arrives_as_it_was_sent(client):
    seen = client.get("/a%2Fb/../c?x=%20&y", headers=[("Cookie", "a=1"), ("X-Mine", "v")]).json()
    assert seen["path"] == "/c?x=%20&y" and seen["x-mine"] == "v" and seen["cookie"] == "a=1"
    assert seen["host"] == seen["x-forwarded-host"] == client.base_url.netloc.decode()
    assert seen["x-forwarded-proto"] == client.base_url.scheme
    assert seen["x-forwarded-for"] == "127.0.0.1"


def test_the_sdk_headers_name_a_port(proxy, served):
    headers = {"E2b-Sandbox-Id": served.sandbox_id, "E2b-Sandbox-Port": str(PORT)}
    seen = proxy.get("/here", headers=headers).json()
    assert seen["path"] == "/here" and "e2b-sandbox-id" not in seen


def test_a_path_prefix_names_a_port_and_redirects_stay_under_it(proxy, served):
    prefix = f"/sandbox/{served.sandbox_id}/{PORT}"
    seen = proxy.get(f"{prefix}?q=1", follow_redirects=True).json()
    assert seen["path"] == "/?q=1" and seen["x-forwarded-prefix"] == prefix
    assert proxy.get(f"{prefix}/moved", follow_redirects=True).json()["path"] == "/there"


@pytest.mark.parametrize(
    "path, headers, cause",
    [
        ("/", {}, "names no sandbox"),
        ("/", {"E2b-Sandbox-Id": "abc"}, "E2b-Sandbox-Port is missing"),
        ("/", {"Host": "70000-abc.example.org"}, "'70000' is not a port"),
        ("/sandbox/A_B/80/", {}, "'A_B' is not a sandbox id"),
    ],
)
def test_a_bad_address_is_named(proxy, path, headers, cause):
    reply = proxy.get(path, headers=headers)
    assert reply.status_code == 400 and cause in reply.json()["message"]


@pytest.mark.lab
def test_a_closed_port_and_a_dead_sandbox_are_told_apart(cluster, sandbox):
    with open_client(cluster, sandbox, "h2", port=8123) as client:
        reply = client.get("/")
        assert reply.status_code == 502
        assert "port is not open" in reply.json()["message"] and "8123" in reply.json()["message"]
        sandbox.kill()
        reply = client.get("/")
        assert reply.status_code == 502 and reply.json()["message"] == "The sandbox was not found"


def test_events_arrive_one_by_one(client):
    with client.stream("GET", "/events") as stream:
        lines = (line for line in stream.iter_lines() if line)
        for word in "one", "two":
            client.get(f"/emit/{word}")
            assert next(lines) == f"data: {word}"
        client.get("/emit/end")
        assert list(lines) == []


@pytest.mark.parametrize("scheme", ["ws", "wss"])
def test_a_websocket_carries_both_ways(cluster, served, scheme):
    port, options = (1, {}) if scheme == "ws" else (3, {"ssl": trust(cluster)})
    url = f"{scheme}://{PORT}-{served.sandbox_id}.cubicle.localhost:{cluster.port + port}/socket"
    with connect(url, open_timeout=scaled(60), close_timeout=scaled(60), **options) as link:
        for message in "text", b"\x00\xff":
            link.send(message)
            assert link.recv(scaled(60)) == message
    assert link.close_code == 1000


def test_long_uploads_arrive_whole(client):
    data = random.Random(1).randbytes(5 << 20)
    pieces = (data[at : at + 100_000] for at in range(0, len(data), 100_000))
    for content in data, pieces:
        assert client.post("/", content=content).json() == hashlib.sha256(data).hexdigest()


def test_a_reply_may_come_before_the_upload_ends(client):
    assert client.post("/refuse", content=bytes(3 << 20)).status_code == 413
    assert client.get("/").status_code == 200


def test_a_server_that_breaks_off_is_not_passed_off_as_whole(client):
    with pytest.raises(httpx.TransportError):
        client.get("/cut")


def test_a_server_that_speaks_no_http_is_a_502(client):
    reply = client.get("/garbage")
    assert reply.status_code == 502 and f"port {PORT}" in reply.json()["message"]


@pytest.mark.on_host
def test_a_slow_reader_holds_the_server_back(cluster, client):
    before = resident_mib(cluster.pid("proxy"))
    with client.stream("GET", "/zeros/4000") as stream:
        received = 0
        for piece in stream.iter_raw():
            received += len(piece)
            if received > 24 << 20:
                break
        assert resident_mib(cluster.pid("proxy")) - before < 20


@pytest.mark.parametrize("protocol", ["plain", "tls", "h2"])
def test_the_server_learns_that_the_client_closed(cluster, served, protocol):
    name = uuid.uuid4().hex
    with open_client(cluster, served, protocol) as client, client.stream("GET", f"/hold/{name}"):
        assert not served.files.exists(f"/tmp/left-{name}")
    wait_until(lambda: served.files.exists(f"/tmp/left-{name}"))


class Http2:
    """One connection, for what httpx does not let a caller do."""

    def __init__(self, cluster, box):
        context = trust(cluster)
        context.set_alpn_protocols(["h2"])
        self.host = box.get_host(PORT)
        raw = socket.create_connection(("127.0.0.1", cluster.port + 3), scaled(60))
        self.socket = context.wrap_socket(raw, server_hostname=self.host.partition(":")[0])
        self.state = h2.connection.H2Connection()
        self.state.initiate_connection()

    def get(self, path, *fields):
        stream = self.state.get_next_available_stream_id()
        head = [(":method", "GET"), (":scheme", "https"), (":authority", self.host)]
        self.state.send_headers(stream, [*head, (":path", path), *fields], end_stream=True)
        return stream

    def until(self, kind, count=1):
        """Every event up to the `count`th of that kind."""
        events = []
        while sum(isinstance(event, kind) for event in events) < count:
            self.socket.sendall(self.state.data_to_send())
            data = self.socket.recv(65536)
            assert data, f"closed after {events}"
            events += self.state.receive_data(data)
        return events


@pytest.fixture
def http2(cluster, served):
    link = Http2(cluster, served)
    with link.socket:
        yield link


def test_a_reset_ends_one_stream_and_no_other(http2, served):
    names = [uuid.uuid4().hex for _ in range(2)]
    streams = [http2.get(f"/hold/{name}") for name in names]
    http2.until(h2.events.ResponseReceived, 2)
    http2.state.reset_stream(streams[0], h2.errors.ErrorCodes.CANCEL)
    http2.get("/")
    http2.until(h2.events.StreamEnded)
    wait_until(lambda: served.files.exists(f"/tmp/left-{names[0]}"))
    assert not served.files.exists(f"/tmp/left-{names[1]}")


def test_split_cookies_are_joined_and_too_many_fields_refused(http2):
    http2.get("/", ("cookie", "a=1"), ("cookie", "b=2"))
    events = http2.until(h2.events.StreamEnded)
    assert b'"a=1; b=2"' in b"".join(getattr(event, "data", b"") for event in events)
    http2.get("/", *((f"x-{number}", "v") for number in range(200)))
    assert (b":status", b"431") in [
        field for e in http2.until(h2.events.StreamEnded) for field in getattr(e, "headers", [])
    ]


def test_one_connection_carries_many_streams(http2):
    for number in range(60):
        http2.get(f"/{number}")
    events = http2.until(h2.events.StreamEnded, 60)
    heads = [event.headers for event in events if isinstance(event, h2.events.ResponseReceived)]
    assert [dict(head)[b":status"] for head in heads] == [b"200"] * 60


@pytest.mark.on_host
def test_cancelled_and_damaged_streams_leave_nothing_behind(cluster, served):
    def descriptors():
        return len(os.listdir(f"/proc/{cluster.pid('proxy')}/fd"))

    before = descriptors()
    chance = random.Random(3)
    for _ in range(30):
        link = Http2(cluster, served)
        link.get("/hold/damaged")
        link.until(h2.events.ResponseReceived)
        for path in chance.choices(["/", "/zeros/8", "/hold/damaged"], k=6):
            stream = link.get(path)
            if chance.random() < 0.5:
                link.state.reset_stream(stream)
        frames = bytearray(link.state.data_to_send())
        frames[chance.randrange(len(frames))] = chance.randrange(256)
        with link.socket, contextlib.suppress(OSError):
            link.socket.sendall(frames)
            link.socket.settimeout(0.01)
            link.socket.recv(65536)
    wait_until(lambda: descriptors() <= before)


def test_the_gateway_speaks_http2(cluster):
    with httpx.Client(http2=True, verify=trust(cluster), timeout=scaled(60)) as client:
        url = f"https://api.cubicle.localhost:{cluster.port + 2}/v2/sandboxes"
        reply = client.get(url, headers={"X-API-Key": cluster.key})
    assert (reply.http_version, reply.status_code) == ("HTTP/2", 200)


@pytest.mark.old_sdk
def test_the_sdk_works_by_host_name_over_tls(cluster):
    """In a new process, since the SDK keeps the authorities that it first loaded."""
    script = f"""if True:
        import e2b, random
        data = random.Random(2).randbytes(3 << 20)
        with e2b.Sandbox.create(request_timeout={scaled(120)}) as box:
            assert box.envd_api_url.startswith("https://49983-")
            box.files.write("data", data)
            assert box.files.read("data", format="bytes") == data
            print(box.commands.run("wc -c <data", timeout={scaled(60)}).stdout)
    """
    env = {name: value for name, value in cluster.env.items() if name != "E2B_SANDBOX_URL"}
    assert int(subprocess.check_output([sys.executable, "-c", script], env=env)) == 3 << 20


def test_private_traffic_needs_its_token_and_the_host_can_be_masked(cluster):
    network = {"allow_public_traffic": False, "mask_request_host": "inner:${PORT}"}
    with serving(network=network) as box, open_client(cluster, box) as client:
        for headers in {}, {"e2b-traffic-access-token": "wrong"}:
            assert client.get("/", headers=headers).status_code == 403
        seen = client.get("/", headers={"e2b-traffic-access-token": box.traffic_access_token})
        assert seen.json()["host"] == f"inner:{PORT}"
        assert box.traffic_access_token not in seen.text


def test_a_port_may_speak_tls_inside(cluster):
    pem = "".join((cluster.home / f"tls/server.{kind}").read_text() for kind in ("pem", "key"))
    with serving(pem, network={"https_ports": [PORT]}) as box, open_client(cluster, box) as client:
        assert client.get("/inner").json()["path"] == "/inner"


@pytest.mark.parametrize("port, path", [(49983, "/envs"), (49999, "/execute")])
def test_envd_and_the_interpreter_need_the_access_token(cluster, served, port, path):
    with open_client(cluster, served, port=port) as client:
        for headers in {}, {"X-Access-Token": "wrong"}:
            assert client.get(path, headers=headers).status_code == 401


def test_the_control_routes_of_envd_are_out_of_reach(cluster, served):
    token = cluster.api("GET", f"/sandboxes/{served.sandbox_id}").json()["envdAccessToken"]
    with open_client(cluster, served, port=49983) as client:
        for path in "/init", "/freeze", "/unfreeze":
            assert client.post(path, headers={"X-Access-Token": token}).status_code == 404


@pytest.mark.old_sdk
def test_a_signed_url_finds_its_sandbox_without_an_id(proxy, served, sandbox):
    for box in served, sandbox:
        url = box.upload_url("a b+c.txt", use_signature_expiration=3600)
        assert box.sandbox_id not in url
        assert proxy.post(url, files={"file": box.sandbox_id}).status_code == 200
    for box in served, sandbox:
        assert proxy.get(box.download_url("a b+c.txt")).text == box.sandbox_id
    assert proxy.get(served.download_url("a b+c.txt").replace("txt", "txu")).status_code == 401
    assert proxy.get(served.download_url("x", use_signature_expiration=-5)).status_code == 401


def test_a_browser_may_call_the_shared_address(proxy):
    asked = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "x-a"}
    reply = proxy.options("/process.Process/Start", headers=asked)
    assert reply.status_code == 204 and reply.headers["Access-Control-Allow-Headers"] == "x-a"


def test_only_an_admitted_request_resumes_a_sandbox(cluster):
    lifecycle = {"on_timeout": "pause", "auto_resume": True}
    with (
        serving(lifecycle=lifecycle, network={"allow_public_traffic": False}) as box,
        open_client(cluster, box) as client,
        open_client(cluster, box, port=49983) as envd,
    ):
        box.pause()
        assert client.get("/").status_code == 403
        assert envd.get("/health").status_code == 502
        assert box.get_info().state == "paused"
        client.headers["e2b-traffic-access-token"] = box.traffic_access_token
        with ThreadPoolExecutor(4) as pool:
            replies = pool.map(client.get, ["/"] * 4)
        assert [reply.status_code for reply in replies] == [200] * 4


def test_a_paused_sandbox_is_not_found_until_it_is_resumed(cluster, sandbox):
    assert sandbox.is_running()
    sandbox.pause()
    assert not sandbox.is_running()
    sandbox.connect(request_timeout=scaled(120))
    assert sandbox.commands.run("echo back", timeout=scaled(60)).stdout == "back\n"


def test_traffic_is_limited_and_outlives_the_daemons(new_cluster):
    cluster = new_cluster(CUBE_PROXY_MAX_SANDBOX_REQUESTS=6, CUBE_NODE_POOL=0)
    with serving() as box, open_client(cluster, box) as client:
        with contextlib.ExitStack() as held:
            # An earlier request may not have given up its place yet.
            for path in (f"/hold/{number}" for number in range(6)):
                wait_until(lambda p=path: held.enter_context(client.stream("GET", p)).is_success)
            assert client.get("/").status_code == 429
            assert box.files.exists("server.py"), "the public has crowded the owner out"
        wait_until(lambda: client.get("/").status_code == 200)

        cluster.kill("scheduler")
        assert client.get("/").status_code == 200
        cluster.kill("nodelet")
        with open_client(cluster, box) as newcomer:
            assert (
                newcomer.get("/").status_code == 503
            ), "a fault of ours must not pass for a dead sandbox"
        cluster.kill("proxy")
        cluster.up()
        wait_until(lambda: client.get("/").status_code == 200)


def test_a_renewed_certificate_is_taken_up_without_a_restart(new_cluster):
    cluster = new_cluster(CUBE_NODE_POOL=0)

    def presented():
        return ssl.get_server_certificate(("127.0.0.1", cluster.port + 3))

    old = presented()
    cluster.shell('echo half written >"$CUBE_HOME/tls/server.pem"')
    assert presented() == old
    for program in ["api", "proxy"]:
        cluster.shell(f'kill -HUP $(cat "$CUBE_HOME/run/cube-{program}.pid")')
    wait_until(lambda: "keeping the old certificate" in cluster.log("api"))
    cluster.shell('rm "$CUBE_HOME/tls/server.pem"')
    cluster.up()
    assert presented() != old
    cluster.shell('kill -HUP $(cat "$CUBE_HOME/run/cube-proxy.pid")')
    wait_until(lambda: "loaded the certificate" in cluster.log("proxy"))


@pytest.mark.old_sdk
def test_a_client_that_connects_by_id_reaches_envd(sandbox):
    again = Sandbox.connect(sandbox.sandbox_id, request_timeout=scaled(120))
    assert again.commands.run("echo here", timeout=scaled(60)).stdout == "here\n"
