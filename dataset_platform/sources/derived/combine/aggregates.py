"""What a record gains from the rows of a joined dataset."""

from dataset_platform.config.combine import Aggregate, Measure
from dataset_platform.conform.expectation import ColumnSpec
from dataset_platform.errors import SourceError
from dataset_platform.schema.types import STRING
from dataset_platform.sources.derived.combine.records import GROUP, RecordBuilder
from dataset_platform.sources.derived.combine.staging import ROW, StagedColumn
from dataset_platform.sources.derived.engine import quote_identifier
from dataset_platform.sources.derived.inputs import InputTable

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
