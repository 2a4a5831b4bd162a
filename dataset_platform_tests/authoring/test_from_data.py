import pytest
import yaml

from dataset_platform import open_project
from dataset_platform_tests.workbooks import workbook


def written(project, name="new") -> dict:
    return yaml.safe_load((project.root / "datasets" / f"{name}.yaml").read_text())


@pytest.mark.slow
def test_a_refused_sample_names_the_option_that_fixes_it(project):
    sample = project.write("a.csv", "name\nHélène\n".encode("cp1252"))
    output = project.dsp("add", "new", sample, status=1)
    assert "source.format.encoding" in output and "--set encoding=" in output
    project.dsp("add", "new", sample, "--set", "source.format.encoding=cp1252")
    assert written(project)["source"] == {"format": {"encoding": "cp1252"}}


@pytest.mark.slow
def test_a_sample_gives_yaml_that_loads_it(project):
    sample = project.write("a.csv", 'Order ID;No;Fee $;"Fee: #1, %";Fee €;Day;Empty\n1;007;1,5;2;3;03/04/2025;\n')
    assert "--set locale=" in project.dsp("add", "new", sample, status=1)
    project.dsp("add", "new", sample, "--set", "locale=fr_FR", "--space", "sales")
    assert (project.root / "datasets" / "sales" / "new.yaml").read_text() == (
        "name: New\n\nsource:\n  format: {locale: fr_FR}\n\ncolumns:\n"
        '  order_id: {type: long}\n  "no": {type: string}\n'
        '  fee: {type: double, from: "Fee $"}\n  fee_1: {type: long, from: "Fee: #1, %"}\n'
        '  fee_2: {type: long, from: "Fee €"}\n  day: {type: date}\n  empty: {}\n'
    )
    assert not (project.root / "lake").exists()
    assert open_project(project.root).dataset("new").load(sample).rows.inserted == 1


def test_each_sheet_becomes_a_dataset_on_request(project):
    sample = project.write("a.xlsx", workbook(Été=[["id"], [1]], Blank=[], **{"2025": [["x"], [1.5]]}))
    assert [d["id"] for d in project.dsp_json("add", "new", sample, "--all-sheets")["datasets"]] == [
        "new_ete",
        "new_2025",
    ]
    assert written(project, "new_2025") == {
        "name": "2025",
        "source": {"format": {"sheet": "2025"}},
        "columns": {"x": {"type": "double"}},
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["D"], "already"),
        (["../up"], "is not a valid id"),
        (["new", "--space", "../up"], "is not a valid space"),
        (["new", "--set", "local=fr"], '"locale"'),
        (["new", "--set", "locale=xx_YY"], "not a locale"),
        (["new", "--all-sheets"], "needs one workbook"),
    ],
)
def test_a_wrong_request_writes_nothing(project, arguments, words):
    sample = project.write("a.csv", "id\n1\n")
    before = set(project.root.rglob("*"))
    assert words in project.dsp("add", arguments[0], sample, *arguments[1:], status=2)
    assert set(project.root.rglob("*")) == before


@pytest.mark.slow
def test_the_yaml_keeps_repeated_headers_in_order_and_currencies_apart(project):
    sample = project.write("a.csv", "Amount,Amount,Price ($)\n1,2,3\n")
    project.dsp("add", "new", sample)
    dataset = open_project(project.root).dataset("new")
    dataset.load(sample)
    dataset.load(project.write("b.csv", "Amount,Amount,Price (€),Price ($)\n4,5,6,\n"))
    rows = dataset.scan().sort("_batch").select("amount", "amount_2", "price", "price_2").collect().rows()
    assert rows == [(1, 2, 3, None), (4, 5, None, 6)]


def test_codes_that_look_like_amounts_stay_text(project):
    project.dsp("add", "new", project.write("a.csv", "a,b,c\nRM-101,CAD-1.25,001 CUP\nRM-102,CAD-2.50,020 CUP\n"))
    assert {column["type"] for column in written(project)["columns"].values()} == {"string"}


def test_a_measure_is_no_currency_unless_its_column_is_named_for_money(project):
    project.dsp("add", "new", project.write("a.csv", "length,weight,ár\n5 Ft,2.50 KGS,500 Ft\n12 Ft,7.25 KGS,990 Ft\n"))
    assert [column["type"] for column in written(project)["columns"].values()] == ["string", "string", "decimal(19,2)"]


def test_amounts_and_percentages_are_declared_as_numbers(project):
    sample = project.write(
        "a.csv",
        'usd,eur,fuel,rate,mixed,item\n"$1,200","1.200,75 €",$3.459,12.5%,$5.00,TOP 1\n'
        '($3.00),"2,50 €",$3.50,7%,€6.00,TOP 2\n',
    )
    assert "Column mixed stays text" in project.dsp("add", "new", sample)
    types = [column["type"] for column in written(project)["columns"].values()]
    assert types == ["decimal(19,2)", "decimal(19,2)", "decimal(19,3)", "double", "string", "string"]
    assert open_project(project.root).dataset("new").load(sample).ok
