import os
import shutil
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from dataset_platform import ConfigError, api
from dataset_platform.alerts.after_load import alert_after
from dataset_platform.alerts.sending import AlertSender
from dataset_platform.config.project import ProjectConfig
from dataset_platform.store.heartbeats import record_sensor_tick
from dataset_platform.store.reports.report import CheckResult, Message, Report, Trigger
from dataset_platform.store.reports.report_store import ReportStore
from dataset_platform.store.workspace import Workspace
from dataset_platform_tests.alerts.alerting import BAD, GOOD, OWNER, declare, switch_on
from dataset_platform_tests.dev import eventually
from dataset_platform_tests.projects import REPOSITORY

CHECKS = [{"name": name, "min_rows": 0} for name in ("fresh", "unique", "positive")]
"""Those of `file_report`. A check that the YAML lacks has no incident."""


def declaration(project):
    return ProjectConfig(project.root).dataset("d")


def file_report(project, action="check", status="success", error=None, send=True, **verdicts):
    checks = [
        CheckResult(name=name, severity="error", passed=passed, message=Message.plain(f"About {name}."))
        for name, passed in verdicts.items()
    ]
    facts = {"action": action, "status": status, "checks": checks, "errors": [Message.plain(error)] if error else []}
    report = Report(dataset="d", started_by=Trigger(kind="python", name="jo"), mode="append", config={}, **facts)
    workspace = Workspace(project.table_folder, report.id)
    workspace.open(report.to_bytes())
    ReportStore(project.table_folder).save(report, workspace)
    if send:
        alert_after(declaration(project))


def test_the_owner_hears_once_of_rejected_files_and_once_when_all_of_them_have_loaded(owned, mail):
    owned.load({"first.csv": BAD})
    (alert,) = mail.take()
    assert (alert.to, alert.subject) == (OWNER, "d: a file was rejected")
    assert "first.csv, line 2, column n: a value is not" in alert.body
    owned.load({"second.csv": BAD})
    owned.refreshes()
    assert mail.take() == []
    owned.loads(GOOD)
    owned.loads({"first.csv": "n\n2\n"})
    assert mail.take() == []
    owned.loads({"second.csv": "n\n3\n"})
    assert mail.subjects() == ["d recovered: files load again"]
    owned.load(BAD)
    assert mail.subjects() == ["d: a file was rejected"]


def test_a_file_that_is_rejected_a_day_into_an_open_incident_is_told_too(owned, mail, wait):
    owned.load({"first.csv": BAD})
    mail.take()
    wait(1.5)
    owned.refreshes()
    assert mail.take() == []
    owned.load({"second.csv": BAD})
    assert "second.csv, line 2" in mail.take()[0].body


def test_no_alert_says_recovered_while_a_rejected_file_is_open_or_when_it_is_dismissed(owned, mail):
    declare(owned, checks=[{"column": "n", "min": 0}])
    owned.load({"first.csv": "n\n-1\n"})
    mail.take()
    owned.loads(GOOD)
    (alert,) = mail.take()
    assert alert.subject == "d: check n_min passes again"
    assert "Still open: a file was rejected." in alert.body
    owned.dataset.dismiss("first.csv")
    assert mail.subjects() == ["d: a rejected file was dismissed"]


@pytest.mark.parametrize("was_loaded", [True, False])
def test_broken_yaml_raises_one_alert_and_its_fix_ends_it(owned, mail, was_loaded):
    def tick():
        AlertSender(ProjectConfig(owned.root)).send_if_due("d")
        return [(each.to, each.subject) for each in mail.take()]

    if was_loaded:
        owned.loads(GOOD)
    assert tick() == []
    assert owned.table.exists() == was_loaded
    owned.declare("columns: [" if was_loaded else f"owner: {OWNER}\ncolumns: [")
    assert tick() + tick() == [(OWNER, "d: its YAML is wrong")]
    declare(owned)
    assert tick() == [(OWNER, "d recovered: its YAML is valid again")]


def test_an_incident_does_not_end_because_its_table_cannot_be_read(owned, mail):
    declare(owned, load={"on_invalid": "quarantine"})
    owned.load("n\n1\nx\n")
    mail.take()
    next(owned.table.glob("_ledger/*.json")).write_text("{")
    AlertSender(ProjectConfig(owned.root)).send("d")
    assert mail.subjects() == ["d: its stored data cannot be read"]


def test_a_stopped_sensor_is_told_to_the_default_owner(owned, mail):
    platform = (owned.root / "platform.yaml").read_text()
    owned.write("platform.yaml", platform.replace("defaults:\n", "defaults:\n  owner: ops@example.com\n"))
    record_sensor_tick(owned.lake, "dropzones", 5, datetime.now(UTC) - timedelta(hours=1))
    owned.dsp("alerts", "send")
    assert [(each.to, each.subject) for each in mail.take()] == [
        ("ops@example.com", "Project project: sensor dropzones has stopped")
    ]


