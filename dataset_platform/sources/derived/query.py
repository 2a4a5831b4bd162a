"""SQL over datasets."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import polars as pl
import pyarrow as pa

from dataset_platform.config.models.derived import QuerySource
from dataset_platform.config.project import DatasetSpec
from dataset_platform.db.duckdb_sandbox import open_sandbox, query_batches
from dataset_platform.schema.columns import BATCH
from dataset_platform.sources.derived.inputs import InputTable
from dataset_platform.sources.derived.result import DerivedResult


def compute(
    dataset: DatasetSpec, source: QuerySource, inputs: Sequence[InputTable], scratch: Path, result: DerivedResult
) -> None:
    with run_query(source.sql, inputs, dataset.timezone, scratch) as rows:
        result.add_batches(rows)


@contextmanager
def run_query(
    sql: str,
    inputs: Sequence[InputTable],
    timezone: str,
    scratch: Path | None = None,
    frames: Mapping[str, pl.DataFrame] | None = None,
) -> Iterator[pa.RecordBatchReader]:
    """`SELECT *` has the system column `_batch` only if the SQL speaks of it."""
    with open_sandbox(scratch, timezone, "The query") as database:
        for each in inputs:
            each.create_view(database, each.id, with_batch=mentions_batch_column(sql))
        for name, frame in (frames or {}).items():
            database.register(name, frame.to_arrow())
        yield query_batches(database, sql)


def mentions_batch_column(sql: str) -> bool:
    return re.search(rf"(?i)\b{BATCH}\b", sql) is not None
