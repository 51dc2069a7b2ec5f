"""The one place that checks paths. Inside the server a path is bytes, relative to the root, which is b""."""

import re
from collections.abc import Iterator

from moorage_server.errors import InvalidArgument

MOUNT_POINT = b"/workspace"
MAX_NAME_BYTES = 255
MAX_PATH_BYTES = 4096

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
_SHOWN_CHARACTERS = 300


def parse_path(path: str | bytes) -> bytes:
    """Check a caller's path: relative or under /workspace. `.` and repeated slashes are dropped."""
    raw = as_bytes(path)
    names = [name for name in raw.split(b"/") if name not in (b"", b".")]
    if raw.startswith(b"/") and names:
        if names[0] != MOUNT_POINT[1:]:
            raise invalid_path(raw, "is outside /workspace: give a path under it, or a relative one")
        del names[0]
    return check_relative(b"/".join(names)) if names else b""


def names_directory(path: str | bytes) -> bool:
    return as_bytes(path).endswith(b"/")


def check_relative(path: bytes) -> bytes:
    """Check a path that must be in normal form already, as a guest's are. The root is refused."""
    if len(path) > MAX_PATH_BYTES:
        raise invalid_path(path, f"is longer than {MAX_PATH_BYTES} bytes")
    if b"\0" in path:
        raise invalid_path(path, "holds a NUL byte")
    for name in path.split(b"/"):
        if name == b"..":
            raise invalid_path(path, "holds '..'")
        if name in (b"", b"."):
            raise invalid_path(path, "holds an empty name or '.'")
        if len(name) > MAX_NAME_BYTES:
            raise invalid_path(path, f"holds a name longer than {MAX_NAME_BYTES} bytes")
    return path


def check_target(target: str | bytes) -> bytes:
    """Check a symlink's target: anything that symlink(2) takes. It need not exist or lie inside."""
    raw = as_bytes(target)
    if not 0 < len(raw) < MAX_PATH_BYTES or b"\0" in raw:
        raise invalid_path(
            raw, f"is no symlink target: that takes 1 to {MAX_PATH_BYTES - 1} bytes and no NUL"
        )
    return raw


def as_bytes(path: str | bytes) -> bytes:
    if isinstance(path, bytes):
        return path
    try:
        return path.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        raise invalid_path(path.encode(errors="backslashreplace"), "is not valid Unicode") from None


def show_path(path: bytes) -> str:
    """A path as one line of text, with escapes for control characters and for bytes that are not UTF-8."""
    text = path.decode(errors="backslashreplace")
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text) or "."


def quote_path(path: bytes) -> str:
    """A path for an error message, which must stay short."""
    text = show_path(path)
    return f"'{text}'" if len(text) <= _SHOWN_CHARACTERS else f"'{text[:150]}...{text[-150:]}'"


def invalid_path(path: bytes, problem: str) -> InvalidArgument:
    return InvalidArgument("INVALID_PATH", f"the path {quote_path(path)} {problem}")


def join(directory: bytes, name: bytes) -> bytes:
    return directory + b"/" + name if directory else name


def parent(path: bytes) -> bytes:
    return path.rpartition(b"/")[0]


def ancestors(path: bytes) -> Iterator[bytes]:
    """The directories above `path`, nearest first, without the root."""
    while path := parent(path):
        yield path


def is_within(path: bytes, directory: bytes) -> bool:
    """Whether `path` is `directory` or lies under it."""
    return not directory or path == directory or path.startswith(directory + b"/")
