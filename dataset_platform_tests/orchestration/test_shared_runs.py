"""Datasets that are due together share runs, and none suffers for another."""

import time
from datetime import UTC, datetime

import dagster as dg
import pytest
from dagster._core.definitions.job_base import InMemoryJob
from dagster._core.execution.api import execute_run

from dataset_platform import api
from dataset_platform.orchestration import assets
from dataset_platform.orchestration.sensors import failed_runs, files
from dataset_platform.orchestration.sensors.runner import MIN_BACK_OFF_SECONDS
from dataset_platform.orchestration.sensors.takeover import SLOW_STEP_SECONDS
from dataset_platform.orchestration.shared_runs import SHARED_TAG, TAKES_OVER_TAG, shared_run_requests
from dataset_platform_tests.alerts.alerting import switch_on

GOOD = "id\n1\n"


def selections(requests):
    return sorted("".join(sorted(key.path[0] for key in request.asset_selection)) for request in requests)


def drop_for(project, ids, **settings):
    for name in ids:
        project.other(name).declare(**settings)
        project.other(name).drop("a.csv", GOOD)


def statuses(project, name):
    return [report.status for report in project.other(name).dataset.history()]


def later(monkeypatch, seconds):
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + seconds)


def run_with_pause(dagster, monkeypatch, request, dataset_id, meanwhile):
    """Executes a run, and calls `meanwhile` with it as it starts to load that dataset."""
    run_load = api.loading.run_load

    def pausing(dataset, caller, load_request):
        if dataset.id == dataset_id:
            meanwhile(dagster.instance.get_run_by_id(caller.started_by.dagster_run))
        return run_load(dataset, caller, load_request)

    monkeypatch.setattr(api.loading, "run_load", pausing)
    return dagster.run(request)


def tick_schedule(dagster, name):
    repository = dagster.definitions.get_repository_def()
    context = dg.build_schedule_context(dagster.instance, datetime.now(UTC), repository_def=repository)
    return repository.get_schedule_def(name).evaluate_tick(context).run_requests


@pytest.mark.slow
def test_each_dataset_of_a_run_has_its_own_result(project, dagster):
    drop_for(project, "abc")
    project.other("b").drop("a.csv", "id,v\n1\n")
    (request,) = dagster.tick()
    result = dagster.run(request)
    assert [event.step_key for event in result.get_step_failure_events()] == ["load_b"]
    assert [statuses(project, name) for name in "abc"] == [["success"], ["failure"], ["success"]]
    assert [len(dagster.materializations(name)) for name in "abc"] == [1, 0, 1]
    assert not dagster.tick("shared_runs")


def test_a_large_delivery_and_a_retry_get_runs_of_their_own(project, dagster, monkeypatch):
    monkeypatch.setattr(files, "MAX_SHARED_BYTES", 10)
    drop_for(project, "abc")
    project.other("b").drop("b.csv", GOOD * 5)
    assert selections(dagster.tick()) == ["ac", "b"]
    later(monkeypatch, MIN_BACK_OFF_SECONDS)
    assert selections(dagster.tick()) == ["a", "b", "c"]


@pytest.mark.parametrize(("datasets", "slots", "runs"), [(1, 4, 1), (20, 4, 3), (50, 4, 4), (50, 20, 7), (1000, 4, 20)])
def test_the_work_is_spread_over_the_workers(tmp_path, datasets, slots, runs):
    settings = {
        "telemetry": {"enabled": False},
        "concurrency": {"runs": {"max_concurrent_runs": slots}},
        "run_launcher": {"module": "dagster._core.test_utils", "class": "MockedRunLauncher"},
    }
    ids = [f"d{number}" for number in range(datasets)]
    with dg.DagsterInstance.local_temp(str(tmp_path), overrides=settings) as instance:
        requests = shared_run_requests(instance, ids, {}, "key")
    assert len({request.run_key for request in requests}) == runs
    assert sorted(key.path[0] for request in requests for key in request.asset_selection) == sorted(ids)


