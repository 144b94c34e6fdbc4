"""A context is a kernel with an id. It runs one cell at a time, and outlives its kernel's death."""

import asyncio
import contextlib
import os
import uuid
from collections.abc import Awaitable, Callable

from jupyter_client.kernelspec import KernelSpec, KernelSpecManager, NoSuchKernel

from . import events, variables
from .kernel import Kernel, KernelDied, Message
from .variables import Variables

Sink = Callable[[events.Event], Awaitable[None]]

CONTEXTS_MAX = 64
DEFAULT_DIRECTORY = "/home/user"
ALIASES = {"js": "javascript", "ts": "typescript"}
KERNEL_NAMES = {"r": "ir"}
# An interrupt that comes before the cell has begun is ignored, so it is repeated, ever less often.
INTERRUPT_INTERVAL = 1.0


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Context:
    def __init__(self, language: str, spec: KernelSpec, directory: str) -> None:
        self.id = str(uuid.uuid4())
        self.language = language
        self.directory = directory
        self._spec = spec
        self._kernel: Kernel | None = None
        self._variables: Variables = {}
        self._turn = asyncio.Lock()
        self._removed = False

    def describe(self) -> dict[str, str]:
        return {"id": self.id, "language": self.language, "cwd": self.directory}

    async def prepare(self) -> None:
        async with self._turn:
            await self._running_kernel()

    def stop(self, for_good: bool = False) -> None:
        """Ends the kernel, and with it any cell. The next cell starts another."""
        self._removed |= for_good
        if self._kernel:
            self._kernel.close()
        self._kernel = None

    async def run(self, code: str, extra: Variables, send: Sink, gone: asyncio.Event) -> None:
        """Sends the cell's events. Once `gone` is set, it is interrupted or never begun."""
        async with self._turn:
            if gone.is_set():
                return
            try:
                kernel = await self._running_kernel()
                usual = variables.of_sandbox()
                await self._set_variables(kernel, usual | extra, set(extra))
                if not gone.is_set():
                    await self._run_cell(kernel, code, send, gone)
                await self._set_variables(kernel, usual, set())
            except (KernelDied, OSError) as cause:
                self.stop()
                await send(events.error("ContextRestarting", str(cause)))

    async def _running_kernel(self) -> Kernel:
        if self._removed:
            raise KernelDied("the context was removed")
        if self._kernel and self._kernel.alive:
            return self._kernel
        self.stop()
        kernel = self._kernel = Kernel(self._spec)
        self._variables = variables.of_sandbox()
        try:
            await kernel.start(self.directory, self._variables)
        except BaseException:
            kernel.close()
            raise
        if kernel is not self._kernel:
            kernel.close()
            raise KernelDied("the context was restarted or removed")
        return kernel

    async def _set_variables(self, kernel: Kernel, wanted: Variables, forced: set[str]) -> None:
        if code := variables.change(self.language, self._variables, wanted, forced):
            await kernel.execute(code, silent=True)
        self._variables = wanted

    async def _run_cell(self, kernel: Kernel, code: str, send: Sink, gone: asyncio.Event) -> None:
        failed = False

        async def listen(message: Message) -> None:
            nonlocal failed
            if event := events.translate(message):
                failed |= event["type"] == "error"
                await send(event)

        async def interrupt_when_gone() -> None:
            await gone.wait()
            interval = INTERRUPT_INTERVAL
            with contextlib.suppress(KernelDied):
                while True:
                    await kernel.interrupt()
                    await asyncio.sleep(interval)
                    interval *= 2

        interrupter = asyncio.create_task(interrupt_when_gone())
        try:
            reply = await kernel.execute(code, listen)
        finally:
            interrupter.cancel()
        if reply.get("status") == "error" and not failed:
            await send(events.error_of(reply))


class Contexts:
    def __init__(self) -> None:
        self.all: dict[str, Context] = {}
        self._defaults: dict[str, Context] = {}

    def add(self, language: str | None, directory: str | None = None) -> Context:
        language = _normal(language)
        directory = os.path.join(DEFAULT_DIRECTORY, directory) if directory else DEFAULT_DIRECTORY
        if len(self.all) >= CONTEXTS_MAX:
            raise Refusal(400, f"The sandbox already has {CONTEXTS_MAX} contexts")
        if not os.path.isdir(directory):
            raise Refusal(400, f"The cwd '{directory}' is not a directory")
        try:
            spec = KernelSpecManager().get_kernel_spec(KERNEL_NAMES.get(language, language))
        except NoSuchKernel:
            raise Refusal(400, f"This template has no Jupyter kernel for '{language}'") from None
        context = Context(language, spec, directory)
        self.all[context.id] = context
        return context

    def default(self, language: str | None) -> Context:
        language = _normal(language)
        if language not in self._defaults or self._defaults[language].id not in self.all:
            self._defaults[language] = self.add(language)
        return self._defaults[language]

    def find(self, context_id: str) -> Context:
        if context_id == "default":
            return self.default(None)
        if context_id not in self.all:
            raise Refusal(404, f"Context {context_id} not found")
        return self.all[context_id]

    def remove(self, context: Context) -> None:
        self.all.pop(context.id, None)
        context.stop(for_good=True)


def _normal(language: str | None) -> str:
    name = (language or "python").strip().lower()
    return ALIASES.get(name, name)
