import dagster as dg
import pytest
from deltalake import DeltaTable

from dataset_platform.store.audit import read_audit_events
from dataset_platform_tests.lifecycle.erasure.test_crashes import fail_purges


def launch(dagster, job, **options):
    steps = (
        {job.replace("dataset_", "dsp_"): {"config": {"dataset": "d", **options}}} if job.startswith("dataset_") else {}
    )
    definition = dagster.definitions.resolve_job_def(job)
    return definition.execute_in_process({"ops": steps}, instance=dagster.instance, raise_on_error=False)


@pytest.mark.slow
def test_the_launchpad_backs_up_deletes_undoes_and_rolls_back_on_the_assets_timeline(project, dagster):
    project.loads({"a.csv": "id\n1\n", "b.csv": "id\n2\n"})
    dagster.tick("outside_loads")
    launch(dagster, "dataset_backup", name="both")
    launch(dagster, "dataset_delete_batches", batches=[1])
    launch(dagster, "dataset_undo")
    launch(dagster, "dataset_undo")
    launch(dagster, "dataset_rollback", name="both")
    assert not launch(dagster, "dataset_rollback", name="none").success
    dagster.tick("outside_loads")
    assert [(facts["report"]["action"], facts["dagster/row_count"]) for facts in dagster.materializations()] == [
        ("load", 2),
        ("delete_batches", 1),
        ("undo", 2),
        ("undo", 0),
        ("rollback", 2),
    ]
    observations = dagster.instance.fetch_observations(dg.AssetKey("d"), limit=9, ascending=True).records
    assert [record.asset_observation.description.split()[0] for record in observations] == ["Backup", "Rollback"]


def test_daily_maintenance_reaches_every_table_past_a_broken_dataset(project, dagster):
    project.loads({"a.csv": "id\n1\n", "b.csv": "id\n2\n"})
    project.declare(keep={"batches": 1})
    project.write("datasets/a.yaml", "nme: x")
    project.write("datasets/never_loaded.yaml", "")
    assert not launch(dagster, "maintain_datasets").success
    assert project.rows() == [(2,)]


def test_the_audit_trail_names_the_user_who_started_a_run_even_a_schedules(project, dagster):
    project.loads("id\n1\n")
    run = dagster.definitions.resolve_job_def("dataset_undo").execute_in_process(
        {"ops": {"dsp_undo": {"config": {"dataset": "d"}}}},
        instance=dagster.instance,
        tags={"user": "ana", "dagster/schedule_name": "nightly"},
    )
    (event,) = read_audit_events(project.lake)
    assert (event.action, event.via, event.by, event.details["dagster_run"]) == (
        "undo",
        "dagster",
        "ana (unverified)",
        run.run_id,
    )


@pytest.mark.slow
def test_daily_maintenance_fails_until_it_has_finished_an_erasure(project, dagster, monkeypatch):
    project.loads("id,mail\n1,zz@example.com\n2,b\n")
    with monkeypatch.context() as patch:
        fail_purges(patch)
        assert project.dataset.erase("mail = 'zz@example.com'").status == "failure"
        assert not launch(dagster, "maintain_datasets").success
    assert launch(dagster, "maintain_datasets").success
    dagster.tick_all()
    assert (project.holders_of("zz@example.com"), dagster.holds("zz@example.com")) == ([], False)


def test_a_refusal_names_the_jobs_that_help_and_the_commands_that_have_no_job(project, dagster):
    project.loads("id\n1\n2\n")
    DeltaTable(project.table).delete("id = 1")
    (failure,) = launch(dagster, "dataset_backup", name="b").get_step_failure_events()
    message = failure.step_failure_data.error.message
    assert "run the job dataset_undo" in message and "run dsp accept d" in message


def test_a_wrong_backup_name_lists_those_that_exist(project, dagster):
    project.loads("id\n1\n")
    project.dataset.backup("january")
    config = {"ops": {"dsp_rollback": {"config": {"dataset": "d", "name": "nope"}}}}
    result = dagster.definitions.resolve_job_def("dataset_rollback").execute_in_process(config, **dagster.options)
    assert "january" in result.failure_data_for_node("dsp_rollback").error.to_string()
