"""Compares two versions of a table, for `dsp diff` and `dsp plan`: their columns, and their rows in bounded memory.

Each value is reduced to a hash. Equal rows cancel out first, copy by copy. Of the rest, a key that has one row on each
side is a changed row, and all others are added or removed. Both steps work on one partition at a time.
"""

import json
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Literal

import polars as pl
from pydantic import BaseModel

from dataset_platform.catalog.row_key import row_key
from dataset_platform.catalog.value_hashes import hash_together, value_hash
from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import ConfigError
from dataset_platform.loading.modes.scd2_versions import IS_CURRENT
from dataset_platform.schema.columns import BATCH, VALID_FROM, VALID_TO, Columns
from dataset_platform.schema.value_text import as_text
from dataset_platform.store.delta.data_files import DataFile
from dataset_platform.store.partitions import hash_partitions
from dataset_platform.store.snapshot import Snapshot, scan_files
from dataset_platform.text import counted, did_you_mean, shortened

PARTITION_HASHES = 3_000_000
"""How many hashes and counts are in memory at a time."""
MAX_PARTITIONS = 500
"""Each is an open file."""

_ROW = "_row"
_KEY = "_key"
_COPIES = "_copies"
_REMOVED = "_removed"
_ADDED = "_added"
_BEFORE_AT = "_before_at"
_AFTER_AT = "_after_at"
_POSITION = "_position"
_COLUMN_HASHES = pl.col(r"^\d+$")
_IS_CHANGED = (pl.col(_REMOVED) == 1) & (pl.col(_ADDED) == 1)
RowChange = Literal["added", "removed", "changed"]


class ColumnChange(BaseModel):
    """A column that was added or removed, or has another type. A type is None where the column is absent."""

    name: str
    before: str | None
    after: str | None


class RowChangeCounts(BaseModel):
    """`before` is removed + changed + unchanged, and `after` is added + changed + unchanged."""

    before: int
    after: int
    added: int
    removed: int
    changed: int
    unchanged: int

    @property
    def differs(self) -> bool:
        return bool(self.added or self.removed or self.changed)

    def __str__(self) -> str:
        if not self.differs:
            return f"{self.after:,}, none differs"
        changes = f"{self.added:,} added, {self.removed:,} removed, {self.changed:,} changed"
        return f"{self.before:,} -> {self.after:,} ({changes})"


class RowExample(BaseModel):
    """One differing row, with its values as text. Of a changed row, only the key and the changed columns."""

    change: RowChange
    before: dict[str, str | None] | None
    after: dict[str, str | None] | None

    def __str__(self) -> str:
        """Such as `id: "7", price: "2.5" -> null`."""
        sides = [side for side in (self.before, self.after) if side]
        parts = []
        for name in sides[0] if sides else ():
            values = dict.fromkeys(side[name] for side in sides)
            texts = ("null" if value is None else json.dumps(shortened(value), ensure_ascii=False) for value in values)
            parts.append(f"{name}: {' -> '.join(texts)}")
        return ", ".join(parts)


class TableDiff(BaseModel):
    """How two versions of a table differ. Rows are compared in the columns that both have."""

    columns: list[ColumnChange]
    key: list[str]
    """Without one, a changed row counts as removed and added."""
    ignored_columns: list[str]
    rows: RowChangeCounts
    """In mode history, the current versions."""
    changed_by_column: dict[str, int]
    ambiguous_keys: int
    """How many keys have differing rows on both sides, and several on one. Those count as removed and added."""
    closed_versions: RowChangeCounts | None = None
    """In mode history, the versions that have ended."""
    examples: list[RowExample] = []

    @property
    def differs(self) -> bool:
        return bool(self.columns) or self.rows.differs or bool(self.closed_versions and self.closed_versions.differs)

    def lines(self, quote: Callable[[str], str] = str) -> list[str]:
        """The counts in words, without any value. `quote` is applied to the names of columns and types."""
        lines = []
        for column in self.columns:
            if column.before is None or column.after is None:
                verb = "added" if column.after else "removed"
                lines.append(f"Column {verb}: {quote(column.name)} ({quote(column.after or column.before or '')})")
            else:
                lines.append(f"Column changed: {quote(column.name)} ({quote(column.before)} -> {quote(column.after)})")
        lines.append(f"{'Current rows' if self.closed_versions else 'Rows'}: {self.rows}")
        if self.rows.unchanged and any(None in (column.before, column.after) for column in self.columns):
            lines[-1] += ", in the columns that both have"
        if self.changed_by_column:
            counts = (f"{quote(name)} {count:,}" for name, count in self.changed_by_column.items())
            lines.append(f"Changed by column: {', '.join(counts)} (matched by {', '.join(map(quote, self.key))})")
        if self.closed_versions:
            lines.append(f"Closed versions: {self.closed_versions}")
        if not self.key and self.rows.added and self.rows.removed:
            lines.append("Without a key, a changed row counts as removed and added.")
        if self.ambiguous_keys:
            lines.append(
                f"Several rows differ for {counted(self.ambiguous_keys, 'key')}. They count as removed and added."
            )
        if self.ignored_columns:
            lines.append(f"Not compared: {', '.join(map(quote, self.ignored_columns))}")
        return lines


