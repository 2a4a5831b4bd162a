"""When a rejected file or a failed load stops being a problem."""

import pytest

from dataset_platform import ConfigError
from dataset_platform.store.reports.report_store import ReportStore
from dataset_platform_tests.catalog.status.problems import BAD, GOOD, NUMBERS, kill_before_commit, problems

DATED = {"date_pattern": r"(\d{4}-\d\d)"}


@pytest.mark.parametrize("mode", ["append", "upsert", "insert_new", "history"])
def test_a_rejected_file_stays_open_until_its_correction_loads(project, mode):
    project.declare(columns=NUMBERS, load={"mode": mode, "key": "id"})
    project.load({"a.csv": BAD})
    project.loads({"b.csv": "id,n\n2,2\n"})
    project.refreshes()
    assert problems(project) == [("rejected_file", "a.csv")]
    project.loads({"a.csv": GOOD})
    assert problems(project) == []


@pytest.mark.parametrize("place", ["dropzones/d", "inbox"])
def test_a_watched_file_stays_open_while_others_load(project, place):
    project.declare(columns=NUMBERS, source={"connection": "inbox"})
    project.write(f"{place}/a.csv", BAD)
    project.refresh()
    project.write(f"{place}/b.csv", "id,n\n2,2\n")
    project.refreshes()
    assert problems(project) == [("rejected_file", "a.csv")]
    project.write(f"{place}/a.csv", GOOD)
    project.refreshes()
    assert problems(project) == []


def test_the_same_bytes_under_another_name_close_a_rejected_file(project):
    project.declare(columns=NUMBERS)
    project.load({"a.csv": BAD})
    project.declare()
    project.loads({"a (2).csv": BAD})
    assert problems(project) == []


def test_putting_back_the_version_that_was_loaded_closes_a_rejected_file(project):
    project.declare(columns=NUMBERS, source={"connection": "inbox"}, load={"supersede": "file_name"})
    for content in (GOOD, BAD, GOOD):
        project.write("inbox/a.csv", content)
        project.refresh()
        assert bool(problems(project)) == (content == BAD)


@pytest.mark.parametrize("later", [GOOD, "id,n\n3,3\n"], ids=["monday_again", "wednesday"])
@pytest.mark.parametrize("other_files", [0, 30])
def test_another_days_file_of_the_same_name_does_not_close_a_rejected_one(project, later, other_files):
    project.declare(columns=NUMBERS)
    project.loads({"export.csv": GOOD})
    project.load({"export.csv": BAD})
    project.loads({f"{number}.csv": f"id,n\n{number},0\n" for number in range(other_files)} | {"export.csv": later})
    (problem,) = project.dataset.status()
    assert problem.next_step.endswith("Once the rejected rows have loaded, run: dsp dismiss d export.csv")


@pytest.mark.parametrize("has_loaded_before", [True, False])
def test_each_rejected_delivery_of_one_name_has_to_load(project, has_loaded_before):
    tuesday, wednesday = "id,v\n2,x\n", "id,v\n3,y\n"
    project.declare(checks=[{"column": "v", "values": ["a"]}])
    if has_loaded_before:
        project.loads({"export.csv": "id,v\n1,a\n"})
    project.load({"export.csv": tuesday})
    project.load({"export.csv": wednesday})
    assert project.dataset.status()[0].next_step.startswith("2 different files of this name were rejected.")
    project.declare()
    project.loads({"export.csv": tuesday})
    assert problems(project) == [("rejected_file", "export.csv")]
    project.loads({"export (2).csv": wednesday})
    assert problems(project) == []


def test_a_growing_file_closes_the_rejection_of_its_half_written_state(project):
    project.declare(source={"connection": "inbox"})
    for content in (GOOD, GOOD + "2\n", GOOD + "2,2\n"):
        project.write("inbox/log.csv", content)
        assert project.refresh().ok == (problems(project) == [])
    assert project.rows() == [(1, 1), (2, 2)]


def test_a_replacing_file_supersedes_older_rejected_files_only(project):
    project.declare(columns=NUMBERS, source=DATED, load={"mode": "replace"})
    project.load({"2024-01.csv": BAD})
    project.load({"2024-03.csv": BAD})
    project.loads({"2024-02.csv": GOOD})
    assert problems(project) == [("rejected_file", "2024-03.csv")]


def test_a_file_of_the_same_date_supersedes_a_rejected_one_if_the_dataset_says_so(project):
    project.declare(columns=NUMBERS, source=DATED, load={"supersede": "file_date"})
    project.load({"2024-01.csv": BAD, "2024-02.csv": BAD + "2,x\n"})
    project.loads({"2024-01 fixed.csv": GOOD})
    assert problems(project) == [("rejected_file", "2024-02.csv")]


def test_a_dismissal_is_audited_and_does_not_cover_the_next_rejection(project):
    project.declare(columns=NUMBERS)
    project.load({"a.csv": BAD, "b.csv": BAD + "2,x\n"})
    (first,) = project.dataset.dismiss("a.csv")
    assert problems(project) == [("rejected_file", "b.csv")]
    (event,) = project.root.glob("lake/_audit/*/*.end.json")
    assert '"action":"dismiss"' in event.read_text() and "a.csv" not in event.read_text()
    with pytest.raises(ConfigError, match=r'no open rejected file "a\.csv"'):
        project.dataset.dismiss("a.csv")
    project.load({"a.csv": BAD})
    (again,) = (problem for problem in project.dataset.status() if problem.subject == "a.csv")
    assert again.since > first.since


def test_dismissing_a_file_closes_the_check_that_rejected_it_unless_the_table_fails_it_too(project):
    project.loads({"a.csv": "n\n-1\n"})
    project.declare(checks=[{"column": "n", "min": 0}, {"column": "n", "max": 9}])
    project.dataset.check()
    project.load({"b.csv": "n\n-2\n10\n"})
    project.dataset.dismiss("b.csv")
    assert problems(project) == [("failing_check", "n_min")]
    with pytest.raises(ConfigError, match="cannot be dismissed"):
        project.dataset.dismiss(checks=["n_min"])


def test_a_killed_load_is_open_at_once_and_until_its_own_file_loads(project):
    project.write("a.csv", GOOD)
    kill_before_commit(project, "load", "d", "a.csv")
    assert problems(project) == [("failed_load", "files")]
    project.loads({"b.csv": "id,n\n2,2\n"})
    assert "Load a.csv again" in project.dataset.status()[0].next_step
    project.loads({"a.csv": GOOD})
    assert problems(project) == []


def test_a_failed_refresh_is_closed_by_a_refresh_or_a_dismissal_but_not_by_a_named_file(project):
    project.declare(source={"connection": "inbox"})
    project.inbox.rmdir()
    project.refresh_fails()
    project.loads(GOOD)
    assert problems(project) == [("failed_load", None)]
    project.dataset.dismiss(failed_load=True)
    assert problems(project) == []
    project.refresh_fails()
    assert problems(project) == [("failed_load", None)]
    project.inbox.mkdir()
    project.refreshes()
    assert problems(project) == []


def test_a_rejected_file_is_not_forgotten_if_the_load_dies_just_after_moving_it(project, monkeypatch):
    def die(history, report, workspace):
        workspace.release()

    project.declare(columns=NUMBERS)
    project.drop("a.csv", BAD)
    with monkeypatch.context() as patch:
        patch.setattr(ReportStore, "save", die)
        project.refresh()
    project.refreshes()
    assert problems(project) == [("rejected_file", "a.csv")]
