"""One version of a table, with the ledger state that was committed with it.

A bounded sample of a table: a few runs of rows, spread evenly from its first row to its last.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import polars as pl
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from dataset_platform.errors import PlatformError
from dataset_platform.schema.columns import BATCH, Columns
from dataset_platform.schema.dtypes import dtype_of
from dataset_platform.storage.bucket import redact_signatures
from dataset_platform.storage.object_path import ObjectPath
from dataset_platform.store.delta import delta_log
from dataset_platform.store.delta.data_files import DataFile, polars_storage_arguments, scan_parquet
from dataset_platform.store.delta.schema import columns_from_schema
from dataset_platform.store.ledger.ledger import Ledger


class Snapshot:
    """Before the first load there is no table: the version is -1, and there are no columns."""

    def __init__(self, folder: Path, version: int | None = None) -> None:
        self.folder = folder
        self.delta = None if version == -1 else _open(folder, version)
        self.log_version = -1 if self.delta is None else self.delta.version()
        """Differs from `version` only where a drop has left a placeholder."""
        if self.delta is not None and delta_log.PLACEHOLDER_PROPERTY in self.delta.metadata().configuration:
            self.delta = None
        self.version = -1 if self.delta is None else self.log_version
        self.schema = None if self.delta is None else self.delta.schema().to_json()
        self.columns: Columns = {}
        pointer = None
        if self.delta is not None and self.schema:
            pointer = self.delta.transaction_version(delta_log.APP_ID)
            if pointer is None:
                raise PlatformError(f"The storage holds a Delta table {folder.name} that was made by another tool.")
            self.columns = columns_from_schema(self.schema)
        self.ledger = Ledger(folder, pointer)

    @property
    def next_version(self) -> int:
        return self.log_version + 1

    @property
    def table_id(self) -> str:
        return "" if self.delta is None else str(self.delta.metadata().id)

    @cached_property
    def row_count(self) -> int:
        return 0 if self.delta is None else self.delta.count() + sum(self._rows_without_statistics.values())

    @cached_property
    def files(self) -> list[DataFile]:
        if self.delta is None:
            return []
        return [_data_file(action, self._rows_without_statistics) for action in self._adds.iter_rows(named=True)]

    @cached_property
    def _adds(self) -> pl.DataFrame:
        assert self.delta is not None
        return pl.DataFrame(self.delta.get_add_actions())

    @cached_property
    def _rows_without_statistics(self) -> dict[str, int]:
        """By file name. Another tool need not put a file's row count in the log."""
        names = map(unquote, self._adds.filter(pl.col("num_records").is_null())["path"])
        return {name: scan_parquet([self.folder / name]).select(pl.len()).collect().item() for name in names}

    def scan(self) -> pl.LazyFrame:
        if self.delta is None:
            return scan_files([], self.columns)
        return pl.scan_delta(self.delta, **polars_storage_arguments(self.folder))

    def oldest_version(self) -> int:
        """Of the latest snapshot: the oldest version whose files no clean-up is deleting."""
        if self.delta is None:
            return self.log_version
        return max(delta_log.available_versions(self.folder)[0], self.ledger.state.kept_from)


def scan_files(paths: Sequence[Path], columns: Columns) -> pl.LazyFrame:
    """Columns without a type have no values, and are left out."""
    schema = {name: dtype_of(column.type) for name, column in columns.items() if column.type} | {BATCH: pl.Int64()}
    if not paths:
        return pl.LazyFrame(schema=schema)
    casts = pl.ScanCastOptions(integer_cast="upcast")  # another tool may have written 8 or 16 bits
    return scan_parquet(paths, schema=schema, missing_columns="insert", extra_columns="ignore", cast_options=casts)


def _open(folder: Path, version: int | None) -> DeltaTable | None:
    if re.search(r"%[0-9A-Fa-f]{2}|\\", str(folder)):
        raise PlatformError("deltalake cannot read from a path that has a backslash, or % before two hex digits.")
    log = folder / delta_log.LOG_FOLDER
    files = log.files() if isinstance(log, ObjectPath) else log.glob("*.json")
    if not any(path.name[:20].isdecimal() for path in files):
        return None
    try:
        return DeltaTable(folder.as_uri(), version, folder.bucket.options if isinstance(folder, ObjectPath) else None)
    except (DeltaError, OSError) as error:
        reason = redact_signatures(str(error)).replace(str(folder), folder.name)
        reason = re.split('["{]', reason)[0].strip()  # it may quote an entry, whose statistics hold values
        raise PlatformError(f"The Delta log of {folder.name} cannot be read: {reason}") from None


def _data_file(action: dict[str, Any], counted_rows: dict[str, int]) -> DataFile:
    name = unquote(action["path"])
    least, greatest, nulls = (action.get(key) or {} for key in ("min", "max", "null_count"))
    return DataFile(
        name=name,
        size=action["size_bytes"],
        rows=counted_rows.get(name, action["num_records"]),
        bounds={
            column: (low, greatest[column])
            for column, low in least.items()
            if low is not None and greatest.get(column) is not None and not isinstance(low, dict)
        },
        nulls={column: count for column, count in nulls.items() if isinstance(count, int)},
    )


SAMPLE_SLICES = 10
SAMPLE_SLICE_ROWS = 100


def sample_rows(snapshot: Snapshot) -> pl.DataFrame:
    """Only the files that hold those rows are opened. A column that has no type yet is of nulls."""
    files = sorted(snapshot.files, key=lambda file: file.name)
    starts = [0, *accumulate(file.rows for file in files)]
    total = starts[-1]
    runs = [(0, total)]
    if total > SAMPLE_SLICES * SAMPLE_SLICE_ROWS:
        runs = [
            ((total - SAMPLE_SLICE_ROWS) * n // (SAMPLE_SLICES - 1), SAMPLE_SLICE_ROWS) for n in range(SAMPLE_SLICES)
        ]
    parts = []
    for start, length in runs:
        first, end = bisect_right(starts, start) - 1, bisect_left(starts, start + length)
        paths = [snapshot.folder / file.name for file in files[first:end]]
        parts.append(scan_files(paths, snapshot.columns).slice(start - starts[first], length).collect())
    rows = pl.concat(parts)
    untyped = (pl.lit(None).alias(name) for name in snapshot.columns if name not in rows.columns)
    return rows.with_columns(untyped).select(list(snapshot.columns))
