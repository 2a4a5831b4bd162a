"""An erasure reaches whatever of ours holds the person, or fails and stays open. One that finds nobody does nothing."""

import gzip
from datetime import date

import polars as pl
import pytest

from dataset_platform.lifecycle.erasure.text_search import required_words
from dataset_platform_tests.lifecycle.erasure.scenarios import JO, PEOPLE, WHERE, derive, failure, problems, zipped
from dataset_platform_tests.workbooks import workbook


@pytest.mark.slow
@pytest.mark.parametrize(
    "where", ["email = 'nobody@example.com'", "id = 99", "id > 99", "email = 'al@example.com' and id = 1"]
)
def test_a_condition_that_matches_nobody_changes_nothing(project, where):
    project.declare(load={"key": "id", "on_invalid": "quarantine"})
    project.drop("a.csv", PEOPLE)
    project.refresh()
    project.load({"b.csv": "id,email\n3,cy@example.com\nQuoted,x\n"})
    derived = derive(project, "copy", "select * from d")
    before = project.stored_files(), derived.stored_files(), project.holders_of("Quoted")
    said = project.dsp("erase", "d", "--where", where)  # it has nothing to ask
    assert "found nobody" in said and "Blocked" not in said
    assert (project.stored_files(), derived.stored_files(), project.holders_of("Quoted")) == before
    assert project.dataset.undo().ok
    assert (project.rows("id"), problems(project)) == ([(1,), (2,)], [])


@pytest.mark.slow
@pytest.mark.parametrize("place", ["old version", "backup", "derived", "stale derived"])
def test_a_match_in_one_copy_is_enough(project, wait, place):
    project.declare(load={"mode": "replace"}, keep={"originals": False})
    project.loads(PEOPLE)
    if place == "backup":
        project.dataset.backup("early")
    if place == "derived":
        derive(project, "copy", "select email as mail from d", "append")
    if place == "stale derived":
        derive(project, "copy", "select email || '' as mail from d")
    project.loads({"b.csv": "id,email\n2,al@example.com\n"})
    if place != "old version":
        wait(8)
        project.dataset.maintain()
    assert project.holders_of(JO)
    assert project.dataset.erase(WHERE).status == "success"
    assert project.holders_of(JO) == []


@pytest.mark.slow
def test_the_confirmation_says_what_will_be_blocked_and_what_will_stay(project):
    project.declare(load={"key": "id"})
    project.loads(PEOPLE)
    derive(project, "snap", "select upper(email) as who from d", "append")
    asked = project.dsp("erase", "d", "--where", WHERE, status=2)
    assert "erased key (1 key in id)" in asked and "(on email)" in asked and "Not reached: snap" in asked
    assert (len(project.rows()), problems(project)) == (2, [])


@pytest.mark.slow
def test_a_derived_table_that_cannot_be_matched_stays_open_until_it_is_erased_from(project):
    project.loads(PEOPLE)
    snap = derive(project, "snap", "select upper(email) as who from d", "append")
    derive(project, "counts", "select count(*) as n from d", "append")
    assert "dsp erase snap" in failure(project.dataset.erase(WHERE))
    project.loads({"b.csv": "id,email\n3,cy@example.com\n"})
    assert "snap" in failure(project.dataset.maintain())
    assert "snap" in failure(project.dataset.erase(WHERE))
    assert len(problems(project)) == 1
    assert snap.dataset.erase("who = 'JO@EXAMPLE.COM'").ok
    assert (problems(project), project.holders_of(JO.upper())) == ([], [])
    assert project.dataset.undo().ok, "the later runs had no reason to purge again"


@pytest.mark.slow
def test_what_cannot_be_verified_is_closed_by_an_audited_dismissal(project):
    project.loads(PEOPLE)
    derive(project, "hashed", "select md5(email) as who from d", "append")
    command = failure(project.dataset.erase(WHERE)).rpartition("dsp ")[2].split()
    assert "no open erasure" in project.dsp("erase", "d", "--dismiss", "other", "--yes", status=2)
    project.dsp(*command, "--yes")
    assert problems(project) == [] and project.dataset.maintain().ok
    assert command[-1] in project.dsp("audit", "--json")


