import pytest

from moorage_server.errors import OutOfRange
from moorage_server.workspace import catalog


async def test_a_revision_that_went_after_its_workspace_was_read_has_expired(database):
    outdated = catalog.WORKSPACES.new(id="ws", head=3, tip=3)
    with pytest.raises(OutOfRange) as refusal:
        await database.write(lambda session: catalog.readable(session, outdated, 2))
    assert refusal.value.reason == "REVISION_EXPIRED"
