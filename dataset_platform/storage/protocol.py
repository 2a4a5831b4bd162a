"""The interface that a local folder and an object store both implement."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Protocol


@dataclass(frozen=True)
class FileInfo:
    """What a storage knows about a file without reading it."""

    size: int
    modified_at: float
    """Seconds since 1970."""
    e_tag: str | None = None
    """The object's version, for conditional writes. A local file has none."""
    is_folder: bool = False


Listing = Iterator[tuple[str, FileInfo | None]]
"""Keys, each with its `FileInfo` if the listing supplied that without a further request."""


class Lock(AbstractContextManager[Any], Protocol):
    """A lock between processes that is freed when its holder dies."""

    def acquire(self) -> object:
        """Raises `filelock.Timeout` if another process still holds the lock after the lock's timeout."""

    def release(self, force: bool = False) -> None: ...


class Storage(Protocol):
    """The primitive operations on files, from which `StoragePath` derives the others.

    A key has `/` between its parts. Failures are raised as `OSError` and its subclasses.

    `scratch` is a local folder on the same file system, for the temporary file that makes a write atomic. An object
    store ignores it, since each of its writes is atomic.
    """

    def uri(self, key: str) -> str: ...

    def local_path(self, key: str) -> Path | None:
        """The path for the operating system, or None if the file is not on this machine."""

    def deltalake_options(self) -> dict[str, str] | None:
        """The `storage_options` with which deltalake reaches this storage."""

    def polars_options(self) -> dict[str, Any] | None:
        """The `storage_options` with which Polars reaches this storage."""

    # Reading

    def stat(self, key: str) -> FileInfo: ...

    def list_folder(self, key: str) -> Listing:
        """The files and folders directly in a folder. A missing folder is empty."""

    def list_files(self, key: str, after: str | None = None) -> Listing:
        """All files below a folder, at any depth. A missing folder is empty.

        The storage may leave out the keys up to `after`, if that saves requests.
        """

    def read(self, key: str) -> tuple[bytes, str | None]:
        """The content, and its ETag if the storage has them."""

    def download(self, key: str, target: Path) -> None: ...

    # Writing

    def write(self, key: str, data: bytes) -> None:
        """Write a file whose content does not have to survive a crash."""

    def open_new(self, key: str) -> AbstractContextManager[IO[bytes]]:
        """Write a large file under a name that was never used. It is durable when the block ends."""

    def create(self, key: str, data: bytes, scratch: Path | None) -> None:
        """Write a new file atomically. Of racing callers exactly one succeeds; the others get `FileExistsError`."""

    def replace(self, key: str, data: bytes, scratch: Path | None, e_tag: str | None) -> None:
        """Write a file atomically. With an `e_tag`, raises `FileExistsError` if the file no longer has it."""

    def copy(self, key: str, target_key: str, size: int) -> None: ...

    def move_in(self, source: Path, key: str) -> None:
        """Move a scratch file into the storage, atomically."""

    def delete(self, key: str) -> None:
        """A missing file is not an error."""

    # Locking

    def lock(self, key: str, timeout: float) -> Lock: ...

    def is_locked(self, key: str) -> bool: ...
