from datetime import UTC, datetime, timedelta

from dataset_platform.catalog.status.detectors import automation_problems
from dataset_platform.config.project import ProjectConfig
from dataset_platform.store import heartbeats

NOON = datetime(2026, 5, 4, 12, tzinfo=UTC)


def stopped(project, **later):
    found = automation_problems(ProjectConfig(project.root), NOON + timedelta(**later))
    return [(each.kind, each.subject, each.dataset) for each in found]


def test_what_never_ran_has_not_stopped(project):
    project.declare(schedule="* * * * *")
    assert stopped(project, days=9) == []


def test_a_silent_sensor_has_stopped_until_it_is_cleared(project):
    lake = project.lake
    heartbeats.record_sensor_tick(lake, "dropzones", 4, NOON)
    assert stopped(project, minutes=2) == []
    assert stopped(project, minutes=3) == [("stopped_sensor", "dropzones", None)]
    assert not heartbeats.clear_heartbeat(lake, "../_heartbeats/dropzones")
    assert heartbeats.clear_heartbeat(lake, "dropzones")
    assert stopped(project, minutes=3) == []


def test_a_schedule_has_stopped_once_it_misses_a_run_in_its_time_zone(project):
    project.declare(schedule="0 6 * * *", timezone="Europe/Paris")
    heartbeats.record_schedule_tick(project.lake, "refresh_d", "0 6 * * *", "Europe/Paris", NOON)
    assert stopped(project, hours=16) == []
    assert stopped(project, hours=16, minutes=3) == [("stopped_schedule", "refresh_d", "d")]


def test_a_schedule_that_was_edited_or_removed_has_not_stopped(project):
    heartbeats.record_schedule_tick(project.lake, "refresh_d", "* * * * *", "UTC", NOON)
    assert stopped(project, hours=1) == []
    project.declare(schedule="@daily")
    assert stopped(project, hours=1) == []


def test_a_stray_file_among_the_heartbeats_is_ignored(project):
    project.write("lake/_heartbeats/dropzones.json", "[")
    project.write("lake/_heartbeats/.DS_Store", "x")
    assert stopped(project, days=1) == []
