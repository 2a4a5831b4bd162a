"""What every writable engine promises, against real databases: quoting, transactions, the catalog and errors."""

import re

import polars as pl
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from dataset_platform.config.project import ProjectConfig
from dataset_platform.connections.context import TransientError, connection_context
from dataset_platform.db.catalog import TableRef
from dataset_platform.db.engine import open_for_reading
from dataset_platform.db.errors import ErrorKind
from dataset_platform.errors import PlatformError, SourceError
from dataset_platform.sinks.bookkeeping import BookkeepingTable
from dataset_platform_tests.db.conftest import reading, with_mariadb, writing
from dataset_platform_tests.projects import REPOSITORY

AWKWARD_NAMES = [
    *("a\\", "a\\\\b", "\\n", 'a\\"b', "a\\`b", "100%", "%s", "%(x)s", "%%", "?", ":x", "{0}"),
    *("a'b", 'a"b', "a`b", "a]b", "a.b", "a; b", "-- a", "/* a */", " a", "a\nb", "a\tb", "select", "Zoë", "名"),
]
AWKWARD_TEXT = st.lists(st.sampled_from([*"\\'\"`%_?s;-/*nZ0 \n\r\t\b\a\f\v\x1aé😀", "\\%", "\\_", "%s"])).map("".join)
sharing_the_engine = settings(suppress_health_check=[HealthCheck.function_scoped_fixture], deadline=None)


def test_any_name_stays_that_name(engine):
    for name in AWKWARD_NAMES:
        table = TableRef("", name)
        table_sql = engine.quote_table(table)
        engine.create_table(table_sql, {name: "bigint"})
        engine.bulk_load(table_sql, [pl.DataFrame({name: [7]})])
        assert list(engine.describe(table).columns) == [name]
        assert int(engine.query(f"select {engine.quote(name)} from {table_sql}")[0][0]) == 7
    assert sorted(table.name for table in engine.list_tables() if table.is_in_default_schema) == sorted(AWKWARD_NAMES)


def test_a_name_that_the_database_would_truncate_is_refused(engine):
    too_long = {"postgres": ["é" * 32], "mysql": ["é" * 65], "sqlite": []}[engine.dialect]
    for name in [*too_long, "a\0b"]:
        with pytest.raises(PlatformError, match="too long"):
            engine.quote(name)


@sharing_the_engine
@given(text=AWKWARD_TEXT)
@example(text="a\\")
@example(text="\\'; 100% \\% \\_ %s")
def test_any_text_stays_that_text_in_a_literal(engine, text):
    assert engine.query(f"select {engine.literal(text)}") == [(text,)]
    if engine.dialect == "mysql":
        assert engine.query(f"select {engine.literals(pl.Series([text])).item()}") == [(text,)]


def test_a_nul_in_a_literal_arrives_or_is_refused(engine):
    if engine.dialect == "mysql":
        assert engine.query("select " + engine.literal("a\0b")) == [("a\0b",)]
    else:
        with pytest.raises(PlatformError, match="NUL"):
            engine.literal("a\0b")


def test_a_literal_does_not_depend_on_the_databases_own_escaping(project, postgres):
    postgres.run(f"alter database {postgres.database} set standard_conforming_strings = off")
    project.connect(type="sql", url=postgres.url)
    with writing(project) as engine:
        assert engine.query("select " + engine.literal("a\\'b")) == [("a\\'b",)]


def test_a_failed_transaction_leaves_no_rows_even_after_ddl(engine, database):
    engine.execute("create table t (n int)")
    with pytest.raises(ZeroDivisionError), engine.transaction():
        engine.execute("create table other (n int)")
        engine.execute("insert into t values (1)")
        raise ZeroDivisionError
    assert engine.has_table(TableRef("", "other")) != engine.capabilities.has_transactional_ddl
    engine.execute("insert into t values (2)")
    assert database.run("select n from t") == [(2,)]


def test_a_session_for_reading_cannot_write(project, database):
    database.run("create table t (n int)")
    context = connection_context(ProjectConfig(project.root), "c")
    with pytest.raises(SourceError, match=r"(?i)read.?only"), open_for_reading(context) as engine:
        engine.execute("insert into t values (1)")


@with_mariadb
def test_the_catalog_gives_columns_keys_and_foreign_keys(engine):
    engine.execute("""
        create table parent (a int, b int, code varchar(9) not null, twice int generated always as (a * 2) stored,
            primary key (b, a), constraint one_code unique (code))""")
    engine.execute("create table child (x int, y int, foreign key (y, x) references parent (b, a) on update restrict)")
    assert engine.describe(TableRef("", "missing")) is None
    parent = engine.describe(TableRef("", "parent"))
    assert (parent.primary_key, parent.unique_keys, parent.triggers) == (["b", "a"], [["code"]], [])
    assert parent.writable_columns == ["a", "b", "code"]
    assert "one_code" in parent.constraint_names and parent.is_transactional
    assert (parent.columns["code"].dtype, parent.columns["code"].is_nullable) == (pl.String, False)
    own_tables = {table.qualified_name for table in engine.list_tables() if table.is_in_default_schema}
    (key,) = (key for key in engine.foreign_keys() if key.child in own_tables)
    assert (key.child[1], key.child_columns) == ("child", ["y", "x"])
    assert (key.parent[1], key.parent_columns, key.cascades_updates) == ("parent", ["b", "a"], False)


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_a_postgres_primary_key_is_found_without_the_catalog_of_recent_versions(engine, monkeypatch):
    engine.execute('create table "100%" (a int, b int, c int unique, primary key (b, a))')
    engine.execute("create table keyless (a int)")
    monkeypatch.delattr(type(engine), "describe")
    assert engine.primary_key(TableRef("public", "100%")) == ["b", "a"]
    assert engine.primary_key(TableRef("public", "keyless")) == []


