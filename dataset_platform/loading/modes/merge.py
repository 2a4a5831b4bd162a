"""The steps that the modes with a key are built from: match rows by `load.key`, update the matches, insert the others.

The table is read one data file at a time, and each file with a changed row is rewritten on its own. So memory does not
grow with the table.
"""

from collections.abc import Iterator
from typing import Literal, cast

import polars as pl

from dataset_platform.conform.constraints import default_values, required_columns
from dataset_platform.conform.row_errors import InvalidRows, RowErrors
from dataset_platform.errors import Finding, Rejected
from dataset_platform.loading.modes.strategy import IncomingBatch
from dataset_platform.schema.columns import LINE
from dataset_platform.schema.types import STRING
from dataset_platform.store.pending_rows import TablePart, ValueRanges

STORED_ROW = "_row"
"""The position of a stored row in its part of the table."""
_IS_UPDATED = "_is_updated"


def comparable_rows(batch: IncomingBatch) -> pl.LazyFrame:
    """The batch's rows, with the added columns that are the key or `updated_at`, and with `null_updated_at` applied."""
    config = batch.config
    compared = {*config.key, config.load.updated_at}
    rows = batch.scan().with_columns(
        value.alias(name) for name, value in batch.added_values.items() if name in compared
    )
    name = _updated_at_column(batch)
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


def _updated_at_column(batch: IncomingBatch) -> str | None:
    """`load.updated_at`, if the load's mode uses it."""
    return batch.config.load.updated_at if batch.context.mode.updates_rows else None


def one_row_per_key(batch: IncomingBatch, rows: pl.LazyFrame, keep: Literal["first", "last"]) -> pl.DataFrame:
    """The key and the line of one row for each key. Rows are ordered by `updated_at` or the cursor, then by line."""
    key = batch.config.key
    present = rows.collect_schema()
    order = [name for name in (_updated_at_column(batch) or batch.cursor_column, LINE) if name and name in present]
    keys = rows.select(*dict.fromkeys([*key, *order])).collect()
    if keys.n_unique(key) < keys.height:
        keys = keys.sort(order).unique(key, keep=keep)
    return keys.select(*key, LINE)


def stored_matches(batch: IncomingBatch, keys: pl.DataFrame) -> Iterator[tuple[TablePart, pl.DataFrame]]:
    """Each part of the table that has some of `keys`, with the pairs of STORED_ROW and incoming LINE that match."""
    if keys.is_empty():
        return
    key = batch.config.key
    for part in batch.pending.parts(key_bounds(keys.select(key))):
        stored_keys = batch.pending.scan(part).select(key).with_row_index(STORED_ROW)
        pairs = stored_keys.join(keys.lazy(), on=key).select(STORED_ROW, LINE).collect()
        if pairs.height:
            yield part, pairs


def key_bounds(keys: pl.DataFrame) -> ValueRanges:
    """For skipping the parts of a table that have none of these keys."""
    return {values.name: (values.min(), values.max()) for values in keys if values.count()}


def has_key_in(keys: pl.DataFrame) -> pl.Expr:
    """Selects the rows that have one of these keys, as for `pending.remove_rows`."""
    if keys.width == 1:
        return pl.col(keys.columns[0]).is_in(keys.to_series().implode())
    return pl.struct(keys.columns).is_in(keys.to_struct().implode())


def update_matched(
    batch: IncomingBatch, rows: pl.LazyFrame, keys: pl.DataFrame, errors: RowErrors
) -> tuple[int, pl.Series]:
    """Overwrite the stored rows that have one of `keys`, unless the incoming row is equal or older.

    Returns how many rows changed, and the incoming lines that matched a stored row. Invalid updates are added to
    `errors`. The caller must raise InvalidRows for them, as `insert_unmatched` does.
    """
    matched_lines = keys[LINE].clear()
    updated = 0
    for part, pairs in stored_matches(batch, keys):
        matched_lines.append(pairs[LINE])
        updated += _update_part(batch, part, pairs, rows, errors)
    if _line_flags(matched_lines, matched_lines).sum() < len(matched_lines):
        fix = f"Mode {batch.config.mode} needs one row per key. Change load.key, or load once in replace mode."
        line = matched_lines.filter(matched_lines.is_duplicated())[0]
        raise Rejected(Finding("its key stands in several stored rows", line, fix=fix))
    return updated, matched_lines


