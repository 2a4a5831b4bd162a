"""Searches everything that one dataset keeps for the rows of an erasure. It changes nothing."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import polars as pl

from dataset_platform.config.models.preparation import PrepareSteps
from dataset_platform.config.project import DatasetSpec
from dataset_platform.lifecycle.change import ChangeContext
from dataset_platform.lifecycle.erasure.copies import CopyScrubber, archived_files
from dataset_platform.lifecycle.erasure.criteria import ErasureCriteria
from dataset_platform.lifecycle.erasure.matcher import MatchedRows, RowMatcher, former_names_of, has_identifying_key
from dataset_platform.lifecycle.erasure.raw_text import readable_batches
from dataset_platform.lifecycle.erasure.text_search import TextSearch, TextVerdict
from dataset_platform.loading.prepared_keys import preparation_steps_in, stored_preparation_steps
from dataset_platform.loading.request import LoadRequest
from dataset_platform.schema.columns import BATCH, Column, Columns
from dataset_platform.sources.files.dropzone import REPORT_SUFFIX
from dataset_platform.sources.files.source_file import LocalFile
from dataset_platform.store.backups import backups_in_snapshot
from dataset_platform.store.delta.data_files import DATA_FILE_GLOB
from dataset_platform.store.pending_commit import PendingCommit
from dataset_platform.store.reports.report import Report
from dataset_platform.store.reports.report_store import ReportStore
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.store.workspace import dry_run_workspace
from dataset_platform.text import counted

_TOOL_FILES = {".DS_Store", ".gitignore", ".gitkeep", ".keep", "Thumbs.db", "desktop.ini"}
"""What operating systems and Git leave in a dropzone."""

Collector = Callable[[str, pl.DataFrame], None]
"""Gets the name of a place, and matching rows from there with all their columns."""


@dataclass
class DatasetMatches:
    matcher: RowMatcher
    """What finds the rows in this dataset."""
    keys: pl.DataFrame | None
    """The keys of the matching rows. Without `has_identifying_key`, they serve only in derived datasets."""
    rows: int = 0
    old_rows: int = 0
    quarantined_rows: int = 0
    backup_rows: int = 0
    originals: int = 0
    dropzone_files: int = 0
    reports: int = 0
    waiting: list[str] = field(default_factory=list)
    """Files in the dropzone that have not been loaded yet, and that match."""
    unreadable: list[str] = field(default_factory=list)

    @property
    def had_rows(self) -> bool:
        """Whether the table has or had matching rows, so that its versions and what was built from it are affected."""
        return bool(self.rows or self.old_rows or self.quarantined_rows or self.backup_rows or self.originals)

    @property
    def has_match(self) -> bool:
        return self.had_rows or bool(self.dropzone_files or self.reports or self.waiting)

    def describe(self) -> str:
        counts = (
            f"{counted(self.rows, 'row')} from the table, {self.old_rows:,} from old versions, "
            f"{self.quarantined_rows:,} from quarantine, {self.backup_rows:,} from backups"
        )
        return f"{counts}, and those in {counted(self.originals + self.dropzone_files, 'kept file')}"


def reading_context(context: ChangeContext, dataset: DatasetSpec) -> ChangeContext:
    """For a search of another dataset, with the same scratch folder."""
    draft = PendingCommit(Snapshot(dataset.table_folder), dataset.config, context.workspace)
    return replace(context, dataset=dataset, draft=draft, is_dry_run=True)


def search_dataset(
    dataset: DatasetSpec, request: LoadRequest, criteria: ErasureCriteria, collect: Collector, *, by_key: bool = True
) -> DatasetMatches:
    """Outside of any erasure. `by_key` also takes the other versions of a matching row."""
    request.progress(f"Searching {dataset.id}")
    report = Report(dataset=dataset.id, started_by=request.started_by, mode=dataset.config.mode, config={})
    with dry_run_workspace(report.id) as workspace:
        draft = PendingCommit(Snapshot(dataset.table_folder), dataset.config, workspace)
        context = ChangeContext(dataset, request, draft, report, workspace, is_dry_run=True)
        matcher = criteria.matcher(dataset.config, all_columns(draft.base), all_steps(context))
        return search(context, matcher, collect, by_key=by_key)


def search(
    context: ChangeContext, matcher: RowMatcher, collect: Collector | None = None, *, by_key: bool = True
) -> DatasetMatches:
    context = replace(context, is_dry_run=True)
    observer = matcher.observer
    matcher, keys = replace(matcher, observer=None, preparations=all_steps(context)), None
    matcher = _with_stored_spellings(context, replace(matcher, former_names=former_names_of(matcher)))
    if by_key:
        matcher, keys = with_keys(context, matcher)
    findings = DatasetMatches(matcher, keys)
    keyed = replace(matcher, keys=keys)

    def in_place(place: str) -> RowMatcher:
        def observe(matched: MatchedRows) -> None:
            if observer and _were_in_table(place, matched.rows):
                # Derived datasets are searched by key even where this one is not.
                observer(
                    replace(matched, has_rows_without_key=not keyed.has_erased_key(matched.rows, matched.own).all())
                )
            elif observer:
                observer(replace(matched, has_rows_without_key=False, has_other_versions=False))
            if collect:
                collect(place, matched.rows)

        return replace(matcher, observer=observe)

    names = None if collect else matcher.needed_columns
    findings.rows = sum(int(in_place("table").matches(rows).sum()) for rows in _table_rows(context, names))
    findings.old_rows = sum(rows.height for rows, _ in matching_old_rows(context.draft.base, in_place("old_versions")))
    findings.backup_rows = CopyScrubber(context, in_place("backups")).backups()
    findings.quarantined_rows = CopyScrubber(context, in_place("quarantine")).quarantine()
    scrubbing = CopyScrubber(context, in_place("files"))
    findings.originals = scrubbing.originals()
    findings.dropzone_files = scrubbing.dropzone_files()
    findings.unreadable = scrubbing.unreadable
    for path in waiting_files(context.dataset):
        name = path.relative_to(context.dataset.dropzone).as_posix()
        verdict = scrubbing.verdict_on(LocalFile(path))
        if verdict is TextVerdict.FOUND:
            findings.waiting.append(name)
        elif verdict is TextVerdict.UNSURE:
            findings.unreadable.append(name)
    findings.reports = sum(
        _quotes(report, matcher.text_search) for report in ReportStore(context.dataset.table_folder).reports()
    )
    return findings


def _with_stored_spellings(context: ChangeContext, matcher: RowMatcher) -> RowMatcher:
    """The table may have rows from before the steps that prepare the condition's columns today."""
    ledger, today = context.draft.base.ledger, matcher.config.preparation
    names = [name for name in matcher.condition_columns if name in today]
    found = []
    for earlier, batches in stored_preparation_steps(ledger, ledger.state) if names and not matcher.scope else ():
        steps = {name: today[name] for name in names if today[name] != earlier.get(name)}
        for rows in _table_rows(context, matcher.condition_columns) if steps else ():
            found.append(matcher.spellings_in(rows.filter(pl.col(BATCH).is_in(batches.implode())), steps))
    found = [spellings for spellings in found if spellings.height]
    return replace(matcher, spellings=pl.concat(found).unique()) if found else matcher


