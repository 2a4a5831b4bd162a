"""Uploads on the site, from sending the files to their load."""

import re
import time

import pytest
import yaml
from playwright.sync_api import expect

from dataset_platform import api
from dataset_platform.config.models.modes import LOAD_MODES
from dataset_platform.config.project import ProjectConfig
from dataset_platform.loading.request import LoadRequest
from dataset_platform.server.site.upload import MODE_LABELS
from dataset_platform.store import staged_uploads
from dataset_platform.store.audit import read_audit_events
from dataset_platform.store.reports.report import Trigger
from dataset_platform_tests.dev import TIMEOUT_SECONDS
from dataset_platform_tests.projects import holds
from dataset_platform_tests.server.clients import ADMIN, keys_of, new_key, running
from dataset_platform_tests.server.site.forms import act
from dataset_platform_tests.server.site.upload_forms import loader, press, send, text_of
from dataset_platform_tests.server.site.visitors import log_in, logged_in, screenshot, visitor
from dataset_platform_tests.servers.s3 import storage_settings
from dataset_platform_tests.workbooks import workbook

pytestmark = pytest.mark.slow
KEY_OR_COMMAND = re.compile(r"\b(source|load|columns)\.[a-z_]{3}|YAML|dsp |--[a-z]")
DROP = """([name, text]) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([text], name));
  document.querySelector(".drop").dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
}"""


def with_key(project, key):
    client = visitor(project)
    client.post("/upload", data={"key": key})
    return client


def staged_files(project):
    return sorted(path.name for path in (project.root / "lake/_uploads").glob("*/[0-9]*"))


def test_every_mode_has_a_label():
    assert MODE_LABELS.keys() == LOAD_MODES.keys()


def test_a_header_becomes_a_column_only_by_choice_and_a_reload_maps_each_file_again(project):
    project.loads("id,Customer\n1,Ada\n")
    client = loader(project)
    page = send(client, {"a.csv": "id,Custmer,Note\n2,Bo,x\n", "b.csv": "id,Client,Secret,Note\n3,Cy,s,y\n"})
    assert "Load 2 files" not in page.text
    assert "Only one of the file's columns" in text_of(press(client, page, "Use these", {"column-1": "id"}))
    assert "not in the list" in text_of(press(client, page, "Use these", {"column-1": "custmer"}))
    page = press(client, page, "Use these", {"column-1": "customer", "column-2": "+"})
    page = press(client, page, "Use these", {"column-1": "customer", "column-2": ""}, nth=1)
    assert "new column, Note" in text_of(page)

    other_worker = visitor(project)
    other_worker.cookies = client.cookies
    for _ in range(2):
        assert "2 rows added" in text_of(press(other_worker, page, "Load 2 files"))
    rows = [(1, "Ada", None), (2, "Bo", "x"), (3, "Cy", "y")]
    assert project.rows() == rows
    assert staged_files(project) == []
    assert [event.by for event in read_audit_events(project.lake) if event.action == "upload"] == [
        "view.view_sensitive.load@example.com"
    ]
    assert project.dataset.reload().ok
    assert project.rows() == rows


def test_an_empty_or_repeated_header_is_mapped_by_its_position(project):
    project.loads("id,name\n1,Ada\n")
    client = loader(project)
    page = send(client, "id,name,name,\n2,old,Bo,a remark\n")
    assert "Load 1 file" not in page.text
    press(client, press(client, page, "Use these", {"column-1": "", "column-2": "name", "column-3": ""}), "Load 1 file")
    assert project.dataset.reload().ok
    assert project.rows() == [(1, "Ada"), (2, "Bo")]


def test_the_chosen_file_sets_the_schema_of_a_new_table(project):
    client = loader(project)
    page = send(client, {"a.csv": "id,extra\n1,x\n", "b.csv": "name,id\nBo,2\n"})
    page = press(client, page, "Apply", {"first": "1"})
    page = press(client, page, "Use these", {"column-1": ""}, nth=1)
    press(client, page, "Load 2 files")
    assert list(project.types()) == ["name", "id"]


