"""The files that were loaded, kept by hash so that they can be read again under other settings."""

import shutil
import uuid
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path

from dataset_platform.storage.moving import move_as_new_folder, move_file
from dataset_platform.store.durable import sync

FOLDER = "_originals"
FLUSHERS = 8
"""A disk flushes several files in about the time of one."""
REMAINDER = ".zip"
"""The ending of what is left of an original once rows were erased from it. See readers/remainder.py."""


class Staging:
    """Originals that wait in a load's scratch folder for its commit, under their hashes, and are flushed meanwhile."""

    def __init__(self, scratch: Path) -> None:
        self._scratch, self._folder = scratch, scratch / uuid.uuid4().hex
        self._flushes: dict[str, Future[None]] = {}
        self._writing: list[Future[None]] = []
        self._flushers = ThreadPoolExecutor(FLUSHERS)

    @contextmanager
    def copying(self, sha256: str, source: Path) -> Iterator[Callable[[], object]]:
        """While the caller reads the file, who then waits for the copy and makes sure that the file is unchanged."""
        if sha256 in self._flushes:
            yield lambda: None
            return
        try:
            with ThreadPoolExecutor(1) as copier:
                yield (copy := copier.submit(self._copy, source, self._folder / sha256)).result
            self._flushes[sha256] = copy.result()
        except BaseException:
            (self._folder / sha256).unlink(missing_ok=True)
            raise

    def put(self, files: Mapping[str, bytes]) -> None:
        new = {sha256: data for sha256, data in files.items() if sha256 not in self._flushes}
        if new:
            wait(self._writing)  # one group at a time, which bounds the memory
            self._writing = [self._flushers.submit(self._write, new)]
            self._flushes |= dict.fromkeys(new, self._writing[0])

    def publish(self, table_folder: Path, hashes: set[str]) -> None:
        if wanted := hashes & self._flushes.keys():
            for flush in {self._flushes.pop(sha256) for sha256 in wanted}:
                flush.result()
            folder = table_folder / FOLDER
            if self._flushes or not move_as_new_folder(self._folder, folder):
                folder.mkdir(exist_ok=True)
                for sha256 in wanted:
                    move_file(self._folder / sha256, folder / sha256)
            sync(folder)

    def _copy(self, source: Path, target: Path) -> Future[None]:
        self._folder.mkdir(exist_ok=True)
        if source.is_relative_to(self._scratch):  # a download or a pull, which nobody else will change
            target.hardlink_to(source)
        else:
            shutil.copyfile(source, target)
        return self._flushers.submit(sync, target)

    def _write(self, files: Mapping[str, bytes]) -> None:
        self._folder.mkdir(exist_ok=True)
        paths = [self._folder / sha256 for sha256 in files]
        for path, data in zip(paths, files.values(), strict=True):
            path.write_bytes(data)
        with ThreadPoolExecutor(FLUSHERS) as flushers:  # only now, since each flush stops all writing
            list(flushers.map(_sync_all, filter(None, (paths[n::FLUSHERS] for n in range(FLUSHERS)))))


def _sync_all(paths: list[Path]) -> None:
    for path in paths:
        sync(path)


def originals(table_folder: Path) -> list[tuple[str, Path]]:
    return [(path.name.removesuffix(REMAINDER), path) for path in sorted((table_folder / FOLDER).glob("*"))]


def original(table_folder: Path, sha256: str) -> Path | None:
    """If it is kept whole."""
    path = table_folder / FOLDER / sha256
    return path if path.is_file() else None
