import json
import threading

from tests.runner.scripted_model import Say, use


def kinds(events):
    return [event["kind"].removeprefix("EVENT_KIND_").lower() for event in events]


def test_a_turn_starts_once_and_its_events_have_no_gap(probe, relay, lose_reply, scripted_model, client, ws):
    gate = threading.Event()
    script = scripted_model.script(use("list_files"), Say("Nothing is here yet.", gate=gate))
    conversation = ws.conversation(instructions=script.instructions)
    start = {"conversationId": conversation.id, "text": "Look."}
    started = lose_reply(lambda: probe.begin("call", start, method="startTurn"), lambda: script.requests)
    turn_id = started.value["turn"]["id"]
    assert [turn.id for turn in client.turns(conversation_id=conversation.id)] == [turn_id]

    following = probe.begin("events", {"turnId": turn_id})
    following.until(lambda _: "tool_result" in kinds(following.items))
    relay.cut()
    gate.set()
    events = following.done().items
    assert [int(event["cursor"]) for event in events] == list(range(1, len(events) + 1))
    words = (event["text"] for event in events if event["kind"] == "EVENT_KIND_TEXT")
    assert "".join(words) == "Nothing is here yet."
    assert events[-1]["status"]["state"] == "WORK_STATE_COMPLETED"
    assert probe.do("events", {"conversationId": conversation.id, "after": 1}, limit=1).items == events[1:2]


def test_a_tool_call_whose_reply_is_lost_runs_once(probe, lose_reply, ws):
    conversation = ws.conversation()
    arguments = json.dumps({"command": "echo once >> runs"})
    call = {"conversationId": conversation.id, "name": "execute_command", "argumentsJson": arguments}
    lose_reply(lambda: probe.begin("call", call, method="callTool"), lambda: ws.exists("runs"))
    assert ws.read("runs") == b"once\n"
    conversation.delete()
