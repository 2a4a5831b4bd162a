"""The databases that are tested only against a mock, or not at all."""

from types import SimpleNamespace

import polars as pl
import pytest
import sqlglot
from sqlglot import exp

from dataset_platform.sources.sql import checksums, oracle, sql_server
from dataset_platform.sources.sql.reader import Select

COLUMNS = {
    "tsql": [
        sql_server.result_column("id", "int", 4, 10, 0),
        sql_server.result_column("code", "nvarchar", 9, 0, 0),
        sql_server.result_column("at", "datetime2", 8, 27, 7),
    ],
    "oracle": [
        oracle.result_column("id", "NUMBER", 9, 0),
        oracle.result_column("code", "VARCHAR", None, None),
        oracle.result_column("at", "DATE", None, None),
    ],
}


def engine_of(dialect, query=None):
    def quote(name):
        return exp.to_identifier(name, quoted=True).sql(dialect)

    return SimpleNamespace(
        dialect=dialect,
        driver_errors=(),
        quote=quote,
        identifier_sql=quote,
        literal=lambda text: exp.Literal.string(text).sql(dialect),
        query=query,
    )


@pytest.mark.parametrize("dialect", COLUMNS)
def test_the_statements_parse_and_ranges_suit_the_span_of_the_keys(dialect):
    def query(sql):
        assert isinstance(sqlglot.parse_one(sql, dialect), exp.Select)
        return [(1, 5_000_000)] if "MIN(" in sql else [(0, 7, 99), (2048, 7, 98)]

    columns = {column.name: column for column in COLUMNS[dialect]}
    select = Select("SELECT * FROM t", dialect)
    ranges, digests = checksums.take_checksums(engine_of(dialect, query), select, columns, ["id"], list(columns), None)
    assert (ranges.width, list(digests), len(set(digests.values()))) == (2048, [0, 2048], 2)


@pytest.mark.parametrize(
    ("dialect", "condition"),
    [("tsql", "([id] IN (7)) AND ([code] IN (N'it''s'))"), ("oracle", """("id" IN (7)) AND ("code" IN ('it''s'))""")],
)
def test_keys_are_selected_only_by_columns_whose_literals_are_safe(dialect, condition):
    keys = pl.DataFrame({"id": ["7"], "code": ["it's"], "at": ["2025-01-02 00:00:00"]})
    columns = {column.name: column for column in COLUMNS[dialect]}
    assert checksums.key_condition(engine_of(dialect), keys, columns) == condition
