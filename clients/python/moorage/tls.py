"""How a client checks the server, and proves itself, with TLS."""

import codecs
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from moorage.errors import InvalidArgumentError

if TYPE_CHECKING:
    import grpc

Pem = str | os.PathLike[str] | bytes
"""A file's path, or its content as bytes."""

VARIABLES = {
    "ca_cert": "MOORAGE_CA_CERT",
    "client_cert": "MOORAGE_CLIENT_CERT",
    "client_key": "MOORAGE_CLIENT_KEY",
    "server_name": "MOORAGE_SERVER_NAME",
}
_SWITCH = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(("0", "false", "no", "off"), False)


@dataclass(frozen=True, repr=False)
class Tls:
    """Without `ca_cert`, the public authorities are trusted.

    `client_cert` and `client_key` are for mutual TLS. `server_name` is the name in the server's
    certificate, where that is not the host of the address.
    """

    ca_cert: Pem | None = None
    client_cert: Pem | None = None
    client_key: Pem | None = None
    server_name: str | None = None

    @classmethod
    def from_environment(cls, **given: str | None) -> Self | None:
        """`given` outranks the variables. Any value turns TLS on, unless MOORAGE_TLS turns it off."""
        switch = os.environ.get("MOORAGE_TLS", "").strip().lower()
        if switch and switch not in _SWITCH:
            raise InvalidArgumentError("INVALID_TLS", f"MOORAGE_TLS must be 1 or 0, not {switch!r}")
        values = {name: given.get(name) or os.environ.get(key) or None for name, key in VARIABLES.items()}
        wanted = any(given.values()) or _SWITCH.get(switch, any(values.values()))
        return cls(**values) if wanted else None

    def credentials(self) -> "grpc.ChannelCredentials":
        import grpc

        if (self.client_cert is None) != (self.client_key is None):
            raise InvalidArgumentError(
                "INVALID_TLS", "mutual TLS needs both a client certificate and its key"
            )
        return grpc.ssl_channel_credentials(
            _read(self.ca_cert, "CA certificate", "CERTIFICATE"),
            _read(self.client_key, "client key", "PRIVATE KEY"),
            _read(self.client_cert, "client certificate", "CERTIFICATE"),
        )


def _read(source: Pem | None, what: str, label: str) -> bytes | None:
    if source is None:
        return None
    if isinstance(source, str) and "-----BEGIN" in source:  # and must not be shown as a path
        source = source.encode()
    try:
        data = source if isinstance(source, bytes) else Path(source).expanduser().read_bytes()
    except OSError as error:
        raise InvalidArgumentError(
            "INVALID_TLS", f"cannot read the {what} {error.filename}: {error.strerror}"
        ) from None
    if f"{label}-----".encode() not in data:
        raise InvalidArgumentError("INVALID_TLS", f"the {what} holds no {label.lower()} in PEM")
    if b"ENCRYPTED PRIVATE KEY-----" in data or b"Proc-Type: 4,ENCRYPTED" in data:
        raise InvalidArgumentError(
            "INVALID_TLS", f"the {what} has a passphrase: remove it with `openssl pkey`"
        )
    return data.removeprefix(codecs.BOM_UTF8)
