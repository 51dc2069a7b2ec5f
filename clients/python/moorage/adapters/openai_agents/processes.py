"""Commands that a model leaves running, and comes back to by number."""

import asyncio
import codecs
import contextlib
import time

from agents.sandbox.errors import PtySessionNotFoundError
from agents.sandbox.session.pty_types import PtyExecUpdate, allocate_pty_process_id, truncate_text_by_tokens

from moorage.adapters._commands import cancelled_on_error
from moorage.aio.exec import AsyncExec
from moorage.errors import FailedPreconditionError
from moorage.execs import ExecError, ExecState


class _Process:
    def __init__(self, command: AsyncExec) -> None:
        self.command = command
        self._offset = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._reading = asyncio.Lock()

    async def collect(self, seconds: float) -> tuple[str, int | None]:
        """The new output until the end or until `seconds` have passed, and the exit code if there is one."""
        deadline = time.monotonic() + seconds
        texts = []
        async with self._reading:
            while True:
                poll = await self.command.poll(self._offset, wait=max(0, deadline - time.monotonic()))
                self._offset = poll.next_offset
                texts += [self._decoder.decode(chunk.data) for chunk in poll.chunks]
                if poll.done:
                    break
                if time.monotonic() >= deadline and poll.info.state != ExecState.FINISHED:
                    return "".join(texts), None
            text = "".join(texts) + self._decoder.decode(b"", True)
        try:
            async for _ in self.command.stream(self._offset):  # for its verdict on the commit
                pass
        except ExecError as error:
            return f"{text}\nError: {error}.", error.result.exit_code or 1
        return text, poll.info.exit_code


class Processes:
    def __init__(self) -> None:
        self._running: dict[int, _Process] = {}

    async def adopt(self, command: AsyncExec, seconds: float, max_tokens: int | None) -> PtyExecUpdate:
        number = allocate_pty_process_id(set(self._running))
        process = self._running[number] = _Process(command)
        async with cancelled_on_error(command):
            return await self._update(number, process, seconds, max_tokens)

    async def write(self, number: int, text: str, seconds: float, max_tokens: int | None) -> PtyExecUpdate:
        if (process := self._running.get(number)) is None:
            raise PtySessionNotFoundError(session_id=number)
        if text:
            if not process.command.latest.terminal:
                # The SDK knows this case by these words.
                raise RuntimeError("stdin is not available for this process")
            with contextlib.suppress(FailedPreconditionError):  # it has ended, as the update will say
                await process.command.write(text)
        return await self._update(number, process, seconds, max_tokens)

    async def _update(
        self, number: int, process: _Process, seconds: float, max_tokens: int | None
    ) -> PtyExecUpdate:
        text, exit_code = await process.collect(seconds)
        if exit_code is not None:
            self._running.pop(number, None)
        text, tokens = truncate_text_by_tokens(text, max_tokens)
        return PtyExecUpdate(number if exit_code is None else None, text.encode(), exit_code, tokens)

    async def cancel_all(self) -> None:
        while self._running:
            await self._running.popitem()[1].command.cancel()
