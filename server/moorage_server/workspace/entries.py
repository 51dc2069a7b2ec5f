"""What a revision holds at one path."""

import enum
from dataclasses import dataclass


class Kind(enum.IntEnum):
    """The values are stored."""

    FILE = 1
    DIRECTORY = 2
    SYMLINK = 3


@dataclass(frozen=True, slots=True)
class Entry:
    path: bytes
    """Relative to the workspace's root, with no leading or trailing slash."""
    kind: Kind
    mode: int
    """Permission bits only."""
    size: int
    mtime_ns: int
    sha256: bytes = b""
    """Of a file's content."""
    target: bytes = b""
    """Of a symlink."""
