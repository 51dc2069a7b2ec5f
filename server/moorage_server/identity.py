"""Who is calling, and the ids that the server hands out."""

import re
import secrets
from dataclasses import dataclass

from moorage_server.errors import InvalidArgument

DEFAULT_TENANT = "default"
_CHOSEN_ID = re.compile(r"[^\x00-\x1f\x7f]{1,255}")


@dataclass(frozen=True, slots=True)
class Caller:
    tenant: str
    principal: str


def new_id(prefix: str) -> str:
    return f"{prefix}-{secrets.token_hex(10)}"


def check_chosen_id(field: str, value: str) -> str:
    """Check an id or key that a caller chose. Such ids are opaque, and never part of a path."""
    if not _CHOSEN_ID.fullmatch(value):
        raise InvalidArgument(
            "INVALID_ID", f"{field} must be 1 to 255 characters, with no control character", field=field
        )
    return value
