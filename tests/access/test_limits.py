"""Past a limit, a refusal that names it, which spares the other tenants."""

import pytest

from moorage import ResourceExhaustedError
from moorage.v1 import workspace_pb2 as pb
from moorage.v1.workspace_pb2_grpc import WorkspaceServiceStub
from moorage_server.access.limits import Limits
from moorage_server.access.settings import AccessSettings
from moorage_server.errors import ResourceExhausted
from tests.support.tenants import Tenants, enqueue, refused
from tests.support.waiting import wait_until

only_embedded = pytest.mark.parametrize("backend", ["embedded"], indirect=True)


def admitted(limits, tenant, attempts):
    count = 0
    for _ in range(attempts):
        try:
            limits.enter(tenant)
        except ResourceExhausted:
            continue
        limits.leave(tenant)
        count += 1
    return count


def test_the_rate_allows_a_burst_and_then_refills():
    now = [0.0]
    limits = Limits(AccessSettings(tenant_max_calls_per_second=10), lambda: now[0])
    assert admitted(limits, "a", 100) == 50
    assert admitted(limits, "b", 1) == 1
    now[0] += 1
    assert admitted(limits, "a", 100) == 10
    now[0] += 3600
    assert admitted(limits, "a", 100) == 50


def test_a_replica_bounds_all_tenants_together():
    limits = Limits(AccessSettings(max_open_calls=2))
    limits.enter("a")
    limits.enter("b")
    with pytest.raises(ResourceExhausted, match=r"^max_open_calls \(2\)"):
        limits.enter("c")
    limits.leave("a")
    limits.enter("c")


def is_answered(client):
    try:
        return client.admin.whoami()
    except ResourceExhaustedError:
        return None


@only_embedded
def test_streams_queued_leases_and_tokens(start_server):
    server = start_server(tenant_max_open_calls=3, tenant_max_queued_leases=2, tenant_max_tokens=2)
    with Tenants(server) as tenants:
        tenant = tenants.add()
        client = tenants.client(tenant)
        client.workspace("w")
        watch = WorkspaceServiceStub(client.transport.channel).Watch
        streams = [
            watch(pb.WatchRequest(workspace="w"), metadata=client.transport.metadata) for _ in range(3)
        ]
        for stream in streams:
            next(stream)
        with refused("LIMIT_EXCEEDED", r"tenant_max_open_calls \(3\)"):
            client.workspaces()
        assert tenants.operator.whoami()
        for stream in streams:
            stream.cancel()
        wait_until(lambda: is_answered(client), "the departed streams to stop counting")

        tenants.operator.set_budget(tenant=tenant, memory_mb=128)
        leases = [enqueue(client, 128, f"key-{number}") for number in range(3)]
        with refused("LIMIT_EXCEEDED", r"tenant_max_queued_leases \(2\)"):
            enqueue(client, 128)
        assert enqueue(client, 128, "key-2").id == leases[2].id
        assert len(client.leases()) == 3

        second = tenants.operator.create_token(tenant=tenant)
        with refused("LIMIT_EXCEEDED", r"tenant_max_tokens \(2\)"):
            tenants.operator.create_token(tenant=tenant)
        tenants.operator.revoke_token(second.id)
        tenants.operator.create_token(tenant=tenant)


@only_embedded
def test_the_rate_on_the_wire(start_server):
    with start_server(tenant_max_calls_per_second=0.001).client() as client:
        client.workspaces()
        with refused("RATE_LIMITED", "tenant_max_calls_per_second") as caught:
            client.workspaces()
    assert caught.value.metadata == {"limit": "tenant_max_calls_per_second"}
