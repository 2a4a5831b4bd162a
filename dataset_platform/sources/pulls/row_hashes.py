"""The hashes by which a later pull recognises a row. They are stored in the ledger, so they must never change."""

from collections.abc import Collection
from typing import Any

import duckdb
import polars as pl

from dataset_platform.readers.internal_formats import RECORD_COLUMN
from dataset_platform.readers.json.codec import JSON_DECODER, encode_json, json_as_text


def column_names_in(rows: pl.DataFrame, *, are_records: bool) -> set[str]:
    """The columns of pulled rows or, of JSON records, their top-level keys."""
    if are_records:
        return {key for text in rows[RECORD_COLUMN] for key in JSON_DECODER.decode(text)}
    return set(rows.columns)


def row_hashes(
    rows: pl.DataFrame, names: Collection[str], decimals: Collection[str] = (), *, are_records: bool
) -> pl.Series:
    """One hash per row, over the named columns. A null counts like a column that is not there.

    `decimals` are the text columns that hold decimal numbers.
    """
    if rows.is_empty():
        return pl.Series(dtype=pl.UInt64)
    texts = _record_texts(rows, names) if are_records else _row_texts(rows, names, decimals)
    with duckdb.connect() as database:  # Polars' own hashes change with its version
        hashes = database.from_arrow(texts.to_frame("text").to_arrow()).select("md5_number_lower(text)")
        return pl.DataFrame(hashes.to_arrow_table()).to_series()


def _record_texts(rows: pl.DataFrame, names: Collection[str]) -> pl.Series:
    texts = []
    for text in rows[RECORD_COLUMN]:
        record = {key: value for key, value in JSON_DECODER.decode(text).items() if key in names}
        texts.append(encode_json(_sorted_without_nulls(record)))
    return pl.Series(texts)


def _sorted_without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _sorted_without_nulls(value[key]) for key in sorted(value) if value[key] is not None}
    return list(map(_sorted_without_nulls, value)) if isinstance(value, list) else value


def _row_texts(rows: pl.DataFrame, names: Collection[str], decimals: Collection[str]) -> pl.Series:
    """`name:length:value` for each cell that is not null."""
    cells = {}
    for position, name in enumerate(sorted(set(names) & set(rows.columns))):
        text = _stable_text(rows[name], is_decimal=name in decimals)
        cells[str(position)] = f"{name}:" + text.str.len_bytes().cast(pl.String) + ":" + text
    return pl.DataFrame(cells).select(pl.concat_str(pl.all(), ignore_nulls=True)).to_series()


def _stable_text(values: pl.Series, *, is_decimal: bool) -> pl.Series:
    """Text that stays the same if the source widens the column's type."""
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
