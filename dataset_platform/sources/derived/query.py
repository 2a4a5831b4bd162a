"""Runs SQL over datasets: for a source of type `query`, and for ad hoc queries."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import polars as pl
import pyarrow as pa

from dataset_platform.config.models.derived import QuerySource
from dataset_platform.config.project import DatasetSpec
from dataset_platform.config.sql import normalized_query
from dataset_platform.db.duckdb_sandbox import open_sandbox, query_batches
from dataset_platform.schema.columns import BATCH
from dataset_platform.sources.derived.inputs import InputTable
from dataset_platform.sources.derived.result import DerivedResult


def compute(
    dataset: DatasetSpec, source: QuerySource, inputs: Sequence[InputTable], scratch: Path, result: DerivedResult
) -> None:
    """Add the query's rows to `result`."""
    with run_query(source.sql, inputs, dataset.timezone, scratch, file=source.sql_file) as batches:
        result.add_batches(batches)


@contextmanager
def run_query(
    sql: str,
    inputs: Sequence[InputTable],
    timezone: str,
    scratch: Path | None = None,
    frames: Mapping[str, pl.DataFrame] | None = None,
    file: str | None = None,
) -> Iterator[pa.RecordBatchReader]:
    """Stream the result of one SELECT. Each input is a view named by its id, and `frames` are further tables."""
    with open_sandbox(scratch, timezone, "The query", file=file) as database:
        for table in inputs:
            table.create_view(database, table.id, with_batch=mentions_batch_column(sql))
        for name, frame in (frames or {}).items():
            database.register(name, frame.to_arrow())
        yield query_batches(database, sql)


def mentions_batch_column(sql: str) -> bool:
    """Views have the system column `_batch` only if the SQL mentions it, so that `SELECT *` does not copy it."""
    return re.search(rf"(?i)\b{BATCH}\b", normalized_query(sql)) is not None
