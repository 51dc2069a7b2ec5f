"""Makes machines follow the rows: expires leases, admits the queue, and drives what no live replica does."""

import asyncio
import time
from collections.abc import Sequence
from typing import cast

from sqlalchemy import bindparam
from sqlmodel import Session, col, select

from moorage_server.db.database import Database
from moorage_server.db.signals import Wakeup
from moorage_server.db.tables.sandbox import ExecRow, ExecState, LeaseRow, LeaseState
from moorage_server.lease import admission
from moorage_server.lease.budget import Budget
from moorage_server.lease.replica import Replica, is_unclaimed
from moorage_server.sandbox import lifecycle
from moorage_server.sandbox.driver.claim import Claim
from moorage_server.sandbox.driver.driver import Driver
from moorage_server.sandbox.driver.state import Services
from moorage_server.tasks import surviving

_SWEEP = 200
_IS_ABANDONED = (
    lifecycle.HAS_MACHINE
    & (col(LeaseRow.driver) != bindparam("replica"))
    & is_unclaimed(col(LeaseRow.driver), bindparam("now"))
)
_ABANDONED = (
    select(LeaseRow).where(_IS_ABANDONED).limit(_SWEEP).with_for_update(skip_locked=True, of=LeaseRow)
)
_HAS_WORK = select(
    select(LeaseRow.id).where(LeaseRow.state == LeaseState.REQUESTED).exists()
    | select(LeaseRow.id).where(_IS_ABANDONED).exists()
)
_CLAIMED = select(LeaseRow.sandbox_id, LeaseRow.machine_id, LeaseRow.fence).where(
    LeaseRow.driver == bindparam("replica")
)
_HOLDING = select(ExecRow.id).where(
    ExecRow.sandbox_id == LeaseRow.sandbox_id,
    (col(ExecRow.state) == ExecState.QUEUED) | (col(ExecRow.state) == ExecState.RUNNING),
    col(ExecRow.holds_until) > bindparam("now"),
)
_EXPIRED = (
    select(LeaseRow)
    .where(col(LeaseRow.expires_at) <= bindparam("now"), ~_HOLDING.exists())
    .limit(_SWEEP)
    .with_for_update(skip_locked=True)
)


def expire(session: Session, now: float) -> None:
    for lease in session.exec(_EXPIRED, params={"now": now}).all():
        lifecycle.vacate(session, lease, LeaseState.RELEASED, "EXPIRED", now)


class Reconciler:
    def __init__(self, database: Database, services: Services, budget: Budget, replica: Replica) -> None:
        self._database = database
        self._services = services
        self._budget = budget
        self._replica = replica
        self._clock = services.clock
        self._drivers: dict[Claim, asyncio.Task[None]] = {}
        self._busy_at = time.monotonic()

    @property
    def quiet_seconds(self) -> float:
        """How long it has had no machine to drive and no waiter to admit."""
        return time.monotonic() - self._busy_at

    async def run(self) -> None:
        topics = (lifecycle.ADMISSION_TOPIC, admission.replica_topic(self._replica.id))
        async with asyncio.TaskGroup() as group:
            group.create_task(self._keep_beating())
            with self._database.signals.watch(*topics) as changed:
                while True:
                    with surviving("reconciling leases"):
                        self._drive(await self._reconcile(), group)
                    await self._until_due(changed, group)

    async def _until_due(self, changed: Wakeup, group: asyncio.TaskGroup) -> None:
        """Meanwhile, drive what this replica's own calls admit, which saves reading it back."""
        deadline = time.monotonic() + self._replica.beat_seconds
        while (left := deadline - time.monotonic()) > 0 and await changed.wait(left):
            if None in changed.news:
                return
            for granted in cast(list[list[tuple[str, str, int]]], changed.news):
                self._drive([*self._drivers, *(Claim(self._database, *each) for each in granted)], group)
            self._busy_at = time.monotonic()

    async def _keep_beating(self) -> None:
        def beat(session: Session) -> None:
            # Together, so that nothing expires after downtime before it has been given its grace.
            now = self._clock()
            self._replica.beat(session, now)
            expire(session, now)

        while True:
            await asyncio.sleep(self._replica.beat_seconds)
            with surviving("renewing this replica's claims"):
                await self._database.write(beat)

    async def _reconcile(self) -> Sequence[Claim]:
        claims, more_work = await self._database.read(self._survey)
        if more_work:
            claims = await self._database.write(self._take_work)
        if claims or more_work:
            self._busy_at = time.monotonic()
        return claims

    def _survey(self, session: Session) -> tuple[Sequence[Claim], bool]:
        return self._claims(session), session.exec(_HAS_WORK, params=self._params()).one()

    def _take_work(self, session: Session) -> Sequence[Claim]:
        admission.lock_admission(session)
        budget = admission.in_force(session, self._budget)
        admission.admit(session, budget, self._replica.id, self._clock())
        for lease in session.exec(_ABANDONED, params=self._params()).all():
            admission.claim(lease, self._replica.id)
        return self._claims(session)

    def _params(self) -> dict[str, object]:
        return {"replica": self._replica.id, "now": self._clock()}

    def _claims(self, session: Session) -> Sequence[Claim]:
        return [
            Claim(self._database, sandbox_id, str(machine_id), fence)
            for sandbox_id, machine_id, fence in session.exec(_CLAIMED, params=self._params())
        ]

    def _drive(self, claims: Sequence[Claim], group: asyncio.TaskGroup) -> None:
        for lost in self._drivers.keys() - set(claims):
            self._drivers.pop(lost).cancel()
        for claim in claims:
            if claim not in self._drivers:
                self._drivers[claim] = group.create_task(Driver(self._services, claim).run())
