"""Sessions, one-time links, the proxy's user, and the checks that all pages share."""

import re
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

from dataset_platform.api import Caller, sessions
from dataset_platform.config.project import ProjectConfig
from dataset_platform.errors import ConfigError
from dataset_platform.server import app, limits
from dataset_platform.server.site.viewer import SESSION_COOKIE
from dataset_platform_tests.server.clients import bearer, client_of, new_key, running
from dataset_platform_tests.server.site.visitors import SITE, is_logged_in, logged_in, visitor
from dataset_platform_tests.server.test_serving import dsp

SECRET = "s" * 32
ANA = {"X-Forwarded-User": "Ana@example.com", "X-Proxy-Secret": SECRET}


def new_link(project):
    return sessions.create_link(ProjectConfig(project.root), Caller.user("cli"), SITE)


def by_proxy(project, headers, **params):
    client = visitor(project)
    return client, client.get("/login/proxy", headers=headers, params=params, follow_redirects=False)


@pytest.fixture
def proxied(project):
    project.write(".env", f"DSP_PROXY_SECRET={SECRET}\n")


@pytest.mark.slow
def test_a_link_logs_in_one_browser_as_an_admin(project):
    project.declare(sensitivity="restricted", visibility="space")
    link = dsp(project, "login", "--url", f"{SITE}/").strip()
    clients = [visitor(project) for _ in range(4)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda client: client.get(link), clients))
    (winner,) = filter(is_logged_in, clients)
    assert winner.get("/catalog/d/export").status_code == 200
    assert not project.holders_of(link[-48:]) and not project.holders_of(winner.cookies[SESSION_COOKIE])


def test_a_link_expires_and_is_no_session(project, wait):
    link, client = new_link(project), visitor(project)
    client.cookies.set(SESSION_COOKIE, link[-48:])
    assert not is_logged_in(client)
    wait(1 / 24)
    assert client.get(link).status_code == 403


@pytest.mark.parametrize(
    ("platform", "host", "has_link"),
    [
        ("", "127.0.0.1", True),
        ("", "0.0.0.0", False),
        ("api: {public_url: 'https://data.example.com'}", "127.0.0.1", False),
        ("login: {openid: {issuer: 'https://login.example.com', client_id: a}}", "127.0.0.1", False),
    ],
)
def test_only_a_lone_users_server_prints_a_link(project, monkeypatch, platform, host, has_link):
    project.write("platform.yaml", platform)
    monkeypatch.setattr(app.uvicorn, "run", lambda *arguments, **options: None)
    monkeypatch.setenv("DSP_PROJECT", "")  # so that it is restored
    lines = []
    app.serve(ProjectConfig(project.root), host, 0, 1, lines.append)
    assert any("/login/link?token=" in line for line in lines) == has_link


def test_a_session_expires_and_a_shorter_setting_applies_at_once(project, wait):
    early = logged_in(project, "view")
    wait(11 / 24)
    late = logged_in(project, "view")
    assert is_logged_in(early)
    wait(2 / 24)
    project.write("platform.yaml", "login: {session: 1w}")
    assert (is_logged_in(early), is_logged_in(late)) == (False, True)
    project.write("platform.yaml", "login: {session: 1h}")
    assert not is_logged_in(late)


def test_a_login_deletes_the_records_of_long_expired_ones(project, wait):
    visitor(project).get(new_link(project))
    old = set((project.root / "lake/_access/sessions").iterdir())
    wait(2)
    sessions.log_in(ProjectConfig(project.root), sessions.Person("ana", "Ana"), "proxy")
    assert len(old) == 3 and not any(path.exists() for path in old)


@pytest.mark.xdist_group("s3")
def test_a_logout_on_one_machine_ends_the_session_on_another(project, s3):
    options = {name: value for name, value in vars(s3).items() if name != "bucket"}
    project.write("platform.yaml", f"{{storage: 's3://{s3.bucket}/lake', storage_options: {options}}}")
    here, there, link = visitor(project), visitor(project), new_link(project)
    here.get(link)
    assert there.get(link).status_code == 403
    there.cookies.set(SESSION_COOKIE, here.cookies[SESSION_COOKIE])
    assert is_logged_in(there)
    here.post("/logout")
    assert not is_logged_in(there)


@pytest.mark.parametrize(
    "headers",
    [
        {"X-Forwarded-User": "ana"},
        {"X-Proxy-Secret": SECRET},
        ANA | {"X-Proxy-Secret": "t" * 32},
        ANA | {"X-Proxy-Secret": "é".encode("latin-1")},
        ANA | {"X-Forwarded-User": "olga, ana"},
        [*ANA.items(), ("X-Forwarded-User", "olga")],
    ],
)
def test_a_proxy_must_send_its_secret_and_one_user(project, proxied, headers):
    client, answer = by_proxy(project, headers)
    assert answer.status_code == 403 and not is_logged_in(client)


