"""SQL over a project's datasets, asked once."""

from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl
import pyarrow as pa

from dataset_platform.checks.trends import check_results
from dataset_platform.config.derived import Input
from dataset_platform.config.project import ProjectConfig
from dataset_platform.config.sql_text import datasets_in
from dataset_platform.errors import ConfigError
from dataset_platform.readers.parquet import plain_schema
from dataset_platform.schema.names import free_name
from dataset_platform.sources.derived.inputs import InputTable
from dataset_platform.sources.derived.query import running
from dataset_platform.store.snapshot import Snapshot

CHECKS = "_checks"
"""The table of all datasets' check results. No dataset's id starts with _."""


@contextmanager
def answer(project: ProjectConfig, sql: str) -> Iterator[Iterator[pl.DataFrame]]:
    """The rows in blocks, of which there is one at least."""
    try:
        names = datasets_in(sql)
    except ValueError as error:
        raise ConfigError(f"The query {error}.") from None
    inputs = [
        InputTable(each, Snapshot(each.table_folder), Input())
        for each in map(project.dataset, (n for n in names if n != CHECKS))
    ]
    frames = {CHECKS: _check_results(project)} if CHECKS in names else {}
    with running(sql, inputs, project.platform.timezone, frames=frames) as reader:
        yield _blocks(reader)


def _check_results(project: ProjectConfig) -> pl.DataFrame:
    results = [check_results(each).select(pl.lit(each.id).alias("dataset"), pl.all()) for each in project.datasets()[0]]
    return pl.concat(results) if results else pl.DataFrame(schema={"dataset": pl.String})


def _blocks(reader: pa.RecordBatchReader) -> Iterator[pl.DataFrame]:
    plain, names = plain_schema(reader.schema), list[str]()
    for name in reader.schema.names:
        names.append(free_name(name, names))
    yield pl.DataFrame(plain.empty_table().rename_columns(names))
    for batch in reader:
        yield pl.DataFrame(batch.rename_columns(plain.names).cast(plain).rename_columns(names))
