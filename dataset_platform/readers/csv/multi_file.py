"""A fast path: reads many small delimited files with one header as if they were one file.

That is right only if each file alone would give the same rows. So no file may have a title, a second header row, a
totals row or a footnote, and any doubt about that sends all of them to the general path.
"""

import codecs
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from dataset_platform.config import fast_paths
from dataset_platform.config.fast_paths import FastPath
from dataset_platform.config.models.source import Format
from dataset_platform.readers import formats
from dataset_platform.readers.byte_source import ByteSource
from dataset_platform.readers.cells import empty_to_null
from dataset_platform.readers.csv import reader
from dataset_platform.readers.csv.dialect import DELIMITERS, CsvDialect
from dataset_platform.readers.csv.fast_path import parse_plain_chunk, read_plain_chunks
from dataset_platform.readers.layout.body import TEXT_SHAPES, Body, SampleRow
from dataset_platform.readers.layout.footer import chunk_frame, repeated_headers
from dataset_platform.readers.layout.totals import suspect_tables
from dataset_platform.readers.parsed_file import KnownHeaders, ParsedFile, RawChunk, SampleMismatch
from dataset_platform.readers.text_file import is_utf8
from dataset_platform.readers.type_hints import NO_HINTS, LatestHints

CHUNK_BYTES = 2 * 2**20
_EDGE_LINES = 3
"""Of each file, the first two lines and the last one are looked at."""


def read_as_one(
    files: Sequence[tuple[str, bytes]], settings: Format, known_headers: KnownHeaders
) -> tuple[ParsedFile, list[int]] | None:
    """The rows of all files, given by name and content, and each file's number of rows.

    None, or an exception now or while the chunks are read, means that the files must be read one by one.
    """
    if not fast_paths.is_allowed(FastPath.SMALL_FILES, settings):
        return None
    sources = [ByteSource(name, partial(io.BytesIO, data), len(data), len(data)) for name, data in files]
    if any(source.is_compressed or formats.detect_format(source, settings) != "csv" for source in sources):
        return None
    first_file = reader.read(sources[0], settings, known_headers)
    if first_file.dialect.get("header line") != 1 or first_file.notes:
        return None
    dialect = CsvDialect(
        first_file.dialect["delimiter"], settings.quote, first_file.dialect["escape"], settings.multiline
    )
    width = len(first_file.headers)
    header_lines, bodies = zip(*(_split_off_header(data, settings) for _, data in files), strict=True)
    row_counts = [body.count(b"\n") for body in bodies]
    if len(set(header_lines)) > 1 or not all(row_counts) or any(b"\\" in body for body in bodies):
        return None
    if not _is_unambiguous_header(header_lines[0].decode(), first_file.headers, dialect):
        return None

    edges = parse_plain_chunk(b"".join(map(_edge_lines, bodies)), dialect, width)
    if edges is None:
        return None
    edge_rows = [SampleRow(0, 0, list(cells)) for cells in empty_to_null(edges, settings).fill_null("").iter_rows()]

    def is_plain_alone(index: int) -> bool:
        return _keeps_all_rows_alone(sources[index], row_counts[index], settings, known_headers)

    body = Body(edge_rows, width)
    for index, row_count in enumerate(row_counts):
        rows = edge_rows[index * _EDGE_LINES : (index + 1) * _EDGE_LINES]
        is_plain = all(row.cells[0] and body.fits(row) for row in rows) and not rows[-1].holds_count(row_count - 1)
        if not is_plain and not is_plain_alone(index):
            return None
    file_ends = pl.Series(row_counts).cum_sum()

    def chunks(hints: LatestHints) -> Iterator[RawChunk]:
        rows_read = 0
        for chunk in read_plain_chunks(_join_bodies(bodies), settings, dialect, width, 0, hints):
            frame = chunk_frame(chunk)
            file_indexes = file_ends.search_sorted(chunk.lines, "right")
            suspects = {*suspect_tables(body, frame, file_indexes), *_files_with_labels(body, frame, file_indexes)}
            if repeated_headers(chunk, first_file.headers) or not all(map(is_plain_alone, suspects)):
                raise SampleMismatch
            rows_read += len(chunk.lines)
            yield chunk
        if rows_read != sum(row_counts):
            raise SampleMismatch

    return replace(first_file, chunks=lambda: chunks(lambda: NO_HINTS), hinted_chunks=chunks), row_counts


def _files_with_labels(body: Body, rows: pl.DataFrame, file_indexes: pl.Series) -> list[int]:
    """The files with a row that has words in all columns of numbers and dates. It may start another table."""
    values = [rows[:, position] for position, shape in body.shapes.items() if shape in ("number", "date")]
    if len(values) < 2 or any(column.dtype != pl.String for column in values):
        return []
    has_labels = pl.select(pl.all_horizontal(column.str.contains(r"^\pL\D*$") for column in values)).to_series()
    return file_indexes.filter(has_labels).to_list()


def _split_off_header(data: bytes, settings: Format) -> tuple[bytes, bytes]:
    """The first line and the rest, in UTF-8, each with a line end."""
    if not is_utf8(settings):
        data = data.decode(settings.encoding).encode()
    header, _, body = data.removeprefix(codecs.BOM_UTF8).partition(b"\n")
    if body and not body.endswith(b"\n"):
        body += b"\n"
    return header + b"\n", body


def _is_unambiguous_header(line: str, headers: list[str], dialect: CsvDialect) -> bool:
    """Whether the line decides the delimiter, and is neither a title nor data, whatever follows it."""
    other_delimiters = re.escape("".join(DELIMITERS).replace(dialect.delimiter, ""))
    if re.search(f"[{other_delimiters}]", line) or parse_plain_chunk(line.encode(), dialect, len(headers)) is None:
        return False
    return set(SampleRow(0, 0, headers).shapes) <= TEXT_SHAPES


def _edge_lines(body: bytes) -> bytes:
    """The first two lines and the last one, which also stands in for any that a short file lacks."""
    first_lines = body.split(b"\n", _EDGE_LINES - 1)[:-1]
    last_line = body[body.rfind(b"\n", 0, -1) + 1 : -1]
    padding = [last_line] * (_EDGE_LINES - len(first_lines))
    return b"\n".join([*first_lines, *padding]) + b"\n"


def _keeps_all_rows_alone(source: ByteSource, row_count: int, settings: Format, known_headers: KnownHeaders) -> bool:
    parsed_file = reader.read(source, settings, known_headers)
    return sum(len(chunk.lines) for chunk in parsed_file.chunks()) == row_count and not parsed_file.notes


def _join_bodies(bodies: Sequence[bytes]) -> Iterator[bytes]:
    """Chunks of about CHUNK_BYTES. The first two files go alone, so that type hints are known early."""
    yield from bodies[:2]
    files_per_chunk = max(1, CHUNK_BYTES * len(bodies) // sum(map(len, bodies)))
    for start in range(2, len(bodies), files_per_chunk):
        yield b"".join(bodies[start : start + files_per_chunk])
