import errno
import struct
import threading
from dataclasses import replace
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow.parquet as pq
import pytest

from dataset_platform import ConfigError
from dataset_platform.sources.pulls.row_writer import RowWriter
from dataset_platform_tests.servers.processes import free_ports


def on(*names):
    return pytest.mark.parametrize("database", names, indirect=True)


everywhere, on_servers = on("sqlite", "postgres", "mysql"), on("postgres", "mysql")


def pulled(project, database, columns: dict[str, tuple]):
    """Each column as (SQL type, literal, column type, value). A second row holds nulls."""
    sql_types, literals, column_types, values = zip(*columns.values(), strict=True)
    definitions = [f"{name} {sql_type}" for name, sql_type in zip(columns, sql_types, strict=True)]
    database.run(f"create table t ({', '.join(definitions)})")
    allow_zero_dates = "set sql_mode = ''; " if database.url.startswith("mysql") else ""
    database.run(f"{allow_zero_dates}insert into t values ({', '.join(literals)})")
    database.run(f"insert into t values ({', '.join(['null'] * len(columns))})")
    report = project.refreshes()
    first, second = project.frame().drop("_batch").to_dicts()
    assert project.types() == dict(zip(columns, column_types, strict=True))
    assert first == dict(zip(columns, values, strict=True))
    assert set(second.values()) == {None}
    return " ".join(note.message for note in report.all_notes())


