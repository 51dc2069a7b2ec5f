"""Commands that end with their caller, as the frameworks expect. Moorage's own outlive it."""

import contextlib
from collections.abc import AsyncIterator
from typing import Unpack

import anyio

from moorage.aio.exec import AsyncExec, AsyncResult
from moorage.aio.sandbox import AsyncSandbox
from moorage.errors import MoorageError
from moorage.options import CommandLine, CommandOptions

_CANCEL_SECONDS = 30


@contextlib.asynccontextmanager
async def cancelled_on_error(command: AsyncExec) -> AsyncIterator[None]:
    try:
        yield
    except BaseException:
        if command.latest.end is None:
            with anyio.move_on_after(_CANCEL_SECONDS, shield=True), contextlib.suppress(MoorageError):
                await command.cancel()
        raise


async def run_attended(
    box: AsyncSandbox, command: CommandLine, **options: Unpack[CommandOptions]
) -> AsyncResult:
    # A cancellation between the request and its answer would leave a command that nobody knows of.
    with anyio.CancelScope(shield=True):
        started = await box.start(command, **options)
    async with cancelled_on_error(started):
        return await started.wait()
