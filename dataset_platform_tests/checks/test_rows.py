from datetime import date
from decimal import Decimal

import polars as pl
import pytest

from dataset_platform import open_project
from dataset_platform.errors import ConfigError
from dataset_platform.store import spool


def results_of(report):
    return {result.name: (result.passed, result.measured) for result in report.checks}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("check", "good", "bad", "says"),
    [
        ({"not_null": True}, "x", "", "has no value, which fails check v_not_null"),
        ({"unique": True}, "x", "x", '"x" occurs more than once, which fails check v_unique'),
        ({"min": 0}, "0", "-1", '"-1" is not at least 0, which fails check v_min'),
        ({"min": 0.5, "max": "1e40"}, "1", "0", '"0" is not at least 0.5 and at most 1e40, which fails check v_range'),
        ({"max": 0.1}, "0.1", "0.11", '"0.11" is not at most 0.1'),
        ({"max": 2**53}, str(2**53), str(2**53 + 1), f'"{2**53 + 1}" is not at most'),
        ({"max": "2025-01-31"}, "2025-01-31 23:30:00", "2025-02-01 00:00:00", '"2025-02-01 00:00:00.000000" is not'),
        ({"min": "2025-01-31"}, "2025-01-31", "2025-01-30", '"2025-01-30" is not at least 2025-01-31'),
        ({"values": ["NO", "01000"]}, "NO", "1000", '"1000" is not one of NO, 01000, which fails check v_values'),
        ({"values": [1, 2]}, "2", "3", '"3" is not one of 1, 2'),
        ({"pattern": "a|b+"}, "bb", "ab", '"ab" does not match a|b+, which fails check v_pattern'),
        ({"column": [], "sql": "V < 3 -- why", "name": "low"}, "2", "3", '"3" does not satisfy V < 3'),
    ],
)
def test_a_row_that_fails_rejects_its_file_by_line_column_value_and_check(project, check, good, bad, says):
    project.declare(checks=[{"column": "v", **check}])
    assert list(results_of(project.loads(f"id,v\n1,{good}\n")).values()) == [(True, 0)]
    assert f"b.csv, line 2, column v: {says}" in project.refuses({"b.csv": f"id,v\n2,{bad}\n"})
    assert list(results_of(next(project.dataset.history())).values()) == [(False, 1)]
    assert project.column("id") == [1]


def test_nulls_fail_only_not_null(project):
    project.write("datasets/e.yaml", "")
    project.declare(
        checks=[
            {"column": "v", "min": 0, "values": [1], "pattern": "1", "unique": True},
            {"column": "w", "references": "e.id", "unique": True, "max": 0},
            {"sql": "v > 0 and length(w) > 1"},
        ]
    )
    project.loads("id,v,w\n1,,\n2,,\n")
    project.loads({"b.csv": "id,v,w\n3,,\n4,1,\n"})
    assert set(results_of(project.dataset.check()).values()) == {(True, 0)}


def test_bounds_are_exact_for_decimals_and_nan_is_in_no_range(project):
    project.declare(checks=[{"column": ["p", "f"], "min": "0.005", "severity": "warn"}])
    frame = pl.DataFrame({"p": [Decimal("0.01"), Decimal("0.00")], "f": [float("nan"), 1.0]})
    assert results_of(project.loads(frame)) == {"p_min": (False, 1), "f_min": (False, 1)}


def test_one_bad_file_is_rejected_alone_and_the_report_has_one_result_for_each_check(project):
    project.declare(checks=[{"column": "v", "min": 0, "not_null": True}])
    for name, values in {"a": "1", "b": "-1\n-2", "c": "3", "e": "-4"}.items():
        project.drop(f"{name}.csv", f"v\n{values}\n")
    report = project.refresh()
    assert (report.status, project.rows()) == ("warning", [(1,), (3,)])
    assert (results_of(report), len(report.checks)) == ({"v_not_null": (True, 0), "v_min": (False, 3)}, 2)
    assert sorted(path.name for path in project.dropzone.glob("rejected/*.csv")) == ["b.csv", "e.csv"]
    assert project.refreshes().checks == []
    project.assert_consistent()


def test_warn_lets_the_rows_through(project):
    project.declare(checks=[{"column": "v", "min": 0}, {"column": "v", "min": 5, "severity": "warn"}])
    report = project.loads("v\n1\n7\n")
    assert (report.status, project.rows()) == ("warning", [(1,), (7,)])
    assert results_of(report) == {"v_min": (True, 0), "v_min_warn": (False, 1)}


def test_rows_are_checked_after_defaults_and_merging(project):
    project.declare(
        load={"key": "id"},
        columns={"country": {"default": "FR"}},
        checks=[{"column": "country", "not_null": True}, {"sql": "low <= high", "name": "ordered"}],
    )
    project.loads("id,low,high\n1,9,2\n1,1,5\n2,1,5\n")
    message = project.refuses({"b.csv": "id,low\n1,2\n2,6\n"})
    assert 'b.csv, line 3: "6, 5" in columns low, high does not satisfy low <= high' in message


def test_unique_covers_several_columns_and_lets_an_upsert_swap_values(project):
    project.declare(load={"key": "id"}, checks=[{"column": ["a", "b"], "unique": True}])
    project.loads("id,a,b\n1,x,1\n2,x,2\n3,x,\n4,x,\n")
    project.loads({"b.csv": "id,b\n1,2\n2,1\n"})
    assert 'line 2: "x, 1" in columns a, b occurs more than once' in project.refuses({"c.csv": "id,b\n3,1\n"})


