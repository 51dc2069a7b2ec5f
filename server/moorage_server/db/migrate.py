"""Brings a database to this release's schema."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlmodel import Session

from moorage_server.db.dialects import lock
from moorage_server.errors import FailedPrecondition


def alembic_config(session: Session) -> Config:
    config = Config(attributes={"connection": session.connection()})
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    return config


def migrate(session: Session) -> None:
    lock(session, "migrate")  # replicas start together
    config = alembic_config(session)
    current = MigrationContext.configure(session.connection()).get_current_revision()
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    if current is not None and current not in known:
        raise FailedPrecondition(
            "DATABASE_TOO_NEW",
            f"the database has schema {current}, from a newer Moorage: upgrade this server",
        )
    command.upgrade(config, "head")
