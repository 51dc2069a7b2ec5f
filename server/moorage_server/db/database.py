"""Transactions. Each is a plain function, run whole on a thread: one hop, however many statements."""

import asyncio
import logging
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from sqlalchemy import event
from sqlalchemy.exc import DBAPIError, InterfaceError, OperationalError
from sqlmodel import Session, select

from moorage_server.db.dialects import is_conflict, open_dialect
from moorage_server.db.signals import POLL_SECONDS, Signals
from moorage_server.errors import Unavailable

log = logging.getLogger(__name__)

T = TypeVar("T")
_ATTEMPTS = 5


def notify(session: Session, *topics: str, news: object = None) -> None:
    """Wake the watchers of these topics, on every replica, if this transaction commits.

    Those on this replica also get `news`, which may spare them a read. The last call for a topic counts.
    """
    session.info.setdefault("topics", {}).update(dict.fromkeys(topics, news))


def after_commit(session: Session, action: Callable[[], object]) -> None:
    """For logs and metrics, which must not tell of what was rolled back. It runs on the transaction's thread."""
    event.listen(session, "after_commit", lambda _session: action())


class Database:
    """Rows that a transaction returns are detached copies, safe to read on the event loop."""

    def __init__(self, url: str, connections: int = 8) -> None:
        self.signals = Signals()
        self._dialect = open_dialect(url, connections)
        self._writers = ThreadPoolExecutor(self._dialect.write_threads, "db-write")
        self._readers = ThreadPoolExecutor(connections, "db-read")

    async def read(self, work: Callable[[Session], T]) -> T:
        """Run `work` on one consistent snapshot."""

        def transact() -> T:
            with Session(self._dialect.reader) as session:
                return work(session)

        return await asyncio.get_running_loop().run_in_executor(self._readers, _retrying, transact)

    async def write(self, work: Callable[[Session], T]) -> T:
        """Run `work` and commit. It may be run again after a rollback, so it must touch only the session.

        Read with `with_for_update()` what you will write back. Once begun, the transaction goes on even
        if the awaiting task is cancelled, and after `Unavailable` it may or may not have committed.
        """
        loop = asyncio.get_running_loop()

        def transact() -> T:
            with Session(self._dialect.writer, expire_on_commit=False) as session:
                result = work(session)
                topics = session.info.get("topics", {})
                self._dialect.announce(session, topics)
                session.commit()
            if topics:
                loop.call_soon_threadsafe(self.signals.publish, topics)
            return result

        return await loop.run_in_executor(self._writers, _retrying, transact)

    async def read_until(
        self, work: Callable[[Session], T], ready: Callable[[T], object], topic: str, timeout: float | None
    ) -> T:
        """Read again whenever `topic` is notified, until the result is ready or `timeout` seconds pass."""
        loop = asyncio.get_running_loop()
        deadline = math.inf if timeout is None else loop.time() + timeout
        with self.signals.watch(topic) as changed:
            while not ready(result := await self.read(work)) and (left := deadline - loop.time()) > 0:
                await changed.wait(min(left, POLL_SECONDS))
        return result

    async def probe(self) -> None:
        """Fail unless the database answers."""
        await self.read(lambda session: session.exec(select(1)).one())

    async def listen(self) -> None:
        """Pass other replicas' notifications to `signals`, until cancelled."""
        await self._dialect.listen(self.signals)

    async def close(self) -> None:
        def finish() -> None:
            self._writers.shutdown()
            self._readers.shutdown()
            self._dialect.writer.dispose()
            self._dialect.reader.dispose()

        await asyncio.to_thread(finish)


def _retrying(transact: Callable[[], T]) -> T:
    attempts_left = _ATTEMPTS
    while True:
        attempts_left -= 1
        try:
            return transact()
        except DBAPIError as error:
            # With no statement, it was the commit that failed, and it may have landed.
            stale_connection = error.connection_invalidated and error.statement is not None
            if attempts_left and (stale_connection or is_conflict(error)):
                continue
            if error.connection_invalidated or isinstance(error, OperationalError | InterfaceError):
                log.warning("the database failed: %s", error.orig)
                raise Unavailable("DATABASE_UNAVAILABLE", "the database cannot be reached") from error
            raise
