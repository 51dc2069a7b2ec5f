"""What the server says about spawned agents."""

from dataclasses import dataclass
from datetime import datetime
from typing import Self

from moorage import _wire
from moorage.v1 import runner_pb2 as pb


@dataclass(frozen=True)
class AgentInfo:
    id: str
    """Also the id of its exec."""
    name: str
    sandbox_id: str
    workspace: str
    working_directory: str
    running: bool
    exit_code: int | None
    create_time: datetime | None

    @classmethod
    def of(cls, agent: pb.Agent) -> Self:
        return cls(
            agent.id,
            agent.name,
            agent.sandbox_id,
            agent.workspace,
            agent.working_directory,
            agent.running,
            agent.exit_code if agent.HasField("exit_code") else None,
            _wire.time_of(agent, "create_time"),
        )
