"""Keeps the datasets' catalog entries and runs in a server's memory, and tells when one is out of date.

A check looks at the files that an entry was made from, without opening them. What changes with time alone, such as a
freshness check, gives the entry an expiry. What neither reveals, such as a running load, is read again.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from operator import itemgetter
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
from dataset_platform.store.workspace import list_workspaces

MAX_PARALLEL_REQUESTS = 16
RECHECK_SECONDS = 60.0
"""How often a sweep reads again what may change without a trace in the files, such as a source's retained WAL."""
Result = TypeVar("Result")


@dataclass
class _CachedEntry:
    """A catalog entry, with what tells when it is out of date."""

    dataset: DatasetSpec
    entry: dict[str, Any]
    text: SearchText
    detector: ChangeDetector | None
    """None if the storage cannot be listed."""
    read_at: float
    expires_at: float
    """0 if it may change at any time."""


class CatalogCache:
    """Threads may share it. What it returns is shared too, and must not be changed."""

    def __init__(self) -> None:
        self._entries: dict[str, _CachedEntry] = {}
        self._runs: dict[StoragePath, tuple[pl.DataFrame, ChangeDetector]] = {}

    def entries(
        self, datasets: Sequence[DatasetSpec], finder: ProblemFinder | None = None, recheck_seconds: float = 0
    ) -> list[dict[str, Any]]:
        """What `describe_with_problems` would give now for each of these datasets, which are of one project.

        An entry that may change at any time is kept for `recheck_seconds`, unless its files change.
        """
        entries = _for_each(lambda dataset: self._current(dataset, recheck_seconds), datasets)
        if all(entries):
            return [entry for entry in entries if entry]
        finder = finder or ProblemFinder(datasets[0].project)
        return [entry or self._describe(dataset, finder) for dataset, entry in zip(datasets, entries, strict=True)]

    def known_entries(self, datasets: Iterable[DatasetSpec]) -> list[dict[str, Any]]:
        """The entries as they were last read, unchecked. A dataset that has never been read is left out."""
        return [cached.entry for dataset in datasets if (cached := self._entries.get(dataset.id))]

    def known_text(self, dataset: DatasetSpec) -> SearchText:
        """What a search looks at: today's YAML, and the table's columns as they were last read."""
        cached = self._entries.get(dataset.id)
        if cached and cached.dataset is dataset:
            return cached.text
        return _search_text(dataset, cached.entry) if cached else search_text(dataset, [])

    def runs(self, datasets: Sequence[DatasetSpec]) -> pl.DataFrame:
        """The runs of these datasets, newest first."""
        frames = _for_each(self._runs_of, datasets)
        if len(frames) == 1:
            return frames[0]
        return pl.concat([pl.DataFrame(schema=RUN_SCHEMA), *frames], rechunk=True).sort("id", descending=True)

    def _current(self, dataset: DatasetSpec, recheck_seconds: float) -> dict[str, Any] | None:
        cached = self._entries.get(dataset.id)
        if cached is None or time.time() >= (cached.expires_at or cached.read_at + recheck_seconds):
            return None
        if cached.detector and cached.detector.has_changed():
            return None
        if cached.dataset is not dataset:
            if not _has_same_settings(cached.dataset, dataset):
                return None
            cached.dataset = dataset
        return cached.entry

    def _describe(self, dataset: DatasetSpec, finder: ProblemFinder) -> dict[str, Any]:
        read_at = time.time()
        detector = None
        expires_at = 0.0
        with suppress(PlatformError, OSError, pl.exceptions.PolarsError):  # the entry says what cannot be read
            detector = ChangeDetector(_entry_paths(dataset, finder))
            expires_at = finder.next_change(dataset)
        entry = describe_with_problems(dataset, finder)
        if entry["error"] or any(problem["kind"] == "unreadable" for problem in entry["problems"]):
            expires_at = 0
        text = _search_text(dataset, entry)
        self._entries[dataset.id] = _CachedEntry(dataset, entry, text, detector, read_at, expires_at)
        return entry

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


def _search_text(dataset: DatasetSpec, entry: dict[str, Any]) -> SearchText:
    return search_text(dataset, map(itemgetter("name", "label", "description"), entry["columns"]))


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
