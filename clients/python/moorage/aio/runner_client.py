"""Gives the client its methods for conversations and agents."""

import contextlib
from collections.abc import AsyncGenerator

from moorage.agents import AgentInfo
from moorage.aio.agent import AsyncAgent
from moorage.aio.conversation import AsyncConversation
from moorage.aio.run import AsyncRun
from moorage.aio.transport import AsyncTransport
from moorage.aio.turn import AsyncTurn
from moorage.conversations import ConversationInfo
from moorage.ledger import Artifact, UsageRecord
from moorage.runs import RunInfo
from moorage.tools import Tool
from moorage.turns import TurnInfo
from moorage.v1 import runner_pb2 as pb
from moorage.v1.runner_pb2_grpc import RunnerServiceStub


class AsyncRunnerClient:
    transport: AsyncTransport

    async def conversation(self, conversation_id: str) -> AsyncConversation:
        """A conversation that exists. `workspace.conversation()` makes one."""
        request = pb.GetConversationRequest(conversation_id=conversation_id)
        response = await self.transport.call(self.transport.stub(RunnerServiceStub).GetConversation, request)
        return AsyncConversation(self.transport, response.conversation)

    async def conversations(self, *, workspace: str = "") -> list[ConversationInfo]:
        """Oldest first."""
        pages = self.transport.pages(
            self.transport.stub(RunnerServiceStub).ListConversations,
            pb.ListConversationsRequest(workspace=workspace),
        )
        return [
            ConversationInfo.of(conversation) async for page in pages for conversation in page.conversations
        ]

    async def tools(self) -> list[Tool]:
        """The server's built-in tools."""
        response = await self.transport.call(
            self.transport.stub(RunnerServiceStub).ListTools, pb.ListToolsRequest()
        )
        return [Tool.of(tool) for tool in response.tools]

    async def turn(self, turn_id: str) -> AsyncTurn:
        request = pb.GetTurnRequest(turn_id=turn_id)
        response = await self.transport.call(self.transport.stub(RunnerServiceStub).GetTurn, request)
        return AsyncTurn(self.transport, response.turn)

    async def turns(self, *, conversation_id: str = "", active_only: bool = False) -> list[TurnInfo]:
        """Oldest first."""
        request = pb.ListTurnsRequest(conversation_id=conversation_id, active_only=active_only)
        pages = self.transport.pages(self.transport.stub(RunnerServiceStub).ListTurns, request)
        return [TurnInfo.of(turn) async for page in pages for turn in page.turns]

    async def run(self, run_id: str) -> AsyncRun:
        """A run that exists. `workspace.start_run()` starts one."""
        request = pb.GetRunRequest(run_id=run_id)
        response = await self.transport.call(self.transport.stub(RunnerServiceStub).GetRun, request)
        return AsyncRun(self.transport, response.run)

    async def runs(self, *, active_only: bool = False) -> list[RunInfo]:
        """Oldest first."""
        request = pb.ListRunsRequest(active_only=active_only)
        pages = self.transport.pages(self.transport.stub(RunnerServiceStub).ListRuns, request)
        return [RunInfo.of(run) async for page in pages for run in page.runs]

    async def agent(self, sandbox: str, name: str = "") -> AsyncAgent:
        """A spawned agent. The name may be left out where the sandbox has just one."""
        request = pb.GetAgentRequest(sandbox_id=sandbox, name=name)
        response = await self.transport.call(self.transport.stub(RunnerServiceStub).GetAgent, request)
        return AsyncAgent(self.transport, response.agent)

    async def agents(self, *, sandbox: str = "", include_ended: bool = False) -> list[AgentInfo]:
        """Oldest first."""
        request = pb.ListAgentsRequest(sandbox_id=sandbox, include_ended=include_ended)
        pages = self.transport.pages(self.transport.stub(RunnerServiceStub).ListAgents, request)
        return [AgentInfo.of(agent) async for page in pages for agent in page.agents]

    async def usage(self, after: int = 0, *, follow: bool = False) -> AsyncGenerator[UsageRecord, None]:
        """The tenant's usage after that cursor. With `follow`, also what is yet to come."""
        request = pb.StreamUsageRequest(after=after, follow=follow)
        method = self.transport.stub(RunnerServiceStub).StreamUsage
        async with contextlib.aclosing(self.transport.stream(method, lambda: request)) as pages:
            async for page in pages:
                for record in page.records:
                    request.after = record.cursor
                    yield UsageRecord.of(record)

    async def artifacts(self, after: int = 0, *, follow: bool = False) -> AsyncGenerator[Artifact, None]:
        """The files that the tenant's finished work left, after that cursor."""
        request = pb.StreamArtifactsRequest(after=after, follow=follow)
        method = self.transport.stub(RunnerServiceStub).StreamArtifacts
        async with contextlib.aclosing(self.transport.stream(method, lambda: request)) as pages:
            async for page in pages:
                for artifact in page.artifacts:
                    request.after = artifact.cursor
                    yield Artifact.of(artifact)
