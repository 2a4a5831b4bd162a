"""SQL scripts give a database every value unchanged."""

import json
import sqlite3
from contextlib import closing, suppress
from math import inf, isnan, nan

import pytest
import sqlglot

from dataset_platform import ConfigError, PlatformError
from dataset_platform.exports.export import export_bytes
from dataset_platform.exports.settings import ExportSettings
from dataset_platform.exports.sql import DIALECTS
from dataset_platform_tests.exports.samples import EVERY_TYPE, NESTED_AS_JSON, TEXTS, extract_of, written

ROWS = [tuple((row | {"single": row["single"] and round(row["single"], 6)}).values()) for row in EVERY_TYPE.to_pylist()]
NAME = "or\"d`e]r'; --"


def script(rows, dialect, **settings) -> str:
    return written(rows, "sql", dialect=dialect, **settings).decode()


def numbered(values):
    return {"order": list(range(len(values))), "group": values}


def test_postgres_gets_every_value(postgres):
    postgres.run(script(EVERY_TYPE, "postgres"))
    stored = postgres.run("select * from d order by id")
    assert [row[:11] for row in stored] == [row[:11] for row in ROWS]
    assert [row[11] if row[11] is None else bytes(row[11]) for row in stored] == [row[11] for row in ROWS]
    assert postgres.run("select items::text, record::text, pairs::text from d order by id") == NESTED_AS_JSON
    postgres.run(script(numbered([nan, inf, -inf]), "postgres", table="f"))
    (first,), *others = postgres.run('select "group" from f order by "order"')
    assert isnan(first) and others == [(inf,), (-inf,)]


def test_postgres_leaves_an_existing_table_alone_although_the_client_goes_on_after_errors(postgres):
    postgres.run("create table d (id bigint)")
    with closing(postgres.connect()) as connection, connection.cursor() as cursor:
        connection.autocommit = True
        for statement in script({"id": [1]}, "postgres").split(";\n"):
            with suppress(Exception):
                cursor.execute(statement)
    assert postgres.run("select * from d") == []


@pytest.mark.parametrize("conforming", ["on", "off"])
def test_postgres_gets_text_as_text_in_either_mode(postgres, conforming):
    postgres.run(f"alter database {postgres.database} set standard_conforming_strings = {conforming}")
    postgres.run(script(numbered(TEXTS), "postgres", table=NAME))
    assert postgres.run('select * from "or""d`e]r\'; --" order by 1') == list(enumerate(TEXTS))


@pytest.mark.parametrize("kind", ["mysql", "mariadb"])
def test_mysql_gets_every_value(kind, request):
    def parsed(nested):
        """MySQL's JSON type has its own spacing."""
        return [text and json.loads(text) for text in nested]

    server = request.getfixturevalue(kind)
    server.run(script(EVERY_TYPE, "mysql"))
    expected = [
        (*row[:10], row[10] and row[10].replace(tzinfo=None), row[11], *parsed(nested))
        for row, nested in zip(ROWS, NESTED_AS_JSON, strict=True)
    ]
    assert [(*row[:12], *parsed(row[12:])) for row in server.run("select * from d order by id")] == expected


@pytest.mark.parametrize("mode", ["", "NO_BACKSLASH_ESCAPES,ANSI_QUOTES"])
def test_mysql_gets_text_as_text_in_any_mode(mysql, mode):
    texts = [*TEXTS, "a\x00b"]
    mysql.run(f"set sql_mode = '{mode}';" + script(numbered(texts), "mysql", table=NAME))
    assert mysql.run("select * from `or\"d``e]r'; --` order by 1") == list(enumerate(texts))


@pytest.fixture
def sqlite():
    with closing(sqlite3.connect(":memory:")) as connection:
        yield connection


def test_sqlite_gets_every_value(sqlite):
    texts, floats = [*TEXTS, "a\x00b"], [inf, -inf, 1.0, None, 12118.878377, -2.2606631148481385e-299, 5e-324]
    sqlite.executescript(script(EVERY_TYPE, "sqlite") + script(numbered(texts), "sqlite", table="t"))
    sqlite.executescript(script(numbered(floats), "sqlite", table="f"))
    first, _, nulls = stored = sqlite.execute("select * from d").fetchall()
    assert first[:9] == (*ROWS[0][:4], 0.1, 0.1 + 0.2, "-12345678901234567890.123456789012", 1, "1850-01-02")
    assert first[9:12] == ("2025-03-04 05:06:07.123456", "2025-03-04 05:06:07.123+00:00", b"\x00\xff'")
    assert [row[12:] for row in stored] == NESTED_AS_JSON
    assert nulls == ROWS[2]
    assert sqlite.execute("select * from t").fetchall() == list(enumerate(texts))
    assert sqlite.execute("select * from f").fetchall() == list(enumerate(floats))


def test_statements_are_bounded_and_may_go_into_an_existing_table(sqlite):
    values = ["a"] * 5000 + ["b" * 100_000] * 20
    text = script(numbered(values), "sqlite", create_table=False)
    sqlite.executescript(f'create table d ("group", "order"); {text}')
    assert sqlite.execute('select "order", "group" from d').fetchall() == list(enumerate(values))
    assert all(each.count("\n") <= 1000 and len(each) < 400_000 for each in text.split(";\n"))


def test_the_script_for_sql_server_parses_and_hides_what_sqlcmd_would_act_on():
    statements = sqlglot.parse(script(EVERY_TYPE, "sqlserver", table=NAME), "tsql")
    inserts = [each for each in statements if isinstance(each, sqlglot.exp.Insert)]
    assert {each.this.this.name for each in inserts} == {NAME}
    assert [len(row.expressions) for each in inserts for row in each.expression.expressions] == [15] * 3
    assert json.loads(inserts[0].expression.expressions[0].expressions[13].name)["a"] == 'x"\\'
    text = script(numbered(TEXTS), "sqlserver")
    assert "(0, N'O''Neil; drop table x --')" in text
    assert f"(3, CAST(0x{TEXTS[3].encode('utf-16-le').hex()} AS NVARCHAR(MAX)))" in text


@pytest.mark.parametrize(
    ("dialect", "values"),
    [
        ("postgres", ["a", None, "\x00"]),
        ("mysql", [1.0, None, inf]),
        ("sqlite", [inf, None, nan]),
        ("sqlserver", [0.0, None, 5e-324]),
    ],
)
def test_a_value_that_the_database_cannot_store_is_refused_before_the_first_byte(dialect, values):
    with pytest.raises(PlatformError, match=r"row 3, column group: .* cannot store"):
        export_bytes(extract_of(numbered(values)), ExportSettings("sql", dialect=dialect))


def test_a_name_that_postgres_would_cut_is_refused():
    with pytest.raises(ConfigError, match="too long for PostgreSQL"):
        export_bytes(extract_of({"é" * 32: [1]}), ExportSettings("sql"))


@pytest.mark.parametrize(
    ("dialect", "quoted"),
    [("postgres", '"a""b`c]"'), ("mysql", '`a"b``c]`'), ("sqlite", '"a""b`c]"'), ("sqlserver", '[a"b`c]]]')],
)
def test_a_name_is_quoted_as_each_database_needs(dialect, quoted):
    assert DIALECTS[dialect].quote('a"b`c]') == quoted
