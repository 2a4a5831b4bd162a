import itertools
import shutil
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import pytest

from dataset_platform import ConfigError, open_project
from dataset_platform.sources.cdc import slot as slot_module
from dataset_platform.sources.cdc.records import SlotRecord, Subscriber
from dataset_platform.store.pending_commit import PendingCommit
from dataset_platform_tests.alerts.alerting import switch_on
from dataset_platform_tests.projects import Sandbox
from dataset_platform_tests.servers.postgres import running_postgres
from dataset_platform_tests.servers.processes import fresh_name
from dataset_platform_tests.servers.web import Reply

COMPARED = "so all rows were compared"
LARGE = "(select string_agg(md5(n::text), '') from generate_series(1, {}) n)"


@pytest.fixture(autouse=True)
def _no_wait_for_writers(monkeypatch):
    monkeypatch.setattr(slot_module, "WRITER_WAIT_SECONDS", 0)


@pytest.fixture
def db(project, postgres):
    """Tables t and u, with the datasets d and e, which have not been pulled."""
    for name in "tu":
        postgres.run(f"create table {name} (id int primary key, v text)")
        postgres.run(f"insert into {name} select n, 'v' || n from generate_series(1, 20) n")
    project.connect(type="sql", url=postgres.url, retries=0)
    follow(project, "t")
    follow(project.other("e"), "u")
    return postgres


def follow(project, table, key="id", **source):
    project.pulls("sql", {"load": {"key": key}}, table=table, cdc=True, **source)


def synced(project, db, query="table t", **options) -> str:
    """Refreshes, asserts that the table equals the query's result, and gives the report's notes."""
    report = project.refreshes(**options)
    assert sorted(project.rows(), key=repr) == sorted(db.run(query), key=repr)
    return " ".join(note.message for note in report.all_notes())


def by_log(project, db, query="table t"):
    assert COMPARED not in synced(project, db, query)


def slots(db) -> list[str]:
    return [
        name for (name,) in db.run("select slot_name from pg_replication_slots where database = current_database()")
    ]


def published(db) -> list[str]:
    return [name for (name,) in db.run("select tablename from pg_publication_tables order by 1")]


def is_clean(db) -> bool:
    return not slots(db) and not db.run("table pg_publication")


def confirmed(db) -> int:
    query = "select confirmed_flush_lsn - '0/0' from pg_replication_slots where database = current_database()"
    return db.run(query)[0][0]


def end_of_log(db) -> int:
    return db.run("select pg_current_wal_flush_lsn() - '0/0'")[0][0]


def test_inserts_updates_deletes_and_changed_keys_come_by_the_log(project, db):
    synced(project, db)
    db.run("insert into t values (21, 'new'), (22, 'brief'); delete from t where id in (3, 22)")
    db.run("update t set v = null where id = 1; update t set id = 30 where id = 2; update u set v = 'other'")
    db.run("begin; savepoint s; update t set v = 'kept' where id = 4; release s; commit")
    db.run("begin; delete from t; rollback")
    db.run("set synchronous_commit = off; update t set v = 'not flushed' where id = 5")
    by_log(project, db)
    assert project.frame().filter(_batch=1).height == 15
    by_log(project, db)
    assert len(project.dataset.batches()) == 2


@pytest.mark.parametrize("identity", ["default", "full"])
def test_keys_of_any_type_and_large_values_that_an_update_leaves_out(project, db, identity):
    db.run('create table k (body text, "Code" text, at timestamptz, n numeric(5,2), b bytea, f bool, c char(3), v int)')
    db.run(f'alter table k add primary key ("Code", at, n, b, f, c), replica identity {identity}')
    db.run('alter table k alter "Code" set storage external')
    follow(project, "k", key=["code", "at", "n", "b", "f", "c"])
    query = 'select body, "Code", at, n, b, f, c::text, v from k'

    def insert(code, body="'x'"):
        db.run(f"insert into k values ({body}, {code}, '2025-01-02 03:04:05.678+02', 1.5, '\\x00ff', true, 'a', 0)")

    def check():
        notes = " ".join(note.message for note in project.refreshes().all_notes())
        rows = [tuple(bytes(x) if isinstance(x, memoryview) else x for x in row) for row in db.run(query)]
        assert set(project.rows()) == set(rows)
        assert COMPARED not in notes

    for code in ("'it''s \\ é %s {0}'", "''", "'gone'", "'a'", "'b'", "'c'", "E'tab\\t\\n'"):
        insert(code)
    insert("'large'", LARGE.format(2000))
    insert(LARGE.format(70))
    check()
    db.run("""update k set v = 1; delete from k where "Code" = 'gone'""")
    check()
    db.run("""update k set n = 2 where length("Code") > 4""")
    check()


