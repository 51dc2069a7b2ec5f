"""The handle of a turn."""

import contextlib
import math
import time
from collections.abc import AsyncGenerator, Iterator

from moorage import _wire
from moorage.aio.transport import AsyncTransport
from moorage.turns import Event, TurnInfo
from moorage.v1 import runner_pb2 as pb
from moorage.v1.runner_pb2_grpc import RunnerServiceStub

_LONG_POLL_SECONDS = 30.0


class AsyncTurn:
    def __init__(self, transport: AsyncTransport, turn: pb.Turn) -> None:
        self._transport = transport
        self._rpc = transport.stub(RunnerServiceStub)
        self.id = turn.id
        self.conversation_id = turn.conversation_id

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    async def info(self) -> TurnInfo:
        return await self.wait(0)

    async def wait(self, timeout: float | None = None) -> TurnInfo:
        """The turn once it has ended or needs someone, or as it is after `timeout` seconds."""
        for seconds in long_polls(timeout):
            request = pb.GetTurnRequest(turn_id=self.id, wait=_wire.duration(seconds))
            info = TurnInfo.of((await self._transport.call(self._rpc.GetTurn, request, wait=seconds)).turn)
            if not info.status.goes_on_alone:
                break
        return info

    def events(self, after: int = 0) -> AsyncGenerator[Event, None]:
        """Its events after that cursor, across lost connections, up to the status that ends it."""
        return follow(self._transport, pb.StreamEventsRequest(turn_id=self.id, after=after))

    async def stop(self) -> TurnInfo:
        return TurnInfo.of(
            (await self._transport.call(self._rpc.StopTurn, pb.StopTurnRequest(turn_id=self.id))).turn
        )

    async def hold(self) -> TurnInfo:
        return TurnInfo.of(
            (await self._transport.call(self._rpc.HoldTurn, pb.HoldTurnRequest(turn_id=self.id))).turn
        )

    async def resume(self) -> TurnInfo:
        request = pb.ResumeTurnRequest(turn_id=self.id)
        return TurnInfo.of((await self._transport.call(self._rpc.ResumeTurn, request)).turn)


def long_polls(timeout: float | None) -> Iterator[float]:
    """The waits that add up to `timeout`. There is always one."""
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    while (left := deadline - time.monotonic()) > _LONG_POLL_SECONDS:
        yield _LONG_POLL_SECONDS
    yield max(0, left)


async def follow(transport: AsyncTransport, request: pb.StreamEventsRequest) -> AsyncGenerator[Event, None]:
    method = transport.stub(RunnerServiceStub).StreamEvents
    async with contextlib.aclosing(transport.stream(method, lambda: request)) as pages:
        async for page in pages:
            for event in page.events:
                request.after = event.cursor
                yield Event.of(event)
