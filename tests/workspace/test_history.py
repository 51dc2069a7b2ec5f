import asyncio
import contextlib

from sqlmodel import func, select

from moorage_server.db.tables.workspace import BlobRow, NodeRow
from moorage_server.workspace import history
from moorage_server.workspace.model import Author
from moorage_server.workspace.operations import Delete, Mkdir, Move
from tests.workspace.harness import (
    ALICE,
    DAY,
    collect_everything,
    one_backend,
    packs,
    refused,
    sync,
    tree,
    write_all,
)


def listed(page):
    return [(change.path.decode(), change.kind.value) for change in page.items]


async def test_the_log_says_who_did_what(ws):
    tool = Author("alice", "box", ("step-1",), "conversation", "call")
    await ws.write("d/a", b"1")
    await ws.bound(author=tool).commit([Mkdir("d.x"), Mkdir("e")], message="two directories")
    await ws.move("d/a", "e/a")
    log = await ws.log()
    assert [(r.number, r.operation, r.author, r.created, r.deleted) for r in log] == [
        (3, "move", Author("alice"), 1, 1),
        (2, "commit", tool, 2, 0),
        (1, "write", Author("alice"), 2, 0),
    ]
    assert log[1].message == "two directories"
    assert await ws.log(before=3, limit=1) == log[1:2]
    assert await ws.log(path="d") == [log[0], log[2]]
    assert listed(await ws.changes(3)) == [("d/a", "deleted"), ("e/a", "created")]
    assert listed(await ws.diff(1, path="e")) == [("e", "created"), ("e/a", "created")]
    assert await ws.read_bytes("d/a", revision=2) == b"1"
    for number in (4, -1, 2**63):
        with refused("REVISION_NOT_FOUND"):
            await ws.stat("d", revision=number)


@one_backend
async def test_a_long_log_is_searched_to_its_start(ws, monkeypatch):
    monkeypatch.setattr(history, "_REVISIONS_PER_READ", 3)
    await ws.write("rare", b"1")
    for number in range(9):
        await ws.mkdir(f"d{number}")
    assert [revision.number for revision in await ws.log(path="rare")] == [1]
    assert [revision.number for revision in await ws.log(limit=8)] == list(range(10, 2, -1))


@one_backend
async def test_restore_is_a_new_revision_and_copies_nothing(ws, backend):
    await write_all(ws, {"d/a": b"1", "d/sub/b": b"2", "c": b"3"})
    first = await tree(ws)
    await ws.delete("d", recursive=True)
    await write_all(ws, {"c": b"changed", "new": b"4"})
    before = packs(backend)
    await ws.restore(1, ["d/sub", "new"])
    assert await tree(ws) == {"d": None, "d/sub": None, "d/sub/b": b"2", "c": b"changed"}
    with refused("FILE_NOT_FOUND"):
        await ws.restore(1, ["misspelt"])
    assert (await ws.restore(1)).revision == (await ws.restore(1)).revision == 5
    assert await tree(ws) == first
    assert packs(backend) == before
    await ws.commit([Delete("d", recursive=True), Move("c", "d")])
    with refused("NOT_A_DIRECTORY"):
        await ws.restore(1, ["d/a"])
    await ws.restore(1, ["d/a", "d"])
    assert await ws.read_bytes("d/a") == b"1"


async def test_forks_share_content_and_index_and_then_part_ways(workspaces, ws, database):
    def rows(session):
        return [session.exec(select(func.count()).select_from(table)).one() for table in (NodeRow, BlobRow)]

    await write_all(ws, {f"f{number}": b"%d" % number for number in range(1000)})
    nodes, blobs = await database.read(rows)
    twin = await workspaces.fork(ALICE, "demo", "twin", request_id="once")
    assert (await workspaces.fork(ALICE, "demo", "twin", request_id="once")).id == twin.id
    grandchild = await workspaces.fork(ALICE, "twin", "grandchild")
    assert await database.read(rows) == [nodes, blobs]
    await twin.write("f1", b"twin")
    assert await database.read(rows) == [nodes + 2, blobs + 1]
    assert [await each.read_bytes("f1") for each in (ws, twin, grandchild)] == [b"1", b"twin", b"1"]
    info = await grandchild.info()
    assert (info.revision, info.total_entries, info.forked_from_id) == (1, 1000, twin.id)
    with refused("WORKSPACE_EXISTS"):
        await workspaces.fork(ALICE, "demo", "twin")


async def test_revisions_expire_but_not_those_named_in_use_or_lately_replaced(workspaces, ws, clock):
    for number in range(1, 6):
        await ws.write("f", b"%d" % number)
    snapshot = await ws.snapshot("v2", revision=2, request_id="once")
    assert await ws.snapshot("v2", revision=2, request_id="once") == snapshot == await ws.get_snapshot("v2")
    with refused("SNAPSHOT_EXISTS"):
        await ws.snapshot("v2")
    bases = [4]
    workspaces.protect(lambda _session, _workspace_id: min(bases, default=None))
    await collect_everything(workspaces, clock)
    assert [await ws.read_bytes("f", revision=number) for number in (2, 4)] == [b"2", b"4"]
    with refused("REVISION_EXPIRED"):
        await ws.restore(3)

    bases.clear()
    await ws.write("f", b"6")
    clock.now += 29 * DAY
    await workspaces.upkeep.sweep()
    assert [revision.number for revision in await ws.log()] == [6, 5]
    await ws.delete_snapshot("v2")
    with refused("REVISION_EXPIRED"):
        await ws.read_bytes("f", revision=2)
    with refused("SNAPSHOT_NOT_FOUND"):
        await ws.get_snapshot("v2")


async def test_a_watch_has_no_gaps_and_resumes(workspaces, ws, replica, clock):
    await write_all(ws, {f"f{number:04}": b"" for number in range(1500)})
    elsewhere = await (await replica()).get(ALICE, "demo")
    async with contextlib.aclosing(ws.watch(0)) as events:
        pages = [(await anext(events))[1] for _ in range(2)]
        assert [(len(page.items), page.next_after) for page in pages] == [(1000, b"f0999"), (500, None)]
        waiting = asyncio.ensure_future(anext(events))
        await elsewhere.write("f0000", b"api")
        assert listed((await waiting)[1]) == [("f0000", "changed")]
    await sync(ws, "box", 1, {"f0000": b"loses", "new": b"1"})
    async with contextlib.aclosing(ws.watch(2)) as events:
        seen = [await anext(events) for _ in range(2)]
        assert [(r.number, listed(page)) for r, page in seen] == [(3, []), (4, [("new", "created")])]
        await collect_everything(workspaces, clock)
        for expired in (0, 3):
            with refused("REVISION_EXPIRED"):
                await anext(ws.watch(expired))
        await workspaces.delete(ALICE, "demo")
        with refused("WORKSPACE_NOT_FOUND"):
            await anext(events)
