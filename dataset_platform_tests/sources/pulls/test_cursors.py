"""An incremental pull neither misses nor repeats a row."""

import json
import uuid
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dataset_platform import ConfigError
from dataset_platform.config.models.connections.databases import SqlConnection
from dataset_platform.sources.pulls.cursors import next_start
from dataset_platform.sources.pulls.fingerprints import origin_fingerprint
from dataset_platform.sources.pulls.increment import row_hashes

everywhere = pytest.mark.parametrize("database", ["sqlite", "postgres", "mysql"], indirect=True)


def table(project, database, cursor_type="int", dataset=None, **source):
    database.run(f"create table t (id int, rev {cursor_type})")
    project.pulls("sql", dataset, **{"table": "t", "cursor": "rev"} | source)

    def step(*rows):
        if rows:
            database.run("insert into t values " + ", ".join(map(repr, rows)).replace("None", "null"))
        return project.refreshes()

    return step


@pytest.mark.slow
@everywhere
@pytest.mark.parametrize("dataset", [None, {"load": {"key": "id"}}], ids=["no key", "key"])
@pytest.mark.parametrize(
    ("cursor_type", "early", "late"),
    [
        ("bigint", 5, 2**60 + 1),
        ("decimal(9,2)", 0.25, 5000.75),
        ("date", "2020-01-01", "2025-03-04"),
        ("timestamp(6) null", "2020-01-01 00:00:00", "2025-03-04 05:06:07.000008"),
        ("varchar(40)", "2020-01-01T00:00:00Z", "2025-03-04T00:06:07+09:00"),
    ],
)
def test_ties_lose_and_repeat_nothing(project, database, dataset, cursor_type, early, late):
    step = table(project, database, cursor_type, dataset, look_back=0, verify=False)
    step((1, early), (2, late))
    assert step((3, late)).rows.read == 1
    before = project.stored_files()
    assert (step((4, early)).status, project.stored_files()) == ("success", before)
    assert project.rows("id", "_batch") == [(1, 1), (2, 1), (3, 2)]


def test_equal_rows_load_as_often_as_the_source_has_them(project, database):
    step = table(project, database)
    step((1, 9), (1, 9))
    step((1, 9))
    step()
    assert project.rows("id", "_batch") == [(1, 1), (1, 1), (1, 2)]


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
@pytest.mark.parametrize("column", ["timestamptz default now()", "serial"])
def test_a_transaction_that_commits_late_is_found_by_default(project, database, column):
    table(project, database, column)
    with closing(database.connect()) as slow:
        slow.cursor().execute("insert into t (id) values (1)")
        database.run("insert into t (id) values (2)")
        project.refreshes()
        slow.commit()
    project.refreshes()
    assert project.rows("id", "_batch") == [(1, 2), (2, 1)]


def test_a_date_in_the_future_does_not_hide_the_rows_before_it(project, database):
    step, now = table(project, database, "datetime"), datetime.now(UTC).replace(tzinfo=None)
    step((1, str(now - timedelta(1))), (2, "2999-01-01 00:00:00"))
    step((3, str(now)))
    assert project.rows("id", "_batch") == [(1, 1), (2, 1), (3, 2)]


@everywhere
@pytest.mark.parametrize(
    ("rule", "rows"),
    [
        ("load", [(1, 5), (2, None), (3, None), (4, 7)]),
        ("drop", [(1, 5), (4, 7)]),
        ("newest", [(1, 5), (2, 5), (3, 7), (4, 7)]),
    ],
)
def test_rows_without_a_cursor_come_once(project, database, rule, rows):
    step = table(project, database, null_cursor=rule)
    step((1, 5), (2, None))
    step((3, None), (4, 7))
    assert not step().changed
    assert project.rows() == rows


INSERTS = st.lists(st.tuples(st.integers(0, 1), st.sampled_from([0, 1, 2, 3, 0, 1, None])), max_size=3)
"""Each has an id, and how far its cursor lies behind the greatest so far. None is a row without a cursor."""
STEPS = st.lists(st.tuples(st.sampled_from([0, 0, 1, 5]), INSERTS, st.booleans()), min_size=12, max_size=12)
"""Each has how far the greatest cursor moves, the inserted rows, and whether its pull is undone."""


