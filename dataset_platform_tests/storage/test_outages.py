"""The store fails, answers oddly or loses an answer, and a real process is stopped."""

import json
import signal
import subprocess
import sys

import pytest
import yaml

from dataset_platform.config.project import ProjectConfig
from dataset_platform.storage import object_store
from dataset_platform_tests.projects import Sandbox, holds
from dataset_platform_tests.servers.proxy import LOSE_ANSWER, Pause, proxy_for
from dataset_platform_tests.servers.s3 import storage_settings

pytestmark = pytest.mark.xdist_group("s3")


def store_at(project, settings):
    platform = yaml.safe_load((project.root / "platform.yaml").read_text())
    project.write("platform.yaml", yaml.safe_dump(platform | settings))


@pytest.fixture
def proxy(project, s3):
    with proxy_for(s3.endpoint) as proxy:
        store_at(project, storage_settings(s3, "lake", proxy.endpoint))
        yield proxy


@pytest.fixture
def direct(tmp_path, s3):
    """Another machine, which reaches the same lake without the proxy."""
    other = Sandbox(tmp_path / "other")
    store_at(other, storage_settings(s3, "lake"))
    return other


def dsp_with(project, setting, *arguments):
    """Runs `dsp` with another value for one of the retry settings."""
    script = f"from dataset_platform.storage import object_store; object_store.{setting}\n"
    script += "from dataset_platform.cli.main import main; main()"
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.run(command, cwd=project.root, capture_output=True, text=True, timeout=120)


def ids(project):
    return sorted(project.dataset.scan().collect()["id"])


def statuses(project):
    return [report.status for report in project.dataset.history()]


@pytest.mark.slow
def test_a_load_that_is_stopped_at_its_commit_during_an_erasure_still_lands(project, proxy, direct, monkeypatch):
    direct.loads("id,name\n1,Jo Doe\n")
    project.drop("b.csv", "id,name\n2,Al\n")
    proxy.intercept = pause = Pause(lambda _number, request: request.is_commit)
    load = project.start("refresh", "d", "--json")
    try:
        assert pause.reached.wait(60)
        load.send_signal(signal.SIGSTOP)
        monkeypatch.setattr(object_store, "LEASE_SECONDS", 3)
        direct.loads({"c.csv": "id,name\n3,Bo\n"})
        assert direct.dataset.erase("name = 'Jo Doe'").ok
    finally:
        pause.resumed.set()
        load.send_signal(signal.SIGCONT)
    assert json.loads(load.communicate(timeout=120)[0])["status"] == "success"
    assert ids(direct) == [2, 3]
    assert [path.name for path in project.dropzone.glob("processed/*")] == ["b.csv"]
    assert not [path for path in ProjectConfig(direct.root).lake.list_files() if holds(path.read_bytes(), "Jo Doe")]


@pytest.mark.slow
def test_every_library_outlasts_many_failures_of_one_request(project, proxy, direct):
    """Each client gives up after 10 retries by itself."""
    project.declare(load={"key": "id"})
    direct.loads("id,v\n1,a\n")
    failures = {"commit": 0, "log": 0, "data": 0}

    def fail(request):
        reads = request.method == "GET" and "?" not in request.path
        kinds = {
            "commit": request.is_commit,
            "log": reads and "_last_checkpoint" in request.path,
            "data": reads and "/part-" in request.path,
        }
        for kind in filter(kinds.get, kinds):
            if failures[kind] < 12:
                failures[kind] += 1
                return 503
        return None

    proxy.intercept = fail
    file = project.write("b.csv", "id,v\n1,b\n2,b\n")
    assert dsp_with(project, "MAX_BACKOFF_MILLISECONDS = 150", "load", "d", file).returncode == 0
    assert failures == {"commit": 12, "log": 12, "data": 12}
    assert (ids(direct), statuses(direct)) == ([1, 2], ["success", "success"])