def test_a_row_without_its_key_fails_the_pull_until_it_has_one(project, db):
    db.run("create table n as table t; alter table n replica identity full")
    follow(project, "n")
    synced(project, db, "table n")
    db.run("insert into n values (null, 'x')")
    assert "key" in project.refresh_fails()
    assert "key" in project.refresh_fails(force=True)
    db.run("update n set id = 21 where id is null")
    by_log(project, db, "table n")


def test_rows_enter_and_leave_a_querys_filter(project, db):
    query = "select ID as code, upper(v) as loud from t where v <> 'out'"
    follow(project, "t", key="code", query=query)
    db.run("update t set v = 'out' where id = 1")
    synced(project, db, query)
    db.run("update t set v = 'in' where id = 1; update t set v = 'out' where id = 2")
    by_log(project, db, query)
    follow(project, "t", key="code", query="select id + 1 as code from t")
    assert "must select the key code as the table has it" in project.refresh_fails()


@pytest.mark.parametrize(
    "query",
    [
        "select id from t limit 5",
        "select id, count(*) from t group by id",
        "select distinct on (v) * from t",
        "select id, rank() over (order by v) from t",
        "select * from t where at > now() - interval '1 day'",
        "select id, age(born) from t",
    ],
)
def test_a_query_whose_rows_change_without_a_change_of_their_own_is_refused(project, query):
    project.connect(type="sql", url="postgresql://localhost/db")
    follow(project, "t", query=query)
    with pytest.raises(ConfigError, match="would miss changes"):
        _ = project.dataset


def test_what_the_log_does_not_show_is_found_by_a_comparison(project, db):
    synced(project, db)
    (name,) = slots(db)
    unseen = "update t set v = v || 'x' where id < 5; delete from t where id = (select max(id) from t)"
    for statements in (
        ["create table old as table t; truncate t; insert into t select * from old where id > 1"],
        ["alter table t alter v type text using upper(v)"],
        ["create table t2 (like t including all); insert into t2 table old; drop table t; alter table t2 rename to t"],
        [f"alter publication {name} drop table t", unseen],
        [f"alter publication {name} drop table t", unseen, f"alter publication {name} add table t"],
        [f"alter publication {name} set (publish = 'insert')", unseen],
        [f"alter publication {name} set table t where (id > 10)", unseen],
        [f"drop publication {name}", unseen],
        [f"drop publication {name}", unseen, f"create publication {name} for table t"],
        [f"select pg_drop_replication_slot('{name}')", unseen],
        ["alter table t add w int default 7"],
    ):
        for statement in statements:
            db.run(statement)
        assert COMPARED in synced(project, db), statements
        db.run("update t set v = v || 'y' where id = 2")
        by_log(project, db)
    assert slots(db) == [name]


def test_a_renamed_label_of_an_enum_reaches_the_table(project, db):
    db.run("create type mood as enum ('sad'); alter table t add m mood default 'sad'")
    synced(project, db)
    db.run("alter type mood rename value 'sad' to 'blue'")
    synced(project, db)


def test_a_changed_policy_of_row_security_reaches_the_table(project, db):
    db.run("alter table t enable row level security; create policy seen on t using (id < 10)")
    as_reader(project, db)
    run_advice(db, project.refresh_fails())
    synced(project, db, "select * from t where id < 10")
    db.run("alter policy seen on t using (id > 5)")
    synced(project, db, "select * from t where id > 5")


