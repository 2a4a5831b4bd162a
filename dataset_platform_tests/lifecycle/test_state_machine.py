"""Random histories of loads, undo, deletion, replay, backups, maintenance and crashes, against plain lists."""

import random
from dataclasses import dataclass, field

import pytest

from dataset_platform.loading.transaction import Transaction
from dataset_platform.store import pending_commit
from dataset_platform.store.delta import delta_log
from dataset_platform.store.reports.report_store import ReportStore
from dataset_platform.store.workspace import Workspace

WINDOW = 7


class Crash(BaseException):
    pass


@dataclass(frozen=True)
class Table:
    rows: tuple = ()
    """(id, value, batch)"""
    batches: tuple = ()


@dataclass
class Model:
    table: Table = field(default_factory=Table)
    day: float = 0
    undo: list = field(default_factory=list)
    backups: dict = field(default_factory=dict)
    deliveries: dict = field(default_factory=dict)
    """By batch: mode, rows, and the batches that it replaced."""

    def change(self, table, always=False):
        if always or table != self.table:
            self.undo.append((self.day, self.table))
            self.table = table

    def with_batch(self, table, batch):
        mode, rows, _ = self.deliveries[batch]
        stored, batches = ([], ()) if mode == "replace" else (list(table.rows), table.batches)
        for key, value in rows:
            known = [row for row in stored if row[0] == key] if mode in ("upsert", "insert_new") else []
            if not known or (mode == "upsert" and known[0][1] != value):
                stored = [row for row in stored if row not in known] + [(key, value, batch)]
        return Table(tuple(sorted(stored)), (*batches, batch))


@pytest.mark.parametrize("seed", range(12))
def test_a_random_history_ends_as_the_model_does(project, monkeypatch, wait, seed):
    monkeypatch.setattr(pending_commit, "TARGET_FILE_BYTES", 200)
    monkeypatch.setattr(delta_log, "CHECKPOINT_INTERVAL", 5)
    project.declare(load={"mode": "append", "key": "id"})
    chance, model, dataset = random.Random(seed), Model(), project.dataset

    def happens(action) -> bool:
        """Runs it; one time in five it dies just before or after its commit, and cleans nothing up."""
        if chance.random() > 0.2:
            assert (report := action()).ok, report.all_errors()
            return True
        is_after, commit, reached = chance.random() < 0.5, delta_log.commit, []

        def dying(folder, *arguments):
            if is_after or folder != project.table:
                commit(folder, *arguments)
            if folder == project.table:
                reached.append(True)
                raise Crash

        with monkeypatch.context() as patch:
            patch.setattr(delta_log, "commit", dying)
            patch.setattr(Transaction, "_stop", lambda *_: None)
            patch.setattr(ReportStore, "save", lambda _, report, workspace: Workspace.release(workspace))
            patch.setattr(ReportStore, "recover", lambda _: None)
            try:
                action()
            except Crash:
                return is_after
        return not reached

    def load():
        mode, batch = chance.choice(["append", "append", "upsert", "insert_new", "replace"]), len(model.deliveries) + 1
        keys = [1000 * batch + n for n in range(3)] if mode == "append" else chance.sample(range(8), 3)
        rows = [(key, chance.randrange(2)) for key in keys]
        content = "id,v\n" + "".join(f"{key},{value}\n" for key, value in rows) + "\n" * batch
        if happens(lambda: project.load(content, mode=mode)):
            model.deliveries[batch] = (mode, rows, model.table.batches if mode == "replace" else ())
            model.change(model.with_batch(model.table, batch))

    def undo():
        if not model.undo or model.day - model.undo[-1][0] > WINDOW:
            assert not dataset.undo().ok
        elif happens(dataset.undo):
            model.table = model.undo.pop()[1]

    def delete():
        batch = chance.choice(model.table.batches)
        if any(model.deliveries[later][0] == "upsert" for later in model.table.batches if later >= batch):
            assert not dataset.delete_batches(batch).ok
        elif happens(lambda: dataset.delete_batches(batch)):
            rows, batches = model.table.rows, model.table.batches
            model.change(Table(tuple(r for r in rows if r[2] != batch), tuple(b for b in batches if b != batch)))

    def reload():
        without, table = chance.choice(model.table.batches), Table()
        for batch in sorted({*model.table.batches, *model.deliveries[without][2]} - {without}):
            table = model.with_batch(table, batch)
        if happens(lambda: dataset.reload([without])):
            model.change(table, always=True)

    def back_up():
        name = f"b{len(model.backups)}"
        assert dataset.backup(name).ok
        model.backups[name] = model.table

    def roll_back():
        name = chance.choice([*model.backups] or [None])
        if name and happens(lambda: dataset.rollback(name)):
            model.change(model.backups[name], always=True)

    def maintain():
        wait(days := chance.choice([0.3, 2.9, 5.3]))
        model.day += days
        happens(dataset.maintain)

    for step in range(50):
        needs_batches = [delete, reload, back_up, roll_back, maintain] if model.table.batches else []
        action = chance.choice([load, load, load, undo, *needs_batches])
        action()
        stored = project.rows("id", "v", "_batch") if project.frame().height else []
        assert stored == list(model.table.rows), (step, action.__name__)
        assert tuple(batch.number for batch in dataset.batches()) == model.table.batches, (step, action.__name__)
