"""A stray quote costs its row, and no other."""

import csv
import io
import random

import pytest

from dataset_platform.config.models.source import Format
from dataset_platform.readers import formats, text_file
from dataset_platform.readers.byte_source import ByteSource
from dataset_platform.readers.csv import records
from dataset_platform.readers.csv.dialect import CsvDialect

QUARANTINE = {"on_invalid": "quarantine"}
ONE_LINE = ["bolt", "hex nut", "", "red, large", 'the "best" one', "a; b"]
MULTILINE = ["Main Street\nLyon, France", "one\n\nthree"]


def write_row(cells, delimiter, quoting):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator="\n").writerow(cells)
    return text.getvalue()[:-1]


def read(content):
    """The rows by line, and the lines of the malformed rows."""
    data = content.encode()
    source = ByteSource("a.csv", lambda: io.BufferedReader(io.BytesIO(data)), len(data), len(data))
    rows = {}
    malformed = []
    for chunk in formats.read_file(source, Format(skip_rows=0, header=True, header_rows=1, skip_footer=0)).chunks():
        rows |= {line: [cell or "" for cell in cells] for line, *cells in zip(chunk.lines, *chunk.columns, strict=True)}
        malformed += [row.line for row in chunk.malformed]
    return rows, malformed


def bare(cells):
    return [cell.replace('"', "").replace("\r", "").strip() for cell in cells]


def check_random_table(seed, monkeypatch):
    """A row with a stray quote is malformed, or has all its values and the quote as text."""
    chance = random.Random(seed)
    monkeypatch.setattr(text_file, "CHUNK_SIZE", chance.choice([30, 200, 2**20]))
    delimiter = chance.choice(",;\t")
    quoting = chance.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    line_end = chance.choice(["\n", "\r\n"])
    values = chance.choice([ONE_LINE[:3], ONE_LINE, ONE_LINE + MULTILINE])
    width = chance.randint(2, 5)
    id_position = chance.randrange(width)
    table = [[chance.choice(values) for _ in range(width)] for _ in range(chance.choice([3, 8, 130]))]
    for number, cells in enumerate(table):
        cells[id_position] = str(number)
    damaged = {chance.choice([0, len(table) - 1, chance.randrange(len(table))]) for _ in range(chance.randint(1, 3))}

    content = delimiter.join("abcde"[:width]) + "\n"
    intact_rows = {}
    damaged_lines = set()
    for number, cells in enumerate(table):
        line = content.count("\n") + 1
        text = write_row(cells, delimiter, quoting)
        if number in damaged:
            edges = [0, len(text), *(at + side for at, c in enumerate(text) if c == delimiter for side in (0, 1))]
            breaks = [at for at, c in enumerate(text) if c == "\n"] or edges
            at = chance.choice([chance.choice(edges), chance.choice(breaks), chance.randrange(len(text))])
            text = text[:at] + '"' + text[at:]
            damaged_lines.update(range(line, line + text.count("\n") + 1))
        else:
            intact_rows[line] = [cell.replace("\n", line_end) for cell in cells]
        content += text + "\n"

    rows, malformed = read(content.replace("\n", line_end))
    assert {line: cells for line, cells in rows.items() if line not in damaged_lines} == intact_rows, content
    assert set(malformed) <= damaged_lines, content
    for line in damaged_lines & set(rows):
        assert bare(rows[line]) in [bare(table[number]) for number in damaged], content
    assert malformed or len(rows) == len(table), content


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(0, 200, 100))
def test_stray_quotes_anywhere_leave_the_other_rows_as_they_are(seed, monkeypatch):
    for offset in range(100):
        check_random_table(seed + offset, monkeypatch)


def check_two_columns_of_text(seed):
    """Two stray quotes pair up in the last column, among values that really span lines."""
    chance = random.Random(seed)
    delimiter = chance.choice(",;\t")
    keys = chance.choice([["Ann", "Mary Ann", "bob"], ["A-17", "B2"], ["ann@example.org", "b.c@example.org"]])
    table = [[chance.choice(keys), chance.choice(ONE_LINE[:3])] for _ in range(chance.choice([2, 5, 40]))]
    texts = [write_row(cells, delimiter, csv.QUOTE_MINIMAL) for cells in table]
    first = chance.randrange(len(table) - 1)
    last = min(first + chance.choice([1, 1, 2, 9]), len(table) - 1)
    texts[first] = texts[first].replace(delimiter, f'{delimiter}"')
    texts[last] += '"'
    table[last][1] += '"'
    if chance.random() < 0.5:
        table.append([chance.choice(keys), chance.choice(MULTILINE)])
        texts.append(write_row(table[-1], delimiter, csv.QUOTE_MINIMAL))
    content = "\n".join([f"key{delimiter}text", *texts, ""])

    rows, malformed = read(content)
    intact_rows = {line: cells for line, cells in enumerate(table, 2) if line not in malformed}
    assert rows == intact_rows, content
    assert {first + 2} <= set(malformed) <= {first + 2, last + 2}, content


