"""Masks one table, chunk by chunk in key order. A chunk is one transaction, and its rows are locked throughout."""

from collections.abc import Callable, Iterator

import polars as pl

from dataset_platform import log
from dataset_platform.masking_in_place.chunks import (
    ChunkFile,
    ChunkRange,
    ChunkStore,
    DigestSet,
    cell_digests,
)
from dataset_platform.masking_in_place.jobs import MaskingJob, MaskingJobStore, reinserts_deleted_rows
from dataset_platform.masking_in_place.reports import MaskingRowCounts
from dataset_platform.masking_in_place.session import MaskingSession, reinsert_deleted_rows, row_keys, update_rows
from dataset_platform.masking_in_place.table_mask import TableMask


class TableMasking:
    """A job's work on one table, from wherever it stopped. It adds each committed chunk to `counts`."""

    def __init__(
        self,
        session: MaskingSession,
        jobs: MaskingJobStore,
        job: MaskingJob,
        mask: TableMask,
        chunk_rows: int,
        counts: MaskingRowCounts,
        progress: Callable[[str], None],
    ) -> None:
        self._session = session
        self._jobs = jobs
        self._job = job
        self._mask = mask
        self._chunk_rows = chunk_rows
        self._counts = counts
        self._progress = progress
        self._table = mask.table
        self._record = mask.record
        self._chunks = ChunkStore(jobs, job, mask.record)
        self._masked_unique_keys = [key for key in mask.table.unique_keys if set(key) & set(mask.record.columns)]
        self._masked_cells = DigestSet()
        self._chunk_number = 0

    def run(self) -> int:
        """Returns how many rows the job has masked in this table, over all of its runs."""
        with log.step("mask table", table=self._record.shown, columns=len(self._record.columns)):
            self._chunks.recover(self._session, self._table)
            self._masked_cells.add(self._digests_of_masked_cells())
            position = self._resume()
            while position.chosen != self._mask.masker.limit:
                following = self._mask_chunk(position)
                if following is None:
                    break
                position = following
        return position.masked

    def _resume(self) -> ChunkRange:
        """The last chunk that is known to be masked. One that may not have committed is done again first."""
        number = self._chunks.last_number()
        self._chunk_number = number
        if not number:
            return ChunkRange()
        key_range = self._chunks.read_range(number)
        if not (self._chunks.has(number, ChunkFile.ROLLED_BACK) or self._chunks.has(number, ChunkFile.UNCERTAIN)):
            return key_range
        previous = key_range.previous()
        originals = self._chunks.read_originals(number) if reinserts_deleted_rows(self._job.mode) else None
        return self._mask_chunk(previous, through=key_range.last, reinsert=originals) or previous

    def _mask_chunk(
        self, previous: ChunkRange, *, through: list[str] | None = None, reinsert: pl.DataFrame | None = None
    ) -> ChunkRange | None:
        """Mask the rows after `previous`: one chunk's worth, or those up to the key `through`. None if there are none.

        Rows of `reinsert` that were deleted are inserted first.
        """
        session = self._session
        table = self._table
        with session.transaction():
            reinserted = 0 if reinsert is None else reinsert_deleted_rows(session, table, reinsert)
            chunk_rows = None if through else self._chunk_rows
            rows = session.rows_in_range(table, after=previous.last, through=through, limit=chunk_rows)
            if rows.is_empty():
                return None
            chosen = rows.filter(self._mask.meets_conditions(rows))
            if self._mask.masker.limit is not None:
                chosen = chosen.head(self._mask.masker.limit - previous.chosen)
            old, new = self._add_colliding_rows(*self._mask_unmasked_cells(chosen))
            key_range = ChunkRange(
                after=previous.last,
                last=through or list(rows[table.primary_key].row(-1)),
                chosen_before=previous.chosen,
                chosen=previous.chosen + chosen.height,
                masked_before=previous.masked,
                masked=previous.masked + old.height,
            )
            if old.is_empty():
                return key_range
            self._chunk_number += 1
            self._chunks.save_originals(self._chunk_number, key_range, old)
            written = cell_digests(update_rows(session, table, old, new, self._record.columns), self._record)
            self._chunks.save_written_digests(self._chunk_number, written)
        self._counts.written += old.height
        self._counts.inserted += reinserted
        self._progress(f"{self._counts.written:,} rows masked")
        self._chunks.save_outcome(self._chunk_number, ChunkFile.COMMITTED)
        if self._masked_unique_keys:  # only then can a chunk have masked rows that a later chunk reads again
            self._masked_cells.add(written)
        return key_range

    def _mask_unmasked_cells(self, rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The rows that have a cell which no job has masked in this way, before and after masking those cells."""
        if rows.is_empty():
            return rows, rows
        if not self._masked_cells:
            return rows, self._mask.apply(rows)
        digests = cell_digests(rows, self._record)
        is_masked = pl.DataFrame({column.name: self._masked_cells.contains(column) for column in digests})
        needs_masking = ~is_masked.select(pl.all_horizontal(pl.all())).to_series()
        old = rows.filter(needs_masking)
        is_masked = is_masked.filter(needs_masking)
        new = self._mask.apply(old)
        return old, new.with_columns(old[name].zip_with(is_masked[name], new[name]) for name in is_masked.columns)

    def _add_colliding_rows(self, old: pl.DataFrame, new: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """A later row may still hold the unique value that one of these rows gets. It is masked together with them.

        Its own new value may collide in turn, so this repeats until none does.
        """
        if not self._masked_unique_keys or self._mask.masker.limit is not None:
            return old, new
        key = self._table.primary_key
        added_new = new
        while added_new.height:
            colliding = [old.clear()]
            for unique_key in self._masked_unique_keys:
                values = added_new[unique_key].drop_nulls()
                if values.height:
                    colliding.append(self._session.matching_rows(self._table, values))
            rows = pl.concat(colliding).unique()
            rows = rows.filter(~row_keys(rows, key).is_in(row_keys(old, key).implode()))
            added_old, added_new = self._mask_unmasked_cells(rows.filter(self._mask.meets_conditions(rows)))
            old = pl.concat([old, added_old])
            new = pl.concat([new, added_new])
        return old, new

    def _digests_of_masked_cells(self) -> Iterator[pl.Series]:
        """What jobs have written to this table with the same masks and key, as far as this run can meet it again."""
        for job in self._jobs.all():
            if job.state == "rolled_back":
                continue
            # This job's own chunks lie behind it, unless one is redone or a collision made it mask rows ahead.
            only_uncertain = job.name == self._job.name and not self._masked_unique_keys
            for record in job.targets:
                same_masks = [name for name, _ in record.signatures.items() & self._record.signatures.items()]
                if record.name != self._record.name or not same_masks:
                    continue
                chunks = ChunkStore(self._jobs, job, record)
                for number in chunks.numbers(ChunkFile.UNCERTAIN if only_uncertain else ChunkFile.COMMITTED):
                    yield from chunks.read_written_digests(number)[same_masks]
