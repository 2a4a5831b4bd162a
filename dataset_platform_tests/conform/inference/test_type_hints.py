"""Values that are cast by a type hint give the same result as type inference would."""

from collections import Counter
from dataclasses import replace

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.source import Format
from dataset_platform.conform.converter import ColumnSpec
from dataset_platform.conform.file import ConformTarget, FileConformer
from dataset_platform.conform.inference import text_column
from dataset_platform.conform.inference.text_column import TextConverter
from dataset_platform.conform.row_errors import RowErrors
from dataset_platform.errors import Rejected
from dataset_platform.readers import formats, text_file
from dataset_platform.readers.byte_source import byte_sources
from dataset_platform.readers.json import template
from dataset_platform.readers.layout import footer
from dataset_platform.readers.parsed_file import RawChunk
from dataset_platform.schema import types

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
COLUMN_FAMILIES = [
    ["1", "-20", "300", "0", "-0"],
    ["1.5", "-20.25", "3"],
    ["1,5", "-20,25", "3"],
    ["1.234", "5.678"],
    ["2026-01-31 10:00:00"],
    ["2026-01-31T10:00:00"],
    ["01/02/2026 10:00:00", "13/02/2026 23:59:59"],
    ["01/02/2026 10:00:00", "02/13/2026 10:00:00"],
    ["31.01.2026 00:00:00"],
]
ODD_LAST_VALUES = [None, "007", "1.23456", "0.12345678901234567", "9" * 15, "9" * 20, "1e5", "1,234", "x", "N/A"]
ODD_LAST_VALUES += ["2026-01-31", "2026-02-30 10:00:00", "2026-01-31 24:00:00", "2026-01-31 10:00:00Z"]
ODD_LAST_VALUES += ["31/04/2026 10:00:00"]


def random_table(chance) -> tuple[list[list[str | None]], dict]:
    families = chance.sample([chance.choice(FAMILIES[:5]), *chance.choices(FAMILIES, k=2)], 3)
    oddity, gaps = chance.choice([0, 0.001, 0.005]), chance.choice([0, 0.2])

    def cell(values):
        return None if chance.random() < gaps else chance.choice(ODD if chance.random() < oddity else values)

    rows = [[cell(values) for values, _ in families] for _ in range(600)]
    declared = {name: chance.choice(kinds) for name, (_, kinds) in zip("abc", families, strict=True)}
    options = chance.choice([{}, {}, {}, {"locale": "de_DE"}, {"locale": "en_US"}, {"null_values": ["3", "x"]}])
    options |= chance.choice([{}, {}, {}, {"encoding": "cp1252"}, {"skip_footer": 1}])
    return rows, {
        "source": {"format": options},
        "columns": {
            name: {"type": declared[name], "nullable": chance.random() < 0.8} for name in chance.choice(["", "ab"])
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
        is_bare = cell is None or template._MIXED_HINT.matches(cell)
        return (cell or "null") if is_bare and chance.random() > 0.001 else '"' + str(cell).replace('"', '\\"') + '"'

    members = [[f'"{key}":{value(cell)}' for key, cell in zip("abc", row, strict=True)] for row in rows]
    return "".join("{" + ",".join(member for member in row if member != '"b":null') + "}\n" for row in members)


def conformed(path, dataset):
    """Everything that conforming the file gives."""
    config = DatasetConfig.model_validate(dataset)
    rows, quarantined = [], []
    try:
        parsed_file = formats.read_file(byte_sources(path, config.source.format)[0], config.source.format)
        conformer = FileConformer(parsed_file, ConformTarget(config, {}, {}))
        for chunk in conformer.chunks():
            if chunk.starts_over:
                rows, quarantined = [], []
            rows += [] if chunk.rows is None else chunk.rows.rows()
            quarantined += [] if chunk.quarantined is None else chunk.quarantined.rows()
    except Rejected as rejection:
        return rejection.findings
    return repr((conformer.result, rows, quarantined))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "write"), [("a.csv", as_csv), ("a.jsonl", as_jsonl)])
def test_files_conform_the_same_with_and_without_hints(tmp_path, monkeypatch, name, write):
    path = tmp_path / name
    hinted_dtypes = set()
    initialize = RawChunk.__init__

    def record_hints(chunk, *arguments, **options):
        initialize(chunk, *arguments, **options)
        hinted_dtypes.update(hint.dtype.base_type() for hint in chunk.hints.values())

    monkeypatch.delenv("DSP_FAST_PATHS", raising=False)
    monkeypatch.setattr(RawChunk, "__init__", record_hints)
    monkeypatch.setattr(text_file, "CHUNK_SIZE", 700)
    monkeypatch.setattr(footer, "MAX_FOOTNOTES", 5)
    monkeypatch.setattr(template, "MIN_CHUNK_BYTES", 0)

    @settings(max_examples=30)
    @given(st.randoms(use_true_random=True), st.sampled_from([3, 1000]))  # too many cells to draw one by one
    def compare(chance, sample_rows):
        rows, dataset = random_table(chance)
        path.write_bytes(write(rows, chance).encode(dataset["source"]["format"].get("encoding", "utf-8")))
        monkeypatch.setattr(text_column, "_SAMPLE_ROWS", sample_rows)
        with_hints = conformed(path, dataset)
        with monkeypatch.context() as patch:  # not the switch, which would also cut the file into other chunks
            patch.setattr(TextConverter, "_candidate_hint", lambda *_: None)
            assert with_hints == conformed(path, dataset)

    compare()
    assert {pl.Int64, pl.Float64, pl.Boolean} <= hinted_dtypes


