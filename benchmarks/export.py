"""Peak memory of exporting and downloading 20 million rows in each format: uv run benchmarks/export.py [ROWS]"""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

DSP = Path(sys.executable).with_name("dsp")
FORMATS = ("csv", "csv --zip", "json", "jsonl", "parquet", "sql", "xlsx --batches 1")
DOWNLOADS = ("csv-zip", "json-zip", "sql")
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


def download(root: Path, name: str) -> tuple[int, int]:
    """The bytes received, and the server's peak resident memory. The client stalls first, as a slow one would."""
    key = subprocess.check_output([DSP, "keys", "create", name, "--dataset", "d"], cwd=root, stderr=subprocess.DEVNULL)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    server = subprocess.Popen([DSP, "serve", "--port", str(port)], cwd=root, **output)
    try:
        next(line for line in server.stdout if "running on" in line)
        url = f"http://127.0.0.1:{port}/datasets/d/download?format={name}"
        request = urllib.request.Request(url, headers={"Authorization": b"Bearer " + key.strip()})
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
            time.sleep(10)
            size = sum(map(len, iter(lambda: answer.read(2**20), b"")))
    finally:
        os.kill(server.pid, signal.SIGTERM)
    return size, os.wait4(server.pid, 0)[2].ru_maxrss * 1024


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
        print("\n| `?format=` | Rows | Output | Peak memory |\n|---|---|---|---|")
        for name in DOWNLOADS:
            received, peak = download(Path(folder), name)
            print(f"| `{name}` | {count:,} | {received / 1e6:,.0f} MB | {peak / 2**20:.0f} MiB |", flush=True)
            if peak >= LIMIT:
                sys.exit("That is not under 1 GB.")
