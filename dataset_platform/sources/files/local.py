"""A folder on this machine, or mounted on it."""

import os
import posixpath
import shutil
from dataclasses import replace
from pathlib import Path
from stat import S_ISDIR, S_ISREG

from dataset_platform.sources.files.folder import FolderEntry, UnreadablePath, describe_folder


class LocalFolder:
    """A `Folder` in the file system. `owner` names it in messages, as in "connection share"."""

    shows_partial_files = False

    def __init__(self, root: Path, owner: str) -> None:
        self.root = root
        self._owner = owner

    def entries(self, path: str, *, recursive: bool = False) -> list[FolderEntry]:
        """Links to files are listed as those files. Links to folders are left out."""
        entries = []
        for name, is_link in self._scan(path):
            entry = self.stat(posixpath.join(path, name))
            if entry is None or (is_link and entry.is_folder):
                continue
            entries.append(replace(entry, is_link=True) if is_link else entry)
        return entries

    def names(self, path: str) -> list[str]:
        return [name for name, _ in self._scan(path)]

    def stat(self, path: str) -> FolderEntry | None:
        try:
            status = (self.root / path).stat()
        except OSError:  # moved away since the listing, or a broken link
            return None
        if not S_ISREG(status.st_mode) and not S_ISDIR(status.st_mode):
            return None
        return FolderEntry(
            name=posixpath.basename(path),
            is_folder=S_ISDIR(status.st_mode),
            size=status.st_size,
            modified_ns=status.st_mtime_ns,
            version=f"{status.st_mtime_ns}:{status.st_ctime_ns}",
        )

    def real_path(self, server_path: str) -> str:
        return os.path.realpath(server_path)

    def download(self, path: str, target: Path, max_bytes: int | None = None) -> None:
        shutil.copyfile(self.root / path, target)

    def move(self, path: str, target: str) -> None:
        (self.root / target).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(self.root / path, self.root / target)

    def delete(self, path: str) -> None:
        (self.root / path).unlink(missing_ok=True)

    def close(self) -> None:
        pass

    def _scan(self, path: str) -> list[tuple[str, bool]]:
        """Each name in the folder, and whether it is a symbolic link."""
        try:
            with os.scandir(self.root / path) as entries:
                return [(entry.name, entry.is_symlink()) for entry in entries]
        except OSError as error:
            reason = f"The {describe_folder(path)} of {self._owner} cannot be listed: {error.strerror}."
            raise UnreadablePath(reason) from None
