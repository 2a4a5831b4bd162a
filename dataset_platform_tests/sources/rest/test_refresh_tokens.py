"""A rotating refresh token is spent once, is never lost, and shows nowhere."""

import signal
import threading
import time

import pytest
import yaml

from dataset_platform import open_project
from dataset_platform.sources.rest import token_store
from dataset_platform.storage.path import StoragePath
from dataset_platform_tests.servers.web import Reply

FIRST = "refresh-first"


class Provider:
    """Accepts each refresh token once, and only the latest access token. A second use revokes them all."""

    def __init__(self, serve):
        self.valid = {FIRST}
        self.spent = []
        self.lifetime = 3600
        self.rotates = True
        self.access_token = None
        self.before_spending = lambda: None
        self.after_spending = lambda: None
        self.url = serve(self.answer).url

    def answer(self, call):
        if call.path != "/token":
            is_valid = call.headers["Authorization"] == f"Bearer {self.access_token}"
            return [{"id": 1}] if is_valid else Reply({"error": call.headers["Authorization"]}, 401)
        if reply := self.before_spending():
            return reply
        token = call.form["refresh_token"]
        self.spent.append(token)
        if token not in self.valid:
            self.valid.clear()
            return Reply({"error": "invalid_grant", "token": token}, 400)
        self.access_token = f"access-{len(self.spent)}"
        grant = {"access_token": self.access_token, "expires_in": self.lifetime}
        if self.rotates:
            grant["refresh_token"] = f"refresh-{len(self.spent)}"
            self.valid = {grant["refresh_token"]}
        self.after_spending()
        return grant


@pytest.fixture
def provider(project, serve):
    provider = Provider(serve)
    project.write(".env", f"REFRESH={FIRST}\n")
    auth = {"type": "oauth2", "token_url": f"{provider.url}/token", "client_id": "app", "refresh_token": "${REFRESH}"}
    project.connect(type="rest", base_url=provider.url, auth=auth, timeout_seconds=20)
    project.pulls("rest", endpoint="/orders")
    return provider


def add_to_platform(project, **settings):
    project.write(
        "platform.yaml", yaml.safe_dump(yaml.safe_load((project.root / "platform.yaml").read_text()) | settings)
    )


def move_lake_to_s3(project, request):
    options = {name: value for name, value in vars(request.getfixturevalue("s3")).items() if name != "store"}
    add_to_platform(project, storage=f"s3://{options.pop('bucket')}/lake", storage_options=options)


@pytest.mark.parametrize(("rotates", "spent"), [(True, [FIRST, "refresh-1", "refresh-2"]), (False, [FIRST] * 3)])
def test_each_renewal_uses_the_latest_token(project, provider, rotates, spent):
    provider.rotates = rotates
    provider.lifetime = 0
    project.refreshes()
    provider.lifetime = 3600
    project.refreshes()
    project.refreshes()
    provider.access_token = "revoked"
    project.refreshes()
    assert provider.spent == spent


def test_a_newly_configured_token_wins_and_none_shows(project, provider):
    project.refreshes()
    project.dataset.backup("b")
    provider.access_token = "revoked"
    provider.valid = {"refresh-other"}
    message = project.refresh_fails()
    assert "set a new one" in message and "refresh-1" not in message
    project.write(".env", "REFRESH=refresh-other\n")
    provider.valid = {"refresh-other"}
    project.refreshes()
    assert provider.spent == [FIRST, "refresh-1", "refresh-other"]
    assert (project.holders_of("refresh-"), project.holders_of("access-")) == ([".env"], [])


def test_nothing_is_spent_unless_it_can_be_stored(project, provider, monkeypatch, pauses):
    update = StoragePath.update
    outcomes = iter([False, True, False, False, True])

    def unreliable(path, *arguments):
        if path.parent.name == "_tokens" and not next(outcomes):
            raise OSError(5, "Input/output error")
        update(path, *arguments)

    monkeypatch.setattr(StoragePath, "update", unreliable)
    assert (project.refresh().ok, provider.spent) == (False, [])
    project.refreshes()
    monkeypatch.undo()
    provider.access_token = "revoked"
    project.refreshes()
    assert provider.spent == [FIRST, "refresh-1"]


