import pytest

from tests.files.helpers import plain_stub


@pytest.fixture
def stub(server):
    with plain_stub(server) as stub:
        yield stub
