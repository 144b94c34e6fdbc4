"""A program behind the gate."""

import asyncio
import contextlib
import os
import pwd
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from . import claim
from .request import Refusal, Request

START_TIMEOUT = 120
CHUNK = 1 << 16

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError):
        while data := await reader.read(CHUNK):
            writer.write(data)
            await writer.drain()


@dataclass
class Service:
    port: int
    # It runs as `user` for as long as it serves, and exits with 0 if it is already running.
    program: str
    # A unix socket, or a port that is in /etc/cubicle/closed-ports.
    address: str | int
    # What the program gets in place of the client's headers.
    headers: dict[str, str] = field(default_factory=dict)
    # Where a browser that asks for "/" is sent.
    front_page: str = ""
    _starting: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def _log(self) -> Path:
        return Path(f"/var/log/gate/{self.program}.log")

    async def _dial(self) -> Streams | None:
        with contextlib.suppress(ConnectionRefusedError, FileNotFoundError):
            if isinstance(self.address, int):
                return await asyncio.open_connection("127.0.0.1", self.address)
            return await asyncio.open_unix_connection(self.address)
        return None

    async def _spawn(self) -> asyncio.subprocess.Process:
        user = pwd.getpwnam("user")
        login = {"HOME": user.pw_dir, "USER": user.pw_name, "SHELL": user.pw_shell}
        return await asyncio.create_subprocess_shell(
            f"exec /usr/local/bin/{self.program} >{self._log} 2>&1",
            stdin=subprocess.DEVNULL,
            cwd=user.pw_dir,
            env={"PATH": os.environ["PATH"]} | login | claim.read().environment,
            user=user.pw_uid,
            group=user.pw_gid,
            extra_groups=os.getgrouplist(user.pw_name, user.pw_gid),
            start_new_session=True,
        )

    async def _start(self) -> Streams:
        process = await self._spawn()
        for _ in range(START_TIMEOUT * 10):
            if streams := await self._dial():
                return streams
            if process.returncode:
                break
            await asyncio.sleep(0.1)
        said = self._log.read_text(errors="replace")[-2000:] if self._log.exists() else ""
        raise Refusal(502, f"{self.program} did not start. {self._log} ends with:\n{said}")

    async def connect(self) -> Streams:
        async with self._starting:
            return await self._dial() or await self._start()

    async def answer(
        self, request: Request, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        if self.front_page and request.path == "/":
            raise Refusal(303, "See the front page.", {"Location": self.front_page})
        from_program, to_program = await self.connect()
        to_program.write(request.encode(self.headers))
        copies = [_copy(reader, to_program), _copy(from_program, writer)]
        tasks = [asyncio.create_task(copy) for copy in copies]
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in tasks:
            task.cancel()
        to_program.close()
