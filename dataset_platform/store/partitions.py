"""Joins, sorts and regroups any number of rows in bounded memory, by splitting them into partitions on disk.

Rows that fit one partition never reach the disk. Each function reads its rows a fixed number of times.
"""

import io
import math
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Literal

import polars as pl

from dataset_platform.schema.columns import LINE

Chunks = Callable[[], Iterable[pl.DataFrame]]
"""Gives the same rows on each call, as `Spool.chunks` and `LazyFrame.collect_batches` do."""

PARTITION_BYTES = 48 * 2**20
"""By `memory_size`. Joining or sorting a partition takes several times as much."""
PARTITION_LINES = 1_000_000
MIN_ROW_BYTES = 48
SAMPLES_PER_PARTITION = 200
COUNT = "_count"
_PARTITION = "_partition"


def memory_size(rows: pl.DataFrame) -> float:
    """The bytes that the rows count for. Short values and narrow rows cost more to work on than their own size."""
    return max(rows.estimated_size(), rows.height * max(MIN_ROW_BYTES, 8 * rows.width))


def detached(selection: pl.DataFrame, source_rows: int) -> pl.DataFrame:
    """Rows that were picked from `source_rows` others. A few are copied, or they would keep all the text in memory."""
    if 2 * selection.height >= source_rows or all(dtype.is_numeric() for dtype in selection.dtypes):
        return selection
    return pl.read_ipc(selection.write_ipc(None).getvalue())


class Partitions:
    """Rows in numbered groups, each in the order in which they were added. Add all rows before reading any.

    What does not fit in memory goes to one file without a name, which disappears with this object.
    """

    def __init__(self, scratch: Path | None, number: pl.Expr) -> None:
        """`number` computes a row's partition."""
        self.count = 0
        self._scratch = scratch
        self._number = number.alias(_PARTITION)
        self._buffer: list[pl.DataFrame] = []
        self._buffer_bytes = 0.0
        self._file: IO[bytes] | None = None
        self._in_memory: dict[int, pl.DataFrame] = {}
        self._on_disk: dict[int, list[tuple[int, int]]] = defaultdict(list)
        """The offsets and lengths of each partition's pieces."""

    def add(self, rows: pl.DataFrame) -> None:
        if rows.is_empty():
            return
        self.count += rows.height
        self._buffer.append(rows)
        self._buffer_bytes += memory_size(rows)
        if self._buffer_bytes > PARTITION_BYTES:
            self._spill()

    def numbers(self) -> list[int]:
        """Those of the partitions that have rows, in order."""
        self._finish()
        return sorted(self._in_memory or self._on_disk)

    def chunks(self, number: int) -> Iterator[pl.DataFrame]:
        self._finish()
        if number in self._in_memory:
            yield self._in_memory[number]
        for offset, length in self._on_disk.get(number, ()):
            assert self._file
            self._file.seek(offset)
            yield pl.read_ipc(self._file.read(length))

    def read(self, number: int) -> pl.DataFrame:
        """A whole partition, which must have rows."""
        return pl.concat(self.chunks(number), rechunk=True)

    def _finish(self) -> None:
        if self._buffer and self._file:
            self._spill()
        elif self._buffer:
            self._in_memory = self._split_buffer()

    def _spill(self) -> None:
        if self._file is None:
            self._file = tempfile.TemporaryFile(dir=self._scratch)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        for number, rows in self._split_buffer().items():
            piece = io.BytesIO()
            rows.write_ipc(piece)
            self._on_disk[number].append((self._file.tell(), self._file.write(piece.getbuffer())))

    def _split_buffer(self) -> dict[int, pl.DataFrame]:
        rows = pl.concat(self._buffer).with_columns(self._number)
        self._buffer = []
        self._buffer_bytes = 0
        numbers = rows[_PARTITION]
        if not numbers.is_sorted():
            groups = rows.rechunk().partition_by(_PARTITION, as_dict=True, include_key=False)
            return {number: group for (number,), group in groups.items()}
        rows.drop_in_place(_PARTITION)
        runs = numbers.rle().struct.unnest().with_columns(end=pl.col("len").cum_sum())
        return {number: rows.slice(end - length, length) for length, number, end in runs.iter_rows()}