@pytest.mark.slow
@pytest.mark.parametrize("fault", [LOSE_ANSWER, 409, 500])
def test_each_conditional_put_may_fail_once_and_the_load_lands_once(project, proxy, direct, fault):
    direct.loads("id\n1\n")
    failed = set()

    def fail_once(request):
        if {"if-match", "if-none-match"} & request.headers.keys() and request.path not in failed:
            failed.add(request.path)
            return fault
        return None

    proxy.intercept = fail_once
    assert project.dsp_json("load", "d", project.write("b.csv", "id\n2\n"), "--force")["version"] == 1
    assert any("_delta_log" in path for path in failed)
    assert (ids(direct), statuses(direct)) == ([1, 2], ["success", "success"])


@pytest.mark.slow
@pytest.mark.parametrize("has_landed", [True, False])
def test_after_an_outage_that_outlasts_the_retries_the_log_decides(project, proxy, direct, monkeypatch, has_landed):
    direct.loads("id\n1\n")
    project.drop("b.csv", "id\n2\n")
    outage = []

    def fail_from_the_commit_on(request):
        if request.is_commit and not outage:
            outage.append(request)
            return LOSE_ANSWER if has_landed else 503
        return 503 if outage else None

    proxy.intercept = fail_from_the_commit_on
    done = dsp_with(project, "MAX_RETRIES = 0", "refresh", "d")
    assert (done.returncode, "It may have committed" in done.stdout + done.stderr) == (1, True)
    assert (project.dropzone / "b.csv").exists()

    proxy.intercept = lambda request: None
    monkeypatch.setattr(object_store, "LEASE_SECONDS", 3)
    direct.loads({"b.csv": "id\n2\n"})
    direct.refresh()
    assert ids(direct) == [1, 2]
    assert statuses(direct)[-2] == ("success" if has_landed else "failure")


def test_azure_never_leaves_a_copy_to_the_server(project, azure):
    """Its Copy Blob may answer while the copy is pending, and the source is deleted next."""
    azure.store.put("in/a.csv", b"id\n1\n", attributes={"Content-Type": "text/csv"})
    requests = []
    with proxy_for(azure.endpoint) as proxy:
        proxy.intercept = requests.append
        access = {"endpoint": proxy.endpoint, "account": azure.account, "account_key": azure.account_key}
        store_at(project, {"storage": f"az://{azure.container}/lake", "storage_options": access})
        project.connect(type="azure", container=azure.container, **access)
        project.declare(source={"connection": "c", "path": "in", "after": "move"})
        for command in (["refresh", "d"], ["backup", "create", "d", "b"], ["rename", "d", "e"]):
            project.dsp(*command)
        assert project.dsp_json("backup", "list", "e")[0]["rows"] == 1
    assert not [request for request in requests if "x-ms-copy-source" in request.headers]
    moved = azure.store.get("in/processed/a.csv")
    assert (moved.attributes["Content-Type"], bytes(moved.bytes())) == ("text/csv", b"id\n1\n")


def test_a_report_that_is_saved_after_an_erasure_quotes_no_erased_value(project, proxy, direct, monkeypatch):
    for machine in (project, direct):
        machine.declare(load={"on_invalid": "quarantine"}, columns={"phone": {"type": "long"}})
    project.drop("a.csv", "name,phone\nJo,1\nJo,555-SECRET\nAl,2\n")
    proxy.intercept = pause = Pause(lambda _number, request: request.method == "PUT" and "/_reports/2" in request.path)
    load = project.start("refresh", "d")
    try:
        assert pause.reached.wait(60)
        monkeypatch.setattr(object_store, "_has_expired", lambda meta: True)
        assert direct.dataset.erase("name = 'Jo'").ok
    finally:
        pause.resumed.set()
    load.communicate(timeout=120)
    assert statuses(direct) == ["success", "warning"]
    assert not [path.key for path in ProjectConfig(direct.root).lake.list_files() if holds(path.read_bytes(), "SECRET")]
