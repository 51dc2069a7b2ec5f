"""What happened to a path."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Self

from moorage import _wire
from moorage.v1 import types_pb2


class ChangeKind(StrEnum):
    CREATED = "created"
    CHANGED = "changed"
    DELETED = "deleted"

    @classmethod
    def of(cls, kind: types_pb2.ChangeKind.ValueType) -> Self:
        return cls[types_pb2.ChangeKind.Name(kind).removeprefix("CHANGE_KIND_")]


@dataclass(frozen=True)
class ExecChange:
    path: str
    kind: ChangeKind

    @classmethod
    def of(cls, change: Any) -> Self:
        return cls(_wire.path_of(change), ChangeKind.of(change.kind))
