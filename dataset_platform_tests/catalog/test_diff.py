import random
from collections import Counter
from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pytest

from dataset_platform import ConfigError, PlatformError, open_project
from dataset_platform.catalog import comparison
from dataset_platform.catalog.value_hashes import value_hash
from dataset_platform.schema.dtypes import column_type_of, dtype_of
from dataset_platform.schema.types import parse_type
from dataset_platform_tests.cli.in_process import dsp  # noqa: F401

UPSERT = {"load": {"key": ["id"]}}
NAN = float("nan")
DAY = date(2024, 1, 2)


def counts(rows):
    return rows.added, rows.removed, rows.changed, rows.unchanged


def in_dev(project):
    platform = (project.root / "platform.yaml").read_text()
    project.write("platform.yaml", platform + "environments: {dev: {storage: dev_lake}}\n")
    return open_project(project.root, env="dev").dataset("d")


@pytest.mark.parametrize("key", [[], ["a"], ["a", "b"]])
@pytest.mark.parametrize("partition_hashes", [300, 1_000_000])
def test_counts_equal_those_of_a_model_with_duplicates_and_nulls(project, monkeypatch, key, partition_hashes):
    monkeypatch.setattr(comparison, "PARTITION_HASHES", partition_hashes)
    choose = random.Random(len(key)).choice

    def row():
        return choose([None, *range(60)]), choose([None, 0, 1]), choose([None, 0, 1])

    before = [row() for _ in range(150)]
    after = [choose([each, each, row(), (each[0], each[2], each[1])]) for each in before[10:]]
    project.declare(load={"mode": "replace"})
    project.loads(pl.DataFrame(before, schema=list("abc"), orient="row"))
    project.loads(pl.DataFrame(after, schema=list("abc"), orient="row"))

    removed = list((Counter(before) - Counter(after)).elements())
    added = list((Counter(after) - Counter(before)).elements())
    old_keys, new_keys = (Counter(each[: len(key)] for each in rows) for rows in (removed, added))
    pairs = [
        (old, new)
        for old in removed
        for new in added
        if key and old[: len(key)] == new[: len(key)] and old_keys[old[: len(key)]] == new_keys[new[: len(key)]] == 1
    ]
    diff = project.dataset.diff(as_of=1, key=key, rows=3)
    assert counts(diff.rows) == (len(added) - len(pairs), len(removed) - len(pairs), len(pairs), 150 - len(removed))
    by_column = Counter(name for old, new in pairs for name, x, y in zip("abc", old, new, strict=True) if x != y)
    assert diff.changed_by_column == by_column
    assert diff.ambiguous_keys == (len(old_keys.keys() & new_keys.keys()) - len(pairs) if key else 0)
    shown = [example.after for example in diff.examples if example.change == "added"]
    assert len(shown) == 3
    assert all(tuple(value and int(value) for value in each.values()) in added for each in shown)


