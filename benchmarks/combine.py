"""Two million contacts from three sources, combined by `dsp` and by one DuckDB query: uv run benchmarks/combine.py"""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import polars as pl

DSP = Path(sys.executable).with_name("dsp")
ROWS, PEOPLE, RUNS = 2_000_000, 1_200_000, 5
SOURCES = ("crm", "shop", "desk")
COMBINED = """
source:
  type: combine
  datasets: {crm: {updated_at: modified}, shop: {updated_at: modified}, desk: {updated_at: modified}}
  key: email
columns:
  email: {prepare: [trim, lowercase]}
"""
BY_HAND = """
import duckdb
from deltalake import write_deltalake

rows = " union all ".join(f"select *, '{n}' as source from 'lake/{n}/*.parquet'" for n in ("crm", "shop", "desk"))
write_deltalake("by_hand", duckdb.sql(f'''
    select lower(trim(email)) as email, arg_max(phone, modified) as phone, arg_max(name, modified) as name,
        arg_max(city, modified) as city, max(modified) as updated_at, list(distinct source) as sources
    from ({rows}) group by 1
''').to_arrow_reader(122_880))
"""


def contacts() -> pl.DataFrame:
    row = pl.int_range(ROWS)
    person = (row.hash(1) % PEOPLE).cast(pl.String)
    return pl.select(
        email=pl.when(row % 4 == 0).then(" USER" + person + "@example.com").otherwise("user" + person + "@example.com"),
        phone=pl.when(row % 5 > 0).then("+336" + person.str.zfill(8)),
        name="Name " + row.cast(pl.String),
        city=pl.when(row % 7 > 1).then("City " + (row % 3000).cast(pl.String)),
        modified=pl.datetime(2025, 1, 1) + pl.duration(seconds=row.shuffle(1)),
    )


def seconds(root: Path, output: str, *command: object) -> float:
    shutil.rmtree(root / output, ignore_errors=True)
    start = time.perf_counter()
    subprocess.run(list(map(str, command)), cwd=root, check=True, capture_output=True)
    return time.perf_counter() - start


def main(root: Path) -> None:
    (root / "datasets").mkdir()
    (root / "platform.yaml").touch()
    (root / "datasets" / "contacts.yaml").write_text(COMBINED)
    rows = contacts()
    for number, name in enumerate(SOURCES):
        (root / "datasets" / f"{name}.yaml").touch()
        rows.gather_every(len(SOURCES), number).write_parquet(root / "in.parquet")
        seconds(root, f"lake/{name}", DSP, "load", name, "in.parquet")
    commands = {"lake/contacts": (DSP, "refresh", "contacts"), "by_hand": (sys.executable, "-c", BY_HAND)}
    rounds = [[seconds(root, output, *command) for output, command in commands.items()] for _ in range(RUNS)]
    ours, theirs = (
        pl.read_delta(root / output).select(
            "email", "phone", "name", "city", "updated_at", pl.col("sources").list.sort()
        )
        for output in commands
    )
    if not ours.sort("email").equals(theirs.sort("email")):
        sys.exit("The results differ.")
    dsp, by_hand = map(statistics.median, zip(*rounds, strict=True))
    print(f"{ours.height:,} records. dsp: {dsp:.2f} s; by hand: {by_hand:.2f} s; ratio {dsp / by_hand:.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
