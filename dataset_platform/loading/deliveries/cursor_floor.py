"""Tells up to which cursor value a table may lack rows on purpose.

Nothing tells a row that has expired, or was erased without a blocklist entry, from one that the cursor missed. But the
ledger has the greatest cursor value of each pull, so a row beyond those of all such batches was never loaded.
"""

import json
import math
from collections.abc import Iterator
from typing import cast

import polars as pl

from dataset_platform.loading.context import LoadContext
from dataset_platform.loading.file_loader import find_cursor_column
from dataset_platform.loading.prepared_keys import stored_reading_settings
from dataset_platform.loading.row_matching import collect
from dataset_platform.schema.columns import BATCH
from dataset_platform.store.ledger.ledger import IS_PULL, Ledger
from dataset_platform.store.ledger.state import expand_batch_ranges
from dataset_platform.store.quarantine import scan_quarantine


def _option(name: str) -> pl.Expr:
    return pl.col("options").str.json_path_match(f"$.{name}")


_IS_PULL_OF_ROWS = IS_PULL & _option("schema_sync").is_null() & _option("tombstones").is_null()


def pulled_batches(ledger: Ledger) -> set[int]:
    """The batches that have moved the cursor to where it stands, whether or not the table still has them."""
    cursor = ledger.state.cursor
    if cursor is None:
        return set()
    if cursor.batches is None:  # this includes undone pulls, which only makes the floor higher
        return set(collect(ledger.entries().filter(_IS_PULL_OF_ROWS), pl.col("batch").drop_nulls()))
    return set(expand_batch_ranges(cursor.batches))


def cursor_floor(context: LoadContext) -> float:
    """The cursor point beyond which the table has every row that was pulled. Minus infinity if it has all."""
    ledger = context.pending.base.ledger
    if ledger.state.cursor is None or ledger.state.cursor.greatest is None:
        return -math.inf
    erased = erased_up_to(ledger) if context.mode.needs_key else None
    floor = -math.inf if erased is None else erased
    return max(floor, _floor_of_batches(context)) if context.mode.only_inserts else floor


def expiry_floor(context: LoadContext) -> float:
    """The part of `cursor_floor` that expired batches set."""
    state = context.pending.base.ledger.state
    if state.cursor is None or state.cursor.greatest is None or not context.mode.only_inserts:
        return -math.inf
    return _greatest_point_in(context.pending.base.ledger, set(expand_batch_ranges(state.expired)))


def deleted_batches(context: LoadContext) -> list[int]:
    """Of the pulls, in a mode that only inserts. In other modes, the comparison brings their rows back."""
    ledger = context.pending.base.ledger
    return sorted(pulled_batches(ledger) - ledger.state.live_or_expired_batches()) if context.mode.only_inserts else []


def erased_up_to(ledger: Ledger) -> float | None:
    """The floor that erasures set if they blocked no keys: those of version 0.3.0, and those without `load.key`."""
    cursor = ledger.state.cursor
    if cursor is None or not ledger.state.erasures:
        return None
    was_compared_by_key = cursor.compared_at is not None and not cursor.row_counts
    return cursor.erased_up_to if was_compared_by_key else _greatest_point(ledger)


def _greatest_point(ledger: Ledger) -> float | None:
    """Of all rows that were pulled. The overlap also has those in the future, which the cursor does not follow."""
    cursor = ledger.state.cursor
    assert cursor
    points = ledger.overlap_rows(cursor)["point"].append(pl.Series([cursor.greatest], dtype=pl.Float64))
    return cast(float | None, points.max())


def _floor_of_batches(context: LoadContext) -> float:
    ledger = context.pending.base.ledger
    state = ledger.state
    incomplete = (pulled_batches(ledger) | state.live_or_expired_batches()) - set(state.live_batches())
    if not context.mode.needs_key:  # a key of an erased or quarantined row is known
        incomplete.update(_batches_that_lack_rows(context), _batches_with_other_cursor_values(context))
    return _greatest_point_in(ledger, incomplete)


def _greatest_point_in(ledger: Ledger, batches: set[int]) -> float:
    if not batches:
        return -math.inf
    greatest = _option("greatest").cast(pl.Float64).backward_fill().fill_null(_greatest_point(ledger))
    floor = greatest.filter(pl.col("batch").is_in(list(batches))).max().fill_null(-math.inf)
    return float(ledger.entries().filter(_IS_PULL_OF_ROWS).select(floor).collect().item())


def _batches_that_lack_rows(context: LoadContext) -> Iterator[int]:
    """Since rows were erased, or failed a check. A comparison cannot tell that a row would fail one."""
    pending = context.pending
    ledger = pending.base.ledger
    if context.config.checks or context.config.unique_columns:
        yield from collect(scan_quarantine(ledger, only_live=True), pl.col("batch").unique())
    entries = ledger.live_entries().filter(IS_PULL)
    stored = pending.scan(*pending.parts()).group_by(BATCH).len().collect(engine="streaming")
    counts = entries.filter(_IS_PULL_OF_ROWS).join(stored, left_on="batch", right_on=BATCH, how="left")
    lacking = counts["rows"] - counts["len"].fill_null(0)
    if lacking.sum() != entries.select(_option("removed").cast(pl.Int64).sum()).item():  # a backfill replaced those
        yield from counts["batch"].filter(lacking != 0)


def _batches_with_other_cursor_values(context: LoadContext) -> Iterator[int]:
    """Since the cursor's column was read with other settings."""
    config = context.config
    name = find_cursor_column(config, context.pending.columns) or getattr(config.source, "cursor", None)
    return batches_read_otherwise(context, name)


def batches_read_otherwise(context: LoadContext, name: str | None) -> Iterator[int]:
    """Those in which this column was read with other settings than today's."""
    ledger = context.pending.base.ledger
    for settings, batches in stored_reading_settings(ledger, ledger.state):
        if column_settings(settings, name) != column_settings(context.read_settings_json, name):
            yield from batches


def column_settings(settings_json: str, name: str | None) -> list[object]:
    """Of a ledger entry's settings, those that decide this column's values."""
    settings = json.loads(settings_json)
    column = settings.get("columns", {}).get(name, {})
    keys = ("type", "format", "locale", "prepare", "default")
    return [settings.get("source", {}).get("format"), *map(column.get, keys)]
