"""Invalid rows as they are kept: each fault with the whole row, as JSON."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from dataset_platform.conform.faults import values_as_text
from dataset_platform.readers.json_text import json_as_text, text_series
from dataset_platform.readers.reading import JsonScalars, RawChunk


def quarantine_records(
    faults: pl.DataFrame, block: RawChunk, names: Sequence[str], kept: Sequence[str]
) -> pl.DataFrame:
    """Only the `kept` columns are: one that the dataset ignores must not reach the lake this way."""
    is_invalid = block.lines.is_in(faults["line"].implode())
    columns = {
        name: cells_as_text(column, is_invalid)
        for name, column in zip(names, block.columns, strict=True)
        if name in kept
    }
    rows = pl.DataFrame({"line": block.lines.filter(is_invalid)})
    rows = rows.with_columns(row=pl.DataFrame(columns).to_struct().struct.json_encode() if columns else pl.lit("{}"))
    whole = len(kept) == len(names)
    texts = text_series([row.text if whole else None for row in block.malformed])
    broken = pl.DataFrame({"line": [row.line for row in block.malformed], "row": texts}, rows.schema)
    return faults.join(pl.concat([rows, broken]), on="line", how="left").sort("line", maintain_order=True)


def cells_as_text(column: pl.Series | JsonScalars | list[Any], chosen: pl.Series | None = None) -> pl.Series:
    """Of the chosen rows, or of all."""
    if isinstance(column, list):
        cells = column if chosen is None else [column[row] for row in chosen.arg_true()]
        return text_series(list(map(json_as_text, cells)))
    values = column.text if isinstance(column, JsonScalars) else column
    return values_as_text(values if chosen is None else values.filter(chosen))