@on("postgres")
def test_postgresqls_types_arrive_exactly(project, database):
    database.run("create type mood as enum ('sad'); create domain price as numeric(7,3)")
    big = "12345678901234567890.123456789012345678"
    notes = pulled(project, database, {
        "small": ("smallint", "-3", "integer", -3),
        "big": ("bigint", "9223372036854775807", "long", 2**63 - 1),
        "exact": ("numeric(38,18)", big, "decimal(38,18)", Decimal(big)),
        "open": ("numeric", "12.50", "decimal(38,9)", Decimal("12.5")),
        "fine": ("numeric", "1/3.0", "decimal(38,20)", Decimal("0." + "3" * 20)),
        "huge": ("numeric(60,0)", "1e50", "string", "1" + "0" * 50),
        "own": ("price", "1.5", "decimal(7,3)", Decimal("1.5")),
        "cash": ("money", "12.34", "decimal(19,2)", Decimal("12.34")),
        "single": ("real", "1.5", "float", 1.5),
        "code": ("varchar(9)", "'007 '", "string", "007 "),
        "empty": ("text", "''", "string", ""),
        "padded": ("char(4)", "'ab'", "string", "ab"),
        "flag": ("boolean", "true", "boolean", True),
        "bytes": ("bytea", r"'\x00ff'", "binary", b"\0\xff"),
        "id": ("uuid", "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'", "string", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
        "doc": ("jsonb", """'{"a": 1.10}'""", "string", '{"a": 1.10}'),
        "address": ("inet", "'10.0.0.1'", "string", "10.0.0.1"),
        "feeling": ("mood", "'sad'", "string", "sad"),
        "span": ("interval", "'1 month 2 days 3 hours'", "string", "P1M2DT3H"),
        "clock": ("time", "'12:30:01.5'", "string", "12:30:01.5"),
        "stamp": ("timestamp", "'2025-01-02 03:04:05.000006'", "timestamp", datetime(2025, 1, 2, 3, 4, 5, 6)),
        "zoned": ("timestamptz", "'2025-01-02 03:00+02'", "timestamp_tz", datetime(2025, 1, 2, 1, tzinfo=UTC)),
        "never": ("date", "'infinity'", "date", date.max),
        "ever": ("timestamp", "'-infinity'", "timestamp", datetime.min),
        "until": ("timestamptz", "'infinity'", "timestamp_tz", datetime.max.replace(tzinfo=UTC)),
        "list": ("int[]", "'{1,NULL}'", "array<integer>", [1, None]),
        "words": ("text[]", """'{"[a",007}'""", "array<string>", ["[a", "007"]),
        "grid": ("int[]", "'{{1,2},{3,4}}'", "array<array<integer>>", [[1, 2], [3, 4]]),
        "days": ("date[]", "'{2025-01-02}'", "array<date>", [date(2025, 1, 2)]),
        "range": ("int4range", "'[1,5)'", "string", "[1,5)"),
    })  # fmt: skip
    assert "In never, infinity was read as" in notes


@on("mysql", "mariadb")
def test_mysqls_types_arrive_exactly(project, database):
    big = "12345678901234567890.123456789012345678"
    notes = pulled(project, database, {
        "flag": ("tinyint(1)", "5", "integer", 5),
        "count": ("int unsigned zerofill", "42", "long", 42),
        "big": ("bigint unsigned", "18446744073709551615", "decimal(20,0)", Decimal(2**64 - 1)),
        "exact": ("decimal(38,18)", big, "decimal(38,18)", Decimal(big)),
        "wide": ("decimal(65,2)", "1.5", "decimal(38,2)", Decimal("1.5")),
        "single": ("float", "1234567", "float", 1234567.0),
        "approx": ("double", "0.1", "double", 0.1),
        "bits": ("bit(9)", "257", "long", 257),
        "code": ("varchar(9) collate utf8mb4_bin", "'007 😀'", "string", "007 😀"),
        "bytes": ("varbinary(4)", "x'00ff'", "binary", b"\0\xff"),
        "doc": ("json", """'{"a": 1.5}'""", "string", '{"a": 1.5}'),
        "choice": ("enum('a','b')", "'b'", "string", "b"),
        "span": ("time", "'100:00:00'", "string", "100:00:00"),
        "yr": ("year", "2025", "integer", 2025),
        "blank": ("date", "'0000-00-00'", "date", None),
        "stamp": ("datetime(6)", "'2025-01-02 03:04:05.000006'", "timestamp", datetime(2025, 1, 2, 3, 4, 5, 6)),
        "zoned": ("timestamp null", "'2025-01-02 01:00'", "timestamp_tz", datetime(2025, 1, 2, 1, tzinfo=UTC)),
    })  # fmt: skip
    assert "Zero dates in blank" in notes


@on("mysql")
def test_a_mysql_vector_arrives_as_its_bytes(project, database):
    floats = struct.pack("<2f", 1.5, -2)
    pulled(project, database, {"embedding": ("vector(2)", "string_to_vector('[1.5, -2]')", "binary", floats)})


def test_sqlites_types_follow_the_declarations_that_the_values_fit(project, database):
    pulled(project, database, {
        "big": ("integer", "9223372036854775807", "long", 2**63 - 1),
        "approx": ("real", "1e-7", "double", 1e-7),
        "price": ("decimal(10,2)", "12.5", "decimal(10,2)", Decimal("12.5")),
        "code": ("text", "'007'", "string", "007"),
        "flag": ("boolean", "1", "boolean", True),
        "day": ("date", "'2025-01-02'", "date", date(2025, 1, 2)),
        "stamp": ("datetime", "'2025-01-02 03:04:05'", "timestamp", datetime(2025, 1, 2, 3, 4, 5)),
        "epoch": ("datetime", "1700000000", "long", 1_700_000_000),
        "bytes": ("blob", "x'00ff'", "binary", b"\0\xff"),
        "word": ("integer", "'n/a'", "string", "n/a"),
    })  # fmt: skip


def test_a_late_word_among_sqlites_numbers_keeps_the_column_text(project, database):
    database.run("""create table t (n integer);
        with recursive c(x) as (select 1 union all select x + 1 from c limit 30000) insert into t select x from c;
        insert into t values ('many')""")
    project.refreshes()
    assert set(project.column("n")) == {*map(str, range(1, 30_001)), "many"}


@on("postgres")
def test_a_value_that_no_decimal_holds_names_its_row_and_loads_under_another_type(project, database):
    database.run("create table t (n numeric(5,2)); insert into t values (1.5), ('NaN')")
    assert 't, row 2, column n: "NaN" is not a decimal(5,2). Fix the data' in project.refresh_fails()
    project.pulls("sql", {"columns": {"n": {"type": "string"}}}, table="t")
    project.refreshes()
    assert project.column("n") == ["1.50", "NaN"]


@on("sqlite")
@pytest.mark.parametrize("failing_row", [0, 99], ids=["first batch", "last batch"])
def test_a_batch_that_cannot_be_written_fails_the_pull(project, database, monkeypatch, failing_row):
    database.run("create table t (n integer)")
    database.run(f"insert into t values {', '.join(f'({n})' for n in range(100))}")
    project.refreshes()
    write = pq.ParquetWriter.write_table

    def write_or_fail(writer, rows):
        if failing_row in map(int, rows["n"].to_pylist()):
            raise OSError(errno.ENOSPC, "No space left on device")
        write(writer, rows)

    monkeypatch.setattr(pq.ParquetWriter, "write_table", write_or_fail)
    assert "The disk is full" in project.refresh_fails()
    assert project.column("n") == list(range(100))


@everywhere
def test_a_full_pull_replaces_and_an_unchanged_one_commits_nothing(project, database):
    database.run("create table t (id int, v text); insert into t values (1, 'a'), (2, 'b')")
    project.refreshes()
    before = project.stored_files()
    assert (project.refreshes().status, project.stored_files()) == ("success", before)
    database.run("delete from t where id = 1")
    project.refreshes()
    assert project.rows("id", "v", "_batch") == [(2, "b", 2)]


@everywhere
def test_an_empty_table_brings_its_columns_and_empties_nothing_unless_allowed(project, database):
    database.run("create table t (id bigint, price decimal(9,2))")
    project.refreshes()
    assert project.types() == {"id": "long", "price": "decimal(9,2)"}
    database.run("insert into t values (1, 2.5)")
    project.refreshes()
    database.run("delete from t")
    assert "allow_empty" in project.refresh_fails()
    project.pulls("sql", {"load": {"allow_empty": True}}, table="t")
    project.refreshes()
    assert (project.rows(), project.types()) == ([], {"id": "long", "price": "decimal(9,2)"})


@everywhere
def test_a_query_filters_groups_and_limits(project, database):
    database.run(
        "create table t (c varchar(9), n int); insert into t values ('a%',1), ('a%',2), ('b',9), ('c',1), ('x',7)"
    )
    query = """select c, count(*) as orders from t where t.c <> 'x' and c like '%'
        group by c order by sum(n) desc limit 2; -- the top"""
    project.pulls("sql", table="t", query=query)
    project.refreshes()
    assert project.frame().select("c", "orders").rows() == [("b", 1), ("a%", 2)]


@everywhere
def test_the_order_of_a_query_decides_which_row_of_a_key_wins(project, database):
    database.run("create table t (id int, n int); insert into t values (1, 5), (1, 9), (1, 2)")
    project.pulls("sql", {"load": {"mode": "upsert", "key": "id"}}, table="t", query="select * from t order by n")
    project.refreshes()
    assert project.rows() == [(1, 9)]


@everywhere
def test_names_stay_names(project, database):
    table, column = "x'; drop %s.table\" `y", 'Order "No" ?%'
    quote = (
        (lambda s: f"`{s.replace('`', '``')}`")
        if database.url.startswith("my")
        else lambda s: '"' + s.replace('"', '""') + '"'
    )
    database.run(f"create table {quote(table)} ({quote(column)} int); insert into {quote(table)} values (1)")
    project.pulls("sql", table=table, cursor="order_no")
    project.refreshes()
    database.run(f"insert into {quote(table)} values (2)")
    project.refreshes()
    assert project.rows("order_no") == [(1,), (2,)]


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("select * from t join u using (id)", "join"),
        ("select * from t, u", "join"),
        ("select * from t where id in (select id from u)", "subquery"),
        ("select (select max(id) from u) from t", "subquery"),
        ("with u as (delete from t returning *) select * from u", "subquery"),
        ("select * from t union select * from u", "not one plain SELECT"),
        ("delete from t", "not one plain SELECT"),
        ("select * from t; drop table t", "not one plain SELECT"),
        ("select * into u from t", "writes"),
        ("select * from t for update", "lock"),
        ("select * from u", "must select from t"),
        ("select 1", "must select from t"),
        ("select * from t where a = 'x", "not valid SQL"),
    ],
)
@pytest.mark.parametrize("url", ["postgresql://u@h/d", "${NOT_SET}"])
def test_validation_refuses_a_query_that_does_more_than_select_from_its_table(project, url, query, words):
    project.connect(type="sql", url=url)
    project.pulls("sql", table="t", query=query)
    with pytest.raises(ConfigError, match=f"datasets/d.yaml:5: source.query: .*{words}"):
        project.refresh()


