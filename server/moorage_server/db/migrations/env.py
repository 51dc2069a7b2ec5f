"""Alembic's entry point. It runs inside the caller's transaction."""

from typing import Any, Literal

from alembic import context
from sqlmodel import AutoString, SQLModel

import moorage_server.db.tables  # noqa: F401


def render_item(kind: str, item: Any, _context: object) -> str | Literal[False]:
    """Keep SQLModel's own types out of migrations, which must outlive any version of it."""
    return "sa.String()" if kind == "type" and isinstance(item, AutoString) else False


context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=SQLModel.metadata,
    render_as_batch=True,
    render_item=render_item,
)
with context.begin_transaction():
    context.run_migrations()
