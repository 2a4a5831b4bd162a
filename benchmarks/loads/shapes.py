"""Times `dsp` beside a bare script on large files of other shapes: uv run benchmarks/loads/shapes.py"""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import bare_shapes
import orders
import polars as pl
from run import DSP, rows_and_cents, timed

ROWS = 1_000_000


def one_in(count: int, seed: int) -> pl.Expr:
    return pl.col("order_id").hash(seed) % count == 0


def as_text(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(pl.col("updated_at").dt.to_string(orders.ISO))


def write_wide(rows: pl.DataFrame, path: Path) -> None:
    rows = as_text(rows.head(rows.height // 10))
    copies = [rows.sample(fraction=1, shuffle=True, seed=n).select(pl.all().name.suffix(f"_{n}")) for n in range(39)]
    pl.concat([rows, *copies], how="horizontal").write_csv(path)


def write_line_breaks(rows: pl.DataFrame, path: Path) -> None:
    note = pl.when(one_in(50, 1)).then(pl.lit("12 Quay Street,\nsecond floor\nring twice")).otherwise("note")
    as_text(rows).with_columns(note=note).write_csv(path)


def write_padded(rows: pl.DataFrame, path: Path) -> None:
    text = as_text(rows).cast(pl.String)
    text.with_columns(pl.col("country", "status").str.pad_end(10), pl.col("amount").str.pad_start(9)).write_csv(path)


def write_bad_rows(rows: pl.DataFrame, path: Path) -> None:
    quantity = pl.when(one_in(2_000, 1)).then(pl.lit("many")).otherwise("quantity")
    amount = pl.when(one_in(2_000, 2)).then(pl.lit("12.3.4")).otherwise("amount")
    as_text(rows).with_columns(quantity=quantity, amount=amount).write_csv(path)


def write_nested(rows: pl.DataFrame, path: Path) -> None:
    item = pl.struct("quantity", sku=pl.format("SKU-{}", pl.col("customer") % 5_000))
    items = pl.concat_list(item, item, item).list.head(pl.col("quantity") % 3 + 1)
    buyer = pl.struct("email", id="customer", address=pl.struct("country", "note"))
    as_text(rows).select("order_id", "amount", "status", "updated_at", buyer=buyer, items=items).write_ndjson(path)


def write_xml(rows: pl.DataFrame, path: Path) -> None:
    children = [pl.format(f"<{name}>{{}}</{name}>", name) for name in rows.columns]
    records = as_text(rows).select(pl.concat_str(pl.lit("<order>"), *children, pl.lit("</order>\n")).str.join())
    path.write_text(f"<orders>\n{records.item()}</orders>\n")


def write_fixed_width(rows: pl.DataFrame, path: Path) -> None:
    fields = [pl.col(name).cast(pl.String).str.pad_end(width) for name, width in bare_shapes.WIDTHS.items()]
    rows.select(pl.concat_str(fields)).write_csv(path, include_header=False, quote_style="never")


def fixed_width_layout() -> str:
    lines = ["COLUMN,START_POSITION,END_POSITION,TYPE"]
    start = 1
    for name, width in bare_shapes.WIDTHS.items():
        kind = "NUMERIC" if name in bare_shapes.TYPES else "ALPHANUMERIC"
        lines.append(f"{name},{start},{start + width - 1},{kind}")
        start += width
    return "\n".join(lines)


@dataclass(frozen=True)
class Shape:
    title: str
    extension: str
    write: Callable[[pl.DataFrame, Path], object]
    dataset: dict[str, object] = field(default_factory=dict)
    has_table: bool = False
    """Whether the plain orders are loaded first. The file then changes half of them, and half of its keys are new."""


def write_plain(rows: pl.DataFrame, path: Path) -> None:
    as_text(rows).write_csv(path)


def write_changes(rows: pl.DataFrame, path: Path) -> None:
    ids = pl.when(one_in(2, 3)).then(pl.col("order_id") + rows.height).otherwise("order_id")
    write_plain(orders.orders(rows.select(ids).to_series().shuffle(seed=0), edition=1).collect(), path)


def with_key(mode: str) -> dict[str, object]:
    return {"load": {"mode": mode, "key": "order_id"}}


CHECKED: dict[str, object] = {
    "columns": {"order_id": {"unique": True}},
    "checks": [
        {"column": "amount", "min": 0},
        {"column": "status", "values": bare_shapes.STATUSES},
        {"column": "email", "not_null": True, "pattern": bare_shapes.EMAIL},
        {"column": ["customer", "order_id"], "unique": True},
    ],
}
SHAPES = {
    "plain": Shape("Plain CSV", "csv", write_plain),
    "wide": Shape("CSV with 400 columns, a tenth of the rows", "csv", write_wide),
    "line_breaks": Shape("CSV with line breaks in 2% of the rows", "csv", write_line_breaks),
    "padded": Shape("CSV with padded values", "csv", write_padded),
    "quarantine": Shape(
        "CSV with 0.1% bad rows, quarantined",
        "csv",
        write_bad_rows,
        {"columns": {"quantity": {"type": "long"}, "amount": {"type": "double"}}, "load": {"on_invalid": "quarantine"}},
    ),
    "jsonl": Shape("Flat JSON Lines", "jsonl", lambda rows, path: as_text(rows).write_ndjson(path)),
    "nested": Shape("Nested JSON Lines", "jsonl", write_nested),
    "array": Shape("One JSON array", "json", lambda rows, path: as_text(rows).write_json(path)),
    "xml": Shape("XML, against lxml", "xml", write_xml),
    "parquet": Shape("Parquet", "parquet", pl.DataFrame.write_parquet),
    "fixed_width": Shape("Fixed width", "dat", write_fixed_width, {"source": {"format": {"layout": "layout.csv"}}}),
    "checks": Shape("Append with a unique column and five checks", "csv", write_plain, CHECKED),
    "index": Shape("Append with an index column", "csv", write_plain, {"columns": {"customer": {"index": True}}}),
    "replace": Shape("Replace", "csv", write_changes, {"load": {"mode": "replace"}}, has_table=True),
    **{
        mode: Shape(f"Mode {mode}, half of the keys new", "csv", write_changes, with_key(mode), has_table=True)
        for mode in ("upsert", "insert_new", "history")
    },
}


def once(name: str, tool: str, path: Path, earlier: Path) -> tuple[float, float, tuple[int, int]]:
    """Seconds, peak MiB, and the table's rows and cents."""
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        project = Path(folder)
        (project / "datasets").mkdir()
        (project / "platform.yaml").touch()
        (project / "layout.csv").write_text(fixed_width_layout())
        (project / "datasets/orders.yaml").write_text(json.dumps(SHAPES[name].dataset))
        commands: dict[str, list[object]] = {
            "dsp": [DSP, "--project", project, "load", "orders"],
            "bare": [sys.executable, bare_shapes.__file__, name, project],
        }
        if SHAPES[name].has_table:
            timed([*commands[tool], earlier], project)
        return *timed([*commands[tool], path], project, max_status=int(name == "quarantine")), rows_and_cents(project)


def input_file(name: str, folder: Path, row_count: int) -> Path:
    path = folder / f"{name}_{row_count}.{SHAPES[name].extension}"
    if not path.exists():
        SHAPES[name].write(orders.orders(pl.int_range(row_count, eager=True)).collect(), path)
    return path


def line(name: str, folder: Path, row_count: int, runs: int) -> str:
    shape = SHAPES[name]
    paths = [input_file(each, folder, row_count) for each in (name, "plain")]
    rounds = [(once(name, "dsp", *paths), once(name, "bare", *paths)) for _ in range(runs)]
    if len({result[2] for pair in rounds for result in pair}) > 1:
        sys.exit(f"{shape.title}: the tables differ. {rounds}")
    ours, bare = (median(result[0] for result in results) for results in zip(*rounds, strict=True))
    peak = max(result[1] for result, _ in rounds)
    return f"| {shape.title} | {ours:.2f} s | {bare:.2f} s | {ours / bare:.2f} | {peak:.0f} MiB |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", help=f"By default all: {', '.join(SHAPES)}")
    parser.add_argument("--rows", type=int, default=ROWS)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="A folder that keeps the inputs for later runs.")
    options = parser.parse_args()
    print("| Shape | `dsp` | Bare | `dsp` to bare | Peak of `dsp` |", "|---" * 5 + "|", sep="\n")
    with tempfile.TemporaryDirectory() as folder:
        for name in options.shapes or SHAPES:
            print(line(name, (options.keep or Path(folder)).absolute(), options.rows, options.runs), flush=True)


if __name__ == "__main__":
    main()
