"""Gives the client its methods for conversations and agents."""

from moorage.aio.conversation import AsyncConversation
from moorage.aio.transport import AsyncTransport
from moorage.conversations import ConversationInfo
from moorage.tools import Tool
from moorage.v1 import runner_pb2 as pb
from moorage.v1.runner_pb2_grpc import RunnerServiceStub


class AsyncRunnerClient:
    transport: AsyncTransport

    async def conversation(self, conversation_id: str) -> AsyncConversation:
        """A conversation that exists. `workspace.conversation()` makes one."""
        request = pb.GetConversationRequest(conversation_id=conversation_id)
        response = await self.transport.call(
            RunnerServiceStub(self.transport.channel).GetConversation, request
        )
        return AsyncConversation(self.transport, response.conversation)

    async def conversations(self, *, workspace: str = "") -> list[ConversationInfo]:
        """Oldest first."""
        pages = self.transport.pages(
            RunnerServiceStub(self.transport.channel).ListConversations,
            pb.ListConversationsRequest(workspace=workspace),
        )
        return [
            ConversationInfo.of(conversation) async for page in pages for conversation in page.conversations
        ]

    async def tools(self) -> list[Tool]:
        """The server's built-in tools."""
        response = await self.transport.call(
            RunnerServiceStub(self.transport.channel).ListTools, pb.ListToolsRequest()
        )
        return [Tool.of(tool) for tool in response.tools]