@pytest.mark.parametrize("has_key", [False, True])
@pytest.mark.slow
@settings(max_examples=6)
@given(steps=STEPS)
def test_any_history_of_inserts_undos_and_pulls_ends_equal_to_the_source(project, database, has_key, steps):
    project = project.other(f"d{uuid.uuid4().hex}")
    database.run("drop table if exists t")
    step = table(project, database, dataset={"load": {"key": "id"}} if has_key else None, look_back=3)
    source = []
    greatest = 0
    for advance, inserts, is_undone in steps:
        greatest += advance
        rows = []
        for row_id, lag in inserts:
            rows.append((len(source) + len(rows) if has_key else row_id, None if lag is None else greatest - lag))
        source += rows
        if step(*rows).changed and is_undone:
            assert project.dataset.undo().ok
    step()
    assert Counter(project.rows()) == Counter(source)
    project.assert_consistent()


def test_rollback_rewinds_the_cursor_even_after_old_versions_are_gone(project, database, wait):
    step = table(project, database, look_back=0)
    step((1, 1))
    project.dataset.backup("one")
    step((2, 1), (3, 2))
    wait(30)
    assert project.dataset.maintain().ok and project.dataset.rollback("one").ok
    step()
    assert project.rows() == [(1, 1), (2, 1), (3, 2)]


def test_deleted_and_erased_rows_do_not_come_back_and_a_reload_keeps_the_cursor(project, database):
    step = table(project, database, "date")
    for n in (1, 2):
        step((n, "2025-01-01"), (n + 10, "2025-01-01"))
    project.dataset.delete_batches(1)
    assert project.dataset.erase("id = 2").ok and project.dataset.reload().ok
    step((3, "2025-01-01"))
    assert (project.rows("id"), project.types()["rev"]) == ([(3,), (12,)], "date")


@pytest.mark.slow
def test_a_full_refresh_starts_over_with_the_sources_rows_and_types(project, database):
    step = table(project, database)
    step((1, 1), (2, 9000))
    database.run("drop table t; create table t (id text, rev int); insert into t values ('b', 1)")
    assert "pass full=True" in project.refreshes().notes[0].message
    project.dsp("refresh", "d", "--full")
    step(("c", 2))
    assert project.rows() == [("b", 1), ("c", 2)]


def test_a_changed_query_stops_an_append_and_makes_an_upsert_read_everything(project, database):
    table(project, database, query="select * from t where id > 1")((1, 1), (2, 9000))
    project.pulls("sql", table="t", cursor="rev")
    assert "start over, pass full=True. To go on from where it stands, pass force=True" in project.refresh_fails()
    project.pulls("sql", {"load": {"key": "id"}}, table="t", cursor="rev")
    project.refreshes()
    assert project.rows("id", "_batch") == [(1, 2), (2, 1)]


def test_another_database_behind_the_connection_stops_an_append(project, database):
    table(project, database)((1, 1))
    project.write("other.db", database.path.read_bytes())
    project.connect(type="sql", url="sqlite:///other.db")
    assert "settings have changed" in project.refresh_fails()


@pytest.mark.parametrize("dataset", [None, {"load": {"key": "id"}}], ids=["no key", "key"])
def test_the_cursor_of_one_server_skips_no_row_of_another(project, serve, dataset):
    first, second = serve(lambda _: [{"id": 9000}]), serve(lambda _: [{"id": 1}])
    project.pulls("rest", dataset, endpoint="/t", cursor="id")
    for server, token in ((first, "first-token"), (first, "second-token")):
        project.connect(type="rest", base_url=server.url, auth={"type": "bearer", "token": token})
        assert not any("changed" in note.message for note in project.refreshes().notes)
    project.connect(type="rest", base_url=second.url)
    if dataset:
        project.refreshes()
        assert project.rows() == [(1,), (9000,)]
    else:
        assert "another server or database" in project.refresh_fails()
        project.refreshes(force=True)
        assert not project.refreshes().changed


def test_a_cursor_without_an_origin_goes_on_and_then_knows_the_database_behind_a_variable(
    project, database, monkeypatch
):
    monkeypatch.setenv("ERP", database.url)
    project.connect(type="sql", url="${ERP}")
    table(project, database)((1, 1))
    for path in project.table.glob("_ledger/*.json"):
        state = json.loads(path.read_text())
        state["position"].pop("origin", None)
        path.write_text(json.dumps(state))
    assert not project.refreshes().changed
    project.write("other.db", database.path.read_bytes())
    monkeypatch.setenv("ERP", "sqlite:///other.db")
    assert "another server or database" in project.refresh_fails()


