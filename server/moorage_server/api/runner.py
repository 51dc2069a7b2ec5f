"""The Runner service, put together from its groups of calls."""

import grpc

from moorage.v1 import runner_pb2_grpc
from moorage_server.api.runner_calls.agents import AgentCalls
from moorage_server.api.runner_calls.conversations import ConversationCalls
from moorage_server.api.runner_calls.ledger import LedgerCalls
from moorage_server.api.runner_calls.runs import RunCalls
from moorage_server.api.runner_calls.tools import ToolCalls
from moorage_server.api.runner_calls.turns import TurnCalls
from moorage_server.runner.runner import Runner


class RunnerService(
    ConversationCalls,
    ToolCalls,
    TurnCalls,
    RunCalls,
    AgentCalls,
    LedgerCalls,
    runner_pb2_grpc.RunnerServiceServicer,
):
    pass


def add_runner_service(server: grpc.aio.Server, runner: Runner) -> None:
    runner_pb2_grpc.add_RunnerServiceServicer_to_server(RunnerService(runner), server)
