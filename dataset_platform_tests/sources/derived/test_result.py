"""The ledger stores a result's hash. If it changed, an unchanged snapshot would be added again."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import polars as pl
import pytest

from dataset_platform.sources.derived.result import DerivedResult

FRAMES = {
    "no columns": pl.DataFrame(),
    "plain": pl.DataFrame(
        {
            "id": [1],
            "it's é\n": ["a"],
            "ok": [True],
            "share": [0.5],
            "amount": [Decimal("1.50")],
            "day": [date(2026, 1, 2)],
            "at": [datetime(2026, 1, 2)],
            "at_utc": [datetime(2026, 1, 2, tzinfo=UTC)],
            "took": [timedelta(1)],
            "bytes": [b"a"],
            "nothing": [None],
        }
    ),
    "nested": pl.DataFrame(
        schema={
            "struct": pl.Struct({"it's": pl.List(pl.Int32), "b": pl.Array(pl.Int8, (2, 3))}),
            "map": pl.Map(pl.String, pl.Int64),
            "enum": pl.Enum(["a", "b"]),
            "category": pl.Categorical(),
        }
    ),
}
STORED_HASHES = {
    "no columns": "bde73b59b9e3db075f3bcda8c2e2c8101e2f3fa1605f40aebc39142d3dc84d9d",
    "plain": "470da0833585be4fa8469e0ef029a33e52c19fcccdd57e278a459c7d693db7db",
    "nested": "ae392f85e6e55f47102912b7d5f1cc8882051238344ec9ac3631260fb60da4de",
}


@pytest.mark.parametrize("case", FRAMES)
def test_the_hash_of_a_result_is_the_stored_one_however_polars_prints_its_types(case, tmp_path, monkeypatch):
    for printed in (pl.Schema, pl.DataType, *pl.DataType.__subclasses__(), *map(type, FRAMES[case].dtypes)):
        monkeypatch.setattr(printed, "__repr__", lambda _: "reworded")
    result = DerivedResult("query", "d", tmp_path, lambda _: None)
    result.headers = FRAMES[case].columns
    result.add(FRAMES[case])
    assert result.sha256 == STORED_HASHES[case]
