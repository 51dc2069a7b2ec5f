import hashlib

import pytest

from tests.languages.probe import fails
from tests.support.waiting import wait_until


@pytest.fixture
def spawn(probe, client, name):
    def spawn(line, attachments=(), **command):
        request = {"spec": {"workspace": name}, "command": {"line": line, **command}, "confirm": "0.1s"}
        return probe.begin("spawn", request, attachments=attachments)

    yield spawn
    for box in client.sandboxes(workspace=name):
        client.sandbox(box.id).stop()


def test_an_agent_is_spawned_once_found_and_driven(probe, spawn, lose_reply, client, name):
    line = 'read question; echo "$question"; cat "$MOORAGE_ATTACHMENTS"'
    agent = lose_reply(
        lambda: spawn(line, [{"text": "the brief", "name": "brief.txt"}]),
        lambda: [agent for agent in client.agents() if agent.workspace == name],
    )
    [box] = client.sandboxes(workspace=name)
    assert (agent.value["agent"]["sandboxId"], agent.value["attachments"][0]["size"]) == (box.id, "9")
    attach = probe.do("agent", sandboxId=box.id).do("attach")
    attach.do("write", content={"text": "go\n"})
    assert attach.do("output").output == b"go\nthe brief"
    with fails("STDIN_CLOSED"):
        ended = agent.do("attach")
        for _ in range(100):
            ended.do("write", content={"text": "late"})


def test_a_spawn_with_a_missing_input_leaves_nothing(spawn, client, name, tmp_path):
    with fails("ATTACHMENT_FAILED"):
        spawn("cat", [{"path": tmp_path / "absent"}]).done()
    assert client.sandboxes(workspace=name) == []


def test_an_attach_loses_and_repeats_no_byte_across_cuts(spawn, relay, client, ws, large_file):
    attach = spawn("tee -p /tmp/copy; cp /tmp/copy copy").done().do("attach")
    output = attach.begin("output")
    writing = attach.begin("write", content={"path": large_file})
    for count in (1, 3, 5):
        output.until(lambda _, count=count: len(output.output) >= count << 20)
        relay.cut()
    writing.done()

    relay.lose_replies()  # taken, and never acknowledged
    writing = attach.begin("write", content={"text": "last"})
    expected = large_file.read_bytes() + b"last"
    box = client.sandbox(client.sandboxes(workspace=ws.name)[0].id)
    wait_until(lambda: box.run("wc -c </tmp/copy").stdout == b"%d\n" % len(expected))
    relay.cut()
    writing.done()
    attach.do("closeWrite")

    assert output.value == len(expected)
    assert len({hashlib.sha256(data).digest() for data in (expected, output.output, ws.read("copy"))}) == 1


def test_drivers_viewers_and_detaching(spawn):
    agent = spawn("cat").done()
    first, viewer = agent.do("attach"), agent.do("attach", viewOnly=True)
    with fails("NOT_THE_DRIVER"):
        viewer.do("write", content={"text": "no"})
    first.do("write", content={"text": "a"})
    offset = first.do("output", limit=1).value

    second = agent.do("attach", offset=offset)
    second.do("write", content={"text": "b"})
    third = agent.do("attach", offset=offset)
    with fails("DRIVER_DISPLACED") as displaced:
        second.do("write", content={"text": "no"})
    assert displaced.value.code == "ABORTED"
    third.do("write", content={"text": "c"})
    output = third.begin("output").until_output(b"c")
    agent.do("stop")
    assert (output.done().output, viewer.do("output").output) == (b"bc", b"abc")


def test_a_driver_knows_where_the_replay_ends(spawn, relay):
    agent = spawn("echo before; cat").done()
    agent.do("output", limit=1)
    attach = agent.do("attach")
    output = attach.begin("output")
    attach.do("write", content={"text": "one"})
    output.until_output(b"one")
    relay.cut()  # what is written during an outage is no replay
    attach.do("write", content={"text": "two"})
    assert attach.do("replayEnd").value == len("before\n")


def test_a_terminal_is_resized(spawn):
    line = "trap 'stty size; exit' WINCH; stty size; while sleep .05; do :; done"
    attach = spawn(line, terminal={"rows": 30, "columns": 90}).done().do("attach")
    output = attach.begin("output").until_output(b"30 90")
    attach.do("resize", rows=45, columns=150)
    assert output.done().output == b"30 90\r\n45 150\r\n"


def test_attaching_to_nothing_is_refused(probe, box):
    with fails("EXEC_NOT_FOUND"):
        probe.do("exec", sandboxId=box.id, execId="absent").do("attach")
