# Generated from moorage/aio/runner_source.py by scripts/generate. Do not edit.
"""Gives a workspace its methods for attachments and agents."""

from typing import Unpack

from moorage.attachments import Abilities, Attachments, Deliveries, Delivery, abilities_message
from moorage.conversations import ConversationOptions, spec_message
from moorage.lineage import Lineage, Origin
from moorage.sync.conversation import Conversation
from moorage.sync.delivery import OnProgress, deliver, delivered
from moorage.sync.transport import Transport
from moorage.v1 import runner_pb2 as pb
from moorage.v1.runner_pb2_grpc import RunnerServiceStub


class RunnerSource:
    name: str
    _transport: Transport

    def deliver(
        self,
        attachments: Attachments,
        *,
        model: str = "",
        abilities: Abilities | None = None,
        on_progress: OnProgress = None,
    ) -> Deliveries:
        """Write users' files to `attachments/<id>/<name>`. One that fails does not spoil the others.

        With a model or its abilities, each record also says whether it can go to the model natively.
        """
        first = pb.DeliverAttachmentsRequest(
            workspace=self.name, model=model, abilities=abilities_message(abilities)
        )
        return deliver(self._transport, first, attachments, on_progress)

    def attachments(self) -> list[Delivery]:
        return delivered(self._transport, pb.ListAttachmentsRequest(workspace=self.name))

    def conversation(self, **options: Unpack[ConversationOptions]) -> Conversation:
        """A new conversation on this workspace. Its first command starts its sandbox."""
        request = pb.CreateConversationRequest(spec=spec_message(self.name, options))
        response = self._transport.call(
            RunnerServiceStub(self._transport.channel).CreateConversation, request
        )
        return Conversation(self._transport, response.conversation)

    def lineage(self, path: str, *, revision: int = 0) -> Lineage:
        """Which call made the file and from which inputs, and the same of those inputs."""
        request = pb.GetLineageRequest(workspace=self.name, path=path, revision=revision)
        response = self._transport.call(RunnerServiceStub(self._transport.channel).GetLineage, request)
        return Lineage([Origin.of(origin) for origin in response.origins], response.truncated)
