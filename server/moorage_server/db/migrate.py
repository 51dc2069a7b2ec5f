"""Brings a database to this release's schema."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlmodel import Session, select

from moorage_server.db.dialects import lock
from moorage_server.db.tables.core import InstallationRow
from moorage_server.errors import FailedPrecondition
from moorage_server.identity import new_id


def alembic_config(session: Session) -> Config:
    config = Config(attributes={"connection": session.connection()})
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    return config


def migrate(session: Session) -> str:
    """Gives the installation's id."""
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
    installation = session.exec(select(InstallationRow)).first() or InstallationRow(id=new_id("i"))
    session.add(installation)
    return installation.id
