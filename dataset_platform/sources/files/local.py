"""A folder on this machine, or mounted on it."""

import os
import posixpath
import shutil
import stat
from dataclasses import replace
from pathlib import Path

from dataset_platform.config.models.connections.files import FolderConnection
from dataset_platform.config.project import resolve_folder
from dataset_platform.connections.context import ConnectionContext
from dataset_platform.sources.files.folder import FolderEntry, UnreadablePath, describe_folder


class LocalFolder:
    shows_partial_files = False

    def __init__(self, root: Path, owner: str) -> None:
        self.root, self._owner = root, owner

    def entries(self, path: str, deep: bool = False) -> list[FolderEntry]:
        listed = ((self.stat(posixpath.join(path, name)), is_link) for name, is_link in self._scan(path))
        found = [(each, is_link) for each, is_link in listed if each and not (each.is_folder and is_link)]
        return [replace(each, is_link=True) if is_link else each for each, is_link in found]

    def names(self, path: str) -> list[str]:
        return [name for name, _ in self._scan(path)]

    def stat(self, path: str) -> FolderEntry | None:
        try:
            status = (self.root / path).stat()
        except OSError:  # moved away since the listing, or a broken link
            return None
        if not stat.S_ISREG(status.st_mode) and not stat.S_ISDIR(status.st_mode):
            return None
        name = path.rpartition("/")[2]
        version = f"{status.st_mtime_ns}:{status.st_ctime_ns}"
        return FolderEntry(name, stat.S_ISDIR(status.st_mode), status.st_size, status.st_mtime_ns, version)

    def download(self, path: str, target: Path, most: int | None = None) -> None:
        shutil.copyfile(self.root / path, target)

    def move(self, path: str, target: str) -> None:
        (self.root / target).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(self.root / path, self.root / target)

    def delete(self, path: str) -> None:
        (self.root / path).unlink(missing_ok=True)

    def close(self) -> None:
        pass

    def _scan(self, path: str) -> list[tuple[str, bool]]:
        try:
            with os.scandir(self.root / path) as found:
                return [(entry.name, entry.is_symlink()) for entry in found]
        except OSError as error:
            raise UnreadablePath(
                f"The {describe_folder(path)} of {self._owner} cannot be listed: {error.strerror}."
            ) from None


def open_folder(access: ConnectionContext[FolderConnection]) -> LocalFolder:
    return LocalFolder(resolve_folder(access.connection.path, access.root), f"connection {access.name}")
