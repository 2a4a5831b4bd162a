import pytest

from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform_tests.sinks.pushing import REPLACE, UPSERT, allow_overwrite, declare, fails, notes, pushes, rows

on_sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)
A, B = "id,v\n1,a\n", "id,v\n2,b\n"


@pytest.mark.slow
def test_a_replace_follows_its_dataset_and_sends_only_what_it_must(project, database):
    declare(project, dataset=UPSERT)
    project.loads("id,v\n1,a\n2,b\n")
    assert pushes(project).rows.inserted == 2
    assert pushes(project).rows.read == 0
    project.loads("id,v,w\n2,B,x\n3,c,y\n")
    sent = pushes(project).rows
    assert (sent.read, sent.updated, sent.inserted, sent.deleted) == (2, 1, 1, 0)
    assert rows(database) == [(1, "a", None), (2, "B", "x"), (3, "c", "y")]
    project.dataset.undo()
    assert "was undone" in notes(pushes(project))
    assert rows(database) == [(1, "a"), (2, "b")]
    declare(project, dataset=UPSERT | {"columns": {"id": {"type": "string"}}})
    project.loads("id,v\nx,z\n")
    pushes(project)
    assert rows(database) == [("1", "a"), ("2", "b"), ("x", "z")]
    assert database.run("select count(*) from _dsp_sinks") == [(1,)]


def test_a_table_that_was_emptied_or_dropped_is_filled_again(project, database):
    declare(project, "append")
    project.loads(A)
    pushes(project)
    for damage in ("delete from t", "drop table t"):
        database.run(damage)
        pushes(project)
        assert rows(database) == [(1, "a")]


def test_a_table_of_someone_else_is_replaced_only_if_the_connection_allows_it(project, database):
    declare(project)
    project.loads(A)
    pushes(project)
    database.run("drop table t")
    database.run("create table t (id integer, own text)")
    database.run("insert into t values (7, 'theirs')")
    assert "connections.c.allow_overwrite" in fails(project)
    assert "allow_overwrite" in fails(project, full=True)
    assert rows(database) == [(7, "theirs")]
    project.connect(type="sql", url=database.url, allow_overwrite=True)
    pushes(project)
    assert rows(database) == [(1, None, "a")]


def test_update_and_merge_leave_other_rows_and_columns_alone(project, database):
    allow_overwrite(project, database)
    database.run("create table t (id integer primary key, v varchar(9), own text)")
    database.run("insert into t values (1, 'old', 'x'), (7, 'theirs', 'y')")
    declare(project, "update", key="id")
    project.loads("id,v\n1,first\n2,b\n")
    project.loads(A)
    pushes(project, "warning")
    assert rows(database) == [(1, "a", "x"), (7, "theirs", "y")]
    declare(project, "merge", key="id")
    pushes(project, "warning")
    assert rows(database) == [(1, "a", "x"), (2, "b", None), (7, "theirs", "y")]
    project.loads("id,v,w\n2,B,1\n")
    assert "no column w" in fails(project)


@pytest.mark.parametrize("database", ["sqlite", "postgres", "mysql", "mariadb"], indirect=True)
def test_keys_that_differ_in_case_or_spaces_stay_apart(project, database):
    declare(project, "merge", {"source": {"format": {"trim": False}}}, key="k")
    for n, key in enumerate(["e", "E", "é", "e "]):
        project.loads(f'k,n\n"{key}",{n}\n')
        pushes(project)
    assert rows(database, "n, k") == [(0, "e"), (1, "E"), (2, "é"), (3, "e ")]


def test_a_collation_that_would_merge_keys_is_refused(project, database):
    if database.scheme == "postgresql":
        database.run("create collation nocase (provider = icu, locale = 'und-u-ks-level2', deterministic = false)")
    kind = "varchar(9)" if database.scheme == "mysql" else "text collate nocase"
    database.run(f"create table t (k {kind} primary key, n bigint)")
    database.run("insert into t values ('e', 0)")
    allow_overwrite(project, database)
    declare(project, "merge", key="k")
    project.loads("k,n\nE,1\n")
    assert "rows would be merged" in fails(project)
    assert rows(database) == [("e", 0)]


def test_a_column_that_would_change_a_value_is_refused(project, database):
    declare(project, "append", {"columns": {"d": {"type": "decimal(30,2)"}}})
    project.loads("d,code,at\n1234567890123456789.25,007,2024-01-02 03:04:05.5\n")
    narrow = {"d": "decimal(30,1)", "code": "integer", "at": "timestamp(0)"}
    for name, kind in list(narrow.items())[: 2 if database.scheme == "sqlite" else 3]:
        database.run(f"create table t ({name} {kind})")
        declare(project, "append", {"columns": {"d": {"type": "decimal(30,2)"}}}, columns=name)
        assert "would " in fails(project), name
        assert rows(database) == []
        database.run("drop table t")


@on_sqlite
@pytest.mark.parametrize(("text", "words"), [("id,v\n1,a\n1,b\n", "share their id"), ("id,v\n,a\n1,b\n", "no value")])
def test_repeated_and_null_keys_are_refused(project, database, text, words):
    declare(project, "merge", key="id")
    project.loads(text)
    assert words in fails(project)
    assert database.run("select name from sqlite_master where name = 't'") == []


