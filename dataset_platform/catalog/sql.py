"""SQL over a project's datasets, asked once."""

from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl
import pyarrow as pa

from dataset_platform.catalog.audited_reads import audit_read
from dataset_platform.checks.results import check_history
from dataset_platform.config.models.derived import DerivedInput
from dataset_platform.config.project import ProjectConfig
from dataset_platform.config.sql import datasets_in
from dataset_platform.errors import ConfigError
from dataset_platform.loading.request import user_trigger
from dataset_platform.readers.parquet import polars_compatible_schema
from dataset_platform.schema.names import unique_name
from dataset_platform.sources.derived.function_access import check_function_may_open
from dataset_platform.sources.derived.inputs import InputTable
from dataset_platform.sources.derived.query import run_query
from dataset_platform.store.reports.report import Trigger
from dataset_platform.store.snapshot import Snapshot

CHECKS = "_checks"
"""The table of all datasets' check results. No dataset's id starts with _."""


@contextmanager
def query_datasets(project: ProjectConfig, sql: str, by: Trigger | None = None) -> Iterator[Iterator[pl.DataFrame]]:
    """The rows in blocks, of which there is one at least. By default the Python API's user is the one who asks."""
    try:
        names = datasets_in(sql)
    except ValueError as error:
        raise ConfigError(f"The query {error}.") from None
    datasets = [project.dataset(name) for name in names if name != CHECKS]
    for dataset in datasets:
        check_function_may_open(dataset)
    audit_read("query", datasets, by or user_trigger("python"))
    inputs = [InputTable(dataset, Snapshot(dataset.table_folder), DerivedInput()) for dataset in datasets]
    frames = {CHECKS: _check_results(project)} if CHECKS in names else {}
    with run_query(sql, inputs, project.platform.timezone, frames=frames) as reader:
        yield _blocks(reader)


def _check_results(project: ProjectConfig) -> pl.DataFrame:
    results = [check_history(each).select(pl.lit(each.id).alias("dataset"), pl.all()) for each in project.datasets()[0]]
    return pl.concat(results) if results else pl.DataFrame(schema={"dataset": pl.String})


def _blocks(reader: pa.RecordBatchReader) -> Iterator[pl.DataFrame]:
    plain, names = polars_compatible_schema(reader.schema), list[str]()
    for name in reader.schema.names:
        names.append(unique_name(name, names))
    yield pl.DataFrame(plain.empty_table().rename_columns(names))
    for batch in reader:
        yield pl.DataFrame(batch.rename_columns(plain.names).cast(plain).rename_columns(names))
