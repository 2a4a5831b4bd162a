"""Runs a query or a combination over empty tables of given shapes, to learn its columns or why it fails."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

import polars as pl
from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.optimizer.qualify import qualify

from dataset_platform.config.combine import CombineSource
from dataset_platform.config.derived import DerivedInput, QuerySource
from dataset_platform.config.project import DatasetSpec
from dataset_platform.config.sql_text import DIALECT, parse_sql
from dataset_platform.planning.shapes import PredictedSchema
from dataset_platform.readers.parquet import polars_compatible_schema
from dataset_platform.schema.columns import BATCH
from dataset_platform.schema.dtypes import column_type_of
from dataset_platform.schema.types import UNKNOWN, ColumnType
from dataset_platform.sources.derived.combine.statement import compute
from dataset_platform.sources.derived.engine import open_sandbox, storable_relation
from dataset_platform.sources.derived.inputs import InputTable
from dataset_platform.sources.derived.lineage import result_origins
from dataset_platform.sources.derived.query import mentions_batch_column
from dataset_platform.sources.derived.result import DerivedResult
from dataset_platform.store.snapshot import Snapshot

ResultColumns = dict[str, ColumnType | None]


def bind_result_columns(
    dataset: DatasetSpec, source: QuerySource | CombineSource, shapes: Mapping[str, PredictedSchema]
) -> ResultColumns:
    """Raises SourceError as a run would. `shapes` are by the inputs' ids in lower case."""
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        inputs = [InputTable(each, Snapshot(scratch / "no_table"), DerivedInput()) for each in dataset.inputs]
        for table in inputs:
            table.columns = shapes[table.id.lower()].columns
        if isinstance(source, QuerySource):
            dtypes = _of_query(dataset, source, inputs, scratch)
        else:
            result = DerivedResult(source.type, "", scratch, lambda _: None)
            compute(dataset, source, inputs, scratch, result)
            dtypes = list(zip(result.headers, result.dtypes, strict=True))
    guessed = _guessed_types(source, shapes, [header for header, _ in dtypes])
    return {header: None if header in guessed else _type_of(dtype) for header, dtype in dtypes}


def result_column_names(
    source: QuerySource | CombineSource, shapes: Mapping[str, PredictedSchema]
) -> ResultColumns | None:
    """For a query that DuckDB cannot bind while some types are unknown. None if even the names cannot be told."""
    if not isinstance(source, QuerySource):
        return None
    tables: dict[str, object] = {
        name: dict.fromkeys(shape.columns or [BATCH], "unknown") for name, shape in shapes.items()
    }
    try:
        query = qualify(parse_sql(source.sql), dialect=DIALECT, schema=tables, validate_qualify_columns=False)
    except (SqlglotError, ValueError, IndexError, KeyError, RecursionError):
        return None
    if not isinstance(query, exp.Query) or query.is_star or query.find(exp.Columns, exp.Pivot):
        return None
    names = query.named_selects
    by_name = any(union.args.get("by_name") for union in query.find_all(exp.SetOperation))
    return None if by_name or any(name.startswith("_col_") for name in names) else dict.fromkeys(names)


def _of_query(
    dataset: DatasetSpec, source: QuerySource, inputs: list[InputTable], scratch: Path
) -> list[tuple[str, pl.DataType]]:
    with open_sandbox(scratch, dataset.timezone, "The query") as database:
        for table in inputs:
            table.create_view(database, table.id, with_batch=mentions_batch_column(source.sql))
        schema = storable_relation(database, source.sql).limit(0).to_arrow_table().schema
    return list(zip(schema.names, pl.DataFrame(polars_compatible_schema(schema).empty_table()).dtypes, strict=True))


def _guessed_types(
    source: QuerySource | CombineSource, shapes: Mapping[str, PredictedSchema], headers: list[str]
) -> set[str]:
    """DuckDB gives a type even to what it computes from a column that has none."""
    untyped = {(table, name) for table, shape in shapes.items() for name, c in shape.columns.items() if not c.type}
    if not untyped:
        return set()
    origins = list(result_origins(source, {table: list(shape.columns) for table, shape in shapes.items()}))
    certain = {header.lower() for header, origin in origins if not origin.columns & untyped}
    return {header for header in headers if header.lower() not in certain}


def _type_of(dtype: pl.DataType) -> ColumnType | None:
    try:
        column_type = column_type_of(dtype)
    except ValueError:
        return None
    return None if column_type == UNKNOWN else column_type
