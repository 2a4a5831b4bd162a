import os
import signal
import sqlite3
import time
from pathlib import Path

import pytest
import yaml

from dataset_platform import open_project
from dataset_platform.config.project import ProjectConfig
from dataset_platform.lifecycle import drop_rename
from dataset_platform.loading import transaction
from dataset_platform.loading.request import user_trigger
from dataset_platform.storage import object_store
from dataset_platform.store import relocation
from dataset_platform.store.delta import checkpoints, delta_log
from dataset_platform.store.delta.checkpoints import write_checkpoint
from dataset_platform.store.reports.report_store import ReportStore
from dataset_platform.store.snapshot import Snapshot
from dataset_platform_tests.dev import eventually
from dataset_platform_tests.projects import Sandbox, holds


@pytest.fixture(params=[pytest.param("s3", marks=pytest.mark.xdist_group("s3")), "azure"])
def lake(request, project):
    """The project's lake, in an object store. Nothing of it may come to lie in the project's folder."""
    options = {name: value for name, value in vars(request.getfixturevalue(request.param)).items() if name != "store"}
    url = f"s3://{options.pop('bucket')}" if request.param == "s3" else f"az://{options.pop('container')}"
    platform = yaml.safe_load((project.root / "platform.yaml").read_text())
    project.write("platform.yaml", yaml.safe_dump(platform | {"storage": f"{url}/my/lake", "storage_options": options}))
    yield ProjectConfig(project.root).lake
    assert not (project.root / "lake").exists()


def rows(dataset, *columns):
    return sorted(dataset.scan().select(columns or ["id"]).collect().rows())


def test_loads_backups_and_undo_reload_and_rollback_work(project, lake):
    project.declare(load={"key": "id", "on_invalid": "quarantine"}, columns={"id": {"type": "long"}})
    d = project.dataset
    project.loads("id,v,later\n1,a,\n2,b,\n")
    assert d.backup("première").ok
    assert d.preview(project.write("p.csv", "id,v\n2,x\n3,y\n")).rows.updated == 1
    assert project.load({"b.csv": "id,v,later\n2,c,5\nx,d,6\n"}).status == "warning"
    assert (rows(d, "id", "v"), d.rejects().collect().height) == ([(1, "a"), (2, "c")], 1)
    assert d.undo().ok and rows(d, "v") == [("a",), ("b",)]
    project.loads({"c.csv": "id,v\n3,e\n"})
    assert d.reload(without=[1]).ok and rows(d) == [(3,)]
    project.dsp("backup", "rename", "d", "première", "kept")
    assert d.rollback("kept").ok and rows(d) == [(1,), (2,)]
    assert [report.action for report in d.history()][:3] == ["rollback", "backup", "reload"]
    assert not list((lake / "d" / "_work").glob("*"))


def test_cursors_derived_datasets_erasure_and_maintenance_work(project, lake):
    with sqlite3.connect(project.root / "erp.db") as database:
        database.executescript("create table t (id int, who text); insert into t values (1, 'Jo Doe'), (2, 'Al')")
    project.connect(type="sql", url="sqlite:///erp.db")
    project.pulls("sql", {"checks": [{"column": "id", "unique": True}]}, table="t", cursor="id")
    project.other("e").declare(source={"type": "query", "sql": "select id, upper(who) as who from d"})
    d, e = project.dataset, project.other("e").dataset
    assert (d.refresh().rows.read, d.refresh().rows.read, e.refresh().rows.read, d.backup("b").ok) == (2, 0, 2, True)
    assert d.erase("who = 'Jo Doe'").ok
    assert (rows(d), rows(e, "who")) == ([(2,)], [("AL",)])
    assert not [
        path.key for path in lake.list_files() if any(holds(path.read_bytes(), v) for v in ("Jo Doe", "JO DOE"))
    ]
    assert d.maintain().ok and d.reload().ok and d.rollback("b").ok and rows(d) == [(2,)]


def test_a_dataset_can_be_renamed_and_dropped(project, lake):
    project.loads("id\n1\n")
    project.dsp("rename", "d", "f")
    assert rows(open_project(project.root).dataset("f")) == [(1,)]
    project.dsp("drop", "f", "--yes")
    assert {path.parent.name for folder in "df" for path in (lake / folder).list_files()} == {"_delta_log"}
    assert "no stored data" in project.dsp("drop", "f", "--yes", status=2)
    assert [(each["action"], each["outcome"]) for each in project.dsp_json("audit")] == [
        ("drop", "done"),
        ("rename", "done"),
    ]


