"""`moorage fs`: files and folders in and out."""

import os
import posixpath
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import click

from moorage.cli.common import json_option, print_json, progress
from moorage.cli.fs_common import Place, at_option, place_argument, warn_skipped, write_bytes

# Folders are always copied whole, but fingers are used to the flag.
_recursive = click.option("-r", "-R", "--recursive", is_flag=True, hidden=True, expose_value=False)


@click.command()
@click.argument("sources", nargs=-1, required=True, metavar="LOCAL...")
@place_argument()
@click.option("--exclude", multiple=True, metavar="PATTERN", help="In folders, leave out names that match.")
@click.option("--if-absent", is_flag=True, help="For one file: fail if the path is taken.")
@click.option("--if-sha256", metavar="HASH", help="For one file: fail unless the path has this content now.")
@_recursive
def put(
    sources: tuple[str, ...], place: Place, exclude: tuple[str, ...], if_absent: bool, if_sha256: str | None
) -> None:
    """Upload files and folders, as one revision. `-` is standard input.

    One folder's contents go into PATH. Several sources go into PATH under their own names.
    """
    from moorage._folders import Upload

    if sources == ("-",) or if_absent or if_sha256 is not None:
        _put_one(sources, place, if_absent, if_sha256)
        return
    for source in sources:
        os.stat(source)  # before a workspace is made for nothing
    workspace = place.open(create=True)
    upload = Upload(exclude)
    names = [Path(os.path.abspath(source)).name for source in sources]
    if len(set(names)) < len(names):
        raise click.UsageError("two sources have the same name, so one would replace the other")
    for source, name in zip(sources, names, strict=True):
        if len(sources) > 1:
            path = posixpath.join(place.path, name)
        else:
            path = place.path if os.path.isdir(source) else place.for_item(workspace, name)
        upload.add(Path(source), os.fsencode(path))
    with progress(f"{place.name}:{place.path}", upload.total_bytes or None) as advance:
        workspace.commit(upload.batch, on_progress=advance)
    warn_skipped(upload.skipped, len(upload.skipped))


def _put_one(sources: tuple[str, ...], place: Place, if_absent: bool, if_sha256: str | None) -> None:
    if len(sources) > 1:
        raise click.UsageError("a condition takes just one file")
    with click.open_file(sources[0], "rb") as file, progress(f"{place.name}:{place.path}") as advance:

        def chunks() -> Iterator[bytes]:
            while chunk := file.read(1 << 20):
                yield chunk
                advance(len(chunk))

        workspace = place.open(create=True)
        path = place.path if sources[0] == "-" else place.for_item(workspace, sources[0])
        workspace.write(path, chunks(), if_absent=if_absent, if_sha256=if_sha256)


@click.command()
@place_argument(metavar="NAME[:PATH]")
@click.argument("local", default=".")
@at_option
@_recursive
def get(place: Place, local: str, at: int | str | None) -> None:
    """Download a file, or a directory's contents into LOCAL. `-` is standard output."""
    workspace = place.open()
    if local == "-":
        write_bytes(workspace.read_chunks(place.path, revision=at))
        return
    entry = workspace.stat(place.path, revision=at)
    total = entry.size
    if not entry.is_dir and (local.endswith("/") or os.path.isdir(local)):
        local = os.path.join(local, posixpath.basename(place.path))
        if os.path.islink(local):  # an earlier download may have made it
            raise click.ClickException(f"{local!r} is a symlink: remove it, or name another place")
    elif entry.is_dir and sys.stderr.isatty():
        total = sum(
            each.size for each in workspace.scan(place.path, recursive=True, revision=at) if each.sha256
        )
    with progress(f"{place.name}:{place.path}", total) as advance:
        workspace.download(place.path, local, revision=at, on_progress=advance)


@click.command("import")
@click.argument("source", metavar="s3://BUCKET/PREFIX")
@place_argument(metavar="NAME[:PATH]")
@json_option
def import_command(source: str, place: Place, as_json: bool) -> None:
    """Have the server copy objects in, from a source that its operator allowed."""
    imported = place.open(create=True).import_from(source, place.path)
    if as_json:
        print_json(imported)
        return
    warn_skipped(imported.skipped, imported.skipped_count)
    click.echo(f"revision {imported.revision}: {imported.files} files, {imported.total_bytes} bytes")


@click.command()
@place_argument(metavar="NAME[:PATH]")
@click.option(
    "-o", "--output", type=click.File("wb"), default="-", help="The file to write. [default: standard output]"
)
@at_option
def export(place: Place, output: IO[bytes], at: int | str | None) -> None:
    """Write a directory as a tar archive."""
    if output.name == "<stdout>" and sys.stdout.isatty():
        raise click.UsageError("an archive is not for a terminal: give --output, or a pipe")
    with progress(f"{place.name}:{place.path}") as advance:
        for chunk in place.open().export_tar(place.path, revision=at):
            output.write(chunk)
            advance(len(chunk))


COMMANDS = [put, get, import_command, export]
