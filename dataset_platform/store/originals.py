"""Copies of the loaded files, kept by hash in `_originals/` so that a reload can read them under other settings.

In an object store, the name also holds the load and the version that it meant to commit. So no name is used twice, and
the late delete of a paused vacuum cannot hit a later load's copy of the same bytes.

After an erasure, an original is replaced by its *remainder*: the cells of the rows that were not erased.
"""

import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from dataset_platform.storage.folder import sync_to_disk
from dataset_platform.storage.path import StoragePath
from dataset_platform.store.delta.delta_log import CommitConflict
from dataset_platform.store.ledger.ledger import Ledger

ORIGINALS_FOLDER = "_originals"
REMAINDER_SUFFIX = ".zip"
SYNC_THREADS = 8
"""A disk flushes several files in about the time of one."""
_ORIGINAL_NAME = re.compile(r"(?P<sha256>[0-9a-f]{64})(-[\w-]+)?(\.zip)?")


class StagedOriginals:
    """The originals of a pending commit. They wait in its scratch folder, and are flushed to disk in the background."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._folder = scratch / uuid.uuid4().hex
        self._syncs: dict[str, Future[None]] = {}
        """For each staged hash, the task after which its file is on disk."""
        self._latest_write: Future[None] | None = None
        self._remainder_hashes: set[str] = set()
        self._executor = ThreadPoolExecutor(SYNC_THREADS)

    @contextmanager
    def copying(self, source: Path, get_sha256: Callable[[], str]) -> Iterator[Callable[[], object]]:
        """Stage a file in the background while the caller parses it. Its hash may still be in the making.

        Yields a function that waits for the copy. Call it before checking that the source is unchanged.
        """
        if self._syncs and get_sha256() in self._syncs:
            yield lambda: None
            return
        copy_path = self._scratch / uuid.uuid4().hex
        try:
            with ThreadPoolExecutor(1) as copier:
                copy = copier.submit(self._copy, source, copy_path, get_sha256)
                yield copy.result
            self._syncs[get_sha256()] = copy.result()
        except BaseException:
            copy_path.unlink(missing_ok=True)
            (self._folder / get_sha256()).unlink(missing_ok=True)
            raise

    def add_contents(self, contents: Mapping[str, bytes]) -> None:
        """Stage a group of small files that are in memory, by hash."""
        new_contents = {sha256: data for sha256, data in contents.items() if sha256 not in self._syncs}
        if not new_contents:
            return
        if self._latest_write:
            wait([self._latest_write])  # one group at a time, which bounds the memory
        self._latest_write = self._executor.submit(self._write, new_contents)
        self._syncs |= dict.fromkeys(new_contents, self._latest_write)

    def keep_remainder(self, sha256: str, remainder: Path) -> None:
        """Replace a staged file that has rows of erased people by its remainder, which is a scratch file."""
        self._syncs[sha256].result()
        sync_to_disk(remainder)
        (self._folder / sha256).unlink(missing_ok=True)
        remainder.replace(self._folder / f"{sha256}{REMAINDER_SUFFIX}")
        self._remainder_hashes.add(sha256)

    def publish(self, table_folder: StoragePath, hashes: set[str], load_id: str, version: int) -> None:
        """Move the staged files with these hashes into the table's folder, just before the commit."""
        wanted = hashes & self._syncs.keys()
        if not wanted:
            return
        for task in {self._syncs.pop(sha256) for sha256 in wanted}:
            task.result()
        folder = table_folder / ORIGINALS_FOLDER
        if self._syncs or not self._try_moving_all(folder):
            folder.mkdir()
            for sha256 in wanted:
                name = _unique_name(sha256, load_id, version) if folder.has_expiring_locks else sha256
                suffix = REMAINDER_SUFFIX if sha256 in self._remainder_hashes else ""
                (folder / f"{name}{suffix}").move_from(self._folder / f"{sha256}{suffix}")
        folder.sync()

    def _try_moving_all(self, folder: StoragePath) -> bool:
        """One rename does it if the target is a local folder that has no files yet."""
        if not folder.local_path:
            return False
        try:
            self._folder.rename(folder.local_path)
        except OSError:
            return False
        return True

    def _copy(self, source: Path, copy_path: Path, get_sha256: Callable[[], str]) -> Future[None]:
        if source.is_relative_to(self._scratch):  # a download or a pull, which nobody else will change
            copy_path.hardlink_to(source)
        else:
            shutil.copyfile(source, copy_path)
        self._folder.mkdir(exist_ok=True)
        return self._executor.submit(sync_to_disk, copy_path.rename(self._folder / get_sha256()))

    def _write(self, contents: Mapping[str, bytes]) -> None:
        self._folder.mkdir(exist_ok=True)
        paths = [f"{self._folder}/{sha256}" for sha256 in contents]
        for path, data in zip(paths, contents.values(), strict=True):
            _write_new_file(path, data)
        shares = [paths[start::SYNC_THREADS] for start in range(min(SYNC_THREADS, len(paths)))]
        with ThreadPoolExecutor(SYNC_THREADS) as executor:  # only now, since each flush stalls all writing
            for task in [executor.submit(_sync_all, share) for share in shares]:
                task.result()


