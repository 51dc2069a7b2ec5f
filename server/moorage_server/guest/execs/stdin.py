"""An exec's input, addressed by offset so that sending it again is harmless."""

from __future__ import annotations

import os

from moorage_server.guest.errors import Refusal
from moorage_server.guest.loop import Event, Wait

_ROOM_BYTES = 1 << 20
_END_OF_TRANSMISSION = b"\x04"


class Stdin:
    def __init__(self, is_terminal: bool) -> None:
        self.offset = 0
        self.closed = False
        self.changed = Event()
        self._is_terminal = is_terminal
        self._buffer = bytearray()
        self._at_line_start = True
        self._typed_eof_at: int | None = None

    def has_room(self) -> bool:
        return len(self._buffer) < _ROOM_BYTES

    def write(self, offset: int, data: bytes, eof: bool) -> None:
        if offset > self.offset:
            raise Refusal("stdin_gap")
        fresh = data[self.offset - offset :]
        self.offset += len(fresh)
        if self.closed:
            return
        if fresh:
            self._buffer += fresh
            self._at_line_start = fresh[-1:] in b"\r\n"
        if eof and not self._is_terminal:
            self.closed = True
        elif eof and self._typed_eof_at != self.offset:
            # A terminal stays open for the next driver. The first Ctrl-D only ends a line that has no newline.
            self._buffer += _END_OF_TRANSMISSION * (1 if self._at_line_start else 2)
            self._typed_eof_at, self._at_line_start = self.offset, True
        self.changed.fire()

    def abandon(self) -> None:
        self.closed = True
        self._buffer.clear()
        self.changed.fire()

    async def feed(self, fd: int) -> None:
        try:
            while self._buffer or not self.closed:
                if not self._buffer:
                    await Wait(event=self.changed)
                    continue
                try:
                    del self._buffer[: os.write(fd, self._buffer)]
                    self.changed.fire()
                except BlockingIOError:
                    await Wait(writable=fd, event=self.changed)
                    if self._is_terminal:
                        # A terminal that nobody holds open polls as ready, yet takes nothing.
                        await Wait(seconds=0.001)
        except OSError:
            self.abandon()
        finally:
            os.close(fd)
