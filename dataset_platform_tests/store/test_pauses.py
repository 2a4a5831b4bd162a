"""A command is paused past its lease at one of its storage requests, others run, and it resumes.

The lake must end up as if the commands had run one after the other, which the same commands on a folder tell.
DSP_PAUSES is the size of the sample for each command, and DSP_PAUSES_SEED picks another. With `writes`, every request
that writes or deletes is paused against the rivals that purge the table. With `all`, every request against all rivals.
"""

import itertools
import json
import os
import random
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import polars as pl
import pyarrow as pa
import pytest
from deltalake import DeltaTable

from dataset_platform.config.project import ProjectConfig
from dataset_platform.storage import object_store
from dataset_platform.storage.path import StoragePath
from dataset_platform.store.backups import list_backups
from dataset_platform.store.delta import delta_log
from dataset_platform.store.originals import list_originals
from dataset_platform.store.quarantine import scan_quarantine
from dataset_platform.store.reports.report_store import ReportStore
from dataset_platform.store.snapshot import Snapshot
from dataset_platform_tests.projects import REPOSITORY, holds
from dataset_platform_tests.servers.processes import fresh_name
from dataset_platform_tests.servers.proxy import Pause, proxy_for
from dataset_platform_tests.servers.s3 import new_bucket, storage_settings
from dataset_platform_tests.store import commands

pytestmark = pytest.mark.xdist_group("s3")
CASES = os.environ.get("DSP_PAUSES", "3")
RIVALS = [
    ("load later", "erase another", "backup create"),
    ("backup keep", "maintain", "load old bytes", "load later"),
    ("backup delete", "load later", "backup again", "maintain"),
    ("backup copy", "rollback", "undo", "reload", "batches delete", "backup rename"),
    ("drop", "load old bytes", "load later", "backup again"),
    ("load later", "rename", "load old bytes"),
]


class Stage:
    """Builds each case from one filled lake."""

    def __init__(self, folder: Path, s3, proxy, process: subprocess.Popen) -> None:
        self._folder, self._s3, self._proxy, self._process = folder, s3, proxy, process
        self._serial: dict[tuple, dict | None] = {}
        self._local_lake = folder / "lake"
        commands.fill(commands.machine(folder / "local", {"storage": str(self._local_lake)}))
        root = commands.machine(folder / "remote", storage_settings(s3, "filled"))
        commands.fill(root)
        table = ProjectConfig(root).lake / "d"
        self._objects = {path.key.removeprefix("filled/"): path.read_bytes() for path in table.list_files()}

    def requests_of(self, command: str) -> list:
        pause = Pause(lambda number, request: False)
        with self._running(command, pause) as (_, _, result):
            assert result.result() is None
        return pause.requests

    def check(self, command: str, is_at, rivals: tuple[str, ...]) -> None:
        pause = Pause(is_at)
        with self._running(command, pause) as (own, other, result):
            while not pause.reached.wait(0.02) and not result.done():
                pass
            lake = ProjectConfig(other).lake
            with _expired_leases(lake):
                refusals = [commands.run(other, rival) for rival in rivals]
            log_before = _log_entries(lake)
            pause.resumed.set()
            refusal = result.result(300)
        case = f"{command} paused at {pause.held} said {refusal!r}; {dict(zip(rivals, refusals, strict=True))}"
        # Beside an open erasure, maintenance does its work and then fails.
        beside_erasure = "maintain" if command == "erase" else None
        done = tuple(name for name, said in zip(rivals, refusals, strict=True) if not said or name == beside_erasure)
        assert "Unexpected" not in case, case

        for table, versions in _log_entries(lake).items():
            earlier = log_before.get(table, {-1})
            is_copy = command == "rename" and table == "e"
            assert is_copy or not [v for v in versions - earlier if v < max(earlier)], f"Entries came back: {case}"
        if refusal and command == "erase":  # it may have got part of the way, so it runs again where the table is now
            refusal = commands.run(other, command)
        found = _contents(lake, own)
        for value in filter(None, map(commands.ERASED.get, done if refusal else (*done, command))):
            # An erasure of d that comes after its rename leaves e alone. The comparison below checks that order.
            folder = lake / "d" if value in found.get("e", {}).get("rows", ()) else lake
            assert not [path.key for path in folder.list_files() if holds(path.read_bytes(), value)], case
        orders = [(*done[:place], f"own {command}", *done[place:]) for place in range(len(done), -1, -1)]
        candidates = [done, *orders] if refusal else orders
        assert any(found == self._in_turn(order) for order in candidates), f"{case}\n{found}\n" + "\n".join(
            f"{order}: {self._in_turn(order)}" for order in candidates
        )

    @contextmanager
    def _running(self, command: str, pause: Pause):
        name = fresh_name()
        own = commands.machine(self._folder / name / "own", storage_settings(self._s3, name, self._proxy.endpoint))
        other = commands.machine(self._folder / name / "other", storage_settings(self._s3, name))
        store = self._s3.store
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda key: store.put(f"{name}/{key}", self._objects[key]), self._objects))
            self._proxy.intercept = pause
            print(json.dumps([str(own), command]), file=self._process.stdin, flush=True)
            try:
                yield own, other, pool.submit(lambda: json.loads(self._process.stdout.readline()))
            finally:
                pause.resumed.set()

    def _in_turn(self, order: tuple[str, ...]) -> dict | None:
        """What the commands leave without a race. None if one of them is refused in this order."""
        if order not in self._serial:
            folder = self._folder / fresh_name()
            lake = shutil.copytree(self._local_lake, folder / "lake")
            own, other = (commands.machine(folder / name, {"storage": str(lake)}) for name in ("own", "other"))
            refused = [
                step
                for step in order
                if commands.run(own if step.startswith("own ") else other, step.removeprefix("own "))
                and not step.endswith("drop")  # a drop also succeeds on what a paused drop or rename has yet to delete
            ]
            self._serial[order] = None if refused else _contents(StoragePath.local(lake), own)
        return self._serial[order]


