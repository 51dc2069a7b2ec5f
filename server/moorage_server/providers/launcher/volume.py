"""A machine's volume on the operator's scratch disk."""

import os
import subprocess
from pathlib import Path

from moorage_server.errors import FailedPrecondition
from moorage_server.providers.launcher.account import Account


def create(path: Path, size_mb: int, account: Account) -> tuple[str, bool]:
    """Return where bubblewrap finds the volume, and whether its size is enforced."""
    try:
        path.mkdir()
    except OSError as error:
        raise FailedPrecondition(
            "SCRATCH_UNUSABLE",
            f"The server cannot write in its scratch_directory: {error.strerror}.",
        ) from error
    if account.can_mount and (mounted := _mount_image(path / "image", size_mb, account)):
        return mounted, True
    # One level down, so that the files stay private whatever mode a command gives the volume.
    files = path / "files"
    files.mkdir()
    if account.id is not None:
        os.chown(files, account.id, account.id)
        if not account.can_mount:
            os.chown(path, account.id, account.id)
    return account.reach(str(files)), False


def _mount_image(image: Path, size_mb: int, account: Account) -> str | None:
    place = account.mount_point()
    extended = f"root_owner={account.id}:{account.id},lazy_itable_init=1,nodiscard"
    try:
        with image.open("xb") as file:
            file.truncate(size_mb << 20)
        # No journal: the volume does not outlive the kernel that has it mounted.
        _run(
            "mkfs.ext4",
            "-q",
            "-m0",
            "-b4096",
            "-i8192",
            "-I256",
            "-O^has_journal,^resize_inode",
            "-E",
            extended,
            image,
        )
        _run("mount", "-o", "loop,nosuid,nodev,noinit_itable,discard", image, place)
    except (OSError, subprocess.CalledProcessError):
        return None
    finally:
        # The kernel frees it with the last mount, however the machine ends.
        image.unlink(missing_ok=True)
    return str(place)


def remove(path: str) -> None:
    # `shutil.rmtree` manages neither a tree of any depth nor directories that nobody may enter.
    try:
        _run("rm", "-rf", "--", path)
    except subprocess.CalledProcessError:
        _run("chmod", "-R", "u+rwX", "--", path)
        _run("rm", "-rf", "--", path)


def _run(*command: str | Path) -> None:
    subprocess.run(command, check=True, capture_output=True)
