import errno
import re
import signal
from contextlib import closing

import psycopg2
import pytest

from dataset_platform import open_project
from dataset_platform.errors import PlatformError
from dataset_platform.masking_in_place import rollback, run, table_mask
from dataset_platform.masking_in_place.chunks import ChunkStore
from dataset_platform.masking_in_place.reports import MaskingReportStore
from dataset_platform_tests.forks import run_forked
from dataset_platform_tests.masking_in_place.conftest import ANN, FIRST, SECOND, interrupted, on
from dataset_platform_tests.projects import REPOSITORY
from dataset_platform_tests.storage.test_object_store import lake  # noqa: F401

FAULTY = REPOSITORY / "dataset_platform_tests/loading/faulty.py"


def faulty(source, step, *arguments):
    return run_forked(FAULTY, "kill", step, *arguments, "--yes", cwd=source.project.root)


def masked_once(source):
    """What a job that nothing disturbs makes of the table."""
    source.mask()
    rows = source.rows()
    source.roll_back()
    (source.project.root / "lake").rename(source.project.root / "first_lake")
    return rows


@on("postgres")
def test_killed_at_each_kind_of_step_a_job_masks_nothing_twice_and_rolls_back_to_the_original(source):
    before, folder = source.fill(), source.project.root / "lake"
    steps = faulty(source, 0, "mask", "c", "r")[1].splitlines()
    expected = source.rows()
    source.roll_back()
    assert not set(expected) & set(before)
    kinds = r"link .*(job\.json|2\.rows|2\.marks|2\.done)$|rename .*job\.json$"
    chosen = [number for number, step in enumerate(steps, 1) if re.search(kinds, step)]
    chosen += [chosen[2] + 1, len(steps) - 1]  # about to commit, and finished but for its record
    assert len(chosen) == 7
    for number in chosen:
        folder.rename(folder.with_name(f"lake{number}"))
        assert faulty(source, number, "mask", "c", "r")[0] == -signal.SIGKILL
        saved = {path: path.read_bytes() for path in folder.rglob("*.rows")}
        source.mask()
        assert source.rows() == expected, steps[number - 1]
        assert saved == {path: path.read_bytes() for path in saved}
        assert list(source.backups()) == [FIRST, SECOND][: 1 + (number == chosen[-1])]
        assert [report.status for report in MaskingReportStore(source.config, "c").all()] == [
            "failure",
            "success",
        ]
        source.roll_back()
        assert (source.rows(), list(folder.rglob("*.tmp"))) == (before, [])


@pytest.mark.slow
@pytest.mark.parametrize("has_committed", [False, True])
@pytest.mark.parametrize(
    ("source", "changed"),
    [("postgres", [3]), ("mysql", [3]), ("sqlite", [3]), ("sqlite", [3, 4])],
    indirect=["source"],
)
def test_a_change_that_the_application_makes_to_a_chunk_in_doubt_is_not_lost(source, stop_at, has_committed, changed):
    before, expected = source.fill(), masked_once(source)
    stop_at("2.done") if has_committed else stop_at("2.marks", after=True)
    interrupted(source.mask)
    source.run(f"update t set secret = 'original1', n = 0 where id between 3 and {changed[-1]}")
    assert source.mask().is_restart
    is_left = has_committed and changed == [3]  # it was changed behind the job
    new = "original1" if is_left else expected[0][1]
    assert source.rows() == [(row[0], new, 0) if row[0] in changed else row for row in expected]
    source.roll_back(keeps_changes=True)
    assert source.rows() == [(row[0], "original1", 0) if row[0] in changed else row for row in before]


