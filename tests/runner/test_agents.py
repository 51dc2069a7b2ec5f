import os
import threading

import pytest

from moorage import AlreadyExistsError, Attachment, FailedPreconditionError, NotFoundError, UnavailableError
from moorage.v1 import runner_pb2 as pb
from moorage.v1.runner_pb2_grpc import RunnerServiceStub
from tests.runner.samples import sha256
from tests.runner.test_turns import FILES
from tests.support.waiting import wait_until


@pytest.fixture
def server(cloud_server):
    """The crash test below runs on the other backend."""
    return cloud_server


@pytest.fixture
def ws(client, ws):
    yield ws
    for info in client.sandboxes(workspace=ws.name):
        client.sandbox(info.id).stop()


def tree(ws):
    return [entry.path for entry in ws.list("", recursive=True)]


def test_an_agent_gets_its_inputs_and_rules_and_can_be_attached_to(client, ws, name):
    agent = ws.spawn(
        'read word; sha256sum $MOORAGE_ATTACHMENTS; touch attachments/x; echo "$word"',
        sandbox=name,
        attachments=FILES,
        read_only=["/attachments/**"],
    )
    assert (agent.latest.running, agent.latest.working_directory) == (True, "/workspace")
    assert {(d.outcome, d.reason) for d in agent.deliveries} == {("workspace_only", "harness_cannot_carry")}

    with client.agent(name).attach() as attach:
        attach.write(b"hello\n")
        output = b"".join(chunk.data for chunk in attach.output()).decode()

    for file, delivery in zip(FILES, agent.deliveries, strict=True):
        assert f"{sha256(file.source)}  {delivery.working_path}" in output
    assert "Read-only file system" in output
    assert "hello" in output
    wait_until(lambda: agent.info().exit_code == 0)


def test_agents_are_named_listed_and_stopped(client, ws, name):
    first = ws.spawn(["cat"], sandbox=name, confirm=0)
    with pytest.raises(AlreadyExistsError):
        ws.spawn(["cat"], sandbox=name)
    second = ws.spawn(["cat"], sandbox=first.sandbox_id, name="reviewer", confirm=0)
    with pytest.raises(AlreadyExistsError, match="rules"):
        ws.spawn(["cat"], sandbox=first.sandbox_id, name="confined", read_only=True)
    assert [info.id for info in client.agents(sandbox=name)] == [first.id, second.id]
    with pytest.raises(FailedPreconditionError, match="agent, reviewer"):
        client.agent(name)

    assert not client.agent(name, "agent").stop().running
    assert client.agent(name).id == second.id
    assert len(client.agents(sandbox=name, include_ended=True)) == 2
    with pytest.raises(NotFoundError):
        client.agent(name, "nobody")


def test_an_agent_that_has_already_ended_well_is_not_said_to_run(client, ws):
    info = ws.spawn(["true"], confirm=60).latest
    assert (info.running, info.exit_code) == (False, 0)


def test_inputs_are_found_from_any_directory_and_beside_any_subtrees(ws):
    ws.write("part/own", b"")
    ws.write("other/unseen", b"")
    inputs = [Attachment(b"the brief\n", "brief.txt")]
    agent = ws.spawn('cat "$MOORAGE_ATTACHMENTS"; ls ..', attachments=inputs, subtrees=["part"], cwd="part")
    assert agent.exec().wait().stdout == b"the brief\nattachments\npart\n"


def test_a_repeated_stop_spares_the_next_agent_of_that_name(client, ws, name):
    request = pb.StopAgentRequest(sandbox_id=name, name="agent", request_id=name)
    stop = client.transport.stub(RunnerServiceStub).StopAgent
    first = ws.spawn(["cat"], sandbox=name, confirm=0)
    client.transport.call(stop, request)
    second = ws.spawn(["cat"], sandbox=name, confirm=0)
    assert client.transport.call(stop, request).agent.id == first.id
    assert second.info().running


def test_a_retry_spawns_no_second_agent(client, ws):
    request = pb.SpawnAgentRequest(
        spec={"workspace": ws.name}, command={"argv": ["cat"]}, confirm={}, request_id=ws.name
    )
    spawn = RunnerServiceStub(client.transport.channel).SpawnAgent
    first, again = (client.transport.upload(spawn, lambda: [request]) for _ in range(2))
    assert first == again
    assert len(client.sandboxes(workspace=ws.name)) == 1


def test_a_failed_spawn_removes_all_that_it_made(client, name):
    with pytest.raises(FailedPreconditionError, match=r"exit code 127.*no-such-agent"):
        client.workspace(name, create=False).spawn(["no-such-agent"], attachments=FILES, confirm=60)
    assert client.sandboxes(workspace=name) == []
    assert name not in [info.name for info in client.workspaces()]


def test_a_failed_spawn_removes_nothing_else(client, ws, name, tmp_path):
    earlier = Attachment(b"earlier", "a.txt", id="earlier")
    ws.deliver([earlier])
    before = tree(ws)
    neighbour = ws.spawn(["cat"], sandbox=name, name="neighbour", confirm=0)
    for command, inputs in [("exit 3", []), ("cat", [tmp_path / "missing"])]:
        with pytest.raises(FailedPreconditionError):
            ws.spawn(command, sandbox=name, attachments=[earlier, FILES[0], *inputs], confirm=60)
    with pytest.raises(AlreadyExistsError, match="rules"):
        ws.spawn("cat", sandbox=name, attachments=FILES, read_only=["/ref/**"])
    assert (tree(ws), [record.id for record in ws.attachments()]) == (before, ["earlier"])
    assert client.agents(sandbox=name, include_ended=True) == [neighbour.info()]
    assert neighbour.latest.running


@pytest.mark.parametrize("backend", ["embedded"], indirect=True)
def test_a_crash_undoes_a_half_made_spawn_and_spares_a_running_agent(start_server, tmp_path):
    server = start_server(claim_seconds=2, exec_hold_seconds=0)
    os.mkfifo(pipe := tmp_path / "slow")
    with server.client() as client:
        running = client.workspace("kept").spawn(["cat"], ttl=10, confirm=0)
        failures = []

        def spawn():
            with pytest.raises(UnavailableError) as failure:
                client.workspace("half", create=False).spawn(["cat"], attachments=[FILES[0], pipe])
            failures.append(failure.value.reason)

        (spawner := threading.Thread(target=spawn)).start()
        with pipe.open("wb"):
            wait_until(lambda: client.sandboxes(workspace="half") and client.workspace("half").attachments())
            server.kill()
        spawner.join()
        server.start()
        wait_until(lambda: [info.name for info in client.workspaces()] == ["kept"], "the spawn to be undone")
        assert failures == ["SERVER_UNREACHABLE"]
        # That took longer than the other's TTL, which nobody but the server renewed.
        assert [info.id for info in client.sandboxes()] == [running.sandbox_id]
        assert running.info().running
