import io
import random
import re
import struct
import zipfile
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import pytest
import xlrd
import xlwt
from openpyxl.utils.datetime import CALENDAR_MAC_1904

from dataset_platform.readers.byte_source import ByteSource
from dataset_platform.readers.excel import reader
from dataset_platform.readers.excel import xlsx as xlsx_reader
from dataset_platform.readers.excel.workbook import zipped
from dataset_platform_tests.workbooks import workbook


def xlsx(rows, prepare=None):
    return {"a.xlsx": workbook(prepare, Data=rows)}


def edited(files, old, new):
    """The same workbook with a change to its XML, for what openpyxl cannot write."""
    with zipfile.ZipFile(io.BytesIO(files["a.xlsx"])) as source, zipfile.ZipFile(saved := io.BytesIO(), "w") as copy:
        assert any(old in source.read(name) for name in source.namelist())
        for name in source.namelist():
            copy.writestr(name, source.read(name).replace(old, new))
    return {"a.xlsx": saved.getvalue()}


@pytest.mark.parametrize("epoch", [None, CALENDAR_MAC_1904], ids=["1900", "1904"])
def test_cells_keep_their_values_in_both_date_systems(project, epoch):
    row = [7, 1.234, 1e-7, True, date(2025, 3, 4), datetime(2025, 3, 4, 5, 6, 7, 890000), "00420"]
    header = ["n", "x", "tiny", "ok", "day", "at", "zip", "clock", "span"]
    rows = [header, [*row, time(10, 10, 10), timedelta(days=10, hours=1)]]
    project.loads(xlsx(rows, lambda book: epoch and setattr(book, "epoch", epoch)))
    assert project.rows() == [(*row, "10:10:10", "241:00:00")]
    assert list(project.types().values())[:6] == ["long", "double", "double", "boolean", "date", "timestamp"]


def test_a_mixed_column_loses_nothing(project):
    project.loads(xlsx([["id", "ref"], *([n, n] for n in range(2000)), [2000, "R-7"], [2001, date(2025, 1, 2)]]))
    assert project.rows()[-3:] == [(1999, "1999"), (2000, "R-7"), (2001, "2025-01-02")]


def test_a_locale_applies_to_text_cells_but_not_to_numbers_and_dates(project):
    project.reads_as(locale="de_DE")
    project.loads(xlsx([["id", "x", "day"], [1, 1.234, date(2025, 3, 4)], [2, "1.234", "03.04.2025"]]))
    assert project.rows() == [(1, 1.234, date(2025, 3, 4)), (2, 1234, date(2025, 4, 3))]


def test_a_number_cell_proves_nothing_about_a_text_cell(project):
    assert "row 3, column x" in project.refuses(xlsx([["id", "x"], [1, 2.5], [2, "1.234"]]))


def test_binary_noise_does_not_keep_a_sum_out_of_a_decimal(project):
    project.declare(columns={"x": {"type": "decimal"}})
    project.loads(edited(xlsx([["x"], [0.25]]), b"<v>0.25<", b"<v>0.30000000000000004<"))
    assert project.rows() == [(Decimal("0.30"),)]
    assert "is not a decimal" in project.refuses(xlsx([["x"], [1 / 3]]))


def test_error_cells_are_never_silently_null(project):
    rows = [["id", "x"], [1, 5], [2, "#N/A"], [3, "#DIV/0!"], [4, 6]]
    project.declare(columns={"x": {"type": "long"}})
    assert 'row 4, column x: "#DIV/0!" is not a long' in project.refuses(xlsx(rows))
    project.declare()
    assert "#DIV/0!" in project.loads(xlsx(rows)).files[0].notes[0].message
    assert project.column("x") == ["5", "#N/A", "#DIV/0!", "6"]


def test_a_formula_gives_its_saved_result_or_is_rejected(project):
    files = xlsx([["id", "x"], [1, "=1+1"]])
    empty = b"<f>1+1</f><v></v>"
    assert "cell B2 was never calculated" in project.refuses(files)
    assert "never calculated" in project.refuses(edited(files, empty, b"<f>1+1</f><v>0</v>"))
    project.loads(edited(files, empty, b"<f>1+1</f><v>2</v>"))
    assert project.rows() == [(1, 2)]


