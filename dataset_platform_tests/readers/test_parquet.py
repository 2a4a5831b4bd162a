from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest


@pytest.mark.parametrize(
    ("values", "stored_type", "stored"),
    [
        (pa.array([255], pa.uint8()), "integer", 255),
        (pa.array([2**32 - 1], pa.uint32()), "long", 2**32 - 1),
        (pa.array([2**64 - 1], pa.uint64()), "decimal(20,0)", Decimal(2**64 - 1)),
        (pa.array(["007"]).dictionary_encode(), "string", "007"),
        (pa.array(["12"]), "string", "12"),
        (pa.array([time(1, 2, 3, 4)]), "string", "01:02:03.000004"),
        (pa.array([timedelta(days=1, seconds=2)]), "string", "P1DT2S"),
        (pa.array([1000], pa.timestamp("ns", "Europe/Paris")), "timestamp_tz", datetime(1970, 1, 1, 0, 0, 0, 1, UTC)),
        (pa.array([[1, 2]], pa.list_(pa.int8(), 2)), "array<integer>", [1, 2]),
        (pa.array([None]), None, None),
        (pa.array([0], pa.timestamp("s", "+05:30")), "timestamp_tz", datetime(1970, 1, 1, tzinfo=UTC)),
        (pa.array([[Decimal("1.5")]], pa.list_(pa.decimal256(20, 2))), "array<decimal(20,2)>", [Decimal("1.5")]),
    ],
)
def test_types_that_delta_lacks_are_kept_without_loss(project, values, stored_type, stored):
    project.loads(pa.table({"id": [1], "v": values}))
    assert (project.types()["v"], project.rows()) == (stored_type, [(1, stored)])


@pytest.mark.parametrize(
    ("declared", "values", "stored"),
    [
        ("long", [12.0], 12),
        ("long", [2.0**60], 2**60),
        ("date", pa.array(["2025-01-02"]).dictionary_encode(), date(2025, 1, 2)),
        ("double", pa.array([1.1], pa.float32()), 1.1),
        ("decimal(5,2)", [0.1], Decimal("0.10")),
        ("date", [datetime(2025, 1, 2)], date(2025, 1, 2)),
        ("date", ["2025-01-02"], date(2025, 1, 2)),
        ("string", [12], "12"),
        ("array<long>", pa.array([[1]], pa.list_(pa.int32())), [1]),
        ("array<long>", pa.array([[]]), []),
    ],
)
def test_values_that_fit_exactly_are_taken(project, declared, values, stored):
    project.declare(columns={"v": {"type": declared}})
    project.loads(pa.table({"v": values}))
    assert project.column("v") == [stored]


@pytest.mark.parametrize(
    ("declared", "values"),
    [
        ("long", [2.7]),
        ("long", [float("nan")]),
        ("integer", [2**31]),
        ("double", [2**53 + 1]),
        ("float", [0.123456789]),
        ("decimal(5,2)", [Decimal("1.005")]),
        ("boolean", [7]),
        ("date", [datetime(2025, 1, 2, 3)]),
        ("timestamp", [datetime(2025, 1, 2, tzinfo=UTC)]),
        ("timestamp", pa.array([1], pa.timestamp("ns"))),
        ("date", pa.array([3_000_000], pa.date32())),
        ("date", pa.array([2**31 - 1], pa.date32())),
        ("timestamp", pa.array([2**63 - 1], pa.timestamp("us"))),
        ("array<integer>", [[2**31]]),
        ("array<long>", [[2.5]]),
        ("struct<a:long>", [{"a": 1, "b": 2}]),
    ],
)
def test_values_that_would_change_are_rejected(project, declared, values):
    project.declare(columns={"v": {"type": declared}})
    assert "column v" in project.refuses(pa.table({"v": values}))


def test_a_bad_value_is_located_by_row(project):
    project.declare(columns={"v": {"type": "long"}})
    frame = pl.select(v=pl.int_range(100_000).cast(pl.Float64).replace(99_998.0, 0.5))
    assert 'row 99999, column v: "0.5"' in project.refuses(frame)


def test_a_cut_file_is_rejected(project):
    whole = project.write("whole.parquet", pl.DataFrame({"id": range(1000)})).read_bytes()
    assert "cut short" in project.refuses({"a.parquet": whole[:-20]})


def test_a_file_without_rows_still_brings_its_columns(project):
    project.loads(pl.DataFrame(schema={"id": pl.Int32}))
    assert (project.types(), project.rows()) == ({"id": "integer"}, [])


def test_text_that_is_not_utf8_is_rejected(project):
    assert "not UTF-8" in project.refuses(pa.table({"v": pa.array([b"caf\xe9"]).view(pa.string())}))


def test_int96_timestamps_reach_the_year_9999_but_lose_no_nanosecond(project):
    def load(values):
        pq.write_table(pa.table({"v": values}), project.root / "a.parquet", use_deprecated_int96_timestamps=True)
        return project.dataset.load(project.root / "a.parquet")

    assert load([datetime(9999, 12, 31)]).ok
    assert "finer than a microsecond" in load(pa.array([1], pa.timestamp("ns"))).all_errors()[0].message
    assert project.rows() == [(datetime(9999, 12, 31),)]


def test_nested_columns_gain_fields_and_element_types(project):
    project.loads(pa.table({"s": [{"a": 1, "b": None}], "l": [[]]}))
    project.loads(pa.table({"s": [{"b": 2.5, "c": "x"}], "l": [[7]]}))
    assert project.types() == {"s": "struct<a:long,b:double,c:string>", "l": "array<long>"}
    assert project.frame().sort("_batch").drop("_batch").rows() == [
        ({"a": 1, "b": None, "c": None}, []),
        ({"a": None, "b": 2.5, "c": "x"}, [7]),
    ]
