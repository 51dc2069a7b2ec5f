"""All that differs between SQLite and Postgres."""

import asyncio
import contextlib
import functools
import logging
import sqlite3
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from sqlalchemy import (
    URL,
    Connection,
    Engine,
    Executable,
    NullPool,
    create_engine,
    event,
    literal_column,
    make_url,
    text,
)
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError
from sqlmodel import Session, SQLModel

from moorage_server.db.lane import Lane
from moorage_server.db.prepared import Prepared
from moorage_server.db.signals import Signals
from moorage_server.errors import InvalidArgument, Unavailable
from moorage_server.identity import new_id

log = logging.getLogger(__name__)

_CHANNEL = "moorage"
_NOTIFY = Prepared(
    text(f"SELECT pg_notify('{_CHANNEL}', notice) FROM unnest(CAST(:notices AS text[])) AS notice").columns()
)
_LOCK = Prepared(text("SELECT pg_advisory_xact_lock(CAST(:number AS bigint))").columns())
_SQLITE_POLL_SECONDS = 0.2


class Sqlite:
    def __init__(self, url: URL, connections: int) -> None:
        if url.database in (None, "", ":memory:"):
            raise InvalidArgument("INVALID_SETTING", "database must name a file, as in sqlite:///moorage.db")
        Path(url.database).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # IMMEDIATE takes the write lock before the first read, which is what FOR UPDATE does on Postgres.
        # SQLite has one writer, and queueing here is fairer than its busy handler.
        self.writers = Lane(self._engine(url, "BEGIN IMMEDIATE"), 1, "db-write", grouping=True)
        self.readers = Lane(self._engine(url, "BEGIN"), connections, "db-read")

    @staticmethod
    def _engine(url: URL, begin: str) -> Engine:
        engine = create_engine(url, poolclass=NullPool, connect_args={"timeout": 30})

        @event.listens_for(engine, "connect")
        def configure(connection: sqlite3.Connection, _record: object) -> None:
            connection.isolation_level = None
            for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "temp_store=MEMORY"):
                connection.execute(f"PRAGMA {pragma}").close()

        # Not the `begin` event: its errors are not translated, and any listener slows every statement.
        engine.dialect.do_begin = lambda dbapi_connection: dbapi_connection.execute(begin)  # type: ignore[method-assign]
        return engine

    def announce(self, session: Session, topics: Iterable[str]) -> None:
        """SQLite has no notifications. Other processes see only that something changed."""

    async def listen(self, signals: Signals) -> None:
        seen = None
        while True:
            with contextlib.suppress(Unavailable):  # another process has held the lock for long
                if (version := await self.writers.run(self._foreign_version)) != seen:
                    seen = version
                    signals.publish_all()
            await asyncio.sleep(_SQLITE_POLL_SECONDS)

    @staticmethod
    def _foreign_version(connection: Connection) -> object:
        """Changes when a connection commits, unless it is this process's one writer."""
        driver = connection.connection.driver_connection  # a new one counts afresh
        return driver, connection.connection.execute("PRAGMA data_version").fetchall()


class Postgres:
    def __init__(self, url: URL, connections: int) -> None:
        self._url = url
        self._sender = new_id("db")
        self.writers = Lane(self._engine("READ COMMITTED"), connections, "db-write")
        self.readers = Lane(self._engine("REPEATABLE READ"), connections, "db-read")

    def _engine(self, isolation: str) -> Engine:
        engine = create_engine(
            self._url.set(drivername="postgresql+psycopg"),
            poolclass=NullPool,
            isolation_level=isolation,
            connect_args={"connect_timeout": 10},
        )

        @event.listens_for(engine, "connect")
        def configure(connection: Any, _record: object) -> None:
            # A replica that freezes inside a transaction must not hold its locks against the others.
            connection.execute("SET idle_in_transaction_session_timeout = '10s'")
            connection.commit()

        return engine

    def announce(self, session: Session, topics: Iterable[str]) -> None:
        if notices := [f"{self._sender} {topic}" for topic in topics]:
            _NOTIFY(session, notices=notices)

    async def listen(self, signals: Signals) -> None:
        import psycopg  # here, so that a server on SQLite does not pay for the import

        address = self._url.set(drivername="postgresql").render_as_string(hide_password=False)
        while True:
            try:
                async with await psycopg.AsyncConnection.connect(address, autocommit=True) as connection:
                    await connection.execute(f"LISTEN {_CHANNEL}")
                    signals.publish_all()  # whatever was sent while nobody listened
                    async for notice in connection.notifies():
                        sender, _, topic = notice.payload.partition(" ")
                        if sender != self._sender:
                            signals.publish({topic: None})
            except psycopg.OperationalError:
                log.warning("lost the database's notifications; reconnecting")
                await asyncio.sleep(1)


def open_dialect(address: str, connections: int) -> Sqlite | Postgres:
    try:
        url = make_url(address)
    except (ArgumentError, ValueError):
        url = URL.create("unknown")
    match url.get_backend_name():
        case "sqlite":
            return Sqlite(url.set(drivername="sqlite"), connections)
        case "postgresql" | "postgres":
            return Postgres(url, connections)
    raise InvalidArgument("INVALID_SETTING", "database must be a sqlite:/// or postgresql:// URL")


def is_postgres(session: Session) -> bool:
    return session.get_bind().dialect.name == "postgresql"


def insert(session: Session, table: type[SQLModel]) -> postgresql.Insert | sqlite.Insert:
    """An INSERT that has `on_conflict_do_nothing` and `on_conflict_do_update`."""
    return postgresql.insert(table) if is_postgres(session) else sqlite.insert(table)


def insert_if_absent(session: Session, table: type[SQLModel], **values: object) -> bool:
    """Gives whether it was."""
    return bool(_insert_if_absent(is_postgres(session), table)(session, **values))


@functools.cache
def _insert_if_absent(for_postgres: bool, table: type[SQLModel]) -> Prepared:
    statement = postgresql.insert(table) if for_postgres else sqlite.insert(table)
    return Prepared(statement.on_conflict_do_nothing().returning(literal_column("1")))


def upsert(session: Session, table: type[SQLModel], rows: Sequence[Mapping[str, object]]) -> None:
    """Where a row's primary key is taken, its other values replace those that are there."""
    session.connection().execute(_upsert(is_postgres(session), table, tuple(rows[0])), rows)


@functools.cache
def _upsert(for_postgres: bool, table: type[SQLModel], names: tuple[str, ...]) -> Executable:
    statement = postgresql.insert(table) if for_postgres else sqlite.insert(table)
    keys = [column.name for column in statement.table.primary_key]
    others = {name: statement.excluded[name] for name in names if name not in keys}
    return statement.on_conflict_do_update(index_elements=keys, set_=others)


def lock(session: Session, name: str) -> None:
    """Hold a named lock until this write transaction ends. On SQLite every writer is alone already."""
    if is_postgres(session):
        _LOCK(session, number=zlib.crc32(name.encode()))
