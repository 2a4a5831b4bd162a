"""grants.yaml: which space may use what, which sensitivities are lowered, what may be published, and people's roles."""

import re
from collections.abc import Collection
from datetime import date
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from dataset_platform.config.models.base import Section, Violations
from dataset_platform.config.models.fields import ONE_OR_MANY, Scalar, one_or_many
from dataset_platform.text import did_you_mean

GRANTS_FILE = "grants.yaml"
NO_SPACE = "."
"""The name of the space for the datasets that are directly in datasets/."""
GrantKind = Literal["dataset", "connection"]
PublishingChannel = Literal["keys", "links", "site"]
RoleName = Literal["view", "view_sensitive", "load", "overwrite", "delete", "admin"]


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be empty")
    return text


def _iso_date(text: str) -> str:
    try:
        return date.fromisoformat(text).isoformat()
    except ValueError:
        raise ValueError("must be a date such as 2025-01-31") from None


_Text = Annotated[Scalar, AfterValidator(_not_blank)]


class GrantsEntry(Section):
    """The base of all entries of grants.yaml: what a reviewer needs to know."""

    reason: _Text
    """The justification, for reviewers."""
    requested_by: _Text | None = None
    """Who requested it."""
    requested_on: Annotated[str, AfterValidator(_iso_date)] | None = None
    """When it was requested, as in 2025-01-31."""


class Grant(GrantsEntry):
    """Allows a space to use one dataset or one connection."""

    space: _Text
    """The space that gets access. `.` stands for the datasets without a space."""
    dataset: _Text | None = None
    """The id of another space's dataset."""
    connection: _Text | None = None
    """Instead of a dataset, the name of a connection."""

    @model_validator(mode="after")
    def _has_one_target(self) -> Self:
        if (self.dataset is None) == (self.connection is None):
            raise ValueError("takes either a dataset or a connection")
        return self

    def covers(self, kind: GrantKind, name: str) -> bool:
        if kind == "connection":
            return self.connection == name
        return (self.dataset or "").lower() == name.lower()


class SensitivityOverride(GrantsEntry):
    """Lowers the sensitivity that a dataset inherits from some of its inputs, or from its connection."""

    dataset: _Text
    """The dataset that is less sensitive than its sources."""
    from_: Annotated[tuple[_Text, ...], ONE_OR_MANY] = Field(alias="from")
    """The inputs, or the connection, that the entry covers. The dataset still inherits from any other."""
    to: Literal["internal", "sensitive"]
    """The level to inherit from those instead. The dataset's own `sensitivity` still applies."""

    def covers(self, dataset_id: str, origin: str) -> bool:
        """`origin` is the id of an input, or the name of a connection."""
        return self.dataset.lower() == dataset_id.lower() and origin.lower() in map(str.lower, self.from_)


class SinkGrant(GrantsEntry):
    """Allows a dataset to be pushed into a connection."""

    dataset: _Text
    """The dataset that may be pushed."""
    connection: _Text
    """The connection that its sinks may write to."""


class PublishingBan(GrantsEntry):
    """Stops the server from serving a space's data."""

    space: _Text
    """The space whose datasets, and those built from them, are not published."""
    through: Annotated[
        tuple[PublishingChannel, ...],
        BeforeValidator(one_or_many, json_schema_input_type=PublishingChannel | list[PublishingChannel]),
    ] = Field(("keys", "links", "site"), min_length=1)
    """What is banned: by default API keys, share links, and rows on the site. OData is read with keys."""


def _person(text: str) -> str:
    if not re.fullmatch(r"[^\s,*]+|\*@[^\s,*@]+", text):
        raise ValueError("must be one email address or user name, or a whole domain as in *@example.com")
    return text


