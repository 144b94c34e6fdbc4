"""What a sandbox reaches and what it does not. Every destination is a stand-in."""

import contextlib
import hashlib
import json
import os
import socket

import pytest
from harness import scaled, wait_until
from harness.internet import (
    NAME_SERVER,
    NAMESPACE,
    NEIGHBOUR,
    NEIGHBOUR_IPV6,
    NODE,
    OTHER,
    PRIVATE,
    UPLINK,
    WEB,
    Internet,
    inside,
    run,
)
from harness.networked import Networked

pytestmark = pytest.mark.on_host

ALL = "0.0.0.0/0"
LARGE = os.urandom(2 << 20)
RESET = (35, 52, 55, 56)  # curl's exit statuses for a connection that is cut
NO_SUCH_NAME = [3, 0]


def only(*entries):
    return {"deny_out": [ALL], "allow_out": list(entries)}


@pytest.fixture(scope="module")
def internet(tmp_path_factory):
    with Internet(tmp_path_factory.mktemp("internet")) as world:
        world.serve_echo([NODE])
        (world.files / "large").write_bytes(LARGE)
        world.publish_packages()
        yield world


@pytest.fixture(scope="module")
def strict(internet, new_module_cluster):
    return new_module_cluster(CUBE_NODE_POOL="0", **internet.settings)


@pytest.fixture(scope="module")
def lenient(internet, new_module_cluster):
    """Its operator allows what is closed by default, and denies one public address."""
    allowed = ", ".join(["10.0.0.0/8", *PRIVATE[1:], NODE, "10.9.0.0/16"])
    return new_module_cluster(
        CUBE_NODE_POOL="0", CUBE_NETWORK_ALLOW=allowed, CUBE_NETWORK_DENY=OTHER, **internet.settings
    )


@pytest.fixture
def make(internet, strict):
    with contextlib.ExitStack() as stack:
        yield lambda cluster=strict, **options: stack.enter_context(
            Networked(cluster, internet, **options)
        )


def both(*hosts):
    return [f"{protocol}('{host}')" for host in hosts for protocol in ("tcp", "udp")]


def outcomes(box, calls):
    return dict(zip(calls, box.probe(*calls), strict=True))


def expect(box, reached=(), refused=()):
    wanted = dict.fromkeys(both(*reached), "reached") | dict.fromkeys(both(*refused), "refused")
    assert outcomes(box, list(wanted)) == wanted


def test_defaults_close_all_but_the_internet_and_only_the_operator_opens_them(make, lenient):
    closed = [*PRIVATE, NODE]
    expect(make(lenient), reached=[WEB, *closed], refused=[OTHER])
    expect(make(), reached=[WEB, OTHER, NEIGHBOUR], refused=closed)
    expect(make(network={"allow_out": [ALL, "10.0.0.0/8", *closed]}), [WEB], refused=closed)
    expect(make(lenient, network={"allow_out": [OTHER], "deny_out": [NODE]}), [], [OTHER, NODE])


@pytest.mark.parametrize(
    ("body", "reached", "refused"),
    [
        ({"allow_internet_access": False}, [], [WEB, OTHER]),
        ({"allow_internet_access": False, "allowOut": [WEB]}, [WEB], [OTHER]),
        ({"denyOut": [OTHER, "::/0"]}, [WEB], [OTHER]),
        ({"denyOut": [WEB], "allowOut": ["203.0.113.0/24"]}, [WEB, OTHER], []),
        ({"denyOut": ["203.0.113.0/24"], "allowOut": [WEB]}, [WEB, NEIGHBOUR], [OTHER]),
        ({"denyOut": [ALL], "allowOut": ["web.test"], "dnsServers": [OTHER]}, [OTHER], [WEB]),
    ],
)
def test_allow_wins_over_deny_and_an_empty_update_clears_both(make, body, reached, refused):
    box = make()
    assert box.update(**body).status_code == 204
    expect(box, reached, refused)
    box.sandbox.update_network({})
    expect(box, reached=[WEB, OTHER])


def test_other_sandboxes_and_the_clusters_services_are_out_of_reach(make, strict):
    server, client = make(), make(network={"allow_out": [ALL]})
    server.sandbox.commands.run("python3 -m http.server 8000", background=True, timeout=0)
    wait_until(lambda: server.probe("connect(GUEST, 8000)") == ["reached"])
    # The node-local addresses of every cluster here, up to the last slot that this file fills.
    gateways = run("ip -4 -o addr | grep -o '250[.][0-9]*[.]0'").split()
    calls = [f"connect('{base}.{slot}', 8000)" for base in gateways for slot in range(16, 100)]
    calls += [f"connect('{base}.1', {port})" for base in gateways for port in (61053, 61080)]
    calls += [f"connect({host}, {strict.port})" for host in ("GATEWAY", "'127.0.0.1'")]
    assert len(calls) > 4
    assert outcomes(client, calls) == dict.fromkeys(calls, "refused")


