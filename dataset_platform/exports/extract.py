"""An extract: selected columns and batches of one snapshot of a table, optionally masked, read in bounded blocks."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import Advice, ConfigError, PlatformError
from dataset_platform.schema.columns import BATCH, Column, Columns
from dataset_platform.schema.dtypes import dtype_of
from dataset_platform.schema.types import LONG
from dataset_platform.store.delta.data_files import DataFile
from dataset_platform.store.snapshot import Snapshot, scan_files, table_to_read
from dataset_platform.text import did_you_mean, quoted, short_list

READ_ROWS = 256 * 1024
"""The most rows that are read from a data file at once."""
BLOCK_ROWS = 64 * 1024
BLOCK_BYTES = 8 * 2**20
SAMPLE_ROWS = 1024
"""The size of the first read when reads are limited in bytes. It measures the size of a row."""

_BATCH_COLUMN = Column(BATCH, LONG, description="The batch that last wrote the row.")
_ALL_ROWS = range(2**62)


@dataclass(frozen=True)
class Extract:
    """Rows that can be read more than once. Later loads do not change them."""

    dataset_id: str
    columns: Columns
    row_count: int
    blocks: Callable[[], Iterator[pl.DataFrame]]
    """Yields non-empty frames of bounded size. Each call gives the same rows in the same order."""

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
    """The named columns and batches, by default all, under the masking `rule` if there is one.

    `read_bytes` and `block_bytes` trade speed for memory. They are the approximate sizes of one read and of one block.
    """
    snapshot = snapshot or table_to_read(dataset)
    names = list(columns)
    selected = _select_columns(dataset.id, snapshot, names)
    batch_numbers = _select_batches(dataset.id, snapshot, batches)
    if rule is not None:
        return _masked_extract(dataset, snapshot, names, batch_numbers, rule)
    row_count = snapshot.row_count
    if batch_numbers:
        row_count = sum(rows.height for rows in _read_rows(snapshot, {BATCH: _BATCH_COLUMN}, batch_numbers))

    def blocks() -> Iterator[pl.DataFrame]:
        return _into_blocks(_read_rows(snapshot, selected, batch_numbers, read_bytes=read_bytes), block_bytes)

    return Extract(dataset.id, selected, row_count, blocks)


def extract_page(snapshot: Snapshot, columns: Iterable[str], window: range) -> Extract:
    """The rows at the positions `window` of the table's extract. Only the files that hold them are read."""
    dataset_id = snapshot.folder.name
    selected = _select_columns(dataset_id, snapshot, list(columns))
    row_count = len(range(window.start, min(window.stop, snapshot.row_count)))
    return Extract(dataset_id, selected, row_count, lambda: _into_blocks(_read_rows(snapshot, selected, window=window)))


class ValueLimit(NamedTuple):
    """Values that an export format cannot hold."""

    is_broken: Callable[[pl.Expr], pl.Expr]
    """Takes a column, and is true for such values."""
    reason: str


def check_limits(limits: Mapping[str, ValueLimit], extract: Extract) -> None:
    """Read the whole extract, and raise PlatformError for the first value that breaks its column's limit."""
    if not limits:
        return
    first_broken = [limit.is_broken(pl.col(name)).arg_true().first().alias(name) for name, limit in limits.items()]
    rows_before = 0
    for block in extract.blocks():
        for name, position in block.select(first_broken).row(0, named=True).items():
            if position is not None:
                raise PlatformError(
                    f"{extract.dataset_id}, row {rows_before + position + 1}, column {name}: {limits[name].reason}. "
                    "Nothing was exported. Leave the column out, or use another format."
                )
        rows_before += block.height


def _masked_extract(
    dataset: DatasetSpec, snapshot: Snapshot, names: list[str], batches: list[int], rule: str
) -> Extract:
    """The rule's row filter is evaluated once, so that every read has the same rows even with random() or now()."""
    from dataset_platform.privacy.masking.masker import dataset_masker

    masker = dataset_masker(dataset, rule, snapshot, wanted=names)
    for name in names:
        if name not in (*masker.output_columns, BATCH):
            raise ConfigError(f"The masking rule {rule} leaves out the column {name}.")
    names = names or masker.output_columns

    def read(column_names: list[str]) -> Iterator[pl.DataFrame]:
        """Frames are cut at the same rows whatever the columns, so the filters line up with them."""
        return _read_rows(snapshot, _select_columns(dataset.id, snapshot, column_names), batches)

    row_filters = []
    row_count = 0
    for rows in read(masker.condition_columns or [BATCH]):
        row_filter = masker.row_filter(rows)
        if masker.limit:
            row_filter &= row_filter.cum_sum() <= min(masker.limit - row_count, rows.height)
        row_filters.append(row_filter)
        row_count += int(row_filter.sum())
        if row_count == masker.limit:
            break

    def masked_frames() -> Iterator[pl.DataFrame]:
        needed_names = list(dict.fromkeys([*names, *masker.input_columns]))
        for row_filter, rows in zip(row_filters, read(needed_names), strict=False):
            yield masker.mask(rows.filter(row_filter)).select(names)

    available = snapshot.columns | {BATCH: _BATCH_COLUMN}
    columns = {name: available[name] for name in names}
    return Extract(dataset.id, columns, row_count, lambda: _into_blocks(masked_frames()))


