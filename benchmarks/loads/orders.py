"""The benchmark's inputs: generated orders, as files and as a PostgreSQL table."""

import os
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

ROWS = 6_000_000
LARGE_ROWS = 18_000_000
CHANGES = 300_000
ISO, FRENCH = "%Y-%m-%d %H:%M:%S", "%d/%m/%Y %H:%M:%S"
SQL_TYPES = {
    "order_id": "bigint",
    "customer": "bigint",
    "country": "text",
    "status": "text",
    "quantity": "bigint",
    "amount": "numeric(12,2)",
    "gift": "boolean",
    "note": "text",
    "email": "text",
    "updated_at": "timestamp",
}


def orders(ids: pl.Series, edition: int = 0) -> pl.LazyFrame:
    def draw(column: int, below: int) -> pl.Expr:
        return (pl.col("order_id").hash(edition * 100 + column) % below).cast(pl.Int64)

    def one_of(column: int, *words: str) -> pl.Expr:
        return pl.lit(pl.Series(words)).gather(draw(column, len(words)))

    return pl.LazyFrame({"order_id": ids}).with_columns(
        customer=draw(1, 200_000),
        country=one_of(2, "BE", "CH", "FR", "NL", "PT", "SE"),
        status=one_of(3, "open", "paid", "packed", "cancelled"),
        quantity=draw(4, 20) + 1,
        amount=(draw(5, 500_000) / 100).round(2),
        gift=draw(6, 10) == 0,
        note=one_of(7, "second floor", "fragile, keep upright", 'a 27" screen', "déposer à l'accueil"),
        email=pl.format("buyer{}@example.com", draw(1, 200_000)),
        updated_at=pl.datetime(2026, 1, 1) + pl.duration(seconds=draw(8, 30_000_000)),
    )


def write_files(folder: Path) -> None:
    def ids(start: int, end: int, step: int = 1) -> pl.Series:
        return pl.int_range(start, end, step, eager=True)

    rows, half = orders(ids(0, ROWS)).collect(), CHANGES // 2
    rows.write_csv(folder / "orders.csv", datetime_format=ISO)
    rows.write_csv(folder / "french.csv", separator=";", decimal_comma=True, datetime_format=FRENCH)
    rows.head(1_500_000).write_ndjson(folder / "orders.jsonl")
    rows.head(300_000).write_excel(folder / "orders.xlsx")
    for number, part in enumerate(rows.head(300_000).iter_slices(100)):
        part.write_csv(folder / f"small_{number:04}.csv", datetime_format=ISO)
    scattered = pl.concat([ids(0, ROWS, ROWS // half), ids(ROWS, ROWS + half)]).shuffle(1)
    orders(scattered, 1).sink_csv(folder / "changes.csv", datetime_format=ISO)
    with (folder / "orders_large.csv").open("wb") as file:
        for start in range(0, LARGE_ROWS, ROWS):
            orders(ids(start, start + ROWS)).collect().write_csv(file, include_header=not start, datetime_format=ISO)
    for name, size in (("recent.csv", ROWS), ("recent_large.csv", LARGE_ROWS)):
        orders(ids(size - half, size + half), 1).sink_csv(folder / name, datetime_format=ISO)


@contextmanager
def postgres(table: str, path: Path, *, has_change_log: bool = False) -> Iterator[str]:
    """The URL of a server on loopback that has the CSV file as a table."""
    programs = Path(shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"))).resolve().parent
    user = "nobody" if os.getuid() == 0 else None
    wal = "--wal_level=logical" if has_change_log else "--wal_level=minimal --max_wal_senders=0"
    with tempfile.TemporaryDirectory() as home, socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        if user:
            shutil.chown(home, user)

        def run(program: str, *arguments: str) -> None:
            subprocess.run([programs / program, *arguments], check=True, stdout=subprocess.DEVNULL, user=user, cwd=home)

        run("initdb", "-D", "data", "-U", "bench", "--auth=trust", "--no-sync", "--encoding=UTF8")
        run(
            "pg_ctl",
            "-D",
            "data",
            "-l",
            "log",
            "-o",
            f"-h 127.0.0.1 -p {port} -k '' -F --autovacuum=off {wal}",
            "start",
        )
        try:
            url = f"postgresql://bench@127.0.0.1:{port}/postgres"
            columns = ", ".join(map(" ".join, SQL_TYPES.items()))
            fill = f"create table {table} ({columns}); copy {table} from stdin (format csv, header, freeze)"
            with path.open("rb") as rows:
                subprocess.run([programs / "psql", "-q", url, "-c", fill], stdin=rows, check=True)
            yield url
        finally:
            run("pg_ctl", "-D", "data", "-m", "immediate", "stop")
