"""The names that `moorage` exports."""

from moorage.aio.attach import AsyncAttach
from moorage.aio.attach_socket import AsyncAttachSocket
from moorage.aio.client import AsyncClient
from moorage.aio.exec import AsyncExec, AsyncResult
from moorage.aio.forward import AsyncForward
from moorage.aio.lease import AsyncLease
from moorage.aio.sandbox import AsyncSandbox
from moorage.changes import ChangeKind, ExecChange
from moorage.errors import (
    AbortedError,
    AlreadyExistsError,
    DataLossError,
    DeadlineExceededError,
    FailedPreconditionError,
    InvalidArgumentError,
    MoorageError,
    NotFoundError,
    OutOfRangeError,
    PermissionDeniedError,
    ResourceExhaustedError,
    UnauthenticatedError,
    UnavailableError,
)
from moorage.execs import (
    CommitState,
    Conflict,
    ExecEnd,
    ExecError,
    ExecInfo,
    ExecResult,
    ExecState,
    OutputChunk,
    OutputStream,
    Poll,
    Reads,
    TextResult,
)
from moorage.leases import Budget, EnsureOutcome, LeaseInfo, LeaseState, SandboxInfo, Size
from moorage.sync.attach import Attach
from moorage.sync.attach_socket import AttachSocket
from moorage.sync.client import Client
from moorage.sync.exec import Exec, Result
from moorage.sync.forward import Forward
from moorage.sync.lease import Lease
from moorage.sync.sandbox import Sandbox

__all__ = [
    "AbortedError",
    "AlreadyExistsError",
    "AsyncAttach",
    "AsyncAttachSocket",
    "AsyncClient",
    "AsyncExec",
    "AsyncForward",
    "AsyncLease",
    "AsyncResult",
    "AsyncSandbox",
    "Attach",
    "AttachSocket",
    "Budget",
    "ChangeKind",
    "Client",
    "CommitState",
    "Conflict",
    "DataLossError",
    "DeadlineExceededError",
    "EnsureOutcome",
    "Exec",
    "ExecChange",
    "ExecEnd",
    "ExecError",
    "ExecInfo",
    "ExecResult",
    "ExecState",
    "FailedPreconditionError",
    "Forward",
    "InvalidArgumentError",
    "Lease",
    "LeaseInfo",
    "LeaseState",
    "MoorageError",
    "NotFoundError",
    "OutOfRangeError",
    "OutputChunk",
    "OutputStream",
    "PermissionDeniedError",
    "Poll",
    "Reads",
    "ResourceExhaustedError",
    "Result",
    "Sandbox",
    "SandboxInfo",
    "Size",
    "TextResult",
    "UnauthenticatedError",
    "UnavailableError",
]
