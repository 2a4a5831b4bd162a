"""Rows that go into data files while the rest of their file is still read. The draft takes the files only later."""

from concurrent.futures import Future, wait
from functools import partial
from pathlib import Path

import polars as pl

from dataset_platform.concurrency import run_in_background
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.schema.columns import LINE
from dataset_platform.store import pending_commit as drafts
from dataset_platform.store.delta.data_files import DataFile
from dataset_platform.store.spool import Spool


def is_stored_unseen(config: DatasetConfig) -> bool:
    """Whether rows are stored as they come, and nothing needs to see them again."""
    return config.mode in ("append", "replace") and not (config.checks or config.unique_columns or config.index_columns)


def may_write_ahead(config: DatasetConfig) -> bool:
    """A default has to wait for its column's type."""
    return is_stored_unseen(config) and all(column.default is None for column in config.columns.values())


class StreamingWriter(Spool):
    """Its rows cannot be read again. They can only be handed over."""

    def __init__(self, draft: drafts.PendingCommit, stamps: dict[str, pl.Expr], scratch: Path) -> None:
        super().__init__(scratch)
        self._draft, self._stamps = draft, stamps
        self._files: list[Future[DataFile]] = []
        self._waiting: list[pl.DataFrame] = []

    def add(self, block: pl.DataFrame) -> None:
        size = block.estimated_size()
        if self._waiting and self._bytes + size > drafts.TARGET_FILE_BYTES:
            self._draft.flush_buffer()  # earlier rows go into earlier files
            self._written()  # one at a time, which bounds the memory
            self._files.append(run_in_background(partial(self._draft.write_file, self._stamped())))
            self._waiting, self._bytes = [], 0
        self.count += block.height
        self._waiting.append(rows := block.clone())
        rows.drop_in_place(LINE)  # `drop` would wait its turn behind the parser
        self._bytes += size

    def hand_over(self) -> None:
        self._draft.add_files(self._written())
        self._draft.add_rows([self._stamped()])

    def clear(self) -> None:
        wait(self._files)
        self._files, self._waiting = [], []
        super().clear()

    def _stamped(self) -> pl.DataFrame:
        return pl.concat(self._waiting).with_columns(**self._stamps)

    def _written(self) -> list[DataFile]:
        return [file.result() for file in self._files]
