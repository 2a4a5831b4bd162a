import random
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest
import requests
from odata import ODataService

from dataset_platform.catalog import numbered_table
from dataset_platform.server.odata import feed, table
from dataset_platform.store.snapshot import Snapshot
from dataset_platform_tests.projects import Sandbox
from dataset_platform_tests.server.clients import client_of, new_key, running
from dataset_platform_tests.server.odata import reading
from dataset_platform_tests.server.odata.reading import get, ids, reader, refusal

NAN = float("nan")


def numbered(first, last):
    return pl.DataFrame({"id": range(first, last + 1)})


@pytest.mark.slow
def test_an_independent_client_reads_one_version_while_loads_commit(project):
    project.declare(external_label="Orders", load={"key": ["id"]})
    project.loads(numbered(1, 2000).with_columns(state=pl.lit("old")))
    session = requests.Session()
    session.trust_env, session.auth = False, ("anyone", new_key(project))
    session.headers["Prefer"] = "odata.maxpagesize=150"
    with running(project) as url, ThreadPoolExecutor() as pool:
        service = ODataService(f"{url}/odata/d", session=session, reflect_entities=True, quiet_progress=True)
        orders = service.entities["Orders"]
        read = []
        for order in service.query(orders):
            read.append((order.id, order.state))
            if len(read) == 200:
                load = pool.submit(project.loads, numbered(1, 2500).with_columns(state=pl.lit("new"), more=1))
            if len(read) == 1000:
                assert load.result().changed
        assert sorted(read) == [(number, "old") for number in range(1, 2001)]

        query = service.query(orders).filter(orders.state == "new").filter(orders.id > 2100)
        assert [order.id for order in query.order_by(orders.id.desc())] == list(range(2500, 2100, -1))
        assert query.count() == 400


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    project, chance = Sandbox(tmp_path_factory.mktemp("paging")), random.Random(1)
    frame = numbered(1, 30).with_columns(
        x=pl.Series(chance.choices([None, NAN, 0.0, -0.0, 1.5, float("inf")], k=30)),
        s=pl.Series(chance.choices([None, "a", "B", "é"], k=30)),
        ok=pl.Series(chance.choices([None, True, False], k=30)),
    )
    for part in frame.iter_slices(10):
        project.loads(part)
    return reader(project), frame.rows(named=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("orderby", "options"),
    [
        *((orderby, {}) for orderby in (None, "x", "x desc", "s desc,x", "ok,s asc", "_row desc")),
        *((orderby, {"filter": "id mod 3 ne 0", "skip": 8, "top": 10}) for orderby in (None, "s desc,x")),
        *((orderby, {"skip": 13}) for orderby in (None, "x desc")),
    ],
)
def test_pages_hold_each_row_once_and_in_order(mixed, monkeypatch, orderby, options):
    monkeypatch.setattr(numbered_table, "RANGE_ROWS", 7)
    monkeypatch.setattr(numbered_table, "MAX_SKIP_PER_PASS", 5)
    client, stored = mixed
    expected = [row | {"_row": row["id"]} for row in stored if "filter" not in options or row["id"] % 3]
    for name, *way in map(str.split, reversed(orderby.split(",") if orderby else [])):
        expected.sort(key=lambda row: rank(row[name]), reverse=way == ["desc"])
    expected = [row["id"] for row in expected][options.get("skip", 0) :][: options.get("top")]
    assert ids(client, size=4, select="id", **options, **({"orderby": orderby} if orderby else {})) == expected


def rank(value):
    return (0, 0) if value is None else (2, 0) if value != value else (1, value)


def test_the_preferred_size_and_the_count_hold_for_every_page(mixed):
    client, _ = mixed
    first = get(client, size=15, count="true")
    assert first.headers["preference-applied"] == "odata.maxpagesize=15"
    assert [(len(page["value"]), page["@odata.count"]) for page in reading.pages(client, first)] == [(15, 30)] * 2
    assert get(client, size=10**9).headers["preference-applied"] == f"odata.maxpagesize={feed.MAX_PAGE_ROWS}"
    assert ids(client, skip=2**63) == ids(client, skip=30, orderby="id") == []


@pytest.mark.parametrize("way", ["asc", "desc", None])
def test_a_page_ends_early_when_its_rows_are_big(mixed, monkeypatch, way):
    monkeypatch.setattr(table, "PAGE_BYTES", 200)
    client, options = mixed[0], {"orderby": f"id {way}"} if way else {}
    assert 1 < len(get(client, **options).json()["value"]) < 7
    assert ids(client, **options) == sorted(range(1, 31), reverse=way == "desc")


@pytest.mark.parametrize("options", [{}, {"filter": "id gt 0"}])
def test_a_later_page_opens_no_earlier_file(project, options):
    project.loads(numbered(1, 3))
    (early,) = Snapshot(project.table_folder).files
    project.loads(numbered(4, 6))
    client = reader(project)
    link = get(client, size=4, **options).json()["@odata.nextLink"]
    (project.table / early.name).unlink()
    assert [row["id"] for row in client.get(link).json()["value"]] == [5, 6]
    assert "storage" in refusal(get(client), 503)


@pytest.fixture
def begun(project):
    project.declare(keep={"undo": "1h"})
    project.loads(numbered(1, 40))
    client = reader(project)
    return client, get(client, size=1, filter="id gt 0").json()["@odata.nextLink"]


def test_a_link_cannot_be_altered_or_passed_on(project, begun):
    other = project.other("e")
    other.declare()
    other.loads(numbered(1, 3))
    client = client_of(project, new_key(project, datasets=["d", "e"]))
    link = get(client, size=1, filter="id gt 0").json()["@odata.nextLink"]
    start, _, token = link.rpartition("=")
    later = client.get(link).json()["@odata.nextLink"].rpartition("=")[2]
    spliced = f"{start}={later.partition('.')[0]}.{token.partition('.')[2]}"
    for altered in (link.replace("/d/d", "/e/e"), link.replace("gt", "ne"), f"{link}&$select=id", spliced, begun[1]):
        assert "unchanged" in refusal(client.get(altered))
    assert "first page" in refusal(client.get(f"{link}&$skip=1"))


def test_undone_rows_can_be_read_only_by_a_read_that_goes_on(project, begun, wait):
    client, link = begun
    assert project.dataset.undo().ok and ids(client) == []
    first = link
    for number in range(2, 16):
        wait(25 / 1440)
        page = client.get(link).json()
        link = page["@odata.nextLink"]
        assert page["value"][0]["id"] == number
        assert number == 2 or "30 minutes" in refusal(client.get(first), 410)
    wait(25 / 1440)
    assert "6 hours" in refusal(client.get(link), 410)


def test_an_erasure_ends_a_read_at_once(project, begun):
    assert project.dataset.erase("id = 2").ok
    assert "erased" in refusal(begun[0].get(begun[1]), 410)


def test_a_version_that_was_cleaned_up_is_gone(project, begun, wait):
    client, link = begun
    project.loads(numbered(1, 2), mode="replace")
    for _ in range(4):
        wait(20 / 1440)
        link = client.get(link).json()["@odata.nextLink"]
    assert project.dataset.maintain().ok
    assert "cleaned up" in refusal(client.get(link), 410)


def test_a_version_whose_files_another_tool_deleted_is_gone(project, begun):
    (old,) = Snapshot(project.table_folder).files
    project.loads(numbered(1, 2), mode="replace")
    (project.table / old.name).unlink()
    assert "cleaned up" in refusal(begun[0].get(begun[1]), 410)
