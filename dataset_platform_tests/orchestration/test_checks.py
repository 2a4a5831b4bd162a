from datetime import UTC, datetime, timedelta

import dagster as dg
import pytest
import time_machine

from dataset_platform.store.workspace import Workspace, writer_lock


def evaluations(dagster, name):
    """Oldest first: the verdict, and the figure that the UI plots."""
    key = dg.AssetCheckKey(dg.AssetKey("d"), name)
    records = dagster.instance.event_log_storage.get_asset_check_execution_history(key, limit=100)
    found = [record.evaluation for record in reversed(records) if record.status.value != "PLANNED"]
    return [(each.passed, each.metadata["measured"].value if "measured" in each.metadata else None) for each in found]


@pytest.mark.slow
def test_each_check_is_an_asset_check_whoever_loads(project, dagster):
    project.declare(checks=[{"column": "größe", "min": 0}, {"max_rows": 1}])
    project.drop("a.csv", "größe\n1\n")
    assert dagster.run().success
    project.load({"b.csv": "größe\n-1\n-2\n"})
    dagster.tick("outside_loads")
    assert dagster.run().success
    project.drop("c.csv", "größe\n3\n")
    assert not dagster.run().success
    assert evaluations(dagster, "gru00f6u00dfe_min") == [(True, 0), (False, 2), (False, None), (False, None)]
    assert evaluations(dagster, "max_rows") == [(True, 1), (True, None), (False, 2)]


@pytest.mark.slow
def test_a_result_that_is_shown_late_does_not_hide_a_later_one(project, dagster):
    project.declare(checks=[{"column": "v", "min": 0}])
    project.load("v\n-1\n")
    project.drop("b.csv", "v\n1\n")
    dagster.run()
    dagster.tick("outside_loads")
    assert evaluations(dagster, "v_min") == [(True, 0), (False, 1), (True, None)]


def test_a_run_of_checks_alone_evaluates_the_stored_table(project, dagster):
    project.loads("v\n-1\n")
    project.declare(checks=[{"column": "v", "min": 0}, {"min_rows": 1}])
    waiting, definitions = project.drop("b.csv", "v\n2\n"), dagster.definitions
    selection = dg.AssetSelection.checks(dg.AssetCheckKey(dg.AssetKey("d"), "v_min"))
    assert dg.materialize(definitions.assets, selection=selection, instance=dagster.instance).success
    dagster.tick("outside_loads")
    assert (evaluations(dagster, "v_min"), evaluations(dagster, "min_rows")) == ([(False, 1)], [])
    assert waiting.exists()


def test_checks_may_change_after_the_definitions_were_built(project, dagster):
    project.declare(checks=[{"min_rows": 5}])
    job = dagster.definitions.resolve_job_def("load_datasets")
    project.declare(checks=[{"column": "v", "min": 0}])
    project.drop("a.csv", "v\n-1\n")
    assert not job.execute_in_process(**dagster.options).success
    assert (evaluations(dagster, "v_min"), project.rows()) == ([(False, 1)], [])


def test_the_timer_reports_each_change_of_freshness_even_if_nothing_ever_came(project, dagster):
    def tick():
        dagster.tick("freshness")
        return project.dataset.check_results().select("action", "passed").collect().rows()

    project.declare(checks=[{"freshness": "1d"}])
    with time_machine.travel(datetime.now(UTC)) as clock:
        assert tick() == [("check", True)]
        clock.shift(timedelta(hours=23))
        assert len(tick()) == 1
        clock.shift(timedelta(hours=2))
        assert tick() == tick() == [("check", True), ("check", False)]
        project.loads("v\n1\n")
        assert tick()[2:] == [("load", True)]
        clock.shift(timedelta(hours=25))
        project.load("v\n1\n")  # the same file again is no delivery
        assert tick()[3:] == [("check", False)]
        dagster.tick("outside_loads")
    assert [passed for passed, _ in evaluations(dagster, "freshness")] == [True, False, True, False]


def test_the_timer_opens_no_table_until_something_changes(project, dagster, monkeypatch):
    project.declare(checks=[{"freshness": "1d"}])
    project.loads("v\n1\n")
    dagster.tick("freshness")
    opened = []
    monkeypatch.setattr(
        "dataset_platform.lifecycle.table_checks.monitor_freshness", lambda dataset, _: opened.append(dataset.id) or 0
    )
    dagster.tick("freshness")
    assert opened == []
    project.loads({"b.csv": "v\n2\n"})
    dagster.tick("freshness")
    assert opened == ["d"]


def test_a_load_that_hangs_does_not_hide_that_the_table_is_stale(project, dagster, wait):
    project.declare(checks=[{"freshness": "1d"}])
    hung = project.loads("v\n1\n").model_copy(update={"id": "hung", "status": "running"})
    workspace = Workspace(project.table_folder, hung.id)
    workspace.open(hung.to_bytes())
    wait(2)
    with writer_lock(project.table_folder):
        dagster.tick("freshness")
    workspace.close()
    assert project.dataset.check_results().select("action", "passed").collect().rows()[1:] == [("check", False)]
