"""Matches incoming rows with stored rows by `load.key`, for the modes that have a key.

The table is read one data file at a time, and only the key columns, so memory does not grow with the table.
"""

from collections.abc import Iterator
from typing import Literal

import polars as pl

from dataset_platform.conform.constraints import required_columns
from dataset_platform.conform.row_errors import InvalidRows, RowErrors
from dataset_platform.errors import Finding, Rejected
from dataset_platform.loading.modes.strategy import IncomingBatch
from dataset_platform.schema.columns import LINE
from dataset_platform.schema.types import STRING
from dataset_platform.store.pending_rows import TablePart

STORED_ROW = "_row"
"""The position of a stored row in its part of the table."""


def comparable_rows(batch: IncomingBatch) -> pl.LazyFrame:
    """The batch's rows, with the added columns that are the key or `updated_at`, and with `null_updated_at` applied."""
    config = batch.config
    compared = {*config.key, config.load.updated_at}
    rows = batch.scan().with_columns(
        value.alias(name) for name, value in batch.added_values.items() if name in compared
    )
    name = updated_at_column(batch)
    if name is None:
        return rows
    declared = config.columns.get(name)
    is_inferred = not (declared and declared.type) and name not in batch.added_values
    if is_inferred and batch.pending.columns[name].type == STRING:
        fix = f"Declare columns.{name}.type: as a timestamp to see which values are none, or as string."
        raise Rejected(Finding("is text, which cannot tell the newest row for load.updated_at", column=name, fix=fix))
    rule = config.load.null_updated_at
    if name not in rows.collect_schema():
        return rows.clear() if rule == "drop" else rows
    if rule == "newest":
        return rows.with_columns(pl.col(name).fill_null(pl.col(name).max()))
    return rows.drop_nulls(name) if rule == "drop" else rows


def updated_at_column(batch: IncomingBatch) -> str | None:
    """`load.updated_at`, if the load's mode uses it."""
    return batch.config.load.updated_at if batch.context.mode.updates_rows else None


def one_row_per_key(batch: IncomingBatch, rows: pl.LazyFrame, keep: Literal["first", "last"]) -> pl.DataFrame:
    """The key and the line of one row for each key. Rows are ordered by `updated_at` or the cursor, then by line."""
    key = batch.config.key
    present = rows.collect_schema()
    order = [name for name in (updated_at_column(batch) or batch.cursor_column, LINE) if name and name in present]
    keys = rows.select(*dict.fromkeys([*key, *order])).collect()
    if keys.n_unique(key) < keys.height:
        keys = keys.sort(order).unique(key, keep=keep)
    return keys.select(*key, LINE)


def stored_matches(batch: IncomingBatch, keys: pl.DataFrame) -> Iterator[tuple[TablePart, pl.DataFrame]]:
    """Each part of the table that has some of `keys`, with the pairs of STORED_ROW and incoming LINE that match."""
    if keys.is_empty():
        return
    key = batch.config.key
    for part in batch.pending.parts({name: (keys[name].min(), keys[name].max()) for name in key}):
        stored_keys = batch.pending.scan(part).select(key).with_row_index(STORED_ROW)
        pairs = stored_keys.join(keys.lazy(), on=key).select(STORED_ROW, LINE).collect()
        if pairs.height:
            yield part, pairs


def has_key_in(keys: pl.DataFrame) -> pl.Expr:
    """Selects the rows that have one of these keys, as for `pending.remove_rows`."""
    if keys.width == 1:
        return pl.col(keys.columns[0]).is_in(keys.to_series().implode())
    return pl.struct(keys.columns).is_in(keys.to_struct().implode())


def insert_unmatched(
    batch: IncomingBatch, rows: pl.LazyFrame, keys: pl.DataFrame, matched_lines: pl.Series, errors: RowErrors
) -> int:
    """Insert the rows of `keys` that matched no stored row, and return their number.

    Raises InvalidRows first, if `errors` has any or if the new rows lack a required column.
    """
    new_lines = keys[LINE].filter(~keys[LINE].is_in(matched_lines.implode())).sort()
    if len(new_lines):
        check_new_rows_are_complete(batch, new_lines, errors)
    if errors:
        raise InvalidRows(errors)
    if len(new_lines) == batch.rows.count:
        batch.insert(rows)
    elif len(new_lines):
        batch.insert(rows.filter(pl.col(LINE).is_in(new_lines.implode())))
    return len(new_lines)


def check_new_rows_are_complete(batch: IncomingBatch, lines: pl.Series, errors: RowErrors) -> None:
    """A file that only updates rows may lack a required column. Add an error for each of its new rows then."""
    present = {*batch.scan().collect_schema(), *batch.added_values}
    for name, why_required in required_columns(batch.config).items():
        if name not in present:
            reason = f"is a new row, the file has no column {name}, and {why_required}"
            errors.add_all(lines.clear(len(lines)), lines, None, reason)
