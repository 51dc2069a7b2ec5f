"""Statements that SQLAlchemy compiles once, and that then go straight to the driver.

Its own way to run one costs several times what SQLite takes, which a short command would wait for.
"""

from collections.abc import Callable, Mapping
from typing import Any, cast

from sqlalchemy import ClauseElement, Connection, Dialect
from sqlalchemy.exc import DBAPIError
from sqlalchemy.sql.compiler import SQLCompiler
from sqlmodel import Session

Row = tuple[Any, ...]
Converter = Callable[[Any], Any]


class Prepared:
    """Build it once, with `bindparam` for its values. `IN` with a list is not supported.

    An INSERT must be given every column that has a default in Python.
    """

    def __init__(self, statement: ClauseElement) -> None:
        self._statement = statement
        self._compiled: dict[tuple[str, ...], _Compiled] = {}

    def __call__(self, session: Session, /, **values: object) -> list[Row]:
        connection = cast(Connection, session.bind)
        if session.autoflush and session.in_transaction():
            session.flush()  # as the ORM does before its own queries
        if not connection.in_transaction():
            connection.begin()
        key = (connection.dialect.name, *values)
        if (compiled := self._compiled.get(key)) is None:
            compiled = self._compiled[key] = _Compiled(self._statement, connection.dialect, list(values))
        return compiled.run(connection, values)

    def scalar(self, session: Session, /, **values: object) -> Any:
        """The first value of the first row, or None."""
        rows = self(session, **values)
        return rows[0][0] if rows else None


class _Compiled:
    def __init__(self, statement: ClauseElement, dialect: Dialect, names: list[str]) -> None:
        compiled = cast(SQLCompiler, statement.compile(dialect=dialect, column_keys=names))
        assert not compiled.post_compile_params
        assert all(cast(Any, column.default).arg is None for column in compiled.insert_prefetch)
        self._text = compiled.string
        self._order = compiled.positiontup
        self._constants = {
            name: bind.value for bind, name in compiled.bind_names.items() if not bind.required
        }
        self._to_driver = [
            (name, convert)
            for bind, name in {compiled.binds[name]: name for name in compiled.bind_names.values()}.items()
            if (convert := bind.type.dialect_impl(dialect).bind_processor(dialect))
        ]
        self._types = [column.type.dialect_impl(dialect) for column in cast(Any, statement).exported_columns]
        self._from_driver: list[tuple[int, Converter]] | None = None

    def run(self, connection: Connection, values: Mapping[str, object]) -> list[Row]:
        given = {**self._constants, **values}
        for name, convert in self._to_driver:
            given[name] = convert(given[name])
        dialect, driver = connection.dialect, connection.connection
        cursor = None
        try:
            cursor = driver.cursor()
            cursor.execute(
                self._text, given if self._order is None else [given[name] for name in self._order]
            )
            if not self._types:
                return []
            if self._from_driver is None:
                self._from_driver = self._converters(dialect, cursor.description)
            rows = cast(list[Row], cursor.fetchall())
        except dialect.loaded_dbapi.Error as error:
            if is_lost := dialect.is_disconnect(error, driver, cursor):
                connection.invalidate(error)
            raise DBAPIError.instance(
                self._text, None, error, dialect.loaded_dbapi.Error, connection_invalidated=is_lost
            ) from error
        return [self._converted(row) for row in rows] if self._from_driver else rows

    def _converters(self, dialect: Dialect, description: Any) -> list[tuple[int, Converter]]:
        return [
            (index, convert)
            for index, (kind, column) in enumerate(zip(self._types, description, strict=True))
            if (convert := kind.result_processor(dialect, column[1]))
        ]

    def _converted(self, row: Row) -> Row:
        values = list(row)
        for index, convert in self._from_driver or ():
            values[index] = convert(values[index])
        return tuple(values)
