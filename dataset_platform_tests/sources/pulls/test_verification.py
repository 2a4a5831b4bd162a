"""A keyed pull leaves a table that equals its source."""

import json
from contextlib import closing
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from dataset_platform import ConfigError, PlatformError
from dataset_platform.loading.deliveries import reconciliation, verification
from dataset_platform.sources.pulls.key_ranges import KeyRanges
from dataset_platform.sources.sql.connector import SqlTable
from dataset_platform.store.pending_rows import PendingRows
from dataset_platform.store.snapshot import Snapshot

everywhere = pytest.mark.parametrize("database", ["sqlite", "postgres", "mysql"], indirect=True)
on_servers = pytest.mark.parametrize("database", ["postgres", "mysql"], indirect=True)
on_postgres = pytest.mark.parametrize("database", ["postgres"], indirect=True)
NEWEST = 10**6


def insert(database, *rows):
    database.run("insert into t values " + ", ".join(map(repr, rows)).replace("None", "null"))


def replica(project, database, count=3, dataset=None, **source):
    """Rows 1 to `count`, of which only the last is in the look-back."""
    database.run("create table t (id int, rev int, v varchar(40))")
    insert(database, *((n, NEWEST if n == count else n, f"v{n}") for n in range(1, count + 1)))
    declare(project, dataset, **source)
    return project.refreshes()


def declare(project, dataset=None, **source):
    dataset = dataset or {}
    load = {"key": "id"} | dataset.get("load", {})
    project.pulls("sql", dataset | {"load": load}, **{"table": "t", "cursor": "rev"} | source)


def ids(project):
    return sorted(project.column("id"))


@pytest.fixture
def fetched(monkeypatch):
    """For each fetch from a database, whether it listed only keys, and its number of rows."""
    fetches = []
    pull = SqlTable.pull

    def counting(table, options, writer):
        pull(table, options, writer)
        fetches.append(("keys" if options.columns else "rows", writer.count))

    monkeypatch.setattr(SqlTable, "pull", counting)
    return fetches


@pytest.fixture
def next_day(monkeypatch):
    """Call it to make the comparisons of the next pull due."""
    is_due = verification.is_due

    def advance():
        pull_times = []

        def once(interval, last, now):
            pull_times.append(now)
            return is_due(interval, last - timedelta(days=1) if now == pull_times[0] else last, now)

        monkeypatch.setattr(verification, "is_due", once)

    return advance


@everywhere
def test_one_commit_removes_fetches_and_reverts_and_survives_reload_and_undo(project, database):
    replica(project, database, 5)
    before = project.rows()
    database.run("delete from t where id = 1")
    database.run("update t set rev = 7, v = 'late' where id = 2")
    database.run("update t set rev = 0, v = 'restored' where id = 3")
    insert(database, (-9, 1, "missed"))
    project.refreshes()
    after = [(-9, 1, "missed"), (2, 7, "late"), (3, 0, "restored"), (4, 4, "v4"), (5, NEWEST, "v5")]
    assert (project.rows(), len(project.dataset.batches()), project.dataset.backups()) == (after, 2, [])
    files = project.stored_files()
    assert (project.refreshes().status, project.stored_files()) == ("success", files)
    project.dataset.undo()
    assert project.rows() == before
    project.refreshes()
    assert project.rows() == after
    assert project.dataset.reload().ok
    assert project.rows() == after


@pytest.mark.slow
@on_servers
def test_only_the_ranges_that_moved_cross_the_network(project, database, fetched, next_day):
    replica(project, database, 3000)
    fetched.clear()
    project.refreshes()
    assert fetched == [("rows", 1)]
    database.run("delete from t where id = 300")
    database.run("update t set rev = 1 where id = 2000")
    fetched.clear()
    project.refreshes()
    assert fetched == [("rows", 1), ("keys", 511), ("rows", 2)]

    next_day()
    project.refreshes()
    database.run("update t set v = 'silent' where id = 600")
    assert not project.refreshes().changed
    next_day()
    fetched.clear()
    assert project.refreshes().rows.updated == 1
    assert fetched == [("rows", 1), ("rows", 257)]
    assert project.dataset.verify().ok


