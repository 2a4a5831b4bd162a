import json
from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from dataset_platform import PlatformError
from dataset_platform.store import pending_commit
from dataset_platform_tests.projects import Sandbox

ALL_TYPES = {
    "string": (pl.String, ["é'\"\n", ""]),
    "integer": (pl.Int32, [-(2**31), 2**31 - 1]),
    "long": (pl.Int64, [-(2**63), 2**63 - 1]),
    "float": (pl.Float32, [1.5, float("inf")]),
    "double": (pl.Float64, [0.1 + 0.2, 5e-324]),
    "decimal(38,9)": (pl.Decimal(38, 9), [Decimal("9" * 29 + "." + "9" * 9), Decimal("-0.000000001")]),
    "boolean": (pl.Boolean, [True, False]),
    "date": (pl.Date, [date(1, 1, 1), date(9999, 12, 31)]),
    "timestamp": (pl.Datetime("us"), [datetime(1, 1, 1), datetime(9999, 12, 31, 23, 59, 59, 999999)]),
    "timestamp_tz": (
        pl.Datetime("us", "UTC"),
        [datetime(1969, 1, 1, 0, 0, 0, 1, UTC), datetime(2025, 1, 1, tzinfo=UTC)],
    ),
    "binary": (pl.Binary, [b"\0\xff", b""]),
    "array<long>": (pl.List(pl.Int64), [[1, None], []]),
    "struct<a:date,b:array<string>>": (
        pl.Struct({"a": pl.Date, "b": pl.List(pl.String)}),
        [{"a": date(2025, 1, 1), "b": ["x"]}, {"a": None, "b": None}],
    ),
    "map<string,double>": (pl.Map(pl.String, pl.Float64), [{"a": 1.5, "b": None}, {}]),
}
FRAME = pl.DataFrame(
    [pl.Series(f"c{n}", [*values, None], dtype) for n, (dtype, values) in enumerate(ALL_TYPES.values())]
).with_columns(id=pl.int_range(3))


@pytest.mark.parametrize("declared", [False, True])
def test_all_fourteen_types_round_trip(project, declared):
    columns = {f"c{n}": {"type": name, "index": "<" not in name} for n, name in enumerate(ALL_TYPES)}
    project.declare(columns=columns if declared else {}, load={"key": "id"})
    project.loads(FRAME)
    assert list(project.types().values())[:14] == list(ALL_TYPES)
    for table in (project.frame(), project.dataset.scan().collect()):
        assert table.drop("_batch").sort("id").equals(FRAME)

    assert project.loads({"b.parquet": FRAME.reverse()}).rows.skipped == 3
    turned = FRAME.with_columns(id=(pl.col("id") + 1) % 3)
    assert project.loads({"c.parquet": turned}).rows.updated == 3
    assert project.frame().drop("_batch").sort("id").equals(turned.sort("id"))


@pytest.mark.slow
@pytest.mark.parametrize("kind", [name for name in ALL_TYPES if "<" not in name])
def test_statistics_never_hide_a_row_from_a_filter_or_an_upsert(project, kind):
    dtype, values = ALL_TYPES[kind]
    project.declare(load={"key": "k"})
    for n, value in enumerate([*values, *values]):
        project.loads({f"{n}.parquet": pl.DataFrame({"k": pl.Series([value], dtype=dtype), "n": n})})
    assert project.rows("n") == [(2,), (3,)]
    for value in values:
        assert project.dataset.scan().filter(pl.col("k") == pl.lit(value, dtype)).collect().height == 1


def test_labels_and_descriptions_change_without_touching_data(project):
    project.loads("Order ID,Total\n1,5\n")
    before = DeltaTable(project.table)
    project.declare(columns={"total": {"label": "Total (€)", "description": "With tax."}})
    assert project.refresh().changed
    after = DeltaTable(project.table)
    assert (after.file_uris(), after.metadata().id) == (before.file_uris(), before.metadata().id)
    assert after.schema().fields[1].metadata["comment"] == "With tax."
    assert [column.label for column in project.dataset.columns()] == ["Order ID", "Total (€)"]
    assert not project.refresh().changed

    project.declare()
    project.refresh()
    assert [(c.label, c.description) for c in project.dataset.columns()] == [("Order ID", None), ("Total", None)]


@pytest.mark.parametrize(
    ("setting", "codec"), [(None, "ZSTD"), ("snappy", "SNAPPY"), ("gzip", "GZIP"), ("none", "UNCOMPRESSED")]
)
def test_compression_is_as_chosen(project, setting, codec):
    project.declare(compression=setting)
    project.loads("id\n1\n")
    (path,) = project.table.glob("*.parquet")
    assert pq.read_metadata(path).row_group(0).column(0).compression == codec
    assert project.rows() == [(1,)]


