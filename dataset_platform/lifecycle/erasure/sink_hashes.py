"""Hashes by which the erased rows of a dataset are recognized in a sink's table, masked or not."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import polars as pl

from dataset_platform.db.values import parse_database_text
from dataset_platform.errors import ConfigError
from dataset_platform.exports.extract import READ_ROWS, extract_dataset
from dataset_platform.lifecycle.erasure.matcher import RowMatcher
from dataset_platform.loading.blocklist.conditions import matching_combinations
from dataset_platform.loading.blocklist.hashing import SaltedHasher, canonical_text
from dataset_platform.privacy.masking.masker import dataset_masker
from dataset_platform.schema.columns import BATCH
from dataset_platform.schema.dtypes import dtype_of
from dataset_platform.sinks.erasure_queue import HASHES_SCHEMA
from dataset_platform.sinks.target import SinkTarget
from dataset_platform.store.delta.data_files import DATA_FILE_GLOB, scan_parquet
from dataset_platform.store.snapshot import Snapshot

_HEX_DIGITS = 15
"""Of a hash, as many as fit a signed 64-bit number."""


def row_hashes(hasher: SaltedHasher, rows: pl.DataFrame, names: Sequence[str]) -> pl.Series:
    """One hash per row over the named columns, as a number."""
    return hasher.row_hashes(rows.select(names)).str.slice(0, _HEX_DIGITS).str.to_integer(base=16).alias("hash")


class SinkRowHasher:
    """Hashes the rows of one version of a dataset in the form in which a sink sends them."""

    def __init__(self, target: SinkTarget, snapshot: Snapshot, salt: str) -> None:
        self._target, self._snapshot, self._hasher = target, snapshot, SaltedHasher(salt)
        sink = target.sink
        self._masker = dataset_masker(target.dataset, sink.rule, snapshot, wanted=sink.columns) if sink.rule else None
        sent = self._masker.output_columns if self._masker else sink.columns or snapshot.columns
        self.types = {name: snapshot.columns[name].stored_type for name in sent if name in snapshot.columns}
        self._row_columns = [name for name, kind in self.types.items() if not kind.is_nested]
        """Databases write nested values in their own way, so those are not compared."""

    def of_condition(self, matcher: RowMatcher) -> pl.DataFrame | None:
        """None unless the condition has only = and IN, and the sink has all its columns in a form that tells."""
        alternatives = matching_combinations(matcher.sql, self.types) if matcher.sql else None
        if alternatives is None:
            return None
        found = [hashes for values in alternatives if (hashes := self.of_values(values)) is not None]
        return pl.concat(found) if found and len(found) == len(alternatives) else None

    def of_values(self, values: pl.DataFrame) -> pl.DataFrame | None:
        """For the rows that have these values. None if the sink lacks a column, or its mask merges values."""
        names = values.columns
        if not names or not set(names) <= set(self._row_columns):
            return None
        masked = [name for name in names if self._masker and name in self._masker.masks]
        if masked and self._target.sink.rule:
            try:
                masker = dataset_masker(
                    self._target.dataset, self._target.sink.rule, self._snapshot, wanted=names, key=names
                )
            except ConfigError:  # the rule would not keep these columns unique
                return None
            typed = [parse_database_text(canonical_text(values[name]), self.types[name]).alias(name) for name in masked]
            values = masker.mask(values.with_columns(typed))
        hashes = row_hashes(self._hasher, values.drop_nulls(), names).unique()
        return _entries(hashes.to_frame().with_columns(batch=None, copies=None), names)

    def of_matching_rows(self, matcher: RowMatcher) -> tuple[pl.DataFrame, set[int]]:
        """The person's rows in the table and in its old versions, and the batches that were searched."""
        current = {file.name for file in self._snapshot.files}
        searched = set(self._snapshot.ledger.state.live_batches())
        no_rows = HASHES_SCHEMA.to_frame().drop("columns")
        in_table, in_old_files, values = [no_rows], [no_rows], []
        for path in self._snapshot.folder.glob(DATA_FILE_GLOB):
            if path.name in current:
                counts, matched, _ = self._search(scan_parquet([path]), matcher)
                in_table.append(counts)
                values += matched
                continue
            with suppress(OSError, pl.exceptions.PolarsError):  # a crashed load may have left half a file
                counts, matched, batches = self._search(scan_parquet([path]), matcher)
                in_old_files.append(counts)
                values += matched
                searched |= batches
        totals = pl.concat(in_table).group_by("hash", "batch").sum()
        counts = pl.concat([totals, *in_old_files]).group_by("hash", "batch").max()  # a rewrite repeats rows
        by_value = self.of_values(pl.concat(values).unique()) if values else None
        rows = _entries(counts, self._row_columns)
        return rows if by_value is None else pl.concat([rows, by_value]), searched

    def of_all_rows(self) -> pl.DataFrame:
        """Each distinct row of the table, with the number of its copies."""
        parts = [pl.Series("hash", dtype=pl.Int64)]
        if self._row_columns:
            dataset, rule = self._target.dataset, self._target.sink.rule
            rows = extract_dataset(dataset, columns=self._row_columns, rule=rule, snapshot=self._snapshot)
            parts += [row_hashes(self._hasher, block, self._row_columns) for block in rows.blocks()]
        return pl.concat(parts).value_counts(name="copies").cast(pl.Int64)

    def of_counted_rows(self, counts: pl.DataFrame) -> pl.DataFrame:
        return _entries(counts.with_columns(batch=None), self._row_columns)

    @property
    def can_hash_rows(self) -> bool:
        return bool(self._row_columns)

    def _search(self, file: pl.LazyFrame, matcher: RowMatcher) -> tuple[pl.DataFrame, list[pl.DataFrame], set[int]]:
        """Of one data file: the copies of each matching row, the values that meet the condition, and its batches."""
        names = list(dict.fromkeys(matcher.condition.meta.root_names()))
        hashed, values = [HASHES_SCHEMA.to_frame().select("hash", "batch")], []
        batches: set[int] = set()
        for block in _blocks(file):
            batches |= set(block[BATCH].drop_nulls().unique())
            rows = self._as_current(block.filter(matcher.matches(block)))
            if rows.height and set(names) <= set(self._row_columns):
                values.append(rows.select(names).filter(matcher.evaluate(rows.select(names)).fill_null(False)))
            if self._masker and rows.height:
                rows = self._masker.mask(rows.filter(self._masker.row_filter(rows)))
            if rows.height and self._row_columns:
                hashes = row_hashes(self._hasher, rows, self._row_columns)
                hashed.append(pl.DataFrame({"hash": hashes, "batch": rows[BATCH]}))
        counts = pl.concat(hashed).group_by("hash", "batch").agg(copies=pl.len().cast(pl.Int64))
        return counts, values, batches

    def _as_current(self, rows: pl.DataFrame) -> pl.DataFrame:
        """An old file may lack a column, or have it in an earlier type."""
        columns = [rows[BATCH]]
        for name, column in self._snapshot.columns.items():
            values = rows[name] if name in rows.columns else pl.Series(name).clear(rows.height)
            columns.append(values.cast(dtype_of(column.stored_type), strict=False))
        return pl.DataFrame(columns)


def _blocks(file: pl.LazyFrame) -> Iterator[pl.DataFrame]:
    for start in range(0, file.select(pl.len()).collect().item(), READ_ROWS):
        yield file.slice(start, READ_ROWS).collect()


def _entries(hashes: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
    named = hashes.with_columns(columns=pl.lit(list(names), pl.List(pl.String)))
    return named.select(list(HASHES_SCHEMA)).cast(HASHES_SCHEMA)
