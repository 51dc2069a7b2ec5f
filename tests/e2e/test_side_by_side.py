"""What sandbox/upgrades.py says of a replica of the release beside one of today's.

Take-overs are in test_upgrade.py, and page tokens in tests/files/test_page_tokens.py.
"""

import collections
import functools
import itertools
from types import SimpleNamespace

import grpc
import psycopg
import pytest

from moorage import FailedPreconditionError, Step
from moorage.v1.workspace_pb2 import WatchRequest
from tests.conftest import _servers
from tests.files.helpers import plain_stub
from tests.runner.scripted_model import ScriptedModel, use
from tests.support.backend import Backend
from tests.support.release import released_env
from tests.support.waiting import wait_until
from tests.support.wire import Wire

QUOTA_BYTES = 2**20
# Fingerprints cover these, so every field has a value, and the text needs quoting.
TEXT = 'it\'s "Zoë"\n\\ \u200b😀'
MINUTE = {"seconds": 60}
SIZE = {"cpu": 0.5, "memory_mb": 300}
COMMAND = {
    "argv": ["sh", "-c", "cat", TEXT],
    "cwd": "/tmp",
    "env": {"B": TEXT, "A": "1"},
    "timeout": {"seconds": 200, "nanos": 500_000_000},
    "stdin_open": True,
    "output_limit": 5000,
    "track_reads": True,
}


def sandbox_spec(workspace):
    return {
        "workspace": workspace,
        "template": "default",
        "rules": {"read_only": ["/ref/**", "/docs/**"]},
        "network": {"hosts": ["b.invalid", "a.invalid"]},
        "env": {"B": TEXT, "A": "1"},
    }


@pytest.fixture(scope="module")
def model():
    with ScriptedModel() as model:
        yield model


@pytest.fixture(scope="module")
def replicas(s3, postgres, model, tmp_path_factory):
    settings = {
        "models": {"m": model.settings()},
        "import_sources": [f"s3://{s3.bucket}/to-import"],
        "budget_memory_mb": 1_000_000,
        "workspace_quota_bytes": QUOTA_BYTES,
        "drain_seconds": 0.5,
    }
    with (
        _servers(Backend.cloud(s3, postgres), tmp_path_factory.mktemp("home")) as start,
        Wire(start(env=released_env(), **settings)) as old,
        Wire(start(**settings)) as new,
    ):
        yield SimpleNamespace(old=old, new=new)


@pytest.fixture(params=["old, then new", "new, then old"])
def pair(request, replicas):
    return [getattr(replicas, age) for age in request.param.split(", then ")]


@pytest.fixture
def signals(pair, name):
    """Waits for topics from one of the pair. Waiters also poll, so a renamed signal would only slow them."""
    with psycopg.connect(pair[0].server.backend.database, autocommit=True) as database:
        database.execute("LISTEN moorage")
        senders = collections.defaultdict(list)

        def who_sent(topic):
            for notice in database.notifies(timeout=0.01):
                sender, heard = notice.payload.split(" ", 1)
                senders[heard].append(sender)
            return senders[topic]

        ids = []
        for number, replica in enumerate(pair):
            replica.call("EnsureWorkspace", workspace=(mark := f"{name}-mark{number}"))
            replica.call("WriteText", workspace=mark, path="a")
            [(workspace_id,)] = database.execute("SELECT id FROM workspace WHERE name = %s", [mark])
            ids.append(wait_until(functools.partial(who_sent, f"workspace:{workspace_id}"))[0])

        def signals(replica, *topics):
            for topic in topics:
                wait_until(lambda topic=topic: ids[pair.index(replica)] in who_sent(topic), topic)

        yield signals


