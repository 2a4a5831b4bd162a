"""Where values are cast as usual ones, a file conforms as it would if each were judged."""

import os
import random
from collections import Counter

import polars as pl
import pytest

from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.conform.file import ConformResult, ConformTarget, conform
from dataset_platform.conform.inference import text_column
from dataset_platform.conform.inference.text_column import TextConverter
from dataset_platform.errors import Rejected
from dataset_platform.readers import formats, text_file
from dataset_platform.readers.byte_source import byte_sources
from dataset_platform.readers.json import fast_path
from dataset_platform.readers.layout import footer
from dataset_platform.readers.parsed_file import RawChunk
from dataset_platform.store.spool import Spool

FILES = int(os.environ.get("RANDOM_FILES", "30"))
FAMILIES = [
    (["1", "-20", "300", "0", "2147483647"], ["long", "integer", "double", "decimal(12,2)", "string"]),
    (["1.5", "-20.25", "3", "0.10", "-0.0", "1234567890123.45"], ["double", "decimal(15,2)", "float"]),
    (["1,5", "-20,25", "3"], ["double", "decimal(4,2)"]),
    (["1.234", "5.678"], ["double"]),
    (["true", "false"], ["boolean"]),
    (["2026-01-31", "1999-12-01"], ["date", "timestamp"]),
    (["2026-01-31 10:00:00"], ["timestamp", "timestamp_tz"]),
    (["2026-01-31T23:59:59", "2026-01-31T23:59:59.12", "2026-01-31T23:59:59.000001"], ["timestamp"]),
    (["2026-01-31T23:59:59Z"], ["timestamp_tz"]),
    (["2026-01-31 23:59:59.5Z", "2026-01-31 23:59:59+01", "2026-06-01 00:00:00-03:30"], ["timestamp_tz"]),
    (["13/01/2026 23:59:59+1400", "01/02/2026 23:59:59-00:00"], ["timestamp_tz"]),
    (["13/01/2026T23:59:59.250"], ["timestamp"]),
    (["01/02/2026 10:00:00", "13/02/2026 23:59:59"], ["timestamp"]),
    (["01/02/2026", "02/13/2026"], ["date"]),
    (["31.01.2026"], ["date"]),
    (["x", "a, b", 'size "L"', "é"], ["string"]),
]
ODD = ["007", "+1", "-0", "1.", "1.23456", "0.12345678901234567", "9" * 15, "9" * 20, "1e5", "1,234", "2147483648"]
ODD += ["x", "N/A", "TRUE", " 1", "Total", "2026-02-30", "2026-02-30 10:00:00", "2026-01-31 24:00:00", "31/04/2026"]
ODD += ["2026-01-31 10:60:00", "2026-13-01", "0000-01-01", "2026-01-31 10:00:00Z", "00/01/2026", "0." + "1" * 24]
ODD += ["9999-12-31 23:59:59-05", "2026-01-31 23:59:59+15", "2026-01-31T23:59:59.1234567", "2026-02-30T10:00:00Z"]


def random_table(chance) -> tuple[list[list[str | None]], dict]:
    families = chance.sample([chance.choice(FAMILIES[:5]), *chance.choices(FAMILIES, k=2)], 3)
    oddity, gaps = chance.choice([0, 0.001, 0.005]), chance.choice([0, 0.2])

    def cell(values):
        return None if chance.random() < gaps else chance.choice(ODD if chance.random() < oddity else values)

    rows = [[cell(values) for values, _ in families] for _ in range(600)]
    types = {name: chance.choice(types) for name, (_, types) in zip("abc", families, strict=True)}
    settings = chance.choice([{}, {}, {}, {"locale": "de_DE"}, {"locale": "en_US"}, {"null_values": ["3", "x"]}])
    settings |= chance.choice([{}, {}, {}, {"encoding": "cp1252"}, {"skip_footer": 1}])
    return rows, {
        "source": {"format": settings},
        "columns": {
            name: {"type": types[name], "nullable": chance.random() < 0.8} for name in chance.choice(["", "ab"])
        },
        "load": {"on_invalid": chance.choice(["reject_file", "quarantine"])},
    }


def as_csv(rows, chance) -> str:
    delimiter, end, quotes_all = chance.choice(",;\t|"), chance.choice(["\n", "\r\n"]), chance.random() < 0.3
    if chance.random() < 0.2:
        rows.insert(
            chance.choice([500, 600]), chance.choice([[*"abc"], ["Total", "5", None], ["See note 1", None, None]])
        )

    def field(cell):
        return '"' + cell.replace('"', '""') + '"' if quotes_all or {delimiter, '"'} & set(cell) else cell

    return "".join(delimiter.join(field(cell or "") for cell in row) + end for row in [[*"abc"], *rows])


def as_jsonl(rows, chance) -> str:
    def value(cell):
        is_bare = cell is None or fast_path._MIXED_HINT.matches(cell)
        return (cell or "null") if is_bare and chance.random() > 0.001 else '"' + str(cell).replace('"', '\\"') + '"'

    members = [[f'"{key}":{value(cell)}' for key, cell in zip("abc", row, strict=True)] for row in rows]
    return "".join("{" + ",".join(each for each in row if each != '"b":null') + "}\n" for row in members)


