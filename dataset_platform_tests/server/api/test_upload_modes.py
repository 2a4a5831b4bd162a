"""Uploads that remove rows: who may send them, how they are confirmed, and that they are audited."""

import pytest

from dataset_platform.errors import ConfigError
from dataset_platform.server.api import uploads
from dataset_platform.store.audit import read_audit_events
from dataset_platform_tests.server.clients import client_of, new_key, upload

FOLDER = {"connection": "inbox"}
REMOVING = {
    "a pull": ("replace", {"source": {"type": "sql", "connection": "c", "table": "t"}}),
    "the newest file": ("replace", {"source": FOLDER, "load": {"mode": "replace"}}),
    "a union": ("replace", {"source": FOLDER | {"select": "all"}, "load": {"mode": "replace"}}),
    "close_missing": ("history", {"source": FOLDER, "load": {"mode": "history", "key": "id", "close_missing": True}}),
    "supersede": ("append", {"source": FOLDER, "load": {"supersede": "file_name"}}),
    "keep.batches": ("append", {"source": FOLDER, "keep": {"batches": 1}}),
}
MANY = "id\n" + "".join(f"{number}\n" for number in range(200))


@pytest.fixture(autouse=True)
def connections(project):
    project.connect(type="sql", url="sqlite:///erp.db")


def overwrites(project):
    found = [event for event in read_audit_events(project.lake) if event.action == "overwrite"]
    return [(event.by, event.outcome, event.details["mode"], event.details.get("force")) for event in reversed(found)]


@pytest.mark.parametrize(("mode", "settings"), REMOVING.values(), ids=REMOVING)
def test_removing_what_a_connection_brought_takes_a_key_made_with_that_mode(project, mode, settings):
    older = client_of(project, new_key(project, "upload"))
    project.declare(**settings)
    project.loads({"a.csv": "id\n1\n"})
    stored = project.rows()
    for route, options in [("uploads", {}), ("uploads", {"mode": mode}), ("uploads", {"force": True}), ("preview", {})]:
        refused = upload(older, "id\n2\n", route, **options)
        assert refused.status_code == 403 and f"--mode {mode}" in refused.text
    assert (project.rows(), older.get("/datasets/d").json()["modes"]) == (stored, [])
    with pytest.raises(ConfigError, match=f"A connection feeds d.*--mode {mode}"):
        new_key(project, "upload")

    trusted = client_of(project, new_key(project, "upload", modes=[mode], name="trusted"))
    assert upload(trusted, "id\n2\n").is_success and project.rows() != stored
    assert overwrites(project) == [("trusted", "done", mode, None)]


def test_a_key_for_another_mode_does_not_fall_back_on_replace(project):
    project.declare(**REMOVING["a pull"][1])
    project.loads("id\n1\n")
    client = client_of(project, new_key(project, "upload", modes=["append"]))
    assert upload(client, "id\n2\n").status_code == 403
    assert upload(client, "id\n2\n", mode="append").is_success and project.rows() == [(1,), (2,)]


@pytest.mark.parametrize("load", [{}, {"key": "id"}, {"mode": "history", "key": "id"}])
def test_an_upload_that_removes_nothing_needs_no_grant_beside_a_connection(project, load):
    project.declare(source=FOLDER, load=load)
    assert upload(client_of(project, new_key(project, "upload")), "id\n1\n").is_success
    assert overwrites(project) == []


def test_a_connection_that_is_added_while_the_files_arrive_counts(project, monkeypatch):
    project.declare(load={"mode": "replace"})
    project.loads("id\n1\n")
    client, receive = client_of(project, new_key(project, "upload")), uploads.receive_files

    def receive_after_edit(*arguments):
        project.declare(**REMOVING["a pull"][1])
        return receive(*arguments)

    monkeypatch.setattr(uploads, "receive_files", receive_after_edit)
    assert upload(client, "id\n2\n").status_code == 403 and project.rows() == [(1,)]


@pytest.mark.parametrize("scopes", [["read", "upload"], ["upload"]])
def test_force_confirms_an_upload_that_shrinks_the_table_and_is_audited(project, scopes):
    project.declare(load={"mode": "replace"})
    client = client_of(project, new_key(project, *scopes, name="k"))
    assert upload(client, MANY).is_success
    refused = upload(client, "id\n7\n")
    (error,) = refused.json()["files"][0]["errors"]
    assert (refused.status_code, error["kind"], len(project.rows())) == (422, "shrink", 200)
    assert "from 200 rows to 1" in error["message"] and "force=true" in error["message"]
    assert upload(client, "id\n7\n", force=True).is_success and project.rows() == [(7,)]
    audited = [("k", "done", "replace", None), ("k", "failed", "replace", None), ("k", "done", "replace", True)]
    assert overwrites(project) == audited


def test_force_does_not_load_a_file_twice(project):
    client = client_of(project, new_key(project, "upload"))
    statuses = [upload(client, "id\n1\n", force=True).json()["files"][0]["status"] for _ in range(2)]
    assert (statuses, project.rows()) == (["loaded", "skipped"], [(1,)])