# By key


def has_repeats(rows: pl.DataFrame, key: Sequence[str]) -> bool:
    """Whether any key occurs twice. Hashes are several times as quick to count as keys, so they are tried first."""
    keys = rows.select(key)
    return keys.hash_rows().n_unique() < rows.height and keys.n_unique() < rows.height


def partition_by_key(
    rows: Chunks, others: Chunks, key: Sequence[str], scratch: Path | None
) -> Iterator[tuple[Chunks, Chunks]]:
    """The rows in partitions that each have all rows of their keys, in order, with the `others` that may have them too.

    A partition's distinct keys fit in memory. Its rows are one chunk, unless a key is very frequent.
    """
    held, count = _measure(rows())
    if count == 1:
        yield lambda: [held], partial(_in_large_chunks, others, PARTITION_BYTES)
    if count <= 1:
        return
    number = pl.struct(pl.col(name).cast(held.schema[name], strict=False) for name in key).hash() % count
    own = partitioned(rows(), number, scratch)
    other = partitioned(others(), number, scratch)
    for partition in own.numbers():
        yield (
            partial(_in_large_chunks, partial(own.chunks, partition), 1.2 * PARTITION_BYTES),
            partial(_in_large_chunks, partial(other.chunks, partition), PARTITION_BYTES),
        )


def filter_by_key(
    rows: Chunks, others: Chunks, key: Sequence[str], how: Literal["semi", "anti"], scratch: Path | None
) -> Iterator[pl.DataFrame]:
    """The rows whose key is among `others` (semi), or is not (anti), in any order."""
    for own, partners in partition_by_key(rows, others, key, scratch):
        for remaining in own():
            count = remaining.height
            for chunk in partners():
                if how == "semi":
                    yield detached(remaining.join(chunk, on=key, how="semi"), count)
                remaining = remaining.join(chunk, on=key, how="anti")
                if remaining.is_empty():
                    break
            if how == "anti":
                yield detached(remaining, count)


def count_keys(chunks: Iterable[pl.DataFrame], key: Sequence[str]) -> pl.DataFrame:
    """Each distinct key with its COUNT. There must be a chunk."""
    counts = pl.DataFrame()
    for chunk in chunks:
        keys = chunk.select(key).with_columns(pl.lit(1, pl.Int64).alias(COUNT))
        counts = pl.concat([counts, keys]) if counts.height else keys
        if has_repeats(counts, key):
            counts = detached(counts.group_by(key).agg(pl.sum(COUNT)), counts.height)
    return counts


def later_occurrences(chunks: Iterable[pl.DataFrame], key: Sequence[str], is_taken: pl.Expr) -> Iterator[pl.DataFrame]:
    """The rows whose key an earlier row has, and all that meet `is_taken`. The distinct keys must fit in memory."""
    seen = pl.DataFrame()
    for rows in chunks:
        keys = pl.concat([seen, rows.select(key)]) if seen.height else rows.select(key)
        is_first = keys.select(pl.struct(key).is_first_distinct()).to_series()
        yield detached(rows.filter(is_taken | ~is_first.slice(seen.height)), rows.height)
        seen = detached(keys.filter(is_first), keys.height)


def hash_partitions(
    chunks: Iterator[pl.DataFrame], key: list[str], count: int, scratch: Path
) -> Iterator[pl.DataFrame]:
    """The rows in exactly `count` groups, by a hash of the key. The first chunk must be empty, and gives the schema."""
    if count == 1:
        yield pl.concat(chunks)
        return
    no_rows = next(chunks)
    partitions = partitioned(chunks, pl.struct(key).hash() % count, scratch)
    for number in range(count):
        yield pl.concat([no_rows, *partitions.chunks(number)], rechunk=True)


