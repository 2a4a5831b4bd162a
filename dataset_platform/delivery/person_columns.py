"""Which columns of each dataset a search for a person goes by, and which others it has to look at."""

from collections.abc import Sequence
from dataclasses import dataclass

from dataset_platform.config.project import DatasetSpec, in_dependency_order
from dataset_platform.conform.tags import names
from dataset_platform.conform.tags.suggestions import suggest_tags
from dataset_platform.errors import PlatformError
from dataset_platform.lifecycle.erasure_search import all_columns
from dataset_platform.schema.names import column_name
from dataset_platform.sources.derived.lineage import column_lineage
from dataset_platform.store.sample import sample_rows
from dataset_platform.store.snapshot import Snapshot


@dataclass(frozen=True)
class SearchedColumns:
    dataset: DatasetSpec
    has_table: bool
    tagged: tuple[str, ...] = ()
    """Those that have the tag, or that a derived dataset makes from nothing but such columns."""
    similar: tuple[str, ...] = ()
    """Those that lack it, although their name or their values suggest it."""
    other_text: tuple[str, ...] = ()


def columns_by_tag(datasets: Sequence[DatasetSpec], tag: str) -> tuple[list[SearchedColumns], dict[str, PlatformError]]:
    """Each dataset after its inputs; and by id, why others could not be looked at."""
    declared = {
        (dataset.id, name)
        for dataset in datasets
        for name, column in dataset.config.columns.items()
        if tag in map(column_name, column.tags)
    }
    tagged, found, errors = set(declared), [], {}
    for dataset in in_dependency_order(datasets):
        try:
            found.append(_columns_of(dataset, tag, tagged, {tag, *(name for _, name in declared)}))
        except PlatformError as error:
            errors[dataset.id] = error
    return found, errors


def _columns_of(dataset: DatasetSpec, tag: str, tagged: set[tuple[str, str]], like: set[str]) -> SearchedColumns:
    """It adds the inherited columns to `tagged`. `like` are the names that such columns have elsewhere."""
    snapshot = Snapshot(dataset.table_folder)
    if snapshot.version < 0:
        return SearchedColumns(dataset, has_table=False)
    if dataset.inputs:
        origins = column_lineage(dataset, snapshot.columns).items()
        tagged.update((dataset.id, name) for name, origin in origins if origin.columns and origin.columns <= tagged)
    columns = all_columns(snapshot)
    own = [name for name in columns if (dataset.id, name) in tagged]
    suggested = {each.column for each in suggest_tags(sample_rows(snapshot), dataset.id) if each.tag == tag}
    similar = [
        name
        for name in columns
        if name not in own
        and (name in suggested or name in like or tag in names.tags_for_name(names.normalize_name(name)))
    ]
    other_text = [
        name
        for name, column in columns.items()
        if name not in (*own, *similar) and (column.stored_type.kind == "string" or column.stored_type.is_nested)
    ]
    return SearchedColumns(dataset, True, tuple(own), tuple(similar), tuple(other_text))
