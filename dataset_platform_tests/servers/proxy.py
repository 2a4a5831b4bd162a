"""An HTTP proxy on loopback in front of a test server. It can hold requests, fail them, or lose their answers."""

import http.client
import re
import socket
import threading
from collections.abc import Callable
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from dataset_platform_tests.servers.processes import HOST

LOSE_ANSWER = "lose the answer"
"""The server gets the request, and the client a closed connection."""


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    headers: dict[str, str]

    @property
    def is_commit(self) -> bool:
        return self.method == "PUT" and "/_delta_log/" in self.path and self.path.endswith(".json")

    @property
    def is_listing(self) -> bool:
        return self.method == "GET" and "list-type=2" in self.path

    def __str__(self) -> str:
        return f"{self.method} {self.path}"


class Proxy(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, upstream: str) -> None:
        super().__init__((HOST, 0), _Handler)
        self.upstream = urlsplit(upstream)
        self.endpoint = f"http://{HOST}:{self.server_port}{self.upstream.path}"
        self.intercept: Callable[[Request], int | str | None] = lambda request: None
        """Sees each request first, and may block. It returns a status to answer with, LOSE_ANSWER, or None."""

    def handle_error(self, request, client_address) -> None:
        """Clients that are killed or give up reset their connections."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Proxy

    def setup(self) -> None:
        super().setup()
        self._upstream = http.client.HTTPConnection(self.server.upstream.netloc, timeout=60)

    def finish(self) -> None:
        self._upstream.close()
        super().finish()

    def _forward(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.command, unquote(self.path), headers)
        if self.path.endswith("?delete") and (key := re.search(rb"<Key>(.*?)</Key>", body)):  # S3's bulk delete
            request = Request("DELETE", f"{self.path.removesuffix('?delete')}/{key[1].decode()}", headers)
        verdict = self.server.intercept(request)
        if isinstance(verdict, int):
            self._answer(verdict, {"content-length": "0"}, b"")
            return
        self._upstream.request(self.command, self.path, body or None, headers)  # Host is signed, so it stays
        response = self._upstream.getresponse()
        content = response.read()
        if verdict == LOSE_ANSWER:
            self.close_connection = True
            with suppress(OSError):
                self.connection.shutdown(socket.SHUT_RDWR)
            return
        headers = {name.lower(): value for name, value in response.getheaders()}
        headers.pop("transfer-encoding", None)
        if self.command != "HEAD":
            headers["content-length"] = str(len(content))
        self._answer(response.status, headers, content)

    do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = _forward

    def _answer(self, status: int, headers: dict[str, str], content: bytes) -> None:
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments) -> None:
        pass


@contextmanager
def proxy_for(endpoint: str):
    with Proxy(endpoint) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()


class Pause:
    """Holds the first request that `is_at` accepts, and all after it, as if their process had been stopped."""

    def __init__(self, is_at: Callable[[int, Request], bool]) -> None:
        self._is_at = is_at
        self._lock = threading.Lock()
        self.requests: list[Request] = []
        self.held: Request | None = None
        self.reached = threading.Event()
        self.resumed = threading.Event()

    def __call__(self, request: Request) -> None:
        with self._lock:
            if self.held is None and self._is_at(len(self.requests), request):
                self.held = request
                self.reached.set()
            self.requests.append(request)
        if self.held:
            self.resumed.wait()
