"""Bounded concurrency whose failures are plain exceptions, as the API's edge expects, and not groups."""

import asyncio
import itertools
import weakref
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Coroutine, Iterable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")


async def cancel_all(tasks: Collection[asyncio.Task[Any]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def for_each(items: Iterable[T], work: Callable[[T], Awaitable[object]], width: int = 16) -> None:
    """Run `work` on `width` items at a time. The first failure ends the rest."""
    remaining = iter(items)

    async def worker(first: T) -> None:
        for item in itertools.chain([first], remaining):
            await work(item)

    workers = [asyncio.create_task(worker(item)) for item in itertools.islice(remaining, width)]
    try:
        await asyncio.gather(*workers)
    except BaseException:
        await cancel_all(workers)
        raise


async def prefetch(
    items: Iterable[T],
    fetch: Callable[[T], Coroutine[Any, Any, R]],
    width: int = 16,
    cost: Callable[[T], int] = lambda _: 1,
) -> AsyncGenerator[R]:
    """Give the results in order, while fetching ahead until the costs add up to `width`."""
    ahead: deque[tuple[asyncio.Task[R], int]] = deque()
    held = 0
    remaining = iter(items)
    try:
        while True:
            for item in remaining:
                ahead.append((asyncio.create_task(fetch(item)), cost(item)))
                held += ahead[-1][1]
                if held >= width:
                    break
            while ahead:
                yield await ahead[0][0]
                held -= ahead.popleft()[1]
                if held < width:
                    break
            else:
                return
    finally:
        await cancel_all([task for task, _ in ahead])


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(itertools.islice(remaining, size)):
        yield batch


class Locks:
    """A lock for each key, which lasts while someone holds or awaits it."""

    def __init__(self) -> None:
        self._locks: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()

    def __getitem__(self, key: str) -> asyncio.Lock:
        return self._locks.setdefault(key, asyncio.Lock())