@pytest.mark.parametrize(
    ("old_type", "new_type", "equal", "different"),
    [
        ("double", "double", [(NAN, -NAN), (0.0, -0.0), (None, None)], [(NAN, None), (0.0, None), (0.3, 0.1 + 0.2)]),
        ("string", "string", [("", "")], [("", None), ("a", "A"), ("a", "a ")]),
        ("boolean", "boolean", [(False, False)], [(False, None), (True, False)]),
        ("long", "double", [(100, 100.0), (0, -0.0), (10**18, 1e18)], [(2**53 + 1, 2.0**53), (2, 2.5), (None, NAN)]),
        ("double", "decimal(20,8)", [(1e-7, Decimal("0.0000001")), (-2.5, Decimal("-2.50"))], [(2.5, Decimal(25))]),
        ("float", "double", [(0.1, 0.1), (NAN, NAN)], [(float("inf"), float("-inf"))]),
        ("long", "string", [(7, "7")], [(7, "007"), (None, "x")]),
        ("date", "timestamp", [(DAY, datetime(2024, 1, 2))], [(DAY, datetime(2024, 1, 2, 1))]),
        ("timestamp", "timestamp_tz", [(datetime(2024, 1, 2, 1), datetime(2024, 1, 2, tzinfo=UTC))], []),
        ("array<long>", "array<double>", [([1, None], [1.0, None])], [([], None), ([], [None]), ([1, 2], [2.0, 1.0])]),
        ("array<string>", "array<string>", [([], [])], [(["a,b"], ["a", "b"]), (["null"], [None])]),
        (
            "struct<a:long>",
            "struct<b:string,a:double>",
            [({"a": 1}, {"b": None, "a": 1.0}), (None, None)],
            [({"a": 1}, {"b": "", "a": 1.0}), (None, {"b": None, "a": None})],
        ),
        ("array<struct<a:float>>", "array<struct<a:float>>", [([{"a": NAN}], [{"a": NAN}])], [([None], [{"a": None}])]),
        ("map<string,long>", "map<string,long>", [({"a": 1, "b": 2}, {"b": 2, "a": 1})], [({"a": 1}, {"a": 2})]),
        ("long", "array<long>", [(None, None)], [(1, [1])]),
    ],
)  # fmt: skip
def test_values_are_compared_by_meaning_across_types(old_type, new_type, equal, different):
    def hashes(side, own, other):
        values = pl.Series("v", [pair[side] for pair in equal + different], dtype_of(parse_type(own)))
        hashed = value_hash(pl.col("v"), column_type_of(values.dtype), parse_type(other), "Europe/Berlin")
        return values.to_frame().select(hashed).to_series()

    is_equal = hashes(0, old_type, new_type).eq_missing(hashes(1, new_type, old_type))
    assert is_equal.to_list() == [True] * len(equal) + [False] * len(different)


def test_a_backup_is_compared_in_shared_columns_without_load_times(project, dsp):  # noqa: F811
    project.declare(**UPSERT, source={"add_columns": ["loaded_at", "file_name"]})
    project.loads("id,price,later\n1,2,\n2,3,\n3,4,\n")
    project.dataset.backup("old")
    project.loads({"b.csv": "id,price,later,extra\n1,2,,x\n2,3.5,y,x\n4,1,,x\n"})
    diff = dsp("diff", "d", "--backup", "old", "--rows", "1")
    assert diff["rows"] == {"before": 3, "after": 4, "added": 1, "removed": 0, "changed": 1, "unchanged": 2}
    assert diff["changed_by_column"] == {"price": 1, "later": 1}
    assert [tuple(column.values()) for column in diff["columns"]] == [
        ("price", "long", "double"), ("later", "untyped", "string"), ("extra", None, "string"),
    ]  # fmt: skip
    assert diff["examples"][1] == {
        "change": "changed",
        "before": {"id": "2", "price": "3", "later": None},
        "after": {"id": "2", "price": "3.5", "later": "y"},
    }
    text = project.dsp("diff", "d", "--backup", "old", "--rows", "1")
    assert "Rows: 3 -> 4 (1 added, 0 removed, 1 changed)" in text and 'price: "3" -> "3.5", later: null -> "y"' in text
    assert project.dataset.diff(backup="old", ignore=["price", "later"]).rows.changed == 0


def test_a_batch_is_compared_without_the_later_ones_of_its_commit(project):
    project.loads({"a.csv": "n\n1\n", "b.csv": "n\n1\n2\n"})
    assert counts(project.dataset.diff(as_of=1).rows) == (2, 0, 0, 1)
    assert not project.dataset.diff(as_of=2).differs


def test_a_history_is_compared_by_current_and_closed_versions(project):
    project.declare(load={"mode": "history", "key": ["id"]})
    project.loads("id,n\n1,1\n2,1\n")
    project.loads({"b.csv": "id,n\n1,2\n2,2\n"})
    project.loads({"c.csv": "id,n\n1,1\n2,2\n"})
    diff = project.dataset.diff(as_of=1)
    assert (counts(diff.rows), counts(diff.closed_versions)) == ((0, 0, 1, 1), (3, 0, 0, 0))


def test_a_development_table_is_compared_with_production(project):
    project.declare(**UPSERT)
    project.loads("id,n\n1,1\n2,1\n")
    dev = in_dev(project)
    assert not dev.diff().differs and "no table of its own" in dev.diff().notes[0]
    dev.load(project.write("in/b.csv", "id,n\n2,5\n3,1\n4,1\n"))
    assert counts(dev.diff().rows) == (2, 1, 1, 0)
    assert counts(project.dataset.diff(against="dev").rows) == (1, 2, 1, 0)
    assert dev.diff(rows=1).examples
    project.dataset.erase("id = 2")
    assert not project.dataset.diff(against="dev", rows=5).examples


