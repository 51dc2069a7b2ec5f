"""Rows without the ORM's bookkeeping, which would cost a short command more than running it does.

A plain row has its model's attributes and nothing else. Do not load one row both ways in a transaction.
"""

import contextlib
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, Generic, TypeVar, cast

from sqlalchemy import Executable, bindparam, insert, select, update
from sqlmodel import Session, SQLModel

R = TypeVar("R", bound=SQLModel)


class Plain(Generic[R]):
    def __init__(self, model: type[R]) -> None:
        table = SQLModel.metadata.tables[str(model.__tablename__)]
        self.select = select(table)
        """Build each query from this once, with `bindparam` for its values."""
        self._keys = [column.name for column in table.primary_key]
        is_one = [table.c[name] == bindparam(f"key_{name}") for name in self._keys]
        self._get = self.select.where(*is_one)
        self._update = update(table).where(*is_one)
        self._insert = insert(table)
        optional = {name: field for name, field in model.model_fields.items() if not field.is_required()}
        self._defaults = {name: field.default for name, field in optional.items()}
        self._factories: dict[str, Any] = {
            name: field.default_factory for name, field in optional.items() if field.default_factory
        }

    def new(self, **values: object) -> R:
        made = {name: factory() for name, factory in self._factories.items()}
        return cast(R, SimpleNamespace(**self._defaults | made | values))

    def add(self, session: Session, row: R) -> None:
        session.connection().execute(self._insert, vars(row))

    def get(self, session: Session, *key: object) -> R | None:
        values = {f"key_{name}": value for name, value in zip(self._keys, key, strict=True)}
        return self.first(session, self._get, **values)

    def first(self, session: Session, query: Executable, **values: Any) -> R | None:
        row = session.connection().execute(query, values).first()
        return None if row is None else cast(R, SimpleNamespace(**dict(zip(row._fields, row, strict=True))))

    @contextlib.contextmanager
    def changing(self, session: Session, row: R) -> Iterator[None]:
        """Write back the attributes that the block assigns."""
        before = vars(row).copy()
        yield
        if changed := {name: value for name, value in vars(row).items() if value != before[name]}:
            key = {f"key_{name}": before[name] for name in self._keys}
            session.connection().execute(self._update, key | changed)