@pytest.mark.parametrize(
    ("url", "is_same"),
    [
        ("postgres://other:n3w@db:5432/erp?sslmode=require&password=x", True),
        ("postgresql://${LOGIN}@${HOST}/erp", True),
        ("${URL}", True),
        ("postgresql://jo:old@replica/erp", False),
        ("postgresql://jo:old@db:5433/erp", False),
        ("postgresql://jo:old@db/erp?dbname=crm", False),
    ],
)
def test_a_source_is_its_server_and_database_whatever_the_login(tmp_path, url, is_same):
    (tmp_path / ".env").write_text("LOGIN=jo:a/b?c@d\nHOST=DB\nURL=postgresql://jo:p@ss@db/erp\n")
    origins = {
        origin_fingerprint(SqlConnection(type="sql", url=each), tmp_path)
        for each in (url, "postgresql://jo:old@db/erp")
    }
    assert (len(origins) == 1) == is_same


def test_a_cursor_can_be_added_to_a_table_that_was_pulled_whole(project, database):
    step = table(project, database, cursor=None)
    step((1, 1))
    project.pulls("sql", table="t", cursor="rev")
    step((2, 2))
    step((3, 3))
    assert project.rows() == [(1, 1), (2, 2), (3, 3)]


def test_a_longer_look_back_repeats_nothing(project, database):
    step = table(project, database, look_back=0)
    step((1, 1), (2, 5))
    project.pulls("sql", table="t", cursor="rev", look_back=100)
    step((3, 6))
    step()
    assert project.rows("id") == [(1,), (2,), (3,)]


@pytest.mark.parametrize(
    ("greatest", "look_back", "start"),
    [
        (5000, None, 4000),
        (5000, "0", 5000),
        (1_735_725_600, None, 1_735_724_600),
        (1_735_725_600, "2h", 1_735_718_400),
        (1_735_725_600_000, None, 1_735_725_000_000),
        (1_735_725_600_000, "5", 1_735_725_599_995),
        (1_735_725_600_000_000, None, 1_735_725_000_000_000),
        (1_735_725_600 * 10**9, None, 1_735_725_000 * 10**9 - 512),
        (20250101, None, 20241231),
        (20250301, "3d", 20250226),
        (202501010005, None, 202412312355),
        (20250101000500, None, 20241231235500),
    ],
)
def test_the_look_back_suits_the_unit_of_a_number(greatest, look_back, start):
    assert next_start(float(greatest), "number", look_back, 0) == start


def test_a_time_as_look_back_is_refused_for_a_number_that_is_no_time():
    with pytest.raises(ConfigError, match="must be a plain number"):
        next_start(5000.0, "number", "10m", 0)


def test_most_rows_changing_under_their_cursor_is_refused(project, database):
    table(project, database)((1, 1), (2, 1))
    database.run("update t set id = id + 10")
    assert "2 rows changed at the source without the cursor moving" in project.refresh_fails()


def test_a_rejected_pull_leaves_the_cursor_and_a_quarantined_row_is_quarantined_once(project, database):
    step = table(project, database)
    step((1, 1))
    database.run("insert into t values ('x', 2)")
    assert '"x" is not a long' in project.refresh_fails()
    project.pulls("sql", {"load": {"on_invalid": "quarantine"}}, table="t", cursor="rev")
    assert project.refresh().rows.rejected == 1
    step((3, 3))
    assert (project.rows("id"), project.dataset.rejects().collect().height) == ([(1,), (3,)], 1)


def test_a_cursor_that_has_no_order_is_refused(project, database):
    table(project, database, "text")
    database.run("insert into t values (1, '03/04/2025')")
    assert "A cursor must be a number, a date or a timestamp" in project.refresh_fails()


def test_originals_of_replaced_pulls_do_not_pile_up(project, database, wait):
    step = table(project, database, cursor=None)
    for n in range(3):
        step((n, n))
    wait(30)
    assert project.dataset.maintain().ok and project.dataset.reload().ok
    assert (len(list(project.table.glob("_originals/*"))), len(project.rows())) == (1, 3)


