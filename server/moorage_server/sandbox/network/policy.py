"""Decides where a sandbox may connect. Nothing here opens a connection."""

import contextlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address
from typing import Self

from moorage_server.errors import InvalidArgument

Address = IPv4Address | IPv6Address
WEB_PORTS = (80, 443)
_LABEL = r"[a-z0-9_](?:[a-z0-9_-]{0,61}[a-z0-9])?"
_NAME = re.compile(rf"{_LABEL}(?:\.{_LABEL})*")
_PATTERN = re.compile(rf"(?P<host>(?:\*\.)?{_NAME.pattern}|\[[0-9a-f:.]+\])(?::(?P<port>[0-9]{{1,5}}))?")
_NAT64 = IPv6Network("64:ff9b::/96")
_GLOBAL_UNICAST = IPv6Network("2000::/3")
_SPECIAL_PURPOSE = IPv4Network("192.0.0.0/24")  # which Python called global before 3.11.10


@dataclass(frozen=True, slots=True)
class HostPattern:
    host: str
    ports: tuple[int, ...]

    @classmethod
    def parse(cls, pattern: str) -> Self:
        match = _PATTERN.fullmatch(pattern)
        if not match or not 0 < int(match["port"] or 1) < 2**16:
            raise InvalidArgument(
                "INVALID_HOST",
                f"{pattern!r} must be a host such as example.org, *.example.org or example.org:8443, "
                "with no scheme or path",
            )
        return cls(
            _canonical(match["host"].strip("[]")), (int(match["port"]),) if match["port"] else WEB_PORTS
        )

    def matches(self, host: str, port: int) -> bool:
        host = _canonical(host)
        if self.host.startswith("*."):
            return port in self.ports and host.endswith(self.host[1:]) and bool(_NAME.fullmatch(host))
        return port in self.ports and host == self.host


def _canonical(host: str) -> str:
    with contextlib.suppress(ValueError):
        return str(ip_address(host))
    return host.lower().removesuffix(".")


def is_reachable(address: Address, named: Iterable[IPv4Network | IPv6Network]) -> bool:
    """Whether an address is public, or in a network that the operator named."""
    address = _carried(address)
    if any(address in network for network in named):
        return True
    if isinstance(address, IPv6Address):
        return address.is_global and address in _GLOBAL_UNICAST
    return address.is_global and not address.is_multicast and address not in _SPECIAL_PURPOSE


def _carried(address: Address) -> Address:
    """The IPv4 address that an IPv6 one leads to, if it is a disguise for one."""
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address
