import base64
import logging
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest
import requests
import yaml

from dataset_platform.sources.salesforce import connector
from dataset_platform_tests.servers.salesforce import (
    CLIENT_ID,
    CLIENT_SECRET,
    QUERY_TIMEOUT_SECONDS,
    TOKEN,
    USER,
    FakeOrg,
    fault,
)
from dataset_platform_tests.servers.web import Reply, pem

both_apis = pytest.mark.parametrize("api", ["rest", "bulk"])
DAY = timedelta(days=1)


@pytest.fixture
def org(project, serve, rsa_key, pauses):
    org = FakeOrg(serve, rsa_key.public_key())
    connect(project, org, client_secret=CLIENT_SECRET)
    pulls(project)
    return org


@pytest.fixture
def accounts(org):
    return org.define("Account", Name="string", Tier="int")


def connect(project, org, **settings):
    server = {"url": org.server.url, "ca_file": str(org.server.ca_file)}
    project.connect(**{"type": "salesforce", "client_id": CLIENT_ID, "retries": 2, **server, **settings})


def pulls(project, load=None, **source):
    source = {"type": "salesforce", "connection": "c", "object": "Account", **source}
    project.declare(source=source, **{"load": load} if load else {})


def fill(accounts, names, **values):
    """Days apart, so that only the last is in the next pull's overlap."""
    return [accounts.add(age=DAY * (len(names) - n), Name=name, **values) for n, name in enumerate(names)]


def names(project):
    return "".join(sorted(project.column("name")))


def notes(report):
    return " ".join(note.message for note in report.notes)


def is_page(call, start):
    return call.path.endswith(f"-{start}") or call.query.get("locator") == str(start)


def test_both_apis_give_the_same_typed_values(project, org):
    text = ' a,"b"\r\n\x00é😀 '
    cases = {
        "Text": ("textarea", text, "string", text),
        "Word": ("picklist", "NULL", "string", "NULL"),
        "Code": ("string", "007", "string", "007"),
        "Blank": ("string", "", "string", None),
        "Flag": ("boolean", True, "boolean", True),
        "Count": ("int", 3, "long", 3),
        "Ratio": ("double", 99999999.0, "double", 99999999.0),
        "Share": ("percent", 1e-7, "double", 1e-7),
        "Amount": ("currency 18 2", Decimal("1234567890123456.70"), "decimal(18,2)", Decimal("1234567890123456.70")),
        "Day": ("date", date(1700, 1, 1), "date", date(1700, 1, 1)),
        "Seen": ("datetime", datetime(4000, 12, 31, tzinfo=UTC), "timestamp_tz", datetime(4000, 12, 31, tzinfo=UTC)),
        "Opens": ("time", "09:30:00.000Z", "string", "09:30:00.000Z"),
    }
    accounts = org.define("Account", **{name: case[0] for name, case in cases.items()})
    accounts.add(**{name: case[1] for name, case in cases.items()})
    accounts.add()
    columns = [name.lower() for name in cases]
    for first, second in (("rest", "bulk"), ("bulk", "rest")):
        pulls(project, {"mode": "append"}, api=first)
        project.refreshes(full=True)
        pulls(project, {"mode": "append"}, api=second)
        project.refreshes()
        assert project.rows(*columns) == [tuple(case[3] for case in cases.values()), (None,) * len(cases)]
        assert [project.types()[name] for name in columns] == [case[2] for case in cases.values()]


def test_a_currency_with_more_decimals_than_it_declares_is_never_rounded(project, org):
    accounts = org.define("Account", Amount="currency 18 2")
    accounts.add(age=DAY, Amount=Decimal("1.5"))
    project.refreshes()
    accounts.add(Amount=Decimal("2.12345"))
    project.refreshes()
    assert project.rows("amount") == [(Decimal("1.5"),), (Decimal("2.12345"),)]


def test_a_value_that_is_not_of_its_type_is_reported(project, accounts):
    accounts.add(Tier="many")
    assert 'column tier: "many"' in project.refresh_fails()