@on("postgres")
def test_a_function_that_writes_is_stopped_by_the_database(project, database):
    database.run("create table t (id int); insert into t values (1); create sequence s")
    project.pulls("sql", table="t", query="select nextval('s') as n from t")
    assert "read-only" in project.refresh_fails()
    assert database.run("select is_called from s") == [(False,)]


@on("mysql")
def test_a_comment_that_mysql_would_run_is_not_sent(project, database):
    database.run("create table t (id int); insert into t values (1)")
    project.pulls("sql", table="t", query="select id /*! , 2 as more */ from t")
    project.refreshes()
    assert project.types() == {"id": "integer"}


@everywhere
def test_mistakes_say_what_to_fix(project, database):
    database.run("create table orders (id int, modified int)")
    project.pulls("sql", table="ordes")
    assert 'no table or view "ordes". Did you mean "orders"?' in project.refresh_fails()
    project.pulls("sql", table="ORDERS", cursor="modifed")
    assert 'source.cursor: the source shows no column "modifed". Did you mean "modified"?' in project.refresh_fails()
    project.pulls("sql", table="orders", query="select nothing_here from orders")
    assert "nothing_here" in project.refresh_fails()


@on_servers
def test_a_refused_login_is_not_retried_and_an_unreachable_server_is(project, database, pauses):
    project.connect(type="sql", url=replace(database, password="not-the-one").url)
    assert "refused the login" in project.refresh_fails()
    assert not pauses
    project.connect(type="sql", url=replace(database, port=free_ports(1)[0]).url, retries=2)
    assert "cannot be reached, or hung up. Check connections.c.url. It was tried 3 times" in project.refresh_fails()
    assert len(pauses) == 2


