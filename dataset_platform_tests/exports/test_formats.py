"""Each file format keeps every value, or refuses it before the first byte."""

import csv
import io
import json
import zipfile
from datetime import date, datetime
from decimal import Decimal
from math import inf, nan

import openpyxl
import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal
from python_calamine import CalamineWorkbook

from dataset_platform import PlatformError
from dataset_platform.exports.export import export_bytes
from dataset_platform.exports.extract import Extract
from dataset_platform.exports.settings import ExportSettings
from dataset_platform.schema.columns import Column
from dataset_platform.schema.types import LONG
from dataset_platform_tests.exports.samples import EVERY_TYPE, NESTED_AS_JSON, TEXTS, exported, extract_of, written

FLOATS = {"x": [nan, inf, -inf, 5e-324]}


def csv_rows(data: bytes, **options) -> list[list[str]]:
    return list(csv.reader(io.StringIO(data.decode(), newline=""), **options))


def sheet_of(data: bytes):
    return openpyxl.load_workbook(io.BytesIO(data)).active


def test_parquet_keeps_every_type_and_value_of_a_stored_table(project):
    project.loads(EVERY_TYPE)
    back = pl.read_parquet(exported(project, format="parquet"))
    assert_frame_equal(back, project.dataset.scan().drop("_batch").collect(), check_exact=True)
    assert back.schema == pl.DataFrame(EVERY_TYPE).schema


def test_csv_spells_every_type_without_loss():
    header, first, second, nulls = csv_rows(written(EVERY_TYPE, "csv"))
    assert header == EVERY_TYPE.column_names
    assert first[1:6] == ['é,"x"\n', "-2147483648", "-9223372036854775808", "0.1", "0.30000000000000004"]
    assert first[6:9] == ["-12345678901234567890.123456789012", "true", "1850-01-02"]
    assert first[9:12] == ["2025-03-04T05:06:07.123456", "2025-03-04T05:06:07.123Z", "AP8n"]
    assert [tuple(first[12:]), tuple(second[12:])] == NESTED_AS_JSON[:2]
    assert nulls == ["3"] + [""] * 14
    assert written(FLOATS, "csv") == b'"x"\r\nNaN\r\ninf\r\n-inf\r\n5e-324\r\n'


def test_csv_tells_null_from_empty_text_however_it_quotes():
    rows = {"n": [1, 2, 3, 4], "t": ["", None, "a;b", "c"]}
    assert written(rows, "csv") == b'"n","t"\r\n1,""\r\n2,\r\n3,"a;b"\r\n4,"c"\r\n'
    plain = written(rows, "csv", delimiter=";", quote="needed", bom=True)
    assert plain == b'\xef\xbb\xbfn;t\r\n1;""\r\n2;\r\n3;"a;b"\r\n4;c\r\n'


def test_csv_defuses_text_but_not_numbers_unless_told_not_to():
    texts = ["=1+1", "+1+SUM(A1)", "-2+3", "@a", "\ta", "\ra", "a\n=1"]
    rows = {"n": [-5] * 7, "t": texts}
    assert csv_rows(written(rows, "csv"))[1:] == [["-5", f"'{text}"] for text in texts[:6]] + [["-5", "a\n=1"]]
    assert csv_rows(written(rows, "csv", defuse=False))[1:] == [["-5", text] for text in texts]


def test_csv_keeps_phone_numbers_and_signed_numbers_that_are_text():
    kept = ["+33612345678", "+1 (415) 555-2671 ext. 12", "+49 30/123456", "-1", "-1.234,50", "-1e-5", "+5 %", "-", "--"]
    kept += ["+33\N{NO-BREAK SPACE}612345678", "+33612345678; +33698765432"]
    formulas = ["+33612345678+A1", "-cmd|' /C calc'!A0", "+1\n=A1", "+A1", "-1&B2", "+(A1)"]
    expected = [*kept, *(f"'{text}" for text in formulas)]
    assert [text for (text,) in csv_rows(written({"t": [*kept, *formulas]}, "csv"))[1:]] == expected


def test_labels_as_headers_are_text_too(project):
    project.loads("=Total,Order ID\n1,2\n")
    assert csv_rows(exported(project))[0] == ["total", "order_id"]
    assert csv_rows(exported(project, labels=True))[0] == ["'=Total", "Order ID"]
    header = sheet_of(exported(project, format="xlsx", labels=True))["A1"]
    assert (header.value, header.data_type, header.font.bold) == ("=Total", "s", True)


def test_json_and_json_lines_hold_the_same_strict_json():
    rows = json.loads(written(EVERY_TYPE, "json"))
    assert rows == [json.loads(line) for line in written(EVERY_TYPE, "jsonl").splitlines()]
    first, second, nulls = (list(row.values()) for row in rows)
    assert list(rows[0]) == EVERY_TYPE.column_names
    assert first[1:8] == ['é,"x"\n', -(2**31), -(2**63), 0.1, 0.1 + 0.2, "-12345678901234567890.123456789012", True]
    assert first[8:12] == ["1850-01-02", "2025-03-04T05:06:07.123456", "2025-03-04T05:06:07.123Z", "AP8n"]
    assert [first[12:], second[12:]] == [list(map(json.loads, row)) for row in NESTED_AS_JSON[:2]]
    assert (second[1], nulls[1:]) == ("", [None] * 14)
    assert [row["x"] for row in json.loads(written(FLOATS, "json"))] == ["NaN", "Infinity", "-Infinity", 5e-324]
    assert json.loads(written({"x": [[{"y": nan}, None]]}, "jsonl")) == {"x": [{"y": "NaN"}, None]}
    texts = [*TEXTS, "\x00}", "null"]
    assert [row["t"] for row in json.loads(written({"t": texts}, "json"))] == texts


