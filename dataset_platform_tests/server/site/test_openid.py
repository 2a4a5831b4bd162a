"""Logging in by OpenID Connect: at a real provider, and at a mock for the answers that a real one never gives."""

import time
from urllib.parse import parse_qsl, urlsplit

import pytest
import yaml
from joserfc import jwt
from joserfc.jwk import RSAKey
from playwright.sync_api import expect

from dataset_platform.config.project import InvalidConfig, ProjectConfig
from dataset_platform.store.audit import read_audit_events
from dataset_platform_tests.server.clients import running
from dataset_platform_tests.server.site.visitors import is_logged_in, screenshot, visitor
from dataset_platform_tests.servers.openid import openid_provider
from dataset_platform_tests.servers.processes import awkward_password

ACCOUNTS = {
    "ana": {"email": "Ana@Example.com", "email_verified": True, "name": "Ana <Díaz>", "groups": ["analysts"]},
    "eve": {"email": "ana@example.com", "email_verified": False, "groups": ["analysts"]},
}


def use_provider(project, issuer, secret="secret", **settings):
    project.write(".env", f"CLIENT_SECRET='{secret}'\n")
    openid = {"issuer": issuer, "client_id": "site", "client_secret": "${CLIENT_SECRET}", **settings}
    project.write("platform.yaml", yaml.safe_dump({"login": {"openid": openid}}))


def log_in_as(page, account):
    page.get_by_role("link", name="Log in").last.click()
    page.locator("[name=login]").fill(account)
    page.locator("[name=password]").fill("any")
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Continue").click()


def test_an_analyst_logs_in_at_a_real_provider_and_gets_the_role_of_her_group(project, page):
    project.loads("city,email\nOslo,kari@example.org\n")
    project.write("grants.yaml", "roles: [{role: view, groups: analysts, reason: Reports.}]")
    secret = awkward_password()
    with running(project) as url:
        client = {"client_id": "site", "client_secret": secret, "redirect_uris": [f"{url}/login/callback"]}
        with openid_provider(client, ACCOUNTS) as issuer:
            use_provider(project, issuer, secret, scopes="groups")
            page.goto(f"{url}/catalog/d/rows")
            screenshot(page, "login")
            log_in_as(page, "eve")
            expect(page.get_by_text("has not verified your email address")).to_be_visible()
            screenshot(page, "login-refused")

            page.context.clear_cookies()
            page.goto(f"{url}/catalog/d/rows")
            log_in_as(page, "ana")
            expect(page.get_by_role("cell", name="Oslo")).to_be_visible()
            assert "kari@" not in page.content()

            page.get_by_text("Ana <Díaz>").click()
            screenshot(page, "account")
            page.get_by_role("button", name="Log out").click()
            expect(page.get_by_text("You are logged out.")).to_be_visible()
            page.goto(f"{url}/catalog/d/rows")
            assert urlsplit(page.url).path == "/login"
    events = [(event.action, event.by, event.via) for event in read_audit_events(project.lake)]
    assert events == [("logout", "ana@example.com", "site"), ("login", "ana@example.com", "site")]


class MockProvider:
    """Signs whatever claims a test gives it."""

    def __init__(self, key):
        self.key = self.signing_key = key
        self.claims = {}
        self.user_info = {"sub": "1"}

    def __call__(self, call):
        if call.path == "/keys":
            return {"keys": [self.key.as_dict(private=False)]}
        if call.path == "/me":
            return self.user_info
        if call.path == "/token":
            token = jwt.encode({"alg": "RS256", "kid": "k"}, self.claims, self.signing_key)
            return {"access_token": "a", "token_type": "Bearer", "id_token": token}
        paths = {
            "authorization_endpoint": "a",
            "token_endpoint": "token",
            "jwks_uri": "keys",
            "userinfo_endpoint": "me",
        }
        return {"issuer": self.url} | {name: f"{self.url}/{path}" for name, path in paths.items()}

    def answer(self, client, **claims):
        """Starts a login, and returns the address to which the provider sends the browser back."""
        sent = dict(parse_qsl(urlsplit(client.get("/login/openid", follow_redirects=False).headers["location"]).query))
        assert sent["code_challenge_method"] == "S256"
        now = int(time.time())
        valid = {"iss": self.url, "aud": "site", "sub": "1", "iat": now, "exp": now + 60, "nonce": sent["nonce"]}
        self.claims = {name: value for name, value in (valid | ACCOUNTS["ana"] | claims).items() if value is not None}
        return f"/login/callback?code=c&state={sent['state']}"


@pytest.fixture(scope="module")
def keys():
    return [RSAKey.generate_key(2048, {"kid": "k"}) for _ in range(2)]


@pytest.fixture
def provider(project, serve, keys):
    provider = MockProvider(keys[0])
    provider.url = serve(provider).url
    use_provider(project, provider.url)
    return provider


@pytest.mark.parametrize(
    ("claims", "status"),
    [
        ({}, 303),
        ({"nonce": "another"}, 502),
        ({"nonce": None}, 502),
        ({"aud": "another"}, 502),
        ({"iss": "https://another.example.com"}, 502),
        ({"exp": 1}, 502),
        ({"email_verified": "false"}, 403),
        ({"email_verified": None}, 403),
        ({"email": "olga"}, 403),
    ],
)
def test_only_a_valid_token_with_a_verified_address_logs_in(project, provider, claims, status):
    client = visitor(project)
    assert client.get(provider.answer(client, **claims), follow_redirects=False).status_code == status
    assert is_logged_in(client) == (status == 303)


def test_a_token_signed_with_another_key_is_refused(project, provider, keys):
    client = visitor(project)
    provider.signing_key = keys[1]
    assert client.get(provider.answer(client)).status_code == 502


def test_an_answer_counts_only_in_the_browser_that_asked_for_it(project, provider):
    asker, other = visitor(project), visitor(project)
    provider.answer(other)
    callback = provider.answer(asker)
    assert other.get(callback).status_code == visitor(project).get(callback).status_code == 403
    assert not is_logged_in(other)


@pytest.mark.parametrize("user_info", [{"sub": "2", **ACCOUNTS["ana"]}, {"sub": "1", "email_verified": True}])
def test_user_info_about_somebody_or_something_else_verifies_nothing(project, provider, user_info):
    client = visitor(project)
    provider.user_info = user_info
    assert client.get(provider.answer(client, email_verified=None)).is_error
    assert not is_logged_in(client)


def test_the_claims_can_have_other_names(project, provider):
    use_provider(project, provider.url, verified_claim="xms_edov", groups_claim="roles")
    project.write("grants.yaml", "roles: [{role: view, groups: Sales, reason: Reports.}]")
    client = visitor(project)
    client.get(provider.answer(client, email_verified=None, xms_edov=True, roles="Sales"))
    assert client.get("/catalog/d/export").status_code == 200


@pytest.mark.parametrize(
    ("settings", "mistake"),
    [({"issuer": "http://login.example.com"}, "unencrypted"), ({"client_secret": "hunter2"}, "is a secret")],
)
def test_settings_that_would_expose_a_secret_are_mistakes(project, settings, mistake):
    use_provider(project, **{"issuer": "https://login.example.com"} | settings)
    with pytest.raises(InvalidConfig, match=mistake):
        ProjectConfig(project.root).validate()
