"""The deployment, with real PostgreSQL, Redis, SeaweedFS, Caddy and two Celery workers."""

import socket
import threading
from io import BytesIO
from zipfile import ZipFile

import dagster as dg
import psutil
import pytest
import yaml

from dataset_platform.config.project import ProjectConfig
from dataset_platform.store.reports.report_store import ReportStore
from dataset_platform_tests.deploy.stack import WORKERS, Stack
from dataset_platform_tests.dev import eventually
from dataset_platform_tests.servers.processes import HOST, server_folder

pytestmark = pytest.mark.xdist_group("s3")
LAUNCH = """mutation($id: String!) { launchRun(executionParams: {selector: {repositoryLocationName: "datasets",
  repositoryName: "__repository__", jobName: "load_datasets", assetSelection: [{path: [$id]}]}}) {
  __typename ... on LaunchRunSuccess { run { id } } } }"""
CANCEL = "mutation($id: String!) { terminateRun(runId: $id) { __typename } }"
ASSETS = "{ assetNodes { groupName } }"
IN_BUCKET = [f"file{number}" for number in range(18)]
IDS = list(range(1000))
CSV = "id\n" + "".join(f"{number}\n" for number in IDS)


class Shop:
    """An API of two pages. The first call for an endpoint's second page hangs, which holds its load half way."""

    def __init__(self):
        self.held, self.released = set(), threading.Event()

    def __call__(self, call):
        is_second = "after" in call.query
        if is_second and call.path not in self.held:
            self.held.add(call.path)
            self.released.wait()
        half = IDS[500:] if is_second else IDS[:500]
        return {"rows": [{"id": number} for number in half], "next": None if is_second else "500"}


@pytest.fixture
def shop(project, s3, serve):
    shop, options = Shop(), {name: value for name, value in vars(s3).items() if name != "bucket"}
    with socket.socket() as deaf:
        deaf.bind((HOST, 0))
        connections = {
            "landing": {"type": "s3", "bucket": s3.bucket, "poll_seconds": 5, **options},
            "down": {"type": "s3", "bucket": "b", **options, "endpoint": f"http://{HOST}:{deaf.getsockname()[1]}"},
            "shop": {"type": "rest", "base_url": serve(shop).url, "timeout_seconds": 600},
        }
        connections["down"]["retries"] = 0
        platform = {"storage": f"s3://{s3.bucket}/lake", "storage_options": options, "connections": connections}
        project.write("platform.yaml", yaml.safe_dump(platform | {"defaults": {"source": {"settle_seconds": 0}}}))
        for name in IN_BUCKET:
            project.other(name).declare(source={"connection": "landing", "path": f"in/{name}"})
        pages = {"path": "$.rows", "pagination": {"type": "cursor", "param": "after", "next_path": "$.next"}}
        for name in ("killed", "cancelled"):
            source = {"type": "rest", "connection": "shop", "endpoint": f"/{name}", **pages}
            project.other(name).declare(source=source, load={"mode": "append"})
        project.other("unreachable").declare(source={"connection": "down"})
        project.other("broken").declare("load: {mode: apend")
        yield shop
        shop.released.set()


@pytest.fixture
def stack(project, shop, postgres):
    with server_folder() as folder:  # a short path, for Dagster's sockets
        stack = Stack(folder, project.root, postgres.url)
        try:
            stack.start()
            yield stack
        finally:
            stack.stop()
            for log in sorted(folder.glob("*/log")):
                print(f"--- {log.parent.name}\n{stack.log(log.parent.name)[-4000:]}")


@pytest.fixture
def instance(stack, monkeypatch):
    for name, value in stack.variables.items():
        monkeypatch.setenv(name, value)
    with dg.DagsterInstance.from_config(str(stack.home("test"))) as instance:
        yield instance