@pytest.mark.slow
@on_postgres
def test_a_row_that_changes_back_between_two_daily_comparisons_is_found(project, database, next_day):
    replica(project, database, 3000)
    next_day()
    project.refreshes()
    database.run("update t set rev = 2 * rev, v = 'other' where id = 5")
    database.run("delete from t where id = 1000")
    project.refreshes()
    database.run("update t set rev = 5, v = 'v5' where id = 5")
    insert(database, (1000, 1000, "v1000"))
    next_day()
    project.refreshes()
    assert project.dataset.verify().ok


@pytest.mark.slow
@pytest.mark.parametrize(
    ("database", "key_type", "keys"),
    [
        ("postgres", "uuid", [f"{n:032x}" for n in range(40)]),
        ("postgres", "char(8)", ["a", "A", " b", "é😀", "it's", "x\\y", "5%", *map(str, range(33))]),
        ("postgres", "text", ["", "a ", "NULL", "n/a", " ", "a|b", "007", *map(str, range(33))]),
        ("postgres", "date", [f"{2000 + n}-01-01" for n in range(40)]),
        ("postgres", "numeric(9,2)", [n + 0.5 for n in range(40)]),
        ("postgres", "bigint", [-(2**63), 2**63 - 1, -256, -1, 0, *range(1, 36)]),
        ("mysql", "varchar(9) collate latin1_swedish_ci", ["a", "Ü", "it's", "x\\y", "5%", *map(str, range(35))]),
        ("mysql", "bigint unsigned", [2**64 - 1, 2**63, *range(38)]),
        ("mysql", "varbinary(9)", list(map(str, range(40)))),
        ("sqlite", "text collate nocase", ["a", "007", "it's", *map(str, range(37))]),
    ],
    indirect=["database"],
)
def test_any_kind_of_key_is_removed_and_fetched(project, database, key_type, keys):
    def run(sql, rows):
        with closing(database.connect()) as connection:
            placeholder = "?" if database.url.startswith("sqlite") else "%s"
            connection.cursor().executemany(sql.replace("?", placeholder), rows)
            connection.commit()

    database.run(f"create table t (k {key_type}, n int, rev int)")
    run("insert into t values (?, ?, ?)", [(key, n, 10_000 * n) for n, key in enumerate(keys)])
    declare(project, {"load": {"key": "k"}})
    project.refreshes()
    before = project.rows()
    has_checksums = Snapshot(project.table_folder).ledger.state.cursor.key_checksums is not None
    assert has_checksums == hasattr(database, "scheme")
    database.run("delete from t where n < 7")
    assert project.refreshes().rows.deleted == 7
    run("insert into t values (?, ?, ?)", [(key, n, 10_000 * n) for n, key in enumerate(keys[:7])])
    assert project.refreshes().rows.inserted == 7
    assert project.rows() == before


@pytest.mark.slow
@everywhere
def test_a_composite_key_that_is_renamed_and_prepared_follows_a_query(project, database):
    database.run("create table t (shop int, code varchar(9), rev int, v varchar(9))")
    insert(database, (1, "xxa", 1, "a"), (1, "xa", 2, "b"), (2, "xxa", 3, "c"), (2, "b", NEWEST, "d"))
    columns = {"item": {"from": "sku", "prepare": [{"regex": "^x", "with": ""}]}, "v": {"prepare": ["uppercase"]}}
    dataset = {"load": {"key": ["shop", "item"]}, "columns": columns}
    declare(project, dataset, query="select shop, code as sku, rev, v from t where v <> 'hidden'")
    project.refreshes()
    assert project.dataset.verify().ok
    database.run("update t set v = 'hidden' where rev = 1")
    insert(database, (1, "xb", 4, "e"))
    project.refreshes()
    rows = [(1, "a", "B"), (1, "b", "E"), (2, "b", "D"), (2, "xa", "C")]
    assert project.rows("shop", "item", "v") == rows
    assert project.dataset.reload().ok
    assert project.rows("shop", "item", "v") == rows


