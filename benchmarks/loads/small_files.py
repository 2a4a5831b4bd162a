"""Times loads of thousands of small files beside a bare script: uv run benchmarks/loads/small_files.py [WORKLOAD...]

The bare script is this file too. It is told the formats, and checks and records nothing.
"""

import argparse
import io
import json
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

import orders
import polars as pl

DSP = Path(sys.executable).with_name("dsp")
ROWS_PER_FILE = 100
CHECKS = {
    "columns": {"email": {"nullable": False}, "order_id": {"unique": True}},
    "checks": [
        {"column": "quantity", "min": 1},
        {"column": "status", "values": ["open", "paid", "packed", "cancelled"]},
    ],
}


@dataclass(frozen=True)
class Workload:
    title: str
    extension: str = "csv"
    mode: str = "append"
    settings: dict[str, Any] = field(default_factory=dict)
    """The dataset's YAML, apart from its mode and key."""
    rows: int = ROWS_PER_FILE
    repeats_keys: bool = False
    """Whether each key comes in about three files."""
    flaw: pl.Expr | None = None
    """Replaces a column."""


def _rarely(one_in: int, column: str, value: str) -> pl.Expr:
    is_hit = (pl.col("order_id").hash(7) % one_in == 0) & (pl.int_range(pl.len()) >= ROWS_PER_FILE)
    return pl.when(is_hit).then(pl.lit(value)).otherwise(pl.col(column).cast(pl.String)).alias(column)


QUARANTINE = {"load": {"on_invalid": "quarantine"}}
NEWEST = {"load": {"updated_at": "updated_at"}}
WORKLOADS = {
    "csv": Workload("CSV"),
    "gzip": Workload("CSV, gzipped", "csv.gz"),
    "line_breaks": Workload("CSV with line breaks in 2% of the rows", flaw=_rarely(50, "note", "ring\ntwice")),
    "french": Workload("CSV, French dialect", "fr.csv"),
    "jsonl": Workload("JSON Lines", "jsonl"),
    "json": Workload("JSON arrays", "json"),
    "objects": Workload("JSON, one object in each", "json", rows=1),
    "xml": Workload("XML", "xml"),
    "parquet": Workload("Parquet", "parquet"),
    "xlsx": Workload("xlsx", "xlsx"),
    "replace": Workload("Replace", mode="replace"),
    "upsert": Workload("Upsert, distinct keys", mode="upsert"),
    "upsert_repeats": Workload("Upsert by updated_at, repeated keys", "csv", "upsert", NEWEST, repeats_keys=True),
    "insert_new": Workload("Insert new, repeated keys", mode="insert_new", repeats_keys=True),
    "history": Workload("History, repeated keys", mode="history", repeats_keys=True),
    "checks": Workload("Checks and a unique column", settings=CHECKS),
    "quarantine": Workload("Quarantine of 0.1% of the rows", settings=QUARANTINE, flaw=_rarely(1000, "quantity", "?")),
    "failed_checks": Workload(
        "Upsert, with checks that quarantine 0.1%",
        mode="upsert",
        settings=CHECKS | QUARANTINE,
        flaw=_rarely(1000, "status", "lost"),
    ),
    "rejected_upsert": Workload("Upsert, 1 in 300 rejected", mode="upsert", flaw=_rarely(30_000, "quantity", "?")),
    "duplicates": Workload(
        "A unique column that quarantines 0.1%",
        settings=CHECKS | QUARANTINE,
        flaw=_rarely(1000, "order_id", "5"),
    ),
    "rejected": Workload("One file in 300 rejected", flaw=_rarely(30_000, "quantity", "?")),
}


