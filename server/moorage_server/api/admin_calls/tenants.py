"""An operator's calls on tenants and budgets."""

from collections.abc import Sequence

from sqlmodel import Session

from moorage.v1 import admin_pb2 as pb
from moorage_server.access import tenants
from moorage_server.api.admin_calls.base import Calls, paged
from moorage_server.api.context import Context, caller, page_size, timestamp
from moorage_server.api.runner_calls.base import after
from moorage_server.api.sandbox_messages import size_message
from moorage_server.api.workspace_calls.messages import workspace_message
from moorage_server.db.tables.access import BudgetRow, TenantRow
from moorage_server.identity import Caller
from moorage_server.lease import admission, oversight
from moorage_server.sandbox.size import Size


class TenantCalls(Calls):
    async def CreateTenant(
        self, request: pb.CreateTenantRequest, context: Context
    ) -> pb.CreateTenantResponse:
        who = caller()
        [tenant] = await self._database.write(
            lambda session: self._tenants(
                session, [tenants.create(session, who, request.name, request.request_id)]
            )
        )
        return pb.CreateTenantResponse(tenant=tenant)

    async def ListTenants(self, request: pb.ListTenantsRequest, context: Context) -> pb.ListTenantsResponse:
        limit, name = page_size(request.page_size), after(request.page_token)[1]
        await self._look("ListTenants", "")
        found = await self._database.read(
            lambda session: self._tenants(session, tenants.page(session, name, limit + 1))
        )
        page, token = paged(found, limit, lambda tenant: tenant, lambda tenant: (0, tenant.name))
        return pb.ListTenantsResponse(tenants=page, next_page_token=token)

    async def ListTenantWorkspaces(
        self, request: pb.ListTenantWorkspacesRequest, context: Context
    ) -> pb.ListTenantWorkspacesResponse:
        limit, name = page_size(request.page_size), after(request.page_token)[1]
        tenant = await self._look("ListTenantWorkspaces", request.tenant or caller().tenant)
        found = await self._workspaces.list(Caller(tenant, caller().principal), after=name, limit=limit + 1)
        settings = self._workspaces.settings
        page, token = paged(
            found, limit, lambda info: workspace_message(info, settings), lambda info: (0, info.name)
        )
        return pb.ListTenantWorkspacesResponse(workspaces=page, next_page_token=token)

    async def GetBudget(self, request: pb.GetBudgetRequest, context: Context) -> pb.GetBudgetResponse:
        tenant = await self._look("GetBudget", request.tenant)
        [budget] = await self._database.read(lambda session: self._budgets(session, [tenant]))
        return pb.GetBudgetResponse(budget=budget)

    async def SetBudget(self, request: pb.SetBudgetRequest, context: Context) -> pb.SetBudgetResponse:
        who = caller()
        change = BudgetRow(
            tenant=request.tenant,
            cpu=request.cpu if request.HasField("cpu") else None,
            memory_mb=request.memory_mb if request.HasField("memory_mb") else None,
        )

        def store(session: Session) -> pb.Budget:
            tenants.administered(session, who, request.tenant)
            oversight.set_budget(session, who, change, request.use_settings, request.request_id)
            return self._budgets(session, [request.tenant])[0]

        return pb.SetBudgetResponse(budget=await self._database.write(store))

    def _tenants(self, session: Session, rows: Sequence[TenantRow]) -> list[pb.Tenant]:
        return [
            pb.Tenant(name=row.name, create_time=timestamp(row.created_at), budget=budget)
            for row, budget in zip(rows, self._budgets(session, [row.name for row in rows]), strict=True)
        ]

    def _budgets(self, session: Session, names: Sequence[str]) -> list[pb.Budget]:
        """An empty name is the whole budget."""
        budget, held = admission.in_force(session, self._leases.budget), admission.held_by_tenant(session)
        held[""] = sum(held.values(), Size())
        return [
            pb.Budget(
                limit=size_message(budget.ceiling(name) if name else budget.total),
                held=size_message(held.get(name, Size())),
                stored=budget.stored.get(name, Size()) != Size(),
            )
            for name in names
        ]
