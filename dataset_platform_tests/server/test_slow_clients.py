"""A real server, with clients that stall, leave, or come all at once."""

import gc
import socket
import tempfile
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

import httpx
import polars as pl
import pytest

from dataset_platform.api import sending
from dataset_platform.exports import extract
from dataset_platform.server import connections, limits
from dataset_platform.server.limits import FairLimiter
from dataset_platform.storage.scratch import scratch_root
from dataset_platform.store.workspace import writer_lock
from dataset_platform_tests.dev import TIMEOUT_SECONDS, eventually
from dataset_platform_tests.projects import Sandbox
from dataset_platform_tests.server.clients import ADMIN, app_of, bearer, keys_of, new_key, running, upload

ROWS = 40_000
DOWNLOAD = "/datasets/d/download?format=csv"
PAGES = ["/datasets/d/rows?limit=50000", "/odata/d/d"]
PART = b'--b\r\nContent-Disposition: form-data; name="files"; filename="a.csv"\r\n\r\nid\n1\n'


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Its table is larger than the buffers of a socket."""
    project = Sandbox(tmp_path_factory.mktemp("stalling"))
    project.loads(pl.select(id=pl.int_range(ROWS), text=pl.lit("x" * 300)))
    for name in ("inbox", "busy"):
        project.other(name).declare()
    return project


class Server:
    def __init__(self, url, state, stack):
        self.limits, self._address, self._stack = state.limits, ("127.0.0.1", urlsplit(url).port), stack
        self.client = stack.enter_context(httpx.Client(base_url=url, trust_env=False, timeout=TIMEOUT_SECONDS))

    def connect(self) -> socket.socket:
        connection = self._stack.enter_context(socket.socket())
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 * 1024)
        connection.settimeout(TIMEOUT_SECONDS)
        connection.connect(self._address)
        return connection

    def ask(self, path, key, version="1.1") -> socket.socket:
        """A client that has read the start of the answer."""
        connection = self.connect()
        headers = f"Host: x\r\nConnection: close\r\nAuthorization: Bearer {key}"
        connection.sendall(f"GET {path} HTTP/{version}\r\n{headers}\r\n\r\n".encode())
        assert connection.recv(12) == b"HTTP/1.1 200"
        return connection

    def start_upload(self, key) -> socket.socket:
        connection = self.connect()
        headers = f"Authorization: Bearer {key}\r\nContent-Type: multipart/form-data; boundary=b\r\nContent-Length: 999"
        connection.sendall(f"POST /datasets/inbox/uploads HTTP/1.1\r\nHost: x\r\n{headers}\r\n\r\n".encode() + PART)
        return connection


@contextmanager
def serving(project, **capacities):
    """The named kinds of call get so many slots, and no time to wait for one."""
    app = app_of(project)
    for name, capacity in capacities.items():
        setattr(app.state.limits, name, FairLimiter(name, capacity, timeout_seconds=0))
    with running(project, app) as url, ExitStack() as stack:
        yield Server(url, app.state, stack)


def read_to_end(connection, pause=0.0) -> bytes:
    chunks = []
    while chunk := connection.recv(2**16):
        chunks.append(chunk)
        time.sleep(pause)
    return b"".join(chunks)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(limits, "STALL_SECONDS", 1)


@pytest.mark.slow
@pytest.mark.parametrize("path", [DOWNLOAD, *PAGES])
def test_stalled_readers_get_a_share_of_the_slots_and_health_still_answers(project, path):
    greedy, second, third = (new_key(project) for _ in range(3))
    with serving(project, downloads=2, pages=2) as server:
        stalled = server.ask(path, greedy)
        too_many = server.client.get(path, headers=bearer(greedy))
        server.ask(path, second)
        full = server.client.get(path, headers=bearer(third))
        assert [(each.status_code, each.headers["retry-after"]) for each in (too_many, full)] == [
            (429, "10"),
            (503, "10"),
        ]
        assert server.client.get("/health").is_success
        assert "dsp_server_refused_calls_total" in server.client.get("/metrics", headers=bearer(greedy)).text
        stalled.close()
        eventually(lambda: server.client.get(path, headers=bearer(third)).is_success)


def test_a_share_link_has_a_share_too_and_holds_up_no_page(project):
    path = f"/share/{new_key(project, 'link')}?format=csv"
    with serving(project, downloads=1) as server:
        server.ask(path, "")
        assert server.client.get(path).status_code == 429
        assert server.client.get("/odata/d/d?$top=1", headers=bearer(new_key(project))).is_success


def test_parallel_requests_of_one_key_wait_their_turn(project):
    headers = bearer(new_key(project))
    paths = ["/odata/d/d?$top=5", "/odata/d/$metadata", "/datasets/d/download?columns=id"] * 10
    with serving(project) as server, ThreadPoolExecutor(len(paths)) as threads:
        assert set(threads.map(lambda path: server.client.get(path, headers=headers).status_code, paths)) == {200}


@pytest.mark.slow
@pytest.mark.parametrize(("path", "version"), [(DOWNLOAD, "1.1"), (DOWNLOAD, "1.0"), (PAGES[0], "1.1")])
def test_a_stalled_reader_is_cut_off_with_an_error(project, impatient, path, version):
    with serving(project) as server:
        connection = server.ask(path, new_key(project), version)
        eventually(lambda: server.limits.downloads.active + server.limits.pages.active == 0)
        with pytest.raises(ConnectionResetError):
            read_to_end(connection)


@pytest.mark.slow
def test_a_slow_reader_that_keeps_moving_gets_the_whole_file(project, monkeypatch):
    monkeypatch.setattr(limits, "STALL_SECONDS", 2)
    with serving(project) as server:
        answer = read_to_end(server.ask(DOWNLOAD, new_key(project), "1.0"), pause=0.02)
    assert answer.partition(b"\r\n\r\n")[2].count(b"\r\n") == 1 + ROWS


@pytest.mark.parametrize("version", ["1.0", "1.1"])
def test_a_download_breaks_off_when_its_key_is_revoked(project, monkeypatch, version):
    monkeypatch.setattr(extract, "BLOCK_ROWS", 1000)
    with serving(project) as server:
        connection = server.ask(DOWNLOAD, new_key(project, name=f"v{version}"), version)
        keys_of(project).revoke("key", f"v{version}", by=ADMIN)
        with pytest.raises(ConnectionResetError):
            read_to_end(connection)


@pytest.mark.slow
@pytest.mark.parametrize("file_format", ["csv", "json-zip", "parquet", "xlsx"])
def test_a_cancelled_download_frees_its_rows_without_the_garbage_collector(project, monkeypatch, file_format):
    blocks = weakref.WeakValueDictionary()
    into_blocks = extract._into_blocks

    def watched(*arguments):
        for block in into_blocks(*arguments):
            blocks[id(block)] = block
            yield block

    def export_with_padding(rows, settings):
        """However well the format compresses, the socket fills up."""
        return (chunk + bytes(2**20) for chunk in export_bytes(rows, settings))

    export_bytes = sending.export_bytes
    monkeypatch.setattr(extract, "_into_blocks", watched)
    monkeypatch.setattr(extract, "BLOCK_ROWS", 1000)
    monkeypatch.setattr(sending, "export_bytes", export_with_padding)
    with serving(project) as server, ExitStack() as stack:
        gc.disable()
        stack.callback(gc.enable)
        connection = server.ask(f"/datasets/d/download?format={file_format}", new_key(project))
        while not blocks:
            assert connection.recv(2**16)
        connection.close()
        eventually(lambda: server.limits.downloads.active == 0)
        assert not blocks


@pytest.mark.slow
def test_stalled_senders_get_a_share_of_the_slots(project):
    greedy, other = (new_key(project, "upload", datasets=["inbox"]) for _ in range(2))
    with serving(project, uploads=2) as server:
        server.start_upload(greedy)
        eventually(lambda: server.limits.uploads.active == 1)
        for key, status in [(greedy, 429), (other, 200)]:
            server.client.headers.update(bearer(key))
            assert upload(server.client, "id\n" + "1\n" * 200_000, "preview", "inbox").status_code == status


@pytest.mark.slow
def test_a_stalled_upload_gets_408_and_leaves_nothing(project, impatient, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with serving(project) as server:
        answer = read_to_end(server.start_upload(new_key(project, "upload", datasets=["inbox"])))
    assert answer.startswith(b"HTTP/1.1 408")
    assert (list(scratch_root().iterdir()), project.other("inbox").rows()) == ([], [])


@pytest.mark.slow
def test_an_upload_that_waits_for_another_writer_holds_up_no_other_dataset(project):
    busy = project.other("busy")
    busy.loads("id\n1\n")
    with serving(project) as server, ThreadPoolExecutor() as threads:
        server.client.headers.update(bearer(new_key(project, "upload", datasets=["inbox", "busy"])))
        with writer_lock(busy.table_folder):
            waiting = threads.submit(upload, server.client, "id\n2\n", dataset="busy")
            eventually(lambda: server.limits.uploads.active == 1)
            assert upload(server.client, "id\n1\n", "preview", "inbox").is_success
        assert waiting.result().is_success


@pytest.mark.slow
@pytest.mark.parametrize("sent", [b"", b"GET /health HTTP/1.1\r\nHo", b"GET /health HTTP/1.1\r\nHost: x\r\n\r\nGET /"])
def test_a_connection_whose_request_does_not_arrive_is_closed(project, impatient, sent):
    with serving(project) as server:
        connection = server.connect()
        connection.sendall(sent)
        assert read_to_end(connection).count(b"200 OK") == sent.count(b"\r\n\r\n")


def test_idle_connections_make_room_for_new_ones(project, monkeypatch):
    monkeypatch.setattr(connections, "MAX_CONNECTIONS", 3)
    with serving(project) as server:
        download = server.ask(DOWNLOAD, new_key(project))
        oldest, _ = server.connect(), server.connect()
        assert server.client.get("/health").is_success
        assert read_to_end(oldest) == b""
        assert read_to_end(download).endswith(b"\r\n0\r\n\r\n")
