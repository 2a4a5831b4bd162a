"""`dsp dev`: Dagster's web server and daemon and the site, for one project, on loopback, with state in .dagster/."""

import json
import os
import runpy
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.request
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.resources import files
from pathlib import Path
from urllib.parse import urlsplit

import dagster as dg
import psutil
import yaml
from filelock import FileLock, Timeout

from dataset_platform.alerts.content import DAGSTER_URL_VARIABLE
from dataset_platform.api import sessions
from dataset_platform.api.publishing import DEV_URL_VARIABLE, LOCAL_URL
from dataset_platform.config.loader.sql_file import sql_files_of
from dataset_platform.config.models.environments import BASE
from dataset_platform.config.models.grants import GRANTS_FILE
from dataset_platform.config.project import PLATFORM_FILE, ProjectConfig, dataset_files
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.orchestration.runs import RUNNING_STATUSES, fail_run

HOST = "127.0.0.1"
_STARTED_BY_VARIABLE = "DSP_STARTED_BY_DEV"
_TEMPLATE = files("dataset_platform") / "template"


def serve(project: ProjectConfig, port: int, site_port: int | None, echo: Callable[[str], None]) -> None:
    """Run Dagster and the site until they are interrupted. `echo` prints a line for the user."""
    root = project.root
    home = root / ".dagster"
    if project.environment_name != BASE:  # its runs and its sensors' cursors are about another lake
        home /= f"env-{project.environment_name}"
    home.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(home / "dev.lock", blocking=False):
            _kill_orphaned_processes(home)
            _check_port_is_free(port, "--port")
            site_port = _choose_site_port(site_port, port)
            _prepare_home(project, home)
            os.environ[DAGSTER_URL_VARIABLE] = f"http://{HOST}:{port}"
            os.environ[DEV_URL_VARIABLE] = f"http://{HOST}:{site_port}"
            with _running_site(project, home, site_port, echo):
                arguments = (root, f"http://{HOST}:{port}", echo)
                threading.Thread(target=_reload_on_change, args=arguments, daemon=True).start()
                _run_dagster(root, port)
    except Timeout:
        raise PlatformError("`dsp dev` is already running for this project.") from None


def _kill_orphaned_processes(home: Path) -> None:
    """Dagster's processes outlive a `dsp dev` that was killed. A variable in their environment marks them."""
    orphans = [
        process
        for process in psutil.process_iter(["environ"])
        if (process.info["environ"] or {}).get(_STARTED_BY_VARIABLE) == str(home)
    ]
    for process in orphans:
        with suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(orphans, timeout=5)
    os.environ[_STARTED_BY_VARIABLE] = str(home)


def _check_port_is_free(port: int, option: str) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise PlatformError(
            f"Port {port} cannot be used: {os.strerror(error.errno or 0)}. Choose another with {option}."
        ) from None


def _choose_site_port(requested: int | None, dagster_port: int) -> int:
    """Unless one is requested, that of `dsp serve`, or else any free port."""
    if requested == dagster_port:
        raise ConfigError("--port and --site-port must differ.")
    if requested:
        _check_port_is_free(requested, "--site-port")
        return requested
    with socket.create_server((HOST, dagster_port)):
        try:
            free = socket.create_server((HOST, urlsplit(LOCAL_URL).port))
        except OSError:
            free = socket.create_server((HOST, 0))
        with free:
            return int(free.getsockname()[1])


@contextmanager
def _running_site(project: ProjectConfig, home: Path, port: int, echo: Callable[[str], None]) -> Iterator[None]:
    """`dsp serve`, in a process of its own. Its log of requests would bury Dagster's messages, so it goes to a file."""
    log_file = home / "site.log"
    command = [sys.executable, "-c", "from dataset_platform.cli.main import main; main()", "serve", "--port", str(port)]
    with log_file.open("wb") as output:
        site = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    try:
        while site.poll() is None and not _is_listening(port):
            time.sleep(0.1)
        if site.poll() is None:
            echo(f"The site is at http://{HOST}:{port}. {sessions.link_announcement(project, f'http://{HOST}:{port}')}")
        else:
            echo(f"The site did not start: {log_file.read_text('utf-8', 'replace').strip()}")
        yield
    finally:
        site.terminate()
        site.wait()


