"""Subscriptions, the inbox, and requests for access."""

import html
import re

import pytest

from dataset_platform import api
from dataset_platform.alerts.access_requests import AccessRequestStore
from dataset_platform.alerts.sending import AlertSender
from dataset_platform.config.project import ProjectConfig
from dataset_platform.store.audit import read_audit_events
from dataset_platform_tests.alerts.alerting import BAD, GOOD, OWNER, declare
from dataset_platform_tests.alerts.conftest import owned, sent_in_this_process  # noqa: F401
from dataset_platform_tests.server.site.forms import act, hidden_fields, send, text_of, until
from dataset_platform_tests.server.site.visitors import give_roles, logged_in

BOTH = {"topics": ["failures", "quality"], "by_email": True}
ASK = "/catalog/d/request-access"


def inbox(client) -> str:
    return text_of(client.get("/inbox"))


def mail_to(mail, address):
    return [each for each in mail.mails if each.to == address]


def wait_for_mail(mail, address):
    return until(lambda: mail_to(mail, address))


@pytest.mark.slow
def test_without_a_mail_server_the_inbox_has_one_message_for_a_problem_and_one_for_its_end(project):
    declare(project)
    project.load({"earlier.csv": BAD})
    project.dsp("dismiss", "d", "earlier.csv")
    reader = logged_in(project, "view")
    picky = logged_in(project, "view", email="picky@example.com")
    reader.post("/catalog/d/subscribe", data=BOTH)
    picky.post("/catalog/d/subscribe", data={"topics": "quality"})
    assert "No messages" in inbox(reader)
    project.load({"a.csv": BAD})
    project.load({"a.csv": BAD + "x\n"})
    assert "Inbox (1)" in text_of(reader.get("/subscriptions"))
    through = re.search(r'name="through" value="([^"]+)"', reader.get("/inbox").text)[1]
    project.loads({"a.csv": GOOD})
    page = text_of(reader.post("/inbox/read", data={"through": through}))
    assert re.search(r"Inbox \(1\).*d recovered: files load again.*d: a file was rejected", page)
    assert not re.search(r"secret7|dsp ", page)
    assert "No messages" in inbox(picky)


def test_somebody_who_has_lost_access_gets_and_sees_nothing(owned, mail):  # noqa: F811
    reader = logged_in(owned, "view")
    reader.post("/catalog/d/subscribe", data=BOTH)
    owned.load({"a.csv": BAD})
    (message,) = mail_to(mail, "view@example.com")
    assert (message.subject, "dsp " in message.body) == ("d: a file was rejected", False)
    owned.other("e").declare()
    (owned.root / "grants.yaml").unlink()
    give_roles(owned, "view@example.com", "view", dataset="e")
    mail.take()
    owned.loads({"a.csv": GOOD})
    assert [each.to for each in mail.take()] == [OWNER]
    assert "No messages" in inbox(reader)
    assert "Paused" in text_of(reader.get("/subscriptions"))
    assert "No subscriptions" in text_of(reader.post("/subscriptions", data={"dataset": "d", "unsubscribe": True}))
    events = [(event.action, event.by) for event in read_audit_events(owned.lake)]
    assert events == [("unsubscribe", "view@example.com"), ("subscribe", "view@example.com")]


@pytest.mark.parametrize("change", ["left the group", "stayed away"])
def test_email_by_a_group_ends_with_the_membership_or_after_a_long_absence(owned, mail, wait, change):  # noqa: F811
    owned.write("grants.yaml", "roles: [{role: view, groups: staff, reason: r}]")
    logged_in(owned, groups=["staff"]).post("/catalog/d/subscribe", data=BOTH)
    owned.load({"a.csv": BAD})
    assert len(mail_to(mail, "nobody@example.com")) == 1
    if change == "stayed away":
        wait(31)
    else:
        logged_in(owned).get("/inbox")
    mail.take()
    owned.loads({"a.csv": GOOD})
    assert [each.to for each in mail.take()] == [OWNER]


def test_an_owner_who_also_subscribes_gets_one_email(owned, mail):  # noqa: F811
    owner = logged_in(owned, "view", email=OWNER)
    assert "engineers have set up for you" in text_of(owner.post("/catalog/d/subscribe", data=BOTH))
    owned.load(BAD)
    assert len(mail.take()) == 1
    listed = api.alerts.overview(ProjectConfig(owned.root).dataset("d")).subscriptions
    assert [(each.by, each.problem) for each in listed if each.subscribed_as == ["site"]] == [
        ("inbox", None),
        ("email", None),
    ]


