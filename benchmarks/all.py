"""Runs every benchmark in turn, or those that are named, and prints their tables: uv run benchmarks/all.py [NAME...]

Each script has options of its own, for other sizes or another `dsp`.
"""

import subprocess
import sys
from pathlib import Path

BENCHMARKS = {
    "peers": ["loads/run.py"],
    "shapes": ["loads/shapes.py"],
    "small_files": ["loads/small_files.py"],
    "memory": ["memory.py"],
    "replica": ["replica.py", "--rows", "10000000"],
    "rest_children": ["rest_children.py"],
    "dagster_runs": ["dagster_runs.py"],
    "definitions": ["definitions.py"],
    "site": ["site_pages.py"],
    "server": ["server.py"],
    "erasure": ["erasure.py"],
    "object_store": ["object_store_requests.py"],
    "history": ["history.py"],
    "combine": ["combine.py"],
    "export": ["export.py"],
    "phones": ["phones.py"],
}


def main(names: list[str]) -> None:
    if unknown := set(names) - BENCHMARKS.keys():
        sys.exit(f"There is no benchmark {min(unknown)}. There are: {', '.join(BENCHMARKS)}.")
    failed = []
    for name in names or BENCHMARKS:
        script, *arguments = BENCHMARKS[name]
        print(f"\n## {name}\n", flush=True)
        if subprocess.run([sys.executable, Path(__file__).parent / script, *arguments]).returncode:
            failed.append(name)
    if failed:
        sys.exit(f"Failed, or missed their target: {', '.join(failed)}")


if __name__ == "__main__":
    main(sys.argv[1:])
