"""Keeps a dataset from reaching protected files by another route.

Sensitivity and grants are declared per connection and per dataset. But a second connection, a symbolic link or a
${NAME} can lead to the same files. So each listed file is checked at its real location, against three kinds of
protected place: the folders of connections that the dataset may not use, the lake, and other datasets' dropzones.
"""

import os
import posixpath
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
from dataset_platform.config.project import DatasetSpec, ProjectConfig, resolve_folder
from dataset_platform.connections.context import connection_context
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.sources.files.folder import Folder, FolderEntry, UnreadablePath, open_folder
from dataset_platform.sources.files.local import LocalFolder
from dataset_platform.storage.path import StoragePath


class FolderAccessGuard:
    """Checks the files of one listing: of a dataset's connection or, if `connection_name` is None, its dropzone."""

    def __init__(self, dataset: DatasetSpec, folder: Folder, connection_name: str | None) -> None:
        self._dataset = dataset
        self._project = dataset.project
        self._folder = folder
        self._connection_name = connection_name
        self._connection = self._project.platform.connections.get(connection_name or "")
        self._allowed_folders: set[str] = set()

    def check(self, path: str, entry: FolderEntry) -> None:
        """Raise UnreadablePath if the dataset may not read the file at this path of the folder."""
        parent = posixpath.dirname(path)
        if not entry.is_link and parent in self._allowed_folders:
            return
        if isinstance(self._connection, SftpConnection) and not self._forbidden_folders:  # saves a request
            return
        if entry.is_link:
            location = self._real_location(path)
        else:
            location = self._real_location(parent) / posixpath.basename(path)
        if reason := self._refusal(location, path, entry):
            if self._connection_name:
                raise UnreadablePath(f"Connection {self._connection_name} {reason}.")
            raise UnreadablePath(f"A link in the dropzone of {self._dataset.id} {reason}.")
        if not entry.is_link:
            self._allowed_folders.add(parent)

    def _refusal(self, location: FileLocation, path: str, entry: FolderEntry) -> str | None:
        """Why the file at this real location is off limits, if it is."""
        is_dropzone = self._connection_name is None
        if is_dropzone and Path(location.path).parent == self._dataset.dropzone:
            return None
        for name, connection, folder in self._forbidden_folders:
            parts = _parts_below(location, folder)
            if parts is None:
                continue
            if self._is_other_sftp_user(connection) and self._other_user_sees_another_file(name, parts, path, entry):
                continue
            return nested_connection_message(name, connection, can_exclude=not is_dropzone)
        fix = "Narrow source.path, or leave that folder out with source.exclude"
        if self._is_in_lake(location):
            return f"reaches the files of the lake. {fix}. To read a dataset, use a source of type query"
        if owner := self._forbidden_dropzone_owner(location):
            return f"reaches the dropzone of {owner}, which is more sensitive or needs a grant. {fix}"
        return None

    # Other connections

    @cached_property
    def _forbidden_folders(self) -> list[tuple[str, FileConnection, FileLocation]]:
        """The connections on the same server that the dataset may not use, each with its name and real folder.

        A development environment that overrides one gains no way into production's folder.
        """
        project = self._project
        own_name = self._dataset.config.files_source.connection
        forbidden: list[tuple[str, FileConnection]] = []
        for environment in filter(None, (project, project.production)):
            connections = environment.platform.connections
            forbidden += forbidden_connections(self._dataset.id, own_name, connections, project.access_policy).items()
        folders = []
        for name, connection in forbidden:
            with suppress(ConfigError, UnreadablePath):  # its variable has no value here, or its folder does not exist
                folder = self._real_folder_of(connection)
                if folder is not None and not self._is_declared_subfolder(connection, folder):
                    folders.append((name, connection, folder))
        return folders

    def _is_declared_subfolder(self, connection: FileConnection, folder: FileLocation) -> bool:
        """Whether our connection lies inside that one's folder, and is at least as sensitive. That is allowed."""
        is_inside = _parts_below(self._real_location(""), folder) is not None
        ours = self._connection
        return is_inside and isinstance(ours, FileConnection) and is_at_least_as_sensitive(ours, connection)

    def _real_folder_of(self, connection: FileConnection) -> FileLocation | None:
        """The connection's folder, with links followed. None on another server, or in another SFTP user's home."""
        folder = location_of(connection, self._project.root, self._resolve)
        if folder.server != self._root.server:
            return None
        if isinstance(connection, FolderConnection):
            return _real_local_location(resolve_folder(connection.path, self._project.root))
        if self._is_other_sftp_user(connection) and not posixpath.isabs(folder.path):
            return None
        return self._follow_links(folder)

    def _is_other_sftp_user(self, connection: FileConnection) -> bool:
        if not isinstance(self._connection, SftpConnection) or not isinstance(connection, SftpConnection):
            return False
        try:
            return self._resolve(self._connection.user) != self._resolve(connection.user)
        except ConfigError:  # only those who may use that connection have its variables
            return True

    def _other_user_sees_another_file(self, name: str, parts: tuple[str, ...], path: str, entry: FolderEntry) -> bool:
        """Whether the other connection has another file there, since an SFTP server may give each user a root."""
        try:
            with closing(open_folder(connection_context(self._project, name))) as other_folder:
                other_entry = other_folder.stat("/".join(parts))
        except PlatformError:
            return False
        is_unchanged = entry.is_same_file(self._folder.stat(path))
        return is_unchanged and not entry.is_same_file(other_entry)

    # The lake and the dropzones

    def _is_in_lake(self, location: FileLocation) -> bool:
        """Whether it is inside a table or a system folder of the lake. Other files may share the lake's folder."""
        for lake, lake_location in self._lakes:
            parts = _parts_below(location, lake_location) or ()
            if len(parts) >= 2 and (parts[0].startswith("_") or (lake / parts[0] / "_ledger").is_dir()):
                return True
        return False

    @cached_property
    def _lakes(self) -> list[tuple[StoragePath, FileLocation]]:
        """The lakes of all environments."""
        lakes = [(self._project.lake, self._lake_location(self._project))]
        for other in self._project.other_environments:
            with suppress(ConfigError):  # its variables have no value here
                lakes.append((other.lake, self._lake_location(other)))
        return lakes

    def _lake_location(self, project: ProjectConfig) -> FileLocation:
        platform = project.platform
        scheme, separator, address = self._resolve(platform.storage).partition("://")
        if not separator and (local_lake := project.lake.local_path):
            return _real_local_location(local_lake)
        bucket, _, path = address.partition("/")
        if scheme == "s3":
            return s3_location(self._resolve(platform.storage_options.get("endpoint", "")), bucket, path)
        account = platform.storage_options.get("account") or os.environ.get("AZURE_STORAGE_ACCOUNT_NAME", "")
        return azure_location(self._resolve(account), bucket, path)

    def _forbidden_dropzone_owner(self, location: FileLocation) -> str | None:
        """The id of the dataset whose dropzone holds the location, if this dataset may not read that one."""
        dropzones = self._dataset.dropzone.parent
        if location.server != THIS_MACHINE or not dropzones.is_dir():
            return None
        with os.scandir(dropzones) as entries:
            linked_dropzones = [Path(entry.path) for entry in entries if entry.is_symlink()]
        names = [
            link.name for link in linked_dropzones if _parts_below(location, _real_local_location(link)) is not None
        ]
        if parts := _parts_below(location, _real_local_location(dropzones)):
            names.append(parts[0])

        policy = self._project.access_policy
        ours = policy.access_of(self._dataset.id)
        dataset_ids = {dataset_id.lower() for dataset_id in self._project.ids}
        for name in names:
            if name.lower() not in dataset_ids:
                continue
            theirs = policy.access_of(name)
            is_more_sensitive = sensitivity_rank(theirs.sensitivity) > sensitivity_rank(ours.sensitivity)
            if is_more_sensitive or policy.missing_grants(ours.space, theirs.id):
                return theirs.id
        return None

    # Real locations

    @cached_property
    def _root(self) -> FileLocation:
        if isinstance(self._connection, FileConnection):
            return location_of(self._connection, self._project.root, self._resolve)
        return FileLocation(THIS_MACHINE, str(self._dataset.dropzone))

    def _real_location(self, path: str) -> FileLocation:
        """Where a path of the folder really is, with links followed."""
        if isinstance(self._folder, LocalFolder):
            return _real_local_location(self._folder.root / path)
        return self._follow_links(self._root / path)

    def _follow_links(self, location: FileLocation) -> FileLocation:
        return replace(location, path=self._folder.real_path(location.path))

    def _resolve(self, setting: str) -> str:
        return expand_variables(setting, self._project.root)


def _real_local_location(path: Path) -> FileLocation:
    return FileLocation(THIS_MACHINE, os.path.realpath(path))


def _parts_below(location: FileLocation, folder: FileLocation) -> tuple[str, ...] | None:
    """The names that lead from the folder to the location, or None if it lies outside.

    Local folders are also compared by inode, because one may be mounted twice or be spelled in another case.
    """
    parts = location.parts_below(folder)
    if parts is not None or location.server != THIS_MACHINE or folder.server != THIS_MACHINE:
        return parts
    with suppress(OSError):
        folder_status = Path(folder.path).stat()
        if not folder_status.st_ino:  # the file system has no inodes
            return None
        path = Path(location.path)
        for parent in path.parents:
            if os.path.samestat(folder_status, parent.stat()):
                return path.relative_to(parent).parts
    return None
