"""What every operation shares, whichever front end calls it: who asked, confirmation, alerts and wording."""

from dataclasses import replace

import pytest

from dataset_platform import PlatformError, api
from dataset_platform.api import caller as callers
from dataset_platform.config.project import ProjectConfig
from dataset_platform.store.reports.report import Trigger

ANA = api.Caller(Trigger(kind="cli", name="ana"))

DESTRUCTIVE = {
    "replace": lambda spec, caller: api.loading.load_files(spec, caller, [spec.project.root / "b.csv"], mode="replace"),
    "undo": api.changes.undo,
    "reload": api.changes.reload,
    "rollback": lambda spec, caller: api.changes.rollback(spec, caller, "first"),
    "delete batches": lambda spec, caller: api.changes.delete_batches(spec, caller, [2]),
    "erase": lambda spec, caller: api.erasure.erase(spec, caller, "id = 2"),
}
REPORTING = DESTRUCTIVE | {
    "refresh": api.loading.refresh,
    "backup": lambda spec, caller: api.changes.create_backup(spec, caller, "second"),
    "check": api.status.check,
    "maintain": api.maintenance.maintain,
}


class Declined(Exception):
    pass


def decline(question):
    raise Declined(question)


@pytest.fixture
def spec(project):
    project.declare(checks=[{"column": "id", "not_null": True}])
    project.loads({"1.csv": "id\n1\n"})
    project.dataset.backup("first")
    project.loads({"2.csv": "id\n2\n"})
    project.write("b.csv", "id\n3\n")
    return ProjectConfig(project.root).dataset("d")


@pytest.fixture
def alerted(spec, monkeypatch):
    """The ids of the datasets whose alerts were sent."""
    ids = []
    monkeypatch.setattr(callers, "alert_after", lambda dataset: ids.append(dataset.id))
    return ids


@pytest.mark.slow
@pytest.mark.parametrize("operation", REPORTING.values(), ids=REPORTING)
def test_an_operation_records_who_asked_and_sends_its_alerts_once(spec, alerted, operation):
    report = operation(spec, ANA)
    assert report.ok and report.started_by == ANA.started_by
    assert alerted == ["d"]


def test_a_dagster_run_leaves_its_alerts_to_the_sensor(spec, alerted):
    assert api.changes.undo(spec, api.Caller(Trigger(kind="dagster", name="launch", dagster_run="run"))).ok
    assert alerted == []


@pytest.mark.parametrize("operation", DESTRUCTIVE.values(), ids=DESTRUCTIVE)
def test_a_declined_operation_changes_nothing(project, spec, operation):
    before = project.stored_files()
    with pytest.raises(Declined):
        operation(spec, replace(ANA, confirm=decline))
    assert project.stored_files() == before


def test_a_confirmed_change_fails_if_the_table_changed_during_the_question(project, spec):
    report = api.changes.undo(spec, replace(ANA, confirm=lambda _: project.loads({"4.csv": "id\n4\n"})))
    assert not report.ok and project.rows() == [(1,), (2,), (4,)]


def test_a_dry_run_raises_instead_of_leaving_a_failed_report(spec):
    reports = len(list(api.reading.history(spec)))
    with pytest.raises(PlatformError, match="missing"):
        api.changes.rollback(spec, replace(ANA, dry_run_first=True), "missing")
    assert len(list(api.reading.history(spec))) == reports
