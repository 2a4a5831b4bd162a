"""What a person may do with a dataset, by the roles in grants.yaml and the dataset's own protection."""

from dataclasses import dataclass
from typing import Literal, get_args

from dataset_platform.config.access.policy import DatasetAccess
from dataset_platform.config.models.grants import GrantsConfig, RoleGrant, RoleName

Permission = Literal["find", "view", "view_rows", "view_sensitive", "load", "overwrite", "delete", "admin"]
"""The roles, and two that follow from them.

`find` is to see a dataset's name, description and owner, and to ask for access. `view_rows` is to see the columns that
are not personal.
"""
ALL_PERMISSIONS = frozenset[Permission](get_args(Permission))
_INCLUDED: dict[RoleName, frozenset[Permission]] = {
    "view": frozenset({"find", "view"}),
    "view_sensitive": frozenset({"find", "view", "view_rows", "view_sensitive"}),
    "load": frozenset({"find", "view", "load"}),
    "overwrite": frozenset({"find", "view", "load", "overwrite"}),
    "delete": frozenset({"find", "view", "delete"}),
    "admin": ALL_PERMISSIONS,
}


@dataclass(frozen=True)
class Person:
    """Somebody who has logged in."""

    id: str
    """A verified email address or a proxy's user name, through `person_id`. Roles and the audit trail use it."""
    name: str
    """For display only."""
    groups: tuple[str, ...] = ()
    is_operator: bool = False
    """Came in by a link from the server's own terminal, and so is an admin of everything."""

    @property
    def email(self) -> str | None:
        return self.id if "@" in self.id else None


def person_id(name: str) -> str:
    """Only ASCII letters lose their case. Unicode's rules would turn some other addresses into a colleague's."""
    return name.encode(errors="replace").lower().decode()


def roles_of(person: Person, grants: GrantsConfig) -> list[RoleGrant]:
    """The entries that name the person, their domain or one of their groups."""
    names = {person.id}
    if person.email:
        names.add(f"*@{person.email.rpartition('@')[2]}")
    return [
        entry
        for entry in grants.roles
        if names.intersection(map(person_id, entry.people)) or set(person.groups).intersection(entry.groups)
    ]


def permissions_on(dataset: DatasetAccess, roles: list[RoleGrant]) -> set[Permission]:
    """What the holder of these roles may do. Whoever has any role finds every dataset that is not hidden."""
    permissions = set[Permission]()
    if roles and dataset.is_known and not dataset.is_hidden:
        permissions.add("find")
    for entry in roles:
        for role in entry.role:
            if _reaches(entry, role, dataset):
                permissions |= _INCLUDED[role]
    if "view" in permissions and dataset.is_known and dataset.sensitivity == "internal":
        permissions.add("view_rows")
    return permissions


def _reaches(entry: RoleGrant, role: RoleName, dataset: DatasetAccess) -> bool:
    """A role for all datasets stops at those that are specially protected, unless it is admin."""
    if entry.dataset is not None:
        return entry.dataset.lower() == dataset.id.lower()
    if entry.space is not None:
        return entry.space == dataset.space
    if role == "admin":
        return True
    is_hidden = dataset.is_hidden or any(upstream.is_hidden for upstream in dataset.granted_upstream)
    return dataset.is_known and not is_hidden and dataset.sensitivity != "restricted"
