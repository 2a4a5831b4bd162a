"""Exports and share links hold only the columns that their maker may see, and chose."""

import re

import pytest

from dataset_platform.store.audit import read_audit_events
from dataset_platform_tests.server.site.forms import act, send, text_of
from dataset_platform_tests.server.site.visitors import logged_in, visitor

EXPORT, SHARE = "/catalog/d/export", "/catalog/d/share"


@pytest.fixture(autouse=True)
def people(project):
    project.loads("ID,email,Town\n1,ann@example.com,=Oslo\n")
    project.loads("ID,email,Town\n2,bob@example.com,Bern\n")


def test_an_export_follows_its_options_and_is_audited(project):
    options = {"columns": ["id", "town"], "delimiter": ";", "labels": True, "batches": "1", "dialect": "mysql"}
    response = logged_in(project, "view").post(EXPORT, data=options | {"quote": "needed"})
    assert response.text.splitlines() == ["ID;Town", "1;'=Oslo"]
    event = next(read_audit_events(project.lake))
    assert (event.action, event.by, event.details["rows"]) == ("export", "view@example.com", 1)


def test_nobody_exports_a_column_that_they_may_not_see(project):
    viewer = logged_in(project, "view")
    assert 'value="email"' not in viewer.get(EXPORT).text
    for options in ({}, {"columns": ["id", "email"]}, {"columns": ["EMAIL"]}, {"columns": "id", "rule": "r"}):
        response = viewer.post(EXPORT, data=options)
        assert (response.status_code, "ann@" in response.text) == (422, False)
    assert "ann@" in logged_in(project, "view_sensitive").post(EXPORT, data={"columns": "email"}).text
    project.declare(sensitivity="sensitive")
    assert viewer.post(EXPORT, data={"columns": "id"}).status_code == 403


@pytest.mark.parametrize("batches", ["x", "9", "²", "9" * 30])
def test_a_wrong_batch_is_explained_on_the_form(project, batches):
    response = logged_in(project, "view").post(EXPORT, data={"columns": "id", "batches": batches})
    assert (response.status_code, "Download" in response.text, "dsp " in text_of(response)) == (422, True, False)


def test_a_link_serves_only_its_columns_is_counted_and_is_revoked(project):
    admin = logged_in(project, "admin")
    form = admin.get(SHARE)
    assert re.findall(r'name="columns" value="(\w+)" checked', form.text) == ["id", "town"]
    made = send(admin, form, name="the auditors", columns=["id", "town"])
    link = re.search(r"/share/dsp_link_\w+", made.text)[0]
    project.loads("ID,salary\n3,100\n")
    anybody = visitor(project)
    assert anybody.get(link, params={"format": "csv"}).text.splitlines()[0] == '"id","town"'
    refused = anybody.get(link, params={"format": "csv", "columns": "emai"})
    assert (refused.status_code, "email" in refused.text) == (422, False)
    anybody.app.state.usage_counter.save()
    assert "the-auditors id, town 2 active" in text_of(admin.get(SHARE))
    act(admin, "/catalog/d/actions/revoke-link?link=the-auditors")
    assert anybody.get(link).status_code >= 400
    assert "no second link" in text_of(send(admin, form, name="the auditors", columns=["id"]))
    events = [(event.action, event.by) for event in read_audit_events(project.lake) if event.via == "site"]
    assert events == [("revoke_link", "admin@example.com"), ("create_link", "admin@example.com")]


def test_only_an_admin_of_the_dataset_shares_it_or_revokes_its_links(project):
    project.other("e").declare()
    admin = logged_in(project, "admin", dataset="d")
    act(admin, SHARE, name="mine", columns=["id"])
    assert act(admin, SHARE, name="all").status_code == 422
    assert logged_in(project, "view_sensitive", "overwrite", "delete").post(SHARE).status_code == 403
    assert logged_in(project, "admin", dataset="e").get("/catalog/e/actions/revoke-link?link=mine").status_code == 409
    form = admin.get(SHARE)
    project.declare(sensitivity="restricted")
    assert send(admin, form, columns=["id"]).status_code == 403


@pytest.mark.slow
@pytest.mark.parametrize("change", ["lost the role", "left the group", "stayed away"])
def test_a_link_stops_with_its_makers_role_and_can_still_be_revoked(project, wait, change):
    project.write("grants.yaml", "roles: [{role: admin, groups: stewards, reason: r}]")
    made = act(logged_in(project, groups=["stewards"]), SHARE, name="theirs", days=90, columns=["id"])
    link = re.search(r"/share/dsp_link_\w+", made.text)[0]
    assert visitor(project).get(link).status_code == 200
    if change == "lost the role":
        project.write("grants.yaml", "roles: [{role: view_sensitive, groups: stewards, reason: r}]")
    elif change == "left the group":
        logged_in(project).get("/")
    else:
        wait(31)
    assert visitor(project).get(link).status_code == 404
    admin = logged_in(project, "admin")
    assert "paused Its maker is no longer an admin." in text_of(admin.get(SHARE))
    act(admin, "/catalog/d/actions/revoke-link?link=theirs")
    assert "revoked" in text_of(admin.get(SHARE))


@pytest.mark.slow
def test_the_rows_of_an_earlier_query_are_hidden_after_its_edit_and_after_an_undo(project):
    project.other("pay").declare(sensitivity="sensitive")
    project.other("pay").loads("id\n7654321\n")
    query, copy = project.other("q"), project.other("copy")
    for dataset, source in ((query, "pay"), (copy, "q")):
        dataset.declare(source={"type": "query", "sql": f"select id from {source}"})
        dataset.refreshes()
    client = logged_in(project, "overwrite")

    def exported(dataset_id):
        response = client.post(f"/catalog/{dataset_id}/export", data={"columns": "id"})
        return sorted(response.text.split()[1:]) if response.is_success else None

    query.declare(source={"type": "query", "sql": "select id from d"})
    assert (exported("q"), exported("copy")) == (None, None)
    query.refreshes()
    assert exported("q") == ["1", "2"]
    act(client, "/catalog/q/actions/undo")
    assert (query.rows(), exported("q")) == ([(7654321,)], None)
