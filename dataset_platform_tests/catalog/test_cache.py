"""The server's caches give what reading everything again would give, and read nothing while nothing changes."""

import time
from datetime import UTC, datetime

import pytest
import yaml

from dataset_platform import api
from dataset_platform.api.project_cache import ProjectCache
from dataset_platform.catalog import cache
from dataset_platform.storage import change_detector
from dataset_platform.store.heartbeats import record_schedule_tick
from dataset_platform.store.reports.report import Report
from dataset_platform.store.workspace import Workspace
from dataset_platform_tests.servers.s3 import storage_settings


@pytest.fixture
def look(project, monkeypatch):
    """Gives a dataset's cached entry, after checking it against an uncached one."""
    monkeypatch.setattr(change_detector, "SETTLE_SECONDS", -60)
    projects = ProjectCache(project.root)
    catalog = cache.CatalogCache()

    def look(dataset_id="d"):
        dataset = projects.current().dataset(dataset_id)
        (entry,) = catalog.entries([dataset])
        assert entry == api.reading.describe(dataset.project.reopened().dataset(dataset_id))
        assert catalog.runs([dataset]).select("id", "status").rows() == [
            (report.id, report.status) for report in api.reading.history(dataset)
        ]
        time.sleep(0.02)  # the kernel's file times are coarser than this test's steps
        return entry

    return look


@pytest.mark.slow
def test_an_entry_follows_loads_dismissals_damage_and_drops(project, look):
    assert look()["status"] is None
    project.loads("n\n1\n")
    assert look() is look()
    project.refuses({"b.csv": "n\nx\n"})
    assert look()["status"] == "failure"
    project.dataset.dismiss("b.csv")
    assert look()["status"] == "warning"
    next(project.table.glob("*.parquet")).write_bytes(b"")
    assert look()["problems"][0]["kind"] == "unreadable"
    project.table_folder.remove_folder()
    assert look()["rows"] is None


@pytest.mark.slow
def test_an_entry_follows_its_inputs_and_its_query_and_outlives_other_edits(project, look):
    project.loads("n\n1\n")
    project.write("total.sql", "select sum(n) as n from d")
    project.other("total").declare(source={"type": "query", "sql_file": "total.sql"})
    project.other("total").refreshes()
    assert look("total")["status"] == "success"
    project.loads({"b.csv": "n\n2\n"})
    assert look("total")["status"] == "stale"
    project.other("total").refreshes()
    assert look("total")["status"] == "success"
    before = look()
    project.write("total.sql", "select max(n) as n from d")
    assert look("total")["status"] == "stale"
    assert look() is before
    project.declare(description="New.")
    assert look()["description"] == "New."


@pytest.mark.slow
def test_an_entry_follows_the_clock(project, look, wait):
    project.declare(checks=[{"freshness": "3d"}], schedule="0 * * * *")
    project.loads("n\n1\n")
    assert look()["problems"] == []
    record_schedule_tick(project.lake, "refresh_d", "0 * * * *", "UTC", datetime.now(UTC))
    assert look() is look()
    wait(1)
    assert [problem["kind"] for problem in look()["problems"]] == ["stopped_schedule"]
    wait(3)
    assert "4 days" in look()["problems"][0]["message"]
    wait(1)
    assert "5 days" in look()["problems"][0]["message"]


def test_a_load_that_dies_changes_no_file_and_is_still_noticed(project, look):
    report = project.loads("n\n1\n")
    running = Report(dataset="d", started_by=report.started_by, mode="append", config={})
    workspace = Workspace(project.table_folder, running.id)
    workspace.open(running.to_bytes())
    assert look()["status"] == "running"
    workspace.release()
    assert look()["status"] == "failure"


@pytest.mark.xdist_group("s3")
def test_an_entry_follows_a_table_in_an_object_store(project, s3, look):
    project.write("platform.yaml", yaml.safe_dump(storage_settings(s3, "lake")))
    assert look() is look()
    project.loads("n\n1\n")
    assert look()["rows"] == 1


def test_the_yaml_is_kept_until_any_of_its_files_changes(project, monkeypatch):
    projects = ProjectCache(project.root)
    assert projects.current() is not projects.current()  # a second edit within a tick of the clock would go unnoticed
    monkeypatch.setattr(change_detector, "SETTLE_SECONDS", -60)
    project.other("q").declare(source={"type": "query", "sql_file": "queries/q.sql"})
    for name, text in [
        ("grants.yaml", "roles: []"),
        ("datasets/sales/new.yaml", ""),
        ("datasets/sales/new.yaml", "name: New"),
        ("queries/q.sql", "select 1 as n from d"),
        (".env", "A=1"),
    ]:
        before = projects.current()
        assert projects.current() is before
        time.sleep(0.02)
        project.write(name, text)
        assert projects.current() is not before, name
