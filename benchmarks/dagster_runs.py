"""Times how long files and schedules take to land under `dsp dev`, with Dagster's real daemon.

    python benchmarks/dagster_runs.py [--dsp PATH] [--datasets 50] [--singles 5] [--pulls 18]

It works with any version of `dsp`, which makes the project and so supplies its own dagster.yaml. All settings are the
defaults, so each file must first stay unchanged for 5 s. A load has landed when its commit is in the Delta log.
"""

import argparse
import json
import os
import socket
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

import psutil

SENSOR_LOOP_SECONDS = 5
TIMEOUT_SECONDS = 600
ROWS = "id,city,amount\n" + "".join(f"{number},City {number % 7},{number}.50\n" for number in range(1000))
PLATFORM = "connections: {shop: {type: sql, url: 'sqlite:///%s'}}\n"
PULL = "source: {type: sql, connection: shop, table: orders, cursor: id}\nload: {mode: append}\nschedule: '%s'\n"


def wait_for(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            sys.exit("Gave up waiting.")
        time.sleep(0.2)


@contextmanager
def dagster(dsp: str, root: Path) -> Iterator[psutil.Process]:
    """Runs `dsp dev`, and yields its process once the sensors tick."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with (root / "dev.log").open("w") as log:
        process = subprocess.Popen([dsp, "--project", root, "dev", "--port", str(port)], stdout=log, stderr=log)
    try:
        wait_for(lambda: has_ticked(root) or process.poll() is not None)
        if process.poll() is not None:
            sys.exit((root / "dev.log").read_text())
        time.sleep(2 * SENSOR_LOOP_SECONDS)
        yield psutil.Process(process.pid)
    finally:
        process.terminate()
        process.wait()


def cpu_seconds(process: psutil.Process) -> float:
    """Of a process and all its descendants, ended ones included."""
    total = 0.0
    for member in (process, *process.children(recursive=True)):
        try:
            total += sum(member.cpu_times()[:4])
        except psutil.NoSuchProcess:
            continue
    return total


def statuses(file: Path, table: str) -> list[str]:
    """Of the rows in one of Dagster's own databases."""
    with closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", timeout=30, uri=True)) as database:
        return [status for (status,) in database.execute(f"select status from {table}")]


def has_ticked(root: Path) -> bool:
    try:
        return "SKIPPED" in statuses(root / ".dagster/schedules/schedules.db", "job_ticks")
    except sqlite3.OperationalError:  # Dagster has yet to create it
        return False


def run_statuses(root: Path) -> list[str]:
    return statuses(root / ".dagster/history/runs.db", "runs")


def wait_until_idle(root: Path) -> None:
    wait_for(lambda: set(run_statuses(root)) <= {"SUCCESS", "FAILURE"})


def drop(root: Path, ids: list[str]) -> float:
    """Writes a file into each dataset's dropzone. Returns the seconds until the last has landed."""
    started_at = time.time()
    for name in ids:
        (root / "dropzones" / name / "rows.csv").write_text(ROWS)
    commits = [root / "lake" / name / "_delta_log" / f"{0:020}.json" for name in ids]
    wait_for(lambda: all(commit.exists() for commit in commits))
    return max(commit.stat().st_ctime for commit in commits) - started_at


def time_single_files(root: Path, ids: list[str]) -> None:
    """The drops are spread evenly over the daemon's loop, since their place in it decides how soon they are seen."""
    seconds = []
    origin = time.time()
    for number, name in enumerate(ids):
        time.sleep((origin + SENSOR_LOOP_SECONDS * number / len(ids) - time.time()) % SENSOR_LOOP_SECONDS)
        seconds.append(drop(root, [name]))
        wait_until_idle(root)
    each = ", ".join(f"{value:.1f}" for value in seconds)
    print(f"one file: median {statistics.median(seconds):.1f} s, mean {statistics.mean(seconds):.1f} s ({each})")


def time_many_files(root: Path, ids: list[str], dev: psutil.Process) -> None:
    cpu_before = cpu_seconds(dev)
    runs_before = len(run_statuses(root))
    seconds = drop(root, ids)
    wait_until_idle(root)
    runs = len(run_statuses(root)) - runs_before
    print(f"a file for each of {len(ids)}: {seconds:.1f} s, {runs} runs, {cpu_seconds(dev) - cpu_before:.0f} s of CPU")


def time_pulls(root: Path, count: int) -> None:
    """Schedules pulls of a small table for one minute, and measures from then until the last has ended."""
    with closing(sqlite3.connect(root / "shop.db")) as database:
        database.executescript("create table orders (id integer primary key); insert into orders values (1), (2);")
    due = datetime.fromtimestamp((time.time() + 150) // 60 * 60, UTC)  # the daemon reloads once a minute
    runs_before = len(run_statuses(root))
    for number in range(count):
        (root / "datasets" / f"pull{number}.yaml").write_text(PULL % f"{due.minute} {due.hour} * * *")

    def reports() -> list[Path]:
        return list(root.glob("lake/pull*/_reports/2*.json"))

    wait_for(lambda: len(reports()) >= count)
    assert {json.loads(path.read_text())["status"] for path in reports()} == {"success"}
    seconds = max(path.stat().st_ctime for path in reports()) - due.timestamp()
    wait_until_idle(root)
    print(f"{count} scheduled pulls: {seconds:.1f} s, {len(run_statuses(root)) - runs_before} runs")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--dsp", default=str(Path(sys.executable).with_name("dsp")), help="the executable to time")
    parser.add_argument("--datasets", type=int, default=50, help="how many get a file at the same time")
    parser.add_argument("--singles", type=int, default=5, help="how many files are dropped one by one")
    parser.add_argument("--pulls", type=int, default=18, help="how many pulls share a schedule")
    options = parser.parse_args()
    os.environ["DAGSTER_DISABLE_TELEMETRY"] = "1"
    singles = [f"single{number}" for number in range(options.singles)]
    many = [f"many{number}" for number in range(options.datasets)]
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder) / "project"
        subprocess.run([options.dsp, "init", root], check=True, stdout=subprocess.DEVNULL)
        (root / "platform.yaml").write_text(PLATFORM % (root / "shop.db"))
        for name in (*singles, *many):
            (root / "datasets" / f"{name}.yaml").write_text("description: The orders of one shop.\n")
            (root / "dropzones" / name).mkdir(parents=True)
        with dagster(options.dsp, root) as dev:
            if singles:
                time_single_files(root, singles)
            if many:
                time_many_files(root, many, dev)
            if options.pulls:
                time_pulls(root, options.pulls)


if __name__ == "__main__":
    main()
