"""Marker values are planted in the data, and all of Dagster's storage is searched for them."""

import json
import os
import sqlite3
from datetime import UTC, datetime, timedelta
from pathlib import Path

import dagster as dg
import pytest

from dataset_platform import log
from dataset_platform.config.project import ProjectConfig
from dataset_platform.orchestration import metadata
from dataset_platform.privacy import redaction
from dataset_platform.store.reports.report_store import ReportStore

TALKATIVE = """
import logging, os, subprocess, sys, warnings
import dagster

def f(a):
    value = a.collect()["v"][0]
    print(value)
    print(value, file=sys.stderr)
    os.write(2, value.encode())
    subprocess.run(["echo", value])
    warnings.warn(value)
    logging.getLogger("mine").error(value)
    dagster.get_dagster_logger().error(value)
    try:
        int(value)
    except ValueError as error:
        raise KeyError(value) from error
"""


@pytest.mark.slow
def test_no_value_of_a_file_reaches_dagster_by_default(project, dagster):
    checks = [{"column": "v", "pattern": "x"}, {"column": ["id", "v"], "unique": True}, {"sql": "v::int > id"}]
    project.declare(columns={"id": {"type": "long"}}, checks=[check | {"severity": "warn"} for check in checks])
    files = {
        "a.csv": "Title SECRET\n\nid,v,n\n1,SECRET,1\n1,SECRET,2\n3,y,SECRET\n4,z,4\n",
        "b.csv": "id,v\nSECRET,x\n",
        "headless.csv": "SECRET,SECRET too\nx,y\n",
        "nested.jsonl": '{"id": 5, "scores": {"SECRET": 1}}\n',
        "nested_wrong.jsonl": '{"id": 6, "scores": {"SECRET": "x"}}\n',
        "nested_flat.jsonl": '{"id": 7, "scores": 1}\n',
        "twice.jsonl": '{"id": 8, "SECRET": 1, "SECRET": 2}\n',
        "keyed.json": '{"SECRET\\"SECRET": [{"id": 9}], "other": [{"id": 10}]}',
        "unclosed.xml": "<rows><row><id>1</id></row><row>&SECRET;</rows>",
    }
    for name, content in files.items():
        project.drop(name, content)
    assert dagster.run(*dagster.tick()).success
    project.load({f"again_{name}": content + "\n" for name, content in files.items()})
    project.dataset.check()
    dagster.tick_all()
    assert all(file.status == "loaded" or file.errors for file in next(project.dataset.history()).files)
    assert not dagster.holds("SECRET")
    assert dagster.holds("again_b.csv, line 2, column id: a value is not a long")
    assert "preview" not in dagster.materializations()[0]


@pytest.mark.slow
def test_headers_that_became_no_column_stay_out(project, dagster):
    project.declare(columns={"id": {}}, load={"extra_columns": "reject"})
    project.drop("a.csv", "id,SECRET\n1,x\n")
    dagster.run()
    project.declare(columns={"id": {}}, load={"extra_columns": "ignore"})
    project.drop("b.csv", "id,SECRET\n1,x\n")
    assert dagster.run().success
    assert not dagster.holds("SECRET")


@pytest.mark.slow
def test_neither_what_a_database_said_nor_a_cursor_value_reaches_dagster(project, dagster):
    with sqlite3.connect(project.root / "db.sqlite") as database:
        database.executescript("create table t(id, v); insert into t values (987654321, '$SECRET');")
        database.execute("create table sunk(id integer, v text)")
        database.execute("create trigger no before insert on sunk begin select json_extract('{}', new.v); end")
    project.connect(type="sql", url="sqlite:///db.sqlite", allow_overwrite=True)
    sinks = {"s": {"connection": "c", "table": "sunk", "mode": "append"}}
    project.pulls("sql", {"sinks": sinks}, table="t", cursor="id")
    assert dagster.run().success
    assert not dagster.definitions.resolve_job_def("push_sinks").execute_in_process(**dagster.options).success
    project.pulls("sql", table="t", query="select json_extract('{}', v) as v from t")
    assert not dagster.run().success
    dagster.tick_all()
    assert ["SECRET" in report.errors[0].message for report in list(project.dataset.history())[:2]] == [True, True]
    assert not dagster.holds("SECRET") and not dagster.holds("987654321")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:SECRET")
@pytest.mark.parametrize("show_values", [False, True])
def test_what_a_python_dataset_prints_logs_and_raises_needs_the_opt_in(project, dagster, capfd, show_values):
    source = project.other("a")
    source.declare(show_values=show_values)
    source.loads("v\nSECRET\n")
    project.write("f.py", TALKATIVE)
    project.declare(show_values=show_values, source={"type": "python", "function": "f.py:f", "inputs": ["a"]})
    assert not dagster.run().success
    assert dagster.holds("f.py:f raised KeyError at f.py, line 17")
    assert (dagster.holds("SECRET"), "SECRET" in "".join(capfd.readouterr())) == (show_values, show_values)
    os.write(1, b"restored")
    assert capfd.readouterr().out == "restored"


@pytest.mark.slow
@pytest.mark.parametrize("kind", [RuntimeError, dg.DagsterExecutionInterruptedError])
def test_an_exception_of_our_own_code_brings_no_text_and_no_cause(project, dagster, monkeypatch, kind):
    value = "".join(reversed("TERCES"))

    def fail(*_):
        try:
            int(value)
        except ValueError as error:
            raise (kind(value) if kind is RuntimeError else kind()) from error

    monkeypatch.setattr(metadata, "load_metadata", fail)
    project.drop("a.csv", "id\n1\n")
    assert not dagster.run().success
    monkeypatch.setattr(ReportStore, "latest_change_id", lambda _: int(value))
    dagster.tick_all()
    assert "d: Unexpected ValueError at" in dagster.reasons["outside_loads"]
    assert not dagster.holds(value)


