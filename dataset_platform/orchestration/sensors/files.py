"""Sensors that start a load when files appear: one for all dropzones, and one for each watched connection.

They only list files. The load decides again, and finally, which of them are new.
"""

import os
import time
from pathlib import Path
from typing import Any

import dagster as dg
from polars.exceptions import PolarsError

from dataset_platform.api.project_cache import ProjectCache
from dataset_platform.config.project import DatasetSpec, ProjectConfig
from dataset_platform.connections.context import connection_context
from dataset_platform.errors import PlatformError, SourceError
from dataset_platform.loading.deliveries.watched_files import WatchedFiles
from dataset_platform.orchestration.runs import MAX_SETTLE_WAIT_SECONDS, Place
from dataset_platform.orchestration.sensors.runner import (
    INTERVAL_SECONDS,
    RunNeeded,
    SensorState,
    Tick,
    Visitor,
    define_sensor,
    fingerprint_of,
)
from dataset_platform.sources.files.folder import Folder, UnreadablePath, open_folder
from dataset_platform.sources.files.listing import FileListing, list_files
from dataset_platform.sources.files.source_file import SourceFile
from dataset_platform.sources.files.watched_folder import WatchedFolder
from dataset_platform.store.reports.rejected_files import read_rejected_files
from dataset_platform.store.snapshot import Snapshot

LISTING_TIMEOUT_SECONDS = 12
"""For each of the two attempts to list a connection, so that a tick stays inside Dagster's limit."""
_UNREACHABLE = "unreachable"
"""The fingerprint of a folder that cannot be listed."""
MAX_SHARED_BYTES = 20 * 2**20
"""A load of more takes longer than the start of a run, so it gets a run of its own."""


def dropzone_sensor(projects: ProjectCache, ids: list[str], job: Any) -> dg.SensorDefinition:
    description = "Loads the files in each dataset's dropzone."
    return define_sensor(projects, "dropzones", description, lambda tick: [_dropzone_visitor(tick, ids)], job=job)


def connection_sensor(
    projects: ProjectCache, project: ProjectConfig, connection: str, ids: list[str], job: Any
) -> dg.SensorDefinition:
    return define_sensor(
        projects,
        f"files_of_{connection}",
        f"Loads the new files of connection {connection}.",
        lambda tick: [_connection_visitor(tick, ids, connection)],
        job=job,
        interval_seconds=getattr(project.connection(connection), "poll_seconds", INTERVAL_SECONDS),
    )


def _dropzone_visitor(tick: Tick, ids: list[str]) -> Visitor:
    """Watches the dropzones. An empty one costs a listing, and nothing else."""
    dropzones = tick.project.root / "dropzones"

    def visit(dataset_id: str, state: SensorState) -> SensorState | RunNeeded:
        if dataset_id in tick.busy_ids:
            return state
        if not _has_files(f"{dropzones}/{dataset_id}"):
            return SensorState()
        dataset = tick.project.dataset(dataset_id)
        listing = list_files(dataset) if dataset.config.takes_files else FileListing()
        if not listing.files and _are_about_to_settle(dataset, listing):
            return _start_early(dataset, listing, state)
        return _compare_with_ledger(tick, dataset, listing, "dropzone", state)

    return Visitor("files", ids, visit)


def _connection_visitor(tick: Tick, ids: list[str], connection: str) -> Visitor:
    """Watches the folders of one connection, with one login for all of its datasets."""
    folder: Folder | None = None
    is_down = False

    def list_folder(dataset: DatasetSpec) -> FileListing | None:
        """None if the folder cannot be listed. Once the server is down, the tick does not wait for it again."""
        nonlocal folder, is_down
        if dataset.config.files_source.connection != connection:  # the YAML changed after the sensor was defined
            return FileListing()
        if is_down:
            return None
        try:
            if folder is None:
                folder = _open_with_short_timeout(tick.project, connection)
            return list_files(dataset, WatchedFolder(dataset, folder), dropzone=False)
        except PlatformError as error:
            is_down = isinstance(error, SourceError) and not isinstance(error, UnreadablePath)
            return None

    def visit(dataset_id: str, state: SensorState) -> SensorState | RunNeeded:
        if dataset_id in tick.busy_ids:
            return state
        dataset = tick.project.dataset(dataset_id)
        listing = list_folder(dataset)
        if listing is None:  # the run fails with the reason, where people will see it
            return RunNeeded.to_load(dataset, _UNREACHABLE, "connection")
        return _compare_with_ledger(tick, dataset, listing, "connection", state)

    def finish() -> list[str]:
        if folder:
            folder.close()
        return []

    return Visitor("files", ids, visit, finish)


