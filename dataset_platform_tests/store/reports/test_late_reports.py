"""A load is paused while it saves its report, and a later load finishes first."""

import pytest

from dataset_platform.config.project import ProjectConfig
from dataset_platform.storage import object_store
from dataset_platform.store.reports.report_store import ReportStore
from dataset_platform_tests.servers.proxy import Pause
from dataset_platform_tests.storage.test_outages import (
    direct,  # noqa: F401
    proxy,  # noqa: F401
)

pytestmark = pytest.mark.xdist_group("s3")


@pytest.mark.slow
@pytest.mark.parametrize("path", ["/_reports/2", "/latest_change", "/latest_checks"])
def test_a_late_report_hides_no_later_change_or_failing_check(project, proxy, direct, monkeypatch, path):  # noqa: F811
    for machine in (project, direct):
        machine.declare(checks=[{"column": "id", "unique": True, "severity": "warn"}])
    project.drop("a.csv", "id\n1\n")
    proxy.intercept = pause = Pause(lambda _number, request: request.method == "PUT" and path in request.path)
    load = project.start("refresh", "d")
    try:
        assert pause.reached.wait(60)
        monkeypatch.setattr(object_store, "_has_expired", lambda meta: True)
        later = direct.load({"b.csv": "id\n1\n2\n"})
    finally:
        pause.resumed.set()
    load.communicate(timeout=120)
    history = ReportStore(ProjectConfig(direct.root).lake / "d")
    assert (history.latest_change_id(), len(history.failing_checks())) == (later.id, 1)