@pytest.fixture
def retried(pair, name):
    """Sends a request to one replica and again to the other, whose answer, or its `same` part, must agree."""
    first, second = pair
    sent = []

    def retried(rpc, same=lambda answer: answer, /, **fields):
        sent.append(request_id := f"{name}-{len(sent)}")
        answer = first.call(rpc, request_id=request_id, **fields)
        assert same(second.call(rpc, request_id=request_id, **fields)) == same(answer), rpc
        # Some calls would answer alike if they ran twice. This shows that the id itself is known.
        if rpc != "SpawnAgent":  # whose ids are kept apart
            with pytest.raises(grpc.RpcError, match="was used for another request"):
                second.call("CreateTenant", name="never-made", request_id=request_id)
        return answer

    return retried


def test_a_change_to_files_is_retried_on_the_other(retried, pair, name, s3):
    pair[0].call("EnsureWorkspace", workspace=name)
    s3.client.put_object(Bucket=s3.bucket, Key="to-import/file", Body=b"imported")
    write = {"path": "a", "mode": 0o600, "modify_time": {"seconds": 5, "nanos": 7}, "if_absent": True}
    operations = [
        {"make_directory": {"path": "c", "mode": 0o700, "modify_time": {"seconds": 5}}},
        {"copy": {"source": "a", "destination": "c/a"}},
        {"move": {"source": "c/a", "raw_destination": b"c/\xff"}},
        {"symlink": {"path": "c/link", "target": "../a", "modify_time": {"seconds": 5}}},
        {"change_mode": {"path": "a", "mode": 0o644}},
        {"delete": {"path": "absent", "missing_ok": True}},
        {"write": {"path": "c/new"}},
    ]
    parts = [*({"operation": each} for each in operations), {"data": b"\0'\xff"}]
    for rpc, fields in [
        ("WriteFile", {"write": write, "data": b"\0'\xff", "finish": True}),
        ("WriteText", {"path": "Zoë's", "text": TEXT}),
        ("EditFile", {"path": "Zoë's", "old_text": "Zoë", "new_text": TEXT, "replace_all": True}),
        ("MakeDirectory", {"path": "d", "if_absent": True, "no_parents": True}),
        ("CopyFile", {"source": "a", "destination": "d/b", "if_absent": True}),
        ("MoveFile", {"source": "d/b", "destination": "d/c", "if_absent": True}),
        ("MakeSymlink", {"path": "link", "target": "a", "overwrite": True}),
        ("ChangeMode", {"path": "a", "mode": 0o755}),
        ("Commit", {"parts": parts, "message": "Zoë's", "finish": True}),
        ("DeleteFile", {"path": "d", "recursive": True}),
        ("ImportFiles", {"path": "in", "source": f"s3://{s3.bucket}/to-import"}),
        ("CreateSnapshot", {"name": "v1", "at": {"revision": 2}}),
        ("Restore", {"at": {"snapshot": "v1"}, "paths": ["a", "Zoë's"]}),
        ("Restore", {"at": {"revision": 1}}),
        ("DeleteSnapshot", {"name": "v1"}),
    ]:
        retried(rpc, workspace=name, **fields)
    retried(
        "ForkWorkspace", lambda it: it.workspace.name, workspace=name, name=f"{name}-2", at={"revision": 2}
    )
    retried("DeleteWorkspace", workspace=f"{name}-2")
    assert pair[1].call("GetWorkspace", workspace=name).workspace.revision == 13


def test_an_operators_change_is_retried_on_the_other(retried, pair, name, signals):
    retried("CreateTenant", name=name)
    retried("SetBudget", tenant=name, cpu=1.5, memory_mb=2000)
    retried("SetBudget", tenant=name, use_settings=True)
    grant = {"tenant": name, "role": "ROLE_MEMBER", "read_only": True, "workspace": "w"}
    retried("CreateToken", lambda it: it.token.id, name="ci", grant=grant, ttl=MINUTE)
    signals(pair[0], "admission")


