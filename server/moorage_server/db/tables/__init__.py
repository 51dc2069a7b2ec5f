"""Every table. Importing this package fills `SQLModel.metadata`."""

from moorage_server.db.tables import core, runner, sandbox, search, workspace

__all__ = ["core", "runner", "sandbox", "search", "workspace"]