def _were_in_table(place: str, rows: pl.DataFrame) -> bool:
    """Quarantined rows, and those of a file that was never loaded, cannot have reached a derived dataset."""
    return place != "quarantine" and BATCH in rows.columns and rows[BATCH].count() > 0


def with_keys(context: ChangeContext, matcher: RowMatcher) -> tuple[RowMatcher, pl.DataFrame | None]:
    """The matcher with what only the stored data can tell it, and the keys of the matching rows."""
    context, config = replace(context, is_dry_run=True), context.dataset.config
    matcher = replace(matcher, preparations=all_steps(context))
    batches = set(matcher.batches)
    in_table = [matcher.keys_of(pl.DataFrame({BATCH: []}))]
    for rows in _table_rows(context, matcher.needed_columns):
        matching = rows.filter(matcher.matches(rows))
        batches.update(matching[BATCH].unique())
        in_table.append(matcher.keys_of(matching))
    matcher = replace(matcher, batches=tuple(batches))
    if not config.key:
        return matcher, None
    # A key that matches only in a copy goes as a whole, unless the table has a row of it that no longer matches.
    in_old_versions = (matcher.keys_of(rows, own) for rows, own in matching_old_rows(context.draft.base, matcher))
    in_copies = pl.concat([in_table[0], *in_old_versions, *CopyScrubber(context, matcher).keys_in_copies()]).unique()
    for rows in _table_rows(context, config.key) if in_copies.height else ():
        in_copies = in_copies.join(matcher.keys_of(rows), config.key, how="anti")
    keys = pl.concat([*in_table, in_copies]).drop_nulls().unique()
    return replace(matcher, keys=keys if has_identifying_key(config) else None), keys


