"""The catalog, a dataset's pages and the history: what they show, and what they keep from whom."""

import html
import re
import threading

import polars as pl
import pytest
import yaml

from dataset_platform import open_project
from dataset_platform.api import browsing
from dataset_platform.server.site import catalog, dataset
from dataset_platform.storage import change_detector
from dataset_platform_tests.projects import Sandbox
from dataset_platform_tests.server.clients import running
from dataset_platform_tests.server.site.visitors import log_in, logged_in, screenshot

TABS = ["", "/columns", "/rows", "/quality", "/history", "/batches", "/backups", "/connect"]
PEOPLE = "id,email,city,amount,at\n1,zelda@quux.example,Oslo,10.5,2025-01-31 10:00\n2,ann@quux.example,<b>Rome</b>,7,\n"
pytestmark = pytest.mark.slow


def text(client, path, status=200, **parameters) -> str:
    response = client.get(path, params=parameters or None)
    assert response.status_code == status, response.text
    return html.unescape(" ".join(re.sub(r"<[^>]+>", " ", response.text).split()))


def listed(client, **parameters) -> list[str]:
    return re.findall(r'href="/catalog/(\w+)"><strong>', client.get("/", params=parameters).text)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """`d` has personal data. `payroll` is hidden, and feeds `totals`. `locked` can be found by all, but not opened."""
    project = Sandbox(tmp_path_factory.mktemp("shop"))
    checks = [
        {"column": "email", "pattern": "ann@.*", "severity": "warn"},
        {"column": "at", "freshness": "1d", "severity": "warn"},
    ]
    project.declare(name="Customers", owner="ann@example.com", labels=["crm"], checks=checks)
    project.loads(PEOPLE)
    project.refuses({"bad.csv": "id,email\nsecret-cell,x@quux.example\n"})
    project.dataset.backup("before")
    project.write("datasets/hr/payroll.yaml", "visibility: space\nowner: team:secret_owner\nlabels: [secret_label]")
    project.other("payroll").loads("wage\n1\n2\n3\n")
    project.other("payroll").refuses({"wages.csv": "wage\nx\n"})
    project.write("datasets/hr/totals.yaml", "source: {type: query, sql: select wage::date as day from payroll}")
    project.other("totals").refresh()
    project.write("datasets/hr/wages.yaml", "source: {type: query, sql: select wage from payroll}")
    project.other("wages").refreshes()
    project.write("datasets/hr/broken.yaml", "source: {type: query, sql: select 1 from payroll}\nunknown_key: 1")
    project.write("datasets/hr/of_broken.yaml", "source: {type: query, sql: select 1 from broken}")
    project.other("locked").declare(sensitivity="restricted", description="Board minutes")
    project.other("locked").loads("merger_target,bid\nAcme,5\n")
    return project


def test_the_catalog_searches_filters_sorts_and_pages(shop, monkeypatch):
    admin = logged_in(shop, "admin")
    assert listed(admin) == ["broken", "d", "locked", "of_broken", "payroll", "totals", "wages"]
    assert listed(admin, q="CITY custom") == listed(admin, label="crm") == listed(admin, column="email") == ["d"]
    assert listed(admin, space="hr", status="failure") == ["payroll", "totals"]
    assert listed(admin, sort="rows", desc=1)[:4] == ["payroll", "wages", "d", "locked"]
    assert listed(admin, q="BROKEN", status="failure") == ["broken", "of_broken"]
    assert listed(admin, sort="status")[-2:] == ["locked", "wages"]
    assert "No dataset matches" in text(admin, "/", q="nothing")
    monkeypatch.setattr(catalog, "PAGE_SIZE", 2)
    assert listed(admin, page=2) == ["locked", "of_broken"]
    assert listed(admin, page=99) == ["wages"]


def test_a_dataset_that_can_only_be_found_shows_only_its_card(shop):
    viewer = logged_in(shop, "view")
    assert listed(viewer, q="minutes") == ["locked"]
    assert listed(viewer, q="merger") == listed(viewer, column="merger_target") == []
    assert "locked" not in listed(viewer, status="success") + listed(viewer, sensitivity="restricted")
    assert "Ask for access" in text(viewer, "/catalog/locked", 403)
    assert "locked" not in text(viewer, "/history")


