"""API keys and share links. A share link is a key with the scope `link`, whose secret is part of a URL.

The lake holds only a secret's hash. A key opens a dataset while that table's folder holds the key's marker file. So a
key follows a rename, ends with a drop, and never opens another dataset that takes the same id.
"""

import hashlib
import re
import secrets
from collections.abc import Sequence
from contextlib import AbstractContextManager
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from dataset_platform.alerts.inbox import holds, last_known_person
from dataset_platform.api.caller import Caller
from dataset_platform.api.key_usage import KeyUsage, read_key_usage
from dataset_platform.api.publishing import (
    LOCAL_URL,
    SHARE_PATH,
    KeyScope,
    allowed_upload_modes,
    configured_public_url,
    own_mode_refusal,
    publishing_refusal,
)
from dataset_platform.config.models.modes import ModeName
from dataset_platform.config.project import DatasetSpec, ProjectConfig
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.lifecycle.drop_rename import KEYS_FOLDER
from dataset_platform.storage.path import StoragePath
from dataset_platform.store.audit import AuditAction, AuditEvent, audit_event, audit_scope
from dataset_platform.store.delta.claims import WORK_FOLDER
from dataset_platform.store.reports.report import Trigger
from dataset_platform.text import did_you_mean

KeyKind = Literal["key", "link"]
ACCESS_FOLDER = "_access"
SECRET_PATTERN = re.compile(r"dsp_(?:key|link)_[\w-]*", re.ASCII)
"""Finds a secret, or the start of one, so that logs and error messages can leave it out."""
_NAME_PATTERN = re.compile(r"\w[\w.@-]{0,79}")
_ID_LENGTH = 16


class Revocation(BaseModel):
    """When and by whom a key was revoked. It has a file of its own, so that a key's file never changes."""

    at: datetime
    by: str


class ApiKey(BaseModel):
    """The stored record of an API key or a share link."""

    model_config = ConfigDict(frozen=True)

    name: str
    sha256: str = Field(repr=False)
    """The hash of the secret."""
    seal: str = Field(repr=False)
    """Signs the next links that the key's holder receives. The holder never sees it."""
    scopes: tuple[KeyScope, ...]
    datasets: tuple[str, ...]
    """The ids that its datasets had when the key was created."""
    modes: tuple[ModeName, ...] = ()
    """The load modes that `--mode` granted for uploads."""
    columns: tuple[str, ...] = ()
    """The only columns that a link serves. Empty for all, including later ones."""
    created_at: datetime
    created_by: str
    needs_role: bool = False
    """Whether a link works only while `created_by` is an admin of its dataset."""
    expires_at: datetime | None = None
    revoked: Revocation | None = None

    @property
    def id(self) -> str:
        return self.sha256[:_ID_LENGTH]

    @property
    def kind(self) -> KeyKind:
        return _kind_of(self.scopes)

    @property
    def monitors_project(self) -> bool:
        """Whether it gets the metrics of every dataset, including those that are added later."""
        return self.scopes == ("metrics",) and not self.datasets

    @property
    def status(self) -> Literal["active", "expired", "revoked"]:
        if self.revoked:
            return "revoked"
        return "expired" if self.expires_at and self.expires_at <= datetime.now(UTC) else "active"


