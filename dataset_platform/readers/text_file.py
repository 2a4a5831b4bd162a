"""Reads a text file in chunks of whole lines, and rejects one that is not in its encoding.

A line ends with LF, CRLF or CR.
"""

import codecs
import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain, repeat
from typing import TextIO, cast

import polars as pl

from dataset_platform.config.models.source import Format
from dataset_platform.errors import Choice, Finding, Rejected
from dataset_platform.readers.byte_source import ByteSource

CHUNK_SIZE = 4 * 2**20
SAMPLE_SIZE = 128 * 2**10
"""How much of a file's start is used to detect its dialect and layout."""
_SLICE_SIZE = 512 * 2**10
MAX_RECORD_LENGTH = 32_000_000
LINE_END = r"\r\n|\r|\n"
ENCODING_FIX = "Set source.format.encoding, such as cp1252 for Windows or utf-16 for Excel's Unicode text."
_ENCODING_CHOICES = (
    Choice("It was saved on Windows, in a Western European language", {"encoding": "cp1252"}),
    Choice("It was saved on Windows, in a Central European language", {"encoding": "cp1250"}),
    Choice("It was saved as Unicode Text in Excel", {"encoding": "utf-16"}),
    Choice("It was saved as UTF-8", {"encoding": "utf-8"}),
)
OnFooter = Callable[[int, str], None]
"""Receives the first line and the text that `skip_footer` has cut off, once the file's end has been read."""


@contextmanager
def open_text(source: ByteSource, encoding: str) -> Iterator[TextIO]:
    """Open the source as text, with its line ends unchanged. A decoding error rejects the file."""
    try:
        with source.open() as stream:
            yield io.TextIOWrapper(stream, encoding, newline="")
    except UnicodeError:
        line = _first_line_with("\ufffd", source, encoding)
        reason = f"is not {encoding} text"
        raise Rejected(Finding(reason, line, fix=ENCODING_FIX, unit="line", choices=_ENCODING_CHOICES)) from None


def text_chunks(
    source: ByteSource, settings: Format, first_line: int, size: int | None = None, on_footer: OnFooter | None = None
) -> Iterator[str]:
    """The text from a line on, without the lines of `skip_footer`. Every chunk ends with a line end."""
    chunks = _decoded_chunks(source, settings.encoding, size or CHUNK_SIZE)
    if settings.skip_footer:
        chunks = _without_footer(chunks, settings.skip_footer, settings.delimiter or "", on_footer)
    lines_to_skip = first_line - 1
    for chunk in chunks:
        line_count = count_lines(chunk)
        if lines_to_skip < line_count:
            return chain([skip_lines(chunk, lines_to_skip)], chunks)
        lines_to_skip -= line_count
    return chunks


def utf8_chunks(
    source: ByteSource, settings: Format, first_line: int, size: int | None = None, on_footer: OnFooter | None = None
) -> Iterator[bytes | None]:
    """Like `text_chunks`, as UTF-8 that has not been validated, for the fast paths.

    A final None means that the rest of the file needs `text_chunks`: its lines end with CR alone, or are very long.
    """
    if settings.skip_footer or not is_utf8(settings):
        for text in text_chunks(source, settings, first_line, size, on_footer):
            yield text.encode(errors="surrogatepass")
        return
    with source.open() as stream:
        for _ in range(first_line - 1):
            skipped = stream.readline(CHUNK_SIZE)
            if not skipped.endswith(b"\n") or b"\r" in skipped[:-2]:
                yield None
                return
        byte_order_mark = codecs.BOM_UTF8 if first_line == 1 else b""
        for buffer in _read_buffers(source, size or CHUNK_SIZE):
            bytes_read = cast(io.BufferedReader, stream).readinto(buffer)
            if not bytes_read:
                return
            rest_of_line = stream.readline(CHUNK_SIZE)
            if len(rest_of_line) == CHUNK_SIZE:
                yield None
                return
            chunk = b"".join([buffer[:bytes_read], rest_of_line]).removeprefix(byte_order_mark)
            byte_order_mark = b""
            yield chunk if chunk.endswith(b"\n") else chunk + b"\n"


def is_utf8(settings: Format) -> bool:
    return codecs.lookup(settings.encoding).name == "utf-8"


