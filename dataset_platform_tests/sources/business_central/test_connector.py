import json
import logging
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from dataset_platform.config.project import ProjectConfig
from dataset_platform.connections.context import connection_context
from dataset_platform.errors import SourceError
from dataset_platform.sources.connectors import connector_for, discover_objects
from dataset_platform_tests.servers.business_central import SECRET, failure, page_size
from dataset_platform_tests.servers.web import Reply
from dataset_platform_tests.sources.business_central.conftest import pulls

CHANGED = "lastModifiedDateTime"
CUSTOMER = {"no": "Edm.Int32", "displayName": "Edm.String", CHANGED: "Edm.DateTimeOffset"}
BLANK = "0001-01-01T00:00:00Z"
DANISH = "O'Neil & Søn A/S"


def customers(count, first=1):
    return [(n, f"name {n}", f"2024-01-01T{n:02}:00:00Z") for n in range(first, first + count)]


def numbers(project):
    return sorted(project.column("no"))


def access(project):
    return connection_context(ProjectConfig(project.root), "c")


def test_columns_get_their_types_from_metadata(project, bc):
    at = datetime(2024, 5, 6, 7, 8, 9, 123000, UTC)
    columns = {
        "id": ("Edm.Guid", "0a-1", "string", "0a-1"),
        "number": ("Edm.String", "10000", "string", "10000"),
        "count": ("Edm.Int32", 7, "integer", 7),
        "big": ("Edm.Int64", 2**62 + 1, "long", 2**62 + 1),
        "price": ('Edm.Decimal Precision="10" Scale="2"', Decimal("1.5"), "decimal(10,2)", Decimal("1.5")),
        "ratio": ("Edm.Double", 0.25, "double", 0.25),
        "blocked": ("Edm.Boolean", False, "boolean", False),
        "day": ("Edm.Date", "2024-05-06", "date", date(2024, 5, 6)),
        "at": ("Edm.DateTimeOffset", "2024-05-06T07:08:09.123Z", "timestamp_tz", at),
        "opens": ("Edm.TimeOfDay", "08:30:00", "string", "08:30:00"),
        "address": ("Microsoft.NAV.address", {"city": "Århus"}, "string", '{"city":"Århus"}'),
        "rates": ("Collection(Edm.Decimal)", [Decimal("1.10")], "string", "[1.10]"),
    }
    kinds, sent, types, stored = zip(*columns.values(), strict=True)
    skipped = {"picture": "Edm.Stream", "parent": "Microsoft.NAV.customersRow"}
    bc.put("customers", dict(zip(columns, kinds, strict=True)) | skipped, [sent])
    project.refreshes()
    assert project.types() == dict(zip(columns, types, strict=True))
    assert project.rows() == [stored]


def test_decimals_keep_every_digit_whatever_the_format_of_files(project, bc):
    amounts = [Decimal("-1E-7"), Decimal(5), Decimal("12345678901234567.89012345678901234567")]
    bc.put("customers", {"no": "Edm.Int32", "amount": 'Edm.Decimal Scale="Variable"'}, enumerate(amounts))
    pulls(project, format={"locale": "de_DE"})
    project.refreshes()
    assert (project.types()["amount"], sorted(project.column("amount"))) == ("decimal(38,20)", amounts)


def test_a_value_finer_than_the_configured_scale_widens_its_column(project, bc):
    rows = bc.put("customers", {"no": "Edm.Int32", "amount": 'Edm.Decimal Scale="Variable"'}, [(1, Decimal("1.25"))])
    pulls(project, decimal_scale=2)
    project.refreshes()
    assert project.types()["amount"] == "decimal(38,2)"
    rows[0]["amount"] = Decimal("1.255")
    project.refreshes()
    assert project.column("amount") == [Decimal("1.255")]


def test_blank_dates_are_null_and_only_enums_are_unescaped(project, bc):
    types = {"text": "Edm.String", "status": "Microsoft.NAV.status", "day": "Edm.Date", "at": "Edm.DateTimeOffset"}
    members = {"In_x0020_Progress": "In Progress", "_x0020_": " ", "a_x005F_x0020_": "a_x0020_", "_xD83D__xDE00_": "😀"}
    bc.put("customers", types, [(member, member, "0001-01-01", BLANK) for member in members])
    project.refreshes()
    assert project.rows() == sorted((member, plain, None, None) for member, plain in members.items())


