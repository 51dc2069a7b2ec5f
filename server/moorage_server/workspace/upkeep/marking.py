"""Finds the nodes and the content that a family's revisions reach."""

from dataclasses import dataclass, field

from sqlmodel import Session, col, select

from moorage_server.db.tables.workspace import BlobRow, NodeRow, PackRow, RevisionRow, WorkspaceRow
from moorage_server.workspace.entries import Kind
from moorage_server.workspace.index.nodes import Node
from moorage_server.workspace.storage.packs import split_hashes
from moorage_server.workspace.tasks import batched


@dataclass
class Marks:
    nodes: set[bytes] = field(default_factory=set)
    missing_nodes: set[bytes] = field(default_factory=set)
    content: dict[bytes, bytes] = field(default_factory=dict)
    """Each hash, of a file or a chunk, with one path that has it."""


def mark(session: Session, family_id: str) -> Marks:
    """Reads each node once, and past the cache. Use one snapshot, so that a fork cannot slip between reads."""
    members = select(WorkspaceRow.id).where(WorkspaceRow.family_id == family_id)
    roots = select(RevisionRow.root).where(col(RevisionRow.workspace_id).in_(members))
    marks = Marks()
    level = set(session.exec(roots)) - {b""}
    while level:
        marks.nodes |= level
        below: set[bytes] = set()
        for ids in batched(level, 200):
            rows = dict(session.exec(select(NodeRow.id, NodeRow.data).where(col(NodeRow.id).in_(ids))).all())
            marks.missing_nodes |= set(ids) - rows.keys()
            for node in map(Node.decode, rows.values()):
                if node.height:
                    below.update(node.values)
                else:
                    marks.content |= {e.sha256: e.path for e in node.values if e.kind is Kind.FILE and e.size}
        level = below - marks.nodes
    packs = select(PackRow.id).where(PackRow.family_id == family_id)
    lists = select(BlobRow.sha256, BlobRow.chunks).where(col(BlobRow.pack_id).in_(packs), BlobRow.length == 0)
    for sha256, chunks in session.exec(lists).all():
        if sha256 in marks.content:
            marks.content |= dict.fromkeys(split_hashes(chunks), marks.content[sha256])
    return marks
