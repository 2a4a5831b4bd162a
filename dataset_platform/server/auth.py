"""Authentication and authorization. Every route that shows or takes data starts here."""

import base64
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.openapi.models import HTTPBase
from fastapi.security.base import SecurityBase

from dataset_platform.api.environments import follow_erasures
from dataset_platform.api.keys import ApiKey, KeyStore
from dataset_platform.api.publishing import KeyScope, configured_public_url, publishing_refusal
from dataset_platform.config.project import DatasetSpec, InvalidConfig, ProjectConfig


@dataclass(frozen=True)
class Principal:
    """The authenticated key of a request, and the datasets that it opens."""

    key: ApiKey
    project: ProjectConfig
    """The YAML as it is at this request."""

    def dataset(self, dataset_id: str, *scopes: KeyScope) -> DatasetSpec:
        """The dataset, if the key has any of the scopes on it. A missing and a forbidden dataset get the same 404."""
        for scope in scopes:
            if dataset := self.find_dataset(dataset_id, scope):
                return dataset
        verbs = " or ".join("upload to" if scope == "upload" else "read" for scope in scopes)
        raise HTTPException(404, f"There is no such dataset that this key may {verbs}.")

    def find_dataset(self, dataset_id: str, scope: KeyScope) -> DatasetSpec | None:
        if scope not in self.key.scopes or not KeyStore(self.project).opens(self.key, dataset_id):
            return None
        dataset = self.project.dataset(dataset_id)
        return dataset if self.has_scope(dataset, scope) else None

    def datasets(self, *scopes: KeyScope) -> list[DatasetSpec]:
        """The datasets on which the key has any of the scopes. Those with invalid YAML are left out."""
        datasets = []
        for dataset_id in KeyStore(self.project).datasets_of(self.key):
            with suppress(InvalidConfig):
                dataset = self.project.dataset(dataset_id)
                if any(self.has_scope(dataset, scope) for scope in scopes):
                    datasets.append(dataset)
        return datasets

    def has_scope(self, dataset: DatasetSpec, scope: KeyScope) -> bool:
        """Whether the key may use the scope on a dataset that it is known to open."""
        return scope in self.key.scopes and not publishing_refusal(dataset, scope)

    def reauthenticated(self) -> "Principal":
        """The same key, with its status and the YAML read again. Either may change during a long upload."""
        project = self.project.reopened()
        key = KeyStore(project).read(self.key.id)
        if key.status != "active":
            raise _unauthorized("The key has expired, or was revoked.")
        return Principal(key, project)


class _AuthorizationScheme(SecurityBase):
    """Takes the secret from the Authorization header. FastAPI's own Basic would answer a malformed header by itself."""

    def __init__(self, scheme: str, description: str) -> None:
        self.scheme_name = scheme
        self.model = HTTPBase(scheme=scheme, description=description)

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


_BEARER = _AuthorizationScheme("bearer", "A key from `dsp keys create`.")
_BASIC = _AuthorizationScheme("basic", "Any user name, with the key as the password.")


async def sent_secret(
    bearer: Annotated[str | None, Depends(_BEARER)], basic: Annotated[str | None, Depends(_BASIC)]
) -> str | None:
    return bearer or basic


def authenticate(request: Request, secret: Annotated[str | None, Depends(sent_secret)]) -> Principal:
    """Raises a 401 unless the request has an active key, whose use it then counts."""
    if not secret:
        raise _unauthorized("Send a key: as a Bearer token, or as the password of Basic authentication.")
    project = request_project(request)
    keys = KeyStore(project)
    key = keys.find("key", secret)
    if key is None:
        raise _unauthorized("The key is not known.")
    if key.status != "active":
        raise _unauthorized("The key has expired." if key.status == "expired" else "The key was revoked.")
    request.app.state.usage_counter.count(keys.folder, key.id)
    return Principal(key, project)


Authenticated = Annotated[Principal, Depends(authenticate)]
"""A route's parameter of this type makes the route need a key."""


def resolve_share_link(request: Request, token: str) -> tuple[ApiKey, DatasetSpec]:
    """An active share link and its dataset. Any other token gets the same 404."""
    project = request_project(request)
    keys = KeyStore(project)
    link = keys.find("link", token)
    if link and link.status == "active":
        for dataset_id in keys.datasets_of(link):
            dataset = Principal(link, project).find_dataset(dataset_id, "link")
            if dataset and not keys.is_paused(link, dataset_id):
                request.app.state.usage_counter.count(keys.folder, link.id)
                return link, dataset
    raise HTTPException(404, "This link does not work. It may have expired or been revoked.")


def request_project(request: Request) -> ProjectConfig:
    """The project's YAML as it is at this request, so that an edit needs no restart."""
    if not hasattr(request.state, "project"):
        request.state.project = follow_erasures(_open_project(request))
    project: ProjectConfig = request.state.project
    return project


def _open_project(request: Request) -> ProjectConfig:
    """Requests that only read share one configuration. One that may change something gets its own."""
    state = request.app.state
    if request.method not in ("GET", "HEAD"):
        return ProjectConfig(state.root, state.environment)
    project: ProjectConfig = state.projects.current(getattr(request.state, "shown_ids", None))
    return project


def public_url(request: Request) -> str:
    """The server's URL, without a slash at its end. Forwarded headers are ignored, since anyone can send them."""
    return configured_public_url(request_project(request)) or str(request.base_url).rstrip("/")


def _unauthorized(reason: str) -> HTTPException:
    return HTTPException(401, reason, {"WWW-Authenticate": 'Basic realm="Dataset Platform", charset="UTF-8"'})