def all_lines_match(chunk: bytes, line_pattern: str, *, spans_lines: bool = False) -> bool:
    """Whether the chunk consists of lines that match the pattern, which includes the line end.

    False also if the chunk is not UTF-8, or the pattern is too large for Polars' regex engine.
    """
    slices = [chunk] if spans_lines else _slices(chunk)
    try:
        return pl.Series(slices).cast(pl.String).str.contains(rf"\A(?:{line_pattern})*\z").all()
    except pl.exceptions.ComputeError:
        return False


def _slices(chunk: bytes) -> list[bytes]:
    """Parts of whole lines. Polars copies what it searches: small copies reuse memory, and large ones fault pages."""
    slices = []
    start = 0
    while start < len(chunk):
        end = chunk.find(b"\n", start + _SLICE_SIZE) + 1 or len(chunk)
        slices.append(chunk[start:end])
        start = end
    return slices


def select_lines(chunk: bytes, is_selected: pl.Series) -> bytes:
    """The chosen ones of the chunk's lines, which end with LF."""
    lines = chunk.split(b"\n")
    return b"".join(lines[index] + b"\n" for index in is_selected.arg_true())


def count_lines(text: str) -> int:
    lone_carriage_returns = text.count("\r") - text.count("\r\n") if "\r" in text else 0
    return text.count("\n") + lone_carriage_returns


def count_line_feeds(chunk: bytes) -> int:
    return len(chunk) - len(chunk.replace(b"\n", b""))  # takes half the time of `count`


def split_lines(chunk: str) -> list[str]:
    """Split at line ends only. `str.splitlines` also splits at characters that a value may hold."""
    lines = re.split(LINE_END, chunk) if "\r" in chunk else chunk.split("\n")
    return lines[:-1]


def skip_lines(text: str, count: int) -> str:
    return re.split(LINE_END, text, maxsplit=count)[-1] if count else text


def _decoded_chunks(source: ByteSource, encoding: str, size: int) -> Iterator[str]:
    is_first = True
    with open_text(source, encoding) as file:
        while chunk := file.read(size):
            rest_of_line = file.readline(MAX_RECORD_LENGTH)
            chunk = (chunk.removeprefix("\ufeff") if is_first else chunk) + rest_of_line
            if is_first and chunk.startswith("\xef\xbb\xbf"):
                raise Rejected(Finding("starts with the mark of UTF-8", fix="Remove source.format.encoding."))
            if "\0" in chunk:
                line = _first_line_with("\0", source, encoding)
                reason = f"holds a NUL, so it is not {encoding} text"
                raise Rejected(Finding(reason, line, fix=ENCODING_FIX, choices=_ENCODING_CHOICES))
            if len(rest_of_line) == MAX_RECORD_LENGTH:
                raise Rejected(Finding(f"has a line of more than {MAX_RECORD_LENGTH:,} characters, the limit"))
            yield chunk if chunk.endswith(("\n", "\r")) else chunk + "\n"
            is_first = False


def _read_buffers(source: ByteSource, size: int) -> Iterator[memoryview]:
    """Views of one buffer, since fresh memory for each chunk would cost more than reading it.

    A large file starts with two short chunks, so that type hints are known early.
    """
    buffer = memoryview(bytearray(min(size, (source.size or size) + 1)))
    if (source.size or 0) > CHUNK_SIZE:
        yield from repeat(buffer[: size // 16 + 1], 2)
    yield from repeat(buffer)


def _without_footer(
    chunks: Iterator[str], footer_lines: int, delimiter: str, on_footer: OnFooter | None
) -> Iterator[str]:
    """Hold back the latest `footer_lines` lines that are not empty, so that the file's last ones are never yielded."""
    blank = f' \t\r\n,;|"{delimiter}'
    held = ""
    line = 1
    for chunk in chunks:
        held += chunk
        end = len(held)
        for _ in range(footer_lines):
            text = held[:end].rstrip(blank)
            end = max(text.rfind("\n"), text.rfind("\r")) + 1
        if end:
            released = held[:end]
            line += count_lines(released)
            yield released
        held = held[end:]
    if on_footer:
        on_footer(line, held)


def _first_line_with(character: str, source: ByteSource, encoding: str) -> int | None:
    try:
        with source.open() as stream:
            file = io.TextIOWrapper(stream, encoding, errors="replace")
            line = 1
            while chunk := file.read(CHUNK_SIZE):
                if character in chunk:
                    return line + chunk.count("\n", 0, chunk.index(character))
                line += chunk.count("\n")
    except UnicodeError:  # UTF-16 without its byte order mark fails whatever `errors` says
        pass
    return None
