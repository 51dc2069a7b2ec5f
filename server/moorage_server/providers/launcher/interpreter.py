"""What a guest needs in order to start: the launcher's own Python, and the guest's code, precompiled."""

import importlib.util
import io
import marshal
import os
import sys
import zipfile
from importlib.machinery import SourceFileLoader
from pathlib import Path

import moorage_server.guest

ARCHIVE = "/guest.zip"
SYSTEM_DIRECTORIES = ("usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32")

# An interpreter from one of these finds its libraries through links all over it.
_STORES = ("/nix/store", "/gnu/store", "/home/linuxbrew/.linuxbrew")
_UNCHECKED_PYC_HEADER = importlib.util.MAGIC_NUMBER + (1).to_bytes(4, "little") + bytes(8)


class Interpreter:
    def __init__(self) -> None:
        self.program = os.path.realpath(sys.executable)
        self.archive = _archive()
        libraries = _library_directories()
        self.library_path = ":".join(libraries) if "LD_LIBRARY_PATH" in os.environ else None
        wanted = {
            sys.base_prefix,
            os.path.realpath(sys.base_prefix),
            os.path.dirname(self.program),
            *libraries,
        }
        wanted |= {store for store in _STORES if self.program.startswith(store)}
        self.directories: list[str] = []
        """Beyond the system's. The guest unmounts them before the first command."""
        for path in sorted(wanted - {"/"}):
            covered = (*self.directories, *(f"/{name}" for name in SYSTEM_DIRECTORIES))
            if not any(Path(path).is_relative_to(other) for other in covered):
                self.directories.append(path)

    def command(self, boot: int) -> list[str]:
        start = f"import sys; sys.path.insert(0, {ARCHIVE!r}); "
        start += f"from moorage_server.guest.main import main; main({boot})"
        return [self.program, "-I", "-S", "-B", "-X", "utf8", "-c", start]


def _library_directories() -> list[str]:
    mapped = (line.split(maxsplit=5)[5:] for line in Path("/proc/self/maps").read_text().splitlines())
    return sorted(
        {os.path.dirname(path) for paths in mapped for path in paths if ".so" in os.path.basename(path)}
    )


def _archive() -> bytes:
    package = Path(moorage_server.guest.__file__).parent
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        empty = compile("", "", "exec")
        archive.writestr("moorage_server/__init__.pyc", _UNCHECKED_PYC_HEADER + marshal.dumps(empty))
        for source in package.rglob("*.py"):
            # Through the import system, which has the code compiled already if it was at install.
            code = SourceFileLoader(source.stem, str(source)).get_code(source.stem)
            name = f"moorage_server/guest/{source.relative_to(package)}c"
            archive.writestr(name, _UNCHECKED_PYC_HEADER + marshal.dumps(code))
    return buffer.getvalue()
