"""Searches everything that one dataset keeps for matching rows. It changes nothing."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

import polars as pl

from dataset_platform import log
from dataset_platform.config.project import DatasetSpec
from dataset_platform.lifecycle.change import new_report
from dataset_platform.lifecycle.erasure.copies import CopyScrubber, OriginalSearches, waiting_files
from dataset_platform.lifecycle.erasure.criteria import ErasureCriteria
from dataset_platform.lifecycle.erasure.matcher import MatchedRows, Preparation, RowMatcher, has_identifying_key
from dataset_platform.lifecycle.erasure.raw_text import parquet_cells, parquet_chunks
from dataset_platform.lifecycle.erasure.text_search import TextSearch, TextVerdict
from dataset_platform.loading.context import LoadContext
from dataset_platform.loading.prepared_keys import preparation_steps_in, stored_preparation_steps
from dataset_platform.loading.request import LoadRequest
from dataset_platform.schema.columns import BATCH, Column, Columns
from dataset_platform.sources.files.source_file import LocalFile
from dataset_platform.storage.path import StoragePath
from dataset_platform.store.backups import BACKUPS_FOLDER, backups_in_snapshot
from dataset_platform.store.delta.data_files import DATA_FILE_GLOB
from dataset_platform.store.pending_commit import PendingCommit
from dataset_platform.store.quarantine import quarantine_files
from dataset_platform.store.reports.report import Report
from dataset_platform.store.reports.report_store import ReportStore
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.store.workspace import dry_run_workspace
from dataset_platform.text import counted

Place = Literal["table", "old_versions", "backups", "quarantine", "files"]
RowCollector = Callable[[Place, pl.DataFrame], None]
"""Receives the matching rows of a place, with all their columns."""


@dataclass
class DatasetMatches:
    """How many matches each place of one dataset has."""

    matcher: RowMatcher
    """The matcher, with what the search has learned from the stored data."""
    keys: pl.DataFrame | None
    """The keys of the matching rows. Unless `has_identifying_key`, they are used only in downstream datasets."""
    rows: int = 0
    old_rows: int = 0
    quarantined_rows: int = 0
    backup_rows: int = 0
    originals: int = 0
    archived_files: int = 0
    reports: int = 0
    waiting_files: list[str] = field(default_factory=list)
    """Matching files in the dropzone that have not been loaded yet."""
    unreadable_files: list[str] = field(default_factory=list)
    searches: OriginalSearches = field(default_factory=dict)
    """What `matcher` has found in each original."""

    @property
    def had_rows(self) -> bool:
        """Whether the table has or had matching rows, so that its versions and downstream datasets are affected."""
        return bool(self.rows or self.old_rows or self.quarantined_rows or self.backup_rows or self.originals)

    @property
    def has_match(self) -> bool:
        return self.had_rows or bool(self.archived_files or self.reports or self.waiting_files)

    def describe(self) -> str:
        return (
            f"{counted(self.rows, 'row')} from the table, {self.old_rows:,} from old versions, "
            f"{self.quarantined_rows:,} from quarantine, {self.backup_rows:,} from backups, "
            f"and those in {counted(self.originals + self.archived_files, 'kept file')}"
        )


def search_dataset(
    dataset: DatasetSpec, request: LoadRequest, criteria: ErasureCriteria, collect: RowCollector, *, by_key: bool = True
) -> DatasetMatches:
    """`find_matches` outside an erasure."""
    request.progress(f"Searching {dataset.id}")
    report = new_report(dataset, request, "erase")  # never saved
    with dry_run_workspace(report.id) as workspace:
        pending = PendingCommit(Snapshot(dataset.table_folder), dataset.config, workspace)
        context = LoadContext(dataset, request, pending, report, workspace, is_dry_run=True)
        matcher = criteria.matcher(dataset.config, all_columns(pending.base), all_preparations(context))
        return find_matches(context, matcher, collect, by_key=by_key)


def read_only_context(context: LoadContext, dataset: DatasetSpec) -> LoadContext:
    """A context for searching another dataset, with the same scratch folder."""
    pending = PendingCommit(Snapshot(dataset.table_folder), dataset.config, context.workspace)
    return replace(context, dataset=dataset, pending=pending, is_dry_run=True)


def find_matches(
    context: LoadContext, matcher: RowMatcher, collect: RowCollector | None = None, *, by_key: bool = True
) -> DatasetMatches:
    """Counts the matches in every place. With `by_key`, the other versions of a matching row match too."""
    context = replace(context, is_dry_run=True)
    observer = matcher.observer
    matcher = replace(matcher, observer=None, preparations=all_preparations(context)).with_former_names()
    with log.step("search dataset", dataset=context.dataset.id):
        matcher = _with_unprepared_values(context, matcher)
        keys = None
        searches: OriginalSearches = {}
        if by_key:
            matcher, keys = with_matching_keys(context, matcher, searches)
        keyed_matcher = replace(matcher, keys=keys)

        def matcher_for(place: Place) -> RowMatcher:
            def observe(matched: MatchedRows) -> None:
                if observer:
                    observer(_as_seen_downstream(matched, place, keyed_matcher))
                if collect:
                    collect(place, matched.rows)

            return replace(matcher, observer=observe)

        matches = DatasetMatches(matcher, keys, searches=searches)
        for rows in _table_rows(context, None if collect else matcher.needed_columns):
            matches.rows += int(matcher_for("table").matches(rows).sum())
        for rows, _ in matching_old_rows(context.pending.base, matcher_for("old_versions")):
            matches.old_rows += rows.height
        matches.backup_rows = CopyScrubber(context, matcher_for("backups")).scrub_backups()
        matches.quarantined_rows = CopyScrubber(context, matcher_for("quarantine")).scrub_quarantine()
        _count_matching_files(CopyScrubber(context, matcher_for("files"), searches), matches)
        reports = ReportStore(context.dataset.table_folder).reports()
        matches.reports = sum(_quotes_values(report, matcher.text_search) for report in reports)
    return matches


def with_matching_keys(
    context: LoadContext, matcher: RowMatcher, searches: OriginalSearches
) -> tuple[RowMatcher, pl.DataFrame | None]:
    """The matcher, extended by the batches and keys of the matching rows; and those keys, if the dataset has a key.

    The empty `searches` gets those searches of originals that hold for the extended matcher.
    """
    context = replace(context, is_dry_run=True)
    config = context.config
    matcher = replace(matcher, preparations=all_preparations(context))
    no_keys = matcher.keys_of(pl.DataFrame({BATCH: []}))
    batches = set(matcher.batches)
    keys_in_table = []
    for rows in _table_rows(context, matcher.needed_columns):
        matching = rows.filter(matcher.matches(rows))
        batches.update(matching[BATCH].unique())
        keys_in_table.append(matcher.keys_of(matching))
    matcher = replace(matcher, batches=tuple(batches))
    if not config.key:
        return matcher, None

    # A key that matches only in a copy is erased as a whole, unless the table has a row of it that no longer matches.
    old_keys = [matcher.keys_of(rows, columns) for rows, columns in matching_old_rows(context.pending.base, matcher)]
    table_keys = pl.concat([no_keys, *keys_in_table]).drop_nulls().unique()
    # The copies seldom add a key. So they are searched with the table's keys, which spares the next search.
    with_table_keys = replace(matcher, keys=table_keys if has_identifying_key(config) else None)
    is_reusable = matcher.keys is None and matcher.observer is None
    scrubber = CopyScrubber(context, with_table_keys, searches) if is_reusable else CopyScrubber(context, matcher)
    keys_in_copies = pl.concat([no_keys, *old_keys, *scrubber.matching_keys()]).unique()
    if keys_in_copies.height:
        for rows in _table_rows(context, config.key):
            keys_in_copies = keys_in_copies.join(matcher.keys_of(rows), config.key, how="anti")
    keys = pl.concat([table_keys, keys_in_copies]).drop_nulls().unique()
    if keys.height > table_keys.height and has_identifying_key(config):
        searches.clear()
    return replace(matcher, keys=keys if has_identifying_key(config) else None), keys


def matching_old_rows(snapshot: Snapshot, matcher: RowMatcher) -> Iterator[tuple[pl.DataFrame, Columns]]:
    """The matching rows, with their columns, in the data files of old versions and of crashed loads."""
    current_files = {file.name for file in snapshot.files}
    current = matcher.config.preparation
    has_preparation_changed = bool(current) and any(earlier != current for earlier in matcher.preparations)
    for path in sorted(snapshot.folder.glob(DATA_FILE_GLOB)):
        if path.name in current_files:
            continue
        for rows in parquet_chunks(path):
            columns = {name: Column(name) for name in rows.columns}
            is_match = matcher.matches_unprepared(rows, columns, [current] if has_preparation_changed else [])
            if is_match.any():
                yield rows.filter(is_match), columns


def search_table_text(table_folder: StoragePath, text_search: TextSearch) -> TextVerdict:
    """Searches every cell of a table's versions, quarantine and backups as text. It needs no YAML and no Delta log."""
    paths = [
        *table_folder.glob(DATA_FILE_GLOB),
        *quarantine_files(table_folder),
        *table_folder.glob(f"{BACKUPS_FOLDER}/*/{DATA_FILE_GLOB}"),
    ]
    return text_search.verdict(parquet_cells(paths))


