"""The file that a pull from a database or an API is written to, and that is kept as its original.

It is Parquet: the source's columns, or one column of JSON records. Its facts stand in the file's metadata.

What is left of a kept original after an erasure: its other rows, with their cells as the file had them.

It is a zip archive with one Parquet file per table. Settings for values still apply to it; those for layout do not.
"""

import json
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from dataset_platform.config.models.source import Format
from dataset_platform.readers import parquet
from dataset_platform.readers.byte_source import REMAINDER_MEMBER, ByteSource
from dataset_platform.readers.json.codec import JSON_DECODER, encode_json, text_series
from dataset_platform.readers.parsed_file import TOMBSTONE_PREFIX, ParsedFile, RawChunk, parse_text_types
from dataset_platform.readers.records import RecordChunk, read_records
from dataset_platform.schema.columns import LINE

PULL_METADATA_KEY = "dsp.pull"
RECORD_COLUMN = "record"
BLOCK_RECORDS = 5_000


@dataclass
class PullMetadata:
    are_records: bool = False
    cursor_keys: list[str] = field(default_factory=list)
    spelled: dict[int, str] = field(default_factory=dict)
    """As in `Reading`."""


def tombstone_header(key: str) -> str:
    """Of a column that names rows which have left the source, by their value under the header `key`."""
    return f"{TOMBSTONE_PREFIX}{key}"


def read_pull(content: ByteSource, settings: Format) -> ParsedFile:
    with content.seekable() as stream:
        facts = PullMetadata(**json.loads(pq.read_metadata(stream).metadata[PULL_METADATA_KEY.encode()]))
    if not facts.are_records:
        return replace(parquet.read(content, settings), text_types=parse_text_types(facts.spelled))

    def records() -> Iterator[RecordChunk]:
        start = 1
        with content.seekable() as stream:
            for batch in pq.ParquetFile(stream, pre_buffer=False).iter_batches(BLOCK_RECORDS, columns=[RECORD_COLUMN]):
                values = list(map(JSON_DECODER.decode, batch[RECORD_COLUMN].to_pylist()))
                yield RecordChunk(list(range(start, start := start + len(values))), values)

    return read_records(records, "json", "record", {}, []).with_full_schema()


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
        "headers": reading.headers,
        "values": reading.value_kind,
        "decimal_point_implied": reading.decimal_point_implied,
        "unit": reading.unit,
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
    return ParsedFile(
        facts["headers"],
        blocks,
        facts["values"],
        numeric_columns=frozenset(facts["numeric"]),
        text_types=parse_text_types(facts.get("spelled", {})),
        decimal_point_implied=facts["decimal_point_implied"],
        inferred_formats=facts["proven"],
        unit=facts["unit"],
    )
