"""Clients of the gateway and the proxy that are slow, greedy or malformed, beside a good one."""

import contextlib
import hashlib
import json
import os
import resource
import select
import signal
import struct
from concurrent import futures

import pytest
from harness import Api, wait_until
from harness.doors import (
    CONTINUATION,
    DATA,
    END_HEADERS,
    ENHANCE_YOUR_CALM,
    GOAWAY,
    HEADERS,
    PING,
    PRIORITY,
    RST_STREAM,
    SETTINGS,
    WINDOW_UPDATE,
    Door,
    assert_refusal,
    frame,
    has_ended,
    reply_on,
    serving_sandbox,
)
from harness.envd import Envd
from harness.usage import descriptors, resident_mib

pytestmark = pytest.mark.on_host

NAMES = ["api", "proxy"]
NEVER = 3600


@pytest.fixture(scope="module")
def cluster(new_module_cluster):
    return new_module_cluster(CUBE_NODE_POOL=0)


@pytest.fixture(scope="module")
def box(cluster):
    with serving_sandbox() as made:
        yield made


@pytest.fixture
def open_door(cluster, box):
    """Restarts the gateway or the proxy, unless it has these settings already."""

    def opened(name, **settings):
        prefix = f"CUBE_{name.upper()}_"
        others = {key: value for key, value in cluster.env.items() if not key.startswith(prefix)}
        wanted = others | {prefix + key.upper(): str(value) for key, value in settings.items()}
        if wanted != cluster.env:
            cluster.env = wanted
            cluster.kill(name, 15)
            cluster.up()
        door = stack.enter_context(Door(name, cluster, box))
        wait_until(door.serves)
        return door

    with contextlib.ExitStack() as stack:
        yield opened


@pytest.fixture(params=NAMES)
def door(request, open_door):
    return open_door(request.param)


AMBIGUOUS = {
    "two lengths": (["Content-Length: 2", "Content-Length: 3"], b"{} "),
    "one length twice": (["Content-Length: 2", "Content-Length: 2"], b"{}"),
    "a list of lengths": (["Content-Length: 2, 2"], b"{}"),
    "a length and chunks": (["Content-Length: 5", "Transfer-Encoding: chunked"], b"0\r\n\r\n"),
    "chunks and a length": (["Transfer-Encoding: chunked", "Content-Length: 5"], b"0\r\n\r\n"),
    "chunks twice": (["Transfer-Encoding: chunked"] * 2, b"0\r\n\r\n"),
    "another coding": (["Transfer-Encoding: chunked, identity"], b"0\r\n\r\n"),
    "a negative length": (["Content-Length: -2"], b"{}"),
    "a signed length": (["Content-Length: +2"], b"{}"),
    "a length in hex": (["Content-Length: 0x2"], b"{}"),
    "an empty length": (["Content-Length: "], b""),
    "a length past 64 bits": ([f"Content-Length: {2**64 + 2}"], b"{}"),
    "a space before the colon": (["Content-Length : 2"], b"{}"),
    "a folded coding": (["Transfer-Encoding:", " chunked"], b"0\r\n\r\n"),
    "a bare line feed": (["A: b\nContent-Length: 2"], b"{}"),
    "a chunk past 64 bits": (["Transfer-Encoding: chunked"], b"1" + b"0" * 16 + b"\r\n"),
    "a chunk that overruns": (["Transfer-Encoding: chunked"], b"1\r\n{}\r\n0\r\n\r\n"),
}


def test_an_ambiguous_length_is_refused_and_what_follows_is_not_served(door):
    for case, (lines, body) in AMBIGUOUS.items():
        hidden = door.head("GET", door.small)
        link = door.connect(door.head("POST", door.sink, *lines) + body + hidden)
        answer = link.makefile("rb").read()
        assert answer.startswith(b"HTTP/1.1 400 ") and answer.count(b"HTTP/1.1 ") == 1, case
    assert door.serves()


