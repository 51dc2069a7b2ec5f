"""A proxy that lets requests take effect while their replies vanish."""

import asyncio
from contextvars import ContextVar

from tests.support.tcp_proxy import TcpProxy

_connection = ContextVar("connection")


class Relay(TcpProxy):
    _muted = frozenset()

    @property
    def address(self):
        return f"127.0.0.1:{self.port}"

    def lose_replies(self):
        """On the connections that are open now."""
        self._muted = frozenset(self._connections)

    async def _serve(self, reader, writer):
        _connection.set(asyncio.current_task())
        await super()._serve(reader, writer)

    async def _take(self, reader, in_flight, is_reply):
        while data := await reader.read(2**18):
            if not (is_reply and _connection.get() in self._muted):
                await in_flight.put((0, data))
        raise ConnectionResetError
