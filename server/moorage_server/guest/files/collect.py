"""Report a tree's changes as a batch."""

from __future__ import annotations

import os
from binascii import crc32
from stat import S_IMODE, S_ISDIR, S_ISLNK, S_ISREG

from moorage_server.guest import loop, protocol
from moorage_server.guest.channel import Channel
from moorage_server.guest.files.directories import RACES, READ, split
from moorage_server.guest.files.index import ABSENT, UNKNOWN, Seen, describe, weight
from moorage_server.guest.files.tree import Displaced, Tree
from moorage_server.guest.protocol import CHUNK_BYTES, CONTINUED, pack_record


class Collection:
    def __init__(self, tree: Tree, channel: Channel) -> None:
        self._tree = tree
        self._channel = channel
        self._resume = tree.take_turn()
        self._records: list[bytes] = []
        self._frame_bytes = 0
        self._allowance = protocol.GROWTH_ALLOWANCE_BYTES

    async def run(self, thorough: bool) -> bool:
        """Return whether there was anything to report."""
        tree = self._tree
        await tree.scanner.scan(self._resume, thorough)
        tree.last_batch += 1
        self._number = tree.last_batch
        displaced = [(version, self._see_displaced(version)) for version in tree.displaced]
        # The index stands still until this turn ends.
        changes = sorted(tree.index.pending)
        before = [pending.server_weight for pending in tree.index.pending.values()]
        after = [weight(tree.index.get(path)) for path in changes]
        await self._channel.send(
            {
                "number": self._number,
                "base": tree.base,
                "count": len(displaced) + len(changes),
                "content_bytes": _bytes(after) + _bytes([weight(seen) for _, seen in displaced]),
                "growth_bytes": _bytes(after) - _bytes(before),
                "growth_entries": before.count(ABSENT) - after.count(ABSENT),
            }
        )
        if not displaced and not changes:
            return False
        if (await self._channel.receive())["wanted"]:
            self._resume()
            for version, seen in displaced:
                await self._report_displaced(version, seen)
            for path in changes:
                await self._report(path)
            await self._flush(done=True)
        return True

    def _see_displaced(self, version: Displaced) -> Seen | None:
        return None if version.name is None else describe(os.lstat(version.name, dir_fd=self._tree.staging))

    async def _report_displaced(self, version: Displaced, seen: Seen | None) -> None:
        if seen is None or version.name is None:
            await self._add(pack_record(protocol.DELETED, protocol.DISPLACED, 0, 0, 0, version.path, b""))
        else:
            await self._send_leaf(version.path, seen, self._tree.staging, version.name, protocol.DISPLACED)
        version.batch = self._number

    async def _report(self, path: bytes) -> None:
        tree = self._tree
        seen, pending = tree.index.get(path), tree.index.pending[path]
        if seen is None:
            await self._add(pack_record(protocol.DELETED, 0, 0, 0, 0, path, b""))
        elif S_ISDIR(seen[0]):
            await self._add(pack_record(protocol.DIRECTORY, 0, S_IMODE(seen[0]), 0, seen[2], path, b""))
        else:
            parent, name = split(path)
            try:
                seen = await self._send_leaf(path, seen, tree.directories.open(parent), name, 0)
            except OSError as error:
                if error.errno not in RACES:
                    raise
                seen = None
            if seen is None:
                # It is no longer what the scan saw, and waits for the next batch.
                return
            # Should it have changed while it was read, the next scan will find that it differs from this.
            tree.index.put(path, seen)
        pending.batch, pending.changed_since, pending.reported_weight = self._number, False, weight(seen)

    async def _send_leaf(
        self, path: bytes, seen: Seen, directory: int, name: bytes, flags: int
    ) -> Seen | None:
        if S_ISLNK(seen[0]):
            target = os.readlink(name, dir_fd=directory)
            await self._add(pack_record(protocol.SYMLINK, flags, 0o777, len(target), seen[2], path, target))
            return (*seen[:3], crc32(target), *seen[4:])
        fd = os.open(name, READ, dir_fd=directory)
        try:
            status = os.fstat(fd)
            if not S_ISREG(status.st_mode):
                return None
            size = min(status.st_size, seen[1] + self._allowance)
            self._allowance -= size - seen[1]
            checksum = await self._send_content(fd, path, describe(status), size, flags)
            return describe(status, checksum)
        finally:
            self._tree.watcher.expect_own_read(path)
            os.close(fd)

    async def _send_content(self, fd: int, path: bytes, seen: Seen, size: int, flags: int) -> int:
        kind, checksum, sent, name = protocol.FILE, 0, 0, path
        while True:
            wanted = min(CHUNK_BYTES, size - sent)
            self._tree.watcher.expect_own_read(path)
            data = os.read(fd, wanted)
            sent += len(data)
            checksum = crc32(data, checksum)
            if len(data) < wanted or sent == size:
                await self._add(pack_record(kind, flags, S_IMODE(seen[0]), sent, seen[2], name, data))
                return checksum if sent == seen[1] else UNKNOWN
            await self._add(pack_record(kind, flags | CONTINUED, S_IMODE(seen[0]), size, seen[2], name, data))
            kind, name = protocol.CONTINUATION, b""

    async def _add(self, record: bytes) -> None:
        self._records.append(record)
        self._frame_bytes += len(record)
        if self._frame_bytes >= CHUNK_BYTES or len(self._records) == protocol.MAX_RECORDS:
            await self._flush(done=False)
            await loop.pause()
            self._resume()

    async def _flush(self, done: bool) -> None:
        records, self._records, self._frame_bytes = self._records, [], 0
        await self._channel.send({"records": b"".join(records), "done": done})


def _bytes(weights: list[int]) -> int:
    # Sparse files can claim more than any integer on the wire holds.
    return min(sum(size for size in weights if size > 0), 2**61)