@pytest.mark.not_on("gvisor", "it lets no program send a raw frame")
def test_crafted_packets_get_no_way_round(make, internet):
    box = make(network=only(WEB))
    route = "b'\\x83\\x07\\x04' + socket.inet_aton('" + OTHER + "') + b'\\0'"
    tricks = {
        "false source": f"frame('{WEB}', datagram(b'trick'), source='{NEIGHBOUR}')",
        "another sandbox's source": f"frame('{WEB}', datagram(b'trick'), source='250.0.0.16')",
        "first fragment": f"frame('{WEB}', datagram(b'trick...')[:8], fragment=0x2000)",
        "last fragment": f"frame('{WEB}', b'trick...', fragment=1)",
        "source route": f"frame('{WEB}', datagram(b'trick'), options={route})",
        "VLAN tag": f"frame('{OTHER}', datagram(b'trick'), kind=b'\\x81\\0\\0\\0\\x08\\0')",
        "IP in IP": f"frame('{WEB}', datagram(b'trick'), protocol=4)",
        "called IPv6": f"frame('{WEB}', datagram(b'trick'), kind=b'\\x86\\xdd')",
        "denied address": f"frame('{OTHER}', datagram(b'trick'))",
    }
    with inside():
        wire = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(3))
    with wire:
        wire.bind(("wan", 3))
        wire.settimeout(60)
        control = f"frame('{WEB}', datagram(b'control'))"
        sent = box.probe_as_kernel("stay_on_one_processor()", *tricks.values(), control)
        assert sent[1:] == ["sent"] * (len(tricks) + 1)
        while b"control" not in (seen := wire.recv(65536)):
            assert b"trick" not in seen
    wait_until(lambda: (NODE, b"control") in internet.datagrams)
    rules = [record["rule"] for record in box.log(allowed=False)]
    assert rules.count("false source address") == rules.count("fragment") == 2


def test_ipv6_does_not_pass(make):
    with inside():
        server = socket.create_server((NEIGHBOUR_IPV6, 7), family=socket.AF_INET6)
    with server:
        socket.create_connection((NEIGHBOUR_IPV6, 7), 60).close()
        box = make(network={"allow_out": ["::/0"]})
        (result,) = box.probe(f"connect('{NEIGHBOUR_IPV6}', 7)")
        assert result == "refused" or "not supported" in result or "Cannot assign" in result


def test_ping_follows_the_policy_and_closed_ports_answer(make):
    box = make(network=only(WEB))
    calls = [f"ping('{WEB}')", f"ping('{OTHER}')", f"udp('{WEB}', 9)", f"tcp('{WEB}', 9)"]
    assert box.probe(*calls) == ["reached", "refused", "refused", "refused"]


def test_no_query_leaves_with_the_internet_off(make, internet):
    calls = ["lookup('web.test')", "ask('web.test')", "ask('web.test', stream=True)"]
    calls += [f"ask('web.test', '{NAME_SERVER}', {stream})" for stream in (False, True)]
    assert make().probe(*calls) == [[WEB], *[[0, 1]] * 4]
    box = make(allow_internet_access=False)
    calls = [call.replace("web.test", "leak.test") for call in calls]
    assert box.probe(*calls) == [[], NO_SUCH_NAME, NO_SUCH_NAME, "refused", "refused"]
    assert "leak.test" not in internet.queries


def test_only_allowed_names_are_looked_up(make, internet):
    box = make(network=only("web.test"))
    internet.queries.clear()
    calls = [
        f"ask('{name}', '{server}', {stream})"
        for name in ("data.other.test", "api.web.test", "xweb.test")
        for server in ("192.0.0.1", NAME_SERVER)
        for stream in (False, True)
    ]
    assert box.probe(*calls) == [NO_SUCH_NAME] * len(calls)
    assert box.curl(f"--resolve data.other.test:443:{WEB} https://data.other.test/hello") in RESET
    assert internet.queries == []
    assert box.probe("lookup('WEB.test')", f"ask('web.test', '{OTHER}')") == [[WEB], [0, 1]]


