import json
from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pytest

from dataset_platform.config.project import ProjectConfig
from dataset_platform.connections.context import connection_context
from dataset_platform.db.engine import open_for_writing
from dataset_platform.db.mysql import MySqlEngine
from dataset_platform.errors import PlatformError
from dataset_platform.schema.dtypes import dtype_of
from dataset_platform.schema.types import parse_type

MOMENT = datetime(2024, 3, 31, 2, 30, 0, 1)
VALUES = {
    "string": ["", "\\N", "\\.", "NULL", 'a\t"b",\r\n\\ %s \'😀 '],
    "integer": [-(2**31)],
    "long": [2**63 - 1],
    "float": [0.5],
    "double": [0.1 + 0.2, 1.7976931348623157e308, 5e-324],
    "decimal(38,10)": [Decimal("1234567890123456789012345678.0123456789")],
    "boolean": [True, False],
    "date": [date(1, 1, 1), date(9999, 12, 31)],
    "timestamp": [MOMENT],
    "timestamp_tz": [MOMENT.replace(tzinfo=UTC)],
    "binary": [b"", b"\0\xff\\\t"],
}


def writing(project):
    return open_for_writing(connection_context(ProjectConfig(project.root), "c"), may_create=True)


def through(project, kind, values):
    column_type, name = parse_type(kind), 'a "%s` b'
    rows = pl.DataFrame({"n": range(len(values)), name: pl.Series(values, dtype=dtype_of(column_type))})
    with writing(project) as writer, writer.transaction():
        table, types = writer.table(kind[:60]), {"n": "bigint", name: writer.type_of(column_type)}
        writer.create(table, types)
        assert writer.load(table, [rows]) == len(values)
        assert writer.describe(kind[:60]).types == types
        return [value for (value,) in writer.rows(f"select {writer.quote(name)} from {table} order by n")]


def assert_every_type_arrives(project, scheme):
    for kind, values in VALUES.items():
        found = [bytes(v) if isinstance(v, memoryview) else v for v in through(project, kind, [*values, None])]
        if scheme == "sqlite" and kind.startswith(("decimal", "date", "timestamp")):
            values = list(map(str, values))
        if scheme == "mysql" and kind == "timestamp_tz":
            values = [MOMENT]
        assert found == [*values, None], kind


def test_values_of_every_type_arrive_as_they_are(project, database):
    assert_every_type_arrives(project, database.scheme)


def test_a_mysql_server_without_local_infile_takes_inserts(project, mariadb, monkeypatch):
    project.connect(type="sql", url=mariadb.url)
    monkeypatch.setattr(MySqlEngine, "_takes_files", False)
    assert_every_type_arrives(project, "mysql")


def test_nested_values_arrive_as_json(project, database):
    value = {"a": [1.5, None, float("nan")], "b": b"hi", "m": {1: 'x"\n'}, "d": date(2024, 1, 2)}
    found, nothing = through(project, "struct<a:array<double>,b:binary,m:map<long,string>,d:date>", [value, None])
    expected = {"a": [1.5, None, "NaN"], "b": "aGk=", "m": {"1": 'x"\n'}, "d": "2024-01-02"}
    assert (json.loads(found) if isinstance(found, str) else found, nothing) == (expected, None)


def test_what_a_database_cannot_hold_is_refused(project, database):
    kind, value = ("string", "a\0b") if database.scheme == "postgresql" else ("double", float("nan"))
    with pytest.raises(PlatformError, match=r"Column a .* has (text with a NUL|NaN)"):
        through(project, kind, [value])
    if database.scheme != "postgresql":
        assert through(project, "string", ["a\0b"]) == ["a\0b"]
    if database.scheme != "sqlite":
        with writing(project) as writer, pytest.raises(PlatformError, match="too long"):
            writer.quote("é" * (32 if database.scheme == "postgresql" else 65))
