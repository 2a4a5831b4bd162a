"""What a load would do. It is the load itself, run in a temporary folder and never committed."""

import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl
from pydantic import BaseModel, ConfigDict, Field

from dataset_platform.config.models.source import FilesSource
from dataset_platform.config.project import DatasetSpec
from dataset_platform.conform.file import ConformResult
from dataset_platform.conform.row_errors import values_as_text
from dataset_platform.errors import ConfigError, PlatformError, Rejected
from dataset_platform.loading.deliveries.files import FileAttempt
from dataset_platform.loading.deliveries.loaded_files import LoadItem
from dataset_platform.loading.deliveries.missing_files import awaited_files
from dataset_platform.loading.deliveries.watched_files import WatchedFiles
from dataset_platform.loading.file_loader import FileLoader
from dataset_platform.loading.outcome import conclude
from dataset_platform.loading.request import LoadRequest, check_request, in_requested_mode
from dataset_platform.loading.rows_attempt import rows_attempt
from dataset_platform.loading.schema_evolution import LossyTypeChange
from dataset_platform.loading.write import Attempt
from dataset_platform.readers.byte_source import ByteSource
from dataset_platform.readers.formats import detect_format
from dataset_platform.readers.json.codec import json_as_text
from dataset_platform.readers.parsed_file import ParsedFile
from dataset_platform.sources.files.listing import list_files
from dataset_platform.sources.files.source_file import SourceFile, named_file
from dataset_platform.sources.files.watched_folder import RemoteFile, WatchedFolder, open_watched_folder, preview_sample
from dataset_platform.store.pending_commit import PendingCommit
from dataset_platform.store.reports.rejected_files import read_rejected_files
from dataset_platform.store.reports.report import CheckResult, FileReport, Message, Report, ReportStatus, RowCounts
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.store.workspace import dry_run_workspace

FIRST_ROWS = 10
SAMPLE_ROWS = 50
SPREAD_ROWS = 1_000


class FileColumn(BaseModel):
    header: str
    sample: str | None
    column: str | None
    """None if it is skipped."""
    type: str | None
    """None while it has no value."""


class Table(BaseModel):
    """What a file holds. An archive has one for each of its files."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    member: str | None
    dialect: dict[str, Any]
    columns: list[FileColumn]
    first_rows: list[dict[str, str | None]]
    """As they would be stored, in text."""
    sample: pl.DataFrame = Field(exclude=True, repr=False)
    """Rows from all over the file, with their types."""


class FilePreview(FileReport):
    tables: list[Table]


class Preview(BaseModel):
    dataset: str
    mode: str
    status: ReportStatus
    rows: RowCounts
    table_rows: int | None
    is_sample: bool
    """Whether only the first rows of the source were fetched. The counts are then those of a table without rows."""
    files: list[FilePreview]
    notes: list[Message]
    checks: list[CheckResult]

    @property
    def ok(self) -> bool:
        return not any(file.errors for file in self.files)


def preview(dataset: DatasetSpec, request: LoadRequest, first_rows: int = FIRST_ROWS) -> Preview:
    dataset = in_requested_mode(dataset, request)
    check_request(dataset, request)
    snapshot, source = Snapshot(dataset.table_folder), dataset.config.source
    if request.files is not None:
        return preview_files(dataset, request, snapshot, list(map(named_file, request.files)), first_rows)
    if not isinstance(source, FilesSource):

        def pull(intake: FileLoader) -> Attempt:
            (attempt := rows_attempt(intake)).apply(sample=max(SAMPLE_ROWS, first_rows))
            return attempt

        if dataset.config.is_derived:
            return _tried(dataset, request, snapshot, pull, first_rows, is_sample=False)
        return _tried(dataset, request, snapshot.without_rows(), pull, first_rows, is_sample=True)
    with tempfile.TemporaryDirectory() as downloads, open_watched_folder(dataset, Path(downloads)) as folder:
        files = _watched_files(dataset, snapshot, folder)
        if not (remote := [file for file in files if isinstance(file, RemoteFile)]):
            return preview_files(dataset, request, snapshot, files, first_rows)
        start = preview_sample(max(remote, key=lambda file: file.modified_ns), source.format)
        return preview_files(dataset, request, snapshot.without_rows(), [start], first_rows, is_sample=True)


def preview_files(
    dataset: DatasetSpec,
    request: LoadRequest,
    snapshot: Snapshot,
    files: Sequence[SourceFile],
    first_rows: int,
    is_sample: bool = False,
) -> Preview:
    def apply(intake: FileLoader) -> Attempt:
        (attempt := FileAttempt(intake)).apply(files)
        return attempt

    return _tried(dataset, request, snapshot, apply, first_rows, is_sample)


def preview_against_schema(dataset: DatasetSpec, request: LoadRequest) -> Preview:
    """Of named files, held to the table's columns only. It tells nothing of the stored rows."""
    dataset = in_requested_mode(dataset, request)
    check_request(dataset, request)
    files, snapshot = list(map(named_file, request.files or ())), Snapshot(dataset.table_folder).without_rows()
    return preview_files(dataset, request, snapshot, files, FIRST_ROWS, is_sample=True)


