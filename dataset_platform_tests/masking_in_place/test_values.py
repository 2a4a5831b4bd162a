import pytest

from dataset_platform_tests.masking_in_place.conftest import everywhere, on

POSTGRES = {
    "numeric": ["1.500", "NaN", "123456789012345678901234567890123456789012.000"],
    "numeric(10,4)": ["1.5", "-0.0001"],
    "float8": ["0.30000000000000004", "-0", "5e-324"],
    "float4": ["16777215", "Infinity"],
    "jsonb": ['{"a": 1.10, "b": [null]}', "null"],
    "json": ['{"a":  1, "a": 2}'],
    "int[]": ["[0:1][2:3]={{1,2},{NULL,4}}", "{}"],
    "text[]": ['{"NULL",NULL,"a\\"b\\\\","%s"}'],
    "interval": ["1 mon -3 days 25:00:00.000001", "-178000000 years"],
    "bytea": ["\\x00ff5c", ""],
    "timestamptz": ["infinity", "0044-03-15 12:00:00.000001+02 BC"],
    "timetz": ["24:00:00+05:45"],
    "money": ["-92233720368547758.08"],
    "bpchar": ["a  "],
    "bit(3)": ["101"],
    "inet": ["10.0.0.1", "10.0.0.1/8"],
    "pair": ["(,)", '(1,"")'],
    "tstzrange": ["empty", "[2020-01-01,)"],
    "text": ["", "NULL", "é\n\t'\"\\ 😀"],
}
MARIADB = {
    "decimal(65,30)": ["12345678901234567890123456789012345.000000000000000000000000000001"],
    "float": ["16777215", "1.17549435e-38"],
    "double": ["0.30000000000000004", "1.7976931348623157e308"],
    "bigint unsigned": ["18446744073709551615"],
    "bit(64)": ["18446744073709551615", "0"],
    "date": ["'0000-00-00'", "'2020-02-30'", "'2020-00-00'"],
    "datetime(6)": ["'0000-00-00 00:00:00'", "'2020-01-01 00:00:00.000001'"],
    "timestamp(3) null": ["0", "'2021-10-31 01:30:00.5'"],
    "time(6)": ["'-838:59:59'"],
    "year": ["0", "2000"],
    "enum('2', '1')": ["'1'", "'wrong'"],
    "set('a', 'b')": ["'b,a'", "''"],
    "blob": ["x'00ff275c'", "''"],
    "point": ["point(0.1, 2)"],
    "json": ["'{\"a\":  1.10}'"],
    "varchar(9) charset latin1": ["x'81e920'"],
    "text": [r"'a\0\\''%s😀 '", "''"],
}
MYSQL = MARIADB | {"vector(2)": ["string_to_vector('[1.5, -0.1]')"]}
SQLITE = {
    "": ["1", "1.0", "'1'"],
    "blob": ["x'00ff'", "x''", "'text'"],
    "real": ["0.30000000000000004", "9e999", "'abc'"],
    "integer": ["-9223372036854775808", "1.5"],
    "timestamp": ["'2020-01-01T00:00:00.123456789+02:00'", "1600000000"],
    "text": ["'a' || char(0) || 'b'", "''"],
}


@on("postgres", "mysql", "mariadb", "sqlite")
def test_every_type_comes_back_exactly_whether_it_was_masked_or_its_row_deleted(source, request):
    kind = request.node.callspec.params["source"]
    values = {"postgres": POSTGRES, "mysql": MYSQL, "mariadb": MARIADB, "sqlite": SQLITE}[kind]
    kind = kind.replace("mariadb", "mysql")
    literal = (lambda value: f"$v${value}$v$") if kind == "postgres" else str
    names = [f"c{n}" for n in range(len(values))]
    rows = [
        [str(n), *(literal(column[n]) if n < len(column) else "null" for column in values.values())] for n in range(4)
    ]
    source.run(
        {"postgres": "create type pair as (a int, b text);", "mysql": "set sql_mode = 'ALLOW_INVALID_DATES';"}.get(
            kind, ""
        )
        + f"create table t (id int primary key, {', '.join(map(' '.join, zip(names, values, strict=True)))});"
        + f"insert into t values {', '.join('(' + ', '.join(row) + ')' for row in rows)}"
    )
    sent = ", ".join(f"record_send(row({name}))::text" for name in names)
    query = {"postgres": f"select {sent} from t order by id", "mysql": "checksum table t"}.get(
        kind, "select * from t order by id"
    )
    before = repr(source.rows(query))
    source.rule(columns=dict.fromkeys(names, "null"))
    source.mask()
    assert source.rows() == [(n, *[None] * len(names)) for n in range(4)]
    source.roll_back()
    assert repr(source.rows(query)) == before
    source.run("delete from t")
    assert source.roll_back(mode="merge").rows.inserted == 4
    assert repr(source.rows(query)) == before


