"""The quarantine's pages: each row is corrected once, and keeps the values that nobody changed."""

import io
import zipfile
from datetime import UTC, date, datetime

import openpyxl
import polars as pl
import pytest
from lxml import html

from dataset_platform_tests.server.site.forms import until
from dataset_platform_tests.server.site.upload_forms import loader, press, send, text_of
from dataset_platform_tests.server.site.visitors import logged_in
from dataset_platform_tests.workbooks import workbook

pytestmark = pytest.mark.slow
QUARANTINE = "/catalog/d/quarantine"
FILE = "?batch=1&file=a.csv"
CSV = "id,name,n\n1,Ada,1\n2,Bo,two\n3,Cy,three\n"


def quarantines(project, files=CSV, *, columns=None, load=None, **settings):
    columns = {"n": {"type": "long"}} | (columns or {})
    project.declare(columns=columns, load={"on_invalid": "quarantine"} | (load or {}), **settings)
    assert project.load(files).rows.rejected


def review(client, cells, file=FILE):
    return press(client, client.get(f"{QUARANTINE}/rows{file}"), "Check my corrections", cells)


def correct(client, cells, file=FILE):
    page = press(client, review(client, cells, file), "Load the corrected rows")
    assert "Loaded." in text_of(page)


def open_lines(project):
    return sorted(set(project.dataset.rejects().collect()["line"]))


@pytest.mark.parametrize(
    "load",
    [
        {},
        {"mode": "replace"},
        {"key": "id"},
        {"key": "id", "mode": "insert_new"},
        {"key": "id", "mode": "history", "close_missing": True},
    ],
    ids=["append", "replace", "upsert", "insert_new", "history"],
)
def test_a_correction_closes_its_rows_once_and_undo_reopens_them(project, load):
    quarantines(project, load=load)
    client = loader(project)
    marked = html.fromstring(client.get(f"{QUARANTINE}/rows{FILE}").text).xpath("//input[@aria-invalid]/@name")
    assert marked == ["3:n", "4:n"]

    second_window = review(client, {"3:n": "22"})
    page = review(client, {"3:n": "2", "4:n": "still bad"})
    assert "1 row will stay in quarantine" in text_of(page)
    press(client, page, "Load the corrected rows")
    assert "no longer in quarantine" in text_of(press(client, second_window, "Load the corrected rows"))
    for _ in range(2):
        assert project.rows("id", "name", "n") == [(1, "Ada", 1), (2, "Bo", 2)]
        assert open_lines(project) == [4]
        assert load.get("mode") != "history" or project.column("valid_to") == [None, None]
        assert project.dataset.reload().status != "failure"
    for _ in range(3):
        project.dataset.undo()
    assert project.rows("id") == [(1,)]
    assert open_lines(project) == [3, 4]
    correct(client, {"3:n": "2", "4:n": "3"})
    assert open_lines(project) == []


def test_a_reload_that_finds_a_corrected_row_valid_does_not_load_it_twice(project):
    quarantines(project)
    client = loader(project)
    correct(client, {"3:n": "2", "4:n": "still bad"})
    project.declare(columns={"n": {"type": "string"}}, load={"on_invalid": "quarantine"})
    assert project.dataset.reload().status != "failure"
    assert project.rows("id", "n") == [(1, "1"), (2, "2"), (3, "three")]
    assert open_lines(project) == []


def test_a_correction_has_its_files_name_and_date_and_is_superseded_with_it(project):
    source = {"add_columns": ["file_name", "file_date"], "date_pattern": r"^(?P<year>\d{4})(?P<month>\d\d)\.csv"}
    quarantines(project, {"202503.csv": CSV}, load={"supersede": "file_name"}, source=source)
    correct(loader(project), {"3:n": "2"}, "?batch=1&file=202503.csv")
    assert project.rows("file_name", "file_date") == [("202503.csv", date(2025, 3, 1))] * 2
    project.loads({"202503.csv": "id,name,n\n1,Ada,1\n2,Bo,2\n"})
    assert project.rows("id") == [(1,), (2,)]


