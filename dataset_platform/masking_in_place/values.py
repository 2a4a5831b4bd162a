"""Between a database's exact text and the typed columns that masks and conditions work on."""

import polars as pl

from dataset_platform.masking_in_place.session import Column

_NO_DATES = {"infinity": "9999-12-31", "-infinity": "0001-01-01"}
_TRUTHS = {"t": True, "f": False, "1": True, "0": False, "true": True, "false": False}
_MOMENT = r"^(\d{4}-\d\d-\d\d)(?:[ T](\d\d:\d\d)(:\d\d)?(\.\d{1,6})?\d*(?:Z|([+-]\d\d):?(\d\d)?)?)?$"


def typed(exact: pl.Series, column: Column, dialect: str) -> pl.Series:
    """Null where the type cannot hold a value."""
    text = exact.str.slice(1) if dialect == "sqlite" else exact
    if column.dtype == pl.Binary:
        data = text.str.strip_prefix("\\x").str.decode("hex", strict=False)
        return data.zip_with(exact.str.starts_with("b"), text.cast(pl.Binary)) if dialect == "sqlite" else data
    if column.dtype == pl.Boolean:
        return text.replace_strict(_TRUTHS, default=None, return_dtype=pl.Boolean)
    if column.dtype.is_temporal():
        return _moments(text, column.dtype)
    return text.str.strip_chars_end(" ") if column.kind == "bpchar" else text.cast(column.dtype, strict=False)


def exact(values: pl.Series, column: Column, dialect: str) -> pl.Series:
    if values.dtype == pl.Binary:
        text, letter = ("\\x" if dialect == "postgres" else "") + values.bin.encode("hex"), "b"
    elif values.dtype == pl.Boolean:
        text, letter = values.cast(pl.Int8).cast(pl.String), "i"
    elif values.dtype == pl.Datetime:
        text, letter = values.dt.to_string("%Y-%m-%d %H:%M:%S%.f"), "t"
    else:
        text = values.cast(pl.String)
        letter = "i" if values.dtype.is_integer() else "r" if values.dtype.is_float() else "t"
    return (letter + text if dialect == "sqlite" else text).alias(column.name)


def moved(original: pl.Series, days: pl.Series, dialect: str) -> pl.Series:
    """Only the day is written anew, so the time keeps its digits and its offset."""
    start = int(dialect == "sqlite")
    day = original.str.slice(start, 10).str.to_date("%Y-%m-%d", strict=False).cast(pl.Int32) + days
    return original.str.head(start) + day.cast(pl.Date).cast(pl.String) + original.str.slice(start + 10)


def _moments(text: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Infinity and zero dates are the last and the first day, which no shift moves."""
    parts = text.replace(_NO_DATES).str.replace("^0000-00-00", "0001-01-01").str.extract_groups(_MOMENT).struct.unnest()
    rest = (pl.nth(place).fill_null(default) for place, default in enumerate(["00:00", ":00", "", "+00", "00"], 1))
    whole = pl.concat_str(pl.nth(0), pl.lit(" "), *rest)
    moments = whole.str.to_datetime("%Y-%m-%d %H:%M:%S%.f%z", time_unit="us", time_zone="UTC", strict=False)
    return parts.select(moments.cast(dtype).alias(text.name)).to_series()
