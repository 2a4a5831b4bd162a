"""One statement from the datasets' rows to the combined table."""

from collections.abc import Sequence
from pathlib import Path

from dataset_platform.config.combine import CombineSource
from dataset_platform.config.project import DatasetSpec
from dataset_platform.config.sql_text import parenthesized
from dataset_platform.errors import SourceError
from dataset_platform.sources.derived.combine.aggregates import aggregated
from dataset_platform.sources.derived.combine.records import GROUP, RecordBuilder
from dataset_platform.sources.derived.combine.staging import StagingArea
from dataset_platform.sources.derived.engine import open_sandbox, query_batches, quote_identifier, quote_literal
from dataset_platform.sources.derived.inputs import InputTable
from dataset_platform.sources.derived.result import DerivedResult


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
