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
FLUSHERS = 4
"""A disk flushes several files in about the time of one."""
REMAINDER = ".zip"
"""The ending of what is left of an original once rows were erased from it. See readers/remainder.py."""


class Staging:
    """Originals that wait in a load's scratch folder for its commit, and are flushed meanwhile."""

    def __init__(self, scratch: Path) -> None:
        self._scratch, self._folder = scratch, scratch / uuid.uuid4().hex
        self._numbers = count()
        self._copies: dict[tuple[str, Path], Path] = {}
        self._kept: dict[str, Path] = {}
        self._flushes: list[Future[None]] = []
        self._flushers = ThreadPoolExecutor(FLUSHERS)

    @contextmanager
    def copying(self, sources: Mapping[str, Path]) -> Iterator[Future[None]]:
        """By hash, while the caller reads them."""
        with ThreadPoolExecutor(1) as copier:
            yield copier.submit(self._copy, [source for source in sources.items() if source not in self._copies])

    def keep(self, sources: Mapping[str, Path]) -> None:
        """Once they have been copied and have then proved unchanged."""
        self._kept |= {sha256: self._copies[sha256, source] for sha256, source in sources.items()}

    def publish(self, table_folder: Path, hashes: set[str]) -> None:
        for flush in self._flushes:
            flush.result()
        if wanted := hashes & self._kept.keys():
            (folder := table_folder / FOLDER).mkdir(exist_ok=True)
            for sha256 in wanted:
                move_file(self._kept.pop(sha256), folder / sha256)
            sync(folder)

    def _copy(self, sources: list[tuple[str, Path]]) -> None:
        own, copies = f"{self._scratch}{os.sep}", {}
        if sources:
            self._folder.mkdir(exist_ok=True)
        for sha256, source in sources:
            copies[sha256, source] = target = self._folder / str(next(self._numbers))
            if str(source).startswith(own):  # a download or a pull, which nobody else will change
                target.hardlink_to(source)
            else:
                shutil.copyfile(source, target)
        shares = ([*copies.values()][n::FLUSHERS] for n in range(min(FLUSHERS, len(copies))))
        self._flushes += [self._flushers.submit(_sync_all, share) for share in shares]
        self._copies |= copies


def _sync_all(paths: list[Path]) -> None:
    for path in paths:
        sync(path)


def originals(table_folder: Path) -> list[tuple[str, Path]]:
    return [(path.name.removesuffix(REMAINDER), path) for path in sorted((table_folder / FOLDER).glob("*"))]


def original(table_folder: Path, sha256: str) -> Path | None:
    """If it is kept whole."""
    path = table_folder / FOLDER / sha256
    return path if path.is_file() else None
