"""Times 1,000 datasets as Dagster definitions against 1,000 bare assets, and an idle pass of the sensors over them.

Each figure comes from a process of its own. Loading includes the imports and the snapshot that a code server sends.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

COUNT = 1000
ROUNDS = 3
PLATFORM = """
defaults: {owner: data@example.com, source: {settle_seconds: 0}}
connections: {landing: {type: folder, path: landing}}
"""
DATASET = """
description: The orders of one shop.
labels: [sales]
load: {key: id}
columns: {id: {type: long}, amount: {type: "decimal(19,2)"}, day: {type: date}}
"""


def make_project(root: Path) -> None:
    """Every dataset has a table. Half of them watch a connection, and one in ten has a freshness check."""
    from dataset_platform import open_project

    (root / "platform.yaml").write_text(PLATFORM)
    for number in range(COUNT):
        text = DATASET + "checks: [{freshness: 1d}]\n" * (number % 10 == 0)
        if number % 2:
            text += f"source: {{connection: landing, path: d{number}}}\n"
            (root / "landing" / f"d{number}").mkdir(parents=True)
        (folder := root / "datasets" / f"space{number % 20}").mkdir(parents=True, exist_ok=True)
        (folder / f"d{number}.yaml").write_text(text)
    (root / "rows.csv").write_text("id,amount,day\n1,2.50,2025-01-31\n")
    assert open_project(root).dataset("d1").load(root / "rows.csv").ok
    shutil.rmtree(root / "lake" / "d1" / "_reports" / "unannounced")
    for number in {*range(COUNT)} - {1}:
        shutil.copytree(root / "lake" / "d1", root / "lake" / f"d{number}")


def served(definitions: Any) -> None:
    from dagster._core.remote_representation.external_data import RepositorySnap

    repository = definitions.get_repository_def()
    repository.load_all_definitions()
    assert len(RepositorySnap.from_def(repository, defer_snapshots=True).asset_nodes) == COUNT


def bare(root: Path) -> Callable[[], None]:
    def load() -> None:
        import dagster as dg

        served(dg.Definitions([dg.asset(name=f"d{number}")(lambda: None) for number in range(COUNT)]))

    return load


def datasets(root: Path) -> Callable[[], None]:
    def load() -> None:
        from dataset_platform.orchestration.definitions import defs

        served(defs)

    return load


def sensors(root: Path) -> Callable[[], None]:
    import dagster as dg

    from dataset_platform.orchestration.definitions import defs
    from dataset_platform.store.reports.report_store import ReportStore

    instance = dg.DagsterInstance.local_temp(tempfile.mkdtemp(dir=root), overrides={"telemetry": {"enabled": False}})
    repository, change = defs.get_repository_def(), ReportStore(root / "lake" / "d1").latest_change_id()
    shown = {f"d{number}": [change] for number in range(COUNT)}
    cursors = {"outside_loads": json.dumps({"states": {"reports": shown}, "resume_at": None})}

    def one_pass() -> None:
        for sensor in repository.sensor_defs:
            with dg.build_sensor_context(instance, cursors.get(sensor.name), repository_def=repository) as context:
                result = sensor.evaluate_tick(context)
            assert not result.run_requests
            cursors[sensor.name] = result.cursor

    time.sleep(2)  # until then, the files that were just written might change unnoticed
    one_pass()
    while any(json.loads(cursor)["resume_at"] for cursor in cursors.values()):  # a first look at all takes longer
        one_pass()
    return one_pass


def measured(subject: str, root: str) -> list[float]:
    variables = os.environ | {"DSP_PROJECT": root, "DAGSTER_DISABLE_TELEMETRY": "1"}
    return [*map(float, subprocess.check_output([sys.executable, __file__, subject, root], env=variables).split())]


if len(sys.argv) == 3:
    work = globals()[sys.argv[1]](Path(sys.argv[2]))
    started = time.perf_counter(), time.process_time()
    work()
    print(time.perf_counter() - started[0], time.process_time() - started[1])
else:
    with tempfile.TemporaryDirectory() as folder:
        make_project(Path(folder))
        loads = [(measured("bare", folder), measured("datasets", folder)) for _ in range(ROUNDS)]
        idle = measured("sensors", folder)
    for index, clock in enumerate(("elapsed", "CPU")):
        theirs, ours = (statistics.median(pair[side][index] for pair in loads) for side in (0, 1))
        print(f"{clock}, median of {ROUNDS}: bare {theirs:.2f} s, datasets {ours:.2f} s, ratio {ours / theirs:.2f}")
        print(f"{clock}: an idle pass of all sensors {idle[index]:.2f} s")
