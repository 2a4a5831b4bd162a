"""Reading the catalog, tables, reports and the audit trail. Nothing here changes a table.

The functions that take `audit_as`, the name of a command, put a read of sensitive rows on the audit trail first.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from datetime import datetime
from typing import TYPE_CHECKING, Any, get_args

import polars as pl

from dataset_platform.api.caller import Caller
from dataset_platform.catalog.batches import Batch, list_batches, scan_batches
from dataset_platform.catalog.describe import describe_with_problems
from dataset_platform.catalog.profile import Profile, profile_table
from dataset_platform.catalog.search import CatalogFilter, search_catalog
from dataset_platform.catalog.status.finder import ProblemFinder
from dataset_platform.config.project import DatasetSpec, ProjectConfig
from dataset_platform.errors import ConfigError
from dataset_platform.loading.quarantine import open_quarantined_rows
from dataset_platform.schema.columns import Column
from dataset_platform.store.audit import AuditAction, AuditEvent, audit_read, read_audit_events
from dataset_platform.store.delta.delta_log import available_versions
from dataset_platform.store.quarantine import scan_quarantine
from dataset_platform.store.reports.report import Report
from dataset_platform.store.reports.report_store import ReportStore
from dataset_platform.store.snapshot import Snapshot, folder_to_read, table_to_read
from dataset_platform.store.workspace import LOAD_ID_PATTERN

if TYPE_CHECKING:
    from dataset_platform.catalog.diff import DatasetDiff


def describe(dataset: DatasetSpec) -> dict[str, Any]:
    """A dataset's catalog entry: its settings, size, columns, status and open problems."""
    return describe_with_problems(dataset, ProblemFinder(dataset.project))


def search(project: ProjectConfig, datasets: Iterable[DatasetSpec], filters: CatalogFilter) -> list[dict[str, Any]]:
    """The catalog entries of those datasets that match."""
    finder = ProblemFinder(project)
    return [describe_with_problems(dataset, finder) for dataset in search_catalog(datasets, filters)]


def snapshot(dataset: DatasetSpec) -> Snapshot:
    """The latest version of the table, to read from."""
    return table_to_read(dataset)


def snapshot_at(dataset: DatasetSpec, version: int) -> Snapshot | None:
    """An earlier version of the table, or None if it has been cleaned up."""
    folder = folder_to_read(dataset.project, dataset.id)
    return Snapshot(folder, version) if version in available_versions(folder) else None


def columns(dataset: DatasetSpec) -> list[Column]:
    return list(snapshot(dataset).columns.values())


def batches(dataset: DatasetSpec) -> list[Batch]:
    return list_batches(snapshot(dataset))


def scan(
    dataset: DatasetSpec,
    caller: Caller,
    *,
    batches: Iterable[int] | None = None,
    latest: int | None = None,
    as_of: int | None = None,
    sample: int | None = None,
    audit_as: str | None = None,
) -> pl.LazyFrame:
    """The table, now or `as_of` a batch, narrowed to some `batches`, the `latest` ones or a random `sample`."""
    _audit(dataset, caller, audit_as)
    return scan_batches(folder_to_read(dataset.project, dataset.id), batches, latest, as_of, sample)


def first_rows(dataset: DatasetSpec, caller: Caller, count: int, *, audit_as: str | None = None) -> pl.LazyFrame:
    _audit(dataset, caller, audit_as)
    return snapshot(dataset).scan().head(count)


def profile(dataset: DatasetSpec, caller: Caller, *, audit_as: str | None = None) -> Profile:
    """The statistics of each column. The first call after the rows have changed reads the whole table."""
    _audit(dataset, caller, audit_as)
    return profile_table(snapshot(dataset), caller.progress)


def quarantined_rows(
    dataset: DatasetSpec, caller: Caller, *, include_closed: bool = False, audit_as: str | None = None
) -> pl.LazyFrame:
    """One row for each error of a quarantined row."""
    _audit(dataset, caller, audit_as)
    table = snapshot(dataset)
    if include_closed:
        return scan_quarantine(table.ledger, only_live=False)
    return open_quarantined_rows(dataset.config, table)


def query(project: ProjectConfig, caller: Caller, sql: str) -> AbstractContextManager[Iterator[pl.DataFrame]]:
    """The result of one SELECT over datasets, in at least one block. Reading sensitive datasets is always audited."""
    from dataset_platform.catalog.sql import query_datasets  # imports DuckDB

    return query_datasets(project, sql, caller.started_by)


def diff(
    dataset: DatasetSpec,
    caller: Caller,
    *,
    against: str | None = None,
    backup: str | None = None,
    as_of: int | None = None,
    key: Sequence[str] | None = None,
    ignore: Sequence[str] = (),
    rows: int = 0,
) -> "DatasetDiff":
    """How the table differs from another version, with some `rows` as examples. For a sensitive one it is audited."""
    from dataset_platform.catalog.diff import diff_dataset  # imports PyArrow

    _audit(dataset, caller, "diff")
    caller.progress("Comparing")
    return diff_dataset(dataset, against=against, backup=backup, as_of=as_of, key=key, ignore=ignore, examples=rows)


def history(
    dataset: DatasetSpec,
    *,
    status: str | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
    file: str = "",
    by: str = "",
) -> Iterator[Report]:
    """The dataset's reports, newest first, including running loads. `file` and `by` match any part of a name."""
    for report in ReportStore(dataset.table_folder).reports():
        if since and report.started_at < since.astimezone():
            return
        if until and report.started_at >= until.astimezone():
            continue
        if file and not any(_contains(file_report.name, file) for file_report in report.files):
            continue
        if status in (None, report.status) and _contains(str(report.started_by), by):
            yield report


def report(dataset: DatasetSpec, load_id: str) -> Report | None:
    """The report of one run, which may still be running. None if there is none, or it is damaged."""
    if not LOAD_ID_PATTERN.fullmatch(load_id):
        return None
    store = ReportStore(dataset.table_folder)
    unsaved = next((report for report in store.unsaved_reports() if report.id == load_id), None)
    try:
        return store.report(load_id) or unsaved
    except ValueError:
        return None


def audit_trail(
    project: ProjectConfig,
    *,
    dataset_id: str | None = None,
    actions: Sequence[str] = (),
    by: str = "",
    outcome: str | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
) -> Iterator[AuditEvent]:
    """The audit events that match, newest first. `by` matches any part of a name."""
    for action in actions:
        if action not in get_args(AuditAction):
            raise ConfigError(f'--action "{action}" is not one of {", ".join(get_args(AuditAction))}.')
    for event in read_audit_events(project.lake, since, until):
        if dataset_id is not None and dataset_id.lower() not in map(str.lower, event.datasets):
            continue
        if actions and event.action not in actions:
            continue
        if outcome in (None, event.outcome) and _contains(f"{event.via} {event.by}", by):
            yield event


def _audit(dataset: DatasetSpec, caller: Caller, command: str | None) -> None:
    if command:
        audit_read("show", [dataset], caller.started_by, command)


def _contains(text: str, part: str) -> bool:
    return part.casefold() in text.casefold()
