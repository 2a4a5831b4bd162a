"""`refresh --from --to` pulls a range again. It doubles no row, removes none outside, and leaves the cursor alone."""

from datetime import UTC, date, datetime, timedelta

import pytest

from dataset_platform import ConfigError
from dataset_platform.store.snapshot import Snapshot
from dataset_platform_tests.orchestration.conftest import dagster  # noqa: F401
from dataset_platform_tests.servers.business_central import BusinessCentral
from dataset_platform_tests.servers.salesforce import CLIENT_ID, CLIENT_SECRET, FakeOrg
from dataset_platform_tests.servers.web import Reply

KEYED = {"load": {"key": "id"}}
with_and_without_key = pytest.mark.parametrize("dataset", [None, KEYED], ids=["no key", "key"])


def position(project):
    cursor = Snapshot(project.table_folder).ledger.state.cursor
    return cursor.start, cursor.greatest, cursor.pulled_at


def five_days(project, database, dataset=None, cursor_type="timestamp null", **source):
    """One row at noon of each day from 1 to 5 January."""
    database.run(f"create table t (id int, at {cursor_type}, v varchar(9))")
    database.run("insert into t values " + ", ".join(f"({n}, '2025-01-0{n} 12:00:00', 'a')" for n in range(1, 6)))
    project.pulls("sql", dataset, table="t", cursor="at", **source)
    project.refreshes()


@pytest.mark.slow
@with_and_without_key
@pytest.mark.parametrize(
    ("database", "cursor_type"),
    [("sqlite", "text"), ("postgres", "timestamptz"), ("postgres", "varchar(30)"), ("mysql", "datetime(6)")],
    indirect=["database"],
)
def test_a_range_brings_its_changed_and_late_rows_once(project, database, cursor_type, dataset):
    five_days(project, database, dataset, cursor_type, verify=False)
    before = (project.rows(), position(project))
    database.run("update t set v = 'b' where id <> 3")
    database.run("insert into t values (6, '2025-01-02 00:00:00', 'late'), (7, '2025-01-04 23:59:59.5', 'late')")
    database.run("insert into t values (8, '2025-01-05 00:00:00', 'outside'), (9, null, 'outside')")
    expected = [(1, "a"), (2, "b"), (3, "a"), (4, "b"), (5, "a"), (6, "late"), (7, "late")]

    project.refreshes(from_="2025-01-02", to=date(2025, 1, 4))
    assert (project.rows("id", "v"), position(project)) == (expected, before[1])
    repeated = project.refreshes(from_="2025-01-02", to="2025-01-04")
    assert (repeated.status, repeated.changed) == ("success", False)
    assert project.dataset.undo().ok
    assert (project.rows(), position(project)) == before
    project.refreshes(from_="2025-01-02", to="2025-01-04")
    assert project.dataset.reload().ok
    assert project.rows("id", "v") == expected


@with_and_without_key
def test_later_pulls_repeat_nothing_of_a_range_that_reached_past_the_cursor(project, database, dataset):
    five_days(project, database, dataset, verify={"values": "always"})
    database.run("update t set v = 'b' where id in (2, 5)")
    database.run("insert into t values (6, '2025-01-03 01:00:00', 'late'), (7, '2025-02-01 00:00:00', 'new')")
    project.refreshes(from_="2025-01-02")
    rows = project.rows("id", "v")
    assert rows == [(1, "a"), (2, "b"), (3, "a"), (4, "a"), (5, "b"), (6, "late"), (7, "new")]
    project.refreshes()
    assert project.rows("id", "v") == rows
    # A deletion hides this row from the counts, so only the search of all rows finds it.
    database.run("delete from t where id = 3; insert into t values (8, '2025-01-03 02:00:00', 'missed')")
    project.refreshes()
    assert project.rows("id").count((8,)) == 1


def test_verification_goes_on_and_a_range_removes_no_key(project, database):
    five_days(project, database, KEYED)
    database.run("delete from t where id = 2; update t set at = '2025-01-09 00:00:00' where id = 3")
    database.run("update t set v = 'b' where id = 4")
    assert project.refreshes(from_="2025-01-02", to="2025-01-04", force=True).rows.deleted == 0
    assert project.rows("id", "v") == [(1, "a"), (2, "a"), (3, "a"), (4, "b"), (5, "a")]
    assert project.refreshes().rows.deleted == 1
    assert project.dataset.verify().ok


