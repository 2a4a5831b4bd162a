"""A table follows the columns of its database."""

from datetime import UTC, datetime
from decimal import Decimal

import polars as pl
import pytest

from dataset_platform.store import pending_commit
from dataset_platform_tests.sources.conftest import database, sqlite  # noqa: F401

LOADS = {
    "append": {},
    "upsert": {"key": "id"},
    "insert_new": {"key": "id", "mode": "insert_new"},
    "history": {"key": "id", "mode": "history"},
}
in_every_mode = pytest.mark.parametrize("mode", LOADS)


@pytest.fixture
def server(database):  # noqa: F811
    return database


def start(project, server, mode, **dataset):
    server.run("create table t (id int, rev int, v text); insert into t values (1, 1, 'a'), (2, 9000, 'b')")
    project.pulls("sql", {"load": LOADS[mode], **dataset}, table="t", cursor="rev")
    project.refreshes()


def changes(report):
    return sorted((change.kind, change.column) for file in report.files for change in file.schema_changes)


def current(project, *columns):
    rows = project.frame()
    if "valid_to" in rows.columns:
        rows = rows.filter(pl.col("valid_to").is_null())
    return rows.sort("id").select(columns).rows()


@in_every_mode
def test_a_new_column_comes_with_its_values_for_the_old_rows(project, server, mode):
    start(project, server, mode)
    server.run("alter table t add tier text; insert into t values (3, 9000, 'c', ''); update t set tier = 't' || id")
    report = project.refreshes()
    assert (report.status, changes(report)) == ("success", [("new", "tier")])
    assert not project.refreshes().changed
    expected = [(1, "t1"), (2, "t2"), (3, "t3")]
    assert project.rows("id", "tier") == expected
    assert project.dataset.undo().ok and project.refreshes().changed
    assert project.dataset.reload().ok
    assert project.rows("id", "tier") == expected
    project.assert_consistent()


@in_every_mode
def test_a_renamed_column_is_reported_and_an_updated_table_keeps_no_stale_values(project, server, mode):
    start(project, server, mode)
    server.run("alter table t rename v to w; insert into t values (3, 9000, 'c')")
    assert changes(project.refreshes()) == [("missing", "v"), ("new", "w")]
    assert not project.refreshes().changed
    old = [None, None] if mode in ("upsert", "history") else ["a", "b"]
    for _ in range(2):
        assert current(project, "v", "w") == list(zip([*old, None], "abc", strict=True))
        assert project.dataset.reload().ok
    if mode == "history":
        assert {"a", "b"} <= set(project.column("v"))


@in_every_mode
def test_a_dropped_column_is_reported_although_no_row_is_new(project, server, mode):
    start(project, server, mode)
    server.run("alter table t drop v")
    assert changes(project.refreshes()) == [("missing", "v")]
    server.run("insert into t values (3, 9000)")
    assert changes(project.refreshes()) == []
    assert current(project, "id") == [(1,), (2,), (3,)]


def test_the_rename_of_a_declared_column_waits_for_its_mapping(project, server):
    start(project, server, "upsert", columns={"v": {"type": "string"}})
    server.run("alter table t rename v to w")
    assert "looks like a rename" in project.refresh_fails()
    project.pulls("sql", {"load": {"key": "id"}, "columns": {"v": {"from": ["v", "w"]}}}, table="t", cursor="rev")
    project.refreshes()
    assert project.rows() == [(1, 1, "a"), (2, 9000, "b")]


def test_equal_rows_each_get_their_own_value_and_a_deleted_one_stays(project, server):
    start(project, server, "append")
    server.run("insert into t values (2, 9000, 'b'), (2, 9000, 'b')")
    project.refreshes()
    server.run("delete from t where id = 1; alter table t add n int; insert into t values (2, 9000, 'b', 0)")
    server.run("update t set n = rowid")
    project.refreshes()
    assert project.rows("id", "n") == [(1, None), (2, 2), (2, 3), (2, 4), (2, 5)]


def test_a_schema_sync_brings_no_erased_row_back(project, server):
    start(project, server, "append")
    server.run("insert into t values (3, 20000, 'secret-name'), (4, 30000, 'd')")
    project.refreshes()
    assert project.dataset.erase("id = 3").ok
    server.run("alter table t add n int default 7")
    project.refreshes()
    assert (project.rows("id", "n"), project.holders_of("secret-name")) == ([(1, 7), (2, 7), (4, 7)], ["erp.db"])


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_a_text_column_takes_the_numbers_that_the_source_has_made_of_it(project, server):
    start(project, server, "upsert")
    server.run("alter table t alter v type int using id; update t set rev = 9001")
    project.refreshes()
    assert project.rows("v") == [("1",), ("2",)]


