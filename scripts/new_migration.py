"""Draft the next migration from the difference between the tables and the existing migrations.

Usage: python scripts/new_migration.py "Add tokens"
"""

import asyncio
import sys
import tempfile

from alembic import command
from alembic.script import ScriptDirectory
from sqlmodel import Session

from moorage_server.db.database import Database
from moorage_server.db.migrate import alembic_config


def draft(session: Session) -> None:

    config = alembic_config(session)
    command.upgrade(config, "head")
    number = int(ScriptDirectory.from_config(config).get_current_head() or 0) + 1
    command.revision(config, sys.argv[1], autogenerate=True, rev_id=f"{number:04}")


async def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        database = Database(f"sqlite:///{scratch}/draft.db")
        await database.write(draft)
        await database.close()


if __name__ == "__main__":
    asyncio.run(main())
