"""The seams that a host in any language serves, as a HostService."""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import asdict

import grpc

from moorage.v1 import host_pb2 as pb
from moorage.v1.host_pb2_grpc import HostServiceStub
from moorage_server.runner.seams import Refused, Seams, Usage, Work
from moorage_server.runner.settings import RunnerSettings

_OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.max_reconnect_backoff_ms", 2000)]


@contextlib.asynccontextmanager
async def host_seams(settings: RunnerSettings) -> AsyncIterator[Seams]:
    if not (address := settings.host_address):
        yield Seams()
        return
    token = settings.host_token
    metadata = (("authorization", f"Bearer {token.get_secret_value()}"),) if token else ()
    async with (
        grpc.aio.secure_channel(address, grpc.ssl_channel_credentials(), _OPTIONS)
        if settings.host_tls
        else grpc.aio.insecure_channel(address, _OPTIONS)
    ) as channel:
        host = HostServiceStub(channel)

        async def authorize(work: Work) -> None:
            _obey(await host.Authorize(pb.AuthorizeRequest(work=pb.Work(**asdict(work))), metadata=metadata))

        async def charge(work: Work, total: Usage, ended: bool) -> None:
            request = pb.ChargeRequest(
                work=pb.Work(**asdict(work)), usage=pb.Usage(**asdict(total)), ended=ended
            )
            _obey(await host.Charge(request, metadata=metadata))

        yield Seams(authorize=authorize, charge=charge)


def _obey(decision: pb.AuthorizeResponse | pb.ChargeResponse) -> None:
    if not decision.allowed:
        raise Refused(decision.message)