def test_rows_are_matched_across_partitions_and_data_files(project, server, monkeypatch):
    monkeypatch.setattr("dataset_platform.loading.row_matching.PARTITION_ROWS", 3)
    start(project, server, "append")
    for _ in range(3):
        server.run("insert into t values (2, 9000, 'b'), (3, 9000, 'c'), (2, 9000, 'b')")
        project.refreshes()
    server.run("alter table t add n int; update t set n = rowid")
    project.refreshes()
    assert project.rows("n", "id") == list(enumerate([1, 2, *[2, 3, 2] * 3], 1))


def test_a_rejected_pull_takes_its_schema_sync_with_it(project, server):
    start(project, server, "upsert")
    server.run("alter table t add n int default 7; insert into t values (null, 9001, 'c', 7)")
    project.refresh_fails()
    assert "n" not in project.types()


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
@pytest.mark.parametrize("mode", [*LOADS, "replace"])
def test_types_follow_when_postgresql_widens_them(project, server, mode):
    server.run("""create table t (id int, rev date, n int, price numeric(5,2), x real, at timestamp, flag bool);
        insert into t values (1, '2020-01-01', 1, 1.5, 0.1, '2025-01-01 10:00', true),
            (2, '2025-01-01', 2, 2, 2, null, null)""")
    project.pulls("sql", {"load": LOADS.get(mode, {})}, table="t", **({"cursor": "rev"} if mode in LOADS else {}))
    project.refreshes()
    server.run("""set timezone = 'Asia/Tokyo'; alter table t alter id type text, alter rev type timestamp,
        alter n type bigint, alter price type numeric(12,4), alter x type float8, alter at type timestamptz,
        alter flag type int using flag::int; insert into t (id, rev) values ('A-3', '2025-01-01')""")
    assert {kind for kind, _ in changes(project.refreshes())} == {"widened"}
    assert not project.refreshes().changed
    first = ("1", datetime(2020, 1, 1), 1, Decimal("1.5"), 0.10000000149011612, datetime(2025, 1, 1, 1, tzinfo=UTC), 1)
    types = ["string", "timestamp", "long", "decimal(12,4)", "double", "timestamp_tz", "integer"]
    assert project.dataset.erase("id = '2'").ok
    for _ in range(2):
        assert (project.rows()[0][:7], project.rows("id")) == (first, [("1",), ("A-3",)])
        assert list(project.types().values())[:7] == types
        assert project.dataset.reload().ok


@pytest.mark.parametrize("database", ["mysql", "sqlite"], indirect=True)
def test_a_number_that_becomes_text_follows_unless_its_type_is_declared(project, server):
    start(project, server, "upsert", columns={"id": {"type": "long"}})
    server.run("""alter table t rename to old; create table t (id varchar(9), rev int, v text);
        insert into t select * from old; insert into t values ('A-3', 9001, 'c'); delete from t where id = '2'""")
    assert '"A-3" is not a long' in project.refresh_fails()
    project.pulls("sql", {"load": {"key": "id"}}, table="t", cursor="rev")
    project.refreshes()
    assert project.rows("id") == [("1",), ("A-3",)]


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
@pytest.mark.parametrize("key", [["id"], ["id", "v"], ["v"]])
@pytest.mark.parametrize("switch", ["on", "off"])
def test_a_first_pull_keeps_one_row_per_key_on_either_path(project, server, monkeypatch, key, switch):
    monkeypatch.setenv("DSP_FAST_PATHS", switch)
    server.run("create table t (id int, rev int, v text); insert into t values (2, 5, 'a'), (1, 1, 'b'), (2, 3, 'c')")
    project.pulls("sql", {"load": {"key": key}}, table="t", cursor="rev")
    project.refreshes()
    assert project.rows("v") == [("a",), ("b",), ("c",)][: 2 if key == ["id"] else 3]


@pytest.mark.slow
def test_a_large_table_is_filled_in_shares_of_its_data_files(project, server, monkeypatch):
    monkeypatch.setattr("dataset_platform.store.partitions.PARTITION_BYTES", 100)
    monkeypatch.setattr(pending_commit, "TARGET_FILE_BYTES", 1)
    checks = [{"column": "id", "min": 0}]
    start(project, server, "upsert", checks=checks)
    for first in (7, 3, 5):
        server.run(f"insert into t values ({first}, 9000, 'c'), ({first + 1}, 9000, 'd')")
        project.refreshes()
    server.run("insert into t values (3, 8000, 'older'); alter table t add tier text; update t set tier = v || id")
    assert project.refreshes().rows.updated == 8
    tiers = [(tier,) for tier in ("a1", "b2", "c3", "d4", "c5", "d6", "c7", "d8")]
    assert current(project, "tier") == tiers
    assert project.dataset.reload().ok
    assert current(project, "tier") == tiers
