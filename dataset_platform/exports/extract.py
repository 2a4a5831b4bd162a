"""An extract under a masking rule.

The rows that leave the platform: some columns and batches of one version of a table.

Finds the first value that a format cannot hold.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.privacy.masking.masker import dataset_masker
from dataset_platform.schema.columns import BATCH, Column, Columns
from dataset_platform.schema.dtypes import dtype_of
from dataset_platform.schema.types import LONG
from dataset_platform.store.delta.data_files import DataFile
from dataset_platform.store.snapshot import Snapshot, scan_files
from dataset_platform.text import did_you_mean, quoted, shortened

Frames = Iterator[pl.DataFrame]


class MaskedRows:
    """The rule's conditions are judged once, so that each reading has the same rows even with random() or now()."""

    def __init__(
        self, dataset: DatasetSpec, rule: str, table: Snapshot, wanted: list[str], read: Callable[[list[str]], Frames]
    ) -> None:
        """`read` gives some columns of the rows, cut into the same frames each time."""
        self._masker = masker = dataset_masker(dataset, rule, table, wanted=wanted)
        if barred := [name for name in wanted if name not in (*masker.output_columns, BATCH)]:
            raise ConfigError(f"The masking rule {rule} leaves out the column {barred[0]}.")
        self.names, self._read = wanted or masker.output_columns, read
        self._chosen: list[pl.Series] = []
        self.count = 0
        for rows in read(masker.condition_columns or [BATCH]):
            chosen = masker.row_filter(rows)
            if masker.limit:
                chosen &= chosen.cum_sum() <= min(masker.limit - self.count, rows.height)
            self._chosen.append(chosen)
            self.count += int(chosen.sum())
            if self.count == masker.limit:
                break

    def frames(self) -> Frames:
        names = list(dict.fromkeys([*self.names, *self._masker.input_columns]))
        for chosen, rows in zip(self._chosen, self._read(names), strict=False):
            yield self._masker.mask(rows.filter(chosen)).select(self.names)


READ_ROWS = 256 * 1024
BLOCK_ROWS = 64 * 1024
BLOCK_BYTES = 8 * 2**20
SAMPLE_ROWS = 1024
"""The first read of an extract that is limited in bytes. It shows what a row weighs."""


@dataclass(frozen=True)
class Extract:
    dataset_id: str
    columns: Columns
    row_count: int
    blocks: Callable[[], Iterator[pl.DataFrame]]
    """Bounded frames of `schema`, none of them empty. Each call gives the same rows in the same order."""

    @property
    def schema(self) -> pl.Schema:
        return pl.Schema({name: dtype_of(column.stored_type) for name, column in self.columns.items()})


def extract_dataset(
    dataset: DatasetSpec,
    *,
    columns: Iterable[str] = (),
    batches: Iterable[int] = (),
    rule: str | None = None,
    snapshot: Snapshot | None = None,
    read_bytes: int | None = None,
    block_bytes: int | None = None,
) -> Extract:
    """All of the dataset's own columns and all batches, unless some are named. Later loads do not change it.

    `read_bytes` and `block_bytes` trade speed for memory: about so much is read at once, and put into one block.
    """
    table = snapshot or Snapshot(dataset.table_folder)
    wanted = list(columns)
    chosen = _chosen_columns(dataset.id, table, wanted)
    numbers = _chosen_batches(dataset.id, table, batches)
    files = _in_order(table)
    if numbers:
        files = [file for file in files if file.may_contain(BATCH, numbers[0], numbers[-1])]
    if rule is not None:

        def read(names: list[str]) -> Iterator[pl.DataFrame]:
            return _read(table, files, _chosen_columns(dataset.id, table, names), numbers)

        masked = MaskedRows(dataset, rule, table, wanted, read)
        return Extract(dataset.id, {n: chosen[n] for n in masked.names}, masked.count, lambda: _evened(masked.frames()))
    count = sum(rows.height for rows in _read(table, files, {BATCH: _BATCH}, numbers)) if numbers else table.row_count

    def blocks() -> Iterator[pl.DataFrame]:
        return _evened(_read(table, files, chosen, numbers, read_bytes=read_bytes), block_bytes)

    return Extract(dataset.id, chosen, count, blocks)


