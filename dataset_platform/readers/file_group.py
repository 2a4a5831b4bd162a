"""Small files that are read as one, and what tells their rows apart."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import polars as pl

from dataset_platform.readers.byte_source import FREE_EXPANSION_BYTES, ByteSource
from dataset_platform.readers.parsed_file import ParsedFile

NamedBytes = tuple[str, bytes]
"""A file's name and its content, both without compression."""


@dataclass(frozen=True)
class FileGroup:
    """Consecutive files whose line numbers run on from one to the next. Each has at least one number to itself."""

    parsed: ParsedFile
    """The rows of all files."""
    last_lines: Sequence[int]
    """Each file's last line in the group's numbering. The group ends with the last file that is listed here."""
    members: Callable[[], Sequence[ParsedFile | None]]
    """Once the rows have been read: each file's own headers and notes, or None if it must be read alone."""
    header_lines: int = 0
    """The lines at the start of each file that the group's numbering leaves out."""
    keeps_malformed_rows: bool = True
    """Whether a malformed row is just as malformed in its own file. Otherwise that file must be read alone."""

    def file_positions(self, lines: pl.Series) -> pl.Series:
        """For lines of the group, the files that they are in."""
        return pl.Series(self.last_lines, dtype=pl.Int64).search_sorted(lines.cast(pl.Int64)).cast(pl.Int64)

    def own_lines(self, lines: pl.Series) -> pl.Series:
        """For lines of the group, their numbers in their own files."""
        lines_before = pl.Series([0, *self.last_lines]).gather(self.file_positions(lines))
        return lines - lines_before + self.header_lines


def in_memory(name: str, data: bytes) -> ByteSource:
    return ByteSource(name, partial(io.BytesIO, data), len(data), FREE_EXPANSION_BYTES)


def as_texts(contents: Sequence[bytes]) -> pl.Series:
    """One string for each file. Null for one that is not UTF-8."""
    try:
        return pl.Series(contents, dtype=pl.Binary).cast(pl.String)
    except pl.exceptions.ComputeError:
        texts = pl.Series([data.decode(errors="replace") for data in contents])
        return texts.set(texts.str.contains("\ufffd", literal=True), None)


def are_most(is_suitable: pl.Series) -> bool:
    """Whether joining these files, and loading the others alone, costs less than reading each with its own reader."""
    return 4 * is_suitable.sum() >= 3 * len(is_suitable)
