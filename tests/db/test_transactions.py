import asyncio

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import text
from sqlmodel import SQLModel

from moorage_server.db.database import Database, notify
from moorage_server.db.migrate import migrate
from moorage_server.db.requests import Request, once
from moorage_server.db.tables.core import ReplicaRow
from moorage_server.errors import FailedPrecondition, InvalidArgument


@pytest.fixture
async def counter(database):
    await database.write(lambda session: session.add(ReplicaRow(id="counter", host="", expires_at=0)))


def increment(session):
    row = session.get(ReplicaRow, "counter", with_for_update=True)
    row.expires_at += 1
    return row.expires_at


async def test_concurrent_increments_are_all_kept(database, counter):
    assert max(await asyncio.gather(*(database.write(increment) for _ in range(200)))) == 200


async def test_concurrent_retries_of_one_request_run_it_once(database, counter):
    request = Request.of("tenant", "request-1", "increment")
    retries = (
        database.write(lambda session: once(session, request, lambda: increment(session))) for _ in range(20)
    )
    assert set(await asyncio.gather(*retries)) == {1}


async def test_a_request_id_cannot_mean_two_things(database):
    await database.write(lambda session: once(session, Request.of("tenant", "id", "a"), lambda: 1))
    with pytest.raises(InvalidArgument, match="another request"):
        await database.write(lambda session: once(session, Request.of("tenant", "id", "b"), lambda: 2))


async def test_a_notification_reaches_another_replica(database, backend, counter):
    other = Database(backend.database)
    with other.signals.watch("topic") as changed:
        listening = asyncio.create_task(other.listen())
        async with asyncio.timeout(60):
            await changed.wait(None)  # a listener begins by waking everyone
            await database.write(lambda session: (increment(session), notify(session, "topic")))
            await changed.wait(None)
    listening.cancel()
    await asyncio.wait([listening])
    await other.close()


async def test_the_migrations_make_the_tables(database):
    def differences(session):
        return compare_metadata(MigrationContext.configure(session.connection()), SQLModel.metadata)

    assert await database.read(differences) == []


async def test_a_newer_database_is_refused(database):
    await database.write(
        lambda session: session.exec(text("UPDATE alembic_version SET version_num = '9999'"))
    )
    with pytest.raises(FailedPrecondition, match="newer Moorage"):
        await database.write(migrate)