def write_files(workload: Workload, folder: Path, count: int) -> None:
    total = count * workload.rows
    rows = orders.orders(pl.int_range(total, eager=True)).collect()
    if workload.repeats_keys:  # a stride, so that no file has a key twice
        rows = rows.with_columns(pl.col("order_id") * 7919 % (total // 3))
    if workload.flaw is not None:
        rows = rows.with_columns(workload.flaw)
    folder.mkdir(parents=True)
    for number, part in enumerate(rows.iter_slices(workload.rows)):
        (folder / f"orders_{number:05}.{workload.extension}").write_bytes(_encode(part, workload.extension))


def _encode(rows: pl.DataFrame, extension: str) -> bytes:
    data = io.BytesIO()
    as_text = rows.with_columns(pl.col("updated_at").dt.to_string(orders.ISO))
    if extension == "parquet":
        rows.write_parquet(data)
    elif extension == "xlsx":
        rows.write_excel(data)
    elif extension == "fr.csv":
        rows.write_csv(data, separator=";", decimal_comma=True, datetime_format=orders.FRENCH)
    elif extension == "jsonl":
        as_text.write_ndjson(data)
    elif extension == "json":
        return as_text.write_json().encode() if rows.height > 1 else as_text.write_ndjson().encode()
    elif extension == "xml":
        cells = [pl.format(f"<{name}>{{}}</{name}>", name) for name in rows.columns]
        records = as_text.select(pl.format("<order>{}</order>", pl.concat_str(cells)).str.join("\n")).item()
        return f"<orders>\n{records}\n</orders>\n".encode()
    else:
        as_text.write_csv(data, compression="gzip" if extension == "csv.gz" else "uncompressed")
    return data.getvalue()


def run_bare(workload: Workload, folder: Path, table: Path) -> None:
    rows = _read_bare(workload, sorted(folder.iterdir()))
    if rows.collect_schema()["updated_at"] == pl.String:
        rows = rows.with_columns(pl.col("updated_at").str.to_datetime(orders.ISO))
    rows = rows.cast({"updated_at": pl.Datetime("us")})
    if workload.settings.get("load", {}).get("updated_at"):
        rows = rows.sort("updated_at", maintain_order=True)
    if workload.mode == "history":
        rows = rows.with_row_index("valid_from").cast({"valid_from": pl.Int64})
        rows = rows.with_columns(valid_to=pl.col("valid_from").shift(-1).over("order_id"))
    elif workload.mode in ("upsert", "insert_new"):
        rows = rows.unique("order_id", keep="last" if workload.mode == "upsert" else "first")
    rows.sink_delta(table)


def _read_bare(workload: Workload, paths: list[Path]) -> pl.LazyFrame:
    if workload.extension == "parquet":
        return pl.scan_parquet(paths)
    if workload.extension == "jsonl":
        return pl.scan_ndjson(paths)
    if workload.extension == "json":
        return pl.concat(map(pl.read_json, paths), how="vertical_relaxed", rechunk=True).lazy()
    if workload.extension == "xlsx":
        return pl.concat(map(pl.read_excel, paths), how="vertical_relaxed", rechunk=True).lazy()
    if workload.extension == "xml":
        from lxml import etree

        records = [{cell.tag: cell.text for cell in order} for path in paths for order in etree.parse(path).getroot()]
        numbers = {"order_id": pl.Int64, "customer": pl.Int64, "quantity": pl.Int64, "amount": pl.Float64}
        return pl.LazyFrame(records).cast(pl.Schema(numbers)).with_columns(pl.col("gift") == "true")
    if workload.extension == "fr.csv":
        rows = pl.scan_csv(paths, separator=";", decimal_comma=True)
        return rows.with_columns(pl.col("updated_at").str.to_datetime(orders.FRENCH))
    return pl.scan_csv(paths, ignore_errors=workload.flaw is not None)


def measure(name: str, tool: str, folder: Path) -> tuple[float, float]:
    """The seconds of the whole process, on the clock and on the processors."""
    workload = WORKLOADS[name]
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        project = Path(scratch)
        command: list[Any] = [sys.executable, __file__, name, "--bare", folder, project / "table"]
        if tool == "dsp":
            load = {"mode": workload.mode, **workload.settings.get("load", {})}
            if workload.mode not in ("append", "replace"):
                load["key"] = "order_id"
            (project / "datasets").mkdir()
            (project / "platform.yaml").touch()
            (project / "datasets/orders.yaml").write_text(json.dumps(workload.settings | {"load": load}))
            command = [DSP, "--project", project, "load", "orders", *sorted(folder.iterdir())]
        cpu_before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        start = time.perf_counter()
        process = subprocess.run(command, capture_output=True, text=True, check=False)
        seconds = time.perf_counter() - start
        if process.returncode and not (workload.flaw is not None and (project / "lake/orders/_delta_log").exists()):
            sys.exit(process.stdout + process.stderr)
        return seconds, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu_before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"Of: {', '.join(WORKLOADS)}.")
    parser.add_argument("--files", type=int, default=3_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--data", type=Path, help="Keep the generated files in this folder, and use them again.")
    parser.add_argument("--bare", nargs=2, type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.bare:
        run_bare(WORKLOADS[arguments.workloads[0]], *arguments.bare)
        return
    print(f"| {arguments.files:,} files | `dsp` | Bare | `dsp` to bare | The same in CPU time |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.workloads or WORKLOADS:
            folder = (arguments.data or Path(scratch)).resolve() / f"{name}_{arguments.files}"
            if not folder.exists():
                write_files(WORKLOADS[name], folder, arguments.files)
            rounds = [(*measure(name, "dsp", folder), *measure(name, "bare", folder)) for _ in range(arguments.runs)]
            dsp, dsp_cpu, bare, bare_cpu = map(median, zip(*rounds, strict=True))
            cells = f"{dsp:.2f} s | {bare:.2f} s | {dsp / bare:.2f} | {dsp_cpu / bare_cpu:.2f}"
            print(f"| {WORKLOADS[name].title} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
