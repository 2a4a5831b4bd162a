"""No secret goes to another host over plain HTTP. The servers are on this machine, which counts as another here."""

import pytest

from dataset_platform.config import network
from dataset_platform.config.project import ProjectConfig
from dataset_platform.errors import ConfigError
from dataset_platform_tests.servers.web import Reply

TOKEN = {"type": "bearer", "token": "${TOKEN}"}
ELSEWHERE = "http://api.example.invalid"


@pytest.fixture
def remote(monkeypatch):
    monkeypatch.setattr(network, "is_local_host", lambda host: False)
    monkeypatch.setenv("TOKEN", "s3cret-token")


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
