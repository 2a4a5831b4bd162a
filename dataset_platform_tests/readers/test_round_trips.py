"""A random table, written as some program would, reads back equal or is rejected. It never reads differently."""

import csv
import io
import json
import re
from datetime import date, datetime, timedelta
from decimal import Decimal
from xml.sax.saxutils import escape

import pytest
from babel.dates import format_date
from babel.numbers import format_decimal, get_group_symbol
from hypothesis import given, settings
from hypothesis import strategies as st

from dataset_platform.readers import text_file
from dataset_platform_tests.projects import Sandbox
from dataset_platform_tests.workbooks import workbook

LOCALES = ["en_US", "en_GB", "fr_FR", "de_DE", "de_CH", "es_ES", "it_IT", "nl_NL", "pt_BR", "sv_SE", "ru_RU", "en_IN"]
FRAGMENTS = ["a", "Zoé", "東京", " ", ",", ";", "\t", "|", '"', "'", "\\", "\n", "\r\n", "5", "=", "#", "<", "&", "NA"]
TABLES = 300

MAKERS = {
    "whole": lambda r: r.randrange(-(10 ** r.randint(1, 12)), 10 ** r.randint(1, 12)),
    "amount": lambda r: Decimal(r.randrange(-(10**8), 10**8)).scaleb(-r.randint(1, 4)),
    "thousandths": lambda r: Decimal(r.randrange(1000, 999_999)).scaleb(-3),
    "thousands": lambda r: r.randrange(1000, 999_999),
    "day": lambda r: date(2000, 1, 1) + timedelta(r.randrange(12_000)),
    "early_day": lambda r: date(r.randint(2000, 2030), r.randint(1, 12), r.randint(1, 12)),
    "timestamp": lambda r: datetime(2000, 1, 1) + timedelta(seconds=r.randrange(10**9)),
    "flag": lambda r: r.random() < 0.5,
    "code": lambda r: f"0{r.randrange(10_000)}",
    "words": lambda r: "w" + "".join(r.choices(FRAGMENTS, k=r.randint(0, 6))) + "w",
}


def random_table(chance):
    kinds = chance.choices(list(MAKERS), k=chance.randint(1, 6))
    rows = [
        [f"r{n}", *(MAKERS[kind](chance) if chance.random() < 0.85 else None for kind in kinds)]
        for n in range(chance.choice([1, 2, 3, 10, 80]))
    ]
    return ["row", *(f"{kind}_{n}" for n, kind in enumerate(kinds))], rows


def value_formatter(chance, locale):
    grouped, style = chance.random() < 0.5, chance.choice(["iso", "short", "short", "medium"])

    def format_value(value):
        if isinstance(value, bool):
            return chance.choice([str.lower, str.upper, str])(str(value))
        if isinstance(value, int | Decimal):
            return format_decimal(value, locale=locale, decimal_quantization=False, group_separator=grouped)
        if isinstance(value, date):
            day = value.isoformat()[:10] if style == "iso" else format_date(value, style, locale)
            return f"{day} {value:%H:%M:%S}" if isinstance(value, datetime) else day
        return value or ""

    return format_value


def delimited(chance, header, cells):
    dialect = {
        "delimiter": chance.choice(",;\t|"),
        "lineterminator": chance.choice(["\r\n", "\r\n", "\n"]),
        "quoting": chance.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    }
    csv.writer(saved := io.StringIO(), **dialect).writerows([header, *cells])
    above = chance.choice(["", "", "\ufeff", f"Monthly report{dialect['lineterminator'] * 2}"])
    return {"a.csv": above + saved.getvalue()}


def as_xml(header, cells):
    def element(name, cell):
        return f"<{name}>{escape(cell, {chr(13): '&#13;'})}</{name}>"

    return {"a.xml": "<t>" + "".join(f"<r>{''.join(map(element, header, row))}</r>" for row in cells) + "</t>"}


def as_json_lines(header, rows):
    def literal(value):
        return str(value) if isinstance(value, Decimal) else json.dumps(value, default=str)

    objects = (",".join(f'"{name}":{literal(value)}' for name, value in zip(header, row, strict=True)) for row in rows)
    return {"a.jsonl": "".join(f"{{{members}}}\n" for members in objects)}


def same(stored, value, written):
    """Text that stays exactly as it was written has lost nothing."""
    if isinstance(stored, str):
        return stored == written
    if isinstance(stored, float):
        stored = Decimal(repr(stored))
    if isinstance(value, datetime) and type(stored) is date:
        stored = datetime(stored.year, stored.month, stored.day)
    return stored == value and isinstance(stored, bool) == isinstance(value, bool)


@pytest.mark.slow
def test_a_random_table_reads_back_equal_or_is_rejected(tmp_path_factory, monkeypatch):
    loaded = []

    @settings(max_examples=TABLES)
    @given(st.randoms(use_true_random=True))  # too many cells to draw one by one
    def round_trip(chance):
        project = Sandbox(tmp_path_factory.mktemp("round_trip") / "project")
        monkeypatch.setattr(text_file, "CHUNK_SIZE", chance.choice([200, 2**20]))
        (header, rows), locale = random_table(chance), chance.choice(LOCALES)
        format_value = value_formatter(chance, locale)
        cells = [list(map(format_value, row)) for row in rows]
        kind, sets_locale = chance.choice(["csv", "csv", "csv", "xml", "json", "xlsx"]), chance.random() < 0.5
        if kind == "xlsx":
            rows = cells = [[v.replace("\r", "") if isinstance(v, str) else v for v in row] for row in rows]
            files = {"a.xlsx": workbook(Data=[header, *rows])}
        elif kind == "json":
            cells, files = rows, as_json_lines(header, rows)
        else:
            files = as_xml(header, cells) if kind == "xml" else delimited(chance, header, cells)
        # In XML and between commas, 1.234 has a decimal point by rule. Points as thousands separators need the locale.
        has_points = kind == "xml" or (kind == "csv" and re.search('row"?,', files["a.csv"]))
        sets_locale |= bool(has_points) and get_group_symbol(locale) == "."
        project.reads_as(locale=locale if sets_locale else None)

        report = project.load(files)
        if not report.ok:
            assert not sets_locale, report.all_errors()
            assert all("source.format.locale" in error.message for error in report.all_errors()), report.all_errors()
            assert project.rows() == []
            return
        loaded.append(kind)
        table = {row[0]: row for row in project.rows(*header)}
        assert len(table) == len(rows) == project.frame().height
        for row, written in zip(rows, cells, strict=True):
            assert all(map(same, table[row[0]], row, written)), (locale, table[row[0]], written)
        if sets_locale:
            texts = {name for name, kind in project.types().items() if kind == "string"}
            like_phones = ("whole",) if len(rows) <= 3 else ()  # a lone 612 345 678
            assert all(name.startswith(("row", "code", "words", *like_phones)) for name in texts), (
                locale,
                texts,
                cells[:3],
            )

    round_trip()
    assert len(loaded) > TABLES * 0.7
