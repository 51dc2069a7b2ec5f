"""Whether the parts that the server depends on answer."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping

from moorage_server.errors import Failure
from moorage_server.observe import metrics
from moorage_server.observe.logs import fields

log = logging.getLogger(__name__)

Probe = Callable[[], Awaitable[object]]
FRESH_SECONDS = 2.0


class Health:
    """A part is probed when someone asks, and at most every two seconds: an unwatched server sends nothing."""

    def __init__(self, probes: Mapping[str, Probe], timeout_seconds: float) -> None:
        self._parts = {name: _Part(name, probe, timeout_seconds) for name, probe in probes.items()}
        self.stopping = asyncio.Event()

    @property
    def parts(self) -> list[str]:
        return list(self._parts)

    @property
    def needed_for_files(self) -> list[str]:
        return [name for name in self._parts if name != "provider"]

    async def failing(self, parts: Iterable[str]) -> list[str]:
        asked = [self._parts[name] for name in parts]
        for part in asked:
            part.ask()
        return [part.name for part in asked if not await part.answer()]

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for part in self._parts.values():
                group.create_task(part.run())


class _Part:
    """The probe has a task of its own, so that it ends even if every caller's deadline is shorter."""

    def __init__(self, name: str, probe: Probe, timeout_seconds: float) -> None:
        self.name = name
        self._probe = probe
        self._timeout_seconds = timeout_seconds
        self._healthy = True
        self._probed_at = -math.inf
        self._asked = asyncio.Event()
        self._answered = asyncio.Event()

    def ask(self) -> None:
        if time.monotonic() - self._probed_at > FRESH_SECONDS:
            self._answered.clear()
            self._asked.set()

    async def answer(self) -> bool:
        await self._answered.wait()
        return self._healthy

    async def run(self) -> None:
        while True:
            await self._asked.wait()
            cause = await self._failure()
            if cause and self._healthy:
                log.warning("unhealthy", extra=fields(part=self.name, cause=cause))
            elif not cause and not self._healthy:
                log.info("healthy again", extra=fields(part=self.name))
            self._healthy, self._probed_at = not cause, time.monotonic()
            metrics.HEALTHY.record(self._healthy, self.name)
            self._asked.clear()
            self._answered.set()

    async def _failure(self) -> str:
        try:
            async with asyncio.timeout(self._timeout_seconds):
                await self._probe()
        except TimeoutError:
            return "it did not answer in time"
        except Exception as error:
            return error.message if isinstance(error, Failure) else repr(error)
        return ""
