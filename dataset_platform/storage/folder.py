"""Storage in a local folder. Hard links and renames make writes atomic, and the operating system holds the locks."""

import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from filelock import FileLock, Timeout

from dataset_platform.storage.protocol import FileInfo, Listing, Lock


@dataclass(frozen=True)
class FolderStorage:
    """The local file system as a `Storage`. A key is a file's path."""

    def uri(self, key: str) -> str:
        return Path(key).as_uri()

    def local_path(self, key: str) -> Path:
        return Path(key)

    def deltalake_options(self) -> None:
        return None

    def polars_options(self) -> None:
        return None

    def stat(self, key: str) -> FileInfo:
        status = Path(key).stat()
        return FileInfo(status.st_size, status.st_mtime, is_folder=stat.S_ISDIR(status.st_mode))

    def list_folder(self, key: str) -> Listing:
        try:
            entries = list(os.scandir(key))
        except (FileNotFoundError, NotADirectoryError, PermissionError):  # as in `Path.glob`
            return
        yield from ((entry.path, None) for entry in entries)

    def list_files(self, key: str, after: str | None = None) -> Listing:
        try:
            entries = list(os.scandir(key))
        except (FileNotFoundError, NotADirectoryError):
            return
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from self.list_files(entry.path)
            elif entry.is_file():
                yield entry.path, None

    def read(self, key: str) -> tuple[bytes, None]:
        return Path(key).read_bytes(), None

    def download(self, key: str, target: Path) -> None:
        shutil.copyfile(key, target)

    def write(self, key: str, data: bytes) -> None:
        Path(key).write_bytes(data)

    @contextmanager
    def open_new(self, key: str) -> Iterator[IO[bytes]]:
        with Path(key).open("xb") as file:
            yield file
        sync_to_disk(Path(key))

    def create(self, key: str, data: bytes, scratch: Path | None) -> None:
        target = Path(key)
        with _temporary_file(data, target, scratch) as temporary:
            os.link(temporary, target)  # unlike a rename, a link fails if the target exists
        sync_to_disk(target.parent)

    def replace(self, key: str, data: bytes, scratch: Path | None, e_tag: str | None) -> None:
        with _temporary_file(data, Path(key), scratch) as temporary:
            temporary.replace(key)

    def copy(self, key: str, target_key: str, size: int) -> None:
        shutil.copyfile(key, target_key)

    def move_in(self, source: Path, key: str) -> None:
        source.replace(key)

    def delete(self, key: str) -> None:
        Path(key).unlink(missing_ok=True)

    def lock(self, key: str, timeout: float) -> Lock:
        return FileLock(key, timeout=timeout)

    def is_locked(self, key: str) -> bool:
        try:
            with FileLock(key, timeout=0):
                return False
        except Timeout:
            return True


def sync_to_disk(path: Path | str) -> None:
    """Flush a local file, or the list of names in a local folder."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _temporary_file(data: bytes, target: Path, scratch: Path | None) -> Iterator[Path]:
    """A flushed file with the data, ready to be linked or renamed to `target`, whose folder then exists."""
    if scratch is None:
        scratch = target.parent
        scratch.mkdir(parents=True, exist_ok=True)
    temporary = scratch / f"{uuid.uuid4().hex}.tmp"
    try:
        temporary.write_bytes(data)
        sync_to_disk(temporary)
        target.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
    finally:
        temporary.unlink(missing_ok=True)
