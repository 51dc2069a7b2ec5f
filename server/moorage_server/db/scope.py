"""Which rows a caller reaches."""

from typing import Any

from sqlalchemy import ColumnElement
from sqlmodel import col, select

from moorage_server.db.tables.workspace import WorkspaceRow
from moorage_server.identity import Caller


def reachable(caller: Caller, table: type[Any]) -> ColumnElement[bool]:
    """For a table with `tenant` and `workspace_id`. To the caller, the other rows do not exist."""
    own = col(table.tenant) == caller.tenant
    if not caller.workspace:
        return own
    workspace = select(WorkspaceRow.id).where(
        WorkspaceRow.tenant == caller.tenant,
        col(WorkspaceRow.hidden).is_(False),
        WorkspaceRow.live_name == caller.workspace,
    )
    return own & col(table.workspace_id).in_(workspace)
