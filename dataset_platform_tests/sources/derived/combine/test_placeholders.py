"""Keys that stand for a missing value must not merge different people."""

import random

import pytest

from dataset_platform import ConfigError

NAMES = ["Ann Lee", "Bob Ray", "Cy Fox", "Di Orr", "Ed Poe", "Flo Kim", "Gus Nye"]


@pytest.fixture
def combine(project, derive):
    """Loads the rows, and declares their combination by the header's first column."""

    def declare(header, rows, **source):
        project.declare(source={"format": {"all_text": True}}, load={"mode": "replace", "allow_shrink": True})
        project.loads("\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n")
        return derive({"type": "combine", "datasets": ["d"], "key": header.split(",")[0]} | source)

    return declare


def people(count, key="p{}@example.com"):
    return [(key.format(number), f"Person {number}") for number in range(1, count + 1)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("email", ["unknown", "N/A", "-", "(none)", "Not provided", "noemail@acme.com", "unbekannt", "???", "不明"]),
        ("phone", ["0000000000", "000-000-0000", "+33 9 99 99 99 99", "1234567890", "0", "non renseigné"]),
        ("customer_id", ["UNKNOWN", "n/a", "00000000-0000-0000-0000-000000000000"]),
    ],
)
@pytest.mark.parametrize("setting", ["key", "match_any"])
def test_a_known_placeholder_matches_nothing(combine, column, values, setting):
    rows = [(value, name) for value in values for name in NAMES[:2]] + [("jo1@example.com", "Jo")] * 2
    source = {"key": None, "match_any": [column, "other"]} if setting == "match_any" else {}
    e = combine(f"{column},name,other", [(*row, number) for number, row in enumerate(rows)], **source)
    report = e.refreshes()
    assert report.table_rows == 2 * len(values) + 1
    assert f"d.{column} has {2 * len(values)} placeholders" in report.notes[0].message


@pytest.mark.slow
@pytest.mark.parametrize(
    ("header", "value", "count", "others"),
    [
        ("email,name", "ask sales", 2, []),
        ("email,name", "test@test.com", 2, people(3)),
        ("email,name", "x@x.com", 2, people(3)),
        ("email,name", "unknown1@shop.com", 2, people(3)),
        ("email,name", "kund@butik.se", 3, people(3)),
        ("member,name", "ei tiedossa", 2, people(3, "M{}")),
        ("member,name", "-1", 2, people(3, "{}")),
        ("member,name", "4711", 7, people(3, "{}")),
        ("tunnus,nimi", "T-55", 14, people(20, "T-{}")),
    ],
)
def test_a_value_that_unrelated_people_share_is_refused_until_a_setting_says_what_it_is(
    combine, header, value, count, others
):
    column = header.split(",")[0]
    rows = [(value, NAMES[number % 7] + "s" * (number // 7)) for number in range(count)] + others
    said = combine(header, rows).refresh_fails()
    assert f"One value of {column} would merge {count} rows" in said
    assert "source.placeholders" in said and "source.real_keys" in said
    assert combine(header, rows, placeholders={column: value.upper()}).refreshes().table_rows == len(rows)
    assert combine(header, rows, real_keys={column: [value]}).refreshes().table_rows == len(others) + 1


def skewed_orders():
    chance = random.Random(1)
    return [(f"C{int(chance.paretovariate(1))}", f"order-{number}") for number in range(2000)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ("email,name,order", [("jo@example.com", "Jo", n) for n in range(300)] + [(*p, 0) for p in people(30)]),
        ("email,name", [("jo@example.com", name) for name in ("Jo Doe", "Joanne Doe", "J. Doe", "JO DOE")]),
        ("email,name", [("jo@example.com", name) for name in ("Jo Doe", "Doe Joanne", "Dr. J. Doe-Lee", "Annie")]),
        ("last_name,city", [("Blank", "Lyon"), ("Blank", "Lille")]),
        ("id,name", [(0, "Ann Lee"), (0, "Ann Ray"), (1, "Bob"), (11111, "Cy"), (11111, "Cy")]),
        ("country,name", [("NA", "Namibia"), ("NA", "Namibia"), ("FR", "France")]),
        ("company,name", [(company, name) for company in ("Acme", "Bolt", "Core") for name in NAMES]),
        ("customer,reference", skewed_orders()),
        ("id,status", [(1, f"step {number}") for number in range(20)] + [(2, "new")]),
    ],
    ids=["frequent", "spellings", "word order", "Blank", "odd ids", "Namibia", "groups", "skew", "versions"],
)
def test_ordinary_repeats_are_merged(combine, header, rows):
    report = combine(header, rows).refreshes()
    assert (report.table_rows, report.notes) == (len({row[0] for row in rows}), [])


@pytest.mark.slow
@pytest.mark.parametrize("value", ["saknas", "test@test.com"])
def test_a_placeholder_that_each_dataset_has_once_is_found_by_its_shape(project, derive, value):
    for name, person in (("d", "Ann"), ("f", "Bob")):
        project.other(name).declare()
        project.other(name).loads(f"email,name\n{value},{person}\njo@example.com,{person} Doe\n")
    assert "would merge 2 rows" in derive({"type": "combine", "datasets": ["d", "f"], "key": "email"}).refresh_fails()


def test_many_spellings_of_a_name_are_merged_where_that_is_usual(combine):
    spellings = ("Joan Doe", "Doe Joan", "J. Doe", "Joan", "Dr. Joan Doe", "Joan Do")
    rows = [(f"joan{number}@example.com", name) for number in range(5) for name in spellings]
    assert combine("email,name", rows + people(30)).refreshes().table_rows == 35


def test_part_of_a_key_is_a_placeholder_only_where_it_identifies_people(combine):
    rows = [("A1", "n/a", "Cap"), ("A1", "n/a", "Cap")]
    assert combine("sku,size,name", rows, key=["sku", "size"]).refreshes().table_rows == 1
    assert combine("zip,last_name,name", rows, key=["zip", "last_name"]).refreshes().table_rows == 2


def test_a_placeholder_joins_no_rows_and_loses_to_a_real_value(project, combine):
    project.other("orders").declare()
    project.other("orders").loads("email\nunknown\nunknown\njo@example.com\n")
    rows = [("jo@example.com", "0612345670"), ("unknown", "0612345670"), ("unknown", "0612345671")]
    aggregates = {"orders": {"join": ["email"], "columns": {"orders": "count"}}}
    e = combine("email,phone", rows, key="phone", aggregates=aggregates)
    e.refreshes()
    assert e.rows("email", "orders") == [("jo@example.com", 1), ("unknown", 0)]


def test_a_column_of_real_keys_matches_by_every_value(combine):
    rows = [("none", name) for name in NAMES]
    assert combine("plan,name", rows, real_keys=["plan"]).refreshes().table_rows == 1
    with pytest.raises(ConfigError, match="columns of a key or a join, not name"):
        combine("plan,name", rows, real_keys=["name"]).refresh()
