"""Compares the rows of a pull file with the table, in bounded memory.

The rows are conformed as for a load, so what preparation changes is no difference. Each side is then reduced to its
keys and a hash of its other values, and the two are joined one partition at a time.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import polars as pl

from dataset_platform.conform.constraints import default_values
from dataset_platform.conform.widening import cast_keys
from dataset_platform.loading.conformed_rows import ConformedRows
from dataset_platform.loading.context import LoadContext
from dataset_platform.loading.deliveries import left_out_keys
from dataset_platform.loading.deliveries.cursor_floor import cursor_floor, expiry_floor
from dataset_platform.loading.deliveries.fetching import tombstone_items
from dataset_platform.loading.delivery import Delivery, LoadItem
from dataset_platform.loading.file_loader import FileLoader, find_cursor_column
from dataset_platform.loading.modes.scd2_versions import IS_CURRENT
from dataset_platform.loading.quarantine import keys_ever_quarantined
from dataset_platform.loading.retention import expiry_condition
from dataset_platform.loading.write import apply_delivery
from dataset_platform.readers.byte_source import ByteSource
from dataset_platform.readers.parsed_file import ParsedFile
from dataset_platform.schema.columns import BATCH, LINE
from dataset_platform.schema.dtypes import dtype_of
from dataset_platform.sources.pulls.increment import cursor_points
from dataset_platform.sources.pulls.pulled_rows import PulledRows
from dataset_platform.sources.pulls.row_writer import RowWriter, copy_rows
from dataset_platform.store.partitions import hash_partitions
from dataset_platform.store.pending_rows import ValueRanges
from dataset_platform.store.workspace import dry_run_workspace

PARTITION_ROWS = 250_000
KeyFilter = Callable[[pl.DataFrame], pl.Series]
"""Is given rows that have the key columns, and tells which of them to compare."""

# No column of a table starts with an underscore.
_HASH = "_hash"
_ORDER = "_order"
_STORED_HASH = "_stored_hash"
_STORED_ORDER = "_stored_order"
_IS_LEFT_OUT = "_is_left_out"
_MAY_HAVE_LEFT = "_may_have_left"
_IS_STORED = "_is_stored"
_IS_VALID = "_is_valid"
_IS_GONE = "_is_gone"
_IS_OLDER = "_is_older"
_WAS_QUARANTINED = "_was_quarantined"
_QUARANTINED_IN = "_quarantined_in"


@dataclass(frozen=True)
class Differences:
    """How the table differs from its source. The frames have the key columns, as the table stores them."""

    missing: pl.DataFrame
    """What the table lacks, with the LINE of each key in the pull."""
    changed: pl.DataFrame
    """What the table has with other values, with LINE."""
    gone: pl.DataFrame
    """What pulls brought and the source no longer has. Empty if the dataset keeps such rows."""
    reverted: pl.DataFrame
    """Those of `changed` whose cursor went back. An upsert skips them unless the stored row is removed first."""
    left_out: pl.DataFrame
    """While `left_out_keys` has no record: what the table lacks, but may lack on purpose. It is not `missing`."""
    blocked_count: int
    """How many of the pull's rows the blocklist kept out."""

    @property
    def count(self) -> int:
        return self.missing.height + self.changed.height + self.gone.height

    @property
    def positions(self) -> pl.Series:
        """Of the rows to load, in the pull's file."""
        return (pl.concat([self.missing[LINE], self.changed[LINE]]) - 1).sort()


