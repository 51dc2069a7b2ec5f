"""One budget, first come first served, on a real server."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import moorage
from moorage.v1 import lease_pb2, lease_pb2_grpc, sandbox_pb2, sandbox_pb2_grpc, types_pb2
from tests.support.machines import list_machines
from tests.support.waiting import wait_until


@pytest.fixture
def small(start_server):
    """Room for three sandboxes of the default size."""
    broken = {"broken": {"root": "/nonexistent"}}
    with start_server(budget_memory_mb=384, default_memory_mb=128, templates=broken).client() as client:
        yield client


def enqueue(client, key, memory_mb):
    request = lease_pb2.AcquireLeaseRequest(key=key, size=types_pb2.Size(memory_mb=memory_mb))
    stub = lease_pb2_grpc.LeaseServiceStub(client.transport.channel)
    return client.lease(client.transport.call(stub.AcquireLease, request).lease.id)


def test_twenty_creates_at_once_get_exactly_the_room_there_is(small, backend):
    ws = small.workspace("race")

    def create(_):
        try:
            return ws.sandbox(wait=0)
        except moorage.ResourceExhaustedError:
            return None

    with ThreadPoolExecutor(20) as threads:
        boxes = [box for box in threads.map(create, range(20)) if box]
    assert len(boxes) == len(small.leases(include_released=True)) == len(list_machines(backend)) == 3
    boxes[0].stop()
    with pytest.raises(moorage.FailedPreconditionError, match="root cannot be used"):
        ws.sandbox(template="broken")
    wait_until(lambda: small.budget().held.memory_mb == 256, "the failed create to hold nothing")
    assert len(list_machines(backend)) == 2


def test_the_queue_is_in_order_and_a_waiter_can_leave_it(small):
    holder = enqueue(small, "holder", 256)
    large, tiny, last = enqueue(small, "large", 300), enqueue(small, "tiny", 64), enqueue(small, "last", 100)
    assert [(lease.state, lease.queue_position) for lease in small.leases()] == [
        ("granted", None),
        ("requested", 1),
        ("requested", 2),
        ("requested", 3),
    ]
    with pytest.raises(moorage.MoorageError):
        small.workspace("impatient").sandbox(wait=0.2)
    holder.release()
    holder.release()
    assert [lease.info(wait=60).state for lease in (large, tiny)] == ["granted", "granted"]
    assert last.info().queue_position == 1
    last.release()
    assert [lease.key for lease in small.leases()] == ["large", "tiny"]

    stub = sandbox_pb2_grpc.SandboxServiceStub(small.transport.channel)
    timed_out = small.transport.call(
        stub.EnsureSandbox, sandbox_pb2.EnsureSandboxRequest(wait={"nanos": 10**8})
    )
    assert timed_out.outcome == sandbox_pb2.ENSURE_OUTCOME_TIMED_OUT
    large.release()
    assert small.sandbox(timed_out.sandbox.id).info(wait=60).running


def test_another_size_is_a_new_generation_of_the_same_sandbox(small):
    first = small.acquire("key", memory_mb=128)
    box = small.sandbox(first.sandbox_id)
    running = box.start("echo kept > f; read _; echo finished", stdin_open=True)
    assert (small.acquire("key", memory_mb=128).id, first.info().generation) == (first.id, 1)
    wait_until(lambda: running.info().state == "running")
    enqueue(small, "key", 256)
    running.write(b"\n")
    assert running.wait().stdout == b"finished\n"
    after = box.run("cat f")
    assert (after.stdout, after.machine_replaced) == (b"kept\n", True)
    assert (first.info().generation, small.budget().held.memory_mb) == (2, 256)

    too_large = small.acquire("key", memory_mb=10_000)
    assert (too_large.clamped, too_large.info().size.memory_mb) == (True, 384)


def test_a_paused_lease_queues_with_its_original_request_time(small):
    with small.workspace("old").sandbox(memory_mb=384) as old:
        old.pause()
        holder, newer = enqueue(small, "holder", 384), enqueue(small, "newer", 384)
        waiting = old.start("echo back")
        assert (waiting.info().state, old.lease.info().queue_position, newer.info().queue_position) == (
            "queued",
            1,
            2,
        )
        assert old.start("touch never").cancel().end == "cancelled"
        holder.release()
        assert (waiting.wait().stdout, old.run("ls").stdout) == (b"back\n", b"")