def test_an_index_gives_data_files_that_do_not_overlap(project, monkeypatch):
    monkeypatch.setattr(pending_commit, "TARGET_FILE_BYTES", 2**20)
    project.declare(columns={"shop": {"index": True}})
    project.loads(pl.select(id=pl.int_range(300_000)).with_columns(shop=pl.col("id") * 7919 % 1000))
    files = pl.DataFrame(DeltaTable(project.table).get_add_actions(flatten=True)).sort("min.shop")
    assert files.height > 4
    assert (files["max.shop"].head(-1) <= files["min.shop"].tail(-1)).all()
    assert len(DeltaTable(project.table).file_uris(file_pruning_predicate="shop = 500")) <= 2
    assert project.dataset.scan().filter(shop=500).collect().height == 300


def test_new_columns_rows_and_the_ledger_come_in_one_commit(project):
    project.declare(load={"key": "id"})
    project.loads("id,name\n1,Ada\n")
    assert DeltaTable(project.table).protocol().min_reader_version == 1
    project.loads("id,at\n1,2025-01-02 03:04:05\n")
    *_, entry = sorted(project.table.glob("_delta_log/*.json"))
    actions = [next(iter(json.loads(line))) for line in entry.read_text().splitlines()]
    assert (entry.stem[-2:], actions) == ("01", ["commitInfo", "protocol", "metaData", "remove", "add", "txn"])
    assert project.rows() == [(1, "Ada", datetime(2025, 1, 2, 3, 4, 5))]


@pytest.mark.slow
def test_a_long_history_stays_small_and_survives_checkpoints_compaction_and_vacuum(project):
    for n in range(60):
        project.loads({f"{n}.csv": f"id\n{n}\n"})
    assert list(project.table.glob("_delta_log/*.checkpoint.parquet"))
    state = json.loads(max(project.table.glob("_ledger/*.json")).read_text())
    assert len(state["segments"]) <= 6
    assert state["live"] == [[1, 60]]

    DeltaTable(project.table).optimize.compact()
    DeltaTable(project.table).vacuum(0, dry_run=False, enforce_retention_duration=False, full=True)
    assert project.loads({"again.csv": "id\n7\n"}).status == "warning"
    project.loads({"7.csv": "id\n7\n60\n"})
    assert project.rows() == [(n,) for n in range(61)]


def test_a_scan_keeps_to_its_version(project):
    project.loads("id\n1\n")
    scan = project.dataset.scan()
    project.loads("id\n2\n", mode="replace")
    assert scan.collect()["id"].to_list() == [1]


def test_a_backup_is_a_table_of_its_own(project):
    project.declare(load={"mode": "replace", "backup": True})
    assert project.loads("id\n1\n").backup is None
    name = project.loads("id\n2\n").backup
    assert project.refresh().backup is None
    DeltaTable(project.table).vacuum(0, dry_run=False, enforce_retention_duration=False, full=True)
    assert pl.read_delta(project.table / "_backups" / name).rows() == [(1, 1)]


def test_a_load_whose_backup_fails_changes_nothing(project):
    project.loads("id\n1\n")
    project.write("lake/d/_backups", "a file in the way")
    assert "backup failed" in project.refuses("id\n2\n", backup=True)


def test_another_tools_table_is_left_alone(project):
    write_deltalake(project.table, pl.DataFrame({"id": [1]}))
    assert "another tool" in project.refuses("id\n2\n")


def test_a_constraint_added_by_another_tool_is_not_bypassed(project):
    project.loads("id\n1\n")
    DeltaTable(project.table).alter.add_constraint({"positive": "id > 0"})
    assert "do not support" in project.refuses("id\n-2\n")


def test_a_newer_or_missing_ledger_is_refused(project):
    project.loads("id\n1\n")
    (state,) = project.table.glob("_ledger/*.json")
    state.write_text('{"format": 99}')
    with pytest.raises(PlatformError, match="format 99"):
        project.dataset.scan()
    state.unlink()
    assert "could load twice" in project.refuses("id\n1\n")


def test_a_folder_that_deltalake_could_not_read_back_is_refused(tmp_path):
    assert "two hex digits" in Sandbox(tmp_path / "a%20b").refuses("id\n1\n")


@pytest.mark.parametrize("name", ["my data", "100% #1", "données [v2]", "k=v"])
def test_a_project_may_lie_in_any_folder(tmp_path, name):
    project = Sandbox(tmp_path / name)
    project.declare(load={"key": "id"})
    project.loads("id,v\n1,a\n")
    project.loads("id,v\n1,b\n")
    assert project.dataset.scan().collect().rows() == [(1, "b", 2)]


def test_a_column_without_values_takes_its_type_after_another_tool_compacted_it(project):
    project.loads("id,v\n1,\n")
    project.loads("id,v\n2,\n")
    DeltaTable(project.table).optimize.compact()
    project.loads("id,v\n3,5\n")
    assert project.dataset.scan().sort("id").collect()["v"].to_list() == [None, None, 5]