class RoleGrant(GrantsEntry):
    """Gives people and groups a role on the site: for all datasets, for a space, or for one dataset."""

    role: Annotated[
        tuple[RoleName, ...], BeforeValidator(one_or_many, json_schema_input_type=RoleName | list[RoleName])
    ] = Field(min_length=1)
    """One role, or several."""
    people: Annotated[tuple[Annotated[Scalar, AfterValidator(_person)], ...], ONE_OR_MANY] = ()
    """Email addresses, or the user names that a proxy passes on. `"*@example.com"` is everybody of that domain."""
    groups: Annotated[tuple[_Text, ...], ONE_OR_MANY] = ()
    """Groups, exactly as the login provider or the proxy names them."""
    space: _Text | None = None
    """Only this space's datasets. `.` stands for the datasets without a space."""
    dataset: _Text | None = None
    """Instead of a space, only this dataset. With neither, the role is for all datasets."""

    @model_validator(mode="after")
    def _has_holders_and_one_scope(self) -> Self:
        if not self.people and not self.groups:
            raise ValueError("needs people or groups")
        if self.space is not None and self.dataset is not None:
            raise ValueError("takes a space or a dataset, not both")
        return self

    @model_validator(mode="before")
    @classmethod
    def _scope_is_not_blank(cls, data: Any) -> Any:
        """Elsewhere an empty key has its default. Here that would give the role for all datasets."""
        for key in ("space", "dataset"):
            if isinstance(data, dict) and key in data and data[key] is None:
                raise ValueError(f"{key} is empty. Name one, or remove the key to give the role for all datasets")
        return data

    def meanings(self) -> list[str]:
        """In words, one for each holder and role."""
        scope = "all datasets" if self.is_for_all else self.dataset or f"space {self.space}"
        holders = [*self.people, *(f"group {name}" for name in self.groups)]
        return [f"{holder} has the role {role} for {scope}" for holder in holders for role in self.role]

    @property
    def is_for_all(self) -> bool:
        return self.space is None and self.dataset is None


class GrantsConfig(Section):
    """The contents of grants.yaml."""

    grants: tuple[Grant, ...] = ()
    """Which space may use which dataset or connection."""
    lowered: tuple[SensitivityOverride, ...] = ()
    """The datasets that inherit a lower sensitivity than their sources have."""
    sinks: tuple[SinkGrant, ...] = ()
    """The datasets that may be pushed into a less sensitive connection, or with data that needed a grant."""
    no_publishing: tuple[PublishingBan, ...] = ()
    """The spaces whose rows API keys, share links, OData and the site do not serve."""
    roles: tuple[RoleGrant, ...] = ()
    """What people and groups may do on the [site](logins.md)."""

    def allows(self, space: str, kind: GrantKind, name: str) -> bool:
        return any(grant.space == space and grant.covers(kind, name) for grant in self.grants)

    def allows_sink(self, dataset_id: str, connection: str) -> bool:
        return any(sink.dataset.lower() == dataset_id.lower() and sink.connection == connection for sink in self.sinks)

    def mentions(self, dataset_id: str) -> bool:
        """Whether any entry names the dataset."""
        names = [grant.dataset or "" for grant in self.grants]
        names += [sink.dataset for sink in self.sinks]
        names += [role.dataset or "" for role in self.roles]
        names += [name for override in self.lowered for name in (override.dataset, *override.from_)]
        return dataset_id.lower() in map(str.lower, names)


def validate_grants(
    config: GrantsConfig, dataset_ids: Collection[str], connections: Collection[str], spaces: Collection[str]
) -> Violations:
    """Entries must name things that exist. A stale entry would apply, unreviewed, to whatever takes that name next.

    The exception is a grant's space, since a grant may come before the space's first dataset.
    """
    lower_ids = {name.lower() for name in dataset_ids}
    origins = [*dataset_ids, *connections]
    lower_origins = {name.lower() for name in origins}
    for section, entries in config:
        for position, entry in enumerate(entries):
            dataset = getattr(entry, "dataset", None)
            if dataset and dataset.lower() not in lower_ids:
                yield (section, position, "dataset"), _unknown("dataset", dataset, dataset_ids)
            connection = getattr(entry, "connection", None)
            if connection and connection not in connections:
                yield (section, position, "connection"), _unknown("connection", connection, connections)
    for position, override in enumerate(config.lowered):
        for origin in override.from_:
            if origin.lower() not in lower_origins:
                yield ("lowered", position, "from"), _unknown("dataset or connection", origin, origins)
    for position, ban in enumerate(config.no_publishing):
        if ban.space not in spaces:
            yield ("no_publishing", position, "space"), _unknown("space", ban.space, spaces)
    for position, role in enumerate(config.roles):
        if role.space is not None and role.space not in spaces:
            yield ("roles", position, "space"), _unknown("space", role.space, spaces)


def _unknown(noun: str, name: str, known: Collection[str]) -> str:
    return f'there is no {noun} "{name}".{did_you_mean(name, known)}'
