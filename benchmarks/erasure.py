"""Times the erasure of one row, and checks that no file still has its value: uv run benchmarks/erasure.py"""

import argparse
import io
import json
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

import polars as pl
from loads.orders import ISO, orders

EMAIL = "forget.me@example.org"
ROWS_PER_SMALL_FILE = 100
ROWS_PER_WRITE = 1_000_000


def rows_between(start: int, end: int, person: int) -> pl.LazyFrame:
    email = pl.when(pl.col("order_id") == person).then(pl.lit(EMAIL)).otherwise("email")
    return orders(pl.int_range(start, end, eager=True)).with_columns(email=email)


def write_large(folder: Path, count: int, *, is_invalid: bool = False) -> None:
    """With `is_invalid`, as many rows again have text for a quantity."""
    total = 2 * count if is_invalid else count
    with (folder / "orders.csv").open("wb") as file:
        for start in range(0, total, ROWS_PER_WRITE):
            rows = rows_between(start, min(start + ROWS_PER_WRITE, total), person=total // 4 * 2)
            if is_invalid:
                rows = rows.with_columns(
                    quantity=pl.when(pl.col("order_id") % 2 == 1).then(pl.lit("many")).otherwise("quantity")
                )
            rows.collect().write_csv(file, include_header=not start, datetime_format=ISO)


def write_small(folder: Path, count: int) -> None:
    total = count * ROWS_PER_SMALL_FILE
    for number, rows in enumerate(rows_between(0, total, total // 2).collect().iter_slices(ROWS_PER_SMALL_FILE)):
        rows.write_csv(folder / f"orders_{number:05}.csv", datetime_format=ISO)


def prepare(project: Path, case: str, count: int) -> None:
    dataset: dict[str, object] = {}
    if case == "files":
        write_small(project, count)
    else:
        write_large(project, count, is_invalid=case == "quarantined")
    if case == "keyed":
        dataset = {"load": {"mode": "upsert", "key": "order_id"}}
    if case == "quarantined":
        dataset = {"columns": {"quantity": {"type": "long"}}, "load": {"on_invalid": "quarantine"}}
    (project / "datasets").mkdir()
    (project / "datasets/orders.yaml").write_text(json.dumps(dataset))
    (project / "platform.yaml").touch()


def contents(path: Path) -> Iterator[bytes]:
    if path.suffix != ".zip":
        yield path.read_bytes()
        return
    with zipfile.ZipFile(path) as archive:
        yield from map(archive.read, archive.namelist())


def has_email(content: bytes) -> bool:
    if not content.startswith(b"PAR1"):
        return EMAIL.encode() in content
    found = pl.scan_parquet(io.BytesIO(content)).select(pl.col(pl.String).str.contains(EMAIL, literal=True).any())
    return any(cells.any() for cells in found.collect(engine="streaming"))


def measure(dsp: Path, case: str, count: int) -> str:
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder)
        prepare(project, case, count)
        command = [dsp, "--project", project]
        files = sorted(project.glob("*.csv"))
        subprocess.run([*command, "load", "orders", *files], check=False, stdout=subprocess.DEVNULL)
        timer = ["/usr/bin/time", "--format=%e %U %S %M", f"--output={project / 'time'}"]
        erase = ["erase", "orders", "--where", f"email = '{EMAIL}'", "--yes", "--json"]
        report = subprocess.run([*timer, *command, *erase], check=True, stdout=subprocess.PIPE).stdout
        kept = (content for path in (project / "lake").rglob("*") if path.is_file() for content in contents(path))
        if json.loads(report)["rows"]["deleted"] != 1 or any(map(has_email, kept)):
            sys.exit(f"{case}: the row was not erased everywhere.")
        seconds, user, system, kibibytes = map(float, (project / "time").read_text().split())
    return f"{seconds:.1f} s | {user + system:.1f} s | {kibibytes / 1024:.0f} MiB"


def main() -> None:
    parser = argparse.ArgumentParser(description=f"{__doc__} A size of 0 skips its case.")
    parser.add_argument("--dsp", type=Path, default=Path(sys.executable).with_name("dsp"))
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--keyed", type=int, default=10_000_000)
    parser.add_argument("--files", type=int, default=1_000)
    parser.add_argument("--quarantined", type=int, default=1_500_000)
    options = parser.parse_args()
    titles = {
        "rows": "In {:,} rows",
        "keyed": "In {:,} rows with a key",
        "files": "Beside {:,} small originals",
        "quarantined": "Beside {:,} quarantined rows",
    }
    print("| Erasing one row | Time | CPU | Peak |", "|---" * 4 + "|", sep="\n")
    for case, title in titles.items():
        if count := getattr(options, case):
            print(f"| {title.format(count)} | {measure(options.dsp.absolute(), case, count)} |", flush=True)


if __name__ == "__main__":
    main()
