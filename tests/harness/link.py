"""Calls a daemon as another daemon would."""

import os
import socket
import ssl
import struct

from .waiting import scaled

FORBIDDEN = 4


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def encode(fields):
    """A protobuf message from {number: an integer, text, bytes or such a dictionary}."""
    wire = b""
    for number, value in fields.items():
        if isinstance(value, int):
            wire += _varint(number << 3) + _varint(value)
            continue
        value = encode(value) if isinstance(value, dict) else value
        value = value.encode() if isinstance(value, str) else value
        wire += _varint(number << 3 | 2) + _varint(len(value)) + value
    return wire


def decode(wire):
    """The reverse, one level deep."""
    data, fields = iter(wire), {}

    def number(byte):
        return byte if byte < 128 else byte & 127 | number(next(data)) << 7

    for byte in data:
        tag, value = number(byte), number(next(data))
        fields[tag >> 3] = bytes(next(data) for _ in range(value)) if tag & 7 == 2 else value
    return fields


class Refused(Exception):
    def __init__(self, reply):
        super().__init__(reply.get(2, b"").decode())
        self.code = reply[1]


class Link:
    """A connection to one service. `identity` is a PEM file with a key and a certificate."""

    def __init__(self, address, port, identity, service="rpc", timeout=60):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        if identity:
            context.load_cert_chain(identity)
        self.socket = context.wrap_socket(
            socket.create_connection((address, port), scaled(timeout))
        )
        try:
            self._body_of(self.exchange({1: 1, 2: service}))
        except BaseException:
            self.socket.close()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def _read(self, size):
        data = b""
        while len(data) < size:
            if not (more := self.socket.recv(size - len(data))):
                raise ConnectionError("the link was closed")
            data += more
        return data

    def exchange(self, message):
        wire = encode(message)
        self.socket.sendall(struct.pack(">I", len(wire)) + wire)
        return decode(self._read(*struct.unpack(">I", self._read(4))))

    @staticmethod
    def _body_of(reply):
        if reply.get(1):
            raise Refused(reply)
        return decode(reply.get(3, b""))

    def _ask(self, request):
        return decode(self.exchange({1: 1, 2: request}).get(3, b""))

    def call(self, method, body=None, idempotency_key=""):
        request = {1: f"cube.{method}", 2: body or {}, 4: idempotency_key, 5: scaled(60_000)}
        return self._body_of(self._ask(request))


class LocalLink(Link):
    """The same calls in nng's framing on a unix socket, which `user` is seen to have connected to."""

    def __init__(self, path, user):
        self.socket = socket.socket(socket.AF_UNIX)
        group = os.stat(path).st_gid
        os.setegid(group)
        os.seteuid(user)
        try:
            self.socket.connect(str(path))
        finally:
            os.seteuid(0)
            os.setegid(0)
        self.socket.settimeout(scaled(60))
        self.socket.sendall(b"\0SP\0\0\x30\0\0")
        self._read(8)

    def _ask(self, request):
        wire = b"\x80\0\0\x01" + encode(request)
        self.socket.sendall(struct.pack(">BQ", 1, len(wire)) + wire)
        return decode(self._read(struct.unpack(">BQ", self._read(9))[1])[4:])