@pytest.mark.parametrize(
    ("name", "content", "answers", "rows"),
    [
        (
            "a.csv",
            "id;day;sum\n1;03/04/2025;1,234\n",
            ["The month", "Decimals follow a comma"],
            [("1", "2025-03-04", "1.234")],
        ),
        (
            "a.csv",
            "id;day;sum\n1;03/04/2025;1.234\n",
            ["The day", "Decimals follow a comma"],
            [("1", "2025-04-03", "1234")],
        ),
        ("a.csv", "id,name\n1,Zoë\n".encode("cp1252"), ["It was saved on Windows, in a Western"], [("1", "Zoë")]),
        (
            "a.xlsx",
            workbook(Jan=[["id", "n"], [1, 5]], Feb=[["id", "n"], [2, 6]]),
            ['Read the sheet "Feb"'],
            [("2", "6")],
        ),
        ("a.csv", "name,n\na,1\nb,2\nTotal,3\n", ["Leave out all totals"], [("a", "1"), ("b", "2")]),
        ("a.csv", "name,n\na,1\nb,2\nTotal,3\n", ["Leave out the rows from row 4"], [("a", "1"), ("b", "2")]),
        ("a.csv", "a,2020\nb,2019\n", ["Row 1 is data"], [("a", "2020"), ("b", "2019")]),
        (
            "a.csv",
            "k,x,y\na,1,2\nb,3,4\n\ncity,n\nOslo,1\nRome,3\n",
            ["The table at row 5"],
            [("Oslo", "1"), ("Rome", "3")],
        ),
    ],
    ids=["month first", "day first", "encoding", "sheet", "totals", "footer", "header", "table"],
)
def test_what_a_file_leaves_open_is_asked_and_a_reload_gives_the_same_rows(project, name, content, answers, rows):
    client = loader(project)
    page = send(client, {name: content})
    for answer in answers:
        assert not KEY_OR_COMMAND.search(text_of(page))
        page = press(client, page, answer)
    press(client, page, "Load 1 file")
    for _ in range(2):
        assert [tuple(map(str, row)) for row in project.rows()] == rows
        assert project.dataset.reload().ok


def test_the_files_of_one_replace_each_keep_their_own_answers(project):
    project.declare(load={"mode": "replace"})
    client = loader(project)
    page = send(client, {"a.csv": "id,day\n1,03/04/2025\n", "b.csv": "id,when\n2,03/04/2025\n"})
    page = press(client, press(client, page, "The day"), "The month")
    press(client, press(client, page, "Use these", {"column-1": "day"}, nth=1), "Load 2 files")
    for _ in range(2):
        assert [str(day) for _, day in project.rows()] == ["2025-04-03", "2025-03-04"]
        assert project.dataset.reload().ok


def test_a_table_takes_no_second_sheet_of_one_workbook(project):
    project.declare(load={"key": "id"})
    files = {"a.xlsx": workbook(Jan=[["id", "n"], [1, 5]], Feb=[["id", "n"], [2, 6]])}
    client = loader(project)
    press(client, press(client, send(client, files), 'Read the sheet "Feb"'), "Load 1 file")
    assert "another choice of sheet" in project.refuses(files)


def test_an_erasure_reads_a_file_with_its_answers(project):
    client = loader(project)
    rows = [["email", "day"], ["ada@example.com", "03/04/2025"], ["bo@example.com", "05/04/2025"]]
    page = send(client, {"a.xlsx": workbook(Jan=[["email", "n"], ["cy@example.com", 1]], Feb=rows)})
    press(client, press(client, press(client, page, 'Read the sheet "Feb"'), "The month"), "Load 1 file")
    waiting = send(client, "email,day\nada@example.com,2025-01-01\n")

    assert project.dataset.erase("email = 'ada@example.com'").ok
    assert project.holders_of("ada@example.com") == []
    assert press(client, waiting, "Load 1 file").status_code == 404
    assert project.dataset.reload().ok
    assert [tuple(map(str, row)) for row in project.rows()] == [("bo@example.com", "2025-05-04")]


def test_a_file_that_was_undone_loads_again_with_another_answer(project):
    client = loader(project)
    press(client, press(client, send(client, "id,day\n1,03/04/2025\n"), "The day"), "Load 1 file")
    project.dataset.undo()
    page = send(client, "id,day\n1,03/04/2025\n")
    assert "already loaded" in text_of(page)
    press(client, press(client, press(client, page, "Apply", {"force": "on"}), "The month"), "Load 1 file")
    assert str(project.rows()[0][1]) == "2025-03-04"


