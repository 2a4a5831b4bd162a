"""Keeps the datasets' catalog entries and runs in a server's memory, and never serves one that is out of date.

Each use checks the files that an entry was made from, without opening them. What changes with time alone, such as a
freshness check, gives the entry an expiry. What neither reveals, such as a running load, is never kept.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import polars as pl

from dataset_platform.catalog.describe import describe_with_problems
from dataset_platform.catalog.runs import RUN_SCHEMA, read_runs
from dataset_platform.catalog.search import SearchText, search_text
from dataset_platform.catalog.status.finder import ProblemFinder
from dataset_platform.config.models.derived import PythonSource
from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import PlatformError
from dataset_platform.schema.columns import Columns
from dataset_platform.sources.derived.fingerprint import code_files
from dataset_platform.storage.change_detector import ChangeDetector, folders_below
from dataset_platform.storage.path import StoragePath
from dataset_platform.store import erasure_log
from dataset_platform.store.delta.claims import WORK_FOLDER
from dataset_platform.store.delta.data_files import DATA_FILE_GLOB
from dataset_platform.store.delta.delta_log import LOG_FOLDER
from dataset_platform.store.heartbeats import heartbeat_path
from dataset_platform.store.originals import ORIGINALS_FOLDER
from dataset_platform.store.reports.report_store import REPORTS_FOLDER
from dataset_platform.store.snapshot import table_to_read
from dataset_platform.store.workspace import list_workspaces

MAX_PARALLEL_REQUESTS = 16
Result = TypeVar("Result")


@dataclass
class _CachedEntry:
    """A catalog entry, with what tells when it is out of date."""

    dataset: DatasetSpec
    entry: dict[str, Any]
    detector: ChangeDetector
    expires_at: float


@dataclass
class CachedTable:
    """What searching and sorting need of a table. It depends only on the Delta log, so it is cheaper than an entry."""

    dataset: DatasetSpec
    columns: Columns
    rows: int | None
    text: SearchText
    detector: ChangeDetector | None
    """None if the table cannot be read."""


class CatalogCache:
    """Threads may share it. What it returns is shared too, and must not be changed."""

    def __init__(self) -> None:
        self._entries: dict[str, _CachedEntry] = {}
        self._tables: dict[str, CachedTable] = {}
        self._runs: dict[StoragePath, tuple[pl.DataFrame, ChangeDetector]] = {}

    def entries(self, datasets: Sequence[DatasetSpec]) -> list[dict[str, Any]]:
        """What `describe_with_problems` would give now for each of these datasets, which are of one project."""
        entries = _for_each(self._current, datasets)
        if all(entries):
            return [entry for entry in entries if entry]
        finder = ProblemFinder(datasets[0].project)
        return [entry or self._describe(dataset, finder) for dataset, entry in zip(datasets, entries, strict=True)]

    def tables(self, datasets: Sequence[DatasetSpec]) -> list[CachedTable]:
        return _for_each(self._table_of, datasets)

    def runs(self, datasets: Sequence[DatasetSpec]) -> pl.DataFrame:
        """The runs of these datasets, newest first."""
        frames = _for_each(self._runs_of, datasets)
        if len(frames) == 1:
            return frames[0]
        return pl.concat([pl.DataFrame(schema=RUN_SCHEMA), *frames], rechunk=True).sort("id", descending=True)

    def _current(self, dataset: DatasetSpec) -> dict[str, Any] | None:
        cached = self._entries.get(dataset.id)
        if cached is None or time.time() >= cached.expires_at or cached.detector.has_changed():
            return None
        if cached.dataset is not dataset:
            if not _has_same_settings(cached.dataset, dataset):
                return None
            cached.dataset = dataset
        return cached.entry

    def _describe(self, dataset: DatasetSpec, finder: ProblemFinder) -> dict[str, Any]:
        try:
            detector = ChangeDetector(_entry_paths(dataset, finder))
            expires_at = finder.next_change(dataset)
        except (PlatformError, OSError, pl.exceptions.PolarsError):  # the entry says what cannot be read
            return describe_with_problems(dataset, finder)
        entry = describe_with_problems(dataset, finder)
        if not entry["error"] and not any(problem["kind"] == "unreadable" for problem in entry["problems"]):
            self._entries[dataset.id] = _CachedEntry(dataset, entry, detector, expires_at)
        return entry

    def _table_of(self, dataset: DatasetSpec) -> CachedTable:
        cached = self._tables.get(dataset.id)
        if cached and cached.detector and not cached.detector.has_changed():
            if cached.dataset is dataset:
                return cached
            if _lakes(cached.dataset) == _lakes(dataset):
                cached = replace(cached, dataset=dataset, text=search_text(dataset, cached.columns))
                self._tables[dataset.id] = cached
                return cached
        try:
            detector = ChangeDetector(lake / dataset.id / LOG_FOLDER for lake in _lakes(dataset))
            table = table_to_read(dataset)
            rows = table.row_count if table.version >= 0 else None
        except (PlatformError, OSError):
            return CachedTable(dataset, {}, None, search_text(dataset, {}), None)
        cached = CachedTable(dataset, table.columns, rows, search_text(dataset, table.columns), detector)
        self._tables[dataset.id] = cached
        return cached

    def _runs_of(self, dataset: DatasetSpec) -> pl.DataFrame:
        folder = dataset.table_folder
        runs, detector = self._runs.get(folder, (None, None))
        if runs is None or detector is None or detector.has_changed() or runs["finished_at"].has_nulls():
            detector = ChangeDetector([folder / REPORTS_FOLDER, folder / WORK_FOLDER])
            is_starting = bool(list_workspaces(folder))  # its first report may be yet to come
            runs = read_runs(dataset, runs)
            if not is_starting or runs["finished_at"].has_nulls():
                self._runs[folder] = runs, detector
        return runs


def _for_each(function: Callable[[DatasetSpec], Result], datasets: Sequence[DatasetSpec]) -> list[Result]:
    """In an object store each call waits for requests, so many run at once."""
    if len(datasets) < 2 or datasets[0].project.lake.local_path:
        return list(map(function, datasets))
    with ThreadPoolExecutor(MAX_PARALLEL_REQUESTS) as threads:
        return list(threads.map(function, datasets))


def _lakes(dataset: DatasetSpec) -> list[StoragePath]:
    """The environment's own and, for a development environment, the one that it reads from."""
    project = dataset.project
    return [project.lake, project.production.lake] if project.production else [project.lake]


