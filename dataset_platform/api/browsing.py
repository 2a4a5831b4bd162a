"""Browsing a project of any size from a server: catalog entries, runs, profiles and pages of rows.

Nothing here decides who may see what. The caller passes only the datasets that its user may see.
"""

from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from datetime import datetime
from threading import Lock
from typing import Any
from urllib.parse import quote

import polars as pl

from dataset_platform.alerts.content import dagster_url
from dataset_platform.api.caller import Caller
from dataset_platform.api.project_cache import ProjectCache, consumers_by_input, reachable
from dataset_platform.api.sweeper import CatalogSweeper
from dataset_platform.catalog.cache import CatalogCache
from dataset_platform.catalog.profile import Profile, profile_table, rows_fingerprint
from dataset_platform.catalog.rows import FilterOperator, RowFilter, RowPage, read_rows
from dataset_platform.catalog.runs import search_runs
from dataset_platform.catalog.search import CatalogFilter, search_catalog
from dataset_platform.catalog.status.finder import ProblemFinder
from dataset_platform.catalog.status.problem import Problem
from dataset_platform.config.project import OVERWRITES_FOLDER, DatasetSpec, ProjectConfig
from dataset_platform.errors import PlatformError
from dataset_platform.loading.schema_evolution import evolved_columns
from dataset_platform.masking_in_place.jobs import MaskingJob, MaskingJobStore
from dataset_platform.schema.columns import Columns
from dataset_platform.store.audit import audit_read
from dataset_platform.store.snapshot import Snapshot

__all__ = ["FilterOperator", "Profile", "RowFilter", "dagster_url"]
MAX_CACHED_PROFILES = 100


class CatalogReader:
    """What one server process remembers between requests."""

    def __init__(self, projects: ProjectCache) -> None:
        self._cache = CatalogCache()
        self.sweeper = CatalogSweeper(projects, self._cache)
        self._profiles: dict[str, tuple[str, Future[Profile]]] = {}
        self._profile_lock = Lock()
        self._profilers = ThreadPoolExecutor(2)

    def entries(self, datasets: Sequence[DatasetSpec]) -> list[dict[str, Any]]:
        """The catalog entries, as `dsp list --json` has them now. They are shared, so do not change them."""
        return self._cache.entries(datasets)

    def swept_entries(self, datasets: Iterable[DatasetSpec]) -> list[dict[str, Any]]:
        """The entries as of the latest sweep, without a look at any file. Those that it has yet to read are missing."""
        return self._cache.known_entries(datasets)

    def search(self, datasets: Iterable[DatasetSpec], filters: CatalogFilter) -> list[DatasetSpec]:
        """The tables' columns are those of the latest sweep."""
        return search_catalog(datasets, filters, self._cache.known_text)

    def runs(
        self,
        datasets: Sequence[DatasetSpec],
        words: str = "",
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> pl.DataFrame:
        """One row for each run that matches, newest first, without any cell value."""
        names = {dataset.id: dataset.config.name for dataset in datasets if words and dataset.config.name}
        return search_runs(self._cache.runs(datasets), words, since, until, names)

    def profile(self, dataset: DatasetSpec, snapshot: Snapshot, caller: Caller, wait_seconds: float) -> Profile | None:
        """The profile, or None while a thread is still computing it. For a sensitive dataset it is audited."""
        fingerprint = rows_fingerprint(snapshot)
        with self._profile_lock:
            known_fingerprint, future = self._profiles.pop(dataset.id, ("", None))
            if future is None or known_fingerprint != fingerprint or (future.done() and future.exception()):
                future = self._profilers.submit(profile_table, snapshot, caller.progress)
            self._profiles[dataset.id] = fingerprint, future
            if len(self._profiles) > MAX_CACHED_PROFILES:
                del self._profiles[next(iter(self._profiles))]  # the least recently used
        if not wait([future], wait_seconds).done:
            return None
        audit_read("show", [dataset], caller.started_by, "profile")
        return future.result()


def rows(
    dataset: DatasetSpec,
    snapshot: Snapshot,
    caller: Caller,
    hidden: Collection[str],
    filters: Sequence[RowFilter],
    sort: str | None,
    *,
    descending: bool,
    skip: int,
    limit: int,
) -> RowPage:
    """A page of rows without the `hidden` columns. For a sensitive dataset it is audited."""
    audit_read("show", [dataset], caller.started_by, "rows")
    return read_rows(snapshot, hidden, filters, sort, descending=descending, skip=skip, limit=limit)


def described_columns(dataset: DatasetSpec, snapshot: Snapshot) -> Columns:
    """The table's columns and those that are only declared, with the labels and descriptions of today's YAML."""
    try:
        return evolved_columns(snapshot.columns, {}, dataset.config)
    except PlatformError:  # the YAML conflicts with the table, which the next load will report
        return snapshot.columns


def consumers(dataset: DatasetSpec) -> list[str]:
    """In lower case, the ids of the datasets that are built directly from this one."""
    return consumers_by_input(dataset.project).get(dataset.id.lower(), [])


def related_ids(dataset: DatasetSpec) -> set[str]:
    """In lower case, the datasets that its messages may name: those upstream, downstream or referred to by a check."""
    downstream = reachable(consumers(dataset), consumers_by_input(dataset.project))
    referenced = (check.referenced_dataset.lower() for check in dataset.config.checks if check.references)
    return {*downstream, *referenced, *(upstream.id.lower() for upstream in dataset.upstream)}


def problems_of_invalid(project: ProjectConfig, invalid_ids: Sequence[str]) -> list[Problem]:
    """The problems of datasets with invalid YAML, which have no catalog entry."""
    finder = ProblemFinder(project)
    return [problem for dataset_id in invalid_ids for problem in finder.dataset_problems(dataset_id)]


def masking_jobs(project: ProjectConfig) -> dict[str, list[MaskingJob]]:
    """By connection, the jobs that have masked it in place, oldest first."""
    names = sorted(folder.name for folder in (project.lake / OVERWRITES_FOLDER).glob("*"))
    return {name: MaskingJobStore(project, name).all() for name in names if name in project.platform.connections}


def file_url(project: ProjectConfig, path: str) -> str | None:
    """Where a file of the project can be read and changed, if platform.yaml names the repository."""
    repository_url = project.platform.repository_url
    return f"{repository_url.rstrip('/')}/{quote(path)}" if repository_url else None
