"""Searches the catalog of datasets, for `dsp list` and the HTTP API alike."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import PlatformError
from dataset_platform.store.snapshot import table_to_read


@dataclass(frozen=True)
class CatalogFilter:
    """A dataset matches if every field that is set matches, in any letter case."""

    words: str | None = None
    """Each word is part of the id, name, description, a label, or a column's name, label or description."""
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
    """The searcher's space, if it is known. Datasets that are hidden from it do not match."""


def search_catalog(datasets: Iterable[DatasetSpec], query: CatalogFilter) -> list[DatasetSpec]:
    """The datasets that match. Only a search for words or a column reads tables."""
    return [
        dataset
        for dataset in datasets
        if _is_visible(dataset, query) and _matches_attributes(dataset, query) and _matches_text(dataset, query)
    ]


def _is_visible(dataset: DatasetSpec, query: CatalogFilter) -> bool:
    return query.seen_from is None or dataset.project.access_policy.is_visible(query.seen_from, dataset.id)


def _matches_attributes(dataset: DatasetSpec, query: CatalogFilter) -> bool:
    config = dataset.config
    wanted_and_actual: list[tuple[str | None, Iterable[str | None]]] = [
        (query.space, [dataset.project.access_policy.access_of(dataset.id).space]),
        (query.owner, [config.owner]),
        (query.label, config.labels),
        (query.classification, [config.classification]),
        (query.sensitivity, [config.sensitivity]),
        (query.connector, [dataset.connector]),
        (query.connection, [config.source.connection]),
    ]
    return all(_is_among(wanted, actual) for wanted, actual in wanted_and_actual if wanted)


def _matches_text(dataset: DatasetSpec, query: CatalogFilter) -> bool:
    if not query.words and not query.column:
        return True
    config = dataset.config
    columns = [(name, column.label, column.description) for name, column in config.columns.items()]
    with suppress(PlatformError):  # a table that cannot be read is still found by its YAML
        stored_columns = table_to_read(dataset).columns.values()
        columns += [(column.name, column.label, column.description) for column in stored_columns]
    if query.column and not any(_is_among(query.column, [name, label]) for name, label, _ in columns):
        return False
    texts = [dataset.id, config.name, config.external_label, config.description, *config.labels]
    texts += [text for column in columns for text in column]
    all_text = "\n".join(text for text in texts if text).casefold()
    return all(word in all_text for word in (query.words or "").casefold().split())


def _is_among(wanted: str, values: Iterable[str | None]) -> bool:
    return any(wanted.casefold() == value.casefold() for value in values if value)