@pytest.mark.slow
@both_apis
def test_changes_are_upserted_and_deleted_records_removed(project, org, accounts, api):
    pulls(project, api=api, columns=["name"])
    a, b, *_ = fill(accounts, "abcde")
    project.refreshes()
    accounts.change(a, Name="A")
    accounts.delete(b)
    accounts.add(Name="f")
    org.rows_sent = 0
    project.refreshes()
    assert (names(project), org.rows_sent) == ("Acdef", 4)
    assert list(project.types()) == ["id", "name", "system_modstamp"]
    before = project.stored_files()
    project.refreshes()
    assert project.stored_files() == before
    accounts.change(b, IsDeleted=False)
    project.refreshes()
    assert names(project) == "Abcdef"
    assert not org.jobs
    project.assert_consistent()


def test_a_pull_of_nothing_but_deletions_can_empty_the_table(project, accounts):
    (a,) = fill(accounts, "a")
    project.refreshes()
    accounts.delete(a)
    project.refreshes()
    assert project.rows() == []


def test_deletions_may_not_remove_most_of_a_table_unasked(project, accounts):
    pulls(project, load={"allow_empty": True})
    records = fill(accounts, list(map(str, range(100))))
    project.refreshes()
    for record in records[:51]:
        accounts.delete(record)
    assert "from 100 rows to 49" in project.refresh_fails()
    assert project.refreshes(force=True).rows.deleted == 51


def test_the_deletion_of_an_erased_record_does_not_bring_its_id_back(project, accounts):
    a, _ = fill(accounts, "ab")
    project.refreshes()
    (erased,) = project.frame().filter(name="a")["id"]
    project.dataset.erase("name = 'a'")
    accounts.delete(a)
    project.refreshes()
    assert project.holders_of(erased) == []
    assert project.dataset.reload().ok and names(project) == "b"


def test_deletions_reach_a_table_that_names_the_id_its_own_way(project, accounts):
    project.pulls("salesforce", {"columns": {"account": {"from": "Id"}}}, object="Account")
    a, _ = fill(accounts, "ab")
    project.refreshes()
    accounts.delete(a)
    project.refreshes()
    assert names(project) == "b"


def test_another_key_than_the_id_is_refused(project, accounts):
    project.pulls("salesforce", {"load": {"key": "name"}}, object="Account")
    assert "load.key: must be id" in project.dsp("validate", status=2)


def test_records_come_and_go_as_they_pass_the_filter(project, accounts):
    pulls(project, filter="Tier = 1 OR Tier = 2")
    a, b, _ = fill(accounts, "abc", Tier=1)
    d = accounts.add(age=DAY, Name="d", Tier=3)
    project.refreshes()
    accounts.change(a, Tier=3)
    accounts.delete(b)
    accounts.change(d, Tier=2)
    accounts.add(Name="e", Tier=3)
    project.refreshes()
    assert names(project) == "cd"


@pytest.mark.parametrize("cursor", ["CreatedDate", "Tier", "Due"])
def test_deletions_are_seen_although_they_do_not_move_the_cursor(project, org, cursor):
    accounts = org.define("Account", Name="string", Tier="int", Due="date")
    pulls(project, cursor=cursor)
    a = accounts.add(age=9 * DAY, Name="a", Tier=1, Due=date(2020, 1, 1))
    accounts.add(age=DAY, Name="b", Tier=5000, Due=date(2021, 1, 1))
    project.refreshes()
    accounts.delete(a)
    accounts.add(Name="c")
    project.refreshes()
    assert names(project) == "bc"


