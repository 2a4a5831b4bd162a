"""grants.yaml: which space may use what, whose sensitivity is lowered, and who may not publish."""

from collections.abc import Collection
from datetime import date
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from dataset_platform.config.models.base import Section, Violations
from dataset_platform.config.models.fields import Scalar, one_or_many
from dataset_platform.text import did_you_mean

GRANTS_FILE = "grants.yaml"
NO_SPACE = "."
"""The datasets that lie directly in datasets/ count as one space of this name."""
GrantKind = Literal["dataset", "connection"]
PublishingChannel = Literal["keys", "links"]


def _filled(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be empty")
    return text


def _day(text: str) -> str:
    try:
        return date.fromisoformat(text).isoformat()
    except ValueError:
        raise ValueError("must be a date such as 2025-01-31") from None


Text = Annotated[Scalar, AfterValidator(_filled)]


class GrantsEntry(Section):
    reason: Text
    """Why, for those who review it."""
    requested_by: Text | None = None
    """Who asked."""
    requested_on: Annotated[str, AfterValidator(_day)] | None = None
    """When, as in 2025-01-31."""


class Grant(GrantsEntry):
    space: Text
    """The space that may use it. `.` stands for the datasets without a space."""
    dataset: Text | None = None
    """The id of another space's dataset."""
    connection: Text | None = None
    """Or the name of a connection."""

    @model_validator(mode="after")
    def _opens_one_thing(self) -> Self:
        if (self.dataset is None) == (self.connection is None):
            raise ValueError("takes either a dataset or a connection")
        return self

    def covers(self, kind: GrantKind, name: str) -> bool:
        return self.connection == name if kind == "connection" else (self.dataset or "").lower() == name.lower()


class SensitivityOverride(GrantsEntry):
    dataset: Text
    """The dataset that is less sensitive than what it is made from."""
    from_: Annotated[tuple[Text, ...], BeforeValidator(one_or_many, json_schema_input_type=str | list[str])] = Field(
        alias="from"
    )
    """The inputs, or the connection, that this covers. Any other still raises the dataset."""
    to: Literal["internal", "sensitive"]
    """What those count as. The dataset's own `sensitivity` still holds."""

    def covers(self, dataset_id: str, origin: str) -> bool:
        return self.dataset.lower() == dataset_id.lower() and origin.lower() in map(str.lower, self.from_)


class SinkGrant(GrantsEntry):
    dataset: Text
    """The dataset whose sinks may write there."""
    connection: Text
    """The connection that they write to."""


class PublishingBan(GrantsEntry):
    space: Text
    """The space whose datasets, and those built from them, are not published."""
    through: Annotated[
        tuple[PublishingChannel, ...],
        BeforeValidator(one_or_many, json_schema_input_type=PublishingChannel | list[PublishingChannel]),
    ] = Field(("keys", "links"), min_length=1)
    """By default both. OData is read with keys."""


class GrantsConfig(Section):
    grants: tuple[Grant, ...] = ()
    """Which space may use which dataset or connection."""
    lowered: tuple[SensitivityOverride, ...] = ()
    """The datasets that do not inherit a sensitivity."""
    sinks: tuple[SinkGrant, ...] = ()
    """The datasets that may be pushed into a less sensitive connection, or with data that took a grant."""
    no_publishing: tuple[PublishingBan, ...] = ()
    """The spaces that keys, links and OData do not serve."""

    def allows(self, space: str, kind: GrantKind, name: str) -> bool:
        return any(grant.space == space and grant.covers(kind, name) for grant in self.grants)

    def mentions(self, dataset_id: str) -> bool:
        named = [grant.dataset or "" for grant in self.grants] + [sink.dataset for sink in self.sinks]
        named += [name for each in self.lowered for name in (each.dataset, *each.from_)]
        return dataset_id.lower() in map(str.lower, named)

    def allows_sink(self, dataset_id: str, connection: str) -> bool:
        return any((each.dataset.lower(), each.connection) == (dataset_id.lower(), connection) for each in self.sinks)


def validate_grants(
    config: GrantsConfig, ids: Collection[str], connections: Collection[str], spaces: Collection[str]
) -> Violations:
    """An entry that names nothing would apply, unreviewed, to whatever takes that name next.

    A grant's space need not exist: the grant may come before its first dataset.
    """
    known = {
        "dataset": ("dataset", ids),
        "connection": ("connection", connections),
        "from": ("dataset or connection", [*ids, *connections]),
    }
    lower = {key: {name.lower() for name in names} for key, (_, names) in known.items()}
    for section, entries in config:
        for position, entry in enumerate(entries):
            named = [(key, getattr(entry, key, None)) for key in ("dataset", "connection")]
            for key, name in (*named, *(("from", name) for name in getattr(entry, "from_", ()))):
                if name and (name not in connections if key == "connection" else name.lower() not in lower[key]):
                    what, names = known[key]
                    yield (section, position, key), f'there is no {what} "{name}".{did_you_mean(name, names)}'
    for position, ban in enumerate(config.no_publishing):
        if ban.space not in spaces:
            advice = did_you_mean(ban.space, spaces)
            yield ("no_publishing", position, "space"), f'there is no space "{ban.space}".{advice}'
