"""Takes a database's checksums of its key ranges, and tells from them where the table may differ from it.

The checksums commit with the cursor. They say that the table equalled the source when they were taken, so a later pull
looks only into the ranges whose checksum has moved. `headers` is always the source's name for each column.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import polars as pl

from dataset_platform import log
from dataset_platform.loading.context import LoadContext
from dataset_platform.loading.deliveries.reconciliation import KeyFilter
from dataset_platform.schema.columns import BATCH
from dataset_platform.schema.types import STRING
from dataset_platform.sources.pulls.key_ranges import KeyRanges
from dataset_platform.store.ledger.fingerprints import digest
from dataset_platform.store.ledger.state import Checksums
from dataset_platform.store.pending_rows import ValueRanges

if TYPE_CHECKING:
    from dataset_platform.sources.sql.connector import SqlTable

Headers = Mapping[str, str]


def take_checksums(
    context: LoadContext, table: "SqlTable | None", headers: Headers, hashed: Sequence[str], earlier: Checksums | None
) -> Checksums | None:
    """Of the source's `hashed` columns. None if it computes none. Their `batch` is 0 until `with_batch_number`."""
    if table is None or not set(context.config.key) <= set(headers):
        return None
    blocklist = " ".join(str(each) for each, _ in context.blocklists) or None
    basis = digest(f"{context.fingerprint} {context.config.keep.age} {table.signature} {hashed} {blocklist}")
    known = KeyRanges(earlier.columns, earlier.width) if earlier and earlier.basis == basis else None
    with log.step("take checksums", columns=len(hashed)):
        result = table.checksums(_reproducible_key(context, table, headers), hashed, known)
    if result is None:
        return None
    ranges, digests = result
    return Checksums(basis=basis, columns=ranges.columns, width=ranges.width, batch=0, digests=digests)


def with_batch_number(checksums: Checksums | None, first_uncovered_batch: int) -> Checksums | None:
    """New checksums get the number of the first batch that may be newer than they are. Stored ones keep theirs."""
    if checksums is None or checksums.batch:
        return checksums
    return checksums.model_copy(update={"batch": first_uncovered_batch})


def moved_ranges(
    context: LoadContext, headers: Headers, earlier: Checksums | None, now: Checksums | None
) -> KeyRanges | None:
    """The ranges in which the table may differ from the source. None stands for all."""
    if earlier is None or now is None or not now.digests:
        return None
    if (earlier.basis, earlier.columns, earlier.width) != (now.basis, now.columns, now.width):
        return None
    ranges = KeyRanges(now.columns, now.width)
    ids = {range_id for range_id, _ in earlier.digests.items() ^ now.digests.items()}
    # A row that was loaded since may have changed back at the source, which restores the checksum.
    pending = context.pending
    for part in pending.parts({BATCH: (earlier.batch, max(earlier.batch, pending.ledger_state.next_batch))}):
        written = pending.scan(part).filter(pl.col(BATCH) >= earlier.batch).select(context.config.key)
        ids.update(_range_ids(ranges, headers, written.collect()).unique())
    if ids and (not ranges.columns or len(ids) > max(len(now.digests) / 2, 1)):
        return None
    return replace(ranges, ids=tuple(sorted(ids)))


def without_ranges_of(keys: pl.DataFrame, checksums: Checksums | None, headers: Headers) -> Checksums | None:
    """Checksums by which the ranges of these stored keys count as moved."""
    if checksums is None or keys.is_empty():
        return checksums
    if not set(checksums.columns) <= set(headers.values()):
        return None
    ids = _range_ids(KeyRanges(checksums.columns, checksums.width), headers, keys).unique()
    return checksums.model_copy(update={"digests": checksums.digests | dict.fromkeys(ids, "")})


def range_filter(ranges: KeyRanges | None, headers: Headers) -> KeyFilter | None:
    if ranges is None:
        return None

    def is_within(rows: pl.DataFrame) -> pl.Series:
        ids = _range_ids(ranges, headers, rows)
        return ids.is_in(pl.Series(ranges.ids, dtype=ids.dtype, strict=False).implode())

    return is_within


def range_bounds(context: LoadContext, ranges: KeyRanges | None, headers: Headers) -> ValueRanges | None:
    """By which data files without any of the ranges are skipped."""
    if ranges is None or not ranges.width or not ranges.ids:
        return None
    name = next(name for name, header in headers.items() if header == ranges.columns[0])
    runs = ranges.bounds()
    return {name: (runs[0][0], runs[-1][1])} if context.pending.columns[name].stored_type.is_integer else None


def _range_ids(ranges: KeyRanges, headers: Headers, rows: pl.DataFrame) -> pl.Series:
    if not ranges.columns:
        return pl.zeros(rows.height, pl.Int64, eager=True)
    names = {header: name for name, header in headers.items()}
    return ranges.ids_of(rows.select(names[header] for header in ranges.columns))


def _reproducible_key(context: LoadContext, table: "SqlTable", headers: Headers) -> list[str]:
    """The source's integer and text columns of the key that the table stores as they are."""
    config = context.config
    key = []
    for name in config.key:
        source_column = table.columns[headers[name]]
        declared = config.columns.get(name)
        stored = context.pending.columns.get(name)
        column_type = (declared and declared.type) or (stored and stored.type)
        if name in config.preparation or (config.source.format.all_text and not column_type):
            continue
        if source_column.is_integer:
            is_unchanged = (
                not column_type or column_type.is_integer or (column_type.kind == "decimal" and not column_type.scale)
            )
        else:
            is_unchanged = source_column.is_text and (not column_type or column_type == STRING)
        if is_unchanged:
            key.append(source_column.name)
    return key
