"""One driver has an exec's input, and none of its bytes is lost or taken for another's."""

import grpc
import pytest

import moorage
from moorage import Client
from moorage.v1 import sandbox_pb2 as pb
from moorage.v1.sandbox_pb2_grpc import SandboxServiceStub
from tests.support.tcp_proxy import TcpProxy


def test_a_driver_that_reconnects_does_not_take_the_input_back(server, box):
    started = box.start("cat", stdin_open=True)
    with (
        TcpProxy(server.port) as proxy,
        Client(f"127.0.0.1:{proxy.port}", token=server.token) as far,
        far.sandbox(box.id).exec(started.id).attach() as old,
    ):
        old_output = old.output()
        proxy.cut()
        old.write(b"a")
        assert next(old_output).data == b"a"
        proxy.cut()
        with started.attach() as new:
            new.write(b"b")
            with pytest.raises(moorage.AbortedError):
                next(old_output)
            new.write(b"c")
            new.close_stdin()
            assert b"".join(chunk.data for chunk in new.output()) == b"abc"


def test_a_driver_is_told_of_input_that_was_written_past_it(box):
    started = box.start("cat", stdin_open=True)
    with started.attach() as driver:
        started.write(b"abc")
        driver.write(b"12345")
        driver.close_stdin()
        with pytest.raises(moorage.AbortedError):
            list(driver.output())
    started.write(b"d", eof=True)
    assert started.wait().stdout == b"abcd"


def test_ending_an_input_that_was_never_open_is_harmless(box):
    started = box.start("until [ -e /tmp/go ]; do sleep .05; done")
    started.close_stdin()
    with pytest.raises(moorage.FailedPreconditionError, match="stdin_open"):
        started.write(b"data")


def test_input_after_its_end_is_refused(box):
    started = box.start("cat; until [ -e /tmp/go ]; do sleep .05; done", stdin_open=True)
    started.write(b"all", eof=True)
    with pytest.raises(moorage.FailedPreconditionError, match="no more input"):
        started.write(b"more")
    box.run("touch /tmp/go")
    assert started.wait().stdout == b"all"


def test_a_signal_under_one_request_id_is_sent_once(server, box):
    started = box.start("trap 'echo got' USR1; echo up; until [ -e /tmp/go ]; do sleep .05; done 2>&-")
    chunks = started.stream()
    next(chunks)
    request = pb.SignalExecRequest(sandbox_id=box.id, exec_id=started.id, signal=10, request_id=started.id)
    with grpc.insecure_channel(server.address) as channel:
        SandboxServiceStub(channel).SignalExec(request, metadata=server.metadata)
        assert next(chunks).data == b"got\n"
        SandboxServiceStub(channel).SignalExec(request, metadata=server.metadata)
    box.run("touch /tmp/go")
    assert list(chunks) == []