def test_a_stream_must_have_the_length_that_it_states(door):
    link = door.http2()
    for lengths in (["1"], ["3"], ["2", "3"], ["-2"]):
        fields = [("content-length", length) for length in lengths]
        head = link.request("POST", door.sink, *fields, flags=END_HEADERS)
        link.send(head + frame(DATA, 1, link.stream, b"{}"))
        assert link.next(HEADERS, RST_STREAM) == struct.pack(">I", 1), lengths
    link.send(link.request("GET", door.small))
    assert link.next(HEADERS)[":status"] == "200"


def test_a_head_has_a_limit_on_size_and_on_fields(door):
    room = (64 << 10) - len(door.head("GET", "/health", "A: "))
    fields = [f"x-{number}: v" for number in range(128 - len(door.fields))]
    door.fields = {name.replace("e2b", "not"): value for name, value in door.fields.items()}
    for fitting, more in ([f"A: {'b' * room}"], [f"A: {'b' * room}b"]), (fields, [*fields, "A: b"]):
        assert door.ask(door.head("GET", "/health", *fitting)).status == 204
        assert door.ask(door.head("GET", "/health", *more)).status == 431


def opening(link, door):
    return link.request("POST", door.sink, flags=END_HEADERS)


# Each gives what starts the flood, and a function for each of its pieces.
FLOODS = {
    "reset": lambda link, door: (
        b"",
        lambda: link.request("GET", "/health") + frame(RST_STREAM, 0, link.stream, b"\0\0\0\10"),
    ),
    "provoked reset": lambda link, door: (
        b"",
        lambda: link.request("GET", "/health")
        + frame(WINDOW_UPDATE, 0, link.stream, b"\x7f" * 4) * 2,
    ),
    "continuation": lambda link, door: (
        link.request("GET", door.small, flags=0),
        lambda: frame(CONTINUATION, 0, link.stream),
    ),
    "ping": lambda link, door: (b"", lambda: frame(PING, payload=bytes(8))),
    "settings": lambda link, door: (b"", lambda: frame(SETTINGS)),
    "priority": lambda link, door: (b"", lambda: frame(PRIORITY, 0, 9, bytes(5))),
    "window": lambda link, door: (b"", lambda: frame(WINDOW_UPDATE, payload=b"\0\0\0\1")),
    "empty data": lambda link, door: (opening(link, door), lambda: frame(DATA, 0, link.stream)),
}


USUAL = ["reset", "continuation", "ping", "settings"]
RARE = [pytest.param(kind, marks=pytest.mark.slow) for kind in FLOODS if kind not in USUAL]


@pytest.mark.parametrize("kind", USUAL + RARE)
def test_a_flood_of_frames_ends_its_connection_and_no_other(door, kind):
    good, link = door.http2(), door.http2()
    before = resident_mib(door.pid)
    first, piece = FLOODS[kind](link, door)
    link.send(first + b"".join(piece() for _ in range(6000 if "reset" in kind else 50000)))
    good.send(good.request("GET", door.small))
    assert good.next(HEADERS)[":status"] == "200"
    wait_until(lambda: has_ended(link.link), "the flood to be cut off")
    assert resident_mib(door.pid) - before < 64


def test_pings_and_window_updates_in_step_with_the_replies_are_no_flood(open_door):
    link = open_door("api").http2()
    chatter = frame(PING, payload=bytes(8)) + frame(WINDOW_UPDATE, payload=b"\0\0\0\1") * 2
    for _ in range(15):
        link.send(b"".join(link.request("GET", "/health") + chatter for _ in range(100)))
        assert all(link.next(HEADERS, GOAWAY)[":status"] == "204" for _ in range(100))


def test_lists_take_turns_and_one_that_is_not_read_has_had_its_own(open_door):
    link = open_door("api").http2(window=0)
    link.send(b"".join(link.request("GET", "/v2/sandboxes") for _ in range(100)))
    assert [link.next(HEADERS)[":status"] for _ in range(100)] == ["200"] * 100


