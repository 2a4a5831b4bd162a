"""Records of JSON and XML as blocks of columns. Every key gets one, however late it comes."""

from collections.abc import Iterator
from functools import partial
from typing import Any, Literal

import polars as pl

from dataset_platform.errors import Finding
from dataset_platform.readers.ahead import prefetch_map
from dataset_platform.readers.json_flat import FlatChunk
from dataset_platform.readers.reading import ParsedFile, RawChunk
from dataset_platform.readers.shapes import NestedShape
from dataset_platform.readers.survey import AnyRecordChunk, RecordChunk, RecordReader, SchemaSampler
from dataset_platform.readers.usual import TypeHints

MAX_CHUNK_CELLS = 500_000
"""Per block, which bounds its memory when there are many keys and each record has few."""


def read_records(
    source: RecordReader, kind: Literal["json", "xml"], unit: str, dialect: dict[str, Any], notes: list[Finding]
) -> ParsedFile:
    """Its headers and shapes are a guess from the first records."""
    survey = SchemaSampler(source, kind == "xml")

    def reading() -> ParsedFile:
        shapes = dict(survey.shapes)
        blocks = partial(_blocks, survey, shapes)

        def corrected() -> ParsedFile | None:
            survey.finish()
            return None if survey.shapes == shapes else reading()

        return ParsedFile(
            list(shapes),
            lambda: blocks({}),
            kind,
            list(shapes.values()),
            decimal_point_implied=True,
            unit=unit,
            dialect=dialect,
            notes=notes,
            hinted_chunks=blocks,
            corrected_schema=corrected,
        )

    return reading()


def _blocks(survey: SchemaSampler, shapes: dict[str, NestedShape], usual: TypeHints) -> Iterator[RawChunk]:
    keys, step = list(shapes), max(1, MAX_CHUNK_CELLS // max(1, len(shapes)))

    def made_ahead(part: AnyRecordChunk) -> AnyRecordChunk | RawChunk:
        return part.block(keys, dict(usual)) if isinstance(part, FlatChunk) and part.is_dense(keys) else part

    for part in prefetch_map(made_ahead, survey.parts(shapes), first=1):
        if isinstance(part, RawChunk):
            yield part
        elif isinstance(part, FlatChunk):
            yield from _sliced(part.block(keys, {}), step)
        else:
            yield from _parsed_blocks(part, keys, step)


def _parsed_blocks(records: RecordChunk, keys: list[str], step: int) -> Iterator[RawChunk]:
    for start in range(0, max(1, len(records.values)), step):
        values = records.values[start : start + step]
        columns = [[value.get(key) for value in values] for key in keys]
        lines = pl.Series(records.lines[start : start + step], dtype=pl.Int64)
        yield RawChunk(columns, lines, malformed=() if start else records.malformed)


def _sliced(whole: RawChunk, step: int) -> Iterator[RawChunk]:
    for start in range(0, len(whole.lines), step):
        rows = slice(start, start + step)
        yield RawChunk([column[rows] for column in whole.columns], whole.lines[rows])
