"""A web server on loopback whose answers a test decides."""

import json
import ssl
import threading
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa


@dataclass
class Call:
    method: str
    target: str
    headers: Message
    body: bytes

    @property
    def path(self) -> str:
        return unquote(urlsplit(self.target).path)

    @property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(urlsplit(self.target).query, keep_blank_values=True))

    @property
    def form(self) -> dict[str, str]:
        return dict(parse_qsl(self.body.decode()))

    @property
    def json(self):
        return json.loads(self.body)


@dataclass
class Reply:
    body: object = b""
    """Bytes or text as they are, and anything else as JSON."""
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    is_cut: bool = False
    """The server hangs up half way through."""


@dataclass
class WebServer:
    url: str
    ca_file: Path | None
    calls: list[Call]


@contextmanager
def _serving(answer, certificate: Path | None):
    calls = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def respond(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            calls.append(call := Call(self.command, self.path, self.headers, body))
            reply = answer(call)
            reply = reply if isinstance(reply, Reply) else Reply(reply)
            data = reply.body if isinstance(reply.body, bytes | str) else json.dumps(reply.body)
            data = data.encode() if isinstance(data, str) else data
            with suppress(OSError):  # the client may have given up
                self.send_response(reply.status)
                for name, value in {
                    "Content-Type": "application/json",
                    "Content-Length": len(data),
                    **reply.headers,
                }.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(data[: len(data) // 2] if reply.is_cut else data)
            self.close_connection |= reply.is_cut

        do_GET = do_POST = do_PATCH = do_DELETE = respond

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.block_on_close = False
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield WebServer(f"http{'s' * bool(certificate)}://127.0.0.1:{server.server_port}", certificate, calls)
        finally:
            server.shutdown()


def pem(key, passphrase: str | None = None) -> str:
    lock = serialization.BestAvailableEncryption(passphrase.encode()) if passphrase else serialization.NoEncryption()
    return key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, lock).decode()


@pytest.fixture(scope="session")
def rsa_key():
    return rsa.generate_private_key(65537, 2048)


@pytest.fixture(scope="session")
def certificate(tmp_path_factory) -> Path:
    """A self-signed certificate for 127.0.0.1, in one file with its key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=127.0.0.1")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(400))
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False)
    path = tmp_path_factory.mktemp("tls") / "loopback.pem"
    path.write_text(pem(key) + builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM).decode())
    return path


@pytest.fixture
def serve(certificate):
    """`serve(answer)` starts a server. `answer` takes a Call, and returns a Reply or only its body."""
    with ExitStack() as servers:
        yield lambda answer, tls=False: servers.enter_context(_serving(answer, certificate if tls else None))


@pytest.fixture
def pauses(monkeypatch):
    """The seconds that this process would have waited between retries. It does not wait."""
    from dataset_platform.connections import context as access

    waited = []
    monkeypatch.setattr(access, "sleep", waited.append)
    return waited
