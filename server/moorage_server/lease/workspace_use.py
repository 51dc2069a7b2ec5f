"""What workspaces must know about the sandboxes that use them, inside their own transactions."""

from sqlmodel import Session, func, select

from moorage_server.db.tables.sandbox import LeaseRow
from moorage_server.errors import FailedPrecondition
from moorage_server.lease.admission import lock_admission
from moorage_server.sandbox.lifecycle import HAS_MACHINE, IN_USE


def check_workspace_unused(session: Session, workspace_id: str) -> None:
    lock_admission(session)  # so that no lease is made meanwhile
    users = select(LeaseRow.sandbox_id).where(LeaseRow.workspace_id == workspace_id, IN_USE)
    if sandbox_id := session.exec(users).first():
        raise FailedPrecondition(
            "WORKSPACE_IN_USE", f"sandbox {sandbox_id} uses the workspace: stop it first"
        )


def oldest_needed_revision(session: Session, workspace_id: str) -> int | None:
    oldest = select(func.min(LeaseRow.oldest_base)).where(LeaseRow.workspace_id == workspace_id, HAS_MACHINE)
    return session.exec(oldest).one()
