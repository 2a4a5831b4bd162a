"""The interface that local folders, SFTP servers and object stores share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from dataset_platform.config.models.connections.files import FolderConnection, SftpConnection
from dataset_platform.config.project import resolve_folder
from dataset_platform.connections.context import ConnectionContext
from dataset_platform.errors import SourceError


@dataclass(frozen=True)
class FolderEntry:
    """A file or subfolder, as a listing shows it."""

    name: str
    is_folder: bool = False
    size: int = 0
    modified_ns: int = 0
    version: str = ""
    """An ETag or a time. Together with the size, it is the best sign of change that the server offers."""
    is_link: bool = False

    def is_same_file(self, other: "FolderEntry | None") -> bool:
        return other is not None and self.size == other.size and self.version == other.version


class UnreadablePath(SourceError):
    """One file or folder is missing or forbidden. The connection itself works."""

    def __init__(self, reason: str, cause: str = "") -> None:
        super().__init__(reason)
        self.cause = cause
        """The server's objection alone, such as "permission denied"."""


class Folder(Protocol):
    """A tree of files. Paths use / and are relative to the connection's own folder."""

    shows_partial_files: bool
    """Whether an upload is listed before it is complete, with a time from another machine's clock."""

    def entries(self, path: str, *, recursive: bool = False) -> list[FolderEntry]:
        """List a folder. `recursive` is a hint: the files of subfolders may then come instead of those subfolders."""

    def names(self, path: str) -> list[str]:
        """Every name in a folder, including those that `entries` leaves out, such as broken links."""

    def stat(self, path: str) -> FolderEntry | None:
        """The entry at a path, or None if there is none."""

    def real_path(self, server_path: str) -> str:
        """The path with symbolic links followed. Unlike other paths, it is not relative to the connection."""

    def download(self, path: str, target: Path, max_bytes: int | None = None) -> None:
        """Copy a file to this machine. `max_bytes`, if given, must be less than its size."""

    def move(self, path: str, target: str) -> None:
        """Move a file, and create the target's folders."""

    def delete(self, path: str) -> None: ...

    def close(self) -> None: ...


def open_folder(context: ConnectionContext[Any]) -> Folder:
    """The folder of a file connection. It connects on first use, and only its own client library is imported."""
    if isinstance(context.connection, FolderConnection):
        from dataset_platform.sources.files.local import LocalFolder

        return LocalFolder(resolve_folder(context.connection.path, context.root), f"connection {context.name}")
    if isinstance(context.connection, SftpConnection):
        from dataset_platform.sources.files.sftp import SftpFolder

        return SftpFolder(context)
    from dataset_platform.sources.files.object_store import ObjectStoreFolder

    return ObjectStoreFolder(context)


def describe_folder(path: str) -> str:
    """A folder as messages name it. The connection's own folder has no path."""
    return f'folder "{path}"' if path else "folder"


def unreadable_path(context: ConnectionContext[Any], failure: str, cause: str) -> UnreadablePath:
    """The error for one path of a server, with secrets redacted."""
    return UnreadablePath(context.error(f"{failure}: {cause}").reason, cause)
