"""What a person may do with a dataset, and which of its columns they may not see."""

from weakref import WeakKeyDictionary

from dataset_platform.api.publishing import publishing_ban
from dataset_platform.config.access.roles import ALL_PERMISSIONS, Permission, Person, permissions_on, roles_of
from dataset_platform.config.models.grants import RoleGrant
from dataset_platform.config.project import DatasetSpec, InvalidConfig, ProjectConfig
from dataset_platform.errors import PlatformError
from dataset_platform.privacy.tags.suspected import suspected_columns
from dataset_platform.sources.derived.upstream_status import UpstreamStatus
from dataset_platform.store.snapshot import Snapshot, table_to_read

_ROW_PERMISSIONS = frozenset[Permission]({"view_rows", "view_sensitive"})
_PermissionsById = dict[str, frozenset[Permission]]
_by_project = WeakKeyDictionary[ProjectConfig, dict[tuple[RoleGrant, ...], _PermissionsById]]()
"""A `ProjectConfig` never changes, so what it allows the holders of some roles is worked out once."""


def roles(person: Person, project: ProjectConfig) -> list[RoleGrant]:
    """The person's entries in grants.yaml. While that file has a mistake, nobody has any."""
    if person.is_operator:
        return [RoleGrant(role=("admin",), people=("operator",), reason="Has the server's terminal.")]
    try:
        return roles_of(person, project.grants)
    except InvalidConfig:
        return []


def permissions(person: Person, project: ProjectConfig, dataset_id: str) -> frozenset[Permission]:
    """What the person may do with a dataset. Nobody sees its rows while its YAML is invalid."""
    return permissions_by_id(roles(person, project), project).get(dataset_id.lower(), frozenset())


def permissions_by_id(held: list[RoleGrant], project: ProjectConfig) -> _PermissionsById:
    """What the holder of these roles may do with each dataset, by its id in lower case."""
    known = _by_project.setdefault(project, {})
    key = tuple(held)
    if key not in known:
        known[key] = {dataset_id.lower(): _permissions(held, project, dataset_id) for dataset_id in project.ids}
    return known[key]


def _permissions(held: list[RoleGrant], project: ProjectConfig, dataset_id: str) -> frozenset[Permission]:
    granted = ALL_PERMISSIONS & permissions_on(project.access_policy.access_of(dataset_id), held)
    try:
        is_banned = bool(granted & _ROW_PERMISSIONS and publishing_ban(project.dataset(dataset_id), "site"))
    except InvalidConfig:
        is_banned = True
    return granted - _ROW_PERMISSIONS if is_banned else granted


def hidden_columns(granted: frozenset[Permission], dataset: DatasetSpec, snapshot: Snapshot | None = None) -> set[str]:
    """The columns of this version of the table, by default the latest, that these permissions do not show."""
    if "view_sensitive" in granted:
        return set()
    snapshot = snapshot or table_to_read(dataset)
    if "view_rows" not in granted or _has_rows_of_another_query(dataset, snapshot):
        return {*snapshot.columns, *dataset.config.columns}
    return suspected_columns(dataset, snapshot)


def _has_rows_of_another_query(dataset: DatasetSpec, snapshot: Snapshot) -> bool:
    """After an edit, an undo or a rollback, here or upstream, today's YAML does not tell what the rows were made of."""
    tables = [
        (dataset, snapshot),
        *((other, table_to_read(other)) for other in dataset.upstream if other.config.is_derived),
    ]
    try:
        return any(UpstreamStatus(spec, table).has_changed_source for spec, table in tables if spec.config.is_derived)
    except PlatformError:
        return True
