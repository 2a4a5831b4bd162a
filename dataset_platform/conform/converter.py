"""What is known of a column before its file is read, and what every way of converting one must offer."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import polars as pl

from dataset_platform.config.models.source import Format
from dataset_platform.conform.row_errors import RowErrors
from dataset_platform.errors import Finding
from dataset_platform.schema.types import ColumnType


@dataclass(frozen=True)
class ColumnSpec:
    name: str
    """Inside a nested column, the path: `who.age`."""
    settings: Format
    type: ColumnType | None = None
    declared: bool = False
    format: str | None = None
    numeric: bool = False
    """Whether the file's layout says that it holds numbers."""
    inferred_formats: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """By name, the conventions that earlier files proved."""
    value_kind: str = "text"
    """As in `Reading`."""
    decimal_point_implied: bool = False

    @property
    def setting(self) -> str:
        return f"columns.{self.name.partition('.')[0]}"

    @property
    def fix(self) -> str:
        return f"Mend the file, or {'change' if self.declared else 'declare'} {self.setting}.type."


class ColumnConverter(Protocol):
    """Takes a column's blocks in turn, and gives each in the type that the blocks so far call for."""

    @property
    def type(self) -> ColumnType | None: ...

    @property
    def needs_second_pass(self) -> bool:
        """Whether blocks that were already given out are wrong by now."""

    def convert(
        self, values: Any, lines: pl.Series, faults: RowErrors, native: pl.Series | None = None
    ) -> pl.Series | None:
        """None while the column has no type."""

    def freeze(self) -> None:
        """Keep the present judgement for another pass over the same rows."""

    def inferred_formats(self) -> dict[str, str]:
        """The conventions that this file's own values prove."""

    def ambiguities(self, beside_commas: bool) -> list[Finding]:
        """Values that can be read in two ways. No row is to blame, so they reject the file.

        `beside_commas`: another column has decimal commas, so the layout no longer settles `1.234`.
        """

    def notes(self) -> list[Finding]: ...
