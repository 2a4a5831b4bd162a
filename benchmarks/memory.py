"""Time and peak memory of the work that must see all rows at once: uv run benchmarks/memory.py --rows 10000000"""

import argparse
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

DSP = Path(sys.executable).with_name("dsp")
CHUNK_ROWS = 500_000
KEY_PREFIX = "https://example.com/accounts/europe/customers/by-reference/"


@dataclass(frozen=True)
class Case:
    title: str
    dataset: dict[str, object] = field(default_factory=dict)
    has_table: bool = False
    """Whether an earlier edition of the rows is loaded first."""
    derived: str | None = None
    """The SQL of a second dataset, which is refreshed in place of a load."""
    planned: str | None = None
    """The SQL that a plan then finds changed, together with a new unique check on the table."""


CHECKS = [
    {"column": "id", "unique": True},
    {"column": "amount", "min": 0},
    {"column": "id", "references": "orders.id", "name": "known"},
]
CASES = {
    "append": Case("Append, for comparison"),
    "unique": Case("A `unique` column", {"columns": {"id": {"unique": True}}}),
    "checks": Case("Checks: unique, range and references", {"checks": CHECKS}),
    "index": Case("An `index` column", {"columns": {"email": {"index": True}}}),
    "upsert_first": Case("Upsert into an empty table", {"load": {"key": "id"}}),
    "upsert": Case("Upsert that changes most rows", {"load": {"key": "id"}}, has_table=True),
    "insert_new": Case("`insert_new` of mostly known keys", {"load": {"key": "id", "mode": "insert_new"}}, True),
    "history_first": Case("History into an empty table", {"load": {"key": "id", "mode": "history"}}),
    "history": Case(
        "History, a snapshot that changes most rows",
        {"load": {"key": "id", "mode": "history", "close_missing": True}},
        has_table=True,
    ),
    "derived": Case("A derived `select *`", has_table=True, derived="select * from orders"),
    "plan": Case(
        "`dsp plan` of a changed query and a new check",
        has_table=True,
        derived="select * from orders",
        planned="select * replace (amount + 1 as amount) from orders",
    ),
}


def write_rows(path: Path, row_count: int, edition: int, *, has_text_keys: bool) -> None:
    """Five columns. Edition 1 comes in another order, has 1% other keys, and changes nine rows in ten."""
    position = pl.col("position")
    number = (position * 1_000_003 % row_count + row_count // 100) if edition else position
    changes = (number % 10 > 0).cast(pl.Int64) * edition
    columns = {
        "id": pl.format(KEY_PREFIX + "{}/{}", number.hash(), number) if has_text_keys else number,
        "email": pl.format("buyer{}@example.com", number.hash(1) % 5_000_000),
        "status": pl.lit(pl.Series(["open", "paid", "packed"])).gather(number % 3),
        "amount": (number.hash(2) % 500_000).cast(pl.Int64) + changes,
        "day": pl.date(2026, 1, 1) + pl.duration(days=number % 365),
    }
    with path.open("wb") as file:
        for first in range(0, row_count, CHUNK_ROWS):
            positions = pl.select(position=pl.int_range(first, min(first + CHUNK_ROWS, row_count)))
            positions.select(**columns).write_csv(file, include_header=not first)


def run(project: Path, *arguments: object) -> tuple[float, float, float]:
    """The seconds, the seconds of CPU and the peak MiB of a command."""
    figures = project / "time"
    command = ["/usr/bin/time", "--format=%e %U %S %M", f"--output={figures}", DSP, "--project", project, *arguments]
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if result.returncode:
        sys.exit(result.stdout + result.stderr)
    seconds, user, system, kibibytes = map(float, figures.read_text().split())
    return seconds, user + system, kibibytes / 1024


def measure(case: Case, folder: Path, row_count: int, *, has_text_keys: bool) -> tuple[float, float, float]:
    def rows(edition: int) -> Path:
        path = folder / f"{'text' if has_text_keys else 'number'}_{row_count}_{edition}.csv"
        if not path.exists():
            write_rows(path, row_count, edition, has_text_keys=has_text_keys)
        return path

    with tempfile.TemporaryDirectory(dir=folder) as name:
        project = Path(name)

        def declare(dataset_id: str, settings: dict[str, object]) -> None:
            (project / f"datasets/{dataset_id}.yaml").write_text(json.dumps(settings))

        (project / "datasets").mkdir()
        (project / "platform.yaml").touch()
        declare("orders", case.dataset)
        if case.has_table:
            run(project, "load", "orders", rows(0))
        if not case.derived:
            return run(project, "load", "orders", rows(1))
        declare("copy", {"source": {"type": "query", "sql": case.derived}})
        figures = run(project, "refresh", "copy")
        if not case.planned:
            return figures
        declare("orders", {"checks": CHECKS[:1]})
        declare("copy", {"source": {"type": "query", "sql": case.planned}})
        return run(project, "plan")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"By default all: {', '.join(CASES)}")
    parser.add_argument("--rows", type=int, action="append", help="Repeat it for several sizes. By default 10000000.")
    parser.add_argument("--text-keys", action="store_true", help="Keys of about 90 characters, instead of numbers.")
    parser.add_argument("--keep", type=Path, help="A folder that keeps the inputs for later runs.")
    options = parser.parse_args()
    print("| Case | Rows | Time | CPU | Peak memory |", "|---" * 5 + "|", sep="\n")
    with tempfile.TemporaryDirectory() as temporary:
        folder = (options.keep or Path(temporary)).absolute()
        for name in options.cases or CASES:
            for row_count in options.rows or [10_000_000]:
                seconds, cpu, peak = measure(CASES[name], folder, row_count, has_text_keys=options.text_keys)
                cells = [CASES[name].title, f"{row_count:,}", f"{seconds:.1f} s", f"{cpu:.1f} s", f"{peak:.0f} MiB"]
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
