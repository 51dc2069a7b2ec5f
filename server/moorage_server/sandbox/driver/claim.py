"""A replica's right to drive one machine."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from sqlalchemy import bindparam
from sqlmodel import Session, col

from moorage_server.db.database import Database
from moorage_server.db.prepared import Prepared
from moorage_server.db.tables.sandbox import LeaseRow
from moorage_server.sandbox.lifecycle import LEASES
from moorage_server.sandbox.link import StaleFence

T = TypeVar("T")
_NAMED = LEASES.select.where(col(LeaseRow.sandbox_id) == bindparam("sandbox"))
_READ, _LOCK = Prepared(_NAMED), Prepared(_NAMED.with_for_update())


@dataclass(frozen=True, slots=True)
class Claim:
    """Every transaction of a driver checks the fencing number, so a replica that stalled changes nothing."""

    database: Database
    sandbox_id: str
    machine_id: str
    fence: int

    def look(self, session: Session) -> LeaseRow:
        return self._held(LEASES.first(session, _READ, sandbox=self.sandbox_id))

    @contextlib.contextmanager
    def changing(self, session: Session) -> Iterator[LeaseRow]:
        lease = self._held(LEASES.first(session, _LOCK, sandbox=self.sandbox_id))
        with LEASES.changing(session, lease):
            yield lease

    def _held(self, lease: LeaseRow | None) -> LeaseRow:
        if lease is None or (lease.fence, lease.machine_id) != (self.fence, self.machine_id):
            raise StaleFence
        return lease

    async def read(self, work: Callable[[Session, LeaseRow], T]) -> T:
        return await self.database.read(lambda session: work(session, self.look(session)))

    async def write(self, work: Callable[[Session, LeaseRow], T]) -> T:
        def transact(session: Session) -> T:
            with self.changing(session) as lease:
                return work(session, lease)

        return await self.database.write(transact, small=True)
