"""The Workspace service, put together from its groups of calls."""

import grpc

from moorage.v1 import workspace_pb2_grpc
from moorage_server.api.workspace_calls.base import DeleteGuard, SyncSandboxes
from moorage_server.api.workspace_calls.catalog import CatalogCalls
from moorage_server.api.workspace_calls.content import ContentCalls
from moorage_server.api.workspace_calls.history import HistoryCalls
from moorage_server.api.workspace_calls.reading import ReadingCalls
from moorage_server.api.workspace_calls.writing import WritingCalls
from moorage_server.workspace.content.tools import ContentTools
from moorage_server.workspace.workspaces import Workspaces


class WorkspaceService(
    CatalogCalls,
    ReadingCalls,
    WritingCalls,
    ContentCalls,
    HistoryCalls,
    workspace_pb2_grpc.WorkspaceServiceServicer,
):
    pass


def add_workspace_service(
    server: grpc.aio.Server,
    workspaces: Workspaces,
    tools: ContentTools,
    sync_sandboxes: SyncSandboxes,
    delete_guard: DeleteGuard,
) -> None:
    service = WorkspaceService(workspaces, tools, sync_sandboxes, delete_guard)
    workspace_pb2_grpc.add_WorkspaceServiceServicer_to_server(service, server)