@pytest.mark.slow
@on_servers
def test_a_key_that_changes_only_its_case_or_starts_with_a_tenant_is_followed(project, database, fetched, monkeypatch):
    monkeypatch.setattr("dataset_platform.sources.sql.checksums._MAX_EVEN_ROWS", 100)
    tenant = "int(4) zerofill" if database.scheme == "mysql" else "int"
    database.run(f"create table t (tenant {tenant}, code varchar(9), rev int, primary key (tenant, code))")
    insert(database, *((n % 2, f"k{n}", 10_000 * n) for n in range(500)))
    declare(project, {"load": {"key": ["tenant", "code"]}})
    project.refreshes()
    database.run("update t set code = 'K7' where code = 'k7'")
    report = project.refreshes()
    assert (report.rows.inserted, report.rows.deleted) == (1, 1)
    assert dict(fetched)["keys"] < 5


def test_a_late_update_arrives_although_the_table_lacks_the_cursor(project, database):
    replica(project, database, dataset={"load": {"extra_columns": "ignore"}, "columns": {"id": {}, "v": {}}})
    database.run("update t set rev = 7, v = 'late' where id = 1")
    project.refreshes()
    assert project.rows()[0] == (1, "late")


def test_rows_of_files_stay_and_an_archive_keeps_all(project, database):
    replica(project, database)
    project.loads("id,rev,v\n9,1,file\n")
    database.run("delete from t where id = 1")
    project.refreshes()
    assert ids(project) == [2, 3, 9]
    declare(project, deletes="keep")
    database.run("delete from t where id = 2")
    project.refreshes()
    assert (ids(project), project.dataset.verify().ok) == ([2, 3, 9], True)


@on_postgres
def test_checksums_do_not_outlive_other_changes_of_the_rows_or_settings(project, database):
    replica(project, database, deletes="keep")
    database.run("delete from t where id = 1")
    insert(database, (4, 4, "v4"))
    project.refreshes()
    declare(project)
    project.refreshes()
    assert ids(project) == [2, 3, 4]
    assert project.dataset.reload(without=[2]).ok
    project.refreshes()
    assert ids(project) == [2, 3, 4]


def test_mode_history_closes_the_key_once_and_opens_it_again(project, database):
    replica(project, database, dataset={"load": {"mode": "history"}})
    database.run("delete from t where id = 1")
    project.refreshes()
    assert not project.refreshes().changed
    insert(database, (1, 1, "v1"))
    project.refreshes()
    history = project.rows()
    assert [valid_to is None for key, valid_to in project.rows("id", "valid_to") if key == 1] == [False, True]
    assert project.dataset.reload().ok
    assert project.rows() == history


def test_the_shrink_guard_stops_a_pull_that_removes_most_rows(project, database):
    replica(project, database, 200)
    database.run("delete from t where id < 150")
    assert "shrink the table from 200 rows to 51" in project.refresh_fails()
    insert(database, (500, NEWEST, "new"))
    report = project.refresh()
    assert (report.status, report.rows.deleted) == ("failure", 0)
    assert "t: would shrink the table from 200 rows to 52. To keep rows" in report.all_errors()[0].message
    assert project.refreshes(force=True).table_rows == 52


def test_a_removal_frees_a_unique_value_for_a_row_of_the_same_pull(project, database):
    replica(project, database, dataset={"columns": {"v": {"unique": True}}})
    database.run("update t set id = 7 where id = 1")
    project.refreshes()
    assert ids(project) == [2, 3, 7]


def test_a_table_of_an_earlier_version_is_backed_up_before_its_first_removal(project, database):
    replica(project, database, 4)
    (state,) = project.table.glob("_ledger/*.json")
    stored = json.loads(state.read_text())
    del stored["position"]["follows_deletes"]
    state.chmod(0o644)
    state.write_text(json.dumps(stored))
    insert(database, (5, NEWEST, "v5"))
    assert project.refreshes().backup is None
    database.run("delete from t where id = 1")
    assert project.refreshes().backup
    database.run("delete from t where id = 2")
    assert project.refreshes().backup is None
    assert len(project.dataset.backups()) == 1


