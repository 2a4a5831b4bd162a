"""`StoragePath`, the way in which all other packages name and use the files of the lake."""

from __future__ import annotations

import posixpath
import shutil
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import IO

from dataset_platform.storage.folder import FolderStorage, sync_to_disk
from dataset_platform.storage.object_store import open_object_storage
from dataset_platform.storage.protocol import FileInfo, Listing, Lock, Storage
from dataset_platform.storage.read_only import ReadOnlyStorage


@dataclass(frozen=True)
class StoragePath:
    """A file or folder in a `Storage`. Methods that share a name with those of `pathlib.Path` mean the same.

    It is deliberately not `os.PathLike`, so mypy rejects code that hands it to the operating system or to a library.
    Use `local_path` or `local_copy` for that.
    """

    storage: Storage
    key: str
    listed: FileInfo | None = field(default=None, compare=False, repr=False)
    """What an object store's listing said about the file. It saves requests, and pins the version that was listed."""

    @staticmethod
    def local(path: Path) -> StoragePath:
        return StoragePath(FolderStorage(), str(path))

    @staticmethod
    def from_url(url: str, settings: Mapping[str, str]) -> StoragePath:
        """`url` is `s3://bucket/prefix` or `az://container/prefix`, and `settings` are the `storage_options`."""
        scheme, _, rest = url.partition("://")
        bucket, _, prefix = rest.partition("/")
        key = "/".join(PurePosixPath(prefix.strip("/")).parts)
        return StoragePath(open_object_storage(f"{scheme}://{bucket}", settings), key)

    def read_only(self) -> StoragePath:
        """The same place. Nothing can be written or locked through it, or through any path that comes from it."""
        return self if self.is_read_only else StoragePath(ReadOnlyStorage(self.storage), self.key)

    @property
    def is_read_only(self) -> bool:
        return isinstance(self.storage, ReadOnlyStorage)

    # Names

    def __truediv__(self, name: str) -> StoragePath:
        return StoragePath(self.storage, str(PurePosixPath(self.key, name)))

    def __lt__(self, other: StoragePath) -> bool:
        return self.key < other.key

    def __str__(self) -> str:
        return str(self.local_path or self.as_uri())

    @property
    def name(self) -> str:
        return posixpath.basename(self.key)

    @property
    def stem(self) -> str:
        return posixpath.splitext(self.name)[0]

    @property
    def suffix(self) -> str:
        return posixpath.splitext(self.name)[1]

    @property
    def parent(self) -> StoragePath:
        return StoragePath(self.storage, posixpath.dirname(self.key))

    def with_name(self, name: str) -> StoragePath:
        return self.parent / name

    def with_suffix(self, suffix: str) -> StoragePath:
        return self.with_name(self.stem + suffix)

    def relative_to(self, folder: StoragePath) -> str:
        return str(PurePosixPath(self.key).relative_to(folder.key))

    def as_uri(self) -> str:
        return self.storage.uri(self.key)

    @property
    def local_path(self) -> Path | None:
        """The path for the operating system, or None in an object store."""
        return self.storage.local_path(self.key)

    # Reading

    def stat(self) -> FileInfo:
        return self.listed or self.storage.stat(self.key)

    def is_file(self) -> bool:
        try:
            return not self.stat().is_folder
        except (FileNotFoundError, NotADirectoryError):
            return False

    def is_dir(self) -> bool:
        if self.local_path:
            return self.local_path.is_dir()
        return self.listed.is_folder if self.listed else self._has_files()

    def exists(self) -> bool:
        return self.is_file() or self.is_dir()

    def glob(self, pattern: str) -> Iterator[StoragePath]:
        """The files and folders that match a relative pattern without `**`. A missing folder is empty."""
        first_part, _, rest = pattern.partition("/")
        for child in self._paths(self.storage.list_folder(self.key)):
            if not fnmatchcase(child.name, first_part):
                continue
            is_listed_folder = child.listed is not None and child.listed.is_folder
            if rest:
                yield from child.glob(rest)
            elif not is_listed_folder or child._has_files():  # some object stores keep listing an emptied folder
                yield child

    def list_files(self, after: str | None = None) -> Iterator[StoragePath]:
        """All files below this folder, at any depth. Those with names up to `after` may be left out."""
        return self._paths(self.storage.list_files(self.key, f"{self.key}/{after}" if after else None))

    def read_bytes(self) -> bytes:
        content, _ = self.storage.read(self.key)
        return content

    def read_text(self) -> str:
        return self.read_bytes().decode()

    def local_copy(self, scratch: Path) -> Path:
        """The file itself if it is local. Otherwise a download of the same name, in a new folder below `scratch`."""
        if self.local_path:
            return self.local_path
        folder = scratch / f"fetched-{uuid.uuid4().hex}"
        folder.mkdir()
        self.storage.download(self.key, folder / self.name)
        return folder / self.name

    # Writing

    def mkdir(self) -> None:
        """Make the folder and its parents, unless they exist. An object store has no empty folders."""
        self._require_writable()
        if self.local_path:
            self.local_path.mkdir(parents=True, exist_ok=True)

    def write_bytes(self, data: bytes) -> None:
        """A crash can leave a part of the file. Use `write_atomically` where that matters."""
        self.storage.write(self.key, data)

    def touch(self) -> None:
        """Write an empty marker file."""
        self.write_bytes(b"")

    def open_new(self) -> AbstractContextManager[IO[bytes]]:
        """Write a large file under a name that was never used. It is durable when the block ends."""
        return self.storage.open_new(self.key)

    def create(self, data: bytes, scratch: Scratch = None) -> None:
        """Write a new file atomically. Of racing callers exactly one succeeds; the others get `FileExistsError`."""
        self.storage.create(self.key, data, _local_folder(scratch))

    def write_atomically(self, data: bytes, scratch: Scratch = None) -> None:
        """Readers see the old content or the new one, never a part."""
        self.storage.replace(self.key, data, _local_folder(scratch), e_tag=None)

    def write_if_unchanged(self, data: bytes) -> None:
        """Like `write_atomically`, but an object store raises `FileExistsError` if the listed file changed."""
        self.storage.replace(self.key, data, None, self._listed_e_tag)

    def update(self, change: Callable[[bytes | None], bytes], scratch: Scratch, lock: StoragePath) -> None:
        """Read, change and write a small file without losing a concurrent update.

        A folder takes the lock. An object store compares the ETag instead, and may then call `change` again.
        """
        if not self.has_expiring_locks:
            with lock.lock():
                self.write_atomically(change(self.read_bytes() if self.is_file() else None), scratch)
            return
        while True:
            try:
                stored, e_tag = self.storage.read(self.key)
            except FileNotFoundError:
                stored, e_tag = None, None
            with suppress(FileExistsError):
                self._put_if_unchanged(change(stored), e_tag)
                return

    def copy_to(self, target: StoragePath) -> None:
        """`target` is local or in the same storage."""
        target._require_writable()
        if target.storage == self.storage:
            self.storage.copy(self.key, target.key, self.stat().size)
        else:
            assert target.local_path, "Files cannot be copied from one object store to another."
            self.storage.download(self.key, target.local_path)

    def move_from(self, source: Path) -> None:
        """Move a scratch file here, atomically."""
        self.storage.move_in(source, self.key)

    def move_from_if_unchanged(self, source: Path) -> None:
        """Like `move_from`, but an object store raises `FileExistsError` if the file changed since its listing.

        There, a path that did not come from a listing must not exist yet. A folder relies on the caller's lock.
        """
        if not self.has_expiring_locks:
            self.move_from(source)
            return
        try:
            self._put_if_unchanged(source.read_bytes(), self._listed_e_tag)
        finally:
            source.unlink()

    def sync(self) -> None:
        """Make this file, or the list of names in this folder, survive a power cut. An object always does."""
        if self.local_path:
            sync_to_disk(self.local_path)

    def unlink(self) -> None:
        """Delete the file, if it exists."""
        self.storage.delete(self.key)

    def remove_folder(self) -> None:
        """Delete the folder with everything in it, if it exists."""
        self._require_writable()
        if self.local_path:
            shutil.rmtree(self.local_path, ignore_errors=True)
            return
        for path in list(self.list_files()):
            path.unlink()

    # Locking

    @property
    def has_expiring_locks(self) -> bool:
        """True in an object store, where a live process can lose its lock unawares, and its requests arrive late."""
        return self.local_path is None

    def lock(self, timeout: float = -1) -> Lock:
        """A lock on this file. Acquiring it raises `filelock.Timeout` after `timeout` seconds, or with -1 never."""
        return self.storage.lock(self.key, timeout)

    def is_locked(self) -> bool:
        return self.storage.is_locked(self.key)

    @property
    def _listed_e_tag(self) -> str | None:
        return self.listed.e_tag if self.listed else None

    def _require_writable(self) -> None:
        """For the writes that go to the operating system, not through the storage."""
        if isinstance(self.storage, ReadOnlyStorage):
            self.storage.refuse()

    def _put_if_unchanged(self, data: bytes, e_tag: str | None) -> None:
        """Raises `FileExistsError` unless the object still has that ETag or, without one, does not exist."""
        if e_tag:
            self.storage.replace(self.key, data, None, e_tag)
        else:
            self.create(data)

    def _has_files(self) -> bool:
        return next(self.list_files(), None) is not None

    def _paths(self, listing: Listing) -> Iterator[StoragePath]:
        return (StoragePath(self.storage, key, info) for key, info in listing)


Scratch = StoragePath | Path | None
"""The folder for an atomic write's temporary file, which a crash can leave behind. By default the target's own."""


def _local_folder(scratch: Scratch) -> Path | None:
    return scratch.local_path if isinstance(scratch, StoragePath) else scratch
