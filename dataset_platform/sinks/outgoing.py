"""Reads the rows that a push sends: the sink's columns, masked by its rule, with one row for each key."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import polars as pl

from dataset_platform.errors import PlatformError
from dataset_platform.exports.extract import Extract, extract_dataset
from dataset_platform.loading.removed_rows import removed_rows
from dataset_platform.schema.columns import BATCH, Columns
from dataset_platform.sinks.planning import upserts_by_key
from dataset_platform.sinks.target import SinkTarget
from dataset_platform.store.snapshot import Snapshot

if TYPE_CHECKING:
    from dataset_platform.privacy.masking.masker import Masker


class OutgoingRows:
    """The rows of one version of a dataset, as one sink gets them."""

    def __init__(self, target: SinkTarget, snapshot: Snapshot, progress: Callable[[str], None]) -> None:
        self._target = target
        self._snapshot = snapshot
        self._progress = progress
        self.rows_read = 0
        """How many rows `blocks` has read, also those that a later row of the same key replaced."""

    @cached_property
    def columns(self) -> Columns:
        """The columns to send, with the types that they have after masking."""
        target = self._target
        last_batch = self._snapshot.ledger.state.live_batches()[-1:]  # only the schema is needed
        columns = self._extract(list(target.sink.columns), last_batch).columns
        for name in target.key:
            if name not in columns:
                raise PlatformError(f"{target.setting('key')} has {name}, which is not among the columns to send.")
        return columns

    def blocks(self, batches: list[int]) -> Iterator[pl.DataFrame]:
        """Stream the rows of these batches. Raises before the first block if a key is null or ambiguous."""
        target = self._target
        must_check_keys = bool(target.key) and not self._keys_are_unique(batches)
        rows = self._rows_of_batches(batches, with_batch_column=must_check_keys)
        self.rows_read = rows.row_count
        is_kept = self._latest_row_of_each_key(rows) if must_check_keys and rows.row_count else None
        offset = 0
        for block in rows.blocks():
            self._progress(f"Sending to {target.table}: {offset:,} of {rows.row_count:,} rows")
            kept = block if is_kept is None else block.filter(is_kept.slice(offset, block.height))
            yield kept if BATCH in self.columns else kept.drop(BATCH, strict=False)
            offset += block.height
        self._progress(f"Applying {rows.row_count:,} rows to {target.table}")

    def excluded_keys(self, batches: list[int]) -> Iterator[pl.DataFrame]:
        """The keys of those rows in these batches that do not meet the rule's conditions, masked as they are sent."""
        target = self._target
        masker = self._key_masker()
        rows = extract_dataset(target.dataset, columns=masker.input_columns, batches=batches, snapshot=self._snapshot)
        for block in rows.blocks():
            yield masker.mask(block.filter(~masker.row_filter(block))).select(target.key)

    def removed_keys(self, earlier: Snapshot) -> Iterator[pl.DataFrame]:
        """The keys that the dataset has removed since an earlier version, masked as they were sent."""
        target = self._target
        masker = self._key_masker() if target.sink.rule else None
        columns = masker.input_columns if masker else target.key
        for rows in removed_rows(target.dataset.config, earlier, self._snapshot, columns):
            yield (masker.mask(rows) if masker else rows).select(target.key)

    def _key_masker(self) -> "Masker":
        from dataset_platform.privacy.masking.masker import dataset_masker

        target = self._target
        assert target.sink.rule
        return dataset_masker(target.dataset, target.sink.rule, self._snapshot, wanted=target.key, key=target.key)

    def _keys_are_unique(self, batches: list[int]) -> bool:
        """Whether that is known without reading them. A mask could make one key of two."""
        return not self._target.sink.rule and upserts_by_key(self._target, self._snapshot, batches)

    def _rows_of_batches(self, batches: list[int], *, with_batch_column: bool) -> Extract:
        is_whole_dataset = len(batches) == self._snapshot.ledger.state.batch_count
        if self._target.has_limit and not is_whole_dataset:  # a limit counts over the dataset, not over each push
            return _only_batches(self._extract([*self.columns, BATCH], []), batches)
        columns = [*self.columns, BATCH] if with_batch_column else list(self.columns)
        return self._extract(columns, [] if is_whole_dataset else batches)

    def _extract(self, columns: list[str], batches: list[int]) -> Extract:
        """An empty list means all columns, or all batches."""
        target = self._target
        return extract_dataset(
            target.dataset, columns=columns, batches=batches, rule=target.sink.rule, snapshot=self._snapshot
        )

    def _latest_row_of_each_key(self, rows: Extract) -> pl.Series:
        """Which rows to send. In a mode that updates, the latest batch wins, as if each had been pushed alone."""
        target = self._target
        key = target.key
        self._progress("Comparing keys")
        keys = pl.concat([block.select(*key, BATCH) for block in rows.blocks()])
        fix = f"Change {target.setting('key')}, or fix the rows."
        for name in key:
            if keys[name].has_nulls():
                raise PlatformError(f"Column {name} is in the key, and some rows have no value there. {fix}")
        if target.mode.updates_rows:
            is_kept = keys.select(pl.col(BATCH) == pl.max(BATCH).over(key)).to_series()
        else:
            is_kept = pl.repeat(True, keys.height, eager=True)
        kept = keys.filter(is_kept)
        duplicates = kept.filter(kept.select(key).is_duplicated())
        if duplicates.height:
            batch = duplicates[BATCH][-1]
            raise PlatformError(f"Rows of batch {batch} share their {', '.join(key)} with other rows. {fix}")
        return is_kept


def _only_batches(rows: Extract, batches: list[int]) -> Extract:
    """Filters after the rule has chosen its rows. Counting them takes one more pass."""

    def blocks() -> Iterator[pl.DataFrame]:
        for block in rows.blocks():
            wanted = block.filter(pl.col(BATCH).is_in(batches))
            if wanted.height:
                yield wanted

    return replace(rows, row_count=sum(block.height for block in blocks()), blocks=blocks)
