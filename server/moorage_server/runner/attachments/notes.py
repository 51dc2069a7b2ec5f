"""The lines that tell a model where each attachment is."""

from collections.abc import Iterable

from moorage_server.db.tables.runner import AttachmentRow, Outcome
from moorage_server.runner.attachments.names import safe_name


def note(record: AttachmentRow, *, outcome: Outcome | None = None) -> str:
    """`outcome` is how it goes in this very request, if not as its record says."""
    if (outcome or record.outcome) == Outcome.FAILED:
        return f"- {safe_name(record.name)} could not be delivered to you."
    shown = (outcome or record.outcome) == Outcome.NATIVE
    access = "also included in this message" if shown else "read it with your tools"
    return f"- /workspace/{record.path} ({record.media_type}, {record.size} bytes): {access}."


def notes(lines: Iterable[str]) -> str:
    body = "\n".join(lines)
    return body and f"The user attached these files:\n{body}"
