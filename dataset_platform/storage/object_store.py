"""Storage in S3 or Azure. Conditional puts take the place of hard links, and leases take the place of file locks."""

import errno
import re
import secrets
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import IO, Any, Self

from filelock import Timeout

from dataset_platform.errors import StorageError
from dataset_platform.storage.protocol import FileInfo, Listing, Lock

RETRY_SECONDS = 180
"""How long a request is retried during an outage. A signed request stays valid for five minutes."""
FIRST_CONTACT_SECONDS = 20
"""The same for a store that has not answered yet, or has just timed out. Its address may be wrong."""
MAX_BACKOFF_MILLISECONDS = 8000
MAX_RETRIES = 1000
CONDITIONAL_PUT_BACKOFF_SECONDS = (0.1, 0.2, 0.5, 1, 2, 4, 8, 8, 8)
MAX_SERVER_COPY_BYTES = 5 * 10**9
MAX_SINGLE_PUT_BYTES = 8 * 2**20
MAX_ERROR_LENGTH = 400
_OPTION_PREFIXES = {"s3": "aws_", "az": "azure_storage_"}
_OPTION_NAMES = {"account": "account_name", "sas_token": "sas_key", "tenant": "tenant_id"}
DOWNLOAD_CHUNK_BYTES = 8 * 2**20
UPLOAD_CHUNK_BYTES = 16 * 2**20
LEASE_SECONDS = 45.0
"""A lease that has not been renewed for this long is free. The machines' clocks must agree within a third of that."""
RENEWALS_PER_LEASE = 9
_FOLDER_INFO = FileInfo(size=0, modified_at=0, is_folder=True)


