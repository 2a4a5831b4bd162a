"""The load modes for the rows of many files at once, with the result that one file after another would have.

The rows of each key are lined up behind its stored row, in a *chain*, and each is compared with the one before it.
A case that this does not cover is marked as doubtful, and its file is then loaded alone by the mode's strategy.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import polars as pl

from dataset_platform.conform.constraints import default_values, fill_defaults, required_columns
from dataset_platform.loading.context import LoadContext
from dataset_platform.loading.modes.basic import Append, InsertNew, Upsert
from dataset_platform.loading.modes.merge import PART, STORED_ROW, key_bounds, replace_rows
from dataset_platform.loading.modes.scd2 import Scd2
from dataset_platform.loading.modes.scd2_timeline import START, updated_at_in_utc
from dataset_platform.loading.modes.strategy import ModeStrategy
from dataset_platform.schema.columns import BATCH, LINE, VALID_FROM, VALID_TO
from dataset_platform.store.pending_commit import PendingCommit
from dataset_platform.store.pending_rows import TablePart

FILE = "_file"
"""The position of a row's file in its group."""
_KEY_ID = "_key"
"""Stands for a whole key: the first line that has it."""
_STARTS_CHAIN = pl.col(_KEY_ID).ne_missing(pl.col(_KEY_ID).shift())
_ENDS_CHAIN = pl.col(_KEY_ID).ne_missing(pl.col(_KEY_ID).shift(-1))
_IS_STORED = pl.col(LINE).is_null()
_HELPER_COLUMNS = (LINE, FILE, START, _KEY_ID, PART, STORED_ROW)


@dataclass(frozen=True)
class GroupChanges:
    """What the files would do to the table. Nothing changes before `write`."""

    written: pl.DataFrame
    """Each row that a file inserts or updates, as it is stored then, with its LINE and FILE."""
    new_rows: pl.DataFrame
    """The rows to add to the table."""
    inserted: pl.Series
    """The FILE of each row that counts as inserted."""
    updated: pl.Series = field(default_factory=pl.Series)
    rewritten: Sequence[tuple[TablePart, pl.DataFrame]] = ()
    """For each part of the table that changes, the rows that replace those at their STORED_ROW."""
    doubtful: frozenset[int] = frozenset()
    """The files that must be loaded alone. If there are any, the other fields do not hold."""

    def write(self, pending: PendingCommit) -> None:
        for part, changed in self.rewritten:
            stored = pending.scan(part).collect()
            pending.remove_part(part)
            pending.add_rows([replace_rows(stored, changed.sort(STORED_ROW))])
        pending.add_rows([self.new_rows.drop(_HELPER_COLUMNS, strict=False)])


def _append(context: LoadContext, rows: pl.DataFrame) -> GroupChanges:
    rows = _with_defaults(context, rows)
    return GroupChanges(rows, rows, rows[FILE])


def _insert_new(context: LoadContext, rows: pl.DataFrame) -> GroupChanges:
    rows = _with_key_ids(context, rows).filter(pl.col(LINE) == pl.col(_KEY_ID))
    _, matches = _stored_matches(context, rows)
    return _append(context, rows.filter(~pl.col(_KEY_ID).is_in(matches[_KEY_ID].implode())))