@pytest.mark.slow
def test_a_subscription_follows_a_rename(project):
    project.loads(GOOD)
    reader = logged_in(project, "view")
    reader.post("/catalog/d/subscribe", data=BOTH)
    project.dsp("rename", "d", "e")
    (project.root / "datasets" / "d.yaml").unlink(missing_ok=True)
    project.other("e").declare()
    assert 'name="dataset" value="e"' in reader.get("/subscriptions").text


def test_a_request_shows_the_lines_that_grant_it_and_the_requester_hears_of_the_merge(owned, mail):  # noqa: F811
    admin = logged_in(owned, "admin", dataset="d")
    bystander = logged_in(owned, "overwrite")
    asker = logged_in(owned, "view")
    grants = (owned.root / "grants.yaml").read_text()
    form = asker.get(ASK)
    for _ in range(2):
        send(asker, form, role="load", reason="<b>Budget</b>: ${HOME}\n- role: admin")
    assert act(asker, ASK, role="load", reason="Again").status_code == 422
    assert (owned.root / "grants.yaml").read_text() == grants
    (lines,) = map(html.unescape, re.findall(r"<pre.*?><code>(.*?)</code>", admin.get("/inbox").text, re.DOTALL))
    assert lines in wait_for_mail(mail, "admin.d@example.com")[0].body.replace("\r", "")
    assert wait_for_mail(mail, OWNER)[0].subject == "view@example.com asks to load data into d"
    assert "asks to" not in inbox(bystander)

    owned.write("grants.yaml", grants + lines)
    AlertSender(ProjectConfig(owned.root)).send_if_due(None)
    assert [each.subject for each in mail_to(mail, "view@example.com")] == [
        "Your request to load data into d was granted"
    ]
    assert "Inbox (1)" in inbox(asker)
    assert "asks to" not in inbox(admin)
    assert [asker.get(f"/catalog/d/{path}").status_code for path in ("actions/refresh", "share")] == [200, 403]
    assert (len(mail.take()), AccessRequestStore(ProjectConfig(owned.root)).all()) == (3, [])


def test_only_who_can_grant_a_request_declines_it_and_the_email_is_tried_again(owned, mail):  # noqa: F811
    admin = logged_in(owned, "admin")
    newcomer = logged_in(owned)
    mail.refused.add("nobody@example.com")
    assert newcomer.get(ASK).status_code == 404
    act(newcomer, "/request-access", reason="I am new.")
    fields = hidden_fields(admin.get("/inbox")) | {"note": "Ask your manager."}
    assert "No such request" in text_of(logged_in(owned, "admin", dataset="d").post("/inbox/decline", data=fields))
    for _ in range(2):
        admin.post("/inbox/decline", data=fields)
    assert inbox(newcomer).count("admin@example.com declined it: Ask your manager.") == 1
    config = ProjectConfig(owned.root)
    until(lambda: AccessRequestStore(config).all()[0].setbacks)
    mail.refused.clear()
    api.alerts.send_pending(config, api.Caller.user("cli"))
    assert len(mail_to(mail, "nobody@example.com")) == 1
    events = [(event.action, event.by) for event in read_audit_events(owned.lake)]
    assert events == [("decline_access", "admin@example.com"), ("request_access", "nobody@example.com")]


@pytest.mark.slow
def test_once_a_group_is_no_longer_confirmed_its_email_names_no_dataset(owned, mail, wait):  # noqa: F811
    owned.write("grants.yaml", "roles: [{role: admin, groups: staff, reason: r}]")
    logged_in(owned, groups=["staff"]).post("/catalog/d/subscribe", data=BOTH)
    wait(1)
    owned.load({"a.csv": BAD})
    act(logged_in(owned, "view"), ASK, role="load", reason="For the merger")
    until(lambda: len(mail_to(mail, "nobody@example.com")) == 2)
    for message in mail_to(mail, "nobody@example.com"):
        assert message.subject == "There is a new message in your inbox"
        assert not re.search(r"\bd\b|merger|view@", message.body)
    assert "d: a file was rejected" in inbox(logged_in(owned, groups=["staff"]))
