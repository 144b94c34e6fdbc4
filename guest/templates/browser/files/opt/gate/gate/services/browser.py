"""Chromium's DevTools protocol, under addresses that hold outside the sandbox."""

import asyncio
import json

from gate.request import Request, reply
from gate.service import Service

# Chromium takes no Host but a local one, and no WebSocket from an Origin that it was not told of.
HEADERS = {"host": "localhost", "origin": "gate://admitted"}
INSIDE = b"ws://localhost"


class DevTools(Service):
    async def _fetch(self, request: Request) -> tuple[int, bytes]:
        reader, writer = await self.connect()
        try:
            writer.write(request.encode(HEADERS))
            head = (await reader.readuntil(b"\r\n\r\n")).lower()
            length = int(head.partition(b"content-length:")[2].split()[0])
            return int(head.split()[1]), await reader.readexactly(length)
        finally:
            writer.close()

    async def answer(
        self, request: Request, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        if request.path.startswith("/json"):
            status, body = await self._fetch(request)
            outside = "ws" + request.origin.removeprefix("http")
            outside += request.headers.get("x-forwarded-prefix", "")
            body = body.replace(INSIDE, json.dumps(outside)[1:-1].encode())
            writer.write(reply(status, body, {"Content-Type": "application/json"}))
            return
        # The browser's own path changes each time it starts, so "/" stands for it.
        if request.is_upgrade and request.path == "/":
            _, body = await self._fetch(Request("GET", "/json/version", "", {}))
            request.path = json.loads(body)["webSocketDebuggerUrl"].removeprefix(INSIDE.decode())
        await super().answer(request, reader, writer)


SERVICE = DevTools(9222, "serve-browser", 9223, HEADERS)
