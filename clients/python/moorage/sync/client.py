# Generated from moorage/aio/client.py by scripts/generate. Do not edit.
"""The entry point, which hands out the handles."""

import os
import re
from typing import Self

from moorage._embedded import EmbeddedServer, default_home
from moorage.errors import InvalidArgumentError
from moorage.sync.transport import Transport

_ADDRESS = re.compile(r"unix:.+|dns:.+|[^/\s]+:\d{1,5}")


class Client:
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
        self.transport = Transport(server, token.strip(), timeout, retry_seconds)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """End the background work and the connection. Sandboxes live on until their leases expire."""
        self.transport.close()