def test_a_table_that_gets_its_old_id_back_keeps_its_undo_history_and_backups(project, lake):
    for number in range(3):
        project.loads({f"{number}.csv": f"id\n{number}\n"})
    project.dataset.backup("b")
    for old, new in ("df", "fd"):
        drop_rename.rename_dataset(ProjectConfig(project.root), old, new, user_trigger("cli"))
    d = project.dataset
    assert sorted(d.scan(as_of=2).collect()["id"]) == [0, 1]
    assert d.undo().ok and d.undo().ok and rows(d) == [(0,)]
    assert d.rollback("b").ok and d.undo().ok and rows(d) == [(0,)]
    assert d.erase("id = 2").ok and d.rollback("b").ok and d.reload().ok and rows(d) == [(0,), (1,)]


@pytest.mark.parametrize("step", ["_reserve", "_is_sealed", "write_checkpoint", "write_placeholder_checkpoint"])
def test_a_rename_that_is_interrupted_is_finished_by_the_next(project, lake, monkeypatch, step):
    def fail(*arguments):
        raise OSError("The store is down.")

    project.loads("id\n1\n")
    project.loads({"b.csv": "id\n2\n"})
    with monkeypatch.context() as patch, pytest.raises(OSError, match="down"):
        patch.setattr(relocation, step, fail)
        drop_rename.rename_dataset(ProjectConfig(project.root), "d", "f", user_trigger("cli"))
    drop_rename.rename_dataset(ProjectConfig(project.root), "d", "f", user_trigger("cli"))
    f = project.other("f").dataset
    assert rows(f) == [(1,), (2,)] and f.undo().ok and len(list(f.history())) == 3
    assert not delta_log.has_table(lake / "d") and not list((lake / "d").glob("*.parquet"))


def test_a_killed_rename_keeps_only_its_own_table_from_the_old_id(project, lake, monkeypatch):
    def rename(old, new):
        drop_rename.rename_dataset(ProjectConfig(project.root), old, new, user_trigger("cli"))

    def fail(*arguments):
        raise OSError("The store is down.")

    project.loads("id\n1\n")
    (other := project.other("e")).declare()
    other.loads("id\n2\n")
    with monkeypatch.context() as patch, pytest.raises(OSError, match="down"):
        patch.setattr(relocation, "write_placeholder_checkpoint", fail)
        rename("d", "f")
    rename("d", "f")
    rename("e", "d")
    assert rows(project.dataset) == [(2,)]
    rename("d", "e")
    [claim] = (lake / "d" / "_work").glob("*.claim")
    assert claim.as_uri() in project.dsp("rename", "f", "d", status=2)
    claim.unlink()
    rename("f", "d")
    assert rows(project.dataset) == [(1,)]


def test_a_damaged_table_can_be_dropped_and_loaded_again(project, lake):
    project.loads("id\nSecret\n")
    (lake / "d" / "_delta_log" / f"{1:020}.json").write_bytes(b"broken")
    drop_rename.drop_dataset(lake / "d", user_trigger("cli"))
    assert not [path for path in lake.list_files() if holds(path.read_bytes(), "Secret")]
    project.loads("id\n1\n")
    assert rows(project.dataset, "id", "_batch") == [(1, 1)]
    assert project.dataset.scan(as_of=1).collect().height == 1
    assert project.dataset.maintain().ok and project.dataset.reload().ok
    assert project.dataset.undo().ok and project.dataset.undo().ok and not project.dataset.batches()


def test_a_checkpoint_that_arrives_after_an_erasure_is_taken_back(project, lake, monkeypatch):
    project.declare(load={"key": "id"})
    project.loads("id\nSecret\nAl\n")
    late = Snapshot(lake / "d")
    assert project.dataset.erase("id = 'Secret'").ok
    delete_if_purged = checkpoints._delete_if_purged
    arrived = []

    def after_arrival(folder, version):
        arrived.append(holds(delta_log.checkpoint_path(folder, version).read_bytes(), "Secret"))
        assert rows(project.dataset) == [("Al",)]
        delete_if_purged(folder, version)

    monkeypatch.setattr(checkpoints, "_delete_if_purged", after_arrival)
    write_checkpoint(late)
    assert arrived[0]
    assert rows(project.dataset) == [("Al",)]
    assert not [path for path in lake.list_files() if holds(path.read_bytes(), "Secret")]


