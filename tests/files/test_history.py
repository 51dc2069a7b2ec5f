from tests.files.helpers import fill, paths, refused
from tests.support.waiting import wait_until


def kinds(changes):
    return {change.path: change.kind for change in changes}


def test_log_diff_and_reading_the_past(client, ws):
    fill(ws, {"a": b"1", "dir/b": b"1"})
    ws.write("a", b"2")
    ws.move("dir/b", "dir/c")
    me = client.admin.whoami().principal
    assert [(each.number, each.operation, each.principal) for each in ws.log()] == [
        (3, "move", me),
        (2, "write", me),
        (1, "commit", me),
    ]
    assert [each.number for each in ws.log("dir")] == [3, 1]
    assert [each.number for each in ws.log(limit=2)] == [3, 2]
    assert kinds(ws.diff(1)) == {"a": "changed", "dir/b": "deleted", "dir/c": "created"}
    assert kinds(ws.diff()) == kinds(ws.diff(1, path="dir")) == {"dir/b": "deleted", "dir/c": "created"}
    assert kinds(ws.diff(after=2)) == {"a": "changed"}
    assert ws.read("a", revision=1) == b"1"
    assert ws.list(revision=0) == []
    with refused("REVISION_NOT_FOUND"):
        ws.read("a", revision=4)


def test_restoring_some_paths_leaves_the_others(ws):
    fill(ws, {"a": b"1", "dir/b": b"1"})
    fill(ws, {"a": b"2", "dir/b": b"2", "dir/new": b"2"})
    assert ws.restore(1, ["dir"]) == 3
    assert (ws.read("a"), ws.read("dir/b"), paths(ws.list("dir"))) == (b"2", b"1", ["dir/b"])
    ws.restore(0)
    assert ws.list() == []
    ws.restore(2)
    assert ws.read("dir/new") == b"2"


def test_a_snapshot_stands_for_its_revision(ws):
    ws.write("a", b"1")
    assert ws.snapshot("good").revision == 1
    ws.write("a", b"2")
    with refused("SNAPSHOT_EXISTS"):
        ws.snapshot("good")
    assert ws.read("a", revision="good") == ws.fork(f"{ws.name}-2", revision="good").read("a") == b"1"
    assert kinds(ws.diff("good")) == {"a": "changed"}
    ws.delete_snapshot("good")
    assert ws.snapshots() == []
    with refused("SNAPSHOT_NOT_FOUND"):
        ws.restore("good")


def test_a_fork_goes_its_own_way_and_outlives_its_parent(client, ws):
    ws.write("shared", b"from the parent")
    parent = ws.info()
    fork = ws.fork(f"{ws.name}-2")
    with refused("WORKSPACE_EXISTS"):
        ws.fork(fork.name)
    fork.write("own", b"")
    assert paths(ws.list()) == ["shared"]
    client.delete_workspace(ws.name)
    assert fork.read("shared") == b"from the parent"
    assert (fork.info().forked_from_id, fork.info().forked_from_revision) == (parent.id, 1)
    assert client.workspace(ws.name).list() == []


def test_watch_gives_the_past_then_the_future_and_ends_with_its_workspace(client, ws):
    ws.write("out/1", b"one")
    ws.write("elsewhere", b"")
    events = ws.watch(0, path="out")
    assert kinds(next(events).changes) == {"out": "created", "out/1": "created"}
    ws.write("out/1", b"two")
    ws.delete("out/1")
    changed, deleted = next(events), next(events)
    assert ws.read(changed.changes[0].path, revision=changed.revision.number) == b"two"
    assert (deleted.revision.number, kinds(deleted.changes)) == (4, {"out/1": "deleted"})
    client.delete_workspace(ws.name)
    with refused("WORKSPACE_NOT_FOUND"):
        next(events)


def test_the_mirror_reports_how_far_it_is(server, ws):
    fill(ws, {"plain.txt": b"plain", b"not-utf8-\xff": b""})
    mirror = wait_until(lambda: (mirror := ws.mirror()).revision == 1 and mirror)
    assert (mirror.enabled, mirror.lag_revisions) == (True, 0)
    assert server.backend.read_object(f"{mirror.prefix}/plain.txt") == b"plain"
    assert paths(mirror.skipped) == ["not-utf8-\udcff"]
