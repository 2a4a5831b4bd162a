"""Computes the hashes by which a dataset's erased rows are recognized in a sink's table, masked or not.

The results have the schema `HASHES_SCHEMA` of the sink's erasure queue.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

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
from dataset_platform.sinks.erasure_queue import HASHES_SCHEMA, integer_hashes
from dataset_platform.sinks.target import SinkTarget
from dataset_platform.storage.path import StoragePath
from dataset_platform.store.delta.data_files import DATA_FILE_GLOB, scan_parquet
from dataset_platform.store.snapshot import Snapshot


class _DataFileMatches(NamedTuple):
    """The result of searching one data file."""

    copies: pl.DataFrame
    """The number of matching rows per hash and batch."""
    values: list[pl.DataFrame]
    """The values that satisfy the condition."""
    batches: set[int]
    """All batches in the file."""


class SinkRowHasher:
    """Hashes the rows of one snapshot in the form in which a sink sends them."""

    def __init__(self, target: SinkTarget, snapshot: Snapshot, salt: str) -> None:
        self._target = target
        self._snapshot = snapshot
        self._hasher = SaltedHasher(salt)
        sink = target.sink
        self._masker = dataset_masker(target.dataset, sink.rule, snapshot, wanted=sink.columns) if sink.rule else None
        sent_names = self._masker.output_columns if self._masker else sink.columns or snapshot.columns
        self.types = {name: snapshot.columns[name].stored_type for name in sent_names if name in snapshot.columns}
        """The columns that the sink sends."""
        self._hashed_columns = [name for name, column_type in self.types.items() if not column_type.is_nested]
        """Each database writes nested values in its own way, so those are not compared."""

    @property
    def can_hash_rows(self) -> bool:
        return bool(self._hashed_columns)

    def hash_condition(self, sql: str) -> pl.DataFrame | None:
        """Hashes that stand for the whole condition. None unless it has only = and IN, on values that can be hashed."""
        parts = []
        for values in matching_combinations(sql, self.types) or ():
            hashes = self.hash_values(values)
            if hashes is None:
                return None
            parts.append(hashes)
        return pl.concat(parts) if parts else None

    def hash_values(self, values: pl.DataFrame) -> pl.DataFrame | None:
        """Hashes for all rows that have these values. None if the sink lacks a column, or its mask merges values."""
        names = values.columns
        if not names or not set(names) <= set(self._hashed_columns):
            return None
        rule = self._target.sink.rule
        masked_names = [name for name in names if self._masker and name in self._masker.masks]
        if rule and masked_names:
            try:
                masker = dataset_masker(self._target.dataset, rule, self._snapshot, wanted=names, key=names)
            except ConfigError:  # the rule would not keep these columns unique
                return None
            typed = [
                parse_database_text(canonical_text(values[name]), self.types[name]).alias(name) for name in masked_names
            ]
            values = masker.mask(values.with_columns(typed))
        hashes = integer_hashes(self._hasher, values.drop_nulls(), names).unique()
        return _in_queue_schema(hashes.to_frame().with_columns(batch=None, copies=None), names)

    def hash_matching_rows(self, matcher: RowMatcher) -> tuple[pl.DataFrame, set[int]]:
        """Hashes for the person's rows in the table and its old versions, and the batches that were searched."""
        current_files = {file.name for file in self._snapshot.files}
        in_table = []
        in_old_files = []
        for path in self._snapshot.folder.glob(DATA_FILE_GLOB):
            if path.name in current_files:
                in_table.append(self._search_data_file(path, matcher))
            else:
                with suppress(OSError, pl.exceptions.PolarsError):  # a crashed load may have left half a file
                    in_old_files.append(self._search_data_file(path, matcher))

        no_copies = HASHES_SCHEMA.to_frame().drop("columns")
        copies = pl.concat([no_copies, *(file.copies for file in in_table)]).group_by("hash", "batch").sum()
        # A rewrite repeats the same rows in several files, so the copies in old files are not added up.
        copies = pl.concat([copies, *(file.copies for file in in_old_files)]).group_by("hash", "batch").max()
        hashes = _in_queue_schema(copies, self._hashed_columns)

        values = [frame for file in (*in_table, *in_old_files) for frame in file.values]
        value_hashes = self.hash_values(pl.concat(values).unique()) if values else None
        if value_hashes is not None:
            hashes = pl.concat([hashes, value_hashes])
        searched_batches = set(self._snapshot.ledger.state.live_batches())
        for file in in_old_files:
            searched_batches |= file.batches
        return hashes, searched_batches

    def count_all_rows(self) -> pl.DataFrame:
        """The `hash` of each distinct row of the table, with its number of `copies`."""
        parts = [pl.Series("hash", dtype=pl.Int64)]
        if self._hashed_columns:
            extract = extract_dataset(
                self._target.dataset, columns=self._hashed_columns, rule=self._target.sink.rule, snapshot=self._snapshot
            )
            parts += [integer_hashes(self._hasher, block, self._hashed_columns) for block in extract.blocks()]
        return pl.concat(parts).value_counts(name="copies").cast(pl.Int64)

    def as_queue_hashes(self, counted_rows: pl.DataFrame) -> pl.DataFrame:
        """Converts rows of `count_all_rows`."""
        return _in_queue_schema(counted_rows.with_columns(batch=None), self._hashed_columns)

    def _search_data_file(self, path: StoragePath, matcher: RowMatcher) -> _DataFileMatches:
        file = scan_parquet([path])
        condition_columns = matcher.condition_columns
        hashed_rows = [HASHES_SCHEMA.to_frame().select("hash", "batch")]
        values = []
        batches: set[int] = set()
        for start in range(0, file.select(pl.len()).collect().item(), READ_ROWS):
            block = file.slice(start, READ_ROWS).collect()
            batches.update(block[BATCH].drop_nulls().unique())
            rows = self._in_current_schema(block.filter(matcher.matches(block)))
            if rows.height and set(condition_columns) <= set(self._hashed_columns):
                candidates = rows.select(condition_columns)
                values.append(candidates.filter(matcher.evaluate(candidates).fill_null(False)))
            if rows.height and self._masker:
                rows = self._masker.mask(rows.filter(self._masker.row_filter(rows)))
            if rows.height and self._hashed_columns:
                hashes = integer_hashes(self._hasher, rows, self._hashed_columns)
                hashed_rows.append(pl.DataFrame({"hash": hashes, "batch": rows[BATCH]}))
        copies = pl.concat(hashed_rows).group_by("hash", "batch").agg(copies=pl.len().cast(pl.Int64))
        return _DataFileMatches(copies, values, batches)

    def _in_current_schema(self, rows: pl.DataFrame) -> pl.DataFrame:
        """An old file may lack a column, or have it in an earlier type."""
        columns = [rows[BATCH]]
        for name, column in self._snapshot.columns.items():
            values = rows[name] if name in rows.columns else pl.Series(name).clear(rows.height)
            columns.append(values.cast(dtype_of(column.stored_type), strict=False))
        return pl.DataFrame(columns)


def _in_queue_schema(hashes: pl.DataFrame, hashed_columns: Sequence[str]) -> pl.DataFrame:
    with_names = hashes.with_columns(columns=pl.lit(list(hashed_columns), pl.List(pl.String)))
    return with_names.select(list(HASHES_SCHEMA)).cast(HASHES_SCHEMA)
