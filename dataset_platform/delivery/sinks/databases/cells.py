"""Values as the databases read them, and the refusal of those that they cannot hold."""

import json
from collections.abc import Callable

import polars as pl
from polars.datatypes import DataTypeClass

from dataset_platform.errors import PlatformError

_JSON_ESCAPES = {sign: json.dumps(sign)[1:-1] for sign in (*map(chr, range(32)), '"', "\\")}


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
        return column.to_frame("v").select(_json(pl.col("v"), dtype).alias(column.name)).to_series()
    if isinstance(dtype, pl.Datetime):
        moments = column.dt.convert_time_zone("UTC") if dtype.time_zone else column
        return moments.dt.to_string("%Y-%m-%d %H:%M:%S%.f" + zone * bool(dtype.time_zone))
    return column.cast(pl.String) if isinstance(dtype, pl.Date | pl.Decimal | pl.Null) else column


def _json(value: pl.Expr, dtype: pl.DataType | DataTypeClass) -> pl.Expr:
    """Polars' own JSON has no bytes, and makes null of NaN."""
    if isinstance(dtype, pl.Map):
        key, item = pl.element().struct.field("key"), pl.element().struct.field("value")
        name = _json(key, dtype.key)
        name = pl.when(name.str.starts_with('"')).then(name).otherwise(_json(name, pl.String))
        pairs = name + ":" + _json(item, dtype.value).fill_null("null")
        return "{" + value.map.entries().list.eval(pairs).list.join(",") + "}"
    if isinstance(dtype, pl.List):
        return "[" + value.list.eval(_json(pl.element(), dtype.inner).fill_null("null")).list.join(",") + "]"
    if isinstance(dtype, pl.Struct):
        fields = [
            f"{json.dumps(each.name, ensure_ascii=False)}:" + _json(value.struct[n], each.dtype).fill_null("null")
            for n, each in enumerate(dtype.fields)
        ]
        return pl.when(value.is_not_null()).then("{" + pl.concat_str(fields, separator=",") + "}")
    if dtype == pl.String:
        return '"' + value.str.replace_many(_JSON_ESCAPES) + '"'
    if dtype == pl.Binary:
        return '"' + value.bin.encode("base64") + '"'
    if dtype.is_temporal():
        return '"' + value.dt.to_string("iso:strict") + '"'
    text = value.cast(pl.String)
    if dtype.is_float():
        return text.replace({"NaN": '"NaN"', "inf": '"Infinity"', "-inf": '"-Infinity"'})
    return text
