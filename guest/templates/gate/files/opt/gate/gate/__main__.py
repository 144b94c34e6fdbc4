import asyncio
import functools
import importlib
import pkgutil
from pathlib import Path

from . import claim, services
from .access import admit
from .request import Refusal, Request, reply
from .service import Service

HEAD_TIMEOUT = 30


async def serve(
    service: Service, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    """One request a connection, so nothing follows an admitted request unchecked."""
    try:
        try:
            head = await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), HEAD_TIMEOUT)
            request = Request.parse(head)
            admit(request, claim.read().token_digest)
            await service.answer(request, reader, writer)
        except Refusal as refusal:
            writer.write(reply(refusal.status, f"{refusal}\n".encode(), refusal.headers))
    except (OSError, asyncio.IncompleteReadError, asyncio.LimitOverrunError):
        pass  # one side has gone
    finally:
        writer.close()


async def main() -> None:
    for module in pkgutil.iter_modules(services.__path__):
        service = importlib.import_module(f"{services.__name__}.{module.name}").SERVICE
        await asyncio.start_server(functools.partial(serve, service), "127.0.0.1", service.port)
    Path("/dev/cubicle/gate-ready").touch()
    await asyncio.Event().wait()


asyncio.run(main())
