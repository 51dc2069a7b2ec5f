"""Upgrades from the release itself, under running commands and a waiting turn."""

import contextlib
import itertools
from pathlib import Path

import psycopg
import pytest

import moorage
from tests.runner.scripted_model import Say, ScriptedModel, use
from tests.support.machines import launchers, open_provider
from tests.support.release import released_env, released_program, released_tree
from tests.support.tenants import refused
from tests.support.waiting import wait_until

JOB = "echo once >> runs; echo up; read word; echo $word | tee heard; exit 7"
# Each kind of entry that a format has to describe.
MAKE_FILES = """set -e; mkdir -p made/empty; cd made
seq 400000 > big; ln big same; ln -s big link; printf 'echo ran' > tool; chmod 755 tool
truncate -s 3M holes; echo end >> holes
python3 -c 'import os; os.setxattr("tool", "user.note", b"x")' 2>/dev/null || true
echo at-home > ~/.kept"""
CHECK_FILES = """set -e; cd made; test -d empty; test -L link; ./tool
for name in big same link; do seq 400000 | cmp - $name; done
(head -c 3145728 /dev/zero; echo end) | cmp - holes"""


@pytest.fixture
def model():
    with ScriptedModel() as model:
        yield model


def the_releases_launcher_runs(provider):
    async def command_lines(local):
        found = []
        for pid in launchers(local):
            with contextlib.suppress(OSError):
                found.append(Path(f"/proc/{pid}/cmdline").read_bytes())
        return found

    return any(bytes(released_tree()) in line for line in provider(command_lines))


def work_through_an_upgrade(client, instructions, job_line, make_files, check_files):

    ws = client.workspace("project")
    ws.write("notes.txt", b"first\n")
    ws.snapshot("v1")
    box, paused = ws.sandbox(), client.workspace("other").sandbox()
    box.run("export COLOUR=teal; echo scratch > /tmp/scratch", shell="main")
    assert box.run(make_files).exit_code == paused.run(make_files).exit_code == 0
    paused.pause()
    job = box.start(job_line, exec_id="job", stdin_open=True)
    output = job.stream()
    assert next(output).data == b"up\n"
    changes = ws.watch(ws.revision, path="notes.txt")
    talk = ws.conversation(model="m", instructions=instructions, host_tools=[moorage.Tool("ask")])
    turn = talk.start_turn("Go.")
    assert turn.wait(120).status.state == "waiting"

    yield box.id

    # The old guest, with its open stream, its shell and its /tmp.
    job.write(b"after\n")
    assert (b"".join(chunk.data for chunk in output), job.latest.exit_code) == (b"after\n", 7)
    assert box.start(job_line, exec_id="job", stdin_open=True).wait().stdout == b"up\nafter\n"
    assert (ws.read("runs"), ws.read("heard")) == (b"once\n", b"after\n")
    ws.write("notes.txt", b"second\n")
    assert [change.path for change in next(changes).changes] == ["notes.txt"]
    same = box.run("echo $COLOUR; cat /tmp/scratch notes.txt", shell="main")
    assert (same.stdout, same.machine_replaced) == (b"teal\nscratch\nsecond\n", False)
    ws.restore("v1", paths=["notes.txt"])
    assert box.run("cat notes.txt").stdout == b"first\n"

    talk.answer(talk.calls(waiting_only=True)[0].id, "yes")
    assert turn.wait(120).text == "Done."
    assert ws.read("by-agent") == b"before\nafter\n"

    # A new machine, on what the release stored.
    assert paused.run(check_files + "; cat ~/.kept").stdout == b"ran\nat-home\n"


def test_a_program_of_the_release_works_on_through_an_upgrade(start_server, backend, model):
    append = "echo {} >> by-agent".format
    script = model.script(
        use("execute_command", command=append("before")),
        use("ask"),
        use("execute_command", command=append("after")),
        Say("Done."),
    )
    server = start_server(env=released_env(), models={"m": model.settings()}, drain_seconds=0.5)
    arguments = script.instructions, JOB, MAKE_FILES, CHECK_FILES
    with open_provider(backend) as provider:
        with released_program(server, work_through_an_upgrade, *arguments) as steps:
            sandbox_id = next(steps)
            assert the_releases_launcher_runs(provider)
            server.upgrade()
        assert len(script.requests) == 4

        # Today's client and server on the old guest, and then today's guest on what that one left.
        with server.client() as client:
            box, ws = client.sandbox(sandbox_id), client.workspace("project")
            writer = box.start("echo busy > busy; echo up; cat", stdin_open=True)
            writer.poll(wait=60)
            box.sync()
            assert ws.fork("twin").read("busy") == b"busy\n"
            with refused("GUEST_TOO_OLD"):
                box.checkpoint("old")
            writer.close_stdin()
            assert (writer.wait().exit_code, box.run("cat /tmp/scratch").stdout) == (0, b"scratch\n")
            box.pause()
            box.checkpoint("old")
            resumed = box.run(
                f"{CHECK_FILES}; cat ~/.kept; test ! -e /tmp/scratch; echo $COLOUR", shell="main"
            )
            assert (resumed.stdout, resumed.exit_code) == (b"ran\nat-home\nteal\n", 0)
            assert_keeps_hard_links(box)


def assert_keeps_hard_links(box):
    for line in "true", "echo x > one; ln one other", "test one -ef other":
        box.pause()
        assert box.run(line).exit_code == 0


