"""An operator's calls on leases and execs."""

from moorage.v1 import admin_pb2 as pb
from moorage_server.api.admin_calls.base import Calls, paged
from moorage_server.api.context import Context, caller, page_size
from moorage_server.api.lease import wait_of
from moorage_server.api.runner_calls.base import after
from moorage_server.api.sandbox_messages import exec_message, lease_message
from moorage_server.db.tables.sandbox import ExecRow, LeaseRow
from moorage_server.lease import oversight


class LeaseCalls(Calls):
    async def ListTenantLeases(
        self, request: pb.ListTenantLeasesRequest, context: Context
    ) -> pb.ListTenantLeasesResponse:
        limit, position = page_size(request.page_size), after(request.page_token)
        tenant = await self._look("ListTenantLeases", request.tenant)
        found = await self._database.read(
            lambda session: oversight.leases(session, tenant, request.include_released, position, limit + 1)
        )
        page, token = paged(
            zip(found, await self._leases.queue_positions(found), strict=True),
            limit,
            lambda item: _lease_message(*item),
            lambda item: (item[0].requested_at, item[0].id),
        )
        return pb.ListTenantLeasesResponse(leases=page, next_page_token=token)

    async def ListTenantExecs(
        self, request: pb.ListTenantExecsRequest, context: Context
    ) -> pb.ListTenantExecsResponse:
        limit, (number, sandbox_id) = page_size(request.page_size), after(request.page_token)
        tenant = await self._look("ListTenantExecs", request.tenant)
        found = await self._database.read(
            lambda session: oversight.unfinished_execs(session, tenant, (sandbox_id, int(number)), limit + 1)
        )
        page, token = paged(
            found, limit, lambda item: _exec_message(*item), lambda item: (item[0].number, item[0].sandbox_id)
        )
        return pb.ListTenantExecsResponse(execs=page, next_page_token=token)

    async def ForceReleaseLease(
        self, request: pb.ForceReleaseLeaseRequest, context: Context
    ) -> pb.ForceReleaseLeaseResponse:
        who, wait = caller(), wait_of(request)
        lease = await self._database.write(
            lambda session: oversight.release(session, who, request.lease_id, request.note)
        )
        return pb.ForceReleaseLeaseResponse(
            lease=_lease_message(await self._leases.wait_stopped(lease, wait), 0)
        )

    async def ForceCancelExec(
        self, request: pb.ForceCancelExecRequest, context: Context
    ) -> pb.ForceCancelExecResponse:
        who, wait = caller(), wait_of(request)
        record, tenant = await self._database.write(
            lambda session: oversight.cancel(session, who, request.sandbox_id, request.exec_id, request.note)
        )
        return pb.ForceCancelExecResponse(exec=_exec_message(await self._execs.wait(record, wait), tenant))


def _lease_message(lease: LeaseRow, queue_position: int) -> pb.TenantLease:
    return pb.TenantLease(
        tenant=lease.tenant, principal=lease.principal, lease=lease_message(lease, queue_position)
    )


def _exec_message(record: ExecRow, tenant: str) -> pb.TenantExec:
    message = pb.TenantExec(tenant=tenant, principal=record.principal, exec=exec_message(record))
    message.exec.command.ClearField("env")
    return message
