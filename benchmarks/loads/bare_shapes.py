"""The bare script for one shape of shapes.py, into PROJECT/lake/orders: python bare_shapes.py SHAPE FILE PROJECT

It is told the format, and does only what it takes to get the same typed rows.
"""

import sys

import polars as pl

TIME = pl.col("updated_at").str.to_datetime("%F %T")
TYPES = {"order_id": pl.Int64, "customer": pl.Int64, "quantity": pl.Int64, "amount": pl.Float64}
WIDTHS = {"order_id": 10, "customer": 8, "country": 3, "status": 10, "quantity": 4, "amount": 10, "email": 30}


def padded(path: str) -> pl.LazyFrame:
    rows = pl.scan_csv(path, infer_schema=False).select(pl.all().str.strip_chars())
    return rows.cast(TYPES).with_columns(TIME, gift=pl.col("gift") == "true")


def without_bad_rows(path: str) -> pl.LazyFrame:
    rows = pl.scan_csv(path, schema_overrides=TYPES, ignore_errors=True)
    return rows.drop_nulls(["quantity", "amount"]).with_columns(TIME)


def xml(path: str) -> pl.LazyFrame:
    from lxml import etree

    records = []
    for _, element in etree.iterparse(path, tag="order"):
        records.append({child.tag: child.text for child in element})
        element.clear()
    return pl.LazyFrame(records).cast(TYPES).with_columns(TIME, gift=pl.col("gift") == "true")


def fixed_width(path: str) -> pl.LazyFrame:
    columns = {}
    start = 0
    for name, width in WIDTHS.items():
        columns[name] = pl.first().str.slice(start, width).str.strip_chars()
        start += width
    return pl.scan_csv(path, has_header=False, separator="\0").select(**columns).cast(TYPES)


def read(shape: str, path: str) -> pl.LazyFrame:
    special = {"padded": padded, "quarantine": without_bad_rows, "xml": xml, "fixed_width": fixed_width}
    if shape in special:
        return special[shape](path)
    if path.endswith(".parquet"):
        return pl.scan_parquet(path)
    if path.endswith(".json"):
        return pl.read_json(path).lazy().with_columns(TIME)
    if path.endswith(".jsonl"):
        return pl.scan_ndjson(path).with_columns(TIME)
    return pl.scan_csv(path, try_parse_dates=shape == "wide").with_columns([] if shape == "wide" else TIME)


if __name__ == "__main__":
    read(*sys.argv[1:3]).sink_delta(f"{sys.argv[3]}/lake/orders")
