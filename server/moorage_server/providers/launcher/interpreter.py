"""What a guest needs in order to start: the launcher's own Python, and the guest's code, precompiled."""

import marshal
import os
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path

import moorage_server.guest

BUNDLE = "/guest.bundle"
SYSTEM_DIRECTORIES = ("usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32")

# An interpreter from one of these finds its libraries through links all over it.
_STORES = ("/nix/store", "/gnu/store", "/home/linuxbrew/.linuxbrew")


class Interpreter:
    def __init__(self) -> None:
        self.program = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
        """Not a virtual environment's, which may be a copy that needs its `pyvenv.cfg`."""
        self.bundle = _bundle()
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
        start = (
            f"import marshal; file = open({BUNDLE!r}, 'rb'); modules = marshal.loads(file.read()); file.close(); "
            f"exec(modules['moorage_server.guest.bundled']); start(modules, {boot})"
        )
        return [self.program, "-I", "-S", "-B", "-X", "utf8", "-c", start]


def _library_directories() -> list[str]:
    mapped = (line.split(maxsplit=5)[5:] for line in Path("/proc/self/maps").read_text().splitlines())
    return sorted(
        {os.path.dirname(path) for paths in mapped for path in paths if ".so" in os.path.basename(path)}
    )


def _bundle() -> bytes:
    package = Path(moorage_server.guest.__file__).parent
    modules = {"moorage_server": compile("", "", "exec")}
    for source in package.rglob("*.py"):
        if source.is_relative_to(package / "pod"):
            continue
        name = ".".join(source.relative_to(package.parents[1]).with_suffix("").parts).removesuffix(
            ".__init__"
        )
        # Through the import system, which has the code compiled already if it was at install.
        code = SourceFileLoader(name, str(source)).get_code(name)
        assert code is not None
        modules[name] = code
    return marshal.dumps(modules)
