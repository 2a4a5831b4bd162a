"""API keys and share links. A link is a key with the scope `link`, whose secret stands in an address.

The lake holds a secret's hash only. A key opens a dataset while that table's folder holds the key's mark, so it follows
a rename, ends with a drop, and never opens another dataset that takes the same id.
"""

import hashlib
import re
import secrets
from collections.abc import Sequence
from contextlib import AbstractContextManager
from datetime import UTC, datetime, timedelta
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from dataset_platform.api.publishing import KeyScope, allowed_upload_modes, own_mode_refusal, publishing_refusal
from dataset_platform.config.models.modes import Mode
from dataset_platform.config.project import ProjectConfig
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.lifecycle.drop_rename import KEYS_FOLDER
from dataset_platform.storage.path import StoragePath
from dataset_platform.store.audit import AuditAction, AuditEvent, audit_event, audit_scope
from dataset_platform.store.delta.claims import WORK_FOLDER
from dataset_platform.store.reports.report import Trigger
from dataset_platform.text import did_you_mean

KeyKind = Literal["key", "link"]
SECRET_PATTERN = re.compile(r"dsp_(?:key|link)_[\w-]*", re.ASCII)


class Revocation(BaseModel):
    at: datetime
    by: str


class ApiKey(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str
    sha256: str = Field(repr=False)
    seal: str = Field(repr=False)
    """Signs what is handed to the key's holder to bring back. The holder never sees it."""
    scopes: tuple[KeyScope, ...]
    datasets: tuple[str, ...]
    """Their ids when the key was made."""
    modes: tuple[Mode, ...] = ()
    """Those that `--mode` granted for uploads."""
    created_at: datetime
    created_by: str
    expires_at: datetime | None = None
    revoked: Revocation | None = None

    @property
    def id(self) -> str:
        return _id(self.sha256)

    @property
    def kind(self) -> KeyKind:
        return "link" if "link" in self.scopes else "key"

    @property
    def monitors_project(self) -> bool:
        """Whether it gets the metrics of every dataset, those that are added later too."""
        return self.scopes == ("metrics",) and not self.datasets

    @property
    def status(self) -> Literal["active", "expired", "revoked"]:
        if self.revoked:
            return "revoked"
        return "expired" if self.expires_at and self.expires_at <= datetime.now(UTC) else "active"


class KeyStore:
    def __init__(self, project: ProjectConfig) -> None:
        self._project = project
        self._lake = project.lake
        self.folder = self._lake / "_access"

    def create(
        self,
        name: str,
        dataset_ids: Sequence[str],
        scopes: Sequence[KeyScope] = ("read",),
        *,
        by: str,
        lifetime: timedelta | None = None,
        modes: Sequence[Mode] = (),
    ) -> tuple[ApiKey, str]:
        """The key and its secret, which cannot be had again. Every key and every link is made here."""
        if not re.fullmatch(r"\w[\w.@-]{0,79}", name):
            raise ConfigError("A name has up to 80 letters, digits and _ . @ -, as in power-bi.")
        datasets = list({each.id: each for each in map(self._project.dataset, dataset_ids)}.values())
        for obstacle in filter(None, (publishing_refusal(each, scope) for each in datasets for scope in scopes)):
            raise ConfigError(obstacle)
        if not datasets and set(scopes) != {"metrics"}:
            raise ConfigError("Name the datasets that the key opens, with --dataset.")
        for dataset in datasets:
            if "upload" in scopes and not allowed_upload_modes(dataset, modes):
                raise ConfigError(str(own_mode_refusal(dataset)))
        secret, now = f"dsp_{'link' if 'link' in scopes else 'key'}_{secrets.token_hex(24)}", datetime.now(UTC)
        key = ApiKey(
            name=name,
            sha256=_hash(secret),
            seal=secrets.token_hex(32),
            scopes=tuple(dict.fromkeys(scopes)),
            datasets=tuple(each.id for each in datasets),
            modes=tuple(dict.fromkeys(modes)),
            created_at=now,
            created_by=by,
            expires_at=now + lifetime if lifetime else None,
        )
        (self.folder / WORK_FOLDER).mkdir()
        with (self.folder / WORK_FOLDER / "keys.lock").lock():
            if any(other.name == name and other.status == "active" for other in self.all(key.kind)):
                raise ConfigError(f'There is a {key.kind} "{name}" already. Revoke it, or choose another name.')
            terms = key.model_dump(mode="json", include={"scopes", "modes", "expires_at"}, exclude_defaults=True)
            with self._recording("create_link" if key.kind == "link" else "create_key", key, by, **terms):
                for dataset in datasets:
                    self._mark(key, dataset.id).create(b"", self.folder / WORK_FOLDER)
                (self.folder / "keys" / f"{key.id}.json").create(
                    key.model_dump_json().encode(), self.folder / WORK_FOLDER
                )
        return key, secret

    def revoke(self, kind: KeyKind, name: str, *, by: str) -> ApiKey:
        keys = self.all(kind)
        if not (named := [key for key in keys if key.name == name]):
            shown = SECRET_PATTERN.sub("…", name)
            raise ConfigError(f'There is no {kind} named "{shown}".{did_you_mean(name, (key.name for key in keys))}')
        revocation = Revocation(at=datetime.now(UTC), by=by)
        (self.folder / WORK_FOLDER).mkdir()
        with (self.folder / WORK_FOLDER / "keys.lock").lock():
            for key in named:
                if not (path := self.folder / "revoked" / f"{key.id}.json").exists():
                    with self._recording("revoke_link" if kind == "link" else "revoke_key", key, by):
                        path.create(revocation.model_dump_json().encode(), self.folder / WORK_FOLDER)
        return self.read(named[-1].id)

    def find(self, kind: KeyKind, secret: str) -> ApiKey | None:
        """Whatever its status. It is read anew each time, so that a revocation counts at once."""
        digest = _hash(secret)
        try:
            key = self.read(_id(digest))
        except FileNotFoundError:
            return None
        return key if secrets.compare_digest(key.sha256, digest) and key.kind == kind else None

    def all(self, kind: KeyKind) -> list[ApiKey]:
        """Oldest first."""
        paths = (self.folder / "keys").glob("[0-9a-f]" * 16 + ".json")  # not stray files
        keys = (self.read(path.stem) for path in paths)
        return sorted((key for key in keys if key.kind == kind), key=lambda key: key.created_at)

    def datasets_of(self, key: ApiKey) -> list[str]:
        """The ids that its datasets have now. Those that are gone are left out."""
        ids = self._project.ids
        kept = [name for name in ids if name in key.datasets and self._mark(key, name).exists()]
        return kept if len(kept) == len(key.datasets) else [name for name in ids if self._mark(key, name).exists()]

    def opens(self, key: ApiKey, dataset_id: str) -> bool:
        """In any letter case, as the project takes ids."""
        return any(self._mark(key, name).exists() for name in self._project.ids if name.lower() == dataset_id.lower())

    def read(self, key_id: str) -> ApiKey:
        revoked = self.folder / "revoked" / f"{key_id}.json"
        try:
            key = ApiKey.model_validate_json((self.folder / "keys" / f"{key_id}.json").read_bytes())
            revocation = Revocation.model_validate_json(revoked.read_bytes()) if revoked.exists() else None
        except ValueError:
            raise PlatformError(f"The key {key_id} in {self.folder} is damaged. Restore or delete its files.") from None
        return key.model_copy(update={"revoked": revocation})

    def _recording(
        self, act: AuditAction, key: ApiKey, by: str, **terms: JsonValue
    ) -> AbstractContextManager[AuditEvent]:
        ids = self.datasets_of(key) or key.datasets
        return audit_scope(
            self._lake, audit_event(act, ids, Trigger(kind="cli", name=by), name=key.name, key=key.id, **terms)
        )

    def _mark(self, key: ApiKey, dataset_id: str) -> StoragePath:
        return self._lake / dataset_id / KEYS_FOLDER / key.id


def _hash(secret: str) -> str:
    """A secret is 192 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _id(digest: str) -> str:
    return digest[:16]
