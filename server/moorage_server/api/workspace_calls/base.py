"""What the groups of calls share."""

from collections.abc import Awaitable, Callable

from sqlmodel import Session

from moorage.v1 import workspace_pb2 as pb
from moorage_server.api.context import caller
from moorage_server.errors import InvalidArgument
from moorage_server.workspace.content.tools import ContentTools
from moorage_server.workspace.workspace import Workspace
from moorage_server.workspace.workspaces import Workspaces

SyncSandboxes = Callable[[str], Awaitable[object]]
"""Commits the live sandboxes of the workspace with this id."""

DeleteGuard = Callable[[Session, str], object]
"""Runs in the transaction that deletes the workspace with this id, and raises if it is in use."""


class Calls:
    def __init__(
        self,
        workspaces: Workspaces,
        tools: ContentTools,
        sync_sandboxes: SyncSandboxes,
        delete_guard: DeleteGuard,
    ) -> None:
        self._workspaces = workspaces
        self._tools = tools
        self._sync_sandboxes = sync_sandboxes
        self._delete_guard = delete_guard

    async def _open(self, name: str) -> Workspace:
        return await self._workspaces.get(caller(), name)

    async def _open_at(self, name: str, at: pb.RevisionRef) -> tuple[Workspace, int]:
        """The workspace, and the one revision that all of a call's reads use."""
        workspace = await self._open(name)
        revision = await resolve(workspace, at)
        return workspace, await workspace.head() if revision is None else revision


async def resolve(workspace: Workspace, ref: pb.RevisionRef) -> int | None:
    """The revision's number, or None for the latest."""
    if ref.HasField("snapshot"):
        return (await workspace.get_snapshot(ref.snapshot)).revision
    if ref.revision < 0:
        raise InvalidArgument("INVALID_REVISION", "a revision cannot be negative")
    return ref.revision if ref.HasField("revision") else None
