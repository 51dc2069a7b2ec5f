"""Wake-ups for tasks that wait on rows. They are hints: a waiter reads the rows again, and also polls."""

import asyncio
import contextlib
from collections.abc import Iterator, Mapping

POLL_SECONDS = 2.0
_MOST_NEWS = 32


class Wakeup:
    def __init__(self) -> None:
        self.news: list[object] = []
        """What came with the signals that the last `wait` took. None stands for any that brought nothing."""
        self._event = asyncio.Event()
        self._coming: list[object] = []

    def set(self, news: object = None) -> None:
        if None not in self._coming[-1:]:  # after that the waiter reads anyway
            self._coming.append(news if len(self._coming) < _MOST_NEWS else None)
        self._event.set()

    async def wait(self, timeout: float | None = POLL_SECONDS) -> bool:
        """Gives True once something was signalled since the last return, or False after `timeout` seconds."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._event.wait()
        signalled = self._event.is_set()
        self._event.clear()
        self.news, self._coming = self._coming, []
        return signalled


class Signals:
    def __init__(self) -> None:
        self._watchers: dict[str, set[Wakeup]] = {}

    @contextlib.contextmanager
    def watch(self, *topics: str) -> Iterator[Wakeup]:
        """Enter this before reading the rows, so that no change falls between the read and the wait."""
        wakeup = Wakeup()
        for topic in topics:
            self._watchers.setdefault(topic, set()).add(wakeup)
        try:
            yield wakeup
        finally:
            for topic in set(topics):
                self._watchers[topic].remove(wakeup)
                if not self._watchers[topic]:
                    del self._watchers[topic]

    def publish(self, topics: Mapping[str, object]) -> None:
        """Each topic with its news, or None."""
        for topic, news in topics.items():
            for wakeup in self._watchers.get(topic, ()):
                wakeup.set(news)

    def publish_all(self) -> None:
        self.publish(dict.fromkeys(self._watchers))
