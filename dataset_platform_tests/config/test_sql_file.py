import codecs
import os

import pytest
from dagster import AssetKey

from dataset_platform import ConfigError, build_definitions, open_project
from dataset_platform.config.project import ProjectConfig
from dataset_platform.config.sql import normalized_query
from dataset_platform.lineage import column_lineage
from dataset_platform.orchestration.dev import _yaml_modification_times
from dataset_platform.sources.derived.upstream_status import UpstreamStatus
from dataset_platform.store.snapshot import Snapshot
from dataset_platform_tests.planning.plans import changes_of, commit, effects, plan

QUERY = "select id, v\nfrom d\nwhere id > 1"


def in_file(project, content, name="e", file=None, source=None, **settings):
    file = file or f"queries/{name}.sql"
    if content is not None:
        project.write(file, content)
    derived = project.other(name)
    derived.declare(source={"type": "query", "sql_file": file, **(source or {})}, **settings)
    return derived


def is_due(project):
    dataset = ProjectConfig(project.root).dataset("e")
    return UpstreamStatus(dataset, Snapshot(dataset.table_folder)).is_due({})


def code_version(project):
    return build_definitions(project.root).resolve_asset_graph().get(AssetKey("e")).code_version


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8 + b"-- Big ones; by _batch\r\nselect *\r\nfrom d -- it's d\r\nwhere id > 1;\r\n/* end */\r\n",
        "select * from d where id > 1 and v <> 'é;--';;\n-- done".encode("utf-16"),
        b"\r-- old line ends\rselect * from d where id > 1",
    ],
)
def test_a_file_runs_as_editors_save_it(project, content):
    project.loads("id,v\n1,a\n2,b\n")
    e = in_file(project, content, file="datasets/my queries/big.SQL")
    e.refreshes()
    assert (e.rows(), list(e.types())) == ([(2, "b")], ["id", "v"])


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("-- a\nselect id\nfrom d where where\n", r"queries/e.sql:3: the query is not valid SQL near"),
        ("select 1,\n\n 'open\nfrom d", r"queries/e.sql:3: the query is not valid SQL: look for a quote"),
        ("select id from d;\n\nselect v from d", r"queries/e.sql:3: the query must be one statement"),
        ("-- nothing\n", r"queries/e.sql:1: the query must be one statement"),
        ("-- a\ndelete from d", r"queries/e.sql:2: the query must be a SELECT"),
        ("select *\nfrom read_text('.env')", r"queries/e.sql:2: the query reads read_text"),
        ("select *\nfrom d\njoin orders using (id)", r'queries/e.sql:3: source.sql: there is no dataset "orders"'),
        (b"select '\xe9'", r"datasets/e.yaml:3: source.sql_file: queries/e.sql is not UTF-8"),
        (None, r"datasets/e.yaml:3: source.sql_file: queries/e.sql cannot be read: No such file"),
    ],
)
def test_a_mistake_is_reported_once_with_its_file_and_line(project, content, expected):
    in_file(project, content)
    with pytest.raises(ConfigError, match=f"^{expected}[^\n]*$"):
        open_project(project.root).datasets()


def test_a_failed_run_names_the_file_and_line(project):
    project.loads("id,v\n1,a\n")
    assert "queries/e.sql:4" in in_file(project, "-- a\n\nselect id,\n  nope\nfrom d;").refresh_fails()
    assert "query in queries/e.sql failed" in in_file(project, "select\nv::int from d").refresh_fails()


@pytest.mark.parametrize("file", ["../out.sql", "{outside}", "link.sql", "loop.sql", "platform.yaml", "a\0.sql"])
def test_only_a_sql_file_of_the_project_is_read(project, file):
    outside = project.write("../out.sql", "select 1")
    (project.root / "link.sql").symlink_to(outside)
    (project.root / "loop.sql").symlink_to("loop.sql")
    in_file(project, None, file=file.format(outside=outside))
    with pytest.raises(ConfigError, match=r"e.yaml:3: source.sql_file: .*(inside the project|a \.sql file|cannot be)"):
        open_project(project.root).datasets()


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ({}, "needs sql or sql_file"),
        ({"sql": "datasets/e.sql"}, "use sql_file: datasets/e.sql"),
        ({"sql": "select 1", "sql_file": "datasets/e.sql"}, "Remove one of them"),
        ({"sql_file": "e.sql"}, "Did you mean datasets/e.sql"),
    ],
)
def test_a_misplaced_key_or_path_gets_advice(project, source, expected):
    project.write("datasets/e.sql", "select 1")
    project.declare(source={"type": "query", **source})
    with pytest.raises(ConfigError, match=expected):
        open_project(project.root).datasets()


