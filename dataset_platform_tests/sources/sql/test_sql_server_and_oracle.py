"""What can be shown without either server: the settings, the SQL, the types, and the real drivers' failures."""

import logging
import socket
import sys
from datetime import UTC, date, datetime
from decimal import Decimal
from urllib.parse import quote

import duckdb
import oracledb
import pyarrow as pa
import pytest
from mssql_python.connection_string_parser import _ConnectionStringParser

from dataset_platform.config.models.connections.databases import SqlConnection
from dataset_platform.config.models.pulls import SqlSource
from dataset_platform.connections.context import ConnectionContext
from dataset_platform.db.catalog import TableRef
from dataset_platform.db.oracle import OracleEngine, connection_settings
from dataset_platform.db.settings import parse_database_url
from dataset_platform.db.sql_server import SqlServerEngine, connection_string
from dataset_platform.errors import SourceError
from dataset_platform.sources.pulls.row_writer import RowWriter, SourceColumn
from dataset_platform.sources.sql import oracle, sql_server
from dataset_platform.sources.sql.connector import source_select
from dataset_platform.sources.sql.reader import ResultColumn, select_sql
from dataset_platform_tests.projects import lacking

PASSWORD = "planted};Encrypt=no;{ @/"
LOGIN = f"loader:{quote(PASSWORD, safe='')}@127.0.0.1"


@pytest.fixture
def closed_port():
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@pytest.fixture
def place(tmp_path):
    def parsed(url):
        context = ConnectionContext("c", SqlConnection(type="sql", url=url), tmp_path)
        return context, parse_database_url(context)

    return parsed


def failure_of(project, url, **settings):
    project.connect(type="sql", url=url, **settings)
    project.declare(source={"type": "sql", "connection": "c", "table": "orders"})
    return project.refresh_fails()


def statement_for(table, engine_class, column, query=None, limit=None):
    source = SqlSource(type="sql", connection="c", table=table.name, query=query)
    engine = engine_class(context=None, url=None, is_read_only=True)
    return select_sql(engine, source_select(source, table, engine).limit(limit), [column])


def type_of(column):
    type_name = str(column.logical_type or column.arrow_type)
    return f"{type_name} or wider" if column.may_grow else type_name


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["mssql", "oracle"])
def test_a_closed_port_gives_a_clear_error_without_the_password(project, closed_port, pauses, caplog, capfd, scheme):
    caplog.set_level(logging.DEBUG)
    message = failure_of(project, f"{scheme}://{LOGIN}:{closed_port}/shop", timeout_seconds=1, retries=1)
    if "lacks a library" in message:
        lacking(message)
    assert "cannot be reached" in message and "connections.c.url" in message and "tried 2 times" in message
    assert "planted" not in message + caplog.text + "".join(capfd.readouterr())


@pytest.mark.parametrize(
    ("scheme", "library", "engine", "extra"),
    [("mssql", "mssql_python", SqlServerEngine, "sqlserver"), ("oracle", "oracledb", OracleEngine, "oracle")],
)
def test_a_missing_driver_names_its_extra(project, monkeypatch, closed_port, scheme, library, engine, extra):
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, engine.__module__)
    assert f'its extra "{extra}"' in failure_of(project, f"{scheme}://{LOGIN}:{closed_port}/shop")


@pytest.mark.parametrize(
    ("scheme", "ending", "words"),
    [
        ("mssql", "/shop?Encrpyt=no", "unknown option Encrpyt"),
        ("mssql", "/shop?Encrypt=perhaps", "refused an option"),
        ("oracle", "/shop?mode=sysdba", "unknown option mode"),
        ("oracle", "/shop?protocol=udp", "invalid protocol"),
        ("oracle", "", "needs a user, a host and a service"),
    ],
)
def test_a_faulty_url_says_what_to_fix(project, closed_port, scheme, ending, words):
    message = failure_of(project, f"{scheme}://{LOGIN}:{closed_port}{ending}")
    if "lacks a library" in message:
        lacking(message)
    assert words in message and "planted" not in message


def test_sql_server_is_encrypted_and_verified_whatever_the_password_holds(place):
    settings = _ConnectionStringParser()._parse(connection_string(*place(f"mssql://{LOGIN}:1444/a;b")))
    assert settings == {
        "server": "tcp:127.0.0.1,1444",
        "database": "a;b",
        "uid": "loader",
        "pwd": PASSWORD,
        "encrypt": "yes",
        "trustservercertificate": "no",
        "connectretrycount": "0",
    }


def test_sql_server_takes_options_in_any_case_and_a_named_instance(place):
    url = f"mssql+pyodbc://{LOGIN}%5CEXPRESS/shop?driver=ODBC+Driver+18&trustservercertificate=yes"
    settings = _ConnectionStringParser()._parse(connection_string(*place(url)))
    assert (settings["server"], settings["trustservercertificate"]) == ("tcp:127.0.0.1\\EXPRESS", "yes")


