"""The Parquet files of a table, and the statistics that let readers skip them."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

import polars as pl

from dataset_platform.config.dataset import Compression
from dataset_platform.store.durable import sync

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
