"""What subscribers hear of real checks."""

import pytest

from dataset_platform_tests.delivery.alerting import declare


@pytest.mark.parametrize("check", [{"column": ["n", "surname"], "unique": True}, {"sql": "length(surname) < n"}])
def test_a_check_on_several_columns_quotes_none_that_the_table_has_yet_to_see(owned, mail, check):
    owned.loads("n\n1\n")
    declare(owned, checks=[check])
    assert "Okafor" in owned.refuses("n,surname\n2,Okafor\n2,Okafor\n")
    (alert,) = mail.take()
    assert "a value in columns n, surname" in alert.body and "Okafor" not in alert.body


@pytest.mark.parametrize(("tags", "is_shown"), [(["pii"], False), ([], True)])
def test_a_column_that_refers_to_a_personal_one_is_personal(owned, mail, tags, is_shown):
    patients = owned.other("patients")
    patients.declare(columns={"code": {"tags": tags}})
    patients.loads("code\nA1\n")
    declare(owned, checks=[{"column": "code", "references": "patients.code"}])
    owned.refuses("n,code\n1,SECRET\n")
    (alert,) = mail.take()
    assert ("SECRET" in alert.body) == is_shown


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