def test_after_two_weeks_everything_is_pulled_since_deletions_are_purged(project, accounts, wait):
    a, _ = fill(accounts, "ab")
    project.refreshes()
    del accounts.records[a]
    wait(15)
    pulls(project, verify=False)
    assert "over 14 days ago" in notes(project.refreshes())
    assert names(project) == "b"
    assert notes(project.refreshes()) == "Nothing is new."


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["upsert", "history"])
def test_a_daily_reconciliation_finds_what_the_cursor_misses(project, accounts, wait, mode):
    def current():
        rows = project.frame()
        return sorted((rows.filter(rows["valid_to"].is_null()) if mode == "history" else rows)["name"])

    pulls(project, {"mode": mode})
    a, b, *_ = fill(accounts, "abcd")
    project.refreshes()
    project.loads("Id,Name\nown,from a file\n")
    accounts.records[a]["Name"] = "formula"
    del accounts.records[b]
    assert not project.refreshes().changed

    wait(1)
    report = project.refreshes()
    assert "Compared all values with the table: 2 differences." in notes(report)
    assert report.rows.read == 1
    assert current() == ["c", "d", "formula", "from a file"]
    assert project.frame().filter(name="c")["_batch"].to_list() == [1]
    assert notes(project.refreshes()) == "Nothing is new."
    assert project.dataset.reload().ok
    assert current() == ["c", "d", "formula", "from a file"]

    wait(1)
    report = project.refreshes()
    assert "0 differences" in notes(report) and not report.changed
    assert notes(project.refreshes()) == "Nothing is new."


@pytest.mark.parametrize("on_invalid", ["reject_file", "quarantine"])
def test_a_reconciliation_reports_a_record_that_has_become_invalid(project, accounts, wait, on_invalid):
    source = {"type": "salesforce", "connection": "c", "object": "Account"}
    project.declare(source=source, columns={"name": {"max_length": 3}}, load={"on_invalid": on_invalid})
    _, b, _ = fill(accounts, "abc")
    project.refreshes()
    accounts.records[b]["Name"] = "too long"
    wait(1)
    assert '"too long"' in project.refresh().all_errors()[0].message
    assert names(project) == "abc"


def test_a_reconciliation_does_not_empty_the_table_of_a_user_who_has_lost_access(project, accounts, wait):
    for _ in range(100):
        accounts.add(Name="a")
    project.refreshes()
    accounts.records.clear()
    wait(1)
    assert "allow_empty" in project.refresh_fails()


def test_tombstones_and_full_snapshots_close_versions(project, accounts):
    def states():
        return [(name, valid_to is None) for name, valid_to in project.rows("name", "valid_to")]

    pulls(project, {"mode": "history"})
    a, b, c = fill(accounts, "abc")
    project.refreshes()
    accounts.delete(a)
    project.refreshes()
    assert states() == [("a", False), ("b", True), ("c", True)]
    del accounts.records[b]
    accounts.change(c, Name="d")
    project.refreshes(full=True)
    assert states() == [("a", False), ("b", False), ("c", False), ("d", True)]
    before = project.rows()
    assert project.dataset.reload().ok
    assert project.rows() == before


def test_an_object_without_a_cursor_is_mirrored(project, org):
    accounts = org.define("Account", system={"Id": "id"}, Name="string")
    a, _ = fill(accounts, "ab")
    project.refreshes()
    del accounts.records[a]
    project.refreshes()
    assert names(project) == "b"


def test_archived_records_stay_and_append_keeps_deleted_ones(project, accounts):
    pulls(project, {"mode": "append"})
    a, b = fill(accounts, "ab", IsArchived=True)
    accounts.add(Name="x", IsDeleted=True)
    project.refreshes()
    accounts.delete(a)
    accounts.change(b, Name="B")
    project.refreshes()
    assert names(project) == "Bab"


@both_apis
def test_order_and_limit_choose_the_rows(project, accounts, api):
    pulls(project, api=api, columns="Name", order="name desc", limit=2)
    fill(accounts, "adbc")
    project.refreshes()
    accounts.add(Name="e")
    project.refreshes()
    assert project.rows() == [("d",), ("e",)]


@both_apis
def test_an_empty_response_keeps_the_schema(project, accounts, api):
    pulls(project, api=api)
    project.refreshes()
    assert project.rows() == []
    assert project.frame().columns[:6] == ["id", "is_deleted", "created_date", "system_modstamp", "name", "tier"]
    assert project.types()["tier"] == "long"