def _upsert(context: LoadContext, rows: pl.DataFrame) -> GroupChanges:
    config = context.config
    updated_at = config.load.updated_at
    compared = _compared_columns(context, rows)
    rows = _with_key_ids(context, _with_null_rule(context, rows))
    if (rows[LINE] != rows[_KEY_ID]).any():
        newest = rows.select(_KEY_ID, FILE, *filter(None, [updated_at])).with_row_index(STORED_ROW)
        if updated_at:
            newest = newest.sort(updated_at, maintain_order=True)
        rows = rows[newest.unique([_KEY_ID, FILE], keep="last")[STORED_ROW].sort()]
    parts, matches = _stored_matches(context, rows)
    has_chain = rows[_KEY_ID].is_duplicated() | rows[_KEY_ID].is_in(matches[_KEY_ID].implode())
    single = _with_defaults(context, rows.filter(~has_chain))
    chain = pl.concat([_stored_rows(context, parts, matches), rows.filter(has_chain)], how="diagonal")
    chain = chain.sort(_KEY_ID, maintain_order=True)
    if updated_at:
        age = pl.col(_KEY_ID) * 2**32 + pl.col(updated_at).rank("dense").fill_null(0)
        chain = chain.filter(age == age.cum_max())
    chain = _with_absent_columns(context, chain, rows.columns)
    for name, default in default_values(config, context.pending.columns).items():
        if name in compared:  # an empty cell that took the default when it was inserted is no change
            value = pl.when(_STARTS_CHAIN & ~_IS_STORED).then(pl.col(name).fill_null(default)).otherwise(pl.col(name))
            has_default = pl.when(_STARTS_CHAIN | value.is_not_null()).then(value.eq_missing(default)).forward_fill()
            chain = chain.with_columns(pl.when(has_default).then(default).otherwise(pl.col(name)).alias(name))
    chain = chain.filter(_STARTS_CHAIN | _differs_from_previous(compared))

    updates = chain.filter(~_STARTS_CHAIN, ~_IS_STORED)
    inserted = pl.concat([single[FILE], chain.filter(_STARTS_CHAIN, ~_IS_STORED)[FILE]])
    required = [name for name in compared if name in config.columns and not config.columns[name].nullable]
    doubtful = {*updates.filter(pl.any_horizontal(False, *(pl.col(name).is_null() for name in required)))[FILE]}
    doubtful.update(_files_of_keys(rows, matches.filter(pl.col(_KEY_ID).is_duplicated())))
    if _lacks_required_column(context, rows):
        doubtful.update(inserted.unique())

    places = [pl.col(name).gather(_start_of_chain()) for name in (PART, STORED_ROW)]
    latest = chain.with_columns(places).filter(_ENDS_CHAIN, ~_IS_STORED)
    new_rows = latest.filter(pl.col(PART).is_null())
    return GroupChanges(
        written=pl.concat([single, chain.filter(~_IS_STORED)], how="diagonal"),
        new_rows=pl.concat([single, new_rows], how="diagonal").sort(_KEY_ID) if new_rows.height else single,
        inserted=inserted,
        updated=updates[FILE],
        rewritten=_by_part(parts, latest),
        doubtful=frozenset(doubtful),
    )