def _tried(
    dataset: DatasetSpec,
    request: LoadRequest,
    snapshot: Snapshot,
    apply: Callable[[FileLoader], Attempt],
    first_rows: int,
    is_sample: bool,
) -> Preview:
    tables: dict[SourceFile, list[Table]] = {}

    def observe(item: LoadItem, content: ByteSource, reading: ParsedFile, result: ConformResult) -> None:
        tables.setdefault(item.file, []).append(_table(dataset, content, reading, result, first_rows))

    report = Report(dataset=dataset.id, started_by=request.started_by, mode=dataset.config.mode, config={})
    with dry_run_workspace(report.id) as workspace:
        intake = FileLoader(
            dataset, request, PendingCommit(snapshot, dataset.config, workspace), report, workspace, observe
        )
        intake.is_sample = is_sample
        try:
            attempt = apply(intake)
        except LossyTypeChange as change:
            reasons = " ".join(message.message for message in change.messages)
            raise PlatformError(f"A load would fail: a declared type does not fit. {reasons}") from None
        notes, report = report.notes, conclude(report, intake.draft, intake.widest, attempt.expired, None)
        for item in attempt.items:
            if item.report.status == "skipped" and item.file not in tables:  # it is worth seeing all the same
                _look_into(item, replace(intake, draft=PendingCommit(snapshot, dataset.config, workspace)))
    previews = [FilePreview(**dict(item.report), tables=tables.get(item.file, [])) for item in attempt.items]
    facts = report.model_dump(include={"dataset", "mode", "status", "rows", "table_rows", "checks"})
    return Preview(
        **facts | ({"table_rows": None} if is_sample else {}), is_sample=is_sample, files=previews, notes=notes
    )


def _watched_files(dataset: DatasetSpec, snapshot: Snapshot, folder: WatchedFolder | None) -> list[SourceFile]:
    """The new ones or, if none is, the latest."""
    listing = list_files(dataset, folder)
    watched = WatchedFiles(dataset.config, listing)
    new, waiting = watched.new_files(snapshot.ledger, read_rejected_files(dataset.table_folder))
    if folder and watched.is_union and new and (awaited := awaited_files(watched, snapshot.ledger, folder)):
        raise PlatformError(f"Nothing would load yet, since {awaited[0]} is missing but may be on its way back.")
    if not (files := new or waiting or sorted(listing.files, key=lambda file: file.modified_ns)[-1:]):
        raise ConfigError(f"No file waits for {dataset.id}. Name one: dsp preview {dataset.id} FILE")
    return files


def _look_into(item: LoadItem, intake: FileLoader) -> None:
    report = FileReport(name=item.file.name)
    with suppress(Rejected):  # its rows are stored already, so they may well clash
        intake.take(replace(item, report=report), intake.draft.ledger_state.next_batch)
    item.report.rows.read = report.rows.read
    item.report.extra_columns, item.report.missing_columns = report.extra_columns, report.missing_columns


def _table(dataset: DatasetSpec, content: ByteSource, reading: ParsedFile, result: ConformResult, count: int) -> Table:
    try:
        first = next(reading.chunks(), None)
    except Rejected:
        first = None
    samples = [_sample(column) for column in first.columns] if first else [None] * len(reading.headers)
    targets = [result.columns.get(name) for name in result.column_names] or [None] * len(reading.headers)
    columns = [
        FileColumn(
            header=header,
            sample=sample,
            column=target.name if target else None,
            type=str(target.type) if target and target.type else None,
        )
        for header, sample, target in zip(reading.headers, samples, targets, strict=True)
    ]
    rows = result.rows.scan().head(count).collect() if result.rows.count else pl.DataFrame()
    text = pl.DataFrame({name: values_as_text(rows[name]) for name in result.columns if name in rows.columns})
    source = dataset.config.source
    dialect = {
        "format": source.type if content.is_pull else detect_format(content, source.format),
        "compression": content.compression,
    }
    return Table(
        member=content.member,
        dialect=dialect | reading.dialect,
        columns=columns,
        first_rows=text.to_dicts(),
        sample=_spread(result),
    )


def _spread(result: ConformResult) -> pl.DataFrame:
    rows = result.rows.scan() if result.rows.count else pl.LazyFrame()
    rows = rows.gather_every(result.rows.count // SPREAD_ROWS + 1)
    present = rows.collect_schema()
    untyped = (pl.lit(None).alias(name) for name in result.columns if name not in present)
    return rows.with_columns(untyped).select(list(result.columns)).collect(engine="streaming")


def _sample(column: pl.Series | Iterable[Any]) -> str | None:
    values = values_as_text(column.drop_nulls().head(1)) if isinstance(column, pl.Series) else map(json_as_text, column)
    return next(filter(None, values), None)
