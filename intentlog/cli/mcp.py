"""`intentlog mcp`: offer the record to a model as tools."""

import asyncio
import signal
from importlib.util import find_spec

from intentlog.cli.running import environment
from intentlog.client import Client
from intentlog.protocol.errors import BadSetup


def mcp() -> None:
    """Serve the record to an MCP client, on standard input and output."""
    if not find_spec("mcp"):
        raise BadSetup(
            "This command needs the `mcp` extra. Install intentlog again as "
            '`intentlog[mcp]`; in a clone, `pip install ".[mcp]"`.'
        )
    from intentlog.integrations.mcp import make_server

    async def serve() -> None:
        async with Client.from_env(environment()) as client:
            await make_server(client).run_stdio_async()

    # A read of standard input cannot be cancelled, and every write that was answered is safe.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    asyncio.run(serve())