@pytest.mark.parametrize("load", [{"mode": "upsert"}, {"mode": "history"}, {"mode": "history", "updated_at": "at"}])
def test_an_older_row_of_a_key_does_not_become_the_current_one(project, database, load):
    five_days(project, database, {"load": {"key": "id", **load}})
    database.run("insert into t values (2, '2025-01-08 00:00:00', 'newer')")
    project.refreshes()
    database.run("update t set v = 'b' where id = 3")
    project.refreshes(from_="2025-01-02", to="2025-01-03")
    count = len(project.rows())
    project.refreshes(from_="2025-01-02", to="2025-01-03")
    assert project.dataset.reload().ok
    current = project.frame()
    assert current.height == count
    if load["mode"] == "history":
        current = current.filter(current["valid_to"].is_null())
    assert sorted(current.select("id", "v").rows()) == [(1, "a"), (2, "newer"), (3, "b"), (4, "a"), (5, "a")]


def test_without_a_key_equal_rows_count_and_consumers_follow_a_replacement(project, database):
    database.run("create table t (n int, v text); insert into t values (1, 'a'), (1, 'a'), (2, 'a'), (9000, 'a')")
    project.pulls("sql", table="t", cursor="n", verify=False)
    copy = project.other("copy")
    source = {"type": "query", "sql": "select n, v from d", "inputs": {"d": {"rows": "new"}}}
    copy.declare(source=source, load={"mode": "append"})
    project.refreshes()
    copy.refreshes()
    database.run("insert into t values (1, 'a'); update t set v = 'b' where n = 2")
    project.refreshes(from_=1, to=2)
    copy.refreshes()
    assert project.rows() == copy.rows() == [(1, "a"), (1, "a"), (1, "a"), (2, "b"), (9000, "a")]

    database.run("delete from t where n = 1; insert into t values (1, 'c')")
    assert "would also remove 2 rows" in project.refresh_fails(to=1)
    project.refreshes(to=1, force=True)
    assert project.rows() == [(1, "c"), (2, "b"), (9000, "a")]
    project.loads("n,v\n2,file\n")
    database.run("update t set v = 'c' where n = 2")
    assert "that a file brought" in project.refresh_fails(to=2)


@with_and_without_key
def test_a_rest_range_has_its_ends_and_fills_a_new_field(project, serve, dataset):
    records = [{"id": n, "at": f"2025-01-0{n}T23:00:00Z"} for n in range(1, 6)]
    server = serve(lambda call: [record for record in records if record["at"] > call.query.get("after", "")])
    project.connect(type="rest", base_url=server.url)
    source = {"cursor": "at", "params": {"after": "{cursor}"}, "format": {"timezone": "Europe/Paris"}}
    project.pulls("rest", dataset, **source)
    project.refreshes()
    for record in records[:4]:
        record["new"] = "x"
    project.refreshes(from_="2025-01-03", to="2025-01-04T00:00")
    assert server.calls[-1].query["after"].startswith("2025-01-02T22:59")
    project.refreshes()
    assert project.rows("id", "new") == [(1, None), (2, "x"), (3, "x"), (4, None), (5, None)]


def test_rows_before_first_cursor_are_refused_where_verification_would_remove_them(project, serve):
    server = serve(lambda call: [{"id": n} for n in range(1, 9) if n >= int(call.query["min"])])
    project.connect(type="rest", base_url=server.url)
    source = {"cursor": "id", "params": {"min": "{cursor}"}, "first_cursor": 6, "look_back": 0}
    project.pulls("rest", KEYED, deletes="remove", **source)
    project.refreshes()
    assert "before source.first_cursor" in project.refresh_fails(from_=2, to=3)
    project.pulls("rest", KEYED, **source)
    project.refreshes(from_=2, to=3)
    project.refreshes(force=True)
    assert project.rows() == [(2,), (3,), (6,), (7,), (8,)]


def test_a_backfill_and_a_refresh_each_resolve_only_their_own_failure(project, serve):
    reply = [{"id": 1}]
    project.connect(type="rest", base_url=serve(lambda call: reply).url)
    project.pulls("rest", cursor="id")
    project.refreshes()
    reply = Reply("gone", 410)
    project.refresh_fails()
    project.refresh_fails(to=1)
    assert len(project.dataset.status()) == 2
    reply = [{"id": 1}]
    project.refreshes(to=1)
    assert len(project.dataset.status()) == 1


