"""Parquet files of the lake for Polars and Arrow, wherever they lie.

The Parquet files of a table, and the statistics that let readers skip them.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from decimal import Decimal
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from dataset_platform.config.models.dataset import Compression
from dataset_platform.storage.object_path import ObjectPath
from dataset_platform.store.durable import sync

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.dataset as ds

DATA_FILE_GLOB = "[!._]*.parquet"
"""The glob of a table's data files, whether or not its log still lists them."""


def scan_parquet(paths: Sequence[Path], **options: Any) -> pl.LazyFrame:
    """In their order. A preview has its own files on this machine, beside the table's."""
    scans = []
    for _, group in groupby(paths, key=lambda path: isinstance(path, ObjectPath)):
        first, *_ = alike = list(group)
        sources: Any = [path.as_uri() for path in alike] if isinstance(first, ObjectPath) else alike
        scans.append(
            pl.scan_parquet(sources, glob=False, hive_partitioning=False, **polars_storage_arguments(first), **options)
        )
    return scans[0] if len(scans) == 1 else pl.concat(scans)


def polars_storage_arguments(path: Path) -> dict[str, Any]:
    """The arguments with which Polars reaches it."""
    options = path.bucket.polars_options if isinstance(path, ObjectPath) else None
    return {"storage_options": options, "credential_provider": None}


def arrow_dataset(folder: Path, names: Sequence[str], schema: "pa.Schema") -> "ds.Dataset":
    import pyarrow.dataset as ds

    if not isinstance(folder, ObjectPath):
        return ds.dataset([str(folder / name) for name in names], schema, format="parquet")
    from deltalake.fs import DeltaStorageHandler
    from pyarrow.fs import PyFileSystem

    files = PyFileSystem(DeltaStorageHandler(folder.as_uri(), folder.bucket.options))
    return ds.FileSystemDataset.from_paths(list(names), schema, ds.ParquetFileFormat(), files)


MAX_BOUND_LENGTH = 256
ROW_GROUP_ROWS = 64 * 1024
_MILLISECOND = timedelta(milliseconds=1)


@dataclass(frozen=True)
class DataFile:
    name: str
    size: int
    rows: int
    bounds: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    """The least and greatest value of the columns that have statistics."""
    nulls: dict[str, int] = field(default_factory=dict)

    def may_contain(self, column: str, least: Any, greatest: Any) -> bool:
        if column not in self.bounds or isinstance(least, float):  # NaN has no place in an order
            return True
        low, high = self.bounds[column]
        if isinstance(high, datetime):  # the log keeps milliseconds only
            return bool(greatest >= low and least - high < _MILLISECOND)
        return bool(greatest >= low and least <= high)

    def statistics(self) -> str:
        """As the Delta log wants them. Written piece by piece because `json` has no exact decimals."""
        least, greatest = (
            ",".join(f"{json.dumps(name)}:{_as_json(pair[side])}" for name, pair in self.bounds.items())
            for side in (0, 1)
        )
        counts = f'"numRecords":{self.rows},"nullCount":{json.dumps(self.nulls)}'
        return f'{{{counts},"minValues":{{{least}}},"maxValues":{{{greatest}}}}}'


def write_data_file(rows: pl.DataFrame, path: Path, compression: Compression, tracked: Iterable[str]) -> DataFile:
    with path.open("xb") as file:
        rows.write_parquet(
            file,
            compression="uncompressed" if compression == "none" else compression,
            compression_level=1 if compression == "zstd" else None,
            row_group_size=ROW_GROUP_ROWS,
        )
    sync(path)
    present = [rows[name] for name in tracked if name in rows.columns and not rows[name].dtype.is_nested()]
    bounds = {values.name: (values.min(), values.max()) for values in present if _has_bounds(values)}
    nulls = {values.name: values.null_count() for values in present}
    return DataFile(path.name, path.stat().st_size, rows.height, bounds, nulls)


def _has_bounds(values: pl.Series) -> bool:
    if values.null_count() == len(values) or values.dtype in (pl.Binary, pl.Boolean):
        return False
    if values.dtype == pl.String:
        return max(len(str(values.min())), len(str(values.max()))) <= MAX_BOUND_LENGTH
    return bool(values.is_finite().all()) if values.dtype.is_float() else True


def _as_json(value: Any) -> str:
    if isinstance(value, datetime):
        return json.dumps(value.isoformat(timespec="milliseconds").replace("+00:00", "Z"))
    if isinstance(value, date):
        return json.dumps(value.isoformat())
    return format(value, "f") if isinstance(value, Decimal) else json.dumps(value)
