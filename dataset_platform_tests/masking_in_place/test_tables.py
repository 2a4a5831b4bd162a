import pytest

from dataset_platform.errors import ConfigError, SourceError
from dataset_platform_tests.masking_in_place.conftest import everywhere, interrupted, on

PARENT = "create table t (id int primary key, secret varchar(40) unique); insert into t values (1, 'a'), (2, 'b');"
CHILD = "create table u (id int primary key, secret varchar(40), foreign key (secret) references t (secret) {});"


@everywhere
def test_what_would_not_stay_consistent_is_refused_before_anything_is_written(source):
    source.run(PARENT + CHILD.format("") + "create view v as select * from t; create table keyless (secret text);")
    source.run("create table keyed (secret varchar(40) primary key)")
    source.run("create table made (id int primary key, a text, secret text generated always as (upper(a)) stored)")
    source.run("create table short (id int primary key, secret varchar(40) not null)")
    refusals = {
        "t": "secret of u refers to it without ON UPDATE CASCADE",
        "u": "can only be masked with null",
        "v": "is a view",
        "keyless": "has no primary key",
        "keyed": "part of the primary key",
        "made": "is computed",
    }
    for table, words in refusals.items():
        with pytest.raises(ConfigError, match=words):
            source.mask(table)
    source.rule(columns={"secret": "null"})
    with pytest.raises(ConfigError, match="must have a value"):
        source.mask("short")
    source.rule(exclude_columns=["secret"])
    with pytest.raises(ConfigError, match="would stay unmasked"):
        source.mask()
    source.project.connect(type="sql", url=source.server.url)
    with pytest.raises(ConfigError, match=r"connections\.c\.allow_overwrite"):
        source.mask()
    assert (source.rows(), source.backups()) == ([(1, "a"), (2, "b")], {})


@everywhere
def test_a_cascading_foreign_key_follows_and_a_merge_brings_parents_back_first(source):
    source.run(PARENT + CHILD.format("on update cascade") + "alter table u add n int; insert into u values (7, 'b', 1)")
    source.rule(columns={"secret": "hash", "n": "null"})
    source.mask("t", "u", mode="merge")
    assert source.rows("select * from u") == [(7, source.rows()[1][1], None)]
    assert source.rows()[1][1] != "b"
    source.run("delete from u; delete from t where id = 2")
    assert source.roll_back().rows.inserted == 2
    assert (source.rows(), source.rows("select * from u")) == ([(1, "a"), (2, "b")], [(7, "b", 1)])


@everywhere
def test_rows_may_swap_the_values_of_a_unique_column(source, stop_at):
    days = ", ".join(f"({day}, '2024-03-{day * 7 % 11:02}')" for day in range(1, 11))
    source.run(f"create table t (id int primary key, day date not null unique); insert into t values {days}")
    before = source.rows()
    source.rule(columns={"day": {"method": "date_shift", "days": 3}})
    stop_at("2.done")
    interrupted(source.mask)
    source.mask()
    shifts = source.rows()
    source.roll_back()
    assert source.rows() == before
    source.rule(columns={"day": {"method": "date_shift", "days": 3}}, overwrite={"chunk_rows": 100})
    source.mask()
    assert source.rows() == shifts
    assert not set(shifts) & set(before)


def test_a_subset_says_which_rows_are_masked_also_across_a_restart(source, stop_at):
    before = source.fill(9)
    source.rule(columns={"secret": "hash"}, include="secret like 'orig%' and n > 2", exclude="n = 4", limit=4)
    stop_at("2.done")
    interrupted(source.mask)
    source.mask()
    assert [old[0] for old, new in zip(before, source.rows(), strict=True) if old != new] == [3, 5, 6, 7]


@on("postgres")
def test_triggers_fire_only_if_asked_and_generated_columns_follow(source):
    source.run("""
        create table t (id int generated always as identity primary key, secret text, n int default 0,
            loud text generated always as (upper(secret)) stored);
        insert into t (secret) values ('ab');
        create function count_up() returns trigger language plpgsql as 'begin new.n := new.n + 1; return new; end';
        create trigger counting before update on t for each row execute function count_up()""")
    with pytest.raises(ConfigError, match=r"counting.*masking\.r\.overwrite\.c\.triggers: fire"):
        source.mask()
    source.rule(columns={"secret": "redact"}, overwrite={"triggers": "fire"})
    source.mask()
    assert source.rows() == [(1, "***", 1, "***")]
    source.roll_back()
    assert source.rows() == [(1, "ab", 2, "AB")]
    source.run("delete from t")
    source.roll_back(mode="merge")
    assert source.rows() == [(1, "ab", 0, "AB")]


@on("mysql")
def test_a_self_updating_timestamp_stands_still_and_a_table_without_transactions_is_refused(source):
    source.run(
        "create table t (id int primary key, secret text, at timestamp on update current_timestamp);"
        "insert into t values (1, 'a', '2020-01-01'); create table old (id int primary key, secret text) engine MyISAM"
    )
    source.mask()
    assert source.rows()[0][2].year == 2020
    with pytest.raises(ConfigError, match="without transactions"):
        source.mask("old")


@everywhere
def test_a_chunk_that_the_database_refuses_is_explained_without_its_values(source):
    source.run("create table t (id int primary key, secret varchar(40) check (secret like 'orig%'))")
    source.run("insert into t values (1, 'original')")
    source.rule(columns={"secret": {"method": "redact", "with": "planted"}})
    (error,) = source.try_mask().errors
    assert "would break a constraint" in error and "planted" not in error
    assert source.rows() == [(1, "original")]


@on("postgres")
def test_a_partition_and_an_inherited_table_are_refused(source):
    source.run("""
        create table whole (id int primary key, secret text) partition by range (id);
        create table part partition of whole default;
        create table base (id int primary key, secret text); create table heir () inherits (base)""")
    for table, words in {"part": "is a partition", "base": "is inherited from"}.items():
        with pytest.raises(ConfigError, match=words):
            source.mask(table)


@on("mariadb")
def test_system_versioning_and_an_enum_in_the_key_are_refused(source):
    source.run("create table versioned (id int primary key, secret text) with system versioning")
    source.run("create table choices (id enum('b', 'a') primary key, secret text)")
    for table, words in {"versioned": "is system-versioned", "choices": "ENUM or SET in its key"}.items():
        with pytest.raises(ConfigError, match=words):
            source.mask(table)


def test_a_null_key_and_text_that_is_not_utf8_are_refused_in_sqlite(source):
    source.run("create table nulls (id text primary key, secret text); insert into nulls values (null, 'a')")
    with pytest.raises(ConfigError, match="null in its primary key"):
        source.mask("nulls")
    source.run("create table t (id int primary key, secret text); insert into t values (1, 'planted' || x'ff')")
    with pytest.raises(SourceError, match="not UTF-8") as refused:
        source.mask()
    assert "planted" not in str(refused.value)
