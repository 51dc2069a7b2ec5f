"""A scheduler for coroutines, since importing asyncio takes longer than a sandbox may take to start.

There are no threads: a fork bomb could keep the guest from making one. Nothing is cancelled either; a
coroutine that must give up waits for the reason too.
"""

from __future__ import annotations

import select
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Coroutine, Generator

    Task = Coroutine[object, None, None]

_SLICE_SECONDS = 0.003
_LONGEST_POLL_SECONDS = 86400

_poll = select.poll()
_ready: list[Task] = []
_readers: dict[int, Wait] = {}
_writers: dict[int, Wait] = {}
_timed: dict[Wait, float] = {}
_slice_ends = 0.0


class Event:
    """Wakes those who wait at that moment. Each then checks its own condition again."""

    def __init__(self) -> None:
        self.waiters: dict[Wait, None] = {}

    def fire(self) -> None:
        for waiter in list(self.waiters):
            waiter.wake()


class Wait:
    """Await the first of several things. The result is whether a descriptor became ready.

    One coroutine at a time may wait to read a descriptor, and one to write it.
    """

    def __init__(
        self,
        *,
        readable: int | None = None,
        writable: int | None = None,
        event: Event | None = None,
        seconds: float | None = None,
    ) -> None:
        self._descriptors = ((_readers, readable), (_writers, writable))
        self._event = event
        self._seconds = seconds
        self._descriptor_ready = False

    def __await__(self) -> Generator[Wait, None, bool]:
        yield self
        return self._descriptor_ready

    def begin(self, task: Task) -> None:
        self._task = task
        for waiting, fd in self._descriptors:
            if fd is not None:
                waiting[fd] = self
                _register(fd)
        if self._event is not None:
            self._event.waiters[self] = None
        if self._seconds is not None:
            _timed[self] = time.monotonic() + self._seconds

    def wake(self, descriptor_ready: bool = False) -> None:
        self._descriptor_ready = descriptor_ready
        for waiting, fd in self._descriptors:
            if fd is not None:
                del waiting[fd]
                _register(fd)
        if self._event is not None:
            del self._event.waiters[self]
        _timed.pop(self, None)
        _ready.append(self._task)


def _register(fd: int) -> None:
    mask = select.POLLIN * (fd in _readers) | select.POLLOUT * (fd in _writers)
    if mask:
        _poll.register(fd, mask)
    else:
        _poll.unregister(fd)


def spawn(task: Task) -> None:
    _ready.append(task)


def slice_is_over() -> bool:
    """Whether a long job should `pause`, so that commands and their output are served meanwhile."""
    return time.monotonic() > _slice_ends


def pause() -> Wait:
    return Wait(seconds=0)


def run() -> None:
    while True:
        while _ready:
            tasks = _ready[:]
            _ready.clear()
            for task in tasks:
                _step(task)
        timeout_ms = None
        if _timed:
            timeout_ms = 1000 * min(max(min(_timed.values()) - time.monotonic(), 0), _LONGEST_POLL_SECONDS)
        for fd, events in _poll.poll(timeout_ms):
            if events & ~select.POLLOUT and fd in _readers:
                _readers[fd].wake(True)
            if events & ~select.POLLIN and fd in _writers:
                _writers[fd].wake(True)
        now = time.monotonic()
        for waiter in [waiter for waiter, deadline in _timed.items() if deadline <= now]:
            waiter.wake()


def _step(task: Task) -> None:
    global _slice_ends
    _slice_ends = time.monotonic() + _SLICE_SECONDS
    try:
        waiter = task.send(None)
    except StopIteration:
        return
    except Exception as error:
        # The guest holds changes that are not committed yet: one failed task must not end it.
        sys.excepthook(type(error), error, error.__traceback__)
        return
    assert isinstance(waiter, Wait)
    waiter.begin(task)
