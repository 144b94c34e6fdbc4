"""A stand-in for the internet: a network namespace behind an uplink, whose servers are our threads.

The tests' own namespace is the node. Neither has a route to anywhere real.
"""

import contextlib
import ctypes
import http.server
import json
import os
import select
import socket
import socketserver
import ssl
import struct
import subprocess
import threading
from pathlib import Path

NAMESPACE = "internet"
UPLINK, FAR_END = "uplink", "wan"
NODE, NEIGHBOUR = "198.51.100.2", "198.51.100.1"
NAME_SERVER, WEB, OTHER = "203.0.113.53", "203.0.113.10", "203.0.113.20"
PRIVATE = ["10.9.0.1", "172.16.9.1", "192.168.9.1", "100.64.9.1", "169.254.7.7"]
ADDRESSES = [NAME_SERVER, WEB, OTHER, *PRIVATE]
NODE_IPV6, NEIGHBOUR_IPV6 = "2001:db8::2", "2001:db8::1"
ECHO_PORT, SOCKS_PORT, SOCKS_TLS_PORT, CONNECT_PORT = 7, 1080, 1443, 3128
# The certificate covers all but forged.test.
NAMES = {
    "web.test": [WEB],
    "api.web.test": [WEB],
    "forged.test": [WEB],
    "proxy.test": [NAME_SERVER],
    "other.test": [OTHER],
    "data.other.test": [OTHER],
    "inside.web.test": [PRIVATE[0]],
    "many.web.test": [f"203.0.113.{n}" for n in range(100, 200)],
}
_FORWARDING = Path("/proc/sys/net/ipv4/ip_forward")
_libc = ctypes.CDLL(None, use_errno=True)


def run(script):
    done = subprocess.run(["sh", "-ec", script], capture_output=True, text=True)
    assert done.returncode == 0, f"{script}: {done.stderr}"
    return done.stdout


@contextlib.contextmanager
def inside(path=f"/run/netns/{NAMESPACE}"):
    """Sockets that this thread makes meanwhile belong to that network namespace."""
    with open("/proc/thread-self/ns/net") as home, open(path) as there:
        assert _libc.setns(there.fileno(), 0) == 0, os.strerror(ctypes.get_errno())
        try:
            yield
        finally:
            assert _libc.setns(home.fileno(), 0) == 0


def _receive(connection, size):
    data = b""
    while len(data) < size:
        if not (more := connection.recv(size - len(data))):
            raise ConnectionError("cut short")
        data += more
    return data


def _join(a, b):
    other = {a: b, b: a}
    while True:
        buffered = [end for end in other if isinstance(end, ssl.SSLSocket) and end.pending()]
        for end in buffered or select.select(list(other), [], [])[0]:
            if not (data := end.recv(65536)):
                return
            other[end].sendall(data)


