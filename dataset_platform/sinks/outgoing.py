"""The rows of one push, with one row for each key."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

import polars as pl

from dataset_platform.errors import PlatformError
from dataset_platform.exports.extract import Extract, extract_dataset
from dataset_platform.schema.columns import BATCH, Columns
from dataset_platform.sinks.planning import upserts_by_key
from dataset_platform.sinks.target import SinkTarget
from dataset_platform.store.snapshot import Snapshot


class OutgoingRows:
    def __init__(self, target: SinkTarget, snapshot: Snapshot, progress: Callable[[str], None]) -> None:
        self._target, self._snapshot, self._progress = target, snapshot, progress
        self.read = 0

    @cached_property
    def columns(self) -> Columns:
        target = self._target
        columns = self._extract(list(target.sink.columns), self._snapshot.ledger.state.live_batches()[-1:]).columns
        if missing := [name for name in target.key if name not in columns]:
            raise PlatformError(f"{target.setting('key')} has {missing[0]}, which is not among the columns to send.")
        return columns

    def blocks(self, batches: list[int]) -> Iterator[pl.DataFrame]:
        if not batches:
            return
        target, snapshot, start = self._target, self._snapshot, 0
        is_unique = not target.key or (not target.sink.rule and upserts_by_key(target, snapshot, batches))
        is_all = len(batches) == snapshot.ledger.state.batch_count
        if target.has_limit and not is_all:  # it counts over the dataset, not for each push
            rows = _of_batches(self._extract([*self.columns, BATCH], []), batches)
        else:
            rows = self._extract([*self.columns, *[BATCH] * (not is_unique)], [] if is_all else batches)
        self.read = rows.row_count
        is_kept = None if is_unique or not rows.row_count else self._latest(rows)
        for block in rows.blocks():
            self._progress(f"Sending to {target.table}: {start:,} of {rows.row_count:,} rows")
            own = block.drop(BATCH, strict=False) if BATCH not in self.columns else block
            yield own if is_kept is None else own.filter(is_kept.slice(start, block.height))
            start += block.height
        self._progress(f"Applying {rows.row_count:,} rows to {target.table}")

    def withdrawn_keys(self, batches: list[int]) -> Iterator[pl.DataFrame]:
        """The keys, as they are sent, of the rows of these batches that the rule's conditions do not take."""
        from dataset_platform.privacy.masking.masker import dataset_masker

        target, snapshot = self._target, self._snapshot
        assert target.sink.rule
        masker = dataset_masker(target.dataset, target.sink.rule, snapshot, wanted=target.key, key=target.key)
        for block in extract_dataset(
            target.dataset, columns=masker.input_columns, batches=batches, snapshot=snapshot
        ).blocks():
            yield masker.mask(block.filter(~masker.row_filter(block))).select(target.key)

    def _extract(self, columns: list[str], batches: list[int]) -> Extract:
        dataset, rule = self._target.dataset, self._target.sink.rule
        return extract_dataset(dataset, columns=columns, batches=batches, rule=rule, snapshot=self._snapshot)

    def _latest(self, rows: Extract) -> pl.Series:
        """In a merge or an update, the latest batch wins, as it would if each had been pushed alone."""
        target, key = self._target, self._target.key
        self._progress("Comparing keys")
        keys = pl.concat([block.select(*key, BATCH) for block in rows.blocks()])
        fix = f"Change {target.setting('key')}, or mend the rows."
        if empty := [name for name in key if keys[name].has_nulls()]:
            raise PlatformError(f"Column {empty[0]} is in the key, and some rows have no value there. {fix}")
        is_latest = pl.col(BATCH) == pl.max(BATCH).over(key)
        may_win = target.sink.mode in ("merge", "update")
        is_kept = keys.select(is_latest if may_win else pl.col(BATCH).is_not_null()).to_series()
        if len(repeated := (kept := keys.filter(is_kept))[BATCH].filter(kept.select(key).is_duplicated())):
            raise PlatformError(f"Rows of batch {repeated[-1]} share their {', '.join(key)} with other rows. {fix}")
        return is_kept


def _of_batches(rows: Extract, batches: list[int]) -> Extract:
    def blocks() -> Iterator[pl.DataFrame]:
        return (own for block in rows.blocks() if (own := block.filter(pl.col(BATCH).is_in(batches))).height)

    return replace(rows, row_count=sum(block.height for block in blocks()), blocks=blocks)