def test_an_answer_cannot_set_other_keys(project):
    client = loader(project)
    page = send(client, "id\n1\n")
    for settings in ('{"layout": "x"}', '{"max_expansion": 9999}', '{"skip_rows": -1}', "[1]", "{"):
        assert "no answer" in text_of(client.post(f"{page.url}/answer", data={"file": "0", "settings": settings}))


def test_errors_name_the_files_header_and_no_key(project):
    project.declare(
        columns={"qty": {"type": "long", "from": "Menge (Stk)", "nullable": False}, "code": {"max_length": 2}}
    )
    client = loader(project)
    text = text_of(send(client, "Menge (Stk),Code\nlots,ab\n,abc\n"))
    assert 'Row 2, column "Menge (Stk)": "lots" is not a whole number.' in text
    assert 'Row 3, column "Menge (Stk)": has no value, and it is required.' in text
    assert not KEY_OR_COMMAND.search(text + text_of(send(client, {"a.csv": "Code\nab\n", "b.doc": "x", "c.csv": ""})))


def test_an_append_that_supersedes_says_so_and_needs_the_overwrite_role(project):
    project.declare(load={"supersede": "file_name"})
    project.loads("id\n1\n2\n")
    client = logged_in(project, "load")
    page = send(client, "id\n3\n")
    assert "2 rows that the dataset has now will be deleted" in text_of(page)
    assert "Delete 2 rows" not in page.text
    assert client.post(f"{page.url}/load", data={"deleted": "2"}).status_code == 403
    assert client.post(f"{page.url}/options", data={"mode": "replace"}).status_code == 403

    client = loader(project, "overwrite")
    page = send(client, "id\n3\n")
    project.loads("id\n4\n5\n6\n")
    page = press(client, page, "Delete 2 rows")
    assert project.rows() == [(4,), (5,), (6,)]
    assert "A backup was made" in text_of(press(client, page, "Delete 3 rows", {"backup": "on"}))
    assert project.rows() == [(3,)]
    assert len(project.dataset.backups()) == 1


def test_a_load_deletes_no_more_than_its_review_said(project):
    project.declare(load={"mode": "replace"})
    project.loads("id\n1\n")
    dataset = ProjectConfig(project.root).dataset("d")
    sender = api.staged_uploads.Sender("a", api.Caller(ADMIN), ["replace"], may_overwrite=True, may_read=True)
    upload = api.staged_uploads.stage(dataset, sender, [project.write("in/new.csv", "id\n9\n")])
    review = api.staged_uploads.review(dataset, sender, upload)
    project.loads("id\n2\n3\n")
    assert (
        api.staged_uploads.load(dataset, sender, upload, review, backup=False, downstream=()).report.status == "failure"
    )
    assert project.rows() == [(2,), (3,)]


def test_a_replace_that_removes_most_rows_needs_a_second_confirmation(project):
    project.loads("id\n" + "".join(f"{number}\n" for number in range(200)))
    client = loader(project, "overwrite")
    page = press(client, send(client, "id\n-1\n"), "Apply", {"mode": "replace"})
    press(client, page, "Delete 200 rows")
    assert len(project.rows()) == 200
    press(client, page, "Delete 200 rows", {"shrink": "on"})
    assert project.rows() == [(-1,)]


@pytest.mark.parametrize("mode", ["append", "upsert"])
def test_a_preview_is_the_same_whether_or_not_a_hidden_value_is_stored(project, mode):
    project.declare(columns={"email": {"tags": ["email"], "unique": True}}, load={"mode": mode})
    project.loads("email,n\nada@example.com,1\n")
    client = logged_in(project, "view", "load")
    stored, unknown = (text_of(send(client, f"email,n\n{name}@example.com,1\n")) for name in ("ada", "bob"))
    assert stored.replace("ada@", "bob@") == unknown


