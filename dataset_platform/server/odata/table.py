"""One version of a table with numbered rows, and the reading of one page of it.

A row's number never changes within a version. So a next link carries only the number of the last row sent, never a
value. The table is read one range of rows at a time, which bounds the memory.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import polars as pl

from dataset_platform.config.project import DatasetSpec
from dataset_platform.schema.columns import BATCH, VALID_FROM, Column, Columns
from dataset_platform.server.odata import edm
from dataset_platform.server.odata.edm import ROW_NUMBER
from dataset_platform.server.odata.query import ODataQuery, SortKey
from dataset_platform.server.paging import PAGE_BYTES
from dataset_platform.storage.path import StoragePath
from dataset_platform.store.snapshot import Snapshot, scan_files

RANGE_ROWS = 1_048_576
MAX_KEYS_PER_PASS = 4_000_000
MAX_SKIP_PER_PASS = 500_000
MAX_CACHED_KEY_CHECKS = 10_000
_JSON = "_json"
_RANK = "_rank"
_key_checks: dict[tuple[str, int, tuple[str, ...]], bool] = {}
"""By table id, version and key columns: whether the rows have that key."""


@dataclass(frozen=True)
class RowRange:
    """Consecutive rows of one data file."""

    path: StoragePath
    file_rows: int
    offset: int
    """Of the range within its file."""
    first: int
    last: int
    """The numbers of its first and last row in the table."""


class NumberedTable:
    """A snapshot whose rows are numbered from 1, with its description as an OData entity set."""

    def __init__(self, dataset: DatasetSpec, snapshot: Snapshot) -> None:
        config = dataset.config
        self._snapshot = snapshot
        self._columns = _served_columns(dataset, snapshot)
        # Sorted, because the log lists the files in another order once it has a checkpoint.
        self._files = sorted(snapshot.files, key=lambda file: (file.bounds.get(BATCH, (0, 0)), file.name))
        self.row_count = sum(file.rows for file in self._files)
        key = tuple(config.key)
        if key and config.load_mode.keeps_history:
            key = (*key, VALID_FROM)
        if not self._is_key(key):
            key = ()
        self.entities = edm.entity_set(edm.entity_set_name(dataset), config.description, self._columns, key)

    def row_ranges(self, after: int = 0) -> Iterator[RowRange]:
        """The ranges of the rows whose number is greater than `after`. Finding them opens no file."""
        rows_before = 0
        for file in self._files:
            path = self._snapshot.folder / file.name
            for offset in range(max(0, after - rows_before), file.rows, RANGE_ROWS):
                end = min(offset + RANGE_ROWS, file.rows)
                yield RowRange(path, file.rows, offset, first=rows_before + offset + 1, last=rows_before + end)
            rows_before += file.rows

    def scan(self, row_range: RowRange, limit: int | None = None) -> pl.LazyFrame:
        """The rows of a range, or its first `limit` rows, with their numbers."""
        rows = scan_files([row_range.path], self._columns)
        length = row_range.last - row_range.first + 1
        if limit is not None:
            length = min(length, limit)
        if length < row_range.file_rows:
            rows = rows.slice(row_range.offset, length)
        untyped = [pl.lit(None, pl.String).alias(name) for name, column in self._columns.items() if not column.type]
        numbered = rows.with_row_index(ROW_NUMBER, row_range.first)
        return numbered.with_columns(pl.col(ROW_NUMBER).cast(pl.Int64), *untyped)

    def count(self, condition: pl.Expr | None) -> int:
        if condition is None:
            return self.row_count
        counts = (self.scan(row_range).filter(condition).select(pl.len()) for row_range in self.row_ranges())
        return sum(_collect(count).item() for count in counts)

    def _is_key(self, key: tuple[str, ...]) -> bool:
        """The rows decide, because the YAML may be newer than they are, and a load may have had another mode."""
        if not key or not set(key) <= self._columns.keys():
            return False
        if any(self._columns[name].stored_type.kind not in edm.KEY_KINDS for name in key):
            return False
        cache_key = (self._snapshot.table_id, self._snapshot.version, key)
        is_key = _key_checks.get(cache_key)
        if is_key is None:
            is_key = self._is_unique_and_not_null(key)
            if len(_key_checks) > MAX_CACHED_KEY_CHECKS:
                _key_checks.clear()
            _key_checks[cache_key] = is_key
        return is_key

    def _is_unique_and_not_null(self, key: tuple[str, ...]) -> bool:
        """Compares hashes, a share of them in each pass. A chance collision costs the table its key, never a row."""
        key_hash = pl.when(pl.all_horizontal(pl.col(key).is_not_null())).then(pl.struct(key).hash()).alias("hash")
        passes = math.ceil(self.row_count / MAX_KEYS_PER_PASS)
        for number in range(passes):
            in_this_pass = (pl.col("hash") % passes == number).fill_null(True)
            parts = (self.scan(row_range).select(key_hash).filter(in_this_pass) for row_range in self.row_ranges())
            hashes = pl.concat(map(_collect, parts))["hash"]
            if hashes.has_nulls() or hashes.n_unique() < len(hashes):
                return False
        return True


@dataclass(frozen=True)
class EntityPage:
    """The rows of one page."""

    json: bytes
    """The rows as JSON objects, with commas between them."""
    row_count: int
    continues_after: int | None
    """The number of its last row, if more follow."""


def read_page(table: NumberedTable, query: ODataQuery, as_json: pl.Expr, after: int, size: int) -> EntityPage:
    """Up to `size` matching rows that follow row number `after` in the query's order, written by `as_json`."""
    numbers = _no_numbers()
    if size and query.skip < table.row_count:
        find_numbers = _numbers_in_sort_order if query.sort_keys else _numbers_in_stored_order
        numbers = find_numbers(table, query, after, size + 1)  # the extra row shows that more follow
    rows = _json_rows(table, numbers.head(size), as_json)
    continues_after = rows[ROW_NUMBER][-1] if rows.height < len(numbers) else None
    return EntityPage(rows[_JSON].str.join(",").cast(pl.Binary).item(), rows.height, continues_after)


