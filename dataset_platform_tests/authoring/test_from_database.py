"""`dsp add --from` with a database's tables, and what `dsp discover` says of them."""

from dataclasses import replace

import pytest
import yaml

from dataset_platform import ConfigError, PlatformError, api, open_project
from dataset_platform.config.project import ProjectConfig
from dataset_platform.db.engine import Engine
from dataset_platform_tests.sinks.conftest import SqliteFile


@pytest.fixture
def sqlite(project):
    project.connect(type="sql", url="sqlite:///erp.db")
    return SqliteFile(project.root / "erp.db")


def add(project, *names, space=None, **options):
    """The new datasets' YAML by id, and the notes."""
    config = ProjectConfig(project.root)
    caller = api.Caller.user("cli")
    datasets, notes = api.authoring.add_from_connection(config, caller, "c", names, space=space, **options)
    return {new.id: yaml.safe_load(new.path(config).read_text()) for new in datasets}, " ".join(notes)


def keys_and_cursors(datasets):
    return {name: (each.get("load", {}).get("key"), each["source"].get("cursor")) for name, each in datasets.items()}


def row_counts(project, ids):
    outcomes = open_project(project.root).refresh(*ids)
    assert all(outcome.ok for outcome in outcomes), outcomes
    return {outcome.dataset: outcome.report.table_rows for outcome in outcomes}


def test_a_postgres_schema_loads_without_edits_as_a_user_who_only_reads(project, postgres):
    reader = replace(postgres, user=f"reader_{postgres.database}", password="secret")
    postgres.run(f"""create schema sales; create domain moment as timestamptz;
        create table orders(id int primary key, contact text, "updatedAt" moment, password_changed_at timestamp);
        comment on table orders is 'Sold: "all"'; comment on column orders.contact is 'Who asked';
        insert into orders values (1, 'a@example.com', now(), now());
        create table sales.orders("Name" text, name text, n int, primary key (n, name));
        insert into sales.orders values ('a', 'b', 1), ('a', 'c', 1);
        create table events(id int primary key, updated_at timestamp, modified_at timestamp) partition by range (id);
        create table events_rest partition of events default; insert into events values (1);
        create table animals(id int primary key); create table dogs() inherits (animals);
        insert into animals values (1); insert into dogs values (1);
        create table "顧客"(updated_at timestamp); create materialized view unfilled as select 1 as a with no data;
        create role {reader.user} login password 'secret'; grant usage on schema sales to {reader.user};
        grant select on all tables in schema public, sales to {reader.user}; create table secrets(id int)""")
    project.connect(type="sql", url=reader.url, retries=0)
    datasets, notes = add(project, "*", excluded=["DOG?"])
    assert keys_and_cursors(datasets) == {
        "animals": (None, None),
        "events": (["id"], None),
        "orders": (["id"], "updatedAt"),
        "c_table_f0e949bb": (None, None),
        "sales_orders": (["n", "name_2"], None),
    }
    assert datasets["orders"]["description"] == 'Sold: "all"'
    assert datasets["orders"]["columns"] == {"contact": {"description": "Who asked", "tags": ["email"]}}
    assert all(text in notes for text in ("adds: unfilled.", "parent table: events_rest.", "read it: secrets."))
    assert list(map(row_counts(project, datasets).get, datasets)) == [2, 1, 1, 0, 2]
    assert project.other("sales_orders").rows("name", "name_2") == [("a", "b"), ("a", "c")]

    postgres.run(
        f"create table zones(id int primary key, updated_at timestamp); grant select on zones to {reader.user}"
    )
    datasets, _ = add(project, "public.*", with_views=True, with_cdc=True)
    assert {name: each["source"].get("cdc") for name, each in datasets.items()} == {
        "dogs": None,
        "unfilled": None,
        "zones": True,
    }
    assert keys_and_cursors(datasets)["zones"] == (["id"], None)


