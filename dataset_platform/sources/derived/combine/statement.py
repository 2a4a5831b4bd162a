"""Builds and runs the one query from the merged records to the result.

It adds the aggregates, defaults, computed columns and scores, and then applies the filter, the order and the limit.
"""

from collections.abc import Sequence
from pathlib import Path

from dataset_platform.config.models.combine import Aggregate, CombineSource, Measure
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.project import DatasetSpec
from dataset_platform.config.sql import parenthesized
from dataset_platform.conform.converter import ColumnSpec
from dataset_platform.db.duckdb_sandbox import open_sandbox, query_batches, quote_identifier, quote_literal
from dataset_platform.errors import SourceError
from dataset_platform.schema.types import STRING
from dataset_platform.sources.derived.combine.records import GROUP, RecordBuilder
from dataset_platform.sources.derived.combine.staging import ROW, StagedColumn, StagingArea
from dataset_platform.sources.derived.inputs import InputTable
from dataset_platform.sources.derived.result import DerivedResult

_ORDER = "_order"
"""A joined row's value of the aggregate's `order_by` column."""


def compute(
    dataset: DatasetSpec, source: CombineSource, inputs: Sequence[InputTable], scratch: Path, result: DerivedResult
) -> None:
    """Add the combined records to `result`."""
    tables = {table.id.lower(): table for table in inputs}
    with open_sandbox(scratch, dataset.timezone, "The combination") as database:
        records = RecordBuilder(dataset.config, source, tables, StagingArea(database, scratch, result.notes))
        records.match_rows()
        result.prepared_columns = set(records.columns)
        columns = list(records.record_columns())
        sql = records.records_sql()

        for number, (input_name, aggregate) in enumerate(source.aggregates.items()):
            if duplicates := [name for name in aggregate.columns if name in columns]:
                raise SourceError(f"source.aggregates.{input_name}: there is a column {duplicates[0]} already.")
            columns += aggregate.columns
            view = f"joined_{number}"
            _stage_joined_input(records, view, tables[input_name.lower()].with_all_rows(), aggregate)
            sql = _with_aggregate(sql, records, view, aggregate)

        for name, expression in _expressions(dataset.config, source, columns):
            aliased = f"{expression} AS {quote_identifier(name)}"
            sql = (
                f"SELECT * REPLACE ({aliased}) FROM ({sql})" if name in columns else f"SELECT *, {aliased} FROM ({sql})"
            )
        result.add_batches(query_batches(database, _with_filter_order_and_limit(sql, source)))


def _stage_joined_input(records: RecordBuilder, view: str, table: InputTable, aggregate: Aggregate) -> None:
    """Stage an aggregate's input as `view`, with its join columns under the combined names."""
    setting = f"source.aggregates.{table.id}"
    columns = {
        name: _join_column(records, name, input_column or name, table, f"{setting}.join")
        for name, input_column in aggregate.join.items()
    }
    for measure in aggregate.columns.values():
        if measure.of:
            columns[_measured_name(measure.of)] = StagedColumn(measure.of)
    if aggregate.order_by:
        columns[_ORDER] = StagedColumn(aggregate.order_by)
    records.staging.add(f"{view}_typed", table, columns, aggregate.where, setting)

    untyped = [name for name, column in columns.items() if not column.staged_type(table)]
    nulls = "".join(f", NULL AS {quote_identifier(name)}" for name in untyped)
    records.staging.database.execute(f"CREATE VIEW {view} AS SELECT *{nulls} FROM {view}_typed")


def _join_column(records: RecordBuilder, name: str, input_column: str, table: InputTable, setting: str) -> StagedColumn:
    """A joined input's column, prepared and cast like the combined column `name` that it is compared with."""
    records.require_column(name, setting)
    input_steps = {other.columns[name].prepare for other in records.source.datasets.values() if name in other.columns}
    shared_steps = input_steps.pop() if len(input_steps) == 1 else ()
    declared = records.config.columns.get(name)
    record_types = set(records.types[name].values())
    spec = records.declared_spec(name)
    if spec is None and record_types == {STRING}:
        spec = ColumnSpec(name, records.source.format, STRING)

    column = StagedColumn(input_column, (shared_steps, declared.prepare if declared else ()), spec)
    if column.staged_type(table) == STRING and record_types - {STRING}:
        fix = f"Give them one type, or declare columns.{name}.type."
        raise SourceError(f"{setting}: {table.id}.{input_column} is text, and {name} is not. {fix}")
    return column


