"""Fast path: writes a file's rows to data files while the rest of the file is still being read."""

from concurrent.futures import Future, wait

import polars as pl

from dataset_platform.schema.columns import LINE
from dataset_platform.store import pending_commit
from dataset_platform.store.delta.data_files import DataFile
from dataset_platform.store.partitions import memory_size


class StreamingWriter:
    """Takes conformed rows in place of a spool, so they cannot be read again.

    The data files join the pending commit only with `publish`. Otherwise the commit deletes them.
    """

    def __init__(self, pending: pending_commit.PendingCommit, stamps: dict[str, pl.Expr]) -> None:
        """`stamps` are the values that every row gets: the batch number and the added columns."""
        self.count = 0
        self._pending = pending
        self._stamps = stamps
        self._writes: list[Future[DataFile]] = []
        self._buffer: list[pl.DataFrame] = []
        self._buffer_bytes = 0.0

    def add(self, chunk: pl.DataFrame) -> None:
        size = memory_size(chunk)
        if self._buffer and self._buffer_bytes + size > pending_commit.TARGET_FILE_BYTES:
            self._start_write()
        rows = chunk.clone()
        rows.drop_in_place(LINE)  # `drop` would queue behind the parser in Polars' thread pool
        self._buffer.append(rows)
        self._buffer_bytes += size
        self.count += chunk.height

    def publish(self) -> None:
        """Add all rows to the pending commit."""
        self._pending.add_files(self._wait_for_files())
        self._pending.add_rows([self._buffered_rows()])

    def clear(self) -> None:
        """Forget all rows. Those that were published stay in the pending commit."""
        wait(self._writes)
        self.count = 0
        self._writes = []
        self._buffer = []
        self._buffer_bytes = 0

    def _start_write(self) -> None:
        self._pending.flush_buffer()  # earlier rows go into earlier files
        self._wait_for_files()  # one write at a time, which bounds the memory
        self._writes.append(self._pending.write_file(self._buffered_rows()))
        self._buffer = []
        self._buffer_bytes = 0

    def _buffered_rows(self) -> pl.DataFrame:
        return pl.concat(self._buffer).with_columns(**self._stamps)

    def _wait_for_files(self) -> list[DataFile]:
        return [write.result() for write in self._writes]
