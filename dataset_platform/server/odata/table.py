"""One version of a table, whose rows have numbers that do not change."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import polars as pl

from dataset_platform.config.project import DatasetSpec
from dataset_platform.schema.columns import BATCH, VALID_FROM, Column, Columns
from dataset_platform.server.odata import edm
from dataset_platform.server.odata.edm import ROW_NUMBER
from dataset_platform.storage.path import StoragePath
from dataset_platform.store.snapshot import Snapshot, scan_files

RANGE_ROWS = 1_048_576
KEYS_AT_ONCE = 4_000_000
_JUDGED_KEYS: dict[tuple[str, int, tuple[str, ...]], bool] = {}


@dataclass(frozen=True)
class RowRange:
    """Rows that follow each other in one data file."""

    path: StoragePath
    file_rows: int
    offset: int
    first: int
    last: int


class NumberedTable:
    def __init__(self, dataset: DatasetSpec, snapshot: Snapshot) -> None:
        self.snapshot, config = snapshot, dataset.config
        self._columns = _columns(dataset, snapshot)
        # The log lists files in another order once it has a checkpoint.
        self._files = sorted(snapshot.files, key=lambda file: (file.bounds.get(BATCH, (0, 0)), file.name))
        self.row_count = sum(file.rows for file in self._files)
        key = (*config.key, VALID_FROM) if config.key and config.mode == "history" else tuple(config.key)
        key = key if self._is_key(key) else ()
        self.entities = edm.entity_set(entity_set_name(dataset), config.description, self._columns, key)

    def row_ranges(self, after: int = 0) -> Iterator[RowRange]:
        """Of the rows after that one. Finding them opens no file."""
        before = 0
        for file in self._files:
            for offset in range(max(0, after - before), file.rows, RANGE_ROWS):
                end = min(offset + RANGE_ROWS, file.rows)
                yield RowRange(self.snapshot.folder / file.name, file.rows, offset, before + offset + 1, before + end)
            before += file.rows

    def scan(self, stretch: RowRange, most: int | None = None) -> pl.LazyFrame:
        rows, length = scan_files([stretch.path], self._columns), stretch.last - stretch.first + 1
        length = length if most is None else min(length, most)
        if length < stretch.file_rows:
            rows = rows.slice(stretch.offset, length)
        untyped = [pl.lit(None, pl.String).alias(name) for name, column in self._columns.items() if not column.type]
        return rows.with_row_index(ROW_NUMBER, stretch.first).with_columns(pl.col(ROW_NUMBER).cast(pl.Int64), *untyped)

    def count(self, condition: pl.Expr | None) -> int:
        if condition is None:
            return self.row_count
        return sum(
            collect_streaming(self.scan(each).filter(condition).select(pl.len())).item() for each in self.row_ranges()
        )

    def _is_key(self, key: tuple[str, ...]) -> bool:
        """The YAML may be newer than the rows, and a load may have had another mode, so the rows decide."""
        if not key or any(
            n not in self._columns or self._columns[n].stored_type.kind not in edm.KEY_KINDS for n in key
        ):
            return False
        question = self.snapshot.table_id, self.snapshot.version, key
        if (answer := _JUDGED_KEYS.get(question)) is None:
            if len(_JUDGED_KEYS) > 10_000:
                _JUDGED_KEYS.clear()
            answer = _JUDGED_KEYS[question] = self._is_unique_and_filled(key)
        return answer

    def _is_unique_and_filled(self, key: tuple[str, ...]) -> bool:
        """Hashes that collide by chance cost a table its key, never a row."""
        hashes = pl.when(pl.all_horizontal(pl.col(key).is_not_null())).then(pl.struct(key).hash()).alias("hash")
        rounds = -(-self.row_count // KEYS_AT_ONCE)
        for turn in range(rounds):
            in_turn = (pl.col("hash") % rounds == turn).fill_null(True)
            found = pl.concat(
                collect_streaming(self.scan(each).select(hashes).filter(in_turn)) for each in self.row_ranges()
            )
            if found["hash"].has_nulls() or found["hash"].n_unique() < found.height:
                return False
        return True


def entity_set_name(dataset: DatasetSpec) -> str:
    return edm.identifier(dataset.config.external_label or dataset.id)


def title_of(dataset: DatasetSpec) -> str:
    return dataset.config.external_label or dataset.config.name or dataset.id


def _columns(dataset: DatasetSpec, snapshot: Snapshot) -> Columns:
    """Before the first load, those that are declared. The YAML's descriptions count at once."""
    declared = dataset.config.columns
    columns = snapshot.columns or {name: Column(name, each.type) for name, each in declared.items()}
    words = {name: each.description for name, each in declared.items() if each.description}
    return {name: replace(each, description=words.get(name, each.description)) for name, each in columns.items()}


def collect_streaming(rows: pl.LazyFrame) -> pl.DataFrame:
    return rows.collect(engine="streaming")
