"""Hashes by which a row is known again in a later pull. They are stored, so they must never change."""

from collections.abc import Collection
from typing import Any

import duckdb
import polars as pl

from dataset_platform.readers.internal_formats import RECORD_COLUMN
from dataset_platform.readers.json.codec import JSON_DECODER, encode_json, json_as_text


def column_names_in(rows: pl.DataFrame, are_records: bool) -> set[str]:
    return (
        {key for text in rows[RECORD_COLUMN] for key in JSON_DECODER.decode(text)} if are_records else set(rows.columns)
    )


def row_hashes(
    rows: pl.DataFrame, names: Collection[str], are_records: bool, decimals: Collection[str] = ()
) -> pl.Series:
    """Over the named columns. A null counts like a column that is not there. `decimals` are spelled in text."""
    if rows.is_empty():
        return pl.Series(dtype=pl.UInt64)
    if are_records:
        records = ({k: v for k, v in JSON_DECODER.decode(text).items() if k in names} for text in rows[RECORD_COLUMN])
        texts = pl.Series([encode_json(_in_order(record)) for record in records])
    else:
        cells = {name: _text(rows[name], name in decimals) for name in sorted(names) if name in rows.columns}
        parts = [f"{name}:" + text.str.len_bytes().cast(pl.String) + ":" + text for name, text in cells.items()]
        frame = pl.DataFrame({str(n): part for n, part in enumerate(parts)})
        texts = frame.select(pl.concat_str(pl.all(), ignore_nulls=True)).to_series()
    with duckdb.connect() as database:
        hashes = database.from_arrow(texts.to_frame("text").to_arrow()).select("md5_number_lower(text)")
        return pl.DataFrame(hashes.to_arrow_table()).to_series()


def _in_order(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _in_order(value[key]) for key in sorted(value) if value[key] is not None}
    return list(map(_in_order, value)) if isinstance(value, list) else value


def _text(values: pl.Series, is_decimal: bool) -> pl.Series:
    if values.dtype.is_nested():
        return pl.Series(list(map(json_as_text, values.to_list())), dtype=pl.String)
    if values.dtype == pl.Binary:
        return values.bin.encode("hex")
    if values.dtype == pl.Date:
        values = values.cast(pl.Datetime("us"))
    if is_decimal or values.dtype.is_decimal():
        return values.cast(pl.String).str.replace(r"(\.[0-9]*?)0*$", "${1}").str.strip_suffix(".")
    if values.dtype.is_float():
        return values.cast(pl.Float64).reinterpret(dtype=pl.UInt64).cast(pl.String)
    return values.to_physical().cast(pl.String)