def test_no_row_is_shown_once_one_of_two_independent_environments_has_erased_someone(project):
    project.write("platform.yaml", "environments: {staging: {storage: staging_lake, development: false}}")
    project.loads("id\n1\n2\n")
    open_project(project.root, env="staging").dataset("d").load(project.root / "in/a.csv")
    project.dataset.erase("id = 2")
    diff = project.dataset.diff(against="staging", rows=5)
    assert (diff.rows.removed, diff.examples) == (1, []) and "erased" in diff.notes[-1]


@pytest.mark.parametrize(
    ("sql", "key"),
    [
        ("select n as Size, id % 2 as odd, count(*) as c from d group by n, id % 2", ["size", "odd"]),
        ("select n, sum(id) as s from d group by all", ["n"]),
        ("select n, sum(id) as s from d group by n, id % 2", []),
        ("select n, id as code from d where n > 0", ["code"]),
        ("select n, id + 1 as id from d", []),
    ],
)
def test_a_query_without_a_key_is_matched_by_its_groups_or_its_inputs_key(project, sql, key):
    project.declare(**UPSERT)
    project.loads("id,n\n1,1\n2,1\n")
    project.other("q").declare(source={"type": "query", "sql": sql})
    project.other("q").refreshes()
    assert project.other("q").dataset.diff(as_of=1).key == key


def test_personal_and_sensitive_values_are_not_shown_and_the_read_is_audited(project, dsp):  # noqa: F811
    project.declare(**UPSERT, columns={"code": {"tags": ["personal"]}})
    project.loads("id,contact,code,n\n1,ann@example.com,k7x,1\n")
    project.loads({"b.csv": "id,contact,code,n\n1,,k8x,2\n"})
    diff = project.dataset.diff(as_of=1, rows=5)
    assert diff.changed_by_column == {"contact": 1, "code": 1, "n": 1}
    assert (diff.examples[0].before, diff.hidden_columns) == ({"id": "1", "n": "1"}, ["code", "contact"])
    project.declare(**UPSERT, sensitivity="sensitive")
    diff = project.dataset.diff(as_of=1, rows=5)
    assert (diff.rows.changed, diff.examples) == (1, [])
    assert "'command': 'diff'" in str(dsp("audit"))


def test_a_personal_value_that_the_tables_sample_lacks_is_not_shown(project):
    project.declare(load={"mode": "replace", "key": ["id"]})
    rows = pl.select(id=pl.int_range(5000), remark=pl.lit("fine"))
    project.loads(rows)
    project.loads(rows.with_columns(rows["remark"].clone().scatter(300, "write to ann@example.com")))
    diff = project.dataset.diff(as_of=1, rows=1)
    assert (diff.examples[0].after, diff.hidden_columns) == ({"id": "300"}, ["remark"])


def test_what_cannot_be_compared_is_refused(project):
    with pytest.raises(PlatformError, match="no table yet"):
        project.dataset.diff(as_of=1)
    project.loads("id\n1\n")
    project.loads({"b.csv": "id\n2\n"})
    project.dataset.erase("id = 1")
    with pytest.raises(PlatformError, match="as of batch 1 has been cleaned up"):
        project.dataset.diff(as_of=1)
    project.dataset.backup("b")
    for options, text in [
        ({}, "Name what to compare with"),
        ({"backup": "x"}, "has no backup"),
        ({"as_of": 9}, "never had a batch 9"),
        ({"against": "x"}, "has no environment"),
        ({"against": "base"}, "current environment"),
        ({"backup": "b", "as_of": 1}, "Choose one"),
        ({"backup": "b", "key": "idd"}, "not a column of both"),
        ({"backup": "b", "ignore": "x"}, "Neither table"),
    ]:
        with pytest.raises(ConfigError, match=text):
            project.dataset.diff(**options)
    project.loads({"c.csv": "id\n3\n"}, mode="replace")
    next(project.table.glob("_backups/b/*.parquet")).unlink()
    with pytest.raises(PlatformError, match="lost data files"):
        project.dataset.diff(backup="b")
