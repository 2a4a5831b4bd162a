"""Runs a mode's strategy on a batch, with what all modes share: unique columns, row checks and quarantine."""

from dataclasses import replace

import polars as pl

from dataset_platform.conform.row_errors import InvalidRows, RowErrors
from dataset_platform.errors import Finding, Rejected
from dataset_platform.loading.modes.scd2_versions import IS_CURRENT
from dataset_platform.loading.modes.strategy import IncomingBatch, ModeStrategy
from dataset_platform.schema.columns import BATCH, LINE, Column
from dataset_platform.store.reports.report import RowCounts
from dataset_platform.store.spool import Spool

IS_TAKEN = "is in the table already, and the column is unique"
IS_REPEATED = "occurs more than once, and the column is unique"
UNIQUE_FIX = "To update such rows or skip them, use upsert or insert_new."


def apply_batch(strategy: ModeStrategy, batch: IncomingBatch) -> RowCounts:
    """Write the batch to the pending commit, or raise Rejected. Returns what happened to the rows."""
    counts = strategy.before(batch)
    counts += _apply_valid_rows(strategy, batch)
    if batch.deleted is not None:
        counts += strategy.delete(batch, batch.deleted)
    counts += strategy.after(batch)
    record_deletes(batch, counts)
    return counts


def record_deletes(batch: IncomingBatch, counts: RowCounts) -> None:
    """Incremental consumers read only later batches, so they must learn of deletes in another way."""
    if counts.deleted and batch.context.mode.overwrites_rows:
        batch.pending.record_removal(batch.number)
    elif counts.deleted:
        batch.pending.start_epoch()


def _apply_valid_rows(strategy: ModeStrategy, batch: IncomingBatch) -> RowCounts:
    """Some rows prove invalid only against the table. If they are quarantined, the others are applied again."""
    rows = batch.rows
    apply = _apply_with_row_checks if batch.config.checks else _apply
    while True:
        if rows.file.errors and not rows.count and not batch.may_be_all_invalid:
            raise Rejected([*rows.file.errors, Finding("has no valid row, so none was quarantined")])
        try:
            with batch.pending.savepoint():
                return apply(strategy, batch)
        except InvalidRows as invalid:
            row_errors = invalid.row_errors.drain() if batch.config.load.on_invalid == "quarantine" else None
            if row_errors is None:
                raise
            rows.quarantine(row_errors, invalid.findings)


def _apply_with_row_checks(strategy: ModeStrategy, batch: IncomingBatch) -> RowCounts:
    from dataset_platform.checks.context import CheckContext
    from dataset_platform.checks.written_rows import WrittenRowChecker

    context = batch.context
    columns = batch.pending.columns
    if strategy.item.replayed_entry:  # a later file of the reload may bring a column that a check names
        columns = {name: Column(name) for name in batch.pending.base.columns} | columns
    check_context = CheckContext(context.dataset, batch.pending, columns, context.workspace.scratch)
    written_rows = Spool(context.workspace.scratch)
    try:
        checker = WrittenRowChecker(check_context, written_rows, context.is_sample)
        counts = _apply(strategy, replace(batch, on_rows_written=checker.on_rows_written))
        checker.evaluate(context.report, batch.name, batch.unit)
    finally:
        written_rows.clear()
    return counts


def _apply(strategy: ModeStrategy, batch: IncomingBatch) -> RowCounts:
    if not batch.rows.count:
        return RowCounts()
    counts = strategy.apply(batch)
    key = batch.config.key if batch.context.mode.needs_key else []
    for name in batch.config.unique_columns:
        if batch.pending.columns[name].type and key != [name]:
            _check_unique(batch, name, key)
    return counts


def _check_unique(batch: IncomingBatch, name: str, key: list[str]) -> None:
    """Raise InvalidRows if the rows that the batch wrote repeat a value of a unique column."""
    pending = batch.pending
    is_in_batch = pl.col(BATCH) == batch.number
    is_compared = IS_CURRENT if batch.context.mode.keeps_history else pl.lit(True)
    batch_parts = pending.parts({BATCH: (batch.number, batch.number)})
    written_rows = pending.scan(*batch_parts).filter(is_in_batch, is_compared)
    written = written_rows.select(*dict.fromkeys([name, *key])).drop_nulls(name).collect()
    if written.is_empty():
        return
    values = written[name]
    other_parts = pending.parts({name: (values.min(), values.max())})
    others = pending.scan(*other_parts).filter(~is_in_batch, is_compared).select(name)
    is_taken = values.is_in(others.join(written.lazy(), on=name, how="semi").collect()[name].implode())
    is_repeated = values.is_duplicated() & ~is_taken
    if not is_taken.any() and not is_repeated.any():
        return

    errors = RowErrors()
    fix = None if key else UNIQUE_FIX
    if set(written.columns) <= set(batch.scan().collect_schema()):
        taken = _incoming_rows(batch, written.filter(is_taken))
        reason = IS_TAKEN
        errors.add(taken[LINE].is_not_null(), taken[name], taken[LINE], name, reason, fix)
        repeated = _incoming_rows(batch, written.filter(is_repeated))
        reason = IS_REPEATED
        errors.add(~repeated[name].is_first_distinct(), repeated[name], repeated[LINE], name, reason, fix)
    if errors:
        raise InvalidRows(errors)
    # No line is to blame: the value is a default, an added column, or comes from another file of the archive.
    value = str(values.filter(is_taken | is_repeated)[0])
    raise Rejected(Finding("would stand in the table twice, and the column is unique", column=name, value=value))


def _incoming_rows(batch: IncomingBatch, values: pl.DataFrame) -> pl.DataFrame:
    """The incoming rows that have these values, with their lines and in their order."""
    rows = batch.scan().select(*values.columns, LINE)
    return rows.join(values.lazy(), on=values.columns, how="semi").sort(LINE).collect()