@both_apis
def test_paths_follow_relationships_and_addresses_give_their_parts(project, org, accounts, api):
    users = org.define("User", Name="string")
    org.define("Group")
    org.define("Name", Name="string")
    address = {"Home": "address", "City": "string of Home", "Photo": "base64"}
    contacts = org.define("Contact", AccountId="reference Account", OwnerId="reference Group User", **address)
    contacts.add(AccountId=accounts.add(Tier=7), OwnerId=users.add(Name="Ann"), City="Oslo")
    contacts.add()
    pulls(project, api=api, object="contact", columns=["account.tier", "Owner.Name", "Home"])
    project.refreshes()
    assert project.rows("account_tier", "owner_name", "city") == [(7, "Ann", "Oslo"), (None, None, None)]
    pulls(project, api=api, object="Contact")
    project.refreshes(full=True)
    assert list(project.types())[4:] == ["account_id", "owner_id", "city"]


@pytest.mark.slow
@pytest.mark.parametrize(("api", "in_bulk", "jobs"), [("rest", True, 0), ("auto", True, 1), ("auto", False, 1)])
def test_an_object_too_wide_for_a_url_is_pulled_whole(project, org, api, in_bulk, jobs):
    wide = [f"Field{n}_{'x' * 150}__c" for n in range(180)]
    accounts = org.define("Account", in_bulk, **dict.fromkeys(wide, "string"))
    for row in range(210):
        accounts.add(**{name: f"{row}/{n}" for n, name in enumerate(wide)})
    pulls(project, api=api)
    project.refreshes()
    assert {row[4:] for row in project.rows()} == {tuple(f"{row}/{n}" for n in range(180)) for row in range(210)}
    assert len(org.calls("jobs/query", "POST")) == jobs


def test_a_filter_too_long_for_a_url_needs_bulk(project, accounts):
    fill(accounts, "ab")
    condition = f"Name IN ('a', '{'x' * 17_000}')"
    pulls(project, filter=condition, api="rest")
    assert "use source.api: bulk" in project.refresh_fails()
    pulls(project, filter=condition)
    project.refreshes()
    assert names(project) == "a"


def test_auto_takes_bulk_only_for_many_rows(project, org, accounts, monkeypatch):
    monkeypatch.setattr(connector, "MAX_REST_ROWS", 3)
    fill(accounts, "abcd")
    project.refreshes()
    accounts.add(Name="e")
    project.refreshes()
    assert (names(project), len(org.calls("jobs/query", "POST"))) == ("abcde", 1)


def test_text_in_a_filter_stays_text(project, accounts):
    odd = "O'Neil {0} ${HOME} 100% & +) OR (Name != \\"
    fill(accounts, [odd, "b"])
    pulls(project, filter=r"Name = 'O\'Neil {0} ${HOME} 100% & +) OR (Name != \\'")
    project.refreshes()
    assert project.column("name") == [odd]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ({"object": "Acount"}, 'no object "Acount". Did you mean "Account"?'),
        ({"columns": ["Nam"]}, 'source.columns: the source shows no Account field "Nam". Did you mean "Name"?'),
        ({"columns": ["Parent.Name"]}, 'no Account relationship "Parent"'),
        ({"order": "Teir"}, "source.order"),
        ({"cursor": "Name"}, "Name has type string"),
        ({"filter": "Nope = 1"}, "Check source.filter"),
    ],
)
def test_a_wrong_setting_is_named(project, accounts, source, words):
    pulls(project, **source)
    assert words in project.refresh_fails()


@pytest.mark.slow
@both_apis
def test_a_failure_on_page_7_of_10_leaves_table_and_cursor_untouched(project, org, accounts, api):
    pulls(project, api=api)
    fill(accounts, "z")
    project.refreshes()
    for n, name in enumerate("abcdefghi"):
        accounts.add(age=timedelta(hours=n), Name=name)
    org.page_size, org.before = 1, lambda call: is_page(call, 6) and Reply("down", 503)
    assert "503 Service Unavailable. It was tried 3 times." in project.refresh_fails()
    assert not org.jobs
    org.before = lambda call: None
    project.refreshes()
    assert names(project) == "abcdefghiz"


