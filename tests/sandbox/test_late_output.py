"""Output is stored every few seconds, and its command may end at that very moment."""

import pytest

from tests.support.planting import planted

SLOW_RECORDER = """
    import asyncio
    from moorage_server.sandbox.driver.recorder import Recorder
    store = Recorder._store
    async def slowly(*args):
        await asyncio.sleep(1.5)
        await store(*args)
    Recorder._store = slowly
"""


@pytest.mark.parametrize("backend", ["embedded"], indirect=True)
def test_output_on_its_way_to_the_store_neither_repeats_nor_ends_the_machine(start_server, tmp_path):
    server = start_server(env=planted(tmp_path / "slow", SLOW_RECORDER), commit_interval_seconds=0.1)
    with server.client() as client, client.workspace().sandbox() as box:
        first = box.run("echo early; sleep 0.7; echo late")
        assert not box.run("sleep 2").machine_replaced
        assert first.stdout == box.exec(first.id).wait().stdout == b"early\nlate\n"
