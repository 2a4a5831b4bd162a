"""Times `dsp` beside a bare script, Floe and dlt, and on a larger table: uv run benchmarks/loads/run.py"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import orders
import polars as pl
import rivals

DSP = Path(sys.executable).with_name("dsp")
TOOLS = ("dsp", "bare", "floe", "dlt")
WITHOUT_FLOE = ("dsp", "bare", "dlt")
ENVIRONMENT = os.environ | {"RUNTIME__DLTHUB_TELEMETRY": "false", "PYTHONDONTWRITEBYTECODE": ""}


@dataclass(frozen=True)
class Workload:
    title: str
    source: str
    """A pattern of files, or a table."""
    tools: tuple[str, ...] = TOOLS
    into: str | None = None
    """For an upsert, the file that fills the table first."""


WORKLOADS = {
    "csv": Workload("CSV, 6M rows", "orders.csv"),
    "french": Workload("The same, French dialect", "french.csv", WITHOUT_FLOE),
    "upsert": Workload("Upsert of 300k keys, half scattered and half new, into 6M", "changes.csv", into="orders.csv"),
    "small": Workload("3,000 files of 100 rows", "small_*.csv"),
    "jsonl": Workload("JSON Lines, 1.5M rows", "orders.jsonl"),
    "xlsx": Workload("xlsx, 300k rows", "orders.xlsx", WITHOUT_FLOE),
    "postgres": Workload("PostgreSQL, 6M rows", "orders", WITHOUT_FLOE),
    "csv_large": Workload("CSV, 18M rows", "orders_large.csv", ("dsp",)),
    "postgres_large": Workload("PostgreSQL, 18M rows", "orders_large", ("dsp",)),
    "recent": Workload("Upsert of 300k recent keys into 6M", "recent.csv", ("dsp",), "orders.csv"),
    "recent_large": Workload("Upsert of 300k recent keys into 18M", "recent_large.csv", ("dsp",), "orders_large.csv"),
}


@dataclass
class Bench:
    folder: Path
    url: str

    def command(self, tool: str, project: Path, source: str, upserts: bool) -> list[object]:
        is_table = "." not in source
        if tool != "dsp":
            origin = self.url if is_table else self.folder / source
            mode = "upsert" if upserts else "append"
            return [self.folder / "rivals/bin/python", rivals.__file__, tool, project, mode, origin]
        dataset = {"source": {"type": "sql", "connection": "db", "table": source}} if is_table else {}
        platform = {"connections": {"db": {"type": "sql", "url": self.url}}} if is_table else {}
        (project / "datasets").mkdir(parents=True, exist_ok=True)
        (project / "platform.yaml").write_text(json.dumps(platform))
        (project / "datasets/orders.yaml").write_text(json.dumps({"load": {"key": "order_id"}} if upserts else dataset))
        action = ["refresh", "orders"] if is_table else ["load", "orders", *sorted(self.folder.glob(source))]
        return [DSP, "--project", project, *action]

    def once(self, tool: str, workload: Workload) -> tuple[float, float, tuple[int, int]]:
        """Seconds, peak MiB, and the table's rows and cents."""
        with tempfile.TemporaryDirectory(dir=self.folder) as name:
            project = Path(name)
            if workload.into:
                _run(self.command(tool, project, workload.into, False))
            load = self.command(tool, project, workload.source, bool(workload.into))
            return *timed(load, project), rows_and_cents(project)

    def line(self, workload: Workload, tools: list[str], runs: int) -> str:
        rounds = [{tool: self.once(tool, workload) for tool in workload.tools if tool in tools} for _ in range(runs)]
        if len({result[2] for each in rounds for result in each.values()}) > 1:
            sys.exit(f"{workload.title}: the tables differ. {rounds}")
        times = {tool: median(each[tool][0] for each in rounds) for tool in rounds[0]}
        cells = [f"{times[tool]:.2f} s" if tool in times else "" for tool in TOOLS]
        ratio = f"{times['dsp'] / times['bare']:.2f}" if "bare" in times else ""
        peak = max(each["dsp"][1] for each in rounds)
        return f"| {' | '.join([workload.title, *cells, ratio])} | {peak:.0f} MiB |"


def timed(command: list[object], scratch: Path, max_status: int = 0) -> tuple[float, float]:
    """The seconds and the peak MiB of a command."""
    os.sync()
    _run(["/usr/bin/time", "--format=%e %M", f"--output={scratch / 'time'}", *command], max_status)
    seconds, kibibytes = map(float, (scratch / "time").read_text().split()[-2:])
    return seconds, kibibytes / 1024


def rows_and_cents(project: Path) -> tuple[int, int]:
    cents = (pl.col("amount").ext.storage().cast(pl.Float64) * 100).round().cast(pl.Int64).sum()
    return pl.scan_delta(project / "lake/orders").select(pl.len(), cents).collect().row(0)


def install_rivals(folder: Path) -> Path:
    """Install the other tools, unless the folder has them. Returns their Python."""
    environment = folder / "rivals"
    if not environment.exists():
        _run(["uv", "venv", "--python", sys.executable, environment])
        _run(["uv", "pip", "install", "--no-config", "--compile-bytecode", "--python", environment, *rivals.PACKAGES])
    return environment / "bin/python"


def _run(command: list[object], max_status: int = 0) -> None:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=ENVIRONMENT)
    if not 0 <= done.returncode <= max_status:
        sys.exit(done.stdout + done.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"By default all: {', '.join(WORKLOADS)}")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--without", action="append", default=[], choices=TOOLS[1:])
    parser.add_argument("--keep", type=Path, help="A folder that keeps the inputs and the other tools for later runs.")
    options = parser.parse_args()
    chosen = [WORKLOADS[name] for name in options.workloads or WORKLOADS]
    folder = (options.keep or Path(tempfile.mkdtemp())).absolute()
    try:
        install_rivals(folder)
        if not (folder / "orders.csv").exists():
            orders.write_files(folder)
        print("| Workload | `dsp` | Bare | Floe | dlt | `dsp` to bare | Peak of `dsp` |", "|---" * 7 + "|", sep="\n")
        tools = [tool for tool in TOOLS if tool not in options.without]
        for workload in chosen:
            table = workload.source
            with nullcontext("") if "." in table else orders.postgres(table, folder / f"{table}.csv") as url:
                print(Bench(folder, url).line(workload, tools, options.runs), flush=True)
    finally:
        if not options.keep:
            shutil.rmtree(folder)


if __name__ == "__main__":
    main()
