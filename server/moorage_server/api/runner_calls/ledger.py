"""The streams of usage and of artifacts."""

import contextlib
from collections.abc import AsyncIterator

from moorage.v1 import host_pb2
from moorage.v1 import runner_pb2 as pb
from moorage_server.api.context import Context, caller, timestamp
from moorage_server.api.runner_calls.base import RunnerCalls, check_cursor
from moorage_server.api.runner_calls.messages import version_message
from moorage_server.db.tables.runner import LedgerRow
from moorage_server.runner.ledger import Stream
from moorage_server.runner.seams import WrittenFile
from moorage_server.workspace.paths import as_bytes


class LedgerCalls(RunnerCalls):
    async def StreamUsage(
        self, request: pb.StreamUsageRequest, context: Context
    ) -> AsyncIterator[pb.StreamUsageResponse]:
        pages = self._runner.ledger.read(
            caller().tenant, Stream.USAGE, check_cursor(request.after), request.follow
        )
        async with contextlib.aclosing(pages):
            async for rows in pages:
                yield pb.StreamUsageResponse(records=map(_usage_message, rows))

    async def StreamArtifacts(
        self, request: pb.StreamArtifactsRequest, context: Context
    ) -> AsyncIterator[pb.StreamArtifactsResponse]:
        after = check_cursor(request.after)
        pages = self._runner.ledger.read(caller().tenant, Stream.ARTIFACTS, after, request.follow)
        async with contextlib.aclosing(pages):
            async for rows in pages:
                yield pb.StreamArtifactsResponse(artifacts=map(_artifact_message, rows))


def _usage_message(row: LedgerRow) -> pb.UsageRecord:
    return pb.UsageRecord(
        cursor=row.number,
        work=host_pb2.Work(**row.data["work"]),
        usage=host_pb2.Usage(**row.data["item"]),
        time=timestamp(row.created_at),
    )


def _artifact_message(row: LedgerRow) -> pb.Artifact:
    file = WrittenFile(**row.data["item"])
    return pb.Artifact(
        cursor=row.number,
        work=host_pb2.Work(**row.data["work"]),
        file=version_message((as_bytes(file.path), file.revision)),
        size=file.size,
        sha256=file.sha256,
        call_id=file.call_id,
        time=timestamp(row.created_at),
    )
