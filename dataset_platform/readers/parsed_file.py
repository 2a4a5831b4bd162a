"""What every reader gives."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import polars as pl

from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers.shapes import JsonNumber, NestedShape
from dataset_platform.readers.type_hints import TypeHints
from dataset_platform.schema.types import UNKNOWN, ColumnType, parse_type

MAX_COLUMNS = 5_000
TOMBSTONE_PREFIX = "dsp:removed:"
"""How the header starts under which a pull has the keys that are gone from its source."""


@dataclass(frozen=True)
class MalformedRow:
    """A row that could not be split into columns."""

    line: int
    text: str
    reason: str
    fix: str | None = None
    is_one_field: bool = False


@dataclass(frozen=True)
class JsonScalars:
    """JSON values of which none is nested."""

    text: pl.Series
    native: pl.Series
    """Which of them stood without quotes."""

    def __iter__(self) -> Iterator[str | None]:
        return (JsonNumber(text) if native else text for text, native in zip(self.text, self.native, strict=True))

    def __getitem__(self, rows: slice) -> "JsonScalars":
        return JsonScalars(self.text[rows], self.native[rows])


@dataclass(frozen=True)
class RawChunk:
    columns: Sequence[pl.Series | JsonScalars | list[Any]]
    """One per header: a series, or for documents Scalars or a list of text, Native, lists, dicts and None."""
    lines: pl.Series
    """Rising, and different for each row of the file."""
    native: Mapping[int, pl.Series] = field(default_factory=dict)
    """Per column of text, which cells were numbers, dates or booleans in the file, and so follow no locale."""
    malformed: Sequence[MalformedRow] = ()
    hints: TypeHints = field(default_factory=dict)
    """The columns that have been cast, since all their values were written that way."""
    reread: Callable[[], "RawChunk"] | None = None
    """Gives the same rows with nothing cast."""

    def as_text(self) -> "RawChunk":
        return self.reread() if self.reread else self

    @classmethod
    def from_frame(cls, frame: pl.DataFrame, broken: Sequence[MalformedRow] = ()) -> "RawChunk":
        """The frame's last column holds the lines."""
        *columns, lines = frame.get_columns()
        return cls(columns, lines, malformed=broken)


ChunkReader = Callable[[], Iterator[RawChunk]]


@dataclass(frozen=True)
class ParsedFile:
    headers: list[str]
    chunks: ChunkReader
    """Reads the file from its start."""
    value_kind: Literal["text", "cells", "json", "xml", "typed"] = "text"
    """All but `typed` are judged as text. In `json`, text in quotes is no number unless its column is one."""
    shapes: Sequence[NestedShape] = ()
    """For documents, how each column nests."""
    numeric_columns: frozenset[int] = frozenset()
    """The columns that the file's layout declares to be numbers."""
    text_types: Mapping[int, ColumnType] = field(default_factory=dict)
    """Among typed columns, those of text that spells another type as programs do; UNKNOWN if the values must tell."""
    prepared_headers: Collection[str] = ()
    """The headers whose values have been through their preparation steps already."""
    decimal_point_implied: bool = False
    """Whether the layout settles `1.234`, as commas between the fields do."""
    inferred_formats: Mapping[str, str] = field(default_factory=dict)
    """By header, conventions that rows proved which the file no longer has."""
    unit: str = "line"
    dialect: dict[str, Any] = field(default_factory=dict)
    """What was stated or detected, for people to see."""
    notes: list[Finding] = field(default_factory=list)
    hinted_chunks: Callable[[TypeHints], Iterator[RawChunk]] | None = None
    """The same as `blocks`, but it may cast the columns whose usual values it is told."""
    corrected_schema: Callable[[], "ParsedFile | None"] = lambda: None
    """Where headers and shapes are a guess, it reads to the end and gives a better reading, if there is one."""

    def with_full_schema(self) -> "ParsedFile":
        return self.corrected_schema() or self


class SampleMismatch(Exception):
    """A reading rests on a guess, which the next block contradicts."""


EMPTY_FILE = ParsedFile([], lambda: iter(()))


def parse_text_types(names: Mapping[Any, str]) -> dict[int, ColumnType]:
    """`Reading.spelled`, back from JSON."""
    return {int(position): UNKNOWN if name == str(UNKNOWN) else parse_type(name) for position, name in names.items()}


def check_column_count(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise Rejected(Finding(f"has {columns:,} columns or more; the limit is {MAX_COLUMNS:,}"))