@pytest.mark.parametrize(
    ("dataset", "source", "words"),
    [
        ({"load": {"mode": "replace"}}, {"cursor": "rev"}, "does not go with source.cursor"),
        (None, {"cursor": "rev", "query": "select * from t limit 5"}, "would lose rows"),
        (None, {"look_back": "1h"}, "needs source.cursor"),
        (None, {"connection": "inbox"}, "source.type must be files"),
    ],
)
def test_settings_that_would_lose_rows_are_refused(project, database, dataset, source, words):
    project.pulls("sql", dataset, table="t", **source)
    with pytest.raises(ConfigError, match=words):
        project.refresh()


def test_the_stored_hashes_never_change():
    rows = pl.DataFrame({"n": [1], "x": [1.5], "s": ["é"], "at": [datetime(2025, 1, 2)], "b": [b"\0"], "no": [None]})
    assert row_hashes(rows, rows.columns, are_records=False).item() == 11817552375903291614
    records = pl.DataFrame({"record": ['{"b":[1.0,null],"a":"é"}', '{"a":"é","b":[1.0,null],"c":null,"new":1}']})
    assert row_hashes(records, "abc", are_records=True).unique().item() == 4168429980505086237


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_a_wider_type_at_the_source_repeats_nothing(project, database):
    table(project, database, "date")((1, "2025-01-01"), (2, None))
    database.run("alter table t alter id type numeric(12,4), alter rev type timestamp")
    project.refreshes()
    assert not project.refreshes().changed
    assert project.rows("id", "_batch") == [(1, 1), (2, 1)]


@everywhere
def test_a_primary_key_as_cursor_brings_no_row_twice_however_it_changes(project, database):
    database.run("create table t (id int primary key, v int); insert into t values (1, 0), (2, 0)")
    project.pulls("sql", table="t", cursor="id")
    project.refreshes()
    database.run("update t set v = 1; insert into t values (3, 1)")
    project.refreshes()
    assert project.rows() == [(1, 0), (2, 0), (3, 1)]


def test_a_row_that_changes_under_its_cursor_comes_with_a_note(project, database):
    step = table(project, database)
    step((1, 1), (2, 2), (3, 3))
    database.run("update t set id = 9 where id = 3")
    assert "1 row changed at the source" in step().notes[0].message
    assert (not step().changed, project.rows("id")) == (True, [(1,), (2,), (3,), (9,)])


def test_of_several_rows_of_a_key_the_one_with_the_greatest_cursor_wins(project, database):
    step = table(project, database, dataset={"load": {"key": "id"}})
    step((1, 5), (1, 3))
    step((1, 4))
    assert project.rows() == [(1, 5)]


def test_a_sqlite_column_that_an_old_row_made_text_goes_on_taking_numbers(project, database):
    step = table(project, database, look_back=0)
    step(("", 1), (7, 2))
    step((8, 3))
    assert project.rows("id") == [("",), ("7",), ("8",)]


@pytest.mark.parametrize("database", ["mysql"], indirect=True)
def test_a_cursor_that_is_no_date_is_an_invalid_row(project, database):
    table(project, database, "date")
    database.run("set sql_mode = ''; insert into t values (1, '2024-02-00')")
    assert 'row 1, column rev: "2024-02-00" is not a date' in project.refresh_fails()


@pytest.mark.parametrize("database", ["postgres", "mysql"], indirect=True)
@pytest.mark.parametrize("wider", ["double precision", "decimal(20,3)"])
def test_no_row_repeats_when_the_source_widens_a_column(project, database, wider):
    step = table(project, database)
    step((1, 1), (2, 2))
    is_postgres = database.scheme.startswith("postgres")
    database.run(f"alter table t {'alter id type' if is_postgres else 'modify id'} {wider}")
    step((3, 3))
    step((4.5, 4))
    step()
    assert project.rows("id") == [(1,), (2,), (3,), (4.5,)]


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_a_fraction_in_a_column_of_integers_widens_it(project, database):
    step = table(project, database)
    step((1, 1), (2, 2))
    step((3.5, 3))
    step()
    assert project.rows("id") == [(1,), (2,), (3.5,)]
