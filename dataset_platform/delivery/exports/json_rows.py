"""JSON and JSON Lines: one object per row."""

from collections.abc import Iterator

import polars as pl

from dataset_platform.delivery.exports.settings import ExportSettings
from dataset_platform.delivery.exports.text import join_rows, json_object
from dataset_platform.delivery.extract import Extract
from dataset_platform.schema.columns import Columns


def write_json(extract: Extract, settings: ExportSettings) -> Iterator[bytes]:
    row, before = json_row(extract.columns), b"\n"
    yield b"["
    for block in extract.blocks():
        yield before + join_rows(block, row, ",\n")
        before = b",\n"
    yield b"\n]\n"


def write_json_lines(extract: Extract, settings: ExportSettings) -> Iterator[bytes]:
    row = json_row(extract.columns)
    for block in extract.blocks():
        yield join_rows(block, row, "\n") + b"\n"


def json_row(columns: Columns) -> pl.Expr:
    return json_object((name, pl.col(name), column.stored_type) for name, column in columns.items())