def test_a_value_that_breaks_its_type_is_reported_with_its_row(project, bc):
    bc.put("customers", {"no": "Edm.Int32", "day": "Edm.Date"}, [(1, "2024-01-01"), (2, "2024-02-30")])
    assert 'row 2, column day: "2024-02-30"' in project.refresh_fails()


def test_an_empty_response_keeps_the_schema(project, bc):
    bc.put("customers", CUSTOMER | {"status": "Microsoft.NAV.status", "amount": "Edm.Decimal"})
    project.refreshes()
    assert project.rows() == []
    assert list(project.types().values()) == ["integer", "string", "timestamp_tz", "string", "decimal(38,20)"]


def test_without_a_cursor_each_pull_replaces_the_table(project, bc):
    bc.put("customers", CUSTOMER, customers(5))
    pulls(project, page_size=2)
    project.refreshes()
    assert (numbers(project), len(bc.page_calls), bc.tokens_given) == ([1, 2, 3, 4, 5], 3, 1)
    bc.put("customers", CUSTOMER, customers(2, first=5))
    project.refreshes()
    assert numbers(project) == [5, 6]


def test_columns_filter_order_and_limit_choose_the_rows(project, bc):
    bc.put("customers", CUSTOMER, customers(9))
    pulls(project, columns=["display_name"], filter="no lt 8\nand no ne 6\n", order="No DESC", limit=3, page_size=2)
    project.refreshes()
    assert project.rows() == [("name 4",), ("name 5",), ("name 7",)]


def test_a_limit_alone_takes_the_first_rows_by_key(project, bc):
    bc.put("customers", CUSTOMER, customers(5)[::-1])
    pulls(project, limit=2)
    project.refreshes()
    assert numbers(project) == [1, 2]


def test_text_in_a_filter_stays_text(project, bc):
    odd = "O'Neil  & $top=1 #+%20 in (ø)"
    bc.put("customers", CUSTOMER, [(1, odd, BLANK), (2, "other", BLANK), (3, odd, BLANK)])
    pulls(project, filter="displayName eq '{}'".format(odd.replace("'", "''")), page_size=1)
    project.refreshes()
    assert numbers(project) == [1, 3]
    assert "$schemaversion" not in bc.page_calls[0].query


def test_a_filter_may_use_in(project, bc):
    bc.put("customers", CUSTOMER, customers(4))
    pulls(project, filter="no in (2, 4)", page_size=1)
    project.refreshes()
    assert numbers(project) == [2, 4]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "words"),
    [
        ({"entity": "custmers"}, 'no entity "custmers". Did you mean "customers"?'),
        ({"columns": "displayNme"}, 'source.columns: the source shows no field "displayNme"'),
        ({"columns": "picture"}, "picture is a stream"),
        ({"order": "size desc"}, 'source.order: the source shows no field "size"'),
        ({"cursor": "changed"}, 'source.cursor: the source shows no field "changed"'),
        ({"cursor": "displayName"}, "Use a number, a date or a timestamp"),
        ({"filter": "no eq 1 or displayName eq 'x'"}, "Check source.filter"),
        ({"company": "x')/../y"}, 'Use one of "CRONUS"'),
        ({"api": "acme/none/v1.0"}, "the name of the API"),
    ],
)
def test_a_wrong_source_says_what_to_fix(project, bc, source, words):
    bc.put("customers", CUSTOMER | {"picture": "Edm.Stream"}, customers(1))
    pulls(project, **source)
    assert words in project.refresh_fails()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"tenant": "other"}, "connections.c.tenant"),
        ({"environment": "Production/api/v2.0/companies?"}, "connections.c.environment"),
        ({"environment": ".."}, "connections.c.environment"),
        ({"client_secret": "old-one"}, "whether the secret has expired"),
        ({"ca_file": None}, "connections.c.ca_file"),
        ({"login_url": "http://127.0.0.1:1"}, "HTTPS only"),
    ],
)
def test_a_wrong_connection_says_what_to_fix(project, bc, settings, words):
    project.connect(**bc.connection | settings)
    assert words in project.refresh_fails()


