"""A text file in pieces that end at line ends."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, repeat
from typing import TextIO, cast

import polars as pl

from dataset_platform.config.models.source import Format
from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers.byte_source import ByteSource

CHUNK_SIZE = 4 * 2**20
SAMPLE_SIZE = 128 * 2**10
MAX_RECORD_LENGTH = 32_000_000
ENCODING_FIX = "State source.format.encoding, such as cp1252 for Windows or utf-16 for Excel's Unicode text."


@contextmanager
def open_text(content: ByteSource, encoding: str) -> Iterator[TextIO]:
    try:
        with content.open() as stream:
            yield io.TextIOWrapper(stream, encoding, newline="")
    except UnicodeError:
        line = _first_line_with("\ufffd", content, encoding)
        raise Rejected(Finding(f"is not {encoding} text", line, fix=ENCODING_FIX, unit="line")) from None


def _decoded_chunks(content: ByteSource, encoding: str, size: int | None = None) -> Iterator[str]:
    """Each piece ends with a line end, the last one too."""
    is_first = True
    with open_text(content, encoding) as file:
        while piece := file.read(size or CHUNK_SIZE):
            rest = file.readline(MAX_RECORD_LENGTH)
            piece = (piece.removeprefix("\ufeff") if is_first else piece) + rest
            if is_first and piece.startswith("\xef\xbb\xbf"):
                raise Rejected(Finding("starts with the mark of UTF-8", fix="Remove source.format.encoding."))
            if "\0" in piece:
                line = _first_line_with("\0", content, encoding)
                raise Rejected(Finding(f"holds a NUL, so it is not {encoding} text", line, fix=ENCODING_FIX))
            if len(rest) == MAX_RECORD_LENGTH:
                raise Rejected(Finding(f"has a line of more than {MAX_RECORD_LENGTH:,} characters, the limit"))
            yield piece if piece.endswith(("\n", "\r")) else piece + "\n"
            is_first = False


def text_chunks(content: ByteSource, settings: Format, first_line: int, size: int | None = None) -> Iterator[str]:
    """The pieces from a line on, without the footer."""
    rest = _without_footer(_decoded_chunks(content, settings.encoding, size), settings)
    skip = first_line - 1
    for piece in rest:
        if skip < (lines := count_lines(piece)):
            return chain([skip_lines(piece, skip)], rest)
        skip -= lines
    return rest


def is_utf8(settings: Format) -> bool:
    return codecs.lookup(settings.encoding).name == "utf-8"


def utf8_chunks(content: ByteSource, settings: Format, first_line: int) -> Iterator[bytes | None]:
    """The same as bytes that are meant to be UTF-8. None stands for a rest that only `body` can give."""
    if settings.skip_footer or not is_utf8(settings):
        yield from (piece.encode(errors="surrogatepass") for piece in text_chunks(content, settings, first_line))
        return
    with content.open() as stream:
        for _ in range(first_line - 1):
            skipped = stream.readline(CHUNK_SIZE)
            if not skipped.endswith(b"\n") or b"\r" in skipped[:-2]:
                yield None
                return
        mark = codecs.BOM_UTF8 if first_line == 1 else b""
        # Fresh memory for each chunk would cost more than reading it. Short first pieces soon show what is usual.
        buffer = memoryview(bytearray(min(CHUNK_SIZE, (content.size or CHUNK_SIZE) + 1)))
        opening = [buffer[: CHUNK_SIZE // 16 + 1]] * 2 if (content.size or 0) > CHUNK_SIZE else []
        for room in chain(opening, repeat(buffer)):
            if not (size := cast(io.BufferedReader, stream).readinto(room)):
                return
            if len(rest := stream.readline(CHUNK_SIZE)) == CHUNK_SIZE:
                yield None
                return
            piece, mark = b"".join([room[:size], rest]).removeprefix(mark), b""
            yield piece if piece.endswith(b"\n") else piece + b"\n"


def matches_pattern(piece: bytes, pattern: str) -> bool:
    """Never if it is not UTF-8, or if the pattern is too large."""
    try:
        return bool(pl.Series([piece]).cast(pl.String).str.contains(pattern).item())
    except pl.exceptions.ComputeError:
        return False


def count_lines(text: str) -> int:
    return text.count("\n") + (text.count("\r") - text.count("\r\n") if "\r" in text else 0)


def count_line_feeds(piece: bytes) -> int:
    return len(piece) - len(piece.replace(b"\n", b""))  # in half the time of `count`


def split_lines(piece: str) -> list[str]:
    """At line ends only: `str.splitlines` also splits at characters that may stand in a value."""
    return (re.split(r"\r\n|\r|\n", piece) if "\r" in piece else piece.split("\n"))[:-1]


def skip_lines(text: str, lines: int) -> str:
    return re.split(r"\r\n|\r|\n", text, maxsplit=lines)[-1] if lines else text


def _without_footer(pieces: Iterator[str], settings: Format) -> Iterator[str]:
    """Holds back the last lines that are not empty, and never hands them on."""
    if not settings.skip_footer:
        yield from pieces
        return
    held = ""
    for piece in pieces:
        held += piece
        end = len(held)
        for _ in range(settings.skip_footer):
            content = held[:end].rstrip(f' \t\r\n,;|"{settings.delimiter or ""}')
            end = max(content.rfind("\n"), content.rfind("\r")) + 1
        if end:
            yield held[:end]
        held = held[end:]


def _first_line_with(sign: str, content: ByteSource, encoding: str) -> int | None:
    try:
        with content.open() as stream:
            file, line = io.TextIOWrapper(stream, encoding, errors="replace"), 1
            while piece := file.read(CHUNK_SIZE):
                if sign in piece:
                    return line + piece.count("\n", 0, piece.index(sign))
                line += piece.count("\n")
    except UnicodeError:  # UTF-16 without its byte order mark fails whatever `errors` says
        pass
    return None
