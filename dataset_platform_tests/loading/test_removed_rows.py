"""Rows that a pull removes reach derived datasets and sinks, and nothing is rebuilt where a key finds them."""

import pytest
import yaml

from dataset_platform import ConfigError
from dataset_platform.store.vacuum import vacuum_to_latest
from dataset_platform_tests.sinks.conftest import SqliteFile, database, sqlite  # noqa: F401
from dataset_platform_tests.sinks.pushing import notes, problems, pushes, rows

UPSERT = {"mode": "upsert", "key": "id"}
SOURCE = {"type": "sql", "connection": "source", "table": "s", "cursor": "rev"}


class Replica:
    """The dataset `d`, which follows a table with the ids 1 to 6. `v` is ten times the id."""

    def __init__(self, project, dataset):
        self.project = project
        self.source = SqliteFile(project.root / "source.db")
        self.source.run("create table s(id integer primary key, v integer, code text, rev integer)")
        platform = yaml.safe_load((project.root / "platform.yaml").read_text())
        platform["connections"]["source"] = {"type": "sql", "url": "sqlite:///source.db"}
        platform["masking"] = {"m": {"key": "${MASK_KEY}", "columns": {"code": "hash"}, "include": "v < 100"}}
        project.write("platform.yaml", yaml.safe_dump(platform))
        project.write(".env", f"MASK_KEY={32 * 'k'}")
        project.declare(source=SOURCE, **{"load": UPSERT} | dataset)
        self.change("insert into s values " + ", ".join(f"({n}, {10 * n}, 'c{n}', {n})" for n in range(1, 7)))

    def change(self, *statements):
        for statement in statements:
            self.source.run(statement)
        self.project.refreshes()

    def delete(self, *ids):
        self.change(*(f"delete from s where id = {number}" for number in ids))


def derive(project, sql, name="e", load=UPSERT, upstream="d", **settings):
    source = {"type": "query", "sql": sql} if isinstance(sql, str) else sql
    derived = project.other(name)
    derived.declare(source=source | {"inputs": {upstream: {"rows": "new"}}}, load=load, **settings)
    derived.refreshes()
    return derived


def follows(derived, read=0):
    report = derived.refreshes()
    assert "rebuilt" not in notes(report)
    assert report.rows.read == read
    return report


def sink(mode="replace", **settings):
    return {"sinks": {"s": {"connection": "c", "table": "t", "mode": mode, **settings}}}


def sends(project, *, read, deleted):
    report = pushes(project)
    assert (report.rows.read, report.rows.deleted) == (read, deleted), notes(report)


def ids(project):
    return sorted(project.column("id"))


@pytest.mark.slow
def test_a_pull_that_only_removes_passes_through_filters_and_a_chain_to_a_sink(project, sqlite):  # noqa: F811
    project.connect(type="sql", url=sqlite.url)
    replica = Replica(project, {})
    first = derive(project, "select id, v from d where v > 10")
    second = derive(project, "select id, v + 1 as w from e", "f", upstream="e", **sink())
    pushes(second)
    replica.delete(1, 3)
    assert (follows(first).rows.deleted, follows(second).rows.deleted) == (1, 1)
    sends(second, read=0, deleted=1)
    assert rows(sqlite) == second.rows() == [(2, 21), (4, 41), (5, 51), (6, 61)]


@pytest.mark.slow
def test_a_consumer_that_lags_gets_the_net_result_of_several_pulls(project):
    replica = Replica(project, {})
    derived = derive(project, "select id, unnest([1, 2]) as n, v from d", load={"mode": "upsert", "key": ["id", "n"]})
    replica.change("delete from s where id in (1, 2)", "insert into s values (7, 70, 'c7', 7)")
    replica.change("delete from s where id in (3, 7)", "insert into s values (2, 21, 'c2', 8)")
    follows(derived, read=2)
    assert derived.rows() == [(key, n, v) for key, v in ((2, 21), (4, 40), (5, 50), (6, 60)) for n in (1, 2)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "is_rebuilt"), [("d.select('id', 'v')", False), ("d.select(id=7 - pl.col('id'))", True)]
)
def test_a_function_follows_if_it_copies_the_key(project, code, is_rebuilt):
    replica = Replica(project, {})
    project.write("code.py", f"import polars as pl\ndef build(d): return {code}")
    derived = derive(project, {"type": "python", "function": "code.py:build"})
    replica.delete(2)
    assert ("rebuilt" in notes(derived.refreshes())) == is_rebuilt
    assert ids(derived) == ([1, 2, 3, 4, 6] if is_rebuilt else [1, 3, 4, 5, 6])


