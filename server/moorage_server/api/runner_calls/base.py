"""What every group of the Runner service's calls has."""

import json
import math

from moorage_server.api.context import page_position, page_token
from moorage_server.errors import InvalidArgument
from moorage_server.runner.runner import Runner


class RunnerCalls:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner


def token_after(order: float, name: str = "") -> str:
    """A page token for lists in the order of a number, such as a time, and then a name."""
    return page_token(json.dumps([order, name]).encode())


def after(token: str) -> tuple[float, str]:
    try:
        order, name = json.loads(page_position(token) or b'[0, ""]')
        if math.isfinite(order) and 0 <= order < 2**53 and name.isprintable():
            return order, name
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        pass
    raise InvalidArgument("INVALID_PAGE_TOKEN", "page_token is not one that this call gave")


def check_cursor(cursor: int) -> int:
    if cursor < 0:
        raise InvalidArgument("INVALID_CURSOR", "a cursor cannot be negative")
    return cursor
