import pytest

from dataset_platform.alerts import after_load
from dataset_platform.alerts.sending import AlertSender
from dataset_platform.config.project import ProjectConfig
from dataset_platform_tests.alerts.alerting import declare, switch_on


@pytest.fixture(autouse=True)
def sent_in_this_process(monkeypatch):
    """A load from Python returns once its alerts are sent. `dsp` still starts its own sender."""
    monkeypatch.setattr(after_load, "WAIT_SECONDS", 120)
    monkeypatch.setattr(
        after_load, "_send_in_subprocess", lambda d: AlertSender(ProjectConfig(d.project.root)).send(d.id)
    )


@pytest.fixture
def owned(project, mail):
    switch_on(project, mail=mail.settings)
    declare(project)
    return project
