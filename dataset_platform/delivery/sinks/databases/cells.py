"""Values as the databases read them, and the refusal of those that they cannot hold."""

from collections.abc import Callable

import polars as pl

from dataset_platform.delivery.exports.text import as_json
from dataset_platform.errors import PlatformError
from dataset_platform.schema.dtypes import type_holding


def refuse(frame: pl.DataFrame, kinds: tuple[type, ...], is_bad: Callable[[pl.Series], pl.Series], what: str) -> None:
    for column in frame:
        if isinstance(column.dtype, kinds) and is_bad(column).any():
            raise PlatformError(f"Column {column.name} has {what}. Mend the value, or leave the column out.")


def flat(frame: pl.DataFrame, zone: str) -> pl.DataFrame:
    """Nested values become JSON, and moments ISO text. `zone` follows those that have one, which are in UTC."""
    return pl.DataFrame([_flat(column, zone) for column in frame])


def _flat(column: pl.Series, zone: str) -> pl.Series:
    dtype = column.dtype
    if dtype.is_nested():
        return column.to_frame("v").select(as_json(pl.col("v"), type_holding(dtype)).alias(column.name)).to_series()
    if isinstance(dtype, pl.Datetime):
        moments = column.dt.convert_time_zone("UTC") if dtype.time_zone else column
        return moments.dt.to_string("%Y-%m-%d %H:%M:%S%.f" + zone * bool(dtype.time_zone))
    return column.cast(pl.String) if isinstance(dtype, pl.Date | pl.Decimal | pl.Null) else column