class KeyStore:
    """A project's keys and links, in the lake's `_access/`. Nothing is cached, so a revocation applies at once."""

    def __init__(self, project: ProjectConfig) -> None:
        self._project = project
        self.folder = project.lake / ACCESS_FOLDER
        self._work_folder = self.folder / WORK_FOLDER

    def create(
        self,
        name: str,
        dataset_ids: Sequence[str],
        scopes: Sequence[KeyScope] = ("read",),
        *,
        by: Trigger,
        lifetime: timedelta | None = None,
        modes: Sequence[ModeName] = (),
        columns: Sequence[str] = (),
        needs_role: bool = False,
    ) -> tuple[ApiKey, str]:
        """Store a new key or link. Returns it with its secret, which cannot be recovered later."""
        if not _NAME_PATTERN.fullmatch(name):
            raise ConfigError("A name has up to 80 letters, digits and _ . @ -, as in power-bi.")
        datasets = {dataset.id: dataset for dataset in map(self._project.dataset, dataset_ids)}
        if not datasets and set(scopes) != {"metrics"}:
            raise ConfigError("Name the datasets that the key opens, with --dataset.")
        for dataset in datasets.values():
            _require_publishable(dataset, scopes, modes)
        secret = f"dsp_{_kind_of(scopes)}_{secrets.token_hex(24)}"
        now = datetime.now(UTC)
        key = ApiKey(
            name=name,
            sha256=hash_secret(secret),
            seal=secrets.token_hex(32),
            scopes=tuple(dict.fromkeys(scopes)),
            datasets=tuple(datasets),
            modes=tuple(dict.fromkeys(modes)),
            columns=tuple(dict.fromkeys(columns)),
            created_at=now,
            created_by=by.name,
            needs_role=needs_role,
            expires_at=now + lifetime if lifetime else None,
        )
        with self._lock():
            if any(other.name == name and other.status == "active" for other in self.all(key.kind)):
                raise ConfigError(f'There is a {key.kind} "{name}" already. Revoke it, or choose another name.')
            terms = key.model_dump(
                mode="json", include={"scopes", "modes", "columns", "expires_at"}, exclude_defaults=True
            )
            with self._audited("create_link" if key.kind == "link" else "create_key", key, by, **terms):
                for dataset_id in datasets:
                    self._marker(key, dataset_id).create(b"", self._work_folder)
                self._key_file(key.id).create(key.model_dump_json().encode(), self._work_folder)
        return key, secret

    def revoke(self, kind: KeyKind, name: str, *, by: Trigger) -> None:
        """Revoke every key or link of that name. Revoking one again changes nothing."""
        keys = self.all(kind)
        named = [key for key in keys if key.name == name]
        if not named:
            hint = did_you_mean(name, (key.name for key in keys))
            raise ConfigError(f'There is no {kind} named "{SECRET_PATTERN.sub("…", name)}".{hint}')
        revocation = Revocation(at=datetime.now(UTC), by=by.name)
        with self._lock():
            for key in named:
                if not self._revocation_file(key.id).exists():
                    with self._audited("revoke_link" if kind == "link" else "revoke_key", key, by):
                        self._revocation_file(key.id).create(revocation.model_dump_json().encode(), self._work_folder)

    def find(self, kind: KeyKind, secret: str) -> ApiKey | None:
        """The key with this secret, even if it has expired or was revoked."""
        digest = hash_secret(secret)
        try:
            key = self.read(digest[:_ID_LENGTH])
        except FileNotFoundError:
            return None
        return key if secrets.compare_digest(key.sha256, digest) and key.kind == kind else None

    def read(self, key_id: str) -> ApiKey:
        revocation_file = self._revocation_file(key_id)
        revocation = None
        try:
            key = ApiKey.model_validate_json(self._key_file(key_id).read_bytes())
            if revocation_file.exists():
                revocation = Revocation.model_validate_json(revocation_file.read_bytes())
        except ValueError:
            raise PlatformError(f"The key {key_id} in {self.folder} is damaged. Restore or delete its files.") from None
        return key.model_copy(update={"revoked": revocation})

    def all(self, kind: KeyKind) -> list[ApiKey]:
        """The keys or the links, oldest first."""
        paths = (self.folder / "keys").glob("[0-9a-f]" * _ID_LENGTH + ".json")  # not stray files
        keys = (self.read(path.stem) for path in paths)
        return sorted((key for key in keys if key.kind == kind), key=lambda key: key.created_at)

    def datasets_of(self, key: ApiKey) -> list[str]:
        """The ids that the key's datasets have now. Dropped ones are left out."""
        all_ids = self._project.ids
        unchanged = [name for name in all_ids if name in key.datasets and self._marker(key, name).exists()]
        if len(unchanged) == len(key.datasets):
            return unchanged
        return [name for name in all_ids if self._marker(key, name).exists()]  # one may have been renamed

    def opens(self, key: ApiKey, dataset_id: str) -> bool:
        """Whether the dataset is one of the key's. Ids are compared ignoring case, as everywhere."""
        return any(self._marker(key, name).exists() for name in self._project.ids if name.lower() == dataset_id.lower())

    def is_paused(self, link: ApiKey, dataset_id: str) -> bool:
        """Whether the link rests on a role that its maker no longer has."""
        project = self._project
        return link.needs_role and not holds(last_known_person(project, link.created_by), "admin", project, dataset_id)

    def _lock(self) -> AbstractContextManager[object]:
        self._work_folder.mkdir()
        return (self._work_folder / "keys.lock").lock()

    def _audited(
        self, action: AuditAction, key: ApiKey, by: Trigger, **terms: JsonValue
    ) -> AbstractContextManager[AuditEvent]:
        dataset_ids = self.datasets_of(key) or key.datasets
        return audit_scope(self._project.lake, audit_event(action, dataset_ids, by, name=key.name, key=key.id, **terms))

    def _key_file(self, key_id: str) -> StoragePath:
        return self.folder / "keys" / f"{key_id}.json"

    def _revocation_file(self, key_id: str) -> StoragePath:
        return self.folder / "revoked" / f"{key_id}.json"

    def _marker(self, key: ApiKey, dataset_id: str) -> StoragePath:
        return self._project.lake / dataset_id / KEYS_FOLDER / key.id