def matching_old_rows(snapshot: Snapshot, matcher: RowMatcher) -> Iterator[tuple[pl.DataFrame, Columns]]:
    """Those in the data files that the latest version lacks: of earlier versions, and of loads that crashed."""
    current = {file.name for file in snapshot.files}
    for path in sorted(snapshot.folder.glob(DATA_FILE_GLOB)):
        for rows in readable_batches(path) if path.name not in current else ():
            own = {name: Column(name) for name in rows.columns}
            found = matcher.matches_unprepared(rows, own, _changed_steps(matcher))
            if found.any():
                yield rows.filter(found), own


def _changed_steps(matcher: RowMatcher) -> list[dict[str, PrepareSteps]]:
    """Today's preparation, if some rows were loaded under another."""
    today = matcher.config.preparation
    return [today] if today and any(steps != today for steps in matcher.preparations) else []


def waiting_files(dataset: DatasetSpec) -> list[Path]:
    """Whatever lies in the dropzone and has not been put away, whether or not a load would take it."""
    put_away = set(archived_files(dataset))
    paths = (path for path in sorted(dataset.dropzone.rglob("*")) if path.is_file() and path not in put_away)
    return [path for path in paths if path.name not in _TOOL_FILES and not _is_report(path)]


def _is_report(path: Path) -> bool:
    return path.parent.name == "rejected" and path.name.endswith(REPORT_SUFFIX)


def all_columns(snapshot: Snapshot) -> Columns:
    """An undo may have taken a column from the table, and left it in kept files and backups."""
    columns = snapshot.ledger.all_loaded_columns()
    for backup in backups_in_snapshot(snapshot):
        columns |= backup.snapshot().columns
    return columns | snapshot.columns


def all_steps(context: ChangeContext) -> list[dict[str, PrepareSteps]]:
    """Each set of preparation steps that the dataset has or had."""
    ledger = context.draft.base.ledger
    texts = {*ledger.entries().select("settings").unique().collect().to_series()}
    texts |= {
        context.dataset.config.read_settings_json,
        *([ledger.state.replay.settings] if ledger.state.replay else []),
    }
    return list(map(preparation_steps_in, texts))


def _table_rows(context: ChangeContext, names: list[str] | None) -> Iterator[pl.DataFrame]:
    """One data file at a time: the named columns and the batch, or all."""
    for part in context.draft.parts():
        rows = context.draft.scan(part)
        wanted = [name for name in rows.collect_schema() if names is None or name in (*names, BATCH)]
        yield rows.select(wanted).collect()


def _quotes(report: Report, text: TextSearch) -> bool:
    quoting = [message.message for message in report.all_messages() if message.quotes_values]
    return bool(quoting) and text.verdict([pl.Series(quoting)]) is TextVerdict.FOUND