@pytest.mark.slow
def test_stray_quotes_that_pair_up_in_two_columns_of_text_join_no_rows():
    for seed in range(100):
        check_two_columns_of_text(seed)


@pytest.mark.parametrize(
    "rows",
    [
        'Ann,"1 Main St\nSpringfield,IL"\nBob,"2 High St\nDover,DE"\nCy,none\n',
        'A-17,"Main St\nSpringfield,IL"\nB-2,none\n',
        '"Ann","Main St\nSpringfield,IL"\n"Bob","none"\n',
        'Ann,"Main St\nLyon, France"\nBob,none\n',
        'Ann,"Dear Bob,\nthanks,again\nAnn"\nBob,pipe 3"\n',
    ],
)
def test_values_that_span_lines_load_in_two_columns_of_text(rows):
    cells, malformed = read(f"key,text\n{rows}")
    assert (list(cells.values()), malformed) == (list(csv.reader(io.StringIO(rows))), [])


@pytest.mark.slow
@pytest.mark.parametrize(
    "row",
    [
        '2,"3,"c, d"',
        '"2,3,c',
        '2,3,"c',
        '2,3,"c"d',
        '2,3,"c""',
        '2,"3,"c\nd"',
        '2,3,"c\nd"e"',
        '2,3,"c\r',
        '2,3,"c"\nd"',
    ],
)
def test_a_stray_quote_rejects_the_file_or_is_quarantined(project, row):
    content = f'id,n,text\n1,2,"a, b"\n{row}\n3,4,plain\n4,5,"two\nlines"\n'
    assert "line 3: a quote opens" in project.refuses(content)
    project.declare(load=QUARANTINE)
    assert project.load(content).status == "warning"
    assert project.rows() == [(1, 2, "a, b"), (3, 4, "plain"), (4, 5, "two\nlines")]
    assert project.dataset.rejects().select("line", "row").collect().rows() == [(3, row.rstrip())]


def test_two_quotes_that_pair_up_do_not_merge_their_rows(project):
    content = 'id,item\n1,"bolt\n2,nut\n3,pipe 3"\n4,screw\n'
    message = project.refuses(content)
    assert "line 2: a quote opens" in message
    assert "multiline: true" in message
    project.reads_as(multiline=True)
    project.loads(content)
    assert project.rows() == [(1, "bolt\n2,nut\n3,pipe 3"), (4, "screw")]


@pytest.mark.parametrize("value", ["Mme Roy\n12, rue Haute", "Main St\nSpringfield,IL", "a,b\nc,d\ne,f"])
def test_a_value_with_line_ends_and_delimiters_is_no_row(project, value):
    project.loads(f'id,address\n1,"{value}"\n2,plain\n')
    assert project.rows() == [(1, value), (2, "plain")]


def test_two_columns_of_text_are_not_merged(project):
    assert "line 2: a quote opens" in project.refuses('name,city\nAnn,"Lyon\nBob,Nice\nCy,Pau"\n')
    assert "line 2: a quote opens" in project.refuses('name,city\n"Ann,Lyon\nBob",Nice\nCy,Pau\n')


def test_a_stray_quote_does_not_hide_the_escape_character(project):
    project.declare(load=QUARANTINE)
    project.load('id,text\n1,"open\n2,"say \\"hi\\""\n3,plain\n')
    assert project.rows() == [(2, 'say "hi"'), (3, "plain")]


def test_a_stray_quote_in_the_header_rejects_the_file(project):
    project.declare(load=QUARANTINE)
    assert "line 1: a quote opens" in project.refuses('id,"n,text\n1,2,a\n2,3,"b"\n')


def test_a_quote_left_open_is_judged_at_the_limit_not_at_the_end(project, monkeypatch):
    monkeypatch.setattr(text_file, "CHUNK_SIZE", 1000)
    monkeypatch.setattr(records, "MAX_RECORD_LENGTH", 5000)
    assert "line 3: a quote opens" in project.refuses(b'a,b\n1,x\n2,"y\n' + b"zzz\n" * 100_000 + b"\xff")
    project.declare(load=QUARANTINE)
    project.load('a,b\n1,x\n2,"y\n' + "3,z\n" * 2000)
    assert len(project.rows()) == 2001


def test_moving_the_rest_of_a_value_never_splits_a_crlf():
    splitter = records.RecordSplitter(CsvDialect(",", '"', escape="", multiline=True), 2)
    rest = 'b",'.ljust(records._MAX_VALUE_REST - 1, "x") + "\r\n"
    parts = list(splitter.split(['"a\r\n', rest + "c,d\r\n", "e,f\r\n"], 1))
    assert sum(text_file.count_lines(part.text) for part in parts) == 4
    assert not any(part.text.startswith("\n") for part in parts)
    assert not any(chunk.endswith("\r") for chunk in splitter.join_value_rests(['"a\r\n', rest + "c,d\r\n"]))
