"""The names that `moorage` exports."""

from moorage.aio.attach import AsyncAttach
from moorage.aio.attach_socket import AsyncAttachSocket
from moorage.aio.client import AsyncClient
from moorage.aio.exec import AsyncExec, AsyncResult
from moorage.aio.forward import AsyncForward
from moorage.aio.lease import AsyncLease
from moorage.aio.sandbox import AsyncSandbox
from moorage.aio.workspace import AsyncWorkspace
from moorage.batch import Batch
from moorage.changes import ChangeKind, ExecChange
from moorage.entries import (
    Committed,
    Edited,
    Entry,
    EntryKind,
    FileChange,
    Mirror,
    Revision,
    SkippedPath,
    Snapshot,
    Transferred,
    WatchEvent,
    WorkspaceInfo,
)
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
from moorage.findings import GrepMatch, GrepResult, PdfPage, PdfText, SearchHit, SearchResult
from moorage.leases import Budget, EnsureOutcome, LeaseInfo, LeaseState, SandboxInfo, Size
from moorage.sync.attach import Attach
from moorage.sync.attach_socket import AttachSocket
from moorage.sync.client import Client
from moorage.sync.exec import Exec, Result
from moorage.sync.forward import Forward
from moorage.sync.lease import Lease
from moorage.sync.sandbox import Sandbox
from moorage.sync.workspace import Workspace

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
    "AsyncWorkspace",
    "Attach",
    "AttachSocket",
    "Batch",
    "Budget",
    "ChangeKind",
    "Client",
    "CommitState",
    "Committed",
    "Conflict",
    "DataLossError",
    "DeadlineExceededError",
    "Edited",
    "EnsureOutcome",
    "Entry",
    "EntryKind",
    "Exec",
    "ExecChange",
    "ExecEnd",
    "ExecError",
    "ExecInfo",
    "ExecResult",
    "ExecState",
    "FailedPreconditionError",
    "FileChange",
    "Forward",
    "GrepMatch",
    "GrepResult",
    "InvalidArgumentError",
    "Lease",
    "LeaseInfo",
    "LeaseState",
    "Mirror",
    "MoorageError",
    "NotFoundError",
    "OutOfRangeError",
    "OutputChunk",
    "OutputStream",
    "PdfPage",
    "PdfText",
    "PermissionDeniedError",
    "Poll",
    "Reads",
    "ResourceExhaustedError",
    "Result",
    "Revision",
    "Sandbox",
    "SandboxInfo",
    "SearchHit",
    "SearchResult",
    "Size",
    "SkippedPath",
    "Snapshot",
    "TextResult",
    "Transferred",
    "UnauthenticatedError",
    "UnavailableError",
    "WatchEvent",
    "Workspace",
    "WorkspaceInfo",
]
