from decimal import Decimal

import pytest


def column(*values) -> str:
    return "id,v\n" + "".join(f'{n},"{value}"\n' for n, value in enumerate(values))


@pytest.mark.parametrize(
    ("written", "values"),
    [
        (["$1,200.50", "-$3.00", "($3.00)", "$-3", "$ (3.00)", "$.50", "4", "5 USD"], "1200.5 -3 -3 -3 -3 .5 4 5"),
        (
            ["1.200,75 €", "-2,50\u00a0€", "3,00- EUR", "(4,00 €)", "€ 5", "6,- €", "- 7,00€"],
            "1200.75 -2.5 -3 -4 5 6 -7",
        ),
        (["CHF 1'200.50", "Fr. 5.–", "CHF -2.00"], "1200.5 5 -2"),
        (["1 200,50 zł", "3 PLN"], "1200.5 3"),
        (["R$ 1.200,50", "-R$ 3,00"], "1200.5 -3"),
        (["$5.00 CAD", "C$6"], "5 6"),
        (["£1,200", "£950"], "1200 950"),
        (["12,50 kr.", "3 kr"], "12.5 3"),
        (["12%", "7.25 %", "-.5%", "(3%)", "100%", "1,200.5%", "+0.1%"], ".12 .0725 -.005 -.03 1 12.005 .001"),
        (["12,5 %", "0,07%"], ".125 .0007"),
    ],
)
def test_a_declared_number_takes_a_currency_or_a_percent_sign(project, written, values):
    project.declare(columns={"v": {"type": "decimal(19,4)"}})
    project.loads(column(*written))
    assert [value for _, value in project.rows("id", "v")] == list(map(Decimal, values.split()))


@pytest.mark.parametrize(
    "written", ["12 PCS", "$5%", "€5 USD", "-$-3", "($3", "$", "12.5%", "1e2%", "50¢", "5 CR", "$1-2"]
)
def test_other_text_beside_a_number_is_refused(project, written):
    project.declare(columns={"v": {"type": "decimal(19,2)"}})
    assert "is not a decimal" in project.refuses(column(written))


@pytest.mark.parametrize("written", [["$5.00", "€6.00"], ["5 USD", "6 CAD"], ["$5", "6%"]])
def test_two_units_in_a_column_are_refused(project, written):
    project.declare(columns={"v": {"type": "double"}}, load={"on_invalid": "quarantine"})
    assert "line 3, column v" in project.refuses(column(*written))


@pytest.mark.parametrize("files", [[["12%", "15"]], [["15"], ["12%"]], [["12%"], ["15"]]])
def test_percentages_beside_numbers_that_may_be_percentages_are_refused(project, files):
    *earlier, last = [{f"{n}.csv": column(*values)} for n, values in enumerate(files)]
    project.declare(columns={"v": {"type": "double"}})
    for file in earlier:
        project.loads(file)
    assert 'prepare: [{replace: "%"}]' in project.refuses(last)
    project.declare(columns={"v": {"type": "double", "prepare": [{"replace": "%"}]}})
    if earlier:
        assert project.dataset.reload().ok
    project.loads(last)
    assert project.rows("v") == [(12,), (15,)]


def test_percentages_may_join_fractions_and_replace_other_numbers(project):
    project.declare(columns={"v": {"type": "decimal(9,2)"}})
    project.loads({"a.csv": column("15")})
    project.loads({"b.csv": column("150%", "0", "0.5")}, mode="replace")
    project.declare(columns={"v": {"type": "decimal(9,2)"}, "w": {"type": "double"}})
    project.loads({"c.csv": "id,v,w\n1,0.25,5%\n"})
    assert project.rows("v") == [(0,), (0.25,), (0.5,), (1.5,)]


def test_a_later_file_must_have_the_currency_of_the_stored_rows(project):
    project.declare(columns={"v": {"type": "double"}})
    project.loads({"a.csv": column("$5")})
    assert "is in EUR, but earlier files are in USD" in project.refuses({"b.csv": column("6 €")})
    project.loads({"c.csv": column("7 €")}, mode="replace")
    project.loads({"d.csv": column("8 EUR")})
    assert project.rows("v") == [(7,), (8,)]


@pytest.mark.parametrize("written", ["1.200 €", "$12.990"])
def test_a_point_in_euros_or_pesos_may_group_thousands(project, written):
    project.declare(columns={"v": {"type": "double"}})
    assert "locale" in project.refuses(column(written))


def test_stored_text_becomes_amounts_once_it_is_declared(project):
    project.loads({"a.csv": column("$1,200.50")})
    project.declare(columns={"v": {"type": "double"}})
    assert "USD" in project.refuses({"b.csv": column("£2.00")})
    project.loads({"b.csv": column("$2.00")})
    assert project.rows("v") == [(2,), (1200.5,)]


def test_a_percent_sign_may_stand_first(project):
    project.declare(columns={"v": {"type": "double"}})
    project.loads("a;v\nx;%12,5\ny;-%3\n")
    assert project.column("v") == [0.125, -0.03]
