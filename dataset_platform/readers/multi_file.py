"""Reads many small files of any format as one, so that they are conformed and written in one go.

Each file is parsed by its own reader, and the chunks are put together. Most formats have a fast path that
joins the files before they are parsed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib import import_module
from itertools import accumulate, chain
from typing import Any

import polars as pl

from dataset_platform.config import fast_paths
from dataset_platform.config.fast_paths import FastPath
from dataset_platform.config.models.source import Format
from dataset_platform.errors import Rejected
from dataset_platform.readers import formats
from dataset_platform.readers.file_group import FileGroup, NamedBytes, in_memory
from dataset_platform.readers.parsed_file import KnownHeaders, ParsedFile, RawChunk, RawColumn
from dataset_platform.readers.shapes import NO_SHAPE, NestedShape, merge_shapes

MAX_CELLS = 1_000_000
"""Ends a group that its files' own readers parse. Their values may be Python objects."""
MAX_MISFITS = 4
"""So many files in a row that differ from the first end a group."""
_JOINERS = {
    "csv": "dataset_platform.readers.csv.multi_file",
    "json": "dataset_platform.readers.json.multi_file",
    "xml": "dataset_platform.readers.xml.multi_file",
    "parquet": "dataset_platform.readers.parquet",
}
"""By format, the module with its `read_joined`."""

_ReadFile = tuple[ParsedFile, list[RawChunk]]


def read_as_one(files: Sequence[NamedBytes], settings: Format, known_headers: KnownHeaders) -> FileGroup | None:
    """A group that starts with the first file, and may end before the last. An empty file is left to be read alone.

    None if the first file cannot start a group.
    """
    try:
        first = in_memory(*files[0])
        joiner = _JOINERS.get(formats.detect_format(first, settings)) if first.size else None
        if joiner and fast_paths.is_allowed(FastPath.JOINED_FILES, settings):
            suffix = first.suffix
            alike = [data if name.lower().endswith(suffix) else b"" for name, data in files]
            group: FileGroup | None = import_module(joiner).read_joined(first.name, alike, settings, known_headers)
            if group:
                return group
    except Rejected:
        return None
    return _read_one_by_one(files, settings, known_headers)


def _read_one_by_one(files: Sequence[NamedBytes], settings: Format, known_headers: KnownHeaders) -> FileGroup | None:
    first = _read(files[0], settings, known_headers)
    if first is None:
        return None
    signature = _signature(first)
    read: list[_ReadFile | None] = [first]
    headers = set(first[0].headers)
    row_count = 0
    for file in files[1:]:
        if row_count * len(headers) > MAX_CELLS or not any(read[-MAX_MISFITS:]):
            break
        other = _read(file, settings, known_headers)
        read.append(other if other and _signature(other) == signature else None)
        if other:
            headers.update(other[0].headers)
            row_count += sum(len(chunk.lines) for chunk in other[1])
    while read[-1] is None:
        read.pop()

    last_lines = list(accumulate(max(map(_last_line, file[1])) if file else 1 for file in read))
    members = [file[0] if file else None for file in read]
    parsed = first[0]
    if parsed.has_optional_keys:
        shapes = _merged_shapes([member for member in members if member])
        parsed = replace(parsed, headers=list(shapes), shapes=list(shapes.values()))
    placed = [(file, offset) for file, offset in zip(read, [0, *last_lines], strict=False) if file]
    chunk = _concatenate(placed, parsed.headers)
    parsed = replace(parsed, chunks=lambda: iter([chunk]), notes=[])
    return FileGroup(parsed, last_lines, lambda: members)


def _read(file: NamedBytes, settings: Format, known_headers: KnownHeaders) -> _ReadFile | None:
    """None if the file is rejected, has no rows, or is too large for a group once it is parsed."""
    if not file[1]:
        return None
    chunks = []
    cells = 0
    try:
        parsed = formats.read_file(in_memory(*file), settings, known_headers)
        for chunk in parsed.chunks():
            chunks.append(chunk)
            cells += len(chunk.lines) * len(chunk.columns)
            if cells > MAX_CELLS:
                return None
    except Rejected:
        return None
    if not cells:
        return None
    return replace(parsed, chunks=lambda: iter(()), hinted_chunks=None, corrected_schema=lambda: None), chunks


def _signature(file: _ReadFile) -> tuple[object, ...]:
    """What files must share for their values to be conformed alike."""
    parsed, chunks = file
    dtypes = {tuple(column.dtype for column in chunk.columns if isinstance(column, pl.Series)) for chunk in chunks}
    return (
        None if parsed.has_optional_keys else parsed.headers,
        dtypes,
        parsed.value_kind,
        parsed.xml_fields,
        parsed.xml_path,
        parsed.numeric_columns,
        parsed.text_types,
        parsed.decimal_point_implied,
        parsed.inferred_formats,
    )


def _last_line(chunk: RawChunk) -> int:
    return max([chunk.lines[-1] if len(chunk.lines) else 0, *(row.line for row in chunk.malformed)])


def _merged_shapes(files: Sequence[ParsedFile]) -> dict[str, NestedShape]:
    shapes: dict[str, NestedShape] = {}
    for parsed in files:
        for key, shape in zip(parsed.headers, parsed.shapes, strict=True):
            if shapes.get(key) != shape:
                shapes[key] = merge_shapes([shapes.get(key, NO_SHAPE), shape], xml=parsed.value_kind == "xml")
    return shapes


def _concatenate(files: Sequence[tuple[_ReadFile, int]], headers: list[str]) -> RawChunk:
    """One chunk of the files, each of which comes with the number of lines before it."""
    parts = [(parsed, chunk, offset) for (parsed, chunks), offset in files for chunk in chunks]
    chunks = [chunk for _, chunk, _ in parts]

    def values_by_file(key: str) -> Iterator[Any]:
        for parsed, chunk, _ in parts:
            yield chunk.columns[parsed.headers.index(key)] if key in parsed.headers else [None] * len(chunk.lines)

    columns: list[RawColumn]
    if parts[0][0].has_optional_keys:
        columns = [list(chain.from_iterable(values_by_file(key))) for key in headers]
    else:
        by_position = zip(*(chunk.columns for chunk in chunks), strict=True)
        columns = [pl.concat(series, rechunk=True) for series in by_position]
    native = {
        position: pl.concat(
            [chunk.native[position] if position in chunk.native else chunk.lines.is_null() for chunk in chunks],
            rechunk=True,
        )
        for position in {position for chunk in chunks for position in chunk.native}
    }
    offsets = pl.Series([offset for _, _, offset in parts]).repeat_by(pl.Series([len(chunk.lines) for chunk in chunks]))
    lines = pl.concat([chunk.lines.cast(pl.Int64) for chunk in chunks], rechunk=True) + offsets.explode().drop_nulls()
    malformed = [replace(row, line=row.line + offset) for _, chunk, offset in parts for row in chunk.malformed]
    return RawChunk(columns, lines, native, malformed)
