"""Keeps a project's parsed YAML between a server's requests, until one of its files changes."""

import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from dataset_platform.config.environment import VARIABLE_REFERENCE
from dataset_platform.config.loader.documents import read_document
from dataset_platform.config.models.derived import PythonSource, QuerySource
from dataset_platform.config.models.grants import GRANTS_FILE
from dataset_platform.config.project import PLATFORM_FILE, ProjectConfig, dataset_files
from dataset_platform.storage.change_detector import ChangeDetector, folders_below


class ProjectCache:
    """One project's configuration, for requests that only read. Threads may share it."""

    def __init__(self, root: Path, environment: str | None = None) -> None:
        self._root = root
        self._environment = environment
        self._lock = threading.Lock()
        self._cached: tuple[ProjectConfig, list[ChangeDetector]] | None = None

    def current(self) -> ProjectConfig:
        """The project as its files are now. Each call checks them, so an edit applies to the very next request."""
        if project := self._unchanged():
            return project
        with self._lock:
            if project := self._unchanged():  # another thread has just read them
                return project
            root = self._root
            started_at = time.time()
            shared = [root / PLATFORM_FILE, root / GRANTS_FILE, root / ".env"]
            yaml_files = ChangeDetector([*shared, *folders_below(root / "datasets"), *dataset_files(root)])
            project = ProjectConfig(root, self._environment)
            self._cached = project, [yaml_files, ChangeDetector(_referenced_files(project), read_since=started_at)]
            return project

    def _unchanged(self) -> ProjectConfig | None:
        project, detectors = self._cached or (None, [])
        return None if any(detector.has_changed() for detector in detectors) else project


def _referenced_files(project: ProjectConfig) -> Iterator[Path]:
    """The other files that the configuration is read from. Finding them parses every dataset's file."""
    root = project.root
    with suppress(OSError):  # the lake is opened once, with credentials that may come from such files
        references = VARIABLE_REFERENCE.finditer((root / PLATFORM_FILE).read_text("utf-8", "replace"))
        yield from (root / Path(reference["file"]).expanduser() for reference in references if reference["file"])
    configs = project.parsed_configs()
    for path in dataset_files(root):
        config = configs.get(path.stem)
        if config is None:  # its mistake may be in the file of its query
            settings = read_document(path, path.name).data.get("source")
            names = [settings.get("sql_file")] if isinstance(settings, dict) else []
        else:
            names = [config.source.format.layout]
            if isinstance(config.source, QuerySource):
                names.append(config.source.sql_file)
            elif isinstance(config.source, PythonSource):
                names.append(config.source.function.rpartition(":")[0])
        yield from (root / name for name in names if isinstance(name, str) and name.isprintable())