def test_a_hidden_dataset_is_named_and_counted_nowhere(shop):
    viewer = logged_in(shop, "view", email="outsider@example.com")
    for name in ("totals", "wages", "of_broken"):
        viewer = logged_in(shop, "view", email="outsider@example.com", dataset=name)
    paths = ["/", "/problems", "/history", *(f"/catalog/{name}{tab}" for name in ("totals", "wages") for tab in TABS)]
    paths += re.findall(r'href="(/catalog/\w+/history/[^"]+)"', viewer.get("/history").text)
    for path in paths:
        page = viewer.get(path)
        assert page.status_code == 200, path
        assert not re.search(r"payroll|secret_owner|secret_label|wages\.csv|unknown_key", page.text), path
    assert "5 datasets" in text(viewer, "/")
    assert "All runs 0" in text(viewer, "/history", q="payroll")
    assert "Mistake in the settings" in text(viewer, "/problems")
    assert text(viewer, "/problems", 404, dataset="payroll") == text(viewer, "/problems", 404, dataset="nothing")
    assert "payroll" in text(logged_in(shop, "admin"), "/catalog/totals")


def test_personal_values_are_only_for_those_who_may_see_them(shop):
    def everything(client):
        paths = ["/", "/problems", "/history", *(f"/catalog/d{tab}" for tab in TABS)]
        paths += re.findall(r'href="(/catalog/d/history/[^"]+)"', client.get("/catalog/d/history").text)
        return "".join(client.get(path).text for path in paths)

    shown = everything(logged_in(shop, "view"))
    assert "Oslo" in shown
    assert not re.search("quux|secret-cell|<b>Rome", shown)
    shown = everything(logged_in(shop, "view_sensitive"))
    assert all(value in shown for value in ("zelda@quux.example", "secret-cell", "&lt;b&gt;Rome"))


@pytest.mark.parametrize("query", ["sort={}", "column={}&operator=contains&value=z", "column={}&operator=empty&value="])
def test_a_personal_column_cannot_be_sorted_or_filtered(shop, query):
    assert "There is no column" in text(logged_in(shop, "view"), "/catalog/d/rows?" + query.format("email"), 422)
    assert "There is no column" not in text(
        logged_in(shop, "view_sensitive"), "/catalog/d/rows?" + query.format("email")
    )


def test_rows_are_filtered_by_their_type(shop):
    viewer = logged_in(shop, "view")

    def cities(column, operator, value=""):
        page = text(viewer, "/catalog/d/rows", column=column, operator=operator, value=value, sort="amount")
        return re.findall("Oslo|Rome", page)

    assert cities("amount", "at_least", " 7 ") == ["Rome", "Oslo"]
    assert cities("city", "contains", "OS") == cities("at", "at_most", "2025-01-31") == ["Oslo"]
    assert cities("at", "empty") == cities("at", "is_not", "2025-01-31 10:00") == ["Rome"]
    assert cities("city", "contains", ".*") == []
    assert "Enter a whole number" in text(viewer, "/catalog/d/rows", 422, column="id", operator="is", value="one")
    assert "no rows on this page" in text(viewer, "/catalog/d/rows", page=9)
    text(viewer, "/catalog/d/rows", 422, column="id")


def test_without_the_right_to_see_rows_there_is_no_profile_and_with_it_reads_are_audited(project):
    project.declare(sensitivity="sensitive")
    project.loads(PEOPLE)
    viewer = logged_in(project, "view")
    assert "Oslo" not in text(viewer, "/catalog/d/columns") + text(viewer, "/catalog/d/rows", 403)
    reader = logged_in(project, "view_sensitive")
    assert all("Oslo" in text(reader, f"/catalog/d/{tab}") for tab in ("columns", "rows"))
    events = project.dsp_json("audit", "--action", "show")
    assert [(event["by"], event["details"]["command"]) for event in events] == [
        ("view_sensitive@example.com", command) for command in ("rows", "profile")
    ]


def test_the_history_has_totals_a_search_and_reports(shop):
    viewer = logged_in(shop, "view")
    assert "All runs 3 Succeeded 1 With warnings 1 Failed 1" in text(viewer, "/catalog/d/history")
    assert "All runs 1 " in text(viewer, "/catalog/d/history", q="BAD.csv")
    assert "All runs 3 " in text(viewer, "/history", q="customers")
    assert "No run matches" in text(viewer, "/catalog/d/history", until="2001-01-01", since="")
    (link,) = re.findall(r'href="(/catalog/d/history/[^"]+)"', viewer.get("/catalog/d/history?status=failure").text)
    assert "Line 2, column id: a value is not a whole number. For engineers" in text(viewer, link)
    text(viewer, "/catalog/d/history/..%2Fprofile", 404)
    assert re.search(r"before .* [0-9a-f]{7} same columns", text(viewer, "/catalog/d/backups"))
    assert "Roll back" not in text(viewer, "/catalog/d/backups")
    text(viewer, "/masking", 403)


