"""The settings of a masking session."""

import pytest

from dataset_platform.config.project import ProjectConfig
from dataset_platform.connections.context import connection_context
from dataset_platform.masking_in_place.dialects import open_session


@pytest.mark.parametrize("level", ["READ-COMMITTED", "REPEATABLE-READ"])
def test_mysql_is_masked_at_the_servers_own_isolation_level(project, mysql, level):
    project.connect(type="sql", url=mysql.url)
    mysql.run(f"set global transaction_isolation = '{level}'")
    try:
        with open_session(connection_context(ProjectConfig(project.root), "c")) as session:
            assert session.engine.query("select @@transaction_isolation") == [(level,)]
    finally:
        mysql.run("set global transaction_isolation = default")
