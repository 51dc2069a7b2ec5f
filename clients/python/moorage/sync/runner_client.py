# Generated from moorage/aio/runner_client.py by scripts/generate. Do not edit.
"""Gives the client its methods for conversations and agents."""

from moorage.conversations import ConversationInfo
from moorage.sync.conversation import Conversation
from moorage.sync.transport import Transport
from moorage.tools import Tool
from moorage.v1 import runner_pb2 as pb
from moorage.v1.runner_pb2_grpc import RunnerServiceStub


class RunnerClient:
    transport: Transport

    def conversation(self, conversation_id: str) -> Conversation:
        """A conversation that exists. `workspace.conversation()` makes one."""
        request = pb.GetConversationRequest(conversation_id=conversation_id)
        response = self.transport.call(RunnerServiceStub(self.transport.channel).GetConversation, request)
        return Conversation(self.transport, response.conversation)

    def conversations(self, *, workspace: str = "") -> list[ConversationInfo]:
        """Oldest first."""
        pages = self.transport.pages(
            RunnerServiceStub(self.transport.channel).ListConversations,
            pb.ListConversationsRequest(workspace=workspace),
        )
        return [ConversationInfo.of(conversation) for page in pages for conversation in page.conversations]

    def tools(self) -> list[Tool]:
        """The server's built-in tools."""
        response = self.transport.call(
            RunnerServiceStub(self.transport.channel).ListTools, pb.ListToolsRequest()
        )
        return [Tool.of(tool) for tool in response.tools]
