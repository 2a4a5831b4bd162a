"""Snowflake's own connector, against a mock of the service."""

import logging
import os
import time
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

from dataset_platform.db import snowflake as engine
from dataset_platform.store.snapshot import Snapshot
from dataset_platform_tests.servers.snowflake import FakeSnowflake, failure
from dataset_platform_tests.servers.web import Reply, pem

PASSPHRASE = "planted-passphrase"


@pytest.fixture
def snowflake(serve, rsa_key, project, monkeypatch, pauses):
    monkeypatch.setattr(engine, "INITIAL_BACKOFF_SECONDS", 0.005)
    fake = FakeSnowflake(serve, rsa_key.public_key())
    fake.page_rows = 10
    fake.run("create table ORDERS as select range + 1 as ID, (range * 1.25)::decimal(12,2) as AMOUNT from range(100)")
    project.write("key.p8", pem(rsa_key, PASSPHRASE))
    connect(project, fake.url)
    declare(project)
    return fake


def connect(project, url, **settings):
    login = {"private_key_file": "key.p8", "passphrase": PASSPHRASE}
    project.connect(type="sql", url=url, **login | {"retries": 2} | settings)


def declare(project, table="ORDERS", load=None, **source):
    project.declare(
        source={"type": "sql", "connection": "c", "table": table, **source}, **({"load": load} if load else {})
    )


def ids(project):
    return sorted(project.column("id"))


@pytest.mark.slow
def test_a_table_is_discovered_added_previewed_and_refreshed(project, snowflake):
    snowflake.run("create schema SALES; create view SALES.D as from ORDERS where ID > 90")
    (project.root / "datasets/d.yaml").unlink()
    offers = project.dsp("discover", "c")
    assert "ORDERS" in offers and "SALES.D" in offers
    project.dsp("add", "--from", "c", "sales.d")
    assert "123.75" in project.dsp("preview", "d")
    project.dsp("refresh", "d")
    assert ids(project) == list(range(91, 101))


@pytest.mark.slow
def test_an_added_table_gets_its_primary_key_only_if_its_rows_obey_it(project, snowflake):
    snowflake.run("create table LINES as select ID % 7 as NO, ID, timestamp '2025-01-01' as UPDATED_AT from ORDERS")
    snowflake.run("create table TWICE as from LINES; comment on table LINES is 'Order lines'")
    snowflake.add_primary_key("LINES", "ID", "NO")
    snowflake.add_primary_key("TWICE", "NO")
    assert "primary key may be null or repeat" in project.dsp("add", "--from", "c", "*")
    lines = project.other("lines")
    config = lines.dataset.config
    assert (config.key, config.source.cursor, config.description) == (["id", "no"], "UPDATED_AT", "Order lines")
    assert project.other("twice").dataset.config.key == []
    lines.refreshes()
    snowflake.run("delete from LINES where ID = 1")
    assert lines.refreshes().rows.deleted == 1


def test_numbers_stay_exact_while_their_width_changes_from_page_to_page(project, snowflake):
    snowflake.page_rows = 1
    rows = [
        ("1", "1", "1", "0.01", "0.000000000000000001"),
        ("300", "-300", "300", "-3.00", "1.5"),
        ("70000", "70000", "70000", "12345678901234567.89", "-0.000000000000070000"),
        ("9" * 38, "9" * 18, "9" * 19, "-" + "9" * 17 + ".99", "9" * 20 + "." + "9" * 18),
    ]
    snowflake.run("create table N (A decimal(38), B decimal(18,0), C decimal(19,0), D decimal(19,2), E decimal(38,18))")
    snowflake.run(f"insert into N values {str(rows)[1:-1]}, (null, null, null, null, null)")
    declare(project, "N")
    project.refreshes()
    assert project.rows() == [*(tuple(map(Decimal, row)) for row in rows), (None,) * 5]
    assert list(project.types().values()) == [
        "decimal(38,0)",
        "long",
        "decimal(19,0)",
        "decimal(19,2)",
        "decimal(38,18)",
    ]


def test_awkward_types_arrive_whole(project, snowflake):
    snowflake.run("""
        create table T as select date '9999-12-31' as D, timestamp '9999-12-31 23:59:59.999999' as LAST,
            timestamp '0001-01-01' as FIRST, timestamptz '2024-03-01 12:00:00.5+02' as TZ, time '10:20:00' as T,
            time '10:20:00.25' as FINE, '{"a":[1,12345678901234567.89]}'::json as V, '\\x00\\xFF'::blob as B,
            true as YES, 0.1::double as F, '' as "odd {} ""name"" 100%"
    """)
    declare(project, "T")
    report = project.refreshes()
    moments = (date.max, datetime.max, datetime.min, datetime(2024, 3, 1, 10, 0, 0, 500_000, UTC))
    others = ("10:20:00", "10:20:00.25", '{"a":[1,12345678901234567.89]}', b"\0\xff", True, 0.1, "")
    assert project.rows() == [moments + others]
    assert "microseconds" not in str(report)


