"""The site's pages in a large project against a small one: uv run benchmarks/site_pages.py

The small project has 10 datasets and a table of 1,000 rows. The large one has 1,000 datasets and 10 million rows. A
person with the role `view` asks a `dsp serve` on loopback for each page. CPU is the server's for one request, with
its share of the background sweep.
"""

import argparse
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import httpx
import polars as pl
import psutil
from loads.orders import orders
from server import peak_memory, serving

from dataset_platform import open_project
from dataset_platform.api.sessions import start_session
from dataset_platform.config.access.roles import Person
from dataset_platform.config.project import ProjectConfig
from dataset_platform.server.site.viewer import SESSION_COOKIE
from dataset_platform.storage.change_detector import SETTLE_SECONDS

SIZES = {"small": (10, 1_000), "large": (1_000, 10_000_000)}
FILES = 10
MAX_RATIO = 3
PAGES = {
    "Catalog": "/",
    "Catalog, by owner": "/?owner=team:sales",
    "Catalog, search": "/?q=amount",
    "Catalog, by rows": "/?sort=rows&desc=1",
    "Catalog, by health": "/?status=success",
    "Catalog, by last load": "/?sort=last_load&desc=1",
    "Problems": "/problems",
    "Dataset": "/catalog/orders",
    **{tab.capitalize(): f"/catalog/orders/{tab}" for tab in ("columns", "rows", "quality", "history", "batches")},
    "Rows, last page": "/catalog/orders/rows?page={last}",
}
SCANS = {
    "History of all datasets": "/history",
    "Rows, filtered": "/catalog/orders/rows?column=country&operator=is&value=FR",
    "Rows, sorted": "/catalog/orders/rows?sort=amount&desc=1",
    "Rows, sorted, middle page": "/catalog/orders/rows?sort=amount&page={middle}",
    "Rows, sorted by text, last page": "/catalog/orders/rows?sort=note&page={last}",
}
"""These read every run or every row, so they grow with the project and are only reported."""


class Timing(NamedTuple):
    """In milliseconds."""

    first: float
    median: float
    cpu: float


def fill(root: Path, datasets: int, rows: int) -> None:
    """Beside `orders`, every dataset has a copy of one small table. Every tenth has a rejected file."""
    (root / "datasets").mkdir(parents=True)
    (root / "platform.yaml").touch()
    (root / "grants.yaml").write_text("roles: [{role: view, people: ann@example.com, reason: Analyst.}]")
    settings = "description: One row per order.\nowner: team:{}\nchecks: [{{freshness: 30d}}, {{min_rows: 1}}]\n"
    for name in ("orders", "healthy", "failing"):
        (root / "datasets" / f"{name}.yaml").write_text(settings.format("sales"))
    project = open_project(root)
    file = root / "orders.parquet"
    for part in range(FILES):
        orders(pl.int_range(part * rows // FILES, (part + 1) * rows // FILES, eager=True)).sink_parquet(file)
        assert project.dataset("orders").load(file).ok
    orders(pl.int_range(100, eager=True)).sink_parquet(file)
    assert project.dataset("healthy").load(file).ok
    assert project.dataset("failing").load(file).ok
    (root / "bad.csv").write_text("order_id\nunknown\n")
    assert not project.dataset("failing").load(root / "bad.csv").ok
    for number in range(datasets - 3):
        space = root / "datasets" / f"space_{number % 20}"
        space.mkdir(exist_ok=True)
        (space / f"dataset_{number}.yaml").write_text(settings.format(("sales", "finance", "support")[number % 3]))
        shutil.copytree(root / "lake" / ("healthy" if number % 10 else "failing"), root / "lake" / f"dataset_{number}")
    (root / "keys.txt").touch()
    time.sleep(SETTLE_SECONDS)


def time_page(client: httpx.Client, process: psutil.Process, path: str, repeats: int) -> Timing:
    def get() -> float:
        started_at = time.perf_counter()
        while "refresh" in client.get(path).raise_for_status().headers:  # a profile or the first sweep is under way
            time.sleep(0.1)
        return (time.perf_counter() - started_at) * 1000

    first = get()
    cpu_before = sum(process.cpu_times()[:2])
    median = statistics.median(get() for _ in range(repeats))
    return Timing(first, median, (sum(process.cpu_times()[:2]) - cpu_before) * 1000 / repeats)


def measure(root: Path, rows: int, words: list[str]) -> dict[str, Timing]:
    token = start_session(ProjectConfig(root), Person("ann@example.com", "Ann"))
    timings = {}
    with serving(str(Path(sys.executable).with_name("dsp")), root) as (server, process):
        server.client.cookies.set(SESSION_COOKIE, token)
        warm_up = time_page(server.client, process, "/problems", repeats=1).first / 1000
        print(f"The health of all datasets is known {warm_up:.1f} s after the start.", flush=True)
        for name, path in (PAGES | SCANS).items():
            if not words or any(word in name for word in words):
                address = path.format(middle=rows // 100, last=rows // 50)
                timings[name] = time_page(
                    server.client, process, address, repeats=3 if name.startswith("Rows,") else 21
                )
        print(f"Peak memory with {rows:,} rows: {peak_memory(process) / 2**20:,.0f} MiB", flush=True)
    return timings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="Only the pages that have one of these in their name.")
    parser.add_argument("--projects", type=Path, help="A folder that keeps the projects for the next run.")
    arguments = parser.parse_args()
    timings = {}
    with tempfile.TemporaryDirectory() as folder:
        for size, (datasets, rows) in SIZES.items():
            root = (arguments.projects or Path(folder)) / size
            if not (root / "keys.txt").exists():
                fill(root, datasets, rows)
            timings[size] = measure(root, rows, arguments.words)
    print("| Page | Small | Large | Ratio | CPU, small | CPU, large | Large, first request |\n" + "|---" * 7 + "|")
    too_slow = []
    for name, large in timings["large"].items():
        small = timings["small"][name]
        ratio = large.median / small.median
        print(
            f"| {name} | {small.median:,.0f} ms | {large.median:,.0f} ms | {ratio:.1f} "
            f"| {small.cpu:,.0f} ms | {large.cpu:,.0f} ms | {large.first:,.0f} ms |"
        )
        if name in PAGES and ratio > MAX_RATIO:
            too_slow.append(name)
    if too_slow:
        sys.exit(f"Over {MAX_RATIO} times as long as in the small project: {'; '.join(too_slow)}.")


if __name__ == "__main__":
    main()
