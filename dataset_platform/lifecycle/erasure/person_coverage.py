"""What a search for a person by tag covers: the columns that it matches on, and the gaps where it would miss them.

Each `gaps_` function returns a message per gap, with the step that closes it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from dataset_platform.config.project import DatasetSpec, ProjectConfig, in_dependency_order
from dataset_platform.errors import PlatformError
from dataset_platform.lifecycle.erasure.copies import archived_files, waiting_files
from dataset_platform.lifecycle.erasure.criteria import ValueCriteria
from dataset_platform.lifecycle.erasure.raw_text import search_file_text
from dataset_platform.lifecycle.erasure.search import Place, all_columns, search_dataset
from dataset_platform.lifecycle.erasure.text_search import TextSearch, TextVerdict
from dataset_platform.lineage import column_lineage
from dataset_platform.loading.blocklist.hashing import MIN_WORD_LENGTH
from dataset_platform.loading.request import LoadRequest
from dataset_platform.privacy.tags.detection import suggest_tags
from dataset_platform.privacy.tags.names import normalize_name, tags_for_name
from dataset_platform.schema.names import column_name
from dataset_platform.storage.path import StoragePath
from dataset_platform.storage.scratch import scratch_folder
from dataset_platform.store.ledger.ledger import IS_CORRECTION
from dataset_platform.store.originals import list_originals
from dataset_platform.store.reports.report_store import ReportStore
from dataset_platform.store.snapshot import Snapshot, sample_rows


@dataclass(frozen=True)
class SearchedColumns:
    """The columns of one dataset, sorted by how a search for one tag treats them."""

    dataset: DatasetSpec
    has_table: bool
    tagged: tuple[str, ...] = ()
    """Columns that have the tag, or that a derived dataset makes only from such columns."""
    similar: tuple[str, ...] = ()
    """Columns that lack the tag, although their name or their values suggest it."""
    other_text: tuple[str, ...] = ()


def columns_by_tag(datasets: Sequence[DatasetSpec], tag: str) -> tuple[list[SearchedColumns], dict[str, PlatformError]]:
    """The columns of each dataset, in dependency order; and by id, the errors of those that could not be read."""
    tagged_columns = {
        (dataset.id, name)
        for dataset in datasets
        for name, column in dataset.config.columns.items()
        if tag in map(column_name, column.tags)
    }
    typical_names = {tag, *(name for _, name in tagged_columns)}
    all_searched = []
    errors = {}
    for dataset in in_dependency_order(datasets):
        try:
            all_searched.append(_classify_columns(dataset, tag, tagged_columns, typical_names))
        except PlatformError as error:
            errors[dataset.id] = error
    return all_searched, errors


def _classify_columns(
    dataset: DatasetSpec, tag: str, tagged_columns: set[tuple[str, str]], typical_names: set[str]
) -> SearchedColumns:
    """It adds the columns that inherit the tag to `tagged_columns`, for the datasets further downstream."""
    snapshot = Snapshot(dataset.table_folder)
    if snapshot.version < 0:
        return SearchedColumns(dataset, has_table=False)
    if dataset.inputs:
        for name, origin in column_lineage(dataset, snapshot.columns).items():
            if origin.columns and origin.columns <= tagged_columns:
                tagged_columns.add((dataset.id, name))
    suggestions = suggest_tags(sample_rows(snapshot), dataset.id)
    suggested_names = {suggestion.column for suggestion in suggestions if suggestion.tag == tag}
    tagged = []
    similar = []
    other_text = []
    for name, column in all_columns(snapshot).items():
        if (dataset.id, name) in tagged_columns:
            tagged.append(name)
        elif name in suggested_names or name in typical_names or tag in tags_for_name(normalize_name(name)):
            similar.append(name)
        elif column.stored_type.kind == "string" or column.stored_type.is_nested:
            other_text.append(name)
    return SearchedColumns(
        dataset, has_table=True, tagged=tuple(tagged), similar=tuple(similar), other_text=tuple(other_text)
    )


def gaps_in_untagged_columns(columns: SearchedColumns, request: LoadRequest, tag: str, value: str) -> list[str]:
    """Untagged columns are not erased from. The value may be there for another reason, as in someone else's note."""
    is_distinctive = _is_distinctive(value)
    names = columns.similar + columns.other_text if is_distinctive else columns.similar
    if not names:
        return []
    in_untagged = ValueCriteria(tag, value, names, is_within_text=is_distinctive)
    in_tagged = ValueCriteria(tag, value, columns.tagged)
    names_with_value: set[str] = set()

    def collect(_place: Place, rows: pl.DataFrame) -> None:
        for name in set(columns.tagged).intersection(rows.columns):  # leave out the person's own rows
            rows = rows.filter(~in_tagged.has_value(rows[name], [value]))
        if rows.height:
            matching = [
                name for name in names if name in rows.columns and in_untagged.has_value(rows[name], [value]).any()
            ]
            names_with_value.update(matching or columns.similar or names)  # a copy may name its columns otherwise

    dataset_id = columns.dataset.id
    matches = search_dataset(columns.dataset, request, in_untagged, collect, by_key=False)
    if not names_with_value and not columns.tagged and matches.has_match:
        return [
            f"Left out: a file or a report of {dataset_id} has the value, but none of its columns has the tag {tag}. "
            f"Use: dsp erase {dataset_id} --where SQL"
        ]
    return [
        f"Left out: column {name} of {dataset_id} has the value, but not the tag {tag}. If its rows are that person's, "
        f"run dsp tag {dataset_id} --write {name}={tag} and this command again; or use dsp erase {dataset_id} --where."
        for name in sorted(names_with_value)
    ]


