"""Let in those who know the sandbox's token, over TLS, and hand the service a plain socket for each.

The end of a direction is TCP's and not TLS's, whose libraries cannot close one direction alone.
"""

from __future__ import annotations

import os
import socket
import ssl
import time
from _operator import _compare_digest as same  # `hmac.compare_digest`, without the imports of `hmac`

from moorage_server.guest import loop
from moorage_server.guest.channel import Channel, write_all
from moorage_server.guest.errors import Ignoring
from moorage_server.guest.loop import Event, Wait
from moorage_server.guest.pod import layout
from moorage_server.guest.pod.service import PodService

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Coroutine

_ADMISSION_SECONDS = 30.0
_MAX_STRANGERS = 256
_READ_BYTES = 1 << 18
_RECORD_BYTES = 1 << 14


class Gate:
    def __init__(self) -> None:
        self._context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._context.minimum_version = ssl.TLSVersion.TLSv1_3
        self._context.num_tickets = 0
        self._context.load_cert_chain(
            f"{layout.SECRET}/{layout.CERTIFICATE}", f"{layout.SECRET}/{layout.KEY}"
        )
        with open(f"{layout.SECRET}/{layout.TOKEN}", "rb") as file:
            self._token = file.read()
        both = socket.has_dualstack_ipv6()
        self._listener = socket.create_server(
            ("", layout.PORT),
            family=socket.AF_INET6 if both else socket.AF_INET,
            backlog=1024,
            dualstack_ipv6=both,
        )
        self._listener.setblocking(False)
        self._strangers: dict[_Session, None] = {}
        """From addresses that have never shown the token, oldest first."""

    async def serve(self, service: PodService) -> None:
        while True:
            await Wait(readable=self._listener.fileno())
            try:
                loop.spawn(self._admit(self._listener.accept()[0], service))
            except OSError:
                # Out of descriptors, most likely, until a connection ends.
                await Wait(seconds=0.05)

    async def _admit(self, outer: socket.socket, service: PodService) -> None:
        with Ignoring(OSError), outer:
            session = _Session(outer, self._context)
            address = outer.getpeername()[0].removeprefix("::ffff:")
            if address not in service.callers:
                self._note_stranger(session)
            try:
                token = await session.read_token()
            finally:
                self._strangers.pop(session, None)
            if same(token, self._token):
                service.callers.add(address)
                ours, theirs = socket.socketpair(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
                with ours:
                    loop.spawn(service.converse(Channel(theirs.detach())))
                    await session.carry(ours)

    def _note_stranger(self, session: _Session) -> None:
        """The oldest gives way, so that silent connections cannot shut the server out."""
        self._strangers[session] = None
        if len(self._strangers) > _MAX_STRANGERS:
            oldest = next(iter(self._strangers))
            del self._strangers[oldest]
            oldest.break_off()


class _Session:
    def __init__(self, outer: socket.socket, context: ssl.SSLContext) -> None:
        outer.setblocking(False)
        outer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        outer.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
        self._outer = outer
        self._received, self._to_send = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._received, self._to_send, server_side=True)

    def break_off(self) -> None:
        with Ignoring(OSError):
            self._outer.shutdown(socket.SHUT_RDWR)

    async def read_token(self) -> bytes:
        deadline = time.monotonic() + _ADMISSION_SECONDS
        while True:
            with Ignoring(ssl.SSLWantReadError):
                # A read makes the handshake first. The token comes in one record.
                return self._tls.read(layout.SECRET_BYTES)
            await write_all(self._outer.fileno(), self._to_send.read())
            left = deadline - time.monotonic()
            if (
                left <= 0
                or not await Wait(readable=self._outer.fileno(), seconds=left)
                or not self._receive()
            ):
                raise ConnectionAbortedError

    async def carry(self, inner: socket.socket) -> None:
        """Copy both ways until both have ended."""
        running = [self._inwards(inner), self._outwards(inner)]
        ended = Event()

        async def run(direction: Coroutine[object, None, None]) -> None:
            try:
                await direction
            except OSError:
                # Wakes the other direction too.
                self.break_off()
                with Ignoring(OSError):
                    inner.shutdown(socket.SHUT_RDWR)
            finally:
                running.remove(direction)
                ended.fire()

        for direction in running:
            loop.spawn(run(direction))
        while running:
            await Wait(event=ended)

    def _receive(self) -> bool:
        return bool(self._received.write(self._outer.recv(_READ_BYTES)))

    async def _inwards(self, inner: socket.socket) -> None:
        while True:
            pieces = []
            with Ignoring(ssl.SSLWantReadError):
                while piece := self._tls.read(_RECORD_BYTES):
                    pieces.append(piece)
            try:
                await write_all(inner.fileno(), b"".join(pieces))
            except BrokenPipeError:
                return  # The service has hung up, and its last words are still to be sent.
            await Wait(readable=self._outer.fileno())
            if not self._receive():
                inner.shutdown(socket.SHUT_WR)
                return

    async def _outwards(self, inner: socket.socket) -> None:
        while True:
            await Wait(readable=inner.fileno())
            if not (data := os.read(inner.fileno(), _READ_BYTES)):
                self._outer.shutdown(socket.SHUT_WR)
                return
            self._tls.write(data)
            await write_all(self._outer.fileno(), self._to_send.read())
