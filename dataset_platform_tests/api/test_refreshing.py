"""A refresh of several datasets, from Python and from the command line."""

import json
import signal
import threading
from collections import Counter

import pytest

from dataset_platform import ConfigError, open_project
from dataset_platform.sources.sql import connector
from dataset_platform_tests.sinks.conftest import SqliteFile


@pytest.fixture
def erp(project):
    """The pulls `t1` and `t2`, in the space `erp`."""
    project.write("platform.yaml", "connections: {c: &c {type: sql, url: 'sqlite:///erp.db'}, other: *c}")
    (project.root / "datasets/d.yaml").unlink()
    database = SqliteFile(project.root / "erp.db")
    database.run("create table t as select 1 as id")
    for name in ("t1", "t2"):
        project.other(f"erp/{name}").pulls("sql", table="t")
    return database


def derive(project, name, sql):
    project.other(name).declare(source={"type": "query", "sql": sql})


def statuses(project, *ids, **options):
    return {outcome.dataset: outcome.status for outcome in open_project(project.root).refresh(*ids, **options)}


def test_inputs_come_first_and_a_failure_stops_only_what_is_built_on_it(project, erp):
    derive(project, "a", "select id + 1 as id from b")
    derive(project, "b", "select id + 1 as id from t1")
    derive(project, "c", "from t2")
    assert set(statuses(project).values()) == {"success"}
    assert project.other("a").rows() == [(3,)]

    project.other("erp/t1").pulls("sql", table="gone")
    erp.run("update t set id = 5")
    assert statuses(project) == {"t1": "failure", "t2": "success", "a": "skipped", "b": "skipped", "c": "success"}
    assert project.other("c").rows() == [(5,)]
    assert statuses(project, "A", "t1") == {"t1": "failure", "a": "skipped"}


def test_a_database_that_cannot_be_reached_is_not_tried_for_each_table(project, erp):
    derive(project, "a", "from t2")
    erp.path.unlink()
    assert statuses(project, parallel=1) == {"t1": "failure", "t2": "skipped", "a": "skipped"}


def test_a_space_is_chosen_and_a_dataset_waits_for_an_input_without_a_table(project, erp):
    derive(project, "a", "from t1")
    (outcome,) = open_project(project.root).refresh("a")
    assert (outcome.status, outcome.ok) == ("waiting", True)
    assert statuses(project, space="erp") == {"t1": "success", "t2": "success"}
    with pytest.raises(ConfigError, match='no space "erpp"'):
        statuses(project, space="erpp")
    with pytest.raises(ConfigError, match='no dataset "t3"'):
        statuses(project, "t1", "t3")


def test_pulls_run_side_by_side_within_the_limit_of_each_connection(project, erp, monkeypatch):
    for name in ("u1", "u2"):
        project.other(name).pulls("sql", table="t", connection="other")
    open_table = connector.open_table
    both_connections = threading.Barrier(2, timeout=60)
    running = []
    seen = []

    def paired_open(context, *arguments):
        running.append(context.name)
        both_connections.wait()
        seen.append(Counter(running))
        both_connections.wait()
        running.remove(context.name)
        return open_table(context, *arguments)

    monkeypatch.setattr(connector, "open_table", paired_open)
    assert set(statuses(project, parallel=1).values()) == {"success"}
    assert seen == [{"c": 1, "other": 1}] * 4


@pytest.mark.slow
def test_the_command_ends_with_one_summary_and_the_worst_exit_status(project, erp):
    assert "in one way" in project.dsp("refresh", "t1", "--all", status=2)
    project.other("erp/t2").pulls("sql", table="gone")
    output = project.dsp("refresh", "t1", "t2", status=1)
    assert "t2: Connection c" in output and output.endswith("2 datasets: 1 success, 1 failure.\n")
    project.declare("source: [")
    result = project.dsp_json("refresh", "--all", status=2)
    assert [(each["dataset"], each["status"], bool(each["report"])) for each in result["datasets"]] == [
        ("d", "invalid", False),
        ("t1", "success", True),
        ("t2", "failure", True),
    ]


@pytest.mark.slow
def test_an_interruption_cancels_the_running_pull_and_starts_no_other(project, erp, serve):
    asked = threading.Event()

    def endless(call):
        asked.set()
        return [{"id": f"{call.query['page']}-{number}"} for number in range(100)]

    project.write("platform.yaml", f"connections: {{c: {{type: rest, base_url: '{serve(endless).url}'}}}}")
    for name in ("t1", "t2"):
        project.other(f"erp/{name}").pulls("rest", endpoint="items", pagination={"type": "page", "first_page": 1})
    process = project.start("refresh", "--all", "--parallel", "1", "--json")
    assert asked.wait(60)
    process.send_signal(signal.SIGTERM)
    output, _ = process.communicate(timeout=60)
    assert (process.returncode, [each["status"] for each in json.loads(output)["datasets"]]) == (
        1,
        ["cancelled"] * 2,
    )
    histories = [[report.status for report in project.other(name).dataset.history()] for name in ("t1", "t2")]
    assert histories == [["cancelled"], []]
