"""The connector for file connections: it lists their files, and declares datasets for them."""

import glob
import posixpath
from contextlib import closing
from datetime import UTC, datetime
from typing import Any

from dataset_platform.connections.context import ConnectionContext
from dataset_platform.errors import ConfigError
from dataset_platform.sources.connectors import DiscoveredObject
from dataset_platform.sources.files.folder import FolderEntry, open_folder
from dataset_platform.text import counted, did_you_mean


def discover(context: ConnectionContext[Any], inside: str | None) -> list[DiscoveredObject]:
    """List a folder, with its subfolders first."""
    path = _relative_path(inside or "")
    with closing(open_folder(context)) as folder:
        entries = sorted(folder.entries(path), key=lambda entry: (not entry.is_folder, entry.name))
    return [_discovered_object(path, entry) for entry in entries]


def declare(context: ConnectionContext[Any], name: str) -> tuple[str, dict[str, Any]]:
    """The dataset for a folder appends its files. The dataset for one file is replaced by each new version."""
    path = _relative_path(name)
    parent, basename = posixpath.split(path)
    source: dict[str, Any]
    with closing(open_folder(context)) as folder:
        entries = {entry.name: entry for entry in folder.entries(parent)}
        if basename not in entries:
            hint = did_you_mean(basename, entries)
            raise ConfigError(f'Connection {context.name} has no file or folder "{name}".{hint}')
        if entries[basename].is_folder:
            source = {"path": posixpath.join(parent, basename)}
            children = folder.entries(source["path"])
            if children and all(child.is_folder for child in children):
                source["subfolders"] = True
            return basename, {"source": source}

    source = {"path": parent} if parent else {}
    source["pattern"] = glob.escape(basename)
    return basename.partition(".")[0] or basename, {"source": source, "load": {"mode": "replace"}}


def _relative_path(path: str) -> str:
    if ".." in path.split("/"):
        raise ConfigError(f'"{path}" is not inside the connection.')
    return path.strip("/")


def _discovered_object(parent: str, entry: FolderEntry) -> DiscoveredObject:
    path = posixpath.join(parent, entry.name)
    if entry.is_folder:
        return DiscoveredObject(path, "folder")
    modified_at = datetime.fromtimestamp(entry.modified_ns / 1e9, UTC)
    return DiscoveredObject(path, "file", f"{counted(entry.size, 'byte')}, {modified_at:%Y-%m-%d %H:%M} UTC")
