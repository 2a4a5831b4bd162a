"""Takes many small files in one step, where one by one they would load without a remark."""

from collections.abc import Sequence
from datetime import date

import polars as pl
from polars.exceptions import PanicException

from dataset_platform.conform.constraints import default_values, fill_defaults
from dataset_platform.conform.file import ConformResult, ConformTarget, conform
from dataset_platform.loading.deliveries.loaded_files import LoadItem
from dataset_platform.loading.file_loader import FileLoader, added_column_values
from dataset_platform.loading.streaming_writer import is_stored_unseen
from dataset_platform.readers.csv.multi_file import read_as_one
from dataset_platform.schema.columns import BATCH, LINE
from dataset_platform.store.reports.report import RowCounts
from dataset_platform.store.spool import Spool

FEWEST = 8
MOST_BYTES = 16 * 2**20
LARGEST_FILE = 2**20


def may_go_together(intake: FileLoader, items: Sequence[LoadItem]) -> bool:
    config = intake.dataset.config
    may_supersede = config.mode == "append" and (config.load.supersede or intake.request.force)
    if intake.draft.ledger_state.blocklist:
        return False
    return len(items) >= FEWEST and is_stored_unseen(config) and not may_supersede and not intake.observe


def take_together(intake: FileLoader, items: Sequence[LoadItem], batches: Sequence[int]) -> bool:
    """Fills their reports. If not, nothing has changed."""
    draft, sizes = intake.draft, [item.file.size for item in items]
    if not intake.has_taken or sum(sizes) > MOST_BYTES or max(sizes) > LARGEST_FILE:
        return False
    result = ConformResult(Spool(intake.workspace.scratch), Spool(intake.workspace.scratch))
    try:
        if not (counts := _conform(intake, items, result)):
            return False
        rows = pl.concat(result.rows.chunks()).drop(LINE)
        rows = rows.with_columns(fill_defaults(default_values(intake.dataset.config, draft.columns), rows.columns))
        draft.add_rows([rows.hstack(_stamps(intake, items, batches, counts))])
    finally:
        result.rows.clear()
        result.quarantined.clear()
    for item, batch, count in zip(items, batches, counts, strict=True):
        report = item.report
        report.status, report.batch, report.rows = "loaded", batch, RowCounts(read=count, inserted=count)
        report.columns, report.extra_columns, report.missing_columns = (
            list(result.columns),
            result.extra_columns,
            result.missing_columns,
        )
    intake.widest = max(intake.widest, len(result.column_names))
    return True


def _conform(intake: FileLoader, items: Sequence[LoadItem], result: ConformResult) -> list[int] | None:
    """Each file's number of rows. Whatever goes wrong here happens again when they go one by one, and is told then."""
    draft, config, files = intake.draft, intake.dataset.config, [item.file for item in items]
    proven = draft.ledger_state.proven
    intake.request.progress(f"Reading {files[0].name} and {len(files) - 1:,} more")
    try:
        held = {file: file.path.read_bytes() for file in files}
        if not all(file.is_unchanged() for file in files):
            return None
        draft.originals.add_contents({file.sha256: data for file, data in held.items() if intake.keeps_original(file)})
        if not (alike := read_as_one([(file.name, data) for file, data in held.items()], config.source.format)):
            return None
        reading, counts = alike
        # No file may lean on what another one of the group proves.
        if any(len(ways) > 1 or (reading.decimal_point_implied and "comma" in ways) for ways in proven.values()):
            return None
        conform(reading, ConformTarget(config, draft.columns, proven, intake.request.mapped), result, lambda _: None)
        is_known = all(draft.columns.get(name) == column for name, column in result.columns.items())
        proves_nothing_new = all(proven.get(name) == (way,) for name, way in result.inferred_formats.items())
        if result.errors or result.notes or not is_known or not proves_nothing_new:
            return None
        return counts
    except (Exception, PanicException):
        return None


def _stamps(intake: FileLoader, items: Sequence[LoadItem], batches: Sequence[int], counts: list[int]) -> pl.DataFrame:
    dataset = intake.dataset
    own: dict[str, list[object]] = {
        "file_name": [item.file.name for item in items],
        "file_date": [item.day(dataset.timezone) for item in items],
    }
    added = added_column_values(dataset, "", date.min, intake.report.started_at)
    per_file = pl.DataFrame({BATCH: pl.Series(batches, dtype=pl.Int64)}).with_columns(
        (pl.Series(own[name]) if name in own else value).alias(name) for name, value in added.items()
    )
    return per_file[pl.int_range(len(items), eager=True).repeat_by(pl.Series(counts)).explode()]
