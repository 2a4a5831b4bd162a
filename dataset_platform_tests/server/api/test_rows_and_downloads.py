"""The catalog, pages of rows, downloads and share links."""

import io
import json
import sqlite3
import zipfile
from datetime import timedelta

import polars as pl
import pytest

from dataset_platform.config.project import ProjectConfig
from dataset_platform.lifecycle import drop_rename
from dataset_platform.loading.request import user_trigger
from dataset_platform_tests.server.clients import ADMIN, bearer, calls_of, client_of, keys_of, new_key
from dataset_platform_tests.storage.test_object_store import lake  # noqa: F401


@pytest.fixture
def client(project):
    return client_of(project, new_key(project))


def numbers(first, last):
    return "id\n" + "".join(f"{n}\n" for n in range(first, last + 1))


def unzipped(answer) -> str:
    with zipfile.ZipFile(io.BytesIO(answer.content)) as archive:
        (name,) = archive.namelist()
        return archive.read(name).decode()


def test_the_catalog_and_the_schema_have_the_yamls_words(project, client):
    project.loads("ID,Net Amount\n1,2.5\n")
    columns = {"net_amount": {"description": "Before tax"}, "due": {"type": "date"}}
    project.declare(name="Orders", external_label="Sales", columns=columns)
    (listed,) = client.get("/datasets").json()["datasets"]
    assert (listed["id"], listed["name"], listed["rows"], listed["modes"]) == ("d", "Sales", 1, [])
    described = client.get("/datasets/d/schema").json()["columns"]
    assert [(c["name"], c["type"], c["label"], c["description"]) for c in described] == [
        ("id", "long", "ID", None),
        ("net_amount", "double", "Net Amount", "Before tax"),
        ("due", "date", "due", None),
    ]


def test_before_the_first_load_there_are_no_rows_and_no_file(client):
    assert client.get("/datasets/d/rows").json() == {"version": -1, "total": 0, "next": None, "rows": []}
    assert client.get("/datasets/d/download").status_code == 409


@pytest.mark.slow
@pytest.mark.parametrize("limit", [3, 5, 10])
def test_pages_are_of_one_version_whatever_loads_meanwhile(project, client, limit):
    for first, last in [(1, 4), (5, 5), (6, 10)]:
        project.loads(numbers(first, last))
    url, seen = f"/datasets/d/rows?limit={limit}&columns=_batch,id", []
    while url:
        page = client.get(url).json()
        assert page["total"] == 10 and 0 < len(page["rows"]) <= limit and list(page["rows"][0]) == ["_batch", "id"]
        url, seen = page["next"], seen + [row["id"] for row in page["rows"]]
        project.loads(numbers(100, 100 + len(seen)), mode="replace")
    assert seen == list(range(1, 11))


def test_a_page_of_short_rows_is_full(project, client):
    project.loads(numbers(1, 2000))
    first = client.get("/datasets/d/rows?limit=1500").json()
    last = client.get(first["next"]).json()
    assert (len(first["rows"]), last["next"]) == (1500, None)
    assert [row["id"] for row in first["rows"] + last["rows"]] == list(range(1, 2001))


@pytest.mark.slow
def test_a_page_of_long_rows_ends_early_and_the_next_goes_on_from_there(project, client):
    sizes = [17, 1, 7, 7, 7, 0]
    project.loads(pl.DataFrame({"id": range(6), "text": ["x" * (size * 2**20) for size in sizes]}))
    url, pages = "/datasets/d/rows", []
    while url:
        page = client.get(url).json()
        url, pages = page["next"], [*pages, [row["id"] for row in page["rows"]]]
    assert pages == [[0], [1, 2, 3, 4], [5]]


def test_a_page_cannot_be_made_up_lent_or_kept_for_ever(project, client, wait):
    project.loads(numbers(1, 3))
    project.loads(numbers(4, 6), mode="replace")
    link, other = (client.get(f"/datasets/d/rows?limit={limit}").json()["next"] for limit in (1, 2))
    assert client.get(f"{link.rpartition('.')[0]}.{other.rpartition('.')[2]}").status_code == 422
    assert client.get(link, headers=bearer(new_key(project))).status_code == 422
    wait(29 / 1440)
    assert client.get(link).json()["rows"] == [{"id": 5}]
    wait(2 / 1440)
    assert client.get(link).status_code == 410