def test_a_busy_token_server_is_tried_again(project, provider, pauses):
    replies = [Reply("busy", 503)]
    provider.before_spending = lambda: replies and replies.pop()
    project.refreshes()
    assert (provider.spent, len(pauses)) == ([FIRST], 1)


@pytest.mark.slow
@pytest.mark.parametrize("lake", ["folder", pytest.param("s3", marks=pytest.mark.xdist_group("s3"))])
def test_threads_and_processes_spend_a_token_once(project, provider, request, lake):
    if lake == "s3":
        move_lake_to_s3(project, request)
    for name in "efgh":
        project.other(name).pulls("rest", endpoint="/orders")
    provider.before_spending = lambda: time.sleep(1)
    processes = [project.start("refresh", "d", "e", "f"), project.start("refresh", "g", "h")]
    outputs = [process.communicate(timeout=120) for process in processes]
    assert [process.returncode for process in processes] == [0, 0], outputs
    assert provider.spent == [FIRST]


@pytest.mark.slow
@pytest.mark.parametrize("lake", ["folder", pytest.param("s3", marks=pytest.mark.xdist_group("s3"))])
def test_the_claim_of_a_killed_process_is_taken_over_when_that_is_safe(project, provider, request, lake, monkeypatch):
    if lake == "s3":
        move_lake_to_s3(project, request)
    other = project.other("e")
    other.pulls("rest", endpoint="/orders")
    process = project.start("refresh", "d")
    provider.before_spending = lambda: process.kill() or Reply("busy", 503)
    process.communicate(timeout=120)
    provider.before_spending = lambda: None
    if lake == "s3":  # there, it might only be paused
        project.write(
            "platform.yaml", (project.root / "platform.yaml").read_text().replace("seconds: 20", "seconds: 1")
        )
        assert "another process is using its refresh token" in other.refresh().errors[0].message
        clock = type("Clock", (), {"time": lambda: time.time() + 700, "monotonic": time.monotonic})
        monkeypatch.setattr(token_store, "time", clock)
    other.refreshes()
    assert provider.spent == [FIRST]


@pytest.mark.slow
def test_an_interruption_during_the_exchange_loses_nothing(project, provider):
    started = threading.Event()
    provider.after_spending = lambda: started.set() or time.sleep(1.5)
    process = project.start("refresh", "d")
    assert started.wait(120)
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=120)
    provider.after_spending = lambda: None
    project.refreshes()
    assert provider.spent == [FIRST]


def test_a_development_environment_spends_only_a_token_of_its_own(project, provider):
    own = {"development": True, "connections": {"c": {"auth": {"refresh_token": "${DEV_REFRESH}"}}}}
    add_to_platform(project, environments={"dev": {}, "own": own})
    project.refreshes()

    def errors_in(environment):
        report = open_project(project.root, env=environment).dataset("d").refresh()
        return " ".join(error.message for error in report.errors)

    assert "token_rotation" in errors_in("dev")
    project.write(".env", f"DEV_REFRESH={FIRST}\n")
    assert "token_rotation" in errors_in("own")
    project.write(".env", "DEV_REFRESH=refresh-dev\n")
    provider.valid.add("refresh-dev")
    assert (errors_in("own"), provider.spent) == ("", [FIRST, "refresh-dev"])


@pytest.mark.parametrize("section", [{"development": False}, {"development": True, "allow": ["token_rotation"]}])
@pytest.mark.parametrize("rotates", [True, False])
def test_environments_share_only_a_token_that_does_not_rotate(project, provider, section, rotates):
    provider.rotates = rotates
    add_to_platform(project, environments={"other": section})
    project.refreshes()
    report = open_project(project.root, env="other").dataset("d").refresh()
    if rotates:
        assert "base has spent its refresh token" in report.errors[0].message
        assert provider.spent == [FIRST]
    else:
        assert report.ok
    project.refreshes()