def test_checks_and_schedules_are_put_in_plain_words(project):
    checks = [{"column": "n", "min": 0}, {"max_change": "20%"}, {"column": "day", "freshness": "36h"}]
    project.declare(checks=[check | {"severity": "warn"} for check in checks], schedule="30 6 * * 1-5")
    project.loads("n,day\n1,2020-01-01\n2,2020-01-01\n")
    report = project.loads({"b.csv": "n,day\n-1,2020-01-01\n"})
    admin = logged_in(project, "admin")
    overview = text(admin, "/catalog/d")
    assert "At 06:30 on Monday through Friday (UTC)" in overview
    assert "Failing check: n must be at least 0" in overview
    assert "The age of the newest value of day is more than the limit of 36 hours." in overview
    assert "changed by +50.0%" in text(admin, "/catalog/d/quality")
    details = text(admin, f"/catalog/d/history/{report.id}")
    assert "From 2 to 3 rows is a change of +50.0%, more than the limit of 20%." in details
    assert 'column n: "-1" is not at least 0.' in details


def test_an_empty_dataset_has_every_page_and_its_lines_to_add_are_valid(project):
    project.connect(type="sql", url="sqlite:///reports.db")
    project.write(
        "platform.yaml", (project.root / "platform.yaml").read_text() + "repository_url: https://git.example/r"
    )
    project.declare(columns={"n": {"type": "long"}})
    admin = logged_in(project, "admin")
    settings = {}
    for tab in TABS:
        page = admin.get(f"/catalog/d{tab}")
        assert page.status_code == 200
        for lines in re.findall(r'href="https://git.example/r/datasets/d.yaml">.*?<pre><code>(.*?)<', page.text, re.S):
            settings |= yaml.safe_load(html.unescape(lines).replace("your_database", "c"))
    assert settings.keys() == {"description", "owner", "labels", "columns", "checks", "sinks"}
    project.declare(**settings)
    assert open_project(project.root).dataset("d").config.sinks
    assert "SQLite3" in text(admin, "/catalog/d/connect")


def test_the_columns_do_not_wait_for_a_slow_profile(project, monkeypatch):
    project.loads(pl.DataFrame({"word": ["ant", "ant"]}))
    may_finish = threading.Event()
    profile_table = browsing.profile_table
    monkeypatch.setattr(browsing, "profile_table", lambda *arguments: may_finish.wait(60) and profile_table(*arguments))
    monkeypatch.setattr(dataset, "PROFILE_WAIT_SECONDS", 0)
    viewer = logged_in(project, "view")
    assert "refresh" in viewer.get("/catalog/d/columns").headers
    may_finish.set()
    monkeypatch.setattr(dataset, "PROFILE_WAIT_SECONDS", 60)
    assert "ant 100%" in text(viewer, "/catalog/d/columns")


def test_cached_pages_follow_a_new_column_and_a_removed_role_at_once(project, monkeypatch):
    monkeypatch.setattr(change_detector, "SETTLE_SECONDS", -60)
    project.loads("n\n1\n")
    viewer = logged_in(project, "view")
    assert (listed(viewer), listed(viewer, q="colour")) == (["d"], [])
    project.loads({"b.csv": "n,colour\n2,red\n"})
    assert listed(viewer, q="colour") == ["d"]
    project.write("grants.yaml", "")
    assert listed(viewer) == []
    text(viewer, "/catalog/d/rows", 404)


def test_an_analyst_finds_a_dataset_by_a_column_and_looks_at_its_rows(shop, page):
    with running(shop) as url:
        log_in(page, url, shop, "view")
        page.goto(url)
        page.get_by_label("Search").fill("city")
        page.keyboard.press("Enter")
        page.wait_for_url("**q=city**")
        page.get_by_role("link", name="Customers").click()
        page.get_by_role("link", name="Columns", exact=True).click()
        assert "hidden from you" in page.get_by_role("row").filter(has_text="email").inner_text()
        screenshot(page, "columns")
        page.get_by_role("link", name="Rows", exact=True).click()
        page.get_by_role("link", name="amount").click()
        page.wait_for_url("**sort=amount**")
        assert page.locator("tbody td:first-child").all_inner_texts() == ["2", "1"]
        page.locator("select[name=column]").select_option("city")
        page.get_by_label("Value").fill("oslo")
        page.keyboard.press("Enter")
        page.wait_for_url("**value=oslo**")
        assert page.locator("tbody td:first-child").all_inner_texts() == ["1"]
        page.get_by_title("Remove this filter").click()
        page.get_by_text("2 rows").wait_for()
        assert "sort=amount" in page.url


def test_nan_is_not_a_large_number_and_damaged_rows_give_an_error_page(project):
    project.loads(pl.DataFrame({"x": [float("nan"), 9.5, 1.0]}))
    admin = logged_in(project, "admin")
    assert "1 row of 3" in text(admin, "/catalog/d/rows", column="x", operator="at_least", value="5")
    next(project.table.glob("*.parquet")).write_bytes(b"x")
    text(admin, "/catalog/d/rows", 503)
    assert "Its table is damaged" in text(admin, "/catalog/d")
