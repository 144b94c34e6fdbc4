"""Clients of a sandbox's envd: the two Python SDKs behind one face, and the bare protocol."""

import asyncio
import contextlib
import inspect
import json
import struct
import threading

import httpx

from .waiting import scaled

# Which client is used has nothing to do with the backend, so the slow lab takes one.
FLAVOURS = ["sync", "async"] if scaled(1) == 1 else ["sync"]


class Blocking:
    """An object of the async SDK, whose calls are run on `loop` and waited for."""

    def __init__(self, target, loop):
        self._target = target
        self._loop = loop

    def __getattr__(self, name):
        return self._wrap(getattr(self._target, name))

    def __call__(self, *arguments, **options):
        return self._wrap(self._target(*arguments, **options))

    def _wrap(self, value):
        if inspect.iscoroutine(value):
            value = asyncio.run_coroutine_threadsafe(value, self._loop).result()
        is_async = inspect.isroutine(value) or "sandbox_async" in type(value).__module__
        return Blocking(value, self._loop) if is_async else value


@contextlib.contextmanager
def sdk_sandbox(flavour, **options):
    """A new sandbox of the "sync" or the "async" SDK. Calls to either block."""
    from e2b import AsyncSandbox, Sandbox

    with contextlib.ExitStack() as stack:
        maker = Sandbox
        if flavour == "async":
            loop = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, daemon=True).start()
            stack.callback(loop.call_soon_threadsafe, loop.stop)
            maker = Blocking(AsyncSandbox, loop)
        box = maker.create(timeout=3600, request_timeout=scaled(120), **options)
        stack.callback(box.kill)
        yield box


def envelope(payload):
    return struct.pack(">BI", 0, len(payload)) + payload


def envelopes(pieces):
    """The (flags, payload) pairs in a stream of bytes."""
    buffer = b""
    for piece in pieces:
        buffer += piece
        while len(buffer) >= 5 and len(buffer) >= (end := 5 + int.from_bytes(buffer[1:5])):
            yield buffer[0], buffer[5:end]
            buffer = buffer[end:]


class Envd(httpx.Client):
    """Plain HTTP to one sandbox, through the proxy."""

    def __init__(self, cluster, box, port=49983):
        headers = {
            "E2b-Sandbox-Id": box.sandbox_id,
            "E2b-Sandbox-Port": str(port),
            "X-Access-Token": box._envd_access_token,
        }
        options = {"timeout": scaled(120), "trust_env": False, "verify": False}
        super().__init__(base_url=cluster.proxy_url, headers=headers, **options)

    @contextlib.contextmanager
    def events(self, method, request, headers=None):
        """The messages of a server stream in its JSON form, the closing one included."""
        headers = {"Content-Type": "application/connect+json"} | (headers or {})
        body = envelope(json.dumps(request).encode())
        with self.stream("POST", f"/{method}", content=body, headers=headers) as reply:
            assert reply.status_code == 200
            yield (json.loads(payload) for _, payload in envelopes(reply.iter_raw()))

    def start(self, script, headers=None, **fields):
        request = {"process": {"cmd": "sh", "args": ["-c", script]}} | fields
        return self.events("process.Process/Start", request, headers)
