"""Arrow batches become Polars frames, whichever program wrote them."""

import io

import polars as pl
import pyarrow as pa
import pytest

from dataset_platform.errors import Rejected
from dataset_platform.readers.arrow_types import to_polars


@pytest.mark.parametrize(
    ("values", "written", "read"),
    [
        (["a", None], pl.Categorical(), pl.String()),
        (["a", None], pl.Enum(["b", "a"]), pl.String()),
        ([["a"], [], None], pl.List(pl.Categorical()), pl.List(pl.String())),
        ([{"c": "a"}, None], pl.Struct({"c": pl.Categorical()}), pl.Struct({"c": pl.String()})),
    ],
)
def test_a_categorical_that_polars_wrote_becomes_text(values, written, read):
    file = io.BytesIO()
    pl.DataFrame({"v": pl.Series(values, dtype=written)}).write_ipc(file)
    column = to_polars(pa.ipc.open_file(file).get_batch(0)).to_series()
    assert (column.dtype, column.to_list()) == (read, values)


def test_columns_with_one_name_stay_apart():
    assert to_polars(pa.table([[1], [2]], names=["v", "v"])).to_dicts() == [{"0": 1, "1": 2}]


def test_a_union_is_rejected_with_its_column():
    union = pa.UnionArray.from_sparse(pa.array([0], pa.int8()), [pa.array([1]), pa.array(["a"])])
    with pytest.raises(Rejected) as rejection:
        to_polars(pa.table({"v": union}))
    assert [finding.column for finding in rejection.value.findings] == ["v"]
