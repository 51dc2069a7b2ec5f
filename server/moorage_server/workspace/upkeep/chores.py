"""Claims that keep replicas from doing the same background work at once.

A frozen replica can outlast its claim, so nothing's safety rests on one.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass

from sqlmodel import Session, col, delete, update

from moorage_server.db.database import Database
from moorage_server.db.dialects import insert
from moorage_server.db.tables.workspace import ChoreRow
from moorage_server.errors import Unavailable
from moorage_server.identity import new_id
from moorage_server.workspace.tasks import cancel_all

CLAIM_SECONDS = 8.0


@dataclass(frozen=True, slots=True)
class Chore:
    name: str
    holder: str

    def take(self, session: Session) -> bool:
        now = time.time()
        claim = {"holder": self.holder, "expires_at": now + CLAIM_SECONDS}
        statement = insert(session, ChoreRow).values(name=self.name, **claim)
        taking = statement.on_conflict_do_update(
            index_elements=["name"], set_=claim, where=col(ChoreRow.expires_at) < now
        )
        return session.exec(taking.returning(col(ChoreRow.name))).first() is not None

    def renew(self, session: Session) -> bool:
        """False if another replica has taken over."""
        ours = update(ChoreRow).where(col(ChoreRow.name) == self.name, col(ChoreRow.holder) == self.holder)
        return session.exec(ours.values(expires_at=time.time() + CLAIM_SECONDS)).rowcount > 0

    def release(self, session: Session) -> None:
        session.exec(
            delete(ChoreRow).where(col(ChoreRow.name) == self.name, col(ChoreRow.holder) == self.holder)
        )


@contextlib.asynccontextmanager
async def claim(database: Database, name: str) -> AsyncIterator[Chore | None]:
    """Gives None if another replica is at it."""
    chore = Chore(name, new_id("chore"))

    async def keep() -> None:
        while True:
            await asyncio.sleep(CLAIM_SECONDS / 4)
            with contextlib.suppress(Unavailable):
                await database.write(chore.renew)

    if not await database.write(chore.take):
        yield None
        return
    keeper = asyncio.create_task(keep())
    try:
        yield chore
    finally:
        await cancel_all([keeper])
        with contextlib.suppress(Unavailable):
            await database.write(chore.release)
