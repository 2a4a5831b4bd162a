"""Where a file connection leads, and the rule that it must not lead into a more sensitive connection."""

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


@dataclass(frozen=True)
class FileLocation:
    server: tuple[str, ...]
    """The kind of storage, then what tells one server or bucket from another."""
    path: str
    """Normalized. Only on an SFTP server can it be relative, to the user's own folder."""

    def __truediv__(self, inside: str) -> "FileLocation":
        return replace(self, path=_normalized(posixpath.join(self.path, inside)))

    def parts_below(self, folder: "FileLocation") -> tuple[str, ...] | None:
        """The names that lead here from that folder. None if this lies elsewhere."""
        own, other = (Path(place.path).parts for place in (self, folder))
        if self.server != folder.server or posixpath.isabs(self.path) != posixpath.isabs(folder.path):
            return None
        names = own[len(other) :]
        return names if own[: len(other)] == other and ".." not in names else None


def location_of(connection: FileConnection, root: Path, value_of: Callable[[str], str]) -> FileLocation:
    """`value_of` fills in the variables of a setting."""
    path = value_of(connection.path)
    match connection:
        case FolderConnection():
            return FileLocation(THIS_MACHINE, _normalized(str(root / Path(path).expanduser())))
        case SftpConnection():
            return FileLocation(("sftp", _host(value_of(connection.host)), str(connection.port)), _normalized(path))
        case S3Connection():
            return s3_location(value_of(connection.endpoint or ""), value_of(connection.bucket), path)
        case AzureConnection():
            return azure_location(value_of(connection.account), value_of(connection.container), path)


def s3_location(endpoint: str, bucket: str, path: str) -> FileLocation:
    """Amazon has one bucket of a name, whichever of its endpoints is asked."""
    url = urlsplit(endpoint or os.environ.get("AWS_ENDPOINT_URL") or os.environ.get("AWS_ENDPOINT") or "")
    host = _host(url.hostname or "")
    port = url.netloc.rpartition("]")[2].partition(":")[2]
    server = f"{host}:{'' if port in ('80', '443') else port}"
    if not host or host.endswith(".amazonaws.com"):
        server = "amazon"
    return FileLocation(("s3", server, bucket), _normalized(f"/{path}"))


def azure_location(account: str, container: str, path: str) -> FileLocation:
    return FileLocation(("azure", account.lower(), container.lower()), _normalized(f"/{path}"))


def forbidden_connections(
    dataset_id: str, own: str | None, connections: Mapping[str, Connection], clearances: AccessPolicy
) -> dict[str, FileConnection]:
    """The file connections, besides its own, whose files the dataset may not read."""
    return {
        name: connection
        for name, connection in connections.items()
        if name != own
        and isinstance(connection, FileConnection)
        and not clearances.may_use_connection(dataset_id, name)
    }


def is_at_least_as_sensitive(own: FileConnection, other: FileConnection) -> bool:
    """Such a connection may open a part of the other's folder. That is how a grant is narrowed."""
    return sensitivity_rank(own.sensitivity) >= sensitivity_rank(other.sensitivity)


def nested_connection_message(name: str, connection: FileConnection, *, can_exclude: bool) -> str:
    fix = f"Set source.connection to {name}"
    if can_exclude:
        fix += ", or leave its folder out with source.exclude"
    return f"reaches the files of connection {name}, which is {connection.sensitivity}. {fix}"


def validate_nested_connections(
    dataset_id: str, config: DatasetConfig, connections: Mapping[str, Connection], clearances: AccessPolicy, root: Path
) -> Violations:
    """What the YAML alone shows. Each load also checks where its files really are, past links and variables."""
    source = config.files_source
    own = connections.get(source.connection or "")
    if not isinstance(own, FileConnection):
        return
    for name, other in forbidden_connections(dataset_id, source.connection, connections, clearances).items():
        if getattr(own, "user", None) != getattr(other, "user", None):  # a server may give each user another root
            continue
        own_root, other_root = location_of(own, root, str), location_of(other, root, str)
        start = own_root / source.path
        if VARIABLE_REFERENCE.search(start.path + other_root.path):
            continue
        if own_root.parts_below(other_root) is not None and is_at_least_as_sensitive(own, other):
            continue
        if start.parts_below(other_root) is not None:
            yield ("source", "connection"), nested_connection_message(name, other, can_exclude=False)
        elif source.subfolders and not source.exclude and other_root.parts_below(start) is not None:
            yield ("source", "subfolders"), nested_connection_message(name, other, can_exclude=True)


def _normalized(path: str) -> str:
    """normpath keeps two leading slashes."""
    return posixpath.normpath(path).replace("//", "/")


def _host(name: str) -> str:
    name = name.lower().rstrip(".")
    return "localhost" if name in ("127.0.0.1", "::1") else name