def compare(
    context: LoadContext,
    pull: RowWriter,
    within: KeyFilter | None = None,
    bounds: ValueRanges | None = None,
    *,
    is_listing: bool = False,
    is_partial: bool = False,
) -> Differences:
    """Compare the columns that the pull has. It must have all of the source's rows whose keys are `within`.

    No stored key outside `bounds` may be `within`. `is_listing` says that the pull lacks some of the source's columns.
    With `is_partial` it may lack any rows, so no key is gone, and an older row than the stored one is no difference.
    Raises Rejected if a load could not read it.
    """
    with closing(conform_pull(context, pull)) as rows:
        found = _Comparison(context, pull, rows, within, is_partial=is_partial).run(bounds)
    key = context.config.key
    to_load = found.filter(~pl.col(_IS_GONE))
    is_settled = to_load[_WAS_QUARANTINED]
    is_valid_now = is_settled & to_load[_IS_VALID]
    if is_valid_now.any() and not is_listing:
        lines = to_load[LINE].filter(is_valid_now).sort()
        reverted = to_load.filter(is_valid_now & to_load[_IS_OLDER]).select(key)
        is_settled &= ~to_load[LINE].is_in(_lines_that_would_load(context, pull, lines, reverted).implode())
    to_load = to_load.filter(~is_settled)
    left_out = to_load.clear()
    if not is_partial and not to_load[_IS_STORED].all():
        is_left_out = ~to_load[_IS_STORED] & to_load.select(_is_below(cursor_floor, context, pull)).to_series()
        record = left_out_keys.stored_record(context)
        if record is None:
            left_out = to_load.filter(is_left_out)
        elif is_left_out.any():
            is_left_out &= left_out_keys.is_recorded(to_load.select(key), record)
        to_load = to_load.filter(~is_left_out)
    return Differences(
        missing=to_load.filter(~pl.col(_IS_STORED)).select(*key, LINE),
        changed=to_load.filter(_IS_STORED).select(*key, LINE),
        gone=found.filter(_IS_GONE).select(key),
        reverted=to_load.filter(_IS_OLDER).select(key),
        left_out=left_out.select(key),
        blocked_count=rows.blocked_count,
    )


def conform_pull(context: LoadContext, pull: RowWriter) -> ConformedRows:
    """The pull's rows as a load would read them, without those of erased people. Invalid rows are no error."""
    load = context.config.load.model_copy(update={"on_invalid": "quarantine"})
    config = context.config.model_copy(update={"load": load})
    if not context.mode.updates_rows:
        config = config.with_mode("upsert")
    loader = FileLoader(replace(context, dataset=replace(context.dataset, config=config)))
    return loader.conform(LoadItem.from_rows(PulledRows(pull.path, pull.path.name, None)))


