"""What subscribers hear of real checks."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pytest

from dataset_platform_tests.alerts.alerting import declare


def test_files_that_a_check_on_the_table_stops_are_one_incident_across_idle_refreshes(owned, mail):
    declare(owned, load={"mode": "replace"}, checks=[{"min_rows": 2}])
    for number in (1, 2):
        owned.drop(f"{number}.csv", f"n\n{number}\n")
        owned.refresh_fails()
        owned.refreshes()
    (alert,) = mail.take()
    assert alert.subject == "d: a file was rejected, check min_rows failed"
    assert "1 row, fewer than the 2" in alert.body
    owned.drop("3.csv", "n\n1\n2\n")
    owned.refreshes()
    assert mail.subjects() == ["d recovered: files load again, check min_rows passes again"]


def test_judging_the_table_does_not_end_the_incident_of_rows_that_were_kept_out(owned, mail):
    declare(owned, checks=[{"column": "n", "min": 0}])
    owned.loads({"first.csv": "n\n1\n"})
    for number in (1, 2):
        owned.refuses(f"n\n-{number}\n")
        assert owned.dataset.check().ok
    assert mail.subjects() == ["d: a file was rejected, check n_min failed"]
    owned.loads("n\n2\n")
    assert mail.subjects() == ["d recovered: files load again, check n_min passes again"]


def test_a_stale_dataset_recovers_only_when_data_comes_in(owned, mail, wait):
    declare(owned, load={"mode": "replace"}, checks=[{"min_rows": 2}, {"freshness": "1d"}])
    owned.loads("n\n1\n2\n")
    wait(2)
    for number in (3, 4):
        owned.dataset.check()
        owned.refuses(f"n\n{number}\n")
    assert mail.subjects() == ["d: check freshness failed", "d: a file was rejected, check min_rows failed"]
    owned.loads("n\n3\n4\n")
    (recovery,) = mail.subjects()
    assert "check freshness passes again" in recovery


def test_old_files_that_are_refused_are_one_incident_while_the_table_is_fresh(owned, mail):
    declare(owned, load={"mode": "replace"}, checks=[{"column": "day", "freshness": "2d"}])
    owned.loads(f"n,day\n1,{datetime.now(UTC):%F}\n")
    for number in (1, 2):
        owned.refuses(f"n,day\n{number},2020-01-01\n")
        assert owned.dataset.check().ok
    assert mail.subjects() == ["d: a file was rejected, check day_freshness failed"]


@pytest.mark.parametrize("cursor", [{}, {"cursor": "id"}])
def test_a_pull_recovers_once_when_the_bad_row_leaves_its_source(owned, mail, cursor):
    def pulls_after(statement):
        with closing(sqlite3.connect(owned.root / "erp.db")) as database:
            database.executescript(statement)
        owned.refresh()
        return mail.subjects()

    owned.connect(type="sql", url="sqlite:///erp.db")
    source = {"type": "sql", "connection": "c", "table": "t", **cursor}
    declare(owned, source=source, checks=[{"column": "n", "min": 0}])
    assert pulls_after("create table t (id integer, n integer); insert into t values (1, 1)") == []
    assert pulls_after("insert into t values (2, -1)") == ["d: a load failed, check n_min failed"]
    assert pulls_after("delete from t where id = 2") == ["d recovered: loads work again, check n_min passes again"]
    assert pulls_after("insert into t values (3, 1)") == []


def test_a_row_that_fails_a_check_is_named_once(owned, mail):
    declare(owned, checks=[{"column": "n", "min": 0}])
    owned.refuses("n\n-1\n")
    assert mail.take()[0].body.count("is not at least 0") == 1


def test_a_warning_lasts_as_long_as_its_rows_are_in_the_table(owned, mail):
    checks = [{"column": "n", "min": 0, "severity": "warn"}, {"column": "n", "max": 9}]
    declare(owned, load={"key": "id"}, checks=checks, alerts={"owner": "quality"})
    owned.loads("id,n\n1,-1\n")
    assert owned.loads("id,n\n2,2\n").status == "warning"
    assert mail.subjects() == ["d: check n_min failed"]
    owned.refuses("id,n\n3,10\n")
    owned.loads("id,n\n3,3\n")
    assert mail.subjects() == ["d: check n_max failed", "d recovered: check n_max passes again"]
    assert owned.loads("id,n\n1,1\n").status == "success"
    assert mail.subjects() == ["d recovered: check n_min passes again"]


def test_good_rows_neither_fix_nor_are_stopped_by_stored_ones_that_fail_a_later_check(owned, mail):
    owned.loads("n\n-1\n")
    declare(owned, checks=[{"column": "n", "min": 0}])
    owned.dataset.check()
    owned.loads("n\n2\n")
    assert (mail.subjects(), owned.rows()) == (["d: check n_min failed"], [(-1,), (2,)])