def test_an_empty_refresh_fixes_a_dead_connection_and_a_named_file_does_not(owned, mail):
    declare(owned, source={"connection": "inbox"})
    owned.inbox.rmdir()
    owned.refresh_fails()
    owned.refresh_fails()
    owned.loads(GOOD)
    assert mail.subjects() == ["d: a load failed"]
    owned.inbox.mkdir()
    owned.refreshes()
    assert mail.subjects() == ["d recovered: loads work again"]


def test_a_rejected_pull_ends_when_the_source_is_fixed_even_if_nothing_is_new(owned, mail):
    def put(value):
        with closing(sqlite3.connect(owned.root / "erp.db")) as database:
            database.executescript(f"drop table if exists t; create table t (n text); insert into t values ('{value}')")

    owned.connect(type="sql", url="sqlite:///erp.db")
    declare(owned, source={"type": "sql", "connection": "c", "table": "t"})
    for value in ("1", "x", "1"):
        put(value)
        owned.refresh()
    assert mail.subjects() == ["d: a load failed", "d recovered: loads work again"]


def test_quarantined_rows_are_a_matter_of_quality_and_a_reload_can_fix_them(owned, mail):
    subscribers = {"ops@example.com": "failures", "steward@example.com": "quality"}
    settings = {"load": {"on_invalid": "quarantine"}, "alerts": {"owner": False, "subscribers": subscribers}}
    declare(owned, **settings)
    owned.load("n\n1\nx\n")
    assert [(each.to, each.subject) for each in mail.take()] == [("steward@example.com", "d: rows were quarantined")]
    declare(owned, columns={"n": {"type": "string"}}, **settings)
    assert owned.dataset.reload().ok
    assert mail.subjects() == ["d recovered: all rows load again"]


def test_each_check_is_its_own_incident_and_one_that_is_not_evaluated_stays_as_it_is(owned, mail):
    declare(owned, checks=CHECKS)
    file_report(owned, fresh=False, unique=True)
    file_report(owned, unique=False)
    file_report(owned, unique=False)
    file_report(owned, unique=True)
    assert mail.subjects() == [
        "d: check fresh failed",
        "d: check unique failed",
        "d recovered: check unique passes again",
    ]
    assert [(each.what, each.told) for each in api.alerts.overview(declaration(owned)).incidents] == [
        ("check fresh failed", [OWNER])
    ]


def test_one_event_is_one_mail_for_a_person_who_is_named_three_times(owned, mail):
    switch_on(owned, mail=mail.settings, teams={"sales": ["Owner@Example.com", "jo@example.com"]})
    declare(owned, checks=CHECKS, alerts={"subscribers": {OWNER: "quality", "team:sales": None}})
    file_report(owned, "load", "failure", "About positive.", positive=False)
    mails = mail.take()
    assert [each.to for each in mails] == ["jo@example.com", OWNER]
    assert {each.subject for each in mails} == {"d: a load failed, check positive failed"}
    assert mails[0].body.count("About positive.") == 1


def test_a_cancelled_load_neither_opens_nor_ends_an_incident(owned, mail):
    file_report(owned, "load", "cancelled", "It was cancelled.")
    assert mail.take() == []
    file_report(owned, "load", "failure", "The storage failed.")
    file_report(owned, "load", "cancelled", "It was cancelled.")
    assert mail.subjects() == ["d: a load failed"]


def test_what_failed_before_alerts_were_switched_on_is_told_only_if_it_fails_again(project, mail):
    declare(project)
    for content in (BAD, GOOD, BAD):
        project.load(content)
    assert not list(project.table.glob("_reports/alerts"))
    switch_on(project, mail=mail.settings)
    project.refreshes()
    assert mail.take() == []
    assert [(each.what, each.told) for each in api.alerts.overview(declaration(project)).incidents] == [
        ("a file was rejected", [])
    ]
    project.load(BAD)
    assert mail.subjects() == ["d: a file was rejected"]


def test_a_recovery_goes_only_to_those_who_heard_of_the_failure_and_still_subscribe(owned, mail):
    declare(owned, alerts={"subscribers": {"stays@example.com": True}})
    owned.load(BAD)
    assert len(mail.take()) == 2
    declare(owned, alerts={"owner": False, "subscribers": {"stays@example.com": True, "new@example.com": True}})
    owned.loads(GOOD)
    assert [each.to for each in mail.take()] == ["stays@example.com"]