def compare_tables(
    dataset: DatasetSpec,
    before: Snapshot,
    after: Snapshot,
    scratch: Path,
    *,
    last_batch: int | None = None,
    key: Sequence[str] | None = None,
    ignore: Sequence[str] = (),
    examples: int = 0,
) -> TableDiff:
    """`key` replaces the dataset's own. `examples` is how many rows to quote of each kind of change.

    With `last_batch`, the rows of later batches do not count as part of `before`.
    """
    config = dataset.config
    shared = [name for name in after.columns if name in before.columns]
    for name in key or ():
        if name not in shared:
            raise ConfigError(f'The key "{name}" is not a column of both tables.{did_you_mean(name, shared)}')
    for name in ignore:
        if name not in (known := before.columns | after.columns):
            raise ConfigError(f'Neither table has a column "{name}".{did_you_mean(name, known)}')
    if key is None:
        key = row_key(dataset, {name: after.columns[name] for name in shared})

    # These tell when and from which file a row was loaded, so they differ between any two loads.
    load_columns: set[str] = set(config.source.add_columns)
    is_history = config.load_mode.keeps_history
    if is_history:
        load_columns |= {VALID_TO} if config.load.updated_at else {VALID_FROM, VALID_TO}
    ignored = [name for name in shared if name in (*load_columns, *ignore) and name not in key]
    names = [name for name in shared if name not in ignored]

    def compare(key: Sequence[str], condition: pl.Expr) -> _RowComparison:
        return _RowComparison(before, after, names, list(key), dataset.timezone, condition, last_batch)

    comparison = compare(key, IS_CURRENT if is_history else pl.lit(True))
    diff = TableDiff(
        columns=_column_changes(before.columns, after.columns),
        key=list(key),
        ignored_columns=ignored,
        rows=comparison.run(scratch, examples),
        changed_by_column=comparison.changed_by_column(),
        ambiguous_keys=comparison.ambiguous_keys,
        examples=comparison.examples(),
    )
    if is_history:
        diff.closed_versions = compare([], ~IS_CURRENT).run(scratch, 0)
    return diff


def _column_changes(before: Columns, after: Columns) -> list[ColumnChange]:
    old, new = ({name: str(column.type or "untyped") for name, column in side.items()} for side in (before, after))
    changes = (ColumnChange(name=name, before=old.get(name), after=new.get(name)) for name in new | old)
    return [change for change in changes if change.before != change.after]