@pytest.mark.slow
def test_the_datasets_behind_a_slow_one_move_to_other_runs(project, dagster, monkeypatch):
    drop_for(project, "abcd")
    ticks = []

    def meanwhile(_run):
        project.other("a").drop("b.csv", "id\n2\n")  # its step has ended, so it need not wait for the run
        ticks.extend([dagster.tick(), dagster.tick("shared_runs")])
        later(monkeypatch, SLOW_STEP_SECONDS + 1)
        ticks.append(dagster.tick("shared_runs"))
        job = dagster.definitions.resolve_job_def("load_datasets")
        for request in ticks[-1]:
            dagster.instance.create_run_for_job(job, tags=request.tags, asset_selection=set(request.asset_selection))
        ticks.append(dagster.tick("shared_runs"))

    assert run_with_pause(dagster, monkeypatch, *dagster.tick(), "b", meanwhile).success
    assert list(map(selections, ticks)) == [["a"], [], ["c", "d"], []]
    assert [statuses(project, name) for name in "bcd"] == [["success"], [], []]


@pytest.mark.slow
def test_a_crash_fails_only_the_dataset_that_was_loading(project, dagster, monkeypatch):
    drop_for(project, "abcd")
    seen = []

    def crash(run):
        dagster.instance.report_run_failed(run, "The run's process is gone.")
        seen.append(failed_runs._unfinished_datasets(dagster.instance, run, list("abcd")))
        seen.append(selections(dagster.tick("shared_runs")))

    run_with_pause(dagster, monkeypatch, *dagster.tick(), "b", crash)
    assert seen == [["b"], ["cd"]]


def follow_up(dagster, earlier_id, ids, tags):
    """Executes a run that Dagster counts as a child of an earlier one."""
    keys = {dg.AssetKey(name) for name in ids}
    job = dagster.definitions.resolve_job_def("load_datasets").get_subset(asset_selection=keys)
    lineage = {"root_run_id": earlier_id, "parent_run_id": earlier_id}
    run = dagster.instance.create_run_for_job(job, tags=tags, asset_selection=keys, **lineage)
    return execute_run(InMemoryJob(job), run, dagster.instance, raise_on_error=False)


@pytest.mark.slow
def test_a_snapshot_that_the_old_run_reached_during_a_takeover_is_added_once(project, dagster):
    project.loads("id\n1\n")
    snapshots = project.other("e")
    source = {"type": "query", "sql": "select id, random() as r from d"}
    snapshots.declare(source=source, load={"mode": "append"}, schedule="@hourly")
    (request,) = tick_schedule(dagster, "refresh_e")
    tags = {**request.tags, TAKES_OVER_TAG: dagster.run(request).run_id}
    takeover = dagster.run(dg.RunRequest(tags=tags, asset_selection=request.asset_selection))
    assert takeover.success and len(snapshots.rows()) == 1
    assert follow_up(dagster, takeover.run_id, "e", tags).success  # a person starts it again
    assert len(snapshots.rows()) == 2


@pytest.mark.slow
def test_the_retry_of_a_shared_run_does_not_turn_a_rejection_green(project, dagster, mail):
    switch_on(project, mail=mail.settings)
    drop_for(project, "ab")
    project.other("b").drop("a.csv", "id,v\n1\n")
    (request,) = dagster.tick()
    retry = follow_up(dagster, dagster.run(request).run_id, "ab", {**request.tags, "dagster/retry_number": "1"})
    assert [event.step_key for event in retry.get_step_failure_events()] == ["load_b"]
    dagster.tick("alerts")
    assert statuses(project, "b") == ["failure"]