def test_partitions_are_followed_as_they_come_and_go(project, db):
    db.run("create table p (id int primary key, v text) partition by range (id)")
    db.run("create table p1 partition of p for values from (0) to (15)")
    db.run(
        "create table p2 (v text, id int primary key); alter table p attach partition p2 for values from (15) to (40)"
    )
    db.run("insert into p table t")
    part = project.other("e")
    follow(project, "p")
    follow(part, "p1")
    synced(project, db, "table p")
    synced(part, db, "table p1")
    db.run("update p set id = 25 where id = 1; update p set v = 'x' where id in (2, 16); delete from p where id = 17")
    by_log(project, db, "table p")
    by_log(part, db, "table p1")
    for change in (
        "create table p3 partition of p for values from (40) to (50); insert into p values (41, 'new')",
        "truncate p3",
        "alter table p detach partition p2",
    ):
        db.run(change)
        synced(project, db, "table p")


def test_a_child_without_an_identity_is_never_published(project, db):
    synced(project, db)
    db.run("create table child () inherits (t); insert into child values (50, 'c')")
    assert "ALTER TABLE public.child REPLICA IDENTITY FULL;" in project.refresh_fails()
    db.run("update t set v = 'works'; alter table child replica identity full")
    synced(project, db)
    db.run("delete from child")
    by_log(project, db)


def test_a_table_that_the_log_cannot_identify_is_refused_and_stays_writable(project, db):
    db.run("create table bare as table t; create view seen as table t; create unlogged table fast (id int primary key)")
    db.run("create table late (id int primary key deferrable); create table list (id int[] primary key)")
    for table, key, advice in [
        ("bare", "id", "ALTER TABLE public.bare REPLICA IDENTITY FULL;"),
        ("late", "id", "no replica identity"),
        ("t", "v", "identifies the rows of public.t by id"),
        ("list", "id", "an array"),
        ("seen", "id", "is a view"),
        ("fast", "id", "SET LOGGED"),
    ]:
        follow(project, table, key)
        assert advice in project.refresh_fails()
        assert is_clean(db)
    follow(project, "t")
    synced(project, db)
    db.run("alter table t drop constraint t_pkey")
    assert "no replica identity" in project.refresh_fails()
    db.run("update t set v = 'works again'")


def test_a_huge_transaction_is_compared_instead_of_held_in_memory(project, db, monkeypatch):
    monkeypatch.setattr(slot_module, "MAX_CHANGES", 10)
    synced(project, db)
    db.run("update t set v = 'all'; delete from t where id = 20")
    assert "too many changes" in synced(project, db)
    by_log(project, db)


def test_a_shared_slot_waits_for_the_slowest_dataset_and_advances_while_idle(project, db):
    other = project.other("e")
    with ThreadPoolExecutor() as pool:
        list(pool.map(Sandbox.refreshes, [project, other]))
    assert len(slots(db)) == 1
    db.run("delete from u where id = 1")
    behind = end_of_log(db)
    for number in range(3):
        db.run(f"update t set v = '{number}' where id = 1")
        by_log(project, db)
    assert confirmed(db) < behind
    project.dsp("rename", "e", "f")
    other = project.other("f")
    by_log(project, db)
    by_log(other, db, "table u")
    db.run("create table busy as select generate_series(1, 1000)")
    end = end_of_log(db)
    for process in [project.start("refresh", name) for name in "df"]:
        process.communicate()
        assert process.returncode == 0
    assert confirmed(db) >= end


def test_a_slot_that_another_dataset_created_again_is_not_trusted(project, db):
    synced(project, db)
    db.run(f"select pg_drop_replication_slot('{slots(db)[0]}')")
    db.run("delete from t where id = 1")
    synced(project.other("e"), db, "table u")
    assert "lost or dropped" in synced(project, db)


def test_undo_rollback_and_reload_end_equal_to_the_source(project, db):
    synced(project, db)
    project.dataset.backup("first")
    for number, go_back in enumerate([
        lambda: project.dataset.undo(),
        lambda: project.dataset.rollback("first"),
        lambda: project.dataset.reload(without=[project.dataset.batches()[-1].number]),
    ], 1):  # fmt: skip
        db.run(f"delete from t where id = {number}; update t set v = '{number}' where id = 10")
        by_log(project, db)
        report = go_back()
        assert report.ok, report.all_errors()
        assert COMPARED in synced(project, db)