@contextmanager
def _expired_leases(lake: StoragePath):
    stale = {path.key for path in lake.list_files() if path.suffix == ".lock"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(object_store, "_has_expired", lambda meta: meta["path"] in stale)
        yield


def _log_entries(lake: StoragePath) -> dict[str, set[int]]:
    found: dict[str, set[int]] = {}
    for table in "de":
        for path in (lake / table / "_delta_log").glob("[0-9]*.json"):
            found.setdefault(table, set()).add(int(path.stem))
    return found


def _contents(lake: StoragePath, own: Path) -> dict:
    contents: dict = {"processed": [path.name for path in own.glob("dropzones/*/processed/*")]}
    for folder in (lake / "d", lake / "e"):
        assert not ReportStore(folder).is_running()
        if delta_log.has_table(folder):
            ledger = Snapshot(folder).ledger
            entries, kept = ledger.live_entries(), {sha256 for sha256, _ in list_originals(folder)}
            contents[folder.name] = {
                "rows": _rows(folder),
                "files": entries["name"].to_list(),
                "without original": sorted(set(entries["sha256"]) - kept),
                "quarantine": scan_quarantine(ledger, only_live=True).select("file", "line").collect().height,
                "backups": {backup.name.partition("-")[0]: _rows(backup.folder) for backup in list_backups(folder)},
            }
    return contents


def _rows(folder: StoragePath) -> list[str]:
    """As deltalake reads them, with none of our code."""
    options = folder.storage.deltalake_options()
    table = pl.DataFrame(pa.table(DeltaTable(folder.as_uri(), storage_options=options).scan().read_all()))
    return sorted(table["name"]) if table.height else []


@pytest.fixture(scope="module")
def stage(tmp_path_factory, s3_server):
    command = [sys.executable, "-m", commands.__name__]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with proxy_for(s3_server.endpoint) as proxy, subprocess.Popen(command, cwd=REPOSITORY, **pipes) as process:
        yield Stage(tmp_path_factory.mktemp("pauses"), new_bucket(s3_server), proxy, process)


@pytest.mark.slow
@pytest.mark.parametrize("command", commands.COMMANDS)
def test_a_command_that_is_paused_at_any_request_loses_nothing(stage, command, subtests, record_property):
    requests = stage.requests_of(command)
    cases = [(number, rivals) for number in range(len(requests)) for rivals in RIVALS]
    if CASES == "writes":
        cases = [(number, RIVALS[0]) for number, request in enumerate(requests) if _is_write(request)]
    elif CASES != "all":
        # A late write can do more harm than a late read, and locks and reports hold no data.
        weights = [10 if _changes_data(requests[number]) else 1 for number, _ in cases]
        chance = random.Random(f"{command} {os.environ.get('DSP_PAUSES_SEED', '')}")
        ranks = {case: chance.random() ** (1 / weight) for case, weight in zip(cases, weights, strict=True)}
        cases = sorted(cases, key=ranks.__getitem__, reverse=True)[: int(CASES)]
    record_property("cases", len(cases))
    for at, rivals in cases:
        with subtests.test(at=at, rivals=rivals):
            stage.check(command, _is_like(requests, at), rivals)


def _is_like(requests: list, at: int):
    """Writes and reads are counted apart, since the number of reads varies from run to run."""
    is_write = _is_write(requests[at])
    position = sum(_is_write(request) == is_write for request in requests[:at])
    counter = itertools.count()
    return lambda _number, request: _is_write(request) == is_write and next(counter) == position


def _is_write(request) -> bool:
    return request.method in ("PUT", "POST", "DELETE")


def _changes_data(request) -> bool:
    return _is_write(request) and not any(part in request.path for part in ("/_work/", "/_reports/", "/_audit/"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "method", "path", "rivals"),
    [
        ("refresh", "PUT", "/d/_delta_log/", RIVALS[0]),
        ("refresh", "PUT", "/d/_delta_log/", RIVALS[4]),
        ("refresh", "PUT", "/d/_delta_log/", RIVALS[5]),
        ("load", "PUT", "/d/part-", RIVALS[0]),
        ("maintain", "DELETE", "/_originals/", RIVALS[1]),
        ("backup create", "PUT", "/_backup.json", RIVALS[1]),
        ("backup delete", "DELETE", "/_backups/", RIVALS[2]),
        ("erase", "PUT", "/_originals/", RIVALS[0]),
        ("erase", "PUT", "/_rejects/", RIVALS[0]),
        ("drop", "DELETE", "/d/_delta_log/", RIVALS[4]),
    ],
)
def test_a_late_write_or_delete_harms_no_later_command(stage, command, method, path, rivals):
    held = []

    def is_at(_number, request) -> bool:
        if request.method == method and path in request.path:
            held.append(request)
        return bool(held)

    stage.check(command, is_at, rivals)
    assert held