def test_staged_files_belong_to_their_sender_are_bounded_and_expire(project, monkeypatch):
    project.other("e").declare()
    client = loader(project)
    first = send(client, "id\n1\n")
    assert loader(project, email="other@example.com").get(first.url).status_code == 404
    assert client.get(str(first.url).replace("/d/", "/e/")).status_code == 404
    assert visitor(project).get(first.url).url.path == "/login"

    monkeypatch.setattr(staged_uploads, "MAX_PER_SENDER", 2)
    send(client, "id\n2\n")
    last = send(client, "id\n3\n")
    assert client.get(first.url).status_code == 404
    assert len(staged_files(project)) == 2
    monkeypatch.setattr(staged_uploads, "MAX_TOTAL_UPLOADS", 0)
    assert "Too many files are waiting" in text_of(send(client, "id\n4\n"))

    later = time.time() + staged_uploads.LIFETIME_SECONDS + 1
    monkeypatch.setattr(time, "time", lambda: later)
    assert client.get(last.url).status_code == 404
    api.maintenance.maintain_project(ProjectConfig(project.root))
    assert staged_files(project) == []


def test_files_wait_in_an_object_store(project, s3):
    project.write("platform.yaml", yaml.safe_dump(storage_settings(s3, "lake")))
    client = loader(project)
    page = press(client, send(client, "id,day\n1,03/04/2025\n"), "The day")
    assert "1 row added" in text_of(press(client, page, "Load 1 file"))
    waiting = send(client, "id\n1\n")
    assert project.dataset.erase("id = 1").ok
    assert client.get(waiting.url).status_code == 404
    assert list((ProjectConfig(project.root).lake / "_uploads").list_files()) == []


def test_only_the_chosen_downstream_datasets_run_now_or_by_the_sensor(project):
    project.loads("id\n1\n")
    for name, source in {"yes": "d", "no": "d", "next": "yes", "held": "yes"}.items():
        project.other(f"{name}_").declare(
            source={"type": "query", "sql": f"select * from {source}{'_' * (source != 'd')}"}
        )
    for name in ("yes_", "no_", "next_", "held_"):
        project.other(name).refreshes()

    def due():
        datasets = ProjectConfig(project.root).datasets()[0]
        return {d.id for d in datasets if d.config.is_derived and api.automation.upstream_status(d).is_due({})}

    client = loader(project)
    press(client, send(client, "id\n2\n"), "Load 1 file", {"run": ["yes_", "next_"]})
    counts = {name: len(project.other(name).rows()) for name in ("yes_", "no_", "next_", "held_")}
    assert counts == {"yes_": 2, "no_": 1, "next_": 2, "held_": 1}
    assert due() == set()
    project.loads("id\n3\n")
    assert due() == {"yes_", "no_"}


def test_a_dataset_is_held_back_even_if_the_sensor_runs_its_input_before_the_upload_does(project, monkeypatch):
    project.loads("id\n1\n")
    for name, source in {"e": "d", "f": "e", "held": "f"}.items():
        project.other(name).declare(source={"type": "query", "sql": f"select * from {source}"})
        project.other(name).refreshes()

    def rows_after_the_sensor():
        request = LoadRequest(Trigger(kind="sensor", name="changed_inputs"), only_if_due=True)
        for name in ("e", "f", "held"):
            api.loading.run_load(ProjectConfig(project.root).dataset(name), api.Caller(request.started_by), request)
        return [len(project.other(name).rows()) for name in ("e", "f", "held")]

    monkeypatch.setattr(api.staged_uploads, "_run_downstream", lambda *_: {})
    client = loader(project)
    for number in (2, 3):
        press(client, send(client, f"id\n{number}\n"), "Load 1 file", {"run": ["e", "f"]})
        assert rows_after_the_sensor() == [number, number, 1]
    project.loads("id\n4\n")
    press(client, send(client, "id\n5\n"), "Load 1 file", {"run": ["e", "f"]})
    assert rows_after_the_sensor() == [5, 5, 5]  # the load before the upload was to trigger it


def test_an_upload_key_works_without_a_login_until_it_is_revoked(project):
    project.other("e").declare()
    project.loads("id\n1\n")
    assert "no upload key" in text_of(visitor(project).post("/upload", data={"key": new_key(project, "read")}))
    client = with_key(project, new_key(project, "upload", name="partner"))
    assert client.get("/catalog/e/upload").status_code == 404
    assert client.get("/catalog/d/quarantine").url.path == "/login"
    page = send(client, "id\n2\n")
    assert client.post(f"{page.url}/options", data={"mode": "replace"}).status_code == 403
    assert "1 row added" in text_of(press(client, page, "Load 1 file"))
    assert str(next(project.dataset.history()).started_by) == "key partner"

    page = send(client, "id\n3\n")
    keys_of(project).revoke("key", "partner", by=ADMIN)
    assert press(client, page, "Load 1 file").status_code == 401
    assert project.rows() == [(1,), (2,)]


