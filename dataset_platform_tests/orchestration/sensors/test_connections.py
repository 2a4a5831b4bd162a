import base64
import logging
from dataclasses import replace
from urllib.parse import quote

import dagster as dg
import pytest

from dataset_platform_tests.servers.web import Reply
from dataset_platform_tests.sources.remotes import sftp_settings

SECRET = "pl4nted/s3cret+v@lue"


def events(dagster) -> str:
    return str([dagster.instance.all_logs(run.run_id) for run in dagster.instance.get_runs()])


def test_a_servers_sensor_starts_one_run_for_a_new_file(project, dagster, sftp):
    project.connect(**sftp_settings(sftp), poll_seconds=30)
    project.pulls("files")
    assert dagster.definitions.resolve_sensor_def("files_of_c").minimum_interval_seconds == 30
    assert not dagster.tick("files_of_c")
    (sftp.folder / "a.csv").write_text("id\n1\n")
    (request,) = dagster.tick("files_of_c")
    assert dagster.run(request).success
    assert (project.rows(), dagster.tick("files_of_c")) == ([(1,)], [])


def test_a_server_that_is_down_fails_a_run_where_people_see_it(project, dagster, sftp):
    project.connect(**sftp_settings(sftp) | {"password": "wrong"})
    project.pulls("files")
    (request,) = dagster.tick("files_of_c")
    assert not dagster.run(request).success
    assert "refused the login" in events(dagster)
    assert not dagster.tick("files_of_c")


def test_a_schedule_pulls_and_materializes_only_what_changed(project, dagster, postgres):
    postgres.run("create table t as select 1 as id")
    project.connect(type="sql", url=postgres.url)
    project.pulls("sql", {"schedule": "@hourly"}, table="t", cursor="id")
    schedule = dagster.definitions.resolve_schedule_def("refresh_d")
    (request,) = schedule.evaluate_tick(dg.build_schedule_context(dagster.instance)).run_requests
    assert all(dagster.run(request).success for _ in range(2))
    postgres.run("delete from t; insert into t values (2)")
    assert dagster.run(full=True).success
    assert ([each["dagster/row_count"] for each in dagster.materializations()], project.rows()) == ([1, 1], [(2,)])
    assert (dagster.tick(), project.dropzone.exists()) == ([], False)


def test_what_a_source_says_of_restricted_rows_stays_out_of_dagster(project, dagster, postgres):
    postgres.run("create table t as select 'Jo Doe' as name")
    project.connect(type="sql", url=postgres.url)
    project.pulls("sql", {"sensitivity": "restricted"}, table="t", query="select name::int from t")
    assert not dagster.run().success
    assert "the database refused" in events(dagster) and "Jo Doe" not in events(dagster)
    assert "Jo Doe" in next(project.dataset.history()).errors[0].message


def tattler(serve, status):
    """Repeats all that it is told."""
    return serve(
        lambda call: Reply(f"{call.target} {call.headers['Authorization']} {call.headers['X-Key']} {call.body}", status)
    ).url


CONNECTIONS = {
    "postgres": lambda get, secret: {
        "type": "sql",
        "url": replace(get("postgres"), password="P").url.replace(":P@", f":{secret}@"),
    },
    "mariadb": lambda get, secret: {"type": "sql", "url": replace(get("mariadb"), password="").url, "password": secret},
    "sftp": lambda get, secret: sftp_settings(get("sftp")) | {"password": secret},
    "s3": lambda get, secret: {
        "type": "s3",
        "bucket": "b",
        "endpoint": tattler(get("serve"), 400),
        "region": "x",
        "access_key_id": "dummy",
        "secret_access_key": secret,
    },
    "azure": lambda get, secret: {
        "type": "azure",
        "account": "a",
        "container": "b",
        "endpoint": tattler(get("serve"), 400),
        "sas_token": "sv=1&sig=${ENCODED}",
    },
    "query key": lambda get, secret: {
        "type": "rest",
        "base_url": tattler(get("serve"), 503),
        "retries": 0,
        "auth": {"type": "api_key", "key": secret, "send_in": "query"},
    },
    "basic": lambda get, secret: {
        "type": "rest",
        "base_url": tattler(get("serve"), 401),
        "auth": {"type": "basic", "user": "u", "password": secret},
    },
    "header": lambda get, secret: {
        "type": "rest",
        "base_url": tattler(get("serve"), 200),
        "headers": {"X-Key": "${PLANTED}"},
    },
    "oauth2": lambda get, secret: {
        "type": "rest",
        "base_url": (url := tattler(get("serve"), 400)),
        "auth": {"type": "oauth2", "token_url": url, "client_id": "a", "client_secret": secret},
    },
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", CONNECTIONS)
@pytest.mark.parametrize("written", ["${PLANTED}", SECRET], ids=["variable", "literal"])
def test_a_planted_secret_appears_nowhere(project, dagster, kind, written, request, monkeypatch, caplog, capfd):
    monkeypatch.setenv("PLANTED", SECRET)
    monkeypatch.setenv("ENCODED", quote(SECRET, safe=""))
    caplog.set_level(logging.DEBUG)
    connection = CONNECTIONS[kind](request.getfixturevalue, written)
    project.connect(**connection)
    source = {"sql": {"table": "t"}, "rest": {}}
    project.pulls(connection["type"] if connection["type"] in source else "files", **source.get(connection["type"], {}))
    assert not dagster.run().success
    said = [events(dagster), caplog.text, *capfd.readouterr()]
    said += [path.read_text() for path in project.table.rglob("*.json")]
    if written != SECRET:
        said += [project.dsp("discover", "c", "x", status=1), project.dsp("preview", "d", status=1)]
    assert "Connection c" in said[0]
    for form in ("s3cret", base64.b64encode(f"u:{SECRET}".encode()).decode()):
        assert [text for text in said if form in text] == []