def test_earlier_values_of_a_key_are_not_left_unnoticed_in_a_table_without_the_key(project):
    project.declare(load={"key": "id"})
    project.loads("id,email\n1,old@example.com\n2,al@example.com\n")
    derive(project, "snap", "select email from d", "append")
    assert project.dataset.erase("email = 'al@example.com'").ok
    project.loads({"b.csv": f"id,email\n1,{JO}\n"})
    assert "Not reached: snap" in failure(project.dataset.erase(WHERE))


@pytest.mark.slow
def test_a_backup_of_a_rebuilt_table_stays_open_until_it_is_deleted(project):
    project.loads(PEOPLE)
    hashed = derive(project, "hashed", "select md5(email) as who from d")
    hashed.dataset.backup("early")
    assert "dsp backup delete hashed early" in failure(project.dataset.erase(WHERE))
    hashed.dataset.backup("late")
    project.dsp("backup", "delete", "hashed", "early", "--yes")
    assert problems(project) == [] and project.dataset.maintain().ok


def test_maintenance_reaches_a_derived_table_once_its_yaml_is_fixed(project):
    project.loads(PEOPLE)
    snap = derive(project, "snap", "select * from d", "append")
    settings = (project.root / "datasets/snap.yaml").read_text()
    snap.declare("source: [")
    assert "Not reached: snap" in failure(project.dataset.erase(WHERE))
    snap.declare(settings)
    assert project.dataset.maintain().ok
    assert (project.holders_of(JO), snap.rows("id")) == ([], [(2,)])


@pytest.mark.slow
@pytest.mark.parametrize("where", [WHERE, "email like 'jo@%'"])
def test_a_file_that_waits_with_the_person_stays_open_until_it_is_loaded(project, where):
    project.loads(PEOPLE)
    project.drop("b.csv", f"id,email\n3,{JO}\n4,cy@example.com\n")
    project.drop("clean.csv", "id,email\n5,di@example.com\n")
    said = failure(project.dataset.erase(where))
    assert "b.csv" in said and "clean.csv" not in said
    assert "b.csv" in failure(project.dataset.maintain())
    project.refresh()
    assert project.dataset.maintain().ok
    assert (project.rows("id"), project.holders_of(JO), problems(project)) == ([(2,), (4,), (5,)], [], [])


@pytest.mark.parametrize("content", [b"%PDF-1.7 scan", gzip.compress(PEOPLE.encode())[:20]], ids=["pdf", "cut"])
def test_a_file_that_cannot_be_searched_stays_open_until_it_is_gone(project, content):
    project.loads(PEOPLE)
    project.drop("b.csv.gz", content)
    project.refresh()
    assert "Not searched: rejected/b.csv.gz" in failure(project.dataset.erase(WHERE))
    (project.dropzone / "rejected/b.csv.gz").unlink()
    assert project.dataset.maintain().ok


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "content", "settings"),
    [
        ("b.xlsx", workbook(Data=[["id", "email"], [3, "cy@example.com"]], Notes=[["call"], [JO]]), {"sheet": "Data"}),
        ("b.zip", zipped(a_csv="id,email\n3,cy@example.com\n", notes_md=f"call {JO}."), {"member": "*.csv"}),
        ("b.csv", f"Sent by {JO}\nid,email\n3,cy@example.com\n", {"skip_rows": 1}),
    ],
    ids=["sheet", "member", "title"],
)
def test_parts_of_kept_files_that_were_never_read_are_erased(project, name, content, settings):
    project.reads_as(**settings)
    project.drop(name, content)
    project.refreshes()
    assert project.dataset.erase(WHERE).status == "success"
    assert project.holders_of(JO) == []
    assert project.dataset.reload().ok
    assert project.rows() == [(3, "cy@example.com")]


def test_a_rejected_file_is_searched_inside_its_compression(project):
    project.loads("id,email\n2,al@example.com\n")
    project.drop("b.csv.gz", gzip.compress(f"other,header\n{JO},1\n".encode()))
    project.drop("c.csv", f"other,header\n{JO}.au,1\n")
    project.refresh()
    assert project.dataset.erase(WHERE).ok
    assert project.holders_of(JO) == ["dropzones/d/rejected/c.csv"]
    assert project.dataset.undo().ok, "no version of the table had the person"


