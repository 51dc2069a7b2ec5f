"""A real guest answers a write too quickly to lose the race at will, so its side is scripted here."""

import asyncio
from types import SimpleNamespace

from moorage.v1 import sandbox_pb2 as pb
from moorage_server.api.sandbox_calls import live
from moorage_server.db.tables.sandbox import ExecState
from moorage_server.identity import Caller
from moorage_server.sandbox.commands import Command
from moorage_server.sandbox.lifecycle import EXECS
from moorage_server.sandbox.link import Attached
from moorage_server.sandbox.output import Output


async def test_the_input_that_ends_a_command_is_acknowledged_before_the_end(monkeypatch):
    command = Command("read _", stdin_open=True).to_json()
    record = EXECS.new(sandbox_id="box", id="exec", command=command, state=ExecState.FINISHED, created_at=1)
    written = asyncio.Event()

    async def write_stdin(*_, **__):
        written.set()
        for _turn in range(100):  # its answer comes long after the command's end
            await asyncio.sleep(0)

    async def follow(*_):
        await written.wait()
        yield Output((), 0, record)

    async def requests():
        yield pb.AttachRequest(open=pb.AttachOpen(drive=True))
        yield pb.AttachRequest(input=b"\n")

    monkeypatch.setattr(live, "caller", lambda: Caller("default", "tester"))
    calls = live.LiveCalls()
    calls._execs = SimpleNamespace(get=lambda *_: asyncio.sleep(0, record))
    calls._outputs = SimpleNamespace(follow=follow)
    calls._controls = SimpleNamespace(
        take_input=lambda *_: asyncio.sleep(0, Attached(1, 0, 0)), write_stdin=write_stdin
    )
    answers = [(answer.stdin_offset, answer.output.done) async for answer in calls.Attach(requests(), None)]
    assert answers == [(0, False), (1, False), (0, True)]
