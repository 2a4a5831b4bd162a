"""Fast path: loads many small delimited files with one header as if they were one file.

It declines any group whose files would not all load one by one without an error, a note or a change of schema. The
caller then tries smaller groups, and in the end loads the remaining files alone.
"""

from collections.abc import Sequence
from contextlib import closing
from datetime import date
from typing import TypeVar

import polars as pl
from polars.exceptions import PanicException

from dataset_platform import log
from dataset_platform.config.fast_paths import FastPath, is_allowed
from dataset_platform.conform.constraints import default_values, fill_defaults
from dataset_platform.conform.file import ConformedFile
from dataset_platform.conform.inference.evidence import OPPOSITE, files_without_proof
from dataset_platform.loading.conformed_rows import ConformedRows
from dataset_platform.loading.context import LoadContext
from dataset_platform.loading.delivery import LoadItem
from dataset_platform.loading.drift import repeats_latest_drift
from dataset_platform.loading.file_loader import FileLoader, added_column_values
from dataset_platform.loading.modes import STRATEGIES
from dataset_platform.readers.byte_source import is_pgp_message
from dataset_platform.readers.csv.multi_file import read_as_one
from dataset_platform.readers.parsed_file import ParsedFile
from dataset_platform.schema.columns import BATCH, LINE
from dataset_platform.sources.files.source_file import SourceFile
from dataset_platform.store.ledger.state import LedgerState
from dataset_platform.store.pending_commit import PendingCommit
from dataset_platform.store.reports.report import RowCounts

MIN_FILES = 8
MAX_GROUP_BYTES = 16 * 2**20
MAX_FILE_BYTES = 2**20

_Item = TypeVar("_Item", bound=LoadItem)


def is_eligible(loader: FileLoader, items: Sequence[LoadItem]) -> bool:
    """Whether the load and the number of files allow the fast path. `load_as_group` may still decline."""
    context = loader.context
    if len(items) < MIN_FILES or items[0].replayed_entry or items[0].options:
        return False
    may_supersede = context.mode.appends and context.request.force
    if may_supersede or loader.observer or context.blocklists:
        return False
    return STRATEGIES[context.mode.name].inserts_every_row and is_allowed(FastPath.SMALL_FILES, context.config)


def halves(items: Sequence[_Item]) -> tuple[Sequence[_Item], Sequence[_Item]]:
    middle = len(items) // 2
    return items[:middle], items[middle:]


def load_as_group(loader: FileLoader, items: Sequence[LoadItem], batches: Sequence[int]) -> bool:
    """Load each file under its batch number, and fill the reports. False if it declines: no row is written then."""
    context = loader.context
    pending = context.pending
    sizes = [item.source.size for item in items]
    if not loader.has_loaded or sum(sizes) > MAX_GROUP_BYTES or max(sizes) > MAX_FILE_BYTES:
        return False
    with log.step("load small files", files=len(items)), closing(ConformedRows(context.workspace.scratch)) as rows:
        row_counts = _read_group(loader, items, batches, rows)
        log.debug("fast path", name="small_files", taken=bool(row_counts))
        if not row_counts:
            return False
        frame = pl.concat(rows.valid.chunks()).drop(LINE)
        frame = frame.with_columns(fill_defaults(default_values(context.config, pending.columns), frame.columns))
        pending.add_rows([frame.hstack(_stamps(context, items, batches, row_counts))])
    for item, batch, row_count in zip(items, batches, row_counts, strict=True):
        report = item.report
        report.status = "loaded"
        report.batch = batch
        report.rows = RowCounts(read=row_count, inserted=row_count)
        report.columns = list(rows.file.columns)
        report.extra_columns = rows.file.extra_columns
        report.missing_columns = rows.file.missing_columns
    loader.max_columns_read = max(loader.max_columns_read, len(rows.file.column_names))
    return True