def list_originals(table_folder: StoragePath) -> list[tuple[str, StoragePath]]:
    """Pairs of hash and path. For one hash, the latest load's comes first, and a complete file before a remainder."""
    paths = sorted(
        (table_folder / ORIGINALS_FOLDER).glob("*"), key=lambda path: (path.stem, not path.suffix), reverse=True
    )
    return [(match["sha256"], path) for path in paths if (match := _ORIGINAL_NAME.fullmatch(path.name))]


def complete_originals(table_folder: StoragePath) -> dict[str, StoragePath]:
    """The latest original of each hash, without remainders."""
    return {sha256: path for sha256, path in reversed(list_originals(table_folder)) if path.suffix != REMAINDER_SUFFIX}


def originals_of_load(table_folder: StoragePath, load_id: str) -> list[StoragePath]:
    """Empty in a local folder, where loads share their originals."""
    if not table_folder.has_expiring_locks:
        return []
    return list((table_folder / ORIGINALS_FOLDER).glob(f"*-{load_id}-*"))


def unused_originals(ledger: Ledger) -> list[StoragePath]:
    """The originals that no load has committed, and those of which a later load has kept another copy."""
    stored = list_originals(ledger.table_folder)
    if not stored:
        return []
    entries = ledger.entries().filter(pl.col("batch").is_not_null()).select("sha256", "load_id", "version").collect()
    committed_names = {*entries["sha256"], *(_unique_name(*entry) for entry in entries.iter_rows())}
    latest_names = {sha256: path.stem for sha256, path in reversed(stored) if path.stem in committed_names}
    return [path for sha256, path in stored if path.stem != latest_names.get(sha256)]


def replace_by_remainder(original: StoragePath, remainder: Path) -> None:
    """Replace an original from `list_originals` by a scratch file. Raises `CommitConflict` if another erasure won."""
    if original.suffix == REMAINDER_SUFFIX:
        rewrite_listed_file(original, remainder)
        return
    try:
        original.with_suffix(REMAINDER_SUFFIX).move_from_if_unchanged(remainder)
    except FileExistsError:
        original.unlink()  # the other erasure's remainder replaces it, and the next attempt searches that
        raise CommitConflict from None
    original.unlink()


def rewrite_listed_file(listed: StoragePath, rewritten: Path) -> None:
    """Move a scratch file over an original or a quarantine file. Raises `CommitConflict` if that changed meanwhile."""
    try:
        listed.move_from_if_unchanged(rewritten)
    except FileExistsError:
        raise CommitConflict from None


def _unique_name(sha256: str, load_id: str, version: int) -> str:
    return f"{sha256}-{load_id}-v{version}"


def _write_new_file(path: str, data: bytes) -> None:
    """With a third of the system calls of `Path.write_bytes`, each of which has to wait for the GIL again."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
    try:
        while data:
            data = data[os.write(descriptor, data) :]
    finally:
        os.close(descriptor)


def _sync_all(paths: list[str]) -> None:
    for path in paths:
        sync_to_disk(path)
