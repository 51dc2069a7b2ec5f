"""The backend: the Workspace API where it serves, and deepagents' own scripts elsewhere."""

import itertools
import posixpath

from deepagents.backends import CompositeBackend
from deepagents.backends.protocol import (
    DeleteResult,
    EditResult,
    ExecuteResponse,
    FileDownloadResponse,
    FileInfo,
    FileUploadResponse,
    GlobResult,
    GrepMatch,
    GrepResult,
    LsResult,
    ReadResult,
    SandboxBackendProtocol,
    WriteResult,
)
from deepagents.backends.utils import InvalidGlobPatternError, compile_grep_include_glob

from moorage.adapters.deepagents.commands import PATH_ERRORS, Commands, error_code
from moorage.adapters.deepagents.reading import read_page
from moorage.entries import Entry, EntryKind
from moorage.errors import FailedPreconditionError
from moorage.sync.sandbox import Sandbox
from moorage.sync.sandbox_files import ROOT, SandboxFiles, absolute

_MAX_MATCHES = 10_000
# $HOME is kept like the workspace, is writable under any rules, and is not among the user's files.
_ARTIFACTS = "/home/sandbox/.deepagents"
_EDIT_REFUSALS = {"NO_MATCH": "String not found", "AMBIGUOUS_MATCH": "String appears multiple times"}


def moorage_backend(box: Sandbox, *, timeout: float = 600) -> CompositeBackend:
    """A `MoorageSandbox` with a place for what deepagents offloads, which it would put in the read-only `/`."""
    return CompositeBackend(MoorageSandbox(box, timeout=timeout), {}, artifacts_root=_ARTIFACTS)


class MoorageSandbox(SandboxBackendProtocol):
    """The caller owns `box`. `timeout` is for a command that sets none, in seconds."""

    def __init__(self, box: Sandbox, *, timeout: float = 600) -> None:
        self._files = SandboxFiles(box)
        self._workspace = self._files.workspace
        self._commands = Commands(box, self._files, timeout)

    @property
    def id(self) -> str:
        return self._commands.id

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        return self._commands.execute(command, timeout=timeout)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return self._commands.upload_files(files)

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return self._commands.download_files(paths)

    def ls(self, path: str) -> LsResult:
        try:
            return LsResult(entries=[_info(entry, entry.path) for entry in self._files.list(path)])
        except PATH_ERRORS as error:
            return LsResult(error=f"Path '{path}': {error_code(error)}")

    def read(self, file_path: str, offset: int = 0, limit: int = 2000) -> ReadResult:
        path = absolute(file_path)
        try:
            if not self._files.api_serves(path, reading=True):
                return self._commands.read(path, offset, limit)
            return read_page(self._workspace, path, offset, limit)
        except PATH_ERRORS as error:
            return ReadResult(error=f"File '{file_path}': {error_code(error)}")

    def write(self, file_path: str, content: str) -> WriteResult:
        try:
            self._files.write(file_path, content.encode(errors="replace"))
        except PATH_ERRORS as error:
            return WriteResult(error=f"Failed to write file '{file_path}': {error}")
        return WriteResult(path=file_path)

    def edit(self, file_path: str, old_string: str, new_string: str, replace_all: bool = False) -> EditResult:
        path = absolute(file_path)
        try:
            if not self._files.api_serves(path, reading=True, writing=True):
                return self._commands.edit(path, old_string, new_string, replace_all)
            edited = self._workspace.edit(path, old_string, new_string, replace_all=replace_all)
        except FileNotFoundError:
            return EditResult(error=f"Error: File '{file_path}' not found")
        except PATH_ERRORS as error:
            return EditResult(error=f"Error editing file '{file_path}': {error}")
        except FailedPreconditionError as error:
            if error.reason not in _EDIT_REFUSALS:
                raise
            return EditResult(error=f"Error: {_EDIT_REFUSALS[error.reason]}: {error}")
        return EditResult(path=file_path, occurrences=edited.replacements)

    def delete(self, file_path: str) -> DeleteResult:
        try:
            self._files.delete(file_path, recursive=True)
        except FileNotFoundError:
            return DeleteResult(error=f"Error: '{file_path}' not found")
        except PATH_ERRORS as error:
            return DeleteResult(error=f"Error deleting file '{file_path}': {error}")
        return DeleteResult(path=file_path)

    def grep(
        self, pattern: str, path: str | None = None, glob: str | None = None, *, max_count: int | None = None
    ) -> GrepResult:
        root = absolute(path or ROOT)
        globs = [glob.lstrip("/")] if glob else []
        if "/.git/" not in f"{root}/":
            globs.append("!.git")
        most = _MAX_MATCHES if max_count is None else min(max_count, _MAX_MATCHES)
        try:
            if not self._files.api_serves(root, reading=True):
                return self._commands.grep(pattern, root, glob, max_count=max_count)
            found = self._workspace.grep(pattern, root, literal=True, globs=globs, max_matches=max(most, 1))
        except PATH_ERRORS as error:
            return GrepResult(error=f"Path '{root}': {error}")
        matches = [GrepMatch(path=absolute(hit.path), line=hit.line, text=hit.text) for hit in found.matches]
        return GrepResult(matches=matches[:most], truncated=found.truncated or len(matches) > most)

    def glob(self, pattern: str, path: str | None = None) -> GlobResult:
        root = absolute(path or ROOT)
        try:
            if not self._files.api_serves(root, reading=True):
                return self._commands.glob(pattern, root)
            matches = compile_grep_include_glob(pattern)
            real_root = self._workspace.stat(root).path
            files = (entry for entry in self._workspace.scan(root, recursive=True) if _is_file(entry))
            named = ((entry, entry.path.removeprefix(real_root).lstrip("/")) for entry in files)
            found = (_info(entry, posixpath.join(root, name)) for entry, name in named if matches(name))
            infos = list(itertools.islice(found, _MAX_MATCHES + 1))
        except (InvalidGlobPatternError, *PATH_ERRORS) as error:
            return GlobResult(error=f"Path '{root}': {error}")
        if len(infos) > _MAX_MATCHES:
            return GlobResult(matches=infos[:-1], truncated=True, truncation_reason="budget")
        return GlobResult(matches=infos)


def _is_file(entry: Entry) -> bool:
    return entry.kind is EntryKind.FILE


def _info(entry: Entry, path: str) -> FileInfo:
    return FileInfo(
        path=path, is_dir=entry.is_dir, size=entry.size, modified_at=entry.modify_time.isoformat()
    )
