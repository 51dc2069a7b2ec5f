"""Sends attachments, a chunk at a time."""

import contextlib
import os
import stat
from collections.abc import AsyncGenerator, Callable
from typing import Any, TypeAlias

from moorage import _wire
from moorage.aio import runtime
from moorage.aio.byte_source import AsyncByteSource
from moorage.aio.transport import AsyncTransport
from moorage.attachments import Attachment, Attachments, Deliveries, Delivery
from moorage.v1 import runner_pb2 as pb
from moorage.v1.runner_pb2_grpc import RunnerServiceStub

OnProgress: TypeAlias = Callable[[int], object] | None


class AsyncOutgoing:
    """One attachment. Its id is chosen here, so that a retry delivers nothing twice."""

    def __init__(self, attachment: Attachment) -> None:
        source, size = attachment.source, 0
        if isinstance(source, str | os.PathLike):
            self._source: str | AsyncByteSource = os.fspath(source)
            name, self.repeatable = self._source, True
            with contextlib.suppress(OSError, ValueError):  # opening it gives the cause
                status = os.stat(source)
                regular = stat.S_ISREG(status.st_mode)
                size, self.repeatable = status.st_size * regular, regular or stat.S_ISDIR(status.st_mode)
        else:
            self._source = AsyncByteSource(source)
            name, self.repeatable = str(getattr(source, "name", "")), self._source.repeatable
            size = len(source) if isinstance(source, bytes) else 0
        self.header = pb.AttachmentHeader(
            id=attachment.id or _wire.new_id(),
            name=_valid(attachment.name or os.path.basename(name.rstrip("/"))),
            size=size,
            require_native=attachment.require_native,
        )

    async def pieces(self) -> AsyncGenerator[pb.AttachmentData, None]:
        try:
            with contextlib.ExitStack() as files:
                source = self._source
                if isinstance(source, str):
                    source = AsyncByteSource(files.enter_context(await runtime.blocking(open, source, "rb")))
                async for chunk in source.chunks():
                    yield pb.AttachmentData(data=chunk)
        except OSError as error:
            yield pb.AttachmentData(error=_valid(error.strerror or repr(error)))
        else:
            yield pb.AttachmentData(end=True)


def _valid(text: str) -> str:
    return text.encode(errors="replace").decode()


class AsyncParcel:
    """Attachments for a call whose first request announces them, and whose others carry their `data`."""

    def __init__(self, attachments: Attachments, on_progress: OnProgress) -> None:
        if isinstance(attachments, str | os.PathLike | Attachment):
            attachments = [attachments]
        given = (item if isinstance(item, Attachment) else Attachment(item) for item in attachments)
        self._items = [AsyncOutgoing(item) for item in given]
        self._on_progress = on_progress
        self.headers = [item.header for item in self._items]
        self.repeatable = all(item.repeatable for item in self._items)

    async def requests(self, first: Any) -> AsyncGenerator[Any, None]:
        yield first
        for item in self._items:
            async with contextlib.aclosing(item.pieces()) as pieces:
                async for piece in pieces:
                    yield type(first)(data=piece)
                    if self._on_progress and piece.data:
                        self._on_progress(len(piece.data))


async def deliver(
    transport: AsyncTransport,
    first: pb.DeliverAttachmentsRequest,
    attachments: Attachments,
    on_progress: OnProgress,
) -> Deliveries:
    parcel = AsyncParcel(attachments, on_progress)
    first.attachments.extend(parcel.headers)
    method = transport.stub(RunnerServiceStub).DeliverAttachments
    response = await transport.upload(method, lambda: parcel.requests(first), repeatable=parcel.repeatable)
    return Deliveries(response.attachments, response.notes)


async def delivered(transport: AsyncTransport, request: pb.ListAttachmentsRequest) -> list[Delivery]:
    pages = transport.pages(transport.stub(RunnerServiceStub).ListAttachments, request)
    return [Delivery.of(record) async for page in pages for record in page.attachments]
