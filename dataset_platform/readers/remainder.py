"""What is left of a kept original after an erasure: its other rows, with their cells as the file had them.

It is a zip archive with one Parquet file per table. Settings for values still apply to it; those for layout do not.
"""

import json
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from dataset_platform.config.source import Format
from dataset_platform.readers.content import REMAINDER_MEMBER, ByteSource
from dataset_platform.readers.json_text import JSON_DECODER, encode_json, text_series
from dataset_platform.readers.reading import ParsedFile, RawChunk, parse_text_types
from dataset_platform.readers.records import read_records
from dataset_platform.readers.survey import RecordChunk
from dataset_platform.schema.columns import LINE

_REMAINDER_METADATA_KEY = b"dsp.reading"


class RemainderTable(NamedTuple):
    """The arguments of `write_remainder`, for one table of a file."""

    parsed_file: ParsedFile
    excluded_lines: pl.Series
    inferred_formats: Mapping[str, str]


def write_remainder_archive(tables: Iterable[RemainderTable], path: Path) -> None:
    part = path.with_name(f"{path.name}.part")
    with zipfile.ZipFile(path, "w") as archive:
        for number, table in enumerate(tables):
            write_remainder(table.parsed_file.with_full_schema(), table.excluded_lines, table.inferred_formats, part)
            archive.write(part, f"{number:05}{REMAINDER_MEMBER}")
    part.unlink(missing_ok=True)


def write_remainder(reading: ParsedFile, without: pl.Series, proven: Mapping[str, str], path: Path) -> None:
    """`proven` are the conventions that the file's values settled, by header: the rows that did may be gone."""
    facts = {
        **{name: getattr(reading, name) for name in ("headers", "values", "decimal_point_implied", "unit")},
        "numeric": sorted(reading.numeric_columns),
        "spelled": {position: str(column_type) for position, column_type in reading.text_types.items()},
        "proven": dict(proven),
    }
    tables = (
        _stored(block, reading).filter(~pl.col(LINE).is_in(without.implode())).to_arrow() for block in reading.chunks()
    )
    first = next(tables, None)
    first = pa.table({LINE: pa.array([], pa.int64())}) if first is None else first
    with (
        path.open("wb") as file,
        pq.ParquetWriter(file, first.schema.with_metadata({_REMAINDER_METADATA_KEY: json.dumps(facts)})) as writer,
    ):
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


def _stored(block: RawChunk, reading: ParsedFile) -> pl.DataFrame:
    columns = {
        str(n): cells if isinstance(cells, pl.Series) else text_series(list(map(encode_json, cells)))
        for n, cells in enumerate(block.columns)
    }
    if reading.value_kind == "cells":
        plain = pl.repeat(False, len(block.lines), eager=True)
        columns |= {f"native {n}": block.native.get(n, plain) for n in range(len(block.columns))}
    return pl.DataFrame({**columns, LINE: block.lines})


def read_remainder(content: ByteSource, settings: Format) -> ParsedFile:
    with content.seekable() as stream:
        facts: dict[str, Any] = json.loads(pq.read_schema(stream).metadata[_REMAINDER_METADATA_KEY])
    positions = range(len(facts["headers"]))

    def blocks() -> Iterator[RawChunk]:
        with content.seekable() as stream:
            for rows in map(pl.DataFrame, pq.ParquetFile(stream).iter_batches(20_000)):
                native = {n: rows[f"native {n}"] for n in positions} if facts["values"] == "cells" else {}
                yield RawChunk([rows[str(n)] for n in positions], rows[LINE], native)

    def records() -> Iterator[RecordChunk]:
        for block in blocks():
            values = [
                dict(zip(facts["headers"], map(JSON_DECODER.decode, row), strict=True))
                for row in zip(*block.columns, strict=True)
            ]
            yield RecordChunk(block.lines.to_list(), values)

    if facts["values"] in ("json", "xml"):
        reading = read_records(records, facts["values"], facts["unit"], {}, []).with_full_schema()
        return replace(reading, inferred_formats=facts["proven"])
    facts["numeric"] = frozenset(facts["numeric"])
    facts["spelled"] = parse_text_types(facts.get("spelled", {}))
    return ParsedFile(chunks=blocks, **facts)
