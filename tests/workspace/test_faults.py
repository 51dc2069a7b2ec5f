"""Crashes between the steps of a commit, a store that is down, and damaged content."""

import asyncio
from pathlib import Path

import pytest

from tests.support.waiting import eventually
from tests.workspace.harness import (
    ALICE,
    MIB,
    Crash,
    catch_up,
    collect_everything,
    crash,
    flip_byte,
    intercept,
    noise,
    one_backend,
    outage,
    packs,
    refused,
    tree,
    write_all,
)


@one_backend
async def test_a_crash_after_the_upload_leaves_only_garbage(workspaces, ws, backend, clock, monkeypatch):
    intercept(monkeypatch, workspaces.store, "put", after=crash, matching=".packs")
    with pytest.raises(Crash):
        await ws.write("f", b"lost")
    assert (await ws.head(), len(packs(backend))) == (0, 1)
    await collect_everything(workspaces, clock)
    assert packs(backend) == {}


@one_backend
async def test_a_writer_that_wakes_after_its_pack_was_collected_fails(
    workspaces, ws, replica, clock, monkeypatch
):
    other = await replica()
    frozen = lambda: collect_everything(other, clock)  # noqa: E731
    intercept(monkeypatch, workspaces.store, "put", after=frozen, matching=".packs")
    with refused("CONTENT_COLLECTED"):
        await ws.write("f", b"late")
    assert await tree(ws) == {}


async def test_a_swapped_commit_is_unseen_until_another_replica_publishes_it(
    workspaces, ws, replica, monkeypatch
):
    intercept(monkeypatch, workspaces.store, "create", before=crash)
    with pytest.raises(Crash):
        await write_all(ws, {"a": b"1", "b": b"2"})
    assert await tree(ws) == {}
    with refused("REVISION_NOT_FOUND"):
        await ws.stat("a", revision=1)
    running = asyncio.create_task((await replica()).run())
    await eventually(ws.head)
    assert await tree(ws) == {"a": b"1", "b": b"2"}
    running.cancel()
    await asyncio.wait([running])


@one_backend
async def test_no_answer_rests_on_a_revision_that_is_not_published(workspaces, ws, monkeypatch):
    async def unpublished(path):
        intercept(monkeypatch, workspaces.store, "create", before=crash)
        with pytest.raises(Crash):
            await ws.mkdir(path)

    await unpublished("a")
    assert (await ws.mkdir("a")).revision == await ws.head() == 1
    await unpublished("b")
    with refused("FILE_EXISTS"):
        await ws.mkdir("b", exist_ok=False)
    assert await ws.head() == 2


@pytest.mark.parametrize("lost", ["store", "database"])
async def test_a_retry_after_a_lost_reply_changes_nothing_twice(workspaces, ws, database, monkeypatch, lost):
    owner, method = (workspaces.store, "create") if lost == "store" else (database, "write")
    intercept(monkeypatch, owner, method, after=outage)
    with refused("STORE_UNAVAILABLE"):
        await ws.write("f", b"once", if_absent=True, request_id="one")
    assert (await ws.write("f", b"once", if_absent=True, request_id="one")).revision == 1
    assert await tree(ws) == {"f": b"once"}
    assert (await workspaces.check()).problems == []


@one_backend
async def test_while_the_store_is_down_nothing_changes(workspaces, ws, backend):
    await ws.write("d/f", b"1")
    root = Path(backend.store.removeprefix("file://"))
    away = root.rename(root.with_name("away"))
    root.write_bytes(b"")
    for attempt in (
        ws.move("d", "e"),
        ws.write("new", b"2"),
        ws.write("known", b"1"),
        ws.read_bytes("d/f"),
        ws.snapshot("s"),
        workspaces.ensure(ALICE, "other"),
        workspaces.fork(ALICE, "demo", "fork"),
        workspaces.delete(ALICE, "demo"),
    ):
        with refused("STORE_UNAVAILABLE") as caught:
            await attempt
        assert str(root) not in caught.value.message
    root.unlink()
    away.rename(root)
    await workspaces.upkeep.sweep()
    assert await tree(ws) == {"d": None, "d/f": b"1"}
    assert [info.name for info in await workspaces.list(ALICE)] == ["demo"]


@pytest.mark.parametrize("harm", ["flipped", "truncated", "deleted"])
async def test_damaged_content_is_data_loss_until_it_is_written_again(workspaces, ws, backend, clock, harm):
    await ws.write("sound", b"sound")
    earlier = packs(backend)
    files = {"small": noise(1000), "large": noise(2 * MIB + 1, 1)}
    await write_all(ws, files)
    [key] = packs(backend).keys() - earlier.keys()
    if harm == "flipped":
        for position in (500, MIB + MIB // 2):
            await flip_byte(workspaces, key, position)
    elif harm == "truncated":
        await workspaces.store.put(key, await workspaces.store.get(key, 0, 500))
    else:
        await workspaces.store.delete(key)
    for path in files:
        with refused("CONTENT_DAMAGED"):
            await ws.read_bytes(path)
    problems = "\n".join((await workspaces.check()).problems)
    assert "default/demo: the content of 'small'" in problems and "'large'" in problems
    assert "'sound'" not in problems
    await catch_up(workspaces)
    assert [path for path, _ in (await ws.mirror_status()).skipped.items] == [b"large", b"small"]

    await write_all(ws, files)
    assert await tree(ws, 2) == files | {"sound": b"sound"}
    await collect_everything(workspaces, clock)
    assert (await workspaces.check()).problems == []
