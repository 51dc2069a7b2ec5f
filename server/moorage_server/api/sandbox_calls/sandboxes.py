"""Making, finding and ending sandboxes."""

from moorage.v1 import sandbox_pb2 as pb
from moorage_server.api.context import Context, caller, seconds
from moorage_server.api.lease import lease_page, parse_lease_request, wait_of
from moorage_server.api.sandbox_messages import sandbox_message
from moorage_server.db.tables.sandbox import LeaseRow
from moorage_server.lease.leases import Leases
from moorage_server.sandbox.syncs import Syncs


class SandboxCalls:
    _leases: Leases
    _syncs: Syncs

    async def _message(self, lease: LeaseRow) -> pb.Sandbox:
        return sandbox_message(lease, *await self._leases.queue_positions([lease]))

    async def EnsureSandbox(
        self, request: pb.EnsureSandboxRequest, context: Context
    ) -> pb.EnsureSandboxResponse:
        wait = wait_of(request)
        acquired = await self._leases.acquire(
            caller(), parse_lease_request(request, request.name), request.request_id
        )
        sandbox = await self._message(await self._leases.wait_running(acquired.lease, wait))
        outcome = pb.ENSURE_OUTCOME_PROVISIONED if acquired.created else pb.ENSURE_OUTCOME_REUSED
        return pb.EnsureSandboxResponse(
            sandbox=sandbox,
            outcome=outcome if sandbox.running else pb.ENSURE_OUTCOME_TIMED_OUT,
            clamped=acquired.clamped,
            created=acquired.created,
        )

    async def GetSandbox(self, request: pb.GetSandboxRequest, context: Context) -> pb.GetSandboxResponse:
        lease = await self._leases.get(caller(), request.sandbox_id)
        lease = await self._leases.wait_settled(lease, seconds(request, "wait") or 0)
        return pb.GetSandboxResponse(sandbox=await self._message(lease))

    async def ListSandboxes(
        self, request: pb.ListSandboxesRequest, context: Context
    ) -> pb.ListSandboxesResponse:
        page, token = await lease_page(
            self._leases, request, labels=request.labels, workspace=request.workspace
        )
        return pb.ListSandboxesResponse(
            sandboxes=[sandbox_message(*item) for item in page], next_page_token=token
        )

    async def SyncSandbox(self, request: pb.SyncSandboxRequest, context: Context) -> pb.SyncSandboxResponse:
        lease = await self._leases.get(caller(), request.sandbox_id)
        return pb.SyncSandboxResponse(revision=await self._syncs.sync(lease))

    async def StopSandbox(self, request: pb.StopSandboxRequest, context: Context) -> pb.StopSandboxResponse:
        wait = wait_of(request)
        lease = await self._leases.release(caller(), request.sandbox_id)
        return pb.StopSandboxResponse(
            sandbox=await self._message(await self._leases.wait_stopped(lease, wait))
        )
