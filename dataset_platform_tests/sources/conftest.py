import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pytest

from dataset_platform_tests.sources.remotes import remote_of


@dataclass
class SqliteFile:
    path: Path
    url = "sqlite:///erp.db"

    def run(self, sql):
        with closing(self.connect()) as connection:
            connection.executescript(sql)

    def connect(self):
        return sqlite3.connect(self.path)


@pytest.fixture
def sqlite(project):
    return SqliteFile(project.root / "erp.db")


@pytest.fixture
def database(request, project):
    """SQLite unless the test asks for others, as connection `c`. The dataset pulls its table `t`."""
    server = request.getfixturevalue(getattr(request, "param", "sqlite"))
    project.connect(type="sql", url=server.url)
    project.pulls("sql", table="t")
    return server


@pytest.fixture(params=["folder", "sftp", pytest.param("s3", marks=pytest.mark.xdist_group("s3")), "azure"])
def remote(request, project):
    """A folder of each kind, as connection `c`, which the dataset watches."""
    folder = remote_of(request.param, request)
    project.connect(**folder.settings)
    project.pulls("files")
    return folder
