"""The queue of erasures that have yet to reach a sink's table. It stores salted hashes, never values.

`lifecycle/erasure/` fills the queue. The erasure itself, the next push or maintenance applies it (`erasure_delete.py`).
"""

import io
import secrets
from collections.abc import Sequence
from datetime import UTC, datetime

import polars as pl
from pydantic import BaseModel, Field, ValidationError

from dataset_platform.errors import PlatformError
from dataset_platform.loading.blocklist.hashing import SaltedHasher
from dataset_platform.sinks.target import SinkTarget, sinks_folder
from dataset_platform.storage.path import StoragePath
from dataset_platform.store.ledger.state import BatchRanges, ConsumerPosition

HASHES_SCHEMA = pl.Schema(
    {"columns": pl.List(pl.String), "hash": pl.Int64(), "batch": pl.Int64(), "copies": pl.Int64()}
)
"""A row of the sink's table is erased if its `columns` have the `hash`.

For a key or a condition, `copies` is null, and all such rows are deleted. For a whole row, `copies` is how many equal
rows the person had in `batch`. Only so many are deleted, since someone else may have an equal row.
"""
_HASH_HEX_DIGITS = 15
"""As many as fit a signed 64-bit integer."""


def integer_hashes(hasher: SaltedHasher, rows: pl.DataFrame, names: Sequence[str]) -> pl.Series:
    """The `hash` of each row over the named columns."""
    return hasher.row_hashes(rows.select(names)).str.slice(0, _HASH_HEX_DIGITS).str.to_integer(base=16).alias("hash")


class ErasureRebuild(BaseModel):
    """How an erasure rebuilt the dataset. A sink that was up to date still is, once the erased rows are deleted."""

    content_before: int
    batches_before: BatchRanges
    position_after: ConsumerPosition
    batches_after: BatchRanges


class PendingErasure(BaseModel):
    """One erasure for one sink's table. Its hashes are stored in a file beside it."""

    id: str = Field(default_factory=lambda: secrets.token_hex(8))
    created_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    salt: str = Field(default_factory=lambda: secrets.token_hex(16))
    sink: str
    settings: dict[str, object]
    """The sink's settings, with its table filled in. The sink may leave the YAML before the erasure reaches it."""
    erasures_before: int
    """The dataset's count of erasures when this one began."""
    erasures_after: int | None = None
    """That count when it ended. None while it runs, or if it was interrupted."""
    is_rebuilt: bool = False
    rebuild: ErasureRebuild | None = None
    table_id: str = ""
    scope: str = ""
    masks: dict[str, str] = {}
    """With `scope`, how the hashed rows were prepared for the sink."""
    types: dict[str, str] = {}
    """The columns that the sink sends."""
    condition_columns: list[str] | None = None
    """If the hashes stand for the whole condition, its columns."""
    condition_hash: str | None = None
    """The hash of the condition's text. It shows whether a later erasure repeats this one."""
    searched: BatchRanges = ()
    """The batches in which the hashes cover every row of the person."""
    is_applied: bool = False
    """All rows that could be identified are deleted, but the table may have more. Only the user can close it."""

    @property
    def has_ended(self) -> bool:
        """Whether the erasure has finished in the dataset, so that this entry gets no more hashes."""
        return self.erasures_after is not None

    @property
    def description(self) -> str:
        table = f"table {self.settings['table']} of connection {self.settings['connection']}"
        return f"The {table}, which sink {self.sink} wrote to, may still have erased rows."

    def is_for(self, target: SinkTarget) -> bool:
        return (self.settings["connection"], self.settings["table"]) == (target.sink.connection, target.table)

    def is_due(self, erasures: int) -> bool:
        """Whether the dataset, by its count of erasures, has lost the rows. Until then a push may send them."""
        return self.has_ended or (erasures > self.erasures_before and not self.is_rebuilt)


class ErasureQueue:
    """The pending erasures of one dataset's sinks. It needs no YAML."""

    def __init__(self, table_folder: StoragePath) -> None:
        self._dataset_id = table_folder.name
        self._folder = sinks_folder(table_folder) / "_erasures"

    def entries(self, target: SinkTarget | None = None) -> list[PendingErasure]:
        """Oldest first. With a target, only those for its table."""
        paths = self._folder.glob("[0-9a-f]" * 16 + ".json")  # not stray files
        entries = [entry for entry in map(self._read, paths) if entry and (target is None or entry.is_for(target))]
        return sorted(entries, key=lambda entry: entry.created_at)

    def hashes(self, entry: PendingErasure) -> pl.DataFrame:
        try:
            return pl.read_parquet(io.BytesIO((self._folder / f"{entry.id}.hashes").read_bytes()))
        except FileNotFoundError:  # another process has applied it meanwhile
            return HASHES_SCHEMA.to_frame()

    def save(self, entry: PendingErasure, hashes: pl.DataFrame | None = None) -> None:
        if hashes is not None:
            data = io.BytesIO()
            hashes.write_parquet(data)
            (self._folder / f"{entry.id}.hashes").write_atomically(data.getvalue())
        (self._folder / f"{entry.id}.json").write_atomically(entry.model_dump_json().encode())

    def mark_applied(self, entry: PendingErasure) -> None:
        """Keeps the entry open for the user, without its hashes."""
        entry.is_applied = True
        self.save(entry)
        (self._folder / f"{entry.id}.hashes").unlink()

    def remove(self, entry: PendingErasure) -> None:
        for suffix in ("json", "hashes"):
            (self._folder / f"{entry.id}.{suffix}").unlink()

    def _read(self, path: StoragePath) -> PendingErasure | None:
        try:
            return PendingErasure.model_validate_json(path.read_bytes())
        except FileNotFoundError:
            return None
        except ValidationError:
            raise PlatformError(
                f"The file {path.name} of {self._dataset_id}, which holds an erasure for one of its sinks, is damaged. "
                "Delete it from _reports/sinks/_erasures, and run the erasure again."
            ) from None


def describe_unidentified_rows(target: SinkTarget) -> tuple[str, str]:
    """The message and the fix for an erasure that is applied and still open."""
    message = (
        f"The {target.display_name} may still have erased rows: it has rows that {target.dataset.id} no longer has "
        "in that form, and the condition could not be tested on them."
    )
    if target.is_removed:
        return message, f"Delete them there, and run dsp erase {target.dataset.id} --dismiss."
    push = target.push_command
    return message, f"Delete them there and run {push} --force, or empty it with {push} --full."


def describe_waiting_erasure(target: SinkTarget) -> tuple[str, str]:
    """The message and the fix for an erasure that has not reached the table."""
    command = f"dsp maintain {target.dataset.id}" if target.is_removed else target.push_command
    return f"An erasure has not reached {target.display_name} yet.", f"Run {command}."