@pytest.mark.slow
def test_a_company_is_found_by_name_display_name_or_id(project, bc):
    company = bc.add_company(DANISH, "Nordic")
    bc.add_company("Copy", DANISH)
    bc.put("customers", CUSTOMER, customers(1))
    project.connect(**bc.connection, company="CRONUS")
    project.refreshes()
    assert numbers(project) == [1]
    for number, company_name in enumerate([DANISH, "nordic", company.upper()], 2):
        bc.put("customers", CUSTOMER, customers(1, number), company=DANISH)
        pulls(project, company=company_name)
        project.refreshes()
        assert numbers(project) == [number]


def test_a_company_is_never_guessed(project, bc):
    bc.add_company("Copy", "Cronus Ltd.")
    bc.put("customers", CUSTOMER, customers(1))
    assert 'Set source.company or connections.c.company to one of "CRONUS", "Copy"' in project.refresh_fails()
    pulls(project, company="Cronus Ltd.")
    assert "several companies have the display name" in project.refresh_fails()
    pulls(project, entity="companies")
    project.refreshes()
    assert project.rows("name") == [("CRONUS",), ("Copy",)]


def test_a_cursor_pulls_only_changes_that_pass_the_filter(project, bc):
    rows = bc.put("customers", CUSTOMER, customers(9))
    pulls(
        project, {"key": "no"}, cursor=CHANGED, columns=["no", "displayName"], filter="no le 2 or no ge 9", verify=False
    )
    project.refreshes()
    for row in rows[1:3]:
        row |= {"displayName": "renamed", CHANGED: "2024-02-01T00:00:00.5Z"}
    bc.rows_sent = 0
    project.refreshes()
    assert project.rows("no", "display_name") == [(1, "name 1"), (2, "renamed"), (9, "name 9")]
    assert bc.rows_sent == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "values"),
    [("Edm.Int64", [1, 5000, 5000]), ("Edm.Date", ["2023-01-01", "2024-01-01", "2024-01-01"])],
)
def test_a_number_or_a_date_serves_as_cursor_and_ties_load_once(project, bc, kind, values):
    rows = bc.put("customers", {"no": "Edm.Int32", "at": kind}, enumerate(values[:2]))
    pulls(project, cursor="at")
    project.refreshes()
    rows.append({"no": 2, "at": values[2]})
    project.refreshes()
    assert (numbers(project), bc.rows_sent) == ([0, 1, 2], 4)


@pytest.mark.slow
@pytest.mark.parametrize(("null_cursor", "loaded"), [("load", [1, 2, 3]), ("drop", [1])])
def test_a_blank_cursor_counts_as_null(project, bc, null_cursor, loaded):
    rows = bc.put("customers", CUSTOMER, [*customers(1), (2, "blank", BLANK)])
    pulls(project, cursor=CHANGED, null_cursor=null_cursor, filter="no gt 0")
    project.refreshes()
    rows.append(rows[1] | {"no": 3})
    project.refreshes()
    assert numbers(project) == loaded


@pytest.mark.slow
def test_a_failure_on_page_7_of_10_leaves_table_and_cursor_untouched(project, bc, pauses):
    bc.put("customers", CUSTOMER, customers(1))
    pulls(project, cursor=CHANGED, page_size=2)
    project.refreshes()
    bc.put("customers", CUSTOMER, customers(20)[::-1])
    bc.before_page = lambda call: call.query.get("$skiptoken") == "12" and failure(503)
    assert "503 Service Unavailable. It was tried 5 times." in project.refresh_fails()
    assert (numbers(project), len(pauses)) == ([1], 4)
    bc.before_page = lambda call: None
    project.refreshes()
    assert numbers(project) == list(range(1, 21))


def test_throttling_and_cut_responses_are_retried(project, bc, pauses):
    bc.put("customers", CUSTOMER, customers(2))
    faults = [None, failure(503, Retry_After="7"), failure(429), Reply({"value": []}, is_cut=True), None]
    bc.before_page = lambda call: faults.pop(0)
    pulls(project, page_size=1)
    project.refreshes()
    assert (numbers(project), len(pauses), pauses[0]) == ([1, 2], 3, 7)


