"""The fast path for plain delimited text gives the same rows as the general path."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dataset_platform.config.models.source import Format
from dataset_platform.readers import text_file
from dataset_platform.readers.csv.dialect import CsvDialect
from dataset_platform.readers.csv.fast_path import PlainSplitter, parse_plain_chunk
from dataset_platform.readers.csv.reader import parse_general
from dataset_platform.readers.csv.records import RecordSplitter
from dataset_platform.readers.csv.trailing_fields import RowWidth

ORDINARY = ["a", "é", "x^", "1"]
SPECIAL = [" ", "\t", "\u00a0", "\u2003", "\x1f", "\x85", "\ufeff", ",", ";", '"', "\r", "\n", "#"]
VALUES = st.lists(st.sampled_from(ORDINARY * 9 + SPECIAL), max_size=3).map("".join)


def rows_of(chunk):
    return list(zip(chunk.lines, *chunk.columns, strict=True))


def two_lines(delimiter, quote, width):
    fields = VALUES
    if quote:
        quoted = st.lists(st.sampled_from([*ORDINARY, *SPECIAL, "\n", "\r\n", ", "]), max_size=4).map("".join)
        quoted = quoted.map(lambda value: quote + value.replace(quote, quote * 2) + quote)
        fields = st.one_of(fields, fields, quoted, quoted, quoted.map(" {} ".format))
    widths = st.sampled_from([*[width] * 20, width - 1, width + 1])
    rows = widths.flatmap(lambda width: st.lists(fields, min_size=width, max_size=width)).map(delimiter.join)
    line_ends = st.sampled_from(["\n", "\r\n"])
    return st.tuples(rows, line_ends, rows, line_ends).map("".join)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("delimiter", "quote", "width"), [(",", '"', 3), (";", "", 2), ("\t", '"', 2), (" ", '"', 2), ("^", "#", 3)]
)
def test_plain_text_reads_as_on_the_general_path(delimiter, quote, width):
    dialect = CsvDialect(delimiter, quote, escape="", multiline=True)
    plain_texts = []

    @settings(max_examples=250)
    @given(two_lines(delimiter, quote, width))
    def compare(text):
        plain = PlainSplitter(Format(), dialect, width).parse(text.encode(), 1, {})
        if plain is None:
            return
        plain_texts.append(text)
        records = RecordSplitter(dialect, width).split([text], 1)
        general = [parse_general(part, dialect, RowWidth(width, width), Format()) for part in records]
        assert not any(chunk.malformed for chunk in general)
        assert rows_of(plain) == [row for chunk in general for row in rows_of(chunk)]

    compare()
    assert len(plain_texts) > 30


@pytest.mark.parametrize("position", [0, 131_072, 131_073, 299_999])
def test_an_irregular_line_is_found_anywhere_in_a_large_chunk(position):
    dialect = CsvDialect(",", '"', escape="", multiline=True)
    lines = [b"a,b\n"] * 300_000
    assert parse_plain_chunk(b"".join(lines), dialect, 2).height == len(lines)
    lines[position] = b"a\n"
    assert parse_plain_chunk(b"".join(lines), dialect, 2) is None


@pytest.mark.parametrize(
    "row",
    [
        '{n},"12 Quay St,\r\nfloor {n}\n\nring",{amount},2025-01-31',
        " {n} , plain  , {amount}, 2025-01-31 ",
        '{n}, "a, ""b""" , " {amount}",2025-01-31',
        "{n},text,{amount},2025-01-31" + ",7" * 450,
    ],
)
def test_irregular_files_load_as_on_the_general_path_across_chunks(project, monkeypatch, row):
    monkeypatch.setattr(text_file, "CHUNK_SIZE", 12 * len(row))
    lines = [row.format(n=n, amount="many" if n == 61 else f"{n * 37 % 101}.25") for n in range(90)]
    lines[75] = "1,2"
    width = 454 if row.endswith(",7") else 4
    text = "\n".join(["id,note,amount,day" + "".join(f",c{n}" for n in range(4, width)), *lines])
    results = []
    for switch in ("on", "off"):
        monkeypatch.setenv("DSP_FAST_PATHS", switch)
        sandbox = project.other(f"paths_{switch}")
        sandbox.declare(columns={"amount": {"type": "double"}}, load={"on_invalid": "quarantine"})
        sandbox.load(text)
        quarantined = sandbox.dataset.rejects().select("line", "column", "value", "row").collect().rows()
        results.append((sandbox.rows(), quarantined))
    assert results[0] == results[1]
    assert [len(part) for part in results[0]] == [88, 2]
