"""Retention removes expired rows from the table and later from the disk, and maintenance deletes nothing else."""

from datetime import UTC, date, datetime, timedelta

import pytest

from dataset_platform import ConfigError
from dataset_platform_tests.loading.test_exactly_once import paused, resume


def test_expired_batches_leave_the_table_and_after_the_undo_window_the_disk(project, wait):
    project.declare(
        keep={"age": "30d"}, load={"on_invalid": "quarantine"}, columns={"v": {"index": True}, "n": {"type": "long"}}
    )
    project.drop("a.csv", "v,n\nOutdatedRow,1\nx,OutdatedFault\n")
    project.drop("b.csv", "v,n\nx,OutdatedRejection\n")
    project.refresh()
    project.dataset.backup("early")
    wait(20)
    project.loads({"c.csv": "v,n\nyoung,2\n"})
    wait(11)
    project.dataset.maintain()
    assert (project.rows(), project.dataset.backups()) == ([("young", 2)], [])
    assert project.holders_of("OutdatedRow")
    wait(7.1)
    assert project.dataset.maintain().ok
    assert project.holders_of("Outdated") == []
    assert project.dataset.reload().ok
    assert project.rows() == [("young", 2)]


def test_upserted_rows_expire_by_updated_at(project, wait):
    def ago(days):
        return (datetime.now(UTC) - timedelta(days=days)).isoformat()

    project.declare(keep={"age": "30d"}, load={"key": "id", "updated_at": "seen"})
    project.drop("a.csv", f"id,seen\nOutdatedAtOnce,{ago(40)}\nOutdatedSoon,{ago(29)}\nfresh,{ago(1)}\nundated,\n")
    project.refresh()
    assert len(project.rows()) == 3
    for days in (2, 7.1):
        wait(days)
        assert project.dataset.maintain().ok
    assert project.holders_of("Outdated") == []
    assert project.dataset.reload().ok
    assert project.rows("id") == [("fresh",), ("undated",)]


def test_only_the_latest_batches_are_kept_in_the_loads_own_commit(project, wait):
    project.declare(keep={"batches": 2})
    project.loads({"a.csv": "v\nEvicted\n"})
    report = project.loads({"b.csv": "v\nb\n", "c.csv": "v\nc\n"})
    assert (report.version, report.rows.deleted, project.rows()) == (1, 1, [("b",), ("c",)])
    wait(8)
    project.dataset.maintain()
    assert project.holders_of("Evicted") == []
    with pytest.raises(ConfigError, match="keep"):
        project.declare(keep={"batches": 2}, load={"key": "v"})
        project.refresh()


@pytest.mark.slow
def test_by_default_maintenance_keeps_all_data_and_only_compacts(project, wait):
    for n in range(30):
        project.drop(f"{n}.csv", f"id\n{n}\n")
        project.refresh(backup=n == 9)
    project.write("lake/d/part-orphan.parquet", "left by a crash")
    scan = project.dataset.scan()
    assert not project.dataset.maintain().changed
    assert scan.collect().height == 30
    project.dataset.undo()
    for _ in range(2):
        wait(4000)
        assert project.dataset.maintain().ok
    assert project.rows() == [(n,) for n in range(29)]
    assert [
        len(list(project.table.glob(pattern))) for pattern in ("*.parquet", "_delta_log/*.json", "_ledger/*.json")
    ] == [1, 2, 2]  # the clean-up commits a version of its own
    assert (len(project.dataset.backups()), len(list(project.dropzone.glob("processed/*")))) == (1, 30)
    assert project.loads("id\n7\n").status == "warning"
    assert project.dataset.reload().table_rows == 29


@pytest.mark.slow
def test_maintenance_spares_a_load_that_is_about_to_commit(project, wait):
    project.loads("id\n1\n")
    file = project.write("b.csv", "id\n2\n")
    load = paused(project, "_delta_log/0", "load", "d", file, "--json", env={"WITHOUT_LOCK": "1"})
    wait(30)
    assert project.dataset.maintain().ok
    resume(project, load)
    assert project.rows() == [(1,), (2,)]
    assert len(project.dataset.batches()) == 2


def test_maintenance_under_a_wrong_setting_deletes_nothing_and_a_reload_gives_the_same_rows(project, wait):
    def declare(**settings):
        project.declare(keep={"age": "30d"}, load={"key": "id", "updated_at": "seen"}, source={"format": settings})

    declare()
    project.loads(f"id,seen,name\n1,{date.today()},Ann\n2,{date.today()},Old\n")
    wait(25)
    project.loads(f"id,seen\n1,{date.today()}\n")
    wait(10)
    declare(type="json")
    project.dataset.maintain()
    declare()
    project.loads(f"id,seen\n2,{date.today()}\n")
    wait(10)
    declare(type="json")
    project.dataset.maintain()
    declare()
    assert project.dataset.reload().ok
    assert project.rows("id", "name") == [(1, "Ann"), (2, None)]
