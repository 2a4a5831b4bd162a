"""An erased row must be in no byte of the project, and other rows must stay."""

import logging
from datetime import date

import polars as pl
import pytest

from dataset_platform import log
from dataset_platform_tests.lifecycle.erasure.scenarios import SECRETS, spread_everywhere
from dataset_platform_tests.lifecycle.test_undo import error
from dataset_platform_tests.loading.test_exactly_once import paused
from dataset_platform_tests.workbooks import workbook


@pytest.mark.slow
def test_an_erased_row_is_nowhere_and_nothing_brings_it_back(project):
    spread_everywhere(project)
    assert all(project.holders_of(secret) for secret in SECRETS)
    shown = project.dsp("erase", "d", "--where", "mail = 'zz@example.com'", "--yes")
    assert "Outside this erasure: the systems that sent the data" in shown
    assert {secret: project.holders_of(secret) for secret in SECRETS} == {secret: [] for secret in SECRETS}

    others = [(2, "b@example.com"), (3, "c@example.com"), (5, "e@example.com")]
    assert project.dataset.rejects().collect()["value"].to_list() == ["oops"]
    assert "nothing to undo" in error(project.dataset.undo())
    assert project.dataset.reload().rows.rejected == 1
    assert project.rows("id", "mail") == others
    for backup in project.dataset.backups():
        assert project.dataset.rollback(backup.name).ok
        assert set(project.rows("id", "mail")) <= set(others)
    assert project.dataset.erase("id = 3").ok
    assert project.dataset.reload().status == "warning"
    assert (project.rows("id"), project.holders_of("c@example.com")) == ([(2,), (5,)], [])


def test_rows_that_only_old_versions_hold_are_erased_too(project):
    project.declare(load={"mode": "replace"}, columns={"born": {"type": "date"}})
    project.loads("name,born\nGone,1950-01-31\nStays,2000-01-31\n")
    project.loads("name,born\nStays,2000-01-31\n")
    assert project.dataset.erase("born < DATE '1960-01-01'").ok
    assert (project.holders_of("Gone"), project.rows("name")) == ([], [("Stays",)])


@pytest.mark.parametrize(
    "where",
    [
        "nme = 'Ada'",
        'name = "Ada"',
        "true",
        "name",
        "name = ",
        "id = 'Ada'",
        "id = max(id)",
        "name = 'Ada' or cast(name as int) = 1",
    ],
)
def test_a_wrong_condition_erases_nothing_and_is_recorded_nowhere(project, where):
    project.loads("id,name\n1,Bo\n")
    assert "The condition" in error(project.dataset.erase(where))
    assert (project.rows(), project.holders_of("Ada")) == ([(1, "Bo")], [])


@pytest.mark.slow
def test_a_crashed_loads_files_survive_the_loss_of_the_log_entry_that_proves_its_commit(project):
    project.loads("id\n1\n")
    load = paused(project, "_reports/unannounced", "load", "d", project.write("b.csv", "id\n2\n"))
    project.dataset.erase("id = 1")
    load.kill()
    load.communicate()
    project.refresh()
    assert project.rows() == [(2,)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "where",
    [
        "id in (1, 7)",
        "name ilike 'ad%'",
        "lower(name) = 'ada' and id between 0 and 1",
        "day < '2020-01-01'",
        "_batch = 1",
    ],
)
def test_usual_conditions_work(project, where):
    project.loads({"a.csv": "id,name,day\n1,Ada,2019-01-31\n", "b.csv": "id,name,day\n2,Bo,2025-01-31\n"})
    assert project.dataset.erase(where).ok
    assert (project.rows("id"), project.holders_of("Ada")) == ([(2,)], [])


def test_erasing_spares_what_only_resembles_a_match(project):
    project.declare(load={"key": ["country", "id"], "on_invalid": "quarantine"})
    project.load("country,id,mail\nDE,1,jo@example.com\nFR,31,mojo@example.com,extra\n")
    project.drop("other.csv", "order,total\n1,Sweden\n")
    project.refresh()
    report = project.dataset.erase("mail = 'jo@example.com' or country = 'DE'")
    assert report.ok
    assert (project.rows(), project.dataset.rejects().collect().height) == ([], 1)
    assert project.holders_of("Sweden")


