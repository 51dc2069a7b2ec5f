"""A command's raw input and output, on a private UNIX socket for one client."""

import contextlib
import os
import socket
from typing import TYPE_CHECKING, Self

from moorage.aio import runtime
from moorage.aio.attach import AsyncAttach
from moorage.aio.transport import AsyncTransport
from moorage.execs import ExecInfo

if TYPE_CHECKING:
    from moorage.aio.exec import AsyncExec

_ROOM_FOR_DIRECTORY = 70  # of the 104 to 108 bytes in a socket's path


class AsyncAttachSocket:
    """The first to connect to `socket_path` gets both output streams, and its half-close ends the input.

    `finished` is a future of the exec's record. It is set after the client has the last byte; or earlier,
    with no exit code, if the client leaves or this is closed, and then the command goes on.
    """

    def __init__(self, transport: AsyncTransport, command: "AsyncExec", attach: AsyncAttach) -> None:
        import tempfile

        short = len(os.fsencode(tempfile.gettempdir())) <= _ROOM_FOR_DIRECTORY
        self._directory = tempfile.mkdtemp(prefix="moorage-", dir=None if short else "/tmp")
        self.socket_path = os.path.join(self._directory, "stdio.sock")
        self.finished: runtime.Future[ExecInfo] = runtime.new_future()
        self._transport = transport
        self._exec = command
        self._attach = attach
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(self.socket_path)
        self._listener.listen(0)
        self._connection: socket.socket | None = None
        self._server = runtime.Task(self._serve)
        transport.adopt(self.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    async def resize(self, rows: int, columns: int) -> None:
        await self._attach.resize(rows, columns)

    async def close(self) -> None:
        """Detach, and remove the socket. Closing twice is harmless."""
        self._transport.disown(self.close)
        runtime.settle(self.finished, self._exec.latest)
        await self._attach.close()
        await self._server.abandon()
        self._stop_listening()
        self._hang_up()

    def _stop_listening(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self.socket_path)
        with contextlib.suppress(FileNotFoundError):
            os.rmdir(self._directory)
        self._listener.close()

    def _hang_up(self) -> None:
        if self._connection:
            with contextlib.suppress(OSError):
                self._connection.shutdown(socket.SHUT_RDWR)

    async def _serve(self) -> None:
        try:
            with contextlib.suppress(ConnectionError), await self._accept() as connection:
                reader = runtime.Task(lambda: self._carry_input(connection))
                try:
                    async with contextlib.aclosing(self._attach.output()) as chunks:
                        async for chunk in chunks:
                            await runtime.send_all(connection, chunk.data)
                finally:
                    self._hang_up()
                    await reader.abandon()
        except Exception as error:
            runtime.settle(self.finished, error)
        else:
            runtime.settle(self.finished, self._exec.latest)

    async def _accept(self) -> socket.socket:
        self._connection = await runtime.accept(self._listener)
        self._stop_listening()
        return self._connection

    async def _carry_input(self, connection: socket.socket) -> None:
        try:
            while data := await runtime.receive(connection):
                await self._attach.write(data)
        except OSError:
            await self._attach.close()
        else:
            await self._attach.close_stdin()
