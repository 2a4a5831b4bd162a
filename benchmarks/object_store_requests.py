"""Counts the requests of one small load after another into a lake in S3: uv run benchmarks/object_store_requests.py

It needs SeaweedFS, which .ci/install-servers installs. A proxy counts, so the libraries' requests are included.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from dataset_platform_tests.servers.proxy import Request, proxy_for
from dataset_platform_tests.servers.s3 import new_bucket, running_s3, storage_settings

KINDS = ("GET", "HEAD", "LIST", "PUT", "DELETE")
DATASETS = {"append": {}, "upsert": {"load": {"mode": "upsert", "key": "id"}}, "replace": {"load": {"mode": "replace"}}}
ROWS = 100


def load(dsp: Path, project: Path, number: int) -> None:
    path = project / f"{number}.csv"
    path.write_text("id,city\n" + "".join(f"{number * ROWS + row},Lyon\n" for row in range(ROWS)))
    subprocess.run([dsp, "--project", project, "load", "orders", path], check=True, stdout=subprocess.DEVNULL)


def table_row(title: str, requests: list[Request]) -> str:
    counts = Counter("LIST" if request.is_listing else request.method for request in requests)
    return f"| {title} | {len(requests)} | {' | '.join(str(counts[kind]) for kind in KINDS)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dsp", type=Path, default=Path(sys.executable).with_name("dsp"))
    parser.add_argument("--loads", type=int, default=200)
    parser.add_argument("--mode", choices=DATASETS, default="append")
    options = parser.parse_args()
    loads: list[list[Request]] = []
    with running_s3() as server, proxy_for(server.endpoint) as proxy, tempfile.TemporaryDirectory() as folder:
        project = Path(folder)
        (project / "datasets").mkdir()
        (project / "datasets/orders.yaml").write_text(json.dumps(DATASETS[options.mode]))
        (project / "platform.yaml").write_text(json.dumps(storage_settings(new_bucket(server), "lake", proxy.endpoint)))
        for number in range(options.loads):
            loads.append([])
            proxy.intercept = loads[-1].append
            load(options.dsp.absolute(), project, number)
    print(f"| Load | Requests | {' | '.join(KINDS)} |", "|---" * (len(KINDS) + 2) + "|", sep="\n")
    for number in sorted({1, 2, 10, 25, 26, 50, 100, 200, 500, 1000, len(loads)}):
        if number <= len(loads):
            print(table_row(f"{number:,}", loads[number - 1]))
    print(table_row("The most", max(loads, key=len)))
    print(f"| Mean | {sum(map(len, loads)) / len(loads):.1f} |" + " |" * len(KINDS))


if __name__ == "__main__":
    main()
