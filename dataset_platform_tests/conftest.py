import os
import time
from datetime import timedelta
from pathlib import Path

import pytest
import time_machine
from hypothesis import HealthCheck, settings

from dataset_platform_tests.browser import page  # noqa: F401
from dataset_platform_tests.cli.in_process import dsp  # noqa: F401
from dataset_platform_tests.projects import Sandbox
from dataset_platform_tests.servers.azure import azure, azure_server  # noqa: F401
from dataset_platform_tests.servers.mail import mail  # noqa: F401
from dataset_platform_tests.servers.mysql import mariadb, mariadb_server, mysql, mysql_server  # noqa: F401
from dataset_platform_tests.servers.postgres import postgres, postgres_server  # noqa: F401
from dataset_platform_tests.servers.s3 import s3, s3_server  # noqa: F401
from dataset_platform_tests.servers.sftp import sftp, sftp_server  # noqa: F401
from dataset_platform_tests.servers.web import certificate, pauses, rsa_key, serve  # noqa: F401

os.environ["DAGSTER_DISABLE_TELEMETRY"] = "1"
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["SNOWFLAKE_DISABLE_PLATFORM_DETECTION"] = "true"
# obstore has no such switch. Left without credentials, it asks this closed port instead of a cloud's metadata address.
for variable in ("AWS_METADATA_ENDPOINT", "AZURE_MSI_ENDPOINT", "IDENTITY_ENDPOINT"):
    os.environ[variable] = "http://127.0.0.1:1"
for variable in ("DSP_PROJECT", "DSP_LOG", "DAGSTER_HOME"):
    os.environ.pop(variable, None)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=50, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

NEED_INSTALLING = {"azure", "mariadb", "mysql", "page", "postgres", "s3", "sftp"}
"""The fixtures that start a server or a browser. Some tests take their names as parameters."""


@pytest.fixture
def project(tmp_path: Path) -> Sandbox:
    return Sandbox(tmp_path / "project")


@pytest.fixture
def wait():
    """Moves this process's clock on by some days."""
    with time_machine.travel(time.time()) as clock:
        yield lambda days: clock.shift(timedelta(days=days))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test that uses a server or a browser is slow, so the quick tier needs nothing but uv."""
    for item in items:
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        names = {*item.fixturenames, *(value for value in parameters if isinstance(value, str))}
        if names & NEED_INSTALLING:
            item.add_marker(pytest.mark.slow)
