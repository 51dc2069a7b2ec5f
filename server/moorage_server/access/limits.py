"""Limits on open calls and on their rate. Each replica counts its own."""

import time
from dataclasses import dataclass

from moorage_server.access.settings import AccessSettings
from moorage_server.clock import Clock
from moorage_server.errors import ResourceExhausted

_BURST_SECONDS = 5


@dataclass(slots=True)
class _Use:
    allowance: float
    counted_at: float
    open_calls: int = 0


class Limits:
    def __init__(self, settings: AccessSettings, clock: Clock = time.monotonic) -> None:
        self._settings = settings
        self._clock = clock
        self._burst = max(settings.tenant_max_calls_per_second * _BURST_SECONDS, 1)
        self._open_calls = 0
        self._tenants: dict[str, _Use] = {}

    def enter(self, tenant: str) -> None:
        """Count a call, which must `leave` unless this refuses it."""
        settings, now = self._settings, self._clock()
        use = self._tenants.get(tenant) or self._tenants.setdefault(tenant, _Use(self._burst, now))
        earned = (now - use.counted_at) * settings.tenant_max_calls_per_second
        use.allowance, use.counted_at = min(use.allowance + earned, self._burst), now
        if use.open_calls >= settings.tenant_max_open_calls:
            raise self._reached("tenant_max_open_calls", "LIMIT_EXCEEDED", "end some calls or streams")
        if self._open_calls >= settings.max_open_calls:
            raise self._reached("max_open_calls", "LIMIT_EXCEEDED", "try again, or another replica")
        if use.allowance < 1:
            raise self._reached("tenant_max_calls_per_second", "RATE_LIMITED", "slow down")
        use.allowance -= 1
        use.open_calls += 1
        self._open_calls += 1

    def leave(self, tenant: str) -> None:
        self._tenants[tenant].open_calls -= 1
        self._open_calls -= 1

    def _reached(self, limit: str, reason: str, cure: str) -> ResourceExhausted:
        return ResourceExhausted(
            reason, f"{limit} ({getattr(self._settings, limit):g}) is reached: {cure}", limit=limit
        )
