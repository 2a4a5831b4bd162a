"""Runs an ad hoc SQL query over a project's datasets, in DuckDB."""

from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl
import pyarrow as pa

from dataset_platform.checks.results import check_history
from dataset_platform.config.models.derived import DerivedInput
from dataset_platform.config.project import ProjectConfig
from dataset_platform.config.sql import datasets_in
from dataset_platform.errors import ConfigError
from dataset_platform.loading.request import user_trigger
from dataset_platform.readers.arrow_types import polars_compatible_schema
from dataset_platform.schema.names import unique_name
from dataset_platform.sources.derived.function_access import check_function_may_open
from dataset_platform.sources.derived.inputs import InputTable
from dataset_platform.sources.derived.query import run_query
from dataset_platform.store.audit import audit_read
from dataset_platform.store.reports.report import Trigger
from dataset_platform.store.snapshot import table_to_read

CHECKS_TABLE = "_checks"
"""The table of all datasets' check results. No dataset's id starts with _."""


@contextmanager
def query_datasets(
    project: ProjectConfig, sql: str, trigger: Trigger | None = None
) -> Iterator[Iterator[pl.DataFrame]]:
    """Gives the result in blocks, the first of which is empty. The audit trail names `trigger`, or the Python user."""
    try:
        names = datasets_in(sql)
    except ValueError as error:
        raise ConfigError(f"The query {error}.") from None
    datasets = [project.dataset(name) for name in names if name != CHECKS_TABLE]
    for dataset in datasets:
        check_function_may_open(dataset)
    audit_read("query", datasets, trigger or user_trigger("python"))
    inputs = [InputTable(dataset, table_to_read(dataset), DerivedInput()) for dataset in datasets]
    frames = {CHECKS_TABLE: _check_results(project)} if CHECKS_TABLE in names else {}
    with run_query(sql, inputs, project.platform.timezone, frames=frames) as reader:
        yield _blocks(reader)


def _check_results(project: ProjectConfig) -> pl.DataFrame:
    datasets, _ = project.datasets()
    results = [check_history(dataset).select(pl.lit(dataset.id).alias("dataset"), pl.all()) for dataset in datasets]
    return pl.concat(results) if results else pl.DataFrame(schema={"dataset": pl.String})


def _blocks(reader: pa.RecordBatchReader) -> Iterator[pl.DataFrame]:
    """A query may give two columns the same name, which Polars does not allow."""
    schema = polars_compatible_schema(reader.schema)
    names: list[str] = []
    for name in reader.schema.names:
        names.append(unique_name(name, names))
    yield pl.DataFrame(schema.empty_table().rename_columns(names))
    for batch in reader:
        yield pl.DataFrame(batch.rename_columns(schema.names).cast(schema).rename_columns(names))