def test_oracles_driver_takes_the_settings(place, tmp_path):
    url = f"oracle://{LOGIN}?sid=XE&protocol=tcps&wallet_location=wallet"
    settings = oracledb.ConnectParams(**connection_settings(*place(url)))
    assert (settings.host, settings.port, settings.sid, settings.protocol) == ("127.0.0.1", 1521, "XE", "tcps")
    assert settings.ssl_server_dn_match and settings.wallet_location == str(tmp_path / "wallet")


@pytest.mark.parametrize(
    ("described", "expected", "sql"),
    [
        (("tinyint", 1, 3, 0), "int32", "c"),
        (("money", 8, 19, 4), "decimal128(19, 4)", "CAST(c AS DECIMAL(19, 4))"),
        (("timestamp", 8, 0, 0), "int64", "CAST(c AS BIGINT)"),
        (("datetime2", 8, 27, 7), "timestamp", "CONVERT(NVARCHAR(27), c, 126)"),
        (("datetimeoffset", 10, 34, 7), "timestamp_tz", "SWITCHOFFSET(c, '+00:00')"),
        (("varchar", 20, 0, 0), "string", "CAST(c AS NVARCHAR(20))"),
        (("varchar", 8000, 0, 0), "string", "CAST(c AS NVARCHAR(MAX))"),
        (("varchar", -1, 0, 0), "string", "CAST(c AS NVARCHAR(MAX))"),
        (("text", 16, 0, 0), "string", "CAST(c AS NVARCHAR(MAX))"),
        (("geography", -1, 0, 0), "string", "CAST(c AS NVARCHAR(MAX))"),
        (("sql_variant", 8016, 0, 0), "string", "SQL_VARIANT_PROPERTY(c, 'BaseType')"),
    ],
)
def test_sql_servers_types_are_asked_for_in_a_form_that_loses_nothing(described, expected, sql):
    column = sql_server.result_column("c", *described)
    assert type_of(column.source) == expected and sql in column.template.format("c")


@pytest.mark.parametrize(
    ("described", "expected"),
    [
        (("NUMBER", 18, 0), "long"),
        (("NUMBER", 38, 0), "decimal(38,0)"),
        (("NUMBER", 12, 2), "decimal(12,2)"),
        (("NUMBER", 17, -2), "decimal(19,0)"),
        (("NUMBER", 2, 7), "decimal(7,7)"),
        (("NUMBER", 38, -5), "decimal(38,9) or wider"),
        (("NUMBER", 0, -127), "decimal(38,9) or wider"),
        (("NUMBER", 126, -127), "decimal(38,9) or wider"),
        (("NUMBER", None, None), "decimal(38,9) or wider"),
        (("DATE", None, None), "timestamp"),
        (("TIMESTAMP_LTZ", 0, 6), "timestamp_tz"),
        (("INTERVAL_YM", 2, 0), "string"),
        (("BLOB", None, None), "binary"),
    ],
)
def test_oracles_types_have_room_for_every_value(described, expected):
    assert type_of(oracle.result_column("C", *described).source) == expected


def test_each_type_of_oracles_driver_is_read_or_refused_with_the_fix():
    refused = set()
    for kind in (getattr(oracledb, name).name[8:] for name in dir(oracledb) if name.startswith("DB_TYPE_")):
        try:
            oracle.result_column("C", kind, None, None)
        except SourceError as error:
            assert "Column C" in str(error) and "source.query" in str(error)
            refused.add(kind)
    assert refused == {"OBJECT", "BFILE", "CURSOR", "UNKNOWN", "BINARY_INTEGER", "LONG_NVARCHAR"}


def test_the_text_that_the_statements_ask_for_loads_as_its_type(project, sqlite, monkeypatch):
    zoned = datetime(2024, 3, 1, 10, 0, 0, 123456)
    columns = [
        (sql_server.result_column("a", "datetime2", 8, 27, 7), "9999-12-31T23:59:59.9999999", datetime.max),
        (sql_server.result_column("b", "datetime", 8, 23, 3), "1753-01-01T00:00:00", datetime(1753, 1, 1)),
        (sql_server.result_column("c", "datetimeoffset", 10, 34, 7), "2024-03-01T10:00:00.1234567Z", zoned),
        (oracle.result_column("d", "TIMESTAMP_TZ", 0, 9), "2024-03-01 10:00:00.123456789Z", zoned),
        (oracle.result_column("e", "DATE", None, None), "0001-01-01 00:00:00", datetime.min),
        (oracle.result_column("f", "NUMBER", 0, -127), "0.12345678901234567891", Decimal("0.12345678901234567891")),
    ]

    def pull(table, options, writer: RowWriter):
        writer.start([column.source for column, _, _ in columns])
        writer.write([pa.array([text]) for _, text, _ in columns])

    monkeypatch.setattr("dataset_platform.sources.sql.connector.SqlTable.pull", pull)
    sqlite.run("create table t (a)")
    project.connect(type="sql", url=sqlite.url)
    project.declare(source={"type": "sql", "connection": "c", "table": "t"})
    project.refreshes()
    assert project.rows() == [tuple(v.replace(tzinfo=UTC) if v is zoned else v for _, _, v in columns)]