@on_servers
@pytest.mark.parametrize(
    "url", ["{scheme}://{user}:${{PW}}@{host}:{port}/{database}", "{scheme}+x://{user}@{host}:{port}/{database}"]
)
def test_a_password_from_the_environment_needs_no_escaping(project, database, url, monkeypatch):
    monkeypatch.setenv("PW", database.password)
    database.run("create table t (id int); insert into t values (1)")
    url = url.format(scheme=database.url.partition(":")[0], **vars(database))
    project.connect(type="sql", url=url, **({} if "PW" in url else {"password": "${PW}"}))
    project.refreshes()
    assert project.rows() == [(1,)]


@on("postgres", "mysql", "mariadb")
def test_a_slow_query_runs_out_of_time(project, database):
    database.run("create table t (id int); insert into t values (1)")
    slow = "pg_sleep(60)::text = ''" if database.url.startswith("p") else "benchmark(9000000000, sha2(id, 256)) = 0"
    project.connect(type="sql", url=database.url, query_timeout_seconds=1)
    project.pulls("sql", table="t", query=f"select id from t where {slow}")
    assert "Raise connections.c.query_timeout_seconds" in project.refresh_fails()


@on_servers
@pytest.mark.parametrize("retries", [0, 1])
def test_a_connection_that_is_cut_half_way_loads_all_rows_once_or_none(project, database, retries, pauses, monkeypatch):
    is_postgres, cut = database.url.startswith("p"), threading.Event()
    database.run("""create table t as with recursive n(x) as (select 0 union all select x + 1 from n where x < 199)
        select a.x * 200 + b.x + 1 as id, repeat('x', 2000) as v from n a, n b where a.x < 150""")
    project.connect(type="sql", url=database.url, retries=retries)
    write = RowWriter.write

    def write_then_cut(writer, columns):
        write(writer, columns)
        if not cut.is_set() and is_postgres:
            database.run("select pg_terminate_backend(pid) from pg_stat_activity where application_name like 'data%'")
        elif not cut.is_set():
            reader = "select id from information_schema.processlist where db = database() and id <> connection_id()"
            database.run(f"kill {database.run(reader)[0][0]}")
        cut.set()

    monkeypatch.setattr(RowWriter, "write", write_then_cut)
    if retries:
        project.refreshes()
        assert sorted(project.column("id")) == list(range(1, 30_001))
    else:
        assert "hung up" in project.refresh_fails()


