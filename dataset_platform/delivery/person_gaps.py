"""Where a search for a person by tag would miss them: columns without the tag, and data without a usable YAML."""

import polars as pl

from dataset_platform.config.project import DatasetSpec, ProjectConfig
from dataset_platform.delivery.person_columns import SearchedColumns
from dataset_platform.lifecycle.erasure_criteria import ValueCriteria
from dataset_platform.lifecycle.erasure_search import search_dataset, waiting_files
from dataset_platform.lifecycle.raw_text import verdict_on_file
from dataset_platform.lifecycle.scrubbing import archived_files
from dataset_platform.lifecycle.text_search import MIN_DISTINCTIVE_LENGTH, TextSearch, TextVerdict
from dataset_platform.loading.request import LoadRequest
from dataset_platform.store.originals import list_originals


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
    paths = [*(path for _, path in list_originals(dataset.table_folder)), *archived_files(dataset)]
    if not any(verdict_on_file(text, path, settings) is TextVerdict.FOUND for path in paths):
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
