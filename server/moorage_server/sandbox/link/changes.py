"""Changes to a tree, on their way from a guest and to it."""

from collections.abc import AsyncIterable, AsyncIterator
from dataclasses import dataclass
from typing import NamedTuple

from msgspec import Struct

from moorage_server.guest import protocol
from moorage_server.guest.protocol import CHUNK_BYTES, CONTINUATION, CONTINUED, Record, pack_record
from moorage_server.sandbox.link.connection import Connection
from moorage_server.sandbox.link.errors import ProtocolViolation
from moorage_server.sandbox.link.messages import Count, Growth
from moorage_server.sandbox.link.paths import check_path
from moorage_server.workspace.entries import Entry, Kind

_KINDS = {protocol.FILE: Kind.FILE, protocol.DIRECTORY: Kind.DIRECTORY, protocol.SYMLINK: Kind.SYMLINK}
_RECORD_KINDS = {kind: number for number, kind in _KINDS.items()}
_MAX_TARGET_BYTES = 4095


class Change(NamedTuple):
    """A deletion (no entry), a directory, a symlink or a small file. The entry has no hash yet."""

    path: bytes
    entry: Entry | None
    content: bytes
    displaced: bool
    """This version lost to an acknowledged one inside the guest, and only goes to history."""


@dataclass(frozen=True, slots=True)
class LargeFile:
    entry: Entry
    """Its size is an upper bound: a file that shrinks while it is read gives fewer bytes."""
    chunks: AsyncIterator[bytes]
    """Valid until the next part of the batch is taken."""
    displaced: bool


class Incoming(NamedTuple):
    """The state that a path should have: no entry deletes it."""

    path: bytes
    entry: Entry | None
    content: bytes | AsyncIterable[bytes] = b""


class BatchHeader(Struct):
    number: Count
    base: Count
    count: Count
    content_bytes: Count
    growth_bytes: Growth
    growth_entries: Growth


class _Frame(Struct):
    records: bytes
    done: bool


class Batch:
    """Every change that is not acknowledged. To decline it, leave the block without reading its parts."""

    def __init__(self, connection: Connection, header: BatchHeader) -> None:
        self.number = header.number
        self.base = header.base
        self.count = header.count
        """The most changes that it holds. An empty batch needs no acknowledgement."""
        self.content_bytes = header.content_bytes
        self.growth_bytes = header.growth_bytes
        self.growth_entries = header.growth_entries
        self._connection = connection
        self._changes_left = header.count
        self._bytes_left = header.content_bytes + protocol.GROWTH_ALLOWANCE_BYTES
        self._records: list[Record] = []
        self._requested = False
        self._done = header.count == 0

    async def parts(self) -> AsyncIterator[list[Change] | LargeFile]:
        """Displaced versions, then paths in byte order. Each path under a deleted directory is named."""
        if not self._done:
            self._requested = True
            await self._connection.send({"wanted": True})
        while await self._fill():
            small: list[Change] = []
            while self._records and not self._records[-1][1] & CONTINUED:
                small.append(self._change(self._records.pop()))
            if small:
                yield small
            if self._records:
                first = self._change(self._records.pop())
                assert first.entry is not None
                chunks = self._chunks(first.content, first.entry.size)
                yield LargeFile(first.entry, chunks, first.displaced)
                async for _ in chunks:
                    pass

    async def finish(self) -> bool:
        """Whether the connection is ready for another request."""
        if not self._done and not self._requested:
            await self._connection.send({"wanted": False})
            return True
        return self._done

    async def _fill(self) -> bool:
        if not self._records and not self._done:
            frame = await self._connection.receive(_Frame)
            self._done = frame.done
            try:
                self._records = protocol.unpack_records(frame.records)[::-1]
            except ValueError as error:
                raise ProtocolViolation(str(error)) from error
            if not self._records and not self._done:
                raise ProtocolViolation("an empty frame")
        return bool(self._records)

    async def _chunks(self, first: bytes, size: int) -> AsyncIterator[bytes]:
        yield first
        received, flags = len(first), CONTINUED
        while flags & CONTINUED:
            if not await self._fill():
                raise ProtocolViolation("a file is cut short")
            kind, flags, *_, data = self._records.pop()
            received += len(data)
            if kind != CONTINUATION or received > size or (flags & CONTINUED and not data):
                raise ProtocolViolation("a file's content does not match its entry")
            if data:
                yield data

    def _change(self, record: Record) -> Change:
        try:
            change = _parse(record)
        except ValueError as error:
            raise ProtocolViolation(str(error)) from error
        self._changes_left -= 1
        if change.entry is not None and change.entry.kind is Kind.FILE:
            self._bytes_left -= change.entry.size
        if self._changes_left < 0 or self._bytes_left < 0:
            raise ProtocolViolation("a batch is larger than announced")
        return change


def _parse(record: Record) -> Change:
    kind, flags, mode, size, mtime_ns, path, data = record
    check_path(path)
    if kind == protocol.FILE:
        sound = len(data) <= CHUNK_BYTES and (len(data) < size if flags & CONTINUED else len(data) == size)
    elif kind == protocol.SYMLINK:
        sound = 0 < len(data) <= _MAX_TARGET_BYTES and b"\0" not in data and not flags & CONTINUED
    else:
        sound = kind in (protocol.DELETED, protocol.DIRECTORY) and not data and not flags & CONTINUED
    if not sound or mode > 0o7777:
        raise ValueError("a malformed entry")
    displaced = bool(flags & protocol.DISPLACED)
    if kind == protocol.DELETED:
        return Change(path, None, b"", displaced)
    if kind == protocol.SYMLINK:
        return Change(path, Entry(path, Kind.SYMLINK, mode, len(data), mtime_ns, target=data), b"", displaced)
    return Change(path, Entry(path, _KINDS[kind], mode, len(data) and size, mtime_ns), data, displaced)


async def send_changes(connection: Connection, changes: AsyncIterable[Incoming]) -> None:
    records: list[bytes] = []
    size = 0
    async for record in _records(changes):
        records.append(record)
        size += len(record)
        if size >= CHUNK_BYTES or len(records) == protocol.MAX_RECORDS:
            await connection.send({"records": b"".join(records), "done": False})
            records, size = [], 0
    await connection.send({"records": b"".join(records), "done": True})


async def _records(changes: AsyncIterable[Incoming]) -> AsyncIterator[bytes]:
    async for path, entry, content in changes:
        if entry is None:
            yield pack_record(protocol.DELETED, 0, 0, 0, 0, path, b"")
            continue
        kind, held = _RECORD_KINDS[entry.kind], entry.target
        if entry.kind is Kind.FILE:
            # One piece is held back, because a record says whether another follows.
            async for piece in _pieces(content):
                if held:
                    yield pack_record(kind, CONTINUED, entry.mode, entry.size, entry.mtime_ns, path, held)
                    kind, path = CONTINUATION, b""
                held = piece
        yield pack_record(kind, 0, entry.mode, entry.size, entry.mtime_ns, path, held)


async def _pieces(content: bytes | AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    if isinstance(content, bytes):
        for start in range(0, len(content), CHUNK_BYTES):
            yield content[start : start + CHUNK_BYTES]
    else:
        async for chunk in content:
            for start in range(0, len(chunk), CHUNK_BYTES):
                yield chunk[start : start + CHUNK_BYTES]
