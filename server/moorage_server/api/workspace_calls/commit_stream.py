"""Takes a stream of operations and content into an upload, in bounded memory."""

import dataclasses
from collections.abc import AsyncIterator
from typing import TypeVar

from moorage.v1 import workspace_pb2 as pb
from moorage_server.api.workspace_calls.arguments import operation_of
from moorage_server.errors import InvalidArgument, ResourceExhausted
from moorage_server.workspace.model import Content
from moorage_server.workspace.operations import Operation, Write
from moorage_server.workspace.refusals import check_quota
from moorage_server.workspace.settings import WorkspaceSettings
from moorage_server.workspace.upload import Upload

R = TypeVar("R", pb.WriteFileRequest, pb.CommitRequest)

_SMALL_BYTES = 1 << 20
_SMALL_FILES = 1000


async def next_message(requests: AsyncIterator[R]) -> R:
    # To a handler, a cancelled call can look like one that was closed. Only `finish` means complete.
    message = await anext(requests, None)
    if message is None:
        raise InvalidArgument("STREAM_INCOMPLETE", "the stream ended before `finish`, so nothing was changed")
    return message


async def until_finish(first: R, requests: AsyncIterator[R]) -> AsyncIterator[R]:
    message = first
    yield message
    while not message.finish:
        message = await next_message(requests)
        yield message


class CommitStream:
    def __init__(
        self,
        messages: AsyncIterator[pb.CommitRequest],
        upload: Upload,
        max_operations: int,
        quotas: WorkspaceSettings,
    ) -> None:
        self._parts = (part async for message in messages for part in message.parts)
        self._upload = upload
        self._max_operations = max_operations
        self._quotas = quotas
        self._total_bytes = 0
        self._next: pb.CommitPart | None = None
        self._operations: list[Operation] = []
        # Small files are hashed and compressed together, by their place among the operations.
        self._small: dict[int, bytes] = {}
        self._small_bytes = 0

    async def operations(self) -> list[Operation]:
        self._next = await anext(self._parts, None)
        while (part := self._next) is not None:
            if len(self._operations) == self._max_operations:
                raise ResourceExhausted(
                    "LIMIT_EXCEEDED",
                    f"the commit has more operations than max_commit_operations ({self._max_operations})",
                )
            self._operations.append(operation_of(part.operation))
            await self._take_content(self._data(part))
        await self._add_small()
        return self._operations

    async def _data(self, part: pb.CommitPart) -> AsyncIterator[bytes]:
        """The bytes from this part up to the next operation."""
        yield part.data
        while True:
            self._next = await anext(self._parts, None)
            if self._next is None or self._next.HasField("operation"):
                return
            yield self._next.data

    async def _take_content(self, chunks: AsyncIterator[bytes]) -> None:
        place = len(self._operations) - 1
        is_write = isinstance(self._operations[place], Write)
        held = bytearray()
        async for chunk in chunks:
            if chunk and not is_write:
                raise InvalidArgument("INVALID_OPERATION", "only a write can be followed by data")
            held += chunk
            if len(held) >= _SMALL_BYTES:
                self._fill(place, await self._upload.add(_chain(bytes(held), chunks)))
                return
        if is_write:
            self._small[place] = bytes(held)
            self._small_bytes += len(held)
        if self._small_bytes >= _SMALL_BYTES or len(self._small) >= _SMALL_FILES:
            await self._add_small()

    async def _add_small(self) -> None:
        contents = await self._upload.add_many(list(self._small.values()))
        for place, content in zip(self._small, contents, strict=True):
            self._fill(place, content)
        self._small, self._small_bytes = {}, 0

    def _fill(self, place: int, content: Content) -> None:
        write = self._operations[place]
        assert isinstance(write, Write)
        self._operations[place] = dataclasses.replace(write, content=content)
        # What it replaces is not known yet, but more than the whole quota need not be taken.
        self._total_bytes += content.size
        check_quota(self._quotas, 0, 0, self._total_bytes, 0)


async def _chain(first: bytes, rest: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    yield first
    async for chunk in rest:
        yield chunk
