import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pytest


@dataclass
class SqliteFile:
    path: Path
    url, scheme = "sqlite:///erp.db", "sqlite"

    def connect(self):
        return sqlite3.connect(self.path, isolation_level=None)

    def run(self, sql):
        with closing(self.connect()) as connection:
            return connection.execute(sql).fetchall()


@pytest.fixture
def sqlite(project):
    return SqliteFile(project.root / "erp.db")


@pytest.fixture(params=["sqlite", "postgres", "mysql"])
def database(request, project):
    """Each kind, as connection `c`."""
    server = request.getfixturevalue(request.param)
    project.connect(type="sql", url=server.url, retries=0)
    return server