def test_a_lease_and_its_commands_are_retried_on_the_other(retried, pair, name):
    asked = {"spec": sandbox_spec(name), "size": SIZE, "labels": {"b": "2", "a": "ë"}, "no_queue": True}
    plain = retried("AcquireLease", lambda it: it.lease.id, spec={"workspace": name}).lease.id
    asked |= {"name": name, "ttl": {"seconds": 300}}
    sandbox = retried("EnsureSandbox", lambda it: it.sandbox.id, **asked).sandbox
    box, lease = sandbox.id, sandbox.lease.id

    for replica in pair:
        ran = replica.call(
            "RunCommand", sandbox_id=box, exec_id="once", line="cat >>runs; cat runs", stdin="x"
        )
        assert ran.stdout == "x"
        replica.call("StartExec", sandbox_id=box, exec_id="full", command=COMMAND, stdin=b"\xff")
        terminal = {"line": "cat", "terminal": {"rows": 10, "columns": 20}}
        replica.call("StartExec", sandbox_id=box, exec_id="terminal", command=terminal)
        replica.call("StartExec", sandbox_id=box, exec_id="shell", command={"line": "true", "shell": "main"})
    with pytest.raises(grpc.RpcError, match="was used for another command"):
        pair[1].call("RunCommand", sandbox_id=box, exec_id="once", line="true")

    assert pair[1].call("PollExec", sandbox_id=box, exec_id="full", wait=MINUTE).output.chunks
    retried("SignalExec", sandbox_id=box, exec_id="full", signal=18)
    retried("PauseLease", lambda it: it.lease.state, lease_id=lease, force=True, wait=MINUTE)
    retried("ResumeLease", lambda it: it.lease.id, lease_id=lease)
    for lease_id in plain, lease:
        pair[1].call("ReleaseLease", lease_id=lease_id)


def test_the_runners_work_is_retried_on_the_other(retried, pair, name, model, signals):
    script = model.script(use("ask"))
    spec = {
        "instructions": script.instructions,
        "model": "m",
        "abilities": {"images": True},
        "tools": ["execute_command"],
        "host_tools": [{"name": "ask", "description": TEXT, "input_schema_json": '{"type": "object"}'}],
        "sandbox": sandbox_spec(name),
        "size": SIZE,
    }
    limits = {"max_rounds": 5, "max_tokens": 100_000}
    talk = retried("CreateConversation", lambda it: it.conversation.id, spec=spec).conversation.id
    call = {"call_id": "once", "name": "execute_command", "arguments_json": '{"command": "echo $$ >>runs"}'}
    for replica in pair:
        replica.call("CallTool", conversation_id=talk, wait=MINUTE, **call)
    assert len(pair[1].call("ReadText", workspace=name, path="runs").text.splitlines()) == 1

    turn = retried("StartTurn", lambda it: it.turn.id, conversation_id=talk, text=TEXT, limits=limits).turn.id
    for rpc in "HoldTurn", "ResumeTurn":
        retried(rpc, lambda it: it.turn.id, turn_id=turn)
    retried("DeleteConversation", lambda it: None, conversation_id=talk)

    steps = [
        {"name": "wait", "command": "sleep 200", "write_prefix": "out", "timeout": MINUTE, "size": SIZE},
        {"name": "think", "depends_on": ["wait"], "prompt": TEXT, "model": "m", "limits": limits},
    ]
    run = retried("StartRun", lambda it: it.run.id, spec=spec, steps=steps).run.id
    for rpc in "HoldRun", "ResumeRun":
        retried(rpc, lambda it: it.run.id, run_id=run)
    pair[1].call("StopRun", run_id=run)

    spawn = {"spec": sandbox_spec(name), "size": SIZE, "command": COMMAND, "confirm": {"nanos": 10**8}}
    attached = {
        "attachments": [{"id": "a", "name": "Zoë's.txt", "size": 1}],
        "data": {"data": b"x", "end": True},
    }
    agent = retried(
        "SpawnAgent", lambda it: it.agent.id, name="a", sandbox_name=name, **spawn, **attached
    ).agent
    retried("StopAgent", lambda it: it.agent.id, sandbox_id=agent.sandbox_id, name="a")
    signals(pair[0], "jobs", f"conversation:{talk}", f"turn:{turn}", f"run:{run}", f"agent:{agent.id}")