def test_a_long_answer_comes_over_tcp(make):
    assert len(make().probe("lookup('many.web.test')")[0]) == 100


def test_a_domain_is_reached_by_its_name_alone(make, internet):
    box = make(network=only("web.test", "*.other.test"))
    for url in ("https://web.test", "http://web.test", "https://web.test:8443"):
        assert box.curl(f"{url}/hello") == f"hello from {WEB}"
    assert box.curl("https://data.other.test/hello") == f"hello from {OTHER}"
    assert box.curl("https://other.test/hello") == 6

    internet.requests.clear()
    for arguments in (
        f"--resolve api.web.test:443:{WEB} https://api.web.test/hello",
        f"--insecure https://{WEB}/hello",
        f"http://{WEB}/hello",
        "-H 'Host: api.web.test' http://web.test/hello",
    ):
        assert box.curl(arguments) in RESET, arguments
    assert box.probe("tcp('web.test')", "udp('web.test')") == ["refused"] * 2
    assert internet.requests == []


def test_a_false_name_leads_to_that_name_and_not_to_the_address(make):
    box = make(network=only("web.test"))
    for scheme, port in (("https", 443), ("http", 80)):
        body = box.curl(f"--resolve web.test:{port}:{OTHER} {scheme}://web.test/hello")
        assert body == f"hello from {WEB}"


def test_a_later_request_cannot_name_another_host(make):
    box = make(network=only("web.test"))
    second = "-H 'Host: other.test' -w '%{http_code} %{num_connects}' -o /dev/null"
    body = box.curl(f"http://web.test/hello --next {second} http://web.test/hello")
    assert body == f"hello from {WEB}421 0"


def test_an_allowed_name_cannot_lead_to_a_private_address(make, lenient):
    url = "https://inside.web.test/hello"
    assert make(lenient, network=only("*.web.test")).curl(url) == f"hello from {PRIVATE[0]}"
    box = make(network=only("*.web.test"))
    assert box.curl(url) == 7
    assert box.curl(f"--resolve inside.web.test:443:{WEB} {url}") in RESET
    assert wait_until(lambda: box.log(host="inside.web.test", protocol="tcp", allowed=False))


