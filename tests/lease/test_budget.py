"""The order of admission, with no database."""

from hypothesis import given
from hypothesis import strategies as st

from moorage_server.lease.budget import Budget
from moorage_server.lease.settings import LeaseSettings
from moorage_server.sandbox.size import Size


def admitted(held, queue, **settings):
    budget = Budget(LeaseSettings(budget_cpu=100, budget_memory_mb=1000, **settings))
    waiters = [(name, name[0], Size(1, memory)) for name, memory in queue.items()]
    return [name for name, _ in budget.admit({tenant: Size(1, mb) for tenant, mb in held.items()}, waiters)]


def test_a_small_request_does_not_pass_a_large_earlier_one():
    assert admitted({"a": 600}, {"a1": 300, "b1": 500, "c1": 50}) == ["a1"]
    assert admitted({"a": 600}, {"a1": 500, "b1": 50}) == []


def test_a_tenant_at_its_ceiling_blocks_only_itself():
    assert admitted({"a": 400}, {"a1": 200, "a2": 50, "b1": 500}, tenant_max_memory_mb=500) == ["b1"]


def test_fractions_of_a_core_add_up():
    budget = Budget(LeaseSettings(budget_cpu=0.3))
    assert len(list(budget.admit({}, [(n, "a", Size(0.1, 64)) for n in range(4)]))) == 3


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(32, 3000)), max_size=12))
def test_no_queue_exceeds_a_ceiling_or_blocks_an_empty_budget(requests):
    budget = Budget(LeaseSettings(budget_memory_mb=1000, tenant_max_memory_mb=700, lease_max_memory_mb=600))
    granted = list(budget.admit({}, [(tenant, tenant, Size(1, memory)) for tenant, memory in requests]))
    assert bool(granted) == bool(requests)
    assert sum(size.memory_mb for _, size in granted) <= 1000
    for tenant in "abc":
        sizes = [size.memory_mb for holder, size in granted if holder == tenant]
        assert sum(sizes) <= 700
        assert max(sizes, default=0) <= 600