@pytest.mark.parametrize("status", [408, 504])
def test_pages_shrink_when_the_server_times_out(project, bc, pauses, status):
    bc.put("customers", CUSTOMER, customers(22))
    bc.before_page = lambda call: (
        "$skiptoken" in call.query and page_size(call) > 4 and failure(status, Retry_After="3")
    )
    pulls(project, page_size=16)
    report = project.refreshes()
    assert (numbers(project), pauses) == (list(range(1, 23)), [3])
    assert "source.page_size: 4" in str(report.notes)


def test_pages_do_not_shrink_for_ever(project, bc):
    bc.put("customers", CUSTOMER, customers(1))
    bc.before_page = lambda call: failure(504)
    assert "Use fewer source.columns" in project.refresh_fails()
    assert list(map(page_size, bc.page_calls)) == [5000, 1250, 312, 78, 19]


def test_a_token_that_is_revoked_or_expires_is_renewed(project, bc, wait):
    bc.put("customers", CUSTOMER, customers(3))
    events = [bc.tokens.clear, lambda: wait(1), lambda: None]
    bc.before_page = lambda call: events.pop(0)()
    pulls(project, page_size=1)
    project.refreshes()
    assert (numbers(project), bc.tokens_given) == ([1, 2, 3], 3)


def test_a_token_that_expires_during_a_wait_is_renewed(project, bc):
    bc.put("customers", CUSTOMER, customers(1))
    bc.before_page = lambda call: bc.tokens_given == 1 and (bc.tokens.clear() or failure(429))
    project.refreshes()
    assert numbers(project) == [1]


def test_a_new_token_that_is_refused_too_points_at_the_permissions(project, bc):
    bc.put("customers", CUSTOMER, customers(1))
    bc.before_page = lambda call: failure(401)
    assert "Microsoft Entra Applications" in project.refresh_fails()
    assert bc.tokens_given == 2


def test_a_relative_next_link_is_followed_and_a_repeated_one_fails(project, bc):
    bc.put("customers", CUSTOMER, customers(3))
    pulls(project, page_size=1)
    bc.link = lambda url: url.partition("/api/v2.0/")[2]
    project.refreshes()
    assert numbers(project) == [1, 2, 3]
    bc.link = lambda url: url.replace("skiptoken=2", "skiptoken=1")
    assert "a page that came before" in project.refresh_fails()


def test_neither_token_nor_secret_goes_to_another_server(project, bc, serve):
    other = serve(lambda call: {"value": []}, tls=True)
    bc.put("customers", CUSTOMER, customers(2))
    pulls(project, page_size=1)
    bc.link = lambda url: url.replace(bc.api.url, other.url)
    assert "another server" in project.refresh_fails()
    bc.before_page = lambda call: Reply(status=302, headers={"Location": other.url})
    assert "302 Found" in project.refresh_fails()
    bc.answer_login = lambda call: dict.fromkeys(["authorization_endpoint", "token_endpoint"], f"{other.url}/t/token")
    assert "another server" in project.refresh_fails()
    assert other.calls == []


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("<html>", "not valid JSON"),
        ({"error": {}}, "no list of records"),
        ({"value": [{"no": 1}]}, "lacks displayName"),
    ],
)
def test_a_response_that_is_not_what_was_asked_for_is_refused(project, bc, body, words):
    bc.put("customers", CUSTOMER, customers(1))
    bc.before_page = lambda call: Reply(body)
    assert words in project.refresh_fails()


def test_metadata_that_declares_xml_entities_is_refused(project, bc):
    bc.put("customers", CUSTOMER, customers(1))
    doctype = f'?><!DOCTYPE x [<!ENTITY e SYSTEM "{project.write("private.txt", "private").as_uri()}">]>'
    text = bc.metadata("v2.0").replace("?>", doctype).replace("</Schema>", "&e;</Schema>")
    bc.metadata = lambda api: text
    assert "not a schema of OData 4" in project.refresh_fails()


