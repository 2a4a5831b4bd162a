"""Searches the catalog of datasets, for `dsp list`, the site and the HTTP API alike."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from dataset_platform.config.models.grants import NO_SPACE
from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import PlatformError
from dataset_platform.store.snapshot import table_to_read

ATTRIBUTES: dict[str, Callable[[DatasetSpec], Iterable[str | None]]] = {
    "space": lambda dataset: (dataset.space or NO_SPACE,),
    "owner": lambda dataset: (dataset.config.owner,),
    "label": lambda dataset: dataset.config.labels,
    "classification": lambda dataset: (dataset.config.classification,),
    "sensitivity": lambda dataset: (dataset.config.sensitivity,),
    "connector": lambda dataset: (dataset.connector,),
    "connection": lambda dataset: (dataset.config.source.connection,),
}
"""A dataset's values for each field of `CatalogFilter` that its YAML alone decides."""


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


ColumnTexts = list[tuple[str, str | None, str | None]]
"""The name, label and description of each column."""


def _stored_columns(dataset: DatasetSpec) -> ColumnTexts:
    try:
        return [(column.name, column.label, column.description) for column in table_to_read(dataset).columns.values()]
    except PlatformError:  # a table that cannot be read is still found by its YAML
        return []


def search_catalog(
    datasets: Iterable[DatasetSpec],
    query: CatalogFilter,
    stored_columns: Callable[[DatasetSpec], ColumnTexts] = _stored_columns,
) -> list[DatasetSpec]:
    """The datasets that match. Only a search for words or a column asks for their `stored_columns`."""
    found = [dataset for dataset in datasets if _is_visible(dataset, query)]
    for name, values_of in ATTRIBUTES.items():
        if wanted := getattr(query, name):
            found = [dataset for dataset in found if _is_among(wanted, values_of(dataset))]
    if query.words or query.column:
        found = [dataset for dataset in found if _matches_text(dataset, query, stored_columns(dataset))]
    return found


def sorted_entries(entries: list[dict[str, Any]], key: str, *, descending: bool) -> list[dict[str, Any]]:
    """Case is ignored, and entries without a value come last in either direction."""

    def sort_value(entry: dict[str, Any]) -> Any:
        return entry[key].casefold() if isinstance(entry[key], str) else entry[key]

    with_value = [entry for entry in entries if entry[key] is not None]
    without_value = [entry for entry in entries if entry[key] is None]
    return sorted(with_value, key=sort_value, reverse=descending) + without_value


def _is_visible(dataset: DatasetSpec, query: CatalogFilter) -> bool:
    return query.seen_from is None or dataset.project.access_policy.is_visible(query.seen_from, dataset.id)


def _matches_text(dataset: DatasetSpec, query: CatalogFilter, stored_columns: ColumnTexts) -> bool:
    config = dataset.config
    columns = [(name, column.label, column.description) for name, column in config.columns.items()] + stored_columns
    if query.column and not any(_is_among(query.column, [name, label]) for name, label, _ in columns):
        return False
    texts = [dataset.id, config.name, config.external_label, config.description, *config.labels]
    texts += [text for column in columns for text in column]
    all_text = "\n".join(text for text in texts if text).casefold()
    return all(word in all_text for word in (query.words or "").casefold().split())


def _is_among(wanted: str, values: Iterable[str | None]) -> bool:
    return any(wanted.casefold() == value.casefold() for value in values if value)
