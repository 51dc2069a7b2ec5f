"""Asking a machine's driver, on whichever replica, to commit now."""

import asyncio

from sqlmodel import Session, select

from moorage_server.db.database import Database, notify
from moorage_server.db.tables.sandbox import LeaseRow
from moorage_server.errors import ResourceExhausted, Unavailable
from moorage_server.sandbox import lifecycle

_PATIENCE_SECONDS = 600


class Syncs:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def sync(self, lease: LeaseRow) -> int:
        """Gives a revision that holds all that the sandbox has written."""
        lifecycle.check_active(lease)
        if rejection := await self._sync(lease.id):
            raise ResourceExhausted(*rejection)
        return await self._database.read(lambda session: lifecycle.head_of(session, lease))

    async def sync_workspace(self, workspace_id: str) -> None:
        """Changes that a quota rejects are passed over: a restore may be the way out."""
        running = select(LeaseRow.id).where(LeaseRow.workspace_id == workspace_id, lifecycle.HAS_MACHINE)
        lease_ids = await self._database.read(lambda session: session.exec(running).all())
        async with asyncio.TaskGroup() as group:
            for lease_id in lease_ids:
                group.create_task(self._sync(lease_id))

    async def _sync(self, lease_id: str) -> list[str] | None:
        def ask(session: Session) -> LeaseRow:
            lease = session.get_one(LeaseRow, lease_id, with_for_update=True)
            if lease.machine_ready:
                lease.syncs_asked += 1
                notify(session, lifecycle.driver_topic(lease.sandbox_id))
            return lease

        def answered(lease: LeaseRow) -> bool:
            same_machine = lease.machine_ready and lease.machine_id == asked.machine_id
            return lease.syncs_done >= asked.syncs_asked or not same_machine

        asked = await self._database.write(ask)
        if not asked.machine_ready:
            return None
        lease = await self._database.read_until(
            lambda session: session.get_one(LeaseRow, lease_id),
            answered,
            lifecycle.lease_topic(asked.sandbox_id),
            _PATIENCE_SECONDS,
        )
        if not answered(lease):
            raise Unavailable(
                "SANDBOX_UNREACHABLE", f"sandbox {lease.sandbox_id} did not commit its changes in time"
            )
        failure = lease.sync_failure if lease.syncs_done >= asked.syncs_asked else None
        if failure and failure[0].startswith("STORE_"):
            raise Unavailable(*failure)
        return failure