def conformed(path, settings):
    config = DatasetConfig.model_validate(settings)
    result = ConformResult(Spool(path.parent), Spool(path.parent))
    try:
        reading = formats.read_file(byte_sources(path, config.source.format)[0], config.source.format)
        conform(reading, ConformTarget(config, {}, {}), result, lambda _: None)
    except Rejected as rejection:
        return rejection.findings
    rows = [pl.concat(blocks).rows() for spool in (result.rows, result.quarantined) if (blocks := [*spool.chunks()])]
    return repr((result.columns, result.inferred_formats, result.notes, result.errors, result.rows_read, rows))


@pytest.mark.parametrize(("name", "written"), [("a.csv", as_csv), ("a.jsonl", as_jsonl)])
def test_random_files_conform_the_same_both_ways(tmp_path, monkeypatch, name, written):
    path, cast, make = tmp_path / name, Counter(), RawChunk.__init__

    def counting(block, *args, **named):
        make(block, *args, **named)
        cast.update(way.dtype.base_type() for way in block.hints.values())

    monkeypatch.setattr(RawChunk, "__init__", counting)
    monkeypatch.setattr(text_file, "CHUNK_SIZE", 700)
    monkeypatch.setattr(footer, "MAX_FOOTNOTES", 5)
    monkeypatch.setattr(fast_path, "MIN_CHUNK_BYTES", 0)
    for seed in range(FILES):
        chance = random.Random(seed)
        rows, settings = random_table(chance)
        path.write_bytes(written(rows, chance).encode(settings["source"]["format"].get("encoding", "utf-8")))
        with monkeypatch.context() as patch:
            patch.setattr(text_column, "_SAMPLE_ROWS", chance.choice([3, 1000]))
            quick = conformed(path, settings)
        with monkeypatch.context() as patch:
            patch.setattr(TextConverter, "_derive_hint", lambda *_: None)
            assert quick == conformed(path, settings), seed
    assert {pl.Int64, pl.Float64, pl.Boolean} <= cast.keys()


def test_a_repeated_header_of_figures_is_found_among_usual_rows(project, monkeypatch):
    monkeypatch.setattr(text_file, "CHUNK_SIZE", 100)
    monkeypatch.setattr(footer, "MAX_FOOTNOTES", 1)
    rows = "".join(f"a{n},{n},{n}\n" for n in range(200))
    project.reads_as(header=True)
    assert "line 202: repeats the header" in project.refuses(f"name,2025,2026\n{rows}name,2025,2026\n{rows}")


def test_a_null_value_longer_than_the_usual_numbers_is_null(project, monkeypatch):
    monkeypatch.setattr(text_file, "CHUNK_SIZE", 500)
    monkeypatch.setattr(fast_path, "MIN_CHUNK_BYTES", 0)
    project.reads_as(null_values=["-9999"])
    values = ["0.333333333333" if n == 0 else "12.5" for n in range(40)]
    lines = [f'{{"x":{value},"s":"a"}}\n' for value in values]
    lines += ['{"s":"a","x":12.5}\n'] * 200 + ['{"s":"a","x":-9999}\n'] * 200
    project.loads({"a.jsonl": "".join(lines)})
    assert Counter(project.column("x")) == {0.333333333333: 1, 12.5: 239, None: 200}


def test_text_beside_a_number_that_means_null_follows_the_locale(project, monkeypatch):
    monkeypatch.setattr(text_column, "_SAMPLE_ROWS", 3)
    project.declare(source={"format": {"locale": "de_DE", "null_values": ["1e9"]}}, columns={"x": {"type": "double"}})
    values = ["1.125"] * 20 + ["1e9", '"1.250"']
    project.loads({"a.jsonl": "".join(f'{{"x":{value}}}\n' for value in values)})
    assert project.column("x")[-2:] == [None, 1250]


@pytest.mark.parametrize("doubtful_at", [0, 1_000, 2_000])
def test_a_late_date_in_the_other_order_makes_a_doubtful_one_refuse_the_file(project, monkeypatch, doubtful_at):
    monkeypatch.setattr(text_file, "CHUNK_SIZE", 2_000)
    project.declare(columns={"day": {"type": "date"}}, load={"on_invalid": "quarantine"})
    rows = ["a,31/01/2025\n"] * 2_000 + ["a,02/13/2025\n"]
    assert project.load("k,day\n" + "".join(rows)).rows.rejected == 1
    rows.insert(doubtful_at, "a,03/04/2025\n")
    assert f'line {doubtful_at + 2}, column day: "03/04/2025" may have the day or the month first' in project.refuses(
        {"b.csv": "k,day\n" + "".join(rows)}
    )


def test_a_key_that_looks_like_a_pattern_is_a_name(project, monkeypatch):
    monkeypatch.setattr(text_file, "CHUNK_SIZE", 500)
    monkeypatch.setattr(fast_path, "MIN_CHUNK_BYTES", 0)
    project.loads({"a.jsonl": "".join(f'{{"^n$":{n},"^day$":"2025-01-31","*":"x"}}\n' for n in range(300))})
    assert [row[0] for row in project.rows()] == [*range(300)]
