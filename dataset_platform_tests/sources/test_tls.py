"""Encryption on the way to another host. The servers are on this machine, whose address counts as another's here."""

import re
from dataclasses import replace

import pytest

from dataset_platform.config import network
from dataset_platform.config.models.connections.databases import SqlConnection
from dataset_platform.config.project import ProjectConfig
from dataset_platform.connections.context import ConnectionContext, connection_context
from dataset_platform.db import settings as tls
from dataset_platform.db.settings import parse_database_url
from dataset_platform.errors import ConfigError, SourceError
from dataset_platform.masking_in_place.session import open_session
from dataset_platform_tests.servers.mariadb import running_mariadb
from dataset_platform_tests.servers.postgres import running_postgres
from dataset_platform_tests.servers.processes import fresh_name
from dataset_platform_tests.servers.web import Reply
from dataset_platform_tests.sinks.pushing import declare, fails, pushes

TOKEN = {"type": "bearer", "token": "${TOKEN}"}
ELSEWHERE = "http://api.example.invalid"


@pytest.fixture
def remote(monkeypatch):
    for module in (network, tls):
        monkeypatch.setattr(module, "is_local_host", lambda host: False)
    monkeypatch.setenv("TOKEN", "s3cret-token")


@pytest.fixture(scope="module", params=[running_postgres, running_mariadb], ids=["postgres", "mariadb"])
def tls_server(request, certificate):
    with request.param(certificate) as server:
        yield server


@pytest.fixture
def database(tls_server, project):
    name = fresh_name()
    tls_server.run(f"create database {name}")
    return with_a_table(replace(tls_server, database=name), project)


def with_a_table(server, project):
    server.run("create table people (id bigint primary key, v text)")
    server.run("insert into people values (1, 'a')")
    project.pulls("sql", table="people", cursor="id")
    return server


def test_a_certificate_is_verified_and_a_bad_one_is_not_retried(project, database, certificate, remote, pauses):
    project.connect(type="sql", url=database.url)
    assert re.search("certificate cannot be verified.*connections.c.ca_file", project.refresh_fails())
    project.connect(type="sql", url=database.url.replace("127.0.0.1", "localhost"), ca_file=str(certificate))
    assert "certificate cannot be verified" in project.refresh_fails()
    assert pauses == []
    project.connect(type="sql", url=database.url, ca_file=str(certificate))
    assert project.refreshes().rows.inserted == 1


