"""Runs in a sandbox and holds state of every kind. GET /NAME/ARGUMENT... calls a function below,
and the reply is the repr of its result. It imports little, since that is slow in the lab."""

import _thread
import os
import socket
import time

PORT = 8123
# Not whole pages or blocks, so that neighbouring slots share some.
SLOT_WORDS = 5000
FILE_WORDS = 9000
SLOTS = 24

memory = bytearray(SLOTS * SLOT_WORDS * 4)
counter = 0
blocked_reads = 0
os.makedirs("files", exist_ok=True)
# With no name, it lives only as long as it stays open.
journal = open("journal", "w+b", buffering=0)
os.unlink("journal")


def value_of(data, words):
    whole = len(data) == words * 4 and data == data[:4] * words
    return int.from_bytes(data[:4], "little") if whole else "torn"


def count():
    global counter
    counter += 1
    journal.write(b"%d," % counter)
    return counter, os.pread(journal.fileno(), 1 << 20, 0).decode()


def remember(slot, value):
    start = slot * SLOT_WORDS * 4
    memory[start : start + SLOT_WORDS * 4] = value.to_bytes(4, "little") * SLOT_WORDS


def write(name, value, synced):
    with open(f"files/{name}", "wb", buffering=0) as file:
        file.write(value.to_bytes(4, "little") * FILE_WORDS)
        if synced:
            os.fsync(file.fileno())


def sync():
    os.system("sync -f .")


def remove(name):
    os.unlink(f"files/{name}")


def read_from_disk(name):
    with open(f"files/{name}", "rb", buffering=0) as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return value_of(file.read(), FILE_WORDS)


def state():
    size = SLOT_WORDS * 4
    slots = {i: value_of(memory[i * size : (i + 1) * size], SLOT_WORDS) for i in range(SLOTS)}
    files = {int(name): read_from_disk(name) for name in os.listdir("files")}
    return {slot: value for slot, value in slots.items() if value}, files


def clock(sleep_ms):
    time.sleep(sleep_ms / 1000)
    return time.time()


def readers():
    return blocked_reads


def serve(connection):
    global blocked_reads
    with connection:
        request = b""
        while b"\r\n\r\n" not in request and (more := connection.recv(4096)):
            request += more
        name, *arguments = request.split()[1].decode().split("/")[1:]
        if name == "block":
            blocked_reads += 1
            try:
                connection.recv(1)
            finally:
                blocked_reads -= 1
            return
        body = repr(globals()[name](*map(int, arguments))).encode()
        head = b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: %d\r\n\r\n" % len(body)
        connection.sendall(head + body)


listener = socket.socket()
listener.bind((b"127.0.0.1", PORT))
listener.listen()
print("listening", flush=True)
while True:
    _thread.start_new_thread(serve, (listener.accept()[0],))
