"""A workspace as the tar archive that the SDK's snapshots hold, and back."""

import io
import tarfile
from collections.abc import Set
from pathlib import Path

from agents.sandbox.errors import WorkspaceArchiveWriteError
from agents.sandbox.util.tar_utils import UnsafeTarMemberError, should_skip_tar_member, validate_tarfile
from anyio import to_thread

from moorage.aio.sandbox_files import ROOT
from moorage.aio.workspace import AsyncWorkspace
from moorage.batch import Batch


async def export(workspace: AsyncWorkspace, skipped: Set[Path]) -> io.BytesIO:
    archive = io.BytesIO()
    async for chunk in workspace.export_tar():
        archive.write(chunk)
    archive.seek(0)
    return await to_thread.run_sync(_without, archive, skipped) if skipped else archive


def _without(archive: io.BytesIO, skipped: Set[Path]) -> io.BytesIO:
    rest = io.BytesIO()
    with tarfile.open(fileobj=archive) as source, tarfile.open(fileobj=rest, mode="w") as target:
        for member in source:
            if not should_skip_tar_member(member.name, skip_rel_paths=skipped, root_name=None):
                target.addfile(member, source.extractfile(member) if member.isfile() else None)
    rest.seek(0)
    return rest


async def extract(workspace: AsyncWorkspace, archive: io.IOBase) -> None:
    """All of it as one revision, or none of it."""
    try:
        batch = await to_thread.run_sync(_batch, archive)
    except (UnsafeTarMemberError, tarfile.TarError) as error:
        message = f"the snapshot was not restored: {error}"
        raise WorkspaceArchiveWriteError(path=Path(ROOT), cause=error, message=message) from error
    await workspace.commit(batch, message="Restore a snapshot")


def _batch(archive: io.IOBase) -> Batch:
    batch = Batch()
    with tarfile.open(fileobj=io.BytesIO(archive.read())) as source:
        validate_tarfile(source)
        for member in source:
            mode, mtime_ns = member.mode & 0o777, int(member.mtime * 1e9)
            if member.issym():
                batch.symlink(member.name, member.linkname, overwrite=True, mtime_ns=mtime_ns)
            elif content := source.extractfile(member):
                batch.write(member.name, content.read(), mode=mode, mtime_ns=mtime_ns)
            elif Path(member.name).parts:
                batch.mkdir(member.name, mode=mode, mtime_ns=mtime_ns)
    return batch
