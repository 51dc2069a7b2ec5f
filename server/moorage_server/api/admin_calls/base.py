"""What the groups of calls share."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from google.protobuf.message import Message
from sqlmodel import Session

from moorage_server.access import audit, tenants
from moorage_server.access.keyring import Keyring
from moorage_server.access.settings import AccessSettings
from moorage_server.api.context import caller, within_a_message
from moorage_server.api.runner_calls.base import token_after
from moorage_server.db.database import Database
from moorage_server.identity import Role
from moorage_server.lease.leases import Leases
from moorage_server.sandbox.execs import Execs
from moorage_server.workspace.workspaces import Workspaces

T = TypeVar("T")
M = TypeVar("M", bound=Message)


class Calls:
    def __init__(
        self,
        database: Database,
        keyring: Keyring,
        workspaces: Workspaces,
        leases: Leases,
        execs: Execs,
        settings: AccessSettings,
    ) -> None:
        self._database = database
        self._keyring = keyring
        self._workspaces = workspaces
        self._leases = leases
        self._execs = execs
        self._settings = settings

    async def _look(self, action: str, tenant: str) -> str:
        """Comes before every read. Gives the tenant, or for an operator who named none, "" for all.

        What an operator reads beyond its own tenant is audited.
        """
        who = caller()
        if tenant == who.tenant or (not tenant and who.role != Role.OPERATOR):
            return who.tenant

        def record(session: Session) -> None:
            tenants.administered(session, who, tenant)
            audit.record(session, who.principal, action, tenant)

        await self._database.write(record)
        return tenant


def paged(
    found: Iterable[T], limit: int, message: Callable[[T], M], position: Callable[[T], tuple[float, str]]
) -> tuple[list[M], str]:
    """A page and the next one's token, from up to `limit` + 1 rows."""
    rows = list(found)
    page = within_a_message(map(message, rows[:limit]), lambda item: item.ByteSize())
    return page, token_after(*position(rows[len(page) - 1])) if len(page) < len(rows) else ""
