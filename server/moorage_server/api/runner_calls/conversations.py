"""Calls on conversations and their attachments."""

from collections.abc import AsyncIterator
from typing import Any, TypeVar

from moorage.v1 import runner_pb2 as pb
from moorage_server.api.context import Context, caller, page_size
from moorage_server.api.runner_calls import messages
from moorage_server.api.runner_calls.base import RunnerCalls, after, token_after
from moorage_server.errors import InvalidArgument
from moorage_server.runner.attachments.delivery import Piece, Target
from moorage_server.runner.attachments.notes import note, notes
from moorage_server.runner.models import find_model
from moorage_server.workspace.model import Author

T = TypeVar("T")


class ConversationCalls(RunnerCalls):
    async def CreateConversation(
        self, request: pb.CreateConversationRequest, context: Context
    ) -> pb.CreateConversationResponse:
        spec = messages.parse_conversation_spec(request.spec)
        conversation = await self._runner.conversations.create(caller(), spec, request.request_id)
        return pb.CreateConversationResponse(conversation=messages.conversation_message(conversation))

    async def GetConversation(
        self, request: pb.GetConversationRequest, context: Context
    ) -> pb.GetConversationResponse:
        conversation = await self._runner.conversations.get(caller(), request.conversation_id)
        return pb.GetConversationResponse(conversation=messages.conversation_message(conversation))

    async def ListConversations(
        self, request: pb.ListConversationsRequest, context: Context
    ) -> pb.ListConversationsResponse:
        limit = page_size(request.page_size)
        page = await self._runner.conversations.page(
            caller(), workspace=request.workspace, after=after(request.page_token), limit=limit
        )
        return pb.ListConversationsResponse(
            conversations=[messages.conversation_message(conversation, brief=True) for conversation in page],
            next_page_token=token_after(page[-1].row.created_at, page[-1].id) if len(page) == limit else "",
        )

    async def DeleteConversation(
        self, request: pb.DeleteConversationRequest, context: Context
    ) -> pb.DeleteConversationResponse:
        complete = await self._runner.deletions.delete(caller(), request.conversation_id, request.request_id)
        return pb.DeleteConversationResponse(complete=complete)

    async def DeliverAttachments(
        self, request_iterator: AsyncIterator[pb.DeliverAttachmentsRequest], context: Context
    ) -> pb.DeliverAttachmentsResponse:
        requests = aiter(request_iterator)
        first = await first_of(requests)
        headers = messages.parse_headers(first.attachments)
        self._runner.deliveries.check(headers)  # before a workspace is made for them
        records = await self._runner.deliveries.deliver(
            await self._target(first), headers, pieces(first, requests)
        )
        return pb.DeliverAttachmentsResponse(
            attachments=map(messages.attachment_message, records), notes=notes(map(note, records))
        )

    async def _target(self, request: pb.DeliverAttachmentsRequest) -> Target:
        _check_one_place(request)
        runner, abilities = self._runner, messages.parse_abilities(request)
        if request.workspace:
            workspace = await runner.workspaces.ensure(caller(), request.workspace)
            return Target(workspace, find_model(runner.settings, request.model, abilities))
        if request.model or abilities:
            raise InvalidArgument("INVALID_ARGUMENT", "a conversation has its own model and abilities")
        conversation = await runner.conversations.get(caller(), request.conversation_id)
        workspace = await runner.workspaces.by_id(conversation.row.workspace_id)
        author = Author(caller().principal, conversation_id=conversation.id)
        return Target(workspace.bound(author=author), conversation.model, conversation.id)

    async def ListAttachments(
        self, request: pb.ListAttachmentsRequest, context: Context
    ) -> pb.ListAttachmentsResponse:
        _check_one_place(request)
        runner, limit = self._runner, page_size(request.page_size)
        if request.workspace:
            workspace_id = (await runner.workspaces.get(caller(), request.workspace)).id
        else:
            workspace_id = (
                await runner.conversations.get(caller(), request.conversation_id)
            ).row.workspace_id
        page = await runner.deliveries.page(
            workspace_id, request.conversation_id, after=after(request.page_token)[1], limit=limit
        )
        return pb.ListAttachmentsResponse(
            attachments=map(messages.attachment_message, page),
            next_page_token=token_after(0, page[-1].id) if len(page) == limit else "",
        )


def _check_one_place(request: pb.DeliverAttachmentsRequest | pb.ListAttachmentsRequest) -> None:
    if bool(request.workspace) == bool(request.conversation_id):
        raise InvalidArgument("INVALID_ARGUMENT", "give a conversation_id or a workspace, and not both")


async def first_of(requests: AsyncIterator[T]) -> T:
    async for request in requests:
        return request
    raise InvalidArgument("UPLOAD_INCOMPLETE", "the call ended before its first message")


async def pieces(first: Any, rest: AsyncIterator[Any]) -> AsyncIterator[Piece]:
    """The `data` fields of a stream of requests."""
    yield Piece(first.data.data, first.data.end, first.data.error)
    async for request in rest:
        yield Piece(request.data.data, request.data.end, request.data.error)
