"""One version of a table as an OData entity set, and the reading of one page of it.

A next link carries only the number of the last row sent, never a value.
"""

import math
from dataclasses import dataclass, replace

import polars as pl

from dataset_platform.catalog.numbered_table import ROW_NUMBER, NumberedTable, collect
from dataset_platform.config.project import DatasetSpec
from dataset_platform.schema.columns import VALID_FROM, Column, Columns
from dataset_platform.server.odata import edm
from dataset_platform.server.odata.query import ODataQuery
from dataset_platform.server.paging import PAGE_BYTES
from dataset_platform.store.snapshot import Snapshot

MAX_KEYS_PER_PASS = 4_000_000
MAX_CACHED_KEY_CHECKS = 10_000
_JSON = "_json"
_RANK = "_rank"
_key_checks: dict[tuple[str, int, tuple[str, ...]], bool] = {}
"""By table id, version and key columns: whether the rows have that key."""


class EntityTable(NumberedTable):
    """A numbered table with its description as an OData entity set."""

    def __init__(self, dataset: DatasetSpec, snapshot: Snapshot) -> None:
        super().__init__(snapshot, _served_columns(dataset, snapshot))
        config = dataset.config
        key = tuple(config.key)
        if key and config.load_mode.keeps_history:
            key = (*key, VALID_FROM)
        if not self._is_key(key):
            key = ()
        self.entities = edm.entity_set(edm.entity_set_name(dataset), config.description, self.columns, key)

    def _is_key(self, key: tuple[str, ...]) -> bool:
        """The rows decide, because the YAML may be newer than they are, and a load may have had another mode."""
        if not key or not set(key) <= self.columns.keys():
            return False
        if any(self.columns[name].stored_type.kind not in edm.KEY_KINDS for name in key):
            return False
        cache_key = (self.snapshot.table_id, self.snapshot.version, key)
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
            hashes = pl.concat(map(collect, parts))["hash"]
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
    numbers = pl.Series(ROW_NUMBER, [], pl.Int64)
    if size:  # the extra row shows that more follow
        numbers = table.page_numbers(query.condition, query.sort_keys, after=after, skip=query.skip, limit=size + 1)
    rows = _json_rows(table, numbers.head(size), as_json)
    continues_after = rows[ROW_NUMBER][-1] if rows.height < len(numbers) else None
    return EntityPage(rows[_JSON].str.join(",").cast(pl.Binary).item(), rows.height, continues_after)


def _json_rows(table: NumberedTable, numbers: pl.Series, as_json: pl.Expr) -> pl.DataFrame:
    """The rows with these numbers as JSON, in that order, as far as they fit a page. The first always does."""
    wanted = numbers.to_frame().with_row_index(_RANK)
    page = wanted.clear().with_columns(pl.lit("").alias(_JSON))
    sizes = pl.col(_JSON).str.len_bytes().cast(pl.Int64)
    for rows in table.rows_at(numbers, set(as_json.meta.root_names()) - {""}):
        new_rows = wanted.join(rows, on=ROW_NUMBER).select(_RANK, ROW_NUMBER, as_json.alias(_JSON))
        written = pl.concat([page, new_rows]).sort(_RANK)
        page = written.filter(sizes.cum_sum() - sizes < PAGE_BYTES)
        if page.height < written.height:  # the page is full, so later ranges need only the rows that rank higher
            wanted = wanted.head(written[_RANK][page.height])
        if rows[ROW_NUMBER][-1] >= wanted.select(pl.max(ROW_NUMBER)).item():
            break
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
