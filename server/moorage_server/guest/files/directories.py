"""Reach into a tree that commands may be changing, never through a symlink."""

import errno
import os
import struct
from stat import S_ISDIR, S_ISLNK, S_ISREG

from moorage_server.guest import linux

_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_RESOLVE_NO_SYMLINKS = 4
_OPEN_HOW = struct.pack("3Q", _DIRECTORY | os.O_CLOEXEC, 0, _RESOLVE_NO_SYMLINKS)
_PATH_MAX = 4096
# Not blocking, because the name may have become a FIFO since it was last looked at.
READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY | os.O_NOATIME
CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL

RACES = frozenset(
    getattr(errno, name)
    for name in ("ENOENT", "ENOTDIR", "ELOOP", "EISDIR", "ENXIO", "EINVAL", "EEXIST", "ENOTEMPTY", "EAGAIN")
)
"""The errors that mean: a command has just made something else of that path."""


def split(path: bytes) -> tuple[bytes, bytes]:
    parent, _, name = path.rpartition(b"/")
    return parent, name


def join(parent: bytes, name: bytes) -> bytes:
    return parent + b"/" + name if parent else name


def _walk(start: int, path: bytes) -> tuple[int, bytes]:
    """Open as long a beginning of the path as one call can, and return that too."""
    if path.count(b"/") > 1:
        stretch = path if len(path) < _PATH_MAX else path[: path.rindex(b"/", 0, _PATH_MAX)]
        try:
            return linux.syscall("openat2", start, stretch, _OPEN_HOW, len(_OPEN_HOW)), stretch
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.EPERM):  # Before Linux 5.6, or filtered.
                raise
    name = path.partition(b"/")[0]
    return os.open(name, _DIRECTORY, dir_fd=start), name


class Directories:
    def __init__(self, root: int) -> None:
        self._root = root
        self._path = b""
        self._fd = root

    def open(self, path: bytes) -> int:
        """A descriptor that is good until the next call. Work on one directory at a time is cheap."""
        if path == self._path:
            return self._fd
        if not path.startswith(self._path + b"/"):
            self.forget()
        while path != self._path:
            fd, walked = _walk(self._fd, path[len(self._path) :].lstrip(b"/"))
            reached = join(self._path, walked)
            self.forget()
            self._path, self._fd = reached, fd
        return self._fd

    def forget(self) -> None:
        """Call whenever time has passed, for the directory at hand may have been moved."""
        if self._path:
            os.close(self._fd)
            self._path, self._fd = b"", self._root

    def stat(self, path: bytes) -> os.stat_result | None:
        parent, name = split(path)
        try:
            return os.lstat(name, dir_fd=self.open(parent))
        except OSError as error:
            if error.errno not in RACES:
                raise
            return None

    def remove_specials(self, path: bytes) -> None:
        """Sockets and FIFOs are in no revision, but would keep their directory from being removed."""
        directory = self.open(path)
        for name in os.listdir(directory):
            mode = os.lstat(name, dir_fd=directory).st_mode
            if not (S_ISREG(mode) or S_ISDIR(mode) or S_ISLNK(mode)):
                os.unlink(name, dir_fd=directory)
