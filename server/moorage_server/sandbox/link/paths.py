"""The shape of a path that an honest guest sends. The workspace applies its own limits at commit."""

import re

from moorage_server.guest.protocol import MAX_PATH_BYTES

_MALFORMED = re.compile(rb"\0|(?:\A|/)\.{0,2}(?:/|\Z)")


def check_path(path: bytes) -> None:
    if len(path) > MAX_PATH_BYTES or _MALFORMED.search(path):
        raise ValueError("a malformed path")
