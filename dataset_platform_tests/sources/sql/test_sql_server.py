"""Pulls from a mock of SQL Server."""

import mssql_python
import pytest

from dataset_platform_tests.db.conftest import reading
from dataset_platform_tests.servers.sql_server import FakeSqlServer


@pytest.fixture
def server(project, monkeypatch):
    fake = FakeSqlServer()
    monkeypatch.setattr(mssql_python, "connect", fake.connect)
    project.connect(type="sql", url="mssql://loader:p@127.0.0.1/shop")
    fake.add_object("orders", "U", "(id int, rv ubigint)")
    insert(fake, 1)
    return fake


def insert(server, row_id, rowversion=None):
    server.duck.execute("insert into dbo.orders values (?, ?)", [row_id, rowversion or server.take_rowversions()])


@pytest.mark.parametrize("allows_snapshots", [False, True])
@pytest.mark.parametrize("commits", ["between the pulls", "during the pull"])
def test_a_rowversion_that_commits_late_is_not_passed(project, server, allows_snapshots, commits):
    def commit():
        insert(server, 2, server.uncommitted_rowversions.pop())

    def commit_once_the_transaction_has_read(sql):
        if "sp_describe" in sql and server.uncommitted_rowversions:
            commit()

    server.allows_snapshots = allows_snapshots
    server.uncommitted_rowversions.add(server.take_rowversions())
    server.take_rowversions(50_000)  # writes to other tables
    insert(server, 3)
    project.pulls("sql", table="orders", cursor="rv")
    if commits == "during the pull":
        server.after_statement = commit_once_the_transaction_has_read
        project.refreshes()
    else:
        project.refreshes()
        assert sorted(project.column("id")) == [1, 3]
        commit()
    project.refreshes()
    assert sorted(project.column("id")) == [1, 2, 3]
    assert not project.refreshes().changed


@pytest.mark.parametrize("allows_snapshots", [False, True])
def test_a_session_reads_one_snapshot_if_the_database_allows_it(project, server, allows_snapshots):
    server.allows_snapshots = allows_snapshots
    with reading(project) as engine:
        before = engine.query("select id from dbo.orders")
        insert(server, 2)
        assert (engine.query("select id from dbo.orders") == before) == engine.has_snapshot == allows_snapshots


def test_synonyms_of_tables_are_found_and_pulled_even_from_a_linked_server(project, server):
    server.allows_snapshots = True
    server.add_object("sales", "SN", "as select id from dbo.orders", base_kind="U ")
    server.add_object("far", "SN", "as select id from dbo.orders")
    server.add_object("routine", "SN", base_kind="P ")
    server.remote_names.add("far")
    with reading(project) as engine:
        kinds = {table.display_name: table.kind for table in engine.list_tables()}
    assert kinds == {"orders": "table", "sales": "synonym", "far": "synonym"}
    for name in ("sales", "far"):
        project.pulls("sql", table=name)
        project.refreshes()
        assert project.rows() == [(1,)]


@pytest.mark.parametrize("allows_snapshots", [False, True])
def test_a_keyed_table_follows_deletes_with_or_without_a_snapshot(project, server, allows_snapshots):
    server.allows_snapshots = allows_snapshots
    insert(server, 2)
    project.pulls("sql", {"load": {"key": "id"}}, table="orders", cursor="rv")
    project.refreshes()
    server.duck.execute("delete from dbo.orders where id = 1")
    insert(server, 3)
    project.refreshes()
    assert sorted(project.column("id")) == [2, 3]


def test_a_server_that_refuses_checksums_has_its_keys_compared(project, server):
    def refuse_checksums(sql):
        if "MIN(" in sql:
            raise mssql_python.ProgrammingError("Syntax error or access violation", "Incorrect syntax")

    server.after_statement = refuse_checksums
    insert(server, 2)
    project.pulls("sql", {"load": {"key": "id"}}, table="orders", cursor="rv")
    project.refreshes()
    server.duck.execute("delete from dbo.orders where id = 1")
    project.refreshes()
    assert project.column("id") == [2]
