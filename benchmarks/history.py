"""A small load into a long history, beside the same load into a new dataset: uv run benchmarks/history.py"""

import hashlib
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import polars as pl

from dataset_platform import open_project
from dataset_platform.config.project import ProjectConfig
from dataset_platform.store.pending_commit import PendingCommit
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.store.workspace import Workspace

DSP = Path(sys.executable).with_name("dsp")
COMMITS, FILES_EACH, RUNS = 2_000, 50, 11


def grow(root: Path) -> None:
    """Real commits, data files and ledger entries, made without parsing 100,000 files. Nothing is compacted."""
    dataset = ProjectConfig(root).dataset("old")
    (first,) = Snapshot(dataset.table_folder).ledger.find_entries(pl.lit(True))
    for commit in range(COMMITS):
        workspace = Workspace(dataset.table_folder, f"growth{commit}")
        workspace.open(b"")
        pending = PendingCommit(Snapshot(dataset.table_folder), dataset.config, workspace)
        batches = range(pending.ledger_state.next_batch, pending.ledger_state.next_batch + FILES_EACH)
        for batch in batches:
            pending.add_batch(batch)
            digest = hashlib.sha256(str(batch).encode()).hexdigest()
            pending.add_entry(replace(first, name=f"orders_{batch}.csv", sha256=digest, batch=batch))
        pending.add_rows([pl.DataFrame({"id": batches, "_batch": batches})])
        pending.commit(b"", "grow")
        workspace.close()


def timed_load(root: Path, dataset: str, number: int) -> float:
    (root / f"{number}.csv").write_text("id\n" + "".join(f"{number * 100 + n}\n" for n in range(100)))
    start = time.perf_counter()
    subprocess.run([DSP, "load", dataset, f"{number}.csv"], cwd=root, check=True, capture_output=True)
    return time.perf_counter() - start


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        (root / "datasets").mkdir()
        for name in ("platform.yaml", "datasets/old.yaml", *(f"datasets/new{run}.yaml" for run in range(RUNS))):
            (root / name).touch()
        timed_load(root, "old", RUNS)
        grow(root)
        known = len(open_project(root).dataset("old").batches())
        pairs = [(timed_load(root, f"new{run}", run), timed_load(root, "old", run)) for run in range(RUNS)]
    new, old = map(statistics.median, zip(*pairs, strict=True))
    print(f"new dataset {new:.2f} s; {known:,} files in {COMMITS:,} commits {old:.2f} s; ratio {old / new:.2f}")
