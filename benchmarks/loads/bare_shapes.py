"""The bare script for one shape of shapes.py, into PROJECT/lake/orders: python bare_shapes.py SHAPE PROJECT FILE

It is told the format, and does only what it takes to get the same typed rows.
"""

import sys
from datetime import UTC, datetime
from pathlib import Path

import polars as pl

TIME = pl.col("updated_at").str.to_datetime("%F %T")
TYPES = {"order_id": pl.Int64, "customer": pl.Int64, "quantity": pl.Int64, "amount": pl.Float64}
WIDTHS = {"order_id": 10, "customer": 8, "country": 3, "status": 10, "quantity": 4, "amount": 10, "email": 30}
STATUSES = ["open", "paid", "packed", "cancelled"]
EMAIL = "[^@]+@[^@]+"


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


def check(rows: pl.DataFrame) -> None:
    passes = rows.select(
        pl.col("order_id").n_unique() == pl.len(),
        pl.min("amount") >= 0,
        pl.col("status").is_in(STATUSES).all(),
        pl.col("email").str.contains(f"^{EMAIL}$").all(ignore_nulls=False),
        pl.struct("customer", "order_id").n_unique() == pl.len(),
    )
    assert all(passes.row(0))


def add_versions(rows: pl.DataFrame, table: Path) -> None:
    """Close the current version of each changed key, and add the new versions, in one commit."""
    now = datetime.now(UTC)
    versions = rows.with_columns(valid_from=now, valid_to=pl.lit(None, pl.Datetime("us", "UTC")))
    if table.exists():
        stored = pl.read_delta(table)
        is_current = pl.col("valid_to").is_null()
        versions = versions.join(stored.filter(is_current), on=rows.columns, how="anti", nulls_equal=True)
        ends = is_current & pl.col("order_id").is_in(versions["order_id"].implode())
        versions = pl.concat([stored.with_columns(valid_to=pl.when(ends).then(now).otherwise("valid_to")), versions])
    versions.write_delta(table, mode="overwrite")


def write(shape: str, rows: pl.LazyFrame, table: Path) -> None:
    if shape == "checks":
        check(collected := rows.collect())
        collected.write_delta(table)
    elif shape == "history":
        add_versions(rows.unique("order_id", keep="last").collect(), table)
    elif shape == "upsert" and table.exists():
        options = {"predicate": "s.order_id = t.order_id", "source_alias": "s", "target_alias": "t"}
        merge = (
            rows.unique("order_id", keep="last").collect().write_delta(table, mode="merge", delta_merge_options=options)
        )
        merge.when_matched_update_all().when_not_matched_insert_all().execute()
    elif shape == "insert_new" and table.exists():
        new_rows = rows.unique("order_id", keep="first").join(pl.scan_delta(table), on="order_id", how="anti")
        new_rows.collect().write_delta(table, mode="append")
    elif shape == "replace":
        rows.sink_delta(table, mode="overwrite")
    else:
        (rows.sort("customer") if shape == "index" else rows).sink_delta(table)


if __name__ == "__main__":
    shape, project, path = sys.argv[1:]
    write(shape, read(shape, path), Path(project, "lake/orders"))
