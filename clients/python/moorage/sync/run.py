# Generated from moorage/aio/run.py by scripts/generate. Do not edit.
"""The handle of a run."""

from moorage import _wire
from moorage.runs import RunInfo
from moorage.sync.transport import Transport
from moorage.sync.turn import long_polls
from moorage.v1 import runner_pb2 as pb
from moorage.v1.runner_pb2_grpc import RunnerServiceStub


class Run:
    def __init__(self, transport: Transport, run: pb.Run) -> None:
        self._transport = transport
        self._rpc = transport.stub(RunnerServiceStub)
        self.id = run.id

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    def info(self) -> RunInfo:
        return self.wait(0)

    def wait(self, timeout: float | None = None) -> RunInfo:
        """The run once it has ended or needs someone, or as it is after `timeout` seconds."""
        for seconds in long_polls(timeout):
            request = pb.GetRunRequest(run_id=self.id, wait=_wire.duration(seconds))
            info = RunInfo.of((self._transport.call(self._rpc.GetRun, request, wait=seconds)).run)
            if not info.status.goes_on_alone:
                break
        return info

    def stop(self) -> RunInfo:
        return RunInfo.of((self._transport.call(self._rpc.StopRun, pb.StopRunRequest(run_id=self.id))).run)

    def hold(self) -> RunInfo:
        return RunInfo.of((self._transport.call(self._rpc.HoldRun, pb.HoldRunRequest(run_id=self.id))).run)

    def resume(self) -> RunInfo:
        return RunInfo.of(
            (self._transport.call(self._rpc.ResumeRun, pb.ResumeRunRequest(run_id=self.id))).run
        )