def test_msal_sends_no_telemetry_and_looks_for_no_region(project, bc, monkeypatch):
    monkeypatch.setenv("MSAL_FORCE_REGION", "not a region")
    discover_objects(access(project))
    assert [call.method for call in bc.login.calls] == ["GET", "POST"]
    assert not [name for call in bc.login.calls for name in call.headers if name.lower().startswith("x-client")]


def test_a_planted_secret_appears_in_no_log_report_or_error(project, bc, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG)
    bc.put("customers", CUSTOMER, customers(1))
    project.connect(**bc.connection | {"client_secret": "${BC_SECRET}"})
    monkeypatch.setenv("BC_SECRET", "planted-wrong")
    errors = project.refresh_fails()
    monkeypatch.setenv("BC_SECRET", SECRET)
    project.refreshes()
    bc.before_page = lambda call: failure(403, call.headers["Authorization"])
    errors += project.refresh_fails()
    answer = bc.answer_login
    bc.answer_login = lambda call: Reply(call.body) if call.body else answer(call)
    errors += project.refresh_fails()
    assert "provided: ${BC_SECRET}" in errors and "Bearer ***" in errors
    assert "planted-" not in errors + caplog.text and "planted~" not in errors + caplog.text
    assert project.holders_of("planted-") == project.holders_of("planted~") == []


@pytest.mark.slow
def test_all_that_discover_lists_can_be_declared_and_pulled(project, bc):
    bc.add_company(DANISH)
    bc.put("cars", CUSTOMER, customers(1, 1), api="acme/fleet/v1.0")
    bc.put("cars", CUSTOMER, customers(1, 2), api="acme/fleet/v1.0", company=DANISH)
    bc.put("customers", CUSTOMER, customers(1, 3))
    bc.put("customers", CUSTOMER, customers(1, 4), company=DANISH)
    project.connect(**bc.connection, company="CRONUS")
    connection = access(project)
    places = discover_objects(connection, "acme/fleet/v1.0")
    assert [offer.name for offer in places[:2]] == ["CRONUS/acme/fleet/v1.0", f"{DANISH}/acme/fleet/v1.0"]
    for number, inside in enumerate(["acme/fleet/v1.0", places[1].name, None, DANISH], 1):
        (name,) = (
            o.name for o in discover_objects(connection, inside) if o.kind == "entity" and "companies" not in o.name
        )
        pulls(project, **connector_for(connection).declare(connection, name)[1]["source"])
        project.refreshes()
        assert numbers(project) == [number]


def test_a_declared_dataset_names_the_only_company_and_guesses_no_other(project, bc):
    bc.put("customers", CUSTOMER)
    connection = access(project)
    source = {"type": "business_central", "company": "CRONUS", "entity": "customers"}
    assert connector_for(connection).declare(connection, "Customers") == ("customers", {"source": source})
    bc.add_company(DANISH)
    with pytest.raises(SourceError, match="Write COMPANY/customers"):
        connector_for(connection).declare(connection, "customers")


@pytest.mark.slow
def test_the_command_line_discovers_and_previews_fifty_rows(project, bc):
    bc.put("customers", CUSTOMER, [(n, "name", BLANK) for n in range(500)])
    found = json.loads(project.dsp("discover", "c", "--json"))["found"]
    assert [(each["name"], each["kind"]) for each in found] == [
        ("CRONUS", "company"),
        ("companies", "entity"),
        ("customers", "entity"),
    ]
    assert "display_name" in project.dsp("preview", "d")
    assert (bc.rows_sent, project.rows()) == (50, [])


def test_a_filter_with_nested_functions_asks_for_the_schema_version_that_defines_them(project, bc):
    bc.put("customers", CUSTOMER, [(1, "ACME", BLANK), (2, "acme", BLANK), (3, "other", BLANK)])
    pulls(project, filter="contains(tolower(displayName), 'acme')")
    project.refreshes()
    assert numbers(project) == [1, 2]
    pulls(
        project, filter="contains(displayName, 'acme') and contains(displayName, 'trim(')", load={"allow_empty": True}
    )
    project.refreshes()
    assert "$schemaversion" not in bc.page_calls[-1].query
