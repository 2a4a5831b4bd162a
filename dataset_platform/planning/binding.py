"""Runs a query or a combination over empty tables of given shapes, to learn its columns or why it fails."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

import polars as pl
from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.optimizer.qualify import qualify

from dataset_platform.config.combine import CombineSource
from dataset_platform.config.derived import Input, QuerySource
from dataset_platform.config.project import Declaration
from dataset_platform.config.sql_text import DIALECT, parse
from dataset_platform.planning.shapes import Shape
from dataset_platform.readers.parquet import plain_schema
from dataset_platform.schema.columns import BATCH
from dataset_platform.schema.dtypes import type_holding
from dataset_platform.schema.types import UNKNOWN, ColumnType
from dataset_platform.sources.derived.combine.statement import compute
from dataset_platform.sources.derived.engine import engine, storable_result
from dataset_platform.sources.derived.inputs import InputTable
from dataset_platform.sources.derived.lineage import origins_of
from dataset_platform.sources.derived.query import names_batch
from dataset_platform.sources.derived.result import Result
from dataset_platform.store.snapshot import Snapshot

Headers = dict[str, ColumnType | None]


def bind(dataset: Declaration, source: QuerySource | CombineSource, shapes: Mapping[str, Shape]) -> Headers:
    """Raises SourceError as a run would. `shapes` are by the inputs' ids in lower case."""
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        inputs = [InputTable(each, Snapshot(scratch / "no_table"), Input()) for each in dataset.inputs]
        for table in inputs:
            table.columns = shapes[table.id.lower()].columns
        if isinstance(source, QuerySource):
            dtypes = _of_query(dataset, source, inputs, scratch)
        else:
            result = Result(source.type, "", scratch, lambda _: None)
            compute(dataset, source, inputs, scratch, result)
            dtypes = list(zip(result.headers, result.dtypes, strict=True))
    guessed = _guessed_types(source, shapes, [header for header, _ in dtypes])
    return {header: None if header in guessed else _type_of(dtype) for header, dtype in dtypes}


def headers_by_name(source: QuerySource | CombineSource, shapes: Mapping[str, Shape]) -> Headers | None:
    """For a query that DuckDB cannot bind while some types are unknown. None if even the names cannot be told."""
    if not isinstance(source, QuerySource):
        return None
    tables: dict[str, object] = {
        name: dict.fromkeys(shape.columns or [BATCH], "unknown") for name, shape in shapes.items()
    }
    try:
        query = qualify(parse(source.sql), dialect=DIALECT, schema=tables, validate_qualify_columns=False)
    except (SqlglotError, ValueError, IndexError, KeyError, RecursionError):
        return None
    if not isinstance(query, exp.Query) or query.is_star or query.find(exp.Columns, exp.Pivot):
        return None
    names = query.named_selects
    by_name = any(union.args.get("by_name") for union in query.find_all(exp.SetOperation))
    return None if by_name or any(name.startswith("_col_") for name in names) else dict.fromkeys(names)


def _of_query(
    dataset: Declaration, source: QuerySource, inputs: list[InputTable], scratch: Path
) -> list[tuple[str, pl.DataType]]:
    with engine(scratch, dataset.timezone, "The query") as database:
        for table in inputs:
            table.expose(database, table.id, with_batch=names_batch(source.sql))
        schema = storable_result(database, source.sql).limit(0).to_arrow_table().schema
    return list(zip(schema.names, pl.DataFrame(plain_schema(schema).empty_table()).dtypes, strict=True))


def _guessed_types(source: QuerySource | CombineSource, shapes: Mapping[str, Shape], headers: list[str]) -> set[str]:
    """DuckDB gives a type even to what it computes from a column that has none."""
    untyped = {(table, name) for table, shape in shapes.items() for name, c in shape.columns.items() if not c.type}
    if not untyped:
        return set()
    origins = list(origins_of(source, {table: list(shape.columns) for table, shape in shapes.items()}))
    certain = {header.lower() for header, origin in origins if not origin.columns & untyped}
    return {header for header in headers if header.lower() not in certain}


def _type_of(dtype: pl.DataType) -> ColumnType | None:
    try:
        column_type = type_holding(dtype)
    except ValueError:
        return None
    return None if column_type == UNKNOWN else column_type