def test_a_missing_sqlite_file_is_not_created(project, database):
    assert "there is no file erp.db" in project.refresh_fails()
    assert not database.path.exists()


@on("postgres")
def test_discover_add_and_preview(project, database):
    database.run("""create table "Orders" as select generate_series(1, 500) as id;
        create schema sales; create view sales.orders as select 1 as id""")
    tables = project.dsp_json("discover", "c")["found"]
    assert [(table["name"], table["kind"]) for table in tables] == [("Orders", "table"), ("sales.orders", "view")]
    assert "no table" in project.dsp("add", "--from", "c", "Orders", "nope", status=1)
    project.dsp("add", "--from", "c", "Orders", "sales.orders", "--space", "erp")
    assert (project.root / "datasets/erp/sales_orders.yaml").read_text() == (
        'name: Sales orders\nschedule: "0 * * * *"\n\nsource:\n  type: sql\n  connection: c\n  table: sales.orders\n'
    )
    preview = project.dsp_json("preview", "orders")
    assert (preview["is_sample"], preview["rows"]["read"], (project.root / "lake").exists()) == (True, 50, False)
    assert "The table has 500 rows" in project.dsp("refresh", "orders")


@pytest.mark.parametrize(
    ("database", "query", "value"),
    [
        ("sqlite", "select mod(12.5, 2) as v from t", 0.5),
        ("sqlite", "select sum(flag) as flag from main.T -- why", 1),
        ("mysql", "select 'a;\\'b' as v from t where 'a' regexp 'a'", "a;'b"),
        ("postgres", "select $$x$$ || E'\\n' || public.t.flag::text /* c */ from public.t", "x\ntrue"),
    ],
    indirect=["database"],
)
def test_a_query_runs_as_it_was_written(project, database, query, value):
    database.run("create table t (flag boolean); insert into t values (true)")
    project.pulls("sql", table="t", query=query)
    project.refreshes()
    assert (project.rows(), type(project.rows()[0][0])) == ([(value,)], type(value))


@on("postgres")
def test_a_query_cannot_name_a_namesake_of_its_table_and_an_option_may_hold_an_at_sign(project, database):
    database.run("create table t as select 1 as id; create schema other; create table other.t as select 2 as id")
    project.connect(type="sql", url=f"{database.url}?application_name=etl@corp")
    project.refreshes()
    project.pulls("sql", table="t", query="select * from other.t")
    assert "must select from public.t" in project.refresh_fails()


@on("mysql", "mariadb")
def test_a_long_value_that_mysql_would_cut_arrives_whole_or_is_refused(project, database):
    database.run("create table t (v longtext); insert into t values (repeat('a', 900000)), (repeat('b', 900000))")
    project.pulls("sql", table="t", query="select group_concat(v) as v from t")
    project.refreshes()
    assert [len(value) for value in project.column("v")] == [1_800_001]
    project.pulls("sql", table="t", query="select repeat(v, 100) as v from t")
    assert "max_allowed_packet" in project.refresh_fails()


@on("mysql", "mariadb")
def test_a_mysql_user_needs_only_select_on_the_table(project, database):
    reader = replace(database, user=database.database, password="p")
    database.run(f"""create table t (id int primary key); insert into t values (1);
        create user {reader.user} identified by 'p'; grant select on t to {reader.user}""")
    project.connect(type="sql", url=reader.url)
    project.pulls("sql", {"load": {"key": "id"}}, table="t", cursor="id")
    project.refreshes()
    database.run("insert into t values (2)")
    project.refreshes()
    assert sorted(project.rows()) == [(1,), (2,)]