def table_contains_values(table_folder: StoragePath, text_search: TextSearch) -> bool:
    return search_table_text(table_folder, text_search) is TextVerdict.FOUND


def all_columns(snapshot: Snapshot) -> Columns:
    """Every column that the dataset has or had. One that an undo removed is still in kept files and backups."""
    columns = snapshot.ledger.all_loaded_columns()
    for backup in backups_in_snapshot(snapshot):
        columns |= backup.snapshot().columns
    return columns | snapshot.columns


def all_preparations(context: LoadContext) -> list[Preparation]:
    """Every set of preparation steps that the dataset has or had."""
    ledger = context.pending.base.ledger
    all_settings = set(ledger.entries().select("settings").unique().collect().to_series())
    all_settings.add(context.config.read_settings_json)
    if ledger.state.replay:
        all_settings.add(ledger.state.replay.settings)
    return [preparation_steps_in(settings) for settings in all_settings]


def _with_unprepared_values(context: LoadContext, matcher: RowMatcher) -> RowMatcher:
    """Extends the matcher to rows that were loaded before the condition's columns got their current preparation."""
    ledger = context.pending.base.ledger
    current = matcher.config.preparation
    prepared_names = [name for name in matcher.condition_columns if name in current]
    if not prepared_names or matcher.scope:  # a resumed erasure has hashes of the stored values already
        return matcher
    found_values = []
    for earlier, batches in stored_preparation_steps(ledger, ledger.state):
        new_steps = {name: current[name] for name in prepared_names if current[name] != earlier.get(name)}
        if not new_steps:
            continue
        for rows in _table_rows(context, matcher.condition_columns):
            values = matcher.values_matching_once_prepared(
                rows.filter(pl.col(BATCH).is_in(batches.implode())), new_steps
            )
            if values.height:
                found_values.append(values)
    return replace(matcher, unprepared_values=pl.concat(found_values).unique()) if found_values else matcher


