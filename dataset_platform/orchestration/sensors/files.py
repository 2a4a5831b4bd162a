"""Sensors that start a load when files appear: one for all dropzones, and one per connection.

They only list. What is new is decided again, and for good, by the load.
"""

import time
from contextlib import closing
from pathlib import Path
from typing import Any

import dagster as dg
from polars.exceptions import PolarsError

from dataset_platform.config.project import DatasetSpec, ProjectConfig
from dataset_platform.connections.context import connection_context
from dataset_platform.errors import PlatformError, SourceError
from dataset_platform.loading.deliveries.watched_files import WatchedFiles
from dataset_platform.orchestration.isolation import ErrorCollector
from dataset_platform.orchestration.runs import (
    DATASET_TAG,
    QUEUED_STATUSES,
    RUNNING_STATUSES,
    Place,
    request_load,
    runs_with_status,
)
from dataset_platform.orchestration.sensors.runner import (
    INTERVAL_SECONDS,
    SensorState,
    memories_of,
    platform_sensor,
    tick_result,
)
from dataset_platform.sources.files.folder import Folder, UnreadablePath, open_folder
from dataset_platform.sources.files.listing import FileListing, list_files
from dataset_platform.sources.files.watched_folder import WatchedFolder
from dataset_platform.store.reports.rejected_files import read_rejected_files
from dataset_platform.store.snapshot import Snapshot

RECHECK_SECONDS = 300
TICK_SECONDS = 25
LISTING_TIMEOUT_SECONDS = 12
"""With TICK_SECONDS, it keeps a tick inside Dagster's limit of 60 s."""


def dropzone_sensor(root: Path, ids: list[str], job: Any) -> dg.SensorDefinition:
    return _sensor("dropzones", "Loads the files in each dataset's dropzone.", root, ids, job, INTERVAL_SECONDS)


def connection_sensor(project: ProjectConfig, connection: str, ids: list[str], job: Any) -> dg.SensorDefinition:
    description = f"Loads the new files of connection {connection}."
    interval = getattr(project.connection(connection), "poll_seconds", INTERVAL_SECONDS)
    return _sensor(f"files_of_{connection}", description, project.root, ids, job, interval, connection)


def _sensor(
    name: str, description: str, root: Path, ids: list[str], job: Any, interval: int, connection: str | None = None
) -> dg.SensorDefinition:
    place: Place = "connection" if connection else "dropzone"

    @platform_sensor(root, name, description, job, interval)
    def sensor(context: dg.SensorEvaluationContext, project: ProjectConfig) -> dg.SensorResult:
        now = time.time()
        memories = memories_of(context)
        busy = {
            run.tags.get(DATASET_TAG) for run in runs_with_status(context.instance, QUEUED_STATUSES + RUNNING_STATUSES)
        }
        requests, errors = [], ErrorCollector()
        turns = {dataset_id: turn for turn, dataset_id in enumerate(memories)}
        with closing(_Lister(connection)) as lister:
            for dataset_id in sorted(set(ids) - busy, key=lambda each: (turns.get(each, -1), each)):
                if time.time() > now + TICK_SECONDS:  # those that have waited longest come first next time
                    break
                before = memories.pop(dataset_id, SensorState())
                with errors.isolating(dataset_id):
                    if place == "dropzone" and not _has_files(root / "dropzones" / dataset_id):
                        continue
                    dataset = project.dataset(dataset_id)
                    memory = memories[dataset_id] = _look(dataset, lister.listing(dataset), place, before, now)
                    if memory is not before and memory.attempts:
                        # A failed run uses up its key, so each attempt has its own.
                        requests.append(request_load(dataset_id, f"{dataset_id}:{memory.fingerprint}:{now:.0f}", place))
        return tick_result(memories, requests, errors, "Nothing is new.")

    return sensor


class _Lister:
    """Lists for all datasets of a tick with one login, and with little patience."""

    def __init__(self, connection: str | None) -> None:
        self._connection, self._is_down = connection, False
        self._folder: Folder | None = None

    def listing(self, dataset: DatasetSpec) -> FileListing | None:
        """None if it cannot be had. A run then fails with the reason, where people will see it."""
        if self._connection is None:
            return list_files(dataset) if dataset.config.takes_files else FileListing()
        if dataset.config.files_source.connection != self._connection:  # the YAML has changed since the sensor was made
            return FileListing()
        try:
            if self._folder is None:
                access = connection_context(dataset.project, self._connection)
                access.retries, access.timeout = min(access.retries, 1), min(access.timeout, LISTING_TIMEOUT_SECONDS)
                self._folder = open_folder(access)
            return None if self._is_down else list_files(dataset, WatchedFolder(dataset, self._folder), dropzone=False)
        except PlatformError as error:
            self._is_down = isinstance(error, SourceError) and not isinstance(error, UnreadablePath)
            return None

    def close(self) -> None:
        if self._folder:
            self._folder.close()


def _look(
    dataset: DatasetSpec, listing: FileListing | None, place: Place, before: SensorState, now: float
) -> SensorState:
    """`before` if there is nothing to do yet."""
    watched = WatchedFiles(dataset.config, listing) if listing else None
    fingerprint = watched.fingerprint() if watched else "unreachable"
    if fingerprint == before.fingerprint and now < before.quiet_until:
        return before
    if watched is not None:
        try:
            ledger = Snapshot(dataset.table_folder).ledger
            new, waiting = watched.new_files(ledger, read_rejected_files(dataset.table_folder))
            is_due = bool(new) or (place == "connection" and watched.has_lost_all_files(ledger))
        except (PlatformError, PolarsError, ValueError):  # the table is damaged, and a run will say so
            is_due, waiting = bool(watched.listing.files), []
        if not is_due:
            return SensorState() if waiting else SensorState(fingerprint, 0, now + RECHECK_SECONDS)
    return before.tried(fingerprint, now)


def _has_files(dropzone: Path) -> bool:
    dropzone.mkdir(parents=True, exist_ok=True)
    return any(path.is_file() and not path.name.startswith(".") for path in dropzone.iterdir())
