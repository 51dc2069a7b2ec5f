"""TLS, mutual TLS, and the identity that a proxy forwards."""

import os

import grpc
import pytest
import trustme

from moorage import AsyncClient, Client, Grant, Tls, _wire
from moorage.v1.admin_pb2 import GetCallerRequest
from moorage.v1.admin_pb2_grpc import AdminServiceStub
from moorage_server.access.certificates import Certificates, forwarded_names
from moorage_server.access.settings import AccessSettings
from moorage_server.api.tls import server_credentials
from moorage_server.errors import InvalidArgument, Unauthenticated
from moorage_server.settings import load_settings
from tests.client.shell import Cli
from tests.support.tenants import refused

only_embedded = pytest.mark.parametrize("backend", ["embedded"], indirect=True)
IDENTITIES = {
    "spiffe://example.org/ns/acme/*": "acme",
    "spiffe://example.org/ns/acme/sa/viewer": {"tenant": "acme", "read_only": True},
    "dns:Batch.example.org": "batch",
    "cn:Ops, Inc": {"tenant": "default", "role": "operator"},
}
AGENT = "spiffe://example.org/ns/acme/sa/agent"
GATEWAY = "spiffe://example.org/ns/acme/sa/gateway"


class Authority:
    """Its files are saved as a Windows editor would: with a byte-order mark and CRLF."""

    def __init__(self, directory):
        self._ca = trustme.CA()
        self._directory = directory
        self.path = self._save(f"ca-{os.urandom(4).hex()}", self._ca.cert_pem)

    def issue(self, *names, file=None, **subject):
        file, leaf = file or os.urandom(4).hex(), self._ca.issue_cert(*names, **subject)
        return self._save(f"{file}.crt", leaf.cert_chain_pems[0]), self._save(
            f"{file}.key", leaf.private_key_pem
        )

    def issue_uri(self, uri):
        from cryptography import x509

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(trustme, "_identity_string_to_x509", x509.UniformResourceIdentifier)
            return self.issue(uri)

    def _save(self, name, pem):
        path = self._directory / name
        path.write_bytes(b"\xef\xbb\xbf" + pem.bytes().replace(b"\n", b"\r\n"))
        return str(path)


@pytest.fixture
def ca(tmp_path):
    return Authority(tmp_path)


def whoami(server, tls, token="", forwarded=None):
    with Client(server.address, token=token, tls=tls, retry_seconds=0) as client:
        headers = [
            *client.transport.metadata,
            *(("x-forwarded-client-cert", text) for text in forwarded or ()),
        ]
        if not forwarded:
            return client.admin.whoami()
        try:
            return AdminServiceStub(client.transport.channel).GetCaller(GetCallerRequest(), metadata=headers)
        except grpc.RpcError as failure:
            raise _wire.error_of(failure, server.address) from None


@only_embedded
async def test_tls_and_its_renewal(start_server, ca, tmp_path):
    cert, key = ca.issue("moorage.example.org", file="server")
    server = start_server(tls_cert=cert, tls_key=key, trusted_proxies="127.0.0.0/8", identities=IDENTITIES)
    trusting = Tls(ca.path, server_name="moorage.example.org")
    async with AsyncClient(server.address, token=server.token, tls=trusting) as client:
        assert (await client.admin.whoami()).grant.tenant == "default"
    with refused("TOKEN_MISSING"):
        whoami(server, trusting)
    assert whoami(server, trusting, forwarded=[f"URI={AGENT}"]).principal == AGENT
    for wrong in (False, True, Tls(ca.path)):  # plain text, the public authorities, another name
        with refused("SERVER_UNREACHABLE"):
            whoami(server, wrong, server.token)

    (tmp_path / "server.key").write_text("half written")
    assert whoami(server, trusting, server.token)
    renewed = Authority(tmp_path)
    renewed.issue("127.0.0.1", file="server")
    assert whoami(server, Tls(renewed.path), server.token)


