"""Commands and whole files. From these deepagents derives the other operations, as scripts."""

from deepagents.backends.protocol import ExecuteResponse, FileDownloadResponse, FileUploadResponse
from deepagents.backends.sandbox import BaseSandbox

from moorage.errors import InvalidArgumentError, ResourceExhaustedError
from moorage.execs import ExecError
from moorage.sync.sandbox import Sandbox
from moorage.sync.sandbox_files import SandboxFiles

PATH_ERRORS = (OSError, InvalidArgumentError, ResourceExhaustedError, ExecError)
"""What a model can act on. Other errors, such as a lost server, are for the application."""

_TIMED_OUT = 124
_CODES: dict[type[Exception], str] = {
    FileNotFoundError: "file_not_found",
    PermissionError: "permission_denied",
    IsADirectoryError: "is_directory",
    NotADirectoryError: "invalid_path",
    InvalidArgumentError: "invalid_path",
}


def error_code(error: Exception) -> str:
    return next((code for kind, code in _CODES.items() if isinstance(error, kind)), str(error))


class Commands(BaseSandbox):
    def __init__(self, box: Sandbox, files: SandboxFiles, timeout: float) -> None:
        self._box = box
        self._files = files
        self._timeout = timeout

    @property
    def id(self) -> str:
        return self._box.id

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        seconds = self._timeout if timeout is None else timeout
        started = self._box.start(command, timeout=seconds or None)
        output, notes = bytearray(), []
        try:
            for chunk in started.stream():
                output += chunk.data
            exit_code = started.latest.exit_code
        except ExecError as error:
            exit_code = started.latest.exit_code or 1
            notes.append(f"Error: {error}.")
        except KeyboardInterrupt:
            started.cancel()
            raise
        info = started.latest
        if info.timed_out:
            exit_code = _TIMED_OUT
            notes.append(f"Error: the command timed out after {seconds:g} seconds.")
        notes += (
            f"Another change to {conflict.path} replaced this command's." for conflict in info.conflicts
        )
        text = "\n".join(filter(None, [output.decode(errors="replace"), *notes]))
        return ExecuteResponse(text, exit_code, truncated=info.output_dropped > 0)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [self._upload(path, content) for path, content in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [self._download(path) for path in paths]

    def _upload(self, path: str, content: bytes) -> FileUploadResponse:
        try:
            self._files.write(_checked(path), content)
        except PATH_ERRORS as error:
            return FileUploadResponse(path, error_code(error))
        return FileUploadResponse(path)

    def _download(self, path: str) -> FileDownloadResponse:
        try:
            return FileDownloadResponse(path, self._files.read(_checked(path)))
        except PATH_ERRORS as error:
            return FileDownloadResponse(path, error=error_code(error))


def _checked(path: str) -> str:
    if not path.startswith("/"):
        raise InvalidArgumentError("INVALID_PATH", f"the path {path!r} is not absolute")
    return path