class _Comparison:
    """Joins the conformed rows of one pull with the stored rows."""

    def __init__(
        self, context: LoadContext, pull: RowWriter, rows: ConformedRows, within: KeyFilter | None, *, is_partial: bool
    ) -> None:
        config = context.config
        stored_columns = context.pending.columns
        self._context = context
        self._pull = pull
        self._rows = rows
        self._within = within
        self._is_partial = is_partial
        self._key = config.key
        self._columns = {name: stored_columns[name] for name in self._key} | {
            name: column if column.type else stored_columns.get(name, column)
            for name, column in rows.file.columns.items()
        }
        self._columns = {name: self._columns[name] for name in self._columns if self._columns[name].type}
        self._dtypes = {name: dtype_of(column.stored_type) for name, column in self._columns.items()}
        self._updated_at = (
            config.load.updated_at
            if config.load.updated_at in self._columns and not context.mode.only_inserts
            else None
        )
        self._order = self._updated_at or find_cursor_column(config, self._columns)

    def run(self, bounds: ValueRanges | None) -> pl.DataFrame:
        """One row for each key that differs."""
        pending = self._context.pending
        stored_count = sum(part.rows for part in pending.parts(bounds) if part)  # the buffer is small
        count = math.ceil(max(self._pull.count, stored_count, 1) / PARTITION_ROWS)
        scratch = self._context.workspace.scratch
        pulled = hash_partitions(self._pulled_rows(), self._key, count, scratch)
        stored = hash_partitions(self._stored_rows(bounds), self._key, count, scratch)
        pulled_batches = pending.base.ledger.batches_of_pulls()
        pulled_batches.append(pl.Series([entry.batch for entry in pending.entries], dtype=pl.Int64))  # a schema sync
        quarantined = keys_ever_quarantined(self._context.config, pending.base, _QUARANTINED_IN)

        def summarized(found: pl.DataFrame) -> pl.DataFrame:
            was_quarantined = pl.lit(False)
            if quarantined is not None:
                typed = cast_keys(quarantined.lazy(), found.select(self._key).schema).collect()
                found = found.join(typed, on=self._key, how="left")
                was_quarantined = (pl.col(_QUARANTINED_IN) >= pl.col(BATCH).fill_null(0)).fill_null(False)
            flags = {
                _IS_STORED: pl.col(BATCH).is_not_null(),
                _IS_VALID: pl.col(_HASH).is_not_null(),
                _WAS_QUARANTINED: was_quarantined,
            }
            found = found.select(*self._key, pl.col(LINE).cast(pl.UInt32), _IS_GONE, _IS_OLDER, **flags)
            return pl.DataFrame(found.to_arrow())  # a copy, since filtered text would keep its partition in memory

        pairs = zip(pulled, stored, strict=True)
        return pl.concat(summarized(self._differences(*pair, pulled_batches)) for pair in pairs)

    def _differences(self, pulled: pl.DataFrame, stored: pl.DataFrame, pulled_batches: pl.Series) -> pl.DataFrame:
        context = self._context
        if pulled.n_unique(self._key) < pulled.height:  # the row that a load would keep
            keeps_last = not context.mode.only_inserts
            pulled = pulled.sort(
                pl.col(_HASH).is_null(), _ORDER, LINE, descending=[False, keeps_last, keeps_last], nulls_last=keeps_last
            )
            pulled = pulled.unique(self._key, keep="first")
        stored = stored.rename({_HASH: _STORED_HASH, _ORDER: _STORED_ORDER})
        pairs = pulled.join(stored, on=self._key, how="full", coalesce=True)

        is_stored = pl.col(BATCH).is_not_null()
        may_remove = (
            pl.col(BATCH).is_in(pulled_batches.implode()).fill_null(False) & context.config.removes_deleted_rows
        )
        may_remove &= not self._is_partial
        is_gone = pl.col(LINE).is_null() & may_remove
        differs = ~pl.col(_IS_LEFT_OUT) & (pl.col(_HASH) != pl.col(_STORED_HASH)).fill_null(True)
        differs &= is_stored | ~pl.col(_MAY_HAVE_LEFT)
        if context.mode.only_inserts:
            differs &= ~is_stored
        is_older = (pl.col(_ORDER) < pl.col(_STORED_ORDER)).fill_null(False)
        if self._updated_at:  # the YAML asks for the newest row
            is_undated = pl.col(_HASH).is_not_null() & pl.col(_ORDER).is_null() & pl.col(_STORED_ORDER).is_not_null()
            differs &= ~is_older & ~is_undated
        elif context.mode.keeps_history and not self._is_partial:
            is_older = pl.lit(False)
        else:
            differs &= ~is_older | may_remove
        return pairs.with_columns(is_gone.alias(_IS_GONE), is_older.alias(_IS_OLDER)).filter(is_gone | differs)

    def _pulled_rows(self) -> Iterator[pl.DataFrame]:
        """An invalid row has no hash. It shows that the source has its key."""
        is_left_out = self._is_left_out()
        may_have_left = self._has_expired().fill_null(False)
        if not self._is_partial:
            may_have_left |= _is_below(expiry_floor, self._context, self._pull)

        def reduced(rows: pl.DataFrame, *, is_valid: bool) -> pl.DataFrame:
            rows = self._typed(rows).drop_nulls(self._key).with_columns(pl.col(LINE).cast(pl.Int64))
            if self._within and rows.height:
                rows = rows.filter(self._within(rows))
            flags = [is_left_out.alias(_IS_LEFT_OUT), may_have_left.alias(_MAY_HAVE_LEFT)]
            rows = self._hashed(rows.with_columns(flags), LINE, _IS_LEFT_OUT, _MAY_HAVE_LEFT)
            return rows if is_valid else rows.with_columns(pl.lit(None, pl.UInt64).alias(_HASH))

        yield reduced(pl.DataFrame(schema={LINE: pl.Int64}), is_valid=True)
        for chunk in self._rows.valid.chunks():
            yield reduced(chunk, is_valid=True)
        for keys in self._rows.invalid_keys:
            yield reduced(keys, is_valid=False)

    def _stored_rows(self, bounds: ValueRanges | None) -> Iterator[pl.DataFrame]:
        pending = self._context.pending
        names = [name for name in self._columns if name in pending.columns and pending.columns[name].type]
        yield self._hashed(self._typed(pl.DataFrame(schema={BATCH: pl.Int64})), BATCH)
        for part in pending.parts(bounds):
            rows = pending.scan(part)
            if self._context.mode.keeps_history:
                rows = rows.filter(IS_CURRENT)
            is_within = pl.Series([True])
            if self._within:
                is_within = self._within(self._typed(rows.select(self._key).collect(), self._key))
                if not is_within.any():
                    continue
                first, last = is_within.arg_true().gather([0, -1])  # the other row groups are not read
                rows = rows.slice(first, last - first + 1)
                is_within = is_within.slice(first, last - first + 1)
            yield self._hashed(self._typed(rows.select(*names, BATCH).collect().filter(is_within)), BATCH)

    def _typed(self, rows: pl.DataFrame, names: Iterable[str] | None = None) -> pl.DataFrame:
        """The rows with these columns, or all compared ones, in the types that a load of the pull would leave."""
        return rows.with_columns(_as_type(rows, name, self._dtypes[name]) for name in names or self._dtypes)

    def _hashed(self, rows: pl.DataFrame, *others: str) -> pl.DataFrame:
        """The key, the hash and the order of each row. A null equals the default that would fill it."""
        config = self._context.config
        declared = {name: column for name, column in config.columns.items() if name in self._columns}
        defaults = default_values(config.model_copy(update={"columns": declared}), self._columns)
        values = rows.select(list(self._columns)).with_columns(
            pl.col(name).fill_null(defaults[name]) for name in defaults
        )
        hashes = values.select(pl.all().to_physical()).hash_rows()
        order = pl.col(self._order) if self._order else pl.lit(None, pl.Int8)
        return rows.with_columns(hashes.alias(_HASH), order.alias(_ORDER)).select(*self._key, _HASH, _ORDER, *others)

    def _is_left_out(self) -> pl.Expr:
        """Selects the rows that a load drops or fills in, for lack of a cursor value or of `updated_at`."""
        config = self._context.config
        lines = pl.Series(dtype=pl.Int64)
        if self._pull.cursor and getattr(config.source, "null_cursor", "load") != "load":
            cursor = pl.scan_parquet(self._pull.path, glob=False).select(_value=pl.col(self._pull.cursor))
            is_null = pl.col("_value").cast(pl.String).str.strip_chars().fill_null("") == ""
            lines = cursor.select(is_null).collect(engine="streaming").to_series().arg_true().cast(pl.Int64) + 1
        is_left_out = pl.col(LINE).is_in(lines.implode())
        if self._updated_at and config.load.null_updated_at in ("drop", "newest"):
            is_left_out |= pl.col(self._updated_at).is_null()
        return is_left_out

    def _has_expired(self) -> pl.Expr:
        """Selects the rows that retention would remove. If it goes by an added column, any missing row may be one."""
        context = self._context
        age = context.config.keep.age
        if not age or not context.mode.overwrites_rows:
            return pl.lit(False)
        condition = expiry_condition(context.config, self._columns, datetime.now(UTC) - age)
        return pl.lit(context.pending.ledger_state.expired_rows > 0) if condition is None else condition


