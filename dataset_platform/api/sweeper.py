"""Keeps every dataset's catalog entry current in the background, so that a list's page need not check them all."""

import logging
import math
import threading
import time

from dataset_platform import log
from dataset_platform.api.project_cache import ProjectCache
from dataset_platform.catalog.cache import MAX_PARALLEL_REQUESTS, RECHECK_SECONDS, CatalogCache
from dataset_platform.catalog.status.finder import ProblemFinder
from dataset_platform.catalog.status.problem import Problem
from dataset_platform.config.project import ProjectConfig
from dataset_platform.errors import ConfigError, describe_error

LOCAL_PAUSE_SECONDS = 2.0
OBJECT_STORE_PAUSE_SECONDS = 30.0
"""There a sweep costs a listing for each dataset."""
IDLE_SECONDS = 600.0
"""Sweeps end when nobody has asked for a list for so long."""
_log = logging.getLogger(__name__)


class CatalogSweeper:
    """Checks all datasets at an interval, in a thread. Until it is started, `catch_up` does that itself."""

    def __init__(self, projects: ProjectCache, cache: CatalogCache) -> None:
        self._projects = projects
        self._cache = cache
        self._thread = threading.Thread(target=self._run, name="catalog sweeper", daemon=True)
        self._changed = threading.Condition()
        self._is_stopped = False
        self._pause = LOCAL_PAUSE_SECONDS
        self._used_at = time.time()
        self._wanted_since = -math.inf
        self._swept_at = -math.inf
        """When the latest complete sweep began."""
        self._valid_until = -math.inf
        self._problems_source: tuple[ProjectConfig | None, float] = None, 0
        self.project_problems: list[Problem] = []
        """The problems that belong to no declared dataset."""

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        with self._changed:
            self._is_stopped = True
            self._changed.notify_all()
        if self._thread.is_alive():
            self._thread.join()

    def catch_up(self, project: ProjectConfig, since: float, timeout: float) -> bool:
        """Whether the cache has been swept lately, and after the time `since`. If not, it waits for a sweep."""
        if not self._thread.is_alive():
            self._sweep(project, recheck_seconds=0)
            return True
        with self._changed:
            self._used_at = time.time()
            since = min(since, self._used_at)  # it may come from another machine's clock

            def is_current() -> bool:
                return self._swept_at >= since and time.time() < self._valid_until

            if not is_current():
                self._wanted_since = max(self._wanted_since, since)
                self._changed.notify_all()
            return self._changed.wait_for(is_current, timeout)

    def _run(self) -> None:
        while not self._is_stopped:
            started_at = time.time()
            try:
                self._sweep(self._projects.current(), RECHECK_SECONDS)
            except Exception as error:
                if not isinstance(error, ConfigError):  # each request logs a mistake in platform.yaml
                    _log.error("The catalog could not be brought up to date. %s", describe_error(error))
                log.stack(error)
            else:
                with self._changed:
                    self._swept_at = started_at
                    self._valid_until = time.time() + 3 * self._pause  # time for the pause and the next sweep
                    self._changed.notify_all()
            self._rest(started_at)

    def _rest(self, last_started_at: float) -> None:
        """Returns after the pause, or sooner for the result of an action. An idle server rests until it is used."""
        with self._changed:
            if time.time() > self._used_at + IDLE_SECONDS:
                last_use = self._used_at
                self._changed.wait_for(lambda: self._is_stopped or self._used_at > last_use)
            else:
                self._changed.wait_for(lambda: self._is_stopped or self._wanted_since > last_started_at, self._pause)

    def _sweep(self, project: ProjectConfig, recheck_seconds: float) -> None:
        self._pause = LOCAL_PAUSE_SECONDS if project.lake.local_path else OBJECT_STORE_PAUSE_SECONDS
        datasets, _ = project.datasets()
        finder = ProblemFinder(project)
        for start in range(0, len(datasets), MAX_PARALLEL_REQUESTS):
            if self._is_stopped:
                return
            self._cache.entries(datasets[start : start + MAX_PARALLEL_REQUESTS], finder, recheck_seconds)
        known_project, found_at = self._problems_source
        if known_project is not project or time.time() >= found_at + recheck_seconds:
            self.project_problems = finder.project_level_problems()
            self._problems_source = project, time.time()
