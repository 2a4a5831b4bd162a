"""Runs a mode's strategy on a batch, with what all modes share: unique columns, row checks and quarantine."""

import math
from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from dataset_platform.conform.row_errors import InvalidRows, RowErrors
from dataset_platform.errors import Finding, Rejected
from dataset_platform.loading.modes.scd2_versions import IS_CURRENT
from dataset_platform.loading.modes.strategy import IncomingBatch, ModeStrategy
from dataset_platform.schema.columns import BATCH, LINE, Column
from dataset_platform.store.partitions import (
    COUNT,
    count_keys,
    detached,
    in_line_order,
    later_occurrences,
    line_partitions,
    partition_by_key,
)
from dataset_platform.store.pending_rows import value_ranges
from dataset_platform.store.reports.report import RowCounts
from dataset_platform.store.spool import Spool

IS_TAKEN = "is in the table already, and the column is unique"
IS_REPEATED = "occurs more than once, and the column is unique"
UNIQUE_FIX = "To update such rows or skip them, use upsert or insert_new."
_IN_OTHER_BATCH = "_in_other_batch"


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
    columns = list(dict.fromkeys([name, *key]))
    repeats = Spool(batch.scratch)
    try:
        for chunk in _written_repeats(batch, name, columns):
            repeats.add(chunk)
        if not repeats.count:
            return
        errors = RowErrors()
        fix = None if key else UNIQUE_FIX
        for rows in _rows_to_blame(batch, repeats, name, columns):
            errors.add(rows[_IN_OTHER_BATCH], rows[name], rows[LINE], name, IS_TAKEN, fix)
            errors.add(~rows[_IN_OTHER_BATCH], rows[name], rows[LINE], name, IS_REPEATED, fix)
            batch.limit_errors(errors)
        if errors:
            raise InvalidRows(errors)
        # No line is to blame: the value is a default, an added column, or comes from another file of the archive.
        value = str(next(repeats.chunks())[name][0])
    finally:
        repeats.clear()
    raise Rejected(Finding("would stand in the table twice, and the column is unique", column=name, value=value))


def _written_repeats(batch: IncomingBatch, name: str, columns: list[str]) -> Iterator[pl.DataFrame]:
    """The batch's stored rows whose value another row has too. With the column _IN_OTHER_BATCH."""
    pending = batch.pending
    is_in_batch = pl.col(BATCH) == batch.number
    is_compared = IS_CURRENT if batch.context.mode.keeps_history else pl.lit(True)
    batch_parts = pending.parts({BATCH: (batch.number, batch.number)})
    written = pending.scan(*batch_parts).filter(is_in_batch, is_compared).select(columns).drop_nulls(name)

    def others() -> Iterator[pl.DataFrame]:
        if pending.parts({BATCH: (0, batch.number - 1)}) or pending.parts({BATCH: (batch.number + 1, math.inf)}):
            parts = pending.parts(value_ranges(written.select(name)))
            yield from pending.scan(*parts).filter(~is_in_batch, is_compared).select(name).collect_batches()

    for own, chunks in partition_by_key(written.collect_batches, others, [name], batch.scratch):
        counts = count_keys(own(), [name])
        is_taken = pl.repeat(False, counts.height, eager=True)
        for chunk in chunks():
            if (taken := chunk.join(counts, on=name, how="semi")).height:
                is_taken |= counts[name].is_in(taken[name].implode())
        repeats = counts.select(name, is_taken.alias(_IN_OTHER_BATCH)).filter(is_taken | (counts[COUNT] > 1))
        for rows in own() if repeats.height else ():
            yield detached(rows.join(repeats, on=name, maintain_order="left").unique(maintain_order=True), rows.height)


def _rows_to_blame(batch: IncomingBatch, repeats: Spool, name: str, columns: list[str]) -> Iterator[pl.DataFrame]:
    """The incoming rows behind `_written_repeats`, in their order. The first row of a new value is valid."""
    if not set(columns) <= set(batch.scan().collect_schema()):
        return
    incoming = batch.scan().select(*columns, LINE).drop_nulls(name)
    lines = line_partitions(batch.scratch)
    for own, chunks in partition_by_key(incoming.collect_batches, repeats.chunks, [name], batch.scratch):
        if found := list(chunks()):
            wanted = pl.concat(found).unique(columns)
            candidates = (rows.join(wanted, on=columns, maintain_order="left") for rows in own())
            for blamed in later_occurrences(candidates, [name], pl.col(_IN_OTHER_BATCH)):
                lines.add(blamed)
    yield from in_line_order(lines)
