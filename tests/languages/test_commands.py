import hashlib
from pathlib import Path

from tests.languages.probe import decoded, fails
from tests.support.machines import stop_machines

GATE = "until [ -e go ]; do sleep .05; done"


def outcome(order):
    return order.value["exitCode"], decoded(order.value, "stdout"), decoded(order.value, "stderr")


def test_output_is_exact_and_any_exit_is_a_result(handle):
    exact = handle.do("run", {"line": r"printf '\nx\r\n\377'; echo b >&2; exit 255"})
    assert outcome(exact) == (255, b"\nx\r\n\xff", b"b\n")
    assert outcome(handle.do("run", {"line": "kill -TERM $$"}))[0] == 143
    assert outcome(handle.do("run", {"argv": ["wc", "-c"]})) == (0, b"0\n", b"")
    lines = "".join(f"{number}\n" for number in range(1, 800_001)).encode()
    assert outcome(handle.do("run", {"line": "seq 800000"})) == (0, lines, b"")


def test_input_of_any_size(handle, large_file):
    digest = hashlib.sha256(large_file.read_bytes()).hexdigest().encode()
    assert outcome(handle.do("run", {"line": "sha256sum"}, content={"path": large_file}))[1][:64] == digest
    assert outcome(handle.do("run", {"line": "wc -c"}, content={"text": ""}))[1] == b"0\n"
    assert outcome(handle.do("run", {"line": "exit 3"}, content={"path": large_file}))[0] == 3


def test_a_command_never_takes_part_of_its_input_for_the_whole(handle, ws, large_file):
    with fails("", "the source broke"):
        handle.do(
            "run", {"line": "cat >/dev/null && touch whole"}, content={"path": large_file, "as": "broken"}
        )
    assert not ws.exists("whole")


def test_a_command_runs_once(handle, lose_reply, ws):
    command = {"line": "echo once | tee -a runs"}
    order = lose_reply(lambda: handle.begin("run", command), lambda: ws.exists("runs"))
    assert outcome(order) == (0, b"once\n", b"")
    exec_id = order.value["record"]["id"]
    assert outcome(handle.do("run", command, execId=exec_id)) == (0, b"once\n", b"")
    assert ws.read("runs") == b"once\n"
    with fails("EXEC_ID_REUSED"):
        handle.do("run", {"line": "true"}, execId=exec_id)


def test_a_caller_that_gives_up_leaves_the_command_to_go_on(probe, handle, box):
    job = handle.do("start", {"line": f"echo one; {GATE}"}, execId="job")
    assert job.do("output", limit=1).output == b"one\n"
    with fails("") as late:
        job.do("wait", deadlineMs=200)
    assert late.value.gave_up
    assert box.exec("job").info().state == "running"
    found = probe.do("exec", sandboxId=box.id, execId="job")
    found.do("cancel")
    rest = found.do("output", offset=2)
    assert (rest.output, rest.value["end"]) == (b"e\n", "EXEC_END_CANCELLED")


def test_a_restart_is_survived_and_only_a_commit_makes_a_clean_end(start_server, backend, connect):
    server = start_server(workspace_quota_entries=5)
    probe = connect(server)
    box = probe.do("ensure", {"spec": {"workspace": "w"}})

    output = box.do("start", {"line": f"seq 2; {GATE}; seq 3 5"}).begin("output").until_output(b"2\n")
    server.kill()
    upload = probe.begin("upload", {"workspace": "w", "write": {"path": "go"}}, content={"text": ""})
    server.start()
    upload.done()
    assert (output.value["exitCode"], output.output) == (0, b"1\n2\n3\n4\n5\n")

    store = Path(backend.store.removeprefix("file://"))
    aside = store.rename(store.with_name("aside"))
    store.write_text("not a directory")
    stuck = box.do("start", {"line": "echo done | tee out"}, commitWaitMs=200)
    with fails("COMMIT_PENDING") as pending:
        stuck.do("wait")
    assert (pending.value.result["exitCode"], decoded(pending.value.result, "stdout")) == (0, b"done\n")
    with fails("COMMIT_PENDING"):
        stuck.do("output")
    with fails("COMMIT_PENDING"):
        stuck.do("attach").do("output")
    store.unlink()
    aside.rename(store)
    again = probe.do("exec", sandboxId=box.value["id"], execId=pending.value.result["record"]["id"])
    assert outcome(again.do("wait")) == (0, b"done\n", b"")

    with fails("COMMIT_REJECTED") as rejected:
        box.do("run", {"line": "mkdir many; cd many; seq 10 | xargs touch"})
    assert rejected.value.result["exitCode"] == 0
    box.do("run", {"line": "rm -r many"})

    doomed = box.do("start", {"line": "echo up; sleep 600"})
    doomed.do("output", limit=1)
    stop_machines(backend)
    with fails("SANDBOX_DEAD") as dead:
        doomed.do("wait")
    assert "exitCode" not in dead.value.result


def test_closing_the_client_ends_its_calls(probe, handle, box):
    job = handle.do("start", {"line": f"echo up; {GATE}"})
    output = job.begin("output").until_output(b"up")
    renewal = probe.begin("keepAlive", leaseId=box.lease.id)
    attached = job.do("attach", viewOnly=True).begin("output").until_output(b"up")
    probe.do("close")
    probe.do("close")
    for order in (output, attached, handle.begin("run", {"line": "true"}), renewal):
        with fails("CLIENT_CLOSED"):
            order.done()