def test_the_first_visible_sheet_with_data_is_read_and_the_others_are_named(project):
    def hide(book):
        book["Hidden"].sheet_state = "hidden"

    sheets = {"Blank": [], "Hidden": [["id"], [0]], "One": [["id"], [1]], "Two": [["id"], [2]]}
    report = project.loads({"a.xlsm": workbook(hide, **sheets)})
    assert project.rows() == [(1,)]
    assert 'only the sheet "One" was read; there is also data in "Two"' in report.files[0].notes[0].message


@pytest.mark.parametrize(("sheet", "value"), [("two", 2), (1, 1), (2025, 3)])
def test_a_sheet_is_chosen_by_name_or_number(project, sheet, value):
    project.reads_as(sheet=sheet)
    project.loads({"a.xlsx": workbook(One=[["id"], [1]], Two=[["id"], [2]], **{"2025": [["id"], [3]]})})
    assert project.rows() == [(value,)]


@pytest.mark.parametrize(
    ("settings", "rows"),
    [
        (
            {},
            [
                [],
                [None, "Stock report"],
                [],
                [None, None, "id", "city"],
                [None, None, 1, "Lyon"],
                [],
                [None, None, 2, "Nice"],
            ],
        ),
        (
            {"skip_rows": 2, "skip_columns": 2},
            [[], [None, 9, 9, 9], [None, "x", "id", "city"], [None, 8, 1, "Lyon"], [None, 8, 2, "Nice"]],
        ),
        ({"transpose": True, "skip_rows": 1}, [["Title"], ["id", 1, 2], ["city", "Lyon", "Nice"]]),
        ({"skip_footer": 1}, [["id", "city"], [1, "Lyon"], [2, "Nice"], [], ["Total", 2]]),
    ],
)
def test_the_table_is_found_in_its_sheet(project, settings, rows):
    project.reads_as(**settings)
    project.loads(xlsx(rows))
    assert (list(project.types()), project.rows()) == (["id", "city"], [(1, "Lyon"), (2, "Nice")])


def test_what_cannot_be_read_is_rejected(project):
    assert 'row 6: "Total" marks a totals row' in project.refuses(
        xlsx([[], [], ["a", "n"], ["x", 1], ["y", 2], ["Total", 3]])
    )
    assert "is not a workbook" in project.refuses({"a.xls": "<html><table></table></html>"})
    assert "is not a workbook" in project.refuses({"a.xlsx": xlsx([["id"]])["a.xlsx"][:-100]})
    assert "cell B2 is a negative date" in project.refuses(xlsx([["id", "born"], [1, date(1890, 5, 1)]]))
    project.reads_as(sheet="Dta")
    assert 'one of "Data"' in project.refuses(xlsx([["id"]]))


def ods(*rows):
    """Each row is the XML of its cells, or a number of empty rows."""
    spaces = " ".join(f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in ("office", "table", "text"))
    empty = '<table:table-row table:number-rows-repeated="{}"><table:table-cell/></table:table-row>'.format
    table = "".join(empty(row) if isinstance(row, int) else f"<table:table-row>{row}</table:table-row>" for row in rows)
    with zipfile.ZipFile(saved := io.BytesIO(), "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f'<office:document-content {spaces}><office:body><office:spreadsheet><table:table table:name="S">'
            f"{table}</table:table></office:spreadsheet></office:body></office:document-content>",
        )
    return {"a.ods": saved.getvalue()}


ods_cell = '<table:table-cell office:value-type="{}" {}><text:p>{}</text:p></table:table-cell>'.format
ODS_HEADER = ods_cell("string", "", "n") + ods_cell("string", "", "day")
ODS_DAY = ods_cell("date", 'office:date-value="2025-03-04"', "04/03/25")