def _is_below(find_floor: Callable[[LoadContext], float], context: LoadContext, pull: RowWriter) -> pl.Expr:
    """Selects by their LINE the pull's rows whose cursor value is null, or not beyond the floor."""
    floor = find_floor(context) if pull.cursor and pull.count else -math.inf
    if floor == -math.inf:
        return pl.lit(False)
    return pl.lit((cursor_points(pull) <= floor).fill_null(True)).gather(pl.col(LINE) - 1)


def _as_type(rows: pl.DataFrame, name: str, dtype: pl.DataType) -> pl.Series:
    """Null where the rows lack the column or cannot be cast. Such a row differs, and the load then decides."""
    nulls = pl.Series(name, dtype=dtype).clear(rows.height)
    if name not in rows.columns:
        return nulls
    try:
        return rows[name].cast(dtype, strict=False)
    except pl.exceptions.PolarsError:
        return nulls


def _lines_that_would_load(
    context: LoadContext, pull: RowWriter, lines: pl.Series, reverted: pl.DataFrame
) -> pl.Series:
    """Of these sorted lines, those that would also pass the row checks and unique columns. A dry run tells.

    The `reverted` keys are removed first, since their rows would otherwise be skipped unchecked.
    """
    invalid = pl.Series(dtype=pl.Int64)

    def collect_invalid_lines(_item: LoadItem, _content: ByteSource, _parsed: ParsedFile, rows: ConformedRows) -> None:
        if rows.quarantined.count:
            invalid.append(rows.quarantined.scan().select(pl.col("line").cast(pl.Int64)).collect().to_series())

    with dry_run_workspace(context.report.id) as workspace:
        path = workspace.scratch / "pull"
        copy_rows(pull.path, lines - 1, path)
        dry_run = LoadContext.dry_run(context.dataset, context.request, context.pending.base, workspace)
        item = LoadItem.from_rows(PulledRows(path, path.name, None))
        items = [*tombstone_items(dry_run, reverted, "deleted"), item]
        apply_delivery(FileLoader(dry_run, collect_invalid_lines), Delivery(items))
    return lines.filter(~lines.is_in(lines.gather(invalid - 1).implode()))
