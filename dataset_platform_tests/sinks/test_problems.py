"""What `dsp status` learns of sinks."""

import pytest

from dataset_platform_tests.sinks.pushing import declare, fails, problems, pushes

pytestmark = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


def test_a_sink_is_behind_or_failed_until_a_push_succeeds(project, database):
    declare(project)
    project.loads("id\n1\n")
    assert problems(project) == ["behind"]
    database.run("create table t (id bigint)")
    fails(project)
    assert problems(project) == ["failed"]
    database.run("drop table t")
    pushes(project)
    assert problems(project) == []


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "status"), [("append", "failure"), ("merge", "warning")])
def test_rows_that_were_undone_keep_a_sink_stale_until_someone_decides(project, database, mode, status):
    declare(project, mode, key="id")
    project.loads("id\n1\n")
    project.loads({"b.csv": "id\n2\n"})
    pushes(project)
    database.run("insert into t values (9)")
    project.dataset.undo()
    pushes(project, status)
    project.dataset.push("s")
    assert problems(project) == ["stale"]
    assert project.dataset.push("s", force=True).ok
    assert problems(project) == []
