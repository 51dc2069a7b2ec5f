"""What each call needs of its caller.

Which workspace a call touches is checked where its rows are looked up: see `db.scope` and `Workspaces`.
"""

import enum

from moorage_server.identity import Caller, Role


class Need(enum.Enum):
    READ = enum.auto()
    """It changes nothing and runs nothing, or its handler calls `check_writes` before it does."""
    WRITE = enum.auto()
    READ_TENANT = enum.auto()
    """It reads across workspaces."""
    WRITE_TENANT = enum.auto()
    """It writes, and reaches beyond one workspace."""
    ADMINISTRATOR = enum.auto()
    OPERATOR = enum.auto()


_READS = {
    "Admin": "GetCaller",
    "Lease": "GetLease ListLeases",
    "Runner": "GetConversation ListConversations ListAttachments ListTools GetToolCall ListToolCalls "
    "GetLineage GetTurn ListTurns ListEvents StreamEvents GetRun ListRuns GetAgent ListAgents",
    "Sandbox": "GetSandbox ListSandboxes GetExec PollExec StreamExec ListExecs ListExecChanges ListExecReads "
    "Attach",
    "Workspace": "EnsureWorkspace GetWorkspace ListWorkspaces GetMirror StatFile ListFiles ReadFile ReadText "
    "ReadTree Grep Search ReadPdf ExportTar ListRevisions Diff ListSnapshots Watch",
}
_WRITES = {
    "Lease": "AcquireLease RenewLease ReleaseLease PauseLease ResumeLease",
    "Runner": "CreateConversation DeleteConversation DeliverAttachments CallTool CancelToolCall SendToolResult "
    "StartTurn StopTurn HoldTurn ResumeTurn StartRun StopRun HoldRun ResumeRun SpawnAgent StopAgent",
    "Sandbox": "EnsureSandbox SyncSandbox StopSandbox RunCommand StartExec WriteStdin SignalExec CancelExec "
    "Forward",
    "Workspace": "DeleteWorkspace WriteFile WriteText MakeDirectory MoveFile CopyFile DeleteFile MakeSymlink "
    "ChangeMode Commit EditFile Restore CreateSnapshot DeleteSnapshot",
}
_TENANT_READS = {"Runner": "StreamUsage StreamArtifacts"}
_TENANT_WRITES = {"Workspace": "ForkWorkspace ImportFiles"}
_ADMINISTRATOR = {"Admin": "CreateToken ListTokens RevokeToken ListAuditEvents"}
_OPERATOR = {
    "Admin": "CreateTenant ListTenants ListTenantWorkspaces ListTenantLeases ListTenantExecs "
    "ForceReleaseLease ForceCancelExec GetBudget SetBudget"
}

_TABLES = {
    Need.READ: _READS,
    Need.WRITE: _WRITES,
    Need.READ_TENANT: _TENANT_READS,
    Need.WRITE_TENANT: _TENANT_WRITES,
    Need.ADMINISTRATOR: _ADMINISTRATOR,
    Need.OPERATOR: _OPERATOR,
}
NEEDS = {
    f"/moorage.v1.{service}Service/{name}": need
    for need, table in _TABLES.items()
    for service, names in table.items()
    for name in names.split()
}

AUDITED = {
    "/moorage.v1.WorkspaceService/DeleteWorkspace": ("workspace",),
    "/moorage.v1.WorkspaceService/DeleteSnapshot": ("workspace", "name"),
    "/moorage.v1.RunnerService/DeleteConversation": ("conversation_id",),
}
"""Calls that destroy the record which would name their author, and the fields that say what went."""


def need_of(method: str) -> Need:
    """A call that is not listed gets the strictest need that its service has."""
    if method.startswith("/grpc.reflection."):
        return Need.READ
    return NEEDS.get(method, Need.OPERATOR if is_administrative(method) else Need.WRITE_TENANT)


def is_administrative(method: str) -> bool:
    return method.startswith("/moorage.v1.AdminService/")


def check(caller: Caller, need: Need) -> None:
    match need:
        case Need.WRITE:
            caller.check_writes()
        case Need.READ_TENANT:
            caller.check_reaches(None)
        case Need.WRITE_TENANT:
            caller.check_writes()
            caller.check_reaches(None)
        case Need.ADMINISTRATOR:
            caller.check_role(Role.ADMINISTRATOR)
        case Need.OPERATOR:
            caller.check_role(Role.OPERATOR)
