"""The files that were loaded, kept by hash so that they can be read again under other settings."""

import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from dataset_platform.storage.moving import move_file
from dataset_platform.store.durable import sync

FOLDER = "_originals"
FLUSHERS = 8
"""A disk flushes several files in about the time of one."""
REMAINDER = ".zip"
"""The ending of what is left of an original once rows were erased from it. See readers/remainder.py."""
Source = tuple[str, Path]
"""A file with its hash."""


class Staging:
    """Originals that wait in a load's scratch folder for its commit, and are flushed meanwhile."""

    def __init__(self, scratch: Path) -> None:
        self._scratch, self._folder = scratch, scratch / uuid.uuid4().hex
        self._numbers = count()
        self._copies: dict[Source, Path] = {}
        self._kept: dict[str, Source] = {}
        self._flushes: dict[Source, Future[None]] = {}
        self._flushers = ThreadPoolExecutor(FLUSHERS)

    @contextmanager
    def copying(self, sources: Mapping[str, Path]) -> Iterator[Future[None]]:
        """By hash, while the caller reads them. If either fails, the copies make room for those of other files."""
        new = {each: self._folder / str(next(self._numbers)) for each in sources.items() if each not in self._copies}
        try:
            with ThreadPoolExecutor(1) as copier:
                yield (copy := copier.submit(self._copy, new))
            if not copy.exception():
                self._copies |= new
                new = {}
        finally:
            for path in new.values():
                path.unlink(missing_ok=True)

    def keep(self, sources: Mapping[str, Path]) -> None:
        """Once they have been copied and have then proved unchanged."""
        self._kept |= {source[0]: source for source in sources.items()}

    def publish(self, table_folder: Path, hashes: set[str]) -> None:
        if wanted := [self._kept.pop(sha256) for sha256 in hashes & self._kept.keys()]:
            for flush in {self._flushes[source] for source in wanted}:
                flush.result()
            (folder := table_folder / FOLDER).mkdir(exist_ok=True)
            for source in wanted:
                move_file(self._copies.pop(source), folder / source[0])
            sync(folder)

    def _copy(self, targets: dict[Source, Path]) -> None:
        own, sources = f"{self._scratch}{os.sep}", list(targets)
        if targets:
            self._folder.mkdir(exist_ok=True)
        for (_, path), target in targets.items():
            if str(path).startswith(own):  # a download or a pull, which nobody else will change
                target.hardlink_to(path)
            else:
                shutil.copyfile(path, target)
        for share in filter(None, (sources[n::FLUSHERS] for n in range(FLUSHERS))):
            self._flushes |= dict.fromkeys(share, self._flushers.submit(_sync_all, [*map(targets.__getitem__, share)]))


def _sync_all(paths: list[Path]) -> None:
    for path in paths:
        sync(path)


def originals(table_folder: Path) -> list[tuple[str, Path]]:
    return [(path.name.removesuffix(REMAINDER), path) for path in sorted((table_folder / FOLDER).glob("*"))]


def original(table_folder: Path, sha256: str) -> Path | None:
    """If it is kept whole."""
    path = table_folder / FOLDER / sha256
    return path if path.is_file() else None
