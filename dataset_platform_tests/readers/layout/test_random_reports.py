"""Random tables, plain and dressed as reports. A report loads equal or is refused; a plain table is seldom refused."""

import csv
import io
from datetime import date, timedelta
from functools import partial
from random import Random
from unittest.mock import Mock

import pytest

from dataset_platform.config.models.source import Format
from dataset_platform.errors import Rejected
from dataset_platform.readers import formats
from dataset_platform.readers.byte_source import ByteSource
from dataset_platform.readers.layout import footer

WORDS = ["Lyon", "Nice", "bolt", "nut", "Ann Lee", "open", "closed", "Müller GmbH", "tea", "Pau", "red", "Oslo"]
TEXTS = {
    "name": ["Имя", "Ann", "Bob", "Carla", "Dmitri", "Eve", "Farid", "Jo"],
    "customer": ["Kunde", "Ann Lee", "Bob Ray", "Carla Martin", "Di Ng", "Müller GmbH"],
    "city": ["Ville", "Lyon", "Paris", "New York", "Oslo", "Amsterdam", "Le Mans"],
    "status": ["Estado", "open", "closed", "late"],
    "job title": ["Functie", "Data Engineer", "Cook", "Head of Sales", "Nurse"],
    "country": ["国家", "FR", "DE", "IT", "US"],
}
"""By column, its name in another language and its values."""
COLUMNS = {
    "id": lambda chance, row: str(1001 + row),
    "day": lambda chance, row: str(date(2025, 1, 1) + timedelta(row // 2)),
    "name": lambda chance, row: chance.choice(WORDS),
    "note": lambda chance, row: chance.choice([*WORDS, "", "", "", ""]),
    "mail": lambda chance, row: f"u{chance.randrange(999)}@example.com",
    "code": lambda chance, row: f"AB-{chance.randrange(100, 999)}",
    "qty": lambda chance, row: str(chance.randint(1, 9)),
    "stock": lambda chance, row: chance.choice(["", *map(str, range(0, 500, 50))]),
    "price": lambda chance, row: f"{chance.uniform(-50, 900):.2f}",
}


def read(rows, **settings):
    """The headers and rows that the reader gives, or None if it refuses the file."""
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    data = text.getvalue().encode()
    try:
        parsed = formats.read_file(ByteSource("a.csv", partial(io.BytesIO, data), len(data), 1), Format(**settings))
        chunks = list(parsed.chunks())
    except Rejected:
        return None
    if any(chunk.malformed for chunk in chunks):
        return None
    body = [[cell or "" for cell in row] for chunk in chunks for row in zip(*chunk.columns, strict=True)]
    return [parsed.headers, *body]


def random_table(chance):
    names = chance.sample(sorted(COLUMNS), chance.randint(2, 6))
    count = chance.choice([1, 2, 3, 4, 6, 10, 30, 250])
    rows = [[COLUMNS[name](chance, row) for name in names] for row in range(count)]
    return [names, *filter(any, rows)]


def random_ledger(chance):
    """Round amounts on few days, which often add up by chance."""
    rows = [["day", "text", "out", "in", "balance"]]
    balance = 0
    for number in range(8):
        amount = chance.choice([-200, -100, -50, 50, 100, 150, 200])
        balance += amount
        sides = [str(-amount), ""] if amount < 0 else ["", str(amount)]
        rows.append([f"2025-01-1{number // 4}", chance.choice(WORDS), *sides, str(balance)])
    return rows


def random_text_table(chance):
    names = chance.sample(sorted(TEXTS), chance.randint(2, 4))
    header = [chance.choice([name, name.title(), name.upper(), TEXTS[name][0]]) for name in names]
    return [header, *([chance.choice(TEXTS[name][1:]) for name in names] for _ in range(chance.choice([3, 5, 40])))]


def random_groups(chance):
    """A header, and rows by group. The first column names the group, and the last holds amounts in cents."""
    names = ["name", *chance.sample(["id", "day", "note", "code", "qty"], chance.randint(0, 3))]
    groups = []
    for group in ("North", "South", "East")[: chance.randint(2, 3)]:
        numbers = range(200 * len(groups), 200 * len(groups) + chance.choice([2, 3, 5, 120]))
        cells = [[COLUMNS[name](chance, row) for name in names] for row in numbers]
        groups.append([[group, *row, f"{chance.uniform(10, 900):.2f}"] for row in cells])
    return ["region", *names, "amount"], groups


def total_row(style, rows):
    group = rows[0][0]
    labels = {"word": [f"{group} Total", ""], "blank": ["", ""], "star": ["*", group], "all": [group, "Alle"]}[style]
    return [*labels, *[""] * (len(rows[0]) - 3), f"{sum(float(row[-1]) for row in rows):.2f}"]


def with_totals(chance, groups):
    style = chance.choice(["word", "blank", "star", "all"])
    are_above = style != "all" and chance.random() < 0.3
    rows = []
    for group in groups:
        rows += [total_row(style, group), *group] if are_above else [*group, total_row(style, group)]
    if chance.random() < 0.5:
        rows.append(total_row(style, [row for group in groups for row in group]))
    return rows


def random_report(chance, header, groups):
    width = len(header)
    rows = [row for group in groups for row in group]
    titles = [[], [["Sales by region"]], [["Sales", "March 2025"], []], [["Account:", "4711"], ["Unit:", "EUR"], []]]
    more_headers = [[], [], [], [[*[""] * (width - 1), "EUR"]], [["text"] * width, [*[""] * (width - 1), "net"]]]
    footers = [[], [[], ["Source: our own survey of shops"]], [[], ["Printed by", "admin"]], [["Rows", str(len(rows))]]]
    body = with_totals(chance, groups) if chance.random() < 0.5 else rows
    report = [*chance.choice(titles), header, *chance.choice(more_headers), *body, *chance.choice(footers)]
    return [[*row, *[""] * (width - len(row))] for row in report] if chance.random() < 0.5 else report


@pytest.mark.parametrize("seed", range(3))
def test_a_table_dressed_as_a_report_loads_equal_or_is_refused(seed):
    chance = Random(seed)
    refused = 0
    for _ in range(40):
        header, groups = random_groups(chance)
        report = random_report(chance, header, groups)
        result = read(report)
        assert result in (None, [header, *(row for group in groups for row in group)]), report
        refused += result is None
    assert refused < 20


def rows_of(text):
    return [line.split(",") if line else [] for line in text.split("/")]


@pytest.mark.parametrize(
    "text",
    [
        "merger_target/Acme",
        "Employee/Ann Lee/Bob Ray/Cy Fox",
        "word/the/and/of/to",
        "name,city//Ann,Rome/Bob,Oslo",
        ",0,1/0,0.53,0.12/1,0.77,0.91/2,0.15,0.44",
        "name,job/Ann,Author/Bob,Cook/Cy,Nurse",
        "role,permission/admin,*/editor,write/viewer,read",
        "area,count,rate/North,120,1.2/South,*,*/East,95,0.9/West,*,*",
        "site,lead,zinc/,ND,<LOD/North,0.5,1.2/South,0.7,1.9/East,0.4,1.1",
        "price,cost/tbd,unknown/10.5,7.2/11.5,8.1/12.0,9.9",
        "name,score,bonus/Ann,5,1/Bob,7,2/Cy,6,3/Ed,absent,excused/Fay,4,1/Gil,8,2",
    ],
)
def test_an_ordinary_table_loads_whole(text):
    assert read(rows_of(text)) == list(filter(None, rows_of(text)))


@pytest.mark.parametrize(
    "text",
    [
        "student,math,art/,A,B/Bob,71,80/Cy,65,77/Di,90,58",
        "county,jobs,pay/,(D),(D)/North,50,12/South,70,19/East,40,11",
        "name,city,age/Ann Lee,Rome,31/Bob Ray,Oslo,45/Cy Fox,Bern,28//Di Fox,Paris,",
        "id,name,city/1,Ann Lee,Rome/2,Bob Ray,Oslo/3,Cy Fox,Bern//,Di Fox,Paris",
        "name,city/Ann Lee,Rome/Bob Ray,Oslo/Cy Fox,Bern//Di Fox",
        "default,plan,price/,Basic,9.99/,Addon,14.99/*,Bundle,24.98",
        "New York,USA/Paris,France/Rome,Italy/Oslo,Norway",
    ],
)
def test_a_row_that_may_be_a_record_is_not_left_out_without_asking(text):
    assert read(rows_of(text)) is None


@pytest.mark.parametrize("units", ["s,°C,hPa", "[s],[N],[%]", ",(mm),EUR"])
def test_known_units_are_left_out(units):
    header, *rows = rows_of("time,first,second/0.1,20.1,1013/0.2,20.3,1012/0.3,20.2,1014")
    assert read([header, units.split(","), *rows]) == [header, *rows]


def test_text_without_a_header_or_with_a_second_one_is_refused():
    chance = Random(0)
    for _ in range(60):
        header, *rows = random_text_table(chance)
        assert read(rows) is None, rows
        assert read([header, [name.upper() + " ID" for name in header], *rows]) is None, rows


def test_a_second_table_of_text_is_refused_and_can_be_chosen():
    chance = Random(0)
    for _ in range(60):
        first = random_text_table(chance)
        second = random_text_table(chance)
        assert read([*first, [], *second]) is None, (first, second)
        assert read([*first, [], *second], table=2) == second


@pytest.mark.parametrize("make_table", [random_table, random_text_table])
def test_page_headers_are_left_out_and_headings_on_request(make_table):
    chance = Random(0)
    for _ in range(30):
        header, *rows = table = make_table(chance)
        if len(rows) < 4 or len(header) < 3:
            continue
        parts = (rows[:2], rows[2:])
        padding = [""] * chance.choice([0, len(header) - 1])
        pages = [[[f"Stock, page {number}", *padding], [], header, *part, []] for number, part in enumerate(parts)]
        assert read([*pages[0], *pages[1]]) == table
        sections = [header, ["North", *padding], *parts[0], ["South", *padding], *parts[1]]
        assert read(sections) is None, sections
        assert read(sections, skip_headings=True) == table


def test_a_long_plain_table_is_parsed_once(monkeypatch):
    monkeypatch.setattr(footer, "find_totals", Mock(wraps=footer.find_totals))
    chance = Random(0)
    names = ["name", "note", "qty", "stock"] * 10
    for _ in range(5):
        table = [[f"{name} {'abcdefghij'[at // 4]}" for at, name in enumerate(names)]]
        table += [[COLUMNS[name](chance, row) for name in names] for row in range(300)]
        assert read(table) == table
    assert all(isinstance(call.args[1], list) for call in footer.find_totals.call_args_list)  # only the sample
    total = ["Everything", "", str(sum(int(row[2]) for row in table[1:])), *[""] * 37]
    assert read([*table, total]) is None


def test_skip_totals_leaves_exactly_the_data():
    chance = Random(0)
    for _ in range(40):
        header, groups = random_groups(chance)
        report = [header, *with_totals(chance, groups)]
        assert read(report, skip_totals=True) == [header, *(row for group in groups for row in group)], report


@pytest.mark.parametrize("key", ["2025-01-1{}", "40{}0", "AB-1{}"])
@pytest.mark.parametrize("label", [" Total,", " Yhteensä,", ",Tag", ","])
@pytest.mark.parametrize("sizes", [(3, 1, 2), (300, 250)])
def test_subtotals_that_carry_the_date_or_id_of_their_group_are_found(key, label, sizes):
    chance = Random(0)
    data = [["key", "shop", "amount"]]
    report = data.copy()
    for number, size in enumerate(sizes):
        group = [[key.format(number), chance.choice(WORDS), f"{chance.uniform(1, 99):.2f}"] for _ in range(size)]
        data += group
        report += [*group, [*(key.format(number) + label).split(","), f"{sum(float(row[-1]) for row in group):.2f}"]]
    assert read(report) in (None, data)
    assert read(report, skip_totals=True) == data


@pytest.mark.slow
@pytest.mark.parametrize("make_table", [random_table, random_ledger, random_text_table])
def test_plain_tables_are_almost_never_refused(make_table):
    chance = Random(0)
    tables = [make_table(chance) for _ in range(200)]
    results = [read(table) for table in tables]
    assert all(result in (None, table) for result, table in zip(results, tables, strict=True))
    assert results.count(None) <= 1
