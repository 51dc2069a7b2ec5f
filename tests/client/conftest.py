"""The client cannot tell one backend from another, so these tests use the embedded one."""

import pytest

from moorage import AsyncClient, Client
from tests.client.relay import Relay
from tests.client.shell import Cli, embedded_home
from tests.support.backend import Backend


@pytest.fixture
def server(embedded_server):
    return embedded_server


@pytest.fixture
def backend(tmp_path_factory):
    return Backend.embedded(tmp_path_factory.mktemp("backend"))


@pytest.fixture
async def async_client(server):
    async with AsyncClient(server.address, token=server.token) as client:
        yield client


@pytest.fixture
def relay(server):
    with Relay(server.port) as relay:
        yield relay


@pytest.fixture
def relayed_box(relay, server, box):
    """The same sandbox, over a connection that the test can cut."""
    with Client(relay.address, token=server.token) as client:
        yield client.sandbox(box.id)


@pytest.fixture
def cli(server, tmp_path):
    with Cli(server.client_env, tmp_path) as cli:
        yield cli


@pytest.fixture
def embedded_cli(tmp_path):
    with embedded_home(tmp_path / "home") as env, Cli(env, tmp_path) as cli:
        yield cli
