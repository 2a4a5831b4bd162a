"""Masks one table, chunk by chunk in key order. A chunk is one transaction, and its rows are locked throughout."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import polars as pl

from dataset_platform.masking_in_place import writing
from dataset_platform.masking_in_place.chunks import ChunkRange, ChunkStore, DigestSet, cell_digests, row_keys
from dataset_platform.masking_in_place.jobs import MaskingJob, MaskingJobStore
from dataset_platform.masking_in_place.session import Session
from dataset_platform.masking_in_place.table_mask import TableMask


@dataclass
class TableMasking:
    session: Session
    jobs: MaskingJobStore
    job: MaskingJob
    mask: TableMask
    chunk_rows: int
    on_commit: Callable[[int, int], None]
    """Takes the rows that a chunk masked, and those that it brought back."""

    def __post_init__(self) -> None:
        self._shape, self._target = self.mask.shape, self.mask.target
        self._chunks = ChunkStore(self.jobs, self.job, self._target)
        self._uniques = [group for group in self._shape.uniques if self._target.signatures.keys() & set(group)]

    def run(self) -> int:
        """Returns how many rows the job has masked in this table, over all of its runs."""
        self._chunks.settle(self.session, self._shape)
        self._known = DigestSet(self._marks_so_far())
        self._number, span = max(self._chunks.numbers("rows"), default=0), ChunkRange()
        if self._number:
            saved = self._chunks.saved(self._number)
            span = saved.span
            if self._chunks.has(self._number, "void") or self._chunks.has(self._number, "unsure"):
                before = ChunkRange(last=span.after, chosen=span.chosen_before, masked=span.masked_before)
                span = self._chunk(before, span.last, saved.originals if self.job.mode == "merge" else None) or before
        while span.chosen != self.mask.masker.limit and (following := self._chunk(span)):
            span = following
        return span.masked

    def _chunk(
        self, before: ChunkRange, last: list[str] | None = None, saved: pl.DataFrame | None = None
    ) -> ChunkRange | None:
        """With `last`, it does a chunk again that may not have committed, from the rows as they are now."""
        session, shape, limit = self.session, self._shape, self.mask.masker.limit
        with session.transaction():
            back = 0 if saved is None else writing.bring_back(session, shape, saved)
            rows = session.rows_between(shape, before.last, last, None if last else self.chunk_rows)
            if not rows.height:
                return None
            span = ChunkRange(after=before.last, chosen_before=before.chosen, masked_before=before.masked)
            span.last = last or list(rows[shape.key].row(-1))
            rows = rows.filter(self.mask.chosen(rows))
            rows = rows if limit is None else rows.head(limit - before.chosen)
            span.chosen = before.chosen + rows.height
            old, new = self._with_holders(*self._unmasked(rows))
            span.masked = before.masked + old.height
            if not old.height:
                return span
            self._number += 1
            self._chunks.save(self._number, span, old)
            marks = cell_digests(writing.write(session, shape, old, new, self._target.signatures), self._target)
            self._chunks.save_marks(self._number, marks)
        self.on_commit(old.height, back)
        self._chunks.end(self._number, is_committed=True)
        if self._uniques:
            self._known.add(marks)
        return span

    def _unmasked(self, rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The rows that have a cell which no job has masked in this way, and what they become."""
        if not rows.height or not self._known:
            return rows, self.mask.masked(rows) if rows.height else rows
        is_masked = pl.DataFrame({marks.name: self._known.has(marks) for marks in cell_digests(rows, self._target)})
        is_due = ~is_masked.select(pl.all_horizontal(pl.all())).to_series()
        old, is_masked = rows.filter(is_due), is_masked.filter(is_due)
        new = self.mask.masked(old)
        return old, new.with_columns(old[kept.name].zip_with(kept, new[kept.name]) for kept in is_masked)

    def _with_holders(self, old: pl.DataFrame, new: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """A later row may still hold the unique value that one of these gets. It is masked with them."""
        wanting = new
        while self._uniques and wanting.height and self.mask.masker.limit is None:
            wanted = [rows for group in self._uniques if (rows := wanting[group].drop_nulls()).height]
            holders = pl.concat([old.clear(), *(self.session.rows_like(self._shape, rows) for rows in wanted)]).unique()
            key = self._shape.key
            holders = holders.filter(~row_keys(holders, key).is_in(row_keys(old, key).implode()))
            more, wanting = self._unmasked(holders.filter(self.mask.chosen(holders)))
            old, new = pl.concat([old, more]), pl.concat([new, wanting])
        return old, new

    def _marks_so_far(self) -> Iterator[pl.Series]:
        for job in (job for job in self.jobs.all() if job.state != "rolled_back"):
            kind = "unsure" if job.name == self.job.name and not self._uniques else "done"
            for target in (each for each in job.targets if each.name == self._target.name):
                alike = [name for name, _ in target.signatures.items() & self._target.signatures.items()]
                chunks = ChunkStore(self.jobs, job, target)
                for number in chunks.numbers(kind) if alike else ():
                    yield from chunks.written(number)[alike]