class _RowComparison:
    """Compares the columns `names` in the rows that meet a condition."""

    def __init__(
        self,
        before: Snapshot,
        after: Snapshot,
        names: list[str],
        key: list[str],
        timezone: str,
        condition: pl.Expr,
        last_batch: int | None,
    ) -> None:
        self._before = before
        self._after = after
        self._names = names
        self._key = key
        self._timezone = timezone
        self._condition = condition
        self._before_condition = condition if last_batch is None else condition & (pl.col(BATCH) <= last_batch)
        # A data file never changes, so the rows of one that both versions have are equal.
        self._shared_files = {
            (file.name, file.size)
            for file in before.files
            if last_batch is None or not file.may_contain(BATCH, last_batch + 1, math.inf)
        }
        self._shared_files &= {(file.name, file.size) for file in after.files}
        self._width = 4 + (len(names) if key else 0)
        self._counts: Counter[str] = Counter()
        self._examples: dict[RowChange, pl.DataFrame] = {}
        self.ambiguous_keys = 0

    def run(self, scratch: Path, examples: int) -> RowChangeCounts:
        rows_to_read = sum(file.rows for side in (self._before, self._after) for file in self._own_files(side))
        count = min(math.ceil(max(rows_to_read, 1) * self._width / PARTITION_HASHES), MAX_PARTITIONS)
        differing = map(_without_equal_rows, hash_partitions(self._hashed_rows(), [_ROW], count, scratch))
        if self._key:
            differing = map(_by_key, hash_partitions(_after_empty(map(_by_key, differing)), [_KEY], count, scratch))
        for rows in differing:
            self._add(rows, examples)
        earlier_rows = self._scan(self._before, *self._before.files).filter(self._before_condition)
        before = earlier_rows.select(pl.len()).collect(engine="streaming").item()
        added, removed, changed = (self._counts[name] for name in ("added", "removed", "changed"))
        return RowChangeCounts(
            before=before,
            after=before - removed + added,
            added=added,
            removed=removed,
            changed=changed,
            unchanged=before - removed - changed,
        )

    def changed_by_column(self) -> dict[str, int]:
        return {name: count for place, name in enumerate(self._names) if (count := self._counts[str(place)])}

    def examples(self) -> list[RowExample]:
        examples = []
        for change, rows in self._examples.items():
            before_rows = self._rows_at(self._before, rows[_BEFORE_AT])
            after_rows = self._rows_at(self._after, rows[_AFTER_AT])
            for row in rows.iter_rows(named=True):
                before = None if change == "added" else before_rows[row[_BEFORE_AT]]
                after = None if change == "removed" else after_rows[row[_AFTER_AT]]
                if before and after:
                    shown = [*self._key, *(name for place, name in enumerate(self._names) if row[str(place)])]
                    before = {name: before[name] for name in shown}
                    after = {name: after[name] for name in shown}
                examples.append(RowExample(change=change, before=before, after=after))
        return examples

    def _add(self, rows: pl.DataFrame, examples: int) -> None:
        """Count one partition, in which each key, or else each distinct row, occurs once."""
        changed = rows.filter(_IS_CHANGED)
        others = rows.remove(_IS_CHANGED)
        self._counts.update(
            added=int(others[_ADDED].sum()), removed=int(others[_REMOVED].sum()), changed=changed.height
        )
        self.ambiguous_keys += others.filter(pl.col(_ADDED) > 0, pl.col(_REMOVED) > 0).height
        if self._key:
            self._counts.update(changed.select((_COLUMN_HASHES != 0).sum()).row(0, named=True))
        if not examples:
            return
        found: list[tuple[RowChange, pl.DataFrame, str]] = [
            ("added", others.filter(pl.col(_ADDED) > 0), _AFTER_AT),
            ("removed", others.filter(pl.col(_REMOVED) > 0), _BEFORE_AT),
            ("changed", changed, _AFTER_AT),
        ]
        for change, new, position in found:
            candidates = pl.concat([self._examples.get(change, new.clear()), new])
            self._examples[change] = candidates.bottom_k(examples, by=position).sort(position)

    def _hashed_rows(self) -> Iterator[pl.DataFrame]:
        """The distinct rows of each chunk, with their number of copies, which is negative for the earlier version."""
        yield self._hashed(self._scan(self._before).with_columns(pl.lit(0).alias(_POSITION)), is_before=True)
        chunk_rows = PARTITION_HASHES // (4 + len(self._names))
        for is_before, side in ((True, self._before), (False, self._after)):
            offset = 0
            for file in self._own_files(side):
                for start in range(0, file.rows, chunk_rows):
                    rows = self._scan(side, file).slice(start, chunk_rows)
                    position = pl.int_range(pl.len(), dtype=pl.Int64) + offset + start
                    yield self._hashed(rows.with_columns(position.alias(_POSITION)), is_before=is_before)
                offset += file.rows

    def _hashed(self, rows: pl.LazyFrame, *, is_before: bool) -> pl.DataFrame:
        own, other = (self._before, self._after) if is_before else (self._after, self._before)
        hashes = {
            str(place): value_hash(pl.col(name), own.columns[name].type, other.columns[name].type, self._timezone)
            for place, name in enumerate(self._names)
        }
        rows = rows.filter(self._before_condition if is_before else self._condition)
        rows = rows.select(_POSITION, **hashes).with_columns(_COLUMN_HASHES.fill_null(0))
        rows = rows.with_columns(hash_together([pl.col(place) for place in hashes]).alias(_ROW))
        kept = []
        if self._key:
            key_hash = hash_together([pl.col(str(self._names.index(name))) for name in self._key])
            kept = [key_hash.alias(_KEY), _COLUMN_HASHES]
        position = pl.col(_POSITION).cast(pl.Int64)
        absent = pl.lit(None, pl.Int64)
        marked = rows.select(
            _ROW,
            pl.lit(-1 if is_before else 1, pl.Int64).alias(_COPIES),
            (position if is_before else absent).alias(_BEFORE_AT),
            (absent if is_before else position).alias(_AFTER_AT),
            *kept,
        ).collect()
        return marked if marked[_ROW].n_unique() == marked.height else _by_row(marked)

    def _own_files(self, side: Snapshot) -> list[DataFile]:
        files = (file for file in side.files if (file.name, file.size) not in self._shared_files)
        return sorted(files, key=lambda file: (file.bounds.get(BATCH, (0, 0)), file.name))

    def _scan(self, side: Snapshot, *files: DataFile) -> pl.LazyFrame:
        """A column without a type reads as null. So does `valid_to`, where the table is no history."""
        rows = scan_files([side.folder / file.name for file in files], side.columns)
        absent = {*side.columns, VALID_TO} - set(rows.collect_schema())
        return rows.with_columns(pl.lit(None, pl.String).alias(name) for name in absent)

    def _rows_at(self, side: Snapshot, positions: pl.Series) -> dict[int, dict[str, str | None]]:
        texts = [as_text(pl.col(name), column.stored_type).alias(name) for name, column in side.columns.items()]
        found: dict[int, dict[str, str | None]] = {}
        offset = 0
        for file in self._own_files(side):
            wanted = positions.filter(positions.is_between(offset, offset + file.rows, closed="left"))
            if len(wanted):
                rows = self._scan(side, file).with_row_index(_POSITION).cast({_POSITION: pl.Int64})
                rows = rows.filter(pl.col(_POSITION).is_in((wanted - offset).implode())).select(_POSITION, *texts)
                found |= {row.pop(_POSITION) + offset: row for row in rows.collect().to_dicts()}
            offset += file.rows
        return found


