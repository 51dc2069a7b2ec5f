"""Carry bytes between the server and ports on the sandbox's loopback."""

from __future__ import annotations

import _socket
import os

from moorage_server.guest import linux, loop, protocol
from moorage_server.guest.channel import Channel, write_all
from moorage_server.guest.errors import Hangup, Ignoring, Refusal
from moorage_server.guest.loop import Event, Wait

_CONNECT_SECONDS = 10.0
_LOOPBACKS = ((_socket.AF_INET, "127.0.0.1"), (_socket.AF_INET6, "::1"))


async def connect(channel: Channel, port: int) -> None:
    for family, address in _LOOPBACKS:
        with Ignoring(OSError, OverflowError):
            peer = _socket.socket(family, _socket.SOCK_STREAM)
            try:
                peer.setblocking(False)
                with Ignoring(BlockingIOError):
                    peer.connect((address, port))
                await Wait(writable=peer.fileno(), seconds=_CONNECT_SECONDS)
                peer.getpeername()  # Fails unless connected.
                await _join(channel, peer.fileno())
            finally:
                peer.close()
    raise Refusal("port_closed")


class ProxyPort:
    """Connections wait in the kernel's backlog until the server asks for one."""

    def __init__(self) -> None:
        self._listener = _socket.socket()
        self._listener.bind(("127.0.0.1", protocol.PROXY_PORT))
        self._listener.listen(1024)
        self._listener.setblocking(False)
        self._knocked = Event()
        self._answered = Event()
        self._waiting = False
        loop.spawn(self._listen())

    async def _listen(self) -> None:
        while True:
            await Wait(readable=self._listener.fileno())
            self._waiting = True
            self._knocked.fire()
            while self._waiting:
                await Wait(event=self._answered)

    async def accept(self, channel: Channel, seconds: float) -> None:
        """Return only if no connection came."""
        if await channel.wait_until(lambda: self._waiting, self._knocked, seconds):
            self._waiting = False
            self._answered.fire()
            with Ignoring(BlockingIOError, ConnectionAbortedError):
                peer = linux.accept(self._listener.fileno())
                try:
                    await _join(channel, peer)
                finally:
                    os.close(peer)


async def _join(channel: Channel, peer: int) -> None:
    """Copy both ways until both have ended. The channel is then used up."""
    await channel.send({"accepted": True})
    directions = [(channel.fd, peer), (peer, channel.fd)]
    ended = Event()

    async def copy(source: int, sink: int) -> None:
        try:
            while True:
                await Wait(readable=source)
                if not (data := os.read(source, 1 << 16)):
                    break
                await write_all(sink, data)
            linux.call("shutdown", sink, _socket.SHUT_WR)
        except OSError:
            # Wakes the other direction too.
            for fd in (source, sink):
                with Ignoring(OSError):
                    linux.call("shutdown", fd, _socket.SHUT_RDWR)
        directions.remove((source, sink))
        ended.fire()

    for source, sink in directions:
        loop.spawn(copy(source, sink))
    while directions:
        await Wait(event=ended)
    raise Hangup
