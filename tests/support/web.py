"""A web server on loopback, with files, an echo and a private git repository."""

import http.server
import json
import os
import ssl
import subprocess
import threading
from email.parser import BytesParser

HOST = "127.0.0.2"  # not 127.0.0.1, which in a sandbox is its own and bypasses the proxy
CREDENTIAL = "Bearer the-key-that-no-sandbox-holds"


def make_certificate(directory):
    flags = f"-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=web -addext subjectAltName=IP:{HOST}"
    command = ["openssl", "req", *flags.split(), "-keyout", "key.pem", "-out", "certificate.pem"]
    subprocess.run(command, cwd=directory, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(directory / "certificate.pem", directory / "key.pem")
    return context


class Web(http.server.ThreadingHTTPServer):
    def __init__(self, root, tls=None):
        super().__init__((HOST, 0), lambda *request: _Handler(*request, directory=root))
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.authority = f"{HOST}:{self.server_port}"
        self.url = f"{'https' if tls else 'http'}://{self.authority}"
        self.echoed = []
        threading.Thread(target=self.serve_forever, args=(0.05,)).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


class _Handler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *message):
        pass

    def do_GET(self):
        if self.path.startswith(("/git/", "/api")):
            self.do_POST()
        else:
            super().do_GET()

    def do_POST(self):
        body = self._body()
        if self.path.startswith("/api"):
            self.server.echoed.append((self.path, self.headers, body))
            self._answer(200, {}, json.dumps(len(body)).encode())
        elif self.headers["Authorization"] != CREDENTIAL:
            self._answer(403, {}, b"private")
        else:
            self._git(body)

    def _body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = b""
        while chunk := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]:
            body += chunk
        return body

    def _git(self, body):
        path, _, query = self.path.partition("?")
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": self.directory,
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "agent",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers["Content-Type"] or "",
        }
        answer = subprocess.run(
            ["git", "http-backend"], input=body, env=variables, capture_output=True
        ).stdout
        head, _, content = answer.partition(b"\r\n\r\n")
        self._answer(200, BytesParser().parsebytes(head), content)

    def _answer(self, status, headers, content):
        self.send_response(status)
        for name, value in [*headers.items(), ("Content-Length", len(content))]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)