def nested(depth):
    return '{"templateID":"base","junk":' + "[" * (depth - 1) + "]" * (depth - 1) + "}"


def test_deep_json_is_refused_by_the_gateway_and_by_envd(open_door, cluster, box):
    open_door("api")
    headers = {"Idempotency-Key": "deep", "Content-Type": "application/json"}

    def answers(body):
        yield cluster.api("POST", "/v2/sandboxes", content=body, headers=headers)
        yield cluster.api("POST", "/mcp", content=body, headers=headers)
        yield cluster.api("PATCH", "/volumecontent/any/path", key="", content=body)
        with Envd(cluster, box) as envd:
            yield envd.post("/process.Process/List", content=body, headers=headers)
            yield envd.post("/files/compose", content=body, headers=headers)

    assert not any(
        "nested" in reply.text or reply.is_server_error for reply in answers(nested(128))
    )
    for depth in 129, 2047, 400_000:
        for reply in answers(nested(depth)):
            assert reply.status_code == 400 and "more than 128 deep" in reply.text, reply.url
    assert box.commands.run("echo alive").stdout == "alive\n"


def test_a_body_has_a_limit_on_size_and_on_values(open_door, cluster):
    open_door("api")

    def status(body):
        return cluster.api("POST", "/sandboxes/none/timeout", content=body).status_code

    fitting = '{"timeout":1}'.ljust(1 << 20)
    assert (status(fitting), status(fitting + " ")) == (404, 413)
    assert [status(json.dumps({"junk": [{}] * count})) for count in (65534, 65535)] == [400, 413]


def unread_replies(door):
    """A connection that has asked for more than the kernel will buffer."""
    return door.connect(door.head("GET", door.large) * (200 if door.name == "api" else 1))


def test_slow_clients_are_cut_off(open_door):
    doors = [open_door(name, head_seconds=2, stall_seconds=2) for name in NAMES]
    drips, others, bodies, heads, streams = [], [], [], [], []
    for door in doors:
        drips.append(door.connect(b"GET / HTTP/1.1\r\nSlow: "))
        drips.append(door.connect(b"\x16\x03\x01\x3f\xff", tls=True))
        others += [door.connect(tls=True), unread_replies(door)]
        bodies.append(door.connect(door.head("POST", door.sink, "Content-Length: 9000") + b"{"))
        heads.append(link := door.http2())
        link.send(link.request("GET", door.small, flags=0))
        streams.append(link := door.http2(window=0))
        link.send(link.request("GET", door.large) + opening(link, door))
    # The gateway wants a whole body soon. The proxy takes one at any pace but none.
    drips.append(bodies[0])

    def all_ended():
        assert all(door.serves() for door in doors)
        for link in drips:
            with contextlib.suppress(ConnectionError):
                link.send(b" ")
        return all(map(has_ended, drips + bodies + others[::2])) and reader_is_gone()

    def reader_is_gone():
        """Its end is behind what it has not read, but more input then gets a reset."""
        for link in others[1::2]:
            with contextlib.suppress(ConnectionError):
                link.send(b"\r")
        return all(map(has_ended, others[1::2]))

    wait_until(all_ended, interval=0.2)
    assert [reply_on(link).status for link in bodies] == [408, 408]
    assert [link.farewells() for link in heads] == [[ENHANCE_YOUR_CALM]] * 2
    for link in streams:
        awaited = {(RST_STREAM, 1), (HEADERS, 3)}
        for kind, stream, payload in link.received():
            assert (kind, stream) != (HEADERS, 3) or payload[":status"] == "408"
            awaited.discard((kind, stream))
            if not awaited:
                break
        assert not awaited


@pytest.fixture(params=NAMES)
def small_door(request, open_door):
    limits = {"max_connections": 24, "max_requests": 16, "buffer_memory": "1M"}
    return open_door(request.param, head_seconds=NEVER, stall_seconds=NEVER, **limits)


