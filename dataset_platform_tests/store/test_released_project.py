"""A project that version 0.3.0 left with every kind of stored state goes on working.

Never make its archive again. The file make.sh inside it tells how it was made.
"""

import sqlite3
import tarfile
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import pytest

from dataset_platform.config.project import ProjectConfig
from dataset_platform.loading.context import settings_fingerprint
from dataset_platform.sinks.target import SinkTarget
from dataset_platform.sources.derived.fingerprint import source_fingerprint
from dataset_platform.sources.derived.upstream_status import UpstreamStatus
from dataset_platform.sources.pulls.fingerprints import origin_fingerprint
from dataset_platform.store.ledger.fingerprints import config_fingerprint, pull_scope_fingerprint
from dataset_platform.store.snapshot import Snapshot
from dataset_platform_tests.projects import holds
from dataset_platform_tests.server.clients import client_of, upload

ROW_COUNTS = {
    "addresses": 3,
    "events": 4,
    "first_visits": 3,
    "large_events": 3,
    "orders": 3,
    "people": 3,
    "people_masked": 3,
    "prices": 3,
}
SINKS = [("events", "log"), ("people", "copy"), ("people", "masked")]


@pytest.fixture
def released(project):
    (project.root / "datasets/d.yaml").unlink()
    with tarfile.open(Path(__file__).with_name("format_1_every_state.tar.gz")) as archive:
        archive.extractall(project.root, filter="data")
    return project


def run_sql(project, database, statement):
    with closing(sqlite3.connect(project.root / database)) as connection, connection:
        return connection.execute(statement).fetchall()


def batch_numbers(project):
    return {name: [batch.number for batch in project.other(name).dataset.batches()] for name in ROW_COUNTS}


def test_the_stored_fingerprints_keep_their_values(released):
    project = ProjectConfig(released.root)
    datasets = {dataset.id: dataset for dataset in project.validate()}
    configs = {name: dataset.config for name, dataset in datasets.items()}
    assert {name: (config_fingerprint(c), settings_fingerprint(c, {})) for name, c in configs.items()} == {
        "addresses": ("3814c4cf21798b52", "b63c3fb69260b467"),
        "events": ("5b8c9be99d8d8080", "41b0ddfb61b1edfe"),
        "first_visits": ("9a5dd4ff3cb8cbf7", "47dfb98a03404837"),
        "large_events": ("ca916e7d6d4b9659", "12e788f48977b76c"),
        "orders": ("8b19c4fc1b96177b", "42da533833062c44"),
        "people": ("c9c998f2989b68ac", "e857bdeb7d42e165"),
        "people_masked": ("5a96b94c000681ec", "c2f091e498c0a745"),
        "prices": ("6e7bd6582722b154", "bbee625e0a93dea5"),
    }
    assert source_fingerprint(datasets["large_events"]) == "d956e537dd353b9e"
    assert source_fingerprint(datasets["people_masked"]) == "b866807e43052999"
    sink_scopes = [SinkTarget(datasets[name], sink).settings_fingerprint for name, sink in SINKS]
    assert sink_scopes == ["88a2c1e0fe5e4482", "618e20df363ccdff", "66fac03266f57d07"]
    shop = project.connection("shop")
    assert pull_scope_fingerprint(configs["orders"].source, shop) == "4050fd04df35b781"
    assert origin_fingerprint(shop, project.root) == "2342ccf1e7ee2ef1"


@pytest.mark.slow
def test_nothing_loads_twice_and_nothing_is_rebuilt(released):
    before = batch_numbers(released)
    project = ProjectConfig(released.root)
    for dataset in map(project.dataset, ("large_events", "people_masked")):
        assert not UpstreamStatus(dataset, Snapshot(dataset.table_folder)).is_due({})
    for name, sink in SINKS:
        assert not SinkTarget(project.dataset(name), sink).is_behind(Snapshot(project.dataset(name).table_folder))

    assert not any(released.other(name).refresh().changed for name in ROW_COUNTS)
    latest_files = {"events": "e3", "people": "february", "first_visits": "v2", "addresses": "addresses_20260201"}
    for name, file in latest_files.items():
        report = released.other(name).dataset.load(released.root / f"in/{file}.csv")
        assert [file.status for file in report.files] == ["skipped"]
    for name, sink in SINKS:
        report = released.other(name).dataset.push(sink)
        assert (report.status, report.rows.inserted, report.rows.updated, report.rows.deleted) == ("success", 0, 0, 0)

    assert batch_numbers(released) == before
    assert {name: released.other(name).frame().height for name in ROW_COUNTS} == ROW_COUNTS


