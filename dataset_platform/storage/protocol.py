"""The interface that a local folder and an object store both implement."""

from collections.abc import Callable, Iterator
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
    """The object's version, for conditional writes. A folder has none."""
    is_folder: bool = False


Listing = Iterator[tuple[str, FileInfo | None]]
"""Keys, each with its `FileInfo` if the listing supplied that without a further request."""


class Lock(AbstractContextManager[Any], Protocol):
    """A lock between processes that is freed when its holder dies."""

    def acquire(self) -> object:
        """Raises `filelock.Timeout` if another process still holds the lock after the lock's timeout."""

    def release(self, force: bool = False) -> None: ...


class Storage(Protocol):
    """Files addressed by keys with `/` between their parts. Failures are raised as `OSError` and its subclasses.

    `scratch` is a local folder on the same file system, for the temporary file that makes a write atomic. An object
    store ignores it, since each of its writes is atomic.
    """

    @property
    def has_expiring_locks(self) -> bool:
        """Whether a live process can lose its lock unawares. Its requests may then arrive after those of others."""

    def uri(self, key: str) -> str: ...

    def local_path(self, key: str) -> Path | None:
        """The path for the operating system, or None if the file is not on this machine."""

    def deltalake_options(self) -> dict[str, str] | None:
        """The `storage_options` with which deltalake reaches this storage."""

    def polars_options(self) -> dict[str, Any] | None:
        """The `storage_options` with which Polars reaches this storage."""

    # Reading

    def stat(self, key: str) -> FileInfo: ...

    def is_folder(self, key: str) -> bool: ...

    def glob(self, key: str, pattern: str) -> Listing:
        """Files and folders that match a relative pattern without `**`. A missing folder is empty."""

    def list_files(self, key: str) -> Listing:
        """All files below a folder, at any depth. A missing folder is empty."""

    def read(self, key: str) -> bytes: ...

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

    def update(self, key: str, change: Callable[[bytes | None], bytes], scratch: Path | None, lock_key: str) -> None:
        """Read, change and write a small file without losing a concurrent update. `change` may run several times."""

    def copy(self, key: str, target_key: str, size: int) -> None: ...

    def move_in(self, source: Path, key: str) -> None:
        """Move a scratch file into the storage, atomically."""

    def move_in_if_unchanged(self, source: Path, key: str, e_tag: str | None) -> None:
        """Like `move_in`, but the target must still have that ETag or, without one, must not exist.

        Otherwise raises `FileExistsError`. A storage whose locks never expire relies on the caller's lock instead.
        """

    def make_folder(self, key: str) -> None: ...

    def sync(self, key: str) -> None:
        """Make a file, or the list of names in a folder, survive a power cut."""

    def delete(self, key: str) -> None:
        """A missing file is not an error."""

    def delete_folder(self, key: str) -> None: ...

    # Locking

    def lock(self, key: str, timeout: float) -> Lock: ...

    def is_locked(self, key: str) -> bool: ...
