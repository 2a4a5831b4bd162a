"""The two formats that the platform writes itself, and keeps as originals. Their metadata keys are stored data.

A pull file holds what one pull from a database or an API fetched. It is Parquet, with either the source's columns or
one column of JSON records.

A remainder is what an erasure leaves of a kept original: the other rows, with their cells as the file had them. It is a
zip archive with one Parquet file per table. Settings for values still apply to it, but those for layout do not.
Corrected rows from the quarantine are loaded in this format too.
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

from dataset_platform.concurrency import prefetch
from dataset_platform.config.models.source import Format
from dataset_platform.readers import parquet
from dataset_platform.readers.byte_source import REMAINDER_MEMBER, ByteSource
from dataset_platform.readers.json.codec import JSON_DECODER, encode_json, text_series
from dataset_platform.readers.parsed_file import NO_KNOWN_HEADERS, TOMBSTONE_PREFIX, MalformedRow, ParsedFile, RawChunk
from dataset_platform.readers.records import RecordChunk, read_records
from dataset_platform.schema.columns import LINE, parse_xml_fields
from dataset_platform.schema.types import UNKNOWN, ColumnType, parse_type

PULL_METADATA_KEY = "dsp.pull"
RECORD_COLUMN = "record"
_PULL_CHUNK_RECORDS = 5_000
_LONE_SURROGATE_IN_KEY = r'[{,]"(?:[^"\\]|\\.)*\\ud[89a-f](?:[^"\\]|\\.)*":'
"""In a pull's records, whole characters are never escaped."""
_REMAINDER_METADATA_KEY = b"dsp.reading"
_REMAINDER_CHUNK_ROWS = 20_000
_REMAINDER_DICTIONARY_BYTES = 8 * 2**10
"""For a column of mostly distinct values, a larger dictionary only takes time."""

# Stored keys whose words differ from the names in the code.
_TEXT_TYPES_KEY = "spelled"
_INFERRED_FORMATS_KEY = "proven"


@dataclass
class PullMetadata:
    """What a pull file says about itself, as JSON under PULL_METADATA_KEY."""

    are_records: bool = False
    """Whether the file has JSON records in RECORD_COLUMN, rather than typed columns."""
    cursor_keys: list[str] = field(default_factory=list)
    text_types: dict[int, str] = field(default_factory=dict)
    """`ParsedFile.text_types`, with each type as its name."""

    def to_json(self) -> str:
        stored = {"are_records": self.are_records, "cursor_keys": self.cursor_keys, _TEXT_TYPES_KEY: self.text_types}
        return json.dumps(stored)

    @classmethod
    def from_json(cls, text: bytes) -> "PullMetadata":
        stored = json.loads(text)
        text_types = {int(position): name for position, name in stored.pop(_TEXT_TYPES_KEY, {}).items()}
        return cls(**stored, text_types=text_types)


class RemainderTable(NamedTuple):
    """One table of a file, with the rows to leave out of its remainder."""

    parsed_file: ParsedFile
    excluded_lines: pl.Series
    inferred_formats: Mapping[str, str]
    """By header, the formats that the file proved. The rows that proved them may be among the excluded ones."""


def tombstone_header(key: str) -> str:
    """The header of the column that lists deleted rows by their value under the header `key`."""
    return f"{TOMBSTONE_PREFIX}{key}"


def read_pull(source: ByteSource, settings: Format) -> ParsedFile:
    with source.seekable() as stream:
        metadata = PullMetadata.from_json(pq.read_metadata(stream).metadata[PULL_METADATA_KEY.encode()])
    if not metadata.are_records:
        return replace(
            parquet.read(source, settings, NO_KNOWN_HEADERS), text_types=_parse_text_types(metadata.text_types)
        )

    def records() -> Iterator[RecordChunk]:
        next_number = 1
        with source.seekable() as stream:
            file = pq.ParquetFile(stream, pre_buffer=False)
            for batch in file.iter_batches(_PULL_CHUNK_RECORDS, columns=[RECORD_COLUMN]):
                yield _record_chunk(pl.Series(batch[RECORD_COLUMN]), next_number)
                next_number += batch.num_rows

    return read_records(records, "json").with_full_schema()


def _record_chunk(texts: pl.Series, first_number: int) -> RecordChunk:
    """A record with a lone surrogate in a key is malformed, since no column can have that name."""
    numbers = pl.int_range(first_number, first_number + len(texts), eager=True)
    is_malformed = texts.str.contains(_LONE_SURROGATE_IN_KEY)
    reason = "has a key with half of an escaped character (a lone surrogate), which is not valid text"
    malformed = zip(numbers.filter(is_malformed), texts.filter(is_malformed), strict=True)
    return RecordChunk(
        numbers.filter(~is_malformed).to_list(),
        list(map(JSON_DECODER.decode, texts.filter(~is_malformed).to_list())),
        [MalformedRow(number, text, reason) for number, text in malformed],
    )


