"""The steps that the modes with a key are built from: match rows by `load.key`, update the matches, insert the others.

Keys are matched one partition at a time, and each data file with a changed row is rewritten on its own. So memory grows
neither with the table nor with the batch.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import polars as pl

from dataset_platform.conform.constraints import default_values, required_columns
from dataset_platform.conform.row_errors import InvalidRows, RowErrors
from dataset_platform.errors import Finding, Rejected
from dataset_platform.loading.modes.strategy import IncomingBatch
from dataset_platform.schema.columns import LINE
from dataset_platform.schema.types import STRING
from dataset_platform.store.partitions import (
    Partitions,
    detached,
    has_repeats,
    in_line_order,
    join_by_line,
    line_partitions,
    partition_by_key,
    partitioned,
)
from dataset_platform.store.pending_rows import PendingRows, TablePart, ValueRanges, value_ranges

PART = "_part"
"""The position of a stored row's part in a list of the table's parts."""
STORED_ROW = "_row"
"""The position of a stored row in its part of the table."""
_POSITION = "_position"


@dataclass
class KeyMatches:
    """Where the incoming row of each key belongs. `matched` and `unmatched` are `line_partitions`."""

    parts: list[TablePart]
    matched: Partitions
    """The LINE of each row whose key is stored, with the PART and STORED_ROW of that. Only if the mode updates rows."""
    unmatched: Partitions
    """The LINE of each row with a new key."""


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
        newest = rows.select(pl.max(name)).collect(engine="streaming").to_series()
        return rows.with_columns(pl.col(name).fill_null(pl.lit(newest.item(), newest.dtype)))
    return rows.drop_nulls(name) if rule == "drop" else rows


def _updated_at_column(batch: IncomingBatch) -> str | None:
    """`load.updated_at`, if the load's mode uses it."""
    return batch.config.load.updated_at if batch.context.mode.updates_rows else None


def match_keys(batch: IncomingBatch, rows: pl.LazyFrame, keep: Literal["first", "last"]) -> KeyMatches:
    """Choose one row for each key, by `updated_at` or the cursor and then by line, and find its stored row."""
    key = batch.config.key
    present = rows.collect_schema()
    order = [name for name in (_updated_at_column(batch) or batch.cursor_column, LINE) if name and name in present]
    incoming = rows.select(*dict.fromkeys([*key, *order]))
    parts = parts_with_keys(batch, rows)
    matches = KeyMatches(parts, line_partitions(batch.scratch), line_partitions(batch.scratch))
    stored_keys = partial(located_rows, batch.pending, parts, key)
    for own, stored in partition_by_key(incoming.collect_batches, stored_keys, key, batch.scratch):
        keys = incoming.clear().collect()
        for chunk in own():
            keys = pl.concat([keys, chunk])
            if has_repeats(keys, key):
                keys = detached(keys.sort(order).unique(key, keep=keep), keys.height)
        _match_partition(batch, keys.select(*key, LINE).with_row_index(_POSITION), stored(), matches)
    return matches


def _match_partition(
    batch: IncomingBatch, keys: pl.DataFrame, stored_keys: Iterable[pl.DataFrame], matches: KeyMatches
) -> None:
    is_matched = pl.repeat(False, keys.height, eager=True)
    for chunk in stored_keys:
        pairs = join_keys(chunk, keys, batch.config.key).select(_POSITION, LINE, PART, STORED_ROW)
        matched_before = is_matched.clone()
        is_matched.scatter(pairs[_POSITION].sort(), True)
        if not batch.context.mode.updates_rows:
            continue
        if (is_matched & ~matched_before).sum() != pairs.height:
            is_repeated = pairs[_POSITION].is_duplicated() | matched_before.gather(pairs[_POSITION])
            fix = f"Mode {batch.config.mode} needs one row per key. Change load.key, or load once in replace mode."
            line = pairs.filter(is_repeated).sort(PART, STORED_ROW)[LINE][0]
            raise Rejected(Finding("its key stands in several stored rows", line, fix=fix))
        matches.matched.add(pairs.drop(_POSITION))
    matches.unmatched.add(keys.select(LINE).filter(~is_matched))


def join_keys(stored: pl.DataFrame, incoming: pl.DataFrame, key: Sequence[str]) -> pl.DataFrame:
    """An inner join. Stored rows are often ordered by their key, so that few of the incoming ones are in range."""
    values = stored[key[0]]
    if values.dtype.is_integer() and values.count():
        incoming = incoming.filter(pl.col(key[0]).is_between(values.min(), values.max()))
    return stored.join(incoming, on=key)


def parts_with_keys(batch: IncomingBatch, rows: pl.LazyFrame) -> list[TablePart]:
    """The parts of the table that may have keys of the rows."""
    pending = batch.pending
    return pending.parts(value_ranges(rows.select(batch.config.key))) if pending.row_count else []


def located_rows(
    pending: PendingRows, parts: Sequence[TablePart], columns: Sequence[str | pl.Expr], condition: pl.Expr | None = None
) -> Iterator[pl.DataFrame]:
    """Some columns of the stored rows that meet the condition, with their PART and STORED_ROW."""
    for number, part in enumerate(parts):
        rows = pending.scan(part).with_row_index(STORED_ROW)
        if condition is not None:
            rows = rows.filter(condition)
        found = rows.select(*columns, STORED_ROW, pl.lit(number, pl.UInt32).alias(PART)).collect()
        yield detached(found, part.rows if part else 0)


def key_bounds(keys: pl.DataFrame) -> ValueRanges:
    """For skipping the parts of a table that have none of these keys."""
    return value_ranges(keys.lazy())


