"""Who is calling, and which datasets are open to them. Every route that shows or takes data starts here."""

import base64
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.openapi.models import HTTPBase
from fastapi.security.base import SecurityBase
from pydantic import JsonValue

from dataset_platform.api.keys import ApiKey, KeyStore
from dataset_platform.api.publishing import KeyScope, configured_public_url, publishing_refusal
from dataset_platform.config.project import DatasetSpec, InvalidConfig, ProjectConfig
from dataset_platform.store.audit import AuditEvent, record_audit_event


@dataclass(frozen=True)
class Principal:
    key: ApiKey
    project: ProjectConfig
    """The YAML as it is at this call."""


class _Scheme(SecurityBase):
    """The secret in the Authorization header. FastAPI's own Basic answers a malformed header by itself."""

    def __init__(self, scheme: str, description: str) -> None:
        self.scheme_name, self.model = scheme, HTTPBase(scheme=scheme, description=description)

    async def __call__(self, request: Request) -> str | None:
        scheme, _, value = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != self.scheme_name:
            return None
        if self.scheme_name == "basic":
            try:
                user, _, password = base64.b64decode(value).decode(errors="replace").partition(":")
            except ValueError:
                return None
            value = password or user
        return value.strip()


_BEARER = _Scheme("bearer", "A key from `dsp keys create`.")
_BASIC = _Scheme("basic", "Any user name, with the key as the password.")


def request_project(request: Request) -> ProjectConfig:
    if not hasattr(request.state, "project"):
        request.state.project = ProjectConfig(request.app.state.root)
    project: ProjectConfig = request.state.project
    return project


def authenticate(
    request: Request, bearer: Annotated[str | None, Depends(_BEARER)], basic: Annotated[str | None, Depends(_BASIC)]
) -> Principal:
    if not (secret := bearer or basic):
        raise _unauthorized("Send a key: as a Bearer token, or as the password of Basic authentication.")
    keys = KeyStore(request_project(request))
    if (key := keys.find("key", secret)) is None:
        raise _unauthorized("The key is not known.")
    if key.status != "active":
        raise _unauthorized("The key has expired." if key.status == "expired" else "The key was revoked.")
    request.app.state.counter.count(keys.folder, key.id)
    return Principal(key, request_project(request))


Authenticated = Annotated[Principal, Depends(authenticate)]


def reauthorize_upload(request: Request, caller: Principal, dataset: DatasetSpec) -> DatasetSpec:
    """The dataset as it is now. While an upload arrives, its key may be revoked, or its dataset renamed or edited."""
    project = ProjectConfig(request.app.state.root)
    key = KeyStore(project).read(caller.key.id)
    if key.status != "active":
        raise _unauthorized("The key has expired, or was revoked.")
    return authorized_dataset(Principal(key, project), dataset.id, "upload")


def resolve_share_link(request: Request, token: str) -> tuple[ApiKey, DatasetSpec]:
    """A share link, and its dataset."""
    keys = KeyStore(request_project(request))
    link = keys.find("link", token)
    if link and link.status == "active":
        for dataset_id in keys.datasets_of(link):
            if dataset := _opened(Principal(link, request_project(request)), dataset_id, "link"):
                request.app.state.counter.count(keys.folder, link.id)
                return link, dataset
    raise HTTPException(404, "This link does not work. It may have expired or been revoked.")


def readable_dataset(caller: Principal, dataset_id: str) -> DatasetSpec:
    return authorized_dataset(caller, dataset_id, "read")


def authorized_dataset(caller: Principal, dataset_id: str, *scopes: KeyScope) -> DatasetSpec:
    """For any of the scopes. A dataset that does not exist gets the same answer as one that is not the caller's."""
    for scope in scopes:
        if dataset := _opened(caller, dataset_id, scope):
            return dataset
    verbs = " or ".join("upload to" if scope == "upload" else "read" for scope in scopes)
    raise HTTPException(404, f"There is no such dataset that this key may {verbs}.")


def readable_datasets(caller: Principal) -> list[DatasetSpec]:
    return authorized_datasets(caller, "read")


def authorized_datasets(caller: Principal, *scopes: KeyScope) -> list[DatasetSpec]:
    """Those whose YAML is broken are left out."""
    datasets = []
    for dataset_id in KeyStore(caller.project).datasets_of(caller.key):
        with suppress(InvalidConfig):
            dataset = caller.project.dataset(dataset_id)
            datasets += [dataset] if any(has_scope(caller, dataset, scope) for scope in scopes) else []
    return datasets


def has_scope(caller: Principal, dataset: DatasetSpec, scope: KeyScope) -> bool:
    """Of one of the caller's datasets."""
    return scope in caller.key.scopes and not publishing_refusal(dataset, scope)


def audit_download(key: ApiKey, dataset: DatasetSpec, form: str, rows: int | None) -> None:
    """Before the first byte leaves. Pages are one reading, recorded at the first."""
    details: dict[str, JsonValue] = {"format": form, "key": key.id} | ({} if rows is None else {"rows": rows})
    event = AuditEvent(action="download", datasets=[dataset.id], by=key.name, via=key.kind, details=details)
    record_audit_event(dataset.project.lake, event)


def public_url(request: Request) -> str:
    """Without a slash at its end. Forwarded headers never count: anyone can send them."""
    return configured_public_url(request_project(request)) or str(request.base_url).rstrip("/")


def _opened(caller: Principal, dataset_id: str, scope: KeyScope) -> DatasetSpec | None:
    if scope not in caller.key.scopes or not KeyStore(caller.project).opens(caller.key, dataset_id):
        return None
    dataset = caller.project.dataset(dataset_id)
    return dataset if has_scope(caller, dataset, scope) else None


def _unauthorized(reason: str) -> HTTPException:
    return HTTPException(401, reason, {"WWW-Authenticate": 'Basic realm="Dataset Platform", charset="UTF-8"'})