@pytest.mark.parametrize("database", ["sqlite", "postgres"], indirect=True)
def test_rows_that_are_left_out_on_purpose_are_no_difference(project, database, fetched, next_day):
    now = datetime.now(UTC).replace(tzinfo=None, microsecond=0)
    today, old = str(now), str(now - timedelta(days=40))
    database.run("create table t (id int, rev int, v varchar(20), n varchar(9), at timestamp)")
    insert(database, (1, 1, "erased-person", "1", today), (2, 2, "expired", "1", old), (3, 3, "invalid", "x", today))
    insert(database, (4, 4, "checked", "-1", today), (5, None, "dropped", "1", today), (6, NEWEST, "kept", None, today))
    dataset = {
        "load": {"updated_at": "at", "on_invalid": "quarantine"},
        "keep": {"age": "30d"},
        "columns": {"n": {"type": "integer", "default": 0}},
        "checks": [{"column": "n", "min": 0}],
    }
    declare(project, dataset, null_cursor="drop")
    assert project.refresh().rows.rejected == 2
    project.dataset.erase("v = 'erased-person'")
    insert(database, (7, 7, "erased-person", "1", today))
    fetched.clear()
    assert project.refreshes().rows.read == 0
    assert [count for kind, count in fetched if kind == "rows"] == [1]
    assert project.dataset.verify().ok
    next_day()
    assert project.refreshes().rows.read == 0

    database.run("update t set n = '2' where id in (3, 4)")
    next_day()
    project.refreshes()
    assert (ids(project), project.holders_of("erased-person")) == ([3, 4, 6], ["erp.db"] * hasattr(database, "path"))


@pytest.mark.parametrize("steps", [[], [{"regex": "^x", "with": ""}]])
def test_an_erasure_reaches_the_key_of_a_deleted_row(project, database, steps):
    replica(project, database, dataset={"load": {"key": "v"}, "columns": {"v": {"prepare": steps}}})
    insert(database, (4, 4, "xxjo@example.com"))
    project.refreshes()
    database.run("delete from t where id in (1, 4)")
    project.refreshes()
    project.dataset.erase("id = 4")
    assert [path for path in project.holders_of("jo@example.com") if path != "erp.db"] == []
    assert project.dataset.reload().ok
    assert ids(project) == [2, 3]


def test_verify_sets_the_intervals(project, database, fetched, next_day):
    replica(project, database, verify={"keys": "6h", "values": "never"})
    database.run("delete from t where id = 1")
    database.run("update t set v = 'silent'")
    project.refreshes()
    assert ids(project) == [1, 2, 3]
    next_day()
    project.refreshes()
    assert project.rows("id", "v") == [(2, "v2"), (3, "silent")]
    declare(project, verify=False)
    next_day()
    fetched.clear()
    project.refreshes()
    assert fetched == [("rows", 1)]
    declare(project, verify={"values": "soon"})
    with pytest.raises(ConfigError, match="always, never, or a time"):
        project.refresh()


@pytest.mark.slow
def test_dsp_verify_reports_each_kind_of_difference_and_changes_nothing(project, database, monkeypatch):
    replica(project, database, 30)
    database.run("delete from t where id = 1; update t set v = null where id = 2")
    insert(database, (31, 1, "missed"))
    files = project.stored_files()
    result = project.dsp_json("verify", "d", status=1)
    assert result == {
        "dataset": "d",
        "source_rows": 30,
        "missing": {"count": 1, "keys": [{"id": "31"}]},
        "changed": {"count": 1, "keys": [{"id": "2"}]},
        "deleted": {"count": 1, "keys": [{"id": "1"}]},
        "ok": False,
    }
    monkeypatch.setattr(reconciliation, "PARTITION_ROWS", 4)
    assert (project.dataset.verify().model_dump(), project.stored_files()) == (result, files)
    project.refreshes(force=True)
    assert project.dataset.verify().ok


