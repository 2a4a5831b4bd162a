"""The files that were loaded, kept by hash so that they can be read again under other settings.

In an object store, a name also holds the load and the version that it meant to commit. So no name is used twice, and
the late delete of a paused clean-up cannot hit a later load's copy of the same bytes. A folder's lock never runs out.
"""

import re
import shutil
import uuid
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from dataset_platform.storage.moving import move_as_new_folder, move_file
from dataset_platform.storage.object_path import ObjectPath
from dataset_platform.store.durable import Conflict, rewrite_file, sync
from dataset_platform.store.ledger.ledger import Ledger

ORIGINALS_FOLDER = "_originals"
FLUSHERS = 8
"""A disk flushes several files in about the time of one."""
REMAINDER_SUFFIX = ".zip"
"""The ending of what is left of an original once rows were erased from it. See readers/internal_formats.py."""
_NAME = re.compile(r"(?P<sha256>[0-9a-f]{64})(-[\w-]+)?(\.zip)?")


class StagedOriginals:
    """Originals that wait in a load's scratch folder for its commit, under their hashes, and are flushed meanwhile."""

    def __init__(self, scratch: Path) -> None:
        self._scratch, self._folder = scratch, scratch / uuid.uuid4().hex
        self._flushes: dict[str, Future[None]] = {}
        self._writing: list[Future[None]] = []
        self._remainders: set[str] = set()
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

    def add_contents(self, files: Mapping[str, bytes]) -> None:
        new = {sha256: data for sha256, data in files.items() if sha256 not in self._flushes}
        if new:
            wait(self._writing)  # one group at a time, which bounds the memory
            self._writing = [self._flushers.submit(self._write, new)]
            self._flushes |= dict.fromkeys(new, self._writing[0])

    def keep_remainder(self, sha256: str, remainder: Path) -> None:
        """Put a scratch file in the place of a copy that has rows of erased people."""
        self._flushes[sha256].result()
        sync(remainder)
        (self._folder / sha256).unlink(missing_ok=True)
        remainder.replace(self._folder / f"{sha256}{REMAINDER_SUFFIX}")
        self._remainders.add(sha256)

    def publish(self, table_folder: Path, hashes: set[str], load_id: str, version: int) -> None:
        if wanted := hashes & self._flushes.keys():
            for flush in {self._flushes.pop(sha256) for sha256 in wanted}:
                flush.result()
            folder = table_folder / ORIGINALS_FOLDER
            if self._flushes or not move_as_new_folder(self._folder, folder):
                folder.mkdir(exist_ok=True)
                for sha256 in wanted:
                    name = _unique_name(sha256, load_id, version) if isinstance(folder, ObjectPath) else sha256
                    ending = REMAINDER_SUFFIX if sha256 in self._remainders else ""
                    move_file(self._folder / f"{sha256}{ending}", folder / f"{name}{ending}")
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


def list_originals(table_folder: Path) -> list[tuple[str, Path]]:
    """Each with its hash. For one hash, the latest load's comes first, and a whole file before a remainder."""
    paths = sorted(
        (table_folder / ORIGINALS_FOLDER).glob("*"), key=lambda path: (path.stem, not path.suffix), reverse=True
    )
    return [(match["sha256"], path) for path in paths if (match := _NAME.fullmatch(path.name))]


def complete_originals(table_folder: Path) -> dict[str, Path]:
    return {sha256: path for sha256, path in reversed(list_originals(table_folder)) if path.suffix != REMAINDER_SUFFIX}


def originals_of_load(table_folder: Path, load_id: str) -> list[Path]:
    """Empty in a folder, where loads share their originals."""
    return (
        list((table_folder / ORIGINALS_FOLDER).glob(f"*-{load_id}-*")) if isinstance(table_folder, ObjectPath) else []
    )


def unused_originals(ledger: Ledger) -> list[Path]:
    """Those that no load has committed, and those whose bytes a later load has kept again."""
    if not (stored := list_originals(ledger.folder.parent)):
        return []
    entries = ledger.entries().filter(pl.col("batch").is_not_null()).select("sha256", "load_id", "version").collect()
    committed = {*entries["sha256"], *(_unique_name(*entry) for entry in entries.iter_rows())}
    kept = {sha256: path.stem for sha256, path in reversed(stored) if path.stem in committed}
    return [path for sha256, path in stored if path.stem != kept.get(sha256)]


def replace_by_remainder(listed: Path, remainder: Path) -> None:
    """Put a scratch file in the place of an original. Raises Conflict if another erasure has rewritten that."""
    target = listed.with_suffix(REMAINDER_SUFFIX)
    if listed.suffix == REMAINDER_SUFFIX:
        rewrite_file(listed, remainder)
    elif not isinstance(target, ObjectPath):
        remainder.replace(target)
        listed.unlink()
    else:
        try:
            target.put_if(remainder.read_bytes(), None)
        except FileExistsError:
            listed.unlink()  # the other erasure's remainder stands for it, and the next attempt searches that
            raise Conflict from None
        listed.unlink()


def _unique_name(sha256: str, load_id: str, version: int) -> str:
    return f"{sha256}-{load_id}-v{version}"