def _is_listening(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex((HOST, port)) == 0


def _prepare_home(project: ProjectConfig, home: Path) -> None:
    """Dagster reads only the dagster.yaml in its home, so the project's is copied there."""
    root = project.root
    settings_file = root / "dagster.yaml" if (root / "dagster.yaml").is_file() else _TEMPLATE / "dagster.yaml"
    os.environ.update(DAGSTER_HOME=str(home), DSP_PROJECT=str(root), DSP_ENV=project.environment_name)
    os.chdir(home)
    try:
        settings = yaml.safe_load(settings_file.read_text("utf-8")) or {}
        if project.environment.is_development and "storage" in settings:  # that is production's instance
            settings = yaml.safe_load((_TEMPLATE / "dagster.yaml").read_text("utf-8"))
        (home / "dagster.yaml").write_text(yaml.safe_dump({"telemetry": {"enabled": False}, **settings}), "utf-8")
        instance = dg.DagsterInstance.get()
    except (yaml.YAMLError, TypeError, dg.DagsterInvalidConfigError) as error:
        raise ConfigError(f"dagster.yaml: {error}") from None
    with instance:
        if "storage" not in settings:  # nobody else uses this instance, so what seems to run died with the last one
            for run in instance.get_runs(dg.RunsFilter(statuses=RUNNING_STATUSES)):
                fail_run(instance, run, "`dsp dev` stopped during this run.")


def _run_dagster(root: Path, port: int) -> None:
    workspace = root / "workspace.yaml"
    target = ["-w", str(workspace if workspace.is_file() else _TEMPLATE / "workspace.yaml")]
    sys.argv = ["dagster", "dev", "--host", HOST, "--port", str(port), "--log-level", "warning", *target]
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # a shell makes background jobs ignore SIGINT
        signal.signal(stop, signal.default_int_handler)
    warnings.simplefilter("ignore", dg.SupersessionWarning)
    runpy.run_module("dagster", run_name="__main__")


def _reload_on_change(root: Path, url: str, echo: Callable[[str], None]) -> None:
    """Say when the UI is up, then reload the definitions whenever the YAML or a query's file changes."""
    known = _yaml_modification_times(root)
    while not _post_graphql(url, "{ version }"):
        time.sleep(0.5)
    echo(f"Dagster is at {url}. Files put in {root / 'dropzones'}/<dataset>/ load by themselves. Ctrl-C stops it.")
    while True:
        time.sleep(1)
        current = _yaml_modification_times(root)
        if current != known and _post_graphql(url, "mutation { reloadWorkspace { __typename } }"):
            known = current
            try:
                ProjectConfig(root).validate()
                echo("The YAML changed: reloaded.")
            except ConfigError as mistakes:
                echo(f"The YAML changed and has mistakes. The datasets that they concern do not load:\n{mistakes}")


def _yaml_modification_times(root: Path) -> dict[Path, int]:
    state = {}
    datasets = dataset_files(root)
    sql_files = [sql_file for path in datasets for sql_file in sql_files_of(path, root)]
    for path in (root / PLATFORM_FILE, root / GRANTS_FILE, *datasets, *sql_files):
        with suppress(FileNotFoundError):
            state[path] = path.stat().st_mtime_ns
    return state


def _post_graphql(url: str, query: str) -> bool:
    """Returns whether Dagster's web server answered."""
    body = json.dumps({"query": query}).encode()
    request = urllib.request.Request(f"{url}/graphql", body, {"Content-Type": "application/json"})
    try:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=120).close()
    except OSError:
        return False
    return True
