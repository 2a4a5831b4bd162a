"""Times the pulls that keep a replica of a PostgreSQL table: uv run benchmarks/replica.py --rows 10000000

A first load runs beside dlt with connectorx. Each later pull follows 100 changes: 80 updates, 10 deletes and 10
inserts. After each pull, the table must have the source's rows in number and in sum.
"""

import argparse
import json
import shutil
import sys
import tempfile
from contextlib import closing
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from statistics import median

import polars as pl
import psycopg2

sys.path.insert(0, str(Path(__file__).with_name("loads")))
import orders
import rivals
from run import DSP, install_rivals, rows_and_cents, timed

CHUNK_ROWS = 1_000_000
RECENT_ROWS = 10_000
KEY = {"key": "order_id"}
BY_CURSOR = {"cursor": "updated_at"}
BY_LOG = {"cdc": True}
Measurement = tuple[float, float, int]
"""Seconds, peak MiB, and the bytes of the files that were added to the lake."""


@dataclass
class Bench:
    folder: Path
    rivals_python: Path
    url: str
    rows: int
    runs: int

    def __post_init__(self) -> None:
        self._rounds = count(1)

    def sql(self, statement: str) -> tuple[int, ...] | None:
        with closing(psycopg2.connect(self.url)) as connection, connection.cursor() as cursor:
            connection.autocommit = True
            cursor.execute(statement)
            return cursor.fetchone() if cursor.description else None

    def measure(self, project: Path, command: list[object]) -> Measurement:
        before = set(project.glob("lake/**/*"))
        seconds, peak = timed(command, self.folder)
        added = sum(path.stat().st_size for path in set(project.glob("lake/**/*")) - before if path.is_file())
        if rows_and_cents(project) != self.sql("select count(*), (sum(amount) * 100)::bigint from orders"):
            sys.exit(f"The table differs from its source after: {command}")
        return seconds, peak, added

    def refresh(self, name: str, source: dict[str, object], load: dict[str, str]) -> Measurement:
        project = self.folder / name
        (project / "datasets").mkdir(parents=True, exist_ok=True)
        (project / "platform.yaml").write_text(json.dumps({"connections": {"db": {"type": "sql", "url": self.url}}}))
        dataset = {"source": {"type": "sql", "connection": "db", "table": "orders"} | source, "load": load}
        (project / "datasets/orders.yaml").write_text(json.dumps(dataset))
        return self.measure(project, [DSP, "--project", project, "refresh", "orders"])

    def first_loads(self) -> None:
        """The tools take turns. The last replica by cursor stays."""
        results: dict[str, list[Measurement]] = {"dlt": [], "plain": [], "cursor": []}
        dlt = self.folder / "dlt"
        for _ in range(self.runs):
            for name in results:
                shutil.rmtree(self.folder / name, ignore_errors=True)
            results["dlt"].append(
                self.measure(dlt, [self.rivals_python, rivals.__file__, "dlt", dlt, "append", self.url])
            )
            results["plain"].append(self.refresh("plain", {}, {}))
            results["cursor"].append(self.refresh("cursor", BY_CURSOR, KEY))
        report("First load by dlt with connectorx", results["dlt"])
        report("First load, without a key", results["plain"])
        report("First load, with a key and a cursor", results["cursor"])

    def change(self, among: int) -> None:
        """Change 100 rows, evenly spread over so many of the highest keys. Each round takes other keys."""
        number = next(self._rounds)
        step = among // 100
        chosen = f"order_id in (select {self.rows - number} - n * {step} from generate_series(%d, %d) n)"
        columns = ", ".join(list(orders.SQL_TYPES)[1:-1])
        self.sql(f"""
            update orders set amount = amount + 1, updated_at = localtimestamp where {chosen % (10, 89)};
            insert into orders select {self.rows + 10 * number} + row_number() over (), {columns}, localtimestamp
                from orders where {chosen % (90, 99)};
            delete from orders where {chosen % (0, 9)}
        """)

    def later_pulls(self) -> None:
        report("First load, by log", [self.refresh("log", BY_LOG, KEY)])
        for title, among in (("recent", min(RECENT_ROWS, self.rows)), ("scattered", self.rows)):
            by_cursor = []
            by_log = []
            for _ in range(self.runs):
                self.change(among)
                by_cursor.append(self.refresh("cursor", BY_CURSOR, KEY))
                by_log.append(self.refresh("log", BY_LOG, KEY))
            report(f"Verified pull, 100 {title} changes", by_cursor)
            report(f"Pull by log, 100 {title} changes", by_log)
        daily = BY_CURSOR | {"verify": {"values": "always"}}
        report("Daily comparison, the first", [self.refresh("cursor", daily, KEY)])
        later = []
        for _ in range(self.runs):
            self.change(min(RECENT_ROWS, self.rows))
            later.append(self.refresh("cursor", daily, KEY))
        report("Daily comparison, 100 recent changes", later)
        self.sql("alter table orders add tier text default 'basic'")
        report("A new column, with its values", [self.refresh("cursor", BY_CURSOR, KEY)])


def report(title: str, results: list[Measurement]) -> None:
    seconds, peaks, added = zip(*results, strict=True)
    print(f"| {title} | {median(seconds):.2f} s | {max(peaks):.0f} MiB | {median(added) / 1e6:,.1f} MB |", flush=True)


def write_orders(path: Path, rows: int) -> None:
    with path.open("wb") as file:
        for start in range(0, rows, CHUNK_ROWS):
            chunk = orders.orders(pl.int_range(start, min(start + CHUNK_ROWS, rows), eager=True)).collect()
            chunk.write_csv(file, include_header=not start, datetime_format=orders.ISO)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="A folder that keeps the other tools for later runs.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        rivals_python = install_rivals((options.keep or folder).absolute())
        write_orders(folder / "orders.csv", options.rows)
        with orders.postgres("orders", folder / "orders.csv", has_change_log=True) as url:
            bench = Bench(folder, rivals_python, url, options.rows, options.runs)
            bench.sql("alter table orders add primary key (order_id); create index on orders (updated_at)")
            bench.sql("vacuum analyze orders")
            bench.sql("checkpoint")
            print(f"| {options.rows:,} rows | Time | Peak memory | Written |", "|---" * 4 + "|", sep="\n")
            bench.first_loads()
            bench.later_pulls()


if __name__ == "__main__":
    main()
