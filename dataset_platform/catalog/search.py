"""The search of the catalog, for `dsp list` and the API alike."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import PlatformError
from dataset_platform.store.snapshot import Snapshot


@dataclass(frozen=True)
class CatalogFilter:
    """All that is stated must hold, in any letter case."""

    words: str | None = None
    """Each is part of the id, name, description, a label, or a column's name, label or description."""
    column: str | None = None
    """A column's whole name or label."""
    space: str | None = None
    owner: str | None = None
    label: str | None = None
    classification: str | None = None
    sensitivity: str | None = None
    connector: str | None = None
    connection: str | None = None
    seen_from: str | None = None
    """The space of the one who asks, if that is known."""


def search_catalog(datasets: Iterable[DatasetSpec], asked: CatalogFilter) -> list[DatasetSpec]:
    """Only a search for words or a column reads tables."""
    return [
        each for each in datasets if _is_visible(each, asked) and _has_facts(each, asked) and _mentions(each, asked)
    ]


def _is_visible(dataset: DatasetSpec, asked: CatalogFilter) -> bool:
    return asked.seen_from is None or dataset.project.access_policy.is_visible(asked.seen_from, dataset.id)


def _has_facts(dataset: DatasetSpec, asked: CatalogFilter) -> bool:
    config = dataset.config
    pairs: list[tuple[str | None, Iterable[str | None]]] = [
        (asked.space, [dataset.project.access_policy.access_of(dataset.id).space]),
        (asked.owner, [config.owner]),
        (asked.label, config.labels),
        (asked.classification, [config.classification]),
        (asked.sensitivity, [config.sensitivity]),
        (asked.connector, [dataset.connector]),
        (asked.connection, [config.source.connection]),
    ]
    return all(_is_among(wanted, facts) for wanted, facts in pairs if wanted)


def _mentions(dataset: DatasetSpec, asked: CatalogFilter) -> bool:
    if not asked.words and not asked.column:
        return True
    config = dataset.config
    columns = [(name, each.label, each.description) for name, each in config.columns.items()]
    with suppress(PlatformError):  # a table that cannot be read is still found by its YAML
        columns += [
            (each.name, each.label, each.description) for each in Snapshot(dataset.table_folder).columns.values()
        ]
    if asked.column and not _is_among(asked.column, (text for column in columns for text in column[:2])):
        return False
    texts = [dataset.id, config.name, config.external_label, config.description, *config.labels]
    everything = "\n".join(filter(None, [*texts, *(text for column in columns for text in column)])).casefold()
    return all(word in everything for word in (asked.words or "").casefold().split())


def _is_among(wanted: str, facts: Iterable[str | None]) -> bool:
    return any(wanted.casefold() == fact.casefold() for fact in facts if fact)