@both_apis
def test_throttling_and_expiring_tokens_are_retried(project, org, accounts, pauses, api):
    pulls(project, api=api)
    fill(accounts, "abcde")
    troubles = [Reply(status=429, headers={"Retry-After": "7"}), Reply("x" * 99, is_cut=True)]
    org.page_size, org.calls_per_token = 1, 2
    org.before = lambda call: is_page(call, 2) and troubles and troubles.pop()
    project.refreshes()
    assert names(project) == "abcde"
    assert 7 in pauses and org.logins > 2


def test_an_expired_locator_restarts_the_pull(project, org, accounts):
    fill(accounts, "abc")
    org.page_size, org.before = 1, lambda call: is_page(call, 2) and org.logins == 1 and org.locators.clear()
    project.refreshes()
    assert (names(project), org.logins) == ("abc", 2)


def test_a_spent_quota_fails_at_once(project, org, accounts, pauses):
    org.before = lambda call: "query" in call.path and fault(403, "REQUEST_LIMIT_EXCEEDED", "TotalRequests exceeded.")
    assert "quota is spent" in project.refresh_fails()
    assert (len(org.calls("query")), pauses) == (1, [])


def test_a_bulk_job_that_fails_or_never_ends_is_deleted(project, org, accounts, pauses):
    pulls(project, api="bulk")
    org.job_outcome = {"state": "Failed", "errorMessage": "Retried more than 30 times"}
    assert "Retried more than 30 times" in project.refresh_fails()
    org.job_outcome = {"state": "InProgress"}
    assert "did not finish in 6 hours" in project.refresh_fails()
    assert not org.jobs


@pytest.mark.parametrize(
    "damage",
    [
        lambda reply: reply.headers.pop("Sforce-Locator"),
        lambda reply: reply.headers.update({"Sforce-Locator": "null"}),
        lambda reply: reply.headers.update({"Sforce-NumberOfRecords": 2}),
        lambda reply: setattr(reply, "body", reply.body.replace("Tier", "Other")),
    ],
)
def test_bulk_results_that_do_not_add_up_are_refused(project, org, accounts, damage):
    pulls(project, api="bulk")
    fill(accounts, "ab")
    org.page_size, org.after = 1, lambda call, reply: ("results" in call.path and damage(reply), reply)[1]
    assert "Bulk job" in project.refresh_fails()


def test_the_token_goes_to_no_other_server_and_never_in_the_clear(project, org, accounts, serve):
    other, plain = serve(lambda call: {}, tls=True), serve(lambda call: {})
    page = {"totalSize": 2, "done": False, "records": [], "nextRecordsUrl": f"{other.url}/next"}
    org.before = lambda call: "query" in call.path and page
    assert "another server" in project.refresh_fails()
    org.instance_url = plain.url
    assert "without https://" in project.refresh_fails()
    connect(project, org, client_secret=CLIENT_SECRET, url=plain.url)
    assert "connections.c.url" in project.refresh_fails()
    assert not other.calls and not plain.calls


def test_a_signed_jwt_logs_in(project, org, accounts, rsa_key):
    fill(accounts, "a")
    project.write("app.pem", pem(rsa_key, "open sesame"))
    key = {"private_key_file": "app.pem", "passphrase": "open sesame"}
    connect(project, org, user="other@acme.example", **key)
    message = project.refresh_fails()
    assert "pre-authorized" in message and "eyJ" not in message
    connect(project, org, user=USER, **key)
    project.refreshes()
    assert names(project) == "a"