def test_a_page_does_not_open_an_old_version_of_another_table_that_took_the_id(project):
    (other := project.other("e")).declare()
    project.loads(numbers(1, 2))
    other.loads(numbers(7, 8))
    assert other.dataset.undo().ok
    client = client_of(project, new_key(project, datasets=["d", "e"]))
    link = client.get("/datasets/d/rows?limit=1").json()["next"]
    for old, new in ("df", "ed"):
        drop_rename.rename_dataset(ProjectConfig(project.root), old, new, user_trigger("cli"))
    assert client.get(link).status_code == 410


def test_a_fault_of_the_storage_is_not_taken_for_a_version_that_is_gone(project, client):
    project.loads(numbers(1, 2))
    link = client.get("/datasets/d/rows?limit=1").json()["next"]
    next(project.table.glob("*.parquet")).unlink()
    assert client.get(link).status_code == 503


def test_an_erased_row_is_not_served_from_a_pinned_version(project, client):
    project.loads(numbers(1, 3))
    following = client.get("/datasets/d/rows?limit=1").json()["next"]
    assert project.dataset.erase("id = 2").ok
    assert client.get(following).status_code == 410


def test_the_next_page_is_at_the_public_url_whatever_headers_say(project, client):
    project.loads(numbers(1, 2))
    forged = {"X-Forwarded-Host": "evil.example", "X-Forwarded-Proto": "https", "Forwarded": "host=evil.example"}
    assert client.get("/datasets/d/rows?limit=1", headers=forged).json()["next"].startswith("http://testserver/data")
    project.write("platform.yaml", "api: {public_url: 'https://data.example.com/v1/'}")
    page = client.get("/datasets/d/rows?limit=1", headers=forged | {"Host": "evil.example"}).json()
    assert page["next"].startswith("https://data.example.com/v1/datasets/d/rows?")


def test_a_wrong_unknown_or_repeated_parameter_is_refused(project, client):
    project.loads(numbers(1, 2))
    paged = ("limit=0", "columns=x", "id=1", "page=é", "page=", "columns=id&columns=_batch")
    for call in (*(f"rows?{each}" for each in paged), "download?format=pdf", "download?fromat=sql"):
        answer = client.get(f"/datasets/d/{call}")
        assert answer.status_code == 422 and isinstance(answer.json()["detail"], str), call


def test_downloads_hold_the_rows(project, client):
    project.loads("id,note\n1,O'Neil\n2,=1+1\n")
    answer = client.get("/datasets/d/download?format=csv-zip")
    assert answer.headers["content-disposition"] == 'attachment; filename="d.csv.zip"'
    assert unzipped(answer).splitlines() == ['"id","note"', '1,"O\'Neil"', '2,"\'=1+1"']
    assert json.loads(unzipped(client.get("/datasets/d/download?format=json-zip&columns=id"))) == [{"id": 1}, {"id": 2}]
    database = sqlite3.connect(":memory:")
    database.executescript(client.get("/datasets/d/download?format=sql&dialect=sqlite").text)
    assert database.execute("select * from d").fetchall() == project.rows()


def test_a_link_downloads_and_is_counted_until_it_expires_is_revoked_or_may_not_be(project, wait):
    project.loads(numbers(1, 2))
    links = {name: new_key(project, "link", name=name, lifetime=timedelta(days=n)) for n, name in enumerate("abc", 1)}
    with client_of(project) as anyone:

        def working():
            return [name for name, link in links.items() if anyone.get(f"/share/{link}").status_code != 404]

        assert anyone.get(f"/share/{links['a']}?format=json").json() == [{"id": 1}, {"id": 2}]
        wait(1.5)
        keys_of(project).revoke("link", "b", by=ADMIN)
        assert working() == ["c"]
        project.declare(sensitivity="restricted")
        assert working() == []
    assert calls_of(project) == {"a": 1, "c": 1}


@pytest.mark.parametrize("lake", ["azure"], indirect=True)
def test_keys_and_rows_may_lie_in_an_object_store(project, lake):  # noqa: F811
    with client_of(project, new_key(project, "read", "upload", name="k")) as client:
        assert client.post("/datasets/d/uploads", files={"files": ("a.csv", b"id\n1\n2\n")}).is_success
        assert client.get(client.get("/datasets/d/rows?limit=1").json()["next"]).json()["rows"] == [{"id": 2}]
        keys_of(project).revoke("key", "k", by=ADMIN)
        assert client.get("/datasets").status_code == 401
    assert calls_of(project) == {"k": 3}