def insert_unmatched(
    batch: IncomingBatch, rows: pl.LazyFrame, keys: pl.DataFrame, matched_lines: pl.Series, errors: RowErrors
) -> int:
    """Insert the rows of `keys` that matched no stored row, and return their number.

    Raises InvalidRows first, if `errors` has any or if the new rows lack a required column.
    """
    new_lines = keys[LINE].filter(~_line_flags(matched_lines, keys[LINE]).gather(keys[LINE])).sort()
    if len(new_lines):
        check_new_rows_are_complete(batch, new_lines, errors)
    if errors:
        raise InvalidRows(errors)
    if len(new_lines) == batch.rows.count:
        batch.insert(rows)
    elif len(new_lines):
        batch.insert(rows.filter(pl.col(LINE).is_in(new_lines.implode())))
    return len(new_lines)


def _line_flags(lines: pl.Series, all_lines: pl.Series) -> pl.Series:
    """By line number, up to the last of `all_lines`: whether it is one of `lines`. A hash set takes far more memory."""
    flags = pl.repeat(False, cast(int, all_lines.max() or 0) + 1, eager=True)
    return flags.scatter(lines.sort(), True)


def check_new_rows_are_complete(batch: IncomingBatch, lines: pl.Series, errors: RowErrors) -> None:
    """A file that only updates rows may lack a required column. Add an error for each of its new rows then."""
    present = {*batch.scan().collect_schema(), *batch.added_values}
    for name, why_required in required_columns(batch.config).items():
        if name not in present:
            reason = f"is a new row, the file has no column {name}, and {why_required}"
            errors.add_all(lines.clear(len(lines)), lines, None, reason)


def _update_part(
    batch: IncomingBatch, part: TablePart, pairs: pl.DataFrame, rows: pl.LazyFrame, errors: RowErrors
) -> int:
    """Rewrite one part of the table if any of its rows change. Returns how many do."""
    pending = batch.pending
    config = batch.config
    incoming = rows.filter(pl.col(LINE).is_in(pairs[LINE].implode())).drop(config.key).collect()
    stored = pending.scan(part).collect()

    # Put each incoming row beside its stored row. This goes by position, because Polars cannot join map columns.
    incoming_positions = pl.Series(dtype=pl.UInt32).clear(stored.height)
    incoming_positions.scatter(pairs[STORED_ROW], incoming[LINE].search_sorted(pairs[LINE]))
    aliases = {name: f"_new_{name}" for name in incoming.columns if name != LINE}
    paired = stored.hstack(incoming.select(pl.all().gather(incoming_positions)).rename(aliases))

    new_values = _new_values(batch, aliases)
    paired = paired.with_columns(_is_updated(batch, new_values).alias(_IS_UPDATED))
    if not paired[_IS_UPDATED].any():
        return 0
    paired = paired.with_columns(
        pl.when(_IS_UPDATED).then(value).otherwise(pl.col(name)).alias(name)
        for name, value in (new_values | batch.stamps).items()
    )
    for name in new_values:
        if name in config.columns and not config.columns[name].nullable:
            reason = "has no value, and a default fills only new rows"
            errors.add(paired[_IS_UPDATED] & paired[name].is_null(), paired[name], paired[LINE], name, reason)
    if batch.on_rows_written:
        batch.on_rows_written(paired.filter(_IS_UPDATED))
    pending.remove_part(part)
    pending.add_rows([paired.select(stored.columns)])
    return int(paired[_IS_UPDATED].sum())


def _new_values(batch: IncomingBatch, aliases: dict[str, str]) -> dict[str, pl.Expr]:
    """The incoming value of each column. An empty cell that took the default when it was inserted is no change."""
    values = {name: pl.col(alias) for name, alias in aliases.items()}
    for name, default in default_values(batch.config, batch.pending.columns).items():
        if name in values:
            fill = default if batch.config.is_derived else pl.when(pl.col(name) == default).then(default)
            values[name] = values[name].fill_null(fill)
    return values


def _is_updated(batch: IncomingBatch, new_values: dict[str, pl.Expr]) -> pl.Expr:
    """Whether a stored row has an incoming row that differs from it and is not older."""
    differences = [pl.col(name).ne_missing(value) for name, value in new_values.items()]
    is_updated = pl.col(LINE).is_not_null() & pl.any_horizontal(differences or [False])
    updated_at = _updated_at_column(batch)
    cursor = batch.cursor_column
    if updated_at and updated_at in new_values:
        is_updated &= pl.col(updated_at).is_null() | (new_values[updated_at] >= pl.col(updated_at)).fill_null(False)
    elif not updated_at and cursor and cursor in new_values:
        is_updated &= (new_values[cursor] >= pl.col(cursor)).fill_null(True)
    return is_updated
