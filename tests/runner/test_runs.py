import threading

import pytest

from moorage import FailedPreconditionError, InvalidArgumentError, Step
from tests.runner.scripted_model import Refuse, Say, use
from tests.support.waiting import wait_until

UNTIL_GO = "until [ -e go ]; do sleep .05; done"


@pytest.fixture
def server(model_server):
    return model_server


def states(info):
    return {name: step.status.state for name, step in info.steps.items()}


def test_steps_start_when_their_dependencies_are_done_each_with_its_own_lease_and_prefix(client, ws, model):
    script = model.script(
        Say(calls=[("write_file", {"path": "left/n", "content": "0"}), ("read_file", {"path": "left/n"})]),
        use("write_file", path="report/sum.txt", content="3"),
        Say("It is 3."),
    )
    # Each waits for the other's file, so they must run side by side.
    meet = 'echo {} > "$MOORAGE_STEP_DIRECTORY/n"; until [ -e {}/n ]; do sleep .05; done; ! touch x'
    steps = [
        Step("add", prompt="Add them.", depends_on=["left", "right"], write_prefix="report"),
        Step("left", command=meet.format(1, "right")),
        Step("right", command=meet.format(2, "left")),
    ]
    info = ws.start_run(steps, model="openai", instructions=script.instructions).wait(120)

    assert info.status.state == "completed", info
    assert info.steps["add"].text == "It is 3."
    assert "The step left is done, and its files are under /workspace/left" in script.requests[0].texts[0]
    refused, read = script.requests[1].results
    assert ("Error" in refused, read) == (True, "1\t1")
    assert ws.read("report/sum.txt") == b"3"
    wait_until(lambda: not client.sandboxes(workspace=ws.name), "the leases to be released")
    sandboxes = client.sandboxes(labels={"moorage/run": info.id}, include_released=True)
    assert {box.lease.owner for box in sandboxes} == {
        info.steps[name].conversation_id for name in ("left", "right")
    }

    def artifacts():
        return sorted(artifact.path for artifact in client.artifacts() if artifact.work.run_id == info.id)

    wait_until(lambda: len(artifacts()) == 3, "the artifacts")
    assert artifacts() == ["left/n", "report/sum.txt", "right/n"]


def test_a_failed_step_skips_what_depends_on_it_and_spares_the_rest(ws):
    steps = [
        Step("bad", command="exit 7"),
        Step("child", command="true", depends_on=["bad"]),
        Step("grandchild", command="true", depends_on=["child", "other"]),
        Step("other", command="true"),
    ]
    info = (run := ws.start_run(steps)).wait(120)
    assert states(info) == {
        "bad": "failed",
        "child": "skipped",
        "grandchild": "skipped",
        "other": "completed",
    }
    assert (info.status.state, info.status.detail) == ("failed", "step bad: [Exit code 7.]")
    with pytest.raises(FailedPreconditionError):
        run.resume()


@pytest.mark.parametrize(
    ("steps", "problem"),
    [
        ([Step(a, command="true", depends_on=b) for a, b in ("ab", "bc", "ca")], "wait for each other"),
        ([Step("a", command="true", depends_on="a")], "a -> a"),
        ([Step("a", command="true", depends_on="b")], "no step"),
        ([Step("a", command="true")] * 2, "two steps"),
        ([Step("a", command="true", prompt="Go.")], "not both"),
        ([Step("a", command="true", model="openai")], "no model"),
        ([Step("../a", command="true")], "cannot name"),
        ([Step("a", command="true", write_prefix="elsewhere")], "outside the plan's"),
        ([], "needs a step"),
    ],
)
def test_a_bad_plan_is_refused(ws, steps, problem):
    with pytest.raises(InvalidArgumentError, match=problem):
        ws.start_run(steps, write_prefix="out")


def test_a_run_pauses_with_its_turn_and_is_held_and_resumed(client, ws, model):
    script = model.script(
        Refuse(429, "insufficient_quota"), Say("Slow", gate=(gate := threading.Event())), Say("Done.")
    )
    steps = [Step("think", prompt="Think."), Step("then", prompt="Again.", depends_on=["think"])]
    script.steps.append(Say("Done again."))
    run = ws.start_run(steps, model="openai", instructions=script.instructions)
    assert run.wait(120).status.reason == "BILLING_REFUSED"
    assert run.id in [info.id for info in client.runs(active_only=True)]
    run.resume()
    wait_until(lambda: len(script.requests) == 2)
    held = run.hold()
    gate.set()
    assert (held.status.reason, states(held)) == ("HELD", {"think": "paused", "then": "pending"})
    run.resume()
    assert [step.text for step in run.wait(120).steps.values()] == ["Done.", "Done again."]


def test_a_stopped_run_ends_its_commands_and_gives_back_its_leases(client, ws):
    run = ws.start_run(
        [Step("long", command="sleep 1000"), Step("next", command="true", depends_on=["long"])]
    )
    wait_until(lambda: [box for box in client.sandboxes(workspace=ws.name) if box.running], "the command")
    assert states(run.stop()) == {"long": "stopped", "next": "stopped"}
    wait_until(lambda: not client.sandboxes(workspace=ws.name), "the lease to be released")
    assert run.stop().status.state == "stopped"


@pytest.mark.parametrize("backend", ["embedded"], indirect=True)
def test_a_held_run_survives_a_restart_and_needs_room_for_only_one_step(start_server):
    server = start_server(claim_seconds=2, budget_memory_mb=256)
    steps = [
        Step("first", command=f"echo once >> first/runs; {UNTIL_GO}"),
        Step("second", command="cp first/runs second/", depends_on=["first"]),
    ]
    with server.client() as client:
        ws = client.workspace("w")
        run = ws.start_run(steps, memory_mb=256)
        wait_until(lambda: ws.list(""), "the command to begin", 120)
        run.hold()
        server.kill()
        server.start()
        ws.write("go", b"")
        wait_until(lambda: states(run.info())["first"] == "completed", "the first step")
        assert states(run.info())["second"] == "pending"
        run.resume()
        assert run.wait(120).status.state == "completed"
        assert ws.read("second/runs") == b"once\n"