def test_without_a_secret_no_header_counts_and_a_short_one_stops_the_start(project):
    assert by_proxy(project, ANA | {"X-Proxy-Secret": ""})[1].status_code == 403
    assert by_proxy(project, ANA)[1].status_code == 403
    project.write(".env", "DSP_PROXY_SECRET=short\n")
    with pytest.raises(ConfigError, match="32 characters"):
        app.serve(ProjectConfig(project.root), "127.0.0.1", 0, 1, print)


def test_a_proxys_groups_count_only_if_their_header_is_named(project, proxied):
    project.write("grants.yaml", "roles: [{role: view, groups: Qualité, reason: Reports.}]")
    headers = ANA | {"X-Forwarded-Groups": "Sales, Qualité".encode()}
    assert by_proxy(project, headers)[0].get("/catalog/d/export").status_code == 404
    project.write("platform.yaml", "login: {proxy: {groups_header: X-Forwarded-Groups}}")
    assert by_proxy(project, headers)[0].get("/catalog/d/export").status_code == 200


def test_a_session_is_not_passed_on_to_the_proxys_next_user(project, proxied):
    client, _ = by_proxy(project, ANA)
    client.headers.update(ANA)
    assert is_logged_in(client)
    client.headers["X-Forwarded-User"] = "bo@example.com"
    assert not is_logged_in(client)


@pytest.mark.parametrize("target", ["https://example.org", "//example.org", "/\\example.org", "/\t/example.org", "x"])
def test_a_login_leads_only_to_this_site(project, proxied, target):
    assert by_proxy(project, ANA, next=target)[1].headers["location"] == "/"


def test_under_a_path_prefix_links_and_cookies_stay_below_it(project, proxied):
    project.write("platform.yaml", "api: {public_url: 'https://example.com/data'}")
    _, answer = by_proxy(project, ANA, next="/catalog/d/rows?page=2")
    assert answer.headers["location"] == "/data/catalog/d/rows?page=2"
    assert {"Path=/data", "Secure", "HttpOnly"} <= set(answer.headers["set-cookie"].split("; "))
    links = re.findall(r'(?:href|src)="(/[^"]*)', visitor(project).get("/login").text)
    assert links and all(link.startswith("/data/") for link in links)


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"Origin": "null"},
        {"Origin": "https://example.org"},
        {"Origin": f"{SITE}:3000"},
        {"Origin": SITE, "Sec-Fetch-Site": "same-site"},
        {"Sec-Fetch-Site": "cross-site"},
    ],
)
def test_a_form_from_elsewhere_does_nothing(project, headers):
    client = logged_in(project, "view")
    del client.headers["Origin"]
    assert client.post("/logout", headers=headers).status_code == 403
    assert is_logged_in(client)


def test_the_site_answers_only_under_its_own_names_and_the_api_under_any(project):
    project.write("platform.yaml", "api: {public_url: 'https://data.example.com'}")
    client, key = logged_in(project, "view"), bearer(new_key(project))
    for host in ("Data.example.com", "data.example.com:443", "localhost:8000", "[::1]:8000", "192.0.2.1"):
        assert client.get("/", headers={"Host": host}).status_code == 200
    for host in ("example.org", "data.example.com.example.org", "127.0.0.1.example.org", "[", ""):
        assert client.get("/", headers={"Host": host}).status_code == 400
        assert client.get("/docs", headers={"Host": host}).status_code == 401
    for path in ("/datasets", "/health", "/metrics", "/openapi.json"):
        assert client.get(path, headers=key | {"Host": "api:8000"}).status_code == 200


def test_an_unknown_address_is_a_page_for_a_browser_and_json_for_a_program(project):
    assert "no page at this address" in visitor(project).get("/nothing").text
    assert "Log out" in logged_in(project, "view").get("/nothing").text
    assert client_of(project).get("/nothing").json() == {"detail": "Not Found"}


def test_a_mistake_in_the_settings_shows_no_more_than_that(project, caplog):
    client = logged_in(project, "admin")
    project.write("platform.yaml", "storag: hunter2")
    answer = client.get("/")
    assert answer.status_code == 503 and "storag:" not in answer.text and "platform.yaml:1" in caplog.text
    assert "default-src 'self'" in answer.headers["content-security-policy"]


def test_a_form_that_is_too_large_or_never_ends_is_refused_before_any_login(project, monkeypatch):
    assert visitor(project).post("/inbox/read", files={"through": ("a", b"0" * 3_000_000)}).status_code == 413
    monkeypatch.setattr(limits, "STALL_SECONDS", 0.2)
    head = "POST /inbox/read HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/x-www-form-urlencoded\r\n"
    with running(project) as url, socket.create_connection(("127.0.0.1", urlsplit(url).port), timeout=60) as client:
        client.sendall(f"{head}Content-Length: 99\r\n\r\nthrough=".encode())
        assert client.recv(100).startswith(b"HTTP/1.1 408")