def test_nanoseconds_are_cut_with_a_note(project, snowflake):
    snowflake.run("create table T as select '1969-12-31 23:59:59.123456789'::timestamp_ns as SEEN")
    declare(project, "T")
    assert "Times in SEEN were cut to microseconds" in str(project.refreshes())
    assert project.rows() == [(datetime(1969, 12, 31, 23, 59, 59, 123456),)]


def test_an_empty_reply_keeps_the_schema(project, snowflake):
    declare(project, query="select * from orders where id < 0")
    project.refreshes()
    assert project.types() == {"id": "decimal(38,0)", "amount": "decimal(12,2)"}
    assert project.rows() == []


def test_a_query_runs_in_the_database(project, snowflake):
    declare(project, query="select id % 2 as odd, sum(amount) as total from orders where id <= 4 group by 1")
    project.refreshes()
    assert project.rows() == [(0, Decimal("5.00")), (1, Decimal("2.50"))]


def test_an_int_of_38_digits_serves_as_key_and_cursor(project, snowflake):
    big = 10**30
    snowflake.run(f"create table T (ID decimal(38,0), V text); insert into T values (1, 'a'), ({big}, 'b')")
    declare(project, "T", {"mode": "upsert", "key": "id"}, cursor="id")
    project.refreshes()
    snowflake.run(f"update T set V = upper(V); insert into T values ({big + 1}, 'c')")
    project.refreshes()
    assert project.rows() == [(1, "a"), (big, "B"), (big + 1, "c")]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["date", "timestamp", "timestamptz"])
def test_a_cursor_asks_only_for_later_rows_and_loads_ties_once(project, snowflake, kind):
    snowflake.page_rows = 3
    snowflake.run(f"create table T (ID int, SEEN {kind}); insert into T values (1, '2024-01-01'), (2, '2024-03-01')")
    declare(project, "T", {"mode": "append"}, cursor="seen", verify={"keys": "1d"})
    project.refreshes()
    snowflake.run("insert into T values (3, '2024-03-01'), (4, '2024-03-02')")
    project.refreshes()
    assert ids(project) == [1, 2, 3, 4]
    assert "page 2" not in snowflake.steps


@pytest.mark.slow
@pytest.mark.parametrize(
    "trouble",
    [Reply("", 503), Reply("", 403), Reply(b"x" * 100, is_cut=True), Reply(b"\4\0\0\0junk"), Reply(b"")],
    ids=["down", "forbidden", "cut", "garbled", "empty"],
)
def test_a_failure_on_page_7_of_10_leaves_table_and_cursor_untouched(project, snowflake, trouble):
    declare(project, load={"mode": "append"}, cursor="id", look_back=0)
    project.refreshes()
    snowflake.run("insert into ORDERS select ID + 100, AMOUNT from ORDERS where ID < 100")
    snowflake.troubles["page 7"] = [trouble] * 50
    message = project.refresh_fails()
    assert "a part of Snowflake's result could not be fetched" in message
    assert not [secret for secret in snowflake.secrets if secret in message]
    assert snowflake.steps.count("page 8") == 1, "pages are fetched one at a time"
    assert len(snowflake.troubles.pop("page 7")) >= 47
    project.refreshes()
    assert ids(project) == list(range(1, 200))


def test_a_result_with_fewer_rows_than_promised_is_refused(project, snowflake):
    snowflake.missing_rows = 1
    assert "sent 100 rows of 101" in project.refresh_fails()


def test_throttled_requests_are_repeated_without_starting_over(project, snowflake):
    for step in ("login", "query", "fetch", "poll", "page 7"):
        snowflake.troubles[step] = [Reply("", 429, {"Retry-After": "0"}), Reply("", 503)]
    project.refreshes()
    assert ids(project) == list(range(1, 101))
    assert snowflake.steps.count("page 2") == 1


@pytest.mark.parametrize("step", ["login", "fetch"])
def test_an_outage_is_tried_as_often_as_the_connection_says(project, snowflake, step):
    snowflake.troubles[step] = [Reply("", 503)] * 50
    assert "Snowflake cannot be reached" in project.refresh_fails()
    assert snowflake.steps.count(step) == 3


@pytest.mark.parametrize("step", ["fetch", "poll"])
def test_an_expired_token_is_renewed(project, snowflake, step):
    snowflake.troubles[step] = [snowflake.expire_tokens]
    project.refreshes()
    assert ids(project) == list(range(1, 101))
    assert (snowflake.steps.count("login"), snowflake.steps.count("renewal")) == (1, 1)


