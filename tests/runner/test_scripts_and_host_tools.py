import pytest

from moorage import FailedPreconditionError, InvalidArgumentError, Tool
from tests.support.waiting import wait_until

PRICE = Tool(
    "price", "Look up a price.", {"type": "object", "properties": {"item": {"type": "string"}}}, True
)


def script(conversation, code, **options):
    return conversation.call("run_script", {"code": code}, **options)


def test_a_script_reads_anywhere_and_writes_only_in_its_scratch_directory(client, ws, conversation):
    ws.write("data/sales.csv", b"north,17\nsouth,25\n")
    result = script(
        conversation,
        """
[entry] = list_files("data")
total = sum(int(line.split(",")[1]) for line in read_file(entry["path"]).splitlines())
write_file(SCRATCH + "/total.txt", content=str(total))
try:
    write_file("data/sales.csv", "")
except PermissionError:
    print("refused")
{"total": total, "line": grep("south")[0]["line"]}
""",
    )
    assert result.text == "refused\n{'total': 42, 'line': 2}"
    assert ws.read(f"{conversation.scratch_directory}/total.txt") == b"42"
    assert client.sandboxes(workspace=ws.name) == []


def test_a_script_reaches_only_what_it_was_given(converse, tmp_path):
    (tmp_path / "secret").write_text("on the host")
    conversation = converse(tools=["run_script", "read_file"], host_tools=[Tool("unmarked")])
    for code, error in [
        (f"open({str(tmp_path / 'secret')!r}).read()", "Error"),
        ("execute_command(command='true')", "NameError"),
        ("write_file(SCRATCH + '/a', '')", "NameError"),
        ("unmarked()", "NameError"),
        ("print('first')\nread_file('missing')", "first\nTraceback"),
        ("def broken(:", "SyntaxError"),
    ]:
        result = script(conversation, code)
        assert result.is_error
        assert error in result.text
        assert "on the host" not in result.text


@pytest.mark.parametrize("backend", ["embedded"], indirect=True)
def test_scripts_have_limits_and_go_on_after_a_crash_without_asking_twice(start_server):
    server = start_server(script_seconds=1, script_memory_mb=16, claim_seconds=2)
    with server.client() as client:
        conversation = client.workspace("w").conversation(host_tools=[PRICE])
        assert "TimeoutError" in script(conversation, "while True: pass").text
        assert "MemoryError" in script(conversation, "'x' * 100_000_000").text

        call = script(conversation, "int(price(item='tea')) + int(price(item='jam'))", wait=0)
        [tea] = wait_until(lambda: conversation.calls(waiting_only=True))
        conversation.answer(tea.id, "3")
        [jam] = wait_until(lambda: conversation.calls(waiting_only=True))
        server.kill()
        server.start()
        conversation.answer(jam.id, "4")
        assert conversation.get_call(call.id, wait=60).text == "7"
        assert [c.arguments for c in conversation.calls() if c.name == "price"] == [
            {"item": "tea"},
            {"item": "jam"},
        ]


def test_a_host_tool_waits_for_its_first_answer(converse):
    conversation = converse(tools=["run_script"], host_tools=[PRICE])
    assert PRICE in conversation.tools()
    call = conversation.call("price", {"item": "tea"})
    assert call.state == "waiting"
    assert conversation.answer(call.id, "3").text == "3"
    assert conversation.answer(call.id, "4").text == "3"
    assert conversation.call("price", "[not json").facts == {"reason": "INVALID_ARGUMENTS"}

    asking = script(conversation, "price(item='jam')", wait=0)
    wait_until(lambda: conversation.calls(waiting_only=True))
    with pytest.raises(FailedPreconditionError):
        conversation.answer(asking.id, "not the host's to give")
    assert conversation.cancel_call(asking.id).facts == {"reason": "CANCELLED"}
    assert conversation.calls(waiting_only=True) == []


@pytest.mark.parametrize(
    "options",
    [
        {"tools": ["no_such_tool"]},
        {"host_tools": [Tool("read_file")]},
        {"host_tools": [Tool("has space")]},
        {"host_tools": [Tool("list", input_schema={"type": "array"})]},
    ],
)
def test_a_bad_tool_list_is_refused(ws, options):
    with pytest.raises(InvalidArgumentError) as refusal:
        ws.conversation(**options)
    assert refusal.value.reason == "INVALID_TOOL"
