"""Counts real requests through a proxy, so those of deltalake and Polars too."""

import polars as pl
import pytest
import yaml
from deltalake import DeltaTable

from dataset_platform.config.project import ProjectConfig
from dataset_platform.store.delta import delta_log
from dataset_platform.store.ledger import ledger
from dataset_platform.store.snapshot import Snapshot
from dataset_platform_tests.servers.proxy import proxy_for
from dataset_platform_tests.servers.s3 import storage_settings

pytestmark = pytest.mark.xdist_group("s3")
CYCLE = [49, 39, 40, 41, 46]
"""The first load also sums up the five reports before it, and the last writes a checkpoint."""


@pytest.fixture
def requests(project, s3):
    with proxy_for(s3.endpoint) as proxy:
        project.write("platform.yaml", yaml.safe_dump(storage_settings(s3, "lake", proxy.endpoint)))
        seen = []
        proxy.intercept = seen.append
        yield seen


def test_the_requests_of_a_load_do_not_grow_with_the_history(project, requests):
    counts = []
    for number in range(21):
        dataset = project.dataset
        path = project.write(f"in/{number}.csv", f"id\n{number}\n")
        requests.clear()
        assert dataset.load(path).table_rows == number + 1
        counts.append(len(requests))
    assert counts[11:] == CYCLE * 2, "\n".join(map(str, requests))
    listings = [request.path for request in requests if request.is_listing and "_delta_log" in request.path]
    assert listings and all("start-after" in path for path in listings)

    folder = ProjectConfig(project.root).lake / "d"
    table = DeltaTable(folder.as_uri(), storage_options=folder.storage.deltalake_options())
    assert (table.version(), table.count()) == (20, 21)
    assert table.transaction_version(delta_log.APP_ID) == Snapshot(folder).ledger.state.pointer
    assert [Snapshot(folder, version).scan().select(pl.len()).collect().item() for version in (3, 5, 7)] == [4, 6, 8]


def test_a_wrong_last_checkpoint_hides_no_version(project, requests, monkeypatch):
    monkeypatch.setattr(delta_log, "OBJECT_STORE_CHECKPOINT_INTERVAL", 2)
    monkeypatch.setattr(ledger, "MIN_OBJECT_STORE_SEGMENT_ENTRIES", 2)
    for number in range(5):
        project.loads({f"{number}.csv": f"id\n{number}\n"})
    folder = ProjectConfig(project.root).lake / "d"
    for text in (b'{"version": 2, "size": 1}', b'{"version": 3, "size": 1}', b'{"version": 99, "size": 1}', b"{"):
        (folder / delta_log.LOG_FOLDER / delta_log.LAST_CHECKPOINT).write_bytes(text)
        snapshot = Snapshot(folder)
        assert (delta_log.latest_version(folder), snapshot.version, snapshot.row_count) == (4, 4, 5)
        assert snapshot.ledger.entries().collect()["name"].to_list() == [f"{number}.csv" for number in range(5)]
