"""The handle of a spawned agent."""

from collections.abc import Sequence

from moorage.agents import AgentInfo
from moorage.aio import runtime
from moorage.aio.attach import AsyncAttach
from moorage.aio.attach_socket import AsyncAttachSocket
from moorage.aio.exec import AsyncExec
from moorage.aio.transport import AsyncTransport
from moorage.attachments import Delivery
from moorage.options import COMMIT_WAIT_SECONDS
from moorage.v1 import runner_pb2 as pb
from moorage.v1 import sandbox_pb2
from moorage.v1.runner_pb2_grpc import RunnerServiceStub
from moorage.v1.sandbox_pb2_grpc import SandboxServiceStub


class AsyncAgent:
    """A process in a sandbox, which lives on without any client. `deliveries` are set on a new one."""

    def __init__(
        self, transport: AsyncTransport, agent: pb.Agent, inputs: Sequence[pb.Attachment] = ()
    ) -> None:
        self._transport = transport
        self._rpc = transport.stub(RunnerServiceStub)
        self.id = agent.id
        self.name = agent.name
        self.sandbox_id = agent.sandbox_id
        self.latest = AgentInfo.of(agent)
        self.deliveries = [Delivery.of(record) for record in inputs]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name} in {self.sandbox_id}>"

    async def info(self) -> AgentInfo:
        request = pb.GetAgentRequest(sandbox_id=self.sandbox_id, name=self.id)
        self.latest = AgentInfo.of((await self._transport.call(self._rpc.GetAgent, request)).agent)
        return self.latest

    async def stop(self) -> AgentInfo:
        """End its whole process tree. Its sandbox stays until its lease runs out."""
        request = pb.StopAgentRequest(sandbox_id=self.sandbox_id, name=self.id)
        self.latest = AgentInfo.of((await self._transport.call(self._rpc.StopAgent, request, wait=60)).agent)
        return self.latest

    async def exec(self) -> AsyncExec:
        """Its process, to write to, read from or wait for."""
        request = sandbox_pb2.GetExecRequest(sandbox_id=self.sandbox_id, exec_id=self.id)
        response = await self._transport.call(self._transport.stub(SandboxServiceStub).GetExec, request)
        return AsyncExec(self._transport, sandbox_pb2.ExecOutput(exec=response.exec), COMMIT_WAIT_SECONDS)

    @runtime.opens
    async def attach(self, offset: int = 0, *, drive: bool = True) -> AsyncAttach:
        return await (await self.exec()).attach(offset, drive=drive)

    @runtime.opens
    async def attach_socket(self, offset: int = 0) -> AsyncAttachSocket:
        return await (await self.exec()).attach_socket(offset)