def test_a_lake_can_be_copied_from_a_folder_and_back(project, lake, tmp_path):
    folder, back = Sandbox(tmp_path / "folder"), Sandbox(tmp_path / "back")
    folder.loads("id\n1\n")
    folder.dataset.backup("first")
    for path in filter(Path.is_file, folder.table.rglob("*")):
        if path.suffix != ".lock":
            (lake / "d" / str(path.relative_to(folder.table))).write_bytes(path.read_bytes())
    project.loads({"b.csv": "id\n2\n"})
    assert project.dataset.backup("second").ok and project.dataset.maintain().ok
    for path in (lake / "d").list_files():
        back.write(f"lake/d/{path.relative_to(lake / 'd')}", path.read_bytes())
    d = back.dataset
    assert d.backup("third").ok and d.maintain().ok and d.reload().table_rows == 2
    assert [(backup.name, backup.rows) for backup in d.backups()] == [("first", 1), ("second", 2), ("third", 2)]


def test_racing_loads_land_once_each(project, lake):
    files = [project.write(f"in/{n}.csv", f"id\n{n}\n") for n in range(3)]
    runs = [project.start("load", "d", path) for path in (*files, files[0])]
    assert [run.wait(120) for run in runs] == [0] * 4
    assert rows(project.dataset) == [(0,), (1,), (2,)]


def test_a_load_that_is_taken_for_dead_and_then_commits_leaves_a_whole_table(project, lake, monkeypatch):
    commit = delta_log.commit

    def after_a_long_sleep(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(object_store, "LEASE_SECONDS", -5)
            ReportStore(lake / "d").recover()
        commit(*arguments)

    monkeypatch.setattr(delta_log, "commit", after_a_long_sleep)
    project.loads("id\n1\n")
    assert (rows(project.dataset), next(project.dataset.history()).status) == ([(1,)], "success")


def test_a_writer_without_its_lease_loses_the_race_and_tries_again(project, lake, monkeypatch):
    commit, rivals = delta_log.commit, ["id\n2\n"]
    monkeypatch.setattr(transaction, "writer_lock", lambda _: monkeypatch.context())

    def second(*arguments):
        if rivals:
            project.loads({"b.csv": rivals.pop()})
        commit(*arguments)

    monkeypatch.setattr(delta_log, "commit", second)
    project.loads("id\n1\n")
    assert rows(project.dataset, "id", "_batch") == [(1, 2), (2, 1)]
    assert len(list((lake / "d").glob("*.parquet"))) == 2


def test_a_killed_loads_lease_expires_and_its_file_lands_once(project, lake, monkeypatch):
    path = project.write("in/a.csv", "id\n" + "1\n" * 3_000_000)
    run = project.start("load", "d", path)
    while not (lake / "d" / "_work" / "writer.lock").is_file():
        assert run.poll() is None
        time.sleep(0.01)
    os.kill(run.pid, signal.SIGKILL), run.wait()
    monkeypatch.setattr(object_store, "LEASE_SECONDS", 2)
    assert project.dataset.load(path).table_rows == 3_000_000
    eventually(lambda: "running" not in [report.status for report in project.dataset.history()])


def test_a_lease_is_renewed_for_as_long_as_it_is_held(lake, monkeypatch):
    monkeypatch.setattr(object_store, "LEASE_SECONDS", 2)
    with (lake / "a.lock").lock(), pytest.raises(TimeoutError):
        (lake / "a.lock").lock(timeout=3).acquire()
    assert not (lake / "a.lock").is_locked()


def test_wrong_keys_say_what_to_check(project, lake):
    text = (project.root / "platform.yaml").read_text()
    options = yaml.safe_load(text)["storage_options"]
    secret = options.get("secret_access_key") or options["account_key"]
    project.write("platform.yaml", text.replace(secret, "d3Jvbmc="))
    assert lake.local_path is None
    for command in (["load", "d", project.write("a.csv", "id\n1\n")], ["show", "d"], ["history", "d"]):
        assert "check storage and storage_options" in (said := project.dsp(*command, status=1))
        assert "d3Jvbmc" not in said