def _kind_of(scopes: Sequence[KeyScope]) -> KeyKind:
    return "link" if "link" in scopes else "key"


def hash_secret(secret: str) -> str:
    """A secret is 192 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _require_publishable(dataset: DatasetSpec, scopes: Sequence[KeyScope], modes: Sequence[ModeName]) -> None:
    for scope in scopes:
        if refusal := publishing_refusal(dataset, scope):
            raise ConfigError(refusal)
    if "upload" in scopes and not allowed_upload_modes(dataset, modes):
        raise ConfigError(str(own_mode_refusal(dataset)))


def create_key(
    project: ProjectConfig,
    caller: Caller,
    name: str,
    dataset_ids: Sequence[str],
    scopes: Sequence[KeyScope],
    *,
    lifetime: timedelta | None,
    modes: Sequence[ModeName],
) -> tuple[str, dict[str, Any]]:
    """Create an API key. Returns its secret, which cannot be shown again, and its entry in `list_keys`."""
    store = KeyStore(project)
    key, secret = store.create(name, dataset_ids, scopes, by=caller.started_by, lifetime=lifetime, modes=modes)
    return secret, _list_entry(store, key, KeyUsage())


def create_link(
    project: ProjectConfig,
    caller: Caller,
    dataset_id: str,
    name: str | None,
    lifetime: timedelta,
    columns: Sequence[str] = (),
    *,
    needs_role: bool = False,
) -> tuple[str, dict[str, Any]]:
    """Create a share link. Returns its URL, which cannot be shown again, and its entry in `list_keys`."""
    base_url = configured_public_url(project) or LOCAL_URL
    name = name or f"{project.dataset(dataset_id).id}-{secrets.token_hex(3)}"
    store = KeyStore(project)
    link, secret = store.create(
        name, [dataset_id], ["link"], by=caller.started_by, lifetime=lifetime, columns=columns, needs_role=needs_role
    )
    return f"{base_url}{SHARE_PATH}/{secret}", _list_entry(store, link, KeyUsage())


def list_keys(project: ProjectConfig, kind: KeyKind) -> list[dict[str, Any]]:
    """The keys or the links, oldest first, with their status and usage and without anything secret."""
    store = KeyStore(project)
    usage = read_key_usage(store.folder)
    return [_list_entry(store, key, usage.get(key.id, KeyUsage())) for key in store.all(kind)]


def revoke(project: ProjectConfig, caller: Caller, kind: KeyKind, name: str) -> None:
    KeyStore(project).revoke(kind, name, by=caller.started_by)


def _list_entry(store: KeyStore, key: ApiKey, usage: KeyUsage) -> dict[str, Any]:
    datasets = ["*"] if key.monitors_project else store.datasets_of(key)
    status: str = key.status
    if status == "active" and not datasets:
        status = "dataset gone"
    elif status == "active" and store.is_paused(key, datasets[0]):
        status = "paused"
    return (
        key.model_dump(exclude={"sha256", "seal", "needs_role"})
        | {"datasets": datasets, "status": status}
        | usage.model_dump()
    )
