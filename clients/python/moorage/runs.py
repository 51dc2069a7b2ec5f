"""The steps of a plan, and what the server says about a run."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import datetime
from typing import Self

from moorage import _wire
from moorage.turns import WorkStatus
from moorage.v1 import runner_pb2 as pb
from moorage.v1 import types_pb2


@dataclass(frozen=True)
class Step:
    """An agent's turn, given a `prompt`, or a `command`."""

    name: str
    _: KW_ONLY
    prompt: str = ""
    command: str = ""
    depends_on: Sequence[str] = ()
    write_prefix: str = ""
    """The only directory that it may write. The default is its name."""
    model: str = ""
    max_rounds: int = 0
    max_tokens: int = 0
    timeout: float | None = None
    cpu: float = 0
    memory_mb: int = 0

    def message(self) -> pb.PlanStep:
        return pb.PlanStep(
            name=self.name,
            depends_on=[self.depends_on] if isinstance(self.depends_on, str) else self.depends_on,
            prompt=self.prompt,
            command=self.command,
            write_prefix=self.write_prefix,
            model=self.model,
            limits=pb.TurnLimits(max_rounds=self.max_rounds, max_tokens=self.max_tokens),
            timeout=_wire.duration(self.timeout),
            size=types_pb2.Size(cpu=self.cpu, memory_mb=self.memory_mb),
        )


@dataclass(frozen=True)
class StepInfo:
    name: str
    status: WorkStatus
    write_prefix: str
    conversation_id: str
    turn_id: str
    text: str
    """The model's last words or the command's output, cut to 2,000 characters."""

    @classmethod
    def of(cls, step: pb.Step) -> Self:
        status = WorkStatus.of(step.status)
        return cls(step.name, status, step.write_prefix, step.conversation_id, step.turn_id, step.text)


@dataclass(frozen=True)
class RunInfo:
    id: str
    workspace: str
    status: WorkStatus
    steps: dict[str, StepInfo]
    """By name, in the plan's order. Empty in a list."""
    create_time: datetime | None
    finish_time: datetime | None

    @classmethod
    def of(cls, run: pb.Run) -> Self:
        return cls(
            run.id,
            run.workspace,
            WorkStatus.of(run.status),
            {step.name: StepInfo.of(step) for step in run.steps},
            _wire.time_of(run, "create_time"),
            _wire.time_of(run, "finish_time"),
        )