@pytest.mark.parametrize(
    "scalar",
    [
        "select id, v from d where id > 1",
        "|\n    " + QUERY.replace("\n", "\n    "),
        ">-\n    select id, v from d\n    where id > 1;",
    ],
)
@pytest.mark.parametrize("is_incremental", [False, True])
def test_moving_a_query_to_a_file_or_editing_its_comments_rebuilds_nothing(project, scalar, is_incremental):
    project.loads("id,v\n1,a\n2,b\n")
    e = project.other("e")
    rest = "  inputs: {d: {rows: new}}\nload: {mode: append}\n" if is_incremental else ""
    e.declare(f"source:\n  type: query\n  sql: {scalar}\n{rest}")
    commit(project.root)
    e.refreshes()

    e.declare(f"source:\n  type: query\n  sql_file: e.sql\n{rest}")
    project.write("e.sql", f"\ufeff-- Big ones\n{QUERY};\n".replace("\n", "\r\n"))
    assert not is_due(project)
    assert not plan(project).datasets and not plan(project, "HEAD").datasets
    assert not e.refreshes().changed

    project.write("e.sql", "select id, v /* value */\n  from d where id > 1")
    assert not is_due(project)
    project.loads("id,v\n3,c\n")
    assert not e.refreshes().notes
    assert e.rows() == [(2, "b"), (3, "c")]
    assert len(e.dataset.batches()) == (2 if is_incremental else 1)


def test_a_table_of_an_earlier_release_is_not_rebuilt_by_the_move(project, monkeypatch):
    project.loads("id,v\n2,b\n")
    settings = {"inputs": {"d": {"rows": "new"}}}
    e = project.other("e")
    e.declare(source={"type": "query", "sql": QUERY + "\n", **settings}, load={"mode": "append"})
    with monkeypatch.context() as patch:
        patch.setattr("dataset_platform.sources.derived.upstream_status.normalized_fingerprint", lambda _: None)
        e.refreshes()
    in_file(project, f"-- Big ones\n{QUERY};", source=settings, load={"mode": "append"})
    assert not is_due(project)
    in_file(project, QUERY + "0", source=settings, load={"mode": "append"})
    assert is_due(project)


def test_an_edit_of_the_file_is_seen_by_runs_plans_lineage_and_dagster(project):
    project.loads("id,v\n1,a\n2,b\n")
    e = in_file(project, QUERY)
    commit(project.root)
    e.refreshes()
    version = code_version(project)
    watched = _yaml_modification_times(project.root)

    file = project.write("queries/e.sql", "select v as w from d")
    later = file.stat().st_mtime + 100
    os.utime(file, (later, later))
    assert is_due(project)
    assert code_version(project) != version
    assert _yaml_modification_times(project.root) != watched
    assert ProjectConfig(project.root).edited_at("e") == pytest.approx(later, abs=1)
    for base in (None, "HEAD"):
        (change,) = changes_of(plan(project, base), "e").settings
        assert (change.before, change.after) == ("select id, v from d where id > 1", "select v as w from d")
        assert effects(plan(project, base), "e")
    e.refreshes()
    assert e.rows() == [("a",), ("b",)]
    lineage = column_lineage(ProjectConfig(project.root).dataset("e"), Snapshot(e.table_folder).columns)
    assert lineage["w"].columns == {("d", "v")}


def test_two_datasets_with_different_queries_are_no_rename(project):
    in_file(project, "select id from d", "old")
    commit(project.root)
    (project.root / "datasets/old.yaml").unlink()
    in_file(project, "select count(*) as n, max(v) as last_value from d where v is not null group by all", "new")
    assert changes_of(plan(project, "HEAD"), "new").status == "new"


def test_normalizing_keeps_every_character_of_literals_and_names():
    query = """select 'a  b\n--c', "x  /*y*/", $$ ; $$, e'\\n', 1.5e3, 0x1F, 1_000, a->>'$.b', x[1:2], 1::int"""
    assert normalized_query(f"/* a */ {query} ; -- b") == query
