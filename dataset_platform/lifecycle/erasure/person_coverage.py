"""Which columns of each dataset a search for a person goes by, and which others it has to look at.

Where a search for a person by tag would miss them: columns without the tag, and data without a usable YAML.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from dataset_platform.config.project import DatasetSpec, ProjectConfig, in_dependency_order
from dataset_platform.errors import PlatformError
from dataset_platform.lifecycle.erasure.copies import archived_files
from dataset_platform.lifecycle.erasure.criteria import ValueCriteria
from dataset_platform.lifecycle.erasure.raw_text import verdict_on_file
from dataset_platform.lifecycle.erasure.search import all_columns, search_dataset, waiting_files
from dataset_platform.lifecycle.erasure.text_search import MIN_DISTINCTIVE_LENGTH, TextSearch, TextVerdict
from dataset_platform.lineage import column_lineage
from dataset_platform.loading.request import LoadRequest
from dataset_platform.privacy.tags import names
from dataset_platform.privacy.tags.detection import suggest_tags
from dataset_platform.schema.names import column_name
from dataset_platform.storage.path import StoragePath
from dataset_platform.storage.scratch import scratch_folder
from dataset_platform.store.originals import list_originals
from dataset_platform.store.snapshot import Snapshot, sample_rows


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


def in_untagged_columns(columns: SearchedColumns, request: LoadRequest, tag: str, value: str) -> list[str]:
    """They are not erased from: the value may stand there for another reason, as in someone else's note."""
    is_distinctive = _is_distinctive(value)
    names = (*columns.similar, *(columns.other_text if is_distinctive else ()))
    if not names:
        return []
    untagged = ValueCriteria(tag, value, names, is_within_text=is_distinctive)
    tagged = ValueCriteria(tag, value, columns.tagged)
    holders: set[str] = set()

    def collect(_: str, rows: pl.DataFrame) -> None:
        for name in set(columns.tagged).intersection(rows.columns):  # those rows are the person's own
            rows = rows.filter(~tagged.has_value(rows[name], [value]))
        if rows.height:
            found = [name for name in names if name in rows.columns and untagged.has_value(rows[name], [value]).any()]
            holders.update(found or columns.similar or names)

    dataset_id = columns.dataset.id
    findings = search_dataset(columns.dataset, request, untagged, collect, by_key=False)
    if not holders and not columns.tagged and findings.has_match:
        return [
            f"Left out: a file or a report of {dataset_id} has the value, but none of its columns has the tag {tag}. "
            f"Use: dsp erase {dataset_id} --where SQL"
        ]
    return [
        f"Left out: column {name} of {dataset_id} has the value, but not the tag {tag}. If its rows are that person's, "
        f"run dsp tag {dataset_id} --write {name}={tag} and this command again; or use dsp erase {dataset_id} --where."
        for name in sorted(holders)
    ]


def in_kept_files(dataset: DatasetSpec, value: str) -> list[str]:
    """They also have the columns that the dataset ignores, which no search of rows sees."""
    if not _is_distinctive(value):
        return []
    text, settings = TextSearch([(value,)]), dataset.config.source.format

    def has_value(path: StoragePath) -> bool:
        with scratch_folder() as scratch:
            return verdict_on_file(text, path.local_copy(scratch), settings) is TextVerdict.FOUND

    originals = [path for _, path in list_originals(dataset.table_folder)]
    if not any(map(has_value, [*originals, *map(StoragePath.local, archived_files(dataset))])):
        return []
    return [
        f"Left out: a kept file of {dataset.id} has the value outside the table's columns. "
        f"Erase the person's rows by another column: dsp erase {dataset.id} --where SQL"
    ]


def _is_distinctive(value: str) -> bool:
    return len(value) >= MIN_DISTINCTIVE_LENGTH and not value.isdigit()


def in_dropzone(dataset: DatasetSpec, value: str) -> list[str]:
    """Of a dataset that has no table yet."""
    text, settings = TextSearch([(value,)]), dataset.config.source.format
    return [
        f"Not reached: {dataset.project.relative_path(path)}, which may hold the person. "
        "Delete it, or load it and run this command again."
        for path in (*waiting_files(dataset), *archived_files(dataset))
        if verdict_on_file(text, path, settings) is not TextVerdict.ABSENT
    ]


def in_undeclared_tables(project: ProjectConfig) -> list[str]:
    declared = {name.lower() for name in project.ids}
    return [
        f"Not searched: {folder.name}, a table without a YAML file. Declare it again, or run: dsp drop {folder.name}"
        for folder in sorted(project.lake.glob("[0-9A-Za-z]*"))
        if folder.name.lower() not in declared and any(folder.glob("*.parquet")) and (folder / "_ledger").is_dir()
    ]
