"""Values as the databases read them, and the refusal of those that they cannot hold."""

from collections.abc import Callable

import polars as pl

from dataset_platform.errors import PlatformError
from dataset_platform.schema.dtypes import column_type_of, dtype_of
from dataset_platform.schema.types import ColumnType
from dataset_platform.schema.value_text import as_json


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
        return column.to_frame("v").select(as_json(pl.col("v"), column_type_of(dtype)).alias(column.name)).to_series()
    if isinstance(dtype, pl.Datetime):
        moments = column.dt.convert_time_zone("UTC") if dtype.time_zone else column
        return moments.dt.to_string("%Y-%m-%d %H:%M:%S%.f" + zone * bool(dtype.time_zone))
    return column.cast(pl.String) if isinstance(dtype, pl.Date | pl.Decimal | pl.Null) else column


def parse_database_text(text: pl.Series, column_type: ColumnType) -> pl.Series:
    """The values that `Writer.as_text` wrote. Text that is no value of the type becomes null."""
    dtype = dtype_of(column_type)
    if column_type.kind == "boolean":
        return text.is_in(["true", "1"])
    if column_type.kind == "binary":
        return text.str.decode("hex", strict=False)
    if column_type.is_temporal:
        in_utc = text.str.replace(r"\+00(:00)?$", "").str.replace(r"^(.{10})$", "${1} 00:00:00")
        return in_utc.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", time_unit="us", strict=False).cast(dtype)
    if dtype.is_float():
        return text.cast(pl.Float64, strict=False).cast(dtype)
    return text.cast(dtype, strict=False)
