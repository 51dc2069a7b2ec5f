"""Calls on revisions and snapshots."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from moorage.v1 import workspace_pb2 as pb
from moorage_server.api.context import Context, page_size, page_token
from moorage_server.api.workspace_calls.arguments import path_of
from moorage_server.api.workspace_calls.base import Calls, resolve
from moorage_server.api.workspace_calls.messages import change_message, revision_message, snapshot_message
from moorage_server.api.workspace_calls.paging import (
    Position,
    fitting,
    page_of_paths,
    parse_name,
    parse_position,
)
from moorage_server.errors import InvalidArgument, NotFound
from moorage_server.workspace.paths import parse_path


class HistoryCalls(Calls):
    async def ListRevisions(
        self, request: pb.ListRevisionsRequest, context: Context
    ) -> pb.ListRevisionsResponse:
        workspace = await self._open(request.workspace)
        position, limit = parse_position(request.page_token), page_size(request.page_size)
        revisions = await workspace.log(
            path=path_of(request) or None, before=position.revision if position else None, limit=limit + 1
        )
        messages = fitting(map(revision_message, revisions[:limit]))
        return pb.ListRevisionsResponse(
            revisions=messages,
            next_page_token=Position(messages[-1].number, b"").token()
            if len(messages) < len(revisions)
            else "",
        )

    async def Diff(self, request: pb.DiffRequest, context: Context) -> pb.DiffResponse:
        workspace, revision = await self._open_at(request.workspace, request.after)
        revision, after = parse_position(request.page_token) or (revision, b"")
        path, limit = path_of(request), page_size(request.page_size)
        if (before := await resolve(workspace, request.before)) is not None:
            page = await workspace.diff(before, revision, path=path, after=after, limit=limit)
        else:
            page = await workspace.changes(revision, path=path, after=after, limit=limit)
        changes, token = page_of_paths(page, change_message)
        return pb.DiffResponse(changes=changes, next_page_token=token, revision=revision)

    async def Restore(self, request: pb.RestoreRequest, context: Context) -> pb.RestoreResponse:
        workspace = await self._open(request.workspace)
        if (revision := await resolve(workspace, request.at)) is None:
            raise InvalidArgument("INVALID_REVISION", "name the revision or the snapshot to restore")
        paths = [*map(parse_path, request.paths), *map(parse_path, request.raw_paths)]
        await self._sync_sandboxes(workspace.id)
        committed = await workspace.restore(revision, paths, request_id=request.request_id)
        return pb.RestoreResponse(revision=committed.revision)

    async def CreateSnapshot(
        self, request: pb.CreateSnapshotRequest, context: Context
    ) -> pb.CreateSnapshotResponse:
        if request.name.isdigit():
            raise InvalidArgument("INVALID_NAME", "a snapshot's name cannot be a number, as a revision's is")
        workspace = await self._open(request.workspace)
        revision = await resolve(workspace, request.at)
        await self._sync_sandboxes(workspace.id)
        snapshot = await workspace.snapshot(request.name, revision=revision, request_id=request.request_id)
        return pb.CreateSnapshotResponse(snapshot=snapshot_message(snapshot))

    async def ListSnapshots(
        self, request: pb.ListSnapshotsRequest, context: Context
    ) -> pb.ListSnapshotsResponse:
        workspace = await self._open(request.workspace)
        after, limit = parse_name(request.page_token), page_size(request.page_size)
        later = [snapshot for snapshot in await workspace.snapshots() if snapshot.name > after]
        return pb.ListSnapshotsResponse(
            snapshots=map(snapshot_message, later[:limit]),
            next_page_token=page_token(later[limit - 1].name.encode()) if len(later) > limit else "",
        )

    async def DeleteSnapshot(
        self, request: pb.DeleteSnapshotRequest, context: Context
    ) -> pb.DeleteSnapshotResponse:
        workspace = await self._open(request.workspace)
        await workspace.delete_snapshot(request.name, request_id=request.request_id)
        return pb.DeleteSnapshotResponse()

    async def Watch(self, request: pb.WatchRequest, context: Context) -> AsyncGenerator[pb.WatchResponse]:
        path = path_of(request)
        workspace, sent = await self._open_at(request.workspace, request.after)
        if request.workspace_id not in ("", workspace.id):
            raise NotFound("WORKSPACE_NOT_FOUND", "the workspace that was being watched has been deleted")
        yield pb.WatchResponse(resume_revision=sent, workspace_id=workspace.id)
        async with aclosing(workspace.watch(sent, path=path)) as pages:
            async for revision, page in pages:
                unsent = list(map(change_message, page.items))
                while True:
                    changes = fitting(unsent)
                    del unsent[: len(changes)]
                    if not unsent and page.next_after is None:
                        sent = revision.number
                    yield pb.WatchResponse(
                        revision=revision_message(revision), changes=changes, resume_revision=sent
                    )
                    if not unsent:
                        break
