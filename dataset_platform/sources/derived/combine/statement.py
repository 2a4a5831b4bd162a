"""One statement from the datasets' rows to the combined table."""

from collections.abc import Sequence
from pathlib import Path

from dataset_platform.config.combine import CombineSource
from dataset_platform.config.project import Declaration
from dataset_platform.config.sql_text import bracketed
from dataset_platform.errors import SourceError
from dataset_platform.sources.derived.combine.aggregates import aggregated
from dataset_platform.sources.derived.combine.records import GROUP, Records
from dataset_platform.sources.derived.combine.staging import Stage
from dataset_platform.sources.derived.engine import engine, quoted_name, quoted_text, rows_of
from dataset_platform.sources.derived.inputs import InputTable
from dataset_platform.sources.derived.result import Result


def compute(
    dataset: Declaration, source: CombineSource, inputs: Sequence[InputTable], scratch: Path, result: Result
) -> None:
    tables = {each.id.lower(): each for each in inputs}
    with engine(scratch, dataset.timezone, "The combination") as database:
        records = Records(dataset.config, source, tables, Stage(database, scratch, result.notes))
        records.gather()
        result.prepared, names, sql = set(records.columns), list(records.made()), records.sql()
        for number, (name, aggregate) in enumerate(source.aggregates.items()):
            if taken := [column for column in aggregate.columns if column in names]:
                raise SourceError(f"source.aggregates.{name}: there is a column {taken[0]} already.")
            names += aggregate.columns
            figures = aggregated(records, f"joined_{number}", tables[name.lower()].whole(), aggregate)
            values = ", ".join(
                f"coalesce({quoted_name(n)}, 0) AS {quoted_name(n)}"
                if each.function.startswith("count")
                else quoted_name(n)
                for n, each in aggregate.columns.items()
            )
            sql = f"SELECT records.*, {values} FROM ({sql}) AS records LEFT JOIN ({figures}) USING ({GROUP})"
        stated = {name: column.default for name, column in dataset.config.columns.items() if name in names}
        defaults = [
            (n, f"coalesce({quoted_name(n)}, {quoted_text(text)})") for n, text in stated.items() if text is not None
        ]
        for name, formula in (*defaults, *_formulas(source).items()):
            value = f"{formula} AS {quoted_name(name)}"
            sql = f"SELECT * REPLACE ({value}) FROM ({sql})" if name in names else f"SELECT *, {value} FROM ({sql})"
        result.add_all(rows_of(database, _narrowed(sql, source)))


def _formulas(source: CombineSource) -> dict[str, str]:
    scores = {
        name: "0::BIGINT" + "".join(f" + CASE WHEN {bracketed(p.when)} THEN {p.points} ELSE 0 END" for p in points)
        for name, points in source.scores.items()
    }
    return {name: bracketed(text) for name, text in source.computed.items()} | scores


def _narrowed(sql: str, source: CombineSource) -> str:
    """Records that tie, and all of them where a later one wins an upsert, keep the order of their first rows."""
    order = [f"{quoted_name(name)} {way} NULLS LAST" for name, _, way in (each.partition(" ") for each in source.order)]
    is_ordered = order or source.limit or (source.aggregates and not source.keys)
    sql = f"SELECT * EXCLUDE ({GROUP}) FROM ({sql}) WHERE {bracketed(source.where or 'true')}"
    return (
        sql
        + f" ORDER BY {', '.join([*order, GROUP])}" * bool(is_ordered)
        + f" LIMIT {source.limit}" * bool(source.limit)
    )