def test_idle_connections_give_way_oldest_first_and_the_rest_get_503(small_door):
    door = small_door
    before = len(descriptors(door.pid))
    idle = [door.connect(first, tls) for first, tls in [(b"GET /", False), (b"", True)] * 12]
    # Each that is let in takes an idle one's place, and then keeps its own.
    for _ in range(200):
        if (reply := reply_on(door.connect(door.head("GET", door.small)))).status != 200:
            break
    assert_refusal(reply, 503, "max_connections")
    assert reply.getheader("Connection") == "close"
    wait_until(door.serves)
    wait_until(lambda: door.serves() and door.connect() and has_ended(idle[0]))
    assert_refusal(reply_on(idle[0]), 503, "max_connections")
    door.close()
    wait_until(lambda: len(descriptors(door.pid)) <= before)


def test_streams_that_are_not_read_give_way_and_the_rest_get_503(small_door):
    door = small_door
    link = door.http2(window=0)
    link.send(b"".join(link.request("GET", door.large) for _ in range(1000)))
    heads = [link.next(HEADERS) for _ in range(1000)]
    assert sum(head[":status"] == "200" for head in heads) <= 16
    assert {(head[":status"], head.get("retry-after")) for head in heads} <= {
        ("200", None),
        ("503", "1"),
    }
    link.close()
    link = door.http2(window=0)

    def filled():
        link.send(link.request("GET", door.large))
        return link.next(HEADERS)[":status"] == "503"

    wait_until(filled, interval=0)
    wait_until(door.serves)


@pytest.mark.parametrize("limit", ["max_connections", "max_requests"])
def test_a_client_that_fills_the_server_does_not_shut_out_another_address(open_door, box, limit):
    """These requests wait for their server, so none of them gives way."""
    door = open_door("proxy", **{limit: 15})
    listening = box.commands.run(
        'python3 -uc \'import signal, socket; s = socket.create_server(("", 8009)); print(); '
        "signal.pause()'",
        background=True,
        timeout=0,
    )
    next(iter(listening))
    listening.disconnect()
    never = door.head("GET", "/").replace(b"port: 8000", b"port: 8009")
    unread = door.head("POST", door.sink, "Content-Length: 1")

    def is_pushed_out(link):
        door.connect(never)
        return select.select([link], [], [], 0)[0]

    wait_until(lambda: door.connect(never) and not door.serves(), interval=0)
    small = door.head("GET", door.small)
    # The reserve has two places. The first address must not get them by making their holder give way.
    for _ in range(2):
        waiting = door.connect(b"" if limit == "max_connections" else unread, source="127.0.0.2")
        wait_until(lambda link=waiting: is_pushed_out(link), interval=0.3)
    assert reply_on(door.connect(small, source="127.0.0.3")).status == 200
    # When it is full of those who wait, they give way to another.
    for source in "127.0.0.4", "127.0.0.5":
        door.connect(b"" if limit == "max_connections" else unread, source=source)
    wait_until(lambda: reply_on(door.connect(small, source="127.0.0.6")).status == 200)
    door.close()
    wait_until(door.serves)
    box.commands.kill(listening.pid)


def test_strangers_at_envd_cannot_take_the_requests_of_a_port(open_door):
    door = open_door("proxy", max_sandbox_requests=1)
    door.fields["e2b-sandbox-port"], own_port = "49983", door.fields["e2b-sandbox-port"]
    link = door.http2(window=0)
    for status in ("401", "429"):
        link.send(link.request("GET", "/files"))
        assert link.next(HEADERS)[":status"] == status
    door.fields["e2b-sandbox-port"] = own_port
    wait_until(door.serves)


def test_one_team_cannot_take_all_of_the_gateways_requests(open_door, cluster):
    door = open_door("api", head_seconds=NEVER, max_requests=8)
    other = Api(cluster).new_team()
    waiting = door.head("POST", door.sink, "Content-Length: 2", "Expect: 100-continue")
    for _ in range(4):
        assert door.connect(waiting).recv(99).startswith(b"HTTP/1.1 100 ")
    assert_refusal(door.ask(), 429, "4 requests in progress")
    assert other.call("GET", "/me")
    door.close()
    wait_until(door.serves)


