"""The proxy keeps connections into a sandbox between requests, and nobody is the worse for it."""

import contextlib
import ssl
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
from e2b import Sandbox
from harness import scaled, wait_until
from harness.serving import start_server

PORT, SERIAL_PORT, ENVD_PORT = 8000, 8001, 49983
KEPT_MAX = 8


@pytest.fixture(scope="module")
def cluster(new_module_cluster):
    """Its longer times keep a connection through what a test does to it."""
    return new_module_cluster(CUBE_TIME_SCALE=scaled(4), CUBE_PROXY_KEPT_CONNECTIONS=KEPT_MAX)


@contextlib.contextmanager
def serving(**options):
    with Sandbox.create(timeout=3600, request_timeout=scaled(120), **options) as box:
        start_server(box, "counting_server.py", PORT)
        yield box


@pytest.fixture(scope="module")
def box(cluster):
    with serving() as served:
        yield served


@pytest.fixture
def connect(cluster):
    """Opens a client. Used from one thread, it has one connection to the proxy."""
    trust = ssl.create_default_context(cafile=cluster.home / "tls/ca.pem")
    with contextlib.ExitStack() as stack:

        def open_client(box, port=PORT, http2=False):
            origin = f"https://127.0.0.1:{cluster.port + 3}" if http2 else cluster.proxy_url
            base = f"{origin}/sandbox/{box.sandbox_id}/{port}"
            return stack.enter_context(
                httpx.Client(base_url=base, http2=http2, verify=trust, timeout=scaled(60))
            )

        yield open_client


def kept(client, method="GET", **options):
    """The name of a connection that has just served the client again."""

    def served_again():
        place = client.request(method, "/", **options).json()
        return place["turn"] > 1 and place["connection"]

    return wait_until(served_again, "a request on a kept connection")


def is_new(reply):
    return reply.json()["turn"] == 1


@pytest.mark.parametrize("http2", [False, True])
@pytest.mark.parametrize("method, content", [("GET", None), ("POST", b'{"a": 1}')])
def test_a_connection_serves_its_own_client_again_and_no_other(
    box, connect, http2, method, content
):
    mine, other = connect(box, http2=http2), connect(box, http2=http2)
    name = kept(mine, method, content=content)
    assert is_new(other.request(method, "/", content=content))
    assert kept(other, method, content=content) != name


