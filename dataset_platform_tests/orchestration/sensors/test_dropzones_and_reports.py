import time

import dagster as dg
import pytest

from dataset_platform.orchestration.sensors.runner import MIN_BACK_OFF_SECONDS
from dataset_platform.store.reports.report_store import ReportStore
from dataset_platform_tests.loading.test_exactly_once import paused


def test_a_dropped_file_asks_for_one_run_of_its_dataset(project, dagster):
    project.write("datasets/broken.yaml", "nme: x")
    project.write("dropzones/broken/a.csv", "id\n1\n")
    assert not dagster.tick()
    project.drop("a.csv", "id\n1\n")
    (request,) = dagster.tick()
    assert not dagster.tick()
    dagster.run(request)
    assert (project.rows(), dagster.tick()) == ([(1,)], [])


def test_no_run_is_asked_for_while_one_is_under_way(project, dagster):
    job = dagster.definitions.resolve_job_def("load_datasets")
    dagster.instance.create_run_for_job(job, status=dg.DagsterRunStatus.STARTED, tags={"dsp/dataset": "d"})
    project.drop("a.csv", "id\n1\n")
    assert not dagster.tick()


@pytest.mark.slow
def test_a_rejected_file_neither_loops_nor_blocks_later_ones(project, dagster, monkeypatch):
    project.declare(source={"connection": "inbox"})
    project.write("inbox/a.csv", "id,v\n1\n")
    dagster.run(*dagster.tick("files_of_inbox"))
    later = time.time() + 86_400
    monkeypatch.setattr(time, "time", lambda: later)
    assert not dagster.tick("files_of_inbox")
    project.write("inbox/b.csv", "id,v\n2,b\n")
    dagster.run(*dagster.tick("files_of_inbox"))
    assert (project.rows(), dagster.tick("files_of_inbox")) == ([(2, "b")], [])


def test_files_that_a_failed_run_left_are_retried_ever_more_slowly(project, dagster, monkeypatch):
    project.drop("a.csv", "id\n1\n")
    start, keys = time.time(), {}
    for seconds in range(0, 240, 15):
        monkeypatch.setattr(time, "time", lambda seconds=seconds: start + seconds * 1.001)
        keys |= {request.run_key: seconds for request in dagster.tick()}
    assert list(keys.values()) == [n * MIN_BACK_OFF_SECONDS for n in (0, 1, 3, 7)]


@pytest.mark.slow
def test_a_file_is_asked_for_as_soon_as_its_writer_closes_it(project, dagster):
    project.drop("a.csv", "id\n1\n")
    with project.drop("b.csv", "id\n2\n").open("a"):
        dagster.run(*dagster.tick())
        assert not dagster.tick()
    dagster.run(*dagster.tick())
    assert project.rows() == [(1,), (2,)]


def test_a_scheduled_connection_is_not_pulled_by_a_dropped_file(project, dagster):
    project.declare(source={"connection": "inbox"}, schedule="@daily")
    assert "files_of_inbox" not in {sensor.name for sensor in dagster.definitions.sensors}
    project.write("inbox/a.csv", "id\n1\n")
    project.drop("b.csv", "id\n2\n")
    dagster.run(*dagster.tick())
    assert project.rows() == [(2,)]


@pytest.mark.slow
def test_a_load_made_with_the_command_appears_once(project, dagster):
    project.drop("a.csv", "id\n1\n")
    dagster.run()
    project.dsp("load", "d", project.write("b.csv", "id\n2\n"))
    project.dsp("load", "d", project.write("c.csv", "id\ntwo\n"), status=1)
    dagster.tick("outside_loads")
    dagster.tick("outside_loads")
    assert [(m["dagster/row_count"], m["started_by"].split()[0]) for m in dagster.materializations()] == [
        (1, "dagster"),
        (2, "cli"),
    ]
    assert not dagster.check().passed


def test_a_table_that_another_dagster_filled_is_shown_once(project, dagster):
    ReportStore(project.table_folder).mark_published(project.loads("id\n1\n").id)
    for _ in range(3):
        dagster.tick("outside_loads")
    assert [facts["dagster/row_count"] for facts in dagster.materializations()] == [1]


@pytest.mark.slow
def test_a_silent_run_is_ended_only_once_no_load_is_alive(project, dagster, monkeypatch):
    job = dagster.definitions.resolve_job_def("load_datasets")
    run = dagster.instance.create_run_for_job(job, status=dg.DagsterRunStatus.STARTED, tags={"dsp/dataset": "d"})
    dagster.instance.report_engine_event("Started", run)
    project.drop("a.csv", "id\n1\n")

    def is_ended():
        dagster.tick("outside_loads")
        return dagster.instance.get_run_by_id(run.run_id).is_finished

    assert not is_ended()
    load = paused(project, "_delta_log/0", "refresh", "d")
    later = time.time() + 600
    monkeypatch.setattr(time, "time", lambda: later)
    assert not is_ended()
    load.kill()
    load.communicate()
    assert is_ended()
    assert dagster.tick()


@pytest.mark.slow
def test_a_file_that_leaves_a_union_starts_a_run(project, dagster):
    project.declare(load={"mode": "replace"}, source={"connection": "inbox", "select": "all"})
    first, second = (project.write(f"inbox/{number}.csv", f"id\n{number}\n") for number in (1, 2))
    project.refreshes()
    assert dagster.tick("files_of_inbox") == []
    first.unlink()
    assert dagster.run(*dagster.tick("files_of_inbox")).success and project.rows() == [(2,)]
    second.unlink()
    (request,) = dagster.tick("files_of_inbox")
    assert not dagster.run(request).success and project.rows() == [(2,)]
