"""Random histories of loads, undo, deletion, reload, backups, maintenance and crashes, compared with a simple model."""

import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from dataset_platform.loading.transaction import Transaction
from dataset_platform.store import pending_commit
from dataset_platform.store.delta import delta_log
from dataset_platform.store.reports.report_store import ReportStore
from dataset_platform.store.workspace import Workspace
from dataset_platform_tests.projects import Sandbox

UNDO_WINDOW_DAYS = 7
CRASHES = st.sampled_from([None] * 8 + ["before commit", "after commit"])
MODES = st.sampled_from(["append", "append", "upsert", "insert_new", "replace"])
ROWS = st.dictionaries(st.integers(0, 7), st.integers(0, 1), min_size=3, max_size=3)


class Crash(BaseException):
    pass


class Delivery(NamedTuple):
    mode: str
    rows: dict
    replaced_batches: tuple


@dataclass(frozen=True)
class Table:
    rows: tuple = ()
    """(id, value, batch)"""
    batches: tuple = ()


@dataclass
class Model:
    table: Table = field(default_factory=Table)
    day: float = 0
    undo_stack: list = field(default_factory=list)
    """(day, table)"""
    backups: dict = field(default_factory=dict)
    deliveries: dict = field(default_factory=dict)
    """By batch."""

    def change(self, table, *, always=False):
        if always or table != self.table:
            self.undo_stack.append((self.day, self.table))
            self.table = table

    def with_batch(self, table, batch):
        mode, rows, _ = self.deliveries[batch]
        if mode == "replace":
            table = Table()
        stored = list(table.rows)
        for key, value in rows.items():
            known = [row for row in stored if row[0] == key] if mode in ("upsert", "insert_new") else []
            if not known or (mode == "upsert" and known[0][1] != value):
                stored = [row for row in stored if row not in known] + [(key, value, batch)]
        return Table(tuple(sorted(stored)), (*table.batches, batch))


has_batches = precondition(lambda machine: machine.model.table.batches)


class TableHistory(RuleBasedStateMachine):
    def __init__(self, project, wait, crashes):
        super().__init__()
        project.declare(load={"mode": "append", "key": "id"}, source={"format": {"skip_totals": False}})  # 3 + 4 = 7
        self.project = project
        self.dataset = project.dataset
        self.wait = wait
        self.crashes = crashes
        self.model = Model()

    def commits(self, action, crash) -> bool:
        """Runs the action. With a `crash`, it dies just before or after its commit, and cleans nothing up."""
        if crash is None:
            report = action()
            assert report.ok, report.all_errors()
            return True
        commit = delta_log.commit

        def crashing_commit(claim, *arguments, **options):
            is_table = claim.table_folder == self.project.table_folder
            if crash == "after commit" or not is_table:
                commit(claim, *arguments, **options)
            if is_table:
                raise Crash

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(delta_log, "commit", crashing_commit)
            patch.setattr(Transaction, "_report_failure", lambda *_: None)
            patch.setattr(ReportStore, "save", lambda _, report, workspace: Workspace.release(workspace))
            patch.setattr(ReportStore, "recover", lambda _, own_id=None: None)
            try:
                report = action()
            except Crash:
                self.crashes.add(crash)
                return crash == "after commit"
        assert report.ok, report.all_errors()
        return True  # it had nothing to commit

    @rule(loads=st.lists(st.tuples(MODES, ROWS, CRASHES), min_size=1, max_size=3))
    def load(self, loads):
        for mode, rows, crash in loads:
            self.load_one_file(mode, rows, crash)
            self.table_matches_the_model()

    def load_one_file(self, mode, rows, crash):
        model = self.model
        batch = len(model.deliveries) + 1
        if mode == "append":
            rows = {1000 * batch + key: value for key, value in rows.items()}
        padding = "\n" * batch  # so that no two files are equal
        content = "id,v\n" + "".join(f"{key},{value}\n" for key, value in rows.items()) + padding
        if self.commits(lambda: self.project.load(content, mode=mode), crash):
            model.deliveries[batch] = Delivery(mode, rows, model.table.batches if mode == "replace" else ())
            model.change(model.with_batch(model.table, batch))

    @precondition(lambda machine: machine.model.deliveries)
    @rule(crash=CRASHES)
    def undo(self, crash):
        model = self.model
        if not model.undo_stack or model.day - model.undo_stack[-1][0] > UNDO_WINDOW_DAYS:
            assert not self.dataset.undo().ok
        elif self.commits(self.dataset.undo, crash):
            _, model.table = model.undo_stack.pop()

    @has_batches
    @rule(data=st.data(), crash=CRASHES)
    def delete_batch(self, data, crash):
        model = self.model
        batch = data.draw(st.sampled_from(model.table.batches))
        if any(model.deliveries[later].mode == "upsert" for later in model.table.batches if later >= batch):
            assert not self.dataset.delete_batches(batch).ok
        elif self.commits(lambda: self.dataset.delete_batches(batch), crash):
            rows = tuple(row for row in model.table.rows if row[2] != batch)
            model.change(Table(rows, tuple(other for other in model.table.batches if other != batch)))

    @has_batches
    @rule(data=st.data(), crash=CRASHES)
    def reload_without_batch(self, data, crash):
        model = self.model
        without = data.draw(st.sampled_from(model.table.batches))
        table = Table()
        for batch in sorted({*model.table.batches, *model.deliveries[without].replaced_batches} - {without}):
            table = model.with_batch(table, batch)
        if self.commits(lambda: self.dataset.reload([without]), crash):
            model.change(table, always=True)

    @has_batches
    @rule()
    def back_up(self):
        name = f"b{len(self.model.backups)}"
        assert self.dataset.backup(name).ok
        self.model.backups[name] = self.model.table

    @precondition(lambda machine: machine.model.backups)
    @rule(data=st.data(), crash=CRASHES)
    def roll_back(self, data, crash):
        name = data.draw(st.sampled_from(list(self.model.backups)))
        if self.commits(lambda: self.dataset.rollback(name), crash):
            self.model.change(self.model.backups[name], always=True)

    @has_batches
    @rule(days=st.sampled_from([0.3, 2.9, 5.3]), crash=CRASHES)
    def wait_and_maintain(self, days, crash):
        self.wait(days)
        self.model.day += days
        self.commits(self.dataset.maintain, crash)

    @invariant()
    def table_matches_the_model(self):
        stored = self.project.rows("id", "v", "_batch") if self.project.frame().height else []
        assert stored == list(self.model.table.rows)
        assert tuple(batch.number for batch in self.dataset.batches()) == self.model.table.batches


@pytest.mark.slow
def test_a_random_history_ends_as_the_model_does(tmp_path, monkeypatch, wait):
    monkeypatch.setattr(pending_commit, "TARGET_FILE_BYTES", 200)
    monkeypatch.setattr(delta_log, "CHECKPOINT_INTERVAL", 5)
    crashes = set()

    def new_history():
        return TableHistory(Sandbox(Path(tempfile.mkdtemp(dir=tmp_path))), wait, crashes)

    run_state_machine_as_test(new_history, settings=settings(max_examples=16, stateful_step_count=40))
    assert crashes == {"before commit", "after commit"}