def _by_row(rows: pl.DataFrame) -> pl.DataFrame:
    others = pl.exclude(_ROW, _COPIES, _BEFORE_AT, _AFTER_AT)
    return rows.group_by(_ROW).agg(pl.sum(_COPIES), pl.min(_BEFORE_AT, _AFTER_AT), others.first())


def _without_equal_rows(rows: pl.DataFrame) -> pl.DataFrame:
    """The distinct rows that one version has more often than the other, and by how many copies.

    The hashes of removed rows become negative.
    """
    copies = pl.col(_COPIES)
    return (
        _by_row(rows)
        .filter(copies != 0)
        .with_columns(
            (-copies).clip(0).alias(_REMOVED),
            copies.clip(0).alias(_ADDED),
            (_COLUMN_HASHES // 2).cast(pl.Int64) * copies.sign(),
            pl.when(copies < 0).then(_BEFORE_AT).alias(_BEFORE_AT),
            pl.when(copies > 0).then(_AFTER_AT).alias(_AFTER_AT),
        )
    )


def _by_key(rows: pl.DataFrame) -> pl.DataFrame:
    """For a key with one row on each side, a column's hashes add up to 0 where its value is the same."""
    return rows.group_by(_KEY).agg(pl.sum(_REMOVED, _ADDED), pl.min(_BEFORE_AT, _AFTER_AT), _COLUMN_HASHES.sum())


def _after_empty(chunks: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """The chunks as `hash_partitions` takes them. There is at least one."""
    first = next(chunks)
    yield from (first.clear(), first)
    yield from chunks
