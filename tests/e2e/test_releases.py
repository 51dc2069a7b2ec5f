"""Whole installations as each release left them. They must open for ever, so no fixture is made again."""

import contextlib
import json
import re
import sqlite3
from pathlib import Path

import pytest
from alembic import command
from sqlalchemy import MetaData, create_engine, func, select
from sqlmodel import Session

from moorage import Client
from moorage_server.db.migrate import alembic_config
from moorage_server.identity import new_id
from tests.runner.scripted_model import Say, ScriptedModel

FIXTURES = Path(__file__).parents[1] / "fixtures"
KEYS = ["the fixtures' key, which guards nothing"]
COUNT = "seq 20000; echo set-up > ~/.kept; export COLOUR=teal; cat notes.txt > copy.txt; exit 3"
KEEP_ALL = {
    f"{kind}retention_seconds": 10**10 for kind in ("", "sandbox_", "conversation_", "ledger_", "audit_")
}


def load_sqlite(fixture, path):
    # Another id, or the two backends' servers would take each other's machines for orphans.
    dump = re.sub(r"'i-[0-9a-f]{20}'", f"'{new_id('i')}'", (fixture / "database.sql").read_text())
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript(dump)


def copy_to_postgres(path, url):
    """Into the schema of that release, as its own migrations made it."""
    source, target = create_engine(f"sqlite:///{path}"), create_engine(url.replace("://", "+psycopg://"))
    with source.connect() as reading, Session(target) as session:
        (old := MetaData()).reflect(reading)
        command.upgrade(alembic_config(session), reading.scalar(select(old.tables["alembic_version"])))
        (new := MetaData()).reflect(session.connection())
        for table in new.sorted_tables:
            rows = reading.execute(select(old.tables[table.name])).mappings().all()
            if rows and table.name != "alembic_version":
                session.execute(table.insert(), rows)
                if (counter := table.autoincrement_column) is not None:
                    sequence = func.pg_get_serial_sequence(table.name, counter.name)
                    session.execute(select(func.setval(sequence, func.max(counter))))
        session.commit()
    source.dispose()
    target.dispose()


@pytest.fixture
def facts(number, backend, tmp_path):
    fixture = FIXTURES / f"release-{number}"
    if backend.s3 is None:
        load_sqlite(fixture, backend.database.removeprefix("sqlite:///"))
    else:
        load_sqlite(fixture, tmp_path / "old.db")
        copy_to_postgres(tmp_path / "old.db", backend.database)
    for path in (fixture / "store").rglob("*"):
        if path.is_file():
            key, place = path.relative_to(fixture / "store"), backend.store.partition("://")[2]
            if backend.s3 is None:
                Path(place, key).parent.mkdir(parents=True, exist_ok=True)
                Path(place, key).write_bytes(path.read_bytes())
            else:
                bucket, _, prefix = place.partition("/")
                backend.s3.client.put_object(Bucket=bucket, Key=f"{prefix}/{key}", Body=path.read_bytes())
    return json.loads((fixture / "facts.json").read_text())


@pytest.fixture
def model():
    with ScriptedModel() as model:
        yield model


@pytest.fixture
def server(facts, start_server, model):
    # The leases ran out long ago, while no replica was up.
    return start_server(
        models={"scripted": model.settings()}, encryption_keys=KEYS, lease_grace_seconds=600, **KEEP_ALL
    )


@pytest.mark.parametrize("number", [1, 2])
def test_it_opens_whole_and_carries_on(facts, server, model):
    with server.client() as operator:
        assert operator.admin.budget(tenant="acme").limit.memory_mb == 4096
        assert "CreateToken" in [event.action for event in operator.admin.audit(tenant="acme")]
    with Client(server.address, token=facts["token"]) as client:
        check_files(client)
        check_sandbox(client.sandbox(facts["conversation"]))
        check_conversation(client.conversation(facts["conversation"]), model, facts["instructions"])
        assert client.run(facts["run"]).info().status.state == "completed"
        [agent] = client.agents(sandbox=facts["agent_sandbox"], include_ended=True)
        assert client.sandbox(agent.sandbox_id).exec(agent.id).wait().stdout == b"heard this\n"
        usage = [record for record in client.usage() if record.work.conversation_id == facts["conversation"]]
        assert sum(record.usage.input_tokens for record in usage) == 300
        assert {"one/n", "two/n"} <= {artifact.path for artifact in client.artifacts()}


