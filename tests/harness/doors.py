"""The gateway and the proxy as a client meets them, byte by byte."""

import contextlib
import http.client
import json
import socket
import ssl
import struct

import hpack
from e2b import Sandbox

from .serving import start_server
from .waiting import scaled

DATA, HEADERS, PRIORITY, RST_STREAM, SETTINGS = range(5)
PING, GOAWAY, WINDOW_UPDATE, CONTINUATION = range(6, 10)
ACK, END_STREAM, END_HEADERS = 1, 1, 4
ENHANCE_YOUR_CALM = 11
SERVER_PORT = 8000


@contextlib.contextmanager
def serving_sandbox():
    """A new sandbox in which port_server.py listens."""
    with Sandbox.create(timeout=3600, request_timeout=scaled(120)) as box:
        start_server(box, "port_server.py", SERVER_PORT)
        yield box


def reply_on(link):
    """The next HTTP/1 reply, with its body as `text`."""
    reply = http.client.HTTPResponse(link)
    reply.begin()
    reply.text = reply.read().decode(errors="replace")
    return reply


def has_ended(link):
    """Whether the server has closed or reset the connection. Reads nothing."""
    established = 1
    return link.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0] != established


class Door(contextlib.ExitStack):
    """One of the two. The proxy leads to `box`, a serving_sandbox. `small` and `large`
    are paths to GET, and `sink` takes a POST. As a context, it closes its connections."""

    def __init__(self, name, cluster, box):
        super().__init__()
        self.name, self.cluster = name, cluster
        self.port = cluster.port + (name == "proxy")
        self.fields = {"host": "localhost"}
        if name == "api":
            self.small, self.large, self.sink = "/me", "/openapi.json", "/v2/sandboxes"
            self.fields["x-api-key"] = cluster.key
        else:
            self.small, self.large, self.sink = "/", "/zeros/64", "/"
            self.fields["e2b-sandbox-id"] = box.sandbox_id
            self.fields["e2b-sandbox-port"] = str(SERVER_PORT)

    @property
    def pid(self):
        return self.cluster.pid(self.name)

    def head(self, method, path, *lines):
        fields = [f"{name}: {value}" for name, value in self.fields.items()]
        return "\r\n".join([f"{method} {path} HTTP/1.1", *fields, *lines, "", ""]).encode()

    def connect(self, first=b"", tls=False, source="127.0.0.1"):
        """A bare connection to the plain port or the TLS one, on which `first` has been sent."""
        link = socket.create_connection(("127.0.0.1", self.port + 2 * tls), scaled(60), (source, 0))
        self.enter_context(link).sendall(first)
        return link

    def ask(self, request=None):
        with self.connect(request or self.head("GET", self.small)) as link:
            return reply_on(link)

    def serves(self):
        return self.ask().status == 200

    def http2(self, window=65535):
        context = ssl.create_default_context(cafile=self.cluster.home / "tls/ca.pem")
        context.set_alpn_protocols(["h2"])
        link = context.wrap_socket(self.connect(tls=True), server_hostname="api.cubicle.localhost")
        return self.enter_context(contextlib.closing(Frames(link, self.fields, window)))


def frame(kind, flags=0, stream=0, payload=b""):
    return len(payload).to_bytes(3) + struct.pack(">BBI", kind, flags, stream) + payload


class Frames:
    """An HTTP/2 connection that keeps to no rule unless its user does."""

    def __init__(self, link, fields, window):
        self.link, self._fields, self._input = link, fields, link.makefile("rb")
        self._encoder, self._decoder = hpack.Encoder(), hpack.Decoder()
        self.stream = -1
        settings = frame(SETTINGS, payload=struct.pack(">HI", 4, window))
        link.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + settings + frame(SETTINGS, ACK))

    def close(self):
        self._input.close()
        self.link.close()

    def request(self, method, path, *more, flags=END_STREAM | END_HEADERS):
        """The frame that opens the next stream, whose id is then `stream`."""
        self.stream += 2
        fields = [(":method", method), (":scheme", "https"), (":path", path)]
        block = self._encoder.encode([*fields, *self._fields.items(), *more], huffman=False)
        return frame(HEADERS, flags, self.stream, block)

    def send(self, data):
        """False if the server has closed the connection."""
        try:
            self.link.sendall(data)
        except (ConnectionError, ssl.SSLError):
            return False
        return True

    def received(self):
        """(kind, stream, payload) of each frame until the server closes. A head is a dict."""
        with contextlib.suppress(ConnectionError, ssl.SSLError):
            while len(head := self._input.read(9)) == 9:
                kind, stream = head[3], int.from_bytes(head[5:])
                payload = self._input.read(int.from_bytes(head[:3]))
                if kind == HEADERS:
                    payload = dict(self._decoder.decode(payload))
                yield kind, stream, payload

    def next(self, *kinds):
        """The next payload of one of these kinds that is not empty."""
        return next(body for kind, _, body in self.received() if kind in kinds and body)

    def farewells(self):
        """Reads to the end, and returns the codes of the GOAWAY frames."""
        return [int.from_bytes(body[4:8]) for kind, _, body in self.received() if kind == GOAWAY]


def assert_refusal(reply, status, words):
    assert (reply.status, reply.getheader("Retry-After")) == (status, "1"), reply.text
    assert words in json.loads(reply.text)["message"]
