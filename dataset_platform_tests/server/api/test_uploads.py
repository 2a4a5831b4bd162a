import tempfile

import pytest

from dataset_platform.server.api import uploads
from dataset_platform.storage.scratch import scratch_root
from dataset_platform_tests.server.clients import ADMIN, client_of, keys_of, new_key, upload


@pytest.fixture
def client(project):
    return client_of(project, new_key(project, "read", "upload", name="partner"))


def test_files_load_once_and_the_report_names_the_key(project, client):
    files = {"a.csv": "id\n1\n", "b.csv": "id\n2\n"}
    report = upload(client, files).json()
    assert (report["status"], report["rows"]["inserted"], set(report["config"])) == ("success", 2, {"load", "options"})
    assert str(next(project.dataset.history()).started_by) == "key partner"
    again = upload(client, files)
    assert (again.status_code, again.json()["status"], project.rows()) == (200, "warning", [(1,), (2,)])


def test_a_rejected_file_is_a_422_with_the_report(project, client):
    project.loads("id\n1\n")
    answer = upload(client, {"good.csv": "id\n2\n", "bad.csv": "id\nx\n"})
    assert (answer.status_code, [file["status"] for file in answer.json()["files"]]) == (422, ["loaded", "rejected"])
    assert project.rows() == [(1,), (2,)]


def test_a_preview_shows_the_mapping_and_changes_nothing(project, client):
    project.loads("id\n1\n")
    (table,) = upload(client, "N°\n2\n", "preview", map="N°=id").json()["files"][0]["tables"]
    assert (table["columns"][0]["column"], table["first_rows"], project.rows()) == ("id", [{"id": "2"}], [(1,)])
    assert upload(client, "N°\n2\n", map="N°=id").is_success and project.rows() == [(1,), (2,)]
    assert upload(client, "A,B\n3,4\n", "preview", map=["A=id", "B=more"]).is_success
    assert upload(client, "id,B\n3,4\n", map="B=").is_success and project.rows() == [(1,), (2,), (3,)]
    assert [upload(client, "id\n3\n", map=pair).status_code for pair in ("id", "id=Not A Name")] == [422, 422]


def test_only_a_key_made_for_it_may_choose_another_mode(project, client):
    project.loads("id\n1\n")
    refused = upload(client, "id\n2\n", mode="replace")
    assert refused.status_code == 403 and "--mode replace" in refused.text and project.rows() == [(1,)]
    assert upload(client, "id\n2\n", mod="replace").status_code == 422
    trusted = client_of(project, new_key(project, "upload", modes=["replace", "upsert"]))
    assert "needs" in upload(trusted, "id\n2\n", mode="upsert").json()["detail"]
    assert upload(trusted, "id\n2\n", mode="replace").is_success and project.rows() == [(2,)]


def test_file_names_cannot_escape_and_no_copy_stays(project, client, tmp_path, monkeypatch):
    (scratch := tmp_path / "a" / "b").mkdir(parents=True)
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    names = ["../../x.csv", f"{tmp_path}/x.csv", "..\\..\\y.csv", "..", "é" * 300 + ".csv", "z\u202e.csv"]
    report = upload(client, {name: f"id,v\n{n},a\n" for n, name in enumerate(names)}).json()
    assert [f["name"] for f in report["files"]] == ["x.csv", "x.csv", "y.csv", "upload", "é" * 100 + ".csv", "z.csv"]
    assert project.rows("id") == [(0,), (1,), (2,), (4,), (5,)]
    assert list((tmp_path / "a").rglob("*")) == [scratch, scratch_root()] and not (tmp_path / "x.csv").exists()


PART = b'--b\r\nContent-Disposition: form-data; name="files"; filename="a.csv"\r\n\r\nid\n1\n'
MULTIPART = {"Content-Type": "multipart/form-data; boundary=b"}


def test_the_size_limit_holds_with_or_without_a_stated_length(project, client):
    project.write("platform.yaml", "api: {max_upload: 1KB}")
    chunked = client.post("/datasets/d/uploads", content=iter([PART, b"1\n" * 99_000]), headers=MULTIPART)
    for answer in (upload(client, "id\n" + "1\n" * 499), upload(client, "1\n" * 99_000), chunked):
        assert answer.status_code == 413 and "api.max_upload" in answer.text
    assert project.rows() == []
    assert upload(client, "idx\n" + "1\n" * 498).is_success


def test_a_body_that_is_cut_short_or_is_no_upload_loads_nothing(project, client):
    url = "/datasets/d/uploads"
    assert client.post(url, content=PART + b"\r\n" + PART, headers=MULTIPART).status_code == 400
    assert client.post(url, content=b"id\n1\n").status_code == 415
    assert client.post(url, files={"files": ("a.csv", b"id\n1\n")}, data={"mode": "replace"}).status_code == 422
    assert project.rows() == []


