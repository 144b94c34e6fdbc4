"""A stand-in for a sandbox's agent, as a guest with root could put there."""

import contextlib
import functools
import os
import random
import select
import signal
import socket
import struct
import threading
from pathlib import Path

from .waiting import scaled

MIB = 1 << 20


def framed(message):
    return struct.pack(">I", len(message)) + message


def field(number, data):
    """A protobuf field of bytes."""
    length, size = b"", len(data)
    while size > 127:
        length, size = length + bytes([size & 127 | 128]), size >> 7
    return bytes([number << 3 | 2]) + length + bytes([size]) + data


SUCCESS = framed(b"")


def success_with(body):
    return framed(field(3, body))


class Liar:
    """As a context, it has taken over the socket at which the node finds the sandbox's agent.

    `lie(liar, connection, is_dial)` answers each connection, which then stays open. Like a real
    agent, it hangs up when the sandbox's process ends.
    """

    def __init__(self, cluster, sandbox_id, lie):
        machine = cluster.machine_of(sandbox_id)
        self._folder = cluster.home / "node/machines" / machine
        self._lie = lie
        for path in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                is_agent = (path / "comm").read_text() == "cube-agent\n"
                if is_agent and machine in (path / "cgroup").read_text():
                    self._process = os.pidfd_open(int(path.name))
        self._connections, self._threads = [], []
        self.asked = []
        self._ended = threading.Event()

    def __enter__(self):
        self._listener = socket.socket(socket.AF_UNIX)
        folder = os.open(self._folder, os.O_PATH)
        os.unlink("channel.sock", dir_fd=folder)
        self._listener.bind(f"/proc/self/fd/{folder}/channel.sock")
        os.close(folder)
        self._listener.listen()
        self._acceptor = threading.Thread(target=self._accept)
        self._acceptor.start()
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        for thread in self._threads:
            thread.join()
        for each in (self._listener, *self._connections):
            each.close()
        os.close(self._process)

    def kill(self):
        """Ends the real agent, and so the sandbox."""
        signal.pidfd_send_signal(self._process, signal.SIGKILL)

    def _accept(self):
        with contextlib.suppress(OSError):
            while self._process not in select.select([self._listener, self._process], [], [])[0]:
                connection = self._listener.accept()[0]
                self._connections.append(connection)
                self._threads.append(threading.Thread(target=self._serve, args=[connection]))
                self._threads[-1].start()
        self._ended.set()
        for each in (self._listener, *self._connections):
            each.shutdown(socket.SHUT_RDWR)

    def _serve(self, connection):
        with contextlib.suppress(OSError):
            opening = connection.recv(4096)[4:]
            self.asked.append(opening)
            self._lie(self, connection, opening.startswith(b"\x08"))

    def repeat(self, connection, data, pause=0):
        """Sends it until the host hangs up."""
        for _ in range(100_000):
            connection.sendall(data)
            if self._ended.wait(scaled(pause)):
                break


def silence(_liar, _connection, _is_dial):
    pass


def silence_once_joined(_liar, connection, _is_dial):
    connection.sendall(SUCCESS)


def endless_bytes(liar, connection, _is_dial):
    liar.repeat(connection, bytes(MIB))


def endless_head(liar, connection, _is_dial):
    connection.sendall(SUCCESS + b"HTTP/1.1 200 OK\r\n")
    liar.repeat(connection, b"Name: value\r\n" * 10_000)


def endless_body(liar, connection, _is_dial):
    connection.sendall(SUCCESS + b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
    liar.repeat(connection, b"1\r\nx\r\n" * 100_000)


def huge_length(liar, connection, _is_dial):
    connection.sendall(b"\xff" * 4)
    liar.repeat(connection, bytes(MIB))


@functools.cache
def _empty_fields():
    return success_with(field(1, b"") * (4 * MIB))


def countless_fields(_liar, connection, _is_dial):
    """Each is two bytes, and far more once it is unpacked."""
    connection.sendall(_empty_fields())


def junk(liar, connection, _is_dial):
    connection.sendall(framed(random.Random(len(liar.asked)).randbytes(1000)))


def drip(liar, connection, _is_dial):
    connection.sendall(struct.pack(">I", 4000))
    liar.repeat(connection, b"\0", pause=0.05)


def unasked(liar, connection, _is_dial):
    """More replies than calls, and a descriptor."""
    connection.sendall(SUCCESS)
    with contextlib.suppress(PermissionError), open(os.devnull) as null:
        socket.send_fds(connection, [SUCCESS], [null.fileno()])
    liar.repeat(connection, success_with(field(1, b"surprise")) * 1000)


FORGERY = b'\xff\x1b[2J"}\n{"forged":1}\r\nForged: yes\r\n\r\n'


def forged_text(_liar, connection, is_dial):
    """As an error of an unknown kind, and as an entry of the log from the end of time."""
    entry = b"\x10" + b"\xff" * 8 + b"\x7f" + field(3, FORGERY)
    error = b"\x08\x7f" + field(2, FORGERY)
    connection.sendall(framed(error) if is_dial else success_with(field(1, entry)))


LIES = [
    silence,
    silence_once_joined,
    endless_bytes,
    endless_head,
    endless_body,
    huge_length,
    countless_fields,
    junk,
    drip,
    unasked,
    forged_text,
]
