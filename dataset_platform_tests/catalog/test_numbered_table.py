import random

import polars as pl
import pytest

from dataset_platform.catalog import numbered_table
from dataset_platform.catalog.numbered_table import NumberedTable, SortKey
from dataset_platform.store.snapshot import Snapshot
from dataset_platform_tests.projects import Sandbox

ROWS = 3000


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    project = Sandbox(tmp_path_factory.mktemp("numbered"))
    chance = random.Random(1)
    rows = pl.DataFrame(
        {
            "id": range(1, ROWS + 1),
            "x": [chance.choice([None, float("nan"), 1.0, chance.random()]) for _ in range(ROWS)],
            "s": [chance.choice([None, "a", "é", str(chance.random())]) for _ in range(ROWS)],
        }
    )
    project.loads({"a.parquet": rows[:1700], "b.parquet": rows[1700:]})
    snapshot = Snapshot(project.table_folder)
    return NumberedTable(snapshot, snapshot.columns), rows


@pytest.mark.slow
@pytest.mark.parametrize(("sample_rows", "margin"), [(500, 4), (300, 0), (1, 4)], ids=["usual", "unlucky", "useless"])
@pytest.mark.parametrize("order", [{"x": False}, {"s": True, "x": False}, {"id": True}])
def test_a_deep_page_is_that_of_a_full_sort_whatever_the_sample(stored, monkeypatch, order, sample_rows, margin):
    for name, value in {"MAX_SKIP_PER_PASS": 400, "SAMPLE_ROWS": sample_rows, "SAMPLE_MARGIN": margin}.items():
        monkeypatch.setattr(numbered_table, name, value)
    table, rows = stored
    keys = [SortKey(pl.col(name), is_descending) for name, is_descending in order.items()]
    descending = list(order.values())
    for condition, skip in [(None, 1501), (None, 2990), (pl.col("id") % 3 > 0, 1200), (pl.col("id") < 500, 2500)]:
        matching = rows if condition is None else rows.filter(condition)
        expected = matching.sort(list(order), descending=descending, nulls_last=descending, maintain_order=True)["id"]
        assert table.page_numbers(condition, keys, skip=skip, limit=20).to_list() == expected[skip:][:20].to_list()


def test_rows_are_found_by_their_numbers_across_files_and_row_groups(stored, monkeypatch):
    monkeypatch.setattr(numbered_table, "RANGE_ROWS", 1000)
    monkeypatch.setattr(numbered_table, "ROW_GROUP_ROWS", 64)
    numbers = [3000, 1, 64, 65, 1000, 1001, 1700, 1701]
    found = pl.concat(stored[0].rows_at(pl.Series(numbers), ["id"]))
    assert found.rows() == [(number, number) for number in sorted(numbers)]