def test_unchanged_cells_are_read_as_their_file_had_them(project):
    quarantines(project, "day;sum;n\n31/01/2025;1,5;1\n03/04/2025;1.234;x\n")
    project.loads({"b.csv": "day,sum,n\n01/31/2025,2.5,2\n"})
    correct(loader(project), {"3:n": "3"})
    assert project.rows("n", "day", "sum")[-1] == (3, date(2025, 4, 3), 1234)


def test_a_sheets_number_follows_no_locale_in_its_correction(project):
    sheet = workbook(Rows=[["sum", "n"], [1.5, 1], [1.234, "x"]])
    quarantines(project, {"a.xlsx": sheet}, source={"format": {"locale": "de_DE"}})
    correct(loader(project), {"3:n": "2"}, "?batch=1&file=a.xlsx")
    assert project.rows() == [(1.234, 2), (1.5, 1)]


def test_a_row_that_failed_against_the_table_is_not_prepared_twice(project):
    columns = {"n": {"type": "long", "unique": True}, "code": {"prepare": [{"regex": "^."}]}}
    csv = "n;code;sum\n1;xaa;1,5\n1;xbb;1,234\n1;xcc;2\n"
    quarantines(project, csv, columns=columns, load={"mode": "append"}, source={"format": {"locale": "de_DE"}})
    correct(loader(project), {"3:n": "2", "4:n": "3", "4:code": "xdd"})
    assert project.rows() == [(1, "aa", 1.5), (2, "bb", 1.234), (3, "dd", 2)]


def test_nested_binary_and_zoned_values_survive_a_correction(project):
    cells = {
        "at": datetime(2025, 1, 2, 3, 4, 5, 6, UTC),
        "raw": b"\0\xff",
        "list": [2, 3],
        "tiny": 1e-30,
        "text": " a ",
    }
    rows = pl.DataFrame([{"n": 1, **cells}] * 2)
    quarantines(project, rows, columns={"n": {"type": "long", "unique": True}}, load={"mode": "append"})
    correct(loader(project), {"2:n": "2"}, "?batch=1&file=a.parquet")
    assert project.rows() == [(n, *cells.values()) for n in (1, 2)]


def test_rows_of_an_archive_stay_closed_after_an_erasure_and_a_reload(project):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("a.csv", "email,n\nada@example.com,1\nbo@example.com,2\ncy@example.com,x\n")
        archive.writestr("b.csv", "email,n\ndi@example.com,1\ned@example.com,y\n")
    quarantines(project, {"a.zip": data.getvalue()})
    correct(loader(project), {"3:n": "4"}, "?batch=1&file=a.zip/b.csv")
    assert project.dataset.erase("email = 'ada@example.com'").ok
    project.dataset.reload()
    assert project.dataset.rejects().select("file", "line").collect().rows() == [("a.zip/a.csv", 4)]


def test_a_row_that_could_not_be_split_loads_only_once_it_is_typed_in(project):
    quarantines(project, "id,name,n\n1,Ada,1\n2,Bo,Jr,2\n3,Cy,3\n4,Di,4\n")
    client = loader(project)
    assert "2,Bo,Jr,2" in text_of(client.get(f"{QUARANTINE}/rows{FILE}"))
    assert review(client, {}).status_code == 422
    correct(client, {"3:id": "2", "3:name": "Bo,Jr", "3:n": "2"})
    assert project.rows()[1] == (2, "Bo,Jr", 2)


