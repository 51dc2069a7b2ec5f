"""What handlers share: who is calling, and the common fields of requests."""

import base64
import binascii
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any, TypeVar

import grpc
from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp

from moorage_server.errors import InvalidArgument
from moorage_server.identity import Caller

T = TypeVar("T")
Context = grpc.aio.ServicerContext[Any, Any]

DEFAULT_PAGE_SIZE = 100
MAX_PAGE_SIZE = 1000
_PAGE_BYTES = 2**20

current_caller: ContextVar[Caller] = ContextVar("caller")


def caller() -> Caller:
    return current_caller.get()


def page_size(requested: int) -> int:
    if requested < 0:
        raise InvalidArgument("INVALID_PAGE_SIZE", "page_size cannot be negative")
    return min(requested or DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE)


def page_token(position: bytes | None) -> str:
    return base64.urlsafe_b64encode(position or b"").decode()


def page_position(token: str) -> bytes:
    try:
        return base64.b64decode(token, altchars=b"-_", validate=True)
    except (binascii.Error, ValueError):
        raise bad_page_token() from None


def bad_page_token() -> InvalidArgument:
    return InvalidArgument("INVALID_PAGE_TOKEN", "page_token is not one that this call gave")


def within_a_message(items: Iterable[T], size_of: Callable[[T], int]) -> list[T]:
    """The first item, and as many more as keep a page well under the 4 MiB that clients accept."""
    page: list[T] = []
    total = 0
    for item in items:
        total += size_of(item)
        if page and total > _PAGE_BYTES:
            break
        page.append(item)
    return page


def seconds(message: Any, field: str) -> float | None:
    """A Duration field in seconds, or None if it is unset."""
    if not message.HasField(field):
        return None
    value: float = getattr(message, field).ToNanoseconds() / 1e9
    if value < 0:
        raise InvalidArgument("INVALID_DURATION", f"{field} cannot be negative", field=field)
    return value


def duration(value: float | None) -> Duration | None:
    return None if value is None else Duration(seconds=int(value), nanos=int(value % 1 * 1e9))


def timestamp(value: float | None) -> Timestamp | None:
    return None if value is None else Timestamp(seconds=int(value), nanos=int(value % 1 * 1e9))


def path_fields(path: bytes) -> dict[str, Any]:
    """The `path` and `raw_path` fields of a message. The second is set only if the first is not exact."""
    text = path.decode(errors="replace")
    return {"path": text, "raw_path": b"" if text.encode() == path else path}
