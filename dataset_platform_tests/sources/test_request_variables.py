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
def test_another_value_of_a_variable_does_not_go_on_from_the_old_cursor(project, accounts, monkeypatch, source):
    project.pulls("rest", {"load": {"key": ["id"]}}, cursor="n", **source)
    project.refreshes()
    monkeypatch.setenv("ACCOUNT", "south")
    project.refreshes()
    assert project.rows("id") == [(1,), (2,)]


def test_without_a_key_it_stops_but_a_secret_can_be_rotated(project, accounts, monkeypatch):
    project.pulls("rest", cursor="n", endpoint="/${ACCOUNT}/${SHOP_TOKEN}")
    project.refreshes()
    monkeypatch.setenv("SHOP_TOKEN", "second-token")
    assert not project.refreshes().changed
    monkeypatch.setenv("ACCOUNT", "south")
    assert "--full" in project.refresh_fails()


@pytest.mark.parametrize("source", [{"headers": {"Authorization": "Bearer hush"}}, {"params": {"api_key": "hush"}}])
def test_a_secret_in_a_datasets_file_is_refused_before_a_report_can_copy_it(project, accounts, source):
    project.pulls("rest", **source)
    with pytest.raises(ConfigError, match="is a secret") as error:
        project.refresh()
    assert "hush" not in str(error.value)
