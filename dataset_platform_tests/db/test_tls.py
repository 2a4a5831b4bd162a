"""TLS to a database on another host. The servers are on this machine, whose address counts as another's here."""

import re
from dataclasses import replace

import pytest

from dataset_platform.config import network
from dataset_platform.config.models.connections.databases import SqlConnection
from dataset_platform.config.project import ProjectConfig
from dataset_platform.connections.context import ConnectionContext, connection_context
from dataset_platform.db import settings as tls
from dataset_platform.db.settings import parse_database_url
from dataset_platform.errors import SourceError
from dataset_platform.masking_in_place.dialects import open_session
from dataset_platform_tests.servers.mysql import running_mysql
from dataset_platform_tests.servers.postgres import running_postgres
from dataset_platform_tests.servers.processes import fresh_name
from dataset_platform_tests.sinks.pushing import declare, fails, pushes


@pytest.fixture
def remote(monkeypatch):
    for module in (network, tls):
        monkeypatch.setattr(module, "is_local_host", lambda host: False)


@pytest.fixture(scope="module", params=[running_postgres, running_mysql], ids=["postgres", "mysql"])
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


@pytest.mark.slow
def test_a_certificate_is_verified_and_a_bad_one_is_not_retried(project, database, certificate, remote, pauses):
    project.connect(type="sql", url=database.url)
    assert re.search("certificate cannot be verified.*connections.c.ca_file", project.refresh_fails())
    project.connect(type="sql", url=database.url.replace("127.0.0.1", "localhost"), ca_file=str(certificate))
    assert "certificate cannot be verified" in project.refresh_fails()
    assert pauses == []
    project.connect(type="sql", url=database.url, ca_file=str(certificate))
    assert project.refreshes().rows.inserted == 1


@pytest.mark.slow
def test_the_systems_authorities_are_the_default(project, database, certificate, remote, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    project.connect(type="sql", url=database.url)
    assert project.refreshes().rows.inserted == 1


@pytest.mark.slow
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
def test_a_server_without_tls_gets_no_login_unless_tls_is_turned_off(
    project, kind, request, remote, pauses, monkeypatch
):
    server = with_a_table(request.getfixturevalue(kind), project)
    monkeypatch.setenv("PGSSLMODE", "disable")
    for settings in ({}, {"tls": "unverified"}):
        project.connect(type="sql", url=server.url, **settings)
        assert "connections.c.tls: none" in project.refresh_fails()
    assert pauses == []
    project.connect(type="sql", url=server.url, tls="none")
    project.refreshes()


def settings_of(url, tmp_path, **keys):
    context = ConnectionContext("c", SqlConnection(type="sql", url=url, **keys), tmp_path)
    return context, parse_database_url(context)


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
    from dataset_platform.db.postgres import connection_string

    assert (
        "sslmode=verify-full" in connection_string(*settings_of(f"postgresql://u@{place}", tmp_path))
    ) == is_verified


def test_oracle_on_another_host_is_encrypted_unless_the_settings_say_otherwise(tmp_path):
    from dataset_platform.db.oracle import connection_settings

    url = "oracle://u@db.example.invalid/erp"
    settings = connection_settings(*settings_of(url, tmp_path))
    assert (settings["protocol"], settings["ssl_server_dn_match"]) == ("tcps", True)
    assert connection_settings(*settings_of(url, tmp_path, tls="none"))["protocol"] == "tcp"
    assert connection_settings(*settings_of(f"{url}?protocol=tcp", tmp_path))["protocol"] == "tcp"
