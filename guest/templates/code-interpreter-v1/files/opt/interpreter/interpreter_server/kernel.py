"""One Jupyter kernel: its process, and the messaging protocol over unix sockets."""

import asyncio
import contextlib
import json
import os
import secrets
import shutil
import signal
import tempfile
from collections.abc import Awaitable, Callable
from typing import Any

import zmq
import zmq.asyncio
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.session import Session

Message = dict[str, Any]
Listener = Callable[[Message], Awaitable[None]]

CHANNELS = ["shell", "iopub", "stdin", "control", "hb"]
GREETING_INTERVAL = 0.05
# A kernel that is interrupted within its own code goes idle without a reply.
REPLY_PATIENCE = 2.0


class KernelDied(Exception):
    pass


async def ignore(_: Message) -> None:
    pass


class Kernel:
    def __init__(self, spec: KernelSpec) -> None:
        self._spec = spec
        self._folder = tempfile.mkdtemp(prefix="kernel-", dir="/run")
        self._session = Session(key=secrets.token_hex().encode())
        self._sockets: dict[str, zmq.asyncio.Socket] = {}
        self._process: asyncio.subprocess.Process | None = None
        self._inbox: asyncio.Queue[Message | None] = asyncio.Queue()
        self._awaited: set[str] = set()
        self._tasks: list[asyncio.Task[None]] = []

    @property
    def alive(self) -> bool:
        return self._process is not None and self._process.returncode is None

    async def start(self, directory: str, environment: dict[str, str]) -> None:
        """Returns once the kernel answers, and its output is known to arrive."""
        connection = f"{self._folder}/connection.json"
        ports = {f"{name}_port": number for number, name in enumerate(CHANNELS, 1)}
        with open(connection, "w") as file:
            key = {"key": self._session.key.decode(), "signature_scheme": "hmac-sha256"}
            json.dump({"transport": "ipc", "ip": f"{self._folder}/socket"} | key | ports, file)
        self._process = await asyncio.create_subprocess_exec(
            *(word.replace("{connection_file}", connection) for word in self._spec.argv),
            cwd=directory,
            env=environment | self._spec.env | {"JPY_PARENT_PID": str(os.getpid())},
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.DEVNULL,
            start_new_session=True,
        )
        self._tasks.append(asyncio.create_task(self._watch(self._process)))
        for name, kind in [("shell", zmq.DEALER), ("control", zmq.DEALER), ("iopub", zmq.SUB)]:
            self._connect(name, kind, ports[f"{name}_port"])
        await self._greet()

    def close(self) -> None:
        """Kills it. Safe to repeat."""
        self._signal(signal.SIGKILL)
        self._inbox.put_nowait(None)
        for task in self._tasks:
            task.cancel()
        for socket in self._sockets.values():
            socket.close(linger=0)
        shutil.rmtree(self._folder, ignore_errors=True)

    async def execute(self, code: str, listen: Listener = ignore, silent: bool = False) -> Message:
        """Runs code, one call at a time, and returns the content of the kernel's reply."""
        self._awaited.clear()
        options = {"silent": silent, "store_history": not silent, "user_expressions": {}}
        options |= {"allow_stdin": False, "stop_on_error": False}
        self._awaited.add(await self._send("shell", "execute_request", {"code": code} | options))
        reply: Message | None = None
        idle = False
        with contextlib.suppress(TimeoutError):
            while reply is None or not idle:
                message = await self._receive(REPLY_PATIENCE if idle else None)
                if message["msg_type"] == "execute_reply":
                    reply = message["content"]
                elif message["msg_type"] == "status":
                    idle = message["content"]["execution_state"] == "idle"
                else:
                    await listen(message)
        self._awaited.clear()
        return reply or {}

    async def interrupt(self) -> None:
        if self._spec.interrupt_mode != "message":
            self._signal(signal.SIGINT)
        elif self.alive and not self._sockets["control"].closed:
            await self._send("control", "interrupt_request", {})

    def _signal(self, number: int) -> None:
        if self._process and self.alive:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, number)

    def _connect(self, name: str, kind: int, port: int) -> None:
        socket = self._sockets[name] = zmq.asyncio.Context.instance().socket(kind)
        socket.reconnect_ivl = 10
        # At its limit a kernel drops messages, perhaps the one that says it is idle.
        socket.rcvhwm = 0
        if kind == zmq.SUB:
            socket.subscribe(b"")
        socket.connect(f"ipc://{self._folder}/socket-{port}")
        self._tasks.append(asyncio.create_task(self._collect(socket)))

    async def _greet(self) -> None:
        """What a kernel publishes before our subscription has reached it is lost, so ask until the
        status that goes with an answer is heard."""
        self._awaited.add(await self._send("shell", "kernel_info_request", {}))
        patience = None
        while True:
            try:
                if (await self._receive(patience))["msg_type"] == "status":
                    return
                patience = GREETING_INTERVAL
            except TimeoutError:
                patience = None
                self._awaited.add(await self._send("shell", "kernel_info_request", {}))

    async def _send(self, channel: str, kind: str, content: Message) -> str:
        if self._sockets[channel].closed:
            raise KernelDied("the context was restarted or removed")
        message = self._session.msg(kind, content)
        await self._sockets[channel].send_multipart(self._session.serialize(message))
        return str(message["header"]["msg_id"])

    async def _receive(self, timeout: float | None) -> Message:
        while True:
            async with asyncio.timeout(timeout):
                message = await self._inbox.get()
            if message is None:
                self._inbox.put_nowait(None)
                status = self._process.returncode if self._process else None
                if status is None:
                    raise KernelDied("the context was restarted or removed")
                cause = "was killed, perhaps for lack of memory" if status == -9 else "ended"
                raise KernelDied(f"the kernel {cause} (status {status}), and its state is lost")
            if self._is_awaited(message):
                return message

    def _is_awaited(self, message: Message) -> bool:
        return message["parent_header"].get("msg_id") in self._awaited

    async def _collect(self, socket: zmq.asyncio.Socket) -> None:
        while True:
            frames = await socket.recv_multipart()
            with contextlib.suppress(ValueError, TypeError):  # not signed, or not a message
                message = self._session.deserialize(self._session.feed_identities(frames)[1])
                if self._is_awaited(message):
                    self._inbox.put_nowait(message)
            await asyncio.sleep(0)  # a ready socket would otherwise never let others run

    async def _watch(self, process: asyncio.subprocess.Process) -> None:
        await process.wait()
        self._inbox.put_nowait(None)
