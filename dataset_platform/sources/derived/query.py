"""SQL over datasets."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import polars as pl
import pyarrow as pa

from dataset_platform.config.derived import QuerySource
from dataset_platform.config.project import Declaration
from dataset_platform.schema.columns import BATCH
from dataset_platform.sources.derived.engine import engine, rows_of
from dataset_platform.sources.derived.inputs import InputTable
from dataset_platform.sources.derived.result import Result


def compute(
    dataset: Declaration, source: QuerySource, inputs: Sequence[InputTable], scratch: Path, result: Result
) -> None:
    with running(source.sql, inputs, dataset.timezone, scratch) as rows:
        result.add_all(rows)


@contextmanager
def running(
    sql: str,
    inputs: Sequence[InputTable],
    timezone: str,
    scratch: Path | None = None,
    frames: Mapping[str, pl.DataFrame] | None = None,
) -> Iterator[pa.RecordBatchReader]:
    """`SELECT *` has the system column `_batch` only if the SQL speaks of it."""
    with engine(scratch, timezone, "The query") as database:
        for each in inputs:
            each.expose(database, each.id, with_batch=names_batch(sql))
        for name, frame in (frames or {}).items():
            database.register(name, frame.to_arrow())
        yield rows_of(database, sql)


def names_batch(sql: str) -> bool:
    return re.search(rf"(?i)\b{BATCH}\b", sql) is not None
