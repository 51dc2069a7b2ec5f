"""Calls on spawned agents."""

import re
from collections.abc import AsyncIterator

from moorage.v1 import runner_pb2 as pb
from moorage_server.api.context import Context, caller, page_size, seconds, timestamp
from moorage_server.api.runner_calls.base import RunnerCalls, after, token_after
from moorage_server.api.runner_calls.conversations import first_of, pieces
from moorage_server.api.runner_calls.messages import attachment_message, parse_headers
from moorage_server.api.sandbox_messages import parse_command, parse_size, parse_spec
from moorage_server.db.tables.runner import AgentRow, AgentState
from moorage_server.lease.acquisition import LeaseRequest
from moorage_server.runner.agents.spawning import Spawn

_SANDBOX_ID = re.compile("sb-[0-9a-f]{20}")
_WAIT_SECONDS = 60
_CONFIRM_SECONDS = 1


class AgentCalls(RunnerCalls):
    async def SpawnAgent(
        self, request_iterator: AsyncIterator[pb.SpawnAgentRequest], context: Context
    ) -> pb.SpawnAgentResponse:
        requests = aiter(request_iterator)
        first = await first_of(requests)
        agent, records = await self._runner.spawner.spawn(
            caller(), _parse_spawn(first), pieces(first, requests), first.request_id
        )
        return pb.SpawnAgentResponse(
            agent=_agent_message(agent),
            attachments=map(attachment_message, records),
            created_sandbox=agent.made_sandbox,
        )

    async def GetAgent(self, request: pb.GetAgentRequest, context: Context) -> pb.GetAgentResponse:
        agent = await self._runner.agents.get(caller(), request.sandbox_id, request.name)
        return pb.GetAgentResponse(agent=_agent_message(agent))

    async def ListAgents(self, request: pb.ListAgentsRequest, context: Context) -> pb.ListAgentsResponse:
        limit = page_size(request.page_size)
        page = await self._runner.agents.page(
            caller(), request.sandbox_id, request.include_ended, after(request.page_token), limit
        )
        return pb.ListAgentsResponse(
            agents=map(_agent_message, page),
            next_page_token=token_after(page[-1].created_at, page[-1].id) if len(page) == limit else "",
        )

    async def StopAgent(self, request: pb.StopAgentRequest, context: Context) -> pb.StopAgentResponse:
        agent = await self._runner.agents.stop(caller(), request.sandbox_id, request.name, request.request_id)
        return pb.StopAgentResponse(agent=_agent_message(agent))


def _parse_spawn(request: pb.SpawnAgentRequest) -> Spawn:
    wait, confirm = seconds(request, "wait"), seconds(request, "confirm")
    by_id = _SANDBOX_ID.fullmatch(request.sandbox_name)
    lease = LeaseRequest(
        parse_spec(request.spec),
        "" if by_id else request.sandbox_name,
        parse_size(request.size),
        dict(request.labels),
        seconds(request, "ttl"),
        no_queue=wait == 0,
    )
    return Spawn(
        request.name or "agent",
        lease,
        parse_command(request.command),
        parse_headers(request.attachments),
        wait or _WAIT_SECONDS,
        _CONFIRM_SECONDS if confirm is None else confirm,
        request.sandbox_name if by_id else "",
    )


def _agent_message(agent: AgentRow) -> pb.Agent:
    return pb.Agent(
        id=agent.id,
        name=agent.name,
        sandbox_id=agent.sandbox_id,
        workspace=agent.work["workspace"],
        working_directory=agent.working_directory,
        running=agent.state == AgentState.RUNNING,
        exit_code=agent.exit_code,
        create_time=timestamp(agent.created_at),
    )