def extract_page(table: Snapshot, columns: Iterable[str], window: range) -> Extract:
    """The rows at those positions of the table's extract. Only the files that hold them are read."""
    chosen = _chosen_columns(table.folder.name, table, list(columns))
    count = len(range(window.start, min(window.stop, table.row_count)))
    return Extract(
        table.folder.name, chosen, count, lambda: _evened(_read(table, _in_order(table), chosen, [], window))
    )


def _in_order(table: Snapshot) -> list[DataFile]:
    return sorted(table.files, key=lambda file: (file.bounds.get(BATCH, (0, 0)), file.name))


_BATCH = Column(BATCH, LONG, description="The batch that last wrote the row.")


def _chosen_columns(dataset_id: str, table: Snapshot, names: list[str]) -> Columns:
    known = table.columns | {BATCH: _BATCH}
    for position, name in enumerate(names):
        if name not in known:
            raise ConfigError(f"{dataset_id} has no column {quoted(name)}.{did_you_mean(name, known)}")
        if name in names[:position]:
            raise ConfigError(f"The column {name} is chosen twice.")
    return {name: known[name] for name in names or table.columns}


def _chosen_batches(dataset_id: str, table: Snapshot, batches: Iterable[int]) -> list[int]:
    numbers = sorted(set(batches))
    if numbers and (missing := sorted(set(numbers).difference(table.ledger.state.live_batches()))):
        listed = shortened(", ".join(map(str, missing[:50])))
        raise ConfigError(f"{dataset_id} has no batch {listed}. See: dsp batches list {dataset_id}")
    return numbers


def _read(
    table: Snapshot,
    files: Sequence[DataFile],
    columns: Columns,
    batches: list[int],
    window: range = range(2**62),
    read_bytes: int | None = None,
) -> Iterator[pl.DataFrame]:
    """One file at a time: a scan of them all would read ahead of a slow consumer."""
    untyped = [pl.lit(None, pl.String).alias(name) for name, column in columns.items() if column.type is None]
    passed = 0
    step = SAMPLE_ROWS if read_bytes else READ_ROWS
    for file in files:
        start, end = max(window.start - passed, 0), min(window.stop - passed, file.rows)
        passed += file.rows
        while start < end:
            rows = scan_files([table.folder / file.name], table.columns).slice(start, min(step, end - start))
            start += step
            if batches:
                rows = rows.filter(pl.col(BATCH).is_in(batches))
            try:
                frame = rows.with_columns(untyped).select(list(columns)).collect()
            except (OSError, pl.exceptions.ComputeError) as error:
                raise PlatformError(
                    f"The file {file.name} of {table.folder.name} cannot be read. "
                    "If the table was erased from, cleaned up or dropped meanwhile, start again."
                ) from error
            if read_bytes:
                step = max(1, min(READ_ROWS, read_bytes // _row_bytes(frame)))
            yield frame


def _row_bytes(frame: pl.DataFrame) -> int:
    return max(1, int(frame.estimated_size() // max(frame.height, 1)) + 8 * frame.width)


def _evened(frames: Iterable[pl.DataFrame], block_bytes: int | None = None) -> Iterator[pl.DataFrame]:
    """Cuts large frames, and joins small ones."""
    block_bytes = block_bytes or BLOCK_BYTES
    waiting: list[pl.DataFrame] = []
    height = size = 0
    for frame in frames:
        row_bytes = _row_bytes(frame)
        for part in frame.iter_slices(max(1, min(BLOCK_ROWS, block_bytes // row_bytes))):
            if waiting and (height + part.height > BLOCK_ROWS or size + part.height * row_bytes > block_bytes):
                yield pl.concat(waiting, rechunk=True)
                waiting, height, size = [], 0, 0
            waiting.append(part)
            height, size = height + part.height, size + part.height * row_bytes
    if waiting:
        yield pl.concat(waiting, rechunk=True)


class ValueLimit(NamedTuple):
    column: str
    is_broken: pl.Expr
    reason: str


def check_limits(limits: Sequence[ValueLimit], extract: Extract) -> None:
    if not limits:
        return
    passed = 0
    for block in extract.blocks():
        firsts = block.select(limit.is_broken.arg_true().first().alias(str(n)) for n, limit in enumerate(limits))
        for limit, first in zip(limits, firsts.row(0), strict=True):
            if first is not None:
                raise PlatformError(
                    f"{extract.dataset_id}, row {passed + first + 1}, column {limit.column}: {limit.reason}. "
                    "Nothing was exported. Leave the column out with --columns, or use another format."
                )
        passed += block.height
