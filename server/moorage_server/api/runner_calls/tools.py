"""Calls on tools."""

from moorage.v1 import runner_pb2 as pb
from moorage_server.api.context import Context, caller, page_size, seconds
from moorage_server.api.runner_calls.base import RunnerCalls, after, token_after
from moorage_server.api.runner_calls.messages import call_message, tool_message, version_message
from moorage_server.db.tables.runner import CallRow, CallState
from moorage_server.runner.lineage import Origin, trace
from moorage_server.runner.results import MAX_MEDIA_BYTES, Result
from moorage_server.runner.spec import ConversationSpec


class ToolCalls(RunnerCalls):
    async def ListTools(self, request: pb.ListToolsRequest, context: Context) -> pb.ListToolsResponse:
        spec = ConversationSpec()
        if request.conversation_id:
            spec = (await self._runner.conversations.get(caller(), request.conversation_id)).spec
        return pb.ListToolsResponse(tools=map(tool_message, self._runner.registry.specs(spec)))

    async def CallTool(self, request: pb.CallToolRequest, context: Context) -> pb.CallToolResponse:
        calls, wait = self._runner.calls, seconds(request, "wait")
        call = await calls.submit(
            caller(), request.conversation_id, request.name, request.arguments_json, request.call_id
        )
        if call.state == CallState.RUNNING:
            call = await calls.wait(call, wait)
        return pb.CallToolResponse(call=await self._with_media(call))

    async def GetToolCall(self, request: pb.GetToolCallRequest, context: Context) -> pb.GetToolCallResponse:
        calls, wait = self._runner.calls, seconds(request, "wait") or 0
        call = await calls.wait(await calls.get(caller(), request.conversation_id, request.call_id), wait)
        return pb.GetToolCallResponse(call=await self._with_media(call))

    async def _with_media(self, call: CallRow) -> pb.ToolCall:
        message = call_message(call)
        media = Result.from_json(call.result).media if call.result else None
        if media and media.size <= MAX_MEDIA_BYTES:
            conversation = await self._runner.conversations.get(caller(), call.conversation_id)
            workspace = await self._runner.workspaces.by_id(conversation.row.workspace_id)
            if loaded := await media.load(workspace, conversation.model):
                message.result.media.data, message.result.media.media_type = loaded
        return message

    async def ListToolCalls(
        self, request: pb.ListToolCallsRequest, context: Context
    ) -> pb.ListToolCallsResponse:
        page, more = await self._runner.calls.page(
            caller(),
            request.conversation_id,
            waiting_only=request.waiting_only,
            after=int(after(request.page_token)[0]),
            limit=page_size(request.page_size),
        )
        return pb.ListToolCallsResponse(
            calls=map(call_message, page), next_page_token=token_after(page[-1].number) if more else ""
        )

    async def CancelToolCall(
        self, request: pb.CancelToolCallRequest, context: Context
    ) -> pb.CancelToolCallResponse:
        call = await self._runner.calls.cancel(caller(), request.conversation_id, request.call_id)
        return pb.CancelToolCallResponse(call=call_message(call))

    async def SendToolResult(
        self, request: pb.SendToolResultRequest, context: Context
    ) -> pb.SendToolResultResponse:
        result = Result(request.text, request.is_error)
        call = await self._runner.calls.answer(caller(), request.conversation_id, request.call_id, result)
        return pb.SendToolResultResponse(call=call_message(call))

    async def GetLineage(self, request: pb.GetLineageRequest, context: Context) -> pb.GetLineageResponse:
        workspace = await self._runner.workspaces.get(caller(), request.workspace)
        origins, truncated = await trace(self._runner.database, workspace, request.path, request.revision)
        return pb.GetLineageResponse(origins=map(_origin_message, origins), truncated=truncated)


def _origin_message(origin: Origin) -> pb.Origin:
    message = pb.Origin(
        file=version_message(origin.file),
        written_revision=origin.written_revision,
        attachment_id=origin.attachment_id,
        inputs=map(version_message, origin.inputs),
        context=map(version_message, origin.context),
        incomplete=origin.incomplete,
    )
    if call := origin.call:
        message.conversation_id, message.call_id, message.tool = call.conversation_id, call.id, call.name
    return message
