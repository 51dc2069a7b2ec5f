"""Write the blocking twin of each module of the asynchronous client.

Usage: python scripts/unasync.py SOURCE_DIRECTORY TARGET_DIRECTORY
"""

import re
import sys
from pathlib import Path

WRITTEN_BY_HAND = {"__init__.py", "runtime.py"}
REWRITES = {
    r"\basync (def|with|for)\b": r"\1",
    r"\bawait\s+": "",
    r"\bAsyncGenerator\[(.+?), None\]": r"Generator[\1, None, None]",
    r"Async(?=[A-Z])": "",
    r"\b__a(enter|exit|iter|next)__\b": r"__\1__",
    r"\ba(close|closing|iter|next)\b": r"\1",
    r"\basynccontextmanager\b": "contextmanager",
    r"\benter_async_context\b": "enter_context",
    r"\bpush_async_callback\b": "callback",
    r"\bmoorage\.aio\b": "moorage.sync",
}


def unasync(source: str) -> str:
    for pattern, replacement in REWRITES.items():
        source = re.sub(pattern, replacement, source)
    return source


def main(source: Path, target: Path) -> None:
    for module in source.glob("*.py"):
        if module.name not in WRITTEN_BY_HAND:
            header = f"# Generated from moorage/aio/{module.name} by scripts/generate. Do not edit.\n"
            (target / module.name).write_text(header + unasync(module.read_text()))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
