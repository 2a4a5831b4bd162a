import pytest

from dataset_platform.config.project import ProjectConfig
from dataset_platform.connections.context import connection_context
from dataset_platform.db.engine import open_for_reading, open_for_writing
from dataset_platform_tests.sinks.conftest import database, sqlite  # noqa: F401

with_mariadb = pytest.mark.parametrize("database", ["sqlite", "postgres", "mysql", "mariadb"], indirect=True)


def reading(project):
    return open_for_reading(connection_context(ProjectConfig(project.root), "c"))


def writing(project):
    """A session with the project's connection `c`."""
    return open_for_writing(connection_context(ProjectConfig(project.root), "c"), "sinks", may_create=True)


@pytest.fixture
def engine(project, database):  # noqa: F811
    """An open engine of each writable kind."""
    with writing(project) as engine:
        yield engine
