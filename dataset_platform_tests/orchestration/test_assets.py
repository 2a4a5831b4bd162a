import dagster as dg
import pytest

from dataset_platform.loading import file_loader


@pytest.mark.slow
def test_a_run_shows_row_count_columns_report_and_preview(project, dagster):
    project.declare(show_values=True)
    project.drop("a.csv", "Order ID,[x](y)\n1,a\n2,b\n")
    assert dagster.run().success
    (facts,) = dagster.materializations()
    assert facts["dagster/row_count"] == 2
    assert [(c.name, c.type, c.description) for c in facts["dagster/column_schema"].columns] == [
        ("order_id", "long", "Order ID"),
        ("x_y", "string", r"\[x\](y)"),
    ]
    assert facts["report"]["files"][0]["name"] == "a.csv"
    assert facts["preview"].records[0].data == {"order_id": "1", "x_y": "a"}
    assert dagster.check().passed


@pytest.mark.slow
def test_nothing_new_means_no_materialization(project, dagster):
    for content in ("id\n1\n", None, "id\n1\n"):
        if content:
            project.drop("a.csv", content)
        assert dagster.run().success
    assert len(dagster.materializations()) == 1


@pytest.mark.slow
def test_a_rejected_file_fails_the_check_until_it_loads(project, dagster):
    project.drop("a.csv", "id,v\n1\n")
    project.drop("b.csv", "id,v\n2,b\n")
    assert dagster.run().success
    assert (dagster.check().passed, project.rows()) == (False, [(2, "b")])
    assert "a.csv, line 2" in dagster.check().description
    dagster.run()
    assert not dagster.check().passed
    project.drop("c.csv", "id,v\n3,c\n")
    dagster.run()
    assert not dagster.check().passed
    project.drop("a.csv", "id,v\n1,a\n")
    dagster.run()
    assert dagster.check().passed


def test_running_only_the_check_loads_nothing(project, dagster):
    project.load("id,v\n1\n")
    project.drop("b.csv", "id,v\n2,b\n")
    result = dg.materialize(
        dagster.definitions.assets, instance=dagster.instance, selection=dg.AssetSelection.all_asset_checks()
    )
    assert [evaluation.passed for evaluation in result.get_asset_check_evaluations()] == [False]
    assert project.rows() == []


@pytest.mark.slow
def test_the_launchpad_sets_mode_force_and_backup(project, dagster):
    project.loads({"a.csv": "id\n1\n", "b.csv": "id\n2\n"})
    project.drop("a.csv", "id\n1\n")
    dagster.run(force=True)
    assert project.rows("id", "_batch") == [(1, 3), (2, 2)]
    project.drop("c.csv", "id\n3\n")
    dagster.run(mode="replace", backup=True)
    assert project.rows() == [(3,)]
    assert (project.table / "_backups" / dagster.materializations()[-1]["report"]["backup"]).is_dir()


def test_a_load_that_fails_fails_its_run(project, dagster):
    project.declare(source={"connection": "inbox", "path": "missing"})
    result = dagster.run()
    assert "cannot be listed" in result.failure_data_for_node("load_d").error.message


def test_a_cancelled_run_commits_nothing(project, dagster, monkeypatch):
    def terminated(*_):
        raise dg.DagsterExecutionInterruptedError

    monkeypatch.setattr(file_loader, "evolve_schema", terminated)
    path = project.drop("a.csv", "id\n1\n")
    assert not dagster.run().success
    assert ([report.status for report in project.dataset.history()], project.rows()) == (["cancelled"], [])
    assert path.exists()


def test_quarantined_rows_fail_the_check_as_a_warning(project, dagster):
    project.declare(columns={"v": {"max_length": 1}}, load={"on_invalid": "quarantine"})
    project.drop("a.csv", "id,v\n1,a\n2,bb\n")
    assert dagster.run().success
    assert (dagster.check().passed, dagster.check().severity) == (False, dg.AssetCheckSeverity.WARN)


def test_a_run_with_options_that_cannot_work_leaves_a_report_and_the_checks_verdict(project, dagster):
    project.load("id,v\n1\n")
    assert not dagster.run(mode="upsert").success
    assert "needs a key" in next(project.dataset.history()).errors[0].message
    assert not dagster.check().passed


@pytest.mark.slow
def test_an_asset_lists_its_latest_files_batches_and_backups_as_tables(project, dagster):
    project.loads({"first.csv": "id\n1\n"})
    project.drop("second.csv", "id\n2\n3\n")
    project.drop("wrong.csv", "id\nx\n")
    dagster.run(backup=True)
    (facts,) = dagster.materializations()

    def cells(table, *names):
        return [tuple(record.data[name] for name in names) for record in facts[table].records]

    assert cells("latest_files", "file", "status", "batch") == [
        ("wrong.csv", "rejected", ""),
        ("second.csv", "loaded", "2"),
        ("first.csv", "loaded", "1"),
    ]
    assert cells("latest_batches", "batch", "rows", "files") == [("2", "2", "second.csv"), ("1", "1", "first.csv")]
    assert cells("latest_backups", "backup") == [(project.dataset.backups()[0].name,)]


def test_a_launch_says_that_its_mode_and_its_backup_had_no_effect(project, dagster):
    project.loads("id\n1\n")
    result = dagster.run(mode="replace", backup=True)
    warnings = [entry.user_message for entry in dagster.instance.all_logs(result.run_id) if entry.level == 30]
    assert [text.partition(".")[0] for text in warnings] == [
        "d: mode: replace had no effect",
        "d: backup: true had no effect",
    ]