def driver_of(backend, box):
    with psycopg.connect(backend.database) as database:
        return database.execute("SELECT driver FROM lease WHERE sandbox_id = %s", [box.id]).fetchone()[0]


def begin_work(client, name):
    box = client.workspace(name).sandbox()
    assert box.run(MAKE_FILES).exit_code == 0
    assert box.start(JOB, exec_id="job", stdin_open=True).poll(wait=60).chunks
    return box


def finish_work(client, name, sandbox_id):
    """On the same machine, and then on one that this replica fills from what the other stored."""
    box, ws = client.sandbox(sandbox_id), client.workspace(name)
    box.exec("job").write(b"taken\n")
    result = box.exec("job").wait()
    assert (result.stdout, result.exit_code) == (b"up\ntaken\n", 7)
    assert (ws.read("runs"), ws.read("heard")) == (b"once\n", b"taken\n")
    assert ws.read("made/same") == ws.read("made/big") == b"".join(b"%d\n" % n for n in range(1, 400001))
    assert not box.run("true").machine_replaced
    box.pause()
    assert box.run(f"{CHECK_FILES}; cat ~/.kept").stdout == b"ran\nat-home\n"


@pytest.mark.parametrize("backend", ["cloud"], indirect=True)
def test_an_old_and_a_new_replica_take_over_from_each_other(start_server, backend):
    old = start_server(env=released_env(), claim_seconds=4)
    with old.client() as through_old, open_provider(backend) as provider:
        old_box = begin_work(through_old, "old")
        assert the_releases_launcher_runs(provider)
        new = start_server(claim_seconds=4)
        with new.client() as through_new:
            new_box = begin_work(through_new, "new")
            assert driver_of(backend, old_box) != driver_of(backend, new_box)

            # Each answers for the sandbox that the other drives, and reads what the other wrote.
            for client, name, box in (through_old, "new", new_box), (through_new, "old", old_box):
                client.workspace(name).write("from-afar", b"hello\n")
                seen = client.sandbox(box.id).run("cat from-afar | tee copy")
                assert seen.stdout == client.workspace(name).read("copy") == b"hello\n"

            new.kill()
            finish_work(through_old, "new", new_box.id)
            assert driver_of(backend, old_box) == driver_of(backend, new_box)

            new.start()
            old.stop()
            finish_work(through_new, "old", old_box.id)
            box = through_new.sandbox(new_box.id)
            assert box.run(CHECK_FILES).stdout == b"ran\n"

            # Hard links need a format that the old replica could not read, so they are kept only now.
            assert box.run("test made/big -ef made/same").exit_code == 1
            assert_keeps_hard_links(box)


def begin_call(backend, server, name):
    """Gives a tool call that waits for a file, and the replica that has claimed its job."""
    with server.client() as client, psycopg.connect(backend.database) as database:
        ws = client.workspace(name)
        line = "echo once >> runs; until test -e go; do sleep 0.2; done; echo finished"
        call = ws.conversation().call("execute_command", {"command": line}, wait=0)
        wait_until(lambda: ws.exists("runs"), "the command to start")
        target = f"{call.conversation_id}/{call.id}"
        return call, database.execute("SELECT driver FROM job WHERE target = %s", [target]).fetchone()[0]


def finish_call(server, name, call):
    with server.client() as client:
        client.workspace(name).write("go", b"")
        assert "finished" in client.conversation(call.conversation_id).get_call(call.id, wait=120).text
        assert client.workspace(name).read("runs") == b"once\n"


@pytest.mark.parametrize("backend", ["cloud"], indirect=True)
def test_a_tool_call_is_taken_over_in_each_direction(start_server, backend):
    settings = {"claim_seconds": 4, "commit_interval_seconds": 0.2}
    old = start_server(env=released_env(), **settings)
    old_call, old_replica = begin_call(backend, old, "old")
    new = start_server(**settings)
    for attempt in itertools.count():  # a job goes to whichever replica is quicker
        name = f"new-{attempt}"
        new_call, replica = begin_call(backend, (new, old)[attempt % 2], name)
        if replica != old_replica:
            break
        finish_call(old, name, new_call)

    new.kill()
    finish_call(old, name, new_call)
    new.start()
    old.kill()
    finish_call(new, "old", old_call)

    with pytest.raises(AssertionError, match="from a newer Moorage"):
        old.start()


@pytest.mark.parametrize("backend", ["embedded"], indirect=True)
def test_an_old_guest_keeps_its_work_and_can_be_emptied(start_server):
    server = start_server(env=released_env(), workspace_quota_bytes=2**20, drain_seconds=0.5)
    with server.client() as client:
        ws = client.workspace("tight")
        box = ws.sandbox(memory_mb=32)
        with pytest.raises(moorage.ExecError, match="quota"):
            box.run("head -c 2000000 /dev/zero > big; echo findings > report.md")
        server.upgrade()
        with pytest.raises(moorage.FailedPreconditionError, match=r"its last changes.*quota"):
            box.pause()
        assert box.run("rm big; cat /dev/zero > /tmp/big").end == "disk_full"
        ws.write("late", bytes(100_000))
        freeing = box.run("rm /tmp/big")
        assert (freeing.exit_code, freeing.stale_files, "100,009 bytes" in freeing.detail) == (0, True, True)
        after = box.run("cat report.md; wc -c < late")
        assert (after.stdout, after.stale_files, after.machine_replaced) == (
            b"findings\n100000\n",
            False,
            False,
        )