def has_key_in(keys: pl.DataFrame) -> pl.Expr:
    """Selects the rows that have one of these keys, as for `pending.remove_rows`."""
    if keys.width == 1:
        return pl.col(keys.columns[0]).is_in(keys.to_series().implode())
    return pl.struct(keys.columns).is_in(keys.to_struct().implode())


def update_matched(batch: IncomingBatch, rows: pl.LazyFrame, matches: KeyMatches, errors: RowErrors) -> int:
    """Overwrite the matched stored rows, unless the incoming row is equal or older. Returns how many changed.

    Invalid updates are added to `errors`. The caller must raise InvalidRows for them, as `insert_unmatched` does.
    """
    pending = batch.pending
    by_part = partitioned(join_by_line(rows.drop(batch.config.key), matches.matched), pl.col(PART), batch.scratch)
    counts = []

    def updated_part(number: int) -> pl.DataFrame:
        stored = pending.scan(matches.parts[number]).collect()
        updates = _updates(batch, stored, by_part.read(number).drop(PART), errors)
        counts.append(updates.height)
        if updates.is_empty():
            return pl.DataFrame()
        pending.remove_part(matches.parts[number])
        return replace_rows(stored, updates)

    pending.add_rows(map(updated_part, by_part.numbers()))
    return sum(counts)


def insert_unmatched(batch: IncomingBatch, rows: pl.LazyFrame, matches: KeyMatches, errors: RowErrors) -> int:
    """Insert the rows that matched no stored row, and return their number.

    Raises InvalidRows first, if `errors` has any or if the new rows lack a required column.
    """
    lines = matches.unmatched
    check_new_rows_are_complete(batch, lines, errors)
    if errors:
        raise InvalidRows(errors)
    if lines.count:
        batch.insert(rows, None if lines.count == batch.rows.count else lines)
    return lines.count


def check_new_rows_are_complete(batch: IncomingBatch, lines: Partitions, errors: RowErrors) -> None:
    """A file that only updates rows may lack a required column. Add an error for each of its new rows then."""
    present = {*batch.scan().collect_schema(), *batch.added_values}
    for name, why_required in required_columns(batch.config).items():
        if name not in present:
            reason = f"is a new row, the file has no column {name}, and {why_required}"
            for chunk in in_line_order(lines):
                errors.add_all(chunk[LINE].clear(chunk.height), chunk[LINE], None, reason)
                batch.limit_errors(errors)


def replace_rows(stored: pl.DataFrame, changed: pl.DataFrame) -> pl.DataFrame:
    """The stored rows, with the values of the changed ones at their STORED_ROW.

    This takes the columns out of `stored`, so that Polars can change them in place.
    """
    positions = changed[STORED_ROW]
    columns = []
    for name in stored.columns:
        values = stored.drop_in_place(name)
        if name in changed.columns and values.dtype.is_nested():  # Polars cannot scatter these
            sources = pl.int_range(len(values), eager=True)
            sources.scatter(positions, pl.int_range(changed.height, eager=True) + len(values))
            values = pl.concat([values, changed[name]]).gather(sources)
        elif name in changed.columns:
            values.scatter(positions, changed[name])
        columns.append(values)
    return pl.DataFrame(columns)


def _updates(batch: IncomingBatch, stored: pl.DataFrame, incoming: pl.DataFrame, errors: RowErrors) -> pl.DataFrame:
    """The STORED_ROW and the new values of the rows that change in one part of the table."""
    config = batch.config
    if not incoming[STORED_ROW].is_sorted():
        incoming = incoming.sort(STORED_ROW)
    aliases = {name: f"_new_{name}" for name in incoming.columns if name not in (LINE, STORED_ROW)}
    new_values = _new_values(batch, aliases)
    old = stored if incoming.height == stored.height else stored[incoming[STORED_ROW]]
    paired = old.hstack(incoming.rename(aliases))
    is_updated = paired.select(_is_updated(batch, new_values)).to_series()
    updates = paired.with_columns(value.alias(name) for name, value in (new_values | batch.stamps).items())
    updates = updates.drop(aliases.values()).filter(is_updated)
    for name in new_values:
        if name in config.columns and not config.columns[name].nullable:
            reason = "has no value, and a default fills only new rows"
            errors.add(updates[name].is_null(), updates[name], updates[LINE], name, reason)
    batch.limit_errors(errors)
    if batch.on_rows_written:
        batch.on_rows_written(updates)
    return updates.drop(config.key)


def _new_values(batch: IncomingBatch, aliases: dict[str, str]) -> dict[str, pl.Expr]:
    """The incoming value of each column. An empty cell that took the default when it was inserted is no change."""
    values = {name: pl.col(alias) for name, alias in aliases.items()}
    for name, default in default_values(batch.config, batch.pending.columns).items():
        if name in values:
            fill = default if batch.config.is_derived else pl.when(pl.col(name) == default).then(default)
            values[name] = values[name].fill_null(fill)
    return values


def _is_updated(batch: IncomingBatch, new_values: dict[str, pl.Expr]) -> pl.Expr:
    """Whether the incoming row differs from the stored one and is not older."""
    differences = [pl.col(name).ne_missing(value) for name, value in new_values.items()]
    is_updated = pl.any_horizontal(differences or [False])
    updated_at = _updated_at_column(batch)
    cursor = batch.cursor_column
    if updated_at and updated_at in new_values:
        is_updated &= pl.col(updated_at).is_null() | (new_values[updated_at] >= pl.col(updated_at)).fill_null(False)
    elif not updated_at and cursor and cursor in new_values:
        is_updated &= (new_values[cursor] >= pl.col(cursor)).fill_null(True)
    return is_updated
