import sqlite3
from contextlib import closing

import dagster as dg
import pytest

from dataset_platform_tests.sinks.pushing import declare, pushes

KEY = dg.AssetKey(["sinks", "d", "s"])


@pytest.fixture(autouse=True)
def sink(project):
    project.connect(type="sql", url="sqlite:///erp.db")
    declare(project)


def follow(dagster):
    job = dagster.definitions.resolve_job_def("push_sinks")
    options = {"instance": dagster.instance, "raise_on_error": False}
    return [
        job.execute_in_process(asset_selection=request.asset_selection, tags=request.tags, **options).success
        for request in dagster.tick("sinks")
    ]


@pytest.mark.slow
def test_a_sink_follows_its_dataset_by_any_route_unless_told_not_to(project, dagster):
    assert dagster.definitions.resolve_asset_graph().get(KEY).parent_keys == {dg.AssetKey("d")}
    assert follow(dagster) == []
    project.loads("id\n1\n")
    assert [follow(dagster), follow(dagster)] == [[True], []]
    project.loads("id\n2\n", trigger=False)
    assert follow(dagster) == []
    project.dataset.erase("id = 1")
    assert follow(dagster) == []  # the erasure has reached the sink's table itself
    project.loads("id\n3\n")
    assert follow(dagster) == [True]
    with closing(sqlite3.connect(project.root / "erp.db")) as database:
        assert database.execute("select * from t").fetchall() == [(2,), (3,)]
    assert [each["dagster/row_count"] for each in dagster.materializations(KEY.path)] == [1, 2]


def test_a_push_from_outside_shows_on_the_sink_and_is_not_repeated(project, dagster):
    project.loads("id\n1\n")
    pushes(project)
    dagster.tick("outside_loads")
    assert [each["rows_inserted"] for each in dagster.materializations(KEY.path)] == [1]
    assert len(dagster.materializations()) == 1
    assert follow(dagster) == []


def test_a_failed_push_fails_its_run_and_is_not_retried_at_once(project, dagster):
    project.write("erp.db", "no database, but long enough to be read as one")
    project.loads("id\n1\n")
    assert [follow(dagster), follow(dagster)] == [[False], []]
    assert dagster.materializations(KEY.path) == []
