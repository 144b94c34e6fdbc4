"""Lifecycle events and webhooks, against receivers in the stand-in internet."""

import base64
import hashlib
import hmac
import http.server
import json
import secrets
import shutil
import socket
import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
from harness import Api, wait_until
from harness.internet import (
    CONNECT_PORT,
    NAME_SERVER,
    NAMES,
    NODE,
    OTHER,
    PRIVATE,
    WEB,
    Internet,
    inside,
)
from harness.usage import status_bytes

pytestmark = pytest.mark.on_host

PORT, TLS_PORT = 9080, 9443
SECRET = "a signing secret"
TYPES = ["created", "updated", "checkpointed", "paused", "resumed", "killed"]


class Receiver(http.server.BaseHTTPRequestHandler):
    """`answers` has the statuses that a path gives before it gives 200; "drip" never ends."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        pending = self.server.answers.get(self.path)
        status = pending.pop(0) if pending else 200
        request = SimpleNamespace(path=self.path, headers=self.headers, body=body, status=status)
        self.server.received.append(request)
        if status == "drip":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nSlow: ")
            while True:
                self.wfile.write(b"x")
                time.sleep(0.5)
        self.send_response(status)
        self.send_header("Location", f"http://{WEB}:{PORT}/redirected")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def world():
    # The scheduler's account must be able to read the authority's certificate.
    folder = Path(tempfile.mkdtemp())
    folder.chmod(0o755)
    with Internet(folder) as internet:
        internet.received, internet.answers = [], {}

        def receive(connection):
            Receiver(connection, connection.getpeername(), internet)

        internet.serve(PORT, receive)
        with inside():
            internet.serve(PORT, receive)
            internet.serve(TLS_PORT, receive, tls=True)
        yield internet
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def cluster(world, new_module_cluster):
    limits = {"CUBE_NETWORK_ALLOW": PRIVATE[1], "CUBE_NETWORK_DENY": OTHER}
    return new_module_cluster(CUBE_NODE_POOL="0", **limits, **world.settings)


@pytest.fixture
def operator(cluster):
    return Api(cluster)


def settings(url, types=("created",)):
    events = [f"sandbox.lifecycle.{name}" for name in types]
    return {"name": "test", "url": url, "events": events, "signatureSecret": SECRET}


class Hook:
    def __init__(self, world, team, origin=f"http://{WEB}:{PORT}", types=("created",), answers=()):
        self.world, self.team, self.path = world, team, f"/{secrets.token_hex(8)}?a=b"
        world.answers[self.path] = list(answers)
        self.id = team.call("POST", "/events/webhooks", settings(origin + self.path, types))["id"]
        self.url = f"/events/webhooks/{self.id}"

    def requests(self):
        return [request for request in self.world.received if request.path == self.path]

    def delivered(self):
        return [json.loads(request.body) for request in self.requests() if request.status == 200]

    def attempts(self, count):
        """Oldest first, once there are that many."""

        def enough():
            found = self.team.call("GET", f"{self.url}/attempts")
            return len(found) >= count and found[::-1]

        return wait_until(enough, f"{count} attempts")


def test_each_change_arrives_signed_and_in_order(world, operator, team):
    hook = Hook(world, team, f"https://web.test:{TLS_PORT}", TYPES)
    only_kills, strangers = Hook(world, team, types=["killed"]), Hook(world, operator.new_team())
    box = team.create(metadata={"user": "änn"})
    team.call("POST", f"/sandboxes/{box}/timeout", {"timeout": 3000})
    snapshot = team.call("POST", f"/sandboxes/{box}/snapshots")["id"]
    team.call("POST", f"/sandboxes/{box}/pause")
    team.call("POST", f"/sandboxes/{box}/resume", {"timeout": 3600})
    team.call("DELETE", f"/sandboxes/{box}")

    attempts = hook.attempts(len(TYPES))
    events = hook.delivered()
    assert [event["type"] for event in events] == [f"sandbox.lifecycle.{name}" for name in TYPES]
    for request, attempt in zip(hook.requests(), attempts, strict=True):
        digest = hashlib.sha256(SECRET.encode() + request.body).digest()
        assert request.headers["e2b-signature"] == base64.b64encode(digest).decode().rstrip("=")
        parts = dict(part.split("=") for part in request.headers["cubicle-signature"].split(","))
        signed = parts["t"].encode() + b"." + request.body
        assert parts["v1"] == hmac.new(SECRET.encode(), signed, "sha256").hexdigest()
        assert request.headers["e2b-webhook-id"] == hook.id
        assert request.headers["e2b-delivery-id"] == attempt["id"]
    assert {(event["sandbox_id"], event["sandbox_team_id"]) for event in events} == {
        (box, team.team)
    }
    data = [event["event_data"] for event in events]
    assert all(one["sandbox_metadata"] == {"user": "änn"} for one in data)
    assert data[1]["set_timeout"] and data[2]["snapshot_id"] == snapshot
    assert data[5]["kill_reason"] == "request"
    runs = [event["sandbox_execution_id"] for event in events]
    assert runs == [runs[0]] * 4 + [runs[4]] * 2 and runs[0] != runs[4]

    ids = [event["id"] for event in events]
    assert [event["id"] for event in team.call("GET", f"/events/sandboxes/{box}")] == ids[::-1]
    query = "types=sandbox.lifecycle.paused&types=sandbox.lifecycle.killed&orderAsc=true&offset=1"
    assert [event["id"] for event in team.call("GET", f"/events/sandboxes?{query}")] == ids[5:]
    assert only_kills.attempts(1) and only_kills.delivered() == events[5:]
    assert strangers.requests() == []
    assert not any(
        SECRET.encode() in path.read_bytes() for path in team.cluster.home.glob("*/*.db*")
    )
    team.call("DELETE", f"/snapshots/{snapshot}")


def test_a_failed_delivery_is_tried_again_after_a_crash_and_holds_no_other_back(world, team):
    hook = Hook(world, team, answers=[500])
    first, second = team.create(), team.create()
    failed = hook.attempts(1)[0]
    assert (failed["sandboxId"], failed["status"], failed["delivered"]) == (first, 500, False)
    team.cluster.kill("scheduler")
    team.cluster.up()
    wait_until(lambda: {event["sandbox_id"] for event in hook.delivered()} == {first, second})
    bodies = {request.body for request in hook.requests() if first.encode() in request.body}
    assert len(bodies) == 1
    wait_until(lambda: [a for a in hook.attempts(3) if a["number"] == 2 and a["delivered"]])


def test_an_event_whose_delivery_a_crash_cut_short_is_sent_again(world, team):
    hook = Hook(world, team, answers=["drip"])
    box = team.create()
    wait_until(hook.requests)
    team.cluster.kill("scheduler")
    team.cluster.up()
    assert wait_until(hook.delivered)[0]["sandbox_id"] == box


def test_webhooks_reach_only_what_sandboxes_may(world, team, monkeypatch):
    closed = {
        "127.0.0.1": "reserved",
        NODE: "node's address",
        PRIVATE[0]: "private",
        PRIVATE[4]: "link-local",
        OTHER: "operator's deny",
    }
    hooks = {}
    for number, (address, rule) in enumerate(closed.items()):
        team.refused(400, rule, "POST", "/events/webhooks", settings(f"http://{address}:{PORT}/"))
        monkeypatch.setitem(NAMES, f"n{number}.test", [WEB])
        hooks[rule] = Hook(world, team, f"http://n{number}.test:{PORT}")
        NAMES[f"n{number}.test"] = [address]
    hooks["not followed"] = Hook(world, team, answers=[307] * 9)
    hooks["hostname mismatch"] = Hook(world, team, f"https://forged.test:{TLS_PORT}")
    hooks["look up"] = Hook(world, team, f"http://nowhere.test:{PORT}")
    allowed = Hook(world, team, f"http://{PRIVATE[1]}:{PORT}")
    team.refused(400, "private", "PATCH", allowed.url, {"url": f"http://{PRIVATE[0]}:{PORT}/"})

    team.create()
    assert allowed.attempts(1)[0]["delivered"]
    for cause, hook in hooks.items():
        assert cause in hook.attempts(1)[0]["error"]
        assert bool(hook.requests()) == (cause == "not followed")
        team.call("DELETE", hook.url)
    assert "/redirected" not in [request.path for request in world.received]


def test_bad_settings_are_refused_by_name(team):
    good = settings("https://web.test/") | {"enabled": False}
    for words, change in [
        ("http:// or https://", {"url": "ftp://web.test/"}),
        ("no user or password", {"url": "http://web.test@other.test/"}),
        ("IPv4", {"url": "http://[2001:db8::1]/"}),
        ("percent-encoded", {"url": "http://web.test/\r\nHost: other.test"}),
        ("not an event type", {"events": ["born"]}),
        ("at least one", {"events": []}),
        ("signatureSecret", {"signatureSecret": None}),
    ]:
        team.refused(400, words, "POST", "/events/webhooks", good | change)
    for _ in range(10):
        team.call("POST", "/events/webhooks", good)
    team.refused(429, "10 webhooks", "POST", "/events/webhooks", good)


def test_cubectl_manages_webhooks(world, team, tmp_path):
    def ctl(*arguments):
        return team.cluster.ctl(*arguments, env={"E2B_API_KEY": team.key}).stdout

    def signed_with(secret):
        [request] = wait_until(lambda: [r for r in world.received if box.encode() in r.body])
        digest = hashlib.sha256(secret.encode() + request.body).digest()
        return base64.b64encode(digest).decode().startswith(request.headers["e2b-signature"])

    url = f"http://{WEB}:{PORT}/cli"
    hook, secret = ctl("webhook", "create", "cli", url, "--event", "created").split()
    box = team.create()
    assert signed_with(secret)
    ctl("webhook", "disable", hook)
    missed = team.create()
    (tmp_path / "secret").write_bytes("another".encode("utf-16"))
    misread = team.cluster.ctl(
        "webhook", "set", hook, "--secret-file", tmp_path / "secret", check=False
    )
    assert "one line of UTF-8" in misread.stderr
    (tmp_path / "secret").write_bytes("\ufeffanother\r\n".encode())
    ctl("webhook", "set", hook, "--secret-file", tmp_path / "secret")
    ctl("webhook", "enable", hook)
    box = team.create()
    assert signed_with("another")
    wait_until(lambda: box in ctl("webhook", "attempts", hook))
    assert missed not in ctl("webhook", "attempts", hook) and missed in ctl("events")
    assert url in ctl("webhook", "list")
    ctl("webhook", "delete", hook)
    assert json.loads(ctl("webhook", "list", "--json")) == []


@pytest.mark.slow
def test_a_receiver_that_drips_is_cut_off(world, team):
    hook = Hook(world, team, answers=["drip"])
    team.create()
    assert "no reply in time" in hook.attempts(1)[0]["error"]
    wait_until(hook.delivered)


@pytest.mark.slow
def test_teams_with_slow_receivers_do_not_hold_another_back(world, operator, team):
    slow = {operator.new_team(): None for _ in range(27)}
    hooks = []
    for other in slow:
        hooks += [Hook(world, other, types=["killed"], answers=["drip"]) for _ in range(10)]
        slow[other] = other.create()
    quick, sandbox = Hook(world, team, types=["killed"]), team.create()
    for other, theirs in slow.items():
        other.call("DELETE", f"/sandboxes/{theirs}")
    wait_until(lambda: sum(len(hook.requests()) for hook in hooks) >= 128)
    team.call("DELETE", f"/sandboxes/{sandbox}")
    wait_until(quick.delivered)
    assert not hooks[0].team.call("GET", f"{hooks[0].url}/attempts"), "it waited for a time-out"
    for hook in hooks:
        hook.team.call("DELETE", hook.url)


@pytest.mark.slow
def test_a_scheduler_starts_with_more_webhooks_than_it_has_stacks_for(world, new_cluster, request):
    cluster = new_cluster(CUBE_NODE_POOL="0", **world.settings)
    team, idle = Api(cluster), [Api(cluster).new_team() for _ in range(20)]
    hook = Hook(world, team)
    for other in idle:
        Hook(world, other)
    cluster.kill("scheduler", 15)
    with closing(sqlite3.connect(cluster.home / "scheduler/cubicle.db")) as database, database:
        database.execute(
            "WITH RECURSIVE copies (n) AS (SELECT 1 UNION SELECT n + 1 FROM copies WHERE n < 2000)"
            " INSERT INTO webhooks SELECT id || n, team, enabled, place, record, sealed"
            " FROM webhooks, copies WHERE id != ?",
            [hook.id],
        )
    cluster.up()
    team.create()
    wait_until(hook.delivered)
    stack = 256 << 10
    assert (
        request.config.option.sanitize
        or status_bytes(cluster.pid("scheduler"), "VmPeak") < 20_000 * stack
    )


@pytest.mark.slow
def test_webhooks_go_through_the_operators_proxy_and_survive_a_silent_name_server(
    world, new_cluster
):
    with inside():
        silent = socket.socket(type=socket.SOCK_DGRAM)
    with silent:
        silent.bind((WEB, 53))
        upstream = f"http://{NAME_SERVER}:{CONNECT_PORT}"
        team = Api(new_cluster(CUBE_NETWORK_UPSTREAM=upstream, CUBE_NETWORK_DNS=WEB))
        proxied, unanswered = Hook(world, team), Hook(world, team, f"http://web.test:{PORT}")
        team.create()
        assert proxied.attempts(1)[0]["delivered"] and world.tunnels == [(None, WEB, PORT)]
        assert "look up web.test" in unanswered.attempts(1)[0]["error"]
        team.call("DELETE", unanswered.url)