@pytest.mark.parametrize("number", [2])
def test_so_does_what_release_2_added(facts, server, model):
    with server.client() as operator:
        assert operator.admin.quota(tenant="acme").max_workspaces == 50
        [total] = [total for total in operator.admin.usage(tenant="acme") if not total.model]
        assert total.machine_seconds > 0
    with Client(server.address, token=facts["token"]) as client:
        assert [upstream.url for upstream in client.upstreams()] == ["https://crm.example.org/"]
        assert [info.name for info in client.workspaces(labels={"team": "data"})] == ["machine", "sibling"]
        check_machine(client.sandbox("kept"))
        with client.workspace("new").sandbox(template="tools") as box:
            assert box.run("cat ~/.tool; echo $COLOUR").stdout == b"prepared\nplum\n"
        check_second_merge(client.workspace("machine"), client.workspace("sibling"))
        check_approval(client, model, **facts["waiting"])


def check_machine(box):
    seen = box.run("until test -s /tmp/web; do sleep .05; done; cat ~/.tool /data/rows.csv; echo $CRM_KEY")
    assert seen.stdout == b"spoilt\nnorth,17\nkept-encrypted\n"
    box.rollback("clean")
    assert box.run("cat ~/.tool").stdout == b"prepared\n"


def check_second_merge(ws, sibling):
    """Without the record of the first, the first lines would conflict."""
    ws.write("list.txt", "first\ntwo\nthree\n")
    sibling.write("list.txt", "ONE\ntwo\nTHREE\n")
    ws.merge(sibling)
    assert ws.read("list.txt") == b"first\ntwo\nTHREE\n"


def check_approval(client, model, conversation, turn, instructions):
    model.scripts[instructions] = model.script(Say("Written."))
    talk = client.conversation(conversation)
    [call] = talk.calls(waiting_only=True)
    talk.approve(call.id)
    assert client.turn(turn).wait(60).status.state == "completed"
    assert (talk.info().title, client.workspace("chat").read("approved.txt")) == ("Waiting", b"yes\n")


def check_files(client):
    ws = client.workspace("project", create=False)
    assert (ws.read("notes.txt"), ws.read("notes.txt", revision="v1")) == (b"second\n", b"first\n")
    assert client.workspace("twin", create=False).read("notes.txt") == b"second\n"
    assert (ws.read("two/n"), ws.read("by-tool.txt")) == (b"1\n", b"tool\n")


def check_sandbox(box):
    again = box.run(COUNT, exec_id="count", shell="main", track_reads=True)
    assert (again.exit_code, again.stdout) == (3, b"".join(b"%d\n" % n for n in range(1, 20001)))
    assert ([change.path for change in again.changes], again.reads.paths) == (["copy.txt"], ["notes.txt"])
    assert box.info().lease.state == "idle"  # so that ran nothing
    resumed = box.run("cat ~/.kept copy.txt; echo $COLOUR; touch ref/x", shell="main")
    assert (resumed.stdout, resumed.exit_code) == (b"set-up\nsecond\nteal\n", 1)


def check_conversation(conversation, model, instructions):
    [attachment] = conversation.attachments()
    assert "south,25" in conversation.call("read_file", {"path": attachment.working_path}).text
    written = conversation.get_call("call-1")
    again = conversation.call("write_file", {"path": "by-tool.txt", "content": "tool\n"}, call_id="call-1")
    assert again == written
    script = model.scripts[instructions] = model.script(Say("Still two."))
    assert conversation.start_turn("And now?").wait(60).status.state == "completed"
    [request] = script.requests
    assert request.texts[0].startswith("How many rows?")
    assert request.results[0].startswith("2 attachments/")
