"""A job's backup and progress in one table, as files in the lake.

A chunk is a range of rows that is masked in one transaction. Its files are written once each, in this order:

- `.rows`, before the update: the original rows, and the digests of their cells.
- `.marks`, before the commit: the digests of the cells as they were written.
- `.done` after the commit, or `.void` if it did not happen. Both are empty.

An empty `.unsure` beside `.done` says that the outcome of the commit could not be told after a crash.

A cell's digest is a 64-bit hash of its row's key, its value and its mask. It recognizes a masked cell without holding
the value.
"""

import io
from collections.abc import Iterable
from enum import StrEnum

import polars as pl
from pydantic import BaseModel

from dataset_platform.db.catalog import TableDescription
from dataset_platform.errors import PlatformError
from dataset_platform.masking_in_place.jobs import MaskedTable, MaskingJob, MaskingJobStore
from dataset_platform.masking_in_place.session import MaskingSession, row_keys
from dataset_platform.privacy.masking.key import MaskingKey
from dataset_platform.storage.path import StoragePath

_ORIGINAL_PREFIX = "original "
_DIGEST_PREFIX = "mark "
_RANGE_METADATA = "span"


class ChunkFile(StrEnum):
    """The files of a chunk, by their suffix."""

    ORIGINALS = "rows"
    WRITTEN_DIGESTS = "marks"
    COMMITTED = "done"
    ROLLED_BACK = "void"
    UNCERTAIN = "unsure"


class ChunkRange(BaseModel):
    """A chunk's keys, and the job's running totals for the table. It is stored, so its field names are fixed."""

    after: list[str] | None = None
    """The key before the chunk's first row."""
    last: list[str] | None = None
    """The key of its last row."""
    chosen_before: int = 0
    chosen: int = 0
    """How many rows up to `last` meet the rule's conditions, and so count towards its limit."""
    masked_before: int = 0
    masked: int = 0
    """How many rows the job has masked up to and with this chunk."""

    def previous(self) -> "ChunkRange":
        """Where the job stood before this chunk."""
        return ChunkRange(last=self.after, chosen=self.chosen_before, masked=self.masked_before)


class ChunkStore:
    """The chunks of one job in one table. They are numbered from 1."""

    def __init__(self, jobs: MaskingJobStore, job: MaskingJob, table: MaskedTable) -> None:
        self._jobs = jobs
        self._job = job
        self.table = table
        self._folder = jobs.folder / job.name
        self._prefix = f"{job.targets.index(table):03}-"

    def numbers(self, file: ChunkFile) -> list[int]:
        """The chunks that have this file, in order."""
        paths = self._folder.glob(f"{self._prefix}*.{file}")
        return sorted(int(path.stem.removeprefix(self._prefix)) for path in paths)

    def last_number(self) -> int:
        """0 if no chunk was saved."""
        return max(self.numbers(ChunkFile.ORIGINALS), default=0)

    def has(self, number: int, file: ChunkFile) -> bool:
        return self._path(number, file).exists()

    def save_originals(self, number: int, key_range: ChunkRange, rows: pl.DataFrame) -> None:
        columns = [column.alias(_DIGEST_PREFIX + column.name) for column in cell_digests(rows, self.table)]
        if self._job.has_backup:
            columns += [column.alias(_ORIGINAL_PREFIX + column.name) for column in rows]
        self._write(number, ChunkFile.ORIGINALS, pl.DataFrame(columns), {_RANGE_METADATA: key_range.model_dump_json()})

    def save_written_digests(self, number: int, digests: pl.DataFrame) -> None:
        self._write(number, ChunkFile.WRITTEN_DIGESTS, digests, {})

    def save_outcome(self, number: int, outcome: ChunkFile) -> None:
        self._jobs.create(self._path(number, outcome), b"")

    def read_range(self, number: int) -> ChunkRange:
        _, metadata = self._read(number, ChunkFile.ORIGINALS)
        return ChunkRange.model_validate_json(metadata[_RANGE_METADATA])

    def read_originals(self, number: int) -> pl.DataFrame:
        """The whole rows before masking. For a job without a backup, the frame has no columns."""
        return self._read_prefixed_columns(number, _ORIGINAL_PREFIX)

    def read_written_digests(self, number: int) -> pl.DataFrame:
        """They are in the same order as the originals."""
        return self._read(number, ChunkFile.WRITTEN_DIGESTS)[0]

    def recover(self, session: MaskingSession, table: TableDescription) -> None:
        """If a process died around the last chunk's commit, find out from the rows whether that happened.

        A commit is atomic, so all cells that nobody has changed since give the same answer. If they give none, the
        chunk counts as committed, so that a rollback restores it, and as uncertain, so that a restart does it again.
        """
        number = self.last_number()
        if not number or self.has(number, ChunkFile.COMMITTED) or self.has(number, ChunkFile.ROLLED_BACK):
            return
        key_range = self.read_range(number)
        with session.transaction():  # locking the rows waits for the dead process's transaction to end
            rows = session.rows_in_range(table, after=key_range.after, through=key_range.last)
            if not self.has(number, ChunkFile.WRITTEN_DIGESTS):
                self.save_outcome(number, ChunkFile.ROLLED_BACK)
                return
            current = cell_digests(rows, self.table)
            original = self._read_prefixed_columns(number, _DIGEST_PREFIX)
            votes = _votes_for_commit(current, original, self.read_written_digests(number))
            if votes == 0:
                self._jobs.replace(self._path(number, ChunkFile.UNCERTAIN), b"")
            self.save_outcome(number, ChunkFile.COMMITTED if votes >= 0 else ChunkFile.ROLLED_BACK)

    def assume_committed(self) -> None:
        """Close the open chunks without asking the database. Digests of cells that were never written match none."""
        closed = {*self.numbers(ChunkFile.COMMITTED), *self.numbers(ChunkFile.ROLLED_BACK)}
        for number in set(self.numbers(ChunkFile.WRITTEN_DIGESTS)) - closed:
            self.save_outcome(number, ChunkFile.COMMITTED)

    def _path(self, number: int, file: ChunkFile) -> StoragePath:
        return self._folder / f"{self._prefix}{number:06}.{file}"

    def _write(self, number: int, file: ChunkFile, frame: pl.DataFrame, metadata: dict[str, str]) -> None:
        parquet = io.BytesIO()
        frame.write_parquet(parquet, statistics=False, metadata=metadata)
        self._jobs.create(self._path(number, file), parquet.getvalue())

    def _read_prefixed_columns(self, number: int, prefix: str) -> pl.DataFrame:
        """One of the two groups of columns in a `.rows` file, without their prefix."""
        frame, _ = self._read(number, ChunkFile.ORIGINALS)
        columns = [column for column in frame if column.name.startswith(prefix)]
        return pl.DataFrame([column.alias(column.name.removeprefix(prefix)) for column in columns])

    def _read(self, number: int, file: ChunkFile) -> tuple[pl.DataFrame, dict[str, str]]:
        path = self._path(number, file)
        try:
            parquet = path.read_bytes()
            return pl.read_parquet(io.BytesIO(parquet)), pl.read_parquet_metadata(io.BytesIO(parquet))
        except (FileNotFoundError, pl.exceptions.PolarsError):
            raise PlatformError(f"{self._job.name} is damaged: its file {path.name} cannot be read.") from None