def _read_group(
    loader: FileLoader, items: Sequence[LoadItem], batches: Sequence[int], rows: ConformedRows
) -> list[int] | None:
    """Conform the files into `rows`. Returns each file's number of rows, or None to decline.

    Any error only declines. It happens again when its file is loaded alone, and is reported then.
    """
    context = loader.context
    pending = context.pending
    known_formats = pending.ledger_state.inferred_formats
    files = [item.source for item in items if isinstance(item.source, SourceFile)]
    context.request.progress(f"Reading {files[0].name} and {len(files) - 1:,} more")
    try:
        contents = {file: file.path.read_bytes() for file in files}
        if not all(file.is_unchanged() for file in files) or any(map(is_pgp_message, contents.values())):
            return None
        if loader.keeps_original(items[0]):
            pending.originals.add_contents({file.sha256: data for file, data in contents.items()})
        named_contents = [(file.name, data) for file, data in contents.items()]
        group = read_as_one(named_contents, context.config.source.format, loader.conform_target().known_headers)
        if not group:
            return None
        parsed, row_counts = group
        # A format inferred from one file must not resolve an ambiguity in another.
        for formats in known_formats.values():
            if len(formats) > 1 or (parsed.decimal_point_implied and "comma" in formats):
                return None
        rows.read(parsed, loader.conform_target())
    except (Exception, PanicException):
        return None
    result = rows.file
    keeps_schema = all(pending.columns.get(name) == column for name, column in result.columns.items())
    keeps_formats = all(known_formats.get(name) == (format_,) for name, format_ in result.inferred_formats.items())
    keeps_schema &= repeats_latest_drift(result, pending.ledger_state.drift)
    if result.errors or result.notes or not keeps_schema or not keeps_formats:
        return None
    if not _has_uniform_formats(result, parsed, pending.ledger_state):
        return None
    _record_assumptions(pending, result, parsed, batches, row_counts)
    return row_counts


def _has_uniform_formats(result: ConformedFile, parsed: ParsedFile, state: LedgerState) -> bool:
    """Whether each file alone would read its ambiguous values as the group does, and would disprove nothing."""
    if any(result.refuted_formats.get(known.column) == known.convention for known in state.assumptions):
        return False
    if not result.ambiguous_parsers:
        return True
    known_formats = {format_ for formats in state.inferred_formats.values() for format_ in formats}
    if parsed.decimal_point_implied:
        known_formats.add("point")
    all_formats = known_formats | result.shown_formats
    has_conflict = any(OPPOSITE.get(format_) in all_formats for format_ in all_formats)
    return not has_conflict and known_formats >= set(result.assumed_formats.values())


def _record_assumptions(
    pending: PendingCommit, result: ConformedFile, parsed: ParsedFile, batches: Sequence[int], row_counts: list[int]
) -> None:
    """Record for each file what loading it alone would have had to assume."""
    if not result.ambiguous_parsers:
        return
    chunks = list(parsed.chunks())
    batch_of_row = pl.Series(batches).repeat_by(pl.Series(row_counts)).explode().drop_nulls()
    formats = result.assumed_formats | result.inferred_formats
    for position, parser in result.ambiguous_parsers.items():
        name = result.column_names[position]
        text = pl.concat([pl.Series(chunk.columns[position]) for chunk in chunks])
        for batch in sorted(files_without_proof(parser, text, batch_of_row) if name in formats else ()):
            pending.record_assumptions(batch, {name: formats[name]})


def _stamps(
    context: LoadContext, items: Sequence[LoadItem], batches: Sequence[int], row_counts: list[int]
) -> pl.DataFrame:
    """The batch number and the added columns of every row of the group."""
    dataset = context.dataset
    values_by_file: dict[str, list[object]] = {
        "file_name": [item.source.name for item in items],
        "file_date": [item.day(dataset.timezone) for item in items],
    }
    per_file = pl.DataFrame({BATCH: pl.Series(batches, dtype=pl.Int64)})
    for name, shared_value in added_column_values(dataset, "", date.min, context.report.started_at).items():
        values = pl.Series(values_by_file[name]) if name in values_by_file else shared_value
        per_file = per_file.with_columns(values.alias(name))
    return per_file[pl.int_range(len(items), eager=True).repeat_by(pl.Series(row_counts)).explode()]
