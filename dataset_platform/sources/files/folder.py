"""What every kind of folder offers, and which module has which."""

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from dataset_platform.connections.context import ConnectionContext
from dataset_platform.errors import SourceError

_MODULES = {"folder": "local", "sftp": "sftp", "s3": "object_store", "azure": "object_store"}


@dataclass(frozen=True)
class FolderEntry:
    name: str
    is_folder: bool = False
    size: int = 0
    modified_ns: int = 0
    version: str = ""
    """With the size, it changes whenever the file does, as far as the server lets that be seen."""
    is_link: bool = False

    def is_same_file(self, other: "FolderEntry | None") -> bool:
        return other is not None and (self.size, self.version) == (other.size, other.version)


class UnreadablePath(SourceError):
    """One file or folder is gone or forbidden. The connection works."""


class Folder(Protocol):
    """Paths have / between their parts, and start from the connection's own folder."""

    shows_partial_files: bool
    """Whether an upload can be seen before it is complete, with a time from another machine's clock."""

    def entries(self, path: str, deep: bool = False) -> list[FolderEntry]:
        """With `deep`, the files of subfolders may be given at once, in place of those folders."""

    def names(self, path: str) -> list[str]:
        """All that a folder has, also what cannot be looked at and is therefore no entry."""

    def stat(self, path: str) -> FolderEntry | None: ...

    def download(self, path: str, target: Path, most: int | None = None) -> None:
        """`most` is a number of bytes less than the file's."""

    def move(self, path: str, target: str) -> None: ...

    def delete(self, path: str) -> None: ...

    def close(self) -> None: ...


@runtime_checkable
class ResolvesLinks(Protocol):
    """A folder on a server that has symbolic links."""

    def real_path(self, path: str) -> str:
        """The absolute path without links. `path` is the server's own, and does not start from the connection."""


def open_folder(access: ConnectionContext[Any]) -> Folder:
    """It connects when it is first used."""
    folder: Folder = import_module(f"{__package__}.{_MODULES[access.connection.type]}").open_folder(access)
    return folder


def describe_folder(path: str) -> str:
    return f'folder "{path}"' if path else "folder"
