import pytest

from dataset_platform import ConfigError

ACCOUNTS = {"north": [{"id": 1, "n": 9000}], "south": [{"id": 2, "n": 5}]}


@pytest.fixture
def accounts(project, serve, monkeypatch):
    server = serve(lambda call: ACCOUNTS["north" if "north" in call.target else "south"])
    project.connect(type="rest", base_url=server.url)
    monkeypatch.setenv("ACCOUNT", "north")
    monkeypatch.setenv("SHOP_TOKEN", "first-token")


@pytest.mark.parametrize("source", [{"endpoint": "/${ACCOUNT}/orders"}, {"params": {"account": "${ACCOUNT}"}}])
def test_another_value_of_a_variable_does_not_continue_from_the_old_cursor(project, accounts, monkeypatch, source):
    project.pulls("rest", {"load": {"key": ["id"]}}, cursor="n", **source)
    project.refreshes()
    monkeypatch.setenv("ACCOUNT", "south")
    project.refreshes()
    assert project.rows("id") == [(1,), (2,)]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["project_key", "projectKey", "assignee", "author", "keyword", "token_type"])
def test_a_name_that_only_resembles_a_secrets_is_no_secret(project, accounts, monkeypatch, name):
    project.pulls("rest", {"load": {"key": ["id"]}}, cursor="n", params={name: f"${{{name.upper()}}}"})
    for account in ACCOUNTS:
        monkeypatch.setenv(name.upper(), account)
        project.refreshes()
    assert project.rows("id") == [(1,), (2,)]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["key", "apiKey", "X-Api-Key", "access_token", "client_secret", "sig", "db_pass"])
def test_the_value_of_a_secret_parameter_can_be_rotated(project, accounts, monkeypatch, name):
    project.pulls("rest", cursor="n", params={name: "${LOGIN}"})
    monkeypatch.setenv("LOGIN", "first-login")
    project.refreshes()
    monkeypatch.setenv("LOGIN", "second-login")
    assert not project.refreshes().changed


def test_without_a_key_it_stops_but_a_secret_can_be_rotated(project, accounts, monkeypatch):
    project.pulls("rest", cursor="n", endpoint="/${ACCOUNT}/${SHOP_TOKEN}")
    project.refreshes()
    monkeypatch.setenv("SHOP_TOKEN", "second-token")
    assert not project.refreshes().changed
    monkeypatch.setenv("ACCOUNT", "south")
    assert "pass full=True" in project.refresh_fails()


@pytest.mark.parametrize("source", [{"headers": {"Authorization": "Bearer hush"}}, {"params": {"api_key": "hush"}}])
def test_a_secret_in_a_datasets_file_is_refused_before_a_report_can_copy_it(project, accounts, source):
    project.pulls("rest", **source)
    with pytest.raises(ConfigError, match="is a secret") as error:
        project.refresh()
    assert "hush" not in str(error.value)
