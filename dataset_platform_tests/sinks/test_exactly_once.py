import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from dataset_platform.config.project import ProjectConfig
from dataset_platform.loading.request import LoadRequest, user_trigger
from dataset_platform.sinks.push import push
from dataset_platform.sinks.table import SinkTable
from dataset_platform.sinks.target import SinkTarget
from dataset_platform_tests.forks import run_forked
from dataset_platform_tests.projects import lacking
from dataset_platform_tests.sinks.pushing import REPLACE, declare, fails, pushes, rows

on_servers = pytest.mark.parametrize("database", ["postgres", "mysql"], indirect=True)
on_postgres = pytest.mark.parametrize("database", ["postgres"], indirect=True)
on_mysql = pytest.mark.parametrize("database", ["mysql", "mariadb"], indirect=True)
KILLED = """
import os, sys
from pathlib import Path
from dataset_platform.config.project import ProjectConfig
from dataset_platform.sinks.push import push
from dataset_platform.sinks.target import SinkTarget
from dataset_platform.loading.request import LoadRequest, user_trigger

def progress(text):
    if text.startswith("Applying"):
        os.kill(os.getpid(), 9)

target = SinkTarget(ProjectConfig(Path(sys.argv[1])).dataset("d"), "s")
push(target, LoadRequest(user_trigger("cli"), progress=progress))
"""


def push_watched(project, progress):
    target = SinkTarget(ProjectConfig(project.root).dataset("d"), "s")
    return push(target, LoadRequest(user_trigger("python"), progress=progress))


@pytest.mark.slow
def test_a_killed_push_leaves_nothing_and_its_retry_duplicates_nothing(project, database):
    declare(project, "append", REPLACE)
    project.loads("id\n1\n")
    pushes(project)
    project.loads("id\n2\n3\n")
    assert run_forked(project.write("killed.py", KILLED), project.root, cwd=project.root)[0] == -signal.SIGKILL
    assert rows(database) == [(1,)]
    assert [pushes(project).rows.inserted for _ in range(2)] == [2, 0]
    assert rows(database) == [(1,), (2,), (3,)]
    (died,) = (report for report in project.dataset.history() if report.status == "failure")
    assert (died.action, died.sink) == ("push", "s")


def test_racing_pushes_send_each_row_once(project, database):
    declare(project, "append")
    project.loads("id\n1\n2\n")
    with ThreadPoolExecutor() as pool:
        reports = list(pool.map(lambda _: pushes(project), range(3)))
    assert sorted(report.rows.inserted for report in reports) == [0, 0, 2]
    assert rows(database) == [(1,), (2,)]


@on_servers
def test_readers_see_the_old_rows_until_a_replace_commits(project, database):
    declare(project, dataset=REPLACE)
    project.loads("id\n1\n")
    pushes(project)
    project.loads("id\n2\n")
    seen = []
    assert push_watched(project, lambda _: seen.append(rows(database))).ok
    assert len(seen) > 3
    assert set(map(tuple, seen)) == {((1,),)}
    assert rows(database) == [(2,)]


@on_mysql
def test_a_new_mysql_table_counts_only_once_it_is_in_place(project, database, monkeypatch):
    def stop_after_the_commit(table):
        table._engine.execute("commit")
        raise KeyboardInterrupt

    declare(project)
    project.loads("id,v\n1,a\n")
    pushes(project)
    declare(project, columns="id")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(SinkTable, "publish", stop_after_the_commit)
        project.dataset.push("s")
    assert rows(database) == [(1, "a")]
    pushes(project)
    assert rows(database) == [(1,)]
    assert sorted(database.run("show tables")) == [("_dsp_sinks",), ("t",)]


@on_mysql
def test_mysql_neither_cuts_a_key_nor_writes_without_transactions(project, database):
    declare(project, "merge", key="k")
    project.loads(f"k\n{'x' * 800}\n")
    assert "column 'k'" in fails(project)
    assert database.run("show tables") == [("_dsp_sinks",)]
    database.run("create table t (k text) engine = MyISAM")
    assert "InnoDB" in fails(project)


@on_postgres
def test_grants_and_views_outlive_a_replace_and_odbc_reads_it(project, database):
    try:
        import pyodbc
    except ImportError:
        lacking("unixODBC is not installed")
    if "PostgreSQL Unicode" not in pyodbc.drivers():
        lacking("psqlODBC is not installed")
    role, columns = f"reader_{database.database}", {"d": {"type": "decimal(9,2)"}}
    database.run("create schema reports")
    declare(project, dataset=REPLACE, table="reports.t")
    project.loads("name,old\nx,1\n")
    pushes(project)
    database.run(f"create role {role} login password 'p'; create view names as select name from reports.t")
    database.run(f"grant usage on schema reports to {role}; grant select on reports.t, names to {role}")
    declare(project, dataset=REPLACE | {"columns": columns}, table="reports.t", columns=["name", "d", "ok"])
    project.loads(f"name,d,ok\nZoë 😀{'x' * 9000},12.50,true\n")
    pushes(project)
    login = f"Server={database.host};Port={database.port};Database={database.database};Uid={role};Pwd=p"
    with closing(pyodbc.connect(f"Driver={{PostgreSQL Unicode}};{login};BoolsAsChar=0")) as odbc:
        ((name, amount, is_ok),) = odbc.execute("select * from reports.t").fetchall()
        assert (name, str(amount), is_ok) == ("Zoë 😀" + "x" * 9000, "12.50", True)
        assert odbc.execute("select name from names").fetchval() == name