def _has_same_settings(old: DatasetSpec, new: DatasetSpec) -> bool:
    """Whether an entry outlives the edit of another dataset's YAML. One with inputs depends on too much to tell."""
    return (
        not new.inputs
        and (old.config, old.file, _lakes(old)) == (new.config, new.file, _lakes(new))
        and old.project.platform == new.project.platform
    )


def _entry_paths(dataset: DatasetSpec, finder: ProblemFinder) -> Iterator[Path | StoragePath]:
    """All that `describe_with_problems` reads, except for the YAML."""
    project = dataset.project
    for lake in _lakes(dataset):
        folder = lake / dataset.id
        if folder.local_path:
            yield from (path for path in folders_below(folder.local_path) if path.name != ORIGINALS_FOLDER)
            yield from folder.glob(DATA_FILE_GLOB)  # damage to a file does not change its folder
        else:
            yield folder
        for upstream in dataset.upstream:
            yield lake / upstream.id / LOG_FOLDER
    if project.production:
        yield project.production.lake / erasure_log.LOG_FOLDER
    if schedule := finder.schedule_of(dataset):
        yield heartbeat_path(project.lake, schedule.name)
    if isinstance(dataset.config.source, PythonSource):
        yield from code_files(project.root, dataset.config.source)
    if (rejected := dataset.archive / "rejected").is_dir():  # a load that creates it changes the reports too
        yield rejected
