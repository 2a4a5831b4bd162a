"""Bulk loads into real databases, read back over a connection that is not the engine's."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pytest

from dataset_platform.db.catalog import TableRef
from dataset_platform.errors import PlatformError
from dataset_platform.schema.dtypes import dtype_of
from dataset_platform.schema.types import parse_type
from dataset_platform_tests.db.conftest import with_mariadb, writing

TIMESTAMP = datetime(2024, 3, 31, 2, 30, 0, 1)
VALUES = {
    "string": ["", "\\N", "\\.", "NULL", 'a\t"b",\r\n\\ %s \'😀 '],
    "integer": [-(2**31)],
    "long": [2**63 - 1],
    "float": [0.5],
    "double": [0.1 + 0.2, 1.7976931348623157e308, 5e-324],
    "decimal(38,10)": [Decimal("1234567890123456789012345678.0123456789")],
    "boolean": [True, False],
    "date": [date(1, 1, 1), date(9999, 12, 31)],
    "timestamp": [TIMESTAMP],
    "timestamp_tz": [TIMESTAMP.replace(tzinfo=UTC)],
    "binary": [b"", b"\0\xff\\\t"],
}


def round_trip(project, database, type_name, values):
    column_type = parse_type(type_name)
    table = TableRef("", type_name[:60])
    column = 'a "%s` b'
    rows = pl.DataFrame({"n": range(len(values)), column: pl.Series(values, dtype=dtype_of(column_type))})
    with writing(project) as engine, engine.transaction():
        table_sql = engine.quote_table(table)
        types = {"n": "bigint", column: engine.sql_type(column_type)}
        engine.create_table(table_sql, types)
        assert engine.bulk_load(table_sql, [rows]) == len(values)
        assert engine.describe(table).declared_types == types
    return [value for (value,) in database.run(f"select {engine.quote(column)} from {table_sql} order by n")]


def assert_every_type_arrives(project, database):
    for type_name, values in VALUES.items():
        stored = round_trip(project, database, type_name, [*values, None])
        stored = [bytes(value) if isinstance(value, memoryview) else value for value in stored]
        if database.scheme == "sqlite" and type_name.startswith(("decimal", "date", "timestamp")):
            values = list(map(str, values))
        if database.scheme == "mysql" and type_name == "timestamp_tz":
            values = [TIMESTAMP]
        assert stored == [*values, None], type_name


@with_mariadb
def test_values_of_every_type_arrive_as_they_are(project, database):
    assert_every_type_arrives(project, database)


@pytest.mark.parametrize(("database", "local_infile"), [("mysql", "on"), ("mariadb", "off")], indirect=["database"])
def test_values_also_arrive_if_local_infile_is_not_at_its_default(project, database, local_infile):
    database.run(f"set global local_infile = {local_infile}")
    try:
        assert_every_type_arrives(project, database)
    finally:
        database.run("set global local_infile = default")


def test_nested_values_arrive_as_json(project, database):
    value = {"a": [1.5, None, float("nan")], "b": b"hi", "m": {1: 'x"\n'}, "d": date(2024, 1, 2)}
    type_name = "struct<a:array<double>,b:binary,m:map<long,string>,d:date>"
    stored, null = round_trip(project, database, type_name, [value, None])
    expected = {"a": [1.5, None, "NaN"], "b": "aGk=", "m": {"1": 'x"\n'}, "d": "2024-01-02"}
    assert (json.loads(stored) if isinstance(stored, str) else stored, null) == (expected, None)


def test_what_a_database_cannot_hold_is_refused(project, database):
    type_name, value = ("string", "a\0b") if database.scheme == "postgresql" else ("double", float("nan"))
    with pytest.raises(PlatformError, match=r"Column a .* has (text with a NUL|NaN)"):
        round_trip(project, database, type_name, [value])
    if database.scheme != "postgresql":
        assert round_trip(project, database, "string", ["a\0b"]) == ["a\0b"]
