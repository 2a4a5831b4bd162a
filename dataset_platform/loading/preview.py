"""Shows what a load would do. A preview is the load itself, run in a temporary folder and never committed."""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl
from pydantic import BaseModel, ConfigDict, Field

from dataset_platform.config.project import DatasetSpec
from dataset_platform.conform.row_errors import values_as_text
from dataset_platform.errors import Advice, ConfigError, PlatformError, Rejected
from dataset_platform.loading.conformed_rows import ConformedRows
from dataset_platform.loading.context import LoadContext
from dataset_platform.loading.deliveries import row_deliveries
from dataset_platform.loading.deliveries.files import FileDeliveries
from dataset_platform.loading.deliveries.watched_files import WatchedFiles, awaited_files
from dataset_platform.loading.delivery import DeliverySource, Loadable, LoadItem
from dataset_platform.loading.file_loader import FileLoader
from dataset_platform.loading.finish import final_report
from dataset_platform.loading.request import LoadRequest, check_request, in_requested_mode
from dataset_platform.loading.schema_evolution import LossyTypeChange
from dataset_platform.loading.write import write_deliveries
from dataset_platform.readers.byte_source import ByteSource, is_remainder
from dataset_platform.readers.formats import detect_format
from dataset_platform.readers.json.codec import json_as_text
from dataset_platform.readers.parsed_file import ParsedFile
from dataset_platform.sources.files.listing import list_files
from dataset_platform.sources.files.source_file import SourceFile, named_file
from dataset_platform.sources.files.watched_folder import RemoteFile, WatchedFolder, open_watched_folder, preview_sample
from dataset_platform.store.pending_commit import PendingCommit
from dataset_platform.store.reports.rejected_files import read_rejected_files
from dataset_platform.store.reports.report import CheckResult, FileReport, Message, ReportStatus, RowCounts
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.store.workspace import dry_run_workspace

FIRST_ROWS = 10
"""How many rows a preview shows by default."""
SAMPLE_ROWS = 50
"""How many rows it fetches from a database or an API, at least."""
SPREAD_ROWS = 1_000
"""The most rows in `Table.sample`."""


class FileColumn(BaseModel):
    """One header of a previewed file, and the column that it fills."""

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
    column_names: list[str] = Field(exclude=True)
    """The name that each header was given, even if the file was then rejected. Empty if the mapping failed."""
    notes: list[Message] = Field(exclude=True)
    """What the reader noted, even if the file was then rejected."""


class FilePreview(FileReport):
    """The report that a file would get, and what it holds."""

    tables: list[Table]


class Preview(BaseModel):
    """What a load would do."""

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

    def all_messages(self) -> list[Message]:
        of_files = [message for file in self.files for message in (*file.errors, *file.notes)]
        return [*of_files, *self.notes, *(result.message for result in self.checks)]


def preview(dataset: DatasetSpec, request: LoadRequest, first_rows: int = FIRST_ROWS) -> Preview:
    """Preview the request's files, or else a refresh. Of a remote source it fetches only a sample."""
    dataset = in_requested_mode(dataset, request)
    check_request(dataset, request)
    snapshot = Snapshot(dataset.table_folder)
    if request.files is not None:
        return preview_files(dataset, request, snapshot, [named_file(path) for path in request.files], first_rows)
    if dataset.config.takes_files:
        return _preview_watched_files(dataset, request, snapshot, first_rows)

    def source(loader: FileLoader) -> DeliverySource:
        return row_deliveries(loader.context, sample_rows=max(SAMPLE_ROWS, first_rows))

    if dataset.config.is_derived:
        return _dry_run(dataset, request, snapshot, source, first_rows, is_sample=False)
    return _dry_run(dataset, request, snapshot.without_rows(), source, first_rows, is_sample=True)


def preview_files(
    dataset: DatasetSpec,
    request: LoadRequest,
    snapshot: Snapshot,
    files: Sequence[SourceFile],
    first_rows: int,
    *,
    is_sample: bool = False,
) -> Preview:
    """Preview a load of these files into the table as `snapshot` has it."""
    return _dry_run(
        dataset, request, snapshot, lambda loader: FileDeliveries(loader, files), first_rows, is_sample=is_sample
    )


def preview_against_schema(dataset: DatasetSpec, request: LoadRequest) -> Preview:
    """Preview named files against the table's columns only, so that it reveals nothing about the stored rows."""
    dataset = in_requested_mode(dataset, request)
    check_request(dataset, request)
    files = [named_file(path) for path in request.files or ()]
    snapshot = Snapshot(dataset.table_folder).without_rows()
    return preview_files(dataset, request, snapshot, files, FIRST_ROWS, is_sample=True)


def _preview_watched_files(dataset: DatasetSpec, request: LoadRequest, snapshot: Snapshot, first_rows: int) -> Preview:
    with tempfile.TemporaryDirectory() as downloads, open_watched_folder(dataset, Path(downloads)) as folder:
        files = _new_or_latest_files(dataset, snapshot, folder)
        remote_files = [file for file in files if isinstance(file, RemoteFile)]
        if not remote_files:
            return preview_files(dataset, request, snapshot, files, first_rows)
        sample = preview_sample(max(remote_files, key=lambda file: file.modified_ns), dataset.config.source.format)
        return preview_files(dataset, request, snapshot.without_rows(), [sample], first_rows, is_sample=True)


