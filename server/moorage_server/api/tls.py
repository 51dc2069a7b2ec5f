"""The listener's certificate, which is read again when its files change."""

import codecs
import logging
import ssl
from pathlib import Path
from typing import Any

import grpc

from moorage_server.access.settings import AccessSettings
from moorage_server.errors import InvalidArgument

log = logging.getLogger(__name__)


def server_credentials(settings: AccessSettings) -> grpc.ServerCredentials | None:
    cert, key, authorities = settings.tls_cert, settings.tls_key, settings.tls_client_ca
    if not (cert or key or authorities):
        return None
    if cert is None or key is None:
        raise _invalid("tls_cert" if cert is None else "tls_key", "TLS needs both tls_cert and tls_key")
    files = _Files(cert, key, authorities)
    renewed: Any = files.renewed  # the type stubs do not know that it may give None
    return grpc.dynamic_ssl_server_credentials(files.load(), renewed, authorities is not None)


class _Files:
    def __init__(self, cert: Path, key: Path, authorities: Path | None) -> None:
        paths = {"tls_cert": cert, "tls_key": key, "tls_client_ca": authorities}
        self._paths = {name: path.expanduser() for name, path in paths.items() if path}
        self._seen: dict[str, bytes] = {}
        self._complaint = ""

    def load(self) -> grpc.ServerCertificateConfiguration:
        self._seen = contents = self._read()
        self._check()
        pair = (contents["tls_key"], contents["tls_cert"])
        return grpc.ssl_server_certificate_configuration([pair], contents.get("tls_client_ca"))

    def renewed(self) -> grpc.ServerCertificateConfiguration | None:
        """gRPC asks before each handshake, on a thread of its own. None keeps what it has."""
        try:
            return None if self._read() == self._seen else self.load()
        except InvalidArgument as error:
            if error.message != self._complaint:
                log.warning("the earlier certificate stays in use: %s", error.message)
            self._complaint = error.message
            return None

    def _read(self) -> dict[str, bytes]:
        contents = {}
        for name, path in self._paths.items():
            try:
                contents[name] = path.read_bytes().removeprefix(codecs.BOM_UTF8)  # gRPC stumbles on one
            except OSError as error:
                raise _invalid(name, f"cannot read {path}: {error.strerror}") from None
        return contents

    def _check(self) -> None:
        """gRPC would say only that it cannot bind."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        for name in self._paths.keys() - {"tls_key"}:
            try:
                context.load_verify_locations(self._paths[name])
            except OSError:
                raise _invalid(name, f"{self._paths[name]} holds no PEM certificate") from None
        try:
            context.load_cert_chain(self._paths["tls_cert"], self._paths["tls_key"], password="")
        except OSError:
            raise _invalid(
                "tls_key", "it must be the key of tls_cert, in PEM and without a passphrase"
            ) from None


def _invalid(name: str, problem: str) -> InvalidArgument:
    return InvalidArgument("INVALID_SETTING", f"setting {name}: {problem}")
