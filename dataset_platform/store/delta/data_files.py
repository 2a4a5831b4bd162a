"""Writes and scans Parquet files in the lake, and computes the statistics by which readers skip data files."""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from decimal import Decimal
from itertools import groupby
from typing import TYPE_CHECKING, Any

import polars as pl

from dataset_platform.config.models.dataset import Compression
from dataset_platform.storage.path import StoragePath

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.dataset as ds

DATA_FILE_GLOB = "[!._]*.parquet"
"""Matches a table's data files, whether or not its log still lists them."""
MAX_BOUND_LENGTH = 256
"""A text column gets no minimum and maximum in the log if either is longer than this."""
ROW_GROUP_ROWS = 64 * 1024
_MILLISECOND = timedelta(milliseconds=1)


@dataclass(frozen=True)
class DataFile:
    """One Parquet file of a table, as the log's `add` action describes it."""

    name: str
    """Its path, relative to the table's folder."""
    size: int
    rows: int
    bounds: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    """The minimum and maximum of each column that has statistics."""
    nulls: dict[str, int] = field(default_factory=dict)
    """The null count of each such column."""

    def may_contain(self, column: str, minimum: Any, maximum: Any) -> bool:
        """False only if the statistics prove that the file has no value in that inclusive range."""
        if column not in self.bounds or isinstance(minimum, float):  # NaN is not ordered
            return True
        file_minimum, file_maximum = self.bounds[column]
        if isinstance(file_maximum, datetime):  # the log keeps only milliseconds
            return bool(maximum >= file_minimum and minimum - file_maximum < _MILLISECOND)
        return bool(maximum >= file_minimum and minimum <= file_maximum)

    def statistics(self) -> str:
        """The `stats` JSON of the `add` action. It is assembled by hand because `json` cannot write exact decimals."""
        minimums = _json_object({name: bounds[0] for name, bounds in self.bounds.items()})
        maximums = _json_object({name: bounds[1] for name, bounds in self.bounds.items()})
        nulls = json.dumps(self.nulls)
        return f'{{"numRecords":{self.rows},"nullCount":{nulls},"minValues":{minimums},"maxValues":{maximums}}}'


def write_data_file(
    rows: pl.DataFrame, path: StoragePath, compression: Compression, statistics_columns: Iterable[str]
) -> DataFile:
    with path.open_new() as file:
        rows.write_parquet(
            file,
            compression="uncompressed" if compression == "none" else compression,
            compression_level=1 if compression == "zstd" else None,
            row_group_size=ROW_GROUP_ROWS,
        )
        size = file.seek(0, os.SEEK_END)
    columns = [rows[name] for name in statistics_columns if name in rows.columns and not rows[name].dtype.is_nested()]
    bounds = {column.name: (column.min(), column.max()) for column in columns if _has_bounds(column)}
    nulls = {column.name: column.null_count() for column in columns}
    return DataFile(path.name, size, rows.height, bounds, nulls)


def scan_parquet(paths: Sequence[StoragePath], **options: Any) -> pl.LazyFrame:
    """Scan the files in the given order. They may be in different storages, as a preview's are beside the table's."""
    scans = []
    for _, group in groupby(paths, key=lambda path: path.storage):
        files = list(group)
        sources: Any = [path.local_path or path.as_uri() for path in files]
        storage_arguments = polars_storage_arguments(files[0])
        scans.append(pl.scan_parquet(sources, glob=False, hive_partitioning=False, **storage_arguments, **options))
    return scans[0] if len(scans) == 1 else pl.concat(scans)


def polars_storage_arguments(path: StoragePath) -> dict[str, Any]:
    return {"storage_options": path.storage.polars_options(), "credential_provider": None}


def arrow_dataset(folder: StoragePath, names: Sequence[str], schema: "pa.Schema") -> "ds.Dataset":
    """The named files of a table as an Arrow dataset, which DuckDB can scan."""
    import pyarrow.dataset as ds

    if folder.local_path:
        return ds.dataset([str(folder / name) for name in names], schema, format="parquet")
    from deltalake.fs import DeltaStorageHandler
    from pyarrow.fs import PyFileSystem

    file_system = PyFileSystem(DeltaStorageHandler(folder.as_uri(), folder.storage.deltalake_options()))
    return ds.FileSystemDataset.from_paths(list(names), schema, ds.ParquetFileFormat(), file_system)


def _has_bounds(column: pl.Series) -> bool:
    if column.null_count() == len(column) or column.dtype in (pl.Binary, pl.Boolean):
        return False
    if column.dtype == pl.String:
        return max(len(str(column.min())), len(str(column.max()))) <= MAX_BOUND_LENGTH
    return bool(column.is_finite().all()) if column.dtype.is_float() else True


def _json_object(values: dict[str, Any]) -> str:
    return "{" + ",".join(f"{json.dumps(name)}:{_json_value(value)}" for name, value in values.items()) + "}"


def _json_value(value: Any) -> str:
    if isinstance(value, datetime):
        return json.dumps(value.isoformat(timespec="milliseconds").replace("+00:00", "Z"))
    if isinstance(value, date):
        return json.dumps(value.isoformat())
    return format(value, "f") if isinstance(value, Decimal) else json.dumps(value)