@on_postgres
def test_no_type_shows_a_false_difference(project, database):
    database.run(
        """create table t as select n id, n rev, 'NaN'::float8 a, 0.1::float4 b, 1.50::numeric c, array[[1, null]] d,
        '{"a": 1}'::jsonb e, '\\x00ff'::bytea f, 'infinity'::timestamptz g, null::date h, interval '1 day' i, true j,
        ' x '::text k, null::int[] l from generate_series(1, 3) n"""
    )
    declare(project, {"columns": {"e": {"type": "map<string,long>"}}}, add_columns=["loaded_at"])
    project.refreshes()
    assert project.dataset.verify().ok
    database.run("update t set d = array[[1, 2]] where id = 1")
    database.run("""update t set e = '{"a": 2}' where id = 2""")
    assert project.dataset.verify().changed.count == 2


def test_of_several_rows_for_a_key_the_highest_cursor_counts(project, database):
    replica(project, database)
    insert(database, (1, 5, "second"), (1, 0, "zeroth"))
    project.refreshes()
    assert not project.refreshes().changed
    assert project.rows()[0] == (1, 5, "second")


def test_a_range_of_integers_has_the_keys_between_its_bounds():
    keys = pl.DataFrame({"k": range(-20, 21)})
    ids_of_keys = KeyRanges(("k",), 4).ids_of(keys)
    for range_id in set(ids_of_keys):
        ((first, last),) = KeyRanges(("k",), 4, (range_id,)).bounds()
        assert keys.filter(ids_of_keys == range_id).equals(keys.filter(pl.col("k").is_between(first, last)))


@pytest.mark.parametrize(("deletes", "remaining"), [({}, [1, 2, 3]), ({"deletes": "remove"}, [2, 3])])
def test_a_rest_source_keeps_deleted_records_unless_told(project, serve, next_day, deletes, remaining):
    records = [{"id": n, "rev": 10_000 * n, "address": {"city": "Lyon"}} for n in (1, 2, 3)]
    server = serve(lambda call: [record for record in records if record["rev"] >= int(call.query.get("since", 0))])
    project.connect(type="rest", base_url=server.url)
    project.pulls("rest", {"load": {"key": "id"}}, cursor="rev", params={"since": "{cursor}"}, **deletes)
    project.refreshes()
    del records[0]
    project.refreshes()
    assert ids(project) == remaining
    records[0]["address"] = {"city": "Nice", "zip": "06000"}
    assert project.dataset.verify().changed.keys == [{"id": "2"}]
    next_day()
    assert project.refreshes().rows.updated == 1
    assert project.dataset.reload().ok
    assert (ids(project), project.dataset.verify().ok) == (remaining, True)


def test_a_record_that_one_read_skips_is_not_removed(project, serve):
    records = [{"id": n, "rev": n} for n in (1, 2, 3)]
    replies = [records, records[1:], records]
    project.connect(type="rest", base_url=serve(lambda call: replies.pop(0)).url)
    project.pulls("rest", {"load": {"key": "id"}}, cursor="rev", deletes="remove")
    project.refreshes()
    project.refreshes()
    assert (ids(project), replies) == ([1, 2, 3], [])


def test_an_erasure_does_not_take_the_absent_columns_of_a_deleted_key_for_nulls(project, database):
    replica(project, database)
    insert(database, (4, 4, None))
    database.run("delete from t where id = 1")
    project.refreshes()
    project.dataset.erase("v is null")
    assert project.dataset.reload().ok
    assert ids(project) == [2, 3]
    insert(database, (1, 1, "back"))
    project.refreshes()
    assert ids(project) == [1, 2, 3]