class _Web(http.server.SimpleHTTPRequestHandler):
    """Serves files. /hello tells the client only the address that it reached; /mirror, all."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        address = self.connection.getsockname()[0]
        self.server.requests.append({"path": self.path, "headers": self.headers, "at": address})
        if self.path.startswith("/mirror"):
            self._reply(f"{self.path}\n{self.headers}")
        elif self.path.startswith("/hello"):
            self._reply(f"hello from {address}")
        else:
            super().do_GET()

    def do_POST(self):
        self._reply(str(len(self.rfile.read(int(self.headers["Content-Length"])))))

    def _reply(self, text):
        self.send_response(200)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def end_headers(self):
        if "Echo" in self.headers:
            self.send_header("Echo", self.headers["Echo"])
        super().end_headers()

    def log_message(self, *_):
        pass


class Internet:
    """As a context, it is there and then gone. The lists say what its servers have seen."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.files = self.folder / "www"
        self.ca = self.folder / "ca.pem"
        self.settings = {"CUBE_NETWORK_DNS": NAME_SERVER, "CUBE_NETWORK_TRUST": self.ca}
        self.queries, self.requests, self.datagrams, self.tunnels = [], [], [], []
        self._undo = contextlib.ExitStack()

    def __enter__(self):
        assert os.environ.get("CUBE_TEST_ENCLOSED"), "use tests/pytest or tests/bench"
        with self._undo:
            self._make_links()
            self._make_certificates()
            with inside():
                self._start_servers()
            self._undo = self._undo.pop_all()
        return self

    def __exit__(self, *_):
        self._undo.close()

    def _make_links(self):
        run(f"ip netns add {NAMESPACE}")
        self._undo.callback(run, f"ip link del {UPLINK} || true; ip netns del {NAMESPACE}")
        self._undo.callback(_FORWARDING.write_text, _FORWARDING.read_text())
        _FORWARDING.write_text("1")
        extra = "\n".join(f"addr add {address}/32 dev lo" for address in ADDRESSES)
        run(f"""
            ip -batch - <<END
            link add {UPLINK} type veth peer name {FAR_END} netns {NAMESPACE}
            addr add {NODE}/24 dev {UPLINK}
            addr add {NODE_IPV6}/64 dev {UPLINK} nodad
            link set {UPLINK} up
            route add default via {NEIGHBOUR}\nEND
            ip -n {NAMESPACE} -batch - <<END
            link set lo up
            addr add {NEIGHBOUR}/24 dev {FAR_END}
            addr add {NEIGHBOUR_IPV6}/64 dev {FAR_END} nodad
            link set {FAR_END} up
            {extra}\nEND""")

    def _make_certificates(self):
        names = ",".join(f"DNS:{name}" for name in NAMES if name != "forged.test")
        new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        run(f"""cd {self.folder}; mkdir www
            {new} -subj /CN=stand-in -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign
            {new} -subj /CN=web -keyout web.key -out web.pem -CA ca.pem -CAkey ca.key \
                -addext subjectAltName={names} -addext basicConstraints=CA:FALSE""")
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.load_cert_chain(self.folder / "web.pem", self.folder / "web.key")

    def _start_servers(self):
        def web(connection):
            _Web(connection, connection.getpeername(), self, directory=self.files)

        self.serve(80, web)
        self.serve(443, web, tls=True)
        self.serve(8443, web, tls=True)
        self.serve(53, self._name_stream)
        self.serve(SOCKS_PORT, self._socks)
        self.serve(SOCKS_TLS_PORT, self._socks, tls=True)
        self.serve(CONNECT_PORT, self._connect)
        self.serve_echo([*ADDRESSES, NEIGHBOUR])
        self._serve_datagrams((NAME_SERVER, 53), lambda query, _: self._answer(query, 512))

    def serve(self, port, handle, tls=False, address=""):
        """Listens in the calling thread's namespace."""

        def guarded(connection, *_):
            with contextlib.suppress(OSError):
                if tls:
                    connection = self._tls.wrap_socket(connection, server_side=True)
                with connection:
                    handle(connection)

        server = socketserver.ThreadingTCPServer((address, port), guarded, bind_and_activate=False)
        server.allow_reuse_address = server.daemon_threads = True
        server.request_queue_size = 128
        server.server_bind()
        server.server_activate()
        self._until_closed(server.socket, lambda: server.process_request(*server.get_request()))

    def serve_echo(self, addresses):
        """Over TCP and UDP, in the calling thread's namespace."""

        def echo(connection):
            while data := connection.recv(65536):
                connection.sendall(data)

        def note(data, sender):
            self.datagrams.append((sender[0], data))
            return data

        for address in addresses:
            self.serve(ECHO_PORT, echo, address=address)
            self._serve_datagrams((address, ECHO_PORT), note)

    def _serve_datagrams(self, address, answer):
        server = socket.socket(type=socket.SOCK_DGRAM)
        server.bind(address)

        def step():
            data, sender = server.recvfrom(65536)
            if sender:
                server.sendto(answer(data, sender), sender)

        self._until_closed(server, step)

    def _until_closed(self, server, step):
        closed = threading.Event()

        def loop():
            while not closed.is_set():
                with contextlib.suppress(OSError):
                    step()

        def close():
            closed.set()
            # It wakes the thread, even where it reports that nothing is connected.
            with contextlib.suppress(OSError):
                server.shutdown(socket.SHUT_RDWR)
            thread.join()
            server.close()

        thread = threading.Thread(target=loop, daemon=True)
        thread.start()
        self._undo.callback(close)

    def _answer(self, query, room):
        labels, at = [], 12
        while query[at]:
            labels.append(query[at + 1 : at + 1 + query[at]].decode())
            at += 1 + query[at]
        name = ".".join(labels).lower()
        self.queries.append(name)
        addresses = NAMES.get(name, []) if query[at + 1 : at + 3] == b"\0\1" else []
        flags = 0x8180 if name in NAMES else 0x8183
        if at + 5 + 16 * len(addresses) > room:
            flags, addresses = flags | 0x200, []
        records = [
            struct.pack("!3HIH", 0xC00C, 1, 1, 0, 4) + socket.inet_aton(a) for a in addresses
        ]
        header = query[:2] + struct.pack("!5H", flags, 1, len(records), 0, 0)
        return header + query[12 : at + 5] + b"".join(records)

    def _name_stream(self, connection):
        size = int.from_bytes(_receive(connection, 2), "big")
        reply = self._answer(_receive(connection, size), 65535)
        connection.sendall(len(reply).to_bytes(2, "big") + reply)

    def _tunnel(self, connection, login, host, port, confirmation):
        self.tunnels.append((login, host, port))
        with inside():
            server = socket.socket()
        with server:
            server.connect((NAMES.get(host, [host])[0], port))
            connection.sendall(confirmation)
            _join(connection, server)

    def _socks(self, connection):
        def block():
            return _receive(connection, _receive(connection, 1)[0])

        _receive(connection, 1)
        login = None
        if 2 in block():
            connection.sendall(b"\5\2")
            _receive(connection, 1)
            login = f"{block().decode()}:{block().decode()}"
            connection.sendall(b"\1\0")
        else:
            connection.sendall(b"\5\0")
        named = _receive(connection, 4)[3] == 3
        host = block().decode() if named else socket.inet_ntoa(_receive(connection, 4))
        port = int.from_bytes(_receive(connection, 2), "big")
        self._tunnel(connection, login, host, port, b"\5\0\0\1" + bytes(6))

    def _connect(self, connection):
        head = b""
        while not head.endswith(b"\r\n\r\n"):
            head += _receive(connection, 1)
        words = head.decode().split()
        host, port = words[1].split(":")
        login = words[-1] if "Basic" in words else None
        self._tunnel(connection, login, host, int(port), b"HTTP/1.1 200 OK\r\n\r\n")

    def publish_packages(self):
        """A wheel, an npm package and a git repository, each called `greeting`."""
        (self.files / "npm").mkdir()
        archive = {"tarball": "https://web.test/npm/greeting.tgz"}
        version = {"name": "greeting", "version": "1.0.0", "dist": archive}
        listing = {"name": "greeting", "dist-tags": {"latest": "1.0.0"}}
        (self.files / "npm/greeting").write_text(
            json.dumps(listing | {"versions": {"1.0.0": version}})
        )
        run(f"""cd {self.folder}; mkdir -p www/simple/greeting package greeting-1.0.dist-info
            echo 'print("from pip")' >greeting.py
            cd greeting-1.0.dist-info
            printf 'Metadata-Version: 2.1\\nName: greeting\\nVersion: 1.0\\n' >METADATA
            printf 'Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n' >WHEEL
            touch RECORD; cd ..
            python3 -m zipfile -c www/simple/greeting/greeting-1.0-py3-none-any.whl \
                greeting.py greeting-1.0.dist-info
            echo '{{"name": "greeting", "version": "1.0.0"}}' >package/package.json
            echo 'console.log("from npm")' >package/index.js
            tar czf www/npm/greeting.tgz package
            git init -q source; echo 'from git' >source/README; git -C source add README
            git -C source -c user.name=test -c user.email=test@web.test commit -qm Greet
            git clone -q --bare source www/greeting.git; git -C www/greeting.git update-server-info
        """)
