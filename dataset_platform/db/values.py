"""Converts Polars columns to the forms that a bulk load takes, and a database's text back to typed columns."""

from collections.abc import Callable

import polars as pl

from dataset_platform.errors import PlatformError
from dataset_platform.schema.dtypes import column_type_of, dtype_of
from dataset_platform.schema.types import ColumnType
from dataset_platform.schema.value_text import as_json

FLOAT_DTYPES = (pl.Float32, pl.Float64)
_TIMESTAMP_FORMAT = "%Y-%m-%d %H:%M:%S%.f"


def refuse_values(
    frame: pl.DataFrame, dtypes: tuple[type, ...], is_refused: Callable[[pl.Series], pl.Series], description: str
) -> None:
    """Fail if a column of one of these types has a value that the database cannot store."""
    for column in frame:
        if isinstance(column.dtype, dtypes) and is_refused(column).any():
            raise PlatformError(f"Column {column.name} has {description}. Fix the value, or leave the column out.")


def to_scalars(frame: pl.DataFrame, utc_suffix: str) -> pl.DataFrame:
    """Leaves only numbers, booleans, text and bytes: nested values become JSON, and dates and decimals text.

    A timestamp with a time zone is written in UTC, followed by `utc_suffix`.
    """
    return pl.DataFrame([_to_scalar_column(column, utc_suffix) for column in frame])


def _to_scalar_column(column: pl.Series, utc_suffix: str) -> pl.Series:
    dtype = column.dtype
    if dtype.is_nested():
        json_text = as_json(pl.col("value"), column_type_of(dtype)).alias(column.name)
        return column.to_frame("value").select(json_text).to_series()
    if isinstance(dtype, pl.Datetime):
        if dtype.time_zone:
            return column.dt.convert_time_zone("UTC").dt.to_string(_TIMESTAMP_FORMAT + utc_suffix)
        return column.dt.to_string(_TIMESTAMP_FORMAT)
    if isinstance(dtype, pl.Date | pl.Decimal | pl.Null):
        return column.cast(pl.String)
    return column


def parse_database_text(text: pl.Series, column_type: ColumnType) -> pl.Series:
    """The typed values of text from `WritableEngine.text_sql`. Text that is no value of the type becomes null."""
    dtype = dtype_of(column_type)
    if column_type.kind == "boolean":
        return text.is_in(["true", "1"])
    if column_type.kind == "binary":
        return text.str.decode("hex", strict=False)
    if column_type.is_temporal:
        without_offset = text.str.replace(r"\+00(:00)?$", "")
        with_time = without_offset.str.replace(r"^(.{10})$", "${1} 00:00:00")
        return with_time.str.to_datetime(_TIMESTAMP_FORMAT, time_unit="us", strict=False).cast(dtype)
    if dtype.is_float():
        return text.cast(pl.Float64, strict=False).cast(dtype)
    return text.cast(dtype, strict=False)