@pytest.mark.slow
def test_each_kind_of_consumer_follows_in_its_own_way(project):
    replica = Replica(project, {})
    log = derive(project, "select id from d", "log", {"mode": "append"})
    history = derive(project, "select id, v from d", "versions", {"mode": "history", "key": "id"})
    other_key = derive(project, "select code from d", "codes", {"mode": "upsert", "key": "code"})
    masked = project.other("masked")
    masked.declare(source={"type": "masked", "dataset": "d", "rule": "m"})
    masked.refreshes()
    replica.delete(2)
    follows(log)
    assert ids(log) == [1, 2, 3, 4, 5, 6]
    follows(history)
    assert [key for key, end in history.rows("id", "valid_to") if end] == [2]
    assert "rebuilt" in notes(other_key.refreshes())
    assert sorted(other_key.column("code")) == ["c1", "c3", "c4", "c5", "c6"]
    masked.refreshes()
    assert ids(masked) == [1, 3, 4, 5, 6]


@pytest.mark.slow
def test_consumers_stay_right_through_undo_reload_and_a_vacuum(project, sqlite):  # noqa: F811
    project.connect(type="sql", url=sqlite.url)
    replica = Replica(project, sink())
    derived = derive(project, "select id, v from d")
    pushes(project)

    def catch_up(expected, *, is_incremental):
        assert ("rebuilt" not in notes(derived.refreshes())) == is_incremental
        assert ("Everything was sent" not in notes(pushes(project))) == is_incremental
        assert ids(project) == ids(derived) == [key for (key,) in rows(sqlite, "id")] == expected

    replica.delete(1)
    assert project.dataset.undo().ok
    catch_up([1, 2, 3, 4, 5, 6], is_incremental=True)
    project.refreshes()
    catch_up([2, 3, 4, 5, 6], is_incremental=True)
    assert project.dataset.undo().ok
    catch_up([1, 2, 3, 4, 5, 6], is_incremental=False)
    project.refreshes()
    assert project.dataset.reload().ok
    catch_up([2, 3, 4, 5, 6], is_incremental=False)
    replica.delete(2)
    catch_up([3, 4, 5, 6], is_incremental=True)
    replica.delete(3)
    vacuum_to_latest(project.table_folder)
    catch_up([4, 5, 6], is_incremental=False)


@pytest.mark.slow
def test_a_sink_deletes_the_removed_keys(project, database):  # noqa: F811
    replica = Replica(project, sink() | {"load": {"key": ["code", "id"]}})
    pushes(project)
    replica.change("delete from s where id in (1, 2)", "update s set v = 0, rev = 9 where id = 3")
    sends(project, read=1, deleted=2)
    assert rows(database, "id, v") == [(3, 0), (4, 40), (5, 50), (6, 60)]


@pytest.mark.slow
def test_a_sink_deletes_masked_keys_and_those_that_leave_its_filter(project, sqlite):  # noqa: F811
    project.connect(type="sql", url=sqlite.url)
    replica = Replica(project, sink(rule="m", key="code") | {"load": {"key": "code"}})
    pushes(project)
    replica.change("delete from s where id = 1", "update s set v = 100, rev = 9 where id = 2")
    sends(project, read=0, deleted=2)
    assert rows(sqlite, "id") == [(3,), (4,), (5,), (6,)]


@pytest.mark.slow
def test_a_diverged_table_loses_removed_keys_only_if_the_sink_created_it(project, sqlite):  # noqa: F811
    project.connect(type="sql", url=sqlite.url, allow_overwrite=True)
    sqlite.run("create table theirs(id integer, v integer, code text, rev integer)")
    sinks = sink("merge")
    sinks["sinks"]["theirs"] = {"connection": "c", "table": "theirs", "mode": "merge"}
    replica = Replica(project, sinks)
    pushes(project)
    assert project.dataset.push("theirs").ok
    sqlite.run("insert into t(id) values (99)")
    pushes(project)
    replica.delete(1)
    sends(project, read=0, deleted=1)
    assert rows(sqlite, "id") == [(2,), (3,), (4,), (5,), (6,), (99,)]
    report = project.dataset.push("theirs")
    assert "keeps rows from before, although rows of the dataset were removed" in notes(report)
    assert (report.rows.read, sqlite.run("select count(*) from theirs"), problems(project)) == (0, [(6,)], ["stale"])
    assert "set sinks.theirs.mode: replace" in notes(report)
    sinks["sinks"]["theirs"]["mode"] = "replace"
    project.declare(source=SOURCE, load=UPSERT, **sinks)
    assert project.dataset.push("theirs").ok
    assert (sqlite.run("select count(*) from theirs"), problems(project)) == ([(5,)], [])


