"""A sandbox's credentials, and connections to its guest."""

import asyncio
import datetime
import secrets
import socket
import ssl
from collections.abc import Mapping
from typing import Any, cast

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from moorage_server.guest.pod import layout
from moorage_server.providers.base import Streams

_STREAM_BUFFER_BYTES = 1 << 20
_RECORD_BYTES = 1 << 14
_CONNECT_SECONDS = 5
_HANDSHAKE_SECONDS = 60
# A node that is lost sends no reset. This finds out in a quarter of a minute.
_KEEPALIVE = {socket.TCP_KEEPIDLE: 5, socket.TCP_KEEPINTVL: 2, socket.TCP_KEEPCNT: 5}


def new_credentials() -> dict[str, bytes]:
    """The guest proves itself with the key, and the server with the token. They last as long as the pod."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "sandbox")])
    certificate = x509.CertificateBuilder(
        name,
        name,
        key.public_key(),
        x509.random_serial_number(),
        datetime.datetime(2000, 1, 1),
        datetime.datetime(9999, 1, 1),
    ).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    return {
        layout.KEY: key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
        layout.CERTIFICATE: certificate.public_bytes(pem),
        layout.TOKEN: secrets.token_bytes(layout.SECRET_BYTES),
    }


class Endpoint:
    """One guest. Whoever has its address after it lacks its key, and is told nothing."""

    def __init__(self, host: str, credentials: Mapping[str, bytes]) -> None:
        self.host = host
        self._token = credentials[layout.TOKEN]
        self._context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._context.minimum_version = ssl.TLSVersion.TLSv1_3
        self._context.check_hostname = False
        self._context.load_verify_locations(cadata=credentials[layout.CERTIFICATE].decode())

    async def dial(self) -> Streams:
        loop = asyncio.get_running_loop()
        reader = asyncio.StreamReader(_STREAM_BUFFER_BYTES)
        protocol = asyncio.StreamReaderProtocol(reader)
        tunnel = _Tunnel(self._context, protocol)
        async with asyncio.timeout(_CONNECT_SECONDS):
            await loop.create_connection(lambda: tunnel, self.host, layout.PORT)
        try:
            async with asyncio.timeout(_HANDSHAKE_SECONDS):
                await tunnel.settled.wait()
            if tunnel.is_closing():
                raise ConnectionAbortedError("the peer hung up, or is not this sandbox's guest")
        except BaseException:
            tunnel.abort()
            raise
        tunnel.write(self._token)
        return reader, asyncio.StreamWriter(cast(asyncio.Transport, tunnel), protocol, reader, loop)


class _Tunnel(asyncio.Protocol):
    """TLS as the socket's protocol and the stream's transport. asyncio's own cannot `write_eof`."""

    def __init__(self, context: ssl.SSLContext, stream: asyncio.StreamReaderProtocol) -> None:
        self.settled = asyncio.Event()
        """The handshake has ended, well or not."""
        self._stream = stream
        self._received, self._to_send = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._received, self._to_send)

    def __getattr__(self, name: str) -> Any:
        """Closing and flow control are the socket's."""
        return getattr(self.__dict__.get("_transport"), name)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        connection = transport.get_extra_info("socket")
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
        for option, value in _KEEPALIVE.items():
            connection.setsockopt(socket.IPPROTO_TCP, option, value)
        self._stream.connection_made(cast(asyncio.Transport, self))
        self.data_received(b"")

    def data_received(self, data: bytes) -> None:
        self._received.write(data)
        try:
            if not self.settled.is_set():
                self._tls.do_handshake()
                self.settled.set()
            while piece := self._tls.read(_RECORD_BYTES):
                self._stream.data_received(piece)
        except ssl.SSLWantReadError:
            if self._to_send.pending:
                self._transport.write(self._to_send.read())
        except ssl.SSLError:
            self._transport.abort()
        else:
            # TLS's own goodbye, which a guest never sends.
            self._transport.abort()

    def write(self, data: bytes) -> None:
        if self._transport.is_closing():
            return  # `drain` reports it.
        if data:
            self._tls.write(data)
            self._transport.write(self._to_send.read())

    def eof_received(self) -> bool:
        self._stream.eof_received()
        return self.settled.is_set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.settled.set()
        self._stream.connection_lost(exc)

    def pause_writing(self) -> None:
        self._stream.pause_writing()

    def resume_writing(self) -> None:
        self._stream.resume_writing()