def test_a_command_reaches_the_sandbox_that_the_other_drives(pair, name, signals):
    driver, other = pair
    box = driver.call("EnsureSandbox", name=name, spec={"workspace": name}, wait=MINUTE).sandbox.id
    other.call("WriteText", workspace=name, path="from-afar", text="hello")
    assert other.call("RunCommand", sandbox_id=box, exec_id="e", line="tee copy <from-afar").stdout == "hello"
    assert other.call("ReadText", workspace=name, path="copy").text == "hello"
    signals(other, f"driver:{box}")
    signals(driver, f"lease:{box}", f"exec:{box}:e")
    other.call("StopSandbox", sandbox_id=box, wait=MINUTE)


def test_the_old_ignores_if_revision(replicas, name):
    replicas.new.call("EnsureWorkspace", workspace=name)

    def commit(replica, path, **fields):
        parts = [{"operation": {"write": {"path": path}}}]
        return replica.call("Commit", workspace=name, parts=parts, finish=True, **fields).revision

    assert commit(replicas.new, "a", if_revision=0, request_id=name) == 1
    with pytest.raises(grpc.RpcError, match="was used for another request"):
        commit(replicas.old, "a", if_revision=0, request_id=name)
    with pytest.raises(grpc.RpcError, match="at revision 1, not 0"):
        commit(replicas.new, "b", if_revision=0)
    assert commit(replicas.old, "b", if_revision=0) == 2


def test_neither_passes_over_an_option_that_only_the_new_knows(replicas, name):
    for age, reason in (("old", "SERVER_TOO_OLD"), ("new", "UPGRADE_UNFINISHED")):
        with getattr(replicas, age).server.client() as client, client.workspace(name).sandbox() as box:
            ws = client.workspace(name)
            for attempt in (
                functools.partial(ws.sandbox, image="127.0.0.1:1/app"),
                functools.partial(ws.sandbox, root=True),
                functools.partial(ws.conversation, root=True),
                functools.partial(ws.conversation, approve=["write_file"]),
                functools.partial(ws.conversation, sandbox=box),
                functools.partial(ws.start_run, [Step("a", command="true")], approve=["execute_command"]),
                functools.partial(box.run, "true", user="sandbox"),
            ):
                with pytest.raises(FailedPreconditionError) as raised:
                    attempt()
                assert raised.value.reason == reason
            assert [found.id for found in client.sandboxes(workspace=name)] == [box.id]


def test_the_old_sends_no_heartbeats(replicas, name):
    replicas.new.call("EnsureWorkspace", workspace=name)
    request = WatchRequest(workspace=name, heartbeat_interval={"seconds": 1})
    with plain_stub(replicas.old.server) as old, plain_stub(replicas.new.server) as new:
        from_old = old.Watch(request)
        beats = (message for message in new.Watch(request) if message.heartbeat)
        next(beats), next(beats)
        replicas.new.call("WriteText", workspace=name, path="a")
        until_the_change = itertools.takewhile(lambda message: not message.changes, from_old)
        assert not any(message.heartbeat for message in until_the_change)


@pytest.mark.parametrize("age", ["old", "new"])
def test_only_a_new_driver_refuses_a_pause_that_would_lose_work(replicas, name, age):
    driver = getattr(replicas, age)
    sandbox = driver.call("EnsureSandbox", name=name, spec={"workspace": name}, wait=MINUTE).sandbox
    driver.call("RunCommand", sandbox_id=sandbox.id, line=f"yes | head -c {QUOTA_BYTES + 1} > big")
    replicas.old.call("PauseLease", lease_id=sandbox.lease.id, wait={"seconds": 2})
    kept = driver.call("RunCommand", sandbox_id=sandbox.id, line="rm big").exec.exit_code == 0
    assert kept == (age == "new")
    driver.call("StopSandbox", sandbox_id=sandbox.id)
