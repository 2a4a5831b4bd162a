"""Records the keys that left a table on purpose without being blocked: with a deleted batch, or by an old erasure.

The first comparison of all keys after such a change takes each missing key below the cursor's floor for one of them.
Their hashes commit beside the cursor's overlap, with a count of 0. Any key that is missing later was missed.
"""

import math

import polars as pl

from dataset_platform.errors import Advice, PlatformError
from dataset_platform.loading.context import LoadContext
from dataset_platform.loading.deliveries.cursor_floor import column_settings, deleted_batches, erased_up_to
from dataset_platform.sources.pulls.increment import row_hashes
from dataset_platform.store.ledger.fingerprints import digest
from dataset_platform.store.ledger.state import OVERLAP_ROWS_SCHEMA
from dataset_platform.store.reports.report_store import ReportStore
from dataset_platform.text import counted

IS_LEFT_OUT_KEY = pl.col("count") == 0
"""Selects the record's rows among the overlap rows."""
START_OVER = Advice("full", "To load them all, repeat any erasure of this dataset. Then, to start over")


def stored_record(context: LoadContext) -> pl.DataFrame | None:
    """The record, which is empty if no key has left. None if it has yet to be made, or is outdated."""
    marker = _marker(context)
    if marker is None:
        return pl.DataFrame(schema=OVERLAP_ROWS_SCHEMA)
    ledger = context.pending.base.ledger
    record = ledger.overlap_rows(ledger.state.cursor).filter(IS_LEFT_OUT_KEY)
    return record if marker in record["hash"] else None


def new_record(context: LoadContext, keys: pl.DataFrame) -> pl.DataFrame:
    hashes = pl.Series("hash", [_marker(context)], pl.UInt64).append(_hashes(keys)).unique()
    rows = hashes.to_frame().with_columns(point=-math.inf, count=0)
    return rows.select(list(OVERLAP_ROWS_SCHEMA)).cast(pl.Schema(OVERLAP_ROWS_SCHEMA))


def is_recorded(keys: pl.DataFrame, record: pl.DataFrame) -> pl.Series:
    return _hashes(keys).is_in(record["hash"].implode())


def check_none_was_missed(context: LoadContext, keys: pl.DataFrame, blocked_count: int) -> None:
    """Before there is a record, raise PlatformError if more keys are missing than rows have left."""
    if missed := _count_missed(context, keys, blocked_count):
        raise PlatformError(
            f"The table lacks {counted(keys.height, 'row')} behind the cursor, which missed at least {missed:,} of "
            "them. Nothing tells those from the rows of a deleted batch, or of an erasure that blocked no keys.",
            advice=[START_OVER, Advice("force", "To go on without them", "use refresh --force")],
        )


def _count_missed(context: LoadContext, keys: pl.DataFrame, blocked_count: int) -> int:
    """The source's rows that the blocklist keeps out account for erased ones."""
    if keys.is_empty():
        return 0
    ledger = context.pending.base.ledger
    is_deleted = pl.col("batch").is_in(deleted_batches(context))
    removed = sum(entry.rows for entry in ledger.find_entries(is_deleted))
    if erased_up_to(ledger) is not None:
        reports = ReportStore(context.pending.base.folder).reports()
        erased = [report.rows.deleted for report in reports if report.action == "erase" and report.version is not None]
        if len(erased) < ledger.state.erasures:  # a report is lost
            return 0
        removed += max(sum(erased) - blocked_count, 0)
    return max(keys.height - removed, 0)


def _marker(context: LoadContext) -> int | None:
    """A hash in the record that stands for what has left, and for how keys are read. None if nothing has left."""
    erased = erased_up_to(context.pending.base.ledger)
    deleted = deleted_batches(context)
    if erased is None and not deleted:
        return None
    stored = context.pending.columns
    settings = context.read_settings_json
    key = [
        (name, name in stored and str(stored[name].type), column_settings(settings, name))
        for name in context.config.key
    ]
    return int(digest(f"{erased} {deleted} {key}", 15), 16)


def _hashes(keys: pl.DataFrame) -> pl.Series:
    return row_hashes(keys, keys.columns, are_records=False)