@with_mariadb
def test_errors_of_every_database_get_the_same_kinds(engine):
    if engine.dialect == "sqlite":
        engine.execute("pragma foreign_keys = on")
    engine.execute("""
        create table t (id int primary key, n int not null check (n > 0), other int,
            foreign key (other) references t (id))""")
    engine.execute("insert into t values (1, 1, null)")
    statements = {
        ErrorKind.UNIQUE_VIOLATION: "insert into t values (1, 1, null)",
        ErrorKind.NOT_NULL_VIOLATION: "insert into t values (2, null, null)",
        ErrorKind.CHECK_VIOLATION: "insert into t values (2, 0, null)",
        ErrorKind.FOREIGN_KEY_VIOLATION: "insert into t values (2, 1, 9)",
        ErrorKind.OTHER: "select nothing_such from t",
    }
    for kind, statement in statements.items():
        with pytest.raises(engine.driver_errors) as raised:
            engine.execute(statement)
        classified = engine.classify_error(raised.value)
        assert (classified.kind, bool(classified.code)) == (kind, True)


def test_only_one_module_uses_the_private_attributes_of_pymysql():
    private_use = re.compile(r"\b(?:connection|cursor)\._[a-z]")
    paths = [path for path in (REPOSITORY / "dataset_platform").rglob("*.py") if "mysql" in path.read_text().lower()]
    assert [path.name for path in paths if private_use.search(path.read_text())] == ["pymysql_internals.py"]


def test_a_missing_database_is_reported_and_not_retried(project, postgres, mysql):
    for server in (postgres, mysql):
        project.connect(type="sql", url=f"{server.url}_missing")
        with pytest.raises(SourceError, match=r"no such database|refused the login") as refused, writing(project):
            pass
        assert "connections.c.url" in refused.value.reason and not isinstance(refused.value, TransientError)


@pytest.mark.slow
def test_a_locked_sqlite_file_is_worth_a_retry(project, sqlite):
    project.connect(type="sql", url=sqlite.url, timeout_seconds=1)
    with (
        writing(project) as first,
        first.transaction(),
        pytest.raises(TransientError, match="keeps the database locked"),
        writing(project) as second,
        second.transaction(),
    ):
        pass


def test_a_mysql_session_closes_without_reading_the_rest_of_its_result(project, mysql):
    project.connect(type="sql", url=mysql.url)
    with open_for_reading(connection_context(ProjectConfig(project.root), "c")) as engine:
        engine.execute(f"set cte_max_recursion_depth = {10**4}")
        numbers = "with recursive n(x) as (select 1 union all select x + 1 from n where x < 10000)"
        endless = engine.fetch_batches(f"{numbers} select a.x + b.x + c.x from n a, n b, n c")
        assert len(next(endless)[0]) > 1


@pytest.mark.parametrize("database", ["sqlite", "mysql", "mariadb"], indirect=True)
def test_a_session_for_reading_sees_one_snapshot_whatever_the_servers_default(project, database):
    is_server = database.scheme == "mysql"
    database.run("set global transaction isolation level read committed" if is_server else "pragma journal_mode = wal")
    try:
        database.run("create table t (id int)")
        database.run("insert into t values (1)")
        with reading(project) as engine:
            before = engine.query("select id from t")
            database.run("update t set id = 2")
            assert engine.query("select id from t") == before
    finally:
        if is_server:
            database.run("set global transaction isolation level repeatable read")


@pytest.mark.parametrize("database", ["mysql", "mariadb"], indirect=True)
def test_a_first_push_that_has_waited_for_another_sees_its_bookkeeping_table(project, database):
    with writing(project) as first, writing(project) as second, second.transaction():
        waiting = BookkeepingTable(second, TableRef("", "t"))
        assert not waiting.exists()
        with first.transaction():
            BookkeepingTable(first, TableRef("", "t")).create_if_missing()
        waiting.create_if_missing()
        assert waiting.records("d", "id") == []


def test_a_mysql_table_without_transactions_has_no_snapshot(project, mysql):
    project.connect(type="sql", url=mysql.url)
    mysql.run("create table t (id int); create table old (id int) engine MyISAM")
    with reading(project) as engine:
        engine.snapshot_table_sql(TableRef(mysql.database, "t"))
        assert engine.has_snapshot
        engine.snapshot_table_sql(TableRef(mysql.database, "old"))
        assert not engine.has_snapshot


def test_a_mysql_table_that_was_rebuilt_after_the_snapshot_is_worth_a_retry(project, mysql):
    project.connect(type="sql", url=mysql.url)
    mysql.run("create table t (id int); insert into t values (1); create table other (id int)")
    with pytest.raises(TransientError), reading(project) as engine:
        engine.query("select * from other")
        mysql.run("alter table t modify id bigint")
        engine.query("select * from t")