def test_twenty_datasets_land_once_behind_the_proxy_while_a_worker_is_killed(project, s3, shop, stack, instance):
    def runs(status, **filters):
        return instance.get_runs(dg.RunsFilter(statuses=[dg.DagsterRunStatus[status]], **filters))

    def has_loaded(name):
        return ReportStore(lake / name).latest_change_id()

    lake = ProjectConfig(project.root).lake
    doomed = stack.graphql("olga", LAUNCH, id="killed")["run"]["id"]
    eventually(lambda: "/killed" in shop.held)
    for name in IN_BUCKET:
        s3.store.put(f"in/{name}/rows.csv", CSV.encode())
    project.drop("rows.csv", CSV)
    eventually(lambda: runs("SUCCESS") and all("received" in stack.log(worker) for worker in WORKERS))
    assert instance.event_log_storage.get_concurrency_info("dsp_killed").active_run_ids == {doomed}
    stack.kill(worker_of(doomed, stack, instance))

    only_operators_get_to_launch(stack)
    unwanted = stack.graphql("omar", LAUNCH, id="cancelled")["run"]["id"]
    eventually(lambda: runs("FAILURE", run_ids=[doomed]))
    eventually(lambda: "/cancelled" in shop.held, timeout_seconds=600)  # it queues behind all the others
    assert stack.graphql("omar", CANCEL, id=unwanted) == {"__typename": "TerminateRunSuccess"}
    eventually(lambda: runs("CANCELED", run_ids=[unwanted]))
    eventually(lambda: all(map(has_loaded, [*IN_BUCKET, "d"])))
    eventually(lambda: runs("SUCCESS", tags={"dagster/parent_run_id": doomed}))

    for name in [*IN_BUCKET, "d", "killed"]:
        dataset = project.other(name).dataset
        assert (sorted(dataset.scan().collect()["id"]), len(dataset.batches())) == (IDS, 1), name
    assert [report.status for report in project.other("killed").dataset.history()] == ["success", "failure"]
    assert not instance.event_log_storage.get_concurrency_info("dsp_killed").active_run_ids
    assert not instance.get_runs(dg.RunsFilter(tags={"dagster/parent_run_id": unwanted}))
    assert not has_loaded("cancelled")
    assert {run.tags["dagster/will_retry"] for run in runs("FAILURE", tags={"dsp/dataset": "unreachable"})} >= {"false"}
    assert not [path for path in stack.folder.glob("*/storage/**/*") if path.is_file()]
    the_api_takes_its_own_keys(project, stack)


def worker_of(run_id, stack, instance):
    message = next(entry.message for entry in instance.all_logs(run_id) if "Started process for run" in entry.message)
    parent = psutil.Process(int("".join(filter(str.isdigit, message)))).ppid()
    return next(worker for worker in WORKERS if stack.processes[worker].pid == parent)


def only_operators_get_to_launch(stack):
    graphql, launch = f"{stack.ui}/graphql", {"query": LAUNCH, "variables": {"id": "d"}}
    assert stack.call(stack.ui).status_code == stack.call(graphql, json=launch).status_code == 401
    assert stack.call(graphql, "olga", launch, password="wrong").status_code == 401
    assert stack.call(graphql, "olga", launch, {"Origin": stack.public}).status_code == 403
    assert stack.call(graphql, "olga", headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403
    assert stack.graphql("vera", LAUNCH, id="d") == {"__typename": "UnauthorizedError"}
    assert stack.call(f"{stack.ui}/report_asset_materialization/d", "vera", {"description": "x"}).status_code == 403
    groups = [asset["groupName"] for asset in stack.graphql("vera", ASSETS)]
    assert (groups.count("default"), groups.count("invalid")) == (22, 1)


def the_api_takes_its_own_keys(project, stack):
    key = project.dsp_json("keys", "create", "bi", "--dataset", "d")["key"]
    link = project.dsp_json("links", "create", "d")["url"]
    rows, bearer = f"{stack.public}/datasets/d/rows", {"Authorization": f"Bearer {key}"}
    assert stack.call(rows).status_code == stack.call(rows, "olga").status_code == 401
    assert stack.call(rows, headers=bearer).ok
    assert stack.call(f"{stack.public}/graphql", headers=bearer).status_code == 404
    feed = stack.call(f"{stack.public}/odata/d", "anyone", password=key).json()
    assert feed["@odata.context"].startswith(f"{stack.public}/odata/d/")
    assert link.startswith(stack.public)
    assert len(ZipFile(BytesIO(stack.call(link).content)).read("d.csv").splitlines()) == 1 + len(IDS)
    stack.kill("api")
    assert stack.call(link).status_code == 502
    eventually(lambda: "http.log.error" in stack.log("proxy"))
    log = stack.log("proxy")
    assert '"user_id":"vera"' in log and link.rpartition("/")[2] not in log and key not in log
