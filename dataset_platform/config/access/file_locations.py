"""Where a file connection points, and the rule that it must not reach the files of a more sensitive connection.

Without that rule, a connection to a parent folder would bypass the grant for a connection to one of its subfolders.
"""

import os
import posixpath
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

from dataset_platform.config.access.policy import AccessPolicy
from dataset_platform.config.environment import VARIABLE_REFERENCE
from dataset_platform.config.models.base import Violations
from dataset_platform.config.models.connections import Connection
from dataset_platform.config.models.connections.files import (
    AzureConnection,
    FileConnection,
    FolderConnection,
    S3Connection,
    SftpConnection,
)
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.fields import sensitivity_rank

THIS_MACHINE = ("folder",)
"""The `server` of every local folder."""


@dataclass(frozen=True)
class FileLocation:
    """A file or folder on a server, in a normalized form that can be compared across connections."""

    server: tuple[str, ...]
    """The kind of storage, followed by what identifies the server or bucket."""
    path: str
    """Absolute, except on an SFTP server, where it may be relative to the user's home."""

    def __truediv__(self, child: str) -> "FileLocation":
        return replace(self, path=_normalize_path(posixpath.join(self.path, child)))

    def parts_below(self, folder: "FileLocation") -> tuple[str, ...] | None:
        """The path from `folder` to this location, or None if this location is not inside it."""
        if self.server != folder.server or posixpath.isabs(self.path) != posixpath.isabs(folder.path):
            return None
        parts = Path(self.path).parts
        prefix = Path(folder.path).parts
        rest = parts[len(prefix) :]
        return rest if parts[: len(prefix)] == prefix and ".." not in rest else None


def location_of(connection: FileConnection, root: Path, value_of: Callable[[str], str]) -> FileLocation:
    """The connection's base folder. `value_of` expands the variables in a setting."""
    path = value_of(connection.path)
    match connection:
        case FolderConnection():
            return FileLocation(THIS_MACHINE, _normalize_path(str(root / Path(path).expanduser())))
        case SftpConnection():
            host = _normalize_host(value_of(connection.host))
            return FileLocation(("sftp", host, str(connection.port)), _normalize_path(path))
        case S3Connection():
            return s3_location(value_of(connection.endpoint or ""), value_of(connection.bucket), path)
        case AzureConnection():
            return azure_location(value_of(connection.account), value_of(connection.container), path)


def s3_location(endpoint: str, bucket: str, path: str) -> FileLocation:
    """All of Amazon's endpoints count as one server, since its bucket names are global."""
    url = urlsplit(endpoint or os.environ.get("AWS_ENDPOINT_URL") or os.environ.get("AWS_ENDPOINT") or "")
    host = _normalize_host(url.hostname or "")
    port = url.netloc.rpartition("]")[2].partition(":")[2]  # url.port would raise on a ${NAME}
    server = f"{host}:{'' if port in ('80', '443') else port}"
    if not host or host.endswith(".amazonaws.com"):
        server = "amazon"
    return FileLocation(("s3", server, bucket), _normalize_path(f"/{path}"))


def azure_location(account: str, container: str, path: str) -> FileLocation:
    return FileLocation(("azure", account.lower(), container.lower()), _normalize_path(f"/{path}"))


def forbidden_connections(
    dataset_id: str, own_connection: str | None, connections: Mapping[str, Connection], policy: AccessPolicy
) -> dict[str, FileConnection]:
    """The other file connections whose files the dataset may not read."""
    return {
        name: connection
        for name, connection in connections.items()
        if name != own_connection
        and isinstance(connection, FileConnection)
        and not policy.may_use_connection(dataset_id, name)
    }


def is_at_least_as_sensitive(connection: FileConnection, other: FileConnection) -> bool:
    """Such a connection may point inside the other's folder. That is the way to grant only a part of a folder."""
    return sensitivity_rank(connection.sensitivity) >= sensitivity_rank(other.sensitivity)


def nested_connection_message(name: str, connection: FileConnection, *, can_exclude: bool) -> str:
    advice = f"Set source.connection to {name}"
    if can_exclude:
        advice += ", or leave its folder out with source.exclude"
    return f"reaches the files of connection {name}, which is {connection.sensitivity}. {advice}"


def validate_nested_connections(
    dataset_id: str, config: DatasetConfig, connections: Mapping[str, Connection], policy: AccessPolicy, root: Path
) -> Violations:
    """Finds the overlaps that the YAML alone shows. Each load checks again, with variables and symlinks resolved."""
    source = config.files_source
    connection = connections.get(source.connection or "")
    if not isinstance(connection, FileConnection):
        return
    for name, other in forbidden_connections(dataset_id, source.connection, connections, policy).items():
        if getattr(connection, "user", None) != getattr(other, "user", None):  # each SFTP user may have another root
            continue
        base_folder = location_of(connection, root, value_of=str)
        forbidden_folder = location_of(other, root, value_of=str)
        source_folder = base_folder / source.path
        if VARIABLE_REFERENCE.search(source_folder.path + forbidden_folder.path):
            continue
        if base_folder.parts_below(forbidden_folder) is not None and is_at_least_as_sensitive(connection, other):
            continue
        if source_folder.parts_below(forbidden_folder) is not None:
            yield ("source", "connection"), nested_connection_message(name, other, can_exclude=False)
        elif source.subfolders and not source.exclude and forbidden_folder.parts_below(source_folder) is not None:
            yield ("source", "subfolders"), nested_connection_message(name, other, can_exclude=True)


def _normalize_path(path: str) -> str:
    return posixpath.normpath(path).replace("//", "/")  # normpath keeps two leading slashes


def _normalize_host(name: str) -> str:
    name = name.lower().rstrip(".")
    return "localhost" if name in ("127.0.0.1", "::1") else name