def test_the_systems_authorities_are_the_default(project, database, certificate, remote, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    project.connect(type="sql", url=database.url)
    assert project.refreshes().rows.inserted == 1


def test_new_tls_settings_move_no_cursor_and_no_sink(project, database, certificate, remote):
    sinks = {"sinks": {"s": {"connection": "c", "table": "t", "mode": "append"}}}
    project.pulls("sql", sinks, table="people", cursor="id")
    option = "sslmode=require" if database.scheme == "postgresql" else "ssl=false"
    project.connect(type="sql", url=f"{database.url}?{option}")
    project.refreshes()
    pushes(project)
    for settings in ({"ca_file": str(certificate)}, {"tls": "unverified"}, {"tls": "none"}):
        project.connect(type="sql", url=database.url, **settings)
        assert not project.refreshes().changed
        assert pushes(project).rows.read == 0


def test_sinks_and_masking_in_place_verify_too(project, database, remote):
    project.connect(type="sql", url=database.url)
    declare(project)
    project.loads("id\n1\n")
    assert "certificate cannot be verified" in fails(project)
    with (
        pytest.raises(SourceError, match="certificate cannot be verified"),
        open_session(connection_context(ProjectConfig(project.root), "c")),
    ):
        pass


@pytest.mark.parametrize("kind", ["postgres", "mariadb"])
def test_a_server_without_tls_gets_no_login_unasked(project, kind, request, remote, pauses, monkeypatch):
    server = with_a_table(request.getfixturevalue(kind), project)
    monkeypatch.setenv("PGSSLMODE", "disable")
    for settings in ({}, {"tls": "unverified"}):
        project.connect(type="sql", url=server.url, **settings)
        assert "connections.c.tls: none" in project.refresh_fails()
    assert pauses == []
    project.connect(type="sql", url=server.url, tls="none")
    project.refreshes()


def settings_of(url, tmp_path, **keys):
    access = ConnectionContext("c", SqlConnection(type="sql", url=url, **keys), tmp_path)
    return access, parse_database_url(access)


@pytest.mark.parametrize(
    ("place", "is_verified"),
    [
        ("localhost/d", False),
        ("[::1]/d", False),
        ("/d?host=/run/postgresql", False),
        ("db.example.invalid/d?sslmode=disable", False),
        ("db.example.invalid/d", True),
        ("localhost.example.invalid/d", True),
        ("localhost/d?host=db.example.invalid", True),
        ("localhost/d?hostaddr=192.0.2.1", True),
        ("localhost,db.example.invalid/d", True),
        ("/d?service=erp", True),
    ],
)
def test_every_way_to_name_another_postgresql_host_asks_for_verification(place, is_verified, tmp_path):
    from dataset_platform.sources.sql.postgres import dsn_of

    assert ("sslmode=verify-full" in dsn_of(*settings_of(f"postgresql://u@{place}", tmp_path))) == is_verified


def test_oracle_on_another_host_is_encrypted_unless_the_settings_say_otherwise(tmp_path):
    from dataset_platform.sources.sql.oracle import connection_settings

    url = "oracle://u@db.example.invalid/erp"
    settings = connection_settings(*settings_of(url, tmp_path))
    assert (settings["protocol"], settings["ssl_server_dn_match"]) == ("tcps", True)
    assert connection_settings(*settings_of(url, tmp_path, tls="none"))["protocol"] == "tcp"
    assert connection_settings(*settings_of(f"{url}?protocol=tcp", tmp_path))["protocol"] == "tcp"


OAUTH = {"type": "oauth2", "client_id": "i", "client_secret": "${TOKEN}"}
ENTRA = {"type": "business_central", "tenant": "t", "client_id": "i", "client_secret": "${TOKEN}"}


@pytest.mark.parametrize(
    ("connection", "source"),
    [
        ({"base_url": ELSEWHERE, "auth": TOKEN}, {}),
        ({"base_url": "HTTP://localhost.example.invalid:80", "auth": TOKEN}, {}),
        ({"base_url": ELSEWHERE, "headers": {"X-Subscription": "abc"}}, {}),
        ({"base_url": ELSEWHERE, "params": {"appid": "${TOKEN}"}}, {}),
        ({"base_url": ELSEWHERE + "/bot${TOKEN}"}, {}),
        ({"base_url": "https://example.invalid", "auth": OAUTH | {"token_url": ELSEWHERE}}, {}),
        ({"base_url": ELSEWHERE}, {"headers": {"Authorization": "Bearer ${TOKEN}"}}),
        ({"base_url": ELSEWHERE}, {"endpoint": "/x?api_key=abc"}),
        ({"base_url": ELSEWHERE}, {"method": "POST", "body": {"login": {"pw": "${TOKEN}"}}}),
        (ENTRA | {"base_url": ELSEWHERE}, None),
        ({"type": "s3", "bucket": "b", "endpoint": ELSEWHERE}, None),
        ({"type": "azure", "account": "a", "container": "c", "endpoint": ELSEWHERE}, None),
    ],
)
def test_a_secret_for_plain_http_to_another_host_is_a_mistake(project, connection, source):
    if source is not None:
        project.pulls("rest", **source)
    project.connect(**{"type": "rest"} | connection)
    with pytest.raises(ConfigError, match=r"https://.*allow_http"):
        ProjectConfig(project.root).dataset("d")
    project.connect(**{"type": "rest"} | connection, allow_http=True)
    assert ProjectConfig(project.root).dataset("d").id == "d"


@pytest.mark.parametrize("place", ["base_url", "token_url", "source header"])
def test_an_address_from_a_variable_is_refused_before_any_request(project, serve, remote, monkeypatch, place):
    server = serve(lambda call: {"access_token": "granted"} if call.method == "POST" else [{"id": 1}])
    secure = serve(lambda call: [{"id": 1}], tls=True)
    monkeypatch.setenv("ADDRESS", server.url)
    settings = {
        "base_url": {"base_url": "${ADDRESS}", "auth": TOKEN},
        "token_url": {"base_url": secure.url, "auth": OAUTH | {"token_url": "${ADDRESS}"}},
        "source header": {"base_url": "${ADDRESS}"},
    }[place] | {"ca_file": str(secure.ca_file)}
    project.pulls("rest", headers={"X-Key": "${TOKEN}"} if place == "source header" else {})
    project.connect(type="rest", **settings)
    assert "connections.c.allow_http" in project.refresh_fails()
    assert server.calls == []
    project.connect(type="rest", allow_http=True, **settings)
    project.refreshes()


def test_an_api_without_secrets_may_use_plain_http(project, serve, remote):
    project.connect(type="rest", base_url=serve(lambda call: [{"id": 1}]).url, headers={"Accept-Language": "fr"})
    project.pulls("rest", params={"limit": 5})
    assert project.refreshes().rows.inserted == 1


def test_a_redirect_that_repeats_a_secret_is_not_followed_to_plain_http(project, serve, remote):
    plain = serve(lambda call: [{"id": 1}])
    secure = serve(lambda call: Reply(status=302, headers={"Location": plain.url + call.target}), tls=True)
    login = {"type": "api_key", "key": "${TOKEN}", "send_in": "query"}
    project.connect(type="rest", base_url=secure.url, ca_file=str(secure.ca_file), auth=login, other_hosts=[plain.url])
    project.pulls("rest")
    assert "plain http" in project.refresh_fails()
    assert plain.calls == []


def test_a_login_for_this_machine_does_not_pass_through_a_proxy(project, serve, monkeypatch):
    proxy = serve(lambda call: [{"id": 2}])
    for name, value in {"http_proxy": proxy.url, "no_proxy": "nothing", "TOKEN": "s3cret-token"}.items():
        monkeypatch.setenv(name, value)
    project.connect(type="rest", base_url=serve(lambda call: [{"id": 1}]).url, auth=TOKEN)
    project.pulls("rest")
    project.refreshes()
    assert (project.rows(), proxy.calls) == ([(1,)], [])


def test_a_bucket_gets_no_request_over_plain_http_or_without_a_trusted_certificate(project, serve, remote, monkeypatch):
    plain = serve(lambda call: "")
    secure = serve(lambda call: "<ListBucketResult></ListBucketResult>", tls=True)
    bucket = {"type": "s3", "bucket": "b", "region": "r", "access_key_id": "i", "secret_access_key": "s", "retries": 0}
    project.declare(source={"connection": "c"})
    monkeypatch.setenv("ADDRESS", plain.url)
    project.connect(endpoint="${ADDRESS}", **bucket)
    assert "allow_http" in project.refresh_fails()
    project.connect(endpoint=secure.url, **bucket)
    assert "connections.c.ca_file" in project.refresh_fails()
    assert plain.calls == secure.calls == []
    project.connect(endpoint=secure.url, ca_file=str(secure.ca_file), **bucket)
    project.refreshes()


@pytest.mark.parametrize("endpoint", [ELSEWHERE, "${ADDRESS}"])
def test_a_lake_on_another_host_needs_https_or_leave(project, monkeypatch, endpoint):
    monkeypatch.setenv("ADDRESS", ELSEWHERE)
    settings = f"storage: s3://b/lake\nstorage_options:\n  endpoint: {endpoint}\n"
    project.write("platform.yaml", settings)
    with pytest.raises(ConfigError, match="allow_http"):
        _ = ProjectConfig(project.root).lake
    project.write("platform.yaml", f"{settings}  allow_http: true\n")
    assert ProjectConfig(project.root).lake.as_uri() == "s3://b/lake"


def test_business_central_asks_for_no_token_that_would_go_over_plain_http(project, serve, remote, monkeypatch):
    server, login = serve(lambda call: {}), serve(lambda call: {}, tls=True)
    monkeypatch.setenv("ADDRESS", server.url)
    project.connect(**ENTRA, base_url="${ADDRESS}", login_url=login.url, ca_file=str(login.ca_file))
    project.pulls("business_central", entity="customers")
    assert "connections.c.allow_http" in project.refresh_fails()
    assert server.calls == login.calls == []