def test_a_table_that_the_log_cannot_follow_is_added_without_cdc(project, postgres):
    postgres.run("create unlogged table fast (id int primary key, updated_at timestamp)")
    postgres.run("create table late (id int primary key deferrable)")
    project.connect(type="sql", url=postgres.url)
    datasets, _ = add(project, "*", with_cdc=True)
    assert keys_and_cursors(datasets) == {"fast": (["id"], "updated_at"), "late": (["id"], None)}
    assert row_counts(project, datasets) == {"fast": 0, "late": 0}


def test_a_pattern_stays_in_the_database_of_a_mysql_url(project, mysql):
    mysql.with_new_database().run("create table elsewhere(id int)")
    reader = replace(mysql, user=f"r{mysql.database}"[:32], password="secret")
    mysql.run(f"""create table users(a int, b int, login text comment 'Mail',
            touched timestamp default current_timestamp on update current_timestamp, primary key (b, a)) comment 'All';
        insert into users(a, b, login) values (1, 2, 'a@example.com');
        create user {reader.user}@'%' identified by 'secret'; grant select on *.* to {reader.user}@'%'""")
    project.connect(type="sql", url=reader.url, retries=0)
    datasets, _ = add(project, "*")
    assert keys_and_cursors(datasets) == {"users": (["b", "a"], "touched")}
    assert datasets["users"]["description"] == "All"
    assert datasets["users"]["columns"] == {"login": {"description": "Mail", "tags": ["email"]}}
    assert row_counts(project, datasets) == {"users": 1}


def test_in_sqlite_the_values_must_show_the_key_and_the_cursor(project, sqlite):
    tables = {
        "iso": ("id integer primary key, updated_at text", "1, '2025-01-01T10:00:00Z'"),
        "epoch": ("id integer primary key, modified integer", "1, 1735725600"),
        "flag": ("id integer primary key, changed integer", "1, 1"),
        "words": ("id integer primary key, updated_at timestamp", "1, 'last week'"),
        "null_key": ("id text primary key, updated_at timestamp", "null, null"),
    }
    for name, (columns, values) in tables.items():
        sqlite.run(f"create table {name}({columns})")
        sqlite.run(f"insert into {name} values ({values})")
    sqlite.run("create virtual table search using fts5(body)")
    assert keys_and_cursors(add(project, "*")[0]) == {
        "iso": (["id"], "updated_at"),
        "epoch": (["id"], "modified"),
        "flag": (["id"], None),
        "words": (["id"], None),
        "null_key": (None, None),
        "search": (None, None),
    }


@pytest.mark.slow
def test_a_second_run_adds_the_tables_that_discover_marks(project, sqlite):
    sqlite.run("create table d(id int)")
    sqlite.run("create table Items(id int)")
    project.other("renamed").pulls("sql", table="items")
    found = project.dsp_json("discover", "c")["found"]
    assert {table["name"]: table["datasets"] for table in found} == {"Items": ["renamed"], "d": []}
    assert "dsp refresh --space erp" in project.dsp("add", "--from", "c", "*", "--space", "erp")
    assert [path.name for path in (project.root / "datasets/erp").iterdir()] == ["c_d.yaml"]
    assert add(project, "*") == ({}, "Has a dataset already: Items, d.")


def test_nothing_is_written_after_a_mistake(project, sqlite):
    sqlite.run("create table t(id int)")
    with pytest.raises(PlatformError, match=r'no table or view like "x\*"'):
        add(project, "*", excluded=["x*"])
    with pytest.raises(ConfigError, match="--cdc needs PostgreSQL"):
        add(project, "*", with_cdc=True)
    project.declare("source: [")
    with pytest.raises(ConfigError, match=r"d\.yaml"):
        add(project, "*")
    assert ProjectConfig(project.root).ids == ["d"]


def test_many_tables_take_one_session(project, sqlite, monkeypatch):
    for number in range(5):
        sqlite.run(f"create table t{number}(id int)")
    sessions = []
    connect = Engine.connect
    monkeypatch.setattr(Engine, "connect", lambda engine: sessions.append(engine) or connect(engine))
    assert (len(add(project, "*")[0]), len(sessions)) == (5, 1)
