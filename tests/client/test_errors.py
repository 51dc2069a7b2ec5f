import errno
import pickle
import socket

import pytest

import moorage
from moorage import Client, MoorageError
from moorage.errors import error_for
from moorage_server import errors as server_errors
from moorage_server.api.status import _CODES


@pytest.mark.parametrize("category", server_errors.Failure.__subclasses__(), ids=lambda kind: kind.__name__)
def test_every_category_of_the_server_has_its_class(category):
    error = error_for(_CODES[category].name, "SOME_REASON", "text")
    assert type(error) is getattr(moorage, f"{category.__name__}Error")


def test_file_errors_are_the_builtin_ones_too_and_survive_pickling(ws):
    ws.write("dir/file", b"")
    for act, builtin, number in [
        (lambda: ws.read("absent"), FileNotFoundError, errno.ENOENT),
        (lambda: ws.read("dir"), IsADirectoryError, errno.EISDIR),
        (lambda: ws.write("dir/file/below", b""), NotADirectoryError, errno.ENOTDIR),
        (lambda: ws.delete("dir"), OSError, errno.ENOTEMPTY),
    ]:
        with pytest.raises(builtin) as raised:
            act()
        copy = pickle.loads(pickle.dumps(raised.value))
        assert isinstance(copy, MoorageError)
        assert (copy.errno, copy.reason, str(copy)) == (number, raised.value.reason, raised.value.message)


def test_a_wrong_token_is_refused_with_its_reason(server):
    with (
        Client(server.address, token="wrong") as client,
        pytest.raises(moorage.UnauthenticatedError) as raised,
    ):
        client.leases()
    assert raised.value.reason == "TOKEN_INVALID"


def test_a_token_read_from_a_file_may_keep_its_line_end(server):
    with Client(server.address, token=f"{server.token}\r\n") as client:
        assert client.budget().total.memory_mb > 0


def test_no_server_is_an_error_that_names_the_address():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with Client(address, retry_seconds=0.2) as client, pytest.raises(moorage.UnavailableError) as raised:
            client.leases()
    assert f"no Moorage server answers at {address}" in str(raised.value)


def test_a_call_that_gets_no_answer_has_a_deadline(server, relay):
    with Client(relay.address, token=server.token) as client:
        client.budget()
        relay.lose_replies()
        client.transport.timeout = 0.2
        with pytest.raises(TimeoutError, match="did not answer in time"):
            client.budget()


@pytest.mark.parametrize("address", ["localhost", "http://localhost:7300", "localhost:port"])
def test_an_address_of_the_wrong_shape_is_refused_at_once(address):
    with pytest.raises(moorage.InvalidArgumentError, match="HOST:PORT"):
        Client(address)


def test_a_closed_client_says_so(client):
    client.close()
    for _ in range(2):
        with pytest.raises(MoorageError, match="closed"):
            client.leases()


def test_a_misspelt_option_is_not_ignored(ws, client):
    with pytest.raises(TypeError, match="readonly"):
        ws.sandbox(readonly=["/ref/**"])
    assert client.sandboxes(workspace=ws.name) == []


def test_an_upload_that_the_server_refuses_midway_keeps_its_reason(ws):
    with pytest.raises(moorage.InvalidArgumentError):
        ws.write("../outside", bytes(30 << 20))


async def test_an_async_upload_that_the_server_refuses_midway_keeps_its_reason(async_client, name):
    ws = await async_client.workspace(name)
    for _ in range(30):
        with pytest.raises(moorage.InvalidArgumentError):
            await ws.write("../outside", bytes(30 << 20))
