import shutil
import sqlite3
from contextlib import closing

import pytest

from dataset_platform.config.project import ProjectConfig
from dataset_platform.planning.against_tables import plan_against_tables
from dataset_platform.planning.render import plan_as_markdown, plan_as_text
from dataset_platform_tests.planning.plans import changes_of, effects, messages, plan
from dataset_platform_tests.projects import REPOSITORY, Sandbox

STORED = "id,code,price\n1,Ab,2.75\n2,Ab,3\n"
UPSERT = {"load": {"key": ["id"]}}


def contents(project):
    return {path: path.is_file() and path.read_bytes() for path in project.root.rglob("*")}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ({}, {"columns": {"price": {"type": "long"}}}, [("type", "blocks")]),
        ({}, {"columns": {"price": {"type": "decimal(9,2)"}}}, [("type", "informs")]),
        ({}, {"columns": {"price": {"type": "long"}, "code": {"type": "date"}}}, [("type", "blocks")] * 2),
        ({}, {"columns": {"price": {"type": "long"}}, "load": {"mode": "replace"}}, [("type", "warns")]),
        ({}, {"load": {"mode": "history", "key": ["id"]}}, [("mode", "blocks")]),
        ({"load": {"mode": "history", "key": ["id"]}}, UPSERT, [("mode", "blocks")]),
        ({}, {"load": {"key": ["code"]}}, [("constraint", "blocks")]),
        ({}, {"checks": [{"max_rows": 1}]}, [("constraint", "blocks")]),
        ({}, {"checks": [{"min_rows": 3}]}, [("constraint", "warns")]),
        ({}, {"checks": [{"column": "prise", "min": 0}]}, [("constraint", "blocks")]),
        ({}, {"checks": [{"column": "price", "min": 3}]}, [("constraint", "warns")]),
        ({}, {"columns": {"price": {"default": "free"}}}, [("load", "blocks"), ("reload", "warns")]),
        (UPSERT, {"load": {"key": ["id"], "updated_at": "price"}, "keep": {"age": "9d"}}, [("retention", "blocks")]),
        (
            {"load": {"key": ["code"]}},
            {"load": {"key": ["code"]}, "columns": {"code": {"prepare": ["lowercase"]}}},
            [("reload", "blocks"), ("reload", "warns")],
        ),
        ({}, {"source": {"format": {"null_values": ["-"]}}}, [("reload", "warns")]),
        ({}, {"description": "Prices"}, []),
    ],
)
def test_a_plan_blocks_exactly_when_the_next_load_fails_and_changes_nothing(project, before, after, expected):
    project.declare(**before)
    project.loads(STORED)
    project.declare(**after)
    files = contents(project)
    planned = plan(project)
    assert contents(project) == files
    assert (changes_of(planned).status, effects(planned)) == ("changed", expected)
    assert project.load({"b.csv": "id,code,price\n3,Ab,4\n"}).ok == (planned.status == "success")


@pytest.mark.slow
def test_the_command_exits_with_1_and_answers_in_json(project):
    project.loads(STORED)
    project.declare(columns={"price": {"type": "long"}})
    answer = project.dsp_json("plan", status=1)
    assert answer["datasets"][0]["settings"] == [{"key": "columns.price.type", "before": None, "after": "long"}]
    assert answer["datasets"][0]["effects"][0]["column"] == "price"


def test_a_replace_dataset_fails_on_a_lossy_type_only_while_nothing_is_new(project):
    project.declare(load={"mode": "replace"})
    project.loads(STORED)
    project.declare(load={"mode": "replace"}, columns={"price": {"type": "long"}})
    assert "a load that finds nothing new fails" in messages(plan(project))
    assert not project.refresh().ok


