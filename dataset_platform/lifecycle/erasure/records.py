"""The stored record of each open erasure, in the folder of the table where it started.

A record is written before anything is changed, and deleted once the platform no longer holds the person. It has no
value and no condition. A second file beside it has the salted hashes by which a later run recognizes the same rows.
"""

import secrets
from datetime import UTC, datetime

from pydantic import BaseModel, Field

from dataset_platform.storage.path import StoragePath

RECORDS_FOLDER = "_open_erasures"


class Leftover(BaseModel):
    """A place that may still hold the person, and that only the user can clear."""

    message: str
    """Names the place and the next step."""
    path: str | None = None
    """Relative to the lake. The leftover closes when this path is gone."""

    def is_open(self, lake: StoragePath) -> bool:
        return self.path is None or (lake / self.path).exists()


class ErasureRecord(BaseModel):
    """The progress of one erasure, across all its runs."""

    id: str = Field(default_factory=lambda: f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}")
    dataset_id: str = ""
    """The dataset's id at the latest run."""
    started_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    salt: str = Field(default_factory=lambda: secrets.token_hex(16))
    fingerprint: str = ""
    """A salted hash of the condition. By it, a second run of the same command continues this erasure."""
    is_searched: bool = False
    """Whether the search has ended and its hashes are stored. Until then nothing has changed."""
    awaited_report: str | None = None
    """Id of the run that is about to commit the blocklist. Without that commit, the user has to run it again."""
    is_run_complete: bool = False
    """Whether the latest run reached its end."""
    pending: list[str] = []
    """The datasets whose rows and old versions have yet to be removed."""
    affected: dict[str, str] = {}
    """The downstream datasets that may have been built from the erased rows, each with the id of its Delta table."""
    reached_at: dict[str, datetime] = {}
    """When each affected dataset was erased from or rebuilt. A later backup of it cannot hold the person."""
    seen_in: set[str] = set()
    """The datasets and backups in which the values were left as text. Each is done once they are gone from it."""
    leftovers: list[Leftover] = []

    @property
    def has_work_left(self) -> bool:
        """Whether another run can still make progress without the user."""
        return bool(self.pending) or not self.is_run_complete

    def problems(self, table_folder: StoragePath) -> list[str]:
        """What keeps the erasure open, each with its next step."""
        dataset_id = table_folder.name
        if not self.is_searched:
            return [
                f"Erasure {self.id} has not erased anything yet. Unless it is still running, run the same dsp erase "
                f"again. To give it up: dsp erase {dataset_id} --dismiss {self.id}"
            ]
        problems = []
        if self.has_work_left:
            places = ", ".join(self.pending) or dataset_id
            problems.append(f"Erasure {self.id} is not finished in {places}. Run: dsp maintain {dataset_id}")
        return problems + [leftover.message for leftover in self.leftovers if leftover.is_open(table_folder.parent)]

    def follow_rename(self, old_id: str, new_id: str) -> None:
        def renamed(dataset_id: str) -> str:
            return new_id if dataset_id == old_id else dataset_id

        self.pending = [renamed(name) for name in self.pending]
        self.affected = {renamed(name): table_id for name, table_id in self.affected.items()}
        self.reached_at = {renamed(name): time for name, time in self.reached_at.items()}
        self.seen_in = {renamed(name) for name in self.seen_in}

    def save(self, table_folder: StoragePath) -> None:
        _write_durably(self._path(table_folder, ".json"), self.model_dump_json(indent=1))

    def save_hashes(self, table_folder: StoragePath, hashes_json: str) -> None:
        _write_durably(self._path(table_folder, ".hashes"), hashes_json)

    def has_hashes(self, table_folder: StoragePath) -> bool:
        return self._path(table_folder, ".hashes").is_file()

    def read_hashes(self, table_folder: StoragePath) -> bytes:
        return self._path(table_folder, ".hashes").read_bytes()

    def delete(self, table_folder: StoragePath) -> None:
        self._path(table_folder, ".json").unlink()
        delete_unused_hashes(table_folder)

    def _path(self, table_folder: StoragePath, suffix: str) -> StoragePath:
        return table_folder / RECORDS_FOLDER / f"{self.id}{suffix}"


def open_erasures(table_folder: StoragePath) -> list[ErasureRecord]:
    """The records of the dataset's open erasures, oldest first."""
    records = []
    for path in sorted((table_folder / RECORDS_FOLDER).glob("[0-9]*.json")):
        try:
            records.append(ErasureRecord.model_validate_json(path.read_bytes()))
        except FileNotFoundError:  # it was finished just now
            continue
        except ValueError:  # a damaged record stays open, like one whose search never ended
            records.append(ErasureRecord(id=path.stem))
    return records


def open_erasure_problems(table_folder: StoragePath) -> list[str]:
    """What keeps the dataset's erasures open, each with its next step. It reads no table and no YAML."""
    return [message for record in open_erasures(table_folder) for message in record.problems(table_folder)]


def delete_unused_hashes(table_folder: StoragePath) -> None:
    """Deletes the hashes of closed erasures, including those that a crash left behind."""
    for path in (table_folder / RECORDS_FOLDER).glob("*.hashes"):
        if not path.with_suffix(".json").exists():
            path.unlink()


def _write_durably(path: StoragePath, text: str) -> None:
    path.write_atomically(text.encode())
    path.parent.sync()