def test_windows_cover_the_range_even_before_their_start(project, serve):
    records = [{"id": n, "day": f"2025-01-{n:02}"} for n in range(1, 29)]
    server = serve(lambda call: [each for each in records if call.query["a"] <= each["day"] < call.query["b"]])
    project.connect(type="rest", base_url=server.url)
    window = {"start": "2025-01-27", "step": "52w"}
    project.pulls("rest", cursor="day", params={"a": "{start}", "b": "{end}"}, window=window)
    project.refreshes()
    server.calls.clear()
    project.refreshes(from_="2025-01-10", to="2025-01-12")
    assert len(server.calls) == 1
    project.refreshes()
    assert project.rows("id") == [(10,), (11,), (12,), (27,), (28,)]


def test_a_range_leaves_a_new_parent_to_the_next_pull(project, serve):
    def comments(call):
        rows = [{"id": f"{call.path}{n}", "n": n, "text": text} for n in (1, 2, 3)]
        return [row for row in rows if row["n"] >= int(call.query.get("min", 0))]

    project.connect(type="rest", base_url=serve(comments).url)
    issues = project.other("issues")
    issues.declare()
    issues.loads("number\n1\n")
    source = {"endpoint": "/{parent.number}", "parent": "issues", "params": {"min": "{cursor}"}}
    project.pulls("rest", KEYED, cursor="n", look_back=0, verify=False, **source)
    text = "a"
    project.refreshes()
    issues.loads({"b.csv": "number\n2\n"})
    text = "b"
    project.refreshes(from_=2, to=2)
    assert project.rows("id", "text") == [("/11", "a"), ("/12", "b"), ("/13", "a")]
    project.refreshes()
    assert len(project.rows()) == 6


@pytest.mark.slow
def test_the_launchpad_takes_a_range(project, database, dagster):  # noqa: F811
    five_days(project, database, KEYED)
    before = position(project)
    database.run("update t set v = 'b'")
    assert dagster.run(cursor_from="2025-01-02", cursor_to="2025-01-02").success
    assert project.rows("id", "v") == [(1, "a"), (2, "b"), (3, "a"), (4, "a"), (5, "a")]
    assert dagster.run(cursor_to="2025-01-02").success
    assert dagster.run(cursor_from="2025-01-01", cursor_to="2025-01-02").success
    assert (project.rows("v").count(("b",)), position(project), len(dagster.materializations())) == (2, before, 2)
    refused = dagster.run(cursor_from="last week")
    assert not refused.success
    assert dagster.holds("is no number, date or timestamp")


@pytest.mark.parametrize("mode", ["upsert", "history", "append"])
def test_salesforce_is_asked_for_the_range(project, serve, rsa_key, mode):
    org = FakeOrg(serve, rsa_key.public_key())
    server = {"url": org.server.url, "ca_file": str(org.server.ca_file)}
    project.connect(type="salesforce", client_id=CLIENT_ID, client_secret=CLIENT_SECRET, **server)
    project.pulls("salesforce", {"load": {"mode": mode}}, object="Account")
    accounts = org.define("Account", Name="string")
    accounts.add(age=timedelta(1), Name="a")
    project.refreshes()
    for days in (10, 20, 30):
        accounts.add(age=timedelta(days), Name=str(days))
    now = datetime.now(UTC)
    for _ in range(2):
        project.refreshes(from_=now - timedelta(25), to=now - timedelta(15))
    assert "SystemModstamp <= " in org.server.calls[-1].query["q"]
    project.refreshes()
    assert project.rows("name") == [("20",), ("a",)]


@with_and_without_key
def test_business_central_is_asked_for_the_range(project, serve, dataset):
    server = BusinessCentral(serve)
    server.add_company("CRONUS", "Cronus Ltd.")
    project.connect(**server.connection)
    fields = {"id": "Edm.Int32", "name": "Edm.String", "at": "Edm.Date"}
    rows = server.put("customers", fields, [(n, "a", f"2024-01-0{n}") for n in range(1, 6)])
    project.pulls("business_central", dataset, entity="customers", cursor="at")
    project.refreshes()
    for row in rows:
        row["name"] = "b"
    project.refreshes(from_="2024-01-02", to="2024-01-03")
    assert project.rows("name") == [("a",)] * 3 + [("b",)] * 2
    assert project.rows("id", "name")[1:3] == [(2, "b"), (3, "b")]


