from dataset_platform.alerts.sending import AlertSender
from dataset_platform.config.project import ProjectConfig
from dataset_platform_tests.alerts.alerting import BAD, declare, switch_on
from dataset_platform_tests.servers.web import Reply


def test_the_owner_hears_once_of_a_change_of_schema_and_nothing_stays_open(owned, mail):
    owned.loads("n,old\n1,a\n")
    assert mail.take() == []
    owned.loads({"b.csv": "n,city\n2,secret7\n"})
    (alert,) = mail.take()
    assert alert.subject == "d: its schema changed"
    assert "with b.csv.\n- New columns: city (string)\n- Missing columns: old\n" in alert.body.replace("\r", "")
    assert "secret7" not in alert.body
    owned.loads({"c.csv": "n,city\n3,Lyon\n"})
    assert mail.take() == []
    owned.dsp("status", status=0)


def test_a_change_of_schema_shares_the_message_of_a_failure(owned, mail):
    owned.loads("n\n1\n")
    owned.load({"b.csv": BAD, "c.csv": "n,city\n2,Lyon\n"})
    assert mail.subjects() == ["d: a file was rejected, its schema changed"]


def test_a_webhook_gets_the_changes_if_it_subscribes_to_quality(project, serve):
    server = serve(lambda _: Reply(status=200))
    switch_on(project, channels={name: {"type": "webhook", "url": f"{server.url}/{name}"} for name in ("ops", "data")})
    declare(project, owner=None, alerts={"subscribers": {"ops": "failures", "data": "quality"}})
    project.loads("n\n1\n")
    project.loads("n,qty\n2,3\n")
    AlertSender(ProjectConfig(project.root)).send("d")
    (call,) = server.calls
    (incident,) = call.json["incidents"]
    assert (call.target, call.json["status"], incident["kind"]) == ("/data", "changed", "schema_change")
    assert incident["changes"] == [{"kind": "new", "column": "qty", "old_type": None, "new_type": "long"}]
