"""The routes. The proxy checks the access token before a request gets here."""

import asyncio
import contextlib
import json
from typing import Any

from tornado.iostream import StreamClosedError
from tornado.web import Application, RequestHandler

from . import variables
from .context import Contexts, Refusal
from .events import Event
from .kernel import KernelDied

KEEPALIVE_INTERVAL = 15.0


class Handler(RequestHandler):
    def initialize(self, contexts: Contexts) -> None:
        self.contexts = contexts
        self.gone = asyncio.Event()

    def set_default_headers(self) -> None:
        self.set_header("Content-Type", "application/json")
        for kind in ["Origin", "Methods", "Headers"]:
            self.set_header(f"Access-Control-Allow-{kind}", "*")

    def options(self, *_: str) -> None:
        self.set_status(204)

    def on_connection_close(self) -> None:
        self.gone.set()

    def log_exception(self, kind: Any, value: Any, traceback: Any) -> None:
        if not isinstance(value, Refusal):
            super().log_exception(kind, value, traceback)

    def write_error(self, status_code: int, **details: Any) -> None:
        cause = details["exc_info"][1] if "exc_info" in details else "Internal error"
        self.set_status(cause.status if isinstance(cause, Refusal) else status_code)
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        self.finish(str(cause))

    def read_body(self, **kinds: type) -> dict[str, Any]:
        """The named fields, each of its kind or None."""
        try:
            body = json.loads(self.request.body or b"{}")
        except (ValueError, RecursionError):
            body = None
        if not isinstance(body, dict):
            raise Refusal(400, "The body is not a JSON object")
        for name, kind in kinds.items():
            if not isinstance(body.get(name), kind | None):
                raise Refusal(400, f"'{name}' must be {'a string' if kind is str else 'an object'}")
        return {name: body.get(name) for name in kinds}


class Health(Handler):
    def get(self) -> None:
        self.finish('"OK"')


class Execute(Handler):
    async def post(self) -> None:
        body = self.read_body(code=str, context_id=str, language=str, env_vars=dict)
        extra = body["env_vars"] or {}
        if body["code"] is None:
            raise Refusal(400, "'code' is missing")
        if body["context_id"] and body["language"]:
            raise Refusal(400, "Only one of context_id or language can be provided")
        for name, value in extra.items():
            if not isinstance(value, str) or not name or "=" in name or "\0" in name + value:
                raise Refusal(400, f"env_vars cannot set {name!r} to {value!r}")
        if body["context_id"]:
            context = self.contexts.find(body["context_id"])
        else:
            context = self.contexts.default(body["language"])
        if extra and context.language not in variables.SETTERS:
            raise Refusal(400, f"env_vars is not supported for {context.language}")

        await self.send(None)
        cell = asyncio.create_task(context.run(body["code"], extra, self.send, self.gone))
        while not (await asyncio.wait([cell], timeout=KEEPALIVE_INTERVAL))[0]:
            await self.send({"type": "keepalive"})
        cell.result()
        await self.send({"type": "end_of_execution"})

    async def send(self, event: Event | None) -> None:
        if self.gone.is_set():
            return
        if event:
            self.write(json.dumps(event) + "\n")
        # Tornado forgets a flush that is waiting when it is given another.
        async with self.flushing:
            with contextlib.suppress(StreamClosedError):
                await self.flush()

    def prepare(self) -> None:
        self.flushing = asyncio.Lock()


class ContextList(Handler):
    def get(self) -> None:
        self.finish(json.dumps([context.describe() for context in self.contexts.all.values()]))

    async def post(self) -> None:
        body = self.read_body(language=str, cwd=str)
        context = self.contexts.add(body["language"], body["cwd"])
        try:
            await context.prepare()
        except (KernelDied, OSError) as cause:
            self.contexts.remove(context)
            raise Refusal(500, f"Cannot start a {context.language} kernel: {cause}") from None
        self.finish(json.dumps(context.describe()))


class ContextItem(Handler):
    def delete(self, context_id: str) -> None:
        self.contexts.remove(self.contexts.find(context_id))
        self.finish("null")


class Restart(Handler):
    async def post(self, context_id: str) -> None:
        context = self.contexts.find(context_id)
        context.stop()
        await context.prepare()
        self.finish("null")


ROUTES: dict[str, type[Handler]] = {
    "/health": Health,
    "/execute": Execute,
    "/contexts": ContextList,
    "/contexts/([^/]+)": ContextItem,
    "/contexts/([^/]+)/restart": Restart,
}


def application(contexts: Contexts) -> Application:
    return Application([(path, kind, {"contexts": contexts}) for path, kind in ROUTES.items()])
