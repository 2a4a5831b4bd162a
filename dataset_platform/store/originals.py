"""The files that were loaded, kept by hash so that they can be read again under other settings."""

import os
import shutil
import uuid
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import count
from pathlib import Path

from dataset_platform.storage.moving import move_file
from dataset_platform.store.durable import sync

FOLDER = "_originals"
FLUSHERS = 8
"""A disk flushes several files in about the time of one."""
REMAINDER = ".zip"
"""The ending of what is left of an original once rows were erased from it. See readers/remainder.py."""


class Staging:
    """Originals that wait in a load's scratch folder for its commit, and are flushed meanwhile."""

    def __init__(self, scratch: Path) -> None:
        self._scratch, self._folder = scratch, scratch / uuid.uuid4().hex
        self._numbers = count()
        self._kept: dict[str, Path] = {}
        self._flushes: list[Future[None]] = []
        self._flushers = ThreadPoolExecutor(FLUSHERS)

    def copy(self, sources: Mapping[str, Path]) -> dict[str, Path]:
        """Both go by hash."""
        if sources:
            self._folder.mkdir(exist_ok=True)
        own, copies = f"{self._scratch}{os.sep}", {}
        for sha256, source in sources.items():
            copies[sha256] = target = self._folder / f"{next(self._numbers)}"
            if str(source).startswith(own):  # a download or a pull, which nobody else will change
                target.hardlink_to(source)
            else:
                shutil.copyfile(source, target)
        paths = list(copies.values())
        self._flushes += [
            self._flushers.submit(_sync_all, paths[n::FLUSHERS]) for n in range(min(FLUSHERS, len(paths)))
        ]
        return copies

    def keep(self, copies: Mapping[str, Path]) -> None:
        """Once their sources have proved unchanged."""
        self._kept |= copies

    def publish(self, table_folder: Path, hashes: set[str]) -> None:
        for flush in self._flushes:
            flush.result()
        if wanted := hashes & self._kept.keys():
            (folder := table_folder / FOLDER).mkdir(exist_ok=True)
            for sha256 in wanted:
                move_file(self._kept.pop(sha256), folder / sha256)
            sync(folder)


def _sync_all(paths: list[Path]) -> None:
    for path in paths:
        sync(path)


def originals(table_folder: Path) -> list[tuple[str, Path]]:
    return [(path.name.removesuffix(REMAINDER), path) for path in sorted((table_folder / FOLDER).glob("*"))]


def original(table_folder: Path, sha256: str) -> Path | None:
    """If it is kept whole."""
    path = table_folder / FOLDER / sha256
    return path if path.is_file() else None