def test_a_column_that_a_copy_lacks_matches_only_where_the_table_has_those_rows(project):
    project.loads("id\n1\n")
    project.dataset.backup("early")
    project.loads("id,consent\n1,yes\n2,\n", mode="replace")
    project.loads({"late.csv": "id\n3\n"})
    project.dataset.erase("consent is null")
    assert ([backup.rows for backup in project.dataset.backups()], project.dataset.reload().table_rows) == ([1], 1)


def test_a_renamed_column_is_erased_from_older_backups(project):
    project.loads("id,mail\n1,Secret\n2,b\n")
    project.dataset.backup("early")
    project.declare(columns={"email": {"from": "mail"}})
    project.dataset.reload()
    project.dataset.erase("email = 'Secret'")
    assert project.holders_of("Secret") == []


@pytest.mark.slow
@pytest.mark.parametrize("later", [{"locale": "en_GB"}, {"skip_footer": 1}, {"type": "json"}])
def test_an_original_is_searched_as_it_was_read_and_the_rest_can_still_be_fixed(project, later):
    project.reads_as(locale="en_US")
    project.drop("a.csv", "name,born,n\nStays,05/06/1990,2.50\nSecret,03/04/1990,1\n")
    project.refresh()
    project.reads_as(**later)
    project.dataset.erase("name = 'nobody'")
    assert len(project.holders_of("Secret")) == 3
    project.dataset.erase("born = DATE '1990-03-04'")
    assert project.holders_of("Secret") == []
    project.declare(source={"format": {"locale": "en_GB"}}, columns={"n": {"type": "string"}})
    assert project.dataset.reload().ok
    assert project.rows() == [("Stays", date(1990, 6, 5), "2.50")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", '{"id": 1, "v": {"a": [1.50]}, "t": "7"}\n{"id": 2, "v": null, "t": "Secret"}\n'),
        ("a.xml", '<a><r id="1"><v>x</v><v>y</v></r><r id="2"><t>Secret</t></r></a>'),
        ("a.xlsx", workbook(Data=[["id", "n", "t"], [1, 1.234, "x"], [2, 1, "Secret"]])),
        ("a.csv", "id,day,t\n1,03/04/2025,x\n2,25/04/2025,Secret\n"),
        ("a.parquet", pl.DataFrame({"id": [1, 2], "v": [[1], []], "t": ["7", "Secret"]})),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 10 else "",
)
def test_the_other_rows_of_any_format_reload_as_they_were(project, name, content):
    project.loads({name: content})
    project.dataset.erase("id = 2")
    rows = project.rows()
    assert project.dataset.reload().ok
    assert [[cell for cell in row if cell is not None] for row in project.rows()] == [
        [c for c in rows[0] if c is not None]
    ]
    assert project.holders_of("Secret") == []


def test_what_an_undo_took_from_the_table_can_still_be_erased_with_its_key(project, wait):
    project.declare(load={"key": "id"})
    for content in ("id\n2\n", "id,mail\n1,Secret\n", "id,phone\n1,Hidden\n"):
        project.loads(content)
    project.dataset.undo(), project.dataset.undo()
    wait(30)
    project.dataset.maintain()
    assert project.dataset.erase("mail = 'Secret'").ok
    assert (project.holders_of("Secret"), project.holders_of("Hidden"), project.rows()) == ([], [], [(2,)])


@pytest.mark.slow
def test_the_debug_log_names_the_steps_of_an_erasure_but_not_its_values(project, caplog):
    spread_everywhere(project)
    with caplog.at_level("DEBUG", logger=log.LOGGER_NAME), pytest.MonkeyPatch.context() as patch:
        patch.setattr(log, "configure", lambda *_, **__: None)
        patch.setattr(logging.getLogger(log.LOGGER_NAME), "propagate", True)
        assert project.dataset.erase("mail = 'zz@example.com'").ok
    assert all(step in caplog.text for step in ("search dataset", "scrub copies", "delete old versions"))
    assert not [secret for secret in SECRETS if secret in caplog.text]