def _history(context: LoadContext, rows: pl.DataFrame) -> GroupChanges:
    """`rows` has the time of each row's file in START. A chain is in the order of time here, not in that of files."""
    config = context.config
    compared = _compared_columns(context, rows)
    rows = _with_key_ids(context, _with_null_rule(context, rows))
    if config.load.updated_at:
        rows = rows.with_columns(updated_at_in_utc(config, context.pending.columns).alias(START))
    if (rows[LINE] != rows[_KEY_ID]).any():
        rows = rows.filter(pl.struct(_KEY_ID, FILE, START).is_last_distinct())
    present = rows.columns
    parts, matches = _stored_matches(context, rows, VALID_TO)
    closed_keys = matches.group_by(_KEY_ID).agg(pl.col(VALID_TO).null_count()).filter(pl.col(VALID_TO) != 1)
    earliest = rows.filter(pl.col(_KEY_ID).is_in(matches[_KEY_ID].implode())).group_by(_KEY_ID).agg(pl.min(START))
    matches = matches.join(earliest, on=_KEY_ID).filter((pl.col(VALID_TO) > pl.col(START)).fill_null(True))
    stored = _stored_rows(context, parts, matches).with_columns(pl.col(VALID_FROM).alias(START))
    stored = stored.sort(_KEY_ID, START)
    defaults = fill_defaults(default_values(config, context.pending.columns), present)
    rows = rows.with_columns(value for value in defaults if value.meta.output_name() in present)
    chain = pl.concat([stored, rows], how="diagonal").sort(_KEY_ID, START, maintain_order=True)

    file = pl.col(FILE).fill_null(-1)
    differs = _differs_from_previous(compared)
    repeats_start = ~_STARTS_CHAIN & (pl.col(START) == pl.col(START).shift())
    is_late = ~_ENDS_CHAIN & (file > file.shift(-1))
    absent = {*stored.columns} - {*present, *_HELPER_COLUMNS, VALID_FROM, VALID_TO}
    is_irregular = ~_ENDS_CHAIN & (pl.col(VALID_TO) != pl.col(START).shift(-1))
    if config.load.updated_at:
        is_irregular |= pl.col(START) != updated_at_in_utc(config, context.pending.columns)
    doubtful = _files_of_keys(rows, closed_keys) | _files_of_keys(rows, stored.filter(is_irregular))
    doubtful.update(chain.filter(repeats_start & differs)[FILE].drop_nulls())
    if absent or not config.load.updated_at:
        doubtful.update(chain.filter(is_late)[FILE])
    chain = _with_absent_columns(context, chain, [*present, VALID_FROM, VALID_TO])
    chain = chain.filter(_STARTS_CHAIN | _IS_STORED | differs)

    # A row closes a version if one that starts before it was there before its file.
    follows_own_file = ~_STARTS_CHAIN & (file == file.shift())
    order = pl.col(_KEY_ID) * 2**32 - file
    closes = ~_IS_STORED & (order < order.cum_max()) & ~follows_own_file
    closing = chain.filter(closes)
    if chain.select(is_late.any()).item():
        is_interleaved = ~_IS_STORED & ~follows_own_file & ~pl.struct(_KEY_ID, FILE).is_first_distinct()
        doubtful.update(chain.filter(is_interleaved)[FILE])
    if _lacks_required_column(context, rows):
        doubtful.update(chain.filter(_STARTS_CHAIN, ~_IS_STORED)[FILE])

    is_closed_later = ~_ENDS_CHAIN & (file.shift(-1) > file)
    written = chain.with_columns(pl.col(START).alias(VALID_FROM)).filter(~_IS_STORED)
    versions = chain.with_columns(
        pl.col(START).alias(VALID_FROM),
        pl.when(~_ENDS_CHAIN).then(pl.col(START).shift(-1)).alias(VALID_TO),
        pl.when(is_closed_later).then(pl.col(BATCH).shift(-1)).otherwise(BATCH).alias(BATCH),
    ).filter(~_IS_STORED | is_closed_later)
    return GroupChanges(
        written=written,
        new_rows=versions.filter(~_IS_STORED),
        inserted=written[FILE],
        updated=closing[FILE],
        rewritten=_by_part(parts, versions),
        doubtful=frozenset(doubtful),
    )


GROUP_STRATEGIES: dict[type[ModeStrategy], Callable[[LoadContext, pl.DataFrame], GroupChanges]] = {
    Append: _append,
    InsertNew: _insert_new,
    Upsert: _upsert,
    Scd2: _history,
}
"""Each takes valid rows in their order, with LINE, FILE and their stamps. Another mode loads file by file."""


