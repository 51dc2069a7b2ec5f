"""Calls on runs."""

from moorage.v1 import runner_pb2 as pb
from moorage_server.api.context import Context, caller, page_size, seconds, timestamp
from moorage_server.api.runner_calls.base import RunnerCalls, after, token_after
from moorage_server.api.runner_calls.messages import parse_conversation_spec, status_message
from moorage_server.api.runner_calls.turns import parse_limits
from moorage_server.api.sandbox_messages import parse_size
from moorage_server.db.tables.runner import StepRow
from moorage_server.runner.runs import runs
from moorage_server.runner.runs.plan import PlanStep
from moorage_server.runner.status import Status


class RunCalls(RunnerCalls):
    async def StartRun(self, request: pb.StartRunRequest, context: Context) -> pb.StartRunResponse:
        spec, steps = parse_conversation_spec(request.spec), [_parse_step(step) for step in request.steps]
        run = await self._runner.runs.start(caller(), spec, steps, request.request_id)
        return pb.StartRunResponse(run=_run_message(run))

    async def GetRun(self, request: pb.GetRunRequest, context: Context) -> pb.GetRunResponse:
        run = await self._runner.runs.get(caller(), request.run_id, seconds(request, "wait") or 0)
        return pb.GetRunResponse(run=_run_message(run))

    async def ListRuns(self, request: pb.ListRunsRequest, context: Context) -> pb.ListRunsResponse:
        limit = page_size(request.page_size)
        page = await self._runner.runs.page(caller(), request.active_only, after(request.page_token), limit)
        return pb.ListRunsResponse(
            runs=map(_run_message, page),
            next_page_token=token_after(page[-1].row.created_at, page[-1].row.id)
            if len(page) == limit
            else "",
        )

    async def StopRun(self, request: pb.StopRunRequest, context: Context) -> pb.StopRunResponse:
        return pb.StopRunResponse(
            run=_run_message(await self._runner.runs.change(caller(), request.run_id, runs.stop))
        )

    async def HoldRun(self, request: pb.HoldRunRequest, context: Context) -> pb.HoldRunResponse:
        run = await self._runner.runs.change(caller(), request.run_id, runs.hold, request.request_id)
        return pb.HoldRunResponse(run=_run_message(run))

    async def ResumeRun(self, request: pb.ResumeRunRequest, context: Context) -> pb.ResumeRunResponse:
        run = await self._runner.runs.change(caller(), request.run_id, runs.resume, request.request_id)
        return pb.ResumeRunResponse(run=_run_message(run))


def _parse_step(message: pb.PlanStep) -> PlanStep:
    return PlanStep(
        name=message.name,
        depends_on=tuple(dict.fromkeys(message.depends_on)),
        prompt=message.prompt,
        command=message.command,
        write_prefix=message.write_prefix,
        model=message.model,
        limits=parse_limits(message.limits),
        timeout=seconds(message, "timeout"),
        size=parse_size(message.size),
    )


def _run_message(run: runs.Run) -> pb.Run:
    return pb.Run(
        id=run.row.id,
        workspace=run.row.work["workspace"],
        status=status_message(Status.of(run.row)),
        steps=map(_step_message, run.steps),
        create_time=timestamp(run.row.created_at),
        finish_time=timestamp(run.row.finished_at),
    )


def _step_message(step: StepRow) -> pb.Step:
    return pb.Step(
        name=step.plan["name"],
        status=status_message(Status.of(step)),
        write_prefix=step.plan["write_prefix"],
        conversation_id=step.conversation_id,
        turn_id=step.turn_id,
        text=step.text,
    )
