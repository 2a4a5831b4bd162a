"""The record of each erasure that is not finished, in the folder of the table where it started.

It is written before anything is touched, and deleted once nothing of ours holds the person. It holds no value and no
condition: a second file beside it has the salted hashes by which a later run recognises the same rows.
"""

import secrets
from dataclasses import dataclass
from datetime import UTC, datetime

from pydantic import BaseModel, Field

from dataset_platform.storage.path import StoragePath

FOLDER = "_open_erasures"


class Leftover(BaseModel):
    """A place that may still hold the person, and that only the user can clear."""

    message: str
    """It names the place and the next step."""
    path: str | None = None
    """Relative to the lake. Once that is gone, so is the leftover."""

    def is_open(self, lake: StoragePath) -> bool:
        return self.path is None or (lake / self.path).exists()


class ErasureRecord(BaseModel):
    id: str = Field(default_factory=lambda: f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}")
    dataset_id: str = ""
    """As it was at the latest run."""
    started_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    salt: str = Field(default_factory=lambda: secrets.token_hex(16))
    fingerprint: str = ""
    """A salted hash of the condition, by which a second run of the same command continues this erasure."""
    is_searched: bool = False
    """Whether the search has ended and its hashes are stored. Until then nothing has changed."""
    awaited_report: str | None = None
    """Of the run that is about to commit the blocklist. Without that commit, the user has to run it again."""
    is_run_complete: bool = False
    """Whether the latest run came to its end."""
    pending: list[str] = []
    """The datasets whose rows have yet to be removed and purged."""
    affected: dict[str, str] = {}
    """The derived datasets that may have been built from the erased rows, with the ids of their Delta tables."""
    reached_at: dict[str, datetime] = {}
    """When each of them was erased from or rebuilt. A later backup cannot hold the person."""
    seen_in: set[str] = set()
    """The places where the values were left as text. Once they are gone from there, that place is done."""
    leftovers: list[Leftover] = []

    def follow_rename(self, old: str, new: str) -> None:
        self.pending = [new if name == old else name for name in self.pending]
        self.affected = {new if name == old else name: table for name, table in self.affected.items()}
        self.reached_at = {new if name == old else name: time for name, time in self.reached_at.items()}
        self.seen_in = {new if name == old else name for name in self.seen_in}

    def save(self, table_folder: StoragePath) -> None:
        _write(table_folder / FOLDER / f"{self.id}.json", self.model_dump_json(indent=1))

    def save_hashes(self, table_folder: StoragePath, hashes: str) -> None:
        _write(table_folder / FOLDER / f"{self.id}.hashes", hashes)

    def has_hashes(self, table_folder: StoragePath) -> bool:
        return (table_folder / FOLDER / f"{self.id}.hashes").is_file()

    def read_hashes(self, table_folder: StoragePath) -> bytes:
        return (table_folder / FOLDER / f"{self.id}.hashes").read_bytes()

    def delete(self, table_folder: StoragePath) -> None:
        (table_folder / FOLDER / f"{self.id}.json").unlink()
        delete_unused_hashes(table_folder)


def delete_unused_hashes(table_folder: StoragePath) -> None:
    for path in (table_folder / FOLDER).glob("*.hashes"):
        if not path.with_suffix(".json").exists():
            path.unlink()


def _write(path: StoragePath, text: str) -> None:
    path.parent.mkdir()
    path.write_atomically(text.encode(), path.parent)
    path.parent.sync()


@dataclass(frozen=True)
class ErasureProblem:
    erasure_id: str
    since: datetime
    message: str
    """With the next step, and without any value."""


def open_erasures(table_folder: StoragePath) -> list[ErasureRecord]:
    """Oldest first."""
    records = []
    for path in sorted((table_folder / FOLDER).glob("[0-9]*.json")):
        try:
            records.append(ErasureRecord.model_validate_json(path.read_bytes()))
        except FileNotFoundError:  # it was finished just now
            continue
        except ValueError:  # a damaged record stays open, like one whose search never ended
            records.append(ErasureRecord(id=path.stem))
    return records


def open_erasure_problems(table_folder: StoragePath) -> list[ErasureProblem]:
    """What keeps the erasures of this dataset from being finished. It reads no table and no YAML."""
    return [
        ErasureProblem(record.id, record.started_at, message)
        for record in open_erasures(table_folder)
        for message in problems_of(record, table_folder)
    ]


def problems_of(record: ErasureRecord, table_folder: StoragePath) -> list[str]:
    dataset_id = table_folder.name
    if not record.is_searched:
        return [
            f"Erasure {record.id} has not erased anything yet. Unless it is still running, run the same dsp erase "
            f"again. To give it up: dsp erase {dataset_id} --dismiss {record.id}"
        ]
    messages = [leftover.message for leftover in record.leftovers if leftover.is_open(table_folder.parent)]
    if record.pending or not record.is_run_complete:
        places = ", ".join(record.pending) or dataset_id
        messages.insert(0, f"Erasure {record.id} is not finished in {places}. Run: dsp maintain {dataset_id}")
    return messages
