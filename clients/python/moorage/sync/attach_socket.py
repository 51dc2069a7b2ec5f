# Generated from moorage/aio/attach_socket.py by scripts/generate. Do not edit.
"""A command's raw input and output, on a private UNIX socket for one client."""

import contextlib
import os
import socket
from typing import TYPE_CHECKING, Self

from moorage.execs import ExecInfo
from moorage.sync import runtime
from moorage.sync.attach import Attach
from moorage.sync.transport import Transport

if TYPE_CHECKING:
    from moorage.sync.exec import Exec

_ROOM_FOR_DIRECTORY = 70  # of the 104 to 108 bytes in a socket's path


class AttachSocket:
    """The first to connect to `socket_path` gets both output streams, and its half-close ends the input.

    `finished` is a future of the exec's record. It is set after the client has the last byte; or earlier,
    with no exit code, if the client leaves or this is closed, and then the command goes on.
    """

    def __init__(self, transport: Transport, command: "Exec", attach: Attach) -> None:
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

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def resize(self, rows: int, columns: int) -> None:
        self._attach.resize(rows, columns)

    def close(self) -> None:
        """Detach, and remove the socket. Closing twice is harmless."""
        self._transport.disown(self.close)
        runtime.settle(self.finished, self._exec.latest)
        self._attach.close()
        self._server.abandon()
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

    def _serve(self) -> None:
        try:
            with contextlib.suppress(ConnectionError), self._accept() as connection:
                reader = runtime.Task(lambda: self._carry_input(connection))
                try:
                    with contextlib.closing(self._attach.output()) as chunks:
                        for chunk in chunks:
                            runtime.send_all(connection, chunk.data)
                finally:
                    self._hang_up()
                    reader.abandon()
        except Exception as error:
            runtime.settle(self.finished, error)
        else:
            runtime.settle(self.finished, self._exec.latest)

    def _accept(self) -> socket.socket:
        self._connection = runtime.accept(self._listener)
        self._stop_listening()
        return self._connection

    def _carry_input(self, connection: socket.socket) -> None:
        try:
            while data := runtime.receive(connection):
                self._attach.write(data)
        except OSError:
            self._attach.close()
        else:
            self._attach.close_stdin()
