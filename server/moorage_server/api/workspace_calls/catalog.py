"""Calls on workspaces as wholes."""

from sqlmodel import Session

from moorage.v1 import workspace_pb2 as pb
from moorage_server.api.context import Context, caller, duration, page_size, page_token
from moorage_server.api.workspace_calls.base import Calls, resolve
from moorage_server.api.workspace_calls.messages import skipped_message, workspace_message
from moorage_server.api.workspace_calls.paging import page_of_paths, parse_name, parse_position
from moorage_server.workspace.content.meaning import forget_vectors
from moorage_server.workspace.workspace import Workspace


class CatalogCalls(Calls):
    async def EnsureWorkspace(
        self, request: pb.EnsureWorkspaceRequest, context: Context
    ) -> pb.EnsureWorkspaceResponse:
        workspace = await self._workspaces.ensure(caller(), request.workspace)
        return pb.EnsureWorkspaceResponse(workspace=await self._describe(workspace))

    async def GetWorkspace(
        self, request: pb.GetWorkspaceRequest, context: Context
    ) -> pb.GetWorkspaceResponse:
        return pb.GetWorkspaceResponse(workspace=await self._describe(await self._open(request.workspace)))

    async def ListWorkspaces(
        self, request: pb.ListWorkspacesRequest, context: Context
    ) -> pb.ListWorkspacesResponse:
        limit = page_size(request.page_size)
        infos = await self._workspaces.list(caller(), after=parse_name(request.page_token), limit=limit + 1)
        return pb.ListWorkspacesResponse(
            workspaces=[workspace_message(info, self._workspaces.settings) for info in infos[:limit]],
            next_page_token=page_token(infos[limit - 1].name.encode()) if len(infos) > limit else "",
        )

    async def DeleteWorkspace(
        self, request: pb.DeleteWorkspaceRequest, context: Context
    ) -> pb.DeleteWorkspaceResponse:
        def guard(session: Session, workspace_id: str) -> None:
            self._delete_guard(session, workspace_id)
            forget_vectors(session, workspace_id)

        await self._workspaces.delete(caller(), request.workspace, request_id=request.request_id, guard=guard)
        return pb.DeleteWorkspaceResponse()

    async def ForkWorkspace(
        self, request: pb.ForkWorkspaceRequest, context: Context
    ) -> pb.ForkWorkspaceResponse:
        parent = await self._open(request.workspace)
        revision = await resolve(parent, request.at)
        await self._sync_sandboxes(parent.id)
        fork = await self._workspaces.fork(
            caller(), request.workspace, request.name, revision=revision, request_id=request.request_id
        )
        return pb.ForkWorkspaceResponse(workspace=await self._describe(fork))

    async def GetMirror(self, request: pb.GetMirrorRequest, context: Context) -> pb.GetMirrorResponse:
        workspace = await self._open(request.workspace)
        position = parse_position(request.page_token)
        status = await workspace.mirror_status(
            after=position.after if position else b"", limit=page_size(request.page_size)
        )
        skipped, token = page_of_paths(status.skipped, skipped_message)
        return pb.GetMirrorResponse(
            enabled=status.enabled,
            prefix=status.prefix,
            revision=status.revision,
            lag_revisions=status.lag_revisions,
            lag=duration(status.lag_seconds),
            skipped=skipped,
            next_page_token=token,
        )

    async def _describe(self, workspace: Workspace) -> pb.Workspace:
        return workspace_message(await workspace.info(), self._workspaces.settings)
