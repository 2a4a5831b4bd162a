"""One load by another tool, into PROJECT/lake/orders: python rivals.py TOOL PROJECT append|upsert SOURCE

SOURCE is a pattern of files, or the URL of a database with the table `orders`. Each tool is told the formats.
"""

import json
import sys
from pathlib import Path

PACKAGES = [
    "adbc-driver-postgresql",
    "connectorx",
    "deltalake==1.7.0",
    "dlt[deltalake,duckdb,filesystem,sql_database]==1.31.0",
    "fastexcel",
    "floe-python==0.7.0",
    "openpyxl",
    "pandas",
    "polars==2.2.0",
    "psycopg2-binary",
]
KEY = "order_id"
FRENCH_TIME = "%d/%m/%Y %H:%M:%S"


def kind_of(source: str) -> str:
    return "sql" if "://" in source else "french" if "french" in Path(source).name else Path(source).suffix[1:]


def bare(project: Path, upserts: bool, source: str) -> None:
    import deltalake
    import polars as pl

    kind, target = kind_of(source), project / "lake" / "orders"
    if kind == "sql":
        from adbc_driver_postgresql.dbapi import connect

        with connect(source) as database, database.cursor() as query:
            query.execute("table orders")
            return deltalake.write_deltalake(target, query.fetch_record_batch())
    rows = {
        "csv": lambda: pl.scan_csv(source),
        "french": lambda: pl.scan_csv(source, separator=";", decimal_comma=True),
        "jsonl": lambda: pl.scan_ndjson(source),
        "xlsx": lambda: pl.read_excel(source).lazy(),
    }[kind]()
    time, pattern = pl.col("updated_at"), FRENCH_TIME if kind == "french" else "%F %T"
    rows = rows.with_columns(time.dt.cast_time_unit("us") if kind == "xlsx" else time.str.to_datetime(pattern))
    if not upserts:
        return rows.sink_delta(target)
    merger = deltalake.DeltaTable(target).merge(rows.collect(), f"new.{KEY} = old.{KEY}", "new", "old")
    merger.when_matched_update_all().when_not_matched_insert_all().execute()
    return None


def dlt(project: Path, upserts: bool, source: str) -> None:
    import dlt
    from dlt.sources import filesystem as files

    kind = kind_of(source)
    if kind == "sql":
        from dlt.sources.sql_database import sql_table

        address = source.replace("://", "+psycopg2://")
        rows = sql_table(address, "orders", backend="connectorx", backend_kwargs={"conn": source})
    elif kind == "xlsx":
        from pandas import read_excel

        rows = dlt.resource([read_excel(source)], name="orders")
    else:
        dialect = {"sep": ";", "decimal": ",", "timestamp_format": FRENCH_TIME} if kind == "french" else {}
        parse = files.read_jsonl() if kind == "jsonl" else files.read_csv_duckdb(500_000, use_pyarrow=True, **dialect)
        rows = files.filesystem(str(Path(source).parent), file_glob=Path(source).name) | parse
    lake = dlt.destinations.filesystem(str(project))
    how = {"disposition": "merge", "strategy": "upsert"} if upserts else "append"
    run = dlt.pipeline("orders", str(project / "dlt"), destination=lake, dataset_name="lake").run
    run(rows, table_name="orders", table_format="delta", primary_key=KEY, write_disposition=how)


def floe(project: Path, upserts: bool, source: str) -> None:
    import floe

    types = {
        "int64": (KEY, "customer", "quantity"),
        "string": ("country", "status", "note", "email"),
        "float64": ("amount",),
        "boolean": ("gift",),
        "datetime": ("updated_at",),
    }
    columns = [{"name": name, "type": kind} for kind, names in types.items() for name in names]
    form, options = ("json", {"json_mode": "ndjson"}) if kind_of(source) == "jsonl" else ("csv", {"separator": ","})
    table = {"format": "delta", "path": str(project / "lake" / "orders")}
    contract = {
        "name": "orders",
        "policy": {"severity": "warn"},
        "schema": {"columns": columns} | ({"primary_key": [KEY]} if upserts else {}),
        "source": {"path": source, "format": form, "options": options},
        "sink": {"accepted": table, "write_mode": "merge_scd1" if upserts else "append"},
    }
    (path := project / "floe.yaml").write_text(json.dumps({"version": "0.2", "entities": [contract]}))
    floe.run(str(path))


if __name__ == "__main__":
    tool, folder, mode, origin = sys.argv[1:]
    {"bare": bare, "dlt": dlt, "floe": floe}[tool](Path(folder), mode == "upsert", origin)