def test_refused_logins_and_tokens_show_no_secret(project, org, accounts, caplog):
    caplog.set_level(logging.DEBUG)
    org.calls_per_token = 0
    told = project.refresh_fails()
    assert "New tokens are refused too" in told and org.logins == 3
    connect(project, org, client_secret="planted-wrong")
    told += project.refresh_fails() + caplog.text
    assert "Run As user" in told
    for secret in (TOKEN, CLIENT_SECRET, "planted-wrong", base64.b64encode(f"{CLIENT_ID}:pl".encode())[:16].decode()):
        assert secret not in told
        assert set(project.holders_of(secret)) <= {"platform.yaml"}


@pytest.mark.slow
def test_the_commands_discover_add_and_preview(project, org):
    invoices = org.define("Invoice__c", Name="string")
    for n in range(300):
        invoices.add(Name=f"invoice {n}")
    assert [offer["name"] for offer in project.dsp_json("discover", "c")["found"]] == ["Invoice__c"]
    project.dsp("add", "--from", "c", "invoice__c")
    (written,) = project.root.glob("datasets/**/*invoice*.yaml")
    assert yaml.safe_load(written.read_text())["source"]["object"] == "Invoice__c"
    org.rows_sent = 0
    assert "invoice 0" in project.dsp("preview", written.stem)
    assert org.rows_sent <= 60 and not org.calls("jobs")


@pytest.mark.parametrize("slow_word", ["SELECT", "Name"], ids=["the count too", "only the rows"])
def test_a_query_that_salesforce_ends_after_two_minutes_goes_through_bulk(
    project, org, accounts, monkeypatch, slow_word
):
    send = requests.adapters.HTTPAdapter.send

    def send_without_the_wait(adapter, request, **options):
        response = send(adapter, request, **options)
        if b"QUERY_TIMEOUT" in response.content and options["timeout"] <= QUERY_TIMEOUT_SECONDS:
            raise requests.ReadTimeout("Read timed out.")
        return response

    monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", send_without_the_wait)
    fill(accounts, "ab")
    org.is_slow = lambda text: slow_word in text
    project.refreshes()
    assert (names(project), len(org.calls("jobs/query", "POST"))) == ("ab", 1)
    pulls(project, api="rest")
    assert "Use source.api: bulk" in project.refresh_fails(full=True)


@pytest.mark.parametrize("unfilterable", [("SystemModstamp",), ("SystemModstamp", "CreatedDate", "IsDeleted")])
def test_a_field_that_cannot_be_filtered_is_no_cursor(project, accounts, unfilterable):
    accounts.unfilterable = unfilterable
    a, _, _ = fill(accounts, "abc")
    project.refreshes()
    accounts.delete(a)
    accounts.add(Name="d")
    project.refreshes()
    assert names(project) == "bcd"
    pulls(project, cursor="SystemModstamp")
    assert "source.cursor: Salesforce cannot filter by SystemModstamp" in project.refresh_fails()


def test_a_table_goes_on_whose_first_pull_took_an_unfilterable_field_for_its_cursor(project, accounts):
    a, _, _ = fill(accounts, "abc")
    project.refreshes()
    accounts.unfilterable = ("SystemModstamp", "CreatedDate")
    accounts.change(a, Name="A")
    project.refreshes()
    assert names(project) == "Abc"


@pytest.mark.parametrize("mode", ["upsert", "history"])
def test_rows_of_files_outlast_the_first_pull_and_a_change_of_settings(project, accounts, mode):
    def current():
        rows = project.frame()
        rows = rows.filter(rows["valid_to"].is_null()) if mode == "history" else rows
        return sorted(rows.select("name", "tier").rows())

    pulls(project, {"mode": mode})
    fill(accounts, "abc", Tier=1)
    project.loads("Id,Name,Tier\nown,file,7\n")
    project.refreshes()
    assert current() == [("a", 1), ("b", 1), ("c", 1), ("file", 7)]
    pulls(project, {"mode": mode}, filter="Name != 'a'", columns=["Name"])
    project.refreshes()
    tier = 1 if mode == "history" else None  # a version that has not changed stays as it is
    assert current() == [("b", tier), ("c", tier), ("file", 7)]
    assert project.dataset.reload().ok
    assert current() == [("b", tier), ("c", tier), ("file", 7)]