def has_ignored_columns(dataset: DatasetSpec) -> bool:
    """Whether the dataset ignores extra columns, or did so when it loaded one of its files."""
    if dataset.config.load.extra_columns == "ignore":
        return True
    files = (file for report in ReportStore(dataset.table_folder).reports() for file in report.files)
    return any(set(file.extra_columns) - set(file.columns) for file in files)


def gaps_in_kept_files(dataset: DatasetSpec, value: str) -> list[str]:
    """Kept files also have the columns that the dataset ignores, which no search of rows sees."""
    if not _is_distinctive(value):
        return []
    text_search = TextSearch([(value,)])
    gaps = []
    for path, name in _kept_files(dataset):
        with scratch_folder() as scratch:
            verdict = search_file_text(text_search, path.local_copy(scratch), name, dataset.config.source.format)
        if verdict is TextVerdict.FOUND:
            gaps.append(
                f"Left out: a kept file of {dataset.id} has the value outside the table's columns. "
                f"Erase the person's rows by another column: dsp erase {dataset.id} --where SQL"
            )
        elif verdict is TextVerdict.UNSEARCHABLE:
            is_named_after_person = value.lower() in path.name.lower()
            shown_name = "a file named after the person" if is_named_after_person else path.name
            gaps.append(
                f"Not searched: {shown_name} in {path.parent.name}/ of {dataset.id}, which cannot be read and may hold "
                "the person. Delete it, and run this command again."
            )
    return list(dict.fromkeys(gaps))


def _kept_files(dataset: DatasetSpec) -> list[tuple[StoragePath, str]]:
    """The originals and the archived files, each with the name that it was delivered under."""
    entries = Snapshot(dataset.table_folder).ledger.entries()
    name_by_digest = dict(entries.select("sha256", "name").collect().iter_rows())
    corrections = set(entries.filter(IS_CORRECTION).select("sha256").collect()["sha256"])  # they have no other columns
    originals = [
        (path, name_by_digest.get(sha256, ""))
        for sha256, path in list_originals(dataset.table_folder)
        if sha256 not in corrections
    ]
    return originals + [(StoragePath.local(path), path.name) for path in archived_files(dataset)]


def gaps_in_dropzone(dataset: DatasetSpec, value: str) -> list[str]:
    """For a dataset that has no table yet, and so cannot be erased from."""
    text_search = TextSearch([(value,)])
    return [
        f"Not reached: {dataset.project.relative_path(path)}, which may hold the person. "
        "Delete it, or load it and run this command again."
        for path in (*waiting_files(dataset), *archived_files(dataset))
        if search_file_text(text_search, path, path.name, dataset.config.source.format) is not TextVerdict.ABSENT
    ]


def gaps_in_undeclared_tables(project: ProjectConfig) -> list[str]:
    declared_ids = {dataset_id.lower() for dataset_id in project.ids}
    return [
        f"Not searched: {folder.name}, a table without a YAML file. Declare it again, or run: dsp drop {folder.name}"
        for folder in sorted(project.lake.glob("[0-9A-Za-z]*"))
        if folder.name.lower() not in declared_ids and any(folder.glob("*.parquet")) and (folder / "_ledger").is_dir()
    ]


def _is_distinctive(value: str) -> bool:
    """Whether the value identifies a person wherever it occurs."""
    return len(value) >= MIN_WORD_LENGTH and not value.isdigit()