class ObjectStorage:
    """An S3 bucket or an Azure container as a `Storage`. A folder exists for as long as it contains a file."""

    def __init__(self, url: str, settings: Mapping[str, str]) -> None:
        """`url` has no path. Each library takes missing settings from the environment."""
        self._url = url
        prefix = _OPTION_PREFIXES[url.partition(":")[0]]
        self._config = {prefix + _OPTION_NAMES.get(name, name): value for name, value in settings.items()}
        self._uses_http = settings.get("endpoint", "").startswith("http://")
        self._clients: dict[int, Any] = {}
        """obstore clients, by the seconds for which they retry."""
        self._is_reachable = False

    def uri(self, key: str) -> str:
        return f"{self._url}/{key}"

    def local_path(self, key: str) -> None:
        return None

    def deltalake_options(self) -> dict[str, str]:
        return {
            **self._connection_options(),
            "max_retries": str(MAX_RETRIES),
            "retry_timeout": f"{RETRY_SECONDS}s",
            "backoff_config.max_backoff": f"{MAX_BACKOFF_MILLISECONDS}ms",
        }

    def polars_options(self) -> dict[str, Any]:
        return {
            **self._connection_options(),
            "max_retries": MAX_RETRIES,
            "retry_timeout_ms": RETRY_SECONDS * 1000,
            "retry_max_backoff_ms": MAX_BACKOFF_MILLISECONDS,
        }

    def stat(self, key: str) -> FileInfo:
        with self.client() as client:
            return _file_info(client.head(key))

    def list_folder(self, key: str) -> Listing:
        with self.client() as client:
            listing = client.list_with_delimiter(key or None)
        yield from ((prefix, _FOLDER_INFO) for prefix in listing["common_prefixes"])
        yield from ((item["path"], _file_info(item)) for item in listing["objects"] if item["path"] != key)

    def list_files(self, key: str, after: str | None = None) -> Listing:
        offset = after if self._url.startswith("s3:") else None  # not every server for Azure honors one
        with self.client() as client:
            for page in client.list(key or None, offset=offset):
                yield from ((metadata["path"], _file_info(metadata)) for metadata in page)

    def read(self, key: str) -> tuple[bytes, str]:
        with self.client() as client:
            response = client.get(key)
            e_tag = response.meta["e_tag"]  # reading the content consumes the response
            return bytes(response.bytes()), e_tag

    def download(self, key: str, target: Path) -> None:
        with self.client() as client, target.open("wb") as file:
            file.writelines(client.get(key).stream(DOWNLOAD_CHUNK_BYTES))

    def write(self, key: str, data: bytes) -> None:
        with self.client() as client:
            client.put(key, data)

    @contextmanager
    def open_new(self, key: str) -> Iterator[IO[bytes]]:
        with tempfile.TemporaryFile() as file:
            yield file
            file.flush()
            file.seek(0)
            self._upload(file, key)

    def create(self, key: str, data: bytes, scratch: Path | None) -> None:
        self.conditional_put(key, data, e_tag=None)

    def replace(self, key: str, data: bytes, scratch: Path | None, e_tag: str | None) -> None:
        if e_tag:
            self.conditional_put(key, data, e_tag)
        else:
            self.write(key, data)

    def copy(self, key: str, target_key: str, size: int) -> None:
        with self.client() as client:
            copy_object(client, key, target_key, size)

    def move_in(self, source: Path, key: str) -> None:
        self._upload(source, key)
        source.unlink()

    def delete(self, key: str) -> None:
        with suppress(FileNotFoundError), self.client() as client:
            client.delete(key)

    def lock(self, key: str, timeout: float) -> Lock:
        return Lease(self, key, timeout)

    def is_locked(self, key: str) -> bool:
        return Lease(self, key, timeout=0).is_held()

    # Requests, also used by `Lease`

    @contextmanager
    def client(self) -> Iterator[Any]:
        """The obstore client. Its errors are translated into those of a file system."""
        from obstore import exceptions

        client = self._client_retrying_for(RETRY_SECONDS if self._is_reachable else FIRST_CONTACT_SECONDS)
        started = time.monotonic()
        try:
            yield client
            self._is_reachable = True
        except FileNotFoundError:
            raise FileNotFoundError(errno.ENOENT, "No such file in the storage") from None
        except (exceptions.AlreadyExistsError, exceptions.PreconditionError):
            raise FileExistsError(errno.EEXIST, "Another writer came first") from None
        except exceptions.BaseError as error:
            if time.monotonic() - started >= RETRY_SECONDS:
                self._is_reachable = False
            one_line = " ".join(str(error).partition("Debug source")[0].split())
            detail = redact_signatures(one_line)[:MAX_ERROR_LENGTH]
            raise StorageError(errno.EIO, f"check storage and storage_options. It said: {detail}") from None

    def conditional_put(self, key: str, data: bytes, e_tag: str | None) -> str:
        """Write if the object still has that ETag or, without one, does not exist. Returns the new ETag.

        Of racing callers one succeeds, and the others get `FileExistsError`. An error does not prove that the put
        failed: its response may have been lost, and S3 answers 409 while another put is under way. So after an error
        the object is read back to find out.
        """
        from obstore.exceptions import PermissionDeniedError, UnauthenticatedError

        backoff = iter(CONDITIONAL_PUT_BACKOFF_SECONDS)
        while True:
            try:
                with self.client() as client:
                    return str(client.put(key, data, mode={"e_tag": e_tag} if e_tag else "create")["e_tag"])
            except OSError as error:
                if isinstance(error.__context__, PermissionDeniedError | UnauthenticatedError):
                    raise
                failure = error
            try:
                stored, stored_e_tag = self.read(key)
            except FileNotFoundError:
                stored, stored_e_tag = None, None
            if stored_e_tag and stored == data:
                return stored_e_tag
            if stored_e_tag != e_tag:
                raise FileExistsError(errno.EEXIST, "Another writer came first")
            seconds = next(backoff, None)
            if seconds is None:
                raise StorageError(errno.EIO, failure.strerror)
            time.sleep(seconds)

    def _upload(self, source: Path | IO[bytes], key: str) -> None:
        with self.client() as client:
            client.put(key, source, chunk_size=UPLOAD_CHUNK_BYTES, max_concurrency=4)

    def _connection_options(self) -> dict[str, str]:
        return self._config | ({"allow_http": "true"} if self._uses_http else {})

    def _client_retrying_for(self, seconds: int) -> Any:
        if seconds not in self._clients:
            from obstore.store import from_url

            options: Any = {"read_timeout": timedelta(seconds=60), "timeout": timedelta(hours=6)}
            if self._uses_http:
                options["allow_http"] = True
            retries: Any = {
                "max_retries": MAX_RETRIES,
                "retry_timeout": timedelta(seconds=seconds),
                "backoff": {"max_backoff": timedelta(milliseconds=MAX_BACKOFF_MILLISECONDS)},
            }
            config: Any = self._config
            self._clients[seconds] = from_url(self._url, config=config, client_options=options, retry_config=retries)
        return self._clients[seconds]