def _numbers_in_stored_order(table: NumberedTable, query: ODataQuery, after: int, limit: int) -> pl.Series:
    if query.condition is None:
        first = after + query.skip + 1
        return pl.int_range(first, min(first + limit, table.row_count + 1), eager=True).alias(ROW_NUMBER)
    numbers = _no_numbers()
    to_skip = query.skip
    for row_range in table.row_ranges(after):
        matches = table.scan(row_range).filter(query.condition).select(ROW_NUMBER)
        matching_numbers = _collect(matches.head(to_skip + limit - len(numbers))).to_series()
        numbers.append(matching_numbers.slice(to_skip))
        to_skip = max(0, to_skip - len(matching_numbers))
        if len(numbers) == limit:
            break
    return numbers


def _numbers_in_sort_order(table: NumberedTable, query: ODataQuery, after: int, limit: int) -> pl.Series:
    """The row number breaks ties, so the order is total. A large `$skip` takes several passes, to bound the memory."""
    sort_keys = [*query.sort_keys, SortKey(pl.col(ROW_NUMBER), is_descending=False)]
    to_skip = query.skip
    while to_skip > MAX_SKIP_PER_PASS:
        skipped = _top_numbers(table, query.condition, sort_keys, after, MAX_SKIP_PER_PASS)
        if len(skipped) < MAX_SKIP_PER_PASS:
            return _no_numbers()
        after = skipped[-1]
        to_skip -= MAX_SKIP_PER_PASS
    return _top_numbers(table, query.condition, sort_keys, after, to_skip + limit).slice(to_skip)


