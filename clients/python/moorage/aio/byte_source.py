"""The forms in which content can be given to a write."""

import io
from collections.abc import AsyncGenerator, AsyncIterable
from typing import IO

from moorage import _wire
from moorage.aio import runtime


class AsyncByteSource:
    """Content to send, in chunks that fit a message."""

    def __init__(self, data: bytes | IO[bytes] | AsyncIterable[bytes]) -> None:
        if isinstance(data, io.TextIOBase):
            raise TypeError("open the file in binary mode")
        self._data = bytes(data) if isinstance(data, bytearray | memoryview) else data
        file: IO[bytes] | None = data if hasattr(data, "read") else None  # type: ignore[assignment]
        self._file = file
        self._start = file.tell() if file and getattr(file, "seekable", bool)() else None
        self.repeatable = isinstance(self._data, bytes) or self._start is not None

    async def chunks(self) -> AsyncGenerator[bytes, None]:
        async for piece in self._pieces():
            for start in range(0, len(piece), _wire.CHUNK_BYTES):
                yield bytes(piece[start : start + _wire.CHUNK_BYTES])

    async def _pieces(self) -> AsyncGenerator[bytes, None]:
        if isinstance(self._data, bytes):
            yield self._data
        elif self._file:
            if self._start is not None:
                self._file.seek(self._start)
            while piece := await runtime.blocking(self._file.read, _wire.CHUNK_BYTES):
                yield piece
        elif isinstance(self._data, AsyncIterable):
            async for piece in self._data:
                yield piece
        else:
            raise TypeError(f"cannot write a {type(self._data).__name__}: give bytes, text, a file or chunks")
