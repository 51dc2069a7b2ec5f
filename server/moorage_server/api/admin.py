"""AdminService, put together from its groups of calls."""

from moorage.v1.admin_pb2_grpc import AdminServiceServicer
from moorage_server.api.admin_calls.leases import LeaseCalls
from moorage_server.api.admin_calls.tenants import TenantCalls
from moorage_server.api.admin_calls.tokens import TokenCalls


class AdminService(TokenCalls, TenantCalls, LeaseCalls, AdminServiceServicer):
    pass
