"""The server that test_kept_connections.py runs in a sandbox: python3 counting_server.py PORT

Each reply names its connection and says how many requests that has carried. The next port has the
same, but takes one connection at a time.
"""

import json
import socketserver
import sys
import threading
import uuid
from http.server import BaseHTTPRequestHandler

FORGED = b'HTTP/1.1 200 OK\r\nContent-Length: 8\r\n\r\n"forged"'
arrivals = []
connections = {}


def whole(value, status=200):
    body = json.dumps(value).encode()
    return b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n\r\n%s" % (status, len(body), body)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle(self):
        self.name, self.turn = uuid.uuid4().hex, 0
        connections[self.name] = self
        try:
            super().handle()
        finally:
            del connections[self.name]

    def answer(self):
        self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.turn += 1
        arrivals.append(self.path)
        _, action, argument = (self.path.partition("?")[0] + "/").split("/")[:3]
        self.place = {"connection": self.name, "turn": self.turn}
        self.wfile.write(getattr(self, f"on_{action}")(argument))

    do_GET = do_HEAD = do_POST = do_PUT = answer  # noqa: N815

    def on_(self, _):
        reply = whole(self.place)
        return reply.partition(b"{")[0] if self.command == "HEAD" else reply

    def on_arrivals(self, key):
        return whole(sum(path.endswith(f"?{key}") for path in arrivals))

    def on_open(self, _):
        return whole(list(connections))

    def on_stale(self, _):
        """As if a connection that has served before had been closed just as the request came."""
        self.close_connection = self.turn > 1
        return b"" if self.close_connection else whole(self.place)

    def on_refuse(self, _):
        return whole(self.place, 400)

    def on_twice(self, _):
        return whole(self.place) + FORGED

    def on_chunked(self, _):
        body = json.dumps(self.place).encode()
        head = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
        return head + b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body) + FORGED

    def on_owing(self, status):
        """Announces a body where there can be none."""
        return b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n\r\n" % (int(status), len(FORGED))

    def on_closing(self, _):
        """Says that it will close, and does not."""
        return whole(self.place).replace(b"\r\n", b"\r\nConnection: close\r\n", 1)

    def on_forge(self, name):
        """Writes on another connection, unasked."""
        other = connections.get(name)
        if other:
            other.wfile.write(FORGED)
        return whole(bool(other))


class Threaded(socketserver.ThreadingTCPServer):
    request_queue_size = 256


if __name__ == "__main__":
    port = int(sys.argv[1])
    serial = socketserver.TCPServer(("127.0.0.1", port + 1), Handler)
    threading.Thread(target=serial.serve_forever).start()
    Threaded(("127.0.0.1", port), Handler).serve_forever()