def test_a_killed_load_is_told_although_the_next_one_succeeds(owned, mail):
    owned.write("a.csv", GOOD)
    faulty = REPOSITORY / "dataset_platform_tests/loading/faulty.py"
    command = [sys.executable, faulty, "pause", "intent.json", "load", "d", "a.csv"]
    with subprocess.Popen(command, cwd=owned.root, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr.readline() == "paused\n"
        process.kill()
    owned.loads(GOOD)
    (alert,) = mail.take()
    assert alert.subject == "d: a load failed (since recovered)"
    assert "Its process died" in alert.body


def test_a_failed_send_is_retried_later_for_that_recipient_only(owned, mail, wait, caplog):
    declare(owned, alerts={"subscribers": {"jo@example.com": True}})
    mail.refused = {"jo@example.com"}
    owned.load(BAD)
    assert [each.to for each in mail.take()] == [OWNER]
    assert "An alert could not be sent" in caplog.text
    assert [line.problem for line in api.alerts.overview(declaration(owned)).subscriptions] == [
        None,
        "Not sent at attempt 1: The mail server refused it (SMTP status 451).",
    ]
    mail.refused = set()
    owned.refreshes()
    assert mail.take() == []
    wait(0.01)
    owned.refreshes()
    assert [(each.to, each.subject) for each in mail.take()] == [("jo@example.com", "d: a file was rejected")]
    assert not any(line.problem for line in api.alerts.overview(declaration(owned)).subscriptions)


def test_racing_senders_send_once(owned, mail):
    declare(owned, checks=CHECKS)
    file_report(owned, send=False, fresh=False)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda _: AlertSender(ProjectConfig(owned.root)).send("d"), range(6)))
    assert mail.subjects() == ["d: check fresh failed"]


@pytest.mark.parametrize("value", ["secret7", "okafor77(at)example", "06 12 34 5"])
def test_no_value_reaches_an_alert_however_harmless_it_looks(owned, mail, value):
    owned.loads(GOOD)
    declare(owned, columns={"ref": {"max_length": 2}})
    assert value in owned.refuses(f"n,ref\n2,{value}\n")
    (alert,) = mail.take()
    assert value not in alert.body
    assert "line 2, column ref: a value " in alert.body


@pytest.mark.slow
def test_an_alert_that_waits_holds_no_value_and_does_not_bring_an_erased_one_back(owned, mail):
    owned.loads(GOOD)
    mail.refused = {OWNER}
    owned.load(BAD)
    assert owned.dataset.erase("n = 1").ok
    assert owned.holders_of("secret7") == []
    mail.refused = set()
    assert "Sent 1 alert." in owned.dsp("alerts", "send")
    assert "column n: a value is not" in mail.take()[0].body


def test_damaged_state_fails_no_load_and_silences_no_alert(owned, mail, caplog):
    declare(owned, checks=CHECKS)
    owned.loads(GOOD)
    folder = owned.table / "_reports/alerts"
    (folder / "unread").rmdir()
    owned.load(BAD)
    (folder / "state.json").write_text("{")
    file_report(owned, fresh=False)
    assert mail.subjects() == ["d: a file was rejected", "d: check fresh failed"]
    shutil.rmtree(folder)
    folder.write_text("in the way")
    owned.loads("n\n2\n")
    assert "Alerts were not sent" in caplog.text


@pytest.mark.slow
def test_a_project_without_alert_settings_imports_no_sender_and_is_told_that_its_owner_is_out_of_reach(project):
    declare(project)
    project.write("datasets/e.yaml", "owner: team:sales")
    project.write("a.csv", BAD)
    process = project.start("load", "d", "a.csv", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imports = process.communicate()[1]
    assert "alerts.after_load" in imports
    assert "apprise" not in imports and "alerts.sending" not in imports
    listed = project.dsp("alerts", "list")
    assert "Cannot be delivered: platform.yaml has no alerts.mail." in listed
    assert "Cannot be delivered: platform.yaml names nobody in alerts.teams.sales." in listed


@pytest.mark.parametrize(
    ("alerts", "mistake"),
    [
        ({"subscribers": {"opps": True}}, 'no channel "opps" in alerts.channels. Did you mean "ops"?'),
        ({"subscribers": {"team:x": True}}, 'no team "x" in alerts.teams'),
        ({"subscribers": {"jo@": True}}, "must be an email address"),
        ({"owner": "failure"}, 'Did you mean "failures"?'),
    ],
)
def test_a_wrong_subscription_is_a_mistake_in_the_yaml(project, alerts, mistake):
    switch_on(project, channels={"ops": {"type": "webhook", "url": "${HOOK}"}})
    declare(project, alerts=alerts)
    with pytest.raises(ConfigError, match=r"datasets/d.yaml:\d+") as raised:
        declaration(project)
    assert mistake in str(raised.value)


@pytest.mark.slow
def test_dsp_ends_while_a_server_keeps_its_alert_waiting(project, serve):
    may_answer = threading.Event()
    server = serve(lambda _: may_answer.wait(120))
    switch_on(project, channels={"ops": {"type": "webhook", "url": server.url}}, timeout_seconds=15)
    declare(project, alerts={"owner": False, "subscribers": {"ops": True}})
    project.write("a.csv", BAD)
    project.dsp("load", "d", "a.csv", status=1)
    may_answer.set()
    eventually(lambda: api.alerts.overview(declaration(project)).incidents[0].told == ["ops"])
    assert [call.json["title"] for call in server.calls] == ["d: a file was rejected"]
