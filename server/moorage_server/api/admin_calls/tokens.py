"""An administrator's calls: tokens and the audit trail."""

from moorage.v1 import admin_pb2 as pb
from moorage_server.access import audit, tokens
from moorage_server.access.grants import Grant
from moorage_server.api.admin_calls.base import Calls, paged
from moorage_server.api.context import Context, caller, page_size, seconds, timestamp
from moorage_server.api.runner_calls.base import after
from moorage_server.db.tables.access import AuditRow, TokenRow
from moorage_server.errors import InvalidArgument
from moorage_server.identity import Caller, Role

_ROLES = {pb.ROLE_UNSPECIFIED: Role.MEMBER} | {getattr(pb, f"ROLE_{role.name}"): role for role in Role}


class TokenCalls(Calls):
    async def GetCaller(self, request: pb.GetCallerRequest, context: Context) -> pb.GetCallerResponse:
        return pb.GetCallerResponse(principal=caller().principal, grant=_grant_message(caller()))

    async def CreateToken(self, request: pb.CreateTokenRequest, context: Context) -> pb.CreateTokenResponse:
        who, asked, ttl = caller(), request.grant, seconds(request, "ttl")
        if asked.role not in _ROLES:
            raise InvalidArgument("INVALID_GRANT", f"there is no role {asked.role}")
        grant = Grant(asked.tenant or who.tenant, _ROLES[asked.role], asked.read_only, asked.workspace)
        limit = self._settings.tenant_max_tokens
        token, secret = await self._database.write(
            lambda session: tokens.create(session, who, request.name, grant, ttl, request.request_id, limit)
        )
        return pb.CreateTokenResponse(token=_token_message(token), secret=secret)

    async def ListTokens(self, request: pb.ListTokensRequest, context: Context) -> pb.ListTokensResponse:
        limit, position = page_size(request.page_size), after(request.page_token)
        tenant = await self._look("ListTokens", request.tenant or caller().tenant)
        found = await self._database.read(
            lambda session: tokens.page(session, tenant, request.include_ended, position, limit + 1)
        )
        page, token = paged(found, limit, _token_message, lambda row: (row.created_at, row.id))
        return pb.ListTokensResponse(tokens=page, next_page_token=token)

    async def RevokeToken(self, request: pb.RevokeTokenRequest, context: Context) -> pb.RevokeTokenResponse:
        who = caller()
        token = await self._database.write(lambda session: tokens.revoke(session, who, request.token_id))
        await self._keyring.refresh()  # so that this replica refuses it from the answer on
        return pb.RevokeTokenResponse(token=_token_message(token))

    async def ListAuditEvents(
        self, request: pb.ListAuditEventsRequest, context: Context
    ) -> pb.ListAuditEventsResponse:
        limit = page_size(request.page_size)
        before = after(request.page_token) if request.page_token else None
        tenant = await self._look("ListAuditEvents", request.tenant)
        found = await self._database.read(lambda session: audit.page(session, tenant, before, limit + 1))
        page, token = paged(found, limit, _event_message, lambda row: (row.created_at, row.id))
        return pb.ListAuditEventsResponse(events=page, next_page_token=token)


def _grant_message(grant: Grant | Caller) -> pb.Grant:
    return pb.Grant(
        tenant=grant.tenant,
        role=pb.Role.Value(f"ROLE_{grant.role.name}"),
        read_only=grant.read_only,
        workspace=grant.workspace,
    )


def _token_message(token: TokenRow) -> pb.Token:
    return pb.Token(
        id=token.id,
        name=token.name,
        grant=_grant_message(Grant.of(token)),
        creator=token.creator,
        create_time=timestamp(token.created_at),
        expire_time=timestamp(token.expires_at),
        revoke_time=timestamp(token.revoked_at),
    )


def _event_message(event: AuditRow) -> pb.AuditEvent:
    return pb.AuditEvent(time=timestamp(event.created_at), **event.model_dump(exclude={"created_at"}))
