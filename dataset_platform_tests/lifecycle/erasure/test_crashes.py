"""An erasure is unfinished until its purge ends, whatever cuts it short."""

import shutil

import pytest

from dataset_platform.lifecycle.erasure import steps as erasure_steps
from dataset_platform_tests.lifecycle.erasure.scenarios import SECRETS, derive, problems, spread_everywhere
from dataset_platform_tests.loading.test_exactly_once import faulty, paused
from dataset_platform_tests.projects import Sandbox

WHERE = "mail = 'zz@example.com'"
ERASE = ("erase", "d", "--where", WHERE, "--yes")


def kill_at(project, step, *arguments):
    process = paused(project, step, *arguments)
    process.kill()
    process.communicate()


def fail_purges(monkeypatch):
    def refuse(*_, **__):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(erasure_steps, "vacuum_to_latest", refuse)


@pytest.fixture(scope="module")
def spread(tmp_path_factory):
    """A project that has the person everywhere, and the steps on the disk that erasing them takes."""
    project = Sandbox(tmp_path_factory.mktemp("spread") / "project")
    spread_everywhere(project)
    derive(project, "rebuilt", "select lower(mail) as who from d")
    derive(project, "by_key", "select id, street from d", "append")
    trial = copy_of(project, tmp_path_factory.mktemp("trial"))
    process = faulty(trial, "kill", 0, *ERASE)
    steps = process.communicate(timeout=120)[1].splitlines()
    assert process.returncode == 0
    return project, steps


def copy_of(project, folder):
    copy = Sandbox(folder / "project")
    shutil.copytree(project.root, copy.root, dirs_exist_ok=True)
    return copy


def assert_survives_a_kill(project, step):
    process = faulty(project, "kill", step, *ERASE)
    process.communicate(timeout=120)
    assert process.returncode == -9
    was_committed = (1,) not in project.rows("id")
    if any(project.holders_of(secret) for secret in SECRETS):
        assert "success" not in [report.status for report in project.dataset.history() if report.action == "erase"]
        assert problems(project) or not (was_committed or list(project.table.glob("_open_erasures/*.json")))
    assert not [path for path in project.holders_of("zz@example.com") if "_open_erasures" in path]
    finished = project.dataset.maintain() if was_committed else project.dataset.erase(WHERE)
    assert finished.ok, finished.errors
    assert [holder for secret in SECRETS for holder in project.holders_of(secret)] == []
    assert problems(project) == []
    project.loads({"again.csv": "id,mail\n1,other@example.com\n7,zz@example.com\n"})
    assert project.rows("id") == [(2,), (3,), (5,)]
    assert len(project.other("rebuilt").rows()) == len(project.other("by_key").rows()) == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    "place",
    [
        ".hashes",
        "/d/_delta_log/0",
        "/d/_originals",
        "/_backups/",
        "os.remove {root}/d/part-",
        "/by_key/_delta_log/0",
        "/rebuilt/_delta_log/0",
    ],
)
def test_a_killed_erasure_is_no_success_and_is_finished_later(spread, tmp_path, place):
    project, steps = spread
    words = place.split("{root}")
    step = next(number for number, step in enumerate(steps, 1) if all(word in step for word in words))
    assert_survives_a_kill(copy_of(project, tmp_path), step)


@pytest.mark.slow
def test_a_failed_purge_is_a_failure_and_maintenance_finishes_it(project, monkeypatch):
    project.loads("id,mail\n1,zz@example.com\n2,b\n")
    derive(project, "kept", "select * from d", "append")
    with monkeypatch.context() as patch:
        fail_purges(patch)
        assert project.dataset.erase(WHERE).status == "failure"
        assert project.dataset.maintain().status == "failure"
    assert "dsp maintain d" in problems(project)[0]
    assert "not finished in d, kept" in project.dsp("status", status=1)
    assert "dsp maintain" in project.dsp("erase", "d", "--dismiss", "--yes", status=2)
    project.dsp("maintain")
    assert (project.holders_of("zz@example.com"), problems(project)) == ([], [])


def test_finishing_an_erasure_spares_rows_that_were_delivered_since(project, monkeypatch):
    project.loads("name,consent\nGone,\nStays,yes\n")
    with monkeypatch.context() as patch:
        fail_purges(patch)
        project.dataset.erase("consent is null")
    project.drop("b.csv", "name,consent\nLater,\n")
    project.refreshes()
    project.drop("c.csv", "name,consent\nWaits,\n")
    assert project.dataset.maintain().ok
    assert project.holders_of("Gone") == []
    assert project.dataset.reload().ok
    assert project.rows("name") == [("Later",), ("Stays",)]
    assert project.holders_of("Waits") == ["dropzones/d/c.csv"]


@pytest.mark.slow
def test_an_open_erasure_follows_datasets_that_are_renamed(project):
    project.loads("id,mail\n1,zz@example.com\n")
    derive(project, "hashed", "select md5(mail) as who from d", "append")
    project.dataset.erase(WHERE)
    project.dsp("rename", "hashed", "digests")
    assert "Not reached: digests" in project.dataset.maintain().errors[0].message


@pytest.mark.slow
def test_an_erasure_that_died_before_its_commit_asks_to_be_run_again(project):
    project.loads("id,mail\n1,zz@example.com\n")
    kill_at(project, "_delta_log/0", *ERASE)
    assert "run the same dsp erase again" in project.dataset.maintain().errors[0].message
    project.dataset.erase("mail = 'someone@example.com'")
    assert len(problems(project)) == 1
    assert project.dataset.erase(WHERE).ok
    assert (project.holders_of("zz@example.com"), problems(project)) == ([], [])


def test_what_a_killed_load_or_drop_left_is_erased_too(project):
    project.loads("id,mail\n1,zz@example.com\n")
    kill_at(project, "_delta_log/0", "load", "d", project.write("in/b.csv", "id,mail\n2,zz@example.com\n"))
    project.write("lake/_dropped-1/_originals/a", "zz@example.com")
    assert project.dataset.erase(WHERE).ok
    assert project.holders_of("zz@example.com") == []
