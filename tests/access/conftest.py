import pytest

from tests.support.tenants import Tenants


@pytest.fixture
def tenants(server):
    with Tenants(server) as tenants:
        yield tenants


@pytest.fixture
def operator(tenants):
    return tenants.operator


@pytest.fixture
def tenant(tenants):
    return tenants.add()
