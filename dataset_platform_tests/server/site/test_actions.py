"""Actions say what they will do, and then do that once or not at all."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from deltalake import DeltaTable

from dataset_platform.api import actions
from dataset_platform.config.project import ProjectConfig
from dataset_platform.store.audit import read_audit_events
from dataset_platform.store.workspace import writer_lock
from dataset_platform_tests.masking_in_place.conftest import FIRST, source, sqlite  # noqa: F401
from dataset_platform_tests.server.site.forms import act, hidden_fields, send, text_of, until
from dataset_platform_tests.server.site.visitors import logged_in

ACTIONS = "/catalog/d/actions"


@pytest.fixture
def admin(project):
    project.loads({"a.csv": "id\n1\n"})
    project.loads({"b.csv": "id\n2\n"})
    return logged_in(project, "admin")


def audited(project):
    events = reversed(list(read_audit_events(project.lake)))
    return [(event.action, event.by, event.outcome) for event in events if event.via == "site"]


def test_an_undo_says_what_it_will_do_and_a_form_sent_twice_undoes_once(project, admin):
    form = admin.get(f"{ACTIONS}/undo")
    assert "b.csv" in text_of(form)
    assert "Rows: 2 before, 1 after." in text_of(form)
    assert project.rows() == [(1,), (2,)]
    with ThreadPoolExecutor(3) as clicks:
        answers = [*clicks.map(lambda _: send(admin, form), range(3)), send(admin, form)]
    assert all("Undo the latest change Done" in text_of(answer) for answer in answers)
    assert project.rows() == [(1,)]
    assert audited(project) == [("undo", "admin@example.com", "done")]


def test_after_another_load_it_asks_again(project, admin):
    form = admin.get(f"{ACTIONS}/undo")
    project.loads({"c.csv": "id\n3\n"})
    again = send(admin, form)
    assert (again.status_code, len(project.rows())) == (409, 3)
    assert "nothing was done" in text_of(again)
    assert "c.csv" in text_of(again)
    send(admin, again)
    assert project.rows() == [(1,), (2,)]


def test_after_another_tools_change_it_asks_again(project, admin):
    form = admin.get(f"{ACTIONS}/undo")
    DeltaTable(project.table).delete("id = 1")
    assert send(admin, form).status_code == 409


def test_an_action_that_waits_behind_a_change_does_not_apply_to_its_result(project, admin, monkeypatch):
    monkeypatch.setattr(actions, "WAIT_SECONDS", 0.01)
    forms = [admin.get(f"{ACTIONS}/undo") for _ in range(2)]
    with writer_lock(project.table_folder):
        pages = [admin.post(form.url, data=hidden_fields(form)).url for form in forms]
    until(lambda: all("refresh" not in admin.get(page).headers for page in pages))
    assert sorted("Failed" in text_of(admin.get(page)) for page in pages) == [False, True]
    assert project.rows() == [(1,)]


@pytest.mark.slow
def test_backups_are_made_renamed_copied_restored_and_deleted(project, admin):
    making = admin.get(f"{ACTIONS}/backup")
    assert "not a valid backup name" in text_of(send(admin, making, new_name="../x"))
    send(admin, making, new_name="one")
    act(admin, f"{ACTIONS}/copy-backup?backup=one", new_name="two")
    act(admin, f"{ACTIONS}/rename-backup?backup=one", new_name="uno")
    send(admin, making, new_name="one")
    act(admin, f"{ACTIONS}/delete-batch?batch=1")
    assert project.rows() == [(2,)]
    act(admin, f"{ACTIONS}/rollback?backup=two")
    act(admin, f"{ACTIONS}/delete-backup?backup=two")
    assert (project.rows(), [backup.name for backup in project.dataset.backups()]) == ([(1,), (2,)], ["uno"])
    assert "It has: uno." in text_of(admin.get(f"{ACTIONS}/rollback?backup=two"))
    done = ["create_backup", "copy_backup", "rename_backup", "delete_batches", "rollback", "delete_backup"]
    assert audited(project) == [(action, "admin@example.com", "done") for action in done]


def test_another_backup_of_the_same_name_is_not_deleted(project, admin):
    project.dataset.backup("x")
    form = admin.get(f"{ACTIONS}/delete-backup?backup=x")
    act(admin, f"{ACTIONS}/rename-backup?backup=x", new_name="old")
    project.dataset.backup("x")
    assert send(admin, form).status_code == 409
    assert len(project.dataset.backups()) == 2


def test_a_refresh_outlives_its_request_and_only_its_starter_sees_it(project, admin, monkeypatch):
    monkeypatch.setattr(actions, "WAIT_SECONDS", 0.01)
    monkeypatch.setattr(actions, "PROGRESS_SECONDS", 0.05)
    project.drop("c.csv", "id\n3\n")
    loader = logged_in(project, "load")
    form = loader.get(f"{ACTIONS}/refresh")
    with writer_lock(project.table_folder):
        running = loader.post(form.url, data=hidden_fields(form))
        assert ("Running" in text_of(running), len(project.rows())) == (True, 2)
        until(lambda: "Waiting for another load" in text_of(loader.get(running.url)))
    until(lambda: "1 row added." in text_of(loader.get(running.url)))
    assert admin.get(running.url).status_code == 404
    assert audited(project) == [("refresh", "load@example.com", "done")]


def test_a_refresh_is_asked_again_once_it_would_replace_the_rows(project, admin):
    project.drop("c.csv", "id\n3\n")
    form = admin.get(f"{ACTIONS}/refresh")
    project.declare(load={"mode": "replace"})
    assert "replaces all rows" in text_of(send(admin, form))
    assert project.rows() == [(1,), (2,)]


def test_an_action_whose_server_died_shows_as_failed(project, admin):
    record = actions.ActionRecord(id=actions.new_question_id(), by="admin@example.com", title="Refresh", dataset="d")
    actions._claim(ProjectConfig(project.root), record)
    assert "The server stopped" in text_of(admin.get(f"/actions/{record.id}"))


def test_a_dismissal_spares_a_later_rejection_of_the_same_file(project, admin):
    def reject(text):
        project.drop("bad.csv", text)
        project.refresh()

    project.declare(columns={"id": {"type": "long"}})
    reject("id\nx\n")
    form = admin.get(f"{ACTIONS}/dismiss?problem=rejected_file&subject=bad.csv")
    assert "rejected file bad.csv" in text_of(form)
    reject("id\ny\n")
    again = send(admin, form)
    assert again.status_code == 409
    send(admin, again)
    assert "no longer open" in text_of(admin.get(form.url))
    assert audited(project) == [("dismiss", "admin@example.com", "done")]


def test_a_form_that_is_old_or_made_up_does_nothing(project, admin):
    form = admin.get(f"{ACTIONS}/undo")
    for question in ("20200101-000000-000000-abcd", "99999999-999999-000000-abcd", "../x", ""):
        assert send(admin, form, question=question).status_code == 409
    assert len(project.rows()) == 2


@pytest.mark.slow
def test_each_action_needs_its_role_when_it_is_answered(project, admin):
    project.dataset.backup("x")
    needed = {"refresh": "load", "backup": "load", "copy-backup": "load", "rename-backup": "load"}
    needed |= {"undo": "overwrite", "rollback": "overwrite", "delete-batch": "delete", "delete-backup": "delete"}
    clients = {role: logged_in(project, role) for role in ("view_sensitive", "load", "overwrite", "delete")}
    for action, role in needed.items():
        path = f"{ACTIONS}/{action}?backup=x&batch=1"
        allowed = {name for name, client in clients.items() if client.post(path).status_code != 403}
        assert allowed == ({"load", "overwrite"} if role == "load" else {role})


@pytest.mark.slow
def test_only_an_admin_of_all_manages_masking_backups_and_no_page_shows_their_values(project, source):  # noqa: F811
    originals = source.fill()
    source.mask()
    admin = logged_in(project, "admin")
    path = "/masking/actions/{}?connection=c&backup={}".format
    assert logged_in(project, "admin", dataset="d").get(path("rollback", FIRST)).status_code == 403
    pages = [act(admin, path("rename-backup", FIRST), new_name="june")]
    stale = admin.get(path("delete-backup", "june"))
    pages += [act(admin, path("copy-backup", "june"), new_name="spare"), send(admin, stale)]
    assert "The original values stay in spare" in text_of(pages[-1])
    pages += [send(admin, pages[-1]), admin.get(path("rollback", "spare"))]
    pages.append(send(admin, pages[-1]))
    assert source.rows() == originals
    assert not any("original1" in page.text for page in pages)
    assert [action for action, _, _ in audited(project)] == [
        "rename_backup",
        "copy_backup",
        "delete_backup",
        "rollback",
    ]
