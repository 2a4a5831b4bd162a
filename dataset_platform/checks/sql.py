"""Checks written as a SQL condition. sqlglot and DuckDB are imported only for a dataset that has one."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING

import polars as pl
import pyarrow as pa

from dataset_platform.checks.context import CannotEvaluate, CheckContext
from dataset_platform.config.models.checks import CheckRule
from dataset_platform.config.sql import parenthesized, parse_sql
from dataset_platform.errors import SourceError
from dataset_platform.schema.columns import BATCH, Columns
from dataset_platform.store.pending_rows import TablePart
from dataset_platform.text import shortened

if TYPE_CHECKING:
    from dataset_platform.db.duckdb_sandbox import DuckDbConnection


def columns_read(rule: CheckRule, columns: Columns) -> list[str]:
    """The table's columns that a check of any kind reads."""
    if rule.kind != "sql":
        return [name for name in rule.columns if name in columns]
    identifiers = _identifiers(str(rule.entry.sql))
    return [name for name in columns if identifiers is None or name in identifiers]


def condition_summary(rule: CheckRule) -> str:
    """The condition on one short line, for messages."""
    return shortened(" ".join(str(rule.entry.sql).split()))


@lru_cache(maxsize=256)
def needs_whole_table(condition: str) -> bool:
    """Whether the condition has an aggregate or a window. DuckDB is asked about functions unknown to sqlglot."""
    from sqlglot import exp

    tree = parse_sql(condition)
    if tree.find(exp.AggFunc, exp.Window):
        return True
    return any(_is_aggregate(call.name, len(call.expressions)) for call in tree.find_all(exp.Anonymous))


def rows_failing_condition(rule: CheckRule, rows: pl.LazyFrame, context: CheckContext) -> Iterator[pl.DataFrame]:
    """As with a CHECK constraint, a row passes if the condition is null for it."""
    with _open_duckdb(context) as database:
        database.register(context.dataset.id, rows.clear().collect().to_arrow())
        query = _condition_query(rule, database, context)
        for chunk in rows.collect_batches():
            database.register(context.dataset.id, chunk.to_arrow())
            passes = pl.DataFrame(database.sql(query).to_arrow_table()).to_series()
            if len(passes) != chunk.height:
                raise CannotEvaluate("its SQL does not give one answer for each row")
            yield chunk.filter(~passes.fill_null(True))


def failures_in_table(rule: CheckRule, context: CheckContext) -> tuple[int, bool]:
    """How often the condition fails on the whole table, and whether it is an aggregate. A null aggregate fails."""
    names = [*columns_read(rule, context.columns), BATCH]

    def read(*parts: TablePart) -> pa.Table:
        return context.current_rows(context.pending.scan(*parts)).select(names).collect().to_arrow()

    no_rows = read()
    with _open_duckdb(context) as database:
        database.register(context.dataset.id, no_rows)
        query = _condition_query(rule, database, context)
        is_aggregate = bool(database.execute(query).fetchall())  # only an aggregate makes a row out of none
        batches = (batch for part in context.pending.parts() for batch in read(part).to_batches())
        database.register(context.dataset.id, pa.RecordBatchReader.from_batches(no_rows.schema, batches))
        fails = "is not true" if is_aggregate else "is false"
        [(count,)] = database.execute(f"select count(*) from ({query}) where holds {fails}").fetchall()
        return count, is_aggregate


@lru_cache(maxsize=256)
def _identifiers(condition: str) -> frozenset[str] | None:
    """In lower case. None if the condition uses COLUMNS(), and so may read any column."""
    from sqlglot import exp

    tree = parse_sql(condition)
    if tree.find(exp.Columns):
        return None
    return frozenset(identifier.name.lower() for identifier in tree.find_all(exp.Identifier))


def _is_aggregate(function: str, argument_count: int) -> bool:
    from dataset_platform.db.duckdb_sandbox import open_sandbox, quote_identifier

    call = f"{quote_identifier(function)}({', '.join(['null'] * argument_count)})"
    try:
        with open_sandbox(None, "UTC", "A check") as database:
            return bool(database.execute(f"select {call} is null from range(0)").fetchall())
    except SourceError:
        return False


def _condition_query(rule: CheckRule, database: DuckDbConnection, context: CheckContext) -> str:
    query = f'select {parenthesized(str(rule.entry.sql))} as holds from "{context.dataset.id}"'
    result_types = [str(result_type) for result_type in database.sql(query).types]
    if result_types != ["BOOLEAN"]:
        raise CannotEvaluate(f"its SQL gives {', '.join(result_types)}, not true or false")
    return query


@contextmanager
def _open_duckdb(context: CheckContext) -> Iterator[DuckDbConnection]:
    from dataset_platform.db.duckdb_sandbox import open_sandbox

    try:
        with open_sandbox(context.scratch, context.dataset.timezone, "its SQL") as database:
            yield database
    except SourceError as error:
        raise CannotEvaluate(error.reason, detail=error.detail) from None
