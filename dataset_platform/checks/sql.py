"""Checks in SQL. DuckDB is imported only for a dataset that has one."""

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

if TYPE_CHECKING:
    from dataset_platform.db.duckdb_sandbox import DuckDbConnection


def columns_read(rule: CheckRule, columns: Columns) -> list[str]:
    if rule.kind != "sql":
        return [name for name in rule.columns if name in columns]
    words = _words(str(rule.entry.sql))
    return [name for name in columns if words is None or name in words]


@lru_cache(maxsize=256)
def _words(text: str) -> frozenset[str] | None:
    """None if it may read any column."""
    from sqlglot import exp

    condition = parse_sql(text)
    return (
        None if condition.find(exp.Columns) else frozenset(w.name.lower() for w in condition.find_all(exp.Identifier))
    )


@lru_cache(maxsize=256)
def needs_whole_table(text: str) -> bool:
    """Whether it aggregates or has a window. Of a function that sqlglot does not know, DuckDB is asked."""
    from sqlglot import exp

    condition = parse_sql(text)
    if condition.find(exp.AggFunc, exp.Window):
        return True
    return any(_aggregates(call.name, len(call.expressions)) for call in condition.find_all(exp.Anonymous))


def _aggregates(function: str, arguments: int) -> bool:
    from dataset_platform.db.duckdb_sandbox import open_sandbox, quote_identifier

    try:
        with open_sandbox(None, "UTC", "A check") as database:  # only an aggregate makes a row out of none
            call = f"{quote_identifier(function)}({', '.join(['null'] * arguments)})"
            return bool(database.execute(f"select {call} is null from range(0)").fetchall())
    except SourceError:
        return False


def rows_failing_condition(rule: CheckRule, rows: pl.LazyFrame, subject: CheckContext) -> Iterator[pl.DataFrame]:
    """As with a CHECK constraint, a row for which the condition is null passes."""
    with _database(subject) as database:
        database.register(subject.dataset.id, rows.clear().collect().to_arrow())
        query = _query(rule, database, subject)
        for block in rows.collect_batches():
            database.register(subject.dataset.id, block.to_arrow())
            holds = pl.DataFrame(database.sql(query).to_arrow_table()).to_series()
            if len(holds) != block.height:
                raise CannotEvaluate("its SQL does not give one answer for each row")
            yield block.filter(~holds.fill_null(True))


def failures_in_table(rule: CheckRule, subject: CheckContext) -> tuple[int, bool]:
    """How often the condition fails, and whether it aggregates. An aggregate that is null fails."""
    names, draft = [*columns_read(rule, subject.columns), BATCH], subject.pending
    nothing = subject.current_rows(draft.scan()).select(names).collect().to_arrow()
    parts = (subject.current_rows(draft.scan(part)).select(names).collect().to_arrow() for part in draft.parts())
    with _database(subject) as database:
        database.register(subject.dataset.id, nothing)
        query = _query(rule, database, subject)
        aggregates = bool(database.execute(query).fetchall())
        batches = (batch for part in parts for batch in part.to_batches())
        database.register(subject.dataset.id, pa.RecordBatchReader.from_batches(nothing.schema, batches))
        fails = "is not true" if aggregates else "is false"
        return database.execute(f"select count(*) from ({query}) where holds {fails}").fetchall()[0][0], aggregates


def _query(rule: CheckRule, database: DuckDbConnection, subject: CheckContext) -> str:
    query = f'select {parenthesized(str(rule.entry.sql))} as holds from "{subject.dataset.id}"'
    if (kinds := [str(kind) for kind in database.sql(query).types]) != ["BOOLEAN"]:
        raise CannotEvaluate(f"its SQL gives {', '.join(kinds)}, not true or false")
    return query


@contextmanager
def _database(subject: CheckContext) -> Iterator[DuckDbConnection]:
    from dataset_platform.db.duckdb_sandbox import open_sandbox

    try:
        with open_sandbox(subject.scratch, subject.dataset.timezone, "its SQL") as database:
            yield database
    except SourceError as error:
        raise CannotEvaluate(error.reason, said=error.detail) from None
