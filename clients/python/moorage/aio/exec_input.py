"""A command's input, written by offset so that a retry repeats nothing."""

import contextlib
from collections.abc import Callable
from typing import BinaryIO

from moorage import _wire
from moorage.aio import runtime
from moorage.aio.transport import AsyncTransport
from moorage.errors import MoorageError
from moorage.v1 import sandbox_pb2 as pb
from moorage.v1.sandbox_pb2_grpc import SandboxServiceStub


class AsyncExecInput:
    def __init__(self, transport: AsyncTransport, sandbox_id: str, exec_id: str) -> None:
        self.feed_error: Exception | None = None
        self._transport = transport
        self._sandbox_id = sandbox_id
        self._exec_id = exec_id
        self._rpc = transport.stub(SandboxServiceStub)
        self._writing = runtime.Lock()
        self._feeder: runtime.Task[None] | None = None
        self._stopped = False

    async def append(self, data: bytes, eof: bool) -> bool:
        """Whether the command took it all."""
        if feeder := self._feeder:
            await feeder.result()
        async with self._writing:
            # Asked each time: another handle or an attach may have written since.
            offset = (await self._send(0, b"", False)).next_offset
            return await self._write(offset, data, eof)

    async def _write(self, start: int, data: bytes, eof: bool) -> bool:
        taken = 0
        while True:
            piece = data[taken : taken + _wire.CHUNK_BYTES]
            answer = await self._send(start + taken, piece, eof and taken + len(piece) == len(data))
            taken = min(answer.next_offset - start, len(data))
            if answer.closed or not piece or (taken == len(data) and not eof):
                return taken == len(data)

    async def _send(self, offset: int, data: bytes, eof: bool) -> pb.WriteStdinResponse:
        request = pb.WriteStdinRequest(
            sandbox_id=self._sandbox_id, exec_id=self._exec_id, offset=offset, data=data, eof=eof
        )
        return await self._transport.call(self._rpc.WriteStdin, request, wait=None)

    def feed(self, source: BinaryIO, eof: bool, cancel: Callable[[], runtime.Eventually[object]]) -> None:
        self._feeder = runtime.Task(lambda: self._feed(source, eof, cancel))
        self._transport.adopt(self.stop_feeding)

    async def _feed(
        self, source: BinaryIO, eof: bool, cancel: Callable[[], runtime.Eventually[object]]
    ) -> None:
        offset = 0
        try:
            # read1 gives what a pipe holds now, where read would wait for a full chunk.
            read = getattr(source, "read1", source.read)
            while not self._stopped and (data := await runtime.blocking(read, _wire.CHUNK_BYTES)) != b"":
                if data is None:  # a non-blocking pipe that is empty for now
                    await runtime.sleep(0.02)
                elif await self._write(offset, data, False):
                    offset += len(data)
                else:
                    return
            if eof and not self._stopped:
                await self._write(offset, b"", True)
        except Exception as error:
            if not self._stopped:
                # The command must not take part of its input for the whole, nor wait for the rest for ever.
                self.feed_error = error
                with contextlib.suppress(MoorageError):
                    await cancel()

    async def stop_feeding(self) -> None:
        feeder, self._feeder = self._feeder, None
        if feeder:
            self._stopped = True
            self._transport.disown(self.stop_feeding)
            await feeder.abandon()
