"""Inferred types widen in the load's own commit, if no value changes."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pytest

BIG = 2**53 + 1


def csv(*values, first_key=1) -> str:
    return "k;v\n" + "".join(f"{key};{value}\n" for key, value in enumerate(values, first_key))


def values(project) -> list:
    return [value for _, value in project.rows("k", "v")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stored", "new", "wider", "expected"),
    [
        (["1"], ["2.5"], "double", [1, 2.5]),
        (["1"], ["2,5"], "double", [1, 2.5]),
        (["1"], ["1.5e-7"], "double", [1, 1.5e-7]),
        (["1"], ["2.0"], "long", [1, 2]),
        ([BIG], ["2.50"], "decimal(38,1)", [BIG, Decimal("2.5")]),
        (["1"], [BIG, "2.25"], "decimal(38,2)", [1, BIG, Decimal("2.25")]),
        (["1"], [10**20], "decimal(38,0)", [1, 10**20]),
        (["0.25"], [BIG], "decimal(38,2)", [Decimal("0.25"), BIG]),
        ([f"{BIG}.5"], ["0.0625"], "decimal(38,4)", [Decimal(f"{BIG}.5"), Decimal("0.0625")]),
        (["31.01.2025"], ["01.02.2025 10:30"], "timestamp", [datetime(2025, 1, 31), datetime(2025, 2, 1, 10, 30)]),
        (["2025-01-31"], ["2025-02-01 00:00:00"], "date", [date(2025, 1, 31), date(2025, 2, 1)]),
        (
            ["2025-01-31"],
            ["2025-02-01T10:30:00Z"],
            "timestamp_tz",
            [datetime(2025, 1, 31, tzinfo=UTC), datetime(2025, 2, 1, 10, 30, tzinfo=UTC)],
        ),
    ],
)
def test_a_type_widens_as_far_as_needed_and_reload_and_undo_follow(project, stored, new, wider, expected):
    project.loads(csv(*stored))
    before = project.types(), project.rows()
    project.loads({"b.csv": csv(*new, first_key=5)})
    assert (project.types()["v"], values(project)) == (wider, expected)
    assert project.dataset.reload().ok
    assert (project.types()["v"], values(project)) == (wider, expected)
    project.dataset.undo()
    project.dataset.undo()
    assert (project.types(), project.rows()) == before


@pytest.mark.parametrize(
    ("stored", "new"),
    [
        ("1", "many"),
        ("1", "007"),
        ("1", "1" * 39),
        (BIG, "1.5e-300"),
        ("2025-01-31", "soon"),
        ("2025-01-31 10:00:00", "2025-02-01T10:30:00Z"),
    ],
)
def test_no_type_widens_if_a_value_would_change(project, stored, new):
    project.loads(csv(stored))
    assert "column v" in project.refuses({"b.csv": csv(new)})


@pytest.mark.parametrize("settings", [{"load": {"widen": False}}, {"columns": {"v": {"type": "long"}}}])
def test_declared_types_and_those_without_widen_stay_strict(project, settings):
    project.declare(**settings)
    project.loads(csv(1))
    assert "is not a long" in project.refuses({"b.csv": csv(2.5)})


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["upsert", "insert_new", "history"])
@pytest.mark.parametrize(("old", "new"), [("1", "1.5"), (BIG, "1.5"), ("2025-01-31", "2025-01-31 10:00:00")])
def test_keys_and_values_go_on_matching(project, mode, old, new):
    project.declare(load={"mode": mode, "key": "k"})
    project.loads(f"k,v\n{old},{old}\n")
    report = project.loads({"b.csv": f"k,v\n{old},{old}\n{new},{new}\n"})
    assert (report.rows.inserted, len(project.rows())) == (1, 2)


def test_a_value_that_widens_is_not_quarantined(project):
    project.declare(load={"on_invalid": "quarantine"})
    project.loads(csv(1))
    report = project.load({"b.csv": csv("2.5", "many", "1" * 50, first_key=2)})
    assert (report.rows.rejected, values(project)) == (2, [1, 2.5])


def test_a_fractional_key_corrects_no_quarantined_whole_one(project):
    project.declare(load={"on_invalid": "quarantine", "key": "k"})
    project.loads(csv(1))
    project.load({"b.csv": "k;v\n2;many\n3;3\n"})
    project.loads({"c.csv": "k;v\n2.5;2\n"})
    assert project.dataset.rejects().collect().height == 1


def test_a_rejected_file_widens_nothing_for_the_others_of_its_load(project):
    project.load({"a.csv": csv(1), "b.csv": csv("2.5", "many"), "c.csv": csv(3, first_key=2)})
    assert (project.types()["v"], values(project)) == ("long", [1, 3])


def test_one_of_many_small_files_widens(project):
    numbers = [*range(20), 2.5, *range(20)]
    project.loads({f"{key:02}.csv": csv(number, first_key=key) for key, number in enumerate(numbers)})
    assert values(project) == numbers
    project.assert_consistent()


@pytest.mark.slow
@pytest.mark.parametrize("fast_paths", ["on", "off"])
@pytest.mark.parametrize(("first", "wider"), [(7, "double"), (BIG, "decimal(38,1)")])
def test_the_last_row_of_a_long_file_widens(project, monkeypatch, fast_paths, first, wider):
    monkeypatch.setenv("DSP_FAST_PATHS", fast_paths)
    project.loads(csv(1, first_key=0))
    numbers = [first, *range(1_500_000), 2.5]
    project.loads({"b.csv": csv(*numbers)})
    stored = project.frame().sort("k")["v"]
    assert (project.types()["v"], len(stored), stored[1], stored[-1]) == (wider, len(numbers) + 1, first, 2.5)


def test_fields_inside_json_widen(project):
    project.loads({"a.json": json.dumps([{"k": 1, "v": {"n": 1, "ids": [BIG], "on": "2025-01-31"}}])})
    project.loads({"b.json": json.dumps([{"k": 2, "v": {"n": 2.5, "ids": [0.5], "on": "2025-02-01T10:00:00"}}])})
    assert project.types()["v"] == "struct<n:double,ids:array<decimal(38,1)>,on:timestamp>"
    assert values(project)[0] == {"n": 1, "ids": [BIG], "on": datetime(2025, 1, 31)}


@pytest.mark.parametrize(
    ("stored", "new", "wider"),
    [
        (pl.Series([1], dtype=pl.Int32), pl.Series([2**40]), "long"),
        (pl.Series([1]), pl.Series([2.5]), "double"),
        (pl.Series([BIG]), pl.Series([2.5]), "decimal(38,1)"),
        (pl.Series([0.5], dtype=pl.Float32), pl.Series([0.1234567890123]), "double"),
        (pl.Series([1], dtype=pl.Decimal(5, 2)), pl.Series([Decimal("0.125")], dtype=pl.Decimal(9, 4)), "decimal(9,4)"),
        (pl.Series([date(2025, 1, 31)]), pl.Series([datetime(2025, 2, 1, 10)]), "timestamp"),
        (pl.Series([[{"n": 1}]]), pl.Series([[{"n": 2.5}]]), "array<struct<n:double>>"),
    ],
)
def test_parquet_widens_and_takes_its_former_type_afterwards(project, stored, new, wider):
    for key, column in enumerate([stored, new, stored]):
        project.loads({f"{key}.parquet": pl.DataFrame({"k": [key], "v": column})})
    assert project.types()["v"] == wider
    first, second, third = values(project)
    assert (first, second) == (third, new.to_list()[0])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("erased", "where", "new"),
    [
        ("7", "v = 7", "7.5"),
        (BIG, f"v = {BIG}", f"{BIG}.5"),
        ("2025-01-31", "v = '2025-01-31'", "2025-01-31 10:00:00"),
        ("2025-01-31", "v = '2025-01-31'", "2025-01-31T10:00:00Z"),
    ],
)
def test_the_blocklist_goes_on_matching(project, erased, where, new):
    project.declare(source={"format": {"timezone": "Europe/Berlin"}})
    project.loads(csv(erased))
    assert project.dataset.erase(where).ok
    for name, first_key in (("b.csv", 5), ("c.csv", 7)):
        report = project.loads({name: csv(erased, new, first_key=first_key)})
        assert (report.rows.blocked, report.rows.inserted) == (1, 1)
