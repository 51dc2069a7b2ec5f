"""Expiry against renewal and downtime, on a clock that the test sets."""

import asyncio

import pytest

from moorage_server.errors import FailedPrecondition
from moorage_server.identity import Caller
from moorage_server.lease.acquisition import LeaseRequest
from moorage_server.lease.leases import Leases
from moorage_server.lease.reconciler import expire
from moorage_server.lease.replica import Replica
from moorage_server.sandbox.machines import Machines
from moorage_server.sandbox.network.egress import Egress
from moorage_server.sandbox.spec import SandboxSpec
from moorage_server.settings import Settings
from moorage_server.workspace.workspaces import Workspaces

CALLER = Caller("default", "tester")
SETTINGS = Settings(budget_memory_mb=10**6, budget_cpu=1000)


class Clock:
    now = 1000.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
async def leases(backend, database, clock):
    workspaces = Workspaces(database, Settings(store=backend.store))
    await workspaces.open()
    machines = Machines(None, SETTINGS, SETTINGS, Egress(SETTINGS))  # no reconciler runs, so none is started
    yield Leases(database, workspaces, machines, SETTINGS, "replica", clock)
    await workspaces.close()


async def acquire(leases, ttl):
    return (await leases.acquire(CALLER, LeaseRequest(SandboxSpec(), ttl=ttl))).lease.sandbox_id


async def test_a_renewal_at_the_deadline_is_whole_or_refused(database, leases, clock):
    outcomes = set()
    for attempt in range(50):
        sandbox_id = await acquire(leases, 5)
        clock.now += 5
        steps = [leases.renew(CALLER, sandbox_id), database.write(lambda session: expire(session, clock.now))]
        results = await asyncio.gather(*steps[:: 1 if attempt % 2 else -1], return_exceptions=True)
        lease = await leases.get(CALLER, sandbox_id)
        refused = any(isinstance(result, FailedPrecondition) for result in results)
        assert (lease.state, lease.expires_at) == (
            ("released", None) if refused else ("granted", clock.now + 5)
        )
        outcomes.add(refused)
    assert outcomes == {True, False}


async def test_after_downtime_leases_get_time_to_renew(database, leases, clock):
    replica = Replica(SETTINGS, "here")

    async def beat_after(seconds):
        clock.now += seconds
        await database.write(lambda session: (replica.beat(session, clock.now), expire(session, clock.now)))
        return [(await leases.get(CALLER, sandbox_id)).state for sandbox_id in (brief, long)]

    brief, long = await acquire(leases, 2), await acquire(leases, 600)
    assert await beat_after(1) == await beat_after(3600) == await beat_after(1) == ["granted", "granted"]
    assert await beat_after(1) == ["released", "granted"]
    assert [await beat_after(2) for _ in range(14)][-2:] == [
        ["released", "granted"],
        ["released", "released"],
    ]


async def test_a_replica_on_another_host_is_refused_while_one_lives(database):
    await database.write(lambda session: Replica(SETTINGS, "here").join(session, 0))
    with pytest.raises(FailedPrecondition, match="one host"):
        await database.write(lambda session: Replica(SETTINGS, "there").join(session, 1))
    await database.write(lambda session: Replica(SETTINGS, "there").join(session, 100))
