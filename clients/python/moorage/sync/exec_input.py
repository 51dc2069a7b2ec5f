# Generated from moorage/aio/exec_input.py by scripts/generate. Do not edit.
"""A command's input, written by offset so that a retry repeats nothing."""

import contextlib
from collections.abc import Callable
from typing import BinaryIO

from moorage import _wire
from moorage.errors import MoorageError
from moorage.sync import runtime
from moorage.sync.transport import Transport
from moorage.v1 import sandbox_pb2 as pb
from moorage.v1.sandbox_pb2_grpc import SandboxServiceStub


class ExecInput:
    def __init__(self, transport: Transport, sandbox_id: str, exec_id: str) -> None:
        self.feed_error: Exception | None = None
        self._transport = transport
        self._sandbox_id = sandbox_id
        self._exec_id = exec_id
        self._rpc = transport.stub(SandboxServiceStub)
        self._writing = runtime.Lock()
        self._feeder: runtime.Task[None] | None = None
        self._stopped = False

    def append(self, data: bytes, eof: bool) -> bool:
        """Whether the command took it all."""
        if feeder := self._feeder:
            feeder.result()
        with self._writing:
            # Asked each time: another handle or an attach may have written since.
            offset = (self._send(0, b"", False)).next_offset
            return self._write(offset, data, eof)

    def _write(self, start: int, data: bytes, eof: bool) -> bool:
        taken = 0
        while True:
            piece = data[taken : taken + _wire.CHUNK_BYTES]
            answer = self._send(start + taken, piece, eof and taken + len(piece) == len(data))
            taken = min(answer.next_offset - start, len(data))
            if answer.closed or not piece or (taken == len(data) and not eof):
                return taken == len(data)

    def _send(self, offset: int, data: bytes, eof: bool) -> pb.WriteStdinResponse:
        request = pb.WriteStdinRequest(
            sandbox_id=self._sandbox_id, exec_id=self._exec_id, offset=offset, data=data, eof=eof
        )
        return self._transport.call(self._rpc.WriteStdin, request, wait=None)

    def feed(self, source: BinaryIO, eof: bool, cancel: Callable[[], runtime.Eventually[object]]) -> None:
        self._feeder = runtime.Task(lambda: self._feed(source, eof, cancel))
        self._transport.adopt(self.stop_feeding)

    def _feed(self, source: BinaryIO, eof: bool, cancel: Callable[[], runtime.Eventually[object]]) -> None:
        offset = 0
        try:
            # read1 gives what a pipe holds now, where read would wait for a full chunk.
            read = getattr(source, "read1", source.read)
            while not self._stopped and (data := runtime.blocking(read, _wire.CHUNK_BYTES)) != b"":
                if data is None:  # a non-blocking pipe that is empty for now
                    runtime.sleep(0.02)
                elif self._write(offset, data, False):
                    offset += len(data)
                else:
                    return
            if eof and not self._stopped:
                self._write(offset, b"", True)
        except Exception as error:
            if not self._stopped:
                # The command must not take part of its input for the whole, nor wait for the rest for ever.
                self.feed_error = error
                with contextlib.suppress(MoorageError):
                    cancel()

    def stop_feeding(self) -> None:
        feeder, self._feeder = self._feeder, None
        if feeder:
            self._stopped = True
            self._transport.disown(self.stop_feeding)
            feeder.abandon()
