"""Peak memory of exporting 20 million rows in each format: uv run benchmarks/export.py [ROWS]"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

DSP = Path(sys.executable).with_name("dsp")
FORMATS = ("csv", "csv --zip", "json", "jsonl", "parquet", "sql", "xlsx --batches 1")
BATCH_ROWS = 1_000_000
LIMIT = 10**9


def fill(root: Path, rows: int) -> None:
    import polars as pl

    from dataset_platform import open_project

    (root / "datasets").mkdir()
    (root / "platform.yaml").touch()
    (root / "datasets" / "d.yaml").touch()
    for start in range(0, rows, BATCH_ROWS):
        number = pl.int_range(start, min(start + BATCH_ROWS, rows))
        pl.select(
            order_id=number,
            customer=pl.format("customer {}", number.hash(1) % 1_000_000),
            amount=(number.hash(2) % 10**6).cast(pl.Decimal(19, 2)) / 100,
            ordered_at=pl.from_epoch(1_700_000_000 + number),
            note=pl.format('Leave it at "door {}", please', number.hash(3)),
        ).write_parquet(root / "orders.parquet")
        if not open_project(root).dataset("d").load(root / "orders.parquet").ok:
            sys.exit("The load failed.")


def measure(root: Path, options: str) -> tuple[int, int]:
    """The bytes written, and the peak resident memory."""
    export = subprocess.Popen([DSP, "export", "d", "--format", *options.split()], cwd=root, stdout=subprocess.PIPE)
    size = sum(map(len, iter(lambda: export.stdout.read(2**20), b"")))
    _, status, usage = os.wait4(export.pid, 0)
    if status:
        sys.exit(f"The export as {options} failed.")
    return size, usage.ru_maxrss * 1024


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 20_000_000
    with tempfile.TemporaryDirectory() as folder:
        if not (child := os.fork()):  # a child's peak starts at its parent's, so this process stays small
            fill(Path(folder), count)
            os._exit(0)
        if os.waitpid(child, 0)[1]:
            sys.exit(1)
        print("| `--format` | Rows | Output | Peak memory |\n|---|---|---|---|")
        for name in FORMATS:
            written, peak = measure(Path(folder), name)
            exported = min(count, BATCH_ROWS) if "--batches" in name else count
            print(f"| `{name}` | {exported:,} | {written / 1e6:,.0f} MB | {peak / 2**20:.0f} MiB |", flush=True)
            if peak >= LIMIT:
                sys.exit("That is not under 1 GB.")
