"""Reach into a tree that commands may be changing: by one name at a time, and never through a symlink."""

import errno
import os
from stat import S_ISDIR, S_ISLNK, S_ISREG

_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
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
        for name in path[len(self._path) :].split(b"/"):
            if name:
                fd, reached = os.open(name, _DIRECTORY, dir_fd=self._fd), join(self._path, name)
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
