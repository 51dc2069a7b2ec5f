"""The two flavours share their logic, so these cover what asyncio does its own way."""

import asyncio
import inspect

import pytest

import moorage
from moorage import AsyncClient
from tests.client.test_attach import UPPERCASE_SERVER
from tests.support.waiting import eventually


@pytest.fixture
async def box(async_client, name):
    async with (await async_client.workspace(name)).sandbox() as box:
        yield box


def test_both_flavours_have_the_same_shape():
    for name in [name for name in moorage.__all__ if name.startswith("Async")]:
        shapes = [
            {member for member, _ in inspect.getmembers(getattr(moorage, flavour)) if member[0] != "_"}
            for flavour in (name, name.removeprefix("Async"))
        ]
        assert shapes[0] == shapes[1], name


async def test_commands_run_side_by_side_and_no_task_outlives_the_client(server, name):
    before = asyncio.all_tasks()
    async with AsyncClient(server.address, token=server.token) as client:
        box = await (await client.workspace(name)).sandbox()
        first, second = await asyncio.gather(
            box.run("until [ -e signal ]; do sleep .05; done; echo first"),
            box.run("wc -c; touch signal", stdin=bytes(3_000_000)),
        )
        assert (first.stdout, second.stdout) == (b"first\n", b"3000000\n")
        assert [change.path for change in await second.changes] == ["signal"]
    assert asyncio.all_tasks() == before
    with server.client() as client:
        client.sandbox(box.id).stop()


async def test_a_cancelled_task_ends_its_sandbox(async_client, name):
    ws = await async_client.workspace(name)

    async def work():
        async with ws.sandbox() as box:
            await box.run("sleep 600")

    task = asyncio.create_task(work())
    [found] = await eventually(lambda: async_client.sandboxes(workspace=name))
    await eventually((await async_client.sandbox(found.id)).execs)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert await async_client.sandboxes(workspace=name) == []


async def test_streams_and_attach_reconnect(server, relay, box):
    async with AsyncClient(relay.address, token=server.token) as client, asyncio.TaskGroup() as tasks:
        started = await (await client.sandbox(box.id)).start("cat", stdin_open=True)
        waiting = tasks.create_task(started.wait())
        async with started.attach() as attach:
            output = attach.output()
            for piece in (b"one", b"two", b"three"):
                await attach.write(piece)
                assert (await anext(output)).data == piece
                relay.cut()
            await attach.close_stdin()
            assert [chunk async for chunk in output] == []
    assert waiting.result().stdout == b"onetwothree"


async def exchange(opening, data):
    reader, writer = await opening
    writer.write(data)
    writer.write_eof()
    answer = await reader.read()
    writer.close()
    await writer.wait_closed()
    return answer


async def test_the_socket_carries_raw_input_and_output(box):
    started = await box.start("tr a-z A-Z; exit 6", stdin_open=True)
    async with started.attach_socket() as offered:
        assert await exchange(asyncio.open_unix_connection(offered.socket_path), b"shout") == b"SHOUT"
        assert (await offered.finished).exit_code == 6
        await offered.close()


async def test_a_forwarded_port_carries_connections(box):
    started = await box.start(["python3", "-c", UPPERCASE_SERVER])
    while not (await started.poll(wait=60)).chunks:
        pass
    data = b"large" * 1_000_000
    async with box.forward(8000) as forward:
        assert await exchange(asyncio.open_connection("127.0.0.1", forward.port), data) == data.upper()