def xls(rows, number_format="General", stray_cell=None):
    """The format is that of the second column."""
    book = xlwt.Workbook()
    sheet = book.add_sheet("Data")
    for row, (first, second) in enumerate(rows):
        sheet.write(row, 0, first)
        sheet.write(row, 1, second, xlwt.easyxf(num_format_str=number_format))
    if stray_cell:
        sheet.write(*stray_cell, "x")
    book.save(saved := io.BytesIO())
    return {"a.xls": saved.getvalue()}


def formatted_xlsx(rows, number_format):
    """The format is that of the second column."""

    def prepare(book):
        for cell in book["Data"]["B"]:
            cell.number_format = number_format

    return xlsx(rows, prepare)


def test_an_open_document_sheet_reads_alike(project):
    project.loads(ods(ODS_HEADER, ods_cell("float", 'office:value="1.5"', "1,5") + ODS_DAY, 1_000_000))
    assert project.rows() == [(1.5, date(2025, 3, 4))]


@pytest.mark.parametrize("save", [formatted_xlsx, xls])
@pytest.mark.parametrize(
    ("number_format", "values"),
    [
        ("00000", ["00420", "75001"]),
        (r"000\-000;@", ["000420", "075001"]),
        ('0#" "##" "##', ["000420", "075001"]),
        ('"0"0000', ["00420", "075001"]),
        (r"\0####", ["0420", "075001"]),
        ('"00"General', ["00420", "0075001"]),
        ("[<1000]0000;0", ["0420", "75001"]),
        (r"[>9999]000\-000;[Red][<0]0;0000", ["0420", "075001"]),
        ("00000-000", ["00000420", "00075001"]),
        ('"No. ;"00000;-0;0', ["00420", "75001"]),
        ('"0."000', [420, 75001]),
        ("0;00000", [420, 75001]),
        ("000", [420, 75001]),
        ("#,##0", [420, 75001]),
        ("0000.00", [420, 75001]),
        ("00%", [420, 75001]),
    ],
)
def test_a_code_keeps_the_leading_zeros_that_the_sheet_shows(project, save, number_format, values):
    project.loads(save([["name", "zip"], ["a", 420], ["b", 75001]], number_format))
    assert project.column("zip") == values


def test_an_open_document_code_keeps_its_leading_zeros(project):
    project.loads(ods(ODS_HEADER, 2, ods_cell("float", 'office:value="420"', "00420") + ODS_DAY))
    assert project.column("n") == ["00420"]


@pytest.mark.parametrize("columns", [{}, {"zip": {"type": "integer"}}, {"zip": {"type": "decimal"}}])
def test_a_column_of_numbers_takes_cells_that_are_shown_with_leading_zeros(project, columns):
    project.declare(columns=columns)
    project.loads(xlsx([["name", "zip"], ["a", 7]]))
    project.loads(formatted_xlsx([["name", "zip"], ["b", 420]], "00000"))
    assert sorted(project.column("zip")) == [7, 420]


@pytest.mark.parametrize("save", [formatted_xlsx, xls])
def test_a_percentage_is_its_fraction(project, save):
    project.loads(save([["name", "rate"], ["a", 0.12]], "0%"))
    assert project.column("rate") == [0.12]


@pytest.mark.parametrize("save", [formatted_xlsx, xls])
@pytest.mark.parametrize(("number_format", "value"), [("h:mm", -0.25), ("yyyy-mm-dd", -3000), ("m/d/yy h:mm", -1.5)])
def test_a_negative_date_or_time_is_not_a_time_of_day(project, save, number_format, value):
    assert "cell B3 is a negative date" in project.refuses(save([["n", "at"], [1, 0.5], [2, value]], number_format))


@pytest.mark.parametrize("save", [formatted_xlsx, xls])
def test_a_duration_may_be_negative(project, save):
    project.loads(save([["n", "overtime"], [1, 0.5], [2, -0.25]], "[h]:mm"))
    assert project.column("overtime") == ["12:00:00", "-06:00:00"]