def test_values_stay_out_of_markdown_and_out_of_any_plan_of_a_sensitive_dataset(project):
    project.loads(STORED)
    changes = {"columns": {"price": {"type": "long"}}, "checks": [{"column": "code", "pattern": "x"}]}
    project.declare(**changes)
    assert "2.75" not in plan_as_text(plan(project))
    changes["show_values"] = True
    project.declare(**changes)
    assert "2.75" not in plan_as_text(plan(project)) and "Dagster will show its values" in messages(plan(project))
    project.declare(show_values=True)
    project.loads(STORED, mode="replace", force=True)
    project.declare(**changes)
    planned = plan(project)
    assert "2.75" in plan_as_text(planned)
    assert "2.75" not in plan_as_markdown(planned) and "Ab" not in plan_as_markdown(planned)
    project.declare(**changes, sensitivity="sensitive")
    planned = plan(project)
    assert "2.75" not in plan_as_text(planned) + planned.model_dump_json()
    assert "rises from internal to sensitive" in messages(planned)


def test_stored_rows_that_break_new_constraints_are_counted_even_after_a_later_load(project):
    project.loads("id,code\n1,abc\n1,\n1,\n")
    project.declare(columns={"id": {"unique": True}, "code": {"nullable": False, "max_length": 2}})
    project.loads({"b.csv": "id,code\n2,a\n"})
    planned = plan(project)
    assert [(each.column, each.rows) for each in changes_of(planned).effects] == [("code", 2), ("code", 1), ("id", 2)]
    assert (planned.status, changes_of(planned).status) == ("success", "unchanged")


def test_a_new_retention_deletes_the_rows_that_the_plan_counted(project):
    project.loads({"a.csv": "id\n1\n2\n", "b.csv": "id\n3\n", "c.csv": "id\n4\n"})
    project.declare(keep={"batches": 1})
    project.refreshes()
    assert [(each.kind, each.rows) for each in changes_of(plan(project)).effects] == [("retention", 3)]
    project.dataset.maintain()
    assert project.rows() == [(4,)]
    assert plan(project).datasets == []


def test_changed_read_settings_warn_until_the_table_is_reloaded(project):
    project.loads(STORED)
    project.write("platform.yaml", "defaults: {source: {format: {null_values: [Ab]}}}")
    project.loads({"b.csv": "id\n3\n"})
    assert "1 batch were read with other settings (source.format.null_values)" in messages(plan(project))
    project.dataset.reload()
    assert plan(project).datasets == []


def test_a_changed_layout_file_calls_for_a_reload(project):
    project.write("layout.csv", "COLUMN,START_POSITION,END_POSITION,TYPE\nA,1,2,ALPHANUMERIC\nB,3,4,ALPHANUMERIC\n")
    project.reads_as(type="fixed_width", layout="layout.csv")
    project.loads({"a.txt": "wxyz\n"})
    assert plan(project).datasets == []
    project.write("layout.csv", "COLUMN,START_POSITION,END_POSITION,TYPE\nA,1,1,ALPHANUMERIC\nB,2,4,ALPHANUMERIC\n")
    assert "source.format.layout" in messages(plan(project))


def test_long_durations_are_read_back_from_a_report(project):
    project.declare(keep={"age": "2y", "undo": "9999w"}, checks=[{"freshness": "3y"}])
    project.loads(STORED)
    project.declare(keep={"age": "1y", "undo": "9999w"}, checks=[{"freshness": "3y"}])
    assert list(map(str, changes_of(plan(project)).settings)) == ["keep.age: 2y -> 1y"]


def test_the_options_of_one_load_are_no_change(project):
    project.loads(STORED)
    project.loads({"b.csv": "id,code,price\n3,c,1.5\n"}, mode="replace", backup=True)
    assert plan(project).summary == "No changes."


@pytest.mark.slow
def test_the_example_has_no_changes_once_it_is_loaded(tmp_path, wait):
    project = Sandbox(tmp_path / "project")
    shutil.rmtree(project.root)
    shutil.copytree(REPOSITORY / "example", project.root, ignore=shutil.ignore_patterns("lake", ".dagster"))
    wait(1)
    loaded = [each.id for each in plan(project).datasets if project.other(each.id).refresh().changed]
    assert len(loaded) > 1
    assert [each for each in plan(project).datasets if each.id in loaded] == []


