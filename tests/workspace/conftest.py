import contextlib
import logging

import pytest

from moorage_server.db.database import Database
from moorage_server.db.migrate import migrate
from moorage_server.workspace.settings import WorkspaceSettings
from moorage_server.workspace.workspaces import Workspaces
from tests.support.backend import Backend
from tests.workspace.harness import ALICE, Clock


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
async def replica(backend, database, clock, caplog):
    """Opens another `Workspaces`. Nothing runs in the background unless the test starts it."""
    async with contextlib.AsyncExitStack() as stack:

        async def start(database=database, **settings):
            workspaces = Workspaces(database, WorkspaceSettings(**{"store": backend.store} | settings), clock)
            stack.push_async_callback(workspaces.close)
            await workspaces.open()
            return workspaces

        yield start
    assert not [r for r in caplog.get_records("call") if r.levelno >= logging.ERROR and r.exc_info]


@pytest.fixture
async def workspaces(replica):
    return await replica()


@pytest.fixture
async def ws(workspaces):
    return await workspaces.ensure(ALICE, "demo")


@pytest.fixture
async def empty_database(backend, request, tmp_path_factory):
    """Gives further databases of the backend's kind."""
    async with contextlib.AsyncExitStack() as stack:

        async def create():
            if backend.s3 is None:
                database = Database(Backend.embedded(tmp_path_factory.mktemp("database")).database)
            else:
                database = Database(postgres.create_database())
            stack.push_async_callback(database.close)
            await database.write(migrate)
            return database

        postgres = request.getfixturevalue("postgres") if backend.s3 else None
        yield create