def _select_columns(dataset_id: str, snapshot: Snapshot, names: list[str]) -> Columns:
    available = snapshot.columns | {BATCH: _BATCH_COLUMN}
    for position, name in enumerate(names):
        if name not in available:
            raise ConfigError(f"{dataset_id} has no column {quoted(name)}.{did_you_mean(name, available)}")
        if name in names[:position]:
            raise ConfigError(f"The column {name} is chosen twice.")
    return {name: available[name] for name in names or snapshot.columns}


def _select_batches(dataset_id: str, snapshot: Snapshot, batches: Iterable[int]) -> list[int]:
    numbers = sorted(set(batches))
    if not numbers:
        return []
    if missing := sorted(set(numbers).difference(snapshot.ledger.state.live_batches())):
        advice = [Advice("batches", "To see its batches", f"run dsp batches list {dataset_id}")]
        raise ConfigError(f"{dataset_id} has no batch {short_list(missing)}.", advice=advice)
    return numbers


def _data_files(snapshot: Snapshot, batches: Sequence[int]) -> list[DataFile]:
    """The files that may hold the sorted `batches`, or all files, in a stable order."""
    files = sorted(snapshot.files, key=lambda file: (file.bounds.get(BATCH, (0, 0)), file.name))
    if batches:
        return [file for file in files if file.may_contain(BATCH, batches[0], batches[-1])]
    return files


def _read_rows(
    snapshot: Snapshot,
    columns: Columns,
    batches: Sequence[int] = (),
    *,
    window: range = _ALL_ROWS,
    read_bytes: int | None = None,
) -> Iterator[pl.DataFrame]:
    """Reads one slice of one file at a time, because a scan of all files would read ahead of a slow consumer."""
    untyped = [pl.lit(None, pl.String).alias(name) for name, column in columns.items() if column.type is None]
    rows_before = 0
    slice_rows = SAMPLE_ROWS if read_bytes else READ_ROWS
    for file in _data_files(snapshot, batches):
        start = max(window.start - rows_before, 0)
        end = min(window.stop - rows_before, file.rows)
        rows_before += file.rows
        while start < end:
            rows = scan_files([snapshot.folder / file.name], snapshot.columns).slice(
                start, min(slice_rows, end - start)
            )
            start += slice_rows
            if batches:
                rows = rows.filter(pl.col(BATCH).is_in(batches))
            try:
                frame = rows.with_columns(untyped).select(list(columns)).collect()
            except (OSError, pl.exceptions.ComputeError) as error:
                raise PlatformError(
                    f"The file {file.name} of {snapshot.folder.name} cannot be read. "
                    "If the table was erased from, cleaned up or dropped meanwhile, start again."
                ) from error
            if read_bytes:
                slice_rows = max(1, min(READ_ROWS, read_bytes // _bytes_per_row(frame)))
            yield frame


def _bytes_per_row(frame: pl.DataFrame) -> int:
    return max(1, int(frame.estimated_size() // max(frame.height, 1)) + 8 * frame.width)


def _into_blocks(frames: Iterable[pl.DataFrame], block_bytes: int | None = None) -> Iterator[pl.DataFrame]:
    """Splits large frames and joins small ones, up to BLOCK_ROWS rows and about `block_bytes` bytes."""
    block_bytes = block_bytes or BLOCK_BYTES
    buffer: list[pl.DataFrame] = []
    buffered_rows = 0
    buffered_bytes = 0
    for frame in frames:
        bytes_per_row = _bytes_per_row(frame)
        for part in frame.iter_slices(max(1, min(BLOCK_ROWS, block_bytes // bytes_per_row))):
            part_bytes = part.height * bytes_per_row
            if buffer and (buffered_rows + part.height > BLOCK_ROWS or buffered_bytes + part_bytes > block_bytes):
                yield pl.concat(buffer, rechunk=True)
                buffer = []
                buffered_rows = 0
                buffered_bytes = 0
            buffer.append(part)
            buffered_rows += part.height
            buffered_bytes += part_bytes
    if buffer:
        yield pl.concat(buffer, rechunk=True)