@pytest.mark.on_host
def test_a_connection_to_envd_serves_its_client_again(cluster, box, connect):
    def sockets():
        found = set()
        for entry in Path(f"/proc/{cluster.pid('proxy')}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                found.add(str(entry.readlink()))
        return found

    def holds_the_same_two():
        before, client, held = sockets(), connect(box, ENVD_PORT), []
        client.headers["X-Access-Token"] = box._envd_access_token
        for path, status in ("/", 200), ("/missing", 404), ("/", 200):
            reply = client.post("/filesystem.Filesystem/Stat", json={"path": path})
            assert reply.status_code == status
            held.append(sockets() - before)
        client.close()
        return len(held[0]) == 2 and held[0] == held[-1] and held[0]

    pair = wait_until(holds_the_same_two)
    wait_until(lambda: not pair & sockets())


def test_a_connection_serves_one_port_of_one_sandbox(cluster, box, connect, sandbox):
    client = connect(box)
    for place in f"{box.sandbox_id}/8123", f"{sandbox.sandbox_id}/{PORT}":
        kept(client)
        reply = client.get(f"{cluster.proxy_url}/sandbox/{place}/")
        assert "port is not open" in reply.json()["message"]


@pytest.mark.parametrize("field", ["Authorization", "Cookie", "X-Forwarded-For", "Origin"])
def test_strangers_behind_one_load_balancer_do_not_share(box, connect, field):
    balancer = connect(box)
    kept(balancer, headers={field: "mine"})
    assert is_new(balancer.get("/", headers={field: "theirs"}))
    assert is_new(balancer.get("/"))


def test_nothing_follows_the_access_token_to_a_gate(box, connect):
    client, token = connect(box), box._envd_access_token
    for shown in (
        {"params": {"token": token}},
        {"headers": {"X-Access-Token": token}},
        {"headers": {"Cookie": f"a=1; cubicle-gate={token}"}},
    ):
        assert is_new(client.get("/", **shown)) and is_new(client.get("/", **shown))
    assert is_new(client.get("/"))


@pytest.mark.parametrize(
    "method, content, repeated",
    [("GET", None, True), ("GET", b"body", False), ("POST", None, False), ("PUT", b"body", False)],
)
def test_only_a_safe_request_is_sent_again(box, connect, method, content, repeated):
    client, observer = connect(box), connect(box)

    def meet_a_stale_connection():
        key = uuid.uuid4().hex
        kept(client)
        reply = client.request(method, f"/stale?{key}", content=content)
        outcome = reply.status_code, observer.get(f"/arrivals/{key}").json()
        return outcome != (200, 1) and outcome

    assert wait_until(meet_a_stale_connection) == ((200, 2) if repeated else (502, 1))


@pytest.mark.parametrize(
    "method, path",
    [
        ("GET", "/twice"),
        ("GET", "/chunked"),
        ("GET", "/owing/204"),
        ("GET", "/owing/304"),
        ("GET", "/closing"),
        ("HEAD", "/"),
        ("POST", "/refuse"),
    ],
)
def test_nothing_follows_a_reply_whose_end_is_in_doubt(box, connect, method, path):
    client = connect(box)
    reply = client.request(method, path, content=b"{}" if method == "POST" else None)
    assert reply.status_code < 500 and "forged" not in reply.text
    assert is_new(client.get("/"))


@pytest.mark.parametrize(
    "method, content",
    [("GET", b"{}"), ("POST", b"TRA"), ("POST", b"{\nGET / HTTP/1.1\nA: "), ("POST", [b"{}"])],
    ids=["unexpected", "a method's start", "lines", "chunks"],
)
def test_nothing_follows_a_body_that_a_server_could_take_for_a_request(
    box, connect, method, content
):
    client = connect(box)
    assert client.request(method, "/", content=content).status_code == 200
    assert is_new(client.get("/"))


def test_bytes_sent_between_requests_are_not_taken_for_a_reply(box, connect):
    client, accomplice = connect(box), connect(box)
    wait_until(lambda: accomplice.get(f"/forge/{kept(client)}").json())
    # This goes through the agent, which has then passed the forgery on.
    accomplice.get("/")
    assert is_new(client.get("/"))


def test_connections_end_with_their_client_or_when_idle(box, connect):
    leaving, idle, observer = connect(box), connect(box), connect(box)
    names = [kept(leaving), kept(idle)]
    leaving.close()
    for name in names:
        wait_until(lambda name=name: name not in observer.get("/open").json())


def test_the_oldest_makes_room(box, connect):
    first = connect(box)
    kept(first)
    for _ in range(KEPT_MAX):
        kept(connect(box))
    assert is_new(first.get("/"))


def test_closing_a_port_holds_for_a_kept_connection(box, connect):
    client, mark = connect(box), f"/etc/cubicle/closed-ports/{PORT}"
    kept(client)
    box.commands.run(f"install -D /dev/null {mark}; sleep 0.01", user="root")
    try:
        assert client.get("/").status_code == 403
    finally:
        box.files.remove(mark)


def test_a_server_that_takes_one_connection_at_a_time_serves_a_crowd(cluster, connect):
    with serving() as box:
        busy = connect(box, SERIAL_PORT)

        def gives_way():
            kept(busy)
            with ThreadPoolExecutor() as pool:
                crowd = [pool.submit(connect(box, SERIAL_PORT).post, "/") for _ in range(3)]
                wait_until(lambda: busy.get("/").is_success and all(one.done() for one in crowd))
            assert all(is_new(one.result()) for one in crowd)
            return is_new(busy.get("/")) and is_new(busy.get("/"))

        wait_until(gives_way)


def test_the_token_a_pause_and_a_kill_hold_for_a_kept_connection(cluster, connect):
    lifecycle = {"on_timeout": "pause", "auto_resume": True}
    with serving(lifecycle=lifecycle, network={"allow_public_traffic": False}) as box:
        client = connect(box)
        admitted = {"headers": {"E2b-Traffic-Access-Token": box.traffic_access_token}}
        kept(client, **admitted)
        assert client.get("/").status_code == 403

        box.pause()
        assert is_new(client.post("/", **admitted))
        assert box.get_info().state == "running"

        kept(client, **admitted)
        box.kill()
        assert client.post("/", **admitted).json()["message"] == "The sandbox was not found"
