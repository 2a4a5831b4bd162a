"""The interface of a column converter, and what a converter knows about its column in advance."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import polars as pl

from dataset_platform.config import fast_paths
from dataset_platform.config.models.source import Format
from dataset_platform.conform.field_names import FieldNamer
from dataset_platform.conform.row_errors import RowErrors
from dataset_platform.errors import Finding
from dataset_platform.schema.types import ColumnType

StoredValues = Callable[[str], Iterable[pl.Series]]
"""Reads the table's values in parts, by the name of a column or the path of a field."""


def no_stored_values(_: str) -> Iterable[pl.Series]:
    return ()


@dataclass(frozen=True)
class ColumnSpec:
    """What is known about a column before its values are read."""

    name: str
    """For a field of a nested column, its path: `who.age`."""
    settings: Format
    type: ColumnType | None = None
    """The declared or stored type. None asks for type inference."""
    declared: bool = False
    """Whether the type comes from the YAML. A declared type accepts more notations than a stored one."""
    format: str | None = None
    """The column's `format` in the YAML."""
    numeric: bool = False
    """Whether a fixed-width layout says that the column holds numbers."""
    inferred_formats: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """By column name, the decimal separators or date orders that earlier files proved."""
    keeps_earlier_format: bool = False
    """Whether these rows were loaded before, so that no other evidence may change how they are read."""
    value_kind: str = "text"
    """As in `ParsedFile`, or `stored` for the values of the table itself."""
    decimal_point_implied: bool = False
    """As in `ParsedFile`."""
    uses_type_hints: bool = field(default_factory=fast_paths.are_enabled)
    widens: bool = False
    """Whether `type` is an inferred one that may widen. The converter's type is then the wider one."""
    keeps_nesting: bool = False
    """Whether something matches rows by this column, so that widening must not wrap its values."""
    follows_nesting: bool = False
    """Whether typed values may wrap the stored ones too, as a derived result's do after its input has widened."""
    stored_values: StoredValues = no_stored_values
    """Read only when a type widens, since the wider type must hold these too."""
    field_namer: FieldNamer = field(default_factory=FieldNamer, compare=False)
    ignores_unknown_keys: bool = False
    """Whether an object may have keys that its struct lacks. For values that are only searched."""

    @property
    def setting(self) -> str:
        """The column's key in the YAML."""
        return f"columns.{self.name.partition('.')[0]}"

    @property
    def earlier_formats(self) -> tuple[str, ...]:
        return self.inferred_formats.get(self.name, ())

    @property
    def fix(self) -> str:
        """The advice for a value that does not fit the type."""
        return f"Fix the data, or {'change' if self.declared else 'declare'} {self.setting}.type."


class ColumnConverter(Protocol):
    """Converts one column, chunk by chunk, to the type that the chunks so far call for."""

    @property
    def type(self) -> ColumnType | None:
        """None while the column has had no value."""

    @property
    def needs_second_pass(self) -> bool:
        """Whether a later chunk has changed the type or the format, so that earlier results are wrong."""

    def convert(
        self, values: Any, lines: pl.Series, row_errors: RowErrors, native: pl.Series | None = None
    ) -> pl.Series | None:
        """Convert one chunk. A value that does not fit becomes null, and is added to `row_errors`.

        `native` is as in `RawChunk`. Returns None while the column has no type.
        """

    def freeze(self) -> None:
        """Keep the present type and format for a second pass over the same rows."""

    def inferred_formats(self) -> dict[str, str]:
        """By column name, the decimal separator, date order or unit that this file's values prove."""

    def ambiguities(self) -> list[Finding]:
        """Values that can be read in two ways, or have two currencies. No row is at fault, so they reject the file."""

    def notes(self) -> list[Finding]:
        """Remarks for the report, which reject nothing."""
