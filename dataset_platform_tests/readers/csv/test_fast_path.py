"""The quick way through delimited text, held against the general one."""

import random

import pytest

from dataset_platform.config.models.source import Format
from dataset_platform.readers.cells import empty_to_null, has_values
from dataset_platform.readers.csv.dialect import CsvDialect
from dataset_platform.readers.csv.fast_path import parse_plain_chunk
from dataset_platform.readers.csv.reader import parse_general

SIGNS = ["a", "é", "x^", "1", " ", "\t", "\u00a0", "\u2003", "\x1f", "\x85", "\ufeff", ",", ";", '"', "\r", "\n", "#"]


@pytest.mark.parametrize(("delimiter", "quote"), [(",", '"'), (";", ""), ("\t", '"'), (" ", '"'), ("^", "#")])
def test_whatever_counts_as_plain_reads_as_it_would_otherwise(delimiter, quote):
    chance, dialect, settings, taken = random.Random(1), CsvDialect(delimiter, quote, "", True), Format(), 0

    def field():
        text = "".join(chance.choices(SIGNS, [9, 9, 9, 9, *[1] * 13], k=chance.randint(0, 3)))
        return f"{quote}{text.replace(quote, quote * 2)}{quote}" if quote and chance.random() < 0.4 else text

    for _ in range(1_000):
        widths = chance.choices([1, 2, 3], [1, 20, 1], k=2)
        piece = "".join(delimiter.join(field() for _ in range(n)) + chance.choice(["\n", "\r\n"]) for n in widths)
        if (cells := parse_plain_chunk(piece.encode(), dialect, 2)) is None:
            continue
        taken += 1
        ((line, records),) = dialect.split_records([piece], 1)
        general = parse_general(records, line, dialect, 2, settings)
        assert not general.malformed, piece
        assert empty_to_null(cells, settings).filter(has_values(cells)).rows() == [
            *zip(*general.columns, strict=True)
        ], piece
    assert taken > 30
