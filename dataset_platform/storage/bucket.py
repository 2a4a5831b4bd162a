"""The bucket or container of a lake, and how each library is told to reach it."""

import errno
import hashlib
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

_PREFIXES = {"s3": "aws_", "az": "azure_storage_"}
_NAMES = {"account": "account_name", "sas_token": "sas_key", "tenant": "tenant_id"}
RETRY_SECONDS = 180
"""How long a request is repeated during an outage. A signed request stays valid for five minutes."""
FIRST_CONTACT_SECONDS = 20
"""The same for a store that has not answered yet, or was just given up on: its address may be wrong."""
MAX_BACKOFF_MILLISECONDS = 8000
MAX_RETRIES = 1000
_OPEN: dict[str, "Bucket"] = {}


class Bucket:
    def __init__(self, url: str, settings: Mapping[str, str]) -> None:
        """`url` has no path. What `settings` lack, each library takes from the environment."""
        self.url, prefix = url, _PREFIXES[url.partition(":")[0]]
        self._config = {prefix + _NAMES.get(name, name): value for name, value in settings.items()}
        self._is_plain = settings.get("endpoint", "").startswith("http://")
        self.token = hashlib.sha256(f"{url} {sorted(settings.items())}".encode()).hexdigest()[:16]
        """Stands for it at the start of a path."""
        self._stores: dict[int, Any] = {}
        self._is_reachable = False

    @property
    def options(self) -> dict[str, str]:
        """For deltalake."""
        return self._access | {
            "max_retries": str(MAX_RETRIES),
            "retry_timeout": f"{RETRY_SECONDS}s",
            "backoff_config.max_backoff": f"{MAX_BACKOFF_MILLISECONDS}ms",
        }

    @property
    def polars_options(self) -> dict[str, Any]:
        return {
            **self._access,
            "max_retries": MAX_RETRIES,
            "retry_timeout_ms": RETRY_SECONDS * 1000,
            "retry_max_backoff_ms": MAX_BACKOFF_MILLISECONDS,
        }

    @property
    def _access(self) -> dict[str, str]:
        return self._config | ({"allow_http": "true"} if self._is_plain else {})

    def _store(self) -> Any:
        seconds = RETRY_SECONDS if self._is_reachable else FIRST_CONTACT_SECONDS
        if seconds not in self._stores:
            from obstore.store import from_url

            client: Any = {"read_timeout": timedelta(seconds=60), "timeout": timedelta(hours=6)}
            client |= {"allow_http": True} if self._is_plain else {}
            retries: Any = {
                "max_retries": MAX_RETRIES,
                "retry_timeout": timedelta(seconds=seconds),
                "backoff": {"max_backoff": timedelta(milliseconds=MAX_BACKOFF_MILLISECONDS)},
            }
            config: Any = self._config
            self._stores[seconds] = from_url(self.url, config=config, client_options=client, retry_config=retries)
        return self._stores[seconds]

    @contextmanager
    def asking(self) -> Iterator[Any]:
        """The store, with its errors as those of a file system."""
        from obstore import exceptions

        store, started = self._store(), time.monotonic()
        try:
            yield store
            self._is_reachable = True
        except FileNotFoundError:
            raise FileNotFoundError(errno.ENOENT, "No such file in the storage") from None
        except (exceptions.AlreadyExistsError, exceptions.PreconditionError):
            raise FileExistsError(errno.EEXIST, "Another writer came first") from None
        except exceptions.BaseError as error:
            if time.monotonic() - started >= RETRY_SECONDS:
                self._is_reachable = False
            said = redact_signatures(" ".join(str(error).partition("Debug source")[0].split()))[:400]
            raise OSError(errno.EIO, f"check storage and storage_options. It said: {said}") from None


def bucket_at(url: str, settings: Mapping[str, str]) -> Bucket:
    bucket = Bucket(url, settings)
    return _OPEN.setdefault(bucket.token, bucket)


def bucket_of(token: str) -> Bucket:
    return _OPEN[token]


def redact_signatures(text: str) -> str:
    """A URL in an error may carry a shared access signature."""
    return re.sub(r"(?i)\b(sig|signature|x-amz-security-token)=[^&\s\"']+", r"\1=***", text)