@pytest.mark.slow
def test_a_closed_key_of_a_history_reaches_both_kinds_of_consumer(project, sqlite):  # noqa: F811
    project.connect(type="sql", url=sqlite.url)
    replica = Replica(project, sink("merge") | {"load": {"mode": "history", "key": "id"}})
    current = derive(project, "select id, v from d where valid_to is null")
    pushes(project)
    replica.change("delete from s where id = 1", "update s set v = 0, rev = 9 where id = 2")
    follows(current, read=1)
    assert current.rows() == [(2, 0), (3, 30), (4, 40), (5, 50), (6, 60)]
    sends(project, read=3, deleted=0)
    assert sqlite.run("select id, v from t where valid_to is not null order by 1") == [(1, 10), (2, 20)]
    assert len(rows(sqlite)) == 7


@pytest.mark.slow
def test_an_erasure_reaches_a_removed_row_that_consumers_still_have(project, sqlite):  # noqa: F811
    project.connect(type="sql", url=sqlite.url)
    replica = Replica(project, sink())
    replica.change("update s set code = 'forget-me', rev = 9 where id = 2")
    log = derive(project, "select id, code from d", "log", {"mode": "append"})
    lagging = derive(project, "select id, code from d")
    pushes(project)
    replica.delete(2)
    follows(log)
    report = project.dataset.erase("code = 'forget-me'")
    assert report.ok, report.errors
    assert ids(log) == ids(lagging) == [key for (key,) in rows(sqlite, "id")] == [1, 3, 4, 5, 6]
    assert [path for path in project.holders_of("forget-me") if not path.endswith(".db")] == []


@pytest.mark.slow
def test_rows_that_expire_beside_a_removal_stay_downstream(project):
    recent = "2999-01-01 00:00:00"
    replica = Replica(project, {})
    replica.source.run("alter table s add seen timestamp")
    replica.change(f"update s set seen = iif(id = 1, '2000-01-01 00:00:00', '{recent}'), rev = rev + 10")
    derived = derive(project, "select id from d")
    settings = yaml.safe_load((project.root / "datasets/d.yaml").read_text())
    project.declare(**settings | {"load": UPSERT | {"updated_at": "seen"}, "keep": {"age": "1y"}})
    replica.delete(2)
    follows(derived)
    assert (ids(project), ids(derived)) == ([3, 4, 5, 6], [1, 3, 4, 5, 6])


def set_rule(project, **rule):
    platform = yaml.safe_load((project.root / "platform.yaml").read_text())
    platform["masking"]["m"] = {"key": "${MASK_KEY}", **rule}
    project.write("platform.yaml", yaml.safe_dump(platform))


@pytest.mark.slow
@pytest.mark.parametrize("key", ["id", "code"])
def test_an_incremental_masked_dataset_always_equals_one_that_is_rebuilt(project, sqlite, key):  # noqa: F811
    project.connect(type="sql", url=sqlite.url)
    load = {"mode": "upsert", "key": key}
    replica = Replica(project, {"load": load})
    source = {"type": "masked", "dataset": "d", "rule": "m"}
    masked, whole = project.other("e"), project.other("f")
    masked.declare(source=source | {"rows": "new"}, load=load)
    whole.declare(source=source)

    def refresh():
        report = masked.refreshes()
        whole.refreshes()
        assert masked.rows() == whole.rows()
        return "rebuilt" if "rebuilt" in notes(report) else (report.rows.read, report.rows.deleted)

    refresh()
    replica.change("delete from s where id = 1", "update s set v = 60 * (id - 1), rev = 9 where id in (2, 3)")
    assert refresh() == (1, 2)
    batches = masked.dataset.batches()
    assert (refresh(), masked.dataset.batches()) == ((0, 0), batches)
    project.dataset.undo()
    assert refresh() == "rebuilt"
    tags = {"email": "redact", "unclassified": "keep"}
    set_rule(project, columns={"code": "hash"}, tags=tags)
    replica.change("alter table s add note text", "update s set note = 'plain', rev = 10")
    assert refresh() == "rebuilt"
    replica.change("update s set note = id || '@example.com', rev = 11 where id > 2")
    assert refresh() == "rebuilt"
    assert "plain" not in masked.column("note")
    assert project.dataset.erase(where="id = 4").ok
    assert ids(masked) == [2, 3, 5, 6]

    masked.declare(source=source | {"rows": "new"}, load=load | {"key": "rev"})
    with pytest.raises(ConfigError, match=f"must be that of d: {key}"):
        _ = masked.dataset
    set_rule(project, columns={"code": "hash"}, limit=3)
    with pytest.raises(ConfigError, match="the rule has a limit"):
        _ = masked.dataset