def _with_defaults(context: LoadContext, rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(fill_defaults(default_values(context.config, context.pending.columns), rows.columns))


def _with_null_rule(context: LoadContext, rows: pl.DataFrame) -> pl.DataFrame:
    """Apply `load.null_updated_at` within each file."""
    name = context.config.load.updated_at
    rule = context.config.load.null_updated_at
    if name is None or not rows[name].null_count():
        return rows
    if rule == "newest":
        return rows.with_columns(pl.col(name).fill_null(pl.col(name).max().over(FILE)))
    return rows.drop_nulls(name) if rule == "drop" else rows


def _with_key_ids(context: LoadContext, rows: pl.DataFrame) -> pl.DataFrame:
    key = context.config.key
    are_distinct = rows.n_unique(key) == rows.height
    return rows.with_columns((pl.col(LINE) if are_distinct else pl.first(LINE).over(key)).alias(_KEY_ID))


def _compared_columns(context: LoadContext, rows: pl.DataFrame) -> list[str]:
    """The columns in which a difference is a change."""
    config = context.config
    others = {*_HELPER_COLUMNS, BATCH, *config.key, *config.source.add_columns} - {config.load.updated_at}
    return [name for name in rows.columns if name not in others]


def _differs_from_previous(names: Sequence[str]) -> pl.Expr:
    return pl.any_horizontal(False, *(pl.col(name).ne_missing(pl.col(name).shift()) for name in names))


def _start_of_chain() -> pl.Expr:
    return pl.when(_STARTS_CHAIN).then(pl.int_range(pl.len())).forward_fill()


def _with_absent_columns(context: LoadContext, chain: pl.DataFrame, present: Sequence[str]) -> pl.DataFrame:
    """Give the columns that the files lack the stored row's values or, without a stored row, their defaults."""
    defaults = default_values(context.config, context.pending.columns)
    values = []
    for name in chain.columns:
        if name not in (*present, *_HELPER_COLUMNS):
            value = pl.when(_IS_STORED).then(pl.col(name)).otherwise(defaults.get(name, pl.col(name)))
            inherited = pl.when(_IS_STORED).then(pl.col(name)).otherwise(value.gather(_start_of_chain()))
            values.append(inherited.alias(name))
    return chain.with_columns(values)


def _lacks_required_column(context: LoadContext, rows: pl.DataFrame) -> bool:
    return not required_columns(context.config).keys() <= set(rows.columns)


def _files_of_keys(rows: pl.DataFrame, keys: pl.DataFrame) -> set[int]:
    return set(rows[FILE].filter(rows[_KEY_ID].is_in(keys[_KEY_ID].implode())).unique())


def _stored_matches(context: LoadContext, rows: pl.DataFrame, *columns: str) -> tuple[list[TablePart], pl.DataFrame]:
    """The parts that may have keys of the rows, and the PART, STORED_ROW, _KEY_ID and `columns` of each match."""
    pending = context.pending
    key = context.config.key
    keys = rows.select(*key, _KEY_ID).filter(pl.col(_KEY_ID).is_first_distinct())
    parts = pending.parts(key_bounds(keys.select(key)))

    def matches_in(stored: pl.LazyFrame, number: int) -> pl.DataFrame:
        pairs = stored.select(*key, *columns).with_row_index(STORED_ROW).join(keys.lazy(), on=key)
        return pairs.select(pl.lit(number, pl.Int64).alias(PART), STORED_ROW, _KEY_ID, *columns).collect()

    matches = [matches_in(pending.scan(part), number) for number, part in enumerate(parts)]
    return parts, pl.concat(matches or [matches_in(pending.scan(), 0)])


def _stored_rows(context: LoadContext, parts: Sequence[TablePart], matches: pl.DataFrame) -> pl.DataFrame:
    """The matches with all their stored columns."""
    pending = context.pending
    matches = matches.select(PART, STORED_ROW, _KEY_ID)
    rows = [pending.scan(part).collect()[pairs[STORED_ROW]].hstack(pairs) for part, pairs in _by_part(parts, matches)]
    return pl.concat([pending.scan().collect().hstack(matches.clear()), *rows], how="diagonal")


def _by_part(parts: Sequence[TablePart], rows: pl.DataFrame) -> list[tuple[TablePart, pl.DataFrame]]:
    """The rows that have a PART, in the order of `parts`."""
    shares = rows.drop_nulls(PART).partition_by(PART, as_dict=True)
    return [(parts[number], shares[(number,)]) for (number,) in sorted(shares)]
