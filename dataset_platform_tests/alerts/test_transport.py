import json
import logging
import ssl
import threading

import pytest
from aiosmtpd.smtp import AuthResult

from dataset_platform import api
from dataset_platform.alerts.sending import AlertSender
from dataset_platform.config.project import ProjectConfig
from dataset_platform_tests.alerts.alerting import BAD, GOOD, OWNER, declare, switch_on
from dataset_platform_tests.servers.mail import mail_server
from dataset_platform_tests.servers.processes import free_ports
from dataset_platform_tests.servers.web import Reply

MARKUP = {"<!channel> {{footer}}\nBcc: x@example.com <at>jo [é](www.example.com) <b>.csv": BAD}
LINK = "https://dagster.example.com/assets/d"
TEAMS = "/powerautomate/automations/direct/workflows/ab12/triggers/manual/paths/invoke"


def subscribe(project, kind, url, timeout=10, **settings):
    project.write(".env", f"HOOK={url}\nTOKEN=t0ken-s3cret\n")
    channels = {"ops": {"type": kind, "url": "${HOOK}", **settings}}
    switch_on(project, channels=channels, dagster_url="https://dagster.example.com/", timeout_seconds=timeout)
    declare(project, alerts={"owner": False, "subscribers": {"ops": True}})


def problem(project):
    return api.alerts.overview(ProjectConfig(project.root).dataset("d")).subscriptions[-1].problem


def test_a_mail_is_plain_text_with_nothing_of_the_data_in_its_headers(owned, mail):
    owned.load(MARKUP)
    (alert,) = mail.take()
    assert (alert.to, alert.subject, alert.message["Bcc"]) == (OWNER, "d: a file was rejected", None)
    assert alert.message.get_content_type() == "text/plain"
    assert "<!channel> {{footer}} Bcc: x@example.com" in alert.body
    assert "[é](www[.]example.com) <b>" in alert.body


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("security", ["starttls", "tls"])
def test_a_login_goes_only_to_a_trusted_mail_server(project, certificate, monkeypatch, security):
    def retry():
        AlertSender(ProjectConfig(project.root), ignores_back_off=True).send("d")

    def log_in(server, session, envelope, mechanism, login):
        return AuthResult(success=(login.login, login.password) == (b"dsp", b"p%40ss/w@rd"), handled=False)

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    options = (
        {"tls_context": context} if security == "starttls" else {"ssl_context": context, "auth_require_tls": False}
    )
    with mail_server(authenticator=log_in, auth_required=True, **options) as mail:
        switch_on(project, mail=mail.settings | {"security": security, "user": "dsp", "password": "${SMTP}"})
        declare(project)
        project.load(BAD)
        assert "${SMTP} has no value" in problem(project)
        monkeypatch.setenv("SMTP", "wrong")
        retry()
        assert "certificate is not trusted" in problem(project)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        retry()
        assert "another login, or encryption (SMTP status 535)" in problem(project)
        monkeypatch.setenv("SMTP", "p%40ss/w@rd")
        retry()
        assert mail.subjects() == ["d: a file was rejected"]


def test_slack_gets_the_data_as_plain_text_and_only_our_link(project, serve):
    server = serve(lambda _: "ok")
    subscribe(project, "slack", f"{server.url}/services/T01/B02/xyzXYZ")
    project.load(MARKUP)
    (call,) = server.calls
    title, body, footer = call.json["attachments"][0]["blocks"]
    assert (call.path, problem(project)) == ("/services/T01/B02/xyzXYZ", None)
    assert (title["text"]["text"], body["text"]["type"]) == ("d: a file was rejected", "plain_text")
    assert "&lt;!channel&gt; {{footer}}" in body["text"]["text"]
    assert footer["elements"][0]["text"] == f"<{LINK}|Open in Dagster>"
    assert call.body.count(b"<") == 1


def test_teams_gets_the_data_in_runs_of_text_without_mentions(project, serve, monkeypatch):
    server = serve(lambda _: Reply(status=202), tls=True)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(server.ca_file))
    subscribe(project, "teams", f"{server.url}{TEAMS}?api-version=1&sp=%2Ftriggers%2Fmanual%2Frun&sv=1.0&sig=a-b_C")
    project.load(MARKUP)
    (call,) = server.calls
    card = call.json["attachments"][0]["content"]
    assert (call.path, call.query["sig"], call.query["api-version"], problem(project)) == (TEAMS, "a-b_C", "1", None)
    assert {run["type"] for block in card["body"] for run in block["inlines"]} == {"TextRun"}
    assert "<at>jo" in json.dumps(card["body"]) and "entities" not in card["msteams"]
    assert [action["url"] for action in card["actions"]] == [LINK]


