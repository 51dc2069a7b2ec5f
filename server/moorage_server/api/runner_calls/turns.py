"""Calls on turns and on the transcript."""

import contextlib
from collections.abc import AsyncIterator

from moorage.v1 import host_pb2
from moorage.v1 import runner_pb2 as pb
from moorage_server.api.context import Context, caller, page_size, seconds, timestamp
from moorage_server.api.runner_calls.base import RunnerCalls, after, check_cursor, token_after
from moorage_server.api.runner_calls.messages import call_message, status_message
from moorage_server.db.tables.runner import TurnRow
from moorage_server.errors import InvalidArgument
from moorage_server.runner.events import Event
from moorage_server.runner.status import Status
from moorage_server.runner.turns import turns


class TurnCalls(RunnerCalls):
    async def StartTurn(self, request: pb.StartTurnRequest, context: Context) -> pb.StartTurnResponse:
        turn = await self._runner.turns.start(
            caller(),
            request.conversation_id,
            request.text,
            request.attachment_ids,
            parse_limits(request.limits),
            request.request_id,
        )
        return pb.StartTurnResponse(turn=await self._with_text(turn))

    async def GetTurn(self, request: pb.GetTurnRequest, context: Context) -> pb.GetTurnResponse:
        turn = await self._runner.turns.get(caller(), request.turn_id, seconds(request, "wait") or 0)
        return pb.GetTurnResponse(turn=await self._with_text(turn))

    async def ListTurns(self, request: pb.ListTurnsRequest, context: Context) -> pb.ListTurnsResponse:
        limit = page_size(request.page_size)
        page = await self._runner.turns.page(
            caller(), request.conversation_id, request.active_only, after(request.page_token), limit
        )
        return pb.ListTurnsResponse(
            turns=map(_turn_message, page),
            next_page_token=token_after(page[-1].created_at, page[-1].id) if len(page) == limit else "",
        )

    async def StopTurn(self, request: pb.StopTurnRequest, context: Context) -> pb.StopTurnResponse:
        turn = await self._runner.turns.change(caller(), request.turn_id, turns.stop)
        return pb.StopTurnResponse(turn=await self._with_text(turn))

    async def HoldTurn(self, request: pb.HoldTurnRequest, context: Context) -> pb.HoldTurnResponse:
        turn = await self._runner.turns.change(caller(), request.turn_id, turns.hold, request.request_id)
        return pb.HoldTurnResponse(turn=await self._with_text(turn))

    async def ResumeTurn(self, request: pb.ResumeTurnRequest, context: Context) -> pb.ResumeTurnResponse:
        turn = await self._runner.turns.change(caller(), request.turn_id, turns.resume, request.request_id)
        return pb.ResumeTurnResponse(turn=await self._with_text(turn))

    async def _with_text(self, turn: TurnRow) -> pb.Turn:
        return _turn_message(turn, await self._runner.turns.text(turn))

    async def ListEvents(self, request: pb.ListEventsRequest, context: Context) -> pb.ListEventsResponse:
        page = await self._runner.events.page(
            caller(), request.conversation_id, int(after(request.page_token)[0]), page_size(request.page_size)
        )
        return pb.ListEventsResponse(
            events=map(_event_message, page.events),
            next_page_token=token_after(page.events[-1].row.number) if page.more else "",
        )

    async def StreamEvents(
        self, request: pb.StreamEventsRequest, context: Context
    ) -> AsyncIterator[pb.StreamEventsResponse]:
        if bool(request.turn_id) == bool(conversation_id := request.conversation_id):
            raise InvalidArgument("INVALID_ARGUMENT", "give a turn_id or a conversation_id, and not both")
        if request.turn_id:
            conversation_id = (await self._runner.turns.get(caller(), request.turn_id)).conversation_id
        pages = self._runner.events.follow(
            caller(), conversation_id, check_cursor(request.after), request.turn_id
        )
        async with contextlib.aclosing(pages):
            async for events in pages:
                yield pb.StreamEventsResponse(events=map(_event_message, events))


def parse_limits(message: pb.TurnLimits) -> turns.Limits:
    return turns.Limits(message.max_rounds, message.max_tokens)


def _turn_message(turn: TurnRow, text: str = "") -> pb.Turn:
    return pb.Turn(
        id=turn.id,
        conversation_id=turn.conversation_id,
        status=status_message(Status.of(turn)),
        text=text,
        rounds=turn.rounds,
        usage=host_pb2.Usage(**turn.usage),
        run_id=turn.work["run_id"],
        create_time=timestamp(turn.created_at),
        finish_time=timestamp(turn.finished_at),
    )


def _event_message(event: Event) -> pb.Event:
    row, data = event.row, event.row.data
    return pb.Event(
        cursor=row.number,
        turn_id=row.turn_id,
        kind=pb.EventKind.Value(f"EVENT_KIND_{row.kind.upper()}"),
        time=timestamp(row.created_at),
        text=data.get("text", ""),
        attachment_ids=data.get("attachment_ids"),
        call_ids=data.get("call_ids") or [call["id"] for call in data.get("calls", ())],
        call=call_message(event.call) if event.call else None,
        status=status_message(Status(**data["status"])) if "status" in data else None,
        usage=host_pb2.Usage(**data["usage"]) if "usage" in data else None,
    )