@pytest.mark.slow
def test_a_retry_that_fails_again_does_not_leave_the_datasets_that_moved_red(project, dagster):
    drop_for(project, "ab")
    project.other("a").drop("a.csv", "id,v\n1\n")
    (request,) = dagster.tick()
    job = dagster.definitions.resolve_job_def("load_datasets")
    first = dagster.instance.create_run_for_job(job, tags=request.tags)
    dagster.instance.report_run_failed(first, "The run's process is gone.")
    assert dagster.run(dg.RunRequest(tags={TAKES_OVER_TAG: first.run_id}, asset_selection=[dg.AssetKey("b")])).success
    assert not follow_up(dagster, first.run_id, "ab", {SHARED_TAG: "true", "dagster/retry_number": "1"}).success
    (again,) = dagster.tick("shared_runs")
    assert selections([again]) == ["b"] and dagster.run(again).success
    assert not dagster.tick("shared_runs")


@pytest.mark.slow
def test_schedules_that_are_due_together_share_a_run_until_one_fails(project, dagster):
    drop_for(project, "ab", schedule="@hourly")
    project.other("c").declare(schedule="@hourly")
    project.other("e").declare(schedule="@hourly", source={"type": "query", "sql": "select * from a"})
    project.other("b").drop("a.csv", "id,v\n1\n")
    assert not tick_schedule(dagster, "refresh_b")
    assert selections(tick_schedule(dagster, "refresh_e")) == ["e"]
    (request,) = tick_schedule(dagster, "refresh_a")
    assert selections([request]) == ["abc"] and not dagster.run(request).success
    assert str(next(project.other("c").dataset.history()).started_by) == "schedule refresh_c"

    (again,) = dagster.tick("shared_runs")  # c had nothing new, and would look failed
    assert selections([again]) == ["c"] and dagster.run(again).success
    assert selections(tick_schedule(dagster, "refresh_a")) == ["ac", "b"]


@pytest.mark.parametrize(("status", "started_in"), [("STOPPED", -3600), ("DECLARED_IN_CODE", 3600)])
def test_a_schedule_that_is_stopped_or_newer_than_the_tick_is_left_out_and_the_next_one_starts_the_run(
    project, dagster, status, started_in
):
    from dagster._core.definitions.run_request import InstigatorType
    from dagster._core.remote_origin import (
        RegisteredCodeLocationOrigin,
        RemoteInstigatorOrigin,
        RemoteRepositoryOrigin,
    )
    from dagster._core.scheduler.instigation import InstigatorState, InstigatorStatus, ScheduleInstigatorData

    drop_for(project, "abc", schedule="@hourly")
    repository = RemoteRepositoryOrigin(RegisteredCodeLocationOrigin("datasets"), "__repository__")
    origin = RemoteInstigatorOrigin(repository, "refresh_a")
    data = ScheduleInstigatorData("0 * * * *", time.time() + started_in)
    dagster.instance.add_instigator_state(
        InstigatorState(origin, InstigatorType.SCHEDULE, InstigatorStatus[status], data)
    )
    assert selections(tick_schedule(dagster, "refresh_b")) == ["bc"]


@pytest.mark.slow
def test_a_run_starts_while_its_file_settles_and_waits_for_that(project, dagster):
    project.declare(source={"settle_seconds": 2})
    file = project.drop("a.csv", GOOD)
    settled_at = file.stat().st_ctime + 2
    dagster.run(*dagster.tick())
    assert project.rows() == [(1,)]
    assert next(project.dataset.history()).started_at.timestamp() >= settled_at


def test_a_file_that_keeps_growing_gets_one_early_run_and_does_not_load(project, dagster, monkeypatch):
    project.declare(source={"settle_seconds": 5})
    file = project.drop("a.csv", GOOD)
    (request,) = dagster.tick()
    monkeypatch.setattr(assets, "_wait_for_files_to_settle", lambda *_: file.write_text(GOOD + "2\n"))
    assert dagster.run(request).success and file.exists() and not dagster.materializations()
    assert not dagster.tick()
    later(monkeypatch, 6)
    assert len(dagster.tick()) == 1