@pytest.mark.parametrize("mode", ["update", "merge"])
def test_a_saved_row_that_was_deleted_before_the_restart_comes_back_only_under_merge(source, stop_at, mode):
    source.fill()
    expected = masked_once(source)
    stop_at("2.marks")
    interrupted(source.mask, mode=mode)
    source.run("delete from t where id = 4")
    source.mask()
    assert source.rows() == [row for row in expected if row[0] != 4 or mode == "merge"]
    source.run("delete from t where id = 1")
    counts = source.roll_back().rows
    assert (counts.inserted, counts.missing, len(source.rows())) == ((1, 0, 5) if mode == "merge" else (0, 1, 3))


def test_without_a_backup_a_job_restarts_and_keeps_no_original(source, stop_at):
    source.fill()
    expected = masked_once(source)
    stop_at("2.done")
    interrupted(source.mask, backup=False)
    assert not [path for path in source.project.holders_of("original3") if path.startswith("lake")]
    with pytest.raises(PlatformError, match="started without a backup"):
        source.mask()
    source.mask(backup=False)
    assert (source.rows(), source.backups(), list(source.project.root.glob("lake/**/*.rows"))) == (expected, {}, [])


@pytest.mark.parametrize("file", ["job.json", "1.rows", "1.marks"])
def test_the_source_is_untouched_if_the_backup_cannot_be_written(source, stop_at, file):
    before = source.fill()
    stop_at(file, error=OSError(errno.ENOSPC, "No space left on device"))
    assert "The disk is full" in source.try_mask().errors[0]
    assert source.rows() == before
    assert source.mask().backup == FIRST


@pytest.mark.parametrize("change", ["key", "mask", "subset", "database"])
def test_a_restart_under_other_settings_is_refused_and_a_rollback_still_works(source, stop_at, change):
    before = source.fill()
    stop_at("2.done")
    interrupted(source.mask)
    halfway = source.rows()
    if change == "key":
        source.project.write(".env", f"KEY={'x' * 32}\n")
    elif change == "database":
        source.project.connect(type="sql", url="sqlite:///./erp.db", allow_overwrite=True)
    else:
        source.rule(
            columns={"secret": "redact" if change == "mask" else "hash"}, limit=9 if change == "subset" else None
        )
    with pytest.raises(PlatformError, match=r"have changed since.*add --new|leads elsewhere.*add --moved"):
        source.mask()
    assert source.rows() == halfway
    source.roll_back(has_moved=change == "database")
    assert source.rows() == before


def test_another_rule_waits_for_an_unfinished_job_unless_that_is_given_up(source, stop_at):
    before = source.fill()
    source.rule("other", columns={"n": "null", "secret": "keep"})
    stop_at("2.done")
    interrupted(source.mask)
    with pytest.raises(PlatformError, match=f"{FIRST} is unfinished") as refused:
        source.mask(rule="other")
    assert refused.value.worded({"new": "set new: true"}).endswith("To give it up, set new: true.")
    source.mask(rule="other", is_new=True)
    assert source.backups() == {FIRST: "given_up", "backup-c-other-1": "masked"}
    source.roll_back("backup-c-other-1")
    source.roll_back()
    assert source.rows() == before


@on("postgres")
def test_while_a_chunk_is_saved_its_rows_are_locked_and_a_second_job_is_refused(source, monkeypatch):
    source.fill(2)
    save, seen = ChunkStore.save_originals, []

    def meddling(*arguments):
        with closing(source.server.connect()) as other, pytest.raises(psycopg2.errors.LockNotAvailable):
            other.cursor().execute("select from t where id = 2 for update nowait")
        with pytest.raises(PlatformError, match="Another job"):
            source.mask()
        seen.append(save(*arguments))

    monkeypatch.setattr(ChunkStore, "save_originals", meddling)
    assert (source.mask().rows.written, len(seen), list(source.backups())) == (2, 1, [FIRST])


