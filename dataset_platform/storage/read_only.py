"""A view of a storage that refuses every write and every lock. Another environment's lake is only opened this way."""

import errno
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from dataset_platform.storage.protocol import FileInfo, Listing, Storage


@dataclass(frozen=True)
class ReadOnlyStorage:
    """Passes reads on to `storage`."""

    storage: Storage

    def uri(self, key: str) -> str:
        return self.storage.uri(key)

    def local_path(self, key: str) -> Path | None:
        return self.storage.local_path(key)

    def deltalake_options(self) -> dict[str, str] | None:
        return self.storage.deltalake_options()

    def polars_options(self) -> dict[str, Any] | None:
        return self.storage.polars_options()

    def stat(self, key: str) -> FileInfo:
        return self.storage.stat(key)

    def list_folder(self, key: str) -> Listing:
        return self.storage.list_folder(key)

    def list_files(self, key: str, after: str | None = None) -> Listing:
        return self.storage.list_files(key, after)

    def read(self, key: str) -> tuple[bytes, str | None]:
        return self.storage.read(key)

    def download(self, key: str, target: Path) -> None:
        self.storage.download(key, target)

    def refuse(self, *_: object, **__: object) -> NoReturn:
        raise OSError(errno.EROFS, "The lake of another environment is read-only")

    write = open_new = create = replace = copy = move_in = delete = lock = refuse
    is_locked = refuse  # in a folder, asking takes the lock