@pytest.mark.parametrize("corner", [(1_048_576, 16_384), (1_000_000, 90)])
def test_a_stray_far_cell_costs_no_memory(project, monkeypatch, corner):
    areas = []
    read_cells = xlsx_reader.read_cells

    def measured(library, name):
        sheet = library.get_sheet_by_name(name, load_merged_cells=False)
        areas.append(sheet.height * sheet.width)
        return read_cells(library, name)

    monkeypatch.setattr(xlsx_reader, "read_cells", measured)
    project.loads(xlsx([["id", "n"], [1, 2]], lambda book: book["Data"].cell(*corner, " ")))
    assert (project.rows(), areas) == ([(1, 2)], [9])


def test_a_far_row_among_the_others_costs_no_memory():
    rows = [b'<row r="%d"><c r="Z%d"><v>1</v></c></row>' % (row, row) for row in [1, 900_000, *range(2, 500)]]
    assert xlsx_reader._compact(b"".join(rows)).used.rows[-2:] == [499, 900_000]
    assert xlsx_reader._compact(b"".join(rows[2:])).used is None


def xlsb(cells):
    """`cells` has numbers by row and column, from 0."""

    def record(kind, data=b""):
        return bytes([kind] if kind < 128 else [kind % 128 + 128, kind // 128]) + bytes([len(data)]) + data

    def text(value):
        return struct.pack("<I", len(value)) + value.encode("utf-16-le")

    rows = b"".join(
        record(0, struct.pack("<I13x", row)) + record(5, struct.pack("<I4xd", column, value))
        for (row, column), value in cells.items()
    )
    link = '<Relationships><Relationship Id="{}" Type="{}" Target="{}"/></Relationships>'.format
    kinds = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    members = {
        "_rels/.rels": link("a", f"{kinds}/officeDocument", "xl/workbook.bin"),
        "xl/_rels/workbook.bin.rels": link("b", f"{kinds}/worksheet", "worksheets/sheet1.bin"),
        "xl/workbook.bin": record(156, bytes(8) + text("b") + text("S")) + record(144) + record(132),
        "xl/worksheets/sheet1.bin": record(148, bytes(16)) + record(145) + rows + record(146),
    }
    return zipped(members)


def filled_cells(data):
    """The text of the first sheet's cells, by row and column."""
    book = reader._open_workbook(ByteSource("a", lambda: io.BufferedReader(io.BytesIO(data)), len(data), 10**9))
    cells = book.read(book.visible_sheet_names[0])
    return {
        (row, column): (text, is_native)
        for column in cells.texts
        for row, text, is_native in zip(cells.rows, cells.texts[column], cells.native[column], strict=True)
        if text
    }


def test_a_stray_far_cell_in_ods_and_xlsb_keeps_its_place():
    gap = '<table:table-cell table:number-columns-repeated="{}"/>'.format
    rows = [2, gap(1) + ODS_HEADER + gap(900), "<table:table-cell/>" * 2 + ODS_DAY, 1_000_000, gap(16_000) + ODS_DAY, 5]
    day = ("2025-03-04", True)
    expected = {(3, 1): ("n", False), (3, 2): ("day", False), (4, 2): day, (1_000_005, 16_000): day}
    assert filled_cells(ods(*rows)["a.ods"]) == expected
    expected = {(2, 1): ("1", True), (4, 3): ("2.5", True)}
    assert filled_cells(xlsb({(1, 1): 1, (3, 3): 2.5})) == expected
    far_cell = {(1_000_001, 16_000): ("3", True)}
    assert filled_cells(xlsb({(1, 1): 1, (3, 3): 2.5, (1_000_000, 16_000): 3})) == expected | far_cell


@pytest.mark.parametrize("number_format", ["General", "00000", "yyyy-mm-dd", "m/d/yy h:mm", "h:mm", "[h]:mm"])
def test_an_xls_file_reads_the_same_with_a_stray_far_cell(number_format):
    rows = [["n", "x"], [True, 420], [1.5, 0.25], ["", 45_000.7543], [-2, 45_001]]
    far_cell = {(65_001, 250): ("x", False)}
    plain = filled_cells(xls(rows, number_format)["a.xls"])
    assert filled_cells(xls(rows, number_format, stray_cell=(65_000, 250))["a.xls"]) == plain | far_cell


def test_a_sheet_reads_the_same_in_blocks(monkeypatch):
    choice = random.Random(1).choice
    values = [None, None, 1, -2.5, "x", True, date(2025, 3, 4)]
    files = xlsx([[choice(values) for _ in range(choice([0, 3, 3, 40]))] for _ in range(400)])

    whole = filled_cells(files["a.xlsx"])
    monkeypatch.setattr(xlsx_reader, "BLOCK_BYTES", 1)
    monkeypatch.setattr(xlsx_reader, "_READ_BYTES", 1_000)
    assert filled_cells(files["a.xlsx"]) == whole
    monkeypatch.setattr(xlsx_reader, "_may_be_sparse", lambda _: True)
    assert filled_cells(files["a.xlsx"]) == whole


def rewritten(files, *replacements):
    """The same workbook with replacements by regular expression in its first sheet."""
    xml = old = zipfile.ZipFile(io.BytesIO(files["a.xlsx"])).read("xl/worksheets/sheet1.xml")
    for pattern, replacement in replacements:
        xml = re.sub(pattern, replacement, xml)
    return edited(files, old, xml)


NO_CELL_REFERENCES = (rb'<c r="\w+"', b"<c")
XML_STYLES = {
    "no cell references": [NO_CELL_REFERENCES],
    "no references": [(rb' r="\w+"', b"")],
    "some references": [(rb'<c r="B\d+"', b"<c")],
    "prefixes": [(rb"<(/?)(?=\w)", rb"<\1x:"), (b"xmlns=", b"xmlns:x=")],
    "reference last": [(rb'<c (r="\w+")([^<>/]*)', rb"<c\2 \1")],
    "indented": [(b"<v>", b"\n <v>")],
    "single quotes": [(b'"', b"'")],
}


@pytest.mark.parametrize("style", XML_STYLES)
def test_cells_are_checked_however_the_xml_is_written(project, style):
    def saved(value, number_format):
        return rewritten(formatted_xlsx([["n", "x"], [1, value]], number_format), *XML_STYLES[style])

    assert "cell B2 is a negative date" in project.refuses(saved(-0.25, "h:mm"))
    assert "never calculated" in project.refuses(saved("=1+1", "General"))
    project.loads(saved(420, "00000"))
    assert project.rows() == [(1, "00420")]


@pytest.mark.parametrize("far_cell", [b'<c r="CZ900000"><v>1</v></c>', b"<c/>" * 103 + b"<c><v>1</v></c>"])
def test_a_stray_far_cell_costs_no_memory_without_references(far_cell):
    xml = b'<sheetData><row><c><v>1</v></c></row><row r="900000">%b</row></sheetData>' % far_cell
    block = xlsx_reader._compact(xml)
    assert (block.used.rows, block.used.columns[-1]) == ([1, 900_000], 103)


@pytest.mark.parametrize("read_bytes", [1_000, 200_000])
def test_comments_and_cdata_are_not_cells(project, monkeypatch, read_bytes):
    monkeypatch.setattr(xlsx_reader, "BLOCK_BYTES", 1)
    monkeypatch.setattr(xlsx_reader, "_READ_BYTES", read_bytes)
    monkeypatch.setattr(xlsx_reader, "_may_be_sparse", lambda _: True)
    text = 'é & <row r="9"><c r="ZZ9"><f>1</f></c>'
    files = rewritten(
        xlsx([["id", "text"], *([n, "x"] for n in range(100))]),
        (b"<t>x</t>", f"<t><![CDATA[{text}]]></t>".encode()),
        (rb'<row r="\d*[02468]".*?</row>', rb"<!-- \g<0> -->"),
    )
    project.loads(files)
    assert project.rows() == [(n, text) for n in range(1, 100, 2)]


def test_a_sheet_that_starts_with_many_blank_cells_is_not_empty(project, monkeypatch):
    monkeypatch.setattr(xlsx_reader, "_READ_BYTES", 1_000)
    project.loads({"a.xlsx": workbook(Data=[*[[" "]] * 50, ["id", "n"], [1, 2]], Sheet2=[])})
    assert project.rows() == [(1, 2)]


def test_an_xls_file_that_cannot_be_checked_is_rejected(project, monkeypatch):
    def fail(**_):
        raise xlrd.XLRDError

    monkeypatch.setattr(xlrd, "open_workbook", fail)
    assert "save it as xlsx" in project.refuses(xls([["n", "zip"], [1, 420]], "00000"))
    assert "save it as xlsx" in project.refuses(xls([["n", "at"], [1, -0.25]], "h:mm"))
    project.loads(xls([["n", "x"], [1, -2]]))


def test_a_zip_entry_may_have_two_times(project):
    data = bytearray(xlsx([["id"], [1]])["a.xlsx"])
    for entry in zipfile.ZipFile(io.BytesIO(data)).infolist():
        struct.pack_into("<HH", data, entry.header_offset + 10, 0x1234, 0x4321)
    project.loads({"a.xlsx": bytes(data)})
    assert project.rows() == [(1,)]


PRICES = [["month", "price"], *([month, 70 + month % 5] for month in range(1, 13))]


@pytest.mark.parametrize(
    "cover",
    [
        {"Deckblatt": [["Preisindex"], ["Stand", date(2025, 3, 4)], ["Quelle", "Amt"], ["Kontakt", "Ann"]]},
        {"Start": [["Sheet", "Description"], ["Data", "Monthly prices"]]},
        {"First": [["Made by ERP"]]},
        {"Sheet1": [["Prices"], ["These figures are provisional until May."], ["Ask Ann"]]},
        {"Sheet1": [["Report", "Prices"], ["Made by", "Ann"], ["Year", 2025]]},
        {"Sheet1": [["Report:", "Prices"], ["Made by:", "Ann"]]},
        {"Overview": [["Year", "Lowest", "Highest"], [2024, 61, 70], [2025, 71, 82]]},
        {"Contents": [["Sheet", "Description"], ["Data", "Prices"]], "Notes": [["No", "Note"], ["a", "Provisional"]]},
    ],
)
def test_a_cover_before_the_only_table_is_skipped(project, cover):
    report = project.loads({"a.xlsx": workbook(**cover, Data=PRICES)})
    assert len(project.rows()) == 12
    assert 'only the sheet "Data" was read' in report.files[0].notes[0].message


@pytest.mark.parametrize(
    "sheets",
    [
        {"Start": [["No", "Title", "Unit"], [1, "Data: monthly prices", "EUR"]]},
        {"People": [["name"], ["Ann Lee"], ["Bob Ray"]]},
        {"Contents": [["Table", "Title"], ["1", "Prices"], ["2", "Rents"]], "Rents": PRICES},
        {"Notes": [["author", "text", "state"], ["Ann", "call back", "open"], ["Bob", "sent", "done"]]},
        {"Staff": [["name", "team"], ["Ann", "Data"], ["Bob", "Sales"]]},
    ],
)
def test_a_possible_cover_is_rejected_until_the_sheet_is_set(project, sheets):
    files = {"a.xlsx": workbook(**sheets, Data=PRICES)}
    assert "source.format.sheet" in project.refuses(files)
    project.reads_as(sheet="Data")
    project.loads(files)
    assert len(project.rows()) == 12


def test_a_small_table_before_a_large_one_is_not_a_cover(project):
    project.loads({"a.xlsx": workbook(Orders=[["id", "item"], [1, "nut"], [2, "bolt"]], Prices=PRICES)})
    assert project.rows() == [(1, "nut"), (2, "bolt")]


def test_a_later_load_finds_its_sheet_by_the_headers(project):
    project.loads(xlsx(PRICES[:3]))
    project.loads({"b.xlsx": workbook(Pivot=[["year", "mean"], [2025, 72]], Data=[PRICES[0], *PRICES[3:]])})
    assert (list(project.types()), len(project.rows())) == (["month", "price"], 12)


@pytest.mark.slow
def test_the_command_reports_a_damaged_workbook(project):
    project.write("a.xlsx", edited(xlsx([["n"], [1]]), b"<sheets>", b"<sheets><")["a.xlsx"])
    assert "is not a workbook, or is damaged" in project.dsp("load", "d", "a.xlsx", status=1)
