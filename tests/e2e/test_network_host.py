"""The switch and its host: firewalls, restarts, failures and what is left afterwards."""

import base64
import json
import os
import socket
import struct

import pytest
from harness import scaled, wait_until
from harness.internet import (
    CONNECT_PORT,
    NAME_SERVER,
    NAMES,
    OTHER,
    PRIVATE,
    UPLINK,
    WEB,
    Internet,
    run,
)
from harness.networked import Networked

pytestmark = pytest.mark.on_host

CALLS = [f"{protocol}('{host}')" for host in (WEB, OTHER) for protocol in ("tcp", "udp")]
ONLY_WEB = ["reached", "reached", "refused", "refused"]


@pytest.fixture
def internet(tmp_path):
    with Internet(tmp_path) as world:
        yield world


def start(new_cluster, internet, **settings):
    cluster = new_cluster(CUBE_NODE_POOL="0", **internet.settings, **settings)
    return Networked(cluster, internet, network={"deny_out": [OTHER]})


def pins_of(cluster):
    return cluster.home / "vswitch/pins/v1"


def gateway_of(cluster):
    """Its link and its table have one name."""
    state = run(f"bpftool -j map lookup pinned {pins_of(cluster)}/state key 0 0 0 0")
    index = state.partition('"gateway_ifindex":')[2].partition(",")[0]
    return run(f"ip -o link | sed -n 's/^{index}: \\([^@]*\\).*/\\1/p'").strip()


def test_it_works_where_the_firewall_drops_forwarded_packets(internet, new_cluster):
    run(
        "nft 'table ip docker { chain forward { type filter hook forward priority 0; policy drop; }; }'"
    )
    try:
        rules = run("nft list table ip docker")
        box = start(new_cluster, internet)
        assert box.probe(*CALLS, f"tcp('{PRIVATE[0]}')") == [*ONLY_WEB, "refused"]
        assert box.curl("https://web.test/hello") == f"hello from {WEB}"
        box.update(denyOut=[WEB])
        assert box.probe(*CALLS) == ONLY_WEB[::-1]
        assert wait_until(lambda: box.log(protocol="udp", address=WEB, sent=4, received=4))
        assert run("nft list table ip docker") == rules
    finally:
        run("nft delete table ip docker")


def test_the_policy_holds_while_the_daemon_is_dead_and_down_leaves_nothing(internet, new_cluster):
    box = start(new_cluster, internet)
    cluster = box.cluster
    gateway = gateway_of(cluster)
    assert gateway.startswith("cube")
    held = box.sandbox.commands.run(
        f"exec 3<>/dev/tcp/{WEB}/7; echo open; read; echo alive >&3; head -1 <&3",
        background=True,
        stdin=True,
        timeout=0,
    )
    next(iter(held))

    cluster.kill("vswitch")
    assert box.probe(*CALLS, "ask('web.test')") == [*ONLY_WEB, "refused"]
    assert box.update().status_code == 503
    cluster.up()
    assert box.probe(*CALLS, "ask('web.test')") == [*ONLY_WEB, [0, 1]]
    assert len(box.log(address=OTHER, allowed=False)) == 4
    box.sandbox.commands.send_stdin(held.pid, "\n")
    assert held.wait().stdout.split() == ["open", "alive"]

    cluster.kill("vswitch")
    run(f"umount {cluster.home}/vswitch/pins")
    stale = cluster.home / "vswitch/audit-v1/default/stale.jsonl"
    run(f"touch -d '8 days ago' {stale}")
    cluster.up()
    wait_until(lambda: not stale.exists())
    assert box.log()
    assert box.probe(*CALLS) == ONLY_WEB

    machines = os.listdir(cluster.home / "vswitch/ports")
    ours = {gateway, f"{gateway}p", *(f"cb-{machine}" for machine in machines)}
    assert len(ours & set(os.listdir("/proc/sys/net/ipv4/conf"))) > 2
    cluster.ctl("down")
    assert not ours & set(os.listdir("/proc/sys/net/ipv4/conf"))
    assert gateway not in run("nft list ruleset; ip route")
    assert f"{cluster.home}/vswitch" not in run("cat /proc/mounts")


def test_a_switch_that_cannot_load_says_why_and_gives_no_network(internet, new_cluster):
    older = start(new_cluster, internet)
    cluster, pins = older.cluster, older.cluster.home / "vswitch/pins"
    cluster.kill("vswitch")
    run(f"umount {pins}; rmdir {pins}; touch {pins}")
    cluster.up()
    assert older.update(denyOut=[WEB]).status_code == 503
    assert older.probe(*CALLS) == ONLY_WEB

    box = Networked(cluster, internet)
    assert "reached" not in box.probe(f"tcp('{WEB}')")
    assert "sandboxes have no network" in cluster.log("nodelet")
    assert "vswitch/pins" in cluster.ctl("net", "explain", box.id, f"{WEB}:7").stdout


def test_tcp_leaves_through_the_operators_proxy(internet, new_cluster):
    box = start(
        new_cluster,
        internet,
        CUBE_NETWORK_UPSTREAM=f"http://ann:p%40ss@{NAME_SERVER}:{CONNECT_PORT}",
        CUBE_NETWORK_UPSTREAM_BY_NAME="yes",
        CUBE_NETWORK_ALLOW=PRIVATE[0],
    )
    assert box.curl("https://web.test/hello") == f"hello from {WEB}"
    assert box.probe(*CALLS, f"tcp('{PRIVATE[0]}')") == [*ONLY_WEB, "reached"]
    login = base64.b64encode(b"ann:p@ss").decode()
    assert internet.tunnels == [(login, "web.test", 443), (login, WEB, 7)]