def test_a_transaction_from_before_the_table_was_published_is_not_missed(project, db):
    synced(project.other("e"), db, "table u")
    with closing(db.connect()) as early:
        early.cursor().execute("update t set v = 'early' where id = 1")
        synced(project, db)
        by_log(project, db)
        early.commit()
    synced(project, db)
    with closing(db.connect()) as long:
        long.cursor().execute("update t set v = 'long' where id = 2")
        db.run("update t set v = 'short' where id = 3")
        by_log(project, db)
        long.commit()
    by_log(project, db)


def test_an_open_transaction_delays_the_slot_but_not_the_rows(project, db, monkeypatch):
    project.connect(type="sql", url=db.url, timeout_seconds=1)
    with closing(db.connect()) as long:
        long.cursor().execute("update t set v = 'long' where id = 1")
        assert "long transactions" in synced(project, db)
        with monkeypatch.context() as patch:
            patch.delattr(slot_module.ReplicationSlot, "create")  # no other dataset waits for the same transaction
            assert "long transactions" in synced(project.other("e"), db, "table u")
        long.commit()
    synced(project, db)
    by_log(project, db)


def wait_until(db, query):
    deadline = time.monotonic() + 30
    while not db.run(query):
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture
def own_server(project):
    """For tests that change the server's settings."""
    with running_postgres() as server:
        server.run("create table t (id int primary key, v text); insert into t values (1, 'a'), (2, 'b')")
        project.connect(type="sql", url=server.url, retries=0)
        follow(project, "t")
        yield server


def configure(server, name, value):
    server.run(f"alter system set {name} = '{value}'")
    server.run("select pg_reload_conf()")
    wait_until(server, f"select 1 where current_setting('{name}') = '{value}'")
    server.run("checkpoint")  # the checkpointer applies some settings


@pytest.mark.slow
def test_a_commit_that_is_in_the_log_but_not_yet_visible_is_read_again_and_a_lost_slot_is_replaced(project, own_server):
    db = own_server
    synced(project, db)
    configure(db, "synchronous_standby_names", "absent")
    waiting = "from pg_stat_activity where wait_event = 'SyncRep'"
    for options in ({}, {"full": True}):
        update = "begin; savepoint s; update t set v = v || 'x' where id = 1; commit"
        writer = threading.Thread(target=db.run, args=[update])
        writer.start()
        wait_until(db, f"select 1 {waiting}")
        synced(project, db, **options)
        db.run(f"select pg_cancel_backend(pid) {waiting}")
        writer.join()
        synced(project, db)
    assert project.rows()[0] == (1, "axx")

    configure(db, "synchronous_standby_names", "")
    configure(db, "max_slot_wal_keep_size", "1MB")
    for _ in range(3):
        db.run("update t set v = v || 'y'; select pg_switch_wal()")
    db.run("checkpoint")
    assert db.run("select wal_status from pg_replication_slots") == [("lost",)]
    assert "lost or dropped" in synced(project, db)
    by_log(project, db)


def as_reader(project, db):
    """Connects as a user who owns nothing, and may only read."""
    user = replace(db, user=fresh_name(), password="reader-secret")
    db.run(f"create role {user.user} login password '{user.password}'; grant pg_read_all_data to {user.user}")
    db.run(f"alter role {user.user} set default_transaction_read_only = on")
    project.connect(type="sql", url=user.url, retries=0)


def run_advice(db, text):
    db.run(text.partition("run: ")[2].rpartition(";")[0])


def test_one_message_has_all_the_sql_for_a_whole_database(project, db, dsp):
    db.run('create table "50% ""Off""" (id int primary key); create table bare as table t')
    follow(project.other("odd"), '50% "Off"')
    follow(project.other("bare"), "bare")
    as_reader(project, db)
    outcomes = open_project(project.root).refresh("d", "e", "odd")
    (message,) = {error.message for outcome in outcomes for error in outcome.report.all_errors()}
    assert is_clean(db)
    run_advice(db, message)
    assert published(db) == ['50% "Off"', "t", "u"]
    synced(project, db)
    db.run("delete from t where id = 1")
    by_log(project, db)
    synced(project.other("e"), db, "table u")

    (project.root / "datasets/odd.yaml").unlink()
    run_advice(db, synced(project, db))
    assert published(db) == ["t", "u"]
    dsp("drop", "e", "--yes")
    run_advice(db, project.dsp("drop", "d", "--yes"))
    assert is_clean(db)


