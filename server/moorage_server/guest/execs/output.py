"""An exec's output: one log for both streams, addressed by offset."""

from __future__ import annotations

from moorage_server.guest.loop import Event

Chunk = tuple[int, int, bytearray]
"""Offset, stream, data."""

_TAIL_BYTES = 1 << 20
_DRAIN_AT_BYTES = 1 << 20
_HOLD_BACK_AT_BYTES = 4 << 20
_MERGE_UP_TO_BYTES = 1 << 16
# Streams that alternate byte by byte cost far more memory than their bytes.
_CHUNK_OVERHEAD_BYTES = 128
_MAX_TAIL_CHUNKS = 16384
_MAX_REPLY_CHUNKS = 4096


class OutputLog:
    """The head is kept until it is released. What follows passes through a ring, the tail."""

    def __init__(self, limit: int) -> None:
        self.size = 0
        self.released = 0
        self.dropped = 0
        self.ended = False
        self.changed = Event()
        self._tail_limit = min(_TAIL_BYTES, limit // 2)
        self._head_limit = limit - self._tail_limit
        self._head: list[Chunk] = []
        self._tail: list[Chunk] = []

    @property
    def drainable(self) -> int:
        return self.size if self.ended else min(self.size, self._head_limit)

    @property
    def needs_drain(self) -> bool:
        return self._unreleased_head() >= _DRAIN_AT_BYTES

    @property
    def is_full(self) -> bool:
        return self.size < self._head_limit and self._unreleased_head() >= _HOLD_BACK_AT_BYTES

    def _unreleased_head(self) -> int:
        return min(self.size, self._head_limit) - self.released + _CHUNK_OVERHEAD_BYTES * len(self._head)

    def append(self, stream: int, data: bytes) -> None:
        room = max(self._head_limit - self.size, 0)
        self._extend(self._head, stream, data[:room])
        if len(data) > room:
            self._extend(self._tail, stream, data[room:])
            _cut(self._tail, self.size - self._tail_limit)
            del self._tail[:-_MAX_TAIL_CHUNKS]
            self.dropped = (self._tail[0][0] if self._tail else self.size) - self._head_limit
        self.changed.fire()

    def _extend(self, chunks: list[Chunk], stream: int, data: bytes) -> None:
        if not data:
            return
        if chunks and chunks[-1][1] == stream and len(chunks[-1][2]) < _MERGE_UP_TO_BYTES:
            chunks[-1][2].extend(data)
        else:
            chunks.append((self.size, stream, bytearray(data)))
        self.size += len(data)

    def end(self) -> None:
        self.ended = True
        self.changed.fire()

    def release(self, offset: int) -> None:
        self.released = max(self.released, min(offset, self.drainable))
        _cut(self._head, self.released)
        _cut(self._tail, self.released)
        self.changed.fire()

    def read(self, offset: int, max_bytes: int) -> tuple[list[Chunk], int]:
        """The chunks from `offset` on, and the offset to read from next."""
        found: list[Chunk] = []
        if offset < self.released:
            return found, offset
        for chunks in (self._head, self._tail):
            for start, stream, data in chunks[_first_ending_after(chunks, offset) :]:
                if not max_bytes or len(found) == _MAX_REPLY_CHUNKS:
                    return found, offset
                offset = max(offset, start)
                piece = data[offset - start : offset - start + max_bytes]
                found.append((offset, stream, piece))
                offset += len(piece)
                max_bytes -= len(piece)
        return found, max(offset, self.size) if max_bytes else offset


def _first_ending_after(chunks: list[Chunk], offset: int) -> int:
    low, high = 0, len(chunks)
    while low < high:
        middle = (low + high) // 2
        if chunks[middle][0] + len(chunks[middle][2]) > offset:
            high = middle
        else:
            low = middle + 1
    return low


def _cut(chunks: list[Chunk], offset: int) -> None:
    """Drop all that lies below the offset."""
    del chunks[: _first_ending_after(chunks, offset)]
    if chunks and chunks[0][0] < offset:
        start, stream, data = chunks[0]
        del data[: offset - start]
        chunks[0] = (offset, stream, data)