def test_a_key_that_is_revoked_while_its_files_arrive_loads_nothing(project, client, monkeypatch):
    receive = uploads.receive_files

    def receive_after_revocation(*arguments):
        keys_of(project).revoke("key", "partner", by=ADMIN)
        return receive(*arguments)

    monkeypatch.setattr(uploads, "receive_files", receive_after_revocation)
    assert upload(client, "id\n1\n").status_code == 401 and project.rows() == []


def test_another_sites_form_cannot_use_a_key_that_the_browser_remembers(project):
    options = {"auth": ("", new_key(project, "upload")), "files": {"files": ("a.csv", b"id\n1\n")}}
    for origin, status in [("http://testserver.example", 403), ("null", 403), ("http://testserver", 200)]:
        answer = client_of(project).post("/datasets/d/uploads", headers={"Origin": origin}, **options)
        assert (answer.status_code, bool(project.rows())) == (status, status == 200)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"checks": [{"column": "pay", "max": 10}]},
        {"checks": [{"column": "pay", "max": 10, "severity": "warn"}]},
        {"checks": [{"column": "pay", "max": 10}], "load": {"key": "id", "on_invalid": "quarantine"}},
        {"columns": {"pay": {"type": "decimal(5,2)"}}},
    ],
)
def test_a_key_that_cannot_read_sees_no_stored_value(project, client, settings):
    project.declare(load={"key": "id"})
    project.loads("id,pay,note\n1,987654321,a\n")
    project.declare(**{"load": {"key": "id"}} | settings)
    blind = client_of(project, new_key(project, "upload"))
    for route in ("preview", "uploads"):
        is_error_without_values = route == "preview" and "columns" in settings  # a server may log it
        assert ("987654321" in upload(client, "id,note\n1,b\n", route).text) != is_error_without_values
        answer = upload(blind, "id,note\n1,c\n", route)
        assert "987654321" not in answer.text and answer.json()["table_rows"] is None


def test_a_key_that_cannot_read_sees_its_own_values_but_cannot_try_out_guesses(project):
    project.declare(load={"key": "id"})
    project.loads("id,pay\n1,5\n")
    client = client_of(project, new_key(project, "upload"))
    right, wrong = (upload(client, f"id,pay\n1,{guess}\n", "preview").json()["rows"] for guess in (5, 6))
    assert right == wrong
    assert 'line 2, column pay: "lots"' in upload(client, "id,pay\n2,lots\n").json()["files"][0]["errors"][0]["message"]


@pytest.mark.parametrize("mode", ["upsert", "insert_new", "history"])
def test_a_report_does_not_tell_a_key_that_cannot_read_whether_a_row_was_known(project, mode):
    project.declare(load={"mode": mode, "key": "id"})
    project.loads("id,pay\n1,5\n2,5\n")
    client = client_of(project, new_key(project, "upload"))
    answers = []
    for number, row in enumerate(["1,5", "2,6", "3,5"]):
        report = upload(client, {f"{number}.csv": f"id,pay\n{row}\n"}).json()
        (file,) = report.pop("files")
        assert (report.pop("version"), file.pop("batch")) == (number + 1, number + 2)
        facts = report | {f"file {name}": value for name, value in file.items() if name not in ("name", "sha256")}
        answers.append(
            {name: value for name, value in facts.items() if name not in ("id", "started_at", "finished_at")}
        )
    assert answers[0] == answers[1] == answers[2]
    assert (answers[0]["status"], answers[0]["rows"]) == ("success", {"read": 1, "rejected": 0})


def test_a_preview_does_not_tell_which_guesses_another_dataset_holds(project, client):
    (patients := project.other("patients")).declare(sensitivity="restricted")
    patients.loads("name\nAda\n")
    project.declare(checks=[{"column": "name", "references": "patients.name", "pattern": "[A-Za-z]+"}])
    for stranger in (client, client_of(project, new_key(project, "upload"))):
        guessed = upload(stranger, "name\nAda\nBo\n", "preview").json()
        assert [(check["name"], check["passed"]) for check in guessed["checks"]] == [("name_pattern", True)]
        assert guessed["status"] != "failure" and "Only the load checks" in guessed["notes"][-1]["message"]
    trusted = client_of(project, new_key(project, "read", "upload", datasets=["d", "patients"]))
    assert upload(trusted, "name\nBo\n", "preview").json()["status"] == "failure"
    assert upload(client, "name\nBo\n").status_code == 422 and project.rows() == []