def test_a_published_table_that_lost_its_key_gets_the_sql_that_makes_it_writable(project, db):
    as_reader(project, db)
    run_advice(db, project.refresh_fails())
    synced(project, db)
    db.run("alter table t drop constraint t_pkey")
    message = project.refresh_fails()
    assert "its updates and deletes fail" in message
    run_advice(db, message)
    db.run("update t set v = 'works again'")
    run_advice(db, project.refresh_fails())
    run_advice(db, project.refresh_fails())
    synced(project, db)


def test_a_generated_column_never_enters_the_identity_of_a_table_that_it_would_break(project, db):
    db.run("create table g (id int, twice int generated always as (id * 2) stored); insert into g values (1)")
    follow(project, "g")
    message = project.refresh_fails()
    if int(db.run("show server_version_num")[0][0]) >= 180_000:
        db.run("alter table g replica identity full")
        assert project.refresh_fails() == message
        db.run("alter table g add primary key (id)")
    run_advice(db, message)
    synced(project, db, "table g")
    db.run("update g set id = 2")
    by_log(project, db, "table g")


@pytest.mark.parametrize("trouble", ["drop table u", "update u set v = null", "truncate u; insert into u values (1)"])
def test_a_dataset_that_keeps_failing_does_not_hold_the_log_back(project, db, trouble):
    project.connect(type="sql", url=db.url, retries=0, max_retained_wal_mb=1)
    other = project.other("e")
    other.pulls("sql", {"load": {"key": "id"}, "columns": {"v": {"nullable": False}}}, table="u", cdc=True)
    project.refreshes()
    other.refreshes()
    db.run(f"create table old as table u; {trouble}; create table busy as select generate_series(1, 30000)")
    end = end_of_log(db)
    by_log(project, db)
    other.refresh_fails()
    assert confirmed(db) >= end
    db.run("create table if not exists u (id int primary key, v text)")
    db.run("delete from u; insert into u select * from old where id <> 7")
    assert COMPARED in synced(other, db, "table u")


def test_looking_creates_nothing_at_the_source(project, db, dsp):
    dsp("validate")
    dsp("plan")
    dsp("status")
    project.dataset.preview()
    assert is_clean(db)
    synced(project, db)
    db.run("delete from t where id = 1")
    position = confirmed(db)
    project.dataset.preview()
    dsp("verify", "d")
    assert confirmed(db) == position
    by_log(project, db)


def test_retained_wal_is_a_problem_of_the_slowest_dataset_and_sends_an_alert(project, db, dsp, serve):
    other = project.other("e")
    server = serve(lambda _: Reply(status=200))
    switch_on(project, channels={"ops": {"type": "webhook", "url": server.url}})
    project.connect(type="sql", url=db.url, max_retained_wal_mb=2)
    other.pulls("sql", {"load": {"key": "id"}, "alerts": {"subscribers": {"ops": "failures"}}}, table="u", cdc=True)
    other.refreshes()
    project.refreshes()
    assert dsp("status")["slots"][0]["datasets"] == ["e", "d"]
    db.run("create table busy as select generate_series(1, 60000)")
    db.run("checkpoint")
    status = dsp("status")
    assert status["slots"][0]["retained_bytes"] > 2 * 2**20
    assert [(problem["dataset"], problem["kind"]) for problem in status["problems"]] == [("e", "retained_wal")]
    dsp("alerts", "send")
    assert [incident["kind"] for call in server.calls for incident in call.json["incidents"]] == ["retained_wal"]
    other.refreshes()
    assert [problem.dataset for problem in open_project(project.root).status()] == ["d"]
    project.refreshes()
    assert dsp("status")["ok"]


def test_the_slot_of_a_deleted_lake_is_reported_once_it_retains_too_much(project, db, dsp):
    project.connect(type="sql", url=db.url, max_retained_wal_mb=2)
    project.refreshes()
    shutil.rmtree(project.root / "lake")
    db.run("create table busy as select generate_series(1, 60000)")
    project.refreshes()
    (problem,) = dsp("status")["problems"]
    db.run(problem["next_step"].partition("server: ")[2])
    assert dsp("status")["ok"]
    by_log(project, db)