@pytest.mark.parametrize("database", ["mysql"], indirect=True)
def test_mysql_has_checksums_for_values_of_any_type(project, database):
    columns = "id int, rev int, b blob, j json, f float, bits bit(3), e enum('é'), at timestamp(6) null, p point"
    database.run(f"create table t ({columns})")
    database.run("insert into t values (1, 1, x'ff', '[1]', 0.1, 5, 'é', now(6), point(1, 2))")
    declare(project, verify={"values": "always"})
    project.refreshes()
    project.refreshes()
    assert Snapshot(project.table_folder).ledger.state.cursor.value_checksums
    database.run("update t set b = x'fe'")
    assert project.refreshes().rows.updated == 1


@pytest.mark.parametrize("database", ["sqlite", "postgres"], indirect=True)
def test_a_source_without_any_row_empties_no_table_unless_allowed(project, database):
    replica(project, database)
    project.loads("id,rev,v\n9,1,file\n")
    project.refreshes()
    database.run("delete from t")
    assert "load.allow_empty" in project.refresh_fails()
    assert project.refreshes(force=True).table_rows == 1
    insert(database, *((n, n, "") for n in range(10, 210)))
    declare(project, {"load": {"allow_empty": True}})
    project.refreshes()
    database.run("delete from t")
    assert project.refreshes().table_rows == 1


def test_a_key_that_the_stored_rows_lack_is_refused_and_both_fixes_work(project, database):
    replica(project, database)
    database.run("alter table t rename id to number; delete from t where number = 1")
    declare(project, {"load": {"key": "number"}})
    assert "load.key has number, and stored rows have no value in it" in project.refresh_fails()
    declare(project, {"columns": {"id": {"from": ["id", "number"]}}})
    assert (project.refreshes().status, ids(project)) == ("success", [2, 3])
    declare(project, {"load": {"key": "number"}})
    project.refreshes(full=True)
    assert project.rows("number") == [(2,), (3,)]


def test_an_upsert_without_a_cursor_keeps_deleted_rows_which_are_no_difference(project, database):
    replica(project, database, dataset={"load": {"mode": "upsert"}}, cursor=None)
    database.run("delete from t where id = 1")
    project.refreshes()
    assert (ids(project), project.dataset.verify().ok) == ([1, 2, 3], True)


def test_a_data_file_with_deletes_and_updates_is_written_once(project, database, monkeypatch):
    monkeypatch.setattr("dataset_platform.store.pending_commit.TARGET_FILE_BYTES", 1)
    replica(project, database, 5)
    for first in (10, 20):
        insert(database, (first, first, "a"), (first + 1, first, "b"))
        project.refreshes()
    written = []
    write_file = PendingRows.write_file
    monkeypatch.setattr(PendingRows, "write_file", lambda self, rows: written.append(rows) or write_file(self, rows))
    database.run("delete from t where id in (1, 10, 20); update t set rev = 99, v = 'new' where id in (2, 11)")
    project.refreshes()
    assert sorted(pl.concat(written)["id"]) == ids(project) == [2, 3, 4, 5, 11, 21]
    assert project.dataset.verify().ok


@pytest.mark.parametrize("database", ["sqlite", "postgres"], indirect=True)
def test_insert_new_fetches_missed_keys_but_none_of_a_deleted_batch(project, database):
    replica(project, database, dataset={"load": {"mode": "insert_new"}})
    database.run("delete from t where id = 1; update t set rev = 7, v = 'later' where id = 2")
    insert(database, (4, 4, "first"), (4, 5, "second"))
    assert project.dataset.verify().missing.keys == [{"id": "4"}]
    project.refreshes()
    assert project.rows("id", "v") == [(1, "v1"), (2, "v2"), (3, "v3"), (4, "first")]
    project.dataset.delete_batches(1)
    insert(database, (5, 3 * NEWEST, "v5"))
    project.refreshes()
    insert(database, (6, 2 * NEWEST, "missed"), (7, 2, "among the deleted"))
    assert project.dataset.verify().missing.count == 2
    project.refreshes()
    assert (ids(project), project.dataset.verify().ok) == ([4, 5, 6, 7], True)
    project.refreshes(to=1)
    project.refreshes(force=True)
    assert ids(project) == [4, 5, 6, 7]


