"""Keeps a dataset from reading files that are guarded under another name.

Sensitivity and grants go by connection and dataset. A second connection, a link or a variable can lead to the same
files, so each listed file is checked where it really is.
"""

import os
import posixpath
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from dataset_platform.config.access.file_locations import (
    THIS_MACHINE,
    FileLocation,
    azure_location,
    forbidden_connections,
    is_at_least_as_sensitive,
    location_of,
    nested_connection_message,
    s3_location,
)
from dataset_platform.config.environment import expand_variables
from dataset_platform.config.models.connections.files import FileConnection, FolderConnection, SftpConnection
from dataset_platform.config.models.fields import sensitivity_rank
from dataset_platform.config.project import DatasetSpec, resolve_folder
from dataset_platform.connections.context import connection_context
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.sources.files.folder import Folder, FolderEntry, ResolvesLinks, UnreadablePath, open_folder
from dataset_platform.sources.files.local import LocalFolder


class FolderAccessGuard:
    """For one listing of the folder of a dataset's connection or, without `connection`, of its dropzone."""

    def __init__(self, dataset: DatasetSpec, folder: Folder, connection: str | None) -> None:
        self._dataset, self._folder, self._name = dataset, folder, connection
        self._project = dataset.project
        self._connection = self._project.platform.connections.get(connection or "")
        self._checked_folders: set[str] = set()

    def check(self, path: str, file: FolderEntry) -> None:
        """Raises Unreadable if the dataset may not read the file at this path of the folder."""
        parent = posixpath.dirname(path)
        if not file.is_link and parent in self._checked_folders:
            return
        if isinstance(self._connection, SftpConnection) and not self._guarded:  # saves asking the server
            return
        place = self._real_place(path) if file.is_link else self._real_place(parent) / posixpath.basename(path)
        is_in_own_dropzone = self._name is None and Path(place.path).parent == self._dataset.dropzone
        if not is_in_own_dropzone and (reason := next(self._refusals(place, path, file), None)):
            way = f"Connection {self._name}" if self._name else f"A link in the dropzone of {self._dataset.id}"
            raise UnreadablePath(f"{way} {reason}.")
        if not file.is_link:
            self._checked_folders.add(parent)

    def _refusals(self, place: FileLocation, path: str, file: FolderEntry) -> Iterator[str]:
        for name, (connection, folder) in self._guarded.items():
            inside = _below(place, folder)
            if inside is None:
                continue
            if not self._is_other_user(connection) or not self._is_another_file(name, inside, path, file):
                yield nested_connection_message(name, connection, can_exclude=self._name is not None)
        fix = "Narrow source.path, or leave that folder out with source.exclude"
        inside = _below(place, self._lake) or ()
        if len(inside) > 1 and (inside[0].startswith("_") or (self._project.lake / inside[0] / "_ledger").is_dir()):
            yield f"reaches the files of the lake. {fix}. To read a dataset, use a source of type query"
        if owner := self._guarded_dropzone(place):
            yield f"reaches the dropzone of {owner}, which is more sensitive or needs a grant. {fix}"

    @cached_property
    def _root(self) -> FileLocation:
        if isinstance(self._connection, FileConnection):
            return location_of(self._connection, self._project.root, self._value_of)
        return FileLocation(THIS_MACHINE, str(self._dataset.dropzone))

    @cached_property
    def _guarded(self) -> dict[str, tuple[FileConnection, FileLocation]]:
        """The connections on the same server whose files the dataset may not read, each with its real folder."""
        project, own = self._project, self._connection
        own_name = self._dataset.config.files_source.connection
        connections = forbidden_connections(
            self._dataset.id, own_name, project.platform.connections, project.access_policy
        )
        guarded = {}
        for name, connection in connections.items():
            with suppress(ConfigError, UnreadablePath):  # its variable has no value here, or its folder does not exist
                folder = self._real_folder_of(connection)
                if folder is None:
                    continue
                is_part_of_it = _below(self._real_place(""), folder) is not None
                if not (
                    is_part_of_it and isinstance(own, FileConnection) and is_at_least_as_sensitive(own, connection)
                ):
                    guarded[name] = (connection, folder)
        return guarded

    def _real_folder_of(self, connection: FileConnection) -> FileLocation | None:
        """None if it is on another server, or starts from the own folder of another SFTP user."""
        folder = location_of(connection, self._project.root, self._value_of)
        if folder.server != self._root.server:
            return None
        if isinstance(connection, FolderConnection):
            return _local(resolve_folder(connection.path, self._project.root))
        if self._is_other_user(connection) and not posixpath.isabs(folder.path):
            return None
        return self._past_links(folder)

    def _is_other_user(self, connection: FileConnection) -> bool:
        own = self._connection
        if not isinstance(own, SftpConnection) or not isinstance(connection, SftpConnection):
            return False
        try:
            return self._value_of(own.user) != self._value_of(connection.user)
        except ConfigError:  # only those who may use that connection know its login
            return True

    def _is_another_file(self, name: str, inside: tuple[str, ...], path: str, file: FolderEntry) -> bool:
        """An SFTP server may give each user another root. Only the other connection's own view can prove that."""
        try:
            with closing(open_folder(connection_context(self._project, name))) as folder:
                theirs = folder.stat("/".join(inside))
        except PlatformError:
            return False
        has_not_changed = file.is_same_file(self._folder.stat(path))
        return has_not_changed and not file.is_same_file(theirs)

    @cached_property
    def _lake(self) -> FileLocation:
        platform = self._project.platform
        scheme, is_url, address = self._value_of(platform.storage).partition("://")
        if not is_url and (local_lake := self._project.lake.local_path):
            return _local(local_lake)
        bucket, _, path = address.partition("/")
        if scheme == "s3":
            return s3_location(self._value_of(platform.storage_options.get("endpoint", "")), bucket, path)
        account = platform.storage_options.get("account") or os.environ.get("AZURE_STORAGE_ACCOUNT_NAME", "")
        return azure_location(self._value_of(account), bucket, path)

    def _guarded_dropzone(self, place: FileLocation) -> str | None:
        """The id of the dataset whose dropzone holds the place, if this dataset may not read that one."""
        dropzones, clearances = self._dataset.dropzone.parent, self._project.access_policy
        if place.server != THIS_MACHINE or not dropzones.is_dir():
            return None
        with os.scandir(dropzones) as entries:
            links = [entry for entry in entries if entry.is_symlink()]
        names = [link.name for link in links if _below(place, _local(Path(link.path))) is not None]
        names += (_below(place, _local(dropzones)) or ())[:1]
        own, ids = clearances.access_of(self._dataset.id), set(map(str.lower, self._project.ids))
        for other in (clearances.access_of(name) for name in names if name.lower() in ids):
            if sensitivity_rank(other.sensitivity) > sensitivity_rank(own.sensitivity) or clearances.missing_grants(
                own.space, other.id
            ):
                return other.id
        return None

    def _real_place(self, path: str) -> FileLocation:
        if isinstance(self._folder, LocalFolder):
            return _local(self._folder.root / path)
        return self._past_links(self._root / path)

    def _past_links(self, place: FileLocation) -> FileLocation:
        """Object stores have no links."""
        if isinstance(self._folder, ResolvesLinks):
            return replace(place, path=self._folder.real_path(place.path))
        return place

    def _value_of(self, setting: str) -> str:
        return expand_variables(setting, self._project.root)


def _local(path: Path) -> FileLocation:
    return FileLocation(THIS_MACHINE, os.path.realpath(path))


def _below(place: FileLocation, folder: FileLocation) -> tuple[str, ...] | None:
    """On this machine a folder may also be mounted twice, or be spelled in another case."""
    names = place.parts_below(folder)
    if names is not None or place.server != THIS_MACHINE or folder.server != THIS_MACHINE:
        return names
    with suppress(OSError):
        status = Path(folder.path).stat()
        path = Path(place.path)
        for parent in path.parents if status.st_ino else ():
            if os.path.samestat(status, parent.stat()):
                return path.relative_to(parent).parts
    return None
