"""What a record gains from the rows of a joined dataset.

One statement from the datasets' rows to the combined table.
"""

from collections.abc import Sequence
from pathlib import Path

from dataset_platform.config.models.combine import Aggregate, CombineSource, Measure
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

_FUNCTIONS = {"count": "count({})", "count_distinct": "count(DISTINCT {})", "average": "avg({})"}


def aggregated(records: RecordBuilder, view: str, table: InputTable, aggregate: Aggregate) -> str:
    """SQL that gives GROUP and the aggregate's columns. A record is joined by the values of all of its rows.

    So orders that were placed under an email address which did not survive count too.
    """
    setting, columns = f"source.aggregates.{table.id}", {}
    for name, theirs in aggregate.join.items():
        records.check_known(name, f"{setting}.join")
        declared, ours = records.config.columns.get(name), set(records.types[name].values())
        parts = {part.columns[name].prepare for part in records.source.datasets.values() if name in part.columns}
        steps = (*(parts if len(parts) == 1 else ()), declared.prepare if declared else ())
        as_text = ColumnSpec(name, records.source.format, STRING) if ours == {STRING} else None
        columns[name] = StagedColumn(theirs or name, steps, records.expectation(name) or as_text)
        if columns[name].type_in(table) == STRING and ours - {STRING}:
            fix = f"Give them one type, or declare columns.{name}.type."
            raise SourceError(f"{setting}.join: {table.id}.{theirs or name} is text, and {name} is not. {fix}")
    measured = {f"_of_{each.of}": StagedColumn(each.of) for each in aggregate.columns.values() if each.of}
    columns |= measured | ({"_order": StagedColumn(aggregate.order_by)} if aggregate.order_by else {})
    records.stage.add(f"{view}_typed", table, columns, aggregate.where, setting)
    untyped = "".join(f", NULL AS {quote_identifier(n)}" for n, taken in columns.items() if not taken.type_in(table))
    records.stage.database.execute(f"CREATE VIEW {view} AS SELECT *{untyped} FROM {view}_typed")

    keys = ", ".join(
        f"{records.value_to_match(name, 'members')} AS {quote_identifier(name)}" for name in aggregate.join
    )
    equal = " AND ".join(
        f"ours.{quote_identifier(name)} = {records.value_to_match(name, view)}" for name in aggregate.join
    )
    values = ", ".join(
        f"{_value(measure, view)} AS {quote_identifier(name)}" for name, measure in aggregate.columns.items()
    )
    members = f"(SELECT DISTINCT {GROUP}, {keys} FROM members) AS ours"
    return f"SELECT {GROUP}, {values} FROM {members} JOIN {view} ON {equal} GROUP BY {GROUP}"


def _value(measure: Measure, view: str) -> str:
    column = f"{view}.{quote_identifier(f'_of_{measure.of}')}" if measure.of else "*"
    if measure.function in ("first", "last"):
        pick = "arg_min" if measure.function == "first" else "arg_max"
        return f"{pick}({column}, ({view}._order, {view}.{ROW})) FILTER ({view}._order IS NOT NULL)"
    return _FUNCTIONS.get(measure.function, measure.function + "({})").format(column)


def compute(
    dataset: DatasetSpec, source: CombineSource, inputs: Sequence[InputTable], scratch: Path, result: DerivedResult
) -> None:
    tables = {each.id.lower(): each for each in inputs}
    with open_sandbox(scratch, dataset.timezone, "The combination") as database:
        records = RecordBuilder(dataset.config, source, tables, StagingArea(database, scratch, result.notes))
        records.gather()
        result.prepared_columns, names, sql = set(records.columns), list(records.made()), records.sql()
        for number, (name, aggregate) in enumerate(source.aggregates.items()):
            if taken := [column for column in aggregate.columns if column in names]:
                raise SourceError(f"source.aggregates.{name}: there is a column {taken[0]} already.")
            names += aggregate.columns
            figures = aggregated(records, f"joined_{number}", tables[name.lower()].with_all_rows(), aggregate)
            values = ", ".join(
                f"coalesce({quote_identifier(n)}, 0) AS {quote_identifier(n)}"
                if each.function.startswith("count")
                else quote_identifier(n)
                for n, each in aggregate.columns.items()
            )
            sql = f"SELECT records.*, {values} FROM ({sql}) AS records LEFT JOIN ({figures}) USING ({GROUP})"
        stated = {name: column.default for name, column in dataset.config.columns.items() if name in names}
        defaults = [
            (n, f"coalesce({quote_identifier(n)}, {quote_literal(text)})")
            for n, text in stated.items()
            if text is not None
        ]
        for name, formula in (*defaults, *_formulas(source).items()):
            value = f"{formula} AS {quote_identifier(name)}"
            sql = f"SELECT * REPLACE ({value}) FROM ({sql})" if name in names else f"SELECT *, {value} FROM ({sql})"
        result.add_batches(query_batches(database, _narrowed(sql, source)))


def _formulas(source: CombineSource) -> dict[str, str]:
    scores = {
        name: "0::BIGINT" + "".join(f" + CASE WHEN {parenthesized(p.when)} THEN {p.points} ELSE 0 END" for p in points)
        for name, points in source.scores.items()
    }
    return {name: parenthesized(text) for name, text in source.computed.items()} | scores


def _narrowed(sql: str, source: CombineSource) -> str:
    """Records that tie, and all of them where a later one wins an upsert, keep the order of their first rows."""
    order = [
        f"{quote_identifier(name)} {way} NULLS LAST" for name, _, way in (each.partition(" ") for each in source.order)
    ]
    is_ordered = order or source.limit or (source.aggregates and not source.keys)
    sql = f"SELECT * EXCLUDE ({GROUP}) FROM ({sql}) WHERE {parenthesized(source.where or 'true')}"
    return (
        sql
        + f" ORDER BY {', '.join([*order, GROUP])}" * bool(is_ordered)
        + f" LIMIT {source.limit}" * bool(source.limit)
    )