def _with_aggregate(sql: str, records: RecordBuilder, view: str, aggregate: Aggregate) -> str:
    """Add an aggregate's columns to the records.

    A record joins on the values of all its rows, so orders under an email address that did not survive count too.
    """
    keys = ", ".join(f"{records.match_value(name, 'members')} AS {quote_identifier(name)}" for name in aggregate.join)
    condition = " AND ".join(
        f"record_keys.{quote_identifier(name)} = {records.match_value(name, view)}" for name in aggregate.join
    )
    measures = []
    results = []
    for name, measure in aggregate.columns.items():
        column = quote_identifier(name)
        measures.append(f"{_measure_sql(measure, view)} AS {column}")
        is_count = measure.function in ("count", "count_distinct")
        results.append(f"coalesce({column}, 0) AS {column}" if is_count else column)
    per_record = (
        f"SELECT {GROUP}, {', '.join(measures)} FROM (SELECT DISTINCT {GROUP}, {keys} FROM members) AS record_keys "
        f"JOIN {view} ON {condition} GROUP BY {GROUP}"
    )
    return f"SELECT records.*, {', '.join(results)} FROM ({sql}) AS records LEFT JOIN ({per_record}) USING ({GROUP})"


def _measure_sql(measure: Measure, view: str) -> str:
    column = f"{view}.{quote_identifier(_measured_name(measure.of))}" if measure.of else "*"
    match measure.function:
        case "first" | "last":
            function = "arg_min" if measure.function == "first" else "arg_max"
            return f"{function}({column}, ({view}.{_ORDER}, {view}.{ROW})) FILTER ({view}.{_ORDER} IS NOT NULL)"
        case "count_distinct":
            return f"count(DISTINCT {column})"
        case "average":
            return f"avg({column})"
        case "count" | "sum" | "min" | "max":
            return f"{measure.function}({column})"


def _measured_name(input_column: str) -> str:
    """A measured column's name while staged. The prefix keeps it apart from the join columns."""
    return f"_of_{input_column}"


def _expressions(config: DatasetConfig, source: CombineSource, columns: list[str]) -> list[tuple[str, str]]:
    """The columns to set, with their SQL, in order: defaults, computed columns, scores. Each sees those before it."""
    defaults = [
        (name, f"coalesce({quote_identifier(name)}, {quote_literal(column.default)})")
        for name, column in config.columns.items()
        if name in columns and column.default is not None
    ]
    formulas = {name: parenthesized(sql) for name, sql in source.computed.items()}
    for name, items in source.scores.items():
        terms = [f"CASE WHEN {parenthesized(item.when)} THEN {item.points} ELSE 0 END" for item in items]
        formulas[name] = " + ".join(["0::BIGINT", *terms])
    return [*defaults, *formulas.items()]


def _with_filter_order_and_limit(sql: str, source: CombineSource) -> str:
    """Ties keep the order of the records' first rows.

    Without a key, a join must not shuffle the rows either, because the later of two rows wins an upsert.
    """
    sql = f"SELECT * EXCLUDE ({GROUP}) FROM ({sql}) WHERE {parenthesized(source.where or 'true')}"
    order = []
    for item in source.order:
        name, _, direction = item.partition(" ")
        order.append(f"{quote_identifier(name)} {direction} NULLS LAST")
    if order or source.limit or (source.aggregates and not source.keys):
        sql += f" ORDER BY {', '.join([*order, GROUP])}"
    if source.limit:
        sql += f" LIMIT {source.limit}"
    return sql
