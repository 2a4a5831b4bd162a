"""What every reader returns: a `ParsedFile`, which yields the file's rows as `RawChunk`s."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import polars as pl

from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers.shapes import JsonNumber, NestedShape
from dataset_platform.readers.type_hints import LatestHints, TypeHints
from dataset_platform.schema.columns import XmlField
from dataset_platform.schema.names import loose_name
from dataset_platform.schema.types import ColumnType

MAX_COLUMNS = 5_000
TOMBSTONE_PREFIX = "dsp:removed:"
"""Starts the header of a pull's last column if that column lists the keys that were deleted at the source."""


@dataclass(frozen=True)
class KnownHeaders:
    """The headers that a dataset has stored or declared. They are evidence of where the table is in a file."""

    loose_names: frozenset[str] = frozenset()
    is_first_load: bool = True
    """Whether no file has filled a column yet."""
    xml_path: tuple[str, ...] = ()
    """Where the records were found in the latest XML file, from the root."""
    former_headers: frozenset[str] = frozenset()
    """In a reload, the headers that the table had before it was cleared, as they were written."""

    def count(self, cells: Iterable[str]) -> int:
        """How many of the known headers are among these cells."""
        return len(self.loose_names.intersection(map(loose_name, filter(None, cells)))) if self.loose_names else 0


NO_KNOWN_HEADERS = KnownHeaders()


@dataclass(frozen=True)
class MalformedRow:
    """A row that could not be split into columns. It rejects its file, or is quarantined."""

    line: int
    text: str
    reason: str
    fix: str | None = None
    is_one_field: bool = False
    """Whether the row has no delimiter, so that it may be a footnote."""


@dataclass(frozen=True)
class JsonScalars:
    """A column of JSON values of which none is nested, held in Polars. It iterates like a list of parsed values."""

    text: pl.Series
    native: pl.Series
    """Which values were written without quotes."""

    def __iter__(self) -> Iterator[str | None]:
        return (JsonNumber(text) if native else text for text, native in zip(self.text, self.native, strict=True))

    def __getitem__(self, rows: slice) -> "JsonScalars":
        return JsonScalars(self.text[rows], self.native[rows])


@dataclass(frozen=True)
class JsonContainers:
    """A column of JSON arrays or of objects, held in Polars. It too iterates like a list of parsed values."""

    kind: Literal["array", "struct"]
    sizes: pl.Series
    """Each array's length, or whether each object is present."""
    children: Mapping[str, "JsonScalars | JsonContainers"]
    """By key. The elements of all arrays are one column, named ""."""
    parse: Callable[[], list[Any]]
    """Parses the values again in Python, which tells a missing key from a null. Only for a whole column of a file."""

    def __iter__(self) -> Iterator[Any]:
        return iter(self.parse())

    def __getitem__(self, rows: slice) -> list[Any]:
        return self.parse()[rows]


RawColumn = pl.Series | JsonScalars | JsonContainers | list[Any]
"""A series, except for JSON and XML. Their lists hold str, JsonNumber, bool, list, dict and None."""


@dataclass(frozen=True)
class RawChunk:
    """Consecutive rows of a file, split into columns. An empty cell is null."""

    columns: Sequence[RawColumn]
    """One per header."""
    lines: pl.Series
    """Each row's number, for messages. The numbers rise, and are unique in the file."""
    native: Mapping[int, pl.Series] = field(default_factory=dict)
    """By position of a text column, which cells were numbers, dates or booleans in the file and so follow no locale."""
    malformed: Sequence[MalformedRow] = ()
    hints: TypeHints = field(default_factory=dict)
    """The type hints by which the reader has already cast some columns."""
    reread: Callable[[pl.Series | None], "RawChunk"] | None = None
    """If there are hints, parses the same rows again without them. See `as_text`."""

    def as_text(self, is_needed: pl.Series | None = None) -> "RawChunk":
        """The same rows with no column cast. A reader may leave out those that are not needed."""
        return self.reread(is_needed) if self.reread else self

    @classmethod
    def from_frame(cls, frame: pl.DataFrame, malformed: Sequence[MalformedRow] = ()) -> "RawChunk":
        """The frame's last column holds the line numbers."""
        *columns, lines = frame.get_columns()
        return cls(columns, lines, malformed=malformed)


ReadChunks = Callable[[], Iterator[RawChunk]]


@dataclass(frozen=True)
class ParsedFile:
    """A file's headers, and a way to read its rows. Most readers need only the first two fields."""

    headers: list[str]
    chunks: ReadChunks
    """Reads the file from its start. It may be called more than once."""
    value_kind: Literal["text", "cells", "json", "xml", "typed"] = "text"
    """All but `typed` go through type inference. `cells` are those of a sheet."""
    shapes: Sequence[NestedShape] = ()
    """For JSON and XML, how each column nests."""
    has_optional_keys: bool = False
    """Whether each record names its own keys, so that a column which a file lacks is no change of schema."""
    xml_fields: Sequence[XmlField] = ()
    """For XML, the columns and nested fields that have a namespace."""
    xml_path: tuple[str, ...] = ()
    """For XML, where the records were found. Empty if `source.format.path` says where they are."""
    numeric_columns: frozenset[int] = frozenset()
    """The positions of the columns that the file's layout declares to be numbers."""
    text_types: Mapping[int, ColumnType] = field(default_factory=dict)
    """In a `typed` file, the real types of columns that hold their values as text. UNKNOWN asks for type inference."""
    prepared_headers: Collection[str] = ()
    """The headers whose values have already been through their preparation steps."""
    decimal_point_implied: bool = False
    """Whether the format says that `1.234` has a decimal point, as commas between the fields do."""
    inferred_formats: Mapping[str, str] = field(default_factory=dict)
    """By header, the decimal separator or date order that was proved by rows which the file no longer has."""
    unit: str = "line"
    """What `RawChunk.lines` counts."""
    dialect: dict[str, Any] = field(default_factory=dict)
    """What was set or detected, as `dsp preview` shows it."""
    notes: list[Finding] = field(default_factory=list)
    hinted_chunks: Callable[[LatestHints], Iterator[RawChunk]] | None = None
    """A fast path: like `chunks`, but it may cast columns by their type hints.

    Readers parse a few chunks ahead, so new hints take effect later. `RawChunk.hints` says which were used.
    """
    corrected_schema: Callable[[], "ParsedFile | None"] = lambda: None
    """If the headers and shapes come from a sample, reads to the end, and returns a new ParsedFile if they differ."""

    def with_full_schema(self) -> "ParsedFile":
        """The same file with the headers and shapes of all its records, at the cost of a pass."""
        return self.corrected_schema() or self


class SampleMismatch(Exception):
    """A fast path assumed something from the start of its input, and a later chunk contradicts it."""


EMPTY_FILE = ParsedFile([], lambda: iter(()))
"""What a reader returns for a file without even a header."""


def check_column_count(count: int) -> None:
    """Reject too many columns. `formats.py` does this for the headers that any reader returns."""
    if count > MAX_COLUMNS:
        raise Rejected(Finding(f"has {count:,} columns or more; the limit is {MAX_COLUMNS:,}"))
