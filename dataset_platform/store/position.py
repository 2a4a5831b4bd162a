"""How far a dataset has read a source that has a cursor. It is in the ledger's state, and commits with the rows."""

from datetime import datetime
from typing import Any, Literal

import polars as pl
from pydantic import BaseModel, ConfigDict

CursorKind = Literal["number", "date", "time", "instant"]
"""A time has no offset; an instant has."""
OVERLAP_ROWS_SCHEMA: dict[str, Any] = {"point": pl.Float64, "hash": pl.UInt64, "count": pl.UInt32}


class CursorState(BaseModel):
    model_config = ConfigDict(frozen=True)

    scope: str
    """A hash of the settings that say which rows are pulled."""
    origin: str | None = None
    """A hash of the server and the database. Release 0.2.0 stored none."""
    request: str | None = None
    """A hash of the values of the variables in a REST request, if it has any."""
    cursor: str | None
    """As the YAML states it."""
    kind: CursorKind | None
    """None until the cursor has had a value."""
    start: int | None
    """Where the next pull starts: a number, or seconds since 1970."""
    greatest: float | None
    columns: tuple[str, ...]
    """Those that the hashes of the rows from `start` on cover."""
    pulled_at: datetime
    compared_at: datetime | None = None
    """When a pull last compared all records with the table, for a source that does so."""
    seen: int = 0
    """The pointer that names the file of those hashes."""
