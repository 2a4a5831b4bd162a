"""A table with every type and its awkward values."""

import io
from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pyarrow as pa

from dataset_platform.exports.export import export_bytes
from dataset_platform.exports.extract import Extract
from dataset_platform.exports.settings import ExportSettings
from dataset_platform.schema.columns import Column
from dataset_platform.schema.dtypes import column_type_of

TEXTS = ["O'Neil; drop table x --", "", None, "a\\'\"b\r\n\\\nGO\n$(x) :y %s é😀\x1a\\", " NULL ", "<r>&amp;</r>"]
EVERY_TYPE = pa.table(
    {
        "id": [1, 2, 3],
        "text": ['é,"x"\n', "", None],
        "small": pa.array([-(2**31), 0, None], pa.int32()),
        "big": [-(2**63), 5, None],
        "single": pa.array([0.1, -2.5, None], pa.float32()),
        "double": [0.1 + 0.2, 1e300, None],
        "exact": pa.array([Decimal("-12345678901234567890.123456789012"), Decimal("1.5"), None], pa.decimal128(38, 12)),
        "flag": [True, False, None],
        "day": [date(1850, 1, 2), date(2025, 3, 4), None],
        "naive": [datetime(2025, 3, 4, 5, 6, 7, 123456), datetime(2025, 3, 4, 5, 6, 7), None],
        "zoned": [datetime(2025, 3, 4, 5, 6, 7, 123000, UTC), datetime(9999, 12, 31, tzinfo=UTC), None],
        "blob": [b"\x00\xff'", b"", None],
        "items": [[[1.5, None], [], None], [], None],
        "record": [{"a": 'x"\\', "b": [b"\x00"], "c": date(2025, 1, 1)}, {"a": None, "b": None, "c": None}, None],
        "pairs": pa.array([[(1, Decimal("0.10")), (2, None)], [], None], pa.map_(pa.int64(), pa.decimal128(5, 2))),
    }
)
NESTED_AS_JSON = [
    ("[[1.5,null],[],null]", r'{"a":"x\"\\","b":["AA=="],"c":"2025-01-01"}', '{"1":"0.10","2":null}'),
    ("[]", '{"a":null,"b":null,"c":null}', "{}"),
    (None, None, None),
]


def extract_of(rows) -> Extract:
    frame = pl.DataFrame(rows)
    columns = {name: Column(name, column_type_of(dtype)) for name, dtype in frame.schema.items()}
    return Extract("d", columns, frame.height, lambda: frame.iter_slices(max(2, frame.height // 2)))


def written(rows, format, **settings) -> bytes:
    return b"".join(export_bytes(extract_of(rows), ExportSettings(format, **settings)))


def exported(project, **options) -> bytes:
    project.dataset.export(file := io.BytesIO(), **options)
    return file.getvalue()
