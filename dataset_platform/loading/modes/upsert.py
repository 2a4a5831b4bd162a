"""Mode upsert: an incoming row overwrites the stored row of its key, or is inserted if there is none.

Each data file that holds a changed row is rewritten on its own, so memory does not grow with the table.
"""

import polars as pl

from dataset_platform.conform.constraints import default_values
from dataset_platform.conform.row_errors import RowErrors
from dataset_platform.errors import Finding, Rejected
from dataset_platform.loading.modes.merge import (
    STORED_ROW,
    comparable_rows,
    insert_unmatched,
    one_row_per_key,
    stored_matches,
    updated_at_column,
)
from dataset_platform.loading.modes.strategy import IncomingBatch, ModeStrategy
from dataset_platform.schema.columns import LINE
from dataset_platform.store.pending_rows import TablePart
from dataset_platform.store.reports.report import RowCounts

_IS_UPDATED = "_is_updated"


class Upsert(ModeStrategy):
    """Keeps the newest row of each key. A row that equals the stored one, or is older, is skipped."""

    def apply(self, batch: IncomingBatch) -> RowCounts:
        rows = comparable_rows(batch)
        keys = one_row_per_key(batch, rows, keep="last")
        matched_lines = keys[LINE].clear()
        errors = RowErrors()
        updated = 0
        for part, pairs in stored_matches(batch, keys):
            matched_lines.append(pairs[LINE])
            updated += _update_part(batch, part, pairs, rows, errors)
        is_repeated = matched_lines.is_duplicated()
        if is_repeated.any():
            fix = "Upsert needs one row per key. Change load.key, or load once in replace mode."
            line = matched_lines.filter(is_repeated)[0]
            raise Rejected(Finding("its key stands in several stored rows", line, fix=fix))
        inserted = insert_unmatched(batch, rows, keys, matched_lines, errors)
        return RowCounts(inserted=inserted, updated=updated, skipped=batch.rows.count - inserted - updated)

    def delete(self, batch: IncomingBatch, condition: pl.Expr) -> RowCounts:
        return RowCounts(deleted=batch.pending.remove_rows(condition))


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
    updated_at = updated_at_column(batch)
    cursor = batch.cursor_column
    if updated_at and updated_at in new_values:
        is_updated &= pl.col(updated_at).is_null() | (new_values[updated_at] >= pl.col(updated_at)).fill_null(False)
    elif not updated_at and cursor and cursor in new_values:
        is_updated &= (new_values[cursor] >= pl.col(cursor)).fill_null(True)
    return is_updated
