"""Times a parent with 1,000 child calls on a loopback API, beside dlt's rest_api: uv run benchmarks/rest_children.py

Both tools write Delta tables. dlt gets `parallelized: true`, with its default workers and with as many as ours.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median

COMMENTS_PER_ISSUE = 5
DLT_DEFAULT_WORKERS = 5


def serve(issues: int, latency: float) -> ThreadingHTTPServer:
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            if self.path == "/issues":
                records = [{"number": number, "title": f"Issue {number}"} for number in range(issues)]
            else:
                first = int(self.path.split("/")[2]) * COMMENTS_PER_ISSUE
                ids = range(first, first + COMMENTS_PER_ISSUE)
                records = [{"id": n, "body": f"Comment {n}", "created_at": "2025-01-31T09:50:00Z"} for n in ids]
            body = json.dumps(records).encode()
            time.sleep(latency)
            head = f"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
            self.wfile.write(head.encode() + body)

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    server = Server(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


def load_with_dlt(project: Path, url: str, workers: str) -> None:
    os.environ["EXTRACT__WORKERS"] = workers
    os.environ["EXTRACT__MAX_PARALLEL_ITEMS"] = str(max(20, 2 * int(workers)))
    import dlt
    from dlt.sources.rest_api import rest_api_source

    comments = {
        "name": "comments",
        "endpoint": {"path": "issues/{resources.issues.number}/comments", "data_selector": "$"},
        "include_from_parent": ["number"],
        "parallelized": True,
    }
    issues = {"name": "issues", "endpoint": {"path": "issues", "data_selector": "$"}}
    source = rest_api_source({"client": {"base_url": url, "paginator": "single_page"}, "resources": [issues, comments]})
    destination = dlt.destinations.filesystem(project.as_uri())
    pipeline = dlt.pipeline("bench", str(project / "dlt"), destination=destination, dataset_name="lake")
    pipeline.run(source, table_format="delta")


def dsp_command(project: Path, url: str, concurrency: int) -> list[object]:
    issues = {"type": "rest", "connection": "api", "endpoint": "/issues"}
    comments = issues | {"parent": "issues", "endpoint": "/issues/{parent.number}/comments", "concurrency": concurrency}
    (project / "datasets").mkdir()
    (project / "platform.yaml").write_text(json.dumps({"connections": {"api": {"type": "rest", "base_url": url}}}))
    (project / "datasets/issues.yaml").write_text(json.dumps({"source": issues}))
    (project / "datasets/comments.yaml").write_text(json.dumps({"source": comments}))
    return [Path(sys.executable).with_name("dsp"), "--project", project, "refresh", "--all"]


def main() -> None:
    sys.path.insert(0, str(Path(__file__).with_name("loads")))
    import polars as pl
    from run import install_rivals, timed

    from dataset_platform.config.models.rest import RestSource

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--issues", type=int, default=1000)
    parser.add_argument("--latency-ms", type=int, default=20)
    parser.add_argument("--concurrency", type=int, default=RestSource.model_fields["concurrency"].default)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="A folder that keeps dlt for later runs.")
    options = parser.parse_args()
    folder = (options.keep or Path(tempfile.mkdtemp())).absolute()
    server = serve(options.issues, options.latency_ms / 1000)
    url = f"http://127.0.0.1:{server.server_port}"

    def once(tool: str, workers: int) -> tuple[float, float]:
        with tempfile.TemporaryDirectory(dir=folder) as name:
            project = Path(name)
            if tool == "dsp":
                result = timed(dsp_command(project, url, workers), project)
            else:
                result = timed([install_rivals(folder), __file__, "dlt", project, url, workers], project)
            ids = pl.read_delta(project / "lake/comments")["id"].sort().to_list()
        if ids != list(range(options.issues * COMMENTS_PER_ISSUE)):
            sys.exit(f"{tool} loaded other rows.")
        return result

    try:
        tools = [("dsp", options.concurrency), ("dlt", DLT_DEFAULT_WORKERS), ("dlt", options.concurrency)]
        rounds = [[once(*tool) for tool in tools] for _ in range(options.runs)]
        seconds = [median(each[position][0] for each in rounds) for position in range(len(tools))]
        print("| Tool | Calls at a time | Time | To `dsp` | Peak |", "|---" * 5 + "|", sep="\n")
        for position, (tool, workers) in enumerate(tools):
            peak = max(each[position][1] for each in rounds)
            ratio = seconds[position] / seconds[0]
            print(f"| {tool} | {workers} | {seconds[position]:.2f} s | {ratio:.2f} | {peak:.0f} MiB |")
    finally:
        server.shutdown()
        if not options.keep:
            shutil.rmtree(folder)


if __name__ == "__main__":
    if sys.argv[1:2] == ["dlt"]:
        load_with_dlt(Path(sys.argv[2]), *sys.argv[3:])
    else:
        main()
