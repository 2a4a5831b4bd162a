"""Sensors that start a load when files appear: one for all dropzones, and one for each watched connection.

They only list files. The load decides again, and finally, which of them are new.
"""

from pathlib import Path
from typing import Any

import dagster as dg
from polars.exceptions import PolarsError

from dataset_platform.config.project import DatasetSpec, ProjectConfig
from dataset_platform.connections.context import connection_context
from dataset_platform.errors import PlatformError, SourceError
from dataset_platform.loading.deliveries.watched_files import WatchedFiles
from dataset_platform.orchestration.runs import DATASET_TAG, Place, active_tag_values, load_tags
from dataset_platform.orchestration.sensors.runner import (
    INTERVAL_SECONDS,
    RunNeeded,
    SensorState,
    Tick,
    Visitor,
    define_sensor,
)
from dataset_platform.sources.files.folder import Folder, UnreadablePath, open_folder
from dataset_platform.sources.files.listing import FileListing, list_files
from dataset_platform.sources.files.watched_folder import WatchedFolder
from dataset_platform.store.reports.rejected_files import read_rejected_files
from dataset_platform.store.snapshot import Snapshot

LISTING_TIMEOUT_SECONDS = 12
"""For each of the two attempts to list a connection, so that a tick stays inside Dagster's limit."""
_UNREACHABLE = "unreachable"
"""The fingerprint of a folder that cannot be listed."""


def dropzone_sensor(root: Path, ids: list[str], job: Any) -> dg.SensorDefinition:
    description = "Loads the files in each dataset's dropzone."
    return define_sensor(root, "dropzones", description, lambda tick: [_Dropzones(tick, ids)], job=job)


def connection_sensor(project: ProjectConfig, connection: str, ids: list[str], job: Any) -> dg.SensorDefinition:
    return define_sensor(
        project.root,
        f"files_of_{connection}",
        f"Loads the new files of connection {connection}.",
        lambda tick: [_ConnectionFolders(tick, ids, connection)],
        job=job,
        interval_seconds=getattr(project.connection(connection), "poll_seconds", INTERVAL_SECONDS),
    )


class _FileVisitor(Visitor):
    """Asks for a load of each dataset whose listing has files that its ledger does not know."""

    name = "files"
    place: Place

    def __init__(self, tick: Tick, ids: list[str]) -> None:
        self._tick = tick
        self._ids = ids
        self._busy_ids = active_tag_values(tick.instance, DATASET_TAG)

    def keys(self) -> list[str]:
        return self._ids

    def _run_needed(self, dataset: DatasetSpec, fingerprint: str) -> RunNeeded:
        return RunNeeded(fingerprint, dg.AssetKey(dataset.id), load_tags(dataset.id, self.place))

    def _compare(self, dataset: DatasetSpec, listing: FileListing, state: SensorState) -> SensorState | RunNeeded:
        watched = WatchedFiles(dataset.config, listing)
        fingerprint = watched.fingerprint()
        if state.is_current(fingerprint, self._tick.now):
            return state
        try:
            ledger = Snapshot(dataset.table_folder).ledger
            new_files, unsettled_files = watched.new_files(ledger, read_rejected_files(dataset.table_folder))
            is_due = bool(new_files) or (self.place == "connection" and watched.has_lost_all_files(ledger))
        except (PlatformError, PolarsError, ValueError):  # the table is damaged, and a run will say so
            unsettled_files = []
            is_due = bool(listing.files)
        if is_due:
            return self._run_needed(dataset, fingerprint)
        if unsettled_files:  # they become due without a change of the listing
            return SensorState()
        return self._tick.up_to_date(fingerprint)


class _Dropzones(_FileVisitor):
    """Watches the dropzones. An empty one costs a listing, and its dataset's YAML is not read."""

    place = "dropzone"

    def visit(self, key: str, state: SensorState) -> SensorState | RunNeeded:
        if key in self._busy_ids:
            return state
        if not _has_files(self._tick.project.root / "dropzones" / key):
            return SensorState()
        dataset = self._tick.project.dataset(key)
        listing = list_files(dataset) if dataset.config.takes_files else FileListing()
        return self._compare(dataset, listing, state)


class _ConnectionFolders(_FileVisitor):
    """Watches the folders of one connection, with one login for all of its datasets."""

    place = "connection"

    def __init__(self, tick: Tick, ids: list[str], connection: str) -> None:
        super().__init__(tick, ids)
        self._connection = connection
        self._folder: Folder | None = None
        self._is_down = False

    def visit(self, key: str, state: SensorState) -> SensorState | RunNeeded:
        if key in self._busy_ids:
            return state
        dataset = self._tick.project.dataset(key)
        listing = self._list(dataset)
        if listing is None:  # the run fails with the reason, where people will see it
            return self._run_needed(dataset, _UNREACHABLE)
        return self._compare(dataset, listing, state)

    def finish(self) -> list[str]:
        if self._folder:
            self._folder.close()
        return []

    def _list(self, dataset: DatasetSpec) -> FileListing | None:
        """None if the folder cannot be listed. Once the server is down, the tick does not wait for it again."""
        if dataset.config.files_source.connection != self._connection:  # the YAML changed after the sensor was defined
            return FileListing()
        if self._is_down:
            return None
        try:
            return list_files(dataset, WatchedFolder(dataset, self._open_folder()), dropzone=False)
        except PlatformError as error:
            self._is_down = isinstance(error, SourceError) and not isinstance(error, UnreadablePath)
            return None

    def _open_folder(self) -> Folder:
        if self._folder is None:
            context = connection_context(self._tick.project, self._connection)
            context.retries = min(context.retries, 1)
            context.timeout = min(context.timeout, LISTING_TIMEOUT_SECONDS)
            self._folder = open_folder(context)
        return self._folder


def _has_files(dropzone: Path) -> bool:
    dropzone.mkdir(parents=True, exist_ok=True)
    return any(path.is_file() and not path.name.startswith(".") for path in dropzone.iterdir())