def test_the_slot_goes_with_the_last_dataset_however_that_leaves(project, db, dsp):
    other = project.other("e")
    project.refreshes()
    other.refreshes()
    dsp("drop", "e", "--yes")
    assert published(db) == ["t"]
    dsp("drop", "d", "--yes")
    assert is_clean(db)

    project.refreshes()
    other.refreshes()
    other.declare("source: {mistake: 1}")
    project.refreshes()
    assert published(db) == ["t", "u"]
    (project.root / "datasets/e.yaml").unlink()
    project.refreshes()
    assert published(db) == ["t"]
    project.pulls("sql", {"load": {"key": "id"}}, table="t")
    synced(project, db)
    assert is_clean(db)

    follow(project, "t")
    synced(project, db)
    (project.root / "datasets/d.yaml").unlink()
    (problem,) = dsp("status")["problems"]
    assert problem["kind"] == "retained_wal"
    assert "run: dsp maintain" in problem["next_step"]
    dsp("maintain")
    assert is_clean(db)
    assert dsp("status")["ok"]


def test_a_slot_is_not_forgotten_when_its_connection_changes(project, db, dsp):
    synced(project, db)
    (old,) = slots(db)
    project.connect(type="sql", url=replace(db, host="localhost").url)
    synced(project, db)
    assert len(slots(db)) == 1
    assert slots(db) != [old]
    project.write("platform.yaml", "")
    project.declare()
    project.other("e").declare()
    (problem,) = dsp("status")["problems"]
    assert f"pg_drop_replication_slot('{slots(db)[0]}')" in problem["next_step"]


def test_a_copied_project_gets_its_own_slot_and_a_moved_one_keeps_it(project, db, tmp_path):
    synced(project, db)
    twin = project.other("d")
    twin.root = Path(shutil.copytree(project.root, tmp_path / "copy"))
    db.run("delete from t where id = 1")
    synced(twin, db)
    project.root = project.root.rename(tmp_path / "moved")
    by_log(project, db)
    assert len(slots(db)) == 2


def test_a_copy_at_the_same_path_of_another_machine_leaves_the_original_its_slot(
    project, db, dsp, tmp_path, monkeypatch
):
    synced(project, db)
    (name,) = slots(db)
    monkeypatch.setattr(socket, "gethostname", lambda: "container")  # which shares the volume
    by_log(project, db)
    db.run("delete from t where id = 1")
    original = (project.root / "lake").rename(tmp_path / "original")
    shutil.copytree(original, project.root / "lake")
    with monkeypatch.context() as patch:
        patch.setattr(socket, "gethostname", lambda: "laptop")
        assert f"pg_drop_replication_slot('{name}')" in synced(project, db)
        by_log(project, db)
        dsp("drop", "d", "--yes")
    assert slots(db) == [name]
    shutil.rmtree(project.root / "lake")
    original.rename(project.root / "lake")
    by_log(project, db)


class Stop(BaseException):
    pass


def test_a_stop_after_any_step_leaves_no_difference_and_no_stray_slot(project, db, dsp, monkeypatch):
    steps = [(SlotRecord, "save"), (Subscriber, "save"), (PendingCommit, "commit")]
    steps += [(slot_module.ReplicationSlot, name) for name in ("publish", "create", "advance")]

    def stops_after(count) -> bool:
        calls = itertools.count(1)

        def stopping(method):
            def step(*arguments):
                result = method(*arguments)
                if next(calls) == count:
                    raise Stop
                return result

            return step

        with monkeypatch.context() as patch, suppress(Stop):
            for owner, name in steps:
                patch.setattr(owner, name, stopping(getattr(owner, name)))
            project.refreshes()
            return False
        return True

    step = 1
    while stops_after(step):  # the first pull, then one by the log
        db.run(f"update t set v = '{step}' where id = 1; insert into t values ({100 + step}, 'n')")
        synced(project, db)
        assert len(slots(db)) == 1
        db.run(f"delete from t where id = {100 + step}")
        stops_after(step)
        by_log(project, db)
        dsp("drop", "d", "--yes")
        assert is_clean(db)
        step += 1
    assert step > len(steps)
