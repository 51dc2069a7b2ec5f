import asyncio

from tests.access.test_certificates import AGENT, IDENTITIES, Authority
from tests.languages.probe import fails
from tests.support.tcp_proxy import TcpProxy


class UnixRelay(TcpProxy):
    """Listens on a UNIX socket instead."""

    def __init__(self, target_port, path):
        super().__init__(target_port)
        self._loop.call_soon_threadsafe(self._server.close)
        listening = asyncio.start_unix_server(self._serve, path)
        self._server = asyncio.run_coroutine_threadsafe(listening, self._loop).result()


def caller(probe, **fields):
    return probe.do("call", method="getCaller", **fields).value


def test_the_token_is_sent_as_it_was_pasted(server, connect):
    assert caller(connect(server, token=f" {server.token}\r\n"))
    with fails("TOKEN_INVALID") as wrong:
        caller(connect(server, token="wrong"))
    assert wrong.value.code == "UNAUTHENTICATED"
    with fails("TOKEN_MISSING"):
        caller(connect(server, token=""))


def test_a_request_that_cannot_be_encoded_is_the_callers_fault(probe):
    with fails("MALFORMED_REQUEST") as wrong:
        probe.do("unencodable")
    assert wrong.value.code == "INVALID_ARGUMENT"


def test_bad_settings_name_their_cause(server, connect, tmp_path):
    (tmp_path / "empty").touch()
    for reason, cause, variables in (
        ("INVALID_ADDRESS", "MOORAGE_ADDRESS", {"address": ""}),
        ("INVALID_ADDRESS", "HOST:PORT", {"address": f"http://{server.address}"}),
        ("TOKEN_INVALID", "ASCII", {"token": "“quoted”"}),
        ("INVALID_TLS", "1 or 0", {"tls": "maybe"}),
        ("INVALID_TLS", "cannot read", {"ca_cert": str(tmp_path / "absent")}),
        ("INVALID_TLS", "PEM", {"ca_cert": str(tmp_path / "empty")}),
        ("INVALID_TLS", "both", {"client_cert": Authority(tmp_path).path}),
    ):
        with fails(reason, cause):
            connect(server, **variables)


def test_a_server_that_stays_away_is_given_up(server, connect):
    with TcpProxy(server.port) as proxy:
        address = f"127.0.0.1:{proxy.port}"
        probe = connect(server, address=address, retry_ms=1000)
        assert caller(probe)
        proxy.mode = "fail"
        with fails("") as late:
            caller(probe, deadlineMs=200)
        assert late.value.gave_up
        with fails("SERVER_UNREACHABLE", address) as away:
            caller(probe)
        assert away.value.code == "UNAVAILABLE"
        proxy.mode = "pass"
        assert caller(connect(server, address=address))


def test_mutual_tls_with_files_saved_on_windows(start_server, connect, tmp_path):
    ca = Authority(tmp_path)
    cert, key = ca.issue("moorage.example.org")
    server = start_server(tls_cert=cert, tls_key=key, tls_client_ca=ca.path, identities=IDENTITIES)
    client_cert, client_key = ca.issue_uri(AGENT)
    right = {"ca_cert": ca.path, "server_name": "moorage.example.org", "token": ""}
    right |= {"client_cert": client_cert, "client_key": client_key}
    assert AGENT in str(caller(connect(server, **right)))
    for wrong in ({"tls": "0"}, {"ca_cert": ""}, {"server_name": ""}, {"client_cert": "", "client_key": ""}):
        with fails("SERVER_UNREACHABLE"):
            caller(connect(server, retry_ms=1, **right | wrong))


def test_a_unix_socket_never_has_tls(server, connect, tmp_path_factory):
    path = tmp_path_factory.mktemp("unix") / "socket"
    with UnixRelay(server.port, path):
        assert caller(connect(server, address=f"unix:{path}", tls="1"))
