"""Rows that a pull reports as gone from its source."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.conform.file import ConformResult
from dataset_platform.conform.prepare.steps import apply_steps
from dataset_platform.readers.parsed_file import TOMBSTONE_PREFIX, ParsedFile, RawChunk


def split_removals(reading: ParsedFile) -> tuple[ParsedFile, pl.Series | None]:
    """The reading without its column of removals, which is the last, and their keys under the key's header."""
    if reading.value_kind != "typed" or not reading.headers or not reading.headers[-1].startswith(TOMBSTONE_PREFIX):
        return reading, None

    def frames() -> Iterator[tuple[pl.DataFrame, pl.Series]]:
        for block in reading.chunks():
            frame = pl.DataFrame([*block.columns, block.lines])
            yield frame, frame.drop_in_place(frame.columns[-2])

    def blocks() -> Iterator[RawChunk]:
        return (RawChunk.from_frame(frame.filter(gone.is_null())) for frame, gone in frames())

    keys = pl.concat([pl.Series(dtype=pl.String), *(gone.drop_nulls() for _, gone in frames())])
    return replace(reading, headers=reading.headers[:-1], chunks=blocks), keys.alias(
        reading.headers[-1].removeprefix(TOMBSTONE_PREFIX)
    )


def removal_of(gone: pl.Series, reading: ParsedFile, result: ConformResult, config: DatasetConfig) -> pl.Expr | None:
    """The condition of the stored rows that have gone, if any have."""
    key = result.column_names[reading.headers.index(gone.name)]
    return pl.col(key).is_in(apply_steps(gone, config.preparation.get(key, ())).values.implode()) if len(gone) else None
