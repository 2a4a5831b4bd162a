"""A bucket of S3, or a container of Azure Blob Storage."""

import posixpath
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, urlsplit

import obstore
from obstore import exceptions
from obstore.store import AzureStore, S3Store

from dataset_platform.config.models.connections.files import AzureConnection, S3Connection
from dataset_platform.connections.certificates import configured_ca_file, https_ca_file
from dataset_platform.connections.context import INITIAL_BACKOFF_SECONDS, ConnectionContext
from dataset_platform.sources.files.folder import FolderEntry, UnreadablePath, describe_folder
from dataset_platform.storage.bucket import copy_object

T = TypeVar("T")
PIECE = 8 * 2**20


class ObjectStoreFolder:
    shows_partial_files = False

    def __init__(self, access: ConnectionContext[S3Connection | AzureConnection]) -> None:
        self._access = access

    def entries(self, path: str, deep: bool = False) -> list[FolderEntry]:
        def listed() -> list[FolderEntry]:
            prefix = self._at(path)
            start, folders = len(prefix) + bool(prefix), list[str]()
            if deep:
                objects = [meta for page in self._store.list(prefix or None, chunk_size=1000) for meta in page]
            else:
                found = self._store.list_with_delimiter(prefix or None)
                objects, folders = list(found["objects"]), list(found["common_prefixes"])
            files = [_listed(meta["path"][start:], meta) for meta in objects]
            # An empty object is how tools mark a folder.
            parents = {posixpath.dirname(file.name) for file in files} | {folder[start:] for folder in folders}
            files = [file for file in files if file.size or file.name not in parents]
            files = [file for file in files if file.name and (file.size or "." in posixpath.basename(file.name))]
            return [*(FolderEntry(folder[start:], is_folder=True) for folder in folders), *files]

        return self._do(f"its {describe_folder(path)} cannot be listed", listed)

    def names(self, path: str) -> list[str]:
        return [entry.name for entry in self.entries(path)]

    def stat(self, path: str) -> FolderEntry | None:
        def head() -> FolderEntry | None:
            try:
                return _listed(posixpath.basename(path), self._store.head(self._at(path)))
            except FileNotFoundError:
                return None

        return self._do(f"{path} cannot be looked at", head)

    def download(self, path: str, target: Path, most: int | None = None) -> None:
        def fetch() -> None:
            found = self._store.get(self._at(path), options={"range": (0, most)} if most else None)
            with target.open("wb") as file:
                file.writelines(found.stream(PIECE))

        self._do(f"{path} cannot be downloaded", fetch)

    def move(self, path: str, target: str) -> None:
        if listed := self.stat(path):
            self.move_if_same(path, target, listed)

    def move_if_same(self, path: str, target: str, listed: FolderEntry) -> None:
        """A newer file may be copied in its place, but then stays where it is."""
        source, copy = self._at(path), self._at(target)
        self._do(f"{path} cannot be moved", lambda: copy_object(self._store, source, copy, listed.size))
        self.delete_if_same(path, listed)

    def delete(self, path: str) -> None:
        self._do(f"{path} cannot be deleted", lambda: self._store.delete(self._at(path)))

    def delete_if_same(self, path: str, listed: FolderEntry) -> None:
        """Where the store takes no conditional delete, a last look has to do."""
        if not self._delete_if_match(path, listed.version) and listed.is_same_file(self.stat(path)):
            self.delete(path)

    def _delete_if_match(self, path: str, e_tag: str) -> bool:
        """obstore has no call for this, so the request is sent here."""
        import requests

        access = self._access
        if getattr(access.connection, "anonymous", False):
            return False
        with access.redacting_errors(), suppress(exceptions.BaseError, requests.RequestException):
            url = self._signed_delete_url(self._at(path))
            access.add_secret(url.partition("?")[2])
            reply = requests.delete(
                url,
                headers={"If-Match": f'"{e_tag}"'},
                auth=lambda request: request,  # otherwise ~/.netrc would add a login
                proxies={"no_proxy": urlsplit(url).hostname or ""} if url.startswith("http://") else None,
                verify=configured_ca_file(access) or https_ca_file(),
                timeout=access.timeout,
                allow_redirects=False,
            )
            return reply.status_code in (200, 202, 204)
        return False

    def _signed_delete_url(self, key: str) -> str:
        settings, text = self._access.connection, self._access.resolve
        if isinstance(settings, S3Connection) or not settings.sas_token:
            return obstore.sign(self._store, "DELETE", key, timedelta(minutes=5))
        endpoint = text(settings.endpoint or f"https://{settings.account}.blob.core.windows.net").rstrip("/")
        return f"{endpoint}/{text(settings.container)}/{quote(key)}?{text(settings.sas_token).removeprefix('?')}"

    def close(self) -> None:
        pass

    def _at(self, path: str) -> str:
        return posixpath.join(self._access.resolve(self._access.connection.path), path).strip("/")

    @cached_property
    def _store(self) -> S3Store | AzureStore:
        access, settings = self._access, self._access.connection
        patience = timedelta(seconds=access.timeout)
        endpoint = access.resolve_optional(settings.endpoint)
        if endpoint and not getattr(settings, "anonymous", False):
            access.refuse_remote_http(endpoint)
        options: dict[str, Any] = {
            "client_options": {
                "allow_http": (endpoint or "").startswith("http://"),
                "connect_timeout": patience,
                "read_timeout": patience,
                "timeout": timedelta(days=1),  # of a whole download
            },
            "retry_config": {
                "max_retries": access.retries,
                "backoff": {"init_backoff": timedelta(seconds=INITIAL_BACKOFF_SECONDS)},
                "retry_timeout": timedelta(minutes=3) + patience * access.retries,
            },
        }
        if settings.ca_file:
            options["client_options"]["root_certificate"] = access.existing_file("ca_file").read_bytes()

        def stated(*keys: str, **renamed: str) -> Any:
            names = {key: key for key in keys} | renamed
            return {name: access.resolve(value) for name, key in names.items() if (value := getattr(settings, key))}

        if isinstance(settings, S3Connection):
            config = stated("endpoint", "region", "access_key_id", "secret_access_key", "session_token")
            return S3Store(access.resolve(settings.bucket), skip_signature=settings.anonymous, **config, **options)
        keys = ("endpoint", "account_key", "client_id", "client_secret")
        config = stated(*keys, account_name="account", sas_key="sas_token", tenant_id="tenant")
        for pair in config.get("sas_key", "").split("&"):
            if pair.startswith("sig="):
                access.add_secret(pair[4:])
        return AzureStore(access.resolve(settings.container), **config, **options)

    def _do(self, failure: str, work: Callable[[], T]) -> T:
        """obstore retries by itself."""
        access = self._access
        with access.redacting_errors():
            try:
                return work()
            except (exceptions.BaseError, FileNotFoundError) as error:
                said = str(error).partition("Debug source")[0]
                place = "bucket" if isinstance(access.connection, S3Connection) else "container"
                if isinstance(error, FileNotFoundError | exceptions.PermissionDeniedError):
                    why = "it is not there" if isinstance(error, FileNotFoundError) else "these keys may not"
                    raise UnreadablePath(access.error(f"{failure}: {why}").reason) from None
                if isinstance(error, exceptions.InvalidPathError):
                    fix = "Rename the object that it names: one with // or a control sign stops every listing."
                elif "InvalidCertificate" in str(error):
                    said = "The server's certificate cannot be verified."
                    fix = (
                        f"If a private authority signed the server's certificate, set {access.setting_name('ca_file')}."
                    )
                elif re.search(r"status code: 40[13]", said):
                    fix = f"Check the keys of connection {access.name}, and that they may use the {place}."
                elif "status code: 404" in said:
                    fix = f"Check {access.setting_name(place)}."
                else:
                    fix = f"Check {access.setting_name('endpoint')} and the {place}'s region."
                raise access.error(failure, fix, said) from None


def _listed(name: str, meta: Any) -> FolderEntry:
    modified = meta["last_modified"].timestamp()
    version = (meta["e_tag"] or f"{modified:.0f}").strip('"')
    return FolderEntry(name, False, meta["size"], round(modified * 1000) * 10**6, version)


open_folder = ObjectStoreFolder
