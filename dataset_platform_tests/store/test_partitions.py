"""Work that is split into partitions on disk gives the same rows, in the same order, as work in memory."""

import json
import random

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from dataset_platform.schema.columns import LINE
from dataset_platform.store import partitions, spool
from dataset_platform.store.partitions import (
    count_keys,
    filter_by_key,
    join_by_line,
    later_occurrences,
    line_partitions,
    partition_by_key,
    sorted_chunks,
)
from dataset_platform_tests.projects import Sandbox

DATED = {"date_pattern": r"(\d{8})"}
QUARANTINE = {"on_invalid": "quarantine"}
CHECKS = [
    {"column": "code", "unique": True},
    {"column": ["id", "name"], "unique": True, "severity": "warn"},
    {"column": "name", "unique": True, "severity": "warn"},
    {"column": "n", "references": "d.id", "severity": "warn"},
]
DATASETS = {
    "unique column": {"columns": {"code": {"unique": True}}, "load": QUARANTINE},
    "refused repeats": {"columns": {"id": {"unique": True}}},
    "checks": {"checks": CHECKS, "load": QUARANTINE},
    "index": {"columns": {"n": {"index": True}, "name": {"index": True}}},
    "insert_new": {"load": {"mode": "insert_new", "key": ["name", "id"]}, "columns": {"n": {"index": True}}},
    "upsert": {"load": {"key": "id", "updated_at": "seen", **QUARANTINE}, "columns": {"code": {"unique": True}}},
    "history": {"load": {"mode": "history", "key": "id", "updated_at": "seen"}, "source": DATED},
    "snapshots": {"load": {"mode": "history", "key": "id", "close_missing": True}, "source": DATED},
}


@pytest.fixture
def small_partitions(monkeypatch):
    shrink(monkeypatch)


def shrink(monkeypatch):
    monkeypatch.setattr(partitions, "PARTITION_BYTES", 700)
    monkeypatch.setattr(partitions, "PARTITION_LINES", 16)
    monkeypatch.setattr(spool, "MAX_MEMORY_BYTES", 0)


def numbered(**columns) -> pl.DataFrame:
    return pl.DataFrame(columns).with_row_index(LINE)


@pytest.mark.parametrize(
    "values",
    [
        [None, float("nan"), -0.0, 0.0, 1.5],
        ["", None, "é", "a" * 40],
        [[1, None], [], None, [1]],
        [{"a": None}, None],
        [7],
    ],
    ids=str,
)
def test_a_sort_in_ranges_equals_one_in_memory(tmp_path, small_partitions, values):
    rows = numbered(v=random.Random(0).choices(values, k=100))
    chunks = list(sorted_chunks(lambda: rows.iter_slices(9), ["v", LINE], tmp_path))
    assert_frame_equal(pl.concat(chunks), rows.sort("v", LINE))
    assert max(map(len, chunks)) < 40
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("how", ["semi", "anti"])
def test_keys_meet_although_their_integers_differ_in_width(tmp_path, small_partitions, how):
    rows = numbered(k=range(-50, 50))
    others = pl.DataFrame({"k": [*range(-60, 60, 3)] * 2}, {"k": pl.Int32})
    found = pl.concat(filter_by_key(lambda: rows.iter_slices(9), lambda: others.iter_slices(7), ["k"], how, tmp_path))
    assert sorted(found["k"]) == [k for k in range(-50, 50) if (k % 3 == 0) == (how == "semi")]


def test_a_frequent_key_comes_in_several_chunks(tmp_path, small_partitions):
    rows = numbered(k=[0] * 90 + [*range(10)])
    counts = []
    repeats = []
    for own, _ in partition_by_key(lambda: rows.iter_slices(9), list, ["k"], tmp_path):
        assert max(map(len, own())) < 40
        counts += count_keys(own(), ["k"]).rows()
        repeats += later_occurrences(own(), ["k"], pl.col("k") == 7)
    assert sorted(counts) == [(0, 91), *((k, 1) for k in range(1, 10))]
    assert sorted(pl.concat(repeats)[LINE]) == [*range(1, 91), 97]


def test_rows_are_found_by_line_across_chunks_and_partitions(tmp_path, small_partitions):
    rows = numbered(v=range(100))
    wanted = [99, 0, *range(14, 50), 70]
    lines = line_partitions(tmp_path)
    lines.add(rows[wanted].rename({"v": "again"}))
    found = pl.concat(join_by_line(pl.concat(chunk.lazy() for chunk in rows.iter_slices(7)), lines))
    assert found.rows() == [(line, line, line) for line in sorted(wanted)]


def outcomes(project, dataset, seed=0):
    """The report and the rows, as they are stored, after each of some random loads. Two have the same date."""
    generator = random.Random(seed)
    project.declare(**dataset)
    found = []
    for number, day in enumerate([1, 2, 2, 3]):
        records = [
            {
                "id": generator.randrange(40),
                "name": generator.choice(["a", "a long name, which is stored apart"]),
                "code": generator.choice([None, *range(150)]),
                "n": generator.choice([None, 1, 20, 77]),
                "seen": f"2024-01-0{generator.randint(1, 6)}",
                "tags": generator.choice([["x"], None]),
            }
            for _ in range(50)
        ]
        if dataset.get("load", {}).get("close_missing"):  # so that some versions come back
            records = [{"id": record["id"], "tags": record["tags"]} for record in records]
        report = project.load({f"2025010{day}_{number}.jsonl": "\n".join(map(json.dumps, records))})
        files = sorted(project.table.glob("*.parquet"))
        messages = [error.message for error in report.all_errors()] + [check.message.message for check in report.checks]
        assert not any("nexpected" in message for message in messages), messages
        found.append((report.rows, messages, [pl.read_parquet(file).rows() for file in files]))
    return found, [check.message.message for check in project.dataset.check().checks] if "checks" in dataset else []


@pytest.mark.slow
@pytest.mark.parametrize("name", DATASETS)
def test_loads_in_partitions_equal_loads_in_memory(tmp_path, monkeypatch, name):
    in_memory = outcomes(Sandbox(tmp_path / "memory"), DATASETS[name])
    shrink(monkeypatch)
    assert outcomes(Sandbox(tmp_path / "disk"), DATASETS[name]) == in_memory
