"""Where Polars reads whole columns of JSON Lines or of a sheet, the result is that of reading value by value."""

import os
import random
import struct
from datetime import date, datetime

import pytest

from dataset_platform.config.models.source import Format
from dataset_platform.errors import Rejected
from dataset_platform.readers import formats, text_file
from dataset_platform.readers.byte_source import byte_sources
from dataset_platform.readers.excel import sheets
from dataset_platform.readers.json import fast_path, reader
from dataset_platform.readers.json.codec import encode_json
from dataset_platform.readers.parsed_file import JsonScalars
from dataset_platform_tests.projects import Sandbox

FILES = int(os.environ.get("RANDOM_FILES", "120"))
KEYS = ["a", "b", "ab", "é.(", "a b", "{", "x:y", "n$1", "東京"]
ODD_KEYS = ["", ",", "}", "a,", "a, ", ": ", "\\u0061", 'a\\"', "a"]
TEXT = [*"a1,:{}[] é😀\u2028\ufeff\x7f", ", ", "null", '\\"', "\\\\", "\\n", "\\/", '\\"b\\":', "\\u0000", "\\uFFFF"]
NUMBERS = ["0", "-0", "12", "1.50", "1.234", "-1E+5", "2e-7", "123456789012345678901234567890", "NaN"]
ODD_VALUES = ["01", "1.", "+1", "tru", "[1]", '{"a":1}', "{}", '"\\ud83d"', '"\\x"', '"\t"', '"a"b"', "-Infinity", " 1"]
ODD_LINES = [" ", "{}", "[1]", "5", "null", '{"id":1', '{"id":1}}', '{"id":1}{"id":2}', '{"id":1}\r{"id":2}']
VALUES = [
    lambda r: '"' + "".join(r.choices([*TEXT, "\\ud83d\\uDE00"], k=r.randint(0, 4))) + '"',
    lambda r: r.choice(NUMBERS),
    lambda r: r.choice(["true", "false"]),
    lambda r: r.choice(['"2025-03-04"', '"12"', "12", '"-"', "true", '"true"']),
    lambda r: "null",
]


def random_lines(chance, keys) -> str:
    comma, colon, end = chance.choice([",", ", "]), chance.choice([":", ": "]), chance.choice(["\n", "\r\n"])
    oddity, absence = chance.choice([0, 0, 0.02]), chance.choice([0, 0.2])
    makers, lines = {key: chance.choice(VALUES) for key in keys}, []
    for number in range(chance.randint(1, 30)):
        members = [("id", str(number))]
        for key in (key for key in keys if chance.random() >= absence):
            value = makers[key](chance) if chance.random() < 0.9 else "null"
            value = chance.choice(ODD_VALUES) if chance.random() < oddity else value
            members.append((chance.choice(ODD_KEYS) if chance.random() < oddity else key, value))
        if chance.random() < oddity:
            chance.shuffle(members)
        lines.append("{" + comma.join(f'"{key}"{colon}{value}' for key, value in members) + "}")
        if chance.random() < 0.05:
            lines.append(chance.choice(ODD_LINES) if oddity else "")
    return end.join(lines) + chance.choice(["", end])


def read(path):
    """All that a reading gives, and whether Polars read any of it."""
    try:
        reading = formats.read_file(byte_sources(path, Format())[0], Format())
        blocks = list(reading.chunks())
    except Rejected as rejection:
        return rejection.findings, False
    rows = [row for b in blocks for row in zip(b.lines, *(map(encode_json, cells) for cells in b.columns), strict=True)]
    whole = reading.headers, reading.shapes, reading.dialect, rows, [row for block in blocks for row in block.malformed]
    return whole, any(isinstance(cells, JsonScalars) for block in blocks for cells in block.columns)


def test_random_json_lines_read_the_same_both_ways(tmp_path, monkeypatch):
    path, quick = tmp_path / "a.jsonl", 0
    for seed in range(FILES):
        chance = random.Random(seed)
        path.write_bytes(random_lines(chance, chance.sample(KEYS, chance.randint(0, 4))).encode())
        monkeypatch.setattr(text_file, "CHUNK_SIZE", chance.choice([240, 2**20]))
        monkeypatch.setattr(reader, "MAX_CHUNK_CHARACTERS", text_file.CHUNK_SIZE // 4)
        monkeypatch.setattr(fast_path, "MIN_CHUNK_BYTES", 2**30)
        expected, _ = read(path)
        monkeypatch.setattr(fast_path, "MIN_CHUNK_BYTES", 0)
        found, is_quick = read(path)
        assert found == expected, seed
        quick += is_quick
    assert quick > FILES * 0.7


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"source": {"format": {"null_values": ["-", "12"], "skip_rows": 1}}},
        {"columns": {"a": {"type": "long"}, "b": {"type": "array<long>"}}, "load": {"on_invalid": "quarantine"}},
        {"columns": {"a": {"type": "long"}}},
        {"columns": {"a": {"prepare": ["trim"]}, "b": {"type": "string", "prepare": ["trim"]}}},
    ],
)
def test_random_json_lines_load_the_same_both_ways(tmp_path, monkeypatch, settings):
    monkeypatch.setattr(text_file, "CHUNK_SIZE", 400)
    monkeypatch.setattr(reader, "MAX_CHUNK_CHARACTERS", 100)
    for seed in range(FILES // 40):
        content, results = random_lines(random.Random(f"{settings}{seed}"), ["a", "b", "c"]), []
        for shortest in (0, 2**30):
            monkeypatch.setattr(fast_path, "MIN_CHUNK_BYTES", shortest)
            project = Sandbox(tmp_path / f"{seed}-{shortest}")
            project.declare(**settings)
            report = project.load({"a.jsonl": content})
            errors = [error.message for error in report.all_errors()]
            assert not any("unexpected " in error.lower() for error in errors)
            aside = project.dataset.rejects().select("line", "column", "value", "reason", "row").collect().rows()
            results.append(repr((report.status, report.rows, errors, project.types(), project.rows(), aside)))
        assert results[0] == results[1], seed


def test_a_column_of_a_sheet_has_the_text_of_its_cells():
    chance = random.Random(0)
    columns = [
        [chance.uniform(1, 10) * 10.0 ** chance.randint(-4, 14) for _ in range(FILES * 100)],
        [2.0**50 + n / 4 for n in range(100)],
        [0.0, -0.0, None, -7.0, 0.0001, 2.0**53 - 1, 0.1 + 0.2],
        [1.0, None],
        [True, None, False],
        [date(2025, 3, 4), None, datetime(2025, 3, 4), datetime(1900, 3, 4, 5, 6, 7, 890000)],
        *([1.5, value] for value in (1e-5, 2.0**53, 1e300, float("inf"), float("nan"), True, "x")),
        *([value] for value in struct.unpack("50d", chance.randbytes(400))),
    ]
    for cells in columns:
        block = sheets.rows_as_chunk([(n, [cell]) for n, cell in enumerate(cells)], Format())
        assert list(block.columns[0]) == [sheets.cell_text(cell) for cell in cells]
        assert list(block.native[0]) == [cell is not None and cell != "x" for cell in cells]
