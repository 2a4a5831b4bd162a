"""Keeps a project's parsed YAML between a server's requests, until one of its files changes."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from dataset_platform.config.environment import VARIABLE_REFERENCE
from dataset_platform.config.loader.documents import read_document
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.derived import PythonSource, QuerySource
from dataset_platform.config.models.grants import GRANTS_FILE
from dataset_platform.config.project import PLATFORM_FILE, ProjectConfig, dataset_files
from dataset_platform.storage.change_detector import ChangeDetector, folders_below

MAX_UNCHECKED_SECONDS = 5.0
"""A caller that names its datasets still checks all files if nobody has for so long."""


class ProjectCache:
    """One project's configuration, for requests that only read. Threads may share it."""

    def __init__(self, root: Path, environment: str | None = None) -> None:
        self._root = root
        self._environment = environment
        self._lock = threading.Lock()
        self._cached: _CachedProject | None = None

    def current(self, dataset_ids: Iterable[str] | None = None) -> ProjectConfig:
        """The project as its files are now. Each call checks them, so an edit applies to the very next request.

        With `dataset_ids`, an edit inside the file of a dataset that is not related to these may apply a little later.
        """
        cached = self._cached
        if cached and not cached.has_changed(dataset_ids):
            return cached.project
        with self._lock:
            if self._cached is None or self._cached.has_changed(None):  # or another thread has just read them
                self._cached = _CachedProject(self._root, self._environment)
            return self._cached.project


class _CachedProject:
    """A configuration, with the state of the files that it was read from. Ids are in lower case."""

    def __init__(self, root: Path, environment: str | None) -> None:
        started_at = time.time()
        self._checked_at = time.monotonic()
        shared = [root / PLATFORM_FILE, root / GRANTS_FILE, root / ".env", *_secret_files(root)]
        self._shared_files = ChangeDetector([*shared, *folders_below(root / "datasets")])
        self.project = ProjectConfig(root, environment)
        configs = self.project.parsed_configs()
        files = defaultdict[str, list[Path]](list)
        for path in dataset_files(root):
            files[path.stem.lower()] += [path, *_referenced_files(root, path, configs.get(path.stem))]
        self._dataset_files = {name: ChangeDetector(paths, read_since=started_at) for name, paths in files.items()}
        self._used = {
            name.lower(): [
                *config.selections,
                *(check.referenced_dataset.lower() for check in config.checks if check.references),
            ]
            for name, config in configs.items()
        }

    def has_changed(self, dataset_ids: Iterable[str] | None) -> bool:
        """A dataset's pages name its consumers, and each dataset's protection depends on its inputs."""
        now = time.monotonic()
        if self._shared_files.has_changed():
            return True
        if dataset_ids is not None and now < self._checked_at + MAX_UNCHECKED_SECONDS:
            downstream = reachable(map(str.lower, dataset_ids), consumers_by_input(self.project))
            related = reachable(downstream, self._used)
            return any(self._dataset_files[name].has_changed() for name in related if name in self._dataset_files)
        if any(detector.has_changed() for detector in self._dataset_files.values()):
            return True
        self._checked_at = now
        return False


@lru_cache(maxsize=2)
def consumers_by_input(project: ProjectConfig) -> dict[str, list[str]]:
    """The datasets that are built directly from each one. All ids are in lower case."""
    by_input = defaultdict(list)
    for dataset_id, config in project.parsed_configs().items():
        for lower_id in config.selections:
            by_input[lower_id].append(dataset_id.lower())
    return dict(by_input)


def reachable(start: Iterable[str], edges: Mapping[str, list[str]]) -> set[str]:
    """The nodes of a graph that can be reached from `start`, including those."""
    found = set(start)
    pending = list(found)
    while pending:
        new = set(edges.get(pending.pop(), ())) - found
        found |= new
        pending += new
    return found


def _secret_files(root: Path) -> Iterator[Path]:
    """The lake is opened once, with credentials that may come from files which platform.yaml names."""
    with suppress(OSError):
        references = VARIABLE_REFERENCE.finditer((root / PLATFORM_FILE).read_text("utf-8", "replace"))
        yield from (root / Path(reference["file"]).expanduser() for reference in references if reference["file"])


def _referenced_files(root: Path, path: Path, config: DatasetConfig | None) -> list[Path]:
    """The other files that a dataset's settings are read from."""
    if config is None:  # its mistake may be in the file of its query
        settings = read_document(path, path.name).data.get("source")
        names = [settings.get("sql_file")] if isinstance(settings, dict) else []
    else:
        names = [config.source.format.layout]
        if isinstance(config.source, QuerySource):
            names.append(config.source.sql_file)
        elif isinstance(config.source, PythonSource):
            names.append(config.source.function.rpartition(":")[0])
    return [root / name for name in names if isinstance(name, str) and name.isprintable()]