def test_sql_server_gets_top_and_bracketed_names():
    column = ResultColumn(SourceColumn("a]{b}"), template="CAST({0} AS BIGINT)")
    assert statement_for(TableRef("dbo", "Or]ders"), SqlServerEngine, column, limit=5) == (
        "SELECT TOP 5 CAST([a]]{b}] AS BIGINT) AS [a]]{b}] FROM (SELECT * FROM [dbo].[Or]]ders]) AS q"
    )


def test_sql_server_gets_an_ordered_query_that_it_accepts_as_a_subquery():
    query = "select id, name from orders where name = N'Zoë' order by id desc"
    statement = statement_for(TableRef("dbo", "orders"), SqlServerEngine, ResultColumn(SourceColumn("id")), query)
    assert "from [dbo].[orders] where name = N'Zoë' order by id desc OFFSET 0 ROWS) AS q" in statement


def test_oracle_gets_no_as_before_a_table_alias_and_no_fetch_first_of_ours():
    query = "select id from orders order by id"
    assert statement_for(TableRef("SHOP", "ORDERS"), OracleEngine, ResultColumn(SourceColumn("ID")), query, 5) == (
        'SELECT "ID" AS "ID" FROM (select id from "SHOP"."ORDERS" order by id) q WHERE ROWNUM <= 5'
    )


@pytest.mark.parametrize(
    ("driver", "kind", "value", "literal"),
    [
        (sql_server, "datetime", datetime(2024, 3, 1, 9), "CAST('2024-03-01T09:00:00' AS DATETIME2)"),
        (sql_server, "date", date(1, 1, 3), "CAST('0001-01-03' AS DATE)"),
        (
            sql_server,
            "datetimeoffset",
            datetime(2024, 3, 1, tzinfo=UTC),
            "CAST('2024-03-01T00:00:00+00:00' AS DATETIMEOFFSET)",
        ),
        (sql_server, "timestamp", 2001, "0x00000000000007D1"),
        (sql_server, "timestamp", -999, "0x0000000000000000"),
        (oracle, "NUMBER", -5, "-5"),
        (oracle, "DATE", datetime(2024, 3, 1, 9), "TO_DATE('2024-03-01 09:00:00', 'YYYY-MM-DD HH24:MI:SS')"),
        (oracle, "TIMESTAMP_TZ", datetime(2024, 3, 1, tzinfo=UTC), "TIMESTAMP '2024-03-01 00:00:00 +00:00'"),
    ],
)
def test_a_cursor_is_written_so_that_no_language_setting_changes_it(driver, kind, value, literal):
    assert driver.cursor_literal(kind, value) == literal


def test_oracles_synonyms_of_tables_are_found_as_its_users_name_them(place):
    """DuckDB stands in for the data dictionary."""
    dictionary = duckdb.connect().execute("""
        create macro sys_context(space, name) as 'ETL';
        create table all_users as from (values ('ETL', 'N'), ('ERP', 'N'), ('SYS', 'Y')) t(username, oracle_maintained);
        create table all_objects as select *, 'N' as secondary from (values
            ('ERP', 'ORDERS_ALL', 'TABLE'), ('ERP', 'POST', 'PROCEDURE'), ('SYS', 'DUAL', 'TABLE'),
            ('ETL', 'ORDERS', 'SYNONYM'), ('ETL', 'FAR', 'SYNONYM')) t(owner, object_name, object_type);
        create table all_synonyms as from (values
            ('ETL', 'ORDERS', 'ERP', 'ORDERS_ALL', null), ('ETL', 'FAR', 'HR', 'STAFF', 'HQ'),
            ('PUBLIC', 'ORDERS', 'ERP', 'ORDERS_ALL', null), ('PUBLIC', 'SALES', 'ETL', 'ORDERS', null),
            ('PUBLIC', 'POST', 'ERP', 'POST', null), ('PUBLIC', 'DUAL', 'SYS', 'DUAL', null)
        ) t(owner, synonym_name, table_owner, table_name, db_link)
    """)
    engine = OracleEngine(*place(f"oracle://{LOGIN}/shop"), is_read_only=True)
    engine.cursor = dictionary
    assert {table.display_name: table.kind for table in engine.list_tables()} == {
        "ERP.ORDERS_ALL": "table",
        **dict.fromkeys(["ORDERS", "FAR", "PUBLIC.ORDERS", "SALES"], "synonym"),
    }
