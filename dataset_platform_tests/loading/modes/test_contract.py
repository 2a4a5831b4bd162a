"""What every load mode must do, going by its properties. A new mode is tested here; a new property needs a rule."""

import sqlite3
from contextlib import closing

import polars as pl
import pytest

from dataset_platform import ConfigError
from dataset_platform.config.models.modes import LOAD_MODES, LoadMode
from dataset_platform.conform.row_errors import InvalidRows, RowErrors
from dataset_platform.loading.modes import STRATEGIES
from dataset_platform.loading.modes.merge import comparable_rows, match_keys, update_matched
from dataset_platform.loading.modes.strategy import ModeStrategy
from dataset_platform.store.reports.report import RowCounts

FIRST = [(1, 10), (2, 20)]
SECOND = [(2, 21), (3, 30)]


class UpdateOnly(ModeStrategy):
    """Updates the stored rows, and skips the rows of new keys."""

    def apply(self, batch):
        rows = comparable_rows(batch)
        errors = RowErrors()
        updated = update_matched(batch, rows, match_keys(batch, rows, keep="last"), errors)
        if errors:
            raise InvalidRows(errors)
        return RowCounts(updated=updated, skipped=batch.rows.count - updated)


@pytest.fixture
def update_only(monkeypatch):
    """A mode that inserts no rows. It borrows the name of insert_new, since the YAML takes only known names."""
    mode = LoadMode("insert_new", needs_key=True, updates_rows=True, inserts_rows=False)
    monkeypatch.setitem(LOAD_MODES, mode.name, mode)
    monkeypatch.setitem(STRATEGIES, mode.name, UpdateOnly)
    return mode


@pytest.fixture(params=[*LOAD_MODES, "inserts no rows"])
def mode(request):
    return LOAD_MODES.get(request.param) or request.getfixturevalue("update_only")


def settings(mode):
    return {"mode": mode.name, "key": "id"} if mode.needs_key else {"mode": mode.name}


def first_settings(mode):
    """A mode that inserts no rows needs another one to fill the table."""
    return settings(mode if mode.inserts_rows else LOAD_MODES["upsert"])


def csv(rows):
    return pl.DataFrame(rows, schema=["id", "n"], orient="row").write_csv()


def set_source_table(project, rows):
    """Make these the rows of table `t` of connection `c`."""
    path = project.root / "source.db"
    project.connect(type="sql", url=f"sqlite:///{path}")
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("drop table if exists t")
        database.execute("create table t (id int, n int)")
        database.executemany("insert into t values (?, ?)", rows)


def current_rows(project):
    frame = project.frame()
    if "valid_to" in frame.columns:
        frame = frame.filter(pl.col("valid_to").is_null())
    return sorted(frame.select("id", "n").rows())


def load_both_files(project, mode):
    project.declare(load=first_settings(mode))
    project.loads({"first.csv": csv(FIRST)})
    project.declare(load=settings(mode))
    project.loads({"second.csv": csv(SECOND)})


def test_a_load_does_what_the_properties_say(project, mode):
    load_both_files(project, mode)
    rows = current_rows(project)
    assert ((3, 30) in rows) == mode.inserts_rows
    assert ((2, 20) in rows) == mode.only_inserts
    if not mode.updates_rows:
        assert ((1, 10) in rows) != mode.replaces
    if mode.needs_key:
        assert len(dict(rows)) == len(rows)
    if mode.keeps_history:
        assert (2, 20) in project.rows("id", "n")


def test_undo_puts_the_earlier_rows_back(project, mode):
    load_both_files(project, mode)
    assert project.dataset.undo().ok
    assert project.rows("id", "n") == FIRST


@pytest.mark.slow
def test_a_reload_gives_the_same_rows(project, mode):
    load_both_files(project, mode)
    before = project.rows()
    assert project.dataset.reload().ok
    assert project.rows() == before


@pytest.mark.slow
@pytest.mark.parametrize("source", ["files", "pull"])
def test_a_full_refresh_gives_the_rows_of_the_source_or_is_refused(project, mode, source):
    if source == "files":
        project.write("inbox/a.csv", csv(FIRST))
        section = {"connection": "inbox"}
    else:
        set_source_table(project, FIRST)
        section = {"type": "sql", "connection": "c", "table": "t"}
    project.declare(source=section, load=first_settings(mode))
    project.refreshes()
    project.declare(source=section, load=settings(mode))
    if not mode.inserts_rows or (mode.keeps_history and source == "files"):
        with pytest.raises(ConfigError, match="A full refresh would"):
            project.refresh(full=True)
    else:
        project.refreshes(full=True)
    assert current_rows(project) == FIRST


@pytest.mark.slow
def test_a_dataset_built_from_the_mode_follows_an_undo(project, mode):
    load_both_files(project, mode)
    derived = project.other("e")
    derived.declare(source={"type": "query", "sql": "select id, n from d"})
    derived.refreshes()
    assert project.dataset.undo().ok
    derived.refreshes()
    assert derived.rows() == FIRST


@pytest.mark.slow
def test_a_derived_dataset_in_the_mode_is_rebuilt_after_an_undo_or_is_refused(project, mode):
    project.loads({"first.csv": csv(FIRST)})
    derived = project.other("e")
    inputs = {} if mode.replaces else {"d": {"rows": "new"}}
    derived.declare(source={"type": "query", "sql": "select id, n from d", "inputs": inputs}, load=settings(mode))
    if not mode.inserts_rows:
        with pytest.raises(ConfigError, match="cannot build a derived dataset"):
            derived.refresh()
        return
    derived.refreshes()
    project.loads({"second.csv": csv([(3, 30)])})
    derived.refreshes()
    assert current_rows(derived) == [*FIRST, (3, 30)]
    assert project.dataset.undo().ok
    if mode.keeps_history:
        assert "A rebuild would lose rows" in derived.refresh_fails()
    derived.refreshes(full=mode.keeps_history)
    assert current_rows(derived) == FIRST


def test_the_first_pull_with_a_cursor_keeps_the_rows_that_the_mode_cannot_insert(project, update_only):
    set_source_table(project, FIRST)
    project.pulls("sql", table="t")
    project.refreshes()
    set_source_table(project, SECOND)
    project.pulls("sql", {"load": settings(update_only)}, table="t", cursor="n")
    project.refreshes()
    assert project.rows() == [(1, 10), (2, 21)]


def test_a_history_is_not_reloaded_in_a_mode_that_inserts_no_rows(project, update_only):
    project.declare(load=settings(LOAD_MODES["history"]))
    project.loads(csv(FIRST))
    project.declare(load=settings(update_only))
    assert "inserts no rows" in project.dataset.reload().errors[0].message
    assert current_rows(project) == FIRST


def test_skipped_new_keys_are_not_reported_as_stored(project, update_only):
    load_both_files(project, update_only)
    report = project.load({"third.csv": csv([(4, 40)])})
    assert report.status == "warning"
    assert "inserts none" in report.notes[0].message