def test_a_damaged_log_entry_is_not_quoted(project, dagster):
    project.declare(load={"key": ["id"]})
    project.loads("id\nSECRET\n")
    entry = next(project.table.glob("_delta_log/*.json"))
    actions = [json.loads(line) for line in entry.read_text().splitlines()]
    entry.write_text(
        "\n".join(json.dumps({"add": each["add"]["stats"]} if "add" in each else each) for each in actions)
    )
    project.drop("b.csv", "id\nx\n")
    assert not dagster.run().success
    dagster.tick_all()
    assert not dagster.holds("SECRET")


@pytest.mark.slow
def test_the_newest_time_of_a_column_cannot_be_read_from_its_freshness(project, dagster):
    newest = datetime.now(UTC).replace(microsecond=0) - timedelta(hours=37)
    project.declare(checks=[{"column": "at", "freshness": "2d"}])
    project.drop("a.csv", f"at\n{newest.isoformat()}\n")
    dagster.run()
    dagster.tick_all()
    assert "measured" not in dagster.check("at_freshness").metadata
    assert dagster.materializations()[0]["report"]["checks"][0]["measured"] is None
    assert not dagster.holds("37 hours") and not dagster.holds(f"{(newest + timedelta(days=2)).timestamp():.0f}")


@pytest.mark.slow
@pytest.mark.parametrize(("sensitivity", "is_shown"), [("internal", True), ("sensitive", False), ("restricted", False)])
def test_only_an_internal_dataset_can_opt_in(project, dagster, sensitivity, is_shown):
    project.declare(show_values=True, sensitivity=sensitivity, columns={"id": {"type": "long"}})
    project.drop("a.csv", "id,v\n1,SECRET0\n")
    project.drop("b.csv", "id,v\nSECRET1,x\n")
    dagster.run()
    project.load({"c.csv": "id,v\nSECRET2,x\n"})
    dagster.tick("outside_loads")
    assert [dagster.holds(f"SECRET{n}") for n in range(3)] == [is_shown] * 3
    assert ("SECRET1" in dagster.check().description) == is_shown


def test_a_column_with_a_personal_tag_stays_hidden_after_the_opt_in(project, dagster):
    columns = {"who": {"tags": ["Name"], "max_length": 7}, "shop": {"tags": ["email", "not_personal"]}}
    checks = [{"column": ["id", "who"], "unique": True}, {"sql": "who::int > id"}]
    checks = [check | {"severity": "warn"} for check in checks]
    project.declare(show_values=True, columns=columns, load={"on_invalid": "quarantine"}, checks=checks)
    project.drop("a.csv", "id,who,shop\n1,SECRET1,a@shop.org\n1,SECRET1,a@shop.org\n2,SECRET22,a@shop.org\n")
    dagster.run()
    (facts,) = dagster.materializations()
    assert (facts["preview"].records[0].data, facts["hidden_columns"]) == ({"id": "1", "shop": "a@shop.org"}, "who")
    assert not dagster.holds("SECRET")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("upstream", "sql", "preview"),
    [
        ({}, "select id from b", None),
        ({"show_values": True}, "select id, v from b", {"id": "1", "v": "SECRET"}),
        ({"show_values": True, "columns": {"v": {"tags": ["pii"]}}}, "select id, v || '!' as w from b", {"id": "1"}),
        ({"show_values": True, "columns": {"v": {"tags": ["pii"]}}}, "select b as id from b", None),
        ({"show_values": True, "columns": {"v": {"tags": ["pii"]}}}, "select v::int as id from b", None),
    ],
)
def test_a_derived_dataset_shows_nothing_that_its_inputs_hide(project, dagster, upstream, sql, preview):
    first, second = project.other("a"), project.other("b")
    first.declare(**upstream)
    first.loads("id,v\n1,SECRET\n")
    second.declare(show_values=True, source={"type": "query", "sql": "select * from a"})
    second.refreshes()
    project.declare(show_values=True, source={"type": "query", "sql": sql})
    dagster.run()
    previews = [facts["preview"].records[0].data for facts in dagster.materializations() if "preview" in facts]
    assert previews == ([preview] if preview else [])
    assert dagster.holds("SECRET") == ("v" in (preview or {}))


@pytest.mark.parametrize(("tags", "is_shown"), [(["pii"], False), ([], True)])
def test_a_column_that_refers_to_a_personal_one_is_hidden(project, tags, is_shown):
    patients = project.other("patients")
    patients.declare(columns={"code": {"tags": tags}})
    patients.loads("code\nA1\n")
    project.declare(show_values=True, checks=[{"column": "code", "references": "patients.code"}])
    (error,) = project.load("n,code\n1,SECRET\n").all_errors()
    assert ("SECRET" in redaction.redacted_text(ProjectConfig(project.root).dataset("d"), error)) == is_shown


def test_the_debug_log_shows_the_steps_of_a_load_whose_other_output_is_withheld(project, dagster, monkeypatch, capfd):
    project.declare(columns={"id": {"type": "long"}})
    project.drop("a.csv", "id,v\n1,SECRET\n")
    project.drop("b.csv", "id,v\nSECRET,x\n")
    with monkeypatch.context() as patch:
        patch.setenv(log.VARIABLE, "debug")
        dagster.run()
    log.configure()
    stored = [path.read_text() for path in Path(dagster.instance.root_directory).rglob("*.err")]
    output = "".join([capfd.readouterr().err, *stored])
    assert "debug load dataset=d" in output and "commit: done in" in output
    assert "SECRET" not in output and not dagster.holds("SECRET")
