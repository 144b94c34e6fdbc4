import asyncio
import logging

from .api import application
from .context import Contexts

PORT = 49999
BODY_MAX = 64 << 20


async def main() -> None:
    logging.getLogger("tornado.access").setLevel(logging.ERROR)
    contexts = Contexts()
    contexts.default("python")
    contexts.default("javascript")
    # Only Python is warm. Node starts quickly, and its random generators cannot be reseeded in the
    # copies of a snapshot.
    await contexts.default("python").prepare()
    application(contexts).listen(PORT, "127.0.0.1", max_body_size=BODY_MAX)
    await asyncio.Future()


asyncio.run(main())
