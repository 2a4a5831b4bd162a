"""Automatic retries, and projects without dropzones."""

import pytest
from dagster._core.definitions.job_base import InMemoryJob
from dagster._core.execution.api import execute_run


def launch(dagster, retry_of=None, **options):
    job, instance = dagster.definitions.resolve_job_def("load_datasets"), dagster.instance
    config = {"ops": {"load_d": {"config": options}}}
    lineage = {"root_run_id": retry_of, "parent_run_id": retry_of, "tags": {"dagster/retry_number": "1"}}
    run = instance.create_run_for_job(job, run_config=config, **lineage if retry_of else {})
    assert execute_run(InMemoryJob(job), run, instance).success
    return run.run_id


def test_the_retry_of_a_forced_load_that_had_committed_loads_nothing(project, dagster):
    project.declare(source={"connection": "inbox"})
    project.write("inbox/a.csv", "id\n1\n")
    first = launch(dagster, force=True)
    launch(dagster, retry_of=first, force=True)
    assert [report.action for report in project.dataset.history()] == ["load"]
    assert project.frame()["id"].to_list() == [1]


@pytest.mark.slow
def test_the_retry_of_a_forced_load_that_had_not_committed_loads(project, dagster):
    project.declare(source={"connection": "inbox"})
    first = launch(dagster, force=True)
    project.write("inbox/a.csv", "id\n1\n")
    launch(dagster, retry_of=first, force=True)
    assert project.frame()["id"].to_list() == [1]


def test_an_undo_is_never_retried(dagster):
    assert dagster.definitions.resolve_job_def("dataset_undo").run_tags["dagster/max_retries"] == "0"


def test_with_dropzones_off_dagster_leaves_their_files_to_dsp_load(project, dagster):
    project.write("platform.yaml", "dropzones: false\ndefaults: {source: {settle_seconds: 0}}")
    file = project.drop("a.csv", "id\n1\n")
    assert "dropzones" not in [sensor.name for sensor in dagster.definitions.sensors]
    assert dagster.run().success and file.exists()
    assert project.refreshes().rows.read == 1
