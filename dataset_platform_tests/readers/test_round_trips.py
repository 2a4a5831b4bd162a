"""A random table, written as some program would, reads back equal or is refused. It never reads differently."""

import csv
import io
import json
import random
import re
from datetime import date, datetime, timedelta
from decimal import Decimal
from xml.sax.saxutils import escape

import pytest
from babel.dates import format_date
from babel.numbers import format_decimal, get_group_symbol

from dataset_platform.readers import text_file
from dataset_platform_tests.projects import Sandbox
from dataset_platform_tests.workbooks import workbook

LOCALES = ["en_US", "en_GB", "fr_FR", "de_DE", "de_CH", "es_ES", "it_IT", "nl_NL", "pt_BR", "sv_SE", "ru_RU", "en_IN"]
PIECES = ["a", "Zoé", "東京", " ", ",", ";", "\t", "|", '"', "'", "\\", "\n", "\r\n", "5", "=", "#", "<", "&", "NA"]
SEEDS_PER_TEST = 50

MAKERS = {
    "whole": lambda r: r.randrange(-(10 ** r.randint(1, 12)), 10 ** r.randint(1, 12)),
    "amount": lambda r: Decimal(r.randrange(-(10**8), 10**8)).scaleb(-r.randint(1, 4)),
    "thousandths": lambda r: Decimal(r.randrange(1000, 999_999)).scaleb(-3),
    "thousands": lambda r: r.randrange(1000, 999_999),
    "day": lambda r: date(2000, 1, 1) + timedelta(r.randrange(12_000)),
    "early_day": lambda r: date(r.randint(2000, 2030), r.randint(1, 12), r.randint(1, 12)),
    "moment": lambda r: datetime(2000, 1, 1) + timedelta(seconds=r.randrange(10**9)),
    "flag": lambda r: r.random() < 0.5,
    "code": lambda r: f"0{r.randrange(10_000)}",
    "words": lambda r: "w" + "".join(r.choices(PIECES, k=r.randint(0, 6))) + "w",
}


def random_table(chance):
    kinds = chance.choices(list(MAKERS), k=chance.randint(1, 6))
    rows = [
        [f"r{n}", *(MAKERS[kind](chance) if chance.random() < 0.85 else None for kind in kinds)]
        for n in range(chance.choice([1, 2, 3, 10, 80]))
    ]
    return ["row", *(f"{kind}_{n}" for n, kind in enumerate(kinds))], rows


def speller(chance, locale):
    grouped, style = chance.random() < 0.5, chance.choice(["iso", "short", "short", "medium"])

    def spelled(value):
        if isinstance(value, bool):
            return chance.choice([str.lower, str.upper, str])(str(value))
        if isinstance(value, int | Decimal):
            return format_decimal(value, locale=locale, decimal_quantization=False, group_separator=grouped)
        if isinstance(value, date):
            day = value.isoformat()[:10] if style == "iso" else format_date(value, style, locale)
            return f"{day} {value:%H:%M:%S}" if isinstance(value, datetime) else day
        return value or ""

    return spelled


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


@pytest.mark.parametrize("first_seed", range(0, 6 * SEEDS_PER_TEST, SEEDS_PER_TEST))
def test_a_random_table_reads_back_equal_or_is_refused(tmp_path, monkeypatch, first_seed):
    loaded = 0
    for seed in range(first_seed, first_seed + SEEDS_PER_TEST):
        chance, project = random.Random(seed), Sandbox(tmp_path / str(seed))
        monkeypatch.setattr(text_file, "CHUNK_SIZE", chance.choice([200, 2**20]))
        (header, rows), locale = random_table(chance), chance.choice(LOCALES)
        cells = [list(map(speller_, row)) for speller_ in [speller(chance, locale)] for row in rows]
        kind, is_stated = chance.choice(["csv", "csv", "csv", "xml", "json", "xlsx"]), chance.random() < 0.5
        if kind == "xlsx":
            rows = cells = [[v.replace("\r", "") if isinstance(v, str) else v for v in row] for row in rows]
            files = {"a.xlsx": workbook(Data=[header, *rows])}
        elif kind == "json":
            cells, files = rows, as_json_lines(header, rows)
        else:
            files = as_xml(header, cells) if kind == "xml" else delimited(chance, header, cells)
        # In XML and between commas, 1.234 has a decimal point by rule. Who groups with points there must say so.
        has_points = kind == "xml" or (kind == "csv" and re.search('row"?,', files["a.csv"]))
        is_stated |= bool(has_points) and get_group_symbol(locale) == "."
        project.reads_as(locale=locale if is_stated else None)

        report = project.load(files)
        if not report.ok:
            assert not is_stated, (seed, report.all_errors())
            assert all("source.format.locale" in error.message for error in report.all_errors()), (
                seed,
                report.all_errors(),
            )
            assert project.rows() == []
            continue
        loaded += 1
        table = {row[0]: row for row in project.rows(*header)}
        assert len(table) == len(rows) == project.frame().height, seed
        for row, written in zip(rows, cells, strict=True):
            assert all(map(same, table[row[0]], row, written)), (seed, locale, table[row[0]], written)
        if is_stated:
            texts = {name for name, kind in project.types().items() if kind == "string"}
            like_phones = ("whole",) if len(rows) <= 3 else ()  # a lone 612 345 678
            assert all(name.startswith(("row", "code", "words", *like_phones)) for name in texts), (
                seed,
                locale,
                texts,
                cells[:3],
            )
    assert loaded > SEEDS_PER_TEST * 0.7
