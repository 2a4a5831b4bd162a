import pytest

from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.store.ledger.fingerprints import config_fingerprint, digest


@pytest.mark.parametrize("headers", ["Amount", ["Amount"]])
def test_a_single_from_keeps_its_stored_fingerprint(headers):
    config = DatasetConfig.model_validate({"columns": {"amount": {"from": headers}}})
    assert config_fingerprint(config) == digest('{"columns":{"amount":{"from_":"Amount"}}}')


def test_a_file_with_two_names_of_one_column_is_refused_unless_the_mapping_chooses(project):
    project.declare(columns={"amount": {"from": ["Amount", "Total"]}})
    assert 'both "Amount" and "TOTAL"' in project.refuses("id,Amount,TOTAL\n1,2,3\n")
    project.loads({"a.csv": "id,Amount,TOTAL\n1,2,3\n"}, mapping={"Amount": ""})
    project.loads({"b.csv": "id,Amount,TOTAL\n2,4,5\n"}, mapping={"Amount": "amount"})
    assert project.rows() == [(1, 3, None), (2, 4, 5)]


def test_each_name_in_from_keeps_its_own_currency(project):
    project.declare(columns={"price": {"from": ["Price ($)", "Price (€)"]}})
    project.loads({"a.csv": "id,price $\n1,5\n", "b.csv": "id,PRICE €\n2,6\n"})
    assert project.rows() == [(1, 5), (2, 6)]


@pytest.mark.parametrize("extra_columns", ["add", "reject"])
def test_a_header_that_is_left_out_stays_out_on_reload(project, extra_columns):
    project.declare(columns={"id": {}, "n": {"type": "long"}}, load={"extra_columns": extra_columns})
    project.loads({"a.csv": "id,n\n1,5\n"})
    project.loads({"b.csv": "id,n,Junk,Junk\n2,many,x,y\n"}, mapping={"junk": "", "n": ""})
    assert project.dataset.reload().ok
    assert project.rows() == [(1, 5), (2, None)]


def test_leaving_out_a_misspelt_header_the_key_or_everything_is_refused(project):
    assert 'no header "mial" to leave out' in project.refuses("id,mail\n1,a\n", mapping={"mial": ""})
    assert "only headers" in project.refuses("id,mail\n1,a\n", mapping={"id": "", "mail": ""})
    project.declare(load={"key": "id"})
    assert "has no column id" in project.refuses("id,mail\n1,a\n", mapping={"id": ""})


@pytest.mark.slow
@pytest.mark.parametrize("header", ["mail", "remark"])
def test_an_erasure_finds_a_value_in_a_column_that_was_left_out(project, header):
    project.loads({"a.csv": "id,mail\n1,ada@example.com\n2,bo@example.com\n"})
    project.loads({"b.csv": f"id,{header}\n3,ada@example.com\n4,cy@example.com\n"}, mapping={header: ""})
    project.dsp("erase", "d", "--where", "mail = 'ada@example.com'", "--yes")
    assert project.holders_of("ada@example.com") == []
    assert project.dataset.reload().ok
    assert project.rows() == [(2, "bo@example.com"), (3, None), (4, None)]


@pytest.mark.slow
def test_an_erasure_finds_the_columns_that_each_name_in_from_once_filled(project):
    project.loads({"a.csv": "id,mail\n1,ada@example.com\n", "b.csv": "id,contact\n2,ada@example.com\n3,bo@x.org\n"})
    project.declare(columns={"email": {"from": ["mail", "contact"]}})
    project.loads({"c.csv": "id,contact\n4,ada@example.com\n"})
    project.dsp("erase", "d", "--where", "email = 'ada@example.com'", "--yes")
    assert project.column("id") == [3]


@pytest.mark.slow
def test_mapping_to_a_column_that_does_not_exist_asks_first(project):
    project.loads("id,amount\n1,5\n")
    arguments = ("load", "d", project.write("b.csv", "id,Total\n2,6\n"), "--map")
    refusal = project.dsp(*arguments, "Total=amuont", status=2)
    assert 'Did you mean "amount"?' in refusal and "--yes" in refusal
    project.dsp(*arguments, "Total=gross", "--yes")
    assert project.rows() == [(1, 5, None), (2, None, 6)]