def test_a_webhook_on_another_host_gets_nothing_over_plain_http_unasked(project, serve, monkeypatch):
    monkeypatch.setattr("dataset_platform.config.network.is_local_host", lambda host: False)
    server = serve(lambda _: Reply(status=200))
    subscribe(project, "webhook", server.url)
    project.load(BAD)
    assert "allow_http" in problem(project) and server.calls == []


def test_a_webhook_trusts_the_systems_authorities(project, serve, monkeypatch):
    server = serve(lambda _: Reply(status=200), tls=True)
    monkeypatch.delenv("REQUESTS_CA_BUNDLE", raising=False)
    monkeypatch.setenv("SSL_CERT_FILE", str(server.ca_file))
    subscribe(project, "webhook", server.url)
    project.load(BAD)
    assert (problem(project), len(server.calls)) == (None, 1)


def test_a_webhook_gets_the_facts_of_an_incident_and_of_its_end(project, serve):
    server = serve(lambda _: Reply(status=200))
    subscribe(project, "webhook", f"{server.url}/a%2Fb?key=1&key=2", headers={"Authorization": "Bearer ${TOKEN}"})
    failed = project.load(BAD)
    project.loads(GOOD)
    opening, end = server.calls
    assert (opening.target, opening.headers["Authorization"]) == ("/a%2Fb?key=1&key=2", "Bearer t0ken-s3cret")
    assert {"dataset": "d", "status": "failing", "link": LINK}.items() <= opening.json.items()
    (incident,) = opening.json["incidents"]
    assert {"kind": "rejected", "topic": "failures", "report": failed.id, "ended_at": None}.items() <= incident.items()
    assert (end.json["status"], end.json["incidents"][0]["since"]) == ("recovered", incident["since"])


@pytest.mark.parametrize(
    ("kind", "answer", "reason"),
    [
        ("webhook", 403, "HTTP status 403"),
        ("webhook", 302, "HTTP status 302"),
        ("webhook", "closed", "refused the connection"),
        ("webhook", "silent", "did not answer in time"),
        ("slack", 200, "alerts.channels.ops.url is not that of an incoming webhook"),
        ("teams", 200, "alerts.channels.ops.url is not that of a workflow"),
    ],
)
def test_a_failed_send_says_why_and_shows_no_secret(project, serve, caplog, kind, answer, reason):
    ended = threading.Event()
    server = serve(
        lambda call: ended.wait(60) if answer == "silent" else Reply(call.target, answer, {"Location": "/elsewhere"})
    )
    url = f"http://127.0.0.1:{free_ports(1)[0]}" if answer == "closed" else server.url
    subscribe(project, kind, f"{url}/hush-hush", timeout=0.2 if answer == "silent" else 10)
    caplog.set_level(logging.DEBUG)
    project.load(BAD)
    ended.set()
    assert reason in problem(project)
    assert "hush-hush" not in problem(project) + caplog.text
    assert project.holders_of("hush-hush") == [".env"]


def test_dsp_alerts_test_tells_how_each_send_went(owned, mail, serve):
    server = serve(lambda _: Reply(status=500))
    switch_on(owned, mail=mail.settings, channels={"ops": {"type": "webhook", "url": server.url}})
    assert owned.dsp_json("alerts", "test", "d", "--to", "ops", status=1) == [
        {"recipient": OWNER, "sent": True, "problem": None},
        {"recipient": "ops", "sent": False, "problem": "The server answered with HTTP status 500."},
    ]
    assert mail.subjects() == ["Test alert"]


@pytest.mark.parametrize(("kind", "path"), [("slack", "/services/T01/B02/xyz"), ("teams", f"{TEAMS}?sig=a")])
def test_a_chat_is_told_of_a_change_of_schema(project, serve, monkeypatch, kind, path):
    server = serve(lambda _: "ok", tls=True)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(server.ca_file))
    subscribe(project, kind, f"{server.url}{path}")
    project.loads(GOOD)
    project.loads("n,city\n2,Lyon\n")
    (call,) = server.calls
    assert problem(project) is None and b"New columns: city" in call.body and b"Lyon" not in call.body
