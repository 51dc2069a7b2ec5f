"""The one gRPC server, with health and reflection."""

import contextlib
import os
import socket

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from moorage_server.api.edge import Edge
from moorage_server.errors import FailedPrecondition, InvalidArgument

SERVICES = tuple(f"moorage.v1.{name}Service" for name in ("Runner", "Sandbox", "Lease", "Workspace"))
_OPTIONS = (
    ("grpc.so_reuseport", 0),  # or a second server would silently share the port
    ("grpc.keepalive_time_ms", 60_000),  # finds clients that vanished with a stream open
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),  # below the clients' own interval
)


class Listener:
    def __init__(self, address: str, token: str | None) -> None:
        if token is None and not address.startswith("unix:"):
            raise InvalidArgument(
                "INVALID_SETTING",
                "a TCP listener requires a token: set MOORAGE_TOKEN, or listen on unix:PATH",
            )
        self.edge = Edge(token)
        self.server = grpc.aio.server(interceptors=[self.edge], options=_OPTIONS)
        self._address = address
        self._health = health.aio.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self.server)
        reflection.enable_server_reflection(
            (*SERVICES, health.SERVICE_NAME, reflection.SERVICE_NAME), self.server
        )

    async def start(self) -> str:
        """Gives the address, with the port that the system chose if it was 0."""
        for service in ("", *SERVICES):
            await self._health.set(service, health_pb2.HealthCheckResponse.SERVING)
        try:
            address = self._bind_socket() if self._address.startswith("unix:") else self._bind_port()
        except RuntimeError:
            raise FailedPrecondition(
                "CANNOT_LISTEN", f"cannot listen on {self._address}: it is in use, or there is no such place"
            ) from None
        await self.server.start()
        return address

    def _bind_port(self) -> str:
        return f"{self._address.rpartition(':')[0]}:{self.server.add_insecure_port(self._address)}"

    def _bind_socket(self) -> str:
        path = self._address.removeprefix("unix:").removeprefix("//")
        with socket.socket(socket.AF_UNIX) as probe, contextlib.suppress(OSError):
            probe.connect(path)
            raise RuntimeError("gRPC would take the socket from the server that has it")
        umask = os.umask(0o077)  # whoever can connect is let in
        try:
            self.server.add_insecure_port(self._address)
        finally:
            os.umask(umask)
        return self._address

    async def stop(self, drain_seconds: float) -> None:
        await self._health.enter_graceful_shutdown()
        await self.server.stop(drain_seconds)
        await self.edge.handlers_ended()