@only_embedded
def test_mutual_tls(start_server, ca, tmp_path):
    cert, key = ca.issue("127.0.0.1")
    server = start_server(
        tls_cert=cert, tls_key=key, tls_client_ca=ca.path, identities=IDENTITIES, trusted_proxies=GATEWAY
    )
    agent, gateway = (Tls(ca.path, *ca.issue_uri(uri)) for uri in (AGENT, GATEWAY))
    unknown = Tls(ca.path, *ca.issue_uri("spiffe://example.org/ns/acme-evil/sa/agent"))

    assert vars(whoami(server, agent)) == {"principal": AGENT, "grant": Grant("acme", "member", False, "")}
    assert whoami(
        server, Tls(ca.path, *ca.issue_uri("spiffe://example.org/ns/acme/sa/viewer"))
    ).grant.read_only
    assert whoami(server, Tls(ca.path, *ca.issue("batch.example.org"))).grant.tenant == "batch"
    assert (
        whoami(server, Tls(ca.path, *ca.issue("ops@example.org", common_name="Ops, Inc"))).grant.role
        == "operator"
    )
    with refused("IDENTITY_UNKNOWN", "acme-evil"):
        whoami(server, unknown)
    assert whoami(server, unknown, server.token).grant.role == "operator"
    with refused("TOKEN_INVALID"):
        whoami(server, agent, "wrong")
    for wrong in (Tls(ca.path), Tls(ca.path, *Authority(tmp_path).issue_uri(AGENT))):
        with refused("SERVER_UNREACHABLE"):
            whoami(server, wrong, server.token)

    forged, real = r'Subject="CN=Ops\, Inc"', f"Cert={'A' * 20_000};DNS=batch.example.org"
    assert whoami(server, gateway, forwarded=[forged, real]).grant.tenant == "batch"
    with refused("TOKEN_MISSING"):  # though the pattern covers the gateway's own name
        whoami(server, gateway)
    assert whoami(server, agent, forwarded=[forged]).principal == AGENT
    with refused("PROXY_NOT_TRUSTED"):
        whoami(server, unknown, forwarded=[forged])

    env = os.environ | {"MOORAGE_ADDRESS": server.address, "MOORAGE_CA_CERT": ca.path}
    with Cli(env, tmp_path) as cli:
        flags = ("--client-cert", agent.client_cert, "--client-key", agent.client_key)
        assert cli(*flags, "run", "--", "sh", "-c", "echo hi | tee f").stdout == b"hi\n"
        assert b"its key" in cli(*flags[:2], "token", "whoami", status=1).stderr
    assert any(key.startswith("acme/") for key in server.backend.objects())


def test_a_forwarded_identity_is_nothing_without_trusted_proxies(embedded_server):
    with refused("PROXY_NOT_TRUSTED"):
        whoami(embedded_server, False, forwarded=[f"URI={AGENT}"])


@pytest.mark.parametrize(
    ("header", "names"),
    [
        ('By=spiffe://d/me;Hash=ab;Subject="";URI=spiffe://d/a', ["spiffe://d/a"]),
        ("URI=spiffe://d/forged, By=spiffe://d/me;uri=spiffe://d/a;DNS=X.org", ["spiffe://d/a", "dns:x.org"]),
        (r'Subject="O=\",URI=spiffe://d/forged;x,CN=a";Hash=1', ["cn:a"]),
        (r'Subject="O=x\,CN=forged,CN=a"', ["cn:a"]),
        ("URI=spiffe://d/forged,Hash=ab", []),
        ("URI=spiffe://d/forged,", []),
        ("URI=dns:batch.example.org", []),
    ],
)
def test_only_the_last_element_counts(header, names):
    assert forwarded_names(header) == names


@pytest.mark.parametrize(
    "header", ['URI=spiffe://d/forged;Subject=",Subject="CN=a";URI=spiffe://d/a', "nonsense"]
)
def test_a_malformed_header_is_refused(header):
    with pytest.raises(Unauthenticated, match="malformed"):
        forwarded_names(header)


@pytest.mark.parametrize(
    ("peer", "trusted"),
    [
        ("ipv4:10.1.2.3:5", True),
        ("ipv6:%5B::ffff:10.1.2.3%5D:5", True),
        ("ipv6:%5B::1%5D:5", True),
        ("ipv4:10.2.0.1:5", False),
        ("unix:", False),
    ],
)
def test_a_proxy_is_known_by_its_address(peer, trusted):
    certificates = Certificates(AccessSettings(identities=IDENTITIES, trusted_proxies=["10.1.0.0/16", "::1"]))
    if trusted:
        assert certificates.identify(peer, [], f"URI={AGENT}").tenant == "acme"
    else:
        with pytest.raises(Unauthenticated, match="trusted_proxies"):
            certificates.identify(peer, [], f"URI={AGENT}")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("identities", '{"agent.example.org": "acme"}'),
        ("identities", '{"spiffe://*": "acme"}'),
        ("identities", '{"dns:a": "Not A Name"}'),
        ("identities", '{"dns:a": {"tenant": "acme", "readonly": true}}'),
        ("trusted_proxies", "proxy.example.org"),
        ("metrics_listen", "9100"),
        ("otlp_endpoint", "collector:4317"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, name, text):
    with pytest.raises(InvalidArgument, match=name):
        load_settings({"home": str(tmp_path), name: text})


def test_bad_tls_files_are_named(ca, tmp_path):
    cert, key = ca.issue("localhost")
    for name, files in [
        ("tls_key", {"tls_cert": cert}),
        ("tls_cert", {"tls_client_ca": ca.path}),
        ("tls_cert", {"tls_cert": tmp_path / "absent", "tls_key": key}),
        ("tls_cert", {"tls_cert": key, "tls_key": cert}),
        ("tls_key", {"tls_cert": cert, "tls_key": ca.issue("localhost")[1]}),
        ("tls_client_ca", {"tls_cert": cert, "tls_key": key, "tls_client_ca": key}),
    ]:
        with pytest.raises(InvalidArgument, match=f"^setting {name}:"):
            server_credentials(AccessSettings(**files))
    for wrong in (Tls(tmp_path / "absent"), Tls(key), Tls(ca.path, key, cert)):
        with refused("INVALID_TLS"):
            Client("127.0.0.1:1", tls=wrong)
