"""What the mirror remembers: how far it has got, and which objects are its own."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass

from sqlalchemy import ColumnElement
from sqlmodel import Session, col, delete, select

from moorage_server.db.dialects import insert
from moorage_server.db.tables.workspace import MirrorObjectRow, MirrorRow
from moorage_server.workspace import catalog
from moorage_server.workspace.core import Core
from moorage_server.workspace.formats import mirror_prefix
from moorage_server.workspace.model import MirrorStatus, Page
from moorage_server.workspace.view import check_limit


@dataclass(frozen=True, slots=True)
class Copy:
    """The fields of a `MirrorObjectRow` that vary."""

    path: bytes
    sha256: bytes = b""
    stamp: str = ""
    pending: bool = False
    problem: str = ""


@dataclass(frozen=True, slots=True)
class Ledger:
    tenant: str
    name: str

    @property
    def own(self) -> ColumnElement[bool]:
        return (col(MirrorObjectRow.tenant) == self.tenant) & (col(MirrorObjectRow.name) == self.name)

    def paths(self, session: Session) -> Sequence[bytes]:
        return session.exec(select(MirrorObjectRow.path).where(self.own)).all()

    def load(self, session: Session, paths: Iterable[bytes]) -> dict[bytes, Copy]:
        rows = session.exec(select(MirrorObjectRow).where(self.own, _among(paths)))
        return {row.path: Copy(row.path, row.sha256, row.stamp, row.pending, row.problem) for row in rows}

    def save(self, session: Session, copies: Sequence[Copy]) -> None:
        if copies:
            statement = insert(session, MirrorObjectRow)
            upsert = statement.on_conflict_do_update(
                index_elements=["path_digest", "tenant", "name"],
                set_={
                    field: statement.excluded[field] for field in ("sha256", "stamp", "pending", "problem")
                },
            )
            shared = asdict(self)
            rows = [asdict(copy) | shared | {"path_digest": _digest(copy.path)} for copy in copies]
            session.connection().execute(upsert, rows)

    def forget(self, session: Session, paths: Sequence[bytes]) -> None:
        if paths:
            session.connection().execute(delete(MirrorObjectRow).where(self.own, _among(paths)))


def mirror_status(session: Session, core: Core, workspace_id: str, after: bytes, limit: int) -> MirrorStatus:
    workspace = catalog.live(session, workspace_id)
    row = session.get(MirrorRow, (workspace.tenant, workspace.name))
    if row is None or workspace.hidden or not core.settings.mirror:
        return MirrorStatus(False, "", 0, 0, 0, Page([], 0, None))
    query = select(MirrorObjectRow.path, MirrorObjectRow.problem).where(
        Ledger(row.tenant, row.name).own, MirrorObjectRow.problem != "", MirrorObjectRow.path > after
    )
    found = session.exec(query.order_by(col(MirrorObjectRow.path)).limit(check_limit(limit) + 1)).all()
    next_after = found[limit - 1][0] if len(found) > limit else None
    return MirrorStatus(
        enabled=True,
        prefix=mirror_prefix(row.tenant, row.name),
        revision=row.revision,
        lag_revisions=workspace.head - row.revision,
        lag_seconds=0 if row.behind_since is None else max(core.clock() - row.behind_since, 0),
        skipped=Page([(path, problem) for path, problem in found[:limit]], row.revision, next_after),
    )


def _digest(path: bytes) -> bytes:
    return hashlib.blake2b(path, digest_size=16).digest()


def _among(paths: Iterable[bytes]) -> ColumnElement[bool]:
    return col(MirrorObjectRow.path_digest).in_([_digest(path) for path in paths])
