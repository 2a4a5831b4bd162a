import io
import zipfile
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import pytest
from openpyxl.utils.datetime import CALENDAR_MAC_1904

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
    assert "100,000,000 cells" in project.refuses(xlsx([["id"]], lambda book: book["Data"].cell(1_048_576, 16_384, 1)))
    assert "only a cover" in project.refuses({"a.xlsx": workbook(Cover=[["Made by ERP"]], Data=[["a", "b"], [1, 2]])})
    assert "cell B2 is a negative date" in project.refuses(xlsx([["id", "born"], [1, date(1890, 5, 1)]]))
    project.reads_as(sheet="Dta")
    assert 'one of "Data"' in project.refuses(xlsx([["id"]]))


def test_an_open_document_sheet_reads_alike(project):
    cell = '<table:table-cell office:value-type="{}" {}><text:p>{}</text:p></table:table-cell>'.format
    rows = [cell("string", "", "n") + cell("string", "", "day")]
    rows += [cell("float", 'office:value="1.5"', "1,5") + cell("date", 'office:date-value="2025-03-04"', "04/03/25")]
    spaces = " ".join(f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in ("office", "table", "text"))
    table = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    with zipfile.ZipFile(saved := io.BytesIO(), "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f'<office:document-content {spaces}><office:body><office:spreadsheet><table:table table:name="S">'
            f"{table}</table:table></office:spreadsheet></office:body></office:document-content>",
        )
    project.loads({"a.ods": saved.getvalue()})
    assert project.rows() == [(1.5, date(2025, 3, 4))]


def test_the_command_reports_a_damaged_workbook(project):
    project.write("a.xlsx", edited(xlsx([["n"], [1]]), b"<sheets>", b"<sheets><")["a.xlsx"])
    assert "is not a workbook, or is damaged" in project.dsp("load", "d", "a.xlsx", status=1)
