"""The audit trail. Each event is a row, and a line in the log."""

import logging
import time
from collections.abc import Sequence

from sqlmodel import Session, col, delete, select, tuple_

from moorage_server.db.database import after_commit
from moorage_server.db.tables.access import AuditRow
from moorage_server.identity import new_id
from moorage_server.observe.logs import fields

log = logging.getLogger("moorage_server.audit")
log.setLevel(logging.INFO)  # whatever the log_level


def record(
    session: Session,
    principal: str,
    action: str,
    tenant: str,
    target: str = "",
    *,
    outcome: str = "OK",
    **details: object,
) -> None:
    """Call it in the transaction of the change, so that neither is stored without the other."""
    shown = {name: str(value) for name, value in details.items() if value not in (None, "", False)}
    event = {"principal": principal, "action": action, "tenant": tenant, "target": target, "outcome": outcome}
    session.add(AuditRow(id=new_id("audit"), created_at=time.time(), details=shown, **event))
    after_commit(session, lambda: log.info("audit", extra=fields(**event, **shown)))


def page(session: Session, tenant: str, before: tuple[float, str] | None, limit: int) -> Sequence[AuditRow]:
    """Newest first. An empty tenant is all of them."""
    order = (col(AuditRow.created_at), col(AuditRow.id))
    query = select(AuditRow).order_by(*(column.desc() for column in order)).limit(limit)
    if tenant:
        query = query.where(AuditRow.tenant == tenant)
    if before:
        query = query.where(tuple_(*order) < before)
    return session.exec(query).all()


def forget(session: Session, before: float) -> None:
    session.exec(delete(AuditRow).where(col(AuditRow.created_at) < before))