def _open_with_short_timeout(project: ProjectConfig, connection: str) -> Folder:
    context = connection_context(project, connection)
    context.retries = min(context.retries, 1)
    context.timeout = min(context.timeout, LISTING_TIMEOUT_SECONDS)
    return open_folder(context)


def _compare_with_ledger(
    tick: Tick, dataset: DatasetSpec, listing: FileListing, place: Place, state: SensorState
) -> SensorState | RunNeeded:
    """Asks for a load if the listing has files that the ledger does not know."""
    versions = sorted((file.name, file.stamp) for file in listing.files)
    activity = fingerprint_of(versions, tick.activity(dataset.id))  # after an undo, the same files may be new
    if state.is_idle(activity, tick.now):
        return state
    watched = WatchedFiles(dataset.config, listing)
    fingerprint = _fingerprint(watched)
    if state.attempts and state.is_current(fingerprint, tick.now):
        return state
    try:
        ledger = Snapshot(dataset.table_folder).ledger
        new_files, unsettled_files = watched.new_files(ledger, read_rejected_files(dataset.table_folder))
        is_due = bool(new_files) or (place == "connection" and watched.has_lost_all_files(ledger))
    except (PlatformError, PolarsError, ValueError):  # the table is damaged, and a run will say so
        new_files = listing.files
        unsettled_files = []
        is_due = bool(listing.files)
    if is_due:
        return _load_needed(dataset, fingerprint, place, new_files)
    if unsettled_files:  # they become due without a change of the listing
        return SensorState()
    return tick.up_to_date(dataset.id, fingerprint, activity)


def _are_about_to_settle(dataset: DatasetSpec, listing: FileListing) -> bool:
    if not listing.unfinished or listing.is_read_only:  # files that stay may have been loaded before
        return False
    changed_at = max(file.changed_ns for file in listing.unfinished) / 1e9
    return changed_at + dataset.config.files_source.settle_seconds <= time.time() + MAX_SETTLE_WAIT_SECONDS


def _start_early(dataset: DatasetSpec, listing: FileListing, state: SensorState) -> SensorState | RunNeeded:
    """Asks for a run that starts while the files settle, and waits for the rest of that time.

    Files that go on changing get one such run, and then none until they have settled.
    """
    fingerprint = _fingerprint(WatchedFiles(dataset.config, FileListing(listing.unfinished)))
    if state.attempts and state.fingerprint.partition(" ")[0] == fingerprint.partition(" ")[0]:
        return state
    return _load_needed(dataset, fingerprint, "dropzone", listing.unfinished)


def _fingerprint(watched: WatchedFiles) -> str:
    """A hash of the names of the complete files, then one of their versions and the settings."""
    names = sorted(file.name for file in watched.listing.files)
    return f"{fingerprint_of(names)} {watched.fingerprint()}"


def _load_needed(dataset: DatasetSpec, fingerprint: str, place: Place, files: list[SourceFile]) -> RunNeeded:
    return RunNeeded.to_load(dataset, fingerprint, place, is_large=sum(file.size for file in files) > MAX_SHARED_BYTES)


def _has_files(dropzone: str) -> bool:
    try:
        with os.scandir(dropzone) as entries:
            return any(entry.is_file() and not entry.name.startswith(".") for entry in entries)
    except FileNotFoundError:
        Path(dropzone).mkdir(parents=True, exist_ok=True)
        return False