def _as_seen_downstream(matched: MatchedRows, place: Place, keyed_matcher: RowMatcher) -> MatchedRows:
    """Sets the flags that tell whether the condition or the keys alone identify these rows in a downstream dataset."""
    rows = matched.rows
    were_in_table = place != "quarantine" and BATCH in rows.columns and rows[BATCH].count() > 0
    if not were_in_table:  # so they cannot have reached a downstream dataset
        return replace(matched, has_rows_without_key=False, has_other_versions=False)
    return replace(matched, has_rows_without_key=not keyed_matcher.has_erased_key(rows, matched.columns).all())


def _count_matching_files(scrubber: CopyScrubber, matches: DatasetMatches) -> None:
    dataset = scrubber.context.dataset
    matches.originals = scrubber.scrub_originals()
    matches.archived_files = scrubber.scrub_archived_files()
    matches.unreadable_files += scrubber.unreadable_files
    for path in waiting_files(dataset):
        name = path.relative_to(dataset.archive).as_posix()
        verdict = scrubber.search_dropzone_file(LocalFile(path))
        if verdict is TextVerdict.FOUND:
            matches.waiting_files.append(name)
        elif verdict is TextVerdict.UNSEARCHABLE:
            matches.unreadable_files.append(name)


def _table_rows(context: LoadContext, names: list[str] | None) -> Iterator[pl.DataFrame]:
    """The table's rows, one data file at a time: the named columns and the batch, or without names all columns."""
    for part in context.pending.parts():
        rows = context.pending.scan(part)
        if names is not None:
            rows = rows.select([name for name in rows.collect_schema() if name in (*names, BATCH)])
        yield rows.collect()


def _quotes_values(report: Report, text_search: TextSearch) -> bool:
    texts = [message.message for message in report.all_messages() if message.quotes_values]
    return bool(texts) and text_search.verdict([pl.Series(texts)]) is TextVerdict.FOUND
