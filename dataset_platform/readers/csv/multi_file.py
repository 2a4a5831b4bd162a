"""Small delimited files under one header, read as if they were one. Only where each alone would give the same rows."""

import codecs
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from dataset_platform.config.models.source import Format
from dataset_platform.readers import formats
from dataset_platform.readers.byte_source import ByteSource
from dataset_platform.readers.cells import empty_to_null
from dataset_platform.readers.csv import reader
from dataset_platform.readers.csv.dialect import DELIMITERS, CsvDialect
from dataset_platform.readers.csv.fast_path import parse_plain_chunk, read_plain_chunks
from dataset_platform.readers.layout.footer import ends_like_data, has_no_totals_or_header
from dataset_platform.readers.layout.header import cell_kind, starts_like_data
from dataset_platform.readers.parsed_file import ParsedFile, RawChunk, SampleMismatch
from dataset_platform.readers.text_file import is_utf8
from dataset_platform.readers.type_hints import TypeHints

CHUNK_BYTES = 2 * 2**20


def read_as_one(files: Sequence[tuple[str, bytes]], settings: Format) -> tuple[ParsedFile, list[int]] | None:
    """With each file's number of rows. None, or an exception now or later, means that they must be read one by one."""
    if settings.skip_rows or settings.skip_footer or settings.header_rows:
        return None
    contents = [ByteSource(name, partial(io.BytesIO, data), len(data), len(data)) for name, data in files]
    if any(content.is_compressed or formats.detect_format(content, settings) != "csv" for content in contents):
        return None
    first = reader.read(contents[0], settings)
    if first.dialect.get("header line") != 1 or first.notes:
        return None
    dialect = CsvDialect(first.dialect["delimiter"], settings.quote, first.dialect["escape"], settings.multiline)
    headers, bodies = zip(*(_split(data, settings) for _, data in files), strict=True)
    counts, width = [body.count(b"\n") for body in bodies], len(first.headers)
    if len(set(headers)) > 1 or not all(counts) or any(b"\\" in body for body in bodies):
        return None
    if not _is_plain_header(headers[0].decode(), first.headers, dialect):
        return None

    def blocks(usual: TypeHints) -> Iterator[RawChunk]:
        rows = 0
        for block in read_plain_chunks(_pieces(bodies), settings, dialect, width, 0, usual):
            if not has_no_totals_or_header(block, first.headers):
                raise SampleMismatch
            rows += len(block.lines)
            yield block
        if rows != sum(counts):
            raise SampleMismatch

    edges = parse_plain_chunk(b"".join(map(_edges, bodies)), dialect, width)
    if edges is None or not all(_is_whole(contents[n], counts[n], settings) for n in _doubtful(edges, settings)):
        return None
    return replace(first, chunks=lambda: blocks({}), hinted_chunks=blocks), counts


def _pieces(bodies: Sequence[bytes]) -> Iterator[bytes]:
    """The first two files go alone, to show what is usual."""
    yield from bodies[:2]
    step = max(1, CHUNK_BYTES * len(bodies) // sum(map(len, bodies)))
    for start in range(2, len(bodies), step):
        yield b"".join(bodies[start : start + step])


def _split(data: bytes, settings: Format) -> tuple[bytes, bytes]:
    data = data if is_utf8(settings) else data.decode(settings.encoding).encode()
    header, _, body = data.removeprefix(codecs.BOM_UTF8).partition(b"\n")
    return header + b"\n", body if not body or body.endswith(b"\n") else body + b"\n"


def _is_plain_header(line: str, names: list[str], dialect: CsvDialect) -> bool:
    """Such a line settles the delimiter, and is neither a title nor data, whatever follows it."""
    rivals = re.escape("".join(DELIMITERS).replace(dialect.delimiter, ""))
    is_one_row = (
        not re.search(f"[{rivals}]", line) and parse_plain_chunk(line.encode(), dialect, len(names)) is not None
    )
    return is_one_row and all(name and cell_kind(name) == "text" for name in names)


def _edges(body: bytes) -> bytes:
    """Its first three lines and its last one, which also stands in for any that it lacks."""
    last = body[body.rfind(b"\n", 0, -1) + 1 : -1]
    return b"\n".join([*body.split(b"\n", 3)[:-1], last, last, last][:4]) + b"\n"


def _doubtful(edges: pl.DataFrame, settings: Format) -> list[int]:
    """The files whose first or last row might be something else than data."""
    rows = empty_to_null(edges, settings).rows()
    return [
        n // 4
        for n in range(0, len(rows), 4)
        if not (starts_like_data(rows[n : n + 3]) and ends_like_data(rows[n + 3]))
    ]


def _is_whole(content: ByteSource, count: int, settings: Format) -> bool:
    reading = reader.read(content, settings)
    return sum(len(block.lines) for block in reading.chunks()) == count and not reading.notes