@st.composite
def column_chunks(draw):
    """Four chunks that are written alike, but perhaps for their last value."""
    family = draw(st.sampled_from(COLUMN_FAMILIES))
    bodies = st.lists(st.sampled_from(family), min_size=25, max_size=25)
    last_values = st.sampled_from([*family * 15, *ODD_LAST_VALUES])
    return [pl.Series([*draw(bodies), draw(last_values)], dtype=pl.String) for _ in range(4)]


@pytest.mark.slow
def test_a_column_converts_the_same_with_and_without_hints(monkeypatch):
    hinted_chunks = []
    accept_hinted = TextConverter.accept_hinted
    monkeypatch.setattr(
        TextConverter, "accept_hinted", lambda *call: hinted_chunks.append(call) or accept_hinted(*call)
    )

    def converted(chunks, spec, is_native):
        converter = TextConverter(spec)
        row_errors = RowErrors()
        results = []
        for text in chunks:
            native = None if spec.value_kind == "text" else text.is_not_null() & is_native
            values = converter.convert(text, pl.int_range(len(text), eager=True), row_errors, native)
            results.append((converter.type, None if converter.needs_second_pass else (values.dtype, values.to_list())))
        ambiguities = converter.ambiguities()
        return results, converter.inferred_formats(), ambiguities, converter.notes(), row_errors.findings()

    @settings(max_examples=200)
    @given(
        column_chunks(),
        st.sampled_from([None, None, None, types.LONG, types.DOUBLE, types.TIMESTAMP]),
        st.sampled_from(["text", "text", "json", "cells"]),
        st.booleans(),
    )
    def compare(chunks, known_type, value_kind, is_native):
        spec = ColumnSpec("c", Format(), known_type, value_kind=value_kind, uses_type_hints=True)
        assert converted(chunks, spec, is_native) == converted(chunks, replace(spec, uses_type_hints=False), is_native)

    compare()
    assert len(hinted_chunks) > 50


def test_a_repeated_header_of_numbers_is_found_among_hinted_rows(project, monkeypatch):
    monkeypatch.setattr(text_file, "CHUNK_SIZE", 100)
    monkeypatch.setattr(footer, "MAX_FOOTNOTES", 1)
    rows = "".join(f"a{n},{n},{n}\n" for n in range(200))
    project.reads_as(header=True)
    report = project.loads(f"name,2025,2026\n{rows}name,2025,2026\n{rows}")
    assert report.rows.inserted == 400
    assert "line 202: was taken for a page header" in report.files[0].notes[0].message


def test_a_null_value_longer_than_the_hinted_numbers_is_null(project, monkeypatch):
    monkeypatch.setattr(text_file, "CHUNK_SIZE", 500)
    monkeypatch.setattr(template, "MIN_CHUNK_BYTES", 0)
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


@pytest.mark.parametrize("ambiguous_at", [0, 1_000, 2_000])
def test_a_late_date_in_the_other_order_makes_an_ambiguous_one_reject_the_file(project, monkeypatch, ambiguous_at):
    monkeypatch.setattr(text_file, "CHUNK_SIZE", 2_000)
    project.declare(columns={"day": {"type": "date"}}, load={"on_invalid": "quarantine"})
    rows = ["a,31/01/2025\n"] * 2_000 + ["a,02/13/2025\n"]
    assert project.load("k,day\n" + "".join(rows)).rows.rejected == 1
    rows.insert(ambiguous_at, "a,03/04/2025\n")
    assert f'line {ambiguous_at + 2}, column day: "03/04/2025" may have the day or the month first' in project.refuses(
        {"b.csv": "k,day\n" + "".join(rows)}
    )


def test_a_key_that_looks_like_a_pattern_is_a_name(project, monkeypatch):
    monkeypatch.setattr(text_file, "CHUNK_SIZE", 500)
    monkeypatch.setattr(template, "MIN_CHUNK_BYTES", 0)
    project.loads({"a.jsonl": "".join(f'{{"^n$":{n},"^day$":"2025-01-31","*":"x"}}\n' for n in range(300))})
    assert [row[0] for row in project.rows()] == [*range(300)]


@pytest.mark.parametrize("uses_type_hints", [False, True])
def test_a_column_that_a_few_words_turn_into_text_still_shows_its_decimal_mark(uses_type_hints):
    converter = TextConverter(ColumnSpec("price", Format(), None, uses_type_hints=uses_type_hints))
    for values in (["12,50"] * 40, ["12,50"] * 39 + ["on request"]):
        converter.convert(pl.Series(values), pl.int_range(40, eager=True), RowErrors())
    assert [(clue.column, clue.convention) for clue in converter.clues()] == [("price", "comma")]