def partitioned(chunks: Iterable[pl.DataFrame], number: pl.Expr, scratch: Path | None) -> Partitions:
    partitions = Partitions(scratch, number)
    for chunk in chunks:
        partitions.add(chunk)
    partitions.numbers()  # frees the buffer
    return partitions


# By line


def line_partitions(scratch: Path | None) -> Partitions:
    """For rows that come in any order, and are wanted in the order of their LINE."""
    return Partitions(scratch, pl.col(LINE) // PARTITION_LINES)


def in_line_order(lines: Partitions) -> Iterator[pl.DataFrame]:
    """The rows of `line_partitions`."""
    for number in lines.numbers():
        rows = lines.read(number)
        yield rows if rows[LINE].is_sorted() else rows.sort(LINE)


def join_by_line(rows: pl.LazyFrame, lines: Partitions) -> Iterator[pl.DataFrame]:
    """Those of the rows that are in `line_partitions`, with the columns that they have there.

    `rows` must be in the order of their LINE. They are paired by position, because Polars cannot join map columns.
    """
    ordered = in_line_order(lines)
    wanted = next(ordered, None)
    for chunk in rows.collect_batches() if lines.count else ():
        while wanted is not None and chunk.height:
            count = wanted[LINE].search_sorted(chunk[LINE][-1], "right")
            found = wanted.head(count)
            if count == chunk.height:
                yield chunk.hstack(found.drop(LINE))
            elif count:
                yield detached(chunk[chunk[LINE].search_sorted(found[LINE])], chunk.height).hstack(found.drop(LINE))
            if count < wanted.height:
                wanted = wanted.slice(count)
                break
            wanted = next(ordered, None)


# By value


def sorted_chunks(rows: Chunks, by: Sequence[str], scratch: Path | None) -> Iterator[pl.DataFrame]:
    """The rows in order, which the columns `by` must decide alone. A sample of them gives the partitions' ranges."""
    samples = []

    def sampled() -> Iterator[pl.DataFrame]:
        for chunk in rows():
            size = math.ceil(SAMPLES_PER_PARTITION * memory_size(chunk) / PARTITION_BYTES)
            samples.append(detached(chunk.select(by).sample(min(size, chunk.height), seed=0), chunk.height))
            yield chunk

    held, count = _measure(sampled())
    if count == 1:
        yield held.sort(by)
    if count <= 1:
        return
    sample = pl.concat(samples).sort(by)
    limits = sample[pl.int_range(1, count, eager=True) * sample.height // count]
    partitions = partitioned(map(partial(_with_range, limits), rows()), pl.col(_PARTITION), scratch)
    for number in partitions.numbers():
        yield partitions.read(number).sort(by)


def _with_range(limits: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
    """Add to each row how many limits sort before it. Unlike a search, this orders every type as `sort` does."""
    order = pl.concat([limits, rows.select(limits.columns)]).select(pl.arg_sort_by(limits.columns)).to_series()
    ranges = pl.zeros(len(order), pl.UInt32, eager=True).scatter(order, (order < limits.height).cum_sum())
    return rows.with_columns(ranges.slice(limits.height).alias(_PARTITION))


def _measure(chunks: Iterable[pl.DataFrame]) -> tuple[pl.DataFrame, int]:
    """How many partitions the rows need. With it come the rows if one is enough, and otherwise their schema."""
    held = []
    size = 0.0
    for chunk in chunks:
        size += memory_size(chunk)
        held.append(chunk)
        if size > PARTITION_BYTES:
            held = [pl.DataFrame(schema=chunk.schema)]
    return pl.concat(held) if held else pl.DataFrame(), math.ceil(size / PARTITION_BYTES)


def _in_large_chunks(chunks: Chunks, min_bytes: float) -> Iterator[pl.DataFrame]:
    """Each chunk is joined with a whole partition, so small ones would take too long."""
    held = []
    size = 0.0
    for chunk in chunks():
        held.append(chunk)
        size += memory_size(chunk)
        if size > min_bytes:
            yield pl.concat(held)
            held = []
            size = 0
    if size:
        yield pl.concat(held)
