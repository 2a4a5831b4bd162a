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
