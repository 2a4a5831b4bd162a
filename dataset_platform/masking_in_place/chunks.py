"""A mark is a 64-bit digest of a cell's row, value and mask. It tells a masked cell without holding its value.

A job's chunks of one table. Each has three files, which are written once and in this order:

`.rows` before the database is written to, `.marks` before it commits, and then `.done` or `.void`.
"""

import io
from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl
from pydantic import BaseModel

from dataset_platform.errors import PlatformError
from dataset_platform.masking_in_place.jobs import MaskedTable, MaskingJob, MaskingJobStore
from dataset_platform.masking_in_place.session import Session, Shape
from dataset_platform.privacy.masking.key import MaskingKey
from dataset_platform.storage.path import StoragePath


def row_keys(rows: pl.DataFrame, columns: Iterable[str]) -> pl.Series:
    """One text for each row, equal only where these columns are. Null if one of them is."""
    joined = pl.repeat("", rows.height, eager=True)
    for name in columns:
        joined += rows[name].str.len_bytes().cast(pl.String) + ":" + rows[name]
    return joined


def cell_digests(rows: pl.DataFrame, target: MaskedTable) -> pl.DataFrame:
    keys, marks = row_keys(rows, target.key), {}
    for name, signature in target.signatures.items():
        digests = MaskingKey(signature.encode()).digests(keys + ("=" + rows[name]).fill_null(""), "marks")
        marks[name] = digests.bin.slice(0, 8).bin.reinterpret(dtype=pl.UInt64)
    return pl.DataFrame(marks)


class DigestSet:
    """A set, at 8 bytes each. Its sorted runs merge as they reach each other's size."""

    def __init__(self, marks: Iterable[pl.Series] = ()) -> None:
        self._runs: list[pl.Series] = []
        self.add(marks)

    def add(self, marks: Iterable[pl.Series]) -> None:
        for run in marks:
            while self._runs and len(self._runs[-1]) <= 2 * len(run):
                run = pl.concat([self._runs.pop(), run])
            if len(run):
                self._runs.append(run.sort().unique(maintain_order=True).rechunk())

    def __bool__(self) -> bool:
        return bool(self._runs)

    def has(self, marks: pl.Series) -> pl.Series:
        found = pl.repeat(False, len(marks), eager=True)
        for run in self._runs if len(marks) else ():
            found |= run.gather(run.search_sorted(marks).clip(upper_bound=len(run) - 1)) == marks
        return found


_ORIGINAL, _MARK = "original ", "mark "


class ChunkRange(BaseModel):
    after: list[str] | None = None
    last: list[str] | None = None
    chosen_before: int = 0
    chosen: int = 0
    """The rows of the table, up to the last, that count towards the rule's limit."""
    masked_before: int = 0
    masked: int = 0


@dataclass(frozen=True)
class SavedChunk:
    span: ChunkRange
    originals: pl.DataFrame
    """Without a backup it has no column."""
    marks: pl.DataFrame


class ChunkStore:
    def __init__(self, jobs: MaskingJobStore, job: MaskingJob, target: MaskedTable) -> None:
        self._jobs, self._job, self.target = jobs, job, target
        self._folder, self._prefix = jobs.folder / job.name, f"{job.targets.index(target):03}-"

    def numbers(self, kind: str) -> list[int]:
        return sorted(int(path.stem[len(self._prefix) :]) for path in self._folder.glob(f"{self._prefix}*.{kind}"))

    def save(self, number: int, span: ChunkRange, rows: pl.DataFrame) -> None:
        columns = [each.alias(_MARK + each.name) for each in cell_digests(rows, self.target)]
        if self._job.has_backup:
            columns += [each.alias(_ORIGINAL + each.name) for each in rows]
        self._write(number, "rows", pl.DataFrame(columns), {"span": span.model_dump_json()})

    def save_marks(self, number: int, marks: pl.DataFrame) -> None:
        self._write(number, "marks", marks, {})

    def end(self, number: int, *, is_committed: bool) -> None:
        self._jobs.create(self._path(number, "done" if is_committed else "void"), b"")

    def saved(self, number: int) -> SavedChunk:
        frame, metadata = self._read(number, "rows")
        originals, marks = (
            pl.DataFrame([each.alias(each.name[len(start) :]) for each in frame if each.name.startswith(start)])
            for start in (_ORIGINAL, _MARK)
        )
        return SavedChunk(ChunkRange.model_validate_json(metadata["span"]), originals, marks)

    def written(self, number: int) -> pl.DataFrame:
        """The marks of what the database held once the chunk was masked, row by row."""
        return self._read(number, "marks")[0]

    def has(self, number: int, kind: str) -> bool:
        return self._path(number, kind).exists()

    def settle(self, session: Session, shape: Shape) -> None:
        """If a process died around its commit, the rows tell whether that went through.

        A commit is all or nothing, so the cells that nobody has changed since all say the same. If they leave
        it open, the chunk's originals and marks count, and its rows are gone over again.
        """
        number = max(self.numbers("rows"), default=0)
        if not number or self.has(number, "done") or self.has(number, "void"):
            return None
        saved = self.saved(number)
        with session.transaction():  # the locks wait for the dead process's transaction to end
            now = cell_digests(session.rows_between(shape, saved.span.after, saved.span.last, None), self.target)
            if not self.has(number, "marks"):
                return self.end(number, is_committed=False)
            votes = 0
            for before, after in zip(saved.marks, self.written(number), strict=True):
                held, differs = DigestSet([now[before.name]]), before != after
                votes += int((held.has(after) & differs).sum()) - int((held.has(before) & differs).sum())
            if votes == 0:
                self._jobs.replace(self._path(number, "unsure"), b"")
            return self.end(number, is_committed=votes >= 0)

    def _path(self, number: int, kind: str) -> StoragePath:
        return self._folder / f"{self._prefix}{number:06}.{kind}"

    def _write(self, number: int, kind: str, frame: pl.DataFrame, metadata: dict[str, str]) -> None:
        frame.write_parquet(data := io.BytesIO(), statistics=False, metadata=metadata)
        self._jobs.create(self._path(number, kind), data.getvalue())

    def _read(self, number: int, kind: str) -> tuple[pl.DataFrame, dict[str, str]]:
        path = self._path(number, kind)
        try:
            data = path.read_bytes()
            return pl.read_parquet(io.BytesIO(data)), pl.read_parquet_metadata(io.BytesIO(data))
        except (FileNotFoundError, pl.exceptions.PolarsError):
            raise PlatformError(f"{self._job.name} is damaged: its file {path.name} cannot be read.") from None
