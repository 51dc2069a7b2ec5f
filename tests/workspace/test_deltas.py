import pytest

from moorage_server.workspace.entries import Entry, Kind
from moorage_server.workspace.model import Conflict, DeltaResult
from moorage_server.workspace.rules import PathRules
from tests.workspace.harness import (
    collect_everything,
    directory,
    one_backend,
    refused,
    sha256,
    sync,
    tree,
    write_all,
)


async def touched(ws, base, **options):
    pages = ws.touched_since(base, await ws.head(), **options)
    return {path.decode(): entry is not None async for page in pages for path, entry in page}


@one_backend
async def test_a_delta_lands_once_however_often_it_is_sent(ws):
    batch = {"d": directory("d"), "d/f": b"1"}
    assert await sync(ws, "box", 0, batch) == DeltaResult(1, True, [], [])
    assert await sync(ws, "box", 0, batch) == DeltaResult(1, False, [], [])
    assert await sync(ws, "box", 0, batch | {"d/f": b"2"}) == DeltaResult(2, False, [], [])
    assert await tree(ws) == {"d": None, "d/f": b"2"}


async def test_the_acknowledged_version_wins_and_the_others_stay_readable(ws):
    await write_all(ws, {"both": b"0", "same": b"0", "gone": b"0"})
    await write_all(ws, {"both": b"api", "same": b"1", "gone": b"api"})
    changes = {"both": b"box", "same": b"1", "gone": None, "own": b"box"}
    result = await sync(ws, "box", 1, changes, displaced={"both": b"earlier", "own": b"box"})
    assert result == DeltaResult(
        5, False, [Conflict(b"both", 3), Conflict(b"both", 4), Conflict(b"gone", 4)], []
    )
    assert await tree(ws) == {"both": b"api", "same": b"1", "gone": b"api", "own": b"box"}
    assert await ws.read_bytes("both", revision=3) == b"earlier"
    assert await tree(ws, 4) == {"both": b"box", "same": b"1"}
    assert [r.operation for r in await ws.log(limit=3)] == ["sync", "conflict", "conflict"]
    assert await touched(ws, 2) == {"own": True}


@one_backend
async def test_work_in_one_directory_is_no_conflict(ws):
    await sync(ws, "one", 0, {"d": directory("d"), "e": directory("e")})
    await sync(ws, "one", 1, {"d": directory("d", mtime_ns=2), "d/a": b"a", "e": directory("e", mtime_ns=2)})
    result = await sync(ws, "two", 1, {"d": directory("d", mtime_ns=3), "d/b": b"b", "e": None})
    assert result.conflicts == []
    assert await tree(ws) == {"d": None, "d/a": b"a", "d/b": b"b"}


@one_backend
async def test_a_deleted_directory_comes_back_for_a_new_file_alone(ws):
    await ws.write("d/old", b"0")
    await ws.delete("d", recursive=True)
    result = await sync(ws, "box", 1, {"d": directory("d", mtime_ns=9), "d/new": b"1"})
    assert result.conflicts == []
    assert await tree(ws) == {"d": None, "d/new": b"1"}


@pytest.mark.parametrize("replacement", [None, b"now a file"])
@one_backend
async def test_removing_a_directory_spares_what_others_put_in_it(ws, replacement):
    await ws.write("d/sub/old", b"0")
    await ws.write("d/sub/theirs", b"1")
    result = await sync(ws, "box", 1, {"d": replacement})
    assert await tree(ws) == {"d": None, "d/sub": None, "d/sub/theirs": b"1"}
    assert (await tree(ws, result.conflicts[0].revision)).get("d") == replacement


@one_backend
async def test_a_file_under_what_became_a_file_goes_to_history(ws):
    await ws.mkdir("d")
    await sync(ws, "one", 1, {"d": b"file"})
    result = await sync(ws, "two", 1, {"d/f": b"mine"})
    assert await tree(ws) == {"d": b"file"}
    assert await ws.read_bytes("d/f", revision=result.conflicts[0].revision) == b"mine"


