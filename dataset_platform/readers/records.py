"""Records of JSON and XML as blocks of columns. Every key gets one, however late it comes."""

from collections.abc import Iterator
from functools import partial
from typing import Any, Literal

import polars as pl

from dataset_platform.errors import Finding
from dataset_platform.readers.ahead import mapped_ahead
from dataset_platform.readers.json_flat import FlatLines
from dataset_platform.readers.reading import Block, Reading
from dataset_platform.readers.shapes import Shape
from dataset_platform.readers.survey import Part, Records, Source, Survey
from dataset_platform.readers.usual import UsualColumns

MOST_CELLS = 500_000
"""Per block, which bounds its memory when there are many keys and each record has few."""


def read_records(
    source: Source, kind: Literal["json", "xml"], unit: str, dialect: dict[str, Any], notes: list[Finding]
) -> Reading:
    """Its headers and shapes are a guess from the first records."""
    survey = Survey(source, kind == "xml")

    def reading() -> Reading:
        shapes = dict(survey.shapes)
        blocks = partial(_blocks, survey, shapes)

        def corrected() -> Reading | None:
            survey.finish()
            return None if survey.shapes == shapes else reading()

        return Reading(
            list(shapes),
            lambda: blocks({}),
            kind,
            list(shapes.values()),
            decimal_point_implied=True,
            unit=unit,
            dialect=dialect,
            notes=notes,
            quick_blocks=blocks,
            corrected=corrected,
        )

    return reading()


def _blocks(survey: Survey, shapes: dict[str, Shape], usual: UsualColumns) -> Iterator[Block]:
    keys, step = list(shapes), max(1, MOST_CELLS // max(1, len(shapes)))

    def made_ahead(part: Part) -> Part | Block:
        return part.block(keys, dict(usual)) if isinstance(part, FlatLines) and part.is_dense(keys) else part

    for part in mapped_ahead(made_ahead, survey.parts(shapes), first=1):
        if isinstance(part, Block):
            yield part
        elif isinstance(part, FlatLines):
            yield from _sliced(part.block(keys, {}), step)
        else:
            yield from _parsed_blocks(part, keys, step)


def _parsed_blocks(records: Records, keys: list[str], step: int) -> Iterator[Block]:
    for start in range(0, max(1, len(records.values)), step):
        values = records.values[start : start + step]
        columns = [[value.get(key) for value in values] for key in keys]
        lines = pl.Series(records.lines[start : start + step], dtype=pl.Int64)
        yield Block(columns, lines, broken=() if start else records.broken)


def _sliced(whole: Block, step: int) -> Iterator[Block]:
    for start in range(0, len(whole.lines), step):
        rows = slice(start, start + step)
        yield Block([column[rows] for column in whole.columns], whole.lines[rows])