def test_quarantine_keeps_failing_rows_out_and_counts_each_once(project, monkeypatch):
    monkeypatch.setattr(spool, "MAX_MEMORY_BYTES", 0)
    project.declare(
        load={"on_invalid": "quarantine"},
        checks=[
            {"column": "id", "unique": True},
            {"column": "v", "min": 0},
            {"column": "v", "max": 5, "severity": "warn"},
        ],
    )
    report = project.load("id,v\n1,-1\n1,2\n2,9\n2,3\n")
    assert project.rows() == [(1, 2), (2, 9)]
    assert results_of(report) == {"v_min": (False, 1), "id_unique": (False, 1), "v_max": (False, 1)}
    assert project.dataset.rejects().select("line", "column", "value").collect().rows() == [
        (2, "v", "-1"),
        (5, "id", "2"),
    ]


def test_references_read_the_other_table_or_the_pending_commit(project):
    project.write("datasets/Customers.yaml", "columns: {id: {type: integer, unique: true}}")
    project.declare(checks=[{"column": "who", "references": "customers.id"}, {"column": "boss", "references": "d.id"}])
    content = "id,who,boss\n1,7,2\n2,,\n"
    assert "customers has no table yet" in project.refuses(content)
    assert open_project(project.root).dataset("customers").load(project.write("in/c.csv", "id\n7\n")).ok
    project.loads(content)
    message = project.refuses({"b.csv": "id,who,boss\n3,8,1\n4,7,5\n"})
    assert 'line 2, column who: "8" is not in customers.id' in message
    assert 'line 3, column boss: "5" is not in d.id' in message


@pytest.mark.parametrize(
    ("check", "says"),
    [
        ({"column": "amout", "not_null": True}, 'the table has no column amout. Did you mean "amount"?'),
        ({"column": "word", "min": 0}, "word is a string, and min needs a number"),
        ({"column": "amount", "values": ["x"]}, '"x" is not a long'),
        ({"column": "day", "max": 5}, '"5" is not a date'),
        ({"column": "word", "freshness": "1d"}, "freshness needs a date"),
        ({"column": "word", "references": "d.amount"}, "word is a string, and d.amount is a long"),
        ({"column": "word", "references": "d.none"}, "d has no column none"),
        ({"sql": "nothing > 0"}, '"nothing" not found'),
        ({"sql": "sum(nothing) > 0"}, '"nothing" not found'),
        ({"sql": "amount + 1"}, "not true or false"),
        ({"sql": "word::int > 0"}, "Could not convert string 'hello'"),
    ],
)
def test_a_check_that_cannot_be_evaluated_fails_and_says_why(project, check, says):
    project.declare(load={"on_invalid": "quarantine"}, checks=[check])
    assert says in project.refuses(pl.DataFrame({"amount": [1], "word": ["hello"], "day": [date(2025, 1, 1)]}))
    (result,) = next(project.dataset.history()).checks
    assert (result.passed, result.measured) == (False, None)
    assert "hello" not in result.message.without_values


def test_a_load_checks_only_what_it_writes_and_dsp_check_reads_every_row(project, monkeypatch):
    monkeypatch.setattr("dataset_platform.store.partitions.PARTITION_BYTES", 100)
    project.loads("id,v\n1,-1\n1,-2\n1,3\n2,4\n")
    project.declare(
        checks=[{"column": "v", "min": 0}, {"column": "id", "unique": True}, {"sql": "v < 4", "name": "low"}]
    )
    project.loads({"b.csv": "id,v\n3,1\n"})
    report = project.dataset.check()
    assert (report.action, report.status) == ("check", "failure")
    assert results_of(report) == {"v_min": (False, 2), "id_unique": (False, 2), "low": (False, 1)}


def test_erasure_reaches_the_values_in_results(project):
    project.declare(checks=[{"column": "who", "pattern": "a", "severity": "warn"}])
    project.loads("id,who\n1,a\n2,SECRET1\n")
    project.dataset.check()
    assert project.dataset.erase("who = 'SECRET1'").ok
    assert project.holders_of("SECRET1") == []


@pytest.mark.parametrize(
    ("entry", "says"),
    [
        ("{column: v, mn: 0}", 'checks.mn: unknown key. Did you mean "min"?'),
        ("{column: v}", "has nothing to check"),
        ("{min: 0}", 'checks.min: needs a "column"'),
        ("{column: v, min_rows: 0}", "does not go with min_rows"),
        ("{column: v, min: 2, max: 1}", "is greater than max"),
        ("{column: v, min: low}", "must be a number"),
        ("{column: v, pattern: 'a)|(b'}", "is not a regular expression"),
        ("{column: v, references: dd.id}", 'there is no dataset "dd". Did you mean "d"?'),
        ("{column: v, references: d}", "must be a dataset and its column"),
        ("{column: t, min: 0}", "t is a string"),
        ("{max_change: 0.2}", "must be a percentage"),
        ("{sql: 'v in (select 1 from d)'}", "must be a SQL expression"),
        ("{min_rows: 2}", "another check is called min_rows"),
        ("{max_rows: 2, name: files_accepted}", "another check is called files_accepted"),
    ],
)
def test_a_wrong_check_is_a_config_error_at_its_line(project, entry, says):
    project.declare(f"columns: {{t: {{type: string}}}}\nchecks:\n  - {{min_rows: 1}}\n  - {entry}\n")
    with pytest.raises(ConfigError, match=r"^datasets/d\.yaml:4: ") as error:
        project.dataset  # noqa: B018
    assert says in str(error.value)
