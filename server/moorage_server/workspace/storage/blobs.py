"""The rows that say where content lies, and the family's lock, which orders commits against collection."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from sqlalchemy import Row, bindparam, select, update
from sqlmodel import Session, col

from moorage_server.db.dialects import insert
from moorage_server.db.tables.workspace import BlobRow, FamilyRow, PackRow
from moorage_server.errors import Unavailable
from moorage_server.workspace.storage.packs import Pack, Slot, begun_at, split_hashes
from moorage_server.workspace.tasks import batched

BATCH = 1000
_CHOSEN = (
    col(BlobRow.sha256).in_(bindparam("hashes", expanding=True)),
    col(BlobRow.family_id) == bindparam("family"),
)
_ROWS = select(BlobRow).where(*_CHOSEN)
_REPRIEVE = update(BlobRow).where(*_CHOSEN, col(BlobRow.condemned_at).is_not(None)).values(condemned_at=None)


class Location(NamedTuple):
    pack_id: str
    slot: Slot


def location_of(row: Any) -> Location:
    return Location(row.pack_id, Slot(row.sha256, row.start, row.length, row.size, row.chunks))


def locate(session: Session, family_id: str, hashes: Iterable[bytes]) -> dict[bytes, Location]:
    return {row.sha256: location_of(row) for row in _rows(session, family_id, hashes)}


def reusable(session: Session, family_id: str, hashes: Iterable[bytes]) -> tuple[int, set[bytes]]:
    """The family's epoch, and those of the hashes that need no upload."""
    epoch = session.get_one(FamilyRow, family_id).epoch
    rows = _rows(session, family_id, hashes)
    return epoch, {row.sha256 for row in rows if row.condemned_at is None and not row.damaged}


def share_family(session: Session, family_id: str) -> FamilyRow:
    """Keep collection out until this transaction ends. Commits do not keep each other out."""
    return session.get_one(FamilyRow, family_id, with_for_update={"read": True})


def add_pack(session: Session, family_id: str, pack: Pack, now: float) -> None:
    if (begun_at(pack.id) or 0) < share_family(session, family_id).orphans_before:
        raise collected()
    row = {
        "id": pack.id,
        "family_id": family_id,
        "size": pack.size,
        "blobs": len(pack.slots),
        "created_at": now,
    }
    session.connection().execute(insert(session, PackRow), row)


def add_blobs(session: Session, family_id: str, pack: Pack) -> None:
    """Point the pack's blobs at it. A copy that was condemned or damaged is forgotten."""
    statement = insert(session, BlobRow)
    replaced = ("pack_id", "start", "length", "condemned_at", "damaged")
    upsert = statement.on_conflict_do_update(
        index_elements=["sha256", "family_id"], set_={name: statement.excluded[name] for name in replaced}
    )
    shared = {"family_id": family_id, "pack_id": pack.id, "condemned_at": None, "damaged": False}
    rows = [
        {"sha256": s.sha256, "start": s.start, "length": s.length, "size": s.size, "chunks": s.chunks}
        | shared
        for s in sorted(
            pack.slots, key=lambda slot: slot.sha256
        )  # one order, so that writers do not deadlock
    ]
    session.connection().execute(upsert, rows)


def reprieve(session: Session, family_id: str, hashes: Iterable[bytes]) -> None:
    for batch in batched(sorted(hashes), BATCH):
        session.connection().execute(_REPRIEVE, {"hashes": batch, "family": family_id})


def pin(session: Session, family_id: str, sizes: Mapping[bytes, int]) -> None:
    """Check that all this content is there, with these sizes, and lift its condemnation. Hold the lock."""
    rows = list(_rows(session, family_id, sizes))
    if {row.sha256: row.size for row in rows} != sizes:
        raise collected()
    chunks = {chunk for row in rows for chunk in split_hashes(row.chunks)}
    chunk_rows = list(_rows(session, family_id, chunks))
    if len(chunk_rows) != len(chunks):
        raise collected()
    reprieve(session, family_id, [row.sha256 for row in rows + chunk_rows if row.condemned_at is not None])


def mark_damaged(session: Session, family_id: str, pack_id: str, hashes: Collection[bytes]) -> None:
    """Have the next upload of this content store it again, which also mends the revisions that hold it."""
    statement = update(BlobRow).where(*_CHOSEN, col(BlobRow.pack_id) == pack_id).values(damaged=True)
    for batch in batched(sorted(hashes), BATCH):
        session.connection().execute(statement, {"hashes": batch, "family": family_id})


def collected() -> Unavailable:
    return Unavailable(
        "CONTENT_COLLECTED", "content that the commit needs is not in the store: send it again"
    )


def _rows(session: Session, family_id: str, hashes: Iterable[bytes]) -> Iterator[Row[Any]]:
    for batch in batched(hashes, BATCH):
        yield from session.connection().execute(_ROWS, {"hashes": batch, "family": family_id}).all()
