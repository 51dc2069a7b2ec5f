"""The errors that the client raises: a class for each status, and the builtin ones for files."""

import errno
from typing import Any


class MoorageError(Exception):
    """`reason` is the error's stable identity, such as `FILE_NOT_FOUND`. The message may be reworded."""

    def __init__(self, reason: str, message: str, metadata: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.reason = reason
        self.message = message
        self.metadata = metadata or {}
        if isinstance(self, OSError) and reason in _FILE_ERRORS:
            OSError.__init__(self, _FILE_ERRORS[reason][1], message, self.metadata.get("path"))

    def __str__(self) -> str:
        return self.message

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.reason, self.message, self.metadata), vars(self)


class InvalidArgumentError(MoorageError, ValueError):
    """The request is wrong whatever the state."""


class NotFoundError(MoorageError):
    """There is no such thing."""


class AlreadyExistsError(MoorageError):
    """The name or id is taken."""


class FailedPreconditionError(MoorageError):
    """The step is illegal in the present state."""


class AbortedError(MoorageError):
    """The caller's version is stale: read again, then retry."""


class OutOfRangeError(MoorageError):
    """The offset or revision is not, or no longer, there."""


class PermissionDeniedError(MoorageError, PermissionError):
    """The caller may not do this, as on a read-only path."""


class UnauthenticatedError(MoorageError):
    """The token is missing or wrong."""


class ResourceExhaustedError(MoorageError):
    """A limit, quota or budget is reached."""


class DeadlineExceededError(MoorageError, TimeoutError):
    """A wait ran out."""


class UnavailableError(MoorageError):
    """The server, or something that it needs, stayed out of reach through the retries."""


class DataLossError(MoorageError):
    """Stored content is missing or damaged."""


class _FileNotFound(NotFoundError, FileNotFoundError): ...


class _FileExists(AlreadyExistsError, FileExistsError): ...


class _IsADirectory(FailedPreconditionError, IsADirectoryError): ...


class _NotADirectory(FailedPreconditionError, NotADirectoryError): ...


class _FileError(FailedPreconditionError, OSError): ...


_FILE_ERRORS: dict[str, tuple[type[MoorageError], int]] = {
    "FILE_NOT_FOUND": (_FileNotFound, errno.ENOENT),
    "FILE_EXISTS": (_FileExists, errno.EEXIST),
    "IS_A_DIRECTORY": (_IsADirectory, errno.EISDIR),
    "NOT_A_DIRECTORY": (_NotADirectory, errno.ENOTDIR),
    "DIRECTORY_NOT_EMPTY": (_FileError, errno.ENOTEMPTY),
    "SYMLINK_LOOP": (_FileError, errno.ELOOP),
    "READ_ONLY_PATH": (PermissionDeniedError, errno.EROFS),
}

_STATUS_ERRORS: dict[str, type[MoorageError]] = {
    "INVALID_ARGUMENT": InvalidArgumentError,
    "NOT_FOUND": NotFoundError,
    "ALREADY_EXISTS": AlreadyExistsError,
    "FAILED_PRECONDITION": FailedPreconditionError,
    "ABORTED": AbortedError,
    "OUT_OF_RANGE": OutOfRangeError,
    "PERMISSION_DENIED": PermissionDeniedError,
    "UNAUTHENTICATED": UnauthenticatedError,
    "RESOURCE_EXHAUSTED": ResourceExhaustedError,
    "DEADLINE_EXCEEDED": DeadlineExceededError,
    "UNAVAILABLE": UnavailableError,
    "DATA_LOSS": DataLossError,
}


def error_for(status: str, reason: str, message: str, metadata: dict[str, str] | None = None) -> MoorageError:
    """The error for a gRPC status, given by name, and the reason that came with it."""
    kind = _FILE_ERRORS[reason][0] if reason in _FILE_ERRORS else _STATUS_ERRORS.get(status, MoorageError)
    return kind(reason, message, metadata)
