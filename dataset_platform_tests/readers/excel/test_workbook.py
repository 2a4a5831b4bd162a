"""The fast path for a sheet's column of one type gives the same text as converting cell by cell."""

from datetime import date, datetime

from hypothesis import example, given, settings
from hypothesis import strategies as st

from dataset_platform.readers.excel import workbook

WITHOUT_EXPONENT = st.floats(1e-4, 1e15) | st.floats(-1e15, -1e-4)
EVERY_MAGNITUDE = [(1 + step / 70) * 10.0**exponent for step in range(630) for exponent in range(-4, 15)]


@settings(max_examples=200)
@given(st.lists(WITHOUT_EXPONENT, min_size=1) | st.lists(st.floats(), min_size=1, max_size=2))
@example(EVERY_MAGNITUDE)
@example([2.0**50 + quarters / 4 for quarters in range(100)])
@example([0.0, -0.0, None, -7.0, 0.0001, 2.0**53 - 1, 0.1 + 0.2])
@example([1.0, None])
@example([True, None, False])
@example([date(2025, 3, 4), None, datetime(2025, 3, 4), datetime(1900, 3, 4, 5, 6, 7, 890000)])
@example([1.5, 1e-5])
@example([1.5, 2.0**53])
@example([1.5, 1e300])
@example([1.5, float("inf")])
@example([1.5, float("nan")])
@example([1.5, True])
@example([1.5, "x"])
@example(["x", *[1.5] * 500])
def test_a_column_has_the_text_of_its_cells(cells):
    text, native = workbook.column_text(cells)
    assert list(text) == [workbook.cell_text(cell) for cell in cells]
    assert list(native) == [cell is not None and cell != "x" for cell in cells]