def _new_or_latest_files(dataset: DatasetSpec, snapshot: Snapshot, folder: WatchedFolder | None) -> list[SourceFile]:
    listing = list_files(dataset, folder)
    watched = WatchedFiles(dataset.config, listing)
    new, waiting = watched.new_files(snapshot.ledger, read_rejected_files(dataset.table_folder))
    if folder and watched.is_union and new and (awaited := awaited_files(watched, snapshot.ledger, folder)):
        raise PlatformError(f"Nothing would load yet, since {awaited[0]} is missing but may be on its way back.")
    files = new or waiting or sorted(listing.files, key=lambda file: file.modified_ns)[-1:]
    if not files:
        advice = [Advice("preview_file", "To name one", f"run dsp preview {dataset.id} FILE")]
        raise ConfigError(f"No file waits for {dataset.id}.", advice=advice)
    return files


def _dry_run(
    dataset: DatasetSpec,
    request: LoadRequest,
    snapshot: Snapshot,
    create_source: Callable[[FileLoader], DeliverySource],
    first_rows: int,
    *,
    is_sample: bool,
) -> Preview:
    tables: defaultdict[Loadable, list[Table]] = defaultdict(list)

    def observe(item: LoadItem, content: ByteSource, parsed: ParsedFile, rows: ConformedRows) -> None:
        tables[item.source].append(_describe_table(dataset, content, parsed, rows, first_rows))

    with dry_run_workspace("preview") as workspace:
        context = LoadContext.dry_run(dataset, request, snapshot, workspace, is_sample=is_sample)
        loader = FileLoader(context, observe)
        source = create_source(loader)
        try:
            expired = write_deliveries(loader, source)
        except LossyTypeChange as change:
            reasons = " ".join(message.without_values for message in change.messages)
            raise PlatformError(f"A load would fail: a declared type does not fit. {reasons}") from None
        report = final_report(loader, expired)
        for item in source.items:
            if item.report.status == "skipped" and item.source not in tables:
                own_context = replace(context, pending=PendingCommit(snapshot, dataset.config, workspace))
                _read_skipped_item(FileLoader(own_context, observe), item)
    return Preview(
        dataset=report.dataset,
        mode=report.mode,
        status=report.status,
        rows=report.rows,
        table_rows=None if is_sample else report.table_rows,
        is_sample=is_sample,
        files=[FilePreview(**dict(item.report), tables=tables[item.source]) for item in source.items],
        notes=context.report.notes,
        checks=report.checks,
    )


def _read_skipped_item(loader: FileLoader, item: LoadItem) -> None:
    """A file that a load would skip is still worth seeing."""
    report = FileReport(name=item.source.name)
    with suppress(Rejected):  # its rows are stored already, so they may well clash
        loader.load(replace(item, report=report), loader.context.pending.ledger_state.next_batch)
    item.report.rows.read = report.rows.read
    item.report.extra_columns = report.extra_columns
    item.report.missing_columns = report.missing_columns


def _describe_table(
    dataset: DatasetSpec, content: ByteSource, parsed: ParsedFile, rows: ConformedRows, row_count: int
) -> Table:
    first_rows = rows.valid.scan().head(row_count).collect() if rows.count else pl.DataFrame()
    as_text = {name: values_as_text(first_rows[name]) for name in rows.file.columns if name in first_rows.columns}
    source = dataset.config.source
    is_internal = content.is_pull or is_remainder(content)
    dialect = {
        "format": source.type if is_internal else detect_format(content, source.format),
        "compression": content.compression,
    }
    return Table(
        member=content.member,
        dialect=dialect | parsed.dialect,
        columns=_describe_columns(parsed, rows),
        first_rows=pl.DataFrame(as_text).to_dicts(),
        sample=_evenly_spread_rows(rows),
        column_names=rows.file.column_names,
        notes=[Message.from_finding(note, content.name) for note in parsed.notes],
    )


def _describe_columns(parsed: ParsedFile, rows: ConformedRows) -> list[FileColumn]:
    try:
        first_chunk = next(parsed.chunks(), None)
    except Rejected:
        first_chunk = None
    unknown = [None] * len(parsed.headers)
    samples = [_first_value(values) for values in first_chunk.columns] if first_chunk else unknown
    columns = [rows.file.columns.get(name) for name in rows.file.column_names] or unknown
    return [
        FileColumn(
            header=header,
            sample=sample,
            column=column.name if column else None,
            type=str(column.type) if column and column.type else None,
        )
        for header, sample, column in zip(parsed.headers, samples, columns, strict=True)
    ]


def _first_value(values: pl.Series | Iterable[Any]) -> str | None:
    if isinstance(values, pl.Series):
        return next(filter(None, values_as_text(values.drop_nulls().head(1))), None)
    return next(filter(None, map(json_as_text, values)), None)


def _evenly_spread_rows(rows: ConformedRows) -> pl.DataFrame:
    sample = rows.valid.scan() if rows.count else pl.LazyFrame()
    sample = sample.gather_every(rows.count // SPREAD_ROWS + 1)
    present = sample.collect_schema()
    untyped_columns = [pl.lit(None).alias(name) for name in rows.file.columns if name not in present]
    return sample.with_columns(untyped_columns).select(list(rows.file.columns)).collect(engine="streaming")
