"""Who is looking at a page, and what they may do. Every page gets its datasets from the `Viewer`."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

from fastapi import Depends, HTTPException, Request

from dataset_platform.api import inbox, people, sessions
from dataset_platform.api.caller import Caller
from dataset_platform.config.access.roles import Permission, Person
from dataset_platform.config.models.grants import RoleGrant
from dataset_platform.config.project import DatasetSpec, InvalidConfig, ProjectConfig
from dataset_platform.errors import AdviceWording, PlatformError
from dataset_platform.server.auth import request_project
from dataset_platform.server.site.proxy import person_from_proxy
from dataset_platform.store.snapshot import Snapshot

SESSION_COOKIE = "dsp_session"
_VERBS: dict[Permission, str] = {
    "view": "open",
    "view_rows": "see the rows of",
    "view_sensitive": "see the sensitive data of",
    "load": "load into",
    "overwrite": "overwrite the rows of",
    "delete": "delete from",
    "admin": "manage",
}


class Forbidden(HTTPException):
    """The viewer can find the dataset, but lacks a permission. The error page offers to ask for it."""

    def __init__(self, dataset_id: str, permission: Permission) -> None:
        super().__init__(403, f"You may not {_VERBS[permission]} {dataset_id}.")
        self.dataset_id = dataset_id


@dataclass
class Viewer:
    """The person who is logged in, for the length of one request."""

    person: Person
    project: ProjectConfig

    @property
    def id(self) -> str:
        return self.person.id

    @property
    def name(self) -> str:
        return self.person.name

    @property
    def email(self) -> str | None:
        return self.person.email

    @property
    def groups(self) -> tuple[str, ...]:
        return self.person.groups

    @cached_property
    def roles(self) -> list[RoleGrant]:
        return people.roles(self.person, self.project)

    @property
    def is_admin(self) -> bool:
        """Whether they are an admin of all datasets, and so may see what belongs to none."""
        return any(entry.is_for_all and "admin" in entry.role for entry in self.roles)

    @cached_property
    def unread_count(self) -> int:
        """Every page shows it, including the one that says that the storage has a fault."""
        try:
            return inbox.unread_count(self.project, self.person)
        except (PlatformError, OSError):
            return 0

    def permissions(self, dataset: DatasetSpec | str) -> frozenset[Permission]:
        """Takes an id too, also that of a dataset with invalid YAML. There are none on an unknown id."""
        dataset_id = dataset if isinstance(dataset, str) else dataset.id
        return self._permissions_by_id.get(dataset_id.lower(), frozenset())

    def may(self, permission: Permission, dataset: DatasetSpec | str) -> bool:
        return permission in self.permissions(dataset)

    def dataset(self, dataset_id: str, permission: Permission = "view") -> DatasetSpec:
        """Raises a 403 without the permission. A missing dataset and one that they cannot find get the same 404."""
        if not self.may("find", dataset_id):
            raise HTTPException(404, "There is no such dataset that you may see.")
        try:
            dataset = self.project.dataset(dataset_id)
        except InvalidConfig:
            raise HTTPException(503, "This dataset's settings have a mistake. Its engineers can fix it.") from None
        if not self.may(permission, dataset):
            raise Forbidden(dataset.id, permission)
        return dataset

    def datasets(self, permission: Permission = "view") -> list[DatasetSpec]:
        """The datasets on which they have the permission, by name. Those with invalid YAML are left out."""
        datasets = []
        for dataset_id in self.project.ids:
            if self.may(permission, dataset_id):
                with suppress(InvalidConfig):
                    datasets.append(self.project.dataset(dataset_id))
        return sorted(datasets, key=lambda dataset: (dataset.config.name or dataset.id).casefold())

    def hidden_columns(self, dataset: DatasetSpec, snapshot: Snapshot | None = None) -> set[str]:
        """The columns whose values they may not see. Pass the snapshot that the page reads, if it has one."""
        return people.hidden_columns(self.permissions(dataset), dataset, snapshot)

    def caller(self, wording: AdviceWording | None = None) -> Caller:
        """Puts their name into reports and the audit trail. Advice about options is left out, unless worded."""
        return Caller(sessions.site_trigger(self.person), wording=wording or {})

    @cached_property
    def _permissions_by_id(self) -> dict[str, frozenset[Permission]]:
        return people.permissions_by_id(self.roles, self.project)


def find_viewer(request: Request) -> Viewer | None:
    """The viewer of a request, or None if nobody is logged in."""
    if not hasattr(request.state, "viewer"):
        project = request_project(request)
        token = request.cookies.get(SESSION_COOKIE)
        person = sessions.find_person(project, token) if token else None
        at_proxy = person_from_proxy(request, project)
        if person and at_proxy and at_proxy.id != person.id:  # somebody else has logged in with this browser
            person = None
        request.state.viewer = Viewer(person, project) if person else None
    viewer: Viewer | None = request.state.viewer
    return viewer


def require_viewer(viewer: Annotated[Viewer | None, Depends(find_viewer)]) -> Viewer:
    if viewer is None:
        raise HTTPException(401, "You are not logged in, or your session has ended.")
    return viewer


LoggedIn = Annotated[Viewer, Depends(require_viewer)]
"""A route's parameter of this type makes the route need a login."""
MaybeLoggedIn = Annotated[Viewer | None, Depends(find_viewer)]
"""For the pages that an upload key opens too."""
