"""A folder in an S3 bucket or in a container of Azure Blob Storage."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import obstore
from obstore import exceptions
from obstore.store import AzureStore, S3Store

from dataset_platform.config.models.connections.files import AzureConnection, S3Connection
from dataset_platform.connections.certificates import configured_ca_file, https_ca_file
from dataset_platform.connections.context import INITIAL_BACKOFF_SECONDS, ConnectionContext
from dataset_platform.errors import SourceError
from dataset_platform.sources.files.folder import FolderEntry, describe_folder, unreadable_path
from dataset_platform.storage.object_store import copy_object

DOWNLOAD_CHUNK_BYTES = 8 * 2**20

ObjectStoreContext = ConnectionContext[S3Connection | AzureConnection]


class ObjectStoreFolder:
    """A `Folder` over obstore, which does its own retries. It can also move and delete conditionally, by ETag."""

    shows_partial_files = False

    def __init__(self, context: ObjectStoreContext) -> None:
        self._context = context

    def entries(self, path: str, *, recursive: bool = False) -> list[FolderEntry]:
        with self._translating_errors(f"its {describe_folder(path)} cannot be listed"):
            prefix = self._key(path)
            if recursive:
                objects = [meta for page in self._store.list(prefix or None, chunk_size=1000) for meta in page]
                subfolders = []
            else:
                listing = self._store.list_with_delimiter(prefix or None)
                objects = list(listing["objects"])
                subfolders = list(listing["common_prefixes"])
        name_start = len(prefix) + 1 if prefix else 0
        folders = [FolderEntry(subfolder[name_start:], is_folder=True) for subfolder in subfolders]
        files = [_to_entry(meta["path"][name_start:], meta) for meta in objects]
        folder_names = {posixpath.dirname(file.name) for file in files} | {folder.name for folder in folders}
        return [*folders, *(file for file in files if not _is_folder_marker(file, folder_names))]

    def names(self, path: str) -> list[str]:
        return [entry.name for entry in self.entries(path)]

    def stat(self, path: str) -> FolderEntry | None:
        with self._translating_errors(f"{path} cannot be inspected"):
            try:
                return _to_entry(posixpath.basename(path), self._store.head(self._key(path)))
            except FileNotFoundError:
                return None

    def real_path(self, server_path: str) -> str:
        """An object store has no links."""
        return server_path

    def download(self, path: str, target: Path, max_bytes: int | None = None) -> None:
        with self._translating_errors(f"{path} cannot be downloaded"):
            response = self._store.get(self._key(path), options={"range": (0, max_bytes)} if max_bytes else None)
            with target.open("wb") as file:
                file.writelines(response.stream(DOWNLOAD_CHUNK_BYTES))

    def move(self, path: str, target: str) -> None:
        if entry := self.stat(path):
            self.move_if_same(path, target, entry)

    def move_if_same(self, path: str, target: str, entry: FolderEntry) -> None:
        """Copy, then delete conditionally. If a newer file has taken the name, it is copied but also stays."""
        with self._translating_errors(f"{path} cannot be moved"):
            copy_object(self._store, self._key(path), self._key(target), entry.size)
        self.delete_if_same(path, entry)

    def delete(self, path: str) -> None:
        with self._translating_errors(f"{path} cannot be deleted"):
            self._store.delete(self._key(path))

    def delete_if_same(self, path: str, entry: FolderEntry) -> None:
        """Delete unless the file has changed. Without conditional deletes, fall back to checking just before."""
        if not self._delete_if_match(path, entry.version) and entry.is_same_file(self.stat(path)):
            self.delete(path)

    def close(self) -> None:
        pass

    @cached_property
    def _store(self) -> S3Store | AzureStore:
        return _open_store(self._context)

    def _key(self, path: str) -> str:
        return posixpath.join(self._context.resolve(self._context.connection.path), path).strip("/")

    def _delete_if_match(self, path: str, e_tag: str) -> bool:
        """Whether a DELETE with If-Match succeeded. obstore has no call for it, so it goes to a signed URL."""
        import requests

        context = self._context
        if getattr(context.connection, "anonymous", False):
            return False
        with context.redacting_errors(), suppress(exceptions.BaseError, requests.RequestException):
            url = self._signed_delete_url(self._key(path))
            context.add_secret(url.partition("?")[2])
            response = requests.delete(
                url,
                headers={"If-Match": f'"{e_tag}"'},
                auth=lambda request: request,  # otherwise ~/.netrc would add a login
                proxies={"no_proxy": urlsplit(url).hostname or ""} if url.startswith("http://") else None,
                verify=configured_ca_file(context) or https_ca_file(),
                timeout=context.timeout,
                allow_redirects=False,
            )
            return response.status_code in (200, 202, 204)
        return False

    def _signed_delete_url(self, key: str) -> str:
        connection = self._context.connection
        if isinstance(connection, S3Connection) or not connection.sas_token:
            return obstore.sign(self._store, "DELETE", key, timedelta(minutes=5))
        resolve = self._context.resolve
        endpoint = resolve(connection.endpoint or f"https://{connection.account}.blob.core.windows.net").rstrip("/")
        signature = resolve(connection.sas_token).removeprefix("?")
        return f"{endpoint}/{resolve(connection.container)}/{quote(key)}?{signature}"

    @contextmanager
    def _translating_errors(self, failure: str) -> Iterator[None]:
        """Turn obstore's errors into ours. `failure` says what could not be done."""
        with self._context.redacting_errors():
            try:
                yield
            except FileNotFoundError:
                raise unreadable_path(self._context, failure, "it does not exist") from None
            except exceptions.PermissionDeniedError:
                raise unreadable_path(self._context, failure, "permission denied") from None
            except exceptions.BaseError as error:
                raise _store_error(self._context, failure, error) from None


