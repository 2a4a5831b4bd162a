"""A table's list of erased people, whose rows later loads skip. It holds salted hashes, never a value."""

from datetime import datetime
from typing import Any, Literal

import polars as pl
from pydantic import BaseModel, ConfigDict

from dataset_platform.schema.types import ColumnType, parse_type

BLOCKED_HASHES_SCHEMA: dict[str, Any] = {"entry": pl.String, "hash": pl.String, "condition_hash": pl.String}
"""`condition_hash` ties a key to the condition's values that its row had, so that both can be lifted together."""


class BlockedColumn(BaseModel):
    """A column as it was at the time of the erasure. Its name, type and preparation may change later."""

    model_config = ConfigDict(frozen=True)

    name: str
    fields: tuple[str, ...] = ()
    """The path to a field inside a struct."""
    header: str | None = None
    other_headers: tuple[str, ...] = ()
    """The rest of its `from`, if that is a list."""
    type: str
    prepare: tuple[Any, ...] = ()
    """Its preparation steps, as in the YAML."""

    @property
    def path(self) -> str:
        return ".".join([self.name, *self.fields])


class BlocklistEntry(BaseModel):
    """What one erasure blocks in one set of columns. A row is blocked if all these columns have the blocked values."""

    model_config = ConfigDict(frozen=True)

    id: str
    kind: Literal["key", "condition"]
    columns: tuple[BlockedColumn, ...]
    ignores_case: bool = False
    """Whether the values were hashed in lower case."""
    count: int
    """The number of blocked keys, or of combinations of values."""
    erasure: str
    """The id of the erasure's report."""
    created_at: datetime
    author: str

    @property
    def paths(self) -> list[str]:
        return [column.path for column in self.columns]


class Blocklist(BaseModel):
    """The entries of a table's blocklist.

    It is part of the ledger's state, so it commits with the erasure, and a load that races the erasure starts again.
    """

    model_config = ConfigDict(frozen=True)

    salt: str
    entries: tuple[BlocklistEntry, ...] = ()
    pointer: int = 0
    """Names the ledger's file that holds the hashes."""

    def types(self) -> dict[str, ColumnType]:
        """The types of the blocked columns and fields, by path. The table may no longer have them."""
        return {column.path: parse_type(column.type) for entry in self.entries for column in entry.columns}
