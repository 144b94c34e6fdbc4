"""Runs inside a sandbox: `probe.py 'CALL'…` prints a JSON list of what became of each call."""

import contextlib
import errno
import json
import os
import resource
import signal
import socket
import struct
import sys

PATIENCE = 60
GUEST, GATEWAY = "192.0.0.2", "192.0.0.1"
REFUSALS = {errno.ECONNREFUSED, errno.ECONNRESET, errno.EHOSTUNREACH, errno.ENETUNREACH}


def echo(host, kind, port, size=4):
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.socket(family, kind) as connection:
        connection.settimeout(PATIENCE)
        connection.connect((host, port))
        connection.send(b"x" * size)
        return "reached" if connection.recv(65536) == b"x" * size else "refused"


def tcp(host, port=7):
    return echo(host, socket.SOCK_STREAM, port)


def udp(host, port=7, size=4):
    return echo(host, socket.SOCK_DGRAM, port, size)


def connect(host, port):
    socket.create_connection((host, port), PATIENCE).close()
    return "reached"


def lookup(name):
    try:
        return socket.gethostbyname_ex(name)[2]
    except socket.gaierror:
        return []


def ask(name, server=GATEWAY, stream=False):
    """The reply's error code and number of answers."""
    labels = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
    query = struct.pack("!6H", 7, 0x100, 1, 0, 0, 0) + labels + b"\0\0\1\0\1"
    with socket.socket(type=socket.SOCK_STREAM if stream else socket.SOCK_DGRAM) as connection:
        connection.settimeout(PATIENCE)
        connection.connect((server, 53))
        connection.send(len(query).to_bytes(2, "big") + query if stream else query)
        reply = connection.recv(65536)[2 * stream :]
    return [reply[3] & 15, reply[7]]


def hold(count, host):
    """How many of so many connections can be open at once."""
    held = []
    try:
        while len(held) < count:
            held.append(socket.create_connection((host, 7), PATIENCE))
    except ConnectionError:
        pass
    return len(held)


def hold_silent(count, host):
    """Opens up to so many connections to port 443, and leaves them to a child."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (count + 64, count + 64))
    held = []
    for _ in range(count):
        with contextlib.suppress(ConnectionError):
            held.append(socket.create_connection((host, 443), PATIENCE))
    if os.fork() == 0:
        os.closerange(0, 3)
        signal.pause()
    return "opened"


def pester(count):
    """Sends the name server so many datagrams on one flow."""
    with socket.socket(type=socket.SOCK_DGRAM) as connection:
        for _ in range(count):
            connection.sendto(b"x", (GATEWAY, 53))
    return "sent"


def wait_for_end(host, port, greeting):
    """Opens a connection, says so, and waits in silence."""
    with socket.create_connection((host, port)) as connection:
        connection.send(greeting)
        connection.recv(65536)
        print("open", flush=True)
        while connection.recv(65536):
            pass
    return "closed"


def checksum(data):
    total = sum(struct.unpack(f"!{len(data) // 2}H", data))
    return struct.pack("!H", 0xFFFF - total % 0xFFFF)


def frame(to, body, source=GUEST, protocol=17, fragment=0, options=b"", kind=b"\x08\0"):
    """Sends one packet that the sandbox's own stack has had no say in."""
    size = 20 + len(options)
    start = struct.pack("!2B3H2B", 64 + size // 4, 0, size + len(body), 1, fragment, 64, protocol)
    rest = socket.inet_aton(source) + socket.inet_aton(to) + options
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as link:
        link.bind(("eth0", 0))
        ethernet = bytes.fromhex("0200c0000001") + link.getsockname()[4] + kind
        link.send(ethernet + start + checksum(start + rest) + rest + body)
    return "sent"


def stay_on_one_processor():
    """Packets then keep their order."""
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])


def datagram(text):
    return struct.pack("!4H", 4000, 7, 8 + len(text), 0) + text


def segment(flags):
    """To port 443. Its checksum is wrong, so only the switch takes notice of it."""
    return struct.pack("!2H2I2B3H", 4000, 443, 1, 0, 5 << 4, flags, 1000, 0, 0)


def ping(host):
    body = struct.pack("!2H", 77, 1) + b"ping"
    with socket.socket(type=socket.SOCK_RAW, proto=socket.IPPROTO_ICMP) as raw:
        raw.settimeout(PATIENCE)
        raw.sendto(b"\x08\0" + checksum(b"\x08\0" + body) + body, (host, 0))
        reply = raw.recv(100)[20:]
    assert checksum(reply) == b"\xff\xff", "the reply's checksum is wrong"
    return "reached" if reply[0] == 0 else "refused"


def attempt(call):
    try:
        return eval(call)
    except OSError as failure:
        return "refused" if failure.errno in REFUSALS else repr(failure)


if __name__ == "__main__":
    print(json.dumps([attempt(call) for call in sys.argv[1:]]))
