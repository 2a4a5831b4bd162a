"""Random tables, plain and dressed as reports. A report loads equal or is refused; a plain table is seldom refused."""

import csv
import io
from datetime import date, timedelta
from functools import partial
from random import Random

import pytest

from dataset_platform.config.models.source import Format
from dataset_platform.errors import Rejected
from dataset_platform.readers import formats
from dataset_platform.readers.byte_source import ByteSource

WORDS = ["Lyon", "Nice", "bolt", "nut", "Ann Lee", "open", "closed", "Müller GmbH", "tea", "Pau", "red", "Oslo"]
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
    for _ in range(40):
        header, groups = random_groups(chance)
        report = random_report(chance, header, groups)
        assert read(report) in (None, [header, *(row for group in groups for row in group)]), report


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
    assert read(report) is None
    assert read(report, skip_totals=True) == data


@pytest.mark.slow
@pytest.mark.parametrize("make_table", [random_table, random_ledger])
def test_plain_tables_are_almost_never_refused(make_table):
    chance = Random(0)
    tables = [make_table(chance) for _ in range(200)]
    results = [read(table) for table in tables]
    assert all(result in (None, table) for result, table in zip(results, tables, strict=True))
    assert results.count(None) <= 1