def read_remainder(source: ByteSource, settings: Format) -> ParsedFile:
    with source.seekable() as stream:
        metadata: dict[str, Any] = json.loads(pq.read_schema(stream).metadata[_REMAINDER_METADATA_KEY])
    headers = metadata["headers"]
    value_kind = metadata["values"]
    positions = range(len(headers))

    def chunks() -> Iterator[RawChunk]:
        with source.seekable() as stream:
            for rows in map(pl.DataFrame, pq.ParquetFile(stream).iter_batches(_REMAINDER_CHUNK_ROWS)):
                native = {}
                if value_kind == "cells":
                    native = {position: rows[f"native {position}"] for position in positions}
                yield RawChunk([rows[str(position)] for position in positions], rows[LINE], native)

    def records() -> Iterator[RecordChunk]:
        for chunk in chunks():
            rows = zip(*chunk.columns, strict=True)
            values = [dict(zip(headers, map(JSON_DECODER.decode, row), strict=True)) for row in rows]
            yield RecordChunk(chunk.lines.to_list(), values)

    if value_kind in ("json", "xml"):
        parsed_file = read_records(records, value_kind, unit=metadata["unit"]).with_full_schema()
        xml_fields = parse_xml_fields(metadata.get("xml_fields", []))
        return replace(parsed_file, inferred_formats=metadata[_INFERRED_FORMATS_KEY], xml_fields=xml_fields)
    return ParsedFile(
        headers,
        chunks,
        value_kind,
        numeric_columns=frozenset(metadata["numeric"]),
        text_types=_parse_text_types(metadata.get(_TEXT_TYPES_KEY, {})),
        decimal_point_implied=metadata["decimal_point_implied"],
        inferred_formats=metadata[_INFERRED_FORMATS_KEY],
        unit=metadata["unit"],
        prepared_headers=metadata.get("prepared", ()),
    )


def write_remainder_archive(tables: Iterable[RemainderTable], path: Path) -> None:
    member_path = path.with_name(f"{path.name}.part")
    with zipfile.ZipFile(path, "w") as archive:
        for number, table in enumerate(tables):
            _write_remainder(table, member_path)
            archive.write(member_path, f"{number:05}{REMAINDER_MEMBER}")
    member_path.unlink(missing_ok=True)


def _write_remainder(table: RemainderTable, path: Path) -> None:
    parsed_file = table.parsed_file.with_full_schema()
    metadata = {
        "headers": parsed_file.headers,
        "values": parsed_file.value_kind,
        "decimal_point_implied": parsed_file.decimal_point_implied,
        "unit": parsed_file.unit,
        "xml_fields": parsed_file.xml_fields,
        "prepared": sorted(parsed_file.prepared_headers),
        "numeric": sorted(parsed_file.numeric_columns),
        _TEXT_TYPES_KEY: {position: str(column_type) for position, column_type in parsed_file.text_types.items()},
        _INFERRED_FORMATS_KEY: dict(table.inferred_formats),
    }
    is_kept = ~pl.col(LINE).is_in(table.excluded_lines.implode())
    parts = (_remainder_rows(chunk, parsed_file).filter(is_kept).to_arrow() for chunk in parsed_file.chunks())
    first_part = next(parts, None)
    if first_part is None:
        first_part = pa.table({LINE: pa.array([], pa.int64())})
    schema = first_part.schema.with_metadata({_REMAINDER_METADATA_KEY: json.dumps(metadata)})
    options: dict[str, Any] = {"write_statistics": False, "dictionary_pagesize_limit": _REMAINDER_DICTIONARY_BYTES}
    with path.open("wb") as file, pq.ParquetWriter(file, schema, **options) as writer:
        writer.write_table(first_part)
        for part in prefetch(parts):
            writer.write_table(part)


def _remainder_rows(chunk: RawChunk, parsed_file: ParsedFile) -> pl.DataFrame:
    """The columns by position, with JSON and XML values as JSON text, and for a sheet which cells were native."""
    columns = {
        str(position): cells if isinstance(cells, pl.Series) else text_series(list(map(encode_json, cells)))
        for position, cells in enumerate(chunk.columns)
    }
    if parsed_file.value_kind == "cells":
        none_native = pl.repeat(False, len(chunk.lines), eager=True)
        for position in range(len(chunk.columns)):
            columns[f"native {position}"] = chunk.native.get(position, none_native)
    return pl.DataFrame({**columns, LINE: chunk.lines})


def _parse_text_types(type_names: Mapping[Any, str]) -> dict[int, ColumnType]:
    return {
        int(position): UNKNOWN if name == str(UNKNOWN) else parse_type(name) for position, name in type_names.items()
    }
