"""Searches the catalog of datasets, for `dsp list`, the site and the HTTP API alike."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from dataset_platform.config.models.grants import NO_SPACE
from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import PlatformError
from dataset_platform.store.snapshot import table_to_read

ColumnTexts = tuple[str, str | None, str | None]
"""A column's name, label and description."""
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


class SearchText(NamedTuple):
    """What a search for words or a column looks at, in lower case."""

    text: str
    columns: frozenset[str]
    """The names and labels."""


def search_text(dataset: DatasetSpec, stored_columns: Iterable[ColumnTexts] | None = None) -> SearchText:
    """Without `stored_columns` it opens the table. One that cannot be read is still found by its YAML."""
    if stored_columns is None:
        try:
            stored = table_to_read(dataset).columns.values()
            stored_columns = [(column.name, column.label, column.description) for column in stored]
        except PlatformError:
            stored_columns = []
    config = dataset.config
    columns = [(name, column.label, column.description) for name, column in config.columns.items()]
    columns += stored_columns
    texts = [dataset.id, config.name, config.external_label, config.description, *config.labels]
    texts += [text for column in columns for text in column]
    names = (text.casefold() for name, label, _ in columns for text in (name, label) if text)
    return SearchText("\n".join(filter(None, texts)).casefold(), frozenset(names))


def search_catalog(
    datasets: Iterable[DatasetSpec], query: CatalogFilter, text_of: Callable[[DatasetSpec], SearchText] = search_text
) -> list[DatasetSpec]:
    """The datasets that match. Only a search for words or a column asks for their texts, and so reads tables."""
    found = list(datasets)
    if (space := query.seen_from) is not None:
        found = [dataset for dataset in found if dataset.project.access_policy.is_visible(space, dataset.id)]
    for name, values_of in ATTRIBUTES.items():
        if wanted := (getattr(query, name) or "").casefold():
            found = [dataset for dataset in found if wanted in map(str.casefold, filter(None, values_of(dataset)))]
    words = (query.words or "").casefold().split()
    column = (query.column or "").casefold()
    if not words and not column:
        return found
    return [
        dataset
        for dataset, searched in zip(found, map(text_of, found), strict=True)
        if all(map(searched.text.__contains__, words)) and (not column or column in searched.columns)
    ]


def sorted_entries(entries: list[dict[str, Any]], key: str, *, descending: bool) -> list[dict[str, Any]]:
    """Case is ignored, and entries without a value come last in either direction."""

    def sort_value(entry: dict[str, Any]) -> Any:
        return entry[key].casefold() if isinstance(entry[key], str) else entry[key]

    with_value = [entry for entry in entries if entry[key] is not None]
    without_value = [entry for entry in entries if entry[key] is None]
    return sorted(with_value, key=sort_value, reverse=descending) + without_value
