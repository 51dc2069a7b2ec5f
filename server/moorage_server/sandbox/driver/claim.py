"""A replica's right to drive one machine."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from sqlmodel import Session, select

from moorage_server.db.database import Database
from moorage_server.db.tables.sandbox import LeaseRow
from moorage_server.sandbox.link import StaleFence

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Claim:
    """Every transaction of a driver checks the fencing number, so a replica that stalled changes nothing."""

    database: Database
    sandbox_id: str
    machine_id: str
    fence: int

    def check(self, session: Session, *, lock: bool = True) -> LeaseRow:
        query = select(LeaseRow).where(LeaseRow.sandbox_id == self.sandbox_id)
        lease = session.exec(query.with_for_update() if lock else query).first()
        if lease is None or (lease.fence, lease.machine_id) != (self.fence, self.machine_id):
            raise StaleFence
        return lease

    async def read(self, work: Callable[[Session, LeaseRow], T]) -> T:
        return await self.database.read(lambda session: work(session, self.check(session, lock=False)))

    async def write(self, work: Callable[[Session, LeaseRow], T]) -> T:
        return await self.database.write(lambda session: work(session, self.check(session)))
