"""Input that is kept until the server says that the command took it."""

import threading

from moorage import _wire


class InputLog:
    def __init__(self) -> None:
        self.ended = False
        self._lock = threading.Lock()
        self._start: int | None = None
        self._kept = bytearray()

    def __len__(self) -> int:
        return len(self._kept)

    def append(self, data: bytes) -> None:
        with self._lock:
            self._kept += data

    def acknowledge(self, offset: int) -> None:
        """The first offset says where this input begins in the command's."""
        with self._lock:
            if self._start is not None:
                offset = max(offset, self._start)
                del self._kept[: offset - self._start]
            self._start = offset

    def read(self, offset: int) -> tuple[bytes, int]:
        """The next piece to send from `offset`, and the offset after it."""
        with self._lock:
            skip = max(offset - (self._start or 0), 0)
            data = bytes(self._kept[skip : skip + _wire.CHUNK_BYTES])
            return data, (self._start or 0) + skip + len(data)