@pytest.mark.parametrize("removal", ["erasure", "deletion"])
def test_more_missing_rows_than_have_left_the_table_fail_the_pull(project, database, removal):
    if removal == "erasure":
        replica(project, database, dataset={"load": {"key": []}})
        assert project.dataset.erase("id = 1").ok
        declare(project)
    else:
        replica(project, database, dataset={"load": {"mode": "insert_new"}})
        project.dataset.delete_batches(1)
        project.refreshes()
        insert(database, (8, 2 * NEWEST, "v8"))
        project.dataset.delete_batches(project.refreshes().files[0].batch)
    remaining = ids(project)
    insert(database, (4, 2, "missed"))
    with pytest.raises(PlatformError, match="missed at least 1 of them"):
        project.dataset.verify()
    assert "missed at least 1 of them" in project.refresh_fails()
    project.refreshes(force=True)
    insert(database, (5, 2, "missed later"))
    project.refreshes()
    assert ids(project) == [*remaining, 5]


@pytest.mark.parametrize("origin", ["an earlier version", "a table without a key"])
def test_rows_of_an_erasure_that_blocked_no_keys_do_not_return(project, database, origin):
    has_key = origin == "an earlier version"
    replica(project, database, dataset=None if has_key else {"load": {"key": []}})
    insert(database, (0, None, "undated"))
    project.refreshes()
    assert project.dataset.erase("id < 2").ok
    for path in project.table.glob("_ledger/*.json") if has_key else ():
        state = json.loads(path.read_text())
        del state["blocklist"], state["position"]["compared_at"]
        path.chmod(0o644)
        path.write_text(json.dumps(state))
    declare(project)
    assert "blocked no keys" in project.refreshes().notes[0].message
    insert(database, (4, 3 * NEWEST, "v4"))
    project.refreshes()
    insert(database, (5, 2 * NEWEST, "missed"), (6, 1, "among the erased"))
    project.refreshes()
    assert ids(project) == [2, 3, 4, 5, 6]
    project.refreshes(force=True)
    assert (ids(project), project.dataset.verify().ok) == ([2, 3, 4, 5, 6], True)


@pytest.mark.parametrize("force", [False, True], ids=["keys", "values"])
@pytest.mark.parametrize("value", ["bad", "too long", "v4"], ids=["check", "constraint", "unique"])
def test_a_quarantined_row_whose_cursor_went_back_keeps_its_stored_version(project, database, value, force):
    dataset = {
        "load": {"on_invalid": "quarantine"},
        "columns": {"v": {"max_length": 4, "unique": True}},
        "checks": [{"column": "v", "pattern": "^[^b]*$"}],
    }
    replica(project, database, 5, dataset)
    database.run(f"update t set rev = 0, v = '{value}' where id = 1; update t set rev = 0, v = 'ok' where id = 2")
    database.run("delete from t where id = 3")
    report = project.refresh(force=force)
    assert (report.rows.rejected, report.rows.skipped, len(report.all_errors())) == (1, 0, 1)
    assert len(project.dataset.status()) == 1
    rows = [(1, 1, "v1"), (2, 0, "ok"), (4, 4, "v4"), (5, NEWEST, "v5")]
    assert project.rows() == rows
    assert project.refreshes(force=True).rows.read == 0
    project.dataset.reload()
    assert project.rows() == rows
    database.run("update t set v = 'good' where id = 1")
    project.refreshes(force=True)
    assert (project.rows()[0], project.dataset.status()) == ((1, 0, "good"), [])


def test_a_stored_version_that_stays_keeps_its_unique_value(project, database):
    columns = {"v": {"max_length": 4, "unique": True}}
    replica(project, database, dataset={"load": {"on_invalid": "quarantine"}, "columns": columns})
    before = project.rows()
    database.run("update t set rev = 0, v = 'too long' where id = 1; update t set rev = 0, v = 'v1' where id = 2")
    assert (project.refresh().rows.rejected, project.rows()) == (2, before)
    assert project.refreshes(force=True).rows.read == 0
    assert project.dataset.verify().ok