@on_sqlite
def test_an_append_collects_deliveries_and_is_stale_after_a_change_of_its_settings(project, database):
    declare(project, "append", REPLACE)
    for text in (A, B):
        project.loads(text)
        pushes(project)
    project.dataset.undo()
    assert pushes(project).rows.read == 0
    declare(project, "append", REPLACE, columns=["v", "id"])
    assert "is stale: its mode, columns, key or rule have changed" in fails(project)
    assert "keeps rows from before" in notes(pushes(project, "warning", force=True))
    assert rows(database) == [(1, "a"), (2, "b")]
    pushes(project, full=True)
    assert rows(database) == [(1, "a")]


@pytest.mark.slow
@on_sqlite
@pytest.mark.parametrize(("mode", "kept"), [("replace", [2]), ("append", [1, 2]), ("merge", [1, 2])])
def test_expired_rows_leave_only_a_replace(project, database, mode, kept):
    declare(project, mode, {"keep": {"batches": 1}}, key="id")
    for text in (A, B):
        project.loads(text)
        pushes(project)
    assert [n for (n,) in rows(database, "id")] == kept


@on_sqlite
def test_a_file_that_grew_is_not_appended_twice(project, database):
    declare(project, "append")
    for text in (A, A + "2,b\n"):
        project.loads(text)
        pushes(project)
    assert rows(database) == [(1, "a"), (2, "b")]


@pytest.mark.slow
@on_sqlite
@pytest.mark.parametrize("mode", ["replace", "merge"])
def test_a_closed_scd2_version_is_closed_in_the_sink(project, database, mode):
    declare(project, mode, {"load": {"mode": "history", "key": "id"}})
    for text in (A, "id,v\n1,b\n"):
        project.loads(text)
        pushes(project)
    assert rows(database, "v, valid_to is null") == [("a", 0), ("b", 1)]


@pytest.mark.slow
@on_sqlite
def test_a_changed_rule_or_list_of_columns_sends_everything(project, database, monkeypatch):
    monkeypatch.setenv("KEY", "k" * 32)
    platform = (project.root / "platform.yaml").read_text()
    declare(project, "append")
    project.loads(A)
    pushes(project)
    declare(project, "append", rule="r")
    for word in ("x", "y"):
        rule = f"masking: {{r: {{key: '${{KEY}}', columns: {{v: {{method: redact, with: {word}}}}}}}}}"
        project.write("platform.yaml", platform + rule)
        pushes(project)
        assert rows(database) == [(1, word)]
    project.loads(B)
    assert pushes(project).rows.read == 1
    declare(project, "append", columns="id")
    pushes(project)
    assert rows(database) == [(1,), (2,)]


@on_sqlite
def test_the_table_of_another_dataset_is_left_alone(project, database):
    other = project.other("e")
    for dataset, text in ((project, A), (other, B)):
        declare(dataset, "append")
        dataset.loads(text)
    pushes(project)
    assert "pass force=True" in fails(other)
    declare(other)
    assert "did not create" in fails(other)
    assert rows(database) == [(1, "a")]


@on_sqlite
@pytest.mark.parametrize(
    ("mode", "sink", "dataset", "words"),
    [
        ("merge", {}, {}, "sinks.s.key"),
        ("replace", {"connection": "inbox"}, {}, "not a PostgreSQL"),
        ("replace", {"rule": "r"}, {}, "no masking rule"),
        ("replace", {"table": "_dsp_sinks"}, {}, "the platform's"),
        ("merge", {"columns": "v"}, UPSERT, "must include id"),
        ("append", {}, {"load": {"mode": "history", "key": "id"}}, "replace or merge"),
        ("append", {}, {"source": {"type": "sql", "connection": "c", "table": "t"}}, "dataset's source"),
    ],
)
def test_settings_that_cannot_work_are_config_errors(project, database, mode, sink, dataset, words):
    declare(project, mode, dataset, **sink)
    with pytest.raises(ConfigError, match=words):
        project.dataset.push("s")


@on_sqlite
def test_a_dataset_without_a_table_empties_no_sink(project, database):
    declare(project)
    with pytest.raises(PlatformError, match="no table yet"):
        project.dataset.push("s")
    assert not database.path.exists()


@pytest.mark.slow
def test_a_row_that_an_upsert_takes_out_of_the_rule_leaves_a_table_with_rows_of_others(project, database, monkeypatch):
    monkeypatch.setenv("KEY", "k" * 32)
    rule = "masking: {r: {key: '${KEY}', columns: {id: hash}, exclude: v = 0}}"
    project.write("platform.yaml", (project.root / "platform.yaml").read_text() + rule)
    declare(project, "merge", UPSERT, rule="r")
    project.loads("id,v\na,1\nb,2\n")
    pushes(project)
    database.run("insert into t values ('theirs', 9)")
    project.loads("id,v\na,0\nc,3\n")
    assert pushes(project).rows.deleted == 1
    assert rows(database, "v") == [(2,), (3,), (9,)]