def _top_numbers(
    table: NumberedTable, condition: pl.Expr | None, sort_keys: Sequence[SortKey], after: int, limit: int
) -> pl.Series:
    """The numbers of the first `limit` matching rows that sort after row number `after`: a top-k in one pass."""
    sort_values = {f"_{position}": sort_key.value for position, sort_key in enumerate(sort_keys)}
    descending = [sort_key.is_descending for sort_key in sort_keys]
    lower_bound = pl.lit(True)
    upper_bound = pl.lit(True)
    if after:
        previous_row = table.scan(next(table.row_ranges(after - 1)), limit=1).select(**sort_values)
        lower_bound = _sorts_after(_collect(previous_row), descending)
    top: pl.DataFrame | None = None
    for row_range in table.row_ranges():
        rows = table.scan(row_range) if condition is None else table.scan(row_range).filter(condition)
        candidates = _collect(rows.select(**sort_values).filter(lower_bound, upper_bound))
        if candidates.is_empty():
            continue
        if top is not None:
            candidates = pl.concat([top, candidates])
        ordered = candidates.lazy().sort(list(sort_values), descending=descending, nulls_last=descending)
        top = ordered.head(limit).collect()
        if top.height == limit:
            upper_bound = ~_sorts_after(top.tail(1), descending)
    return _no_numbers() if top is None else top.to_series(-1).alias(ROW_NUMBER)


def _sorts_after(row: pl.DataFrame, descending: Sequence[bool]) -> pl.Expr:
    """The condition that a row sorts after this one. Null is the least value."""
    sorts_after = pl.lit(False)
    for bound, is_descending in reversed(list(zip(row, descending, strict=True))):
        value = pl.col(bound.name)
        if bound.has_nulls():
            is_beyond = pl.lit(False) if is_descending else value.is_not_null()
            is_tied = value.is_null()
        else:
            bound_value = pl.lit(bound).first()
            is_beyond = (value < bound_value if is_descending else value > bound_value).fill_null(is_descending)
            is_tied = value.eq_missing(bound_value)
        sorts_after = is_beyond | (is_tied & sorts_after)
    return sorts_after


def _json_rows(table: NumberedTable, numbers: pl.Series, as_json: pl.Expr) -> pl.DataFrame:
    """The rows with these numbers as JSON, in that order, as far as they fit a page. The first always does."""
    wanted = numbers.to_frame().with_row_index(_RANK)
    page = wanted.clear().with_columns(pl.lit("").alias(_JSON))
    sizes = pl.col(_JSON).str.len_bytes().cast(pl.Int64)
    columns = {*as_json.meta.root_names(), ROW_NUMBER} - {""}
    for row_range in table.row_ranges(after=wanted.select(pl.min(ROW_NUMBER) - 1).item() or 0):
        in_range = wanted.filter(pl.col(ROW_NUMBER).is_between(row_range.first, row_range.last))
        if in_range.is_empty():
            continue
        positions = in_range[ROW_NUMBER] - row_range.first
        rows = _collect(table.scan(row_range, limit=positions.sort()[-1] + 1).select(columns))[positions]
        written = pl.concat([page, in_range.with_columns(rows.select(as_json.alias(_JSON)))]).sort(_RANK)
        page = written.filter(sizes.cum_sum() - sizes < PAGE_BYTES)
        if page.height < written.height:  # the page is full, so later ranges need only the rows that rank higher
            wanted = wanted.head(written[_RANK][page.height])
    return page


def _served_columns(dataset: DatasetSpec, snapshot: Snapshot) -> Columns:
    """The table's columns or, before the first load, the declared ones. The YAML's descriptions apply at once."""
    declared = dataset.config.columns
    columns = snapshot.columns or {name: Column(name, column.type) for name, column in declared.items()}
    descriptions = {name: column.description for name, column in declared.items() if column.description}
    return {
        name: replace(column, description=descriptions.get(name, column.description))
        for name, column in columns.items()
    }


def _no_numbers() -> pl.Series:
    return pl.Series(ROW_NUMBER, [], pl.Int64)


def _collect(rows: pl.LazyFrame) -> pl.DataFrame:
    return rows.collect(engine="streaming")