def test_a_new_job_makes_a_new_backup_masks_only_what_is_new_and_goes_back_first(source):
    before = source.fill()
    source.mask()
    once = source.rows()
    source.run("insert into t values (6, 'original1', 6)")
    assert (source.mask().backup, source.rows()) == (SECOND, [*once, (6, once[0][1], 6)])
    with pytest.raises(PlatformError, match=f"{SECOND} has masked the same tables since"):
        source.roll_back()
    source.roll_back(SECOND)
    source.run("update t set secret = 'later' where id = 2")
    assert source.roll_back().rows.changed_since == 1
    assert source.rows() == [*before, (6, "original1", 6)]


def test_a_second_rollback_says_that_there_was_one(source):
    source.fill(1)
    source.mask()
    asked = []
    for _ in range(2):
        run.roll_back(source.config, "c", FIRST, ANN, ask=asked.append)
    assert ["was rolled back already" in text for text in asked] == [False, True]


def test_a_deleted_backup_leaves_no_original_and_its_number_is_not_used_again(source):
    source.fill()
    source.mask()
    once = source.rows()
    assert source.project.holders_of("original3")
    run.delete_backup(source.config, "c", FIRST, ANN)
    assert not source.project.holders_of("original3")
    assert (source.mask().backup, source.rows()) == (SECOND, once)


@on("postgres")
def test_a_rollback_that_was_interrupted_blocks_masking_and_can_be_run_again(source, monkeypatch):
    before, restore = source.fill(), rollback._restore_chunk
    source.mask()

    def once(*arguments, **options):
        restore(*arguments, **options)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(rollback, "_restore_chunk", once)
        interrupted(source.roll_back)
    assert set(source.rows()) & set(before) == {before[-1]}
    with pytest.raises(PlatformError, match=f"The rollback of {FIRST} is unfinished"):
        source.mask()
    assert source.roll_back().is_restart
    assert (source.rows(), source.backups()) == (before, {FIRST: "rolled_back"})


def test_a_damaged_backup_is_found_before_anything_is_written_back(source):
    source.fill()
    source.mask()
    masked = source.rows()
    next(source.project.root.rglob("*1.rows")).write_bytes(b"PAR1")
    assert "is damaged" in source.try_roll_back().errors[0]
    assert source.rows() == masked


@pytest.mark.slow
def test_no_query_reads_a_backup_and_an_erasure_stays_open_until_it_is_deleted(source, project):
    source.fill()
    source.mask()
    project.pulls("sql", table="t")
    project.refreshes()
    with pytest.raises(PlatformError) as refused:
        open_project(project.root).query(f"select * from read_parquet('{next(project.root.rglob('*1.rows'))}')")
    assert "original1" not in str(refused.value)
    column = next(name for name, kind in project.types().items() if kind == "string")
    masked = project.frame()[column].drop_nulls()[0]
    assert f"dsp backup delete c {FIRST}" in project.dataset.erase(f"{column} = '{masked}'").errors[0].message
    project.dsp("backup", "delete", "c", FIRST, "--yes")
    assert project.dataset.maintain().ok


@pytest.mark.parametrize("lake", ["azure"], indirect=True)
def test_a_backup_may_lie_in_an_object_store(source, lake, stop_at):  # noqa: F811
    before = source.fill()
    stop_at("2.done")
    interrupted(source.mask)
    assert source.mask().rows.written == 1
    assert len(list(lake.glob(f"_overwrites/c/{FIRST}/*.rows"))) == 3
    source.roll_back()
    assert source.rows() == before


def test_a_new_job_keeps_the_tags_that_masking_has_made_undetectable(source, monkeypatch):
    monkeypatch.setattr(table_mask, "SAMPLE_ROWS", 9)
    source.run("create table t (id int primary key, v text, n int)")
    source.run("insert into t values " + ", ".join(f"({n}, 'u{n}@example.com', 1)" for n in range(9)))
    source.rule(tags={"email": "hash"}, columns={"n": "null"}, overwrite={"chunk_rows": 99})
    source.mask()
    once = source.rows()
    source.run("insert into t values (9, 'u0@example.com', 1)")
    source.mask()
    assert source.rows() == [*once, (9, once[0][1], None)]