def test_a_field_whose_name_looks_like_a_pattern_is_one_field():
    record = {"*": 1, "^a.*$": 2, "ab": 3, "": 4, "f0": 5}
    rows = [{"one": record, "many": [record, None]}, {"one": None, "many": None}]
    assert json.loads(written(pa.Table.from_pylist(rows), "json")) == rows


def test_no_rows_make_a_valid_file():
    none = EVERY_TYPE.slice(0, 0)
    assert json.loads(written(none, "json")) == []
    assert written(none, "jsonl") == b""
    assert csv_rows(written(none, "csv")) == [none.column_names]
    assert pl.read_parquet(written(none, "parquet")).shape == (0, 15)
    assert list(sheet_of(written(none, "xlsx")).values) == [tuple(none.column_names)]


def test_a_sheet_has_numbers_and_dates_where_excel_keeps_them_and_text_elsewhere():
    sheet = sheet_of(written(EVERY_TYPE, "xlsx"))
    _, first, second, nulls = sheet.values
    assert first[1:6] == ('é,"x"\n', -(2**31), "-9223372036854775808", 0.1, 0.1 + 0.2)
    assert first[6:9] == ("-12345678901234567890.123456789012", True, "1850-01-02")
    assert first[9:12] == ("2025-03-04T05:06:07.123456", datetime(2025, 3, 4, 5, 6, 7, 123000), "AP8n")
    assert second[1:8] == ("", 0, 5, -2.5, 1e300, 1.5, False)
    assert second[8:11] == (datetime(2025, 3, 4), datetime(2025, 3, 4, 5, 6, 7), datetime(9999, 12, 31))
    assert [first[12:], second[12:], nulls[12:]] == NESTED_AS_JSON
    assert nulls == (3, *[None] * 14)
    assert sheet["K2"].number_format == 'yyyy-mm-dd hh:mm:ss.000" UTC"'


@pytest.mark.parametrize(
    ("values", "cells"),
    [
        ([10**15 - 1, 10**15 + 1], [10**15 - 1, "1000000000000001"]),
        ([Decimal("0.00123456789012345"), Decimal(10), Decimal(0)], [0.00123456789012345, 10, 0]),
        ([date(1900, 2, 28), date(1900, 3, 1)], ["1900-02-28", datetime(1900, 3, 1)]),
        (FLOATS["x"], ["NaN", "Infinity", "-Infinity", "5e-324"]),
    ],
)
def test_the_edges_of_what_a_cell_holds(values, cells):
    assert [value for (value,) in sheet_of(written({"x": values}, "xlsx")).values][1:] == cells


def test_text_in_a_sheet_stays_text():
    texts = [*filter(None, TEXTS), "=1+1", "007", "\x00\uffff", "_x0041_x0042_x0043_", "_x0041\x01", "x" * 32_767]
    data = written({"t": texts}, "xlsx")
    assert {cell.data_type for cell in sheet_of(data)["A"]} == {"s"}
    book = CalamineWorkbook.from_filelike(io.BytesIO(data))
    cells = [value for (value,) in book.get_sheet_by_index(0, load_merged_cells=False).to_python()]
    assert [cell.replace("_xFFFF_", "\uffff") for cell in cells[1:]] == texts  # calamine decodes only _x00HH_


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (lambda: pl.select(n=pl.int_range(1_048_576)), "1,048,576 rows to export, and a sheet holds 1,048,575"),
        (lambda: {"t": ["a", "b", "😀" * 16_384]}, "row 3, column t: the value is longer"),
        (lambda: {"t": [["a" * 32_767]]}, "row 1, column t"),
    ],
)
def test_what_a_sheet_cannot_hold_is_refused_before_the_first_byte(rows, message):
    with pytest.raises(PlatformError, match=message):
        export_bytes(extract_of(rows()), ExportSettings("xlsx", zip=True))


def test_more_columns_than_a_sheet_holds_are_refused():
    columns = {f"c{n}": Column(f"c{n}", LONG) for n in range(16_385)}
    with pytest.raises(PlatformError, match="16,385 columns"):
        export_bytes(Extract("d", columns, 0, lambda: iter([])), ExportSettings("xlsx"))


def test_an_archive_may_outgrow_the_limit_of_plain_zip(monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 20_000)
    rows = {"n": list(range(10_000))}
    assert zipfile.ZipFile(io.BytesIO(written(rows, "csv", zip=True))).read("d.csv") == written(rows, "csv")
    assert sheet_of(written(rows, "xlsx"))["A10001"].value == 9_999
