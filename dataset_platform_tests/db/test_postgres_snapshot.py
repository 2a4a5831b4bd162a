import re
import threading
from dataclasses import replace
from datetime import UTC, date, datetime

import pyarrow as pa
import pytest

from dataset_platform.config.project import ProjectConfig
from dataset_platform.connections.context import connection_context
from dataset_platform.db.engine import open_for_reading
from dataset_platform_tests.servers.processes import fresh_name

pytestmark = pytest.mark.parametrize("database", ["postgres"], indirect=True)


def reading(project):
    return open_for_reading(connection_context(ProjectConfig(project.root), "c"))


def streamed(engine, sql="select * from t"):
    with engine.arrow_batches(sql) as batches:
        return [tuple(row.values()) for batch in batches for row in batch.to_pylist()]


def connect_as_reader(project, database, options=""):
    user = fresh_name()
    database.run(f"create role {user} login password 'pw' {options}; grant select on t to {user}")
    database.run(f"alter role {user} set idle_in_transaction_session_timeout = '200ms'")
    project.connect(type="sql", url=replace(database, user=user, password="pw").url)


@pytest.mark.parametrize("options", ["", "connection limit 1"])
def test_all_statements_of_a_reader_see_one_snapshot(project, database, options):
    database.run("""create table t as select 1::smallint a, 0.1::real b, 0.1::float8 + 0.2 c, '\\x00'::bytea d,
        date '2025-01-02' e, timestamptz '2025-01-02 03:00+02' f, true g, 'x' h""")
    row = (1, pytest.approx(0.1), 0.1 + 0.2, b"\0", date(2025, 1, 2), datetime(2025, 1, 2, 1, tzinfo=UTC), True, "x")
    connect_as_reader(project, database, options)
    with reading(project) as engine:
        database.run("insert into t select * from t; select pg_sleep(0.3)")
        assert streamed(engine) == streamed(engine) == [row]
        assert engine.query("select count(*) from t") == [(1,)]
        assert list(engine.fetch_batches("select a from t")) == [[(1,)]]


@pytest.mark.parametrize("change", ["alter table t alter id type bigint", "drop table t; select 1 as id into t"])
def test_a_table_that_was_rewritten_after_the_snapshot_does_not_look_empty(project, database, change):
    database.run("create table t as select 1 as id")
    with reading(project) as engine:
        database.run(change)
        engine.lock_for_reading("select * from t limit 0")
        assert streamed(engine) == [(1,)]


def test_an_alter_table_that_waits_for_the_reader_does_not_block_it(project, database):
    database.run("create table t as select 1 as id")
    altering = threading.Thread(target=database.run, args=["alter table t add v int"])
    with reading(project) as engine:
        engine.lock_for_reading("select * from t limit 0")
        altering.start()
        while not database.run("select 1 from pg_locks where not granted"):
            pass
        assert streamed(engine) == [(1,)]
    altering.join()


def test_both_connections_give_the_same_times(project, database):
    days = ["2025-01-02", "1969-12-31", "0001-01-01", "0001-02-29 BC", "4713-01-01 BC", "10000-02-29", "290000-01-01"]
    times = [re.sub(r"^\S+", r"\g<0> 23:59:58.12", day) for day in days]
    database.run("create table t (a date, b timestamp, c timestamptz); insert into t values (null, null, null)")
    for text in [*days, *times, "infinity", "-infinity"]:
        database.run(f"insert into t values ('{text}', '{text}', '{text}')")
    results = []
    with reading(project) as engine:
        for is_small in (False, True):
            with engine.arrow_batches("select * from t", is_small=is_small) as batches:
                results.append(pa.Table.from_batches(batches))
    assert results[0].num_rows == 17
    assert results[0].equals(results[1])
