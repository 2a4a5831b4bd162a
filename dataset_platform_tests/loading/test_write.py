"""Every kind of load goes through `apply_delivery`, which applies all of a delivery or none of it."""

import sqlite3
from contextlib import closing

import polars as pl
import pytest

from dataset_platform.config.project import ProjectConfig
from dataset_platform.loading import write
from dataset_platform.loading.context import LoadContext
from dataset_platform.loading.delivery import CursorUpdate, Delivery, LoadItem
from dataset_platform.loading.file_loader import FileLoader
from dataset_platform.loading.request import LoadRequest, user_trigger
from dataset_platform.sources.files.source_file import LocalFile
from dataset_platform.store.ledger.state import CursorState
from dataset_platform.store.reports.report import FileReport
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.store.workspace import dry_run_workspace


@pytest.fixture
def loader(project):
    """For a dry run on a table with the ids 1 and 2 in batch 1, and 3 in batch 2."""
    project.declare(columns={"id": {"type": "long"}})
    project.loads({"a.csv": "id\n1\n2\n", "b.csv": "id\n3\n"})
    dataset = ProjectConfig(project.root).dataset("d")
    with dry_run_workspace("test") as workspace:
        request = LoadRequest(user_trigger("python"))
        yield FileLoader(LoadContext.dry_run(dataset, request, Snapshot(dataset.table_folder), workspace))


def item(project, name, content):
    return LoadItem(LocalFile(project.write(f"in/{name}", content)), FileReport(name=name))


def batches_by_id(loader):
    pending = loader.context.pending
    return dict(pending.scan(*pending.parts()).select("id", "_batch").collect().rows())


def cursor(loader):
    now = loader.context.report.started_at
    state = CursorState(scope="s", cursor="id", kind="number", start=9, greatest=9, columns=("id",), pulled_at=now)
    return CursorUpdate(state)


def test_the_items_of_a_delivery_are_one_batch_and_the_first_records_what_they_displaced(project, loader):
    items = [item(project, "c.csv", "id\n4\n"), item(project, "d.csv", "id\n5\n")]
    write.apply_delivery(loader, Delivery(items, clears_table=True))
    assert batches_by_id(loader) == {4: 3, 5: 3}
    entries = loader.context.pending.entries
    assert [(entry.name, entry.batch, entry.displaced) for entry in entries] == [("c.csv", 3, [1, 2]), ("d.csv", 3, [])]
    assert [item.report.rows.deleted for item in items] == [3, 0]


def test_superseded_batches_and_deleted_keys_leave_with_the_delivery(project, loader):
    pending = loader.context.pending
    epoch = pending.ledger_state.epoch
    new = item(project, "c.csv", "id\n4\n")
    write.apply_delivery(loader, Delivery([new], supersedes=[2], deleted_keys=lambda: [pl.DataFrame({"id": [1]})]))
    assert batches_by_id(loader) == {2: 1, 4: 3}
    assert (new.report.rows.deleted, pending.entries[0].displaced) == (2, [2])
    assert pending.ledger_state.epoch != epoch


def test_if_one_item_is_rejected_neither_rows_nor_ledger_nor_cursor_change(project, loader):
    items = [item(project, "c.csv", "id,more\n4,x\n"), item(project, "d.csv", "id\n1.5\n")]
    delivery = Delivery(items, clears_table=True, resets_schema=True, cursor=cursor(loader))
    write.apply_delivery(loader, delivery)
    assert not delivery.was_applied
    assert items[1].report.status == "rejected"
    assert not loader.context.pending.has_changes


def test_a_delivery_without_items_moves_the_cursor_and_adds_no_batch(loader):
    pending = loader.context.pending
    write.apply_delivery(loader, Delivery(cursor=cursor(loader)))
    assert pending.ledger_state.cursor.start == 9
    assert (pending.ledger_state.next_batch, pending.entries, pending.changes_rows) == (3, [], False)


def test_files_pulls_derived_results_previews_and_reloads_all_take_the_one_write_path(project, monkeypatch):
    written = []

    def write_rows(loader, delivery, real=write._write_rows):
        written.extend(type(item.source).__name__ for item in delivery.items)
        return real(loader, delivery)

    monkeypatch.setattr(write, "_write_rows", write_rows)
    with closing(sqlite3.connect(project.root / "db.sqlite")) as database:
        database.executescript("create table t (id integer); insert into t values (1)")
    project.connect(type="sql", url="sqlite:///db.sqlite")
    pulled = project.other("pulled")
    pulled.pulls("sql", table="t")
    derived = project.other("derived")
    derived.declare(source={"type": "query", "sql": "select * from d"})

    project.loads("id\n1\n")
    project.dataset.preview(project.write("in/b.csv", "id\n2\n"))
    project.dataset.reload()
    pulled.refreshes()
    pulled.dataset.reload()
    derived.refreshes()
    assert written == ["LocalFile"] * 3 + ["PulledRows"] * 2 + ["DerivedResult"]


def test_the_debug_log_has_the_steps_of_a_load_and_no_value(project):
    output = project.dsp("--debug", "load", "d", project.write("in/a.csv", "name\nZebedee\n"))
    for step in ("hash files", "apply delivery", "read and conform", "write rows", "write data files", "save report"):
        assert f"{step}: done in" in output
    assert "streamed=True" in output
    assert "Zebedee" not in output
