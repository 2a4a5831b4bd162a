"""A dataset that takes files away from a connection must be the only one that reads them."""

import posixpath
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase

from dataset_platform.config.loader.documents import Violations
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.source import FilesSource


def validate_shared_files(
    dataset_id: str, config: DatasetConfig, ids: Iterable[str], read: Callable[[str], DatasetConfig | None]
) -> Violations:
    own = config.files_source
    for name in ids if own.after != "leave" else ():
        other = read(name)
        if (
            name != dataset_id
            and other
            and other.files_source.connection == own.connection
            and _overlap(own, other.files_source)
        ):
            yield ("source", "after"), f"would take files away from {name}. Both must leave them, or read others"


def _overlap(first: FilesSource, second: FilesSource) -> bool:
    def reaches(a: FilesSource, b: FilesSource) -> bool:
        inside = posixpath.relpath(b.path or ".", a.path or ".")
        return inside == "." or (a.subfolders and not inside.startswith("..") and not excludes(a, *inside.split("/")))

    def excludes(a: FilesSource, *names: str) -> bool:
        return any(fnmatchcase(name.lower(), pattern.lower().rstrip("/")) for pattern in a.exclude for name in names)

    def covers(a: FilesSource, b: FilesSource) -> bool:
        return fnmatchcase(b.pattern.lower(), a.pattern.lower()) and not excludes(a, b.pattern)

    return (reaches(first, second) or reaches(second, first)) and (covers(first, second) or covers(second, first))
