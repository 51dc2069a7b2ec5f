"""Users' files on their way to an agent, and what became of them."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import IO, Self, TypeAlias

from moorage import _wire
from moorage.v1 import runner_pb2 as pb


@dataclass(frozen=True)
class Attachment:
    """A path, bytes or a binary file to deliver. A bare path will do where the defaults suit."""

    source: str | os.PathLike[str] | bytes | IO[bytes]
    name: str = ""
    id: str = ""
    """The same id again writes nothing, and gives the first record."""
    require_native: bool = False
    """Whether to fail it rather than deliver it to the workspace only."""


Attachments: TypeAlias = Iterable[Attachment | str | os.PathLike[str]]


@dataclass(frozen=True)
class Abilities:
    """What a model takes beside text."""

    images: bool = False
    pdfs: bool = False


class DeliveryOutcome(StrEnum):
    NATIVE = "native"
    WORKSPACE_ONLY = "workspace_only"
    FAILED = "failed"


class DeliveryReason(StrEnum):
    SUPPORTED = "supported"
    HARNESS_CANNOT_CARRY = "harness_cannot_carry"
    MODEL_LACKS_ABILITY = "model_lacks_ability"
    MODEL_UNKNOWN = "model_unknown"
    OVER_INLINE_CAP = "over_inline_cap"
    UNREADABLE = "unreadable"
    NOT_WRITTEN = "not_written"
    PROVIDER_REJECTED = "provider_rejected"


@dataclass(frozen=True)
class Delivery:
    id: str
    name: str
    outcome: DeliveryOutcome
    reason: DeliveryReason
    detail: str
    working_path: str
    """From /workspace, where commands start. Empty if it was not written."""
    media_type: str
    size: int
    sha256: str
    note: str
    """The line that tells a model where it is."""
    conversation_id: str
    create_time: datetime | None

    @classmethod
    def of(cls, record: pb.Attachment) -> Self:
        return cls(
            record.id,
            record.name,
            DeliveryOutcome[pb.DeliveryOutcome.Name(record.outcome).removeprefix("DELIVERY_OUTCOME_")],
            DeliveryReason[pb.DeliveryReason.Name(record.reason).removeprefix("DELIVERY_REASON_")],
            record.detail,
            record.working_path,
            record.media_type,
            record.size,
            record.sha256,
            record.note,
            record.conversation_id,
            _wire.time_of(record, "create_time"),
        )


class Deliveries(list[Delivery]):
    """The records, in the order given. `notes` are the lines for the model's prompt."""

    def __init__(self, records: Iterable[pb.Attachment], notes: str) -> None:
        super().__init__(map(Delivery.of, records))
        self.notes = notes


def abilities_message(abilities: Abilities | None) -> pb.Abilities | None:
    return pb.Abilities(images=abilities.images, pdfs=abilities.pdfs) if abilities else None