def may_have_written(jobs: MaskingJobStore, job: MaskingJob) -> bool:
    """Whether any chunk of the job got as far as its commit."""
    return any(ChunkStore(jobs, job, table).numbers(ChunkFile.WRITTEN_DIGESTS) for table in job.targets)


def _votes_for_commit(current: pl.DataFrame, original: pl.DataFrame, written: pl.DataFrame) -> int:
    """Of the cells that the chunk changed, how many more now hold the written value than the original one."""
    votes = 0
    for before, after in zip(original, written, strict=True):
        stored = DigestSet([current[before.name]])
        was_changed = before != after
        votes += int((stored.contains(after) & was_changed).sum())
        votes -= int((stored.contains(before) & was_changed).sum())
    return votes


def cell_digests(rows: pl.DataFrame, table: MaskedTable) -> pl.DataFrame:
    """The digests of the masked columns' cells. They are stored, so the way to compute them must not change."""
    keys = row_keys(rows, table.key)
    digests = {}
    for name, signature in table.signatures.items():
        cells = keys + ("=" + rows[name]).fill_null("")
        full_digests = MaskingKey(signature.encode()).digests(cells, "marks")
        digests[name] = full_digests.bin.slice(0, 8).bin.reinterpret(dtype=pl.UInt64)
    return pl.DataFrame(digests)


class DigestSet:
    """A set of digests at 8 bytes each, held as a few sorted runs. Runs of similar size are merged."""

    def __init__(self, digests: Iterable[pl.Series] = ()) -> None:
        self._runs: list[pl.Series] = []
        self.add(digests)

    def __bool__(self) -> bool:
        return bool(self._runs)

    def add(self, digests: Iterable[pl.Series]) -> None:
        for run in digests:
            while self._runs and len(self._runs[-1]) <= 2 * len(run):
                run = pl.concat([self._runs.pop(), run])
            if len(run):
                self._runs.append(run.sort().unique(maintain_order=True).rechunk())

    def contains(self, digests: pl.Series) -> pl.Series:
        is_member = pl.repeat(False, len(digests), eager=True)
        if digests.is_empty():
            return is_member
        for run in self._runs:
            positions = run.search_sorted(digests).clip(upper_bound=len(run) - 1)
            is_member |= run.gather(positions) == digests
        return is_member
