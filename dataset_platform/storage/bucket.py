"""The client for an S3 bucket or an Azure container: credentials, retries, errors and conditional writes."""

import errno
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

from dataset_platform.errors import StorageError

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


class Bucket:
    """One bucket or container, and the options with which obstore, deltalake and Polars reach it."""

    def __init__(self, url: str, settings: Mapping[str, str]) -> None:
        """`url` has no path. Each library takes missing settings from the environment."""
        self.url = url
        prefix = _OPTION_PREFIXES[url.partition(":")[0]]
        self._config = {prefix + _OPTION_NAMES.get(name, name): value for name, value in settings.items()}
        self._uses_http = settings.get("endpoint", "").startswith("http://")
        self._clients: dict[int, Any] = {}
        """obstore clients, by the seconds for which they retry."""
        self._is_reachable = False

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
            stored, stored_e_tag = self.read_with_e_tag(key)
            if stored_e_tag and stored == data:
                return stored_e_tag
            if stored_e_tag != e_tag:
                raise FileExistsError(errno.EEXIST, "Another writer came first")
            seconds = next(backoff, None)
            if seconds is None:
                raise StorageError(errno.EIO, failure.strerror)
            time.sleep(seconds)

    def read_with_e_tag(self, key: str) -> tuple[bytes | None, str | None]:
        """Both are None if the object does not exist."""
        with suppress(FileNotFoundError), self.client() as client:
            response = client.get(key)
            e_tag = response.meta["e_tag"]
            return bytes(response.bytes()), e_tag
        return None, None

    def delete(self, key: str) -> None:
        with suppress(FileNotFoundError), self.client() as client:
            client.delete(key)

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
            self._clients[seconds] = from_url(self.url, config=config, client_options=options, retry_config=retries)
        return self._clients[seconds]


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