@one_backend
async def test_malformed_deltas_never_corrupt_the_tree(ws):
    await ws.write("file", b"0")
    await ws.symlink("link", ".")
    bad = ["", "/abs", "a//b", "../up", "a/./b", "nul\0", "x" * 256, "file/under", "link/under", "no-target"]
    changes = dict.fromkeys(bad, b"x") | {
        "no-target": Entry(b"no-target", Kind.SYMLINK, 0o777, 0, 0),
        "orphan/deep/f": b"1",
        "odd": Entry(b"elsewhere", Kind.DIRECTORY, 0o40755, 4096, 2**70, b"junk"),
    }
    result = await sync(ws, "box", 2, changes)
    assert sorted(result.refused) == sorted(path.encode() for path in bad)
    assert await tree(ws) == {
        **dict.fromkeys(["odd", "orphan", "orphan/deep"]),
        "file": b"0",
        "link": ".",
        "orphan/deep/f": b"1",
    }
    assert await ws.stat("odd") == Entry(b"odd", Kind.DIRECTORY, 0o755, 0, 2**63 - 1)
    for claim in (Entry(b"f", Kind.FILE, 0, 9, 0, sha256(b"0")), Entry(b"f", Kind.FILE, 0, 0, 0, b"junk")):
        with refused("CONTENT_COLLECTED"):
            await sync(ws, "box", 3, {"f": claim})


@one_backend
async def test_changes_against_the_rules_are_left_out_and_named(ws):
    await ws.write("a/ref/f", b"0")
    ruled = ws.bound(rules=PathRules.parse(["/a/ref/**", "/made/**"]))
    changes = {"a": None, "a/ref/f": b"1", "a/ref": directory("a/ref"), "made": directory("made"), "ok": b"1"}
    assert (await sync(ruled, "box", 1, changes)).refused == [b"a", b"a/ref/f"]
    assert await tree(ws) == {"a": None, "a/ref": None, "a/ref/f": b"0", "made": None, "ok": b"1"}


@one_backend
async def test_a_guard_that_objects_stops_the_commit(ws):
    def stale(_session):
        raise LookupError("fenced")

    with pytest.raises(LookupError):
        await sync(ws, "box", 0, {"f": b"1"}, guard=stale)
    assert await ws.head() == 0


@one_backend
async def test_a_working_copy_learns_of_a_change_that_undid_its_own(ws):
    await ws.write("kept", b"0")
    await sync(ws, "box", 1, {"undone": b"1", "own": b"1"})
    await ws.delete("undone")
    assert await touched(ws, 1) == {"own": True, "undone": False}
    assert await touched(ws, 1, skip_origin="box") == {"undone": False}
    assert await touched(ws, 0, skip_origin="box") == {"kept": True, "own": True}


async def test_an_origins_net_changes_come_in_pages(ws):
    await write_all(ws, {"edited": b"0", "removed": b"0", "d/x": b"0"})
    await sync(ws, "box", 1, {"edited": b"1", "temporary": b"1", "new": b"1", "d": directory("d")})
    await ws.write("foreign", b"1")
    await sync(ws, "box", 3, {"temporary": None, "removed": None, "new": b"2"})
    first = await ws.changes_by("box", 1, 4, limit=2)
    rest = await ws.changes_by("box", 1, 4, after=first.next_after)
    listed = [(change.path, change.kind.value) for change in first.items + rest.items]
    assert listed == [(b"edited", "changed"), (b"new", "created"), (b"removed", "deleted")]
    assert first.items[1].after.sha256 == sha256(b"2")


@one_backend
async def test_a_delta_on_an_expired_base_overwrites_nothing(workspaces, ws, clock):
    await ws.write("f", b"1")
    await ws.write("f", b"2")
    await collect_everything(workspaces, clock)
    with refused("REVISION_EXPIRED"):
        await touched(ws, 1)
    result = await sync(ws, "box", 1, {"f": b"stale", "new": b"1"})
    assert result.conflicts == [Conflict(b"f", 3)]
    assert await tree(ws) == {"f": b"2", "new": b"1"}