@pytest.mark.parametrize(
    "network",
    [
        pytest.param({}, id="open"),
        pytest.param(only("web.test"), id="domains"),
        pytest.param(
            {"rules": {"web.test": [{"transform": {"headers": {"A": "b"}}}]}},
            id="rules",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_package_tools_work(make, network):
    """Where the switch ends TLS, they must trust it as they are."""
    variables = ["CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO"]
    output = make(network=network).run(
        """set -e; cd
        curl -sS https://web.test/hello; echo
        pip install -q --no-compile --disable-pip-version-check --target lib \\
            --index-url https://web.test/simple greeting
        python3 lib/greeting.py
        npm install --silent --no-audit --registry https://web.test/npm/ greeting
        node node_modules/greeting
        git clone -q https://web.test/greeting.git; cat greeting/README""",
        envs={} if "rules" in network else dict.fromkeys(variables, "/var/tmp/ca.pem"),
    )
    assert output.splitlines() == [f"hello from {WEB}", "from pip", "from npm", "from git"]


@pytest.mark.parametrize(
    ("network", "call"),
    [
        ({}, f"wait_for_end('{WEB}', 7, b'x')"),
        (
            only("web.test"),
            "wait_for_end('web.test', 80, b'GET /hello HTTP/1.1\\r\\nHost: web.test\\r\\n\\r\\n')",
        ),
    ],
    ids=["direct", "by name"],
)
def test_a_tighter_policy_ends_a_silent_connection(make, network, call):
    box = make(network=network)
    command = box.sandbox.commands.run(box.probe_command(call), background=True, timeout=0)
    assert next(iter(command))[0].strip() == "open"
    box.update(denyOut=[ALL], allowOut=[WEB, "web.test"])
    assert box.log(protocol="tcp", open=True)
    box.update(denyOut=[ALL], allowOut=[OTHER])
    assert command.wait().stdout.split() == ["open", '["refused"]']
    assert wait_until(lambda: box.log(error="ended by a new policy"))


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ({"denyOut": ["10.0.0.0/33"]}, "10.0.0.0/33"),
        ({"denyOut": ["web.test"]}, "web.test"),
        ({"allowOut": ["10.0.0.256"]}, "10.0.0.256"),
        ({"allowOut": ["a.*.test"], "denyOut": [ALL]}, "a.*.test"),
        ({"allowOut": ["https://web.test"], "denyOut": [ALL]}, "https://web.test"),
        ({"allowOut": ["web.test"]}, "0.0.0.0/0"),
        ({"rules": {"*": []}}, '"*"'),
        ({"rules": {"web.test": [{"transform": {"headers": {"Host": "x"}}}]}}, "Host"),
        ({"rules": {"web.test": [{"transform": {"headers": {"A": "x\r\nB: y"}}}]}}, "control"),
        ({"rules": {"web.test": [{"transform": {"headers": {"A": "${e2b.secrets.no}"}}}]}}, "no"),
        ({"egressProxy": {"address": "web.test"}}, "web.test"),
        ({"egressProxy": {"address": "inside.web.test:1080"}}, "private range"),
        ({"allowIn": []}, "allowIn"),
    ],
)
def test_bad_input_is_named_and_the_old_policy_stays(narrow, body, named):
    reply = narrow.update(**body)
    assert reply.status_code == 400
    assert named in reply.json()["message"]
    assert narrow.sandbox.get_info().network["allow_out"] == [WEB]
    expect(narrow, reached=[WEB], refused=[OTHER])


@pytest.fixture(scope="module")
def narrow(strict, internet):
    with Networked(strict, internet, network=only(WEB)) as box:
        yield box


def test_the_policy_goes_with_a_sandbox_through_a_pause_and_to_its_forks(make, strict):
    box = make()
    box.update(denyOut=[OTHER])
    box.sandbox.pause()
    assert box.update().status_code == 409
    box.sandbox.connect()
    expect(box, reached=[WEB], refused=[OTHER])
    (box.sandbox,) = box.sandbox.fork()
    expect(box, reached=[WEB], refused=[OTHER])
    box.sandbox.kill()


def test_the_log_has_each_connection_and_denial_and_outlives_the_sandbox(make, strict):
    box = make(network=only(WEB, "other.test"))
    box.probe(f"tcp('{WEB}')", f"udp('{PRIVATE[0]}')", f"tcp('{NEIGHBOUR}')", "lookup('no.test')")
    box.curl("https://other.test/hello")
    box.sandbox.kill()

    def has(**wanted):
        return wait_until(lambda: box.log(**wanted), wanted)[0]

    has(protocol="tcp", address=WEB, port=7, rule=f"allowOut {WEB}", sent=4, received=4)
    has(protocol="udp", address=PRIVATE[0], allowed=False, rule="private range 10.0.0.0/8")
    has(protocol="tcp", address=NEIGHBOUR, allowed=False, rule=f"denyOut {ALL}")
    has(protocol="dns", host="no.test", allowed=False)
    wait_until(lambda: any(r["received"] for r in box.log(protocol="tcp", host="other.test")))
    table = strict.ctl("net", "log", box.id, "--denied").stdout
    assert f"{NEIGHBOUR}:7" in table
    assert "other.test" not in table

    box.api.new_team().refused(404, box.id, "GET", f"/sandboxes/{box.id}/network/log")


def test_explain_names_the_rule(make, strict):
    box = make()
    rules = ["--no-internet", "--allow", "*.web.test", "--allow", "203.0.113.16/28"]
    strict.ctl("net", "set", box.id, *rules)
    for target, verdict in {
        "api.web.test:443": "allowed: allowOut *.web.test",
        "inside.web.test:443": "denied: private range 10.0.0.0/8",
        "web.test:443": "denied: allow_internet_access false",
        f"{OTHER}:22": "allowed: allowOut 203.0.113.16/28",
        f"{NODE}:80": f"denied: the node's address {NODE}",
    }.items():
        assert strict.ctl("net", "explain", box.id, target).stdout.splitlines()[0] == verdict
    assert box.api.call("GET", f"/sandboxes/{box.id}/network/explain?host=api.web.test")["allowed"]


def test_an_address_that_the_node_gains_is_closed(make):
    box = make()
    run(f"ip addr add {OTHER}/32 dev {UPLINK}")
    try:
        explain = ("net", "explain", box.id, f"{OTHER}:7")
        wait_until(lambda: "node's address" in box.cluster.ctl(*explain).stdout)
        expect(box, refused=[OTHER])
    finally:
        run(f"ip addr del {OTHER}/32 dev {UPLINK}")
    wait_until(lambda: box.probe(f"tcp('{OTHER}')") == ["reached"])


def test_the_connection_limit_counts_open_connections(make):
    box = make()
    box.update(maxConnections=5)
    assert box.probe(f"hold(9, '{WEB}')") == [5]
    assert box.log(rule="connection limit")
    wait_until(lambda: box.probe(f"hold(5, '{WEB}')") == [5])


def test_packets_to_the_name_server_count_as_new_flows(make):
    box = make()
    rule = "limit on new connections a second"
    wait_until(lambda: box.probe("pester(10000)") and box.log(rule=rule, port=53))
    wait_until(lambda: box.probe("lookup('web.test')") == [[WEB]])


@pytest.mark.slow
def test_a_few_sandboxes_cannot_take_all_of_the_relayed_connections(new_cluster, internet):
    """The longer times keep a silent connection open to the end."""
    cluster = new_cluster(CUBE_NODE_POOL="0", CUBE_TIME_SCALE=scaled(10), **internet.settings)
    with contextlib.ExitStack() as stack:
        *greedy, modest = (
            stack.enter_context(Networked(cluster, internet, network=only("web.test")))
            for _ in range(4)
        )
        for box in greedy:
            assert box.probe(f"hold_silent(1800, '{WEB}')") == ["opened"]
        wait_until(lambda: greedy[-1].log(rule="connection limit"))
        assert modest.curl("https://web.test/hello") == f"hello from {WEB}"


def test_the_bandwidth_limit_holds_both_ways(make):
    box = make()
    box.update(maxBytesPerSecond=2 << 20)
    timed = "-o /var/tmp/large -w '%{time_total}'"
    # A second's worth, less the quarter that may come at once. Slowness cannot fail this.
    assert float(box.curl(f"{timed} http://web.test/large")) > 0.6
    upload = "-H Expect: --data-binary @/var/tmp/large -o /dev/null -w '%{time_total}'"
    assert float(box.curl(f"{upload} http://web.test/")) > 0.6


def transfers_whole(box):
    """Both ways, directly and by name."""
    for body in ({}, {"denyOut": [ALL], "allowOut": ["web.test"]}):
        box.update(**body)
        box.curl("-o /var/tmp/large https://web.test/large")
        assert box.run("sha256sum </var/tmp/large").split()[0] == hashlib.sha256(LARGE).hexdigest()
        upload = "-H Expect: --data-binary @/var/tmp/large https://web.test/"
        assert box.curl(upload) == str(len(LARGE))
    box.update()


@contextlib.contextmanager
def offloads_off(*links):
    """Each link is (a command prefix, a name). Packets then carry their checksums and sizes."""

    def switch(state):
        for prefix, name in links:
            run(f"{prefix} ethtool -K {name} tx {state} rx {state} tso {state} gso {state}")

    switch("off")
    try:
        yield
    finally:
        switch("on")


BOTH_ENDS = [("", UPLINK), (f"ip netns exec {NAMESPACE}", "wan")]


def test_an_uplink_with_a_small_mtu_carries_large_transfers(make):
    box = make()
    run(f"ip link set {UPLINK} mtu 1450")
    try:
        with offloads_off(*BOTH_ENDS):
            transfers_whole(box)
            # The first is too big and teaches the guest, which must understand the ICMP error.
            # gVisor does not pass that on to a UDP socket.
            if box.cluster.backend != "gvisor":
                assert "too long" in box.probe(f"udp('{WEB}', size=1460)")[0]
    finally:
        run(f"ip link set {UPLINK} mtu 1500")


@pytest.mark.only("container", why="it sets the offloads of the guest's link from outside")
@pytest.mark.parametrize("guest_offloads", [True, False])
def test_checksums_are_right(make, lenient, guest_offloads):
    box = make(lenient)
    pid = box.host_pid()
    (guest_link,) = json.loads(run(f"nsenter -n -t {pid} ip -json link show eth0"))
    link = socket.if_indextoname(guest_link["link_index"])
    links = [*BOTH_ENDS, ("", link)] + [(f"nsenter -n -t {pid}", "eth0")] * (not guest_offloads)
    with offloads_off(*links):
        expect(box, reached=[WEB, NODE], refused=[OTHER])
        assert box.probe(f"udp('{WEB}', 9)", "ask('web.test')") == ["refused", [0, 1]]
        transfers_whole(box)
    for prefix in (f"nsenter -n -t {pid}", f"ip netns exec {NAMESPACE}"):
        counters = json.loads(run(f"{prefix} nstat -aszj '*CsumErrors'"))["kernel"]
        assert counters
        assert not any(counters.values()), counters
