# Generated from moorage/aio/delivery.py by scripts/generate. Do not edit.
"""Sends attachments, a chunk at a time."""

import contextlib
import os
import stat
from collections.abc import Callable, Generator
from typing import Any, TypeAlias

from moorage import _wire
from moorage.attachments import Attachment, Attachments, Deliveries, Delivery
from moorage.sync import runtime
from moorage.sync.byte_source import ByteSource
from moorage.sync.transport import Transport
from moorage.v1 import runner_pb2 as pb
from moorage.v1.runner_pb2_grpc import RunnerServiceStub

OnProgress: TypeAlias = Callable[[int], object] | None


class Outgoing:
    """One attachment. Its id is chosen here, so that a retry delivers nothing twice."""

    def __init__(self, attachment: Attachment) -> None:
        source, size = attachment.source, 0
        if isinstance(source, str | os.PathLike):
            self._source: str | ByteSource = os.fspath(source)
            name, self.repeatable = self._source, True
            with contextlib.suppress(OSError, ValueError):  # opening it gives the cause
                status = os.stat(source)
                regular = stat.S_ISREG(status.st_mode)
                size, self.repeatable = status.st_size * regular, regular or stat.S_ISDIR(status.st_mode)
        else:
            self._source = ByteSource(source)
            name, self.repeatable = str(getattr(source, "name", "")), self._source.repeatable
            size = len(source) if isinstance(source, bytes) else 0
        self.header = pb.AttachmentHeader(
            id=attachment.id or _wire.new_id(),
            name=_valid(attachment.name or os.path.basename(name.rstrip("/"))),
            size=size,
            require_native=attachment.require_native,
        )

    def pieces(self) -> Generator[pb.AttachmentData, None, None]:
        try:
            with contextlib.ExitStack() as files:
                source = self._source
                if isinstance(source, str):
                    source = ByteSource(files.enter_context(runtime.blocking(open, source, "rb")))
                for chunk in source.chunks():
                    yield pb.AttachmentData(data=chunk)
        except OSError as error:
            yield pb.AttachmentData(error=_valid(error.strerror or repr(error)))
        else:
            yield pb.AttachmentData(end=True)


def _valid(text: str) -> str:
    return text.encode(errors="replace").decode()


class Parcel:
    """Attachments for a call whose first request announces them, and whose others carry their `data`."""

    def __init__(self, attachments: Attachments, on_progress: OnProgress) -> None:
        if isinstance(attachments, str | os.PathLike | Attachment):
            attachments = [attachments]
        given = (item if isinstance(item, Attachment) else Attachment(item) for item in attachments)
        self._items = [Outgoing(item) for item in given]
        self._on_progress = on_progress
        self.headers = [item.header for item in self._items]
        self.repeatable = all(item.repeatable for item in self._items)

    def requests(self, first: Any) -> Generator[Any, None, None]:
        yield first
        for item in self._items:
            with contextlib.closing(item.pieces()) as pieces:
                for piece in pieces:
                    yield type(first)(data=piece)
                    if self._on_progress and piece.data:
                        self._on_progress(len(piece.data))


def deliver(
    transport: Transport,
    first: pb.DeliverAttachmentsRequest,
    attachments: Attachments,
    on_progress: OnProgress,
) -> Deliveries:
    parcel = Parcel(attachments, on_progress)
    first.attachments.extend(parcel.headers)
    method = transport.stub(RunnerServiceStub).DeliverAttachments
    response = transport.upload(method, lambda: parcel.requests(first), repeatable=parcel.repeatable)
    return Deliveries(response.attachments, response.notes)


def delivered(transport: Transport, request: pb.ListAttachmentsRequest) -> list[Delivery]:
    pages = transport.pages(transport.stub(RunnerServiceStub).ListAttachments, request)
    return [Delivery.of(record) for page in pages for record in page.attachments]
