"""Rows without the ORM's bookkeeping, which would cost a short command more than running it does.

A plain row has its model's attributes and nothing else. Do not write one row both ways in a transaction.
"""

import contextlib
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any, Generic, TypeVar, cast

from sqlalchemy import bindparam, delete, insert, select, update
from sqlmodel import Session, SQLModel

from moorage_server.db.prepared import Prepared

R = TypeVar("R", bound=SQLModel)


class _Row(SimpleNamespace):
    __slots__ = ("is_open",)

    def __setattr__(self, name: str, value: object) -> None:
        if not getattr(self, "is_open", False):
            raise AttributeError(f"{name} would not be stored: assign it inside Plain.changing")
        super().__setattr__(name, value)


def _set_open(row: object, is_open: bool) -> None:
    SimpleNamespace.__setattr__(cast(_Row, row), "is_open", is_open)


class Plain(Generic[R]):
    def __init__(self, model: type[R]) -> None:
        table = SQLModel.metadata.tables[str(model.__tablename__)]
        self.select = select(table)
        """Prepare each query from this."""
        self._names = table.columns.keys()
        self._keys = {f"key_{column.name}": column.name for column in table.primary_key}
        is_one = [table.c[name] == bindparam(key) for key, name in self._keys.items()]
        self._get = Prepared(self.select.where(*is_one))
        self._update = Prepared(update(table).where(*is_one))
        self._delete = Prepared(delete(table).where(*is_one))
        self._insert = Prepared(insert(table))
        optional = {name: field for name, field in model.model_fields.items() if not field.is_required()}
        self._defaults = {name: field.default for name, field in optional.items()}
        self._factories: dict[str, Any] = {
            name: field.default_factory for name, field in optional.items() if field.default_factory
        }

    def new(self, **values: object) -> R:
        """It may be assigned to until it is added."""
        made = {name: factory() for name, factory in self._factories.items()}
        _set_open(row := _Row(**self._defaults | made | values), True)
        return cast(R, row)

    def add(self, session: Session, row: R) -> None:
        self._insert(session, **vars(row))
        _set_open(row, False)

    def remove(self, session: Session, row: R) -> None:
        self._delete(session, **self._key_of(row))

    def get(self, session: Session, *key: object) -> R | None:
        return self.first(session, self._get, **dict(zip(self._keys, key, strict=True)))

    def first(self, session: Session, query: Prepared, /, **values: object) -> R | None:
        return next(iter(self.all(session, query, **values)), None)

    def all(self, session: Session, query: Prepared, /, **values: object) -> list[R]:
        return [cast(R, _Row(**dict(zip(self._names, row, strict=True)))) for row in query(session, **values)]

    @contextlib.contextmanager
    def changing(self, session: Session, *rows: R) -> Iterator[Sequence[R]]:
        """Write back the attributes that the block assigns."""
        originals = [vars(row).copy() for row in rows]
        for row in rows:
            _set_open(row, True)
        yield rows
        for row, before in zip(rows, originals, strict=True):
            _set_open(row, False)
            if changed := {name: value for name, value in vars(row).items() if value != before[name]}:
                self._update(session, **self._key_of(row), **changed)

    def _key_of(self, row: R) -> dict[str, object]:
        return {key: getattr(row, name) for key, name in self._keys.items()}