def test_large_bodies_share_the_gateways_memory_and_small_ones_need_none(open_door, cluster):
    door = open_door("api", head_seconds=NEVER, buffer_memory="1M")

    def post(size):
        head = door.head("POST", "/sandboxes/none/timeout", f"Content-Length: {size}")
        return door.ask(head + b'{"timeout":1}'.ljust(size))

    wordy = Api(cluster).create(metadata={"words": "w" * 60_000})
    describe = door.head("GET", f"/sandboxes/{wordy}")
    assert (post(150_000).status, door.ask(describe).status) == (404, 200)
    unfinished = door.head("POST", door.sink, f"Content-Length: {1 << 20}") + bytes((1 << 20) - 1)
    holders = []

    def squeezed_out():
        # It may be the holder that finds no room.
        if not holders or select.select(holders[-1:], [], [], 0)[0]:
            holders.append(door.connect(unfinished))
        return (reply := door.ask(describe)).status != 200 and reply

    assert_refusal(wait_until(squeezed_out), 503, "buffer_memory")
    assert_refusal(post(150_000), 503, "buffer_memory")
    assert post(1000).status == 404
    door.close()
    wait_until(lambda: post(150_000).status == 404)


@pytest.mark.slow
def test_uploads_that_cannot_be_passed_on_yet_wait_outside_the_proxy(open_door, cluster):
    door = open_door("proxy", head_seconds=NEVER, buffer_memory="4M")
    piece, pieces, streams = bytes(16384), 63, 15

    def upload(link):
        for _ in range(streams):
            link.send(opening(link, door) + frame(DATA, 0, link.stream, piece) * pieces)
            link.send(frame(DATA, 1, link.stream))
        return [json.loads(link.next(DATA)) for _ in range(streams)]

    links = [door.http2() for _ in range(4)]
    before = resident_mib(door.pid)
    with futures.ThreadPoolExecutor(len(links)) as pool:
        os.kill(cluster.pid("nodelet"), signal.SIGSTOP)
        try:
            uploads = [pool.submit(upload, link) for link in links]
            wait_until(lambda: resident_mib(door.pid) - before >= 3)
            assert not futures.wait(uploads, timeout=0.5).done
            assert resident_mib(door.pid) - before < 24, "the windows would allow 60 MiB"
        finally:
            os.kill(cluster.pid("nodelet"), signal.SIGCONT)
    for done in uploads:
        assert done.result() == [hashlib.sha256(piece * pieces).hexdigest()] * streams


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_more_streams_than_a_process_has_stacks_for(open_door, name):
    door = open_door(name, max_sandbox_requests=1) if name == "proxy" else open_door(name)
    links = [door.http2(window=0) for _ in range(48)]
    for link in links:
        link.send(b"".join(link.request("GET", door.large) for _ in range(1000)))
        assert {link.next(HEADERS)[":status"] for _ in range(1000)} <= {"200", "429", "503"}
    wait_until(lambda: door.ask(b"GET /health HTTP/1.1\r\n\r\n").status == 204)
    print(f"{name}: {resident_mib(door.pid, 'VmHWM')} MiB at most")


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_every_connection_holds_a_head_that_is_nearly_too_large(open_door, name):
    count = 7168  # what 20,000 open files allow
    door = open_door(name, head_seconds=NEVER, max_connections=count)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    links = [door.connect(b"GET / HTTP/1.1\r\nA: " + b"b" * 65000) for _ in range(count)]
    wait_until(lambda: resident_mib(door.pid) > count / 16)
    wait_until(door.serves)
    assert sum(map(has_ended, links)) == 1
    print(f"{name}: {resident_mib(door.pid, 'VmHWM')} MiB at most")
