"""Every table. Importing this package fills `SQLModel.metadata`."""

from moorage_server.db.tables import core, runner, sandbox, workspace

__all__ = ["core", "runner", "sandbox", "workspace"]