def test_in_a_browser_a_file_is_sent_with_a_key_and_its_bad_row_is_corrected_after_a_login(project, page):
    def sees(text, picture):
        expect(page.get_by_text(text).first).to_be_visible(timeout=TIMEOUT_SECONDS * 1000)
        screenshot(page, picture)

    project.declare(name="Orders", description="One row per order.", load={"on_invalid": "quarantine"})
    project.loads("Order,Customer,Amount,Ordered on\n1,Ada Lovelace,9.50,2025-01-31\n")
    faults = []
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.on("pageerror", lambda error: faults.append(error))
    with running(project) as url:
        page.goto(f"{url}/upload")
        sees("Were you given an upload key?", "upload-key")
        page.get_by_label("Key").fill(new_key(project, "upload", modes=["replace"]))
        page.keyboard.press("Enter")
        sees("One row per order.", "upload-files")
        text = "Order;Client;Amount;Ordered on\n2;<b>Bo</b>;12.25;03/04/2025\n3;Cy Young;lots;04/04/2025\n"
        page.evaluate(DROP, ["Orders April 2025.csv", text])
        sees("Which is right?", "upload-questions")
        page.get_by_role("button", name="The day comes first").click()
        page.get_by_label("Column for Client").select_option(label="Customer")
        page.get_by_role("button", name="Use these columns").click()
        sees("1 row will be added.", "upload-review")
        page.get_by_role("button", name="Load 1 file").click()
        sees("1 row added, 1 in quarantine.", "upload-receipt")

        log_in(page, url, project, "admin", "view_sensitive")
        page.goto(f"{url}/catalog/d/quarantine")
        sees("1 row had a bad value", "quarantine-files")
        page.get_by_role("link", name="Orders April 2025.csv").click()
        sees("is not a number", "quarantine-rows")
        page.get_by_label("Amount in row 3").fill("7.00")
        page.keyboard.press("Enter")
        sees("1 row will be added.", "quarantine-review")
        page.get_by_role("button", name="Load the corrected rows").click()
        page.get_by_role("link", name="Open the quarantine").click()
        sees("No rows are in quarantine", "quarantine-empty")
        page.goto(f"{url}/docs")
        expect(page.get_by_text("Upload Files").first).to_be_visible(timeout=TIMEOUT_SECONDS * 1000)
    assert project.rows("customer", "amount") == [("<b>Bo</b>", 12.25), ("Ada Lovelace", 9.5), ("Cy Young", 7.0)]
    assert faults == []
    assert [address for address in asked if not address.startswith((url, "data:")) or "dsp_key" in address] == []


def test_an_upsert_overwrites_rows_only_with_the_overwrite_role(project):
    project.declare(load={"key": "id"})
    project.loads("id,n\n1,a\n")
    client = loader(project)
    assert "Loaded." in text_of(press(client, send(client, "id,n\n1,a\n2,b\n"), "Load 1 file"))
    page = send(client, "id,n\n1,\n3,c\n")
    assert "not delete or overwrite" in text_of(page)
    assert client.post(f"{page.url}/load").status_code == 403
    press(client, press(client, page, "Apply", {"mode": "insert_new"}), "Load 1 file")
    assert project.dataset.reload().ok
    assert project.rows() == [(1, "a"), (2, "b"), (3, "c")]
    client = loader(project, "overwrite")
    press(client, send(client, "id,n\n1,z\n"), "Load 1 file")
    assert project.rows() == [(1, "z"), (2, "b"), (3, "c")]


@pytest.mark.parametrize("roles", [(), ("view_sensitive",)], ids=["cannot read", "can read"])
def test_a_history_takes_new_versions_but_no_corrected_one_without_the_overwrite_role(project, roles):
    project.declare(load={"key": "id", "mode": "history", "updated_at": "at"}, sensitivity="sensitive")
    project.loads("id,n,at\n1,a,2025-01-01\n")
    client = logged_in(project, "load", *roles)
    newer = send(client, "id,n,at\n1,a,2025-01-01\n1,b,2025-02-01\n1,b,2025-02-01\n")
    assert "Loaded." in text_of(press(client, newer, "Load 1 file"))
    page = send(client, "id,n,at\n1,z,2025-01-01\n2,c,2025-01-01\n")
    if roles:
        assert "not delete or overwrite" in text_of(page)
    else:
        assert "would overwrite stored rows" in text_of(press(client, page, "Load 1 file"))
    assert project.rows("id", "n") == [(1, "a"), (1, "b")]