@pytest.mark.slow
def test_a_range_that_cannot_be_right_is_refused(project, database):
    with pytest.raises(ConfigError, match="not pulled by a cursor"):
        project.refresh(from_=1)
    five_days(project, database, verify=False)
    for options in ({"to": "last week"}, {"to": "2025-02-30"}, {"to": "2025-01-01 25:00"}, {"to": ""}):
        with pytest.raises(ConfigError, match="is no number, date or timestamp"):
            project.refresh(**options)
    with pytest.raises(ConfigError, match="neither a full refresh"):
        project.refresh(to="2025-01-01", full=True)
    with pytest.raises(ConfigError, match="ends before it starts"):
        project.refresh(from_="2025-01-03", to="2025-01-02")
    assert "must be dates or timestamps" in project.dsp("refresh", "d", "--from", "3", status=2)
    assert "go with one dataset" in project.dsp("refresh", "--all", "--from", "3", status=2)
    assert not project.refreshes(from_="0001-01-01", to="9999-12-31").changed
    database.run("alter table t add extra int")
    assert "columns have changed" in project.refresh_fails(to="2025-01-02")
    project.pulls("sql", table="t", cursor="id")
    assert "source has changed" in project.refresh_fails(to="2025-01-02")
    project.other("e").pulls("sql", table="t", cursor="id")
    with pytest.raises(ConfigError, match="no position yet"):
        project.other("e").refresh(to=2)


@pytest.mark.parametrize("mode", ["upsert", "history", "insert_new"])
def test_a_refresh_after_a_keyed_range_past_the_cursor_has_nothing_to_say(project, database, mode):
    five_days(project, database, {"load": {"key": "id", "mode": mode}})
    database.run("update t set v = 'b', at = '2025-01-20 00:00:00' where id = 5")
    database.run("insert into t values (6, '2025-02-01 00:00:00', 'new')")
    project.refreshes(from_="2025-01-02")
    rows = project.rows()
    report = project.refreshes()
    assert (report.status, [note.message for note in report.all_notes()]) == ("success", ["Nothing is new."])
    assert project.rows() == rows


@pytest.mark.parametrize(
    "as_number",
    [
        lambda time: int(time.timestamp()),
        lambda time: int(time.timestamp()) * 1000,
        lambda time: int(time.timestamp()) * 10**9,
        lambda time: int(f"{time:%Y%m%d}"),
        lambda time: int(f"{time:%Y%m%d%H%M%S}"),
    ],
    ids=["seconds", "milliseconds", "nanoseconds", "digits of a day", "digits of a time"],
)
def test_dates_bound_a_cursor_that_is_a_time_as_a_number(project, database, as_number):
    times = ["2024-12-31 23:59:59", "2025-01-01 00:00:00", "2025-01-02 23:59:59", "2025-01-03 00:00:00"]
    numbers = [as_number(datetime.fromisoformat(f"{time}+09:00")) for time in times]
    database.run("create table t (id int, at bigint, v text)")
    database.run("insert into t values " + ", ".join(f"({n}, {at}, 'a')" for n, at in enumerate(numbers)))
    project.pulls("sql", KEYED, table="t", cursor="at", format={"timezone": "Asia/Tokyo"})
    project.refreshes()
    database.run("update t set v = 'b'")
    project.refreshes(from_="2025-01-01", to="2025-01-02")
    assert project.rows("id", "v") == [(0, "a"), (1, "b"), (2, "b"), (3, "a")]
    project.refreshes(from_=numbers[0], to="2024-12-31T14:59:59Z")
    assert project.rows("id", "v") == [(0, "b"), (1, "b"), (2, "b"), (3, "a")]
    assert project.refreshes(from_="0001-01-01", to="9999-12-31").rows.updated == 1


def test_dates_do_not_bound_a_counter(project, database):
    database.run("create table t (id int); insert into t values (5)")
    project.pulls("sql", table="t", cursor="id")
    project.refreshes()
    with pytest.raises(ConfigError, match="must be numbers"):
        project.refresh(from_="2025-01-01")