def test_new_rows_continue_from_the_stored_positions(released):
    events, large_events, orders = map(released.other, ("events", "large_events", "orders"))
    events.drop("e4.csv", "id,kind,amount\n7,gift-cards,70\n")
    assert events.refreshes().files[0].batch == 4
    assert large_events.refreshes().rows.read == 1
    assert large_events.rows("id", "kind") == [(2, "add to cart"), (3, "check out"), (6, "page view"), (7, "gift card")]
    assert events.dataset.push("log").rows.inserted == 1

    run_sql(released, "shop.db", "insert into orders values (4, 40, '2026-01-04 10:00:00')")
    report = orders.refreshes()
    assert (report.rows.inserted, report.rows.updated) == (1, 0)
    assert orders.rows("id", "total") == [(1, 10), (2, 25), (3, 30), (4, 40)]

    released.write("inbox/prices/thursday.csv", "sku,price\na,2.00\nb,2.50\n")
    assert released.other("prices").refreshes().table_rows == 2
    released.other("addresses").loads({"addresses_20260301.csv": "id,city\n1,Nice\n"})
    assert released.other("addresses").frame().filter(id=1).sort("valid_from")["city"].to_list() == [
        "Lyon",
        "Paris",
        "Nice",
    ]


def test_undo_takes_back_the_latest_load_in_every_mode(released):
    expected = {
        "events": (("id",), [(1,), (2,), (3,)]),
        "prices": (("price",), [(Decimal("1.50"),), (Decimal("2.50"),)]),
        "people": (("id", "city"), [(1, "Lyon"), (2, "Lille")]),
        "first_visits": (("page",), [("home",), ("shop",)]),
        "addresses": (("city", "valid_to"), [("Lille", None), ("Lyon", None)]),
        "orders": (("total",), [(10,), (20,)]),
        "large_events": (("id",), [(2,)]),
    }
    for name, (columns, rows) in expected.items():
        assert released.other(name).dataset.undo().ok
        assert released.other(name).rows(*columns) == rows
    released.other("orders").refreshes()
    assert released.other("orders").rows("total") == [(10,), (25,), (30,)]


def test_reload_gives_the_same_rows_and_no_erased_one(released):
    for name in ("events", "prices", "people", "first_visits", "addresses", "orders"):
        dataset = released.other(name)
        before = dataset.rows()
        assert dataset.dataset.reload().status != "failure"
        assert dataset.rows() == before
    quarantined = released.other("events").dataset.rejects().select("file", "line", "value")
    assert quarantined.collect().rows() == [("e2.csv", 3, "oops")]


def test_rollback_returns_to_the_backups(released):
    assert released.other("events").dataset.rollback("first").ok
    assert released.other("events").rows("id") == [(1,), (2,)]
    assert released.other("people").dataset.rollback("before_erasure").ok
    assert released.other("people").rows("id", "city") == [(1, "Lyon"), (2, "Lille")]


@pytest.mark.slow
def test_maintenance_keeps_what_undo_needs_and_an_erasure_clears_the_lake(released):
    assert all(released.other(name).dataset.maintain().ok for name in ROW_COUNTS)
    assert released.other("events").dataset.undo().ok
    assert released.other("people").dataset.erase("email = 'dan@example.com'").ok
    assert not [path for path in released.holders_of("dan@example.com") if path.startswith("lake")]
    assert released.other("people_masked").rows("id") == [(1,), (2,)]


def test_the_keys_and_the_link_still_open_their_datasets(released):
    def secret(name):
        return (released.root / name).read_text().strip()

    assert client_of(released, secret("reader.key")).get("/datasets/people/rows").json()["total"] == 3
    sent = upload(client_of(released, secret("sender.key")), "id,kind,amount\n8,view,1\n", dataset="events")
    assert sent.status_code == 200
    assert released.other("events").frame().height == 5
    assert holds(client_of(released).get(secret("board.link")).content, "1.75")


@pytest.mark.slow
def test_the_masking_job_is_not_repeated_and_rolls_back(released):
    masked = run_sql(released, "staging.db", "select email from members")
    released.dsp("mask", "staging", "scrub", "--yes")
    assert run_sql(released, "staging.db", "select email from members") == masked
    released.dsp("backup", "delete", "staging", "backup-staging-scrub-2", "--yes")
    released.dsp("rollback", "staging", "backup-staging-scrub-1", "--yes")
    assert run_sql(released, "staging.db", "select email from members") == [("ann@example.com",), ("bob@example.com",)]
