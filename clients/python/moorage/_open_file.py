"""An open file of the fsspec filesystem."""

import contextlib
import tempfile
from typing import Any

from fsspec.spec import AbstractBufferedFile

from moorage.errors import error_for
from moorage.sync.workspace import Workspace

_HELD_IN_MEMORY_BYTES = 32 << 20


class MoorageFile(AbstractBufferedFile):  # type: ignore[misc]
    """Reads keep to the revision at which it was opened. Writes gather locally until it is closed."""

    _closed = True  # until it is set up, so that a failed open has nothing to flush

    def __init__(
        self, fs: Any, path: str, mode: str, workspace: Workspace, inner: str, **options: Any
    ) -> None:
        self._workspace = workspace
        self._inner = inner
        self._conditions: dict[str, Any] = {"if_absent": mode == "xb"}
        if mode == "rb":
            self._revision = workspace.revision if fs.revision is None else fs.revision
            entry = workspace.stat(inner, revision=self._revision)
            if entry.is_dir:
                raise error_for("FAILED_PRECONDITION", "IS_A_DIRECTORY", f"{path!r} is a directory")
            options["size"] = entry.size
        elif mode == "xb" and workspace.exists(inner):
            raise error_for("ALREADY_EXISTS", "FILE_EXISTS", f"{path!r} exists")
        elif mode not in ("wb", "xb", "ab"):
            raise NotImplementedError(f"a workspace's file cannot be opened with mode {mode!r}")
        super().__init__(fs, path, mode, **options)
        if mode != "rb":
            self._spool = tempfile.SpooledTemporaryFile(_HELD_IN_MEMORY_BYTES)  # noqa: SIM115

    def __exit__(self, error_type: type[BaseException] | None, *error: object) -> None:
        if error_type is not None and self.writable():
            self.discard()
        self.close()

    def _fetch_range(self, start: int, end: int) -> bytes:
        return self._workspace.read(self._inner, offset=start, length=end - start, revision=self._revision)

    def _initiate_upload(self) -> None:
        if self.mode == "ab":
            self._conditions = {"if_absent": True}
            revision = self._workspace.revision
            with contextlib.suppress(FileNotFoundError):
                self._conditions = {"if_sha256": self._workspace.stat(self._inner, revision=revision).sha256}
                for chunk in self._workspace.read_chunks(self._inner, revision=revision):
                    self._spool.write(chunk)

    def _upload_chunk(self, final: bool = False) -> bool:
        self._spool.write(self.buffer.getvalue())
        if final and self.autocommit:
            self.commit()
        return True

    def commit(self) -> None:
        if not self._spool.closed:
            with self._spool:
                self._spool.seek(0)
                self._workspace.write(self._inner, self._spool, **self._conditions)

    def discard(self) -> None:
        self.forced = True  # so that closing flushes nothing
        self._spool.close()
