"""Install programs from conda-forge into .tools/, unless they are there.

Usage: python scripts/install_tools.py PROGRAM...
"""

import asyncio
import os
import sys
from pathlib import Path

PREFIX = Path(__file__).resolve().parents[1] / ".tools"
PACKAGES = {
    "buf": "buf 1.66.*",
    "grpcurl": "grpcurl 1.9.*",
    "helm": "kubernetes-helm 4.2.*",
    "rclone": "rclone 1.73.*",
    "weed": "seaweedfs 4.18.*",
}


async def install(programs: set[str]) -> None:
    import rattler

    # The prefix ends up holding just what is solved for, so what it has already is asked for again.
    specs = [spec for name, spec in PACKAGES.items() if name in programs or (PREFIX / "bin" / name).exists()]
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, PREFIX, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    if missing := {name for name in sys.argv[1:] if not (PREFIX / "bin" / name).exists()}:
        print("Installing", *sorted(missing), "from conda-forge", flush=True)
        asyncio.run(install(missing))
        os._exit(0)  # rattler's threads can crash an interpreter that is shutting down
