"""Rows that a pull reports as gone from its source."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from dataset_platform.config.dataset import DatasetConfig
from dataset_platform.conform.file import Conformed
from dataset_platform.conform.preparation import prepared
from dataset_platform.readers.reading import REMOVAL, Block, Reading


def split_removals(reading: Reading) -> tuple[Reading, pl.Series | None]:
    """The reading without its column of removals, which is the last, and their keys under the key's header."""
    if reading.values != "typed" or not reading.headers or not reading.headers[-1].startswith(REMOVAL):
        return reading, None

    def frames() -> Iterator[tuple[pl.DataFrame, pl.Series]]:
        for block in reading.blocks():
            frame = pl.DataFrame([*block.columns, block.lines])
            yield frame, frame.drop_in_place(frame.columns[-2])

    def blocks() -> Iterator[Block]:
        return (Block.of(frame.filter(gone.is_null())) for frame, gone in frames())

    keys = pl.concat([pl.Series(dtype=pl.String), *(gone.drop_nulls() for _, gone in frames())])
    return replace(reading, headers=reading.headers[:-1], blocks=blocks), keys.alias(
        reading.headers[-1].removeprefix(REMOVAL)
    )


def removal_of(gone: pl.Series, reading: Reading, result: Conformed, config: DatasetConfig) -> pl.Expr | None:
    """The condition of the stored rows that have gone, if any have."""
    key = result.names[reading.headers.index(gone.name)]
    return pl.col(key).is_in(prepared(gone, config.preparation.get(key, ())).values.implode()) if len(gone) else None
