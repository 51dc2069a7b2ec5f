# Generated from moorage/aio/workspace_transfer.py by scripts/generate. Do not edit.
"""Whole folders into a workspace and out of it."""

import contextlib
import os
from collections.abc import Generator, Sequence
from pathlib import Path

from moorage import _wire
from moorage._folders import Download, Upload
from moorage.entries import (
    AnyPath,
    RevisionRef,
    SkippedPath,
    Transferred,
    path_bytes,
    path_fields,
    ref_message,
)
from moorage.errors import UnavailableError
from moorage.sync import runtime
from moorage.sync.workspace_files import Files, OnProgress
from moorage.v1 import workspace_pb2 as pb

LocalPath = str | os.PathLike[str]


class Transfers(Files):
    def upload(
        self,
        local: LocalPath,
        path: AnyPath = "",
        *,
        exclude: Sequence[str] = (),
        message: str = "",
        on_progress: OnProgress | None = None,
        request_id: str = "",
    ) -> Transferred:
        """Copy a local file to `path`, or a folder's contents into it, as one revision.

        A file keeps its name if `path` is empty or ends in `/`. Modes, times and symlinks are kept.
        `exclude` has patterns to leave out, such as `.git`, `*.log` or `build/out`.
        """
        upload = Upload([exclude] if isinstance(exclude, str) else exclude)
        runtime.blocking(upload.add, Path(local), path_bytes(path))
        revision = self.commit(upload.batch, message=message, on_progress=on_progress, request_id=request_id)
        return upload.result(revision)

    def download(
        self,
        path: AnyPath,
        local: LocalPath,
        *,
        revision: RevisionRef = None,
        on_progress: OnProgress | None = None,
    ) -> Transferred:
        """Copy a file to `local`, or a directory's contents into it, as of one revision."""
        download = Download(Path(local))
        request = pb.ReadTreeRequest(workspace=self.name, **path_fields(path), at=ref_message(revision))

        def from_the_top() -> pb.ReadTreeRequest:
            download.reset()
            return request

        try:
            with contextlib.closing(self._transport.stream(self._rpc.ReadTree, from_the_top)) as tree:
                for response in tree:
                    request.at.revision = response.revision
                    before = download.total_bytes
                    runtime.blocking(download.take, response.parts)
                    if on_progress:
                        on_progress(download.total_bytes - before)
            runtime.blocking(download.finish)
            return Transferred(request.at.revision, download.files, download.total_bytes, [], 0)
        finally:
            download.reset()

    def import_from(self, source: str, path: AnyPath = "", *, request_id: str = "") -> Transferred:
        """Have the server copy the objects under `s3://BUCKET/PREFIX` into `path`, as one revision."""
        request = pb.ImportFilesRequest(
            workspace=self.name, **path_fields(path), source=source, request_id=request_id
        )
        response = self._transport.call(self._rpc.ImportFiles, request, wait=None)
        skipped = list(map(SkippedPath.of, response.skipped))
        return Transferred(
            response.revision, response.files, response.total_bytes, skipped, response.skipped_count
        )

    def export_tar(self, path: AnyPath = "", *, revision: RevisionRef = None) -> Generator[bytes, None, None]:
        """A directory as an uncompressed tar archive, in chunks."""
        request = pb.ExportTarRequest(workspace=self.name, **path_fields(path), at=ref_message(revision))
        begun = False

        def only_from_the_start() -> pb.ExportTarRequest:
            if begun:  # files come in the store's order, which may have changed
                raise UnavailableError(_wire.SERVER_UNREACHABLE, "the export broke off: start it again")
            return request

        with contextlib.closing(self._transport.stream(self._rpc.ExportTar, only_from_the_start)) as archive:
            for response in archive:
                begun = True
                yield response.data
