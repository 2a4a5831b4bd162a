"""The ledger changes only through a pending commit, and only when that commits."""

from datetime import UTC, datetime

import polars as pl
import pytest

from dataset_platform.store.delta.delta_log import CommitConflict
from dataset_platform.store.pending_commit import PendingCommit, commit_barrier
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.store.workspace import Workspace


@pytest.fixture
def pending(project):
    """A pending commit on a table whose batch 1 has one row."""
    project.loads("id\n1\n")
    workspace = Workspace(project.table_folder, "test")
    workspace.open(b"")
    yield PendingCommit(Snapshot(project.table_folder), project.dataset.config, workspace)
    workspace.close()


def add_batch(pending, batch):
    pending.add_rows([pl.DataFrame({"id": [batch], "_batch": [batch]})])
    pending.add_batch(batch)


def stored_state(project):
    return Snapshot(project.table_folder).ledger.state


def test_rows_and_ledger_become_visible_together(project, pending):
    assert not pending.has_changes
    add_batch(pending, 2)
    pending.record_inferred_formats({"id": ("plain",)})
    assert (project.rows(), stored_state(project).live_batches()) == ([(1,)], [1])
    pending.commit(b"", undoable_as="add a batch")
    state = stored_state(project)
    assert (project.rows(), state.live_batches(), state.inferred_formats["id"]) == ([(1,), (2,)], [1, 2], ("plain",))
    assert (state.undo.version, state.undo.what) == (0, "add a batch")


def test_a_savepoint_rolls_back_only_its_own_changes(pending):
    add_batch(pending, 2)
    with pytest.raises(ZeroDivisionError), pending.savepoint():
        pending.truncate()
        add_batch(pending, 3)
        raise ZeroDivisionError
    assert (pending.row_count, pending.ledger_state.live_batches()) == (2, [1, 2])


def test_the_history_time_never_decreases(pending):
    later = datetime(2026, 2, 1, tzinfo=UTC)
    pending.advance_history_time(later)
    pending.advance_history_time(datetime(2026, 1, 1, tzinfo=UTC))
    assert pending.ledger_state.history_at == later


def test_a_commit_that_another_came_before_changes_nothing(project, pending):
    add_batch(pending, 2)
    commit_barrier(Snapshot(project.table_folder))
    with pytest.raises(CommitConflict):
        pending.commit(b"", undoable_as=None)
    assert (project.rows(), stored_state(project).live_batches()) == ([(1,)], [1])


def test_the_ledger_cannot_be_assigned_to(pending):
    with pytest.raises(AttributeError):
        pending.ledger_state = pending.ledger_state
    with pytest.raises(AttributeError):
        pending.base.ledger.state = pending.ledger_state