class Lease:
    """A lock object that a background thread keeps renewing, and that expires when its holder stops doing so.

    A paused holder can lose its lease unawares. A lease therefore only avoids wasted work; no safety depends on it.
    """

    def __init__(self, storage: ObjectStorage, key: str, timeout: float) -> None:
        self._storage = storage
        self._key = key
        self._timeout = timeout
        self._e_tag: str | None = None
        """The ETag of our latest write, while we hold the lease."""
        self._written_at = 0.0
        """When that write was sent, in seconds since 1970."""
        self._released = threading.Event()
        self._write_lock = threading.Lock()

    def acquire(self) -> None:
        if self._e_tag:
            return
        deadline = time.monotonic() + self._timeout
        backoff_seconds = 0.05
        while not self._try_acquire():
            if self._timeout >= 0 and time.monotonic() >= deadline:
                raise Timeout(self._key.rpartition("/")[2])
            backoff_seconds = min(backoff_seconds * 1.5, 2)
            time.sleep(backoff_seconds)
        self._released = threading.Event()
        threading.Thread(target=self._renew_until, args=(self._released,), daemon=True).start()

    def release(self, force: bool = False) -> None:
        self._released.set()
        with self._write_lock, suppress(OSError):  # after an error the lease simply expires
            is_fresh = time.time() - self._written_at < LEASE_SECONDS / RENEWALS_PER_LEASE  # so it is still ours
            if self._e_tag and (is_fresh or self._write(self._e_tag)):
                self._storage.delete(self._key)
        self._e_tag = None

    def is_held(self) -> bool:
        """Whether any process holds the lease."""
        metadata = self._read_metadata()
        return metadata is not None and not _has_expired(metadata)

    def __enter__(self) -> Self:
        self.acquire()
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def _try_acquire(self) -> bool:
        if self._write(None):
            return True
        metadata = self._read_metadata()
        return metadata is not None and _has_expired(metadata) and self._write(metadata["e_tag"])

    def _renew_until(self, released: threading.Event) -> None:
        while not released.wait(LEASE_SECONDS / RENEWALS_PER_LEASE):
            with self._write_lock, suppress(OSError):
                if not released.is_set() and not self._write(self._e_tag):
                    return

    def _write(self, e_tag: str | None) -> bool:
        """False if another process came first. The content is random, so that each write gets a new ETag."""
        sent_at = time.time()
        try:
            self._e_tag = self._storage.conditional_put(self._key, secrets.token_bytes(16), e_tag)
        except FileExistsError:
            return False
        self._written_at = sent_at
        return True

    def _read_metadata(self) -> Any:
        with suppress(FileNotFoundError), self._storage.client() as client:
            return client.head(self._key)
        return None


_storages: dict[tuple[str, frozenset[tuple[str, str]]], ObjectStorage] = {}


def open_object_storage(bucket_url: str, settings: Mapping[str, str]) -> ObjectStorage:
    """The same arguments give the same object, so that paths compare equal and share their connections."""
    return _storages.setdefault((bucket_url, frozenset(settings.items())), ObjectStorage(bucket_url, settings))


def copy_object(client: Any, source: str, target: str, size: int) -> None:
    """Copy within a bucket. The copy is complete on return, so the source may be deleted.

    S3 copies on the server. Azure's Copy Blob may still be pending when it responds, so it is never used.
    """
    from obstore.exceptions import GenericError
    from obstore.store import S3Store

    if isinstance(client, S3Store) and size < MAX_SERVER_COPY_BYTES:
        try:
            client.copy(source, target)
        except GenericError:
            client.head(source)  # some servers answer 400 for a missing source; this then raises FileNotFoundError
            raise
        return
    download = client.get(source)
    attributes = download.attributes
    content = download.bytes() if size <= MAX_SINGLE_PUT_BYTES else iter(download.stream())
    client.put(target, content, attributes=attributes, max_concurrency=4)


def redact_signatures(text: str) -> str:
    """Hide the shared access signatures and tokens that a URL in an error message may carry."""
    return re.sub(r"(?i)\b(sig|signature|x-amz-security-token)=[^&\s\"']+", r"\1=***", text)


def _has_expired(metadata: Mapping[str, Any]) -> bool:
    return bool(time.time() - metadata["last_modified"].timestamp() > LEASE_SECONDS)


def _file_info(metadata: Mapping[str, Any]) -> FileInfo:
    return FileInfo(metadata["size"], metadata["last_modified"].timestamp(), metadata["e_tag"])
