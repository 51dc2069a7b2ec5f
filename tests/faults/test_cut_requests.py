"""A write whose connection breaks after its headers."""

import pytest

from moorage_server.errors import Unavailable
from moorage_server.workspace.store import Store
from tests.support.tcp_proxy import TcpProxy


@pytest.fixture
def proxy(s3, monkeypatch):
    with TcpProxy(s3.port) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{proxy.port}")
        yield proxy


@pytest.mark.parametrize("backend", ["cloud"], indirect=True)
async def test_it_leaves_no_empty_object_and_empties_none(backend, proxy):
    store = Store(backend.store)
    await store.put("old", b"whole")
    proxy.mode = "lose_bodies"
    for write, key in ((store.create, "new"), (store.put, "old")):
        with pytest.raises(Unavailable):
            await write(key, b"cut off")
    await store.close()
    assert backend.objects() == {"old": 5}