def tracked():
    """The original tuple of each connection that the host tracks from a sandbox."""
    netfilter, get_connections, dump, done = 12, 0x101, 0x301, 3
    found = set()
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, netfilter) as link:
        link.send(struct.pack("IHHIIB3x", 20, get_connections, dump, 0, 0, socket.AF_INET))
        data = b""
        while True:
            data = data or link.recv(1 << 16)
            size, kind = struct.unpack_from("IH", data)
            if kind == done:
                return found
            original = data[20 : 20 + struct.unpack_from("H", data, 20)[0]]
            found |= {original} if original[12] == 250 else set()
            data = data[size:]


def test_the_host_tracks_a_flow_for_no_longer_than_the_switch(internet, new_cluster):
    box = start(new_cluster, internet)
    with Networked(box.cluster, internet) as staying:
        before = tracked()
        staying.probe(f"hold_silent(1, '{WEB}')")
        kept = tracked() - before
        box.probe(*CALLS[:2], f"ping('{WEB}')", "ask('web.test')", f"hold_silent(100, '{WEB}')")
        ended = tracked() - before - kept
        assert len(kept) == 1 and len(ended) >= 100
        box.sandbox.kill()
        wait_until(lambda: tracked() - before == kept)


def test_a_flow_that_is_begun_again_is_the_same_to_the_host(internet, new_cluster):
    """Two flows from one port cannot both keep it on their way to the daemon."""
    box = start(new_cluster, internet, CUBE_NETWORK_RELAY="yes")
    box.update()
    syn, reset = 2, 4

    def relays_after(*segments):
        calls = [f"frame('{to}', segment({flags}), protocol=6)" for to, flags in segments]
        box.probe_as_kernel("stay_on_one_processor()", *calls)
        dump = json.loads(run(f"bpftool -j map dump pinned {pins_of(box.cluster)}/relays"))
        return {tuple(entry["key"]) for entry in dump}

    first = relays_after((WEB, syn), (OTHER, syn))
    assert len(first) == 2 and relays_after((OTHER, reset), (OTHER, syn)) == first


def test_a_sandbox_has_only_its_latest_names_in_the_map_that_all_share(
    internet, new_cluster, monkeypatch
):
    names = {f"{n}.web.test": [f"203.0.{n}.{host}" for host in range(20)] for n in range(15)}
    for name, addresses in names.items():
        monkeypatch.setitem(NAMES, name, addresses)
    box = start(new_cluster, internet)
    box.update(denyOut=["0.0.0.0/0"], allowOut=["*.web.test"])
    order = [*names][:12] + ["0.web.test"] + [*names][12:]
    box.probe(*(f"ask('{name}')" for name in order))

    def noted():
        entries = json.loads(run(f"bpftool -j map dump pinned {pins_of(box.cluster)}/named"))
        return {".".join(str(int(byte, 16)) for byte in entry["key"][4:]) for entry in entries}

    assert noted() == set([address for name in order for address in names[name]][-256:])
    box.sandbox.kill()
    wait_until(lambda: not noted())


def test_the_daemons_maps_cannot_have_a_packet_sent_on_the_hosts_links(internet, new_cluster):
    box = start(new_cluster, internet)
    pins = pins_of(box.cluster)
    uplink = [str(byte) for byte in struct.pack("I", socket.if_nametoindex(UPLINK))]
    assert box.probe(f"udp('{OTHER}')") == ["refused"]
    [link] = json.loads(run(f"bpftool -j map dump pinned {pins}/links"))
    port = f"pinned {pins}/ports key {' '.join(link['value'])}"
    value = json.loads(run(f"bpftool -j map lookup {port}"))["value"]
    value[8:12] = uplink
    run(f"bpftool map update {port} value {' '.join(value)}")

    def send_denied(text):
        """The switch's refusal quotes the datagram's head."""
        box.probe_as_kernel("stay_on_one_processor()", f"frame('{OTHER}', datagram({text}))")

    every_protocol = socket.htons(3)
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW, every_protocol) as seen:
        seen.bind((UPLINK, 3))
        seen.settimeout(scaled(60))
        send_denied(b"1")
        key = " ".join(uplink)
        run(f"bpftool map update pinned {pins}/attached key {key} value {key}")
        send_denied(b"22")
        while struct.pack("!2H", 4000, 7) not in (refusal := seen.recv(1500)):
            pass
        run(f"bpftool map delete pinned {pins}/attached key {key}")
    assert struct.pack("!3H", 4000, 7, 10) in refusal


@pytest.mark.slow
def test_a_flushed_table_is_put_back(internet, new_cluster):
    box = start(new_cluster, internet)
    gateway = gateway_of(box.cluster)
    run(f"nft delete table ip {gateway}")
    wait_until(lambda: gateway in run("nft list tables"))
    assert box.probe(*CALLS) == ONLY_WEB


@pytest.mark.slow
def test_the_table_does_not_follow_a_range_that_the_daemon_wrote(internet, new_cluster):
    cluster = new_cluster(CUBE_NODE_POOL="0", **internet.settings)
    table = f"table ip {gateway_of(cluster)}"
    rules = run(f"nft list {table}")
    state = f"pinned {pins_of(cluster)}/state key 0 0 0 0"
    value = json.loads(run(f"bpftool -j map lookup {state}"))["value"]
    value[4:8] = "10", "9", "0", "0"
    run(f"bpftool map update {state} value {' '.join(value)}; nft delete {table}")
    assert wait_until(lambda: run(f"nft list {table} 2>/dev/null || true")) == rules
