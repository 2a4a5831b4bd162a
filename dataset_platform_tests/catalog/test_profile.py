from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pytest

from dataset_platform.catalog import profile


def profiles(project):
    return {column.name: column for column in project.dataset.profile().columns}


def test_counts_ranges_and_distributions(project):
    project.loads("n,word,none\n" + "".join(f"{n},{'b' if n % 4 else 'a' if n % 8 else ''},\n" for n in range(1, 101)))
    n, word, none = profiles(project).values()
    assert (n.nulls, n.distinct, n.minimum, n.maximum, n.top_values) == (0, 100, "1", "100", [])
    assert [(bar.start, bar.count) for bar in n.histogram] == [(str(start), 5) for start in range(1, 101, 5)]
    assert (word.nulls, word.distinct, word.minimum, word.maximum, word.histogram) == (12, 2, "a", "b", [])
    assert [(top.value, top.count) for top in word.top_values] == [("b", 75), ("a", 13)]
    assert (none.type, none.nulls, none.distinct) == (None, 100, 0)


@pytest.mark.slow
def test_every_type_has_a_profile_even_at_its_extremes(project):
    rows = {
        "long": [-(2**63), 2**63 - 1, 0, None],
        "double": [-1.7e308, 1.7e308, float("nan"), float("inf")],
        "only_nan": [float("nan")] * 4,
        "same": [7] * 4,
        "decimal": [Decimal("1.10"), Decimal("2.20"), Decimal("2.20"), None],
        "date": [date(1, 1, 1), date(9999, 12, 31), None, None],
        "time": [datetime(2025, 1, 1, tzinfo=UTC), datetime(2025, 1, 2, 3, tzinfo=UTC), None, None],
        "flag": [True, False, True, None],
        "binary": [b"a", b"a", b"", None],
        "nested": [[{"a": 1}], [{"a": 1}], [], None],
    }
    project.loads(pl.DataFrame(rows))
    found = profiles(project)
    assert {name: (column.minimum, column.maximum) for name, column in found.items() if column.minimum} == {
        "long": (str(-(2**63)), str(2**63 - 1)),
        "double": ("-1.7e+308", "1.7e+308"),
        "same": ("7", "7"),
        "decimal": ("1.10", "2.20"),
        "date": ("0001-01-01", "9999-12-31"),
        "time": ("2025-01-01 00:00:00Z", "2025-01-02 03:00:00Z"),
    }
    in_bins = {name: sum(bar.count for bar in column.histogram) for name, column in found.items() if column.histogram}
    assert in_bins == {"long": 3, "double": 2, "decimal": 3, "date": 2, "time": 2}
    assert [column.distinct for column in found.values()] == [3, 4, 1, 1, 2, 2, 2, 2, 2, 2]
    assert found["nested"].top_values[0].model_dump() == {"value": '[{"a":1}]', "count": 2}


def test_many_distinct_values_are_estimated_and_a_frequent_one_is_still_counted(project, monkeypatch):
    monkeypatch.setattr(profile, "MAX_EXACT_DISTINCT", 2000)
    monkeypatch.setattr(profile, "SAMPLE_ROWS", 200)
    project.loads(pl.DataFrame({"code": ["unknown" if n % 5 == 0 else f"c{n}" for n in range(5000)]}))
    code = profiles(project)["code"]
    assert not code.is_distinct_exact
    assert code.distinct == pytest.approx(4001, rel=0.05)
    assert [(top.value, top.count) for top in code.top_values] == [("unknown", 1000)]


def test_it_is_computed_once_for_each_version(project, monkeypatch):
    counted = []
    count = profile._count
    monkeypatch.setattr(profile, "_count", lambda *arguments: counted.append(1) or count(*arguments))
    project.loads("n\n1\n2\n")
    assert profiles(project) == profiles(project)
    assert len(counted) == 1
    project.loads({"b.csv": "n\n9\n"})
    assert profiles(project)["n"].maximum == "9"
    project.dataset.undo()
    assert profiles(project)["n"].maximum == "2"
    (project.table / profile.PROFILE_FILE).write_text("{damaged")
    assert profiles(project)["n"].maximum == "2"


def test_what_is_stored_holds_no_value(project):
    project.loads("name,salary\nZelda Quux,987654\nZelda Quux,123457\nAnn,555555\n")
    assert profiles(project)["name"].top_values[0].value == "Zelda Quux"
    stored = (project.table / profile.PROFILE_FILE).read_text()
    assert not any(value in stored for value in ("Zelda", "Ann", "987654", "123457"))
    project.dataset.erase("name = 'Zelda Quux'")
    assert project.holders_of("Zelda Quux") == []
    assert profiles(project)["salary"].maximum == "555555"


@pytest.mark.slow
def test_the_command(project, dsp):
    assert dsp("profile", "d") == {"version": -1, "rows": 0, "columns": []}
    project.loads("n,word\n" + "".join(f"{n},a\n" for n in range(10)))
    assert dsp("profile", "d")["columns"][0]["maximum"] == "9"
    assert "██████████" in project.dsp("profile", "d")
