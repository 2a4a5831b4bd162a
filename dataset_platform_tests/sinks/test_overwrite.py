"""Tables that a sink did not create."""

import pytest

from dataset_platform.config.project import ProjectConfig
from dataset_platform.planning.config_effects import overwrite_effects
from dataset_platform_tests.sinks.pushing import allow_overwrite, declare, fails, pushes, rows

on_sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


def make_their_table(database):
    database.run("create table t (id bigint primary key, v text)")
    database.run("insert into t values (1, 'theirs')")


def planned(project):
    dataset = ProjectConfig(project.root).dataset("d")
    return [(effect.level == "blocks", effect.message) for effect in overwrite_effects(dataset, dataset.config.sinks)]


@pytest.mark.slow
@on_sqlite
@pytest.mark.parametrize("mode", ["replace", "merge", "update"])
def test_no_option_overwrites_a_table_of_someone_else(project, database, mode):
    make_their_table(database)
    declare(project, mode, key="id")
    project.loads("id,v\n1,ours\n")
    for options in ({}, {"force": True}, {"full": True}):
        assert "connections.c.allow_overwrite" in fails(project, **options)
    assert rows(database) == [(1, "theirs")]
    allow_overwrite(project, database)
    pushes(project)
    assert rows(database) == [(1, "ours")]
    project.connect(type="sql", url=database.url)
    project.loads("id,v\n1,later\n")
    assert "allow_overwrite" in fails(project)


def test_a_table_that_someone_dropped_and_made_again_is_theirs(project, database):
    declare(project, "merge", key="id")
    project.loads("id,v\n1,ours\n")
    pushes(project)
    database.run("drop table t")
    make_their_table(database)
    assert "allow_overwrite" in fails(project, force=True)
    assert rows(database) == [(1, "theirs")]


@on_sqlite
def test_an_append_replaces_no_row_by_a_conflict_clause(project, database):
    database.run("create table t (id integer primary key on conflict replace, v varchar(9))")
    database.run("insert into t values (1, 'theirs')")
    declare(project, "append")
    project.loads("id,v\n1,ours\n")
    assert "UNIQUE" in fails(project)
    assert "allow_overwrite" in fails(project, full=True)
    assert rows(database) == [(1, "theirs")]


@on_sqlite
def test_a_plan_says_what_a_sink_may_overwrite_without_asking_the_database(project, database):
    declare(project, "merge", key="id")
    project.loads("id,v\n1,ours\n")
    ((is_refused, text),) = planned(project)
    assert not is_refused and "allow_overwrite: true" in text and not database.path.exists()
    make_their_table(database)
    fails(project)
    assert planned(project)[0][0]
    allow_overwrite(project, database)
    assert "without a backup" in planned(project)[0][1]
    database.run("drop table t")
    pushes(project)
    assert planned(project) == []
