"""The entry point, which hands out the handles."""

import os
import re
from typing import Self

from moorage._embedded import EmbeddedServer, default_home
from moorage.aio.transport import AsyncTransport
from moorage.errors import InvalidArgumentError

_ADDRESS = re.compile(r"unix:.+|dns:.+|[^/\s]+:\d{1,5}")


class AsyncClient:
    """A connection to a Moorage server, which is made on first use.

    `address` is `HOST:PORT` or `unix:PATH`. It defaults to `MOORAGE_ADDRESS` and, without that, to a
    background server under `MOORAGE_HOME`. `token` defaults to `MOORAGE_TOKEN`. `timeout` bounds each call,
    beyond any wait that it asks for, and `retry_seconds` is how long a lost server is tried again.
    """

    def __init__(
        self,
        address: str | None = None,
        *,
        token: str | None = None,
        timeout: float = 300,
        retry_seconds: float = 60,
    ) -> None:
        address = (address or os.environ.get("MOORAGE_ADDRESS", "")).strip()
        if address and not _ADDRESS.fullmatch(address):
            raise InvalidArgumentError(
                "INVALID_ADDRESS", f"the address {address!r} is neither HOST:PORT nor unix:PATH"
            )
        if token is None:
            token = os.environ.get("MOORAGE_TOKEN", "")
        server = address or EmbeddedServer(default_home())
        self.transport = AsyncTransport(server, token.strip(), timeout, retry_seconds)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    async def close(self) -> None:
        """End the background work and the connection. Sandboxes live on until their leases expire."""
        await self.transport.close()