@pytest.mark.parametrize(("dataset", "level"), [({}, "blocks"), (UPSERT, "warns")])
def test_a_cursor_whose_source_changed_is_planned_without_contacting_the_source(project, dataset, level):
    with closing(sqlite3.connect(project.root / "erp.db")) as database:
        database.executescript("create table t (id integer); insert into t values (1), (2)")
    project.connect(type="sql", url="sqlite:///erp.db")
    project.pulls("sql", dataset, table="t", cursor="id")
    project.refreshes()
    assert (changes_of(plan(project)).status, effects(plan(project))) == ("unchanged", [("trigger", "warns")])
    project.connect(type="sql", url="sqlite:///other.db")
    assert effects(plan(project)) == [("source", level), ("trigger", "warns")]
    (project.root / "erp.db").rename(project.root / "other.db")
    assert project.refresh().ok == (level == "warns")


def test_a_changed_query_gets_a_trial_run_and_its_consumers_are_listed(project):
    project.loads(STORED)
    total, last = project.other("total"), project.other("last")
    total.declare(source={"type": "query", "sql": "select sum(price) as n from d"})
    last.declare(source={"type": "query", "sql": "select * from total"})
    assert "leaves 1 row" in messages(plan(project), "total")
    total.refreshes()
    total.declare(source={"type": "query", "sql": "select sum(prise) as n from d"})
    planned = plan(project)
    assert (effects(planned, "total")[0], changes_of(planned, "total").downstream) == (("load", "blocks"), ["last"])
    assert not total.refresh().ok


def test_changed_python_is_reported_and_not_run(project):
    project.loads(STORED)
    project.write("f.py", "def f(d):\n    return d\n")
    project.other("p").declare(source={"type": "python", "function": "f.py:f", "inputs": ["d"]})
    project.other("p").refreshes()
    project.write("f.py", "raise SystemExit\ndef f(d):\n    return d\n")
    assert effects(plan(project), "p") == [("source", "informs")]


@pytest.mark.parametrize(("settings", "level"), [({}, "warns"), (UPSERT, "blocks")])
def test_a_type_change_reports_its_effect_on_an_incremental_consumer(project, settings, level):
    project.declare(**settings)
    project.loads(STORED)
    reader = project.other("r")
    source = {"type": "query", "sql": "select id from d", "inputs": {"d": {"rows": "new"}}}
    reader.declare(source=source, load={"mode": "append"})
    reader.refreshes()
    project.declare(**settings, columns={"price": {"type": "decimal(9,2)"}})
    assert effects(plan(project), "r") == [("source", level)]
    project.refreshes()
    assert reader.refresh().ok == (level == "warns")


def test_a_renamed_file_leaves_an_orphan_and_an_unreadable_table_stops_no_other(project):
    broken = project.other("broken")
    broken.declare()
    broken.loads(STORED)
    next(broken.table.glob("_ledger/*.json")).write_text("{")
    project.declare(description="Prices")
    project.loads(STORED)
    (project.root / "datasets/d.yaml").rename(project.root / "datasets/e.yaml")
    planned = plan(project)
    assert {each.id: each.status for each in planned.datasets} == {"broken": "unreadable", "d": "orphaned", "e": "new"}
    assert "dsp rename d e" in messages(planned)
    assert planned.status == "failure"


def test_a_plan_that_lowers_a_sensitivity_quotes_no_stored_value(project):
    project.declare(sensitivity="restricted")
    project.loads("code\nk7x\n")
    project.declare(columns={"code": {"type": "long"}})
    shown = plan_against_tables(ProjectConfig(project.root)).model_dump_json()
    assert "do not survive" in shown and "k7x" not in shown
