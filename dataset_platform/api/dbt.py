"""Datasets as sources of dbt: declaring them, and reading them from dbt-duckdb's plugin."""

from dataset_platform.api.caller import Caller
from dataset_platform.api.environments import follow_erasures
from dataset_platform.catalog.dbt import VIEW_PREFIX as VIEW_PREFIX
from dataset_platform.catalog.dbt import dataset_for_space
from dataset_platform.catalog.dbt import dbt_sources as dbt_sources
from dataset_platform.catalog.dbt import sources_yaml as sources_yaml
from dataset_platform.catalog.dbt import write_sources as write_sources
from dataset_platform.config.models.derived import DerivedInput
from dataset_platform.config.project import ProjectConfig
from dataset_platform.db.duckdb_sandbox import DuckDbConnection
from dataset_platform.sources.derived.inputs import InputTable as InputTable
from dataset_platform.store.audit import audit_read
from dataset_platform.store.snapshot import table_to_read


def open_source(project: ProjectConfig, caller: Caller, dataset_id: str, space: str | None) -> InputTable:
    """The table's current version, checked and audited as for a query. Raises PlatformError if there is no table."""
    dataset = dataset_for_space(follow_erasures(project), dataset_id, space)
    audit_read("query", [dataset], caller.started_by, "dbt")
    table = InputTable(dataset, table_to_read(dataset), DerivedInput())
    _ = table.arrow_files  # so that it fails now, and not in every cursor
    return table


def create_source_view(database: DuckDbConnection, table: InputTable) -> None:
    """The view has `_batch`, by which an incremental model finds the new rows."""
    table.create_view(database, VIEW_PREFIX + table.id, with_batch=True)