@everywhere
def test_a_value_is_masked_as_in_a_dataset_so_that_joins_hold(source, project):
    source.run(
        "create table t (id int primary key, email varchar(60), code bigint, born date, seen timestamp null, "
        "pay decimal(8,2), card char(12)); insert into t values (2, null, null, null, null, null, null), "
        "(1, 'ann@corp.com', 123456, '1990-05-06', '2024-01-02 03:04:05', 10.5, '12345678')"
    )
    shift, pay = {"method": "date_shift", "by": "id"}, {"method": "redact", "with": "1.25"}
    columns = {"code": "hash", "born": "date_shift", "seen": shift, "pay": pay, "card": "partial"}
    source.rule(columns=columns, tags={"email": "fake"})
    project.pulls("sql", table="t")
    project.refreshes()
    (copy := project.other("copy")).declare(source={"type": "masked", "dataset": "d", "rule": "r"})
    copy.refreshes()
    source.mask()
    project.refreshes()
    assert project.rows() == copy.rows()
    assert "ann@corp.com" not in project.column("email")


def test_a_shift_keeps_nanoseconds_and_offsets_and_leaves_zero_dates(source):
    source.run(
        "create table t (id int primary key, seen timestamp);"
        "insert into t values (1, '2020-06-15T23:30:00.123456789-02:00'), (2, '0000-00-00 00:00:00')"
    )
    source.rule(columns={"seen": "date_shift"})
    source.mask()
    (_, moved), (_, zero) = source.rows()
    assert (moved[:10] != "2020-06-15", moved[10:], zero) == (True, "T23:30:00.123456789-02:00", "0000-00-00 00:00:00")
    source.run("insert into t values (3, 'last Tuesday')")
    assert source.try_mask().errors == ["Column seen of t has a value that is not a timestamp."]


@everywhere
def test_any_names_and_a_key_of_several_columns_in_the_databases_own_order(source, request):
    quote = "`" if request.node.callspec.params["source"] == "mysql" else '"'
    table, key, secret = (quote + name.replace(quote, quote * 2) + quote for name in ("a%s \"`'b", "k%", "The Secret"))
    keys = [(text, 2**62 + n) for text in ("'a'", "'B'", "'c''%s'") for n in range(3)]
    source.run(f"create table {table} ({secret} text, n bigint, {key} varchar(9), primary key ({key}, n))")
    source.run(f"insert into {table} values " + ", ".join(f"('x', {n}, {text})" for text, n in keys))
    source.rule(columns={"the_secret": "hash"}, overwrite={"tables": []})
    assert source.mask("a%s \"`'b").rows.written == 9
    assert [len(value) for (value,) in source.rows(f"select distinct {secret} from {table}")] == [32]
    source.roll_back()
    assert source.rows(f"select distinct {secret} from {table}") == [("x",)]


@on("postgres")
@pytest.mark.parametrize("kind", ["short", "uuid"])
def test_what_a_column_cannot_hold_is_never_cut_to_fit_nor_quoted(source, kind):
    original = "0123abcd" * 4 if kind == "uuid" else "0123abcd"
    source.run(f"create domain short as varchar(8); create table t (id int primary key, secret {kind})")
    source.run(f"insert into t values (1, '{original}')")
    before = source.rows()
    source.rule(columns={"secret": "partial" if kind == "uuid" else {"method": "hash", "length": 4}})
    if kind == "uuid":
        (error,) = source.try_mask().errors
        assert (source.rows(), "22P02" in error, "abcd" in error) == (before, True, False)
        return
    source.mask()
    source.run("alter table t alter secret type varchar(4)")
    assert "does not fit" in source.try_roll_back().errors[0]
    source.run("alter table t alter secret type text")
    source.roll_back()
    assert source.rows() == before