@pytest.mark.filterwarnings("ignore:`ReauthenticationRequest`")
def test_an_ended_session_logs_in_again(project, snowflake):
    snowflake.troubles["fetch"] = [snowflake.end_sessions]
    project.refreshes()
    assert ids(project) == list(range(1, 101))
    assert snowflake.steps.count("login") == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "setting"), [("login", "c.timeout_seconds"), ("page 7", "c.timeout_seconds"), ("fetch", "query_timeout")]
)
def test_a_silent_server_runs_out_of_time(project, snowflake, step, setting):
    connect(project, snowflake.url, timeout_seconds=1, query_timeout_seconds=1, retries=0)
    snowflake.troubles[step] = [lambda: time.sleep(5)]
    assert setting in project.refresh_fails()


def test_a_statement_that_snowflake_cancels_names_the_setting(project, snowflake):
    words = "Statement reached its statement or warehouse timeout of 7 second(s) and was canceled."
    connect(project, snowflake.url, query_timeout_seconds=7)
    snowflake.troubles["poll"] = [failure("000630", words, "57014")]
    assert "Raise connections.c.query_timeout_seconds" in project.refresh_fails()
    assert int(snowflake.parameters["STATEMENT_TIMEOUT_IN_SECONDS"]) == 7


def test_a_faulty_query_is_not_tried_again(project, snowflake):
    declare(project, query="select nothing_such from orders")
    message = project.refresh_fails()
    assert "Check source.query" in message and "nothing_such" in message
    assert snowflake.steps.count("login") == 1


def test_another_key_is_refused_with_the_fix(project, snowflake):
    project.write("key.p8", pem(rsa.generate_private_key(65537, 2048), PASSPHRASE))
    assert "RSA_PUBLIC_KEY" in project.refresh_fails()
    assert snowflake.steps == ["login"]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("warehouse=WH&", "", "?warehouse=NAME"),
        ("/SHOP/", "/OTHER/", "no such database"),
        ("/SHOP/PUBLIC", "", "lacks the user, the account or the database"),
        ("warehouse=", "warehose=", "unknown option warehose"),
        ("port=", "port=x", "not a number"),
        ("LOADER@", "LOADER:planted-password@", "needs a key pair"),
        ("host=127.0.0.1", "host=127.0.0.2", "must be https"),
    ],
)
def test_a_faulty_url_says_what_to_fix(project, snowflake, old, new, words):
    connect(project, snowflake.url.replace(old, new))
    message = project.refresh_fails()
    assert words in message and "planted" not in message


def test_the_session_is_in_utc_and_sends_no_telemetry(project, snowflake):
    project.refreshes()
    assert snowflake.parameters["TIMEZONE"] == "UTC"
    assert [step for step in snowflake.steps if step.startswith("/")] == ["/session"]


def test_platform_detection_is_turned_off_before_the_driver_is_asked_to_connect(project, snowflake, monkeypatch):
    name = "SNOWFLAKE_DISABLE_PLATFORM_DETECTION"
    values_at_login = []

    def refuse_to_connect(**settings):
        values_at_login.append(os.environ[name])
        raise engine.connector.Error("This test makes no connection.")

    monkeypatch.setattr(engine.connector, "connect", refuse_to_connect)
    monkeypatch.setenv(name, "false")
    project.refresh_fails()
    assert values_at_login == ["true"]


def test_no_secret_reaches_a_log_a_report_or_an_error(project, snowflake, rsa_key, monkeypatch, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("KEY", pem(rsa_key))
    project.connect(type="sql", url=snowflake.url, private_key="${KEY}", retries=0)
    snowflake.troubles["fetch"] = [snowflake.expire_tokens]
    output = str(project.refreshes())
    snowflake.troubles["page 7"] = [Reply("", 403)]
    output += project.refresh_fails()
    snowflake.troubles["login"] = [failure("390144", "JWT token is invalid.")]
    output += project.refresh_fails() + caplog.text + "".join(capfd.readouterr())
    line = pem(rsa_key).splitlines()[2]
    assert [secret for secret in (line, *snowflake.secrets) if secret in output] == []
    assert project.holders_of(snowflake.secrets[-1]) == []


@pytest.mark.parametrize("keeps_history", [True, False])
@pytest.mark.parametrize("query", [None, "select o.id from orders o where o.id > 0"])
def test_a_pull_reads_the_table_as_of_its_start_if_the_table_keeps_history(project, snowflake, keeps_history, query):
    def delete():
        snowflake.run("delete from ORDERS where ID > 90")

    snowflake.keeps_history = keeps_history
    snowflake.troubles["fetch"].append(delete)
    declare(project, query=query)
    project.refreshes()
    assert len(ids(project)) == (100 if keeps_history else 90)


def test_deleted_and_late_rows_are_found_by_checksums(project, snowflake):
    snowflake.run("create table T as select ID as K, ID * 1000 as REV from ORDERS")
    declare(project, "T", {"key": "k"}, cursor="REV")
    project.refreshes()
    snowflake.run("delete from T where REV = 1000; update T set REV = 2001 where REV = 2000")
    report = project.refreshes()
    assert (report.rows.deleted, report.rows.updated, project.dataset.verify().ok) == (1, 1, True)
    assert Snapshot(project.table_folder).ledger.state.cursor.key_checksums