def _open_store(context: ObjectStoreContext) -> S3Store | AzureStore:
    connection = context.connection
    options = _transport_options(context)
    if isinstance(connection, S3Connection):
        config = _resolve_settings(
            context,
            endpoint=connection.endpoint,
            region=connection.region,
            access_key_id=connection.access_key_id,
            secret_access_key=connection.secret_access_key,
            session_token=connection.session_token,
        )
        return S3Store(context.resolve(connection.bucket), skip_signature=connection.anonymous, **config, **options)

    config = _resolve_settings(
        context,
        endpoint=connection.endpoint,
        account_key=connection.account_key,
        client_id=connection.client_id,
        client_secret=connection.client_secret,
        account_name=connection.account,
        sas_key=connection.sas_token,
        tenant_id=connection.tenant,
    )
    for parameter in config.get("sas_key", "").split("&"):
        if parameter.startswith("sig="):
            context.add_secret(parameter.removeprefix("sig="))
    return AzureStore(context.resolve(connection.container), **config, **options)


def _resolve_settings(context: ObjectStoreContext, **settings: str | None) -> dict[str, Any]:
    """Resolve the settings that are set. obstore takes the others from the environment."""
    return {name: context.resolve(value) for name, value in settings.items() if value}


def _transport_options(context: ObjectStoreContext) -> dict[str, Any]:
    """The connection's timeouts, retries and TLS settings, as arguments of an obstore store."""
    connection = context.connection
    endpoint = context.resolve_optional(connection.endpoint) or ""
    if endpoint and not getattr(connection, "anonymous", False):
        context.refuse_remote_http(endpoint)
    timeout = timedelta(seconds=context.timeout)
    client_options: dict[str, Any] = {
        "allow_http": endpoint.startswith("http://"),
        "connect_timeout": timeout,
        "read_timeout": timeout,
        "timeout": timedelta(days=1),  # of a whole download
    }
    if connection.ca_file:
        client_options["root_certificate"] = context.existing_file("ca_file").read_bytes()
    retry_config = {
        "max_retries": context.retries,
        "backoff": {"init_backoff": timedelta(seconds=INITIAL_BACKOFF_SECONDS)},
        "retry_timeout": timedelta(minutes=3) + timeout * context.retries,
    }
    return {"client_options": client_options, "retry_config": retry_config}


def _store_error(context: ObjectStoreContext, failure: str, error: Exception) -> SourceError:
    """An error that names the setting to check. obstore gives the HTTP status only in its text."""
    detail = str(error).partition("Debug source")[0]
    bucket_key = "bucket" if isinstance(context.connection, S3Connection) else "container"
    if isinstance(error, exceptions.InvalidPathError):
        fix = "Rename the object that it names: one with // or a control character stops every listing."
    elif "InvalidCertificate" in str(error):
        detail = "The server's certificate cannot be verified."
        fix = f"If a private authority signed the server's certificate, set {context.setting_name('ca_file')}."
    elif re.search(r"status code: 40[13]", detail):
        fix = f"Check the keys of connection {context.name}, and that they may use the {bucket_key}."
    elif "status code: 404" in detail:
        fix = f"Check {context.setting_name(bucket_key)}."
    else:
        fix = f"Check {context.setting_name('endpoint')} and the {bucket_key}'s region."
    return context.error(failure, fix, detail)


def _to_entry(name: str, meta: Any) -> FolderEntry:
    modified_seconds = meta["last_modified"].timestamp()
    return FolderEntry(
        name,
        size=meta["size"],
        modified_ns=round(modified_seconds * 1000) * 10**6,
        version=(meta["e_tag"] or f"{modified_seconds:.0f}").strip('"'),
    )


def _is_folder_marker(entry: FolderEntry, folder_names: set[str]) -> bool:
    """Tools mark a folder with an empty object. It has the name of a folder, or a name without an extension."""
    if not entry.name:
        return True
    return entry.size == 0 and (entry.name in folder_names or "." not in posixpath.basename(entry.name))