def test_the_download_holds_only_text_and_round_trips(project):
    names = ["=1+1", "007", "'@x", "a\nb", "<r>x</r>", "_x000D_", "1E5", "Total", "a\x07b", "TRUE"]
    rows = "".join(f'{number},"{name}",-1\n' for number, name in enumerate(names, 2))
    source = {"format": {"skip_totals": False}}
    quarantines(project, f"id,=Name,n\n1,Ada,1\n{rows}", source=source, checks=[{"column": "n", "min": 0}])
    client = loader(project)
    download = client.get(f"{QUARANTINE}/download{FILE}").content
    book = openpyxl.load_workbook(io.BytesIO(download))
    assert {cell.data_type for row in book.active for cell in row} == {"s"}
    assert [cell.fill.fgColor.rgb for cell in book.active[2][2:4]] == ["00000000", "FFFFC7CE"]

    book.active.delete_rows(3, len(names))
    book.active["D2"] = 5
    book.save(edited := io.BytesIO())
    press(client, send(client, {"back.xlsx": edited.getvalue()}, f"{QUARANTINE}/file{FILE}"), "Load the corrected rows")
    project.declare(source=source)
    press(client, send(client, {"back.xlsx": download}, f"{QUARANTINE}/file{FILE}"), "Load the corrected rows")
    assert project.rows()[1:] == [(number, name, 5 if number == 2 else -1) for number, name in enumerate(names, 2)]


def test_only_a_download_of_these_rows_is_taken_back(project):
    quarantines(project)
    project.load({"b.csv": "id,name,n\n4,Di,4\n5,Ed,five\n"})
    client = loader(project)
    other = client.get(f"{QUARANTINE}/download?batch=2&file=b.csv").content
    for files in ({"x.xlsx": other}, CSV, {"x.xlsx": "no workbook"}, {"x.csv": ""}):
        assert send(client, files, f"{QUARANTINE}/file{FILE}").status_code == 422


def test_rows_need_the_role_for_sensitive_data_and_corrections_the_role_to_load(project):
    quarantines(
        project,
        "email,n\nada@example.com,1\ncy@example.com,bo@example.com\ndi@example.com,3\n",
        columns={"email": {"tags": ["email"]}},
    )
    client = logged_in(project, "view", "load")
    assert "1 row had a bad value" in text_of(client.get(QUARANTINE))
    assert "bo@" not in client.get(QUARANTINE).text
    for method, path in [("GET", "rows"), ("GET", "download"), ("POST", "rows"), ("POST", "file")]:
        assert client.request(method, f"{QUARANTINE}/{path}{FILE}").status_code == 403
    client = logged_in(project, "view", "view_sensitive")
    assert "bo@example.com" in client.get(f"{QUARANTINE}/rows{FILE}").text
    assert client.post(f"{QUARANTINE}/rows{FILE}", data={"3:n": "2"}).status_code == 403


def test_an_erasure_reaches_a_correction_and_a_reload_keeps_the_others_closed(project):
    quarantines(project, "email,n\nada@example.com,1\nbo@example.com,x\ncy@example.com,y\n")
    correct(loader(project), {"3:n": "2", "4:n": "3"})
    assert project.dataset.erase("email = 'bo@example.com'").ok
    assert project.holders_of("bo@example.com") == []
    assert project.dataset.reload().status != "failure"
    assert project.rows() == [("ada@example.com", 1), ("cy@example.com", 3)]
    assert open_lines(project) == []


def test_a_waiting_correction_closes_with_the_role_for_sensitive_data(project):
    quarantines(project, "id,n\n1,1\n2,two\n")
    client = loader(project, email="ana@example.com")
    page = review(client, {"3:n": "2"})
    project.write("grants.yaml", "roles: [{role: load, people: ana@example.com, reason: r}]")
    assert client.get(page.url).status_code == 403


@pytest.mark.parametrize("way", ["delete", "reload"])
def test_a_correction_leaves_with_its_batch_so_the_fixed_file_doubles_no_row(project, way):
    quarantines(project, "id,n\n1,1\n2,two\n")
    client = loader(project, "delete")
    correct(client, {"3:n": "2"})
    if way == "delete":
        question = client.get("/catalog/d/actions/delete-batch?batch=1")
        assert "Batches that leave: 1, 2." in text_of(question)
        press(client, question, "Delete the batch")
        until(lambda: not project.rows())
    else:
        assert project.dataset.reload(without=[1]).ok
    project.loads("id,n\n1,1\n2,2\n")
    assert project.rows() == [(1, 1), (2, 2)]
