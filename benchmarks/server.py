"""Peak memory of `dsp serve` under stalled, cancelled and parallel clients: uv run benchmarks/server.py [WORD...]

Each scenario gets a new server on loopback. WORD picks the scenarios that have it in their name.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from socket import create_server

import httpx
import polars as pl
import psutil
from loads.orders import ISO, orders

ROWS = 3_000_000
SHEET_ROWS = 300_000
WIDE_ROWS = 200_000
KEYS = 6
FORMATS = ("csv", "csv-zip", "json", "json-zip", "jsonl", "jsonl-zip", "sql", "sql-zip", "parquet", "xlsx")
LIMIT = 10**9


@dataclass(frozen=True)
class Server:
    root: Path
    client: httpx.Client
    keys: list[str]

    def headers(self, number: int) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.keys[number % KEYS]}"}


def fill(dsp: str, root: Path) -> None:
    """`orders` has ten columns, `sheet` fits a workbook, and `wide` has 2 KB in a row."""
    (root / "datasets").mkdir(parents=True)
    (root / "platform.yaml").touch()
    rows = orders(pl.int_range(ROWS, eager=True))
    texts = {f"text_{n}": pl.format("a remark of fifty characters: {}", pl.col("order_id").hash(n)) for n in range(40)}
    tables = {"orders": rows, "sheet": rows.head(SHEET_ROWS), "wide": rows.head(WIDE_ROWS).with_columns(**texts)}
    for name, table in tables.items():
        (root / "datasets" / f"{name}.yaml").touch()
        table.sink_csv(root / f"{name}.csv", datetime_format=ISO)
        subprocess.run([dsp, "load", name, f"{name}.csv"], cwd=root, check=True, stdout=subprocess.DEVNULL)
    (root / "datasets" / "orders.yaml").write_text("load: {key: order_id}")
    orders(pl.int_range(0, ROWS, 30, eager=True), edition=1).sink_csv(root / "changes.csv", datetime_format=ISO)
    (root / "datasets" / "inbox.yaml").write_text("load: {mode: replace}")
    options = [f"--dataset={name}" for name in (*tables, "inbox")] + ["--scope=read", "--scope=upload"]
    with (root / "keys.txt").open("w") as keys:
        for number in range(KEYS):
            command = [dsp, "keys", "create", f"k{number}", *options]
            subprocess.run(command, cwd=root, check=True, stdout=keys, stderr=subprocess.DEVNULL)


def download_path(name: str) -> str:
    return f"/datasets/{'sheet' if name == 'xlsx' else 'orders'}/download?format={name}"


def stall(server: Server, paths: list[str], meanwhile: Callable[[Server], list[int]] | None = None) -> list[int]:
    """60 clients ask at once, and none reads more than the headers."""
    with ExitStack() as responses, ThreadPoolExecutor(60) as threads:

        def ask(number: int) -> int:
            request = server.client.stream("GET", paths[number % len(paths)], headers=server.headers(number))
            return responses.enter_context(request).status_code

        statuses = list(threads.map(ask, range(60)))
        time.sleep(5)
        return statuses + (meanwhile(server) if meanwhile else [])


def cancel(server: Server) -> list[int]:
    statuses = []
    for _ in range(60):
        with server.client.stream("GET", download_path("csv"), headers=server.headers(0)) as response:
            next(response.iter_raw())
            statuses.append(response.status_code)
    return statuses


def read_whole(server: Server, paths: list[str]) -> list[int]:
    """A client that is refused tries again."""

    def read(number: int) -> int:
        while True:
            with server.client.stream("GET", paths[number], headers=server.headers(number)) as response:
                for _ in response.iter_raw():
                    pass
            if "retry-after" not in response.headers:
                return response.status_code
            time.sleep(int(response.headers["retry-after"]))

    with ThreadPoolExecutor(len(paths)) as threads:
        return list(threads.map(read, range(len(paths))))


def upload(server: Server, dataset: str = "inbox", name: str = "orders.csv") -> list[int]:
    """One upload and three previews, from four keys."""

    def send(number: int) -> int:
        path = f"/datasets/{dataset}/{'uploads' if number == 0 else 'preview'}"
        with (server.root / name).open("rb") as file:
            return server.client.post(path, files={"files": file}, headers=server.headers(number)).status_code

    with ThreadPoolExecutor(4) as threads:
        return list(threads.map(send, range(4)))


def read_and_upsert(server: Server, paths: list[str]) -> list[int]:
    with ThreadPoolExecutor() as threads:
        reading = threads.submit(read_whole, server, paths)
        return upload(server, "orders", "changes.csv") + reading.result()


def scenarios() -> dict[str, Callable[[Server], list[int]]]:
    downloads = [download_path(name) for name in FORMATS]
    pages = ["/datasets/orders/rows?limit=50000", "/odata/orders/orders", "/odata/wide/wide?$orderby=amount"]
    return {
        "60 cancelled downloads, one after another": cancel,
        **{f"60 stalled, `{name}`": partial(stall, paths=[download_path(name)]) for name in FORMATS},
        "60 stalled, `csv` of the wide table": partial(stall, paths=["/datasets/wide/download?format=csv"]),
        "60 stalled, pages of `/rows` and OData": partial(stall, paths=pages),
        "Every format at once, read to the end": partial(read_whole, paths=downloads),
        "4 uploads of 306 MB at once": upload,
        "Those uploads, beside 60 stalled downloads and pages": partial(
            stall, paths=downloads + pages, meanwhile=upload
        ),
        "4 upserts of 100k scattered keys, beside 40 readers": partial(read_and_upsert, paths=downloads + 10 * pages),
    }


@contextmanager
def serving(dsp: str, root: Path) -> Iterator[tuple[Server, psutil.Process]]:
    with create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with (root / "serve.log").open("w") as log:
        process = psutil.Popen([dsp, "serve", "--port", str(port)], cwd=root, stdout=log, stderr=log)
    try:
        while "running on" not in (root / "serve.log").read_text() and process.poll() is None:
            time.sleep(0.1)
        limits = httpx.Limits(max_keepalive_connections=0)
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=600, limits=limits, trust_env=False) as client:
            yield Server(root, client, (root / "keys.txt").read_text().split()), process
    finally:
        process.terminate()
        process.wait()


def peak_memory(process: psutil.Process) -> int:
    """The high-water mark that Linux keeps of a process's resident memory."""
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--dsp", default=str(Path(sys.executable).with_name("dsp")), help="Another version's command.")
    parser.add_argument("--project", type=Path, help="A folder that keeps the tables for the next run.")
    arguments = parser.parse_args()
    highest = 0
    with tempfile.TemporaryDirectory() as folder:
        root = arguments.project or Path(folder)
        if not (root / "keys.txt").exists():
            fill(arguments.dsp, root)
        print("| Clients | Answers | Peak memory |\n|---|---|---|")
        for name, scenario in scenarios().items():
            if arguments.words and not any(word in name for word in arguments.words):
                continue
            with serving(arguments.dsp, root) as (server, process):
                statuses = Counter(scenario(server))
                peak = peak_memory(process)
            answers = ", ".join(f"{count} with {status}" for status, count in sorted(statuses.items()))
            print(f"| {name} | {answers} | {peak / 2**20:,.0f} MiB |", flush=True)
            highest = max(highest, peak)
    if highest >= LIMIT:
        sys.exit("That is not under 1 GB.")


if __name__ == "__main__":
    main()