def test_no_error_names_a_hidden_dataset(project):
    project.write("datasets/hr/layoffs.yaml", "visibility: space")
    project.write(
        "datasets/hr/e.yaml", "checks: [{column: id, references: layoffs.id}]\nload: {on_invalid: quarantine}"
    )
    project.write("datasets/hr/q.yaml", "source: {type: query, sql: select * from plans}")
    project.write("datasets/hr/plans.yaml", "visibility: space")
    project.other("layoffs").loads("id\n1\n")
    client = loader(project, dataset="e")
    receipt = press(client, send(client, "id\n7\n1\n", "/catalog/e/upload"), "Load 1 file")
    for page in (receipt, client.get("/catalog/e/quarantine/rows?batch=1&file=a.csv")):
        assert "is not in (another dataset).id" in text_of(page)
    assert not holds(client.get("/catalog/e/quarantine/download?batch=1&file=a.csv").content, "layoffs")
    refreshed = act(loader(project, dataset="q"), "/catalog/q/actions/refresh")
    assert "(another dataset) has no table yet" in text_of(refreshed)


def test_a_key_that_arrives_after_the_review_is_not_overwritten_without_the_role(project):
    project.declare(load={"key": "id"})
    project.loads("id,n\n1,a\n")
    dataset = ProjectConfig(project.root).dataset("d")
    sender = api.staged_uploads.Sender("a", api.Caller(ADMIN), ["upsert"], may_overwrite=False, may_read=True)
    upload = api.staged_uploads.stage(dataset, sender, [project.write("in/new.csv", "id,n\n2,mine\n")])
    review = api.staged_uploads.review(dataset, sender, upload)
    project.loads("id,n\n2,theirs\n")
    assert not api.staged_uploads.load(dataset, sender, upload, review, backup=False, downstream=()).has_loaded
    assert project.rows() == [(1, "a"), (2, "theirs")]


def test_cancelling_a_loaded_upload_does_not_claim_that_nothing_was_loaded(project):
    client = loader(project)
    page = send(client, "id\n1\n")
    press(client, page, "Load 1 file")
    assert "loaded already" in text_of(press(client, page, "Cancel"))
    assert "Loaded." in text_of(client.get(page.url))


def test_a_table_that_cannot_be_loaded_is_explained_and_no_stored_value_is_logged(project, caplog):
    project.loads("id,email\n1,ada@example.com\n")
    project.declare(columns={"email": {"type": "long"}}, owner="olga@example.com")
    page = send(logged_in(project, "load"), "id,email\n2,5\n")
    assert "cannot be loaded at present. Tell olga@example.com." in text_of(page)
    assert ("does not fit" in caplog.text, "ada@" in caplog.text) == (True, False)


def test_a_mapping_quotes_no_header_that_may_be_somebodys_data(project):
    project.declare(keep={"originals": False})
    project.loads("id,n\n1,1\n")
    client = loader(project)
    page = press(client, send(client, "id,n,ada@example.com\n2,2,x\n"), "Use these columns", {"column-2": ""})
    press(client, page, "Load 1 file")
    page = send(client, "35,Ada Lovelace\n36,3\n")
    press(client, press(client, page, "Use these columns", {"column-0": "id", "column-1": "n"}), "Load 1 file")
    assert project.rows() == [(1, 1), (2, 2), (36, 3)]
    assert project.holders_of("ada@example.com") == project.holders_of("Lovelace") == []


def test_a_load_that_announced_only_new_rows_asks_again_before_it_updates_one(project):
    project.declare(load={"key": "id"})
    project.loads("id,n\n1,a\n")
    client = loader(project, "overwrite")
    page = send(client, "id,n\n2,mine\n")
    project.loads("id,n\n2,theirs\n")
    assert "1 row will be updated" in text_of(press(client, page, "Load 1 file"))
    assert project.rows() == [(1, "a"), (2, "theirs")]
