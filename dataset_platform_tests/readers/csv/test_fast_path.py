"""The fast path for plain delimited text gives the same rows as the general path."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dataset_platform.config.models.source import Format
from dataset_platform.readers.cells import empty_to_null, has_values
from dataset_platform.readers.csv.dialect import CsvDialect
from dataset_platform.readers.csv.fast_path import parse_plain_chunk
from dataset_platform.readers.csv.reader import parse_general
from dataset_platform.readers.csv.records import RecordSplitter
from dataset_platform.readers.csv.trailing_fields import RowWidth

ORDINARY = ["a", "é", "x^", "1"]
SPECIAL = [" ", "\t", "\u00a0", "\u2003", "\x1f", "\x85", "\ufeff", ",", ";", '"', "\r", "\n", "#"]
VALUES = st.lists(st.sampled_from(ORDINARY * 9 + SPECIAL), max_size=3).map("".join)


def two_lines(delimiter, quote):
    fields = VALUES
    if quote:
        fields |= VALUES.map(lambda value: quote + value.replace(quote, quote * 2) + quote)
    widths = st.sampled_from([*[2] * 20, 1, 3])
    rows = widths.flatmap(lambda width: st.lists(fields, min_size=width, max_size=width)).map(delimiter.join)
    line_ends = st.sampled_from(["\n", "\r\n"])
    return st.tuples(rows, line_ends, rows, line_ends).map("".join)


@pytest.mark.slow
@pytest.mark.parametrize(("delimiter", "quote"), [(",", '"'), (";", ""), ("\t", '"'), (" ", '"'), ("^", "#")])
def test_plain_text_reads_as_on_the_general_path(delimiter, quote):
    dialect = CsvDialect(delimiter, quote, escape="", multiline=True)
    plain_texts = []

    @settings(max_examples=500)
    @given(two_lines(delimiter, quote))
    def compare(text):
        cells = parse_plain_chunk(text.encode(), dialect, 2)
        if cells is None:
            return
        plain_texts.append(text)
        (records,) = RecordSplitter(dialect, 2).split([text], 1)
        general = parse_general(records, dialect, RowWidth(2, 2), Format())
        assert not general.malformed
        assert empty_to_null(cells, Format()).filter(has_values(cells)).rows() == [*zip(*general.columns, strict=True)]

    compare()
    assert len(plain_texts) > 30


@pytest.mark.parametrize("position", [0, 131_072, 131_073, 299_999])
def test_an_irregular_line_is_found_anywhere_in_a_large_chunk(position):
    dialect = CsvDialect(",", '"', escape="", multiline=True)
    lines = [b"a,b\n"] * 300_000
    assert parse_plain_chunk(b"".join(lines), dialect, 2).height == len(lines)
    lines[position] = b"a\n"
    assert parse_plain_chunk(b"".join(lines), dialect, 2) is None
