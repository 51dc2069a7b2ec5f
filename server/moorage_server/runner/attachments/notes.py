"""The lines that tell a model where each attachment is."""

from collections.abc import Iterable

from moorage_server.db.tables.runner import AttachmentRow, Outcome
from moorage_server.runner.attachments.names import safe_name


def note(record: AttachmentRow, *, shown: bool | None = None) -> str:
    """`shown` is whether its bytes are in the same message, which by default its outcome tells."""
    if not record.path:
        return f"- {safe_name(record.name)} could not be delivered, so you cannot read it."
    if shown is None:
        shown = record.outcome == Outcome.NATIVE
    access = "also included in this message" if shown else "read it with your tools"
    return f"- /workspace/{record.path} ({record.media_type}, {record.size} bytes): {access}."


def notes(lines: Iterable[str]) -> str:
    body = "\n".join(lines)
    return body and f"The user attached these files:\n{body}"
