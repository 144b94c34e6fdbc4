"""The server that test_ports.py runs inside a sandbox: python3 port_server.py PORT [CERTIFICATE]"""

import base64
import hashlib
import json
import pathlib
import queue
import ssl
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from socketserver import ThreadingMixIn

WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
events = queue.Queue()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def begin(self, status=200, **fields):
        self.send_response(status)
        for name, value in fields.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()

    def reply(self, value):
        body = json.dumps(value).encode()
        self.begin(Content_Length=len(body))
        self.wfile.write(body)

    def do_GET(self):
        _, name, argument = (self.path + "/").split("/")[:3]
        getattr(self, f"get_{name}", self.describe)(argument)

    def describe(self, _):
        self.reply({"path": self.path} | {k.lower(): v for k, v in self.headers.items()})

    def get_moved(self, _):
        self.begin(302, Location="/there", Content_Length=0)

    def get_emit(self, text):
        events.put(text)
        self.reply(text)

    def get_events(self, _):
        self.begin(Content_Type="text/event-stream", Connection="close")
        while (text := events.get()) != "end":
            self.wfile.write(f"data: {text}\n\n".encode())

    def get_hold(self, name):
        self.begin(Connection="close")
        self.rfile.read(1)
        pathlib.Path(f"/tmp/left-{name}").touch()

    def get_zeros(self, mebibytes):
        self.begin(Content_Length=int(mebibytes) << 20)
        for _ in range(int(mebibytes)):
            self.wfile.write(bytes(1 << 20))

    def get_cut(self, _):
        self.begin(Content_Length=100, Connection="close")
        self.wfile.write(b"short")

    def get_garbage(self, _):
        self.wfile.write(b"SSH-2.0-none\r\n\r\n")
        self.close_connection = True

    def get_socket(self, _):
        """Echoes one short WebSocket frame after another, the closing one too."""
        key = (self.headers["Sec-WebSocket-Key"] + WEBSOCKET_GUID).encode()
        accept = base64.b64encode(hashlib.sha1(key).digest()).decode()
        self.begin(101, Upgrade="websocket", Connection="Upgrade", Sec_WebSocket_Accept=accept)
        self.close_connection = True
        while head := self.rfile.read(6):
            data = bytes(b ^ head[2 + i % 4] for i, b in enumerate(self.rfile.read(head[1] & 127)))
            self.wfile.write(bytes([head[0], len(data)]) + data)
            if head[0] & 15 == 8:
                return

    def do_POST(self):
        if self.path == "/refuse":
            return self.begin(413, Content_Length=0, Connection="close")
        digest = hashlib.sha256(self.rfile.read(int(self.headers["Content-Length"] or 0)))
        while self.headers["Transfer-Encoding"]:
            size = int(self.rfile.readline(), 16)
            digest.update(self.rfile.read(size + 2)[:-2])
            if size == 0:
                break
        self.reply(digest.hexdigest())

    def log_message(self, *_):
        pass


class Server(ThreadingMixIn, HTTPServer):
    # More than the proxy lets in at once. Past it, the kernel would reset connections.
    request_queue_size = 4096


if __name__ == "__main__":
    server = Server(("127.0.0.1", int(sys.argv[1])), Handler)
    if sys.argv[2:]:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(sys.argv[2])
        server.socket = context.wrap_socket(server.socket, server_side=True)
    server.serve_forever()