def test_a_backup_of_masking_in_place_that_holds_the_person_stays_open(project):
    project.loads(PEOPLE)
    rows = project.write("lake/_overwrites/crm/backup-crm-r-1/000-000001.rows", pl.DataFrame({"original mail": [JO]}))
    project.write("lake/_overwrites/crm/backup-crm-r-2/000-000001.rows", pl.DataFrame({"original mail": ["other"]}))
    assert failure(project.dataset.erase(WHERE)).endswith("dsp backup delete crm backup-crm-r-1")
    assert project.dataset.maintain().status == "failure"
    rows.unlink()
    assert problems(project) == [] and project.dataset.maintain().ok


def test_a_file_name_with_the_value_is_reported_without_being_recorded(project):
    project.loads({f"export_{JO}.csv": PEOPLE})
    assert "the name of a delivered file" in failure(project.dataset.erase(WHERE))
    assert not [path for path in project.holders_of(JO) if "_open_erasures" in path or "_audit" in path]


@pytest.mark.parametrize(
    ("where", "alternatives"),
    [
        ("a = 'x' and b in (1, 2)", [("x", "1"), ("x", "2")]),
        ("lower(a) = 'x' or 'y' = b", [("x",), ("y",)]),
        ("a = 'x' and b > 5", [("x",)]),
        ("a <> 'x'", [()]),
        ("not a = 'x'", [()]),
        ("a like 'x%'", [("x",), ()]),
        ("day = '2020-01-31'", [("2020-01-31",), ()]),
        ("b + 1 = 5", [("5",), ()]),
    ],
)
def test_text_is_ruled_out_only_by_words_that_every_matching_row_must_have(where, alternatives):
    assert required_words(where, {"day"}) == alternatives


def test_an_unreadable_row_of_someone_who_shares_one_value_of_the_condition_stays(project):
    project.declare(load={"on_invalid": "quarantine"})
    project.load("first,last\nJohn,Zwickel\nAl,Brown\nJohn,Miller,extra\nJohn,Zwickel,extra\nCy,Cole\n")
    assert project.dataset.erase("first = 'John' and last = 'Zwickel'").ok
    assert project.dataset.rejects().collect()["row"].to_list() == ["John,Miller,extra"]
    assert project.holders_of("Zwickel") == []


def test_rows_from_before_a_change_of_the_preparation_are_erased_without_a_reload(project):
    project.loads("id,email\n1,JO@Example.com\n2,al@example.com\n")
    snapshots = derive(project, "snap", "select email from d", "append")
    project.declare(columns={"email": {"prepare": ["lowercase"]}})
    assert project.dataset.erase(WHERE).status == "success"
    assert project.column("email") == snapshots.column("email") == ["al@example.com"]
    assert project.holders_of("JO@Example.com") == []


def test_an_original_whose_two_digit_years_a_load_now_refuses_is_still_searched(project, monkeypatch):
    project.declare(columns={"born": {"type": "date", "format": "%d.%m.%y"}})
    year = (date.today().year + 30) % 100
    with monkeypatch.context() as patch:
        patch.setattr("dataset_platform.conform.inference.timestamps.MAX_YEARS_AHEAD", 100)
        project.loads(f"email,born\n{JO},01.02.{year:02}\nal@example.com,03.04.{year:02}\n")
    assert project.dataset.erase(WHERE).status == "success"
    assert project.holders_of(JO) == []


def test_empty_files_and_those_of_git_do_not_keep_an_erasure_open(project):
    project.loads("id,born\n1,1990-01-02\n2,1980-03-04\n")
    project.drop(".gitignore", "*\n")
    project.drop("done.flag", "")
    assert project.dataset.erase("born < '1985-01-01'").status == "success"


@pytest.mark.parametrize("mode", ["append", "replace"])
def test_a_key_that_is_blocked_is_erased_in_every_delivery(project, mode):
    project.declare(load={"mode": mode, "key": "id"})
    project.loads("id,email\n1,old@example.com\n2,al@example.com\n")
    project.loads({"b.csv": PEOPLE})
    assert project.dataset.erase(WHERE).ok
    assert set(project.column("email")) == {"al@example.com"}
    assert project.holders_of("old@example.com") == []


def test_rows_from_before_a_column_got_another_name_are_erased(project):
    project.loads(PEOPLE)
    project.declare(columns={"mail": {"from": "email"}})
    project.loads({"b.csv": "id,email\n3,cy@example.com\n"})
    assert project.dataset.erase(f"mail = '{JO}'").status == "success"
    assert (project.rows("id"), project.holders_of(JO)) == ([(2,), (3,)], [])
